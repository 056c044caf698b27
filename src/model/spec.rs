//! What a model is, before it has seen any rows.

use std::str::FromStr;
use std::sync::Arc;

use crate::design::Layout;
use crate::error::{Error, Result};
use crate::solve::Penalty;
use crate::solve::constrained::Constraints;

#[derive(Clone)]
pub struct Spec {
    pub layout: Arc<Layout>,
    pub objective: Objective,
    /// With none, only the coefficients and the rank are wanted. Otherwise the statistics are
    /// found too, and the covariance if the objective [is plain](Objective::is_plain).
    pub covariance: Option<Covariance>,
    /// Whether to drop the [null components](crate::model::summary::Summary::null_components) too.
    pub drops_null_components: bool,
}

/// What a fit minimises: `sum(weights * loss(residual)) + sum(l2 * w²) + sum(l1 * |w|)`.
#[derive(Clone, Debug, Default)]
pub struct Objective {
    pub loss: Loss,
    pub l2: Penalty,
    pub l1: Penalty,
    /// The penalties are set against the weighted mean of the loss, not its sum.
    pub is_averaged: bool,
    /// The penalties are on the coefficients that columns of unit variance would have.
    pub is_standardized: bool,
    /// On the coefficients, with no equalities. With `l1`, they may only ask that no slope be negative.
    pub bounds: Option<Arc<Constraints>>,
}

impl Objective {
    /// Whether the coefficients are linear in the targets: least squares, with any `l2` and nothing else.
    pub fn is_ridge(&self) -> bool {
        self.loss == Loss::Squared && !self.l1.is_some() && self.bounds.is_none()
    }

    /// Whether this is least squares with no penalty or bound, for which inference is defined.
    pub fn is_plain(&self) -> bool {
        self.is_ridge() && !self.l2.is_some()
    }

    /// The ridge, which may be 0, if that is all and is the same for every column after the first `free`.
    pub fn uniform_l2(&self, free: usize) -> Option<f64> {
        let is_ridge = self.is_ridge() && !self.is_averaged && !self.is_standardized;
        if self.l2.is_some() { self.l2.uniform(free) } else { Some(0.0) }.filter(|_| is_ridge)
    }

    /// The same objective as a sum, over rows whose weights add up to `weight`.
    pub fn summed(&self, weight: f64) -> Result<Self> {
        let factor = if self.is_averaged { weight } else { 1.0 };
        Ok(Self {
            l2: self.l2.times(factor)?,
            l1: self.l1.times(factor)?,
            is_averaged: false,
            bounds: self.bounds.clone(),
            ..*self
        })
    }
}

/// What a residual costs.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Loss {
    #[default]
    Squared,
    /// Twice the pinball loss of this quantile, so that 0.5 gives the absolute value.
    Quantile(f64),
}

impl Loss {
    #[inline]
    pub fn of(self, residual: f64) -> f64 {
        match self {
            Self::Squared => residual * residual,
            Self::Quantile(q) => 2.0 * residual * if residual < 0.0 { q - 1.0 } else { q },
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Covariance {
    Classical,
    Hc0,
    /// Scaled by `rows / (rows - rank)`.
    Hc1,
    /// Squared residuals are divided by `1 - leverage`.
    Hc2,
    /// They are divided by its square.
    Hc3,
    /// The weights are the reciprocals of the errors' variances, or their covariance is given.
    Known,
    /// Errors may be related in any way within each cluster.
    Clustered,
    /// They may be related this many steps apart, or a usual number for the rows.
    NeweyWest(Option<usize>),
}

impl FromStr for Covariance {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let known = [
            ("classical", Self::Classical),
            ("HC0", Self::Hc0),
            ("HC1", Self::Hc1),
            ("HC2", Self::Hc2),
            ("HC3", Self::Hc3),
            ("known", Self::Known),
            ("cluster", Self::Clustered),
            ("HAC", Self::NeweyWest(None)),
        ];
        let refusal = || {
            format!("cov_type must be \"classical\", \"HC0\" to \"HC3\" or \"HAC\", not {name:?}")
        };
        known
            .iter()
            .find(|each| each.0 == name)
            .map(|each| each.1)
            .ok_or_else(|| Error::Invalid(refusal()))
    }
}
