//! Householder bidiagonalisation that reads the matrix once for each column it reduces.
//!
//! Step `k` reflects column `k` from the left and then row `k` from the right. Reflectors are not
//! normalised, so the right one is the row itself but for its first entry, and its product with
//! the matrix can be gathered while the row is still being formed. Both updates then wait for the
//! next step. Each group of columns is thus swept twice while it is in L1, and written once:
//!
//! 1. apply the last step's two reflectors, and take products with the new left one;
//! 2. add to the product with the new row, as if the left reflector had been applied.
//!
//! Sweeps cover whole vectors. The left reflector is zero in the finished rows and in the padding
//! that they take in, and what the right one does there is never read.

use super::reflector::{NEGLIGIBLE, Reflector};
use super::simd::{Isa, Raw, dispatch, get, put};
use super::tile::Tile;
use crate::error::Result;
use crate::interrupt;
use crate::matrix::{ColumnsMut, ViewMut};
use crate::parallel;
use crate::scalar::Scalar;

/// Columns of scratch: a row, the left reflector's weights, and products with two right ones.
const SCRATCH: usize = 4;
/// A step over fewer entries than this takes under 10 µs, too little to read the clock for.
const POLLED_ENTRIES: usize = 20_000;

/// From this many entries a step is cut into [`SHARES`], which threads may take. Each takes some 20 µs.
const SHARED_ENTRIES: usize = 100_000;
const SHARES: usize = 4;

/// Each `I - τ v vᴴ` has its `v` in a column of `vectors`, from the diagonal down.
pub struct Reflectors<T> {
    pub vectors: Tile<T>,
    pub taus: Vec<f64>,
}

/// What a step leaves in the bidiagonal, and its right reflector after the first entry.
struct Reduced<'a, T> {
    left: Reflector<T>,
    right: Reflector<T>,
    diagonal: T,
    row: &'a [T],
}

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
        let scratch = SCRATCH + if rows * columns >= SHARED_ENTRIES { SHARES } else { 0 };
        let tile = Tile::new(rows.next_multiple_of(Tile::<T>::LINE), columns + scratch)?;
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
        self.run(|k, step| (diagonal[k], above[k]) = (step.left.length, step.right.length))
    }

    /// The diagonal, the entries above it, and the reflectors on the left and on
    /// the right. Those on the right leave out the first row and column; those on the left are
    /// whole only for a square matrix.
    #[expect(clippy::type_complexity)]
    pub fn reduce_with_reflectors(mut self) -> Result<(Vec<T>, Vec<T>, [Reflectors<T>; 2])> {
        let (n, count) = (self.columns, self.columns.saturating_sub(1));
        let (mut diagonal, mut above) = (vec![T::ZERO; n], vec![T::ZERO; n]);
        let mut right = Reflectors { vectors: Tile::new(count, count)?, taus: vec![0.0; count] };
        let mut taus = vec![0.0; count];
        self.run(|k, step| {
            diagonal[k] = step.diagonal;
            if let Some(&first) = step.row.first() {
                (taus[k], right.taus[k]) = (step.left.tau, step.right.tau);
                above[k] =
                    if step.right.is_identity() { first } else { -step.right.lift.conjugate() };
                let mut vectors = right.vectors.view_mut();
                vectors.col_mut(k)[k..]
                    .iter_mut()
                    .zip(step.row)
                    .for_each(|(v, entry)| *v = entry.conjugate());
                vectors[(k, k)] += step.right.lift;
            }
        })?;
        Ok((diagonal, above, [Reflectors { vectors: self.tile.cropped(n, count), taus }, right]))
    }

    #[inline]
    fn run(&mut self, keep: impl FnMut(usize, Reduced<'_, T>)) -> Result<()> {
        let (a, shape) = (Raw::of_mut(&mut self.tile.view_mut()), (self.rows, self.columns));
        // SAFETY: `new` made the padding and the scratch, and a cache line is the widest vector.
        dispatch!(|simd| unsafe { reduce::<_, T>(simd, a, shape, keep) })
    }
}

/// The state of the reduction. The pointers are to the tops of columns.
///
/// Column `j` is still to lose `last_left * weights[j] + pending * row[j] * right_tau`.
#[derive(Clone, Copy)]
struct Step<T> {
    /// The row that is being reduced.
    k: usize,
    /// The lanes that are swept, in whole vectors.
    lanes: (usize, usize),
    left: *mut f64,
    left_tau: f64,
    last_left: *const f64,
    weights: *mut T,
    row: *mut T,
    /// The matrix times the last right reflector.
    pending: *mut f64,
    right_tau: f64,
    /// Gathers the matrix times the conjugate of the new row.
    gathered: *mut f64,
}

/// # Safety
/// `a` must be writable, with `n` columns and the scratch, of `rows` entries and then zeros
/// up to a whole vector. The scratch must be zero, and there must be no more columns than rows.
#[inline(always)]
unsafe fn reduce<S: Isa, T: Scalar>(
    simd: S,
    a: Raw,
    (rows, n): (usize, usize),
    mut keep: impl FnMut(usize, Reduced<'_, T>),
) -> Result<()> {
    let mut step = Step::<T> {
        k: 0,
        lanes: (0, (rows * T::PARTS).next_multiple_of(S::F64_LANES)),
        left: a.at(0, n),
        left_tau: 0.0,
        last_left: a.at(0, n),
        weights: a.entry(0, n),
        row: a.entry(0, n + 1),
        pending: a.at(0, n + 2),
        right_tau: 0.0,
        gathered: a.at(0, n + 3),
    };
    let (mut right, mut overlap) = (Reflector::<T>::IDENTITY, T::ZERO);
    for k in 0..n {
        if (rows - k) * (n - k) >= POLLED_ENTRIES {
            interrupt::poll()?;
        }
        (step.k, step.lanes.0) = (k, k * T::PARTS / S::F64_LANES * S::F64_LANES);
        (step.last_left, step.left, step.right_tau) = (step.left, a.at(0, k), right.tau);
        // SAFETY: the lanes end with the padding, and row and column indices stay below `n`.
        unsafe {
            let square = step.update_column(simd, right.lift, overlap);
            let left = Reflector::new(*a.entry::<T>(k, k), square);
            let mut diagonal = *a.entry::<T>(k, k);
            if !left.is_identity() && k + 1 < rows {
                diagonal = -left.lift;
            }
            if k + 1 == n {
                keep(k, Reduced { left, right: Reflector::IDENTITY, diagonal, row: &[] });
                break;
            }
            *a.entry::<T>(k, k) += left.lift;

            // Sweeping a remainder of negligible entries would make subnormal numbers, slowly.
            let idle = step.left_tau == 0.0 && right.is_identity() && left.is_identity();
            if idle && (k + 1..n).all(|j| (*a.entry::<T>(k, j)).modulus_squared() < NEGLIGIBLE) {
                let first = *a.entry::<T>(k, k + 1);
                let right = Reflector { length: first.modulus(), ..Reflector::IDENTITY };
                keep(k, Reduced { left, right, diagonal, row: &[first] });
                continue;
            }
            step.left_tau = left.tau;
            let sums = match (rows - k) * (n - k) >= SHARED_ENTRIES {
                true => step.share_sweeps(a, n)?,
                false => step.sweep_all(simd, a, k + 1..n),
            };
            (right, overlap) = (Reflector::new((*step.row.add(k + 1)).conjugate(), sums.0), sums.1);
            keep(
                k,
                Reduced {
                    left,
                    right,
                    diagonal,
                    row: std::slice::from_raw_parts(step.row.add(k + 1), n - k - 1),
                },
            );
        }
        (step.pending, step.gathered) = (step.gathered, step.pending);
    }
    Ok(())
}

impl<T: Scalar> Step<T> {
    /// Completes `pending` with the right reflector's `lift` and with `overlap`, the product of the
    /// weights and the row. Then updates column `k`, and returns its squared norm from row `k` on.
    ///
    /// # Safety
    /// The step's columns must be writable in its lanes, and `row` and `weights` readable at `k`.
    #[inline(always)]
    unsafe fn update_column<S: Isa>(&self, simd: S, lift: T, overlap: T) -> f64 {
        // SAFETY: the caller vouches for the ranges.
        unsafe {
            let from_left = simd.factor(*self.weights.add(self.k));
            let from_right = (*self.row.add(self.k) + lift.conjugate()).scale(self.right_tau);
            let from_right = simd.factor(from_right);
            let (lift, overlap) = (simd.factor(-lift), simd.factor(overlap));
            let mut keep = lanes_from(simd, self.k * T::PARTS - self.lanes.0);
            let (mut at, mut squares) = (self.lanes.0, simd.zero());
            while at < self.lanes.1 {
                let last_left = get(simd, self.last_left, at);
                let entry = simd.sub_scaled::<T>(get(simd, self.left, at), last_left, from_left);
                let product = simd.sub_scaled::<T>(get(simd, self.pending, at), last_left, overlap);
                let product = simd.sub_scaled::<T>(product, entry, lift);
                let entry = simd.mul_f64s(simd.sub_scaled::<T>(entry, product, from_right), keep);
                put(simd, self.pending, at, product);
                put(simd, self.left, at, entry);
                put(simd, self.gathered, at, simd.zero());
                squares = simd.add_product(squares, entry, entry);
                (at, keep) = (at + S::F64_LANES, simd.splat_f64s(1.0));
            }
            simd.reduce_sum_f64s(squares)
        }
    }

    /// Sweeps some columns, and returns their share of the row's squared norm and of its product with
    /// the weights.
    ///
    /// # Safety
    /// As for [`Step::sweep`].
    #[inline(always)]
    unsafe fn sweep_all<S: Isa>(
        &self,
        simd: S,
        a: Raw,
        columns: std::ops::Range<usize>,
    ) -> (f64, T) {
        let (mut j, mut sums) = (columns.start, (0.0, T::ZERO));
        // SAFETY: the caller vouches for the ranges.
        unsafe {
            while !T::COMPLEX && j + 4 <= columns.end {
                j += self.sweep::<S, 4>(simd, a, j, &mut sums);
            }
            while j + 2 <= columns.end {
                j += self.sweep::<S, 2>(simd, a, j, &mut sums);
            }
            if j < columns.end {
                self.sweep::<S, 1>(simd, a, j, &mut sums);
            }
        }
        sums
    }

    /// The same for all the columns that are left, in shares that each gather in a column of their own.
    ///
    /// # Safety
    /// As for [`Step::sweep`], and `a` must have that scratch.
    #[inline(never)]
    unsafe fn share_sweeps(&self, a: Raw, n: usize) -> Result<(f64, T)> {
        struct Shared<T>(Step<T>, Raw);
        // SAFETY: a share writes only to its own columns, and to their entries of `row` and `weights`.
        unsafe impl<T> Sync for Shared<T> {}
        let (shared, mut sums) = (&Shared(*self, a), [(0.0, T::ZERO); SHARES]);
        let (first, lanes) = (self.k + 1, self.lanes.0..self.lanes.1);
        let width = (n - first).div_ceil(SHARES).next_multiple_of(4);
        parallel::for_each(sums.iter_mut().enumerate(), f64::INFINITY, |(share, sums)| {
            let Shared(step, a) = shared;
            let step = Step { gathered: a.at(0, n + SCRATCH + share), ..*step };
            let columns = first + share * width..n.min(first + (share + 1) * width);
            // SAFETY: the caller vouches for the ranges.
            unsafe {
                step.gathered.add(lanes.start).write_bytes(0, lanes.len());
                *sums = dispatch!(|simd| step.sweep_all(simd, *a, columns));
            }
            Ok(())
        })?;
        for share in 0..SHARES {
            // SAFETY: as above.
            lanes
                .clone()
                .for_each(|at| unsafe { *self.gathered.add(at) += *a.at(at, n + SCRATCH + share) });
        }
        Ok(sums.iter().fold((0.0, T::ZERO), |all, part| (all.0 + part.0, all.1 + part.1)))
    }

    /// Sweeps `Q` columns from `first`, and returns `Q`. Adds their share to the row's squared
    /// norm and to its product with the weights.
    ///
    /// # Safety
    /// Those columns and the step's own must be writable in its lanes, and `row` and `weights` at
    /// their indices.
    #[inline(always)]
    unsafe fn sweep<S: Isa, const Q: usize>(
        &self,
        simd: S,
        a: Raw,
        first: usize,
        (square, overlap): &mut (f64, T),
    ) -> usize {
        let a = a.from(0, first);
        let [mut from_left, mut from_right] = [[simd.factor(T::ZERO); Q]; 2];
        let mut dots = [simd.empty_dot(); Q];
        // SAFETY: the caller vouches for the ranges.
        unsafe {
            let (row, weights) = (self.row.add(first), self.weights.add(first));
            for q in 0..Q {
                from_left[q] = simd.factor(*weights.add(q));
                from_right[q] = simd.factor((*row.add(q)).scale(self.right_tau));
            }
            let mut at = self.lanes.0;
            while at < self.lanes.1 {
                let (last_left, pending) =
                    (get(simd, self.last_left, at), get(simd, self.pending, at));
                let left = get(simd, self.left, at);
                for q in 0..Q {
                    let entry = get(simd, a.at(0, q), at);
                    let entry = simd.sub_scaled::<T>(entry, last_left, from_left[q]);
                    let entry = simd.sub_scaled::<T>(entry, pending, from_right[q]);
                    put(simd, a.at(0, q), at, entry);
                    simd.extend_dot::<T>(&mut dots[q], left, entry);
                }
                at += S::F64_LANES;
            }

            let head = *self.left.cast::<T>().add(self.k);
            let mut factors = [simd.factor(T::ZERO); Q];
            for q in 0..Q {
                let weight = simd.finish_dot::<T>(dots[q]).scale(self.left_tau);
                let entry = *a.entry::<T>(self.k, q) - head * weight;
                (*row.add(q), *weights.add(q)) = (entry, weight);
                *square += entry.modulus_squared();
                *overlap += weight * entry.conjugate();
                factors[q] = simd.factor(-entry.conjugate());
            }
            let mut at = self.lanes.0;
            while at < self.lanes.1 {
                let mut sum = get(simd, self.gathered, at);
                for q in 0..Q {
                    sum = simd.sub_scaled::<T>(sum, get(simd, a.at(0, q), at), factors[q]);
                }
                put(simd, self.gathered, at, sum);
                at += S::F64_LANES;
            }
        }
        Q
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
