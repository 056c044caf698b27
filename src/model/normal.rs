//! The fits that come from the [normal equations](crate::solve::dense::normal): of hundreds of columns,
//! and of thousands of targets.

use crate::design::{Design, Domain, Layout, Rows, Strided};
use crate::error::{Error, Result};
use crate::matrix::{Matrix, tabulate};
use crate::model::data::Data;
use crate::model::infer::statistics::Observations;
use crate::model::summary::Variation;
use crate::model::weights::{WeightSums, weight_sums};
use crate::model::{CovarianceKind, Group, Reductions, Root, Spec, Statistics, Uncertainty};
use crate::parallel;
use crate::scalar::NOISE_FLOOR;
use crate::solve::TOLERANCE;
use crate::solve::dense::normal::{
    Goal, NormalFactor, NormalProblem, NormalSolutions, RSS_TOLERANCE, TargetFit, by_operator,
    by_refinement,
};
use crate::solve::plan::Route;

/// The bound on the error of a solution operator's products is some ten times the error itself, and is
/// allowed to be this large.
const OPERATOR_TOLERANCE: f64 = 10.0 * TOLERANCE;

/// The targets that a route has fitted, and those that it leaves to the triangle.
pub struct PartialFit {
    pub group: Group,
    pub left_over: Vec<usize>,
}

impl From<Group> for PartialFit {
    fn from(group: Group) -> Self {
        Self { group, left_over: Vec::new() }
    }
}

/// Fits rows that are all observations by [`Route::Operator`] or [`Route::Normal`], unless that declines.
pub fn fit(
    route: Route,
    spec: &Spec,
    reductions: &Reductions,
    data: &Data<'_>,
) -> Result<Option<PartialFit>> {
    let layout = &*spec.layout;
    let is_plain = spec.objective.is_plain();
    let needs_scores = is_plain && spec.covariance.is_some_and(CovarianceKind::is_sandwich);
    let suits_route = if route == Route::Operator { data.y.is_array() } else { layout.is_linear() };
    if needs_scores || !suits_route || layout.is_smooth() {
        return Ok(None);
    }
    let noise = layout.noise(&[], &data.x.type_precisions(), Some(&data.x))?;
    if noise.iter().any(|noise| noise.absolute > NOISE_FLOOR) {
        return Ok(None);
    }
    // The columns of a basis are made once, and take no more room than the operator does.
    let (basis, columns_of_basis);
    let mut columns: &dyn Rows<f64> = &data.x;
    if !layout.is_linear() {
        basis = match (Design { layout, domains: &[], x: &data.x }).to_matrix() {
            Err(Error::NotFinite { .. }) => return Ok(None),
            outcome => outcome?,
        };
        columns_of_basis = Strided::from(basis.columns_range(layout.intercepts..));
        columns = &columns_of_basis;
    }
    let problem = NormalProblem {
        a: columns,
        b: &data.y,
        weights: data.weights()?,
        has_intercept: layout.intercepts > 0,
        l2: spec.objective.l2.diagonal().get(layout.intercepts..).unwrap_or_default(),
        precision: noise.iter().map(|noise| noise.relative).fold(0.0, f64::max),
    };
    let in_double = if route == Route::Operator { OPERATOR_TOLERANCE } else { TOLERANCE };
    let is_single = spec.has_single_results && spec.covariance.is_none();
    let goal = Goal {
        tolerance: if is_single { Goal::SINGLE_TOLERANCE } else { in_double },
        rss_tolerance: spec.covariance.map(|_| RSS_TOLERANCE),
        keeps_factor: spec.covariance.is_some() || spec.has_spectrum,
    };
    let solved = if route == Route::Operator {
        by_operator(problem, goal)?
    } else {
        by_refinement(problem, goal)?
    };
    let Some((factor, NormalSolutions { x: mut coef, mut fits })) = solved else { return Ok(None) };
    let has_constant = layout.intercepts > 0 || factor.constant_column().is_some();
    if spec.covariance.is_some() && !has_constant && !factor.misses_constant()? {
        return Ok(None);
    }

    let weights = match &data.weights {
        Some(weights) => weight_sums(weights)?,
        None => WeightSums { weight: data.rows() as f64, log_weight: 0.0 },
    };
    // The triangle finds out whether a fit that is nearly exact is exact, and then rounds it.
    let is_settled = |fit: &TargetFit| {
        let rounding = NOISE_FLOOR * (fit.variation + fit.mean.abs() * weights.weight.sqrt());
        let is_constant = fit.variation == 0.0 && layout.intercepts > 0;
        fit.is_solved()
            && (spec.covariance.is_none() || fit.residual_norm > rounding || is_constant)
    };
    let mut targets = data.targets.clone();
    let mut left_over = Vec::new();
    if !fits.iter().all(is_settled) {
        let (kept, others): (Vec<usize>, Vec<usize>) =
            (0..fits.len()).partition(|&place| is_settled(&fits[place]));
        if kept.is_empty() {
            return Ok(None);
        }
        left_over = others.into_iter().map(|place| data.targets[place]).collect();
        targets = kept.iter().map(|&place| data.targets[place]).collect();
        // The columns that are kept move to the front in place, since there may be very many.
        let height = coef.nrows();
        let mut entries: Vec<f64> = coef.data.into();
        for (i, &place) in kept.iter().enumerate() {
            entries.copy_within(place * height..(place + 1) * height, i * height);
        }
        entries.truncate(kept.len() * height);
        coef = Matrix::from_vec(height, kept.len(), entries);
        fits.retain(is_settled);
    }

    let n = layout.columns();
    let mut group = Group {
        targets,
        rows: data.rows(),
        rank: n,
        coef,
        statistics: vec![Statistics::UNKNOWN; fits.len()],
        spreads: vec![f64::NAN; n],
        ..Group::default()
    };
    if layout.is_linear() && layout.takes_domains() {
        group.domains = factor.shifts.iter().map(|&shift| Domain::point(shift)).collect();
        group.leading_coef_on_domains = tabulate(1, fits.len(), |_, i| fits[i].centre)?;
    }
    if let Some(kind) = spec.covariance {
        let rows = FittedRows { count: data.rows(), weights, has_constant };
        rows.find_statistics(&fits, factor.effective_df()?, is_plain, &mut group.statistics)?;
        if is_plain {
            group.uncertainty = Some(uncertainty_of(layout, &factor, kind, &mut group)?);
            group.spreads = factor.column_norms();
        }
    }
    if spec.has_spectrum && is_plain {
        reductions.normal_factor.get_or_init(|| factor);
    }
    Ok(Some(PartialFit { group, left_over }))
}

/// What the statistics of all targets share.
struct FittedRows {
    count: usize,
    weights: WeightSums,
    /// Whether the columns span a constant.
    has_constant: bool,
}

impl FittedRows {
    /// Fills in the `statistics` of `fits` that use `edf` degrees of freedom.
    fn find_statistics(
        &self,
        fits: &[TargetFit],
        edf: f64,
        is_plain: bool,
        statistics: &mut [Statistics],
    ) -> Result<()> {
        /// The targets of one task.
        const TARGETS_PER_TASK: usize = 2048;
        let norm_of_ones = self.weights.weight.sqrt();
        let tasks = statistics.chunks_mut(TARGETS_PER_TASK).zip(fits.chunks(TARGETS_PER_TASK));
        parallel::for_each(tasks, 1e3 * fits.len() as f64, |(statistics, fits)| {
            for (statistics, fit) in statistics.iter_mut().zip(fits) {
                let target_norm = fit.variation.hypot(fit.mean * norm_of_ones);
                let total = if self.has_constant { fit.variation } else { target_norm };
                let explained = (total - fit.residual_norm).max(0.0).sqrt()
                    * (total + fit.residual_norm).sqrt();
                let observed = Observations {
                    rows: self.count,
                    absorbed: 0,
                    log_weight: self.weights.log_weight,
                    has_constant: self.has_constant,
                    target_norm,
                    variation: Variation { explained, total },
                };
                *statistics = Statistics::new(observed, fit.residual_norm, edf, is_plain);
            }
            Ok(())
        })
    }
}

/// The classical covariance of a group, or that of known errors. All its targets share one root.
fn uncertainty_of(
    layout: &Layout,
    factor: &NormalFactor,
    kind: CovarianceKind,
    group: &mut Group,
) -> Result<Uncertainty> {
    let shifted_root = factor.root()?;
    let mut plain_root = shifted_root.clone();
    if layout.intercepts > 0 {
        let shifts = Matrix::from_row_slice(1, factor.shifts.len(), &factor.shifts);
        let of_intercept = shifted_root.row(0) - shifts * shifted_root.rows_range(1..);
        plain_root.set_row(0, &of_intercept.row(0));
    }
    let plain_root = Root::from(plain_root);
    let mut uncertainty = Uncertainty {
        unit_stderr: plain_root.stderr()?,
        roots: vec![if group.domains.is_empty() { plain_root } else { shifted_root.into() }],
        scales: group.statistics.iter().map(|statistics| statistics.sigma).collect(),
        df: group.statistics[0].df_resid,
        ..Uncertainty::default()
    };
    if kind == CovarianceKind::Known {
        uncertainty.take_errors_as_known(&mut group.statistics);
    }
    Ok(uncertainty)
}
