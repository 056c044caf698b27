//! The normal equations of a sparse problem, as products with its matrix.

use super::block::Block;
use super::pair::{DoublePair, LanePair, PairSum};
use super::sorted::SortedRows;
use crate::double::Double;
use crate::error::Result;
use crate::kernel::vectorized;
use crate::matrix::{filled, require_room};
use crate::scalar::{largest_part, power_of_two, scaling_exponent};
use crate::solve::plan::sparse as plan;

/// The residual of the normal equations at a point `y`, where `r = b - A y`.
pub struct NormalResidual {
    /// The vector `Aᵀ W r - l2 y`, which is minus half the gradient of the objective.
    pub entries: Vec<LanePair>,
    /// The weighted sum of squares of the data's residuals.
    pub rss: LanePair,
    /// The objective, which is `rss` plus the penalties.
    pub objective: LanePair,
}

/// The size of one weighted column.
#[derive(Clone, Copy)]
struct SparseColumnSize {
    largest: f64,
    sum_of_squares: f64,
}

/// The normal equations `N y = Aᵀ W b`, where `N = Aᵀ W A + l2`. The unknowns `y` are the user's
/// divided by `scales`, so that every column has length near 1.
pub struct NormalEquations<'a> {
    /// The data, and then any penalty operator.
    pub blocks: Vec<Block<'a>>,
    /// The power of two by which each column is multiplied.
    pub scales: Vec<f64>,
    /// The scaled ridge of each unknown, or an empty vector.
    pub ridge: Vec<f64>,
    /// The diagonal of `N`, with the ridge.
    pub diagonal: Vec<f64>,
    /// If the last column is an intercept, its multiple that is nearest to each other column.
    /// Otherwise the vector is empty.
    pub means: Vec<f64>,
    /// Whether a right-hand side is that of the normal equations themselves, and not of the rows.
    pub is_dual: bool,
    /// The copy of the rows that products use, unless the matrix is too large to copy.
    pub sorted: Option<SortedRows>,
}

impl<'a> NormalEquations<'a> {
    /// Scales the columns of the `blocks`, and the ridge `l2` with them.
    pub fn new(blocks: Vec<Block<'a>>, l2: &[f64]) -> Result<Self> {
        let (m, n) = blocks[0].matrix.shape;
        let has_ones = blocks[0].has_ones;
        let count = n + usize::from(has_ones);
        require_room::<f64>(count + m, 32)?;
        let measure = |scales: &[f64]| {
            let of_ridge = |j: usize| {
                let root = l2.get(j).map_or(0.0, |l2| l2.sqrt() * scales[j]);
                SparseColumnSize { largest: root, sum_of_squares: root * root }
            };
            let mut sizes = Vec::from_iter((0..count).map(of_ridge));
            for block in &blocks {
                let roots =
                    Vec::from_iter((0..block.matrix.rows()).map(|i| block.weight(i).sqrt()));
                block.for_each_entry(|i, j, value| {
                    let SparseColumnSize { largest, sum_of_squares } = sizes[j];
                    let size = (value * scales[j]).abs() * roots[i];
                    sizes[j] = SparseColumnSize {
                        largest: if size > largest { size } else { largest },
                        sum_of_squares: sum_of_squares + size * size,
                    };
                });
            }
            sizes
        };
        let mut scales = vec![1.0; count];
        let mut sizes = measure(&scales);
        // Where squares may have overflowed or underflowed, the columns are scaled and measured
        // again.
        if sizes.iter().any(|size| size.largest != 0.0 && !(1e-100..1e100).contains(&size.largest))
        {
            scales =
                sizes.iter().map(|size| power_of_two(-scaling_exponent(size.largest))).collect();
            sizes = measure(&scales);
        }
        let mut diagonal = Vec::from_iter(sizes.iter().map(|size| size.sum_of_squares));
        for (scale, square) in scales.iter_mut().zip(&mut diagonal) {
            let factor = power_of_two(-scaling_exponent(square.sqrt()));
            *scale *= factor;
            *square = *square * factor * factor;
        }
        let ridge = l2.iter().zip(&scales).map(|(l2, scale)| l2 * scale * scale).collect();
        let mut normal = Self {
            blocks,
            scales,
            ridge,
            diagonal,
            means: Vec::new(),
            is_dual: false,
            sorted: None,
        };
        if has_ones {
            normal.means =
                normal.last_column()?[..n].iter().map(|sum| sum / normal.diagonal[n]).collect();
        }
        Ok(normal)
    }

    /// Computes the last column of `N`, which is the intercept's if there is one.
    pub fn last_column(&self) -> Result<Vec<f64>> {
        let mut unit = filled(self.scales.len(), 1, LanePair::ZERO)?;
        unit[self.scales.len() - 1] = [-1.0; 2];
        Ok(self.residual(&unit, &[])?.entries.iter().map(|&[entry, _]| entry).collect())
    }

    /// Computes the residual of the normal equations at `y`, in the precision of `S`. An empty `b`
    /// stands for right-hand sides of zero.
    pub fn residual<S: PairSum>(&self, y: &[S], b: &[LanePair]) -> Result<NormalResidual> {
        let (_, n) = self.blocks[0].matrix.shape;
        let mut x = filled(y.len(), 1, S::ZERO)?;
        vectorized(
            #[inline(always)]
            || {
                for ((x, &y), &scale) in x.iter_mut().zip(y).zip(&self.scales) {
                    *x = x.plus(scale, y);
                }
            },
        );
        let b_of_rows = if self.is_dual { &[] } else { b };
        let b_of_equations = if self.is_dual { b } else { &[] };
        let mut products = self.blocks[0].residual_products(&x, b_of_rows)?;
        let rss = products[n + 1].rounded();
        for block in &self.blocks[1..] {
            let more = block.residual_products(&x, &[])?;
            (0..n).chain([n + 1]).for_each(|j| products[j] = products[j].plus(1.0, more[j]));
        }
        let mut entries = filled(y.len(), 1, LanePair::ZERO)?;
        let mut objective = products[n + 1].rounded();
        vectorized(
            #[inline(always)]
            || {
                for (j, entry) in entries.iter_mut().enumerate() {
                    let mut sum = S::ZERO.plus(self.scales[j], products[j]);
                    if let Some(&right) = b_of_equations.get(j) {
                        sum = sum.plus(1.0, S::of(right));
                    }
                    if let Some(&l2) = self.ridge.get(j) {
                        let [a, b] = y[j].rounded();
                        sum = sum.plus(-l2, y[j]);
                        objective = objective.plus(l2, [a * a, b * b]);
                    }
                    *entry = sum.rounded();
                }
            },
        );
        Ok(NormalResidual { entries, rss, objective })
    }

    /// Multiplies the scaled matrix of the data by one lane of `y`, in double-double.
    pub fn image(&self, y: &[DoublePair], lane: usize) -> Vec<f64> {
        let mut sums = vec![Double::ZERO; self.blocks[0].matrix.rows()];
        vectorized(
            #[inline(always)]
            || {
                self.blocks[0].matrix.for_each_entry(
                    #[inline(always)]
                    |i, j, value| {
                        sums[i] =
                            sums[i].plus_product((value * self.scales[j]).into(), y[j].lane(lane))
                    },
                )
            },
        );
        sums.iter().map(|sum| sum.hi + sum.lo).collect()
    }

    /// Makes the copy of the rows that speeds up products, if the planner allows it. The scales must
    /// not change afterwards.
    pub fn sort_rows(&mut self) -> Result<()> {
        let entries = self.blocks.iter().map(|block| block.matrix.entries()).sum();
        if plan::copies_rows(entries) {
            let parts = plan::parts_of_product(entries, self.scales.len());
            self.sorted = Some(SortedRows::new(&self.blocks, &self.scales, parts)?);
        }
        Ok(())
    }

    /// Overwrites `image` with `N y`, and returns `yᵀ N y`. `scratch` keeps some vectors from one call
    /// to the next.
    pub fn multiply(
        &self,
        y: &[LanePair],
        image: &mut Vec<LanePair>,
        scratch: &mut Vec<Vec<LanePair>>,
    ) -> Result<LanePair> {
        let Some(sorted) = &self.sorted else {
            let NormalResidual { entries, objective, .. } = self.residual(y, &[])?;
            *image = entries;
            image.iter_mut().for_each(|entry| *entry = [-entry[0], -entry[1]]);
            return Ok(objective);
        };
        let mut curvatures = sorted.multiply(y, image, scratch)?;
        for ((entry, &l2), &y) in image.iter_mut().zip(&self.ridge).zip(y) {
            *entry = entry.plus(l2, y);
            curvatures = curvatures.plus(l2, [y[0] * y[0], y[1] * y[1]]);
        }
        Ok(curvatures)
    }

    /// Whether `y` is a null vector: its product with every row of positive weight is at most the
    /// share `noise` of that row's terms, whatever the row's size and weight.
    pub fn is_null(&self, y: &[f64], noise: f64) -> bool {
        let tolerance = noise * largest_part(y);
        self.blocks.iter().all(|block| {
            // Each row has its product with `y`, and the sum of its magnitudes.
            let mut rows = vec![[0.0; 2]; block.matrix.rows()];
            block.for_each_entry(|i, j, value| {
                let entry = value * self.scales[j];
                rows[i] = [rows[i][0] + entry * y[j], rows[i][1] + entry.abs()];
            });
            let vanishes = |(i, [sum, terms]): (usize, &LanePair)| {
                block.weight(i) == 0.0 || sum.abs() <= tolerance * terms
            };
            rows.iter().enumerate().all(vanishes)
        })
    }
}
