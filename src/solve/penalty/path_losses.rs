//! The sums of squared residuals of every penalty of a [`RidgePath`], for the cost of about one.
//!
//! Let `Q` be the path's directions, which are orthonormal on the training rows, and let `c = Qᵀ b`
//! on those rows. With the filter factors `f`, the fit is `Q (f ∘ c)`. On other rows, where
//! `G = Qᵀ Q` and `d = Qᵀ b`, its loss is
//!
//! `‖b‖² - 2 Σ fᵢ cᵢ dᵢ + Σ Gᵢⱼ fᵢ fⱼ cᵢ cⱼ`.
//!
//! The last sum seems to need a product with `G` for each penalty. But `fᵢ = 1 / (1 + l2 tᵢ)`, where
//! `tᵢ = 1 / σᵢ²`, so partial fractions give `fᵢ fⱼ = (tᵢ fᵢ - tⱼ fⱼ) / (tᵢ - tⱼ)`. The terms off the
//! diagonal then add up to `2 Σ fᵢ cᵢ (H c)ᵢ`, and `Hᵢⱼ = Gᵢⱼ tᵢ / (tᵢ - tⱼ)` is the same for every
//! penalty. Pairs of singular values that nearly tie are summed as they stand. A target whose loss
//! cancels in this expansion gets its residuals computed instead.

use super::path::RidgePath;
use crate::design::Rows;
use crate::error::Result;
use crate::factor::dense::{inner, product_work};
use crate::kernel::{Tile, add_inner, scale_rows, squared_norm, subtract_product};
use crate::matrix::{
    Columns, ColumnsMut, Matrix, View, ViewMut, row_blocks, split_rows, tabulate, zeros,
};
use crate::parallel;

/// Two squared singular values nearly tie if they differ by less than this share.
const NEAR_TIE: f64 = 1.0 / 4096.0;
/// With more near ties than this for each direction, the expansion saves too little.
const MOST_TIES_PER_DIRECTION: usize = 16;
/// A loss that is at least this share of the sizes of its terms has ten correct digits or more.
const LEAST_SHARE_OF_TERMS: f64 = 4e-6;
/// A difference from `‖b‖²` serves as a training loss if it is at least this share of that. The share is
/// large because the directions are orthonormal only to the accuracy of the path.
const LEAST_UNEXPLAINED_SHARE: f64 = 1.0 / 64.0;
/// The rows whose directions one task computes.
const DIRECTION_TASK_ROWS: usize = 192;

/// Scores the fits of a path on the rows that were left out of it, or else on its own rows.
pub struct PathLosses {
    /// The number of leading directions that have no penalty.
    free: usize,
    /// The directions `Q`: on the training rows, and below them on any rows that were left out.
    directions: Tile<f64>,
    training_rows: usize,
    /// The filter factors, with a row for each direction and a column for each penalty.
    filters: Matrix<f64>,
    /// The squares of one minus the filter factors.
    squared_residual_factors: Matrix<f64>,
    expansion: Option<LossExpansion>,
}

/// What the expansion of the loss needs that is the same for all targets.
struct LossExpansion {
    /// The matrix `H`, with zeros on the diagonal and for near ties.
    coupling: Matrix<f64>,
    ties: Vec<(usize, usize)>,
    /// For each penalty, a column with the multipliers of each `cᵢ²`, then of each `cᵢ (d - H c)ᵢ`, and
    /// then of `cᵢ cⱼ` for each near tie.
    multipliers: Matrix<f64>,
    /// For each penalty, the multipliers of each `cᵢ²` in a bound on the sizes of all the terms.
    sizes: Matrix<f64>,
}

impl PathLosses {
    /// Computes the directions on the rows `a`, which are the `training_rows` of the path and then any
    /// others. `roots` has the square root of each row's weight.
    pub fn new(
        path: &RidgePath,
        penalties: &[f64],
        (a, roots): (&dyn Rows<f64>, &[f64]),
        training_rows: usize,
    ) -> Result<Self> {
        let (m, n) = a.shape();
        let rank = path.rank();
        let negated_root = -&path.root;
        let mut directions = Tile::new(m, rank)?;
        let blocks = row_blocks(directions.view_mut(), DIRECTION_TASK_ROWS);
        parallel::for_each(blocks, product_work::<f64>(m, n, rank), |(start, block)| {
            let mut rows = Tile::new(block.nrows(), n)?;
            a.fill(start, rows.view_mut())?;
            scale_rows(rows.view_mut(), &roots[start..][..block.nrows()]);
            subtract_product(block, rows.view(), negated_root.all());
            Ok(())
        })?;
        let filters = tabulate(rank, penalties.len(), |i, l| path.filter_factor(i, penalties[l]))?;
        let squared_residual_factors =
            tabulate(rank, penalties.len(), |i, l| path.residual_factor(i, penalties[l]).powi(2))?;
        let mut expansion = None;
        if training_rows < m {
            let all = directions.view();
            expansion = LossExpansion::new(path, all.rows_range(training_rows..), &filters)?;
        }
        let free = path.free;
        Ok(Self { free, directions, training_rows, filters, squared_residual_factors, expansion })
    }

    /// The floating-point operations that one target takes.
    pub fn work_per_target(&self) -> f64 {
        let (m, rank) = self.directions.view().shape();
        product_work::<f64>(m + rank, rank, 1)
    }

    /// Adds the losses of the weighted targets `b` to `losses`, which must be zero, and has a row for
    /// each penalty. `b` has the same rows as the directions, and is overwritten.
    pub fn add(&self, mut b: ViewMut<'_, f64>, losses: ViewMut<'_, f64>) -> Result<()> {
        let q = self.directions.view();
        let training = self.training_rows;
        // The free directions are fitted alike under every penalty. Taking them off first keeps a large
        // mean from cancelling later.
        let mut means = zeros(self.free, b.ncols())?;
        add_inner(means.all_mut(), q.view_range(..training, ..self.free), b.rows(0, training));
        subtract_product(b.all_mut(), q.columns(0, self.free), means.all());
        let mut c = Tile::new(q.ncols(), b.ncols())?;
        add_inner(c.view_mut(), q.rows(0, training), b.rows(0, training));
        if training == q.nrows() {
            self.on_own_rows(b, c.view(), losses)
        } else {
            self.on_other_rows(b.rows_range(training..), c.view(), losses)
        }
    }

    /// Computes the losses on the training rows. A residual there is the sum of two orthogonal parts: what
    /// lies outside the range of the directions, and what the penalty leaves of the rest.
    fn on_own_rows(
        &self,
        mut b: ViewMut<'_, f64>,
        c: View<'_, f64>,
        mut losses: ViewMut<'_, f64>,
    ) -> Result<()> {
        let by_difference = |target: usize| {
            let whole = squared_norm(b.col(target));
            let outside = whole - squared_norm(c.col(target));
            (outside >= LEAST_UNEXPLAINED_SHARE * whole).then_some(outside)
        };
        let outside: Option<Vec<f64>> = (0..c.ncols()).map(by_difference).collect();
        let outside = outside.unwrap_or_else(|| {
            subtract_product(b.all_mut(), self.directions.view(), c);
            (0..c.ncols()).map(|target| squared_norm(b.col(target))).collect()
        });
        for (target, outside) in outside.into_iter().enumerate() {
            losses.col_mut(target).fill(outside);
        }
        let squares = tabulate(c.nrows(), c.ncols(), |i, target| c[(i, target)].powi(2))?;
        add_inner(losses, self.squared_residual_factors.all(), squares.all());
        Ok(())
    }

    /// Computes the losses on the rows that were left out, which are the only rows of `b`.
    fn on_other_rows(
        &self,
        b: View<'_, f64>,
        c: View<'_, f64>,
        mut losses: ViewMut<'_, f64>,
    ) -> Result<()> {
        let all = self.directions.view();
        let q = all.rows_range(self.training_rows..);
        let doubtful = match &self.expansion {
            Some(expansion) => expansion.evaluate(q, b, c, losses.all_mut())?,
            None => Vec::from_iter(0..c.ncols()),
        };
        let (rank, count) = self.filters.shape();
        for target in doubtful {
            let shrunk = tabulate(rank, count, |i, l| self.filters[(i, l)] * c[(i, target)])?;
            let mut residuals = Tile::new(b.nrows(), count)?;
            let mut residuals = residuals.view_mut();
            (0..count).for_each(|l| residuals.col_mut(l).copy_from_slice(b.col(target)));
            subtract_product(residuals.all_mut(), q, shrunk.all());
            (0..count).for_each(|l| losses[(l, target)] = squared_norm(residuals.col(l)));
        }
        Ok(())
    }
}

impl LossExpansion {
    /// Prepares the expansion for the rows whose directions are `q`, unless too many singular values
    /// nearly tie.
    fn new(path: &RidgePath, q: View<'_, f64>, filters: &Matrix<f64>) -> Result<Option<Self>> {
        let (rank, count) = filters.shape();
        // Only ratios of the `tᵢ` matter, so they are taken relative to the largest singular value's.
        let mut t = vec![0.0; path.free];
        t.extend(path.values.iter().map(|value| (path.values[0] / value).powi(2)));
        let is_tie = |i: usize, j: usize| (t[i] - t[j]).abs() <= NEAR_TIE * t[i].max(t[j]);
        let pairs = (0..rank).flat_map(|j| (0..j).map(move |i| (i, j)));
        let most_ties = MOST_TIES_PER_DIRECTION * rank;
        let ties = Vec::from_iter(pairs.filter(|&(i, j)| is_tie(i, j)).take(most_ties + 1));
        if ties.len() > most_ties {
            return Ok(None);
        }
        let gram = inner(q, q)?;
        let coupling = tabulate(rank, rank, |i, j| {
            if is_tie(i, j) { 0.0 } else { gram[(i, j)] * t[i] / (t[i] - t[j]) }
        })?;
        let multipliers = tabulate(2 * rank + ties.len(), count, |row, l| {
            let f = filters.col(l);
            if row < rank {
                gram[(row, row)] * f[row] * f[row]
            } else if row < 2 * rank {
                -2.0 * f[row - rank]
            } else {
                let (i, j) = ties[row - 2 * rank];
                2.0 * gram[(i, j)] * f[i] * f[j]
            }
        })?;
        // The bound takes `2 |cᵢ cⱼ|` as `cᵢ² + cⱼ²`.
        let magnitudes = tabulate(rank, rank, |i, j| {
            if is_tie(i, j) { gram[(i, j)].abs() } else { coupling[(i, j)].abs() }
        })?;
        let row_sums = magnitudes.column_sum();
        let mut sizes = inner(magnitudes.all(), filters.all())?;
        for (l, i) in (0..count).flat_map(|l| (0..rank).map(move |i| (l, i))) {
            sizes[(i, l)] += filters[(i, l)] * row_sums[i];
        }
        Ok(Some(Self { coupling, ties, multipliers, sizes }))
    }

    /// Adds the losses of the targets `b`, on the rows whose directions are `q`. Returns the targets for
    /// which some loss has cancelled.
    fn evaluate(
        &self,
        q: View<'_, f64>,
        b: View<'_, f64>,
        c: View<'_, f64>,
        mut losses: ViewMut<'_, f64>,
    ) -> Result<Vec<usize>> {
        let (rank, targets) = c.shape();
        let mut terms = Tile::new(self.multipliers.nrows(), targets)?;
        let (mut squares, rest) = split_rows(terms.view_mut(), rank);
        let (mut cross, mut tied) = split_rows(rest, rank);
        add_inner(cross.all_mut(), q, b);
        subtract_product(cross.all_mut(), self.coupling.all(), c);
        for target in 0..targets {
            let c = c.col(target);
            squares.col_mut(target).iter_mut().zip(c).for_each(|(square, c)| *square = c * c);
            cross.col_mut(target).iter_mut().zip(c).for_each(|(term, c)| *term *= c);
            for (term, &(i, j)) in tied.col_mut(target).iter_mut().zip(&self.ties) {
                *term = c[i] * c[j];
            }
        }
        let mut sizes = zeros(losses.nrows(), targets)?;
        add_inner(sizes.all_mut(), self.sizes.all(), squares.all());
        add_inner(losses.all_mut(), self.multipliers.all(), terms.view());
        let mut doubtful = Vec::new();
        for target in 0..targets {
            let whole = squared_norm(b.col(target));
            losses.col_mut(target).iter_mut().for_each(|loss| *loss += whole);
            let is_sure =
                |(loss, size): (&f64, &f64)| *loss >= LEAST_SHARE_OF_TERMS * (whole + size);
            if !losses.col(target).iter().zip(sizes.col(target)).all(is_sure) {
                doubtful.push(target);
            }
        }
        Ok(doubtful)
    }
}
