//! Estimates a model's coefficients from its summary and, where they are at hand, its rows. This
//! file describes each problem to [`plan`], and calls the solver that the planner chooses.

mod bounded;
mod degrees_of_freedom;
mod errors_in_x;
mod exact;
mod fitter;
mod lasso;
mod least_squares;
mod quantile;
mod ridge;
mod robust;
mod smoothing;

pub use degrees_of_freedom::{effective_df, ridge_df};
pub use fitter::{Estimate, Fitter, LossDetails, Neighbours};
use lasso::Lassos;
use smoothing::Smoothing;

use crate::error::{Error, Result};
use crate::interrupt;
use crate::matrix::Columns;
use crate::model::uneven;
use crate::solve::penalty::path::RidgePath;
use crate::solve::plan::{self, Conditioning, Problem, Solver, Wanted};
use crate::solve::{Loss, Objective, Penalty, dispatch};

/// Rewrites an objective as a sum of losses with a final penalty on each plain column, so that
/// nothing is left to be averaged, standardised or chosen. For a smooth model it also returns the
/// degrees of freedom of each column.
pub fn resolve<'a>(
    fitter: &Fitter<'_>,
    objective: &Objective<'a>,
) -> Result<(Objective<'a>, Vec<f64>)> {
    let objective = standardized(fitter, objective.summed(fitter.summary.weight)?)?;
    if !fitter.layout.is_smooth() {
        return Ok((objective, Vec::new()));
    }
    let Smoothing { l2, column_edf } = smoothing::choose(fitter, &objective.l2)?;
    Ok((Objective { l2, ..objective }, column_edf))
}

/// Converts penalties on standardised columns, if the objective has those, to penalties on the
/// columns in the user's units.
pub fn standardized<'a>(
    fitter: &Fitter<'_>,
    mut objective: Objective<'a>,
) -> Result<Objective<'a>> {
    if std::mem::take(&mut objective.is_standardized) && !objective.is_plain() {
        let deviations = fitter.summary.deviations(fitter.layout)?;
        let scaled = |penalty: &Penalty, power: i32| {
            let pairs = penalty.diagonal().iter().zip(&deviations);
            Penalty::new(
                "the standardised penalty",
                pairs.map(|(weight, deviation)| weight * deviation.powi(power)).collect(),
            )
        };
        objective.l2 = scaled(&objective.l2, 2)?;
        objective.l1 = scaled(&objective.l1, 1)?;
    }
    Ok(objective)
}

/// Minimises a [resolved](resolve) objective, and returns the estimate with its rank and its
/// residual norms.
pub fn estimate(fitter: &Fitter<'_>, objective: &Objective<'_>) -> Result<Estimate> {
    estimate_by(Estimator::new(fitter, &[], Wanted::Statistics), objective)
}

/// Returns the [`estimate`], with all that its covariance will need.
pub fn estimate_for_covariance(fitter: &Fitter<'_>, objective: &Objective<'_>) -> Result<Estimate> {
    let estimator = Estimator::new(fitter, &[], Wanted::Statistics);
    estimate_by(Estimator { wants_covariance: true, ..estimator }, objective)
}

/// Solves one objective, finds the rank and the residuals if a lasso has left them out, and rounds
/// the exact fits.
fn estimate_by(mut estimator: Estimator<'_>, objective: &Objective<'_>) -> Result<Estimate> {
    let fitter = estimator.fitter;
    let mut solution = estimator.solve(objective)?;
    if let Some(Lassos { plain, .. }) = &estimator.lassos {
        // Columns with a ridge penalty are independent of all others.
        let without_ridge: Vec<usize> =
            (0..plain.unknowns()).filter(|&j| objective.l2.of(j) == 0.0).collect();
        solution.rank =
            plain.unknowns() - without_ridge.len() + lasso::rank_of(fitter, plain, &without_ridge)?;
        let on_domains = fitter.summary.targets_on_domains(fitter.layout, &solution.domains)?;
        solution.residual_norm = on_domains.residual_norms(solution.coef_on_domains.all())?;
    }
    exact::round_exact_fits(fitter, objective, &mut solution)?;
    Ok(solution)
}

/// Calls `visit` with the position of each objective and its estimate, which may come without a
/// rank or residuals. Ridges share one SVD. Lassos are solved from the sparsest on, each with a
/// warm start from the one before.
pub fn each_solution(
    fitter: &Fitter<'_>,
    objectives: &[Objective<'_>],
    mut visit: impl FnMut(usize, &Estimate) -> Result<()>,
) -> Result<()> {
    let mut estimator = Estimator::new(fitter, objectives, Wanted::Coefficients);
    let largest = |penalty: &Penalty| penalty.diagonal().iter().copied().fold(0.0, f64::max);
    let sort_key = |objective: &Objective<'_>| (largest(&objective.l2), -largest(&objective.l1));
    let mut order = Vec::from_iter(objectives.iter().map(sort_key).zip(0..));
    order.sort_by(|a, b| a.partial_cmp(b).expect("penalties are finite"));
    for (_, step) in order {
        let (objective, _) = resolve(fitter, &objectives[step])?;
        uneven::check(&objective, None, &fitter.summary)?;
        let mut solution = estimator.solve(&objective)?;
        if !solution.residual_norm.is_empty() {
            exact::round_exact_fits(fitter, &objective, &mut solution)?;
        }
        visit(step, &solution)?;
        interrupt::poll()?;
    }
    Ok(())
}

/// Returns the weight of the ridge for a sum of squares, if the objective has no other penalty and
/// that weight is the same for all slopes.
pub fn uniform_ridge(fitter: &Fitter<'_>, objective: &Objective<'_>) -> Option<f64> {
    let is_ridge = objective.is_ridge() && !objective.is_standardized && !fitter.layout.is_smooth();
    if !is_ridge {
        return None;
    }
    let factor = if objective.is_averaged { fitter.summary.weight } else { 1.0 };
    objective.l2.uniform(fitter.layout.intercepts).map(|l2| l2 * factor)
}

/// Solves objectives on one summary, and keeps what they can share.
pub struct Estimator<'a> {
    fitter: &'a Fitter<'a>,
    wanted: Wanted,
    /// Whether a quantile's neighbours are fitted too, as its covariance needs.
    wants_covariance: bool,
    /// The weights of the [`uniform_ridge`]s among the objectives that will be solved.
    ridges: Vec<f64>,
    /// The SVD for the uniform ridges. It is `None` until it has been tried, and `Some(None)` if it
    /// declined.
    ridge_path: Option<Option<RidgePath>>,
    lassos: Option<Lassos<'a>>,
}

impl<'a> Estimator<'a> {
    /// Prepares to solve on the fitter's summary. `objectives` lists those that will be solved, if
    /// they are several.
    pub fn new(fitter: &'a Fitter<'a>, objectives: &[Objective<'_>], wanted: Wanted) -> Self {
        let ridges =
            objectives.iter().filter_map(|objective| uniform_ridge(fitter, objective)).collect();
        Self { fitter, wanted, wants_covariance: false, ridges, ridge_path: None, lassos: None }
    }

    /// Prepares to find the coefficients of uniform ridges with these weights.
    pub fn for_ridges(fitter: &'a Fitter<'a>, weights: &[f64]) -> Self {
        Self { ridges: weights.to_vec(), ..Self::new(fitter, &[], Wanted::Coefficients) }
    }

    fn problem<'b>(&self, objective: &'b Objective<'b>) -> Problem<'b> {
        let problem = Problem::new(self.fitter.shape(), objective, self.wanted);
        Problem { path_length: self.ridges.len(), ..problem }
    }

    fn lassos(&mut self) -> Result<&mut Lassos<'a>> {
        let lassos = match self.lassos.take() {
            Some(lassos) => lassos,
            None => Lassos::new(self.fitter)?,
        };
        Ok(self.lassos.insert(lassos))
    }

    /// Measures the conditioning that the planner needs to choose a solver for `objective`.
    fn conditioning(&mut self, objective: &Objective<'_>) -> Result<Conditioning> {
        if objective.loss == Loss::Squared && objective.l1.is_some() {
            let lassos = self.lassos()?;
            let is_beyond_double = lassos.is_beyond_double(objective.l1.diagonal())?;
            return Ok(Conditioning { is_beyond_double, is_graded: lassos.is_graded });
        }
        Ok(Conditioning {
            is_beyond_double: objective.l2.is_some() && self.fitter.has_dependent_powers()?,
            is_graded: self.fitter.summary.triangle.graded.is_some(),
        })
    }

    /// Makes the SVD for all the uniform ridges, unless that has been tried.
    fn try_ridge_path(&mut self) -> Result<Option<&RidgePath>> {
        if self.ridge_path.is_none() {
            let least = self.ridges.iter().copied().fold(f64::INFINITY, f64::min);
            self.ridge_path =
                Some(RidgePath::new(&self.fitter.plain()?, self.fitter.layout.intercepts, least)?);
        }
        Ok(self.ridge_path.as_ref().and_then(Option::as_ref))
    }

    /// Returns the SVD for all the uniform ridges, of which `ridge` is one, if the planner chooses
    /// that solver and it does not decline.
    pub fn into_ridge_path(mut self, ridge: &Objective<'_>) -> Result<Option<RidgePath>> {
        let problem = self.problem(ridge);
        dispatch::try_each(plan::solvers(&problem, self.conditioning(ridge)?), |solver| {
            if solver != Solver::RidgePath {
                return Ok(None);
            }
            self.try_ridge_path()?;
            Ok(self.ridge_path.take().flatten())
        })
    }

    /// Minimises a resolved objective, by the first solver of the planner's that does not decline.
    fn solve(&mut self, objective: &Objective<'_>) -> Result<Estimate> {
        let fitter = self.fitter;
        let Objective { loss, l1, l2, constraints, .. } = objective;
        let is_positive = constraints.is_some();
        if l1.is_some()
            && constraints
                .as_ref()
                .is_some_and(|bounds| !bounds.are_signs(fitter.layout.intercepts))
        {
            return Err(Error::Invalid(
                "with l1, the only bounds that can be set are (0, None)".into(),
            ));
        }
        let problem = self.problem(objective);
        let solvers = plan::solvers(&problem, self.conditioning(objective)?);
        dispatch::follow(solvers, |solver| match solver {
            Solver::Constrained => {
                let bounds = constraints.as_ref().expect("the planner has seen constraints");
                let unbounded = Objective { constraints: None, ..objective.clone() };
                let unbounded =
                    Estimator::new(fitter, &[], Wanted::Statistics).solve(&unbounded)?;
                bounded::solve(fitter, l2, bounds, unbounded).map(Some)
            }
            Solver::Simplex => {
                let Loss::Quantile(quantile) = *loss else { return Ok(None) };
                quantile::solve(fitter, quantile, l1.diagonal(), self.wants_covariance).map(Some)
            }
            Solver::Reweighting => {
                let start =
                    estimate(fitter, &Objective { loss: Loss::Squared, ..objective.clone() })?;
                match *loss {
                    Loss::Robust(robust) => robust::solve(fitter, robust, l2, start).map(Some),
                    _ => errors_in_x::solve(fitter, start).map(Some),
                }
            }
            Solver::Extended if l1.is_some() => {
                self.lassos()?.extended(l1.diagonal(), l2.diagonal(), is_positive).map(Some)
            }
            Solver::Extended => ridge::extended(fitter, l2),
            Solver::ActiveSet => {
                self.lassos()?.by_active_set(l1.diagonal(), l2.diagonal(), is_positive).map(Some)
            }
            Solver::RidgePath => {
                let Some(l2) = uniform_ridge(fitter, objective) else { return Ok(None) };
                let Some(path) = self.try_ridge_path()? else { return Ok(None) };
                Ok(Some(Estimate::on_plain_columns(path.solve(|_| l2)?, Vec::new(), 0)))
            }
            Solver::RidgeDual | Solver::RidgeRows => ridge::solve(fitter, solver, l2),
            Solver::LeastSquares => least_squares::solve(fitter).map(Some),
        })
    }
}
