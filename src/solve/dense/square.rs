//! `lstsq` near the square, where the singular values cost twice as much as the triangle. Their
//! reduction to a band already factors the matrix, so this solves from that and makes no triangle.

use crate::design::System;
use crate::error::Result;
use crate::factor::estimate::{Extremes, extremes};
use crate::factor::spectrum::{Banded, banded};
use crate::factor::triangle::Triangle;
use crate::kernel::{Tile, squared_norm};
use crate::matrix::{Columns, ColumnsMut, copy_of};
use crate::rank::cutoff::Spectrum;
use crate::scalar::Scalar;
use crate::solve::finish::Inverted;
use crate::solve::inverse::Inverse;
use crate::solve::{Options, Solution};

/// Mixing the columns costs digits unless their squared norms are within this ratio.
const LIKE_SQUARES: f64 = 256.0;
/// Those norms, and the right-hand sides', need no scaling in this range.
const SQUARES: std::ops::Range<f64> = 1e-60..1e60;
/// Up to this condition number, refinement surely restores every digit.
const CONDITION_LIMIT: f64 = 1e10;
/// If this many leading columns are this ill conditioned, as a blur's are, the rank is likely to be
/// low, and the triangle will find its values sooner.
const TRIAL: (usize, f64) = (32, 1e4);

/// Where it declines after finding the singular values, it leaves them in `found`.
pub fn unscaled<T: Scalar>(
    system: &System<'_, T>,
    options: &Options,
    found: &mut Option<Spectrum>,
) -> Result<Option<Solution<T>>> {
    let (m, n, k) = system.shape();
    let mut tile = Tile::new(m, n + k)?;
    system.fill(0, tile.view_mut(), &[])?;
    let squares = Vec::from_iter((0..n + k).map(|j| squared_norm(tile.view().col(j))));
    let are_alike = |least: f64| squares[..n].iter().all(|&square| square <= LIKE_SQUARES * least);
    if !squares.iter().all(|square| SQUARES.contains(square))
        || !are_alike(squares[..n].iter().copied().fold(f64::MAX, f64::min))
    {
        return Ok(None);
    }
    let trial = Triangle::of_block(copy_of(tile.view().columns(0, TRIAL.0))?.all_mut(), TRIAL.0)?;
    if extremes(trial.r(), &trial.norms())?.cond() > TRIAL.1 {
        return Ok(None);
    }
    let Banded { triangle, p, values } = banded(tile.view_mut(), n)?;
    let ends = Extremes { largest: values[0], smallest: values[n - 1] };
    let spectrum = Spectrum { values, exponent: 0 };
    if spectrum.count(options.threshold) < n || ends.cond() > CONDITION_LIMIT {
        *found = Some(spectrum);
        return Ok(None);
    }
    let inverse = Inverse::rotated(&triangle, p, ends);
    let y = inverse.expand(copy_of(triangle.z())?)?;
    let solution = Inverted::new(&triangle, Some(system), &inverse).finish(y, options)?;
    Ok(Some(Solution { singular_values: spectrum.values, ..solution }))
}
