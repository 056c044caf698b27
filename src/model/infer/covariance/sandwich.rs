//! What each kind of sandwich covariance must supply.

use std::sync::Arc;

use super::few_clusters::Satterthwaite;
use super::root::Root;
use super::scores::Scores;
use crate::error::Result;
use crate::matrix::Matrix;

/// The middle factor of a sandwich, in the basis of the design's orthonormal factor `Q`.
pub struct Middle {
    /// The square root of the middle factor, with the correction for small samples.
    pub root: Root,
    /// The rows of `Q`, as columns, whose variance cannot be estimated because their leverage is 1.
    /// Under CR2 and CR3, each is a combination of one cluster's rows.
    pub unit_leverage_rows: Matrix<f64>,
}

impl From<Root> for Middle {
    fn from(root: Root) -> Self {
        Self { root, unit_leverage_rows: Matrix::zeros(0, 0) }
    }
}

/// A covariance of the form `F M Fᵀ`, where the *bread* `F` is the root of the classical covariance
/// and the *middle factor* `M` is estimated from the scores.
pub trait Sandwich {
    /// The middle factor for the scores of one target.
    fn middle(&self, scores: &Scores<'_>) -> Result<Middle>;

    /// The [directions](super::lone_levels::directions) of the levels whose errors the middle factor
    /// leaves out, unless it reports them as rows of leverage 1.
    fn lone_levels(&self, _scores: &Scores<'_>) -> Result<Vec<f64>> {
        Ok(Vec::new())
    }

    /// The degrees of freedom of tests and intervals, given those of the residuals.
    fn test_df(&self, residual_df: f64) -> f64 {
        residual_df
    }

    /// What gives each test degrees of freedom of its own, in place of [`Sandwich::test_df`]. It is
    /// known once a middle factor has been found.
    fn satterthwaite(&self) -> Option<Arc<Satterthwaite>> {
        None
    }

    /// The most restrictions that one Wald test can have before their covariance must be singular.
    fn most_restrictions(&self) -> f64 {
        f64::INFINITY
    }

    /// The whole numbers that a summary reports of this covariance, such as its clusters or its
    /// lags.
    fn counts(&self) -> Vec<usize> {
        Vec::new()
    }
}
