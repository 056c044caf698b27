//! Estimates the covariance of a fit. It starts from the classical covariance, and replaces that by
//! a sandwich if one was asked for, or by the covariance of a loss other than the squared one.

use super::clustered::Clustered;
use super::few_clusters::FewClusters;
use super::losses::{self, LossCovariance};
use super::newey_west::NeweyWest;
use super::reference::JointReference;
use super::root::Root;
use super::sandwich::{Middle, Sandwich};
use super::scores::Scores;
use super::uncertainty::Uncertainty;
use super::white::White;
use crate::design::{Design, System};
use crate::error::Result;
use crate::factor::dense::{inner, product};
use crate::factor::householder::{Apply, Qr};
use crate::factor::triangle::Triangle;
use crate::interrupt;
use crate::kernel::Tile;
use crate::matrix::{Columns, ColumnsMut, Matrix, View, as_column, copy_of, identity, tabulate};
use crate::model::data::Data;
use crate::model::derived::FitOfSource;
use crate::model::estimate::{Estimate, Fitter, LossDetails};
use crate::model::infer::statistics::Statistics;
use crate::model::spec::CovarianceKind;
use crate::model::summary::Summary;
use crate::scalar::EPS;
use crate::solve::inverse::Inverse;
use crate::solve::reweighted::distance::UncertainRows;
use crate::solve::{Penalty, TOLERANCE};

/// Under CR2, the whole model is tested only if that takes at most this many restrictions. The work of
/// its degrees of freedom grows with their square.
const MOST_OVERALL_RESTRICTIONS: usize = 50;

/// The sandwich for a kind of covariance, or `None` if the triangle alone gives that kind.
fn sandwich_of(
    kind: CovarianceKind,
    summary: &Summary,
    data: &Data<'_>,
    residual_df: f64,
) -> Result<Option<Box<dyn Sandwich>>> {
    let structure = &data.structure;
    Ok(Some(match kind {
        CovarianceKind::Classical | CovarianceKind::Known => return Ok(None),
        CovarianceKind::White(correction) => Box::new(White::new(correction, summary, residual_df)),
        CovarianceKind::Clustered => {
            Box::new(Clustered::new(structure.cluster.as_ref(), summary, residual_df)?)
        }
        CovarianceKind::FewClusters(correction) => Box::new(FewClusters::new(correction, data)?),
        CovarianceKind::NeweyWest(lags) => Box::new(NeweyWest::new(structure, data.rows(), lags)?),
        CovarianceKind::DriscollKraay(lags) => Box::new(NeweyWest::across_units(structure, lags)?),
    }))
}

/// The covariance of an estimate. Any kind but the classical also replaces the F of `statistics`. A
/// smooth model's `penalty` counts as a prior, so that intervals allow for the bias that it causes.
pub fn uncertainty_of(
    fitter: &Fitter<'_>,
    estimate: &Estimate,
    kind: CovarianceKind,
    penalty: &Penalty,
    statistics: &mut [Statistics],
) -> Result<Uncertainty> {
    let (triangle, inverse) = estimate.factors.as_ref().expect("least squares keeps its factors");
    let residual_df = statistics[0].df_resid;
    let mut uncertainty = Uncertainty {
        roots: vec![inverse.shortest_root(triangle)?.into()],
        scales: statistics.iter().map(|statistics| statistics.sigma).collect(),
        df: residual_df,
        ..Uncertainty::default()
    };
    if kind == CovarianceKind::Known {
        uncertainty.take_errors_as_known(statistics);
    }
    if let Some(data) = fitter.data
        && let [details] = &estimate.details[..]
    {
        let fit = FitWithRows { fitter, data, estimate, triangle, inverse, penalty };
        fit.replace_for_loss(&mut uncertainty, details, &mut statistics[0])?;
    } else if let Some(data) = fitter.data.or(fitter.derived.map(|rows| rows.data))
        && let Some(sandwich) = sandwich_of(kind, &fitter.summary, data, residual_df)?
    {
        uncertainty.counts = sandwich.counts();
        if residual_df > 0.0 && estimate.rank > 0 {
            let fit = FitWithRows { fitter, data, estimate, triangle, inverse, penalty };
            fit.replace_classical(&mut uncertainty, &*sandwich, statistics)?;
        }
    }

    let to_plain = fitter.layout.change(&[], &estimate.domains);
    uncertainty.find_stderr(&to_plain, &estimate.aliased)?;
    if residual_df > 0.0 && kind != CovarianceKind::Known {
        // The coefficients that an exact fit has at zero have no error.
        for &target in &estimate.exact {
            let stderr = uncertainty.stderr.col_mut(target);
            for (stderr, &coef) in stderr.iter_mut().zip(estimate.coef.col(target)) {
                if coef == 0.0 && !stderr.is_nan() {
                    *stderr = 0.0;
                }
            }
        }
    }
    Ok(uncertainty)
}

/// The entry of [`Uncertainty::floors`] for a target of this `length` whose errors have this
/// `sigma`, on a design of this `condition` number.
fn rounding_floor(length: f64, sigma: f64, condition: f64) -> f64 {
    /// Beside a huge offset the bound is too cautious, so no larger share of `sigma` counts as
    /// rounding.
    const LARGEST_SHARE: f64 = 1e-4;
    (TOLERANCE * length + 64.0 * EPS * condition * sigma).min(LARGEST_SHARE * sigma)
}

/// An estimate, with the factors of its least-squares problem and the rows that it was fitted to.
struct FitWithRows<'a> {
    fitter: &'a Fitter<'a>,
    data: &'a Data<'a>,
    estimate: &'a Estimate,
    triangle: &'a Triangle<f64>,
    inverse: &'a Inverse<'a, f64>,
    penalty: &'a Penalty,
}

impl FitWithRows<'_> {
    /// Replaces the classical covariance in `uncertainty` by a sandwich for each target.
    fn replace_classical(
        &self,
        uncertainty: &mut Uncertainty,
        sandwich: &dyn Sandwich,
        statistics: &mut [Statistics],
    ) -> Result<()> {
        let Self { data, estimate, inverse, .. } = *self;
        let Fitter { layout, summary, .. } = self.fitter;
        let n = layout.columns();
        let bread = uncertainty.roots.remove(0).added;
        let own_design = Design { layout, domains: &estimate.domains, x: &data.x };
        let design = self.fitter.derived.map_or(own_design, |rows| rows.source);
        let weights = data.weights()?;
        let constant = summary.constant_in(&summary.on_domains(layout, &estimate.domains)?);
        uncertainty.df = sandwich.test_df(uncertainty.df);
        let mut overall_reference = None;
        for (target, statistics) in statistics.iter_mut().enumerate() {
            let y = data.y.with_columns(&[target]);
            let triangle = self.triangle.with_targets(&[target])?;
            let system = System::new(&design, &y, weights);
            let of_source = self.fit_of_source(target, &bread)?;
            let coef = estimate.coef_on_domains.col(target);
            let mut scores = match &of_source {
                Some(fit) => Scores::new(design, system, &fit.scale, &fit.inverse, &fit.coef)?,
                None => Scores::new(design, system, &triangle, inverse, coef)?,
            };
            if let Some(elimination) = summary.absorbed.elimination.as_deref() {
                // A target that is made from the source's columns is not a column of `y`.
                let is_derived = self.fitter.derived.is_some_and(|rows| rows.targets.is_some());
                let position = if is_derived { None } else { Some(target) };
                scores.eliminated = Some((elimination, position));
            }
            let Middle { root: mut middle, unit_leverage_rows } = sandwich.middle(&scores)?;
            if statistics.sigma == 0.0 {
                // The residuals of an exact fit are rounding errors.
                middle.added.fill(0.0);
                middle.removed.fill(0.0);
            }
            if self.penalty.is_some() {
                middle.added =
                    self.with_prior(&middle.added, &bread, triangle.stored(n, statistics.sigma))?;
            }

            let length =
                summary.absorbed.sizes.get(n + target).copied().unwrap_or(statistics.target_norm);
            let floor = rounding_floor(length, statistics.sigma, inverse.extremes.cond());
            // The F of the whole model becomes Wald's F under this covariance, where that is defined.
            let is_testable = unit_leverage_rows.is_empty()
                && !self.penalty.is_some()
                && !statistics.r2.is_nan()
                && statistics.df_model <= sandwich.most_restrictions();
            statistics.fvalue = f64::NAN;
            if is_testable {
                let floor = triangle.stored(n, floor);
                let test = OverallTest::new(&triangle, inverse, constant.as_deref())?;
                statistics.fvalue = test.wald_f(triangle.z(), &middle, floor)?;
                if overall_reference.is_none() {
                    overall_reference = test.reference(sandwich)?;
                }
                if let Some(reference) = &overall_reference {
                    statistics.fvalue *= reference.factor;
                }
            }
            uncertainty.floors.push(floor);
            uncertainty.roots.push(middle.map(|part| product(bread.all(), part.all()))?);
            uncertainty.scales[target] = triangle.to_user_units(n, 1.0);
            // Leverages do not depend on the target.
            if target == 0 {
                let on_domains = |directions: Matrix<f64>| {
                    (!directions.is_empty()).then(|| product(bread.all(), directions.all()))
                };
                let rank = scores.inverse.rank;
                let lone = sandwich.lone_levels(&scores)?;
                let lone = Matrix::from_vec(rank, lone.len() / rank, lone);
                uncertainty.lone_level_directions = on_domains(lone).transpose()?;
                uncertainty.unit_leverage_directions =
                    on_domains(unit_leverage_rows).transpose()?;
            }
            interrupt::poll()?;
        }
        uncertainty.classical = Some(bread);
        uncertainty.satterthwaite = sandwich.satterthwaite();
        uncertainty.overall_df = overall_reference.map(|reference| reference.df);
        Ok(())
    }

    /// Replaces the classical covariance in `uncertainty` by that of the loss, for the only target.
    fn replace_for_loss(
        &self,
        uncertainty: &mut Uncertainty,
        details: &LossDetails,
        statistics: &mut Statistics,
    ) -> Result<()> {
        let Self { data, estimate, triangle, inverse, .. } = *self;
        let Fitter { layout, summary, .. } = self.fitter;
        let has_no_scatter = statistics.sigma == 0.0 || statistics.df_resid == 0.0;
        if estimate.rank == 0 || (has_no_scatter && !matches!(details, LossDetails::Distance)) {
            return Ok(());
        }
        let bread = uncertainty.roots.remove(0).added;
        let design = Design { layout, domains: &estimate.domains, x: &data.x };
        let coef = estimate.coef_on_domains.col(0);
        let LossCovariance { scale, middle, unknown } = match details {
            LossDetails::Robust(moments) => {
                losses::of_m_estimate(*moments, summary.rows, estimate.rank)?
            }
            LossDetails::Quantile(neighbours) => {
                losses::of_quantile(neighbours, design, data, &bread, inverse.extremes.cond())?
            }
            LossDetails::Distance => {
                let weights = data.weights.as_ref().expect("the estimate had weights");
                let deviations = data.structure.sigma_x.as_ref().expect("it had sigma_x too");
                let rows = UncertainRows { design, y: &data.y, weights, deviations };
                losses::of_nearest_plane(rows, coef, &bread)?
            }
        };
        let is_unknown = unknown.ncols() == estimate.rank;
        uncertainty.scales[0] = if is_unknown { f64::NAN } else { scale };
        statistics.fvalue = f64::NAN;
        if !unknown.is_empty() {
            uncertainty.unit_leverage_directions = Some(product(bread.all(), unknown.all())?);
        } else if scale > 0.0 && !statistics.r2.is_nan() {
            let stored =
                tabulate(coef.len(), 1, |j, _| triangle.to_user_units(j, coef[j]) / scale)?;
            let fitted = product(triangle.r(), stored.all())?;
            let constant = summary.constant_in(&summary.on_domains(layout, &estimate.domains)?);
            let middle = middle.clone().into();
            let test = OverallTest::new(triangle, inverse, constant.as_deref())?;
            statistics.fvalue = test.wald_f(fitted.all(), &middle, 0.0)?;
        }
        uncertainty.roots.push(product(bread.all(), middle.all())?.into());
        uncertainty.classical = Some(bread);
        Ok(())
    }

    /// Restates a target's fit for the source of the rows, if they are derived.
    fn fit_of_source(&self, target: usize, bread: &Matrix<f64>) -> Result<Option<FitOfSource>> {
        let Fitter { layout, summary, derived: Some(rows), .. } = self.fitter else {
            return Ok(None);
        };
        let change = layout.change(&summary.domains, &self.estimate.domains);
        let coef = change.apply(self.estimate.coef_on_domains.columns(target, 1), None)?;
        let root = change.apply(bread.all(), None)?;
        let exponent = self.triangle.exponent(layout.columns() + target);
        rows.fit_of_source(target, exponent, coef.all(), root.all()).map(Some)
    }

    /// Adds the columns of the penalty, as a prior for errors of size `sigma`, to the root of a
    /// middle factor.
    fn with_prior(
        &self,
        root: &Matrix<f64>,
        bread: &Matrix<f64>,
        sigma: f64,
    ) -> Result<Matrix<f64>> {
        tabulate(root.nrows(), root.ncols() + bread.nrows(), |i, j| {
            match j.checked_sub(root.ncols()) {
                Some(j) => sigma * self.penalty.of(j).sqrt() * bread[(j, i)],
                None => root[(i, j)],
            }
        })
    }
}

/// The hypothesis that a fit is no more than a constant, or no more than zero if its design spans none.
struct OverallTest {
    /// The orthonormal factor of the triangle.
    q: Matrix<f64>,
    /// The reflector that takes the constant to the first axis, which is then left out.
    reflector: Option<Qr<f64>>,
}

impl OverallTest {
    /// The `constant` is a direction in the rows of the triangle.
    fn new(
        triangle: &Triangle<f64>,
        inverse: &Inverse<'_, f64>,
        constant: Option<&[f64]>,
    ) -> Result<Self> {
        let q = inverse.image(triangle.r())?;
        let reflector = match constant {
            Some(constant) => {
                Some(Qr::new(Tile::copy_of(inner(q.all(), as_column(constant))?.all())?)?)
            }
            None => None,
        };
        Ok(Self { q, reflector })
    }

    fn restrictions(&self) -> usize {
        self.q.ncols().saturating_sub(self.reflector.is_some().into())
    }

    /// Takes columns in the basis of `Q` to their coordinates at right angles to the constant.
    fn beyond_constant(&self, matrix: &Matrix<f64>) -> Result<Matrix<f64>> {
        let mut reflected = copy_of(matrix.all())?;
        if let Some(reflector) = &self.reflector {
            reflector.apply(reflected.all_mut(), Apply::QAdjoint)?;
        }
        copy_of(reflected.rows_range(self.q.ncols() - self.restrictions()..))
    }

    /// Wald's F for the `fitted` values of one target, in the rows of the triangle. A direction of
    /// `middle` within `floor` of zero has no variance.
    fn wald_f(&self, fitted: View<'_, f64>, middle: &Root, floor: f64) -> Result<f64> {
        let fit = self.beyond_constant(&inner(self.q.all(), fitted)?)?;
        let root = middle.map(|part| self.beyond_constant(part))?;
        Ok(root.wald(fit, self.restrictions(), floor)?[0])
    }

    /// The null distribution of that F, if the sandwich gives each test one of its own.
    fn reference(&self, sandwich: &dyn Sandwich) -> Result<Option<JointReference>> {
        let Some(source) = sandwich.satterthwaite() else { return Ok(None) };
        if self.restrictions() > MOST_OVERALL_RESTRICTIONS {
            return Ok(Some(JointReference::UNDEFINED));
        }
        let rank = self.q.ncols();
        let directions = self.beyond_constant(&identity(rank, rank)?)?.transpose();
        JointReference::hotelling(&source, directions.all()).map(Some)
    }
}
