//! Eliminates absorbed factors from a sparse design, without forming the dense rows that their
//! effects would leave.
//!
//! Let `Z = [D | A | B]`, where `D` has the dummies of every factor but the one with the most
//! levels. Taking that factor's means off the rows `z` of `Z` leaves the Gram matrix
//!
//! `Σ w z zᵀ - Σ t tᵀ / W`,
//!
//! where a level's rows have the weighted total `t` and the weight `W`. Every term is sparse. The
//! first steps of Cholesky's method then eliminate `D`, and leave the Gram matrix of the projected
//! `[A | B]`. All of this cancels, and so is done in double-double.

use super::condensed::DoubleTriangle;
use super::outer::OuterProducts;
use super::{Condensed, cholesky};
use crate::design::{
    Compact, Labels, Rows, RowsByLevel, SparseEntry, SparseRows, SparseSum, Weights,
};
use crate::double::Double;
use crate::error::Result;
use crate::factor::dense::solve_upper;
use crate::factor::triangle::Triangle;
use crate::interrupt;
use crate::kernel::{Tile, inner_doubled, subtract_product};
use crate::matrix::{
    Columns, ColumnsMut, Matrix, View, ViewMut, copy_into, copy_of, split_columns, zeroed,
};

/// The rows of `Z`, and the effects of the absorbed factors on `[A | B]`.
pub struct Elimination {
    pub rows: SparseRows,
    /// The factor with the most levels.
    pub levels: Labels,
    /// The weighted mean of the rows of `Z` in each of `levels`.
    pub means: SparseRows,
    /// The effects of the other factors, with a row for each column of `D` and a column for each
    /// column of `[A | B]`.
    effects: Matrix<f64>,
    /// For each factor as it was given, where its dummies begin in `D`, or `None` for `levels`.
    offsets: Vec<Option<usize>>,
    /// The Gram matrix of `Z`, whose trailing block has had `D` eliminated from it.
    gram: OuterProducts,
    /// The weighted total of each column of `Z`.
    totals: Vec<f64>,
    /// The sum of the scaled weights.
    weight: f64,
    /// The weights are divided by `4^exponent`.
    exponent: i32,
}

/// The measures of one column of `[A | B]`, about its centre and for the scaled weights.
pub struct EliminatedSizes {
    pub mean: f64,
    pub norm: f64,
    /// The norm of the column's residual on all the dummies.
    pub projected_norm: f64,
}

impl Elimination {
    /// Eliminates `factors` from `a` and `b`, less their [`centres`](SparseRows::of_design).
    /// Returns `None` if some entry is NaN, or too large or too small to be squared.
    pub fn new(
        factors: &[Labels],
        (a, b): (&Compact<'_>, &dyn Rows<f64>),
        centres: &[f64],
        weights: Option<Weights<'_>>,
    ) -> Result<Option<Self>> {
        let largest = (0..factors.len()).max_by_key(|&i| factors[i].count());
        let largest = largest.expect("some factor is absorbed");
        let mut others = Vec::new();
        let mut offsets = vec![None; factors.len()];
        let mut dummies = 0;
        for (index, factor) in factors.iter().enumerate().filter(|&(index, _)| index != largest) {
            others.push(factor);
            offsets[index] = Some(dummies);
            dummies += factor.count();
        }
        let rows = SparseRows::of_design(&others, a, b, centres)?;
        if !rows.is_in_safe_range() {
            return Ok(None);
        }
        let levels = factors[largest].copy()?;
        let mut scaled_weights = zeroed(weights.map_or(0, |_| levels.of.len()), 1)?;
        if let Some(weights) = weights {
            weights.fill(0, &mut scaled_weights)?;
        }
        let by_level =
            WeightedLevels { rows: &rows, members: levels.members()?, weights: &scaled_weights };
        let means = by_level.means()?;
        let mut gram = by_level.gram(&means)?;
        let effects = eliminate_leading(&mut gram, dummies)?;

        let mut totals = vec![0.0; rows.columns];
        let mut weight = Double::ZERO;
        for level in 0..levels.count() {
            let of_level = by_level.weight_of(level);
            weight = weight + of_level;
            for mean in means.row(level) {
                totals[mean.column as usize] += of_level.hi * mean.value;
            }
        }
        let exponent = weights.map_or(0, |weights| weights.exponent);
        let weight = weight.hi;
        Ok(Some(Self { rows, levels, means, effects, offsets, gram, totals, weight, exponent }))
    }

    /// The number of columns of `D`.
    fn dummies(&self) -> usize {
        self.effects.nrows()
    }

    /// Measures column `j` of `[A | B]`.
    pub fn sizes(&self, j: usize) -> EliminatedSizes {
        let j = self.dummies() + j;
        EliminatedSizes {
            mean: self.totals[j] / self.weight,
            norm: self.gram.uncancelled_squares[j].sqrt(),
            projected_norm: self.gram.get(j, j).hi.max(0.0).sqrt(),
        }
    }

    /// Returns the triangle of the projected system, whose first column is an intercept and which
    /// has `unknowns` columns before its targets. The columns that are `cleared` count as zero.
    pub fn triangle(
        &self,
        unknowns: usize,
        cleared: impl Iterator<Item = usize>,
    ) -> Result<(Triangle<f64>, Condensed)> {
        let mut gram = self.gram.gram(self.dummies()..self.rows.columns, unknowns)?;
        cleared.for_each(|j| gram.clear(j));
        // The projection has left nothing of the column of ones. It is put back, and is orthogonal
        // to all the projected columns.
        gram.hi[(0, 0)] = self.weight;
        gram.uncancelled_squares[0] = self.weight;
        cholesky::factor(gram, self.exponent)?.split()
    }

    /// Turns `rows` of the demeaned `Z` into those of the projected `[A | B]`, for as many of its
    /// leading columns as `out` has.
    pub fn project(&self, rows: View<'_, f64>, mut out: ViewMut<'_, f64>) {
        let width = out.ncols();
        copy_into(out.all_mut(), rows.columns(self.dummies(), width));
        subtract_product(out, rows.columns(0, self.dummies()), self.effects.columns(0, width));
    }

    /// Writes the rows from `start` on of the projected `[A | B]`, for its columns from `first` on.
    pub fn fill(&self, start: usize, first: usize, mut out: ViewMut<'_, f64>) -> Result<()> {
        let (height, width) = out.shape();
        let dummies = self.dummies();
        let mut tile = Tile::new(height, dummies + width)?;
        let mut demeaned = tile.view_mut();
        let wanted = dummies + first..dummies + first + width;
        for (i, row) in (start..start + height).enumerate() {
            let mean = self.means.row(self.levels.of[row] as usize);
            for (entries, sign) in [(self.rows.row(row), 1.0), (mean, -1.0)] {
                for &SparseEntry { column, value } in entries {
                    let j = column as usize;
                    if j < dummies {
                        demeaned[(i, j)] += sign * value;
                    } else if wanted.contains(&j) {
                        demeaned[(i, j - first)] += sign * value;
                    }
                }
            }
        }
        let (of_dummies, of_wanted) = split_columns(demeaned, dummies);
        copy_into(out.all_mut(), of_wanted.all());
        subtract_product(out, of_dummies.all(), self.effects.columns(first, width));
        Ok(())
    }

    /// Returns the `x` for which the demeaned `Z`, times `x`, is the projection of `b - A coef`,
    /// where `b` is this `target`, or zero if there is none.
    pub fn residual_combination(&self, coef: &[f64], target: Option<usize>) -> Vec<f64> {
        let mut x = vec![0.0; self.rows.columns];
        let (of_dummies, of_columns) = x.split_at_mut(self.dummies());
        of_columns.iter_mut().zip(coef).for_each(|(x, coef)| *x = -coef);
        if let Some(target) = target {
            of_columns[coef.len() + target] = 1.0;
        }
        for (j, weight) in of_columns.iter().enumerate() {
            let effects = of_dummies.iter_mut().zip(self.effects.col(j));
            effects.for_each(|(x, effect)| *x -= weight * effect);
        }
        x
    }

    /// Writes the effects of one `factor` on `b - A coef`, where `b` is this `target` or zero.
    pub fn write_effects(
        &self,
        factor: usize,
        coef: &[f64],
        target: Option<usize>,
        out: &mut [f64],
    ) {
        let x = self.residual_combination(coef, target);
        for (level, effect) in out.iter_mut().enumerate() {
            *effect = match self.offsets[factor] {
                Some(first) => -x[first + level],
                None => self.means.dot(level, &x),
            };
        }
    }
}

impl std::fmt::Debug for Elimination {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("Elimination").finish_non_exhaustive()
    }
}

/// The rows of `Z`, grouped by the levels of one factor.
struct WeightedLevels<'a> {
    rows: &'a SparseRows,
    members: RowsByLevel,
    /// The weight of each row, or empty if all are 1.
    weights: &'a [f64],
}

impl WeightedLevels<'_> {
    /// The rows of a level, each with its weight.
    #[inline]
    fn rows_of(&self, level: usize) -> impl Iterator<Item = (Double, &[SparseEntry])> {
        self.rows.of_level(&self.members, level, self.weights)
    }

    fn weight_of(&self, level: usize) -> Double {
        if self.weights.is_empty() {
            return (self.members.of(level).len() as f64).into();
        }
        self.members.of(level).iter().map(|&row| Double::from(self.weights[row as usize])).sum()
    }

    fn means(&self) -> Result<SparseRows> {
        let shape = (self.members.count(), self.rows.columns);
        SparseRows::new(shape, 64.0 * self.rows.size() as f64, |levels, block| {
            let mut total = SparseSum::new(self.rows.columns);
            for level in levels {
                self.rows_of(level).for_each(|(weight, row)| total.add(weight, row));
                let weight = self.weight_of(level).hi;
                let mean = |total: &SparseEntry<Double>| SparseEntry {
                    column: total.column,
                    value: total.value.hi / weight,
                };
                block.push(total.take().iter().map(mean))?;
            }
            Ok(())
        })
    }

    /// Sums the Gram matrix of the rows less their `means`.
    fn gram(&self, means: &SparseRows) -> Result<OuterProducts> {
        let levels = self.members.count();
        let products = (self.rows.size() as f64).powi(2) / self.members.rows.len() as f64
            + (means.size() as f64).powi(2) / levels as f64;
        OuterProducts::sum(self.rows.columns, levels, products, |levels, gram| {
            let mut total = SparseSum::new(self.rows.columns);
            for level in levels {
                for (weight, row) in self.rows_of(level) {
                    gram.add(weight, row);
                    total.add(weight, row);
                }
                gram.add(-Double::ONE / self.weight_of(level), total.take());
                interrupt::poll()?;
            }
            Ok(())
        })
    }
}

/// Replaces the trailing block of `gram` by the Schur complement of its first `count` columns.
/// Returns the coefficients of the later columns on those, which are zero for a redundant one.
fn eliminate_leading(gram: &mut OuterProducts, count: usize) -> Result<Matrix<f64>> {
    let order = gram.uncancelled_squares.len();
    let DoubleTriangle { mut hi, lo, .. } = cholesky::factor(gram.gram(0..order, count)?, 0)?;
    let norms = Vec::from_iter(gram.uncancelled_squares[count..].iter().map(|size| size.sqrt()));
    let mut products = vec![Double::ZERO; order - count];
    for j in 0..order - count {
        let column = [hi.col(count + j), lo.col(count + j)];
        let earlier = [hi.columns(count, j + 1), lo.columns(count, j + 1)];
        inner_doubled(&mut products[..=j], column, earlier, |i| norms[i] * norms[j]);
        for (i, &product) in products[..=j].iter().enumerate() {
            gram.set(count + i, count + j, gram.get(count + i, count + j) - product);
        }
        interrupt::poll()?;
    }
    // The whole row of a zero pivot is zero, so a pivot of 1 there gives coefficients of zero.
    for j in 0..count {
        if hi[(j, j)] == 0.0 {
            hi[(j, j)] = 1.0;
        }
    }
    let mut coefficients = copy_of(hi.columns_range(count..))?;
    solve_upper(hi.columns(0, count), coefficients.all_mut())?;
    Ok(coefficients)
}
