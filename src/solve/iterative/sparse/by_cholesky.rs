//! The route that is preconditioned by a sparse Cholesky factor of the normal matrix.
//!
//! The first factor [grounds](super::cholesky) the unknowns that seem to depend on others, which
//! counts the dimension of the null space. That is enough if no connected component has more than
//! one. Otherwise, or if the probe contradicts the count, the matrix is factored again with a shift of
//! its diagonal.

use super::cholesky::{Cholesky, FACTOR_ROUNDING_SHIFT};
use super::null_basis::{NullBasis, UnknownComponents};
use super::problem::{
    Lane, LaneSolution, ProbedSolutions, SparseProblem, SparseSolution, VANISHED_PROBE,
};
use super::shortest::{NULL_SPACE_SHIFT, NullSpaceFilter, least_weight, restrict_to_null_space};
use super::solver::{Preconditioner, RefiningSolver};
use crate::error::Result;
use crate::scalar::{largest_part, norm};

/// The results of a grounded factor that the probe has confirmed.
struct GroundedSolutions {
    solutions: Vec<LaneSolution>,
    /// The dimension of the null space, without the columns of zeros.
    nullity: usize,
    /// A random null vector, if the nullity is not zero.
    null_vector: Option<Vec<f64>>,
}

/// Solves with the analysed `factor`, or declines.
pub fn solve(problem: &SparseProblem<'_>, mut factor: Cholesky) -> Result<Option<SparseSolution>> {
    let mut known_nullity = None;
    if let Some(GroundedSolutions { mut solutions, nullity, null_vector }) =
        solve_grounded(problem, &mut factor)?
    {
        let Some(null_vector) = null_vector else {
            return problem.finish(solutions, Some(0)).map(Some);
        };
        if problem.normal.is_dual {
            return Ok(None);
        }
        known_nullity = Some(nullity);
        let components = UnknownComponents::of(&problem.normal)?;
        let metric = restrict_to_null_space(problem.metric(), &null_vector);
        let mut basis = NullBasis::new(&components, &metric);
        basis.extend(null_vector.clone(), 0.0);
        if basis.dimension == nullity {
            solutions.iter_mut().for_each(|solution| basis.project_off(&mut solution.y));
            return problem.finish(solutions, known_nullity).map(Some);
        }
        let cond = problem.stretches.ratio();
        if let Some(shortest) = minimum_norm(problem, &mut factor, &null_vector, cond)? {
            return problem.finish(shortest, known_nullity).map(Some);
        }
    }
    for shift in [NULL_SPACE_SHIFT, FACTOR_ROUNDING_SHIFT] {
        if factor.factor_shifted(&vec![shift; problem.probe.len()])?
            && let Some(probed) = problem.solve_with_probe(&preconditioned(problem, &factor))?
        {
            let ProbedSolutions { solutions, probe_remainder } = probed;
            let Some(remainder) = probe_remainder else {
                return problem.finish(solutions, Some(0)).map(Some);
            };
            if problem.is_null(&remainder) && !problem.normal.is_dual {
                let Some(shortest) = minimum_norm(problem, &mut factor, &remainder, f64::INFINITY)?
                else {
                    return Ok(None);
                };
                return problem.finish(shortest, known_nullity).map(Some);
            }
        }
    }
    Ok(None)
}

/// Returns the solver that `factor` preconditions.
fn preconditioned<'a>(problem: &'a SparseProblem<'_>, factor: &'a Cholesky) -> RefiningSolver<'a> {
    problem.solver(Preconditioner::Factor(factor))
}

/// Solves with the unknowns of tiny pivots grounded. Returns `None` unless the probe confirms that
/// those unknowns account for the null space.
fn solve_grounded(
    problem: &SparseProblem<'_>,
    factor: &mut Cholesky,
) -> Result<Option<GroundedSolutions>> {
    if !factor.factor_grounded()? {
        return Ok(None);
    }
    // The probe's grounded part grows into a null vector. Its free part vanishes if the other
    // unknowns are independent.
    let mut free_part = problem.probe.clone();
    let mut grounded_part = vec![0.0; problem.probe.len()];
    for &j in &factor.grounded {
        grounded_part[j] = std::mem::take(&mut free_part[j]);
    }
    let nullity = grounded_part.iter().filter(|&&entry| entry != 0.0).count();
    let grounded_probe = if nullity > 0 { Some(Lane::Probe(&grounded_part)) } else { None };
    let lanes =
        Vec::from_iter(problem.targets().chain([Lane::Probe(&free_part)]).chain(grounded_probe));
    let Some(mut solutions) = problem.solve_lanes(&preconditioned(problem, factor), &lanes)? else {
        return Ok(None);
    };
    let mut remainders =
        solutions.split_off(problem.targets().len()).into_iter().map(|probe| probe.y);
    let has_vanished =
        remainders.next().is_some_and(|y| norm(&y) <= VANISHED_PROBE * norm(&free_part));
    let null_vector = remainders.next();
    if has_vanished && null_vector.as_ref().is_none_or(|y| problem.is_null(y)) {
        Ok(Some(GroundedSolutions { solutions, nullity, null_vector }))
    } else {
        Ok(None)
    }
}

/// Computes the targets' minimum-norm solutions for a null space of any dimension, given a random
/// vector in it. `cond` estimates the condition number outside the null space, and may be infinite.
fn minimum_norm(
    problem: &SparseProblem<'_>,
    factor: &mut Cholesky,
    null_vector: &[f64],
    cond: f64,
) -> Result<Option<Vec<LaneSolution>>> {
    let mut shifts = restrict_to_null_space(problem.metric(), null_vector);
    let least = least_weight(&shifts);
    // The filter errs by the factor's rounding over the least shift, and by the largest shift over the
    // least eigenvalue. This shift makes the two alike.
    let balanced = (NULL_SPACE_SHIFT * least / largest_part(&shifts)).sqrt() / cond;
    let least_shift = NULL_SPACE_SHIFT.max(balanced.min(NULL_SPACE_SHIFT.sqrt()) / 16.0);
    shifts.iter_mut().for_each(|shift| *shift *= least_shift / least);
    if !factor.factor_shifted(&shifts)? {
        return Ok(None);
    }
    problem.stretches.reset();
    let filter = Some(NullSpaceFilter { normal: &problem.normal, factor, shifts: &shifts });
    let lanes = Vec::from_iter(problem.targets());
    problem.solve_lanes(&RefiningSolver { filter, ..preconditioned(problem, factor) }, &lanes)
}
