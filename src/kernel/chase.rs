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

/// The bandwidth: the number of diagonals above the main one. The cost of the chase is proportional
/// to it, while the matrix products that make the band run faster with a wider one. It is a
/// multiple of the widest vector.
pub const BAND: usize = 16;
/// The distance in storage from an entry to the next in its row. With its bulges, a column has
/// under `3 * BAND` entries.
const BAND_STRIDE: usize = 3 * BAND;
/// The most vectors of a column that are kept in registers at a time: half of AVX2's sixteen.
const REGISTER_VECTORS: usize = 8;

/// A square upper band matrix, with room for bulges. Zero columns follow it, so that the squares
/// at the end of a sweep are as large as the others.
pub struct Band<T> {
    /// Entry `(i, j)` is at `i + j * BAND_STRIDE`. Only entries far from the band share a place.
    storage: Vec<T>,
    order: usize,
}

impl<T: Scalar> Band<T> {
    /// Starts with a matrix of zeros.
    pub fn new(order: usize) -> Result<Self> {
        Ok(Self { storage: zeroed(BAND_STRIDE + 1, order + 2 * BAND)?, order })
    }

    /// The entry `(i, j)`, which must be on the diagonal or at most [`BAND`] above it. The matrix
    /// should be scaled so that its largest entry is near 1.
    #[inline]
    pub fn entry_mut(&mut self, i: usize, j: usize) -> &mut T {
        assert!(i <= j && j <= i + BAND && j < self.order);
        &mut self.storage[i + j * BAND_STRIDE]
    }

    /// Reduces the band, and writes the moduli of the bidiagonal's entries. `above[k]` is the
    /// superdiagonal entry in row `k`.
    pub fn reduce(mut self, diagonal: &mut [f64], above: &mut [f64]) -> Result<()> {
        let n = self.order;
        for i in 0..n {
            interrupt::poll()?;
            let columns = self.storage.len() / BAND_STRIDE;
            let a = Raw::of_mut(&mut ViewMut::from_slice(&mut self.storage, BAND_STRIDE, columns));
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
            diagonal[i] = self.storage[i + i * BAND_STRIDE].modulus();
            above[i] = self.storage[i + (i + 1) * BAND_STRIDE].modulus();
        }
        Ok(())
    }
}

/// Zeroes the first row of `a` after its first entry, by a Householder reflector from the right.
/// `a` has `BAND` columns, and `rows_above` rows above its square block on the diagonal.
///
/// # Safety
/// `a` must be `(rows_above + BAND) x BAND` and writable, and `rows_above` must be 1 or `BAND`.
#[inline(always)]
unsafe fn reflect_row<S: Isa, T: Scalar>(simd: S, a: Raw, rows_above: usize) {
    // SAFETY: the caller vouches for the shape.
    unsafe {
        let mut v = [T::ZERO; BAND];
        let mut square = [0.0; 4];
        for j in 0..BAND {
            v[j] = (*a.entry::<T>(0, j)).conjugate();
            square[j % 4] += v[j].modulus_squared();
        }
        let reflector = Reflector::new(v[0], (square[0] + square[1]) + (square[2] + square[3]));
        if !reflector.is_identity() {
            v[0] += reflector.signed_norm;
            if rows_above == BAND {
                apply_right::<S, T>(simd, a, 2 * BAND, &v, reflector.tau);
            } else {
                apply_right::<S, T>(simd, a.from(T::PARTS, 0), BAND, &v, reflector.tau);
            }
            *a.entry(0, 0) = -reflector.signed_norm.conjugate();
        }
        for j in 1..BAND {
            *a.entry(0, j) = T::ZERO;
        }
    }
}

/// Applies a Householder reflector from the right: `a -= τ (a v) vᴴ`.
///
/// # Safety
/// `a` must be `rows x BAND` and writable, with `rows` a multiple of `BAND`.
#[inline(always)]
unsafe fn apply_right<S: Isa, T: Scalar>(simd: S, a: Raw, rows: usize, v: &[T; BAND], tau: f64) {
    let vectors = rows * T::PARTS / S::F64_LANES;
    let strip_vectors =
        (1..=REGISTER_VECTORS).rfind(|&count| vectors.is_multiple_of(count)).unwrap_or(1);
    for strip in 0..vectors / strip_vectors {
        let a = a.from(strip * strip_vectors * S::F64_LANES, 0);
        let mut sums = [simd.zero(); REGISTER_VECTORS];
        // SAFETY: the strips divide the rows exactly.
        unsafe {
            for j in 0..BAND {
                let factor = simd.factor(v[j]);
                for r in 0..strip_vectors {
                    let entry = get(simd, a.at(0, j), r * S::F64_LANES);
                    sums[r] = simd.sub_scaled::<T>(sums[r], entry, factor);
                }
            }
            for r in 0..strip_vectors {
                sums[r] = simd.mul_f64s(sums[r], simd.splat_f64s(-tau));
            }
            for j in 0..BAND {
                let factor = simd.factor(v[j].conjugate());
                for r in 0..strip_vectors {
                    let column = a.at(0, j);
                    let at = r * S::F64_LANES;
                    let entry = simd.sub_scaled::<T>(get(simd, column, at), sums[r], factor);
                    put(simd, column, at, entry);
                }
            }
        }
    }
}

/// Zeroes the first column of `a` after its first entry, by a Householder reflector from the left.
///
/// # Safety
/// `a` must be `BAND x 2 BAND` and writable.
#[inline(always)]
unsafe fn reflect_column<S: Isa, T: Scalar>(simd: S, a: Raw) {
    /// The number of columns whose dot products run side by side, to hide the latency of the
    /// additions.
    const REFLECTED_TOGETHER: usize = 4;
    // SAFETY: the caller vouches for the shape, and `BAND` entries are whole vectors.
    unsafe {
        let column = a.at(0, 0).cast::<[T; BAND]>();
        let mut v = column.replace([T::ZERO; BAND]);
        let reflector = Reflector::new(v[0], sum_of_squares(&v));
        if reflector.is_identity() {
            *a.entry(0, 0) = v[0];
            return;
        }
        *a.entry(0, 0) = -reflector.signed_norm;
        v[0] += reflector.signed_norm;
        let v = v.as_ptr().cast::<f64>();
        let tau = reflector.tau;
        for group in 0..(2 * BAND - 1) / REFLECTED_TOGETHER {
            let columns = a.from(0, 1 + group * REFLECTED_TOGETHER);
            apply_left::<S, T, REFLECTED_TOGETHER>(simd, columns, v, tau);
        }
        let last_columns = a.from(0, 2 * BAND + 1 - REFLECTED_TOGETHER);
        apply_left::<S, T, { REFLECTED_TOGETHER - 1 }>(simd, last_columns, v, tau);
    }
}

/// Applies a Householder reflector from the left: `a -= τ v (vᴴ a)`.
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
                let column = a.at(0, q);
                let at = r * S::F64_LANES;
                let entry = simd.sub_scaled::<T>(get(simd, column, at), get(simd, v, at), weight);
                put(simd, column, at, entry);
            }
        }
    }
}
