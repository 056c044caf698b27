//! Householder bidiagonalisation that reads the matrix once for each column it reduces.
//!
//! Step `k` reflects column `k` from the left and then row `k` from the right (Golub-Kahan).
//! Reflectors are not normalised, so the vector of the right one is the row itself, apart from its
//! first entry. Its product with the matrix can therefore be accumulated while the row is still
//! being formed. Both rank-one updates are then deferred to the next step. Each group of columns is
//! thus swept twice while it is in L1, and written once:
//!
//! 1. apply the last step's two reflectors, and take products with the new left one;
//! 2. add to the product with the new row, as if the left reflector had been applied.
//!
//! Sweeps cover whole SIMD vectors, so they take in some finished rows and some padding. The left
//! reflector is zero there, and what the right reflector writes there is never read.

use super::reflector::{LEAST_REFLECTED_SQUARE, Reflector};
use super::simd::{Isa, Raw, dispatch, get, put};
use super::tile::Tile;
use crate::error::Result;
use crate::interrupt;
use crate::matrix::{ColumnsMut, ViewMut, split_columns};
use crate::parallel;
use crate::scalar::Scalar;

/// The number of scratch columns. They hold the left reflector's weights, the current row, and the
/// products of the matrix with the last right reflector and with the next.
const SCRATCH_COLUMNS: usize = 4;
/// A step polls for an interrupt if it covers this many entries. A smaller one takes under 10 µs,
/// too little to read the clock for.
const POLLED_ENTRIES: usize = 20_000;

/// A step that covers this many entries is cut into [`SWEEP_TASKS`] tasks, which threads may take.
/// Each task then takes some 20 µs.
const PARALLEL_SWEEP_ENTRIES: usize = 100_000;
const SWEEP_TASKS: usize = 4;

/// A sequence of Householder reflectors `I - τ v vᴴ`. Each `v` is a column of `vectors`, from the
/// diagonal down.
pub struct Reflectors<T> {
    pub vectors: Tile<T>,
    pub taus: Vec<f64>,
}

/// The result of one step: its two reflectors, and the diagonal entry of the bidiagonal.
struct StepOutput<'a, T> {
    left: Reflector<T>,
    right: Reflector<T>,
    diagonal: T,
    /// The row to the right of the diagonal, before the right reflector is applied. Its conjugate
    /// is that reflector's vector, apart from the first entry.
    row: &'a [T],
}

/// A matrix with at least as many rows as columns, together with the padding and the scratch
/// columns that its bidiagonalisation needs.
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
        let scratch = SCRATCH_COLUMNS
            + if rows * columns >= PARALLEL_SWEEP_ENTRIES { SWEEP_TASKS } else { 0 };
        let tile = Tile::new(rows.next_multiple_of(Tile::<T>::LINE), columns + scratch)?;
        Ok(Self { tile, rows, columns })
    }

    /// The matrix, for the caller to fill. It should be scaled so that its largest entry is near 1.
    #[inline]
    pub fn matrix_mut(&mut self) -> ViewMut<'_, T> {
        let (matrix, _scratch) = split_columns(self.tile.top_mut(self.rows), self.columns);
        matrix
    }

    /// Reduces the matrix, and writes the moduli of the bidiagonal's entries. `above[k]` is the
    /// superdiagonal entry in row `k`.
    pub fn reduce(mut self, diagonal: &mut [f64], above: &mut [f64]) -> Result<()> {
        assert!(diagonal.len() == self.columns && above.len() == self.columns);
        self.run(|k, output| (diagonal[k], above[k]) = (output.left.length, output.right.length))
    }

    /// Reduces the matrix, and returns the diagonal, the superdiagonal, and the `[left, right]`
    /// reflectors. The right reflectors leave out the first row and column. The left reflectors are
    /// complete only for a square matrix.
    #[expect(clippy::type_complexity)]
    pub fn reduce_with_reflectors(mut self) -> Result<(Vec<T>, Vec<T>, [Reflectors<T>; 2])> {
        let n = self.columns;
        let count = self.columns.saturating_sub(1);
        let mut diagonal = vec![T::ZERO; n];
        let mut above = vec![T::ZERO; n];
        let mut right = Reflectors { vectors: Tile::new(count, count)?, taus: vec![0.0; count] };
        let mut taus = vec![0.0; count];
        self.run(|k, output| {
            diagonal[k] = output.diagonal;
            if let Some(&first) = output.row.first() {
                (taus[k], right.taus[k]) = (output.left.tau, output.right.tau);
                above[k] = if output.right.is_identity() {
                    first
                } else {
                    -output.right.signed_norm.conjugate()
                };
                let mut vectors = right.vectors.view_mut();
                vectors.col_mut(k)[k..]
                    .iter_mut()
                    .zip(output.row)
                    .for_each(|(v, entry)| *v = entry.conjugate());
                vectors[(k, k)] += output.right.signed_norm;
            }
        })?;
        Ok((diagonal, above, [Reflectors { vectors: self.tile.cropped(n, count), taus }, right]))
    }

    /// Runs the reduction, and passes `record` the index and the output of each step.
    #[inline]
    fn run(&mut self, record: impl FnMut(usize, StepOutput<'_, T>)) -> Result<()> {
        let a = Raw::of_mut(&mut self.tile.view_mut());
        let shape = (self.rows, self.columns);
        // SAFETY: `new` made the padding and the scratch, and a cache line is the widest vector.
        dispatch!(|simd| unsafe { reduce::<_, T>(simd, a, shape, record) })
    }
}

/// The state of the reduction. The pointers are to the tops of columns.
///
/// The last step's updates are deferred: `last_left * weights[j] + pending * row[j] *
/// right_tau` has yet to be subtracted from column `j`.
#[derive(Clone, Copy)]
struct SweepState<T> {
    /// The row that is being reduced.
    k: usize,
    /// A sweep covers the lanes `first_lane..end_lane`, which make whole vectors.
    first_lane: usize,
    end_lane: usize,
    /// Column `k`, which becomes the vector of this step's left reflector.
    left: *mut f64,
    left_tau: f64,
    /// The vector of the last step's left reflector.
    last_left: *const f64,
    /// For each column `a`, the multiple `τ vᴴ a` of the left reflector's vector to subtract from
    /// it.
    weights: *mut T,
    /// The row that is being reduced, after the left reflection.
    row: *mut T,
    /// The product of the matrix and the vector of the last right reflector.
    pending: *mut f64,
    right_tau: f64,
    /// Accumulates the product of the matrix and the conjugate of the new row.
    gathered: *mut f64,
}

/// The sums over the new row that a sweep accumulates.
#[derive(Clone, Copy)]
struct SweptRowSums<T> {
    /// The squared norm of the row.
    square: f64,
    /// `Σ weights[j] * conj(row[j])`.
    overlap: T,
}

impl<T: Scalar> SweptRowSums<T> {
    const ZERO: Self = Self { square: 0.0, overlap: T::ZERO };
}

/// Bidiagonalises `a` in place, and passes `record` the index and the output of each step.
///
/// # Safety
/// `a` must be writable, with `n` columns and the scratch, of `rows` entries and then zeros
/// up to a whole vector. The scratch must be zero, and there must be no more columns than rows.
#[inline(always)]
unsafe fn reduce<S: Isa, T: Scalar>(
    simd: S,
    a: Raw,
    (rows, n): (usize, usize),
    mut record: impl FnMut(usize, StepOutput<'_, T>),
) -> Result<()> {
    let mut state = SweepState::<T> {
        k: 0,
        first_lane: 0,
        end_lane: (rows * T::PARTS).next_multiple_of(S::F64_LANES),
        left: a.at(0, n),
        left_tau: 0.0,
        last_left: a.at(0, n),
        weights: a.entry(0, n),
        row: a.entry(0, n + 1),
        pending: a.at(0, n + 2),
        right_tau: 0.0,
        gathered: a.at(0, n + 3),
    };
    let mut right = Reflector::<T>::IDENTITY;
    let mut overlap = T::ZERO;
    for k in 0..n {
        if (rows - k) * (n - k) >= POLLED_ENTRIES {
            interrupt::poll()?;
        }
        state.k = k;
        state.first_lane = k * T::PARTS / S::F64_LANES * S::F64_LANES;
        state.last_left = state.left;
        state.left = a.at(0, k);
        state.right_tau = right.tau;
        // SAFETY: the lanes end with the padding, and row and column indices stay below `n`.
        unsafe {
            let square = state.update_column(simd, right.signed_norm, overlap);
            let left = Reflector::new(*a.entry::<T>(k, k), square);
            let mut diagonal = *a.entry::<T>(k, k);
            if !left.is_identity() && k + 1 < rows {
                diagonal = -left.signed_norm;
            }
            if k + 1 == n {
                record(k, StepOutput { left, right: Reflector::IDENTITY, diagonal, row: &[] });
                break;
            }
            *a.entry::<T>(k, k) += left.signed_norm;

            // Sweeping a remainder of negligible entries would make subnormal numbers, slowly.
            let is_unchanged = state.left_tau == 0.0 && right.is_identity() && left.is_identity();
            if is_unchanged
                && (k + 1..n)
                    .all(|j| (*a.entry::<T>(k, j)).modulus_squared() < LEAST_REFLECTED_SQUARE)
            {
                let first = *a.entry::<T>(k, k + 1);
                let right = Reflector { length: first.modulus(), ..Reflector::IDENTITY };
                record(k, StepOutput { left, right, diagonal, row: &[first] });
                continue;
            }
            state.left_tau = left.tau;
            let sums = if (rows - k) * (n - k) >= PARALLEL_SWEEP_ENTRIES {
                state.sweep_in_parallel(a, n)?
            } else {
                state.sweep_all(simd, a, k + 1..n)
            };
            right = Reflector::new((*state.row.add(k + 1)).conjugate(), sums.square);
            overlap = sums.overlap;
            let row = std::slice::from_raw_parts(state.row.add(k + 1), n - k - 1);
            record(k, StepOutput { left, right, diagonal, row });
        }
        (state.pending, state.gathered) = (state.gathered, state.pending);
    }
    Ok(())
}

impl<T: Scalar> SweepState<T> {
    /// Completes `pending` with the last right reflector's `signed_norm` and with the last sweep's
    /// [`overlap`](SweptRowSums::overlap). Then applies the deferred updates to column `k`, and
    /// returns its squared norm from row `k` on.
    ///
    /// # Safety
    /// The columns that the state points to must be writable in the swept lanes, and `row` and
    /// `weights` readable at `k`.
    #[inline(always)]
    unsafe fn update_column<S: Isa>(&self, simd: S, signed_norm: T, overlap: T) -> f64 {
        // SAFETY: the caller vouches for the ranges.
        unsafe {
            let from_left = simd.factor(*self.weights.add(self.k));
            let from_right =
                (*self.row.add(self.k) + signed_norm.conjugate()).scale(self.right_tau);
            let from_right = simd.factor(from_right);
            let (signed_norm, overlap) = (simd.factor(-signed_norm), simd.factor(overlap));
            let mut mask = lanes_from(simd, self.k * T::PARTS - self.first_lane);
            let mut at = self.first_lane;
            let mut squares = simd.zero();
            while at < self.end_lane {
                let last_left = get(simd, self.last_left, at);
                let entry = simd.sub_scaled::<T>(get(simd, self.left, at), last_left, from_left);
                let product = simd.sub_scaled::<T>(get(simd, self.pending, at), last_left, overlap);
                let product = simd.sub_scaled::<T>(product, entry, signed_norm);
                let entry = simd.mul_f64s(simd.sub_scaled::<T>(entry, product, from_right), mask);
                put(simd, self.pending, at, product);
                put(simd, self.left, at, entry);
                put(simd, self.gathered, at, simd.zero());
                squares = simd.add_product(squares, entry, entry);
                at += S::F64_LANES;
                mask = simd.splat_f64s(1.0);
            }
            simd.reduce_sum_f64s(squares)
        }
    }

    /// Sweeps a range of columns, a few at a time, and returns their part of the row's sums.
    ///
    /// # Safety
    /// As for [`SweepState::sweep`].
    #[inline(always)]
    unsafe fn sweep_all<S: Isa>(
        &self,
        simd: S,
        a: Raw,
        columns: std::ops::Range<usize>,
    ) -> SweptRowSums<T> {
        let mut j = columns.start;
        let mut sums = SweptRowSums::ZERO;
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

    /// Sweeps all the columns after `k` as [`SWEEP_TASKS`] tasks, and returns the row's sums. Each
    /// task accumulates in a separate scratch column, and these are then added to `gathered` in
    /// order.
    ///
    /// # Safety
    /// As for [`SweepState::sweep`], and `a` must have a further scratch column for each task.
    #[inline(never)]
    unsafe fn sweep_in_parallel(&self, a: Raw, n: usize) -> Result<SweptRowSums<T>> {
        struct SharedSweep<T>(SweepState<T>, Raw);
        // SAFETY: a task writes only to its columns, and to their entries of `row` and `weights`.
        unsafe impl<T> Sync for SharedSweep<T> {}
        let shared = &SharedSweep(*self, a);
        let mut sums = [SweptRowSums::ZERO; SWEEP_TASKS];
        let first = self.k + 1;
        let lanes = self.first_lane..self.end_lane;
        let width = (n - first).div_ceil(SWEEP_TASKS).next_multiple_of(4);
        parallel::for_each(sums.iter_mut().enumerate(), f64::INFINITY, |(task, sums)| {
            let SharedSweep(state, a) = shared;
            let state = SweepState { gathered: a.at(0, n + SCRATCH_COLUMNS + task), ..*state };
            let columns = first + task * width..n.min(first + (task + 1) * width);
            // SAFETY: the caller vouches for the ranges.
            unsafe {
                state.gathered.add(lanes.start).write_bytes(0, lanes.len());
                *sums = dispatch!(|simd| state.sweep_all(simd, *a, columns));
            }
            Ok(())
        })?;
        for task in 0..SWEEP_TASKS {
            // SAFETY: as above.
            lanes.clone().for_each(|at| unsafe {
                *self.gathered.add(at) += *a.at(at, n + SCRATCH_COLUMNS + task)
            });
        }
        Ok(sums.iter().fold(SweptRowSums::ZERO, |total, part| SweptRowSums {
            square: total.square + part.square,
            overlap: total.overlap + part.overlap,
        }))
    }

    /// Sweeps `Q` columns from `first`, adds their part of the row's sums to `sums`, and returns
    /// `Q`.
    ///
    /// # Safety
    /// The `Q` columns and the columns that the state points to must be writable in the swept
    /// lanes, and `row` and `weights` at the indices of the `Q` columns.
    #[inline(always)]
    unsafe fn sweep<S: Isa, const Q: usize>(
        &self,
        simd: S,
        a: Raw,
        first: usize,
        sums: &mut SweptRowSums<T>,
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
            let mut at = self.first_lane;
            while at < self.end_lane {
                let last_left = get(simd, self.last_left, at);
                let pending = get(simd, self.pending, at);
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
                sums.square += entry.modulus_squared();
                sums.overlap += weight * entry.conjugate();
                factors[q] = simd.factor(-entry.conjugate());
            }
            let mut at = self.first_lane;
            while at < self.end_lane {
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

/// A mask with zeros in the lanes before `first`, and ones in the others.
#[inline(always)]
fn lanes_from<S: Isa>(simd: S, first: usize) -> S::f64s {
    const ZEROS_THEN_ONES: [[f64; 8]; 2] = [[0.0; 8], [1.0; 8]];
    let window = &ZEROS_THEN_ONES.as_flattened()[8 - first..][..S::F64_LANES];
    // SAFETY: the window is one vector long.
    unsafe { get(simd, window.as_ptr(), 0) }
}
