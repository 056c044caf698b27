//! The covariance that a fit keeps, and the standard errors that follow from it.

use super::aliasing::Aliasing;
use super::root::{self, Root};
use crate::design::{Change, Design, Rows};
use crate::error::Result;
use crate::matrix::{Columns, Matrix, tabulate, zeros};
use crate::model::predict::row_norms_of_product;

/// An estimate rests on rows of leverage 1 if they give this share of its classical standard error.
pub(super) const UNIT_LEVERAGE_SHARE: f64 = 1e-5;

/// The covariance of a target's coefficients on the fit's domains is that of its root, times its
/// squared scale. Classical covariances share one root.
#[derive(Default)]
pub struct Uncertainty {
    pub roots: Vec<Root>,
    pub scales: Vec<f64>,
    /// Of the plain coefficients.
    pub stderr: Matrix<f64>,
    /// Those of tests and intervals.
    pub df: f64,
    /// The number of clusters in each clustering, or Newey and West's lags.
    pub counts: Vec<usize>,
    /// The root of the classical covariance for errors of variance 1, unless the roots are that.
    pub classical: Option<Matrix<f64>>,
    /// How the coefficients move with each row of leverage 1, whose variance HC2 and HC3 cannot
    /// estimate.
    pub unit_leverage_directions: Option<Matrix<f64>>,
    /// For each target of a robust covariance, the standard error that rounding alone can give, as
    /// a multiple of the one from the `classical` root. The variance behind a smaller one is zero.
    pub floors: Vec<f64>,
    /// The plain coefficients whose variance is zero for some target, and so has not been
    /// estimated.
    pub without_variance: Vec<usize>,
}

impl Uncertainty {
    /// The uncertainty of `n` coefficients for `targets` targets, where the rows say nothing of it.
    pub(in crate::model) fn unknown(n: usize, targets: usize) -> Result<Self> {
        Ok(Self {
            roots: vec![zeros(n, 0)?.into()],
            scales: vec![f64::NAN; targets],
            stderr: tabulate(n, targets, |_, _| f64::NAN)?,
            ..Self::default()
        })
    }

    /// For the plain columns that `change` leads to, of which some are `without_error`.
    pub(in crate::model) fn find_stderr(
        &mut self,
        change: &Change,
        without_error: &[usize],
    ) -> Result<()> {
        let lengths = |root: &Root| root.map(|part| change.apply(part.all(), None))?.stderr();
        let lengths = self.roots.iter().map(lengths).collect::<Result<Vec<_>>>()?;
        self.stderr = tabulate(change.0.len(), self.scales.len(), |j, target| {
            lengths[target % lengths.len()][j] * self.scales[target]
        })?;
        without_error.iter().for_each(|&j| self.stderr.fill_row(j, f64::NAN));
        self.without_variance.clear();
        if let Some(classical) = &self.classical {
            let units = Root::from(change.apply(classical.all(), None)?).stderr()?;
            for (j, unit) in units.into_iter().enumerate() {
                for (target, floor) in self.floors.iter().enumerate() {
                    if self.stderr[(j, target)] < floor * unit {
                        self.stderr[(j, target)] = f64::NAN;
                        self.without_variance.push(j);
                    }
                }
            }
            self.without_variance.dedup();
        }
        Ok(())
    }

    /// Makes the intercept move so that the fitted value at the columns' `means` has no error.
    pub(in crate::model) fn centre_on(&mut self, means: &[f64]) {
        for part in self.roots.iter_mut().flat_map(|root| [&mut root.added, &mut root.removed]) {
            for column in part.as_mut_slice().chunks_mut(means.len()) {
                column[0] =
                    -column.iter().zip(means).skip(1).map(|(x, mean)| x * mean).sum::<f64>();
            }
        }
    }

    /// The root of one of the targets, which may share it.
    pub fn root(&self, target: usize) -> &Root {
        &self.roots[target % self.roots.len()]
    }

    pub fn classical_root(&self, target: usize) -> &Matrix<f64> {
        self.classical.as_ref().unwrap_or(&self.root(target).added)
    }

    /// The standard error of each target's fitted value at each row of `design`. It is infinite at
    /// a row that breaks a dependency, or rests on a row of leverage 1, and NaN if its variance is
    /// zero, unless it `is_observed`: the error of a new observation is then all that there is.
    pub(in crate::model) fn of_predictions(
        &self,
        design: &Design<'_>,
        aliasing: Option<&Aliasing>,
        is_observed: bool,
    ) -> Result<Matrix<f64>> {
        let rows = design.shape().0;
        let mut unbounded =
            aliasing.map_or_else(|| zeros(rows, 1), |found| found.breaches(design, |_| true))?;
        if let Some(moved) = &self.unit_leverage_directions {
            let (part, whole) = (
                row_norms_of_product(design, moved.all())?,
                row_norms_of_product(design, self.classical_root(0).all())?,
            );
            unbounded.zip_zip_apply(&part, &whole, |flag, part, whole| {
                *flag += f64::from(part > UNIT_LEVERAGE_SHARE * whole)
            });
        }
        let net = |root: &Root| {
            let Root { mut added, removed } =
                root.map(|part| row_norms_of_product(design, part.all()))?;
            added
                .iter_mut()
                .zip(&removed)
                .for_each(|(own, &removed)| *own = root::net_length(*own, removed));
            Ok(added)
        };
        let spreads = self.roots.iter().map(net).collect::<Result<Vec<_>>>()?;
        let units = match &self.classical {
            Some(root) if !is_observed => Some(row_norms_of_product(design, root.all())?),
            _ => None,
        };
        tabulate(rows, self.scales.len(), |i, target| {
            let stderr = spreads[target % spreads.len()][i] * self.scales[target];
            if unbounded[i] > 0.0 {
                f64::INFINITY
            } else if units.as_ref().is_some_and(|units| stderr < self.floor(target) * units[i]) {
                f64::NAN
            } else {
                stderr
            }
        })
    }

    /// A target's entry of [`Uncertainty::floors`], or zero if there is none.
    pub fn floor(&self, target: usize) -> f64 {
        self.floors.get(target).copied().unwrap_or(0.0)
    }
}
