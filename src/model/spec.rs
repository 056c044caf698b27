//! What a model is, before it has seen any rows.

use std::str::FromStr;
use std::sync::Arc;

use crate::design::Layout;
use crate::error::{Error, Result};
use crate::solve::Objective;

#[derive(Clone)]
pub struct Spec {
    pub layout: Arc<Layout>,
    pub objective: Objective<'static>,
    /// With none, only the coefficients and the rank are wanted. Otherwise the statistics are
    /// found too, and the covariance if the objective [is plain](Objective::is_plain).
    pub covariance: Option<CovarianceKind>,
    /// Whether to drop the [null components](crate::model::summary::Summary::null_components) too.
    pub drops_null_components: bool,
}

/// The kind of covariance of the coefficients. Each has its file in [`super::infer::covariance`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CovarianceKind {
    Classical,
    /// White's, for independent errors whose variances may differ.
    White(SmallSample),
    /// The weights are the reciprocals of the errors' variances, or their covariance is given.
    Known,
    /// Errors may be related in any way within each cluster.
    Clustered,
    /// They may be related this many steps apart, or a usual number for the rows.
    NeweyWest(Option<usize>),
}

/// MacKinnon and White's corrections of White's covariance for a small sample.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SmallSample {
    /// No correction.
    Hc0,
    /// The covariance is multiplied by `rows / (rows - rank)`.
    Hc1,
    /// Each squared residual is divided by `1 - leverage`.
    Hc2,
    /// Each squared residual is divided by the square of `1 - leverage`.
    Hc3,
}

impl CovarianceKind {
    /// Whether this covariance is a sandwich, which is estimated from the residual of every row.
    pub fn is_sandwich(self) -> bool {
        !matches!(self, Self::Classical | Self::Known)
    }
}

impl FromStr for CovarianceKind {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let known = [
            ("classical", Self::Classical),
            ("HC0", Self::White(SmallSample::Hc0)),
            ("HC1", Self::White(SmallSample::Hc1)),
            ("HC2", Self::White(SmallSample::Hc2)),
            ("HC3", Self::White(SmallSample::Hc3)),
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
