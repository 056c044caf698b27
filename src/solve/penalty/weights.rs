//! The weights of a penalty on the coefficients.

use crate::error::{Error, Result};

/// The weight of each coefficient in a ridge or a lasso penalty.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Penalty {
    #[default]
    None,
    /// A weight for each unknown. The weights are finite and not negative, and not all zero.
    Diagonal(Vec<f64>),
}

impl Penalty {
    /// Checks and stores the `weights`. An error calls the penalty `name`, which is the user's word
    /// for it.
    pub fn new(name: &str, weights: Vec<f64>) -> Result<Self> {
        let is_bad = |weight: &f64| !(0.0..f64::INFINITY).contains(weight);
        // The first test has no early exit, and so runs on whole vectors.
        if weights.iter().fold(false, |any, weight| any | is_bad(weight))
            && let Some(bad) = weights.iter().copied().find(is_bad)
        {
            return Err(Error::Invalid(format!(
                "{name} must be finite and not negative, not {bad}"
            )));
        }
        Ok(if weights.iter().any(|&weight| weight > 0.0) {
            Self::Diagonal(weights)
        } else {
            Self::None
        })
    }

    pub fn is_some(&self) -> bool {
        *self != Self::None
    }

    /// Returns the weights, or an empty slice if there is no penalty.
    pub fn diagonal(&self) -> &[f64] {
        if let Self::Diagonal(weights) = self { weights } else { &[] }
    }

    /// Returns the weight of one unknown.
    pub fn of(&self, unknown: usize) -> f64 {
        self.diagonal().get(unknown).copied().unwrap_or(0.0)
    }

    /// Returns the weight, if it is the same for all unknowns but the first `free`, which have
    /// none.
    pub fn uniform(&self, free: usize) -> Option<f64> {
        let weight = self.of(free);
        let is_expected = |(j, &entry): (usize, &f64)| entry == if j < free { 0.0 } else { weight };
        (weight > 0.0 && self.diagonal().iter().enumerate().all(is_expected)).then_some(weight)
    }

    pub fn times(&self, factor: f64) -> Result<Self> {
        Self::new("the penalty", self.diagonal().iter().map(|weight| weight * factor).collect())
    }
}
