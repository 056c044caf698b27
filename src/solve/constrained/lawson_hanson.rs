//! Non-negative least squares for a small matrix, by Lawson and Hanson's active set on the rows themselves.
//!
//! The free columns have a thin QR factorisation, which Gram-Schmidt extends and rotations shrink. The last
//! solution is refined in double-double, and is returned only if every condition of optimality then holds
//! with room to spare. Any other problem is left to the general solver.

use crate::design::Strided;
use crate::double::Double;
use crate::error::Result;
use crate::kernel::vectorized;
use crate::matrix::{ViewMut, zeroed};
use crate::scalar::EPS;

/// Columns are padded to a multiple of this many entries, so that loops over them run on whole vectors.
const PADDING: usize = 8;
/// The squared norms for which no product here overflows or underflows.
const MODERATE_SQUARES: std::ops::Range<f64> = 1e-100..1e100;
/// A column enters only if this share of it lies outside the span of the free ones.
const LEAST_NEW_SHARE: f64 = 1e-7;
/// Gradients and unknowns must be this far from zero, relative to the sizes of their terms.
const CLEAR_OF_ZERO: f64 = 32.0 * EPS;

/// A run of a column's entries that fills one SIMD vector.
type Piece = [f64; PADDING];

/// Returns the solution and the norm of its residual, unless the problem needs more care.
pub fn solve(a: Strided<'_>, b: Strided<'_>) -> Result<Option<(Vec<f64>, f64)>> {
    let (m, n) = a.shape();
    let height = m.div_ceil(PADDING);
    let most_free = m.min(n);
    // All the workspace is cut from two allocations, one of columns and one of single numbers.
    let mut vectors = zeroed::<Piece>(height, n + most_free + 4)?;
    let (given, rest) = vectors.split_at_mut(height * (n + 1));
    let mut columns = ViewMut::<f64>::from_slice(given.as_flattened_mut(), height * PADDING, n + 1);
    a.read(columns.view_mut((0, 0), (m, n)));
    b.read(columns.view_mut((0, n), (m, 1)));
    let (a, b) = given.split_at(height * n);
    let (residual, rest) = rest.split_at_mut(height);
    let (low, q) = rest.split_at_mut(height);
    let mut scalars = zeroed::<f64>(1, n + (most_free + 4) * (most_free + 1))?;
    let (norms, rest) = scalars.split_at_mut(n);
    let (rotated, rest) = rest.split_at_mut(most_free + 1);
    let (x, rest) = rest.split_at_mut(most_free + 1);
    let (trial, r) = rest.split_at_mut(most_free + 1);
    let free = Vec::with_capacity(most_free);
    let mut search = FreeColumns {
        height,
        is_wide: m < n,
        a,
        b,
        norms,
        free,
        q,
        r,
        stride: most_free + 1,
        rotated,
        x,
        trial,
        residual,
        low,
    };
    Ok(vectorized(
        #[inline(always)]
        || search.run(),
    ))
}

/// The state of the search. Arrays that belong to the free columns are in the order of `free`.
struct FreeColumns<'a> {
    /// The number of pieces in a column.
    height: usize,
    is_wide: bool,
    a: &'a [Piece],
    b: &'a [Piece],
    norms: &'a mut [f64],
    free: Vec<usize>,
    /// The factors of the free columns. Both are in column-major order, and the columns of `r` are `stride` apart.
    q: &'a mut [Piece],
    r: &'a mut [f64],
    stride: usize,
    /// `Qᵀ b`.
    rotated: &'a mut [f64],
    /// The current solution, which is feasible.
    x: &'a mut [f64],
    /// The least-squares solution on the free columns. Between steps it is workspace.
    trial: &'a mut [f64],
    /// The residual `b - Q Qᵀ b`.
    residual: &'a mut [Piece],
    /// The low parts of the residual in double-double, during refinement.
    low: &'a mut [Piece],
}

/// The column that would enter the active set next.
struct SteepestColumn {
    column: usize,
    /// The product of the residual with that column at unit length.
    gradient: f64,
}

impl<'a> FreeColumns<'a> {
    #[inline(always)]
    fn column(&self, j: usize) -> &'a [Piece] {
        &self.a[j * self.height..][..self.height]
    }

    /// Searches from zero for the optimum. Returns it and the norm of its residual, or declines.
    #[inline(always)]
    fn run(&mut self) -> Option<(Vec<f64>, f64)> {
        let n = self.norms.len();
        let target_square = dot(self.b, self.b);
        let mut are_moderate = MODERATE_SQUARES.contains(&target_square);
        for j in 0..n {
            let square = dot(self.column(j), self.column(j));
            are_moderate &= MODERATE_SQUARES.contains(&square);
            self.norms[j] = square.sqrt();
        }
        if !are_moderate {
            return None;
        }
        let target_norm = target_square.sqrt();
        self.residual.copy_from_slice(self.b);
        let mut is_free = vec![false; n];
        // Lawson and Hanson's own limit on the steps.
        for _ in 0..3 * n + 1 {
            let SteepestColumn { column: entering, gradient } = self.steepest(&is_free);
            if gradient <= CLEAR_OF_ZERO * target_norm {
                return self.finish(target_norm, &is_free);
            }
            self.append(entering)?;
            is_free[entering] = true;
            while let Some(leaving) = self.step_to_trial() {
                is_free[self.free[leaving]] = false;
                self.remove(leaving);
            }
        }
        None
    }

    /// Finds the column at its bound along which the residual falls fastest.
    #[inline(always)]
    fn steepest(&self, is_free: &[bool]) -> SteepestColumn {
        let mut best = SteepestColumn { column: 0, gradient: f64::NEG_INFINITY };
        for j in (0..is_free.len()).filter(|&j| !is_free[j]) {
            let product = dot(self.column(j), self.residual);
            if product > best.gradient * self.norms[j] {
                best = SteepestColumn { column: j, gradient: product / self.norms[j] };
            }
        }
        best
    }

    /// Frees column `j`, unless it nearly depends on the free ones.
    #[inline(always)]
    fn append(&mut self, j: usize) -> Option<()> {
        let count = self.free.len();
        if count + 1 == self.stride {
            return None;
        }
        let column = self.column(j);
        let (earlier, rest) = self.q.split_at_mut(count * self.height);
        let new = &mut rest[..self.height];
        new.copy_from_slice(column);
        let r = &mut self.r[count * self.stride..][..=count];
        r.fill(0.0);
        // Classical Gram-Schmidt is orthogonal to rounding when it is done twice.
        for _ in 0..2 {
            for (part, q) in self.trial.iter_mut().zip(earlier.chunks_exact(self.height)) {
                *part = dot(q, new);
            }
            for ((r, &part), q) in
                r.iter_mut().zip(&*self.trial).zip(earlier.chunks_exact(self.height))
            {
                *r += part;
                add_multiple(new, -part, q);
            }
        }
        let length = dot(new, new).sqrt();
        if length < LEAST_NEW_SHARE * self.norms[j] {
            return None;
        }
        r[count] = length;
        let reciprocal = length.recip();
        new.as_flattened_mut().iter_mut().for_each(|entry| *entry *= reciprocal);
        self.rotated[count] = dot(new, self.residual);
        add_multiple(self.residual, -self.rotated[count], new);
        self.x[count] = 0.0;
        self.free.push(j);
        Some(())
    }

    /// Overwrites `trial` with `R⁻¹ trial`.
    #[inline(always)]
    fn substitute_back(&mut self) {
        for j in (0..self.free.len()).rev() {
            let r = &self.r[j * self.stride..][..=j];
            let value = self.trial[j] / r[j];
            self.trial[j] = value;
            self.trial.iter_mut().zip(&r[..j]).for_each(|(entry, r)| *entry -= r * value);
        }
    }

    /// Moves towards the least-squares solution on the free columns, as far as the bounds allow. Returns the
    /// position of the unknown that reaches zero first, if any does.
    #[inline(always)]
    fn step_to_trial(&mut self) -> Option<usize> {
        let count = self.free.len();
        self.trial.copy_from_slice(self.rotated);
        self.substitute_back();
        let mut step = 1.0;
        let mut blocking = None;
        for i in (0..count).filter(|&i| self.trial[i] < 0.0) {
            let reach = self.x[i] / (self.x[i] - self.trial[i]);
            if reach <= step {
                (step, blocking) = (reach, Some(i));
            }
        }
        for (x, trial) in self.x[..count].iter_mut().zip(&*self.trial) {
            *x = (*x * (1.0 - step) + trial * step).max(0.0);
        }
        blocking
    }

    /// Returns the column at this `position` to its bound. Givens rotations make `R` triangular again.
    #[inline(always)]
    fn remove(&mut self, position: usize) {
        let stride = self.stride;
        self.free.remove(position);
        let count = self.free.len();
        self.x.copy_within(position + 1..=count, position);
        self.r.copy_within((position + 1) * stride..(count + 1) * stride, position * stride);
        for i in position..count {
            let (upper, lower) = (self.r[i * stride + i], self.r[i * stride + i + 1]);
            let reciprocal = (upper * upper + lower * lower).sqrt().recip();
            let (cosine, sine) = (upper * reciprocal, lower * reciprocal);
            let rotate = |upper: f64, lower: f64| {
                (cosine * upper + sine * lower, cosine * lower - sine * upper)
            };
            for at in (i..count).map(|j| j * stride + i) {
                (self.r[at], self.r[at + 1]) = rotate(self.r[at], self.r[at + 1]);
            }
            (self.rotated[i], self.rotated[i + 1]) = rotate(self.rotated[i], self.rotated[i + 1]);
            let (left, right) = self.q[i * self.height..].split_at_mut(self.height);
            for (left, right) in left.iter_mut().zip(right) {
                for lane in 0..PADDING {
                    (left[lane], right[lane]) = rotate(left[lane], right[lane]);
                }
            }
        }
        add_multiple(
            self.residual,
            self.rotated[count],
            &self.q[count * self.height..][..self.height],
        );
    }

    /// Refines the solution once or twice, and returns it if it is clearly the optimum.
    #[inline(always)]
    fn finish(&mut self, target_norm: f64, is_free: &[bool]) -> Option<(Vec<f64>, f64)> {
        /// A correction this small, relative to the solution, leaves an error below rounding.
        const LAST_CORRECTION: f64 = 1e-10;
        let terms = self.free.iter().zip(&*self.x).map(|(&j, x)| x * self.norms[j]);
        let length = terms.sum::<f64>();
        let mut has_converged = self.refine() <= LAST_CORRECTION * length;
        if !has_converged {
            has_converged = self.refine() <= LAST_CORRECTION * length;
        }
        if !has_converged {
            return None;
        }
        let margin = CLEAR_OF_ZERO * (target_norm + length);
        let mut x = vec![0.0; is_free.len()];
        let residual_norm = dot(self.residual, self.residual).sqrt();
        // A wide matrix often fits exactly, and then has many optima, of which any will do.
        let is_exact = self.is_wide && residual_norm <= EPS * (target_norm + length);
        let mut is_clear = is_exact || self.steepest(is_free).gradient < -margin;
        for (&j, &value) in self.free.iter().zip(&*self.x) {
            is_clear &= value * self.norms[j] > margin;
            x[j] = value;
        }
        is_clear.then_some((x, residual_norm))
    }

    /// Corrects the solution and its residual once, by the semi-normal equations with a gradient in
    /// double-double. Returns the size of the correction on unit columns.
    #[inline(always)]
    fn refine(&mut self) -> f64 {
        let count = self.free.len();
        self.residual.copy_from_slice(self.b);
        self.low.fill([0.0; PADDING]);
        for i in 0..count {
            let (column, factor) = (self.column(self.free[i]).as_flattened(), -self.x[i]);
            let sums = self.residual.as_flattened_mut().iter_mut().zip(self.low.as_flattened_mut());
            for ((hi, lo), &entry) in sums.zip(column) {
                let sum = Double { hi: *hi, lo: *lo }.plus_product(entry.into(), factor.into());
                (*hi, *lo) = (sum.hi, sum.lo);
            }
        }
        for (hi, lo) in self.residual.as_flattened_mut().iter_mut().zip(self.low.as_flattened_mut())
        {
            Double { hi: *hi, lo: *lo } = Double::sum_of(*hi, *lo);
        }
        for i in 0..count {
            let gradient = extended_dot(self.column(self.free[i]), self.residual, self.low);
            let r = &self.r[i * self.stride..][..=i];
            let known: f64 = r[..i].iter().zip(&*self.trial).map(|(r, entry)| r * entry).sum();
            self.trial[i] = (gradient - known) / r[i];
        }
        self.substitute_back();
        let mut size = 0.0;
        for i in 0..count {
            self.x[i] += self.trial[i];
            size += self.trial[i].abs() * self.norms[self.free[i]];
            let column = self.column(self.free[i]);
            add_multiple(self.residual, -self.trial[i], column);
        }
        size
    }
}

#[inline(always)]
fn dot(a: &[Piece], b: &[Piece]) -> f64 {
    // Two sets of sums hide the latency of the additions.
    let (a_pairs, a_last) = a.as_chunks::<2>();
    let (b_pairs, b_last) = b.as_chunks::<2>();
    let mut pair = [0.0; 2 * PADDING];
    for (a, b) in a_pairs.iter().zip(b_pairs) {
        for lane in 0..2 * PADDING {
            pair[lane] += a.as_flattened()[lane] * b.as_flattened()[lane];
        }
    }
    let mut sums: Piece = std::array::from_fn(|lane| pair[lane] + pair[lane + PADDING]);
    if let ([a], [b]) = (a_last, b_last) {
        (0..PADDING).for_each(|lane| sums[lane] += a[lane] * b[lane]);
    }
    let halves: [f64; 4] = std::array::from_fn(|lane| sums[lane] + sums[lane + 4]);
    (halves[0] + halves[2]) + (halves[1] + halves[3])
}

/// The product of `a` with `high + low`, summed in double-double.
#[inline(always)]
fn extended_dot(a: &[Piece], high: &[Piece], low: &[Piece]) -> f64 {
    let mut sums = [[0.0; PADDING]; 2];
    for ((a, high), low) in a.iter().zip(high).zip(low) {
        for lane in 0..PADDING {
            let sum = Double { hi: sums[0][lane], lo: sums[1][lane] };
            let sum = sum.plus_product(a[lane].into(), Double { hi: high[lane], lo: low[lane] });
            (sums[0][lane], sums[1][lane]) = (sum.hi, sum.lo);
        }
    }
    let mut total = Double::ZERO;
    for lane in 0..PADDING {
        let sum = Double::sum_of(total.hi, sums[0][lane]);
        total = Double { hi: sum.hi, lo: total.lo + (sum.lo + sums[1][lane]) };
    }
    total.hi + total.lo
}

#[inline(always)]
fn add_multiple(sum: &mut [Piece], factor: f64, other: &[Piece]) {
    for (sum, other) in sum.iter_mut().zip(other) {
        for lane in 0..PADDING {
            sum[lane] += factor * other[lane];
        }
    }
}
