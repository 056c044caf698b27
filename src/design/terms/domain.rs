//! The polynomials `P₀ = 1, P₁, P₂, …` of rising degree that stand in for an input's plain powers.

use crate::double::Double;

/// The choice of polynomials for one input. On an interval `low < high` they are the Chebyshev
/// polynomials of that interval. At a point `low == high` they are the powers of `x - low`. The
/// default is the point 0, which gives plain powers.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Domain {
    pub low: f64,
    pub high: f64,
}

impl Domain {
    pub fn point(at: f64) -> Self {
        Self { low: at, high: at }
    }

    /// The domain of input `index`, where an empty list stands for plain powers.
    #[inline]
    pub fn of(domains: &[Self], index: usize) -> Self {
        domains.get(index).copied().unwrap_or_default()
    }

    /// The smallest interval that contains both domains.
    pub fn hull(self, other: Self) -> Self {
        Self { low: self.low.min(other.low), high: self.high.max(other.high) }
    }

    #[inline]
    pub fn is_interval(self) -> bool {
        self.low < self.high
    }

    #[inline]
    pub fn centre(self) -> f64 {
        if self.is_interval() { self.low / 2.0 + self.high / 2.0 } else { self.low }
    }

    /// The factor in `P₁ = (x - centre) * scale`. That formula defines `P₁` exactly, with the
    /// centre and the scale as they are rounded here.
    #[inline]
    pub fn scale(self) -> f64 {
        if self.is_interval() { 2.0 / (self.high - self.low) } else { 1.0 }
    }

    /// The factor by which a relative error in `x` can grow into an absolute error in `P₁` on an
    /// interval. It is 1 for a point.
    pub fn stretch(self) -> f64 {
        if self.is_interval() { self.low.abs().max(self.high.abs()) * self.scale() } else { 1.0 }
    }

    /// Expands the polynomials of `to`, up to `degree`, in those of this domain. Row `k` of the
    /// result holds the coefficients of `to`'s `P_k`.
    pub(super) fn expansions(self, to: Self, degree: usize) -> Vec<Vec<Double>> {
        // The `P₁` of `to` is `ratio` times the `P₁` of `self`, plus `offset`.
        let ratio = Double::from(to.scale()) / Double::from(self.scale());
        let offset = Double::sum_of(self.centre(), -to.centre()).times(to.scale());
        let mut rows = vec![vec![Double::ONE]];
        for k in 0..degree {
            let mut next = vec![Double::ZERO; k + 2];
            for (i, &coefficient) in rows[k].iter().enumerate() {
                next[i] = next[i] + coefficient * offset;
                let mut raised = coefficient * ratio;
                // For Chebyshev polynomials, `P₁ P_i = (P_{i-1} + P_{i+1}) / 2`.
                if self.is_interval() && i > 0 {
                    raised = raised.times(0.5);
                    next[i - 1] = next[i - 1] + raised;
                }
                next[i + 1] = next[i + 1] + raised;
            }
            // The Chebyshev recurrence is `P_{k+1} = 2 P₁ P_k - P_{k-1}`.
            if to.is_interval() && k > 0 {
                next.iter_mut().for_each(|coefficient| *coefficient = coefficient.times(2.0));
                next.iter_mut()
                    .zip(&rows[k - 1])
                    .for_each(|(next, &before)| *next = *next - before);
            }
            rows.push(next);
        }
        rows
    }
}
