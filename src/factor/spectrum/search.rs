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

/// Values in one task: enough that its last rounds, with few lanes in use, are a small share.
const TASK_VALUES: usize = 128;
/// The time of one row at one point, in operations of a matrix product.
const PROBE_WORK: f64 = 24.0;
/// Points evaluated for each value: about two to isolate it and four or five to refine it.
const PROBES_PER_VALUE: f64 = 7.0;
/// A bracket whose ends are further apart than this factor is cut geometrically.
const WIDE: f64 = 4.0;

/// An interval that holds the values `first..end`, counted from the smallest.
#[derive(Clone, Copy)]
struct Bracket {
    low: f64,
    high: f64,
    first: usize,
    end: usize,
}

/// One value on its way to convergence.
struct Single {
    bracket: Bracket,
    /// No other value lies between these.
    alone: (f64, f64),
    x: f64,
    last_step: f64,
}

/// Writes the eigenvalues, smallest first but for rounding. `squares` is as for
/// [`evaluate_probes`], and values below [`LEAST_POINT`] come out as zeros.
pub fn eigenvalues(squares: &[[f64; 2]], values: &mut [f64]) -> Result<()> {
    let n = squares.len();
    let (low, high) = bounds(squares);
    // Singular values tend to be spread more evenly than their squares.
    let (start, count) = (low.sqrt(), n.next_multiple_of(FREE_PROBES));
    let spacing = (high.sqrt() - start) / count as f64;
    let mut grid: Vec<_> =
        (0..count).map(|i| Probe::at((start + i as f64 * spacing).powi(2))).collect();
    let work = PROBE_WORK * n as f64 * n as f64;
    parallel::for_each(grid.chunks_mut(TASK_VALUES), work, |probes| {
        evaluate_probes(squares, probes);
        Ok(())
    })?;

    values.fill(0.0);
    let whole = Bracket { low: grid[0].x, high, first: grid[0].below, end: n };
    let tasks = values.chunks_mut(TASK_VALUES).enumerate();
    parallel::for_each(tasks, PROBES_PER_VALUE * work, |(task, values)| {
        let (crowded, singles) = (Vec::new(), Vec::with_capacity(values.len()));
        let mut search = Search { offset: task * TASK_VALUES, values, crowded, singles };
        search.cut(whole, &grid[1..]);
        search.finish(squares);
        Ok(())
    })
}

/// Below all eigenvalues that are not to count as zero, and above all.
fn bounds(squares: &[[f64; 2]]) -> (f64, f64) {
    let (mut inverse_trace, mut carried) = (0.0, 0.0);
    let (mut most_q, mut most_e) = (0.0_f64, 0.0_f64);
    for &[q, e] in squares {
        let column = (1.0 + carried) * q.recip();
        (inverse_trace, carried) = (inverse_trace + column, e * column);
        (most_q, most_e) = (most_q.max(q), most_e.max(e));
    }
    /// Far more than the rounding of either bound.
    const MARGIN: f64 = 1.001;
    // `max` passes over the NaN that a singular matrix may give.
    let low = (MARGIN * inverse_trace).recip().max(LEAST_POINT);
    (low, MARGIN * (most_q.sqrt() + most_e.sqrt()).powi(2))
}

/// The search for the values `offset..offset + values.len()`.
struct Search<'a> {
    offset: usize,
    values: &'a mut [f64],
    /// Brackets that are wide or hold several values.
    crowded: Vec<Bracket>,
    singles: Vec<Single>,
}

impl Search<'_> {
    fn finish(&mut self, squares: &[[f64; 2]]) {
        let mut probes = Vec::with_capacity(self.values.len() + FREE_PROBES);
        let mut cuts = Vec::new();
        while !(self.crowded.is_empty() && self.singles.is_empty()) {
            probes.clear();
            probes.extend(self.singles.iter().map(|single| Probe::at(single.x)));
            let share = FREE_PROBES / (self.singles.len() + self.crowded.len());
            for bracket in &self.crowded {
                let (start, count) = (probes.len(), self.wanted(bracket).len().max(share));
                probes.extend((1..=count).map(|i| Probe::at(bracket.point(i, count + 1))));
                cuts.push((*bracket, start..probes.len()));
            }
            self.crowded.clear();
            evaluate_probes(squares, &mut probes);

            let mut results = probes.iter();
            self.singles.retain_mut(|single| {
                let probe = results.next().expect("each has a probe");
                let value = single.advance(probe, squares.len());
                value.map(|value| self.values[single.bracket.first - self.offset] = value).is_none()
            });
            for (bracket, range) in cuts.drain(..) {
                self.cut(bracket, &probes[range]);
            }
        }
    }

    /// The places in `values` of those that the bracket holds.
    fn wanted(&self, bracket: &Bracket) -> std::ops::Range<usize> {
        let place = |index: usize| index.saturating_sub(self.offset).min(self.values.len());
        place(bracket.first)..place(bracket.end)
    }

    /// Cuts a bracket at points that ascend within it.
    fn cut(&mut self, mut rest: Bracket, probes: &[Probe]) {
        for probe in probes {
            // Rounding can make neighbouring counts disagree.
            let below = probe.below.clamp(rest.first, rest.end);
            self.keep(Bracket { high: probe.x, end: below, ..rest });
            (rest.low, rest.first) = (probe.x, below);
        }
        self.keep(rest);
    }

    #[inline]
    fn keep(&mut self, bracket: Bracket) {
        let wanted = self.wanted(&bracket);
        if wanted.is_empty() {
            return;
        }
        if bracket.is_closed() {
            self.values[wanted].fill(bracket.middle());
        } else if bracket.end - bracket.first > 1 || bracket.is_wide() {
            self.crowded.push(bracket);
        } else {
            let (alone, x) = ((bracket.low, bracket.high), bracket.middle());
            self.singles.push(Single { bracket, alone, x, last_step: f64::INFINITY });
        }
    }
}

impl Bracket {
    fn is_wide(&self) -> bool {
        self.high > WIDE * self.low
    }

    /// An open bracket has room for its middle to differ from both ends.
    fn is_closed(&self) -> bool {
        self.high - self.low <= 2.0 * EPS * self.high
    }

    fn middle(&self) -> f64 {
        0.5 * (self.low + self.high)
    }

    /// The point `index / parts` of the way up.
    fn point(&self, index: usize, parts: usize) -> f64 {
        if !self.is_wide() {
            return self.low + (self.high - self.low) * (index as f64 / parts as f64);
        }
        // The bits of a positive float are close to its logarithm.
        let (low, high) = (self.low.to_bits(), self.high.to_bits());
        f64::from_bits(low + (high - low) / parts as u64 * index as u64)
    }
}

impl Single {
    /// Takes in the probe at `x`, and returns the value or else moves `x`.
    #[inline]
    fn advance(&mut self, probe: &Probe, order: usize) -> Option<f64> {
        let (x, bracket) = (self.x, &mut self.bracket);
        let upward = probe.below <= bracket.first;
        (bracket.low, bracket.high) = if upward { (x, bracket.high) } else { (bracket.low, x) };
        let inverse = probe.nearness.recip();
        let step = x * inverse.sqrt();
        let next = if upward { x + step } else { x - step };

        // The step would be exact but for the share of `nearness` that is due to the other values
        // or to rounding. Bound that share; the step's relative error is less. After an overflow
        // the step is zero or NaN, and fails both tests.
        let clearance = (x - self.alone.0).min(self.alone.1 - x);
        let doubt = order as f64 * (step / clearance).powi(2) + EPS * probe.terms * inverse;
        if step > 0.0 && doubt < 0.5 && doubt * step <= 0.5 * EPS * x {
            return Some(next.clamp(bracket.low, bracket.high));
        }
        if bracket.is_closed() {
            return Some(bracket.middle());
        }
        let sound = step <= 0.5 * self.last_step && bracket.low < next && next < bracket.high;
        (self.x, self.last_step) =
            if sound { (next, step) } else { (bracket.middle(), f64::INFINITY) };
        None
    }
}
