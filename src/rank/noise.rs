//! The rank rule of everything but the drop-ins: each column is judged against its own noise.
//!
//! Divide each column by the norm of its noise. The rank is the number of singular values above 1.
//! A triangle carries those norms, and no column has less than [`NOISE_FLOOR`] of its own norm. For rows
//! of very different sizes, the rank is also judged with the rows equilibrated, and the higher is
//! taken. No target has a say.

use crate::error::Result;
use crate::factor::estimate::extremes;
use crate::factor::svd::singular_values;
use crate::factor::triangle::Triangle;
use crate::kernel::scale_columns;
use crate::matrix::{Columns, ColumnsMut};
use crate::rank::verdict::{NumericalRank, count_above};
use crate::scalar::{EPS32, NOISE_FLOOR, Scalar};

/// The noise of column `j` as a share of its norm. At 1 or more, the column is nothing else.
#[inline]
pub fn share<T: Scalar>(triangle: &Triangle<T>, j: usize) -> f64 {
    match triangle.noise.get(j).filter(|&&noise| noise > 0.0) {
        Some(noise) if triangle.squared_norm(j) > 0.0 => {
            (noise / triangle.squared_norm(j).sqrt()).max(NOISE_FLOOR)
        }
        _ => NOISE_FLOOR,
    }
}

/// Gives each of the first columns the noise of its `precision`.
pub fn set_precisions<T: Scalar>(
    triangle: &mut Triangle<T>,
    precisions: impl Iterator<Item = f64>,
) {
    for (j, precision) in precisions.enumerate().filter(|&(_, precision)| precision > NOISE_FLOOR) {
        triangle.raise_noise(j, precision * triangle.squared_norm(j).sqrt());
    }
}

/// The columns that are not zero, but are nothing but noise.
pub fn pure_noise<T: Scalar>(triangle: &Triangle<T>) -> Vec<usize> {
    (0..triangle.unknowns().min(triangle.noise.len()))
        .filter(|&j| share(triangle, j) >= 1.0)
        .collect()
}

/// The singular value that noise can reach. It is 1 unless the matrix is wide: then the noise of
/// all the surplus columns adds up in its last direction. In `single` precision there is no margin
/// to spare, so this allows for columns that were eight times larger before they were centred.
#[inline]
pub fn level(rows: usize, columns: usize, single: bool) -> f64 {
    (1.0 + columns.saturating_sub(rows) as f64 * if single { 64.0 } else { 1.0 }).sqrt()
}

/// Whether a square triangle surely has full rank, if `smallest` estimates its least singular value
/// on columns of unit length.
#[inline]
pub fn clears<T: Scalar>(triangle: &Triangle<T>, smallest: f64) -> bool {
    /// The estimate is within a factor of about two.
    const MARGIN: f64 = 16.0;
    let noisy = triangle.unknowns().min(triangle.noise.len());
    smallest > MARGIN * (0..noisy).map(|j| share(triangle, j)).fold(NOISE_FLOOR, f64::max)
}

/// Whether the rank is so surely full that less noise would change nothing.
pub fn is_surely_full<T: Scalar>(triangle: &Triangle<T>) -> Result<bool> {
    Ok(triangle.r().is_square()
        && clears(triangle, extremes(triangle.r(), &triangle.norms())?.smallest))
}

/// The rank, with the rows as they stand.
pub fn judge<T: Scalar>(triangle: &Triangle<T>) -> Result<NumericalRank> {
    /// Shares within this factor are as good as equal.
    const ALIKE: f64 = 2.0;
    let (rows, n) = triangle.r().shape();
    let mut noise: Vec<f64> = (0..n).map(|j| share(triangle, j)).collect();
    let present = || (0..n).filter(|&j| triangle.squared_norm(j) > 0.0).map(|j| noise[j]);
    let (least, most) = (present().fold(1.0, f64::min), present().fold(NOISE_FLOOR, f64::max));
    let level = least.min(most)
        * level(rows, present().count(), present().any(|share| (EPS32..1.0).contains(&share)));
    if most <= ALIKE * least && most < 1.0 {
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

/// If equilibrating the rows shows a higher rank than the `plain` one, or shows the same more clearly:
/// that triangle, and the verdict on it.
pub fn judge_equilibrated<T: Scalar>(
    triangle: &Triangle<T>,
    plain: &NumericalRank,
) -> Result<Option<(Triangle<T>, NumericalRank)>> {
    /// Unit columns are the safer scale, unless the other is this many times better conditioned.
    const CLEARER: f64 = 1024.0;
    if plain.rank == triangle.unknowns() {
        return Ok(None);
    }
    let Some(even) = triangle.equilibrated()? else { return Ok(None) };
    let verdict = judge(&even)?;
    let is_better =
        (verdict.rank, verdict.least_kept()) > (plain.rank, CLEARER * plain.least_kept());
    Ok(is_better.then_some((even, verdict)))
}

/// The rank by the whole rule.
pub fn rank<T: Scalar>(triangle: &Triangle<T>) -> Result<usize> {
    let plain = judge(triangle)?;
    Ok(judge_equilibrated(triangle, &plain)?.map_or(plain.rank, |(_, verdict)| verdict.rank))
}
