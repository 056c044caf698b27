//! Kernel ridge regression: `f(x) = sum(dual_i k(x_i, x))`, where `(K + alpha W⁻¹) dual = y`.
//!
//! With `S` the square roots of the weights `W`, it solves `(S K S + alpha I) c = S y` and returns
//! `dual = S c`, so a weight may be zero. Cholesky needs only the upper half of that matrix. Where
//! it is not positive definite, `c` is the minimum-norm least-squares solution.

mod matrix;
#[cfg(test)]
mod tests;

pub use matrix::Kernel;

use crate::design::{Rows, Strided, Weights};
use crate::error::{Error, Result};
use crate::factor::dense::{cholesky, product_work, solve_normal};
use crate::kernel::{PAIRWISE_POINTS, add_inner, largest_magnitude, scale_rows};
use crate::matrix::{
    Columns, ColumnsMut, Matrix, ViewMut, as_column, column_blocks, row_blocks, tabulate, zeros,
};
use crate::scalar::EPS;
use crate::solve::Penalty;
use crate::solve::lstsq;
use crate::{interrupt, parallel};
use matrix::TrainingPoints;

/// One task takes this many points. Their block of the kernel matrix with one strip of training
/// points fills half of a 32 kB cache.
const TASK_POINTS: usize = 64;
/// Turning a sum over the features into a value of the kernel, by an exponential for example, costs
/// about as much as summing this many features.
const KERNEL_FUNCTION_COST: usize = 32;

/// Returns the dual coefficients, with a row for each row of `x` and a column for each column of
/// `y`. The penalty `alpha` has one value, or one for each target.
pub fn fit(
    kernel: Kernel,
    x: Strided<'_>,
    y: Strided<'_>,
    weights: Option<&[f64]>,
    alpha: &[f64],
) -> Result<Matrix<f64>> {
    let (n, features) = x.shape();
    let (y_rows, targets) = y.shape();
    check_length("y", "rows", y_rows, n)?;
    if kernel == Kernel::Precomputed {
        check_length("a precomputed kernel", "columns", features, n)?;
    }
    check_length("alpha", "values", alpha.len(), if alpha.len() == 1 { 1 } else { targets })?;
    // The penalty and the weights are made only for their checks of the values.
    Penalty::new("alpha", alpha.to_vec())?;
    if let Some(weights) = weights {
        check_length("weights", "values", weights.len(), n)?;
        Weights::new(&Strided::from(as_column(weights)))?;
    }
    let mut matrix = zeros(n, n)?;
    check_finite("x", x)?;
    check_finite("y", y)?;
    let roots = (0..n).map(|i| weights.map_or(1.0, |weights| weights[i].sqrt())).collect();
    let system = KernelSystem { kernel, x, training: TrainingPoints::new(kernel, x)?, roots };

    let mut dual: Matrix<f64> = y.to_matrix()?;
    scale_rows(dual.all_mut(), &system.roots);
    let alpha_of = |target: usize| alpha[target % alpha.len()];
    let mut order: Vec<_> = (0..targets).collect();
    order.sort_by(|&a, &b| alpha_of(a).total_cmp(&alpha_of(b)));
    // Targets with the same penalty share one factorisation.
    for group in order.chunk_by(|&a, &b| alpha_of(a) == alpha_of(b)) {
        let sides = tabulate(n, group.len(), |i, j| dual[(i, group[j])])?;
        let solved = system.solve(&mut matrix, alpha_of(group[0]), sides)?;
        for (j, &target) in group.iter().enumerate() {
            dual.col_mut(target).copy_from_slice(solved.col(j));
        }
    }
    scale_rows(dual.all_mut(), &system.roots);
    Ok(dual)
}

/// Returns the predictions for the rows of `x`, from the training points and their dual
/// coefficients. With a precomputed kernel, only the number of rows of `train` matters.
pub fn predict(
    kernel: Kernel,
    train: Strided<'_>,
    dual: Strided<'_>,
    x: Strided<'_>,
) -> Result<Matrix<f64>> {
    let (n, features) = train.shape();
    let (count, width) = x.shape();
    let (dual_rows, targets) = dual.shape();
    check_length("dual", "rows", dual_rows, n)?;
    check_length("x", "columns", width, if kernel == Kernel::Precomputed { n } else { features })?;
    let mut predictions = zeros(count, targets)?;
    check_finite("x", x)?;
    let training = TrainingPoints::new(kernel, train)?;
    let dual: Matrix<f64> = dual.to_matrix()?;
    let work = product_work::<f64>(n, count, width + dual.ncols() + KERNEL_FUNCTION_COST);
    parallel::for_each(
        row_blocks(predictions.all_mut(), TASK_POINTS),
        work,
        |(start, mut out)| {
            let points = kernel.points_as_columns(x.part((start, 0), (out.nrows(), width)))?;
            let mut scratch = zeros(PAIRWISE_POINTS, out.nrows())?;
            for first in (0..n).step_by(PAIRWISE_POINTS) {
                let block = training.block(first, &points, &mut scratch)?;
                add_inner(out.all_mut(), block, dual.rows(first, block.nrows()));
            }
            interrupt::poll()
        },
    )?;
    Ok(predictions)
}

/// The inputs from which the matrix `S K S + alpha I` is built.
struct KernelSystem<'a> {
    kernel: Kernel,
    x: Strided<'a>,
    training: TrainingPoints,
    /// The square roots of the weights, which are the diagonal of `S`.
    roots: Vec<f64>,
}

impl KernelSystem<'_> {
    /// Solves `(S K S + alpha I) c = sides` for `c`, with the `n × n` `matrix` as workspace.
    fn solve(
        &self,
        matrix: &mut Matrix<f64>,
        alpha: f64,
        mut sides: Matrix<f64>,
    ) -> Result<Matrix<f64>> {
        let n = self.roots.len();
        self.fill(matrix.all_mut(), alpha, false)?;
        let diagonal = matrix.diagonal();
        // Without a ridge that rounding can see, a pivot within `n` roundings of zero is noise.
        let is_noise = |i: usize, pivot: f64| {
            alpha <= EPS * diagonal[i] && pivot * pivot <= n as f64 * EPS * diagonal[i]
        };
        if cholesky(matrix.all_mut())? && !(0..n).any(|i| is_noise(i, matrix[(i, i)])) {
            solve_normal(matrix.all(), sides.all_mut())?;
            return Ok(sides);
        }
        self.fill(matrix.all_mut(), alpha, true)?;
        // `fill` writes row `i` of a precomputed kernel, which may not be symmetric, as column `i`.
        Ok(lstsq(Strided::from(matrix.all()).transposed(), sides.all().into(), None)?.x)
    }

    /// Writes `S K S + alpha I` to `matrix`. Unless the `whole` of it is asked for, only the upper
    /// triangle is sure to be written.
    fn fill(&self, matrix: ViewMut<'_, f64>, alpha: f64, whole: bool) -> Result<()> {
        let (n, features) = self.x.shape();
        let work = product_work::<f64>(n, n, features + KERNEL_FUNCTION_COST) / 2.0;
        parallel::for_each(column_blocks(matrix, TASK_POINTS), work, |(start, mut out)| {
            let width = out.ncols();
            let points =
                self.kernel.points_as_columns(self.x.part((start, 0), (width, features)))?;
            let mut scratch = zeros(PAIRWISE_POINTS, width)?;
            let rows = if whole { n } else { start + width };
            for first in (0..rows).step_by(PAIRWISE_POINTS) {
                let block = self.training.block(first, &points, &mut scratch)?;
                for (j, column_root) in self.roots[start..start + width].iter().enumerate() {
                    let values = block.col(j).iter().zip(&self.roots[first..]);
                    for (slot, (value, row_root)) in out.col_mut(j)[first..].iter_mut().zip(values)
                    {
                        *slot = value * (row_root * column_root);
                    }
                }
            }
            (0..width).for_each(|j| out[(start + j, j)] += alpha);
            interrupt::poll()
        })
    }
}

/// Returns an error unless the `actual` number of `parts`, such as rows, of `input` is as
/// `expected`.
fn check_length(input: &str, parts: &str, actual: usize, expected: usize) -> Result<()> {
    if actual == expected {
        return Ok(());
    }
    Err(Error::Invalid(format!("{input} has {actual} {parts}, but should have {expected}")))
}

/// Returns an error if `values` is complex, or an error with the position of its first NaN or inf.
fn check_finite(input: &'static str, values: Strided<'_>) -> Result<()> {
    if values.dtype().is_complex() {
        return Err(Error::Invalid(format!("{input} must be real")));
    }
    let (rows, columns) = values.shape();
    for first in (0..rows).step_by(TASK_POINTS) {
        let part = values.part((first, 0), (TASK_POINTS.min(rows - first), columns));
        let entries: Matrix<f64> = part.transposed().to_matrix()?;
        if !largest_magnitude(entries.as_slice()).is_finite()
            && let Some(at) = entries.iter().position(|entry| !entry.is_finite())
        {
            return Err(Error::NotFinite {
                input,
                row: first + at / columns,
                column: at % columns,
            });
        }
        interrupt::poll()?;
    }
    Ok(())
}
