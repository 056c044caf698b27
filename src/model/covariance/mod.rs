//! The covariance of least-squares coefficients. A new kind adds an arm to [`Uncertainty::of`].

mod aliasing;
mod correlated;
mod robust;
mod root;

pub use aliasing::Aliasing;
use correlated::Dependence;
pub(super) use robust::FULL_LEVERAGE;
use robust::{RESTS_ON, Sandwich};
pub use root::Root;

use crate::design::{Change, Design, Rows, System};
use crate::error::Result;
use crate::factor::dense::product;

use crate::interrupt;
use crate::matrix::{Columns, ColumnsMut, Matrix, tabulate, zeros};
use crate::model::data::Data;
use crate::model::estimate::{Estimate, Fitter};
use crate::model::predict::spread;
use crate::model::{Covariance, Statistics};
use crate::scalar::EPS;
use crate::solve::{Penalty, TOLERANCE};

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
    /// How the coefficients move with each row of leverage 1, whose variance HC2 and HC3 cannot estimate.
    pub unknown: Option<Matrix<f64>>,
    /// For each target of a robust covariance, the standard error that rounding alone can give, as a
    /// multiple of the one from the `classical` root. The variance behind a smaller one is zero.
    pub floors: Vec<f64>,
    /// The plain coefficients whose variance is zero for some target, and so has not been estimated.
    pub without_variance: Vec<usize>,
}

/// The entry of [`Uncertainty::floors`] for a target of this `length` whose errors have this `sigma`,
/// on a design of this `condition`.
fn rounding_floor(length: f64, sigma: f64, condition: f64) -> f64 {
    /// Beside a huge offset that bound is too cautious, so no larger share of `sigma` is rounding.
    const LARGEST_SHARE: f64 = 1e-4;
    (TOLERANCE * length + 64.0 * EPS * condition * sigma).min(LARGEST_SHARE * sigma)
}

impl Uncertainty {
    /// The covariance of a least-squares estimate. Any but the classical replaces the F in `statistics`.
    /// A smooth model's `penalty` counts as a prior, so that intervals allow for the bias it causes.
    pub(super) fn of(
        fitter: &Fitter<'_>,
        estimate: &Estimate,
        kind: Covariance,
        penalty: &Penalty,
        statistics: &mut [Statistics],
    ) -> Result<Self> {
        let Estimate { domains, coef, rank, .. } = estimate;
        let (triangle, inverse) =
            estimate.factors.as_ref().expect("least squares keeps its factors");
        let (root, df) = (inverse.shortest_root(triangle)?, statistics[0].df_resid);
        let scales = statistics.iter().map(|each| each.sigma).collect();
        let mut found = Self { roots: vec![root.into()], scales, df, ..Self::default() };
        let dependence = match (kind, fitter.data) {
            (Covariance::Clustered, Some(data)) => {
                Some(Dependence::clusters(data.structure.cluster.as_ref())?)
            }
            (Covariance::NeweyWest(lags), Some(data)) => {
                Some(Dependence::serial(data.structure.time.as_ref(), data.rows(), lags)?)
            }
            _ => None,
        };
        found.counts = dependence.as_ref().map(Dependence::counts).unwrap_or_default();
        match (kind, fitter.data.filter(|_| df > 0.0 && *rank > 0)) {
            (Covariance::Known, _) => {
                found.scales.fill(1.0);
                found.df = f64::INFINITY;
                statistics.iter_mut().for_each(Statistics::take_errors_as_known);
            }
            (Covariance::Classical, _) | (_, None) => {}
            (_, Some(data)) => found.make_robust(
                (fitter, data),
                estimate,
                (kind, dependence),
                penalty,
                statistics,
            )?,
        }

        let (change, mut without_error) =
            (fitter.layout.change(&[], domains), estimate.aliased.clone());
        if let Some(moved) = &found.unknown {
            let lengths = |root: &Matrix<f64>| Root::from(change.apply(root.all(), None)?).stderr();
            let (part, whole) = (lengths(moved)?, lengths(found.classical_root(0))?);
            without_error.extend((0..coef.nrows()).filter(|&j| part[j] > RESTS_ON * whole[j]));
        }
        found.find_stderr(&change, &without_error)?;
        for &target in estimate.exact.iter().filter(|_| df > 0.0 && kind != Covariance::Known) {
            let pairs = found.stderr.col_mut(target).iter_mut().zip(coef.col(target));
            pairs
                .filter(|(stderr, coef)| **coef == 0.0 && !stderr.is_nan())
                .for_each(|pair| *pair.0 = 0.0);
        }
        Ok(found)
    }

    /// Replaces the classical covariance by a sandwich for each target.
    fn make_robust(
        &mut self,
        (Fitter { layout, summary, .. }, data): (&Fitter<'_>, &Data<'_>),
        Estimate { domains, internal, rank, factors, .. }: &Estimate,
        (kind, dependence): (Covariance, Option<Dependence>),
        penalty: &Penalty,
        statistics: &mut [Statistics],
    ) -> Result<()> {
        let (triangle, inverse) = factors.as_ref().expect("least squares keeps its factors");
        let (root, n) = (self.roots.remove(0).added, layout.columns());
        let (design, weights) = (Design { layout, domains, x: &data.x }, data.weights()?);
        let constant = summary.constant_in(&summary.on_domains(layout, domains)?);
        let mut alone = zeros(0, 0)?;
        let mut correction = 1.0;
        if kind == Covariance::Clustered {
            let clusters = self.counts.iter().copied().min().unwrap_or(0) as f64;
            let df = self.df + (summary.absorbed.df - summary.absorbed.unnested) as f64;
            correction = ((summary.rows - 1) as f64 / df * clusters / (clusters - 1.0)).sqrt();
            self.df = clusters - 1.0;
        }
        for (target, statistics) in statistics.iter_mut().enumerate() {
            let (y, own) = (data.y.with_columns(&[target]), triangle.with_targets(&[target])?);
            let (system, df_resid) = (&System::new(&design, &y, weights), statistics.df_resid);
            let typical_root = (summary.log_weight / summary.rows as f64 / 2.0).exp();
            let sandwich =
                Sandwich { design, system, df_resid, triangle: &own, inverse, kind, typical_root };
            let middle = match &dependence {
                Some(dependence) => sandwich.correlated_root(internal.col(target), dependence)?,
                None => {
                    let middle;
                    (middle, alone) = sandwich.middle_root(internal.col(target))?;
                    middle.into()
                }
            };
            let length =
                summary.absorbed.sizes.get(n + target).copied().unwrap_or(statistics.norms[0]);
            let floor = rounding_floor(length, statistics.sigma, inverse.extremes.cond());
            self.floors.push(floor);
            let factor = if statistics.sigma == 0.0 { 0.0 } else { correction };
            let mut middle = middle.map(|part| Ok(part * factor))?;
            if penalty.is_some() {
                let (sigma, first) =
                    (triangle.stored(n + target, statistics.sigma), middle.added.ncols());
                middle.added = tabulate(*rank, first + n, |i, j| match j.checked_sub(first) {
                    Some(j) => sigma * penalty.of(j).sqrt() * root[(j, i)],
                    None => middle.added[(i, j)],
                })?;
            }
            let is_testable = alone.is_empty()
                && !penalty.is_some()
                && !statistics.r2.is_nan()
                && (kind != Covariance::Clustered || statistics.df_model <= self.df);
            statistics.fvalue = if is_testable {
                sandwich.wald(&middle, constant.as_deref(), triangle.stored(n + target, floor))?
            } else {
                f64::NAN
            };
            self.roots.push(middle.map(|part| product(root.all(), part.all()))?);
            self.scales[target] = triangle.unstored(n + target, 1.0);
            interrupt::poll()?;
        }
        self.unknown = (!alone.is_empty()).then(|| product(root.all(), alone.all())).transpose()?;
        self.classical = Some(root);
        Ok(())
    }

    /// For the plain columns that `change` leads to, of which some are `without_error`.
    pub(super) fn find_stderr(&mut self, change: &Change, without_error: &[usize]) -> Result<()> {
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
    pub(super) fn centre_on(&mut self, means: &[f64]) {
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

    /// The standard error of each target's fitted value at each row of `design`. It is infinite at a
    /// row that breaks a dependency, or rests on a row of leverage 1, and NaN if its variance is zero,
    /// unless it `is_observed`: the error of a new observation is then all that there is.
    pub(super) fn of_predictions(
        &self,
        design: &Design<'_>,
        aliasing: Option<&Aliasing>,
        is_observed: bool,
    ) -> Result<Matrix<f64>> {
        let rows = design.shape().0;
        let mut unbounded =
            aliasing.map_or_else(|| zeros(rows, 1), |found| found.breaches(design, |_| true))?;
        if let Some(moved) = &self.unknown {
            let (part, whole) =
                (spread(design, moved.all())?, spread(design, self.classical_root(0).all())?);
            unbounded.zip_zip_apply(&part, &whole, |flag, part, whole| {
                *flag += f64::from(part > RESTS_ON * whole)
            });
        }
        let net = |root: &Root| {
            let Root { mut added, removed } = root.map(|part| spread(design, part.all()))?;
            added
                .iter_mut()
                .zip(&removed)
                .for_each(|(own, &removed)| *own = root::net_length(*own, removed));
            Ok(added)
        };
        let spreads = self.roots.iter().map(net).collect::<Result<Vec<_>>>()?;
        let units = match &self.classical {
            Some(root) if !is_observed => Some(spread(design, root.all())?),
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
