//! The eigenvalues of `BᵀB`, for a bidiagonal `B`, by a search on Sturm counts.
//!
//! Every value is kept in a bracket, and each round evaluates points for all brackets together,
//! which fills the SIMD lanes. A bracket of several values is cut at as many points. One of a
//! single value is refined by the step `(Σ 1 / (x - λ)²)^(-1/2)`, which never overshoots and
//! converges cubically; where it fails to halve, bisection takes over. So the search always ends,
//! and small values are as accurate as large ones, relative to their size.

use crate::error::Result;
use crate::kernel::{FREE_PROBES, LEAST_POINT, Probe, evaluate_probes};
use crate::parallel;
use crate::scalar::EPS;

/// One task finds this many eigenvalues. That is enough that its last rounds, with few lanes in
/// use, are a small share of its time.
const EIGENVALUES_PER_TASK: usize = 128;
/// One row of a Sturm count at one point takes as long as this many operations of a matrix product.
const PROBE_WORK: f64 = 24.0;
/// This many points are evaluated for each eigenvalue: about two to isolate it, and four or five to
/// refine it.
const PROBES_PER_VALUE: f64 = 7.0;
/// A bracket whose ends are further apart than this factor is cut geometrically.
const GEOMETRIC_CUT_RATIO: f64 = 4.0;

/// An interval that holds the eigenvalues `first..end`, counted from the smallest.
#[derive(Clone, Copy)]
struct Bracket {
    low: f64,
    high: f64,
    first: usize,
    end: usize,
}

/// An eigenvalue that has a bracket to itself, and is being refined.
struct IsolatedEigenvalue {
    bracket: Bracket,
    /// The bracket that first isolated this eigenvalue runs from `isolated_from` to `isolated_to`.
    /// No other eigenvalue lies between the two.
    isolated_from: f64,
    isolated_to: f64,
    /// The point at which the next probe is evaluated.
    x: f64,
    /// The length of the previous step, which is infinite at the start and after a bisection.
    last_step: f64,
}

/// Writes the eigenvalues of `BᵀB` to `values`, in ascending order but for rounding. `squares[i]`
/// holds the squares of the two entries in row `i` of `B`, which must not be far above 1.
/// Eigenvalues below [`LEAST_POINT`] come out as zeros.
pub fn eigenvalues(squares: &[[f64; 2]], values: &mut [f64]) -> Result<()> {
    let n = squares.len();
    let (low, high) = spectrum_bounds(squares);
    // Singular values tend to be spread more evenly than their squares.
    let start = low.sqrt();
    let count = n.next_multiple_of(FREE_PROBES);
    let spacing = (high.sqrt() - start) / count as f64;
    let mut grid: Vec<_> =
        (0..count).map(|i| Probe::at((start + i as f64 * spacing).powi(2))).collect();
    let work = PROBE_WORK * n as f64 * n as f64;
    parallel::for_each(grid.chunks_mut(EIGENVALUES_PER_TASK), work, |probes| {
        evaluate_probes(squares, probes);
        Ok(())
    })?;

    values.fill(0.0);
    let whole = Bracket { low: grid[0].x, high, first: grid[0].below, end: n };
    let tasks = values.chunks_mut(EIGENVALUES_PER_TASK).enumerate();
    parallel::for_each(tasks, PROBES_PER_VALUE * work, |(task, values)| {
        let crowded = Vec::new();
        let isolated = Vec::with_capacity(values.len());
        let mut search =
            SturmSearch { offset: task * EIGENVALUES_PER_TASK, values, crowded, isolated };
        search.cut(whole, &grid[1..]);
        search.finish(squares);
        Ok(())
    })
}

/// Returns a lower bound on the eigenvalues that are not to count as zero, and an upper bound on
/// all eigenvalues. The lower bound is the reciprocal of the trace of `(BᵀB)⁻¹`.
fn spectrum_bounds(squares: &[[f64; 2]]) -> (f64, f64) {
    let mut inverse_trace = 0.0;
    let mut carried = 0.0;
    let (mut largest_q, mut largest_e) = (0.0_f64, 0.0_f64);
    for &[q, e] in squares {
        let column = (1.0 + carried) * q.recip();
        inverse_trace += column;
        carried = e * column;
        largest_q = largest_q.max(q);
        largest_e = largest_e.max(e);
    }
    /// Both bounds are widened by this factor, which is far more than their rounding errors.
    const BOUND_SAFETY_FACTOR: f64 = 1.001;
    // `max` passes over the NaN that a singular matrix may give.
    let low = (BOUND_SAFETY_FACTOR * inverse_trace).recip().max(LEAST_POINT);
    (low, BOUND_SAFETY_FACTOR * (largest_q.sqrt() + largest_e.sqrt()).powi(2))
}

/// One task's search, for the eigenvalues `offset..offset + values.len()`.
struct SturmSearch<'a> {
    offset: usize,
    values: &'a mut [f64],
    /// The brackets that are wide or hold several eigenvalues, and so must be cut further.
    crowded: Vec<Bracket>,
    isolated: Vec<IsolatedEigenvalue>,
}

impl SturmSearch<'_> {
    /// Evaluates rounds of probes until every eigenvalue of this search has converged.
    fn finish(&mut self, squares: &[[f64; 2]]) {
        let mut probes = Vec::with_capacity(self.values.len() + FREE_PROBES);
        let mut cuts = Vec::new();
        while !(self.crowded.is_empty() && self.isolated.is_empty()) {
            probes.clear();
            probes.extend(self.isolated.iter().map(|eigenvalue| Probe::at(eigenvalue.x)));
            let probes_per_bracket = FREE_PROBES / (self.isolated.len() + self.crowded.len());
            for bracket in &self.crowded {
                let start = probes.len();
                let count = self.positions(bracket).len().max(probes_per_bracket);
                probes.extend((1..=count).map(|i| Probe::at(bracket.point(i, count + 1))));
                cuts.push((*bracket, start..probes.len()));
            }
            self.crowded.clear();
            evaluate_probes(squares, &mut probes);

            let mut results = probes.iter();
            self.isolated.retain_mut(|eigenvalue| {
                let probe = results.next().expect("each has a probe");
                let Some(value) = eigenvalue.advance(probe, squares.len()) else { return true };
                self.values[eigenvalue.bracket.first - self.offset] = value;
                false
            });
            for (bracket, range) in cuts.drain(..) {
                self.cut(bracket, &probes[range]);
            }
        }
    }

    /// Returns the positions in `values` of the eigenvalues that `bracket` holds. Eigenvalues that
    /// belong to other tasks are left out.
    fn positions(&self, bracket: &Bracket) -> std::ops::Range<usize> {
        let place = |index: usize| index.saturating_sub(self.offset).min(self.values.len());
        place(bracket.first)..place(bracket.end)
    }

    /// Cuts the bracket `rest` at the points of `probes`, which ascend within it, and classifies
    /// each piece.
    fn cut(&mut self, mut rest: Bracket, probes: &[Probe]) {
        for probe in probes {
            // Rounding can make neighbouring counts disagree.
            let below = probe.below.clamp(rest.first, rest.end);
            self.classify(Bracket { high: probe.x, end: below, ..rest });
            rest.low = probe.x;
            rest.first = below;
        }
        self.classify(rest);
    }

    /// Records the eigenvalues of a bracket that has converged, and queues any other bracket for
    /// cutting or for refinement. A bracket with no eigenvalue of this task is dropped.
    #[inline]
    fn classify(&mut self, bracket: Bracket) {
        let positions = self.positions(&bracket);
        if positions.is_empty() {
            return;
        }
        if bracket.has_converged() {
            self.values[positions].fill(bracket.middle());
        } else if bracket.end - bracket.first > 1 || bracket.is_wide() {
            self.crowded.push(bracket);
        } else {
            self.isolated.push(IsolatedEigenvalue {
                bracket,
                isolated_from: bracket.low,
                isolated_to: bracket.high,
                x: bracket.middle(),
                last_step: f64::INFINITY,
            });
        }
    }
}

impl Bracket {
    fn is_wide(&self) -> bool {
        self.high > GEOMETRIC_CUT_RATIO * self.low
    }

    /// Returns whether the ends agree to rounding. Until they do, the middle differs from both.
    fn has_converged(&self) -> bool {
        self.high - self.low <= 2.0 * EPS * self.high
    }

    fn middle(&self) -> f64 {
        0.5 * (self.low + self.high)
    }

    /// Returns the point `index / parts` of the way from `low` to `high`, on a logarithmic scale if
    /// the bracket is wide.
    fn point(&self, index: usize, parts: usize) -> f64 {
        if !self.is_wide() {
            return self.low + (self.high - self.low) * (index as f64 / parts as f64);
        }
        // The bits of a positive float are close to its logarithm.
        let (low, high) = (self.low.to_bits(), self.high.to_bits());
        f64::from_bits(low + (high - low) / parts as u64 * index as u64)
    }
}

impl IsolatedEigenvalue {
    /// Narrows the bracket with the `probe` at `x`, for a bidiagonal of the given `order`. Returns
    /// the eigenvalue if it has converged, and otherwise moves `x` to the next point.
    #[inline]
    fn advance(&mut self, probe: &Probe, order: usize) -> Option<f64> {
        let x = self.x;
        let bracket = &mut self.bracket;
        let upward = probe.below <= bracket.first;
        if upward {
            bracket.low = x;
        } else {
            bracket.high = x;
        }
        let inverse = probe.nearness.recip();
        let step = x * inverse.sqrt();
        let next = if upward { x + step } else { x - step };

        // The step would be exact but for the share of `nearness` that is due to the other
        // eigenvalues or to rounding. `error_share` bounds that share, and the step's relative
        // error is less. After an overflow the step is zero or NaN, and fails both tests below.
        let clearance = (x - self.isolated_from).min(self.isolated_to - x);
        let error_share = order as f64 * (step / clearance).powi(2) + EPS * probe.terms * inverse;
        if step > 0.0 && error_share < 0.5 && error_share * step <= 0.5 * EPS * x {
            return Some(next.clamp(bracket.low, bracket.high));
        }
        if bracket.has_converged() {
            return Some(bracket.middle());
        }
        let is_converging =
            step <= 0.5 * self.last_step && bracket.low < next && next < bracket.high;
        if is_converging {
            self.x = next;
            self.last_step = step;
        } else {
            self.x = bracket.middle();
            self.last_step = f64::INFINITY;
        }
        None
    }
}
