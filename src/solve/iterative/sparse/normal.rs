//! The normal equations of a sparse problem, as products with its matrix.

use super::matrix::SparseMatrix;
use super::pair::{Pair, Sums};
use crate::design::tiny::{Digits, TINY};
use crate::double::Double;
use crate::error::Result;
use crate::kernel::vectorized;
use crate::matrix::require_room;
use crate::parallel;
use crate::scalar::{largest_part, power_of_two, scaling_exponent};

/// With the weighted sums of squares of the data's residuals, and those with the penalties.
pub type Slopes = (Vec<Pair>, [Pair; 2]);

fn sums<S: Sums>(count: usize) -> Result<Vec<S>> {
    require_room::<f64>(count, size_of::<S>() / 8).map(|()| vec![S::ZERO; count])
}

/// Some rows of a problem.
pub struct Block<'a> {
    pub matrix: SparseMatrix<'a>,
    /// One for each row, or empty.
    pub weights: &'a [f64],
    /// Whether a column of ones follows the matrix's own.
    pub has_ones: bool,
}

impl Block<'_> {
    /// The columns that are [rounding residues](crate::design::tiny), in order.
    pub fn residues(&self) -> Vec<usize> {
        if !self.matrix.has_entries_below(TINY) {
            return Vec::new();
        }
        let mut digits = vec![Digits::default(); self.matrix.shape.1];
        self.matrix.each(|i, j, value| {
            if self.weight(i) > 0.0 {
                digits[j] = digits[j].merge(Digits::of(&[value]));
            }
        });
        (0..digits.len()).filter(|&j| digits[j].is_residue()).collect()
    }

    #[inline(always)]
    pub fn weight(&self, row: usize) -> f64 {
        if self.weights.is_empty() { 1.0 } else { self.weights[row] }
    }

    /// Calls `visit` with the row, the column and the value of every entry.
    pub fn each(&self, mut visit: impl FnMut(usize, usize, f64)) {
        self.matrix.each(&mut visit);
        (0..self.matrix.shape.0 * usize::from(self.has_ones))
            .for_each(|i| visit(i, self.matrix.shape.1, 1.0));
    }

    /// Adds up what `each` line gives to `length` sums. The parts depend on the matrix alone.
    fn over_lines<S: Sums>(
        &self,
        length: usize,
        each: impl Fn(std::ops::Range<usize>, &mut [S]) + Sync,
    ) -> Result<Vec<S>> {
        let entries = self.matrix.entries();
        // Each part has sums of its own to clear and to merge, which its entries must outweigh.
        let count = match entries / (8 * length + 4096) {
            _ if entries < 2 * length + 30_000 => 1,
            0..8 => 2,
            8..16 => 4,
            _ => 8,
        };
        let leaf = |index: usize| {
            let mut own = sums(length)?;
            each(self.matrix.part(index, count), &mut own);
            Ok(own)
        };
        parallel::reduce(count, 64.0 * entries as f64, leaf, |mut a, b| {
            vectorized(
                #[inline(always)]
                || a.iter_mut().zip(b).for_each(|(a, b)| *a = a.plus(1.0, b)),
            );
            Ok(a)
        })
    }

    /// With `r = b - A x`: `Aᵀ W r`, then the ones' entry of that, and last `rᵀ W r`. `b` may be empty.
    fn slopes<S: Sums>(&self, x: &[S], b: &[Pair]) -> Result<Vec<S>> {
        let (matrix, (m, n)) = (&self.matrix, self.matrix.shape);
        let level = if self.has_ones { S::ZERO.plus(-1.0, x[n]) } else { S::ZERO };
        if matrix.by_rows {
            return self.over_lines(n + 2, |rows, out: &mut [S]| {
                vectorized(
                    #[inline(always)]
                    || {
                        let mut totals = [S::ZERO; 2];
                        matrix.there_and_back(
                            rows,
                            (x, out),
                            #[inline(always)]
                            |i| if b.is_empty() { level } else { level.plus(1.0, S::of(b[i])) },
                            #[inline(always)]
                            |i, r| self.weigh(i, r, &mut totals),
                        );
                        out[n..].copy_from_slice(&totals);
                    },
                );
            });
        }
        let mut r = self.over_lines(m, |columns, r: &mut [S]| {
            vectorized(
                #[inline(always)]
                || {
                    for j in columns {
                        matrix.each_of(
                            j,
                            #[inline(always)]
                            |i, value| r[i] = r[i].plus(-value, x[j]),
                        );
                    }
                },
            );
        })?;
        let mut totals = [S::ZERO; 2];
        vectorized(
            #[inline(always)]
            || {
                for (i, r) in r.iter_mut().enumerate() {
                    let start = if b.is_empty() { level } else { level.plus(1.0, S::of(b[i])) };
                    *r = self.weigh(i, r.plus(1.0, start), &mut totals);
                }
            },
        );
        let mut out = self.over_lines(n + 2, |columns, out: &mut [S]| {
            vectorized(
                #[inline(always)]
                || {
                    for j in columns {
                        let mut sum = S::ZERO;
                        matrix.each_of(
                            j,
                            #[inline(always)]
                            |i, value| sum = sum.plus(value, r[i]),
                        );
                        out[j] = sum;
                    }
                },
            );
        })?;
        out[n..].copy_from_slice(&totals);
        Ok(out)
    }

    /// Returns a weighted residual, and adds it and its square to `totals`.
    #[inline(always)]
    fn weigh<S: Sums>(&self, row: usize, r: S, totals: &mut [S; 2]) -> S {
        let pull = S::ZERO.plus(self.weight(row), r);
        let (a, b) = (pull.rounded(), r.rounded());
        *totals =
            [totals[0].plus(1.0, pull), totals[1].plus(1.0, S::of([a[0] * b[0], a[1] * b[1]]))];
        pull
    }
}

/// The unknowns are the user's divided by `scales`, so that every column has length near 1.
pub struct Normal<'a> {
    /// The data, and then any operator.
    pub blocks: Vec<Block<'a>>,
    /// Powers of two.
    pub scales: Vec<f64>,
    /// The diagonal penalty, which is empty for none, and the whole diagonal.
    pub ridge: Vec<f64>,
    pub diagonal: Vec<f64>,
    /// If the last column is an intercept, its multiple that is nearest to each other column.
    pub means: Vec<f64>,
    /// Whether a right-hand side is that of the normal equations themselves, and not of the rows.
    pub is_dual: bool,
}

impl<'a> Normal<'a> {
    pub fn new(blocks: Vec<Block<'a>>, l2: &[f64]) -> Result<Self> {
        let (n, has_ones) = (blocks[0].matrix.shape.1, blocks[0].has_ones);
        let count = n + usize::from(has_ones);
        require_room::<f64>(count + blocks[0].matrix.shape.0, 32)?;
        let roots = Vec::from_iter(
            blocks.iter().map(|own| Vec::from_iter(own.weights.iter().map(|w| w.sqrt()))),
        );
        // The largest entry of each column, and its sum of squares, once it is scaled.
        let measure = |scales: &[f64]| {
            let size = |j: usize| l2.get(j).map_or(0.0, |l2| l2.sqrt() * scales[j]);
            let mut found = Vec::from_iter((0..count).map(size).map(|own| [own, own * own]));
            for (block, roots) in blocks.iter().zip(&roots) {
                block.each(|i, j, value| {
                    let ([most, sum], size) =
                        (found[j], (value * scales[j]).abs() * roots.get(i).unwrap_or(&1.0));
                    found[j] = [if size > most { size } else { most }, sum + size * size];
                });
            }
            found
        };
        let mut scales = vec![1.0; count];
        let mut found = measure(&scales);
        if found.iter().any(|own| own[0] != 0.0 && !(1e-100..1e100).contains(&own[0])) {
            scales = found.iter().map(|own| power_of_two(-scaling_exponent(own[0]))).collect();
            found = measure(&scales);
        }
        let mut diagonal = Vec::from_iter(found.iter().map(|own| own[1]));
        for (scale, square) in scales.iter_mut().zip(&mut diagonal) {
            let factor = power_of_two(-scaling_exponent(square.sqrt()));
            (*scale, *square) = (*scale * factor, *square * factor * factor);
        }
        let ridge = l2.iter().zip(&scales).map(|(l2, scale)| l2 * scale * scale).collect();
        let mut own = Self { blocks, scales, ridge, diagonal, means: Vec::new(), is_dual: false };
        if has_ones {
            own.means = own.last_column()?[..n].iter().map(|sum| sum / own.diagonal[n]).collect();
        }
        Ok(own)
    }

    pub fn last_column(&self) -> Result<Vec<f64>> {
        let mut unit = sums::<Pair>(self.scales.len())?;
        unit[self.scales.len() - 1] = [-1.0; 2];
        Ok(self.slopes(&unit, &[])?.0.iter().map(|own| own[0]).collect())
    }

    /// The slopes of descent at `y`, for the right-hand sides `b` or none.
    pub fn slopes<S: Sums>(&self, y: &[S], b: &[Pair]) -> Result<Slopes> {
        let (mut x, n) = (sums::<S>(y.len())?, self.blocks[0].matrix.shape.1);
        vectorized(
            #[inline(always)]
            || {
                for ((x, &y), &scale) in x.iter_mut().zip(y).zip(&self.scales) {
                    *x = x.plus(scale, y);
                }
            },
        );
        let (b, pull) = if self.is_dual { (&[][..], b) } else { (b, &[][..]) };
        let mut all = self.blocks[0].slopes(&x, b)?;
        let of_data = all[n + 1].rounded();
        for block in &self.blocks[1..] {
            let more = block.slopes(&x, &[])?;
            (0..n).chain([n + 1]).for_each(|j| all[j] = all[j].plus(1.0, more[j]));
        }
        let (mut slopes, mut whole) = (sums::<Pair>(y.len())?, all[n + 1].rounded());
        vectorized(
            #[inline(always)]
            || {
                for (j, slope) in slopes.iter_mut().enumerate() {
                    let mut own = S::ZERO.plus(self.scales[j], all[j]);
                    if let Some(&pull) = pull.get(j) {
                        own = own.plus(1.0, S::of(pull));
                    }
                    if let Some(&l2) = self.ridge.get(j) {
                        let [a, b] = y[j].rounded();
                        (own, whole) = (own.plus(-l2, y[j]), whole.plus(l2, [a * a, b * b]));
                    }
                    *slope = own.rounded();
                }
            },
        );
        Ok((slopes, [of_data, whole]))
    }

    /// The data times one lane of `y`.
    pub fn image(&self, y: &[[Double; 2]], lane: usize) -> Vec<f64> {
        let mut sums = vec![Double::ZERO; self.blocks[0].matrix.shape.0];
        vectorized(
            #[inline(always)]
            || {
                self.blocks[0].matrix.each(
                    #[inline(always)]
                    |i, j, value| {
                        sums[i] = sums[i].plus_product((value * self.scales[j]).into(), y[j][lane])
                    },
                )
            },
        );
        sums.iter().map(|sum| sum.hi + sum.lo).collect()
    }

    /// The normal matrix times `y`, and `yᵀ` times that.
    pub fn times(&self, y: &[Pair]) -> Result<(Vec<Pair>, Pair)> {
        let (mut image, [_, squares]) = self.slopes(y, &[])?;
        image.iter_mut().for_each(|own| *own = [-own[0], -own[1]]);
        Ok((image, squares))
    }

    /// Whether `y` leaves no more than `noise` of any row, whatever that row's size and weight.
    pub fn is_null(&self, y: &[f64], noise: f64) -> bool {
        let reach = noise * largest_part(y);
        self.blocks.iter().all(|block| {
            let mut rows = vec![[0.0; 2]; block.matrix.shape.0];
            block.each(|i, j, value| {
                let entry = value * self.scales[j];
                rows[i] = [rows[i][0] + entry * y[j], rows[i][1] + entry.abs()];
            });
            let is_lost = |(i, [sum, terms]): (usize, &Pair)| {
                block.weight(i) == 0.0 || sum.abs() <= reach * terms
            };
            rows.iter().enumerate().all(is_lost)
        })
    }
}
