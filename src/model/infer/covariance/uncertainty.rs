//! The covariance that a fit keeps, and the standard errors that follow from it.

use std::sync::Arc;

use super::aliasing::Aliasing;
use super::few_clusters::Satterthwaite;
use super::root::{self, Root};
use crate::design::{Change, Design, Rows};
use crate::error::Result;
use crate::factor::dense::inner;
use crate::matrix::{Columns, Matrix, View, tabulate, zeros};
use crate::model::infer::statistics::Statistics;
use crate::model::predict::row_norms_of_product;

/// An estimate depends on rows of leverage 1 if they give more than this share of its classical
/// standard error.
pub(super) const UNIT_LEVERAGE_SHARE: f64 = 1e-5;

/// The covariance of the coefficients of a group of targets. On the fit's domains, a target's
/// covariance is that of its root times the square of its scale.
#[derive(Default)]
pub struct Uncertainty {
    /// The square root for each target, or one that all targets share, as they do for a classical
    /// covariance.
    pub roots: Vec<Root>,
    /// The scale for each target.
    pub scales: Vec<f64>,
    /// The standard errors of the plain coefficients, with a column for each target. It is empty if they
    /// are `unit_stderr` times the scales. [`Uncertainty::write_stderr`] reads them either way.
    pub stderr: Matrix<f64>,
    /// The standard errors for a scale of 1, if all targets share them.
    pub unit_stderr: Vec<f64>,
    /// The degrees of freedom of tests and intervals.
    pub df: f64,
    /// Under CR2, what gives each test degrees of freedom of its own, in place of `df`.
    pub satterthwaite: Option<Arc<Satterthwaite>>,
    /// Under CR2, the denominator's degrees of freedom for the F of the whole model.
    pub overall_df: Option<f64>,
    /// The number of clusters in each clustering. For Newey and West's covariance it has the lags
    /// instead, and then the number of periods if the rows are a panel.
    pub counts: Vec<usize>,
    /// The root of the classical covariance for errors of variance 1, or `None` if `roots` holds
    /// that already.
    pub classical: Option<Matrix<f64>>,
    /// A column for each row of leverage 1, whose variance HC2 and HC3 cannot estimate. The column
    /// says how the coefficients move with that row. Under CR2 and CR3, a combination of one cluster's
    /// rows takes the place of a row. For a quantile, the columns are the directions with no density.
    pub unit_leverage_directions: Option<Matrix<f64>>,
    /// A column for each level that lies within one cluster, under a sandwich with no correction for
    /// leverage. It says how the coefficients move with that level's mean.
    pub lone_level_directions: Option<Matrix<f64>>,
    /// For each target of a robust covariance, the standard error that rounding alone can give, as
    /// a multiple of the one from the `classical` root. A smaller standard error means that the
    /// variance is zero.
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

    /// Computes the standard errors of the plain coefficients, which `change` makes from those on
    /// the domains. The coefficients in `without_error` get NaN, as do those whose variance is
    /// zero, and those that depend on a row of leverage 1.
    pub(in crate::model) fn find_stderr(
        &mut self,
        change: &Change,
        without_error: &[usize],
    ) -> Result<()> {
        let lengths = |root: &Root| root.stderr_after(change);
        let lengths = self.roots.iter().map(lengths).collect::<Result<Vec<_>>>()?;
        self.stderr = tabulate(change.0.len(), self.scales.len(), |j, target| {
            lengths[target % lengths.len()][j] * self.scales[target]
        })?;
        without_error.iter().for_each(|&j| self.stderr.fill_row(j, f64::NAN));
        if let Some(directions) = &self.unit_leverage_directions {
            let stderr = |root: &Matrix<f64>| Root::from(change.apply(root.all(), None)?).stderr();
            let part = stderr(directions)?;
            let whole = stderr(self.classical_root(0))?;
            for j in (0..whole.len()).filter(|&j| part[j] > UNIT_LEVERAGE_SHARE * whole[j]) {
                self.stderr.fill_row(j, f64::NAN);
            }
        }
        self.without_variance.clear();
        if let Some(classical) = &self.classical {
            let units = root::row_norms_after(change, classical)?;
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

    /// Writes the standard errors of one target's last plain coefficients, as many as `out` has room for.
    #[inline]
    pub fn write_stderr(&self, target: usize, out: &mut [f64]) {
        if self.unit_stderr.is_empty() {
            out.copy_from_slice(&self.stderr.col(target)[self.stderr.nrows() - out.len()..]);
        } else {
            let units = &self.unit_stderr[self.unit_stderr.len() - out.len()..];
            out.iter_mut()
                .zip(units)
                .for_each(|(stderr, unit)| *stderr = unit * self.scales[target]);
        }
    }

    /// Makes a classical covariance, and the F of its `statistics`, those of errors whose variance is 1.
    pub(in crate::model) fn take_errors_as_known(&mut self, statistics: &mut [Statistics]) {
        self.scales.fill(1.0);
        self.df = f64::INFINITY;
        statistics.iter_mut().for_each(Statistics::take_errors_as_known);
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

    /// The root of the covariance for one target, which other targets may share.
    pub fn root(&self, target: usize) -> &Root {
        &self.roots[target % self.roots.len()]
    }

    /// The root of the classical covariance for one target, for errors of variance 1.
    pub fn classical_root(&self, target: usize) -> &Matrix<f64> {
        self.classical.as_ref().unwrap_or(&self.root(target).added)
    }

    /// Returns the standard error of each target's fitted value at each row of `design`. It is
    /// infinite at a row that breaks a dependency, or whose fitted value depends on a row of
    /// leverage 1. It is NaN if the variance is zero, unless `is_observed`: the error of a new
    /// observation is then all that there is.
    pub(in crate::model) fn of_predictions(
        &self,
        design: &Design<'_>,
        aliasing: Option<&Aliasing>,
        is_observed: bool,
    ) -> Result<Matrix<f64>> {
        let rows = design.shape().0;
        let mut unbounded = aliasing
            .map_or_else(|| zeros(rows, 1), |aliasing| aliasing.breaches(design, |_| true))?;
        if let Some(directions) = &self.unit_leverage_directions {
            let part = row_norms_of_product(design, directions.all())?;
            let whole = row_norms_of_product(design, self.classical_root(0).all())?;
            unbounded.zip_zip_apply(&part, &whole, |flag, part, whole| {
                *flag += f64::from(part > UNIT_LEVERAGE_SHARE * whole)
            });
        }
        let net_norms = |root: &Root| {
            let Root { mut added, removed } =
                root.map(|part| row_norms_of_product(design, part.all()))?;
            added
                .iter_mut()
                .zip(&removed)
                .for_each(|(added, &removed)| *added = root::net_length(*added, removed));
            Ok(added)
        };
        let norms = self.roots.iter().map(net_norms).collect::<Result<Vec<_>>>()?;
        let units = match &self.classical {
            Some(root) if !is_observed => Some(row_norms_of_product(design, root.all())?),
            _ => None,
        };
        tabulate(rows, self.scales.len(), |i, target| {
            let stderr = norms[target % norms.len()][i] * self.scales[target];
            if unbounded[i] > 0.0 {
                f64::INFINITY
            } else if units.as_ref().is_some_and(|units| stderr < self.floor(target) * units[i]) {
                f64::NAN
            } else {
                stderr
            }
        })
    }

    /// Whether the estimate of each function depends on a row of leverage 1, whose variance is not
    /// known. A column of `functions` has the weights of the coefficients on the fit's domains.
    pub(in crate::model) fn rests_on_unit_leverage(
        &self,
        functions: View<'_, f64>,
    ) -> Result<Vec<bool>> {
        self.rests_on(self.unit_leverage_directions.as_ref(), functions)
    }

    /// Whether the estimate of each function depends on the mean of a level within one cluster.
    pub(in crate::model) fn rests_on_lone_level(
        &self,
        functions: View<'_, f64>,
    ) -> Result<Vec<bool>> {
        self.rests_on(self.lone_level_directions.as_ref(), functions)
    }

    /// Whether `directions` give each function more than a negligible share of its classical
    /// standard error.
    fn rests_on(
        &self,
        directions: Option<&Matrix<f64>>,
        functions: View<'_, f64>,
    ) -> Result<Vec<bool>> {
        let Some(directions) = directions else {
            return Ok(vec![false; functions.ncols()]);
        };
        let stderr = |root: &Matrix<f64>| Root::from(inner(functions, root.all())?).stderr();
        let pairs = stderr(directions)?.into_iter().zip(stderr(self.classical_root(0))?);
        Ok(pairs.map(|(part, whole)| part > UNIT_LEVERAGE_SHARE * whole).collect())
    }

    /// A target's [floor](Uncertainty::floor) in the units of its root, without its scale.
    pub(in crate::model) fn unscaled_floor(&self, target: usize) -> f64 {
        let floor = self.floor(target);
        if floor > 0.0 { floor / self.scales[target] } else { 0.0 }
    }

    /// A target's entry of [`Uncertainty::floors`], or zero if there is none.
    pub fn floor(&self, target: usize) -> f64 {
        self.floors.get(target).copied().unwrap_or(0.0)
    }
}
