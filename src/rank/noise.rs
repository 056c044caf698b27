//! The numerical rank by the noise of each column, which is the rule of all but the
//! [drop-ins](crate::rank::cutoff).
//!
//! Divide each column by the norm of its noise. The rank is the number of singular values above 1.
//! A triangle carries those norms, and no column's noise is less than [`NOISE_FLOOR`] times its
//! norm. For rows of very different sizes, the rank is also judged with the rows equilibrated, and
//! the higher rank is taken. The rank never depends on a target.

use crate::error::Result;
use crate::factor::estimate::extremes;
use crate::factor::svd::singular_values;
use crate::factor::triangle::Triangle;
use crate::kernel::scale_columns;
use crate::matrix::{Columns, ColumnsMut};
use crate::rank::verdict::{NumericalRank, count_above};
use crate::scalar::{EPS32, NOISE_FLOOR, Scalar};

/// The rank is surely full if an estimate of the smallest singular value is this many times the
/// noise. Such an estimate is within a factor of about two.
pub const ESTIMATE_MARGIN: f64 = 16.0;

/// Returns the noise of column `j` as a share of its norm. At 1 or more, the column is pure noise.
#[inline]
pub fn share<T: Scalar>(triangle: &Triangle<T>, j: usize) -> f64 {
    match triangle.noise.get(j).filter(|&&noise| noise > 0.0) {
        Some(noise) if triangle.squared_norm(j) > 0.0 => {
            (noise / triangle.squared_norm(j).sqrt()).max(NOISE_FLOOR)
        }
        _ => NOISE_FLOOR,
    }
}

/// Raises the noise of each leading column to its norm times its entry of `precisions`.
pub fn set_precisions<T: Scalar>(
    triangle: &mut Triangle<T>,
    precisions: impl Iterator<Item = f64>,
) {
    for (j, precision) in precisions.enumerate().filter(|&(_, precision)| precision > NOISE_FLOOR) {
        triangle.raise_noise(j, precision * triangle.squared_norm(j).sqrt());
    }
}

/// Lists the columns that are not zero, but are pure noise.
pub fn pure_noise<T: Scalar>(triangle: &Triangle<T>) -> Vec<usize> {
    (0..triangle.unknowns().min(triangle.noise.len()))
        .filter(|&j| share(triangle, j) >= 1.0)
        .collect()
}

/// Returns the largest singular value that noise can give, once each column is divided by the norm
/// of its noise. It is 1 unless the matrix is wide: then the noise of all the surplus columns adds
/// up in its last direction. In `single` precision there is no margin to spare, so the level allows
/// for columns that were eight times larger before they were centred.
#[inline]
pub fn level(rows: usize, columns: usize, single: bool) -> f64 {
    (1.0 + columns.saturating_sub(rows) as f64 * if single { 64.0 } else { 1.0 }).sqrt()
}

/// Whether a square triangle surely has full rank, if `smallest` estimates its least singular value
/// on columns of unit length.
#[inline]
pub fn clears<T: Scalar>(triangle: &Triangle<T>, smallest: f64) -> bool {
    let noisy = triangle.unknowns().min(triangle.noise.len());
    smallest > ESTIMATE_MARGIN * (0..noisy).map(|j| share(triangle, j)).fold(NOISE_FLOOR, f64::max)
}

/// Whether the rank is so surely full that a lower estimate of the noise would change nothing.
pub fn is_surely_full<T: Scalar>(triangle: &Triangle<T>) -> Result<bool> {
    Ok(triangle.r().is_square()
        && clears(triangle, extremes(triangle.r(), &triangle.norms())?.smallest))
}

/// Judges the rank by the noise rule, without equilibrating the rows.
pub fn judge<T: Scalar>(triangle: &Triangle<T>) -> Result<NumericalRank> {
    /// Shares of noise that are within this factor of each other are treated as equal.
    const ALIKE_NOISE_RATIO: f64 = 2.0;
    let (rows, n) = triangle.r().shape();
    let mut noise: Vec<f64> = (0..n).map(|j| share(triangle, j)).collect();
    let of_nonzero = || (0..n).filter(|&j| triangle.squared_norm(j) > 0.0).map(|j| noise[j]);
    let least = of_nonzero().fold(1.0, f64::min);
    let most = of_nonzero().fold(NOISE_FLOOR, f64::max);
    let has_single_precision = of_nonzero().any(|share| (EPS32..1.0).contains(&share));
    let level = least.min(most) * level(rows, of_nonzero().count(), has_single_precision);
    if most <= ALIKE_NOISE_RATIO * least && most < 1.0 {
        noise.clear();
    }
    let divisors = NumericalRank::unit_divisors(triangle);
    let mut verdict =
        NumericalRank { rank: 0, divisors, values: Vec::new(), level, is_default: true, noise };
    let mut matrix = verdict.scaled(triangle, n)?;
    scale_columns(matrix.all_mut(), |j| verdict.noise.get(j).map_or(1.0, |noise| least / noise));
    verdict.values = singular_values(matrix.all())?;
    verdict.rank = count_above(&verdict.values, level);
    Ok(verdict)
}

/// Judges the rank with the rows equilibrated. Returns the equilibrated triangle and its verdict if
/// that shows a higher rank than the `plain` verdict, or shows the same rank far more clearly.
pub fn judge_equilibrated<T: Scalar>(
    triangle: &Triangle<T>,
    plain: &NumericalRank,
) -> Result<Option<(Triangle<T>, NumericalRank)>> {
    /// At equal rank the plain verdict is the safer one, unless equilibration makes the smallest
    /// singular value within the rank this many times larger.
    const EQUILIBRATION_ADVANTAGE: f64 = 1024.0;
    if plain.rank == triangle.unknowns() {
        return Ok(None);
    }
    let Some(equilibrated) = triangle.equilibrated()? else { return Ok(None) };
    let verdict = judge(&equilibrated)?;
    let is_better = (verdict.rank, verdict.least_kept())
        > (plain.rank, EQUILIBRATION_ADVANTAGE * plain.least_kept());
    Ok(is_better.then_some((equilibrated, verdict)))
}

/// Returns the rank by the whole noise rule, which includes equilibrating the rows.
pub fn rank<T: Scalar>(triangle: &Triangle<T>) -> Result<usize> {
    let plain = judge(triangle)?;
    Ok(judge_equilibrated(triangle, &plain)?.map_or(plain.rank, |(_, verdict)| verdict.rank))
}
