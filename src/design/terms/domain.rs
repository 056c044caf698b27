//! The polynomials `P₀ = 1, P₁, P₂, …` of rising degree that stand in for an input's plain powers.

use crate::double::Double;

/// Chebyshev polynomials on the interval; or, if that is a point, powers of the distance from it.
/// The default is the point 0, and so plain powers.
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

    /// `P₁ = (x - centre) * scale`, exactly, with both numbers as they are rounded here.
    #[inline]
    pub fn scale(self) -> f64 {
        if self.is_interval() { 2.0 / (self.high - self.low) } else { 1.0 }
    }

    /// How many times the rounding of `x` is magnified in `P₁`.
    pub fn stretch(self) -> f64 {
        if self.is_interval() { self.low.abs().max(self.high.abs()) * self.scale() } else { 1.0 }
    }

    /// Row `k` holds the coefficients of `to`'s `P_k` in this domain's polynomials.
    pub(super) fn expansions(self, to: Self, degree: usize) -> Vec<Vec<Double>> {
        // Their P₁ is `slope` times ours, plus `offset`.
        let slope = Double::from(to.scale()) / Double::from(self.scale());
        let offset = Double::sum_of(self.centre(), -to.centre()).times(to.scale());
        let mut rows = vec![vec![Double::ONE]];
        for k in 0..degree {
            let mut next = vec![Double::ZERO; k + 2];
            for (i, &coefficient) in rows[k].iter().enumerate() {
                next[i] = next[i] + coefficient * offset;
                let mut raised = coefficient * slope;
                if self.is_interval() && i > 0 {
                    raised = raised.times(0.5);
                    next[i - 1] = next[i - 1] + raised;
                }
                next[i + 1] = next[i + 1] + raised;
            }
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
