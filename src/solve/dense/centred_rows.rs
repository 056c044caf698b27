//! The lasso on the centred rows themselves. A lasso uses few of the columns, so unless there are
//! many more rows than columns, reducing them all to a triangle would cost more than solving.

use crate::design::shifted::Shifted;
use crate::design::{Rows, Strided, Weights};
use crate::error::Result;
use crate::factor::EVEN_ORDERS;
use crate::factor::cross_products::{Augmented, CrossProducts};
use crate::factor::dense::{cholesky, inner, subtract};
use crate::factor::estimate::smallest_singular_value;
use crate::factor::triangle::{SAFE_SQUARES, Triangle};
use crate::kernel::{Tile, squared_norm, vectorized};
use crate::matrix::{
    Columns, ColumnsMut, Matrix, View, ViewMut, as_column, column_blocks, copy_into, row_blocks,
    tabulate, zeros,
};
use crate::parallel;
use crate::rank::noise;
use crate::scalar::{EPS, EPS32, NOISE_FLOOR, norm, power_of_two};
use crate::solve::Objective;
use crate::solve::penalty::lasso::{Lasso, LassoSolutions};

/// The columns that one task centres.
const COLUMNS_PER_TASK: usize = 128;
/// The rows of those columns that are read at a time.
const ROWS_PER_READ: usize = 64;
/// A column that varies by less than this share of its noise is a constant that has been rounded.
const CONSTANT_SHARE: f64 = 0.2;
/// The rows that are packed at a time for the Gram matrix that shows the rank. This route has so few
/// rows that a larger panel would cost more to allocate than it saved.
const RANK_PANEL_ROWS: usize = 256;

/// What centring finds out about one column.
#[derive(Clone, Copy, Default)]
struct CentredColumn {
    mean: f64,
    /// The column's noise, as a share of its centred norm.
    noise_share: f64,
}

/// The weighted rows of `[X | Y]`, about their means if there is an intercept.
pub struct CentredRows {
    rows: Matrix<f64>,
    /// The number of columns of `X`.
    inputs: usize,
    /// The weighted mean of each column of `[X | Y]`. It is empty without an intercept.
    means: Vec<f64>,
    /// The largest noise of a centred input, as a share of its norm.
    noise_share: f64,
    pub total_weight: f64,
}

impl CentredRows {
    /// Copies and centres the rows. `precisions` has the relative precision of each input. It
    /// declines inputs that are not an array, numbers that need scaling, and rows that are far
    /// apart in size.
    pub fn new(
        x: &dyn Rows<f64>,
        precisions: &[f64],
        y: &dyn Rows<f64>,
        weights: &[f64],
        has_intercept: bool,
    ) -> Result<Option<Self>> {
        let (m, n) = x.shape();
        let k = y.shape().1;
        if !x.is_array() || !weights.iter().all(|weight| SAFE_SQUARES.contains(weight)) {
            return Ok(None);
        }
        let roots = Vec::from_iter(weights.iter().map(|weight| weight.sqrt()));
        let total_weight: f64 = weights.iter().sum();
        let mut rows = zeros(m, n + k)?;
        y.fill(0, rows.columns_mut(n, k))?;

        let mut measures = vec![CentredColumn::default(); n + k];
        // Each task sums the squares of each row of its inputs, with these scaled to unit length.
        let mut row_sizes = zeros::<f64>(m, (n + k).div_ceil(COLUMNS_PER_TASK))?;
        let tasks = column_blocks(rows.all_mut(), COLUMNS_PER_TASK)
            .zip(measures.chunks_mut(COLUMNS_PER_TASK))
            .zip(column_blocks(row_sizes.all_mut(), 1));
        let work = 64.0 * (m * n) as f64;
        parallel::for_each(tasks, work, |(((first, mut block), measures), (_, mut row_sizes))| {
            let inputs = n.saturating_sub(first).min(block.ncols());
            read_columns(x, first, block.columns_mut(0, inputs))?;
            let row_sizes = row_sizes.col_mut(0);
            for (j, CentredColumn { mean, noise_share }) in measures.iter_mut().enumerate() {
                let column = block.col_mut(j);
                let uncentred_square = squared_norm(column);
                let factor = uncentred_square.recip();
                if j < inputs && factor.is_finite() {
                    for (size, entry) in row_sizes.iter_mut().zip(&*column) {
                        *size += entry * entry * factor;
                    }
                }
                *mean = centre(column, &roots, total_weight, has_intercept);
                let square = squared_norm(column);
                if !SAFE_SQUARES.contains(&square) && column.iter().any(|&entry| entry != 0.0) {
                    // A column that needs scaling makes the rows count as uneven, so they are
                    // declined.
                    row_sizes[0] = f64::NAN;
                } else if j < inputs {
                    let precision = precisions[first + j].max(NOISE_FLOOR);
                    let offset = mean.abs() * total_weight.sqrt();
                    if square.sqrt() <= CONSTANT_SHARE * precision * offset {
                        column.fill(0.0);
                    } else {
                        *noise_share = precision * (offset / square.sqrt()).hypot(1.0);
                    }
                }
            }
            Ok(())
        })?;
        let mut row_sizes: Vec<f64> =
            row_sizes.column_sum().component_mul(&as_column(weights)).data.into();
        row_sizes.sort_unstable_by(f64::total_cmp);
        if row_sizes.iter().any(|size| size.is_nan())
            || row_sizes[m - 1] > power_of_two(EVEN_ORDERS) * row_sizes[m / 2]
        {
            return Ok(None);
        }
        let noise_share = measures.iter().map(|column| column.noise_share).fold(0.0, f64::max);
        let mut means = Vec::new();
        if has_intercept {
            means.extend(measures.iter().map(|column| column.mean));
        }
        Ok(Some(Self { rows, inputs: n, means, noise_share, total_weight }))
    }

    fn intercepts(&self) -> usize {
        self.means.len().min(1)
    }

    fn x(&self) -> View<'_, f64> {
        self.rows.columns(0, self.inputs)
    }

    fn y(&self) -> View<'_, f64> {
        self.rows.columns_range(self.inputs..)
    }

    /// Returns the number of inputs and the number of targets.
    pub fn shape(&self) -> (usize, usize) {
        (self.inputs, self.y().ncols())
    }

    /// Returns a solver for any number of lassos on these rows.
    pub fn lasso(&self) -> Result<Lasso> {
        Lasso::new(self.x(), self.y(), |_| 0)
    }

    /// Minimises an objective that is a [uniform lasso](Objective::is_uniform_lasso), starting from
    /// the last solution of `solver`. The coefficients include any intercept.
    pub fn solve(&self, solver: &mut Lasso, objective: &Objective<'_>) -> Result<LassoSolutions> {
        let intercepts = self.intercepts();
        let Objective { l1, l2, constraints, .. } = objective.summed(self.total_weight)?;
        solver.is_positive = constraints.is_some();
        let l2 = l2.diagonal().get(intercepts..).unwrap_or_default();
        let LassoSolutions { x: slopes, iterations } =
            solver.solve(&l1.diagonal()[intercepts..], l2)?;
        let mut coef = zeros(intercepts + self.inputs, slopes.ncols())?;
        copy_into(coef.rows_range_mut(intercepts..), slopes.all());
        for (target, &target_mean) in self.means.iter().skip(self.inputs).enumerate() {
            let terms = slopes.col(target).iter().zip(&self.means);
            coef[(0, target)] = terms.fold(target_mean, |left, (slope, mean)| left - slope * mean);
        }
        Ok(LassoSolutions { x: coef, iterations })
    }

    /// Computes the weighted residuals of each column of `slopes`. With `k` targets, column `j`
    /// belongs to target `j % k`.
    pub fn residuals(&self, slopes: View<'_, f64>) -> Result<Matrix<f64>> {
        let y = self.y();
        let mut residuals = tabulate(y.nrows(), slopes.ncols(), |i, j| y[(i, j % y.ncols())])?;
        let is_used = |&j: &usize| slopes.row(j).iter().any(|&slope| slope != 0.0);
        let used = Vec::from_iter((0..self.inputs).filter(is_used));
        let used_slopes = tabulate(used.len(), slopes.ncols(), |i, j| slopes[(used[i], j)])?;
        subtract(residuals.all_mut(), self.select(&used)?.all(), used_slopes.all())?;
        Ok(residuals)
    }

    /// Returns the norms of the [residuals](Self::residuals) of `slopes`, and their products with
    /// every input.
    pub fn correlations(&self, slopes: View<'_, f64>) -> Result<(Vec<f64>, Matrix<f64>)> {
        let residuals = self.residuals(slopes)?;
        let norms = (0..residuals.ncols()).map(|j| norm(residuals.col(j))).collect();
        Ok((norms, inner(self.x(), residuals.all())?))
    }

    fn select(&self, inputs: &[usize]) -> Result<Matrix<f64>> {
        tabulate(self.rows.nrows(), inputs.len(), |i, j| self.rows[(i, inputs[j])])
    }

    /// Computes the triangle of some of the centred inputs.
    pub fn triangle_of(&self, inputs: &[usize]) -> Result<Triangle<f64>> {
        Triangle::of_block(self.select(inputs)?.all_mut(), inputs.len())
    }

    /// Returns the rank of the inputs with any intercept, if it is surely the most that their shape
    /// allows. The Cholesky factor of the smaller Gram matrix shows that, at a fraction of the cost
    /// of an SVD.
    pub fn full_rank(&self) -> Result<Option<usize>> {
        let m = self.rows.nrows();
        let reciprocal_lengths = Vec::from_iter((0..self.inputs).map(|j| {
            let square = squared_norm(self.rows.col(j));
            if square > 0.0 { square.sqrt().recip() } else { 0.0 }
        }));
        let nonzero = reciprocal_lengths.iter().filter(|&&factor| factor > 0.0).count();
        // Centring makes any one row depend on the others.
        let x = self.x();
        let independent_rows = x.rows_range(self.intercepts()..);
        let rank = nonzero.min(independent_rows.nrows());
        let mut products = if rank == nonzero {
            gram_of_columns(independent_rows, &reciprocal_lengths)?
        } else {
            gram_of_rows(independent_rows, &reciprocal_lengths)?
        };
        // The last row and column are the products with ones, which are not needed.
        let order = products.nrows() - 1;
        let mut gram = products.view_mut((0, 0), (order, order));
        // The Frobenius norm of the Gram matrix bounds the square of the largest singular value.
        let upper_squares: f64 = (0..order).map(|j| squared_norm(&gram.col(j)[..=j])).sum();
        let largest = (2.0 * upper_squares).powf(0.25);
        if !cholesky(gram.all_mut())? {
            return Ok(None);
        }
        let smallest = smallest_singular_value(gram.all(), &vec![1.0; order])?;
        // The Gram matrix hides singular values below the root of its rounding errors.
        let hidden = largest * EPS.sqrt();
        let noise = self.noise_share * noise::level(m, nonzero, self.noise_share > EPS32);
        let is_full = smallest > noise::ESTIMATE_MARGIN * hidden.max(noise);
        Ok(is_full.then_some(self.intercepts() + rank))
    }
}

/// The [`CrossProducts`] of the columns of `x`, each times its `scale`. A column whose scale is zero
/// gets 1 on the diagonal, so that it does not make the matrix singular.
fn gram_of_columns(x: View<'_, f64>, scales: &[f64]) -> Result<Matrix<f64>> {
    let mut products = products_of(&Strided::from(x), scales.to_vec(), None)?;
    for j in (0..scales.len()).filter(|&j| scales[j] == 0.0) {
        products[(j, j)] = 1.0;
    }
    Ok(products)
}

/// The [`CrossProducts`] of the rows of `x`, once each column has been multiplied by its `scale`.
fn gram_of_rows(x: View<'_, f64>, scales: &[f64]) -> Result<Matrix<f64>> {
    // The columns of `x` are the rows of its transpose, so their squared scales are its weights.
    let squares = Vec::from_iter(scales.iter().map(|scale| scale * scale));
    let squares = Strided::from(as_column(&squares));
    let weights = Weights::new(&squares)?;
    // The weights are read divided by a power of two, which these scales put back.
    let row_scales = vec![power_of_two(weights.exponent); x.nrows()];
    products_of(&Strided::from(x).transposed(), row_scales, Some(weights))
}

/// Sums the products of the weighted columns of `a`, each times its `scale`, with no copy of `a`.
fn products_of(
    a: &Strided<'_>,
    scales: Vec<f64>,
    weights: Option<Weights<'_>>,
) -> Result<Matrix<f64>> {
    let mut scaled = Shifted::new(a, 0..scales.len(), 0, false)?;
    scaled.scales = scales;
    let no_targets = Shifted::new(a, 0..0, 0, false)?;
    let all_rows = 0..scaled.rows();
    let system = Augmented { a: &scaled, b: &no_targets, weights };
    Ok(CrossProducts::of_panels::<f64>(system, &[all_rows], RANK_PANEL_ROWS)?.products)
}

/// Copies the columns of the array `x`, from `first` on, into `out`.
fn read_columns(x: &dyn Rows<f64>, first: usize, out: ViewMut<'_, f64>) -> Result<()> {
    let mut tile = Tile::new(out.ncols(), out.nrows().min(ROWS_PER_READ))?;
    for (start, out) in row_blocks(out, ROWS_PER_READ) {
        let mut tile = tile.view_mut();
        x.fill_transposed((start, first), tile.columns_mut(0, out.nrows()));
        Strided::from(tile.columns(0, out.nrows())).transposed().read(out);
    }
    Ok(())
}

/// Multiplies a column in place by `roots`, the square roots of the weights. With `has_mean`, the
/// weighted mean is taken off and returned. The first entry is subtracted beforehand, so that a
/// constant becomes exactly zero.
pub fn centre(column: &mut [f64], roots: &[f64], total_weight: f64, has_mean: bool) -> f64 {
    let origin = if has_mean { column[0] } else { 0.0 };
    vectorized(
        #[inline(always)]
        || column.iter_mut().zip(roots).for_each(|(entry, root)| *entry = (*entry - origin) * root),
    );
    if !has_mean {
        return 0.0;
    }
    let beyond_origin = as_column(column).dot(&as_column(roots)) / total_weight;
    column.iter_mut().zip(roots).for_each(|(entry, root)| *entry -= beyond_origin * root);
    origin + beyond_origin
}
