//! Householder bidiagonalisation that reads the matrix once for each column it reduces.
//!
//! Step `k` reflects column `k` from the left and then row `k` from the right. Reflectors are not
//! normalised, so the right one is the row itself but for its first entry, and its product with
//! the matrix can be gathered while the row is still being formed. Its update then waits for the
//! next step. Each group of columns is thus swept twice while it is in L1:
//!
//! 1. finish the last right reflection, and take products with the left reflector;
//! 2. apply the left reflector, and add to the product with the next right one.
//!
//! Sweeps cover whole vectors. The left reflector is zero in the finished rows and in the padding
//! that they take in, and what the right one does there is never read.

use super::reflector::{NEGLIGIBLE, Reflector};
use super::simd::{Isa, Raw, dispatch};
use super::tile::Tile;
use crate::error::Result;
use crate::interrupt;
use crate::matrix::ViewMut;
use crate::scalar::Scalar;

/// Columns of scratch: the current row, and the products with two right reflectors.
const SCRATCH: usize = 3;
/// A step over fewer entries than this takes under 10 µs, too little to read the clock for.
const POLLED_ENTRIES: usize = 20_000;

/// A matrix that is not wide, with the padding and the scratch that its reduction needs.
pub struct Bidiagonalizer<T> {
    tile: Tile<T>,
    rows: usize,
    columns: usize,
}

impl<T: Scalar> Bidiagonalizer<T> {
    /// Starts with a matrix of zeros.
    #[inline]
    pub fn new(rows: usize, columns: usize) -> Result<Self> {
        assert!(rows >= columns);
        let tile = Tile::new(rows.next_multiple_of(Tile::<T>::LINE), columns + SCRATCH)?;
        Ok(Self { tile, rows, columns })
    }

    /// The matrix, to be filled with entries of which the largest is near 1.
    #[inline]
    pub fn matrix_mut(&mut self) -> ViewMut<'_, T> {
        crate::matrix::split_columns(self.tile.top_mut(self.rows), self.columns).0
    }

    /// Writes the moduli of the bidiagonal's entries. `above[k]` is the one in row `k`.
    pub fn reduce(mut self, diagonal: &mut [f64], above: &mut [f64]) -> Result<()> {
        assert!(diagonal.len() == self.columns && above.len() == self.columns);
        let (a, rows) = (Raw::of_mut(&mut self.tile.view_mut()), self.rows);
        // SAFETY: `new` made the padding and the scratch, and a cache line is the widest vector.
        dispatch!(|simd| unsafe { reduce::<_, T>(simd, a, rows, diagonal, above) })
    }
}

/// What the sweeps of one step share. The pointers are to the tops of columns.
struct Step<T> {
    /// The row that is being reduced.
    k: usize,
    /// The lanes that are swept, in whole vectors.
    lanes: (usize, usize),
    left: *const f64,
    left_tau: f64,
    /// Entry `j` is replaced, from the last row to this one, as column `j` is swept.
    row: *mut T,
    /// The matrix times the last right reflector, whose factor is `right_tau`.
    pending: *mut f64,
    right_tau: f64,
    /// Gathers the matrix times the conjugate of this row.
    gathered: *mut f64,
}

/// # Safety
/// `a` must be writable, with `diagonal.len() + SCRATCH` columns of `rows` entries and then zeros
/// up to a whole vector. There must be no more values than rows.
#[inline(always)]
unsafe fn reduce<S: Isa, T: Scalar>(
    simd: S,
    a: Raw,
    rows: usize,
    diagonal: &mut [f64],
    above: &mut [f64],
) -> Result<()> {
    let n = diagonal.len();
    let end = (rows * T::PARTS).next_multiple_of(S::F64_LANES);
    let row = a.entry::<T>(0, n);
    let (mut pending, mut gathered) = (a.at(0, n + 1), a.at(0, n + 2));
    let mut right = Reflector::<T>::IDENTITY;
    for k in 0..n {
        if (rows - k) * (n - k) >= POLLED_ENTRIES {
            interrupt::poll()?;
        }
        let start = k * T::PARTS / S::F64_LANES * S::F64_LANES;
        let column = a.at(0, k);
        // SAFETY: lanes stay below `end`, rows below `rows`, and columns below `n`.
        unsafe {
            // The lift completes the pending product, and this column takes its update at once.
            let lift = simd.factor(-right.lift);
            let weight = simd.factor((*row.add(k) + right.lift.conjugate()).scale(right.tau));
            let mut keep = lanes_from(simd, k * T::PARTS - start);
            let mut squares = simd.zero();
            for at in (start..end).step_by(S::F64_LANES) {
                let entry = get(simd, column, at);
                let product = simd.sub_scaled::<T>(get(simd, pending, at), entry, lift);
                let entry = simd.mul_f64s(simd.sub_scaled::<T>(entry, product, weight), keep);
                put(simd, pending, at, product);
                put(simd, column, at, entry);
                put(simd, gathered, at, simd.zero());
                squares = simd.add_product(squares, entry, entry);
                keep = simd.splat_f64s(1.0);
            }
            let left = Reflector::new(*a.entry::<T>(k, k), simd.reduce_sum_f64s(squares));
            diagonal[k] = left.length;
            if k + 1 == n {
                break;
            }
            *a.entry::<T>(k, k) += left.lift;

            // Sweeping a remainder of negligible entries would make subnormal numbers, slowly.
            let negligible = |j| (*a.entry::<T>(k, j)).modulus_squared() < NEGLIGIBLE;
            if left.is_identity() && right.is_identity() && (k + 1..n).all(negligible) {
                above[k] = (*a.entry::<T>(k, k + 1)).modulus();
                continue;
            }
            let (lanes, left_tau, right_tau) = ((start, end), left.tau, right.tau);
            let step = Step { k, lanes, left: column, left_tau, row, pending, right_tau, gathered };
            let (mut j, mut square) = (k + 1, 0.0);
            while !T::COMPLEX && j + 4 <= n {
                square += step.sweep::<S, 4>(simd, a, j);
                j += 4;
            }
            while j + 2 <= n {
                square += step.sweep::<S, 2>(simd, a, j);
                j += 2;
            }
            if j < n {
                square += step.sweep::<S, 1>(simd, a, j);
            }
            right = Reflector::new((*row.add(k + 1)).conjugate(), square);
            above[k] = right.length;
        }
        (pending, gathered) = (gathered, pending);
    }
    Ok(())
}

impl<T: Scalar> Step<T> {
    /// Sweeps `Q` columns from `first`, and returns the squared norm of their part of the row.
    ///
    /// # Safety
    /// Those columns and the step's own must be writable in its lanes, and `row` at their indices.
    #[inline(always)]
    unsafe fn sweep<S: Isa, const Q: usize>(&self, simd: S, a: Raw, first: usize) -> f64 {
        let a = a.from(0, first);
        let (mut weights, mut entries) = ([simd.factor(T::ZERO); Q], [simd.factor(T::ZERO); Q]);
        let (mut sums, mut square) = ([simd.empty_dot(); Q], 0.0);
        // SAFETY: the caller vouches for the ranges.
        unsafe {
            let row = self.row.add(first);
            for q in 0..Q {
                weights[q] = simd.factor((*row.add(q)).scale(self.right_tau));
            }
            let mut at = self.lanes.0;
            while at < self.lanes.1 {
                let (pending, left) = (get(simd, self.pending, at), get(simd, self.left, at));
                for q in 0..Q {
                    let entry = get(simd, a.at(0, q), at);
                    let entry = simd.sub_scaled::<T>(entry, pending, weights[q]);
                    put(simd, a.at(0, q), at, entry);
                    simd.extend_dot::<T>(&mut sums[q], left, entry);
                }
                at += S::F64_LANES;
            }

            let head = *self.left.cast::<T>().add(self.k);
            for q in 0..Q {
                let weight = simd.finish_dot::<T>(sums[q]).scale(self.left_tau);
                let entry = *a.entry::<T>(self.k, q) - head * weight;
                *row.add(q) = entry;
                square += entry.modulus_squared();
                (weights[q], entries[q]) = (simd.factor(weight), simd.factor(-entry.conjugate()));
            }
            let mut at = self.lanes.0;
            while at < self.lanes.1 {
                let (mut sum, left) = (get(simd, self.gathered, at), get(simd, self.left, at));
                for q in 0..Q {
                    let entry = simd.sub_scaled::<T>(get(simd, a.at(0, q), at), left, weights[q]);
                    put(simd, a.at(0, q), at, entry);
                    sum = simd.sub_scaled::<T>(sum, entry, entries[q]);
                }
                put(simd, self.gathered, at, sum);
                at += S::F64_LANES;
            }
        }
        square
    }
}

/// Zeros in the lanes before `first`, and ones in the others.
#[inline(always)]
fn lanes_from<S: Isa>(simd: S, first: usize) -> S::f64s {
    const EDGE: [[f64; 8]; 2] = [[0.0; 8], [1.0; 8]];
    let window = &EDGE.as_flattened()[8 - first..][..S::F64_LANES];
    // SAFETY: the window is one vector long.
    unsafe { get(simd, window.as_ptr(), 0) }
}

/// # Safety
/// A whole vector must be readable from lane `at` of `column`.
#[inline(always)]
pub(super) unsafe fn get<S: Isa>(simd: S, column: *const f64, at: usize) -> S::f64s {
    // SAFETY: the caller vouches for the range.
    unsafe { simd.load::<false>(column.add(at), S::F64_LANES) }
}

/// # Safety
/// A whole vector must be writable from lane `at` of `column`.
#[inline(always)]
pub(super) unsafe fn put<S: Isa>(simd: S, column: *mut f64, at: usize, value: S::f64s) {
    // SAFETY: the caller vouches for the range.
    unsafe { simd.store::<false>(column.add(at), S::F64_LANES, value) }
}
