//! Reduces an upper band matrix to a bidiagonal by chasing bulges.
//!
//! Sweep `i` reflects row `i` from the right, which fills a square on the diagonal. Reflecting that
//! square's first column from the left fills the square to its right, whose first row is reflected
//! in turn, and so on down the band. The rest of each bulge is left to the sweeps that follow.

use super::reflector::Reflector;
use super::simd::{Isa, Raw, dispatch, get, put};
use crate::error::Result;
use crate::interrupt;
use crate::matrix::{ViewMut, zeroed};
use crate::scalar::{Scalar, sum_of_squares};

/// Diagonals above the main one. The chase costs in proportion to it, while the products that
/// make the band gain from it. A multiple of the widest vector.
pub const BAND: usize = 16;
/// From an entry to the next in its row. With its bulges, a column has under `3 * BAND` entries.
const STRIDE: usize = 3 * BAND;
/// Vectors of a column held in registers at a time: half of AVX2's sixteen.
const HELD: usize = 8;

/// A square upper band matrix, with room for bulges. Zero columns follow it, so that the squares
/// at the end of a sweep are as large as the others.
pub struct Band<T> {
    /// Entry `(i, j)` is at `i + j * STRIDE`. Only entries far from the band share a place.
    storage: Vec<T>,
    order: usize,
}

impl<T: Scalar> Band<T> {
    /// Starts with a matrix of zeros.
    pub fn new(order: usize) -> Result<Self> {
        Ok(Self { storage: zeroed(STRIDE + 1, order + 2 * BAND)?, order })
    }

    /// An entry on the diagonal or at most [`BAND`] above it. The largest should be near 1.
    #[inline]
    pub fn entry_mut(&mut self, i: usize, j: usize) -> &mut T {
        assert!(i <= j && j <= i + BAND && j < self.order);
        &mut self.storage[i + j * STRIDE]
    }

    /// Writes the moduli of the bidiagonal's entries. `above[k]` is the one in row `k`.
    pub fn reduce(mut self, diagonal: &mut [f64], above: &mut [f64]) -> Result<()> {
        let n = self.order;
        for i in 0..n {
            interrupt::poll()?;
            let columns = self.storage.len() / STRIDE;
            let a = Raw::of_mut(&mut ViewMut::from_slice(&mut self.storage, STRIDE, columns));
            dispatch!(|simd| for first in (i + 1..n).step_by(BAND) {
                // SAFETY: `first < n`, so both touch only rows and columns below `n + 2 * BAND`.
                unsafe {
                    if first == i + 1 {
                        reflect_row::<_, T>(simd, a.from(i * T::PARTS, first), 1);
                    } else {
                        reflect_row::<_, T>(simd, a.from((first - BAND) * T::PARTS, first), BAND);
                    }
                    reflect_column::<_, T>(simd, a.from(first * T::PARTS, first));
                }
            });
            diagonal[i] = self.storage[i + i * STRIDE].modulus();
            above[i] = self.storage[i + (i + 1) * STRIDE].modulus();
        }
        Ok(())
    }
}

/// Clears the first row of `a` after its first entry. `a` has `BAND` columns, and `before` rows
/// ahead of its square on the diagonal.
///
/// # Safety
/// Those entries must be writable, and `before` must be 1 or `BAND`.
#[inline(always)]
unsafe fn reflect_row<S: Isa, T: Scalar>(simd: S, a: Raw, before: usize) {
    // SAFETY: the caller vouches for the shape.
    unsafe {
        let (mut v, mut square) = ([T::ZERO; BAND], [0.0; 4]);
        for j in 0..BAND {
            v[j] = (*a.entry::<T>(0, j)).conjugate();
            square[j % 4] += v[j].modulus_squared();
        }
        let reflector = Reflector::new(v[0], (square[0] + square[1]) + (square[2] + square[3]));
        if !reflector.is_identity() {
            v[0] += reflector.lift;
            if before == BAND {
                apply_right::<S, T>(simd, a, 2 * BAND, &v, reflector.tau);
            } else {
                apply_right::<S, T>(simd, a.from(T::PARTS, 0), BAND, &v, reflector.tau);
            }
            *a.entry(0, 0) = -reflector.lift.conjugate();
        }
        for j in 1..BAND {
            *a.entry(0, j) = T::ZERO;
        }
    }
}

/// `a -= τ (a v) vᴴ`.
///
/// # Safety
/// `a` must be `rows x BAND` and writable, with `rows` a multiple of `BAND`.
#[inline(always)]
unsafe fn apply_right<S: Isa, T: Scalar>(simd: S, a: Raw, rows: usize, v: &[T; BAND], tau: f64) {
    let vectors = rows * T::PARTS / S::F64_LANES;
    let held = (1..=HELD).rfind(|held| vectors.is_multiple_of(*held)).unwrap_or(1);
    for strip in 0..vectors / held {
        let a = a.from(strip * held * S::F64_LANES, 0);
        let mut sums = [simd.zero(); HELD];
        // SAFETY: the strips divide the rows exactly.
        unsafe {
            for j in 0..BAND {
                let factor = simd.factor(v[j]);
                for r in 0..held {
                    let entry = get(simd, a.at(0, j), r * S::F64_LANES);
                    sums[r] = simd.sub_scaled::<T>(sums[r], entry, factor);
                }
            }
            for r in 0..held {
                sums[r] = simd.mul_f64s(sums[r], simd.splat_f64s(-tau));
            }
            for j in 0..BAND {
                let factor = simd.factor(v[j].conjugate());
                for r in 0..held {
                    let (column, at) = (a.at(0, j), r * S::F64_LANES);
                    let entry = simd.sub_scaled::<T>(get(simd, column, at), sums[r], factor);
                    put(simd, column, at, entry);
                }
            }
        }
    }
}

/// Clears the first column of `a` after its first entry.
///
/// # Safety
/// `a` must be `BAND x 2 BAND` and writable.
#[inline(always)]
unsafe fn reflect_column<S: Isa, T: Scalar>(simd: S, a: Raw) {
    /// Columns whose products are taken together, to hide the latency of the additions.
    const GROUP: usize = 4;
    // SAFETY: the caller vouches for the shape, and `BAND` entries are whole vectors.
    unsafe {
        let column = a.at(0, 0).cast::<[T; BAND]>();
        let mut v = column.replace([T::ZERO; BAND]);
        let reflector = Reflector::new(v[0], sum_of_squares(&v));
        if reflector.is_identity() {
            *a.entry(0, 0) = v[0];
            return;
        }
        *a.entry(0, 0) = -reflector.lift;
        v[0] += reflector.lift;
        let (v, tau) = (v.as_ptr().cast::<f64>(), reflector.tau);
        for group in 0..(2 * BAND - 1) / GROUP {
            apply_left::<S, T, GROUP>(simd, a.from(0, 1 + group * GROUP), v, tau);
        }
        apply_left::<S, T, { GROUP - 1 }>(simd, a.from(0, 2 * BAND + 1 - GROUP), v, tau);
    }
}

/// `a -= τ v (vᴴ a)`.
///
/// # Safety
/// `a` must be `BAND x Q` and writable, and `v` must hold `BAND` entries.
#[inline(always)]
unsafe fn apply_left<S: Isa, T: Scalar, const Q: usize>(simd: S, a: Raw, v: *const f64, tau: f64) {
    let vectors = BAND * T::PARTS / S::F64_LANES;
    let mut sums = [simd.empty_dot(); Q];
    // SAFETY: the caller vouches for the shapes.
    unsafe {
        for r in 0..vectors {
            let at = r * S::F64_LANES;
            for q in 0..Q {
                simd.extend_dot::<T>(&mut sums[q], get(simd, v, at), get(simd, a.at(0, q), at));
            }
        }
        for q in 0..Q {
            let weight = simd.factor(simd.finish_dot::<T>(sums[q]).scale(tau));
            for r in 0..vectors {
                let (column, at) = (a.at(0, q), r * S::F64_LANES);
                let entry = simd.sub_scaled::<T>(get(simd, column, at), get(simd, v, at), weight);
                put(simd, column, at, entry);
            }
        }
    }
}
