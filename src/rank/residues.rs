//! Drops the columns that are [rounding residues](crate::design::tiny), by giving each a noise that
//! is larger than its norm.

use crate::design::System;
use crate::design::precision::is_single;
use crate::design::tiny::{Digits, TINY};
use crate::error::Result;
use crate::factor::triangle::Triangle;
use crate::rank::noise;
use crate::scalar::Scalar;

/// Whether the entries of column `j` may all be tiny. `ones` is the norm of a weighted column of
/// ones.
#[inline]
pub fn may_be_tiny<T: Scalar>(triangle: &Triangle<T>, j: usize, ones: f64) -> bool {
    triangle.length(j) < TINY * ones
}

/// Adjusts the `digits` of column `j` to single precision, if its noise shows that it was rounded
/// so.
pub fn at_precision_of<T: Scalar>(triangle: &Triangle<T>, j: usize, digits: Digits) -> Digits {
    if is_single(noise::share(triangle, j)) { digits.in_single_precision() } else { digits }
}

/// Marks `columns` as pure noise. That drops them from any fit, unless a ridge outweighs the noise.
pub fn mark_as_noise<T: Scalar>(triangle: &mut Triangle<T>, columns: &[usize]) {
    /// The ratio of the noise to the norm. A ridge must outweigh the column this many times to keep
    /// it.
    const RESIDUE_NOISE_RATIO: f64 = 1e6;
    for &j in columns {
        triangle.raise_noise(j, RESIDUE_NOISE_RATIO * triangle.squared_norm(j).sqrt());
    }
}

/// Finds the rounding residues among the columns of `system`, and marks them as noise in its
/// `triangle`.
#[inline]
pub fn mark_residues<T: Scalar>(triangle: &mut Triangle<T>, system: &System<'_, T>) -> Result<()> {
    let ones = system.norm_of_ones();
    let is_candidate =
        |&j: &usize| may_be_tiny(triangle, j, ones) && triangle.squared_norm(j) > 0.0;
    let candidates = Vec::from_iter((0..triangle.unknowns()).filter(is_candidate));
    for (&j, digits) in
        candidates.iter().zip(Digits::of_columns(system.a, system.weights, &candidates)?)
    {
        if at_precision_of(triangle, j, digits).is_residue() {
            mark_as_noise(triangle, &[j]);
        }
    }
    Ok(())
}
