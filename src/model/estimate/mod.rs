//! A model's coefficients, from its summary and, where they are at hand, its rows. This file
//! describes each problem to [`plan`], and sends it down the route that comes back.

mod bounded;
mod exact;
mod fitter;
mod lasso;
mod least_squares;
mod quantile;
mod ridge;
mod smoothing;

pub use fitter::{Estimate, Fitter};
use lasso::Lassos;

use crate::error::{Error, Result};
use crate::factor::triangle::Triangle;
use crate::interrupt;
use crate::matrix::Columns;
use crate::model::{Loss, Objective, uneven};
use crate::scalar::sum_of_squares;
use crate::solve::Penalty;
use crate::solve::inverse::Inverse;
use crate::solve::penalty::path::RidgePath;
use crate::solve::plan::{self, Problem, Route};
use crate::solve::routes::triangle::solve_reduced;

/// The objective as a sum, with a penalty on each plain column that is final. Also returns the
/// degrees of freedom of each column, if the model is smooth.
pub fn resolve(fitter: &Fitter<'_>, objective: &Objective) -> Result<(Objective, Vec<f64>)> {
    let objective = standardized(fitter, objective.summed(fitter.summary.weight)?)?;
    if !fitter.layout.is_smooth() {
        return Ok((objective, Vec::new()));
    }
    let found = smoothing::choose(fitter, &objective.l2)?;
    Ok((Objective { l2: found.l2, ..objective }, found.column_edf))
}

/// The same objective, with its penalties on the columns in their own units.
pub fn standardized(fitter: &Fitter<'_>, mut objective: Objective) -> Result<Objective> {
    if std::mem::take(&mut objective.is_standardized) && !objective.is_plain() {
        let deviations = fitter.summary.deviations(fitter.layout)?;
        let scaled = |penalty: &Penalty, power: i32| {
            let each = penalty.diagonal().iter().zip(&deviations);
            Penalty::new(
                "the standardised penalty",
                each.map(|(weight, own)| weight * own.powi(power)).collect(),
            )
        };
        (objective.l2, objective.l1) = (scaled(&objective.l2, 2)?, scaled(&objective.l1, 1)?);
    }
    Ok(objective)
}

/// The whole estimate, for an objective that is [resolved](resolve).
pub fn estimate(fitter: &Fitter<'_>, objective: &Objective) -> Result<Estimate> {
    let mut solver = Solver { fitter, lassos: None, path: None };
    let mut found = solver.solve(objective)?;
    if let Some(Lassos { plain, .. }) = &solver.lassos {
        // Columns with a ridge penalty are independent of all others.
        let bare: Vec<usize> =
            (0..plain.unknowns()).filter(|&j| objective.l2.of(j) == 0.0).collect();
        found.rank = plain.unknowns() - bare.len() + lasso::rank_of(fitter, plain, &bare)?;
        let on_domains = fitter.summary.targets_on_domains(fitter.layout, &found.domains)?;
        found.residual_norm = on_domains.residual_norms(found.internal.all())?;
    }
    exact::settle(fitter, objective, &mut found)?;
    Ok(found)
}

/// Calls `visit` with the position of each objective and its coefficients, which may come without a
/// rank or residuals. Ridges share one SVD, and lassos run from the sparsest, each starting the next.
pub fn each_solution(
    fitter: &Fitter<'_>,
    objectives: &[Objective],
    mut visit: impl FnMut(usize, &Estimate) -> Result<()>,
) -> Result<()> {
    let mut solver = Solver { fitter, lassos: None, path: ridge_path(fitter, objectives, false)? };
    let largest = |penalty: &Penalty| penalty.diagonal().iter().copied().fold(0.0, f64::max);
    let mut order = Vec::from_iter(
        objectives.iter().map(|each| (largest(&each.l2), -largest(&each.l1))).zip(0..),
    );
    order.sort_by(|a, b| a.partial_cmp(b).expect("penalties are finite"));
    for (_, step) in order {
        let (objective, _) = resolve(fitter, &objectives[step])?;
        uneven::check(&objective, None, &fitter.summary)?;
        let mut found = solver.solve(&objective)?;
        if !found.residual_norm.is_empty() {
            exact::settle(fitter, &objective, &mut found)?;
        }
        visit(step, &found)?;
        interrupt::poll()?;
    }
    Ok(())
}

/// The weight of a ridge that is the same for all columns, if that is all the objective has.
pub fn uniform_ridge(fitter: &Fitter<'_>, objective: &Objective) -> Option<f64> {
    let factor = if objective.is_averaged { fitter.summary.weight } else { 1.0 };
    let is_ridge = objective.is_ridge() && !objective.is_standardized && !fitter.layout.is_smooth();
    objective.l2.uniform(fitter.layout.free).filter(|_| is_ridge).map(|l2| l2 * factor)
}

/// The path through all the [`uniform_ridge`]s among `objectives`, if that is their route.
pub fn ridge_path(
    fitter: &Fitter<'_>,
    objectives: &[Objective],
    needs_leverage: bool,
) -> Result<Option<RidgePath>> {
    let ridges = Vec::from_iter(objectives.iter().filter_map(|each| uniform_ridge(fitter, each)));
    let Some(least) = ridges.iter().copied().reduce(f64::min) else { return Ok(None) };
    if plan::plan(&Problem { ridges: ridges.len(), needs_leverage, ..ridge_problem(fitter)? })
        != Route::RidgePath
    {
        return Ok(None);
    }
    RidgePath::new(&fitter.plain()?, fitter.layout.free, least)
}

fn problem(fitter: &Fitter<'_>) -> Problem {
    let (rows, targets) = (fitter.summary.rows, fitter.summary.targets.len());
    let is_graded = fitter.summary.triangle.graded.is_some();
    Problem { rows, columns: fitter.layout.columns(), targets, is_graded, ..Problem::default() }
}

fn ridge_problem(fitter: &Fitter<'_>) -> Result<Problem> {
    Ok(Problem {
        has_l2: true,
        is_beyond_double: fitter.has_dependent_powers()?,
        ..problem(fitter)
    })
}

/// What the objectives of one summary share.
struct Solver<'a> {
    fitter: &'a Fitter<'a>,
    lassos: Option<Lassos<'a>>,
    path: Option<RidgePath>,
}

impl Solver<'_> {
    fn solve(&mut self, objective: &Objective) -> Result<Estimate> {
        let (fitter, l1, l2) = (self.fitter, objective.l1.diagonal(), &objective.l2);
        if let Loss::Quantile(quantile) = objective.loss {
            let problem = Problem { is_quantile: true, ..problem(fitter) };
            return plan::follow(&problem, |route| {
                (route == Route::Simplex).then(|| quantile::solve(fitter, quantile, l1)).transpose()
            });
        }
        if !l1.is_empty() {
            let is_positive = objective.bounds.is_some();
            if objective.bounds.as_ref().is_some_and(|own| !own.are_signs(fitter.layout.free)) {
                return Err(Error::Invalid(
                    "with l1, the only bounds that can be set are (0, None)".into(),
                ));
            }
            let lassos = self.lassos.take().map_or_else(|| Lassos::new(fitter), Ok)?;
            let (is_beyond_double, is_graded) = (lassos.is_beyond_double(l1)?, lassos.is_graded);
            let lassos = self.lassos.insert(lassos);
            let problem = Problem { has_l1: true, is_beyond_double, is_graded, ..problem(fitter) };
            return plan::follow(&problem, |route| match route {
                Route::Extended => lassos.extended(l1, l2.diagonal(), is_positive).map(Some),
                Route::ActiveSet => lassos.by_active_set(l1, l2.diagonal(), is_positive).map(Some),
                _ => Ok(None),
            });
        }
        if let Some((path, l2)) = self.path.as_ref().zip(uniform_ridge(fitter, objective)) {
            plan::note(&Route::RidgePath);
            return Ok(Estimate::on_plain_columns(path.solve(l2)?, Vec::new(), 0));
        }
        let problem = if l2.is_some() { ridge_problem(fitter)? } else { problem(fitter) };
        let free = plan::follow(&problem, |route| match route {
            Route::Extended => ridge::extended(fitter, l2),
            Route::RidgeDual | Route::RidgeRows => ridge::solve(fitter, route, l2),
            Route::Triangle => least_squares::solve(fitter).map(Some),
            _ => Ok(None),
        })?;
        match &objective.bounds {
            Some(bounds) => bounded::solve(fitter, l2, bounds, free),
            None => Ok(free),
        }
    }
}

/// The degrees of freedom that each target's fit uses: the trace of its hat matrix. Under `l1` or bounds
/// that is of the fit on the columns in use (Zou, Hastie and Tibshirani).
pub fn effective_df(
    fitter: &Fitter<'_>,
    objective: &Objective,
    estimate: &Estimate,
) -> Result<Vec<f64>> {
    let trace = |triangle: &Triangle<f64>, inverse: &Inverse<'_, f64>| {
        let q = inverse.image(triangle.r())?;
        Ok(sum_of_squares(q.as_slice()).min(triangle.data.nrows() as f64))
    };
    let (Objective { l1, l2, bounds, .. }, (n, k)) = (objective, estimate.coef.shape());
    if !l1.is_some() && bounds.is_none() {
        let of_ridge = estimate.factors.as_ref().filter(|_| l2.is_some());
        return Ok(vec![
            of_ridge
                .map_or(Ok(estimate.rank as f64), |(r, inverse)| trace(r, inverse))?;
            k
        ]);
    }
    let plain = fitter.plain()?;
    let of_target = |target: usize| {
        let is_used = |&j: &usize| {
            let own = estimate.coef[(j, target)];
            (l1.of(j) == 0.0 || own != 0.0)
                && bounds
                    .as_ref()
                    .is_none_or(|bounds| own != bounds.lower[j] && own != bounds.upper[j])
        };
        let used = Vec::from_iter((0..n).filter(is_used));
        if !l2.is_some() {
            // Columns are in use only if they are independent, unless they have no penalty.
            let is_simple = estimate.rank == n;
            return Ok(
                if is_simple { used.len() } else { lasso::rank_of(fitter, &plain, &used)? } as f64
            );
        }
        let (mut part, l2) = (
            plain.select(&used, &[])?,
            Penalty::new("l2", used.iter().map(|&j| l2.of(j)).collect())?,
        );
        let inverse = plan::follow(
            &Problem { columns: used.len(), has_l2: l2.is_some(), ..problem(fitter) },
            |route| {
                solve_reduced(route, (&mut part, None), &l2, &fitter.options(), |_, inverse| {
                    inverse.into_owned()
                })
            },
        )?;
        trace(&part, &inverse)
    };
    (0..k).map(|target| interrupt::poll().and_then(|()| of_target(target))).collect()
}
