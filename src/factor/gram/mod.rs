//! The triangle from the Cholesky factorisation of the Gram matrix `Aᴴ A`. It takes half the
//! arithmetic of Householder QR, and is allowed only where it is as accurate.
//!
//! The Cholesky factor has errors of `cond² eps`, so the condition number must be small. In a real
//! table most of it comes from the columns' means, so those are subtracted first, which is called a
//! *shift*. Even so, plain normal equations would lose digits in the solution, and far more in the
//! residual sum of squares, which they find as a difference. So a sample of rows first gives a
//! *rough* solution `X₀`, and the pass reduces `[A | B - A X₀]`. Its errors then scale with the
//! residual, as those of QR do.

mod sample;
mod sums;

use super::dense::product_work;
use super::estimate::{extremes, rounding_level};
use super::triangle::{Solved, Triangle};
use crate::design::{Split, System};
use crate::error::{Error, Result};
use crate::matrix::{Columns, ColumnsMut, tabulate, zeros};
use crate::scalar::{EPS, Scalar};
use sample::{SampleForecast, forecast};
use sums::{ExplainedNorms, GramFactor, GramPass, GramSums, MAX_PAIRWISE_TARGETS, scatter_rows};

/// The largest condition number that is accepted, with the columns scaled to unit length. The error
/// in any singular value is then about `32 eps s₁`, which is within LAPACK's threshold of
/// `30 max(m, n) eps s₁` many times over.
const GRAM_CONDITION_LIMIT: f64 = 32.0;
/// The error that ends a pass early on NaN or inf. Its position is a placeholder, and
/// [`super::reduce`] then finds the true one.
pub(super) const NOT_FINITE: Error = Error::NotFinite { input: "the matrix", row: 0, column: 0 };

/// The rounding error of a product of two shifted columns, relative to its terms. Such a product is
/// summed in runs of up to 128 terms, which may all be equal.
const COLUMN_PRODUCT_ROUNDING: f64 = 12.0 * EPS;
/// The rounding error of a product of a shifted column with a residual, relative to its terms. Such
/// a product is summed pairwise.
const RESIDUAL_PRODUCT_ROUNDING: f64 = 2.0 * EPS;

/// Computes the triangle of `system` and lists the columns that were seen to be zero, or returns
/// `None` if Householder QR would be more accurate. Column `j` is multiplied by `factors[j]`, if
/// there are any factors.
///
/// If the solutions `will_be_refined`, the triangle need only be good enough for refinement and for
/// the singular values. That allows a condition number up to the square root of the number of rows.
pub(super) fn reduce<T: Scalar>(
    system: &System<'_, T>,
    factors: &[f64],
    will_be_refined: bool,
) -> Result<Option<(Triangle<T>, Vec<usize>)>> {
    let (m, n, k) = system.shape();
    let limit = GRAM_CONDITION_LIMIT.max(if will_be_refined { (m as f64).sqrt() } else { 0.0 });
    let Some(SampleForecast { rough, shift, zero_in_sample }) = forecast(system, factors, limit)?
    else {
        return Ok(None);
    };
    let pass = GramPass { system, factors, shift, rough: Some(&rough), watched: &zero_in_sample };
    let split = Split::for_sums::<T>(m, n + k);
    let leaf = |rows| {
        let sums = pass.sums(std::iter::once(rows))?;
        if (0..sums.products.nrows()).all(|j| sums.products[(j, j)].is_finite()) {
            Ok(sums)
        } else {
            Err(NOT_FINITE)
        }
    };
    let sums = split.reduce(
        split.reading_work() + product_work::<T>(m, n, n / 2 + 2 * k),
        leaf,
        GramSums::merge,
    )?;
    let zero_columns = sums.columns_with_fewer_nonzeros(&zero_in_sample, 1);
    let is_shifted = pass.shift.is_some();
    let Some(factor) =
        pass.factor(sums, if is_shifted { limit } else { GRAM_CONDITION_LIMIT }, &[])?
    else {
        return Ok(None);
    };

    let GramFactor { mut triangle, nonzero, correction, summed_extremes, shifted_norms, explained } =
        factor;
    let count = nonzero.len();
    let norms = triangle.norms();
    let extremes_of_a = if is_shifted { extremes(triangle.r(), &norms)? } else { summed_extremes };
    let rough = tabulate(count, k, |i, target| rough[(nonzero[i], target)])?;
    let y = &rough + &correction;
    let mut bounds = Vec::new();
    for (target, &ExplainedNorms { total: explained_norm, outside_a }) in
        explained.iter().enumerate()
    {
        let scaled_norm = |x: &[T], sizes: &[f64]| {
            x.iter()
                .zip(sizes)
                .map(|(x, &size)| x.scale(size).modulus_squared())
                .sum::<f64>()
                .sqrt()
        };
        let x_norm = scaled_norm(y.col(target), &norms);
        let dx_norm = scaled_norm(correction.col(target), &norms);
        let b_norm = triangle.squared_norm(count + target).sqrt();
        let residual = triangle.rss[target].sqrt();
        // This is the norm of the correction on the summed columns. With a shift those include the
        // column of ones, which accounts for the rest of the change in the fitted values.
        let summed_step = if is_shifted {
            scaled_norm(correction.col(target), &shifted_norms).hypot(explained_norm)
        } else {
            dx_norm
        };
        // Both tests compare, in units of eps, the error that this method adds with the error that
        // QR would make: first in the solution, and then in the residual sum of squares.
        let is_solution_accurate =
            summed_extremes.cond() * summed_step <= x_norm + extremes_of_a.cond() * residual;
        let is_rss_accurate =
            explained_norm * summed_step <= 4.0 * (b_norm + x_norm) * (residual + EPS * b_norm);
        if !(is_rss_accurate
            && (is_solution_accurate
                || (will_be_refined && is_shifted && k <= MAX_PAIRWISE_TARGETS)))
        {
            return Ok(None);
        }
        // The bound adds up four errors: those of the rough residual, of the Gram sums, of the
        // small QR that undoes the shift, and of entries of `A` that were computed and so rounded.
        let terms = summed_extremes.largest * scaled_norm(rough.col(target), &shifted_norms)
            + residual
            + explained_norm;
        let sum_error = COLUMN_PRODUCT_ROUNDING * summed_step
            + RESIDUAL_PRODUCT_ROUNDING * residual.hypot(explained_norm);
        let entry_error = if system.a.is_rounded() {
            EPS * (n as f64).sqrt() * (x_norm + residual / extremes_of_a.smallest)
        } else {
            0.0
        };
        let misfit = (2.0 + (n as f64).sqrt() / 2.0) * EPS * terms
            + sum_error / summed_extremes.smallest
            + rounding_level(n) / 2.0 * (dx_norm + outside_a / extremes_of_a.smallest)
            + entry_error;
        bounds.push(misfit / extremes_of_a.smallest + EPS * x_norm);
    }

    if count < n {
        let compact = scatter_rows(triangle.data, &nonzero, n)?;
        let mut data = zeros(n, n + k)?;
        for (from, to) in nonzero.iter().copied().chain(n..n + k).enumerate() {
            data.col_mut(to).copy_from_slice(compact.col(from));
        }
        triangle = Triangle::new(data, triangle.rss);
    }
    triangle.amplification = summed_extremes.cond().max(1.0 + EPS);
    if is_shifted && k <= MAX_PAIRWISE_TARGETS {
        triangle.solved =
            Some(Box::new(Solved { y: scatter_rows(y, &nonzero, n)?, bounds, rank: count }));
    }
    Ok(Some((triangle, zero_columns)))
}
