//! What a model is, before it has seen any rows.

use std::str::FromStr;
use std::sync::Arc;

use crate::design::Layout;
use crate::error::{Error, Result};
use crate::solve::Objective;

/// The description of a model: its columns, what it minimises, and what is inferred from it.
#[derive(Clone)]
pub struct Spec {
    pub layout: Arc<Layout>,
    pub objective: Objective<'static>,
    /// The kind of covariance. If it is `None`, only the coefficients and the rank are found.
    /// Otherwise the statistics are found too, and the covariance if the objective [has
    /// one](Objective::has_covariance).
    pub covariance: Option<CovarianceKind>,
    /// Whether to drop the [null components](crate::model::summary::Summary::null_components) as
    /// rounding noise.
    pub drops_null_components: bool,
    /// Whether the singular values of the columns may be asked of the fit's reductions.
    pub has_spectrum: bool,
    /// Whether the coefficients will be rounded to single precision, and so may be found in it.
    pub has_single_results: bool,
    /// A target with fewer observations is not fitted, and its results are NaN.
    pub least_rows: usize,
}

/// The kind of covariance of the coefficients. They are all estimated in `infer/covariance/`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CovarianceKind {
    /// The errors are independent, and their variances are one unknown multiple of the reciprocals
    /// of the weights.
    Classical,
    /// White's covariance, for independent errors whose variances may differ.
    White(SmallSample),
    /// The weights are the reciprocals of the errors' variances, or their covariance is given.
    Known,
    /// Errors may be related in any way within each cluster.
    Clustered,
    /// Errors may be related within each cluster, and each cluster's residuals are corrected for its
    /// leverage.
    FewClusters(ClusterCorrection),
    /// Newey and West's covariance, for errors that may be related up to this many steps apart.
    /// With `None`, the number of steps follows from the number of periods. In a panel, errors of
    /// different units are independent.
    NeweyWest(Option<usize>),
    /// Driscoll and Kraay's covariance for a panel. It is like Newey and West's, but errors of
    /// different units may be related too.
    DriscollKraay(Option<usize>),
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

/// The corrections of a clustered covariance for few or unequal clusters.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ClusterCorrection {
    /// Bell and McCaffrey's, which is unbiased if the errors are independent and of one variance.
    Cr2,
    /// The jackknife over clusters.
    Cr3,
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
        let kinds = [
            ("classical", Self::Classical),
            ("HC0", Self::White(SmallSample::Hc0)),
            ("HC1", Self::White(SmallSample::Hc1)),
            ("HC2", Self::White(SmallSample::Hc2)),
            ("HC3", Self::White(SmallSample::Hc3)),
            ("known", Self::Known),
            ("cluster", Self::Clustered),
            ("CR2", Self::FewClusters(ClusterCorrection::Cr2)),
            ("CR3", Self::FewClusters(ClusterCorrection::Cr3)),
            ("DK", Self::DriscollKraay(None)),
            ("HAC", Self::NeweyWest(None)),
        ];
        let refusal = || format!("there is no cov_type {name:?}");
        kinds
            .into_iter()
            .find(|&(kind_name, _)| kind_name == name)
            .map(|(_, kind)| kind)
            .ok_or_else(|| Error::Invalid(refusal()))
    }
}
