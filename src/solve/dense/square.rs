//! `lstsq` on a nearly square matrix, where the singular values cost twice as much as the triangle.
//! The reduction to a band, which finds them, already factors the matrix. So this route solves from
//! the band, and makes no triangle.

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

/// The reduction mixes the columns, which costs digits unless their squared norms are within this
/// ratio.
const MIXABLE_SQUARE_RATIO: f64 = 256.0;
/// The columns of `[A | B]` need no scaling if their squared norms are in this range.
const BAND_SAFE_SQUARES: std::ops::Range<f64> = 1e-60..1e60;
/// Up to this condition number, refinement surely restores every digit.
const BAND_CONDITION_LIMIT: f64 = 1e10;
/// The number of leading columns that are factored first, as a trial.
const TRIAL_COLUMNS: usize = 32;
/// If the trial's condition number is above this, as it is for a blurring matrix, the rank is
/// likely to be low, and the triangle will find the singular values sooner.
const TRIAL_CONDITION_LIMIT: f64 = 1e4;

/// Solves a problem of `lstsq` from the band, or declines. If it declines after finding the
/// singular values, it leaves them in `known_spectrum`.
pub fn lstsq<T: Scalar>(
    system: &System<'_, T>,
    options: &Options,
    known_spectrum: &mut Option<Spectrum>,
) -> Result<Option<Solution<T>>> {
    let (m, n, k) = system.shape();
    let mut tile = Tile::new(m, n + k)?;
    system.fill_in_parallel(0, tile.view_mut(), &[])?;
    let squares = Vec::from_iter((0..n + k).map(|j| squared_norm(tile.view().col(j))));
    let are_alike =
        |least: f64| squares[..n].iter().all(|&square| square <= MIXABLE_SQUARE_RATIO * least);
    if !squares.iter().all(|square| BAND_SAFE_SQUARES.contains(square))
        || !are_alike(squares[..n].iter().copied().fold(f64::MAX, f64::min))
    {
        return Ok(None);
    }
    let trial = Triangle::of_block(
        copy_of(tile.view().columns(0, TRIAL_COLUMNS))?.all_mut(),
        TRIAL_COLUMNS,
    )?;
    if extremes(trial.r(), &trial.norms())?.cond() > TRIAL_CONDITION_LIMIT {
        return Ok(None);
    }
    let Banded { triangle, p, values } = banded(tile.view_mut(), n)?;
    let exact_extremes = Extremes { largest: values[0], smallest: values[n - 1] };
    let spectrum = Spectrum { values, exponent: 0 };
    if spectrum.count(options.threshold) < n || exact_extremes.cond() > BAND_CONDITION_LIMIT {
        *known_spectrum = Some(spectrum);
        return Ok(None);
    }
    let inverse = Inverse::rotated(&triangle, p, exact_extremes);
    let y = inverse.expand(copy_of(triangle.z())?)?;
    let solution = Inverted::new(&triangle, Some(system), &inverse).finish(y, options)?;
    Ok(Some(Solution { singular_values: spectrum.values, ..solution }))
}
