//! The route by conjugate gradients with a diagonal preconditioner.
//!
//! Two preconditioners serve. Under the inverse of the user's [metric](super::shortest), steps from
//! zero never enter a null space, so they end at the minimum-norm solution, as those of LSQR do.
//! Jacobi's, which scales the columns, often needs far fewer steps, but they end at just any best fit.
//!
//! So the metric is taken at once where scaling would gain nothing. Otherwise Jacobi's comes first.
//! If its probe shows a null space, the solutions are projected off a [basis](super::null_basis) of
//! that. If there is no small basis, the metric is taken after all.

use super::normal::NormalEquations;
use super::null_basis::{NullBasis, UnknownComponents, is_network};
use super::problem::{LaneSolution, ProbedSolutions, SparseProblem, SparseSolution};
use super::rounds::REDUCTION_PER_ROUND;
use super::shortest::{least_weight, restrict_to_null_space};
use super::solver::{Preconditioner, RefiningSolver};
use crate::error::Result;
use crate::scalar::{EPS, NOISE_FLOOR, largest_part, norm};

/// If the weights of the metric are within this ratio, scaling the columns would gain nothing.
const ALIKE_SPREAD: f64 = 4.0;
/// A ridge is faint if it is at most this share of every column's squared length.
const FAINT_RIDGE: f64 = 1e-6;
/// The factor by which the first round under an uneven metric reduces the residual. The rounding
/// errors of the long columns' gradient are multiplied by the steps that the short ones need, and
/// end in the null space. So the residual is replaced before those steps come.
const EARLY_REPLACEMENT: f64 = 1e-3;
/// The largest share of a solution that one rounding in each product may leave in the null space.
const MOST_NULL_SHARE: f64 = 1e-11;
/// That share when there is no other route left.
const LAST_RESORT_NULL_SHARE: f64 = 1e-6;

/// Solves, or declines. As the last resort it does not yield to a factorisation, and it accepts a
/// larger error below full rank.
pub fn solve(problem: &SparseProblem<'_>, is_last_resort: bool) -> Result<Option<SparseSolution>> {
    let metric = problem.metric();
    if !is_last_resort && !gains_by_scaling(problem, &metric)? {
        return solve_under_metric(problem, &metric, is_last_resort);
    }

    let solver = problem.solver(Preconditioner::Diagonal {
        factors: jacobi_preconditioner(&problem.normal),
        first_reduction: REDUCTION_PER_ROUND,
        may_yield: !is_last_resort,
    });
    let Some(probed) = problem.solve_with_probe(&solver)? else { return Ok(None) };
    let ProbedSolutions { mut solutions, probe_remainder } = probed;
    let Some(null_vector) = probe_remainder else {
        return problem.finish(solutions, Some(0)).map(Some);
    };
    if problem.normal.is_dual {
        return Ok(None);
    }

    let metric = restrict_to_null_space(metric, &null_vector);
    // An uneven metric magnifies the errors of a basis.
    let basis_error = NullBasis::ERROR * spread_of(&metric).sqrt();
    if basis_error <= MOST_NULL_SHARE {
        let components = UnknownComponents::of(&problem.normal)?;
        let basis = NullBasis::new(&components, &metric);
        if let Some(basis) = basis.completed(problem, &solver, null_vector)? {
            for solution in &mut solutions {
                solution.error += basis_error * norm(&solution.y);
                basis.project_off(&mut solution.y);
            }
            return problem.finish(solutions, Some(basis.dimension)).map(Some);
        }
    }
    solve_under_metric(problem, &metric, is_last_resort)
}

/// Whether Jacobi's preconditioner should come before that of the `metric`.
fn gains_by_scaling(problem: &SparseProblem<'_>, metric: &[f64]) -> Result<bool> {
    let NormalEquations { blocks, ridge, is_dual, .. } = &problem.normal;
    if *is_dual {
        return Ok(true);
    }
    let (rows, columns) = blocks[0].matrix.shape;
    let is_wide = rows < columns && blocks.len() == 1 && !problem.has_uneven_ridge;
    let is_faint = |(&l2, &weight): (&f64, &f64)| l2 <= FAINT_RIDGE || weight == 0.0;
    let has_faint_ridge = problem.has_uniform_ridge() && ridge.iter().zip(metric).all(is_faint);
    if is_wide || has_faint_ridge {
        // Under the metric, all the directions of a large null space have the same eigenvalue, which
        // costs conjugate gradients one step at most. Scaling would scatter those eigenvalues, so it
        // comes first only if the metric is too uneven to be accurate.
        return Ok(null_share_bound(spread_of(metric)) > MOST_NULL_SHARE);
    }
    // For a network, the first probe gives a whole basis of the null space, and so the rank.
    Ok(spread_of(metric) > ALIKE_SPREAD || is_network(&problem.normal)?)
}

/// Returns the reciprocal of each column's squared norm, once any intercept is projected out of it.
/// A column of which that leaves only noise gets zero.
fn jacobi_preconditioner(normal: &NormalEquations<'_>) -> Vec<f64> {
    let NormalEquations { diagonal, means, .. } = normal;
    let of_ones = diagonal.last().copied().unwrap_or(0.0);
    Vec::from_iter(diagonal.iter().enumerate().map(|(j, &square)| {
        let centred = square - means.get(j).map_or(0.0, |mean| mean * mean * of_ones);
        if centred > NOISE_FLOOR * square { centred.recip() } else { 0.0 }
    }))
}

/// Runs from zero with steps that have the minimum norm in the `metric`. An unknown that has no weight
/// there keeps Jacobi's preconditioner.
fn solve_under_metric(
    problem: &SparseProblem<'_>,
    metric: &[f64],
    is_last_resort: bool,
) -> Result<Option<SparseSolution>> {
    let mut factors = jacobi_preconditioner(&problem.normal);
    let least = least_weight(metric);
    for (factor, &weight) in factors.iter_mut().zip(metric) {
        if *factor > 0.0 && weight > 0.0 {
            *factor = least / weight;
        }
    }
    let spread = spread_of(metric);
    let solver = problem.solver(Preconditioner::Diagonal {
        factors,
        first_reduction: first_reduction(spread),
        may_yield: !is_last_resort,
    });

    // A uniform ridge makes the rank full, which a probe would take long to show. But only a probe
    // shows whether very uneven steps have missed a short column.
    let bound = null_share_bound(spread);
    let skips_probe = problem.has_uniform_ridge() && bound <= MOST_NULL_SHARE;
    let probed = if skips_probe {
        let solutions = problem.solve_lanes(&solver, &Vec::from_iter(problem.targets()))?;
        solutions.map(|solutions| ProbedSolutions { solutions, probe_remainder: None })
    } else {
        problem.solve_with_probe(&solver)?
    };
    let Some(ProbedSolutions { mut solutions, probe_remainder }) = probed else { return Ok(None) };
    let nullity = match probe_remainder {
        Some(remainder) if problem.is_null(&remainder) => None,
        Some(_) => return Ok(None),
        None if skips_probe => Some(0),
        None => return problem.finish(solutions, Some(0)).map(Some),
    };

    let most_share = if is_last_resort { LAST_RESORT_NULL_SHARE } else { MOST_NULL_SHARE };
    for solution in &mut solutions {
        let mut share = bound * growth_of_long_sums(problem);
        if bound > most_share {
            share = estimate_null_share(problem, &solver, solution)?;
            if share > most_share {
                return Ok(None);
            }
        }
        solution.error += share * problem.stretches.ratio() * norm(&solution.y);
    }
    problem.finish(solutions, nullity).map(Some)
}

/// Returns the ratio of the largest weight of a metric to the least that is not zero.
fn spread_of(metric: &[f64]) -> f64 {
    largest_part(metric) / least_weight(metric)
}

/// Returns the factor by which the first round reduces the residual, under a metric of this `spread`.
fn first_reduction(spread: f64) -> f64 {
    if spread * EARLY_REPLACEMENT > 1.0 { EARLY_REPLACEMENT } else { REDUCTION_PER_ROUND }
}

/// Bounds the share of a solution that rounding leaves in the null space, under a metric of this
/// `spread`. One term is from the first round, and the other from the later ones.
fn null_share_bound(spread: f64) -> f64 {
    EPS * (spread.min(EARLY_REPLACEMENT.recip()) + spread * first_reduction(spread))
}

/// Returns the factor by which summing a long column may exceed the single rounding that
/// [`null_share_bound`] allows for. Such errors grow as the root of the number of terms.
fn growth_of_long_sums(problem: &SparseProblem<'_>) -> f64 {
    const TERMS_PER_ROUNDING: f64 = 64.0;
    (problem.normal.blocks[0].matrix.rows() as f64 / TERMS_PER_ROUNDING).sqrt().max(1.0)
}

/// Estimates the share of a solution that is in the null space, from what is left of it when it is run
/// as a probe. The share is infinite if that run does not converge.
fn estimate_null_share(
    problem: &SparseProblem<'_>,
    solver: &RefiningSolver<'_>,
    solution: &LaneSolution,
) -> Result<f64> {
    /// A probe's rounding errors enter the null space too, and may cancel much of what it should
    /// show.
    const NULL_SHARE_MARGIN: f64 = 64.0;
    /// The solution is run at these multiples. As it stands it would repeat the roundings that made
    /// it, and cancel them all.
    const PROBE_MULTIPLES: [f64; 2] = [0.7, 0.9];
    let starts =
        PROBE_MULTIPLES.map(|multiple| Vec::from_iter(solution.y.iter().map(|y| y * multiple)));
    let Some(remainders) = problem.remainders_of(solver, &starts)? else {
        return Ok(f64::INFINITY);
    };
    let longer = norm(&remainders[0]).max(norm(&remainders[1]));
    Ok(NULL_SHARE_MARGIN * longer / norm(&solution.y).max(f64::MIN_POSITIVE))
}
