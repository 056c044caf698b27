//! The route by conjugate gradients with a diagonal preconditioner.
//!
//! The Jacobi preconditioner gives a least-squares solution. If the probe shows a null space, a few
//! more probes may give a [basis](super::null_basis) of it. Otherwise a second run, preconditioned
//! by the inverse of the user's [metric](super::shortest), finds the part of each solution that lies
//! in it. The minimum-norm solution is the rest. Where Jacobi's would gain nothing, one run from
//! zero under that metric does it all.

use super::normal::NormalEquations;
use super::null_basis::{NullBasis, UnknownComponents};
use super::problem::{
    Lane, LaneSolution, ProbedSolutions, SparseProblem, SparseSolution, VANISHED_PROBE,
    random_start,
};
use super::rounds::REDUCTION_PER_ROUND;
use super::shortest::{least_weight, restrict_to_null_space};
use super::solver::{Preconditioner, RefiningSolver};
use crate::error::Result;
use crate::random::Generator;
use crate::scalar::{EPS, NOISE_FLOOR, largest_part, norm, sum_of_squares};

/// Columns are alike if the weights of the metric are within this ratio.
const ALIKE_SPREAD: f64 = 4.0;
/// The factor by which the first round under an uneven metric reduces the residual. The rounding
/// errors of the long columns' gradient are multiplied by the steps that the short ones need, and
/// end in the null space. So the residual is replaced before those steps come.
const EARLY_REPLACEMENT: f64 = 1e-3;
/// The largest share of a solution that rounding may leave in the null space.
const MOST_NULL_SHARE: f64 = 1e-11;
/// That share when there is no other route left.
const LAST_RESORT_NULL_SHARE: f64 = 1e-6;

/// A ridge is faint if it is at most this share of every column's squared length.
const FAINT_RIDGE: f64 = 1e-6;
/// The most pairs of further probes that are run in search of a basis of the null space. They find
/// that of four factors beside an intercept.
const MOST_PROBE_PAIRS: usize = 2;
/// The relative error of the vectors of such a basis.
const NULL_BASIS_ERROR: f64 = 1e-14;

/// The preconditioner under which every step has the minimum norm in a metric.
struct MinimumNormSteps<'a> {
    preconditioner: Preconditioner<'a>,
    /// The ratio of the largest weight of the metric to the least.
    spread: f64,
    /// A bound on the share of a solution that rounding leaves in the null space.
    null_share: f64,
}

impl MinimumNormSteps<'_> {
    /// An unknown with no weight in `metric` keeps its entry of the Jacobi `factors`.
    fn new(mut factors: Vec<f64>, metric: &[f64], may_yield: bool) -> Self {
        let least = least_weight(metric);
        for (factor, &weight) in factors.iter_mut().zip(metric) {
            if *factor > 0.0 && weight > 0.0 {
                *factor = least / weight;
            }
        }
        let spread = largest_part(metric) / least;
        let is_uneven = spread * EARLY_REPLACEMENT > 1.0;
        let first_reduction = if is_uneven { EARLY_REPLACEMENT } else { REDUCTION_PER_ROUND };
        let growth = spread.min(EARLY_REPLACEMENT.recip()) + spread * first_reduction;
        let preconditioner = Preconditioner::Diagonal { factors, first_reduction, may_yield };
        Self { preconditioner, spread, null_share: EPS * growth }
    }
}

/// Solves, or declines. As the last resort it does not yield to a factorisation, and it accepts a
/// larger error below full rank.
pub fn solve(problem: &SparseProblem<'_>, is_last_resort: bool) -> Result<Option<SparseSolution>> {
    let jacobi = jacobi_preconditioner(&problem.normal);
    let metric = problem.metric();
    let steps = MinimumNormSteps::new(jacobi.clone(), &metric, !is_last_resort);
    // Scaling the columns of a wide matrix scatters the singular values that it lacks.
    let (rows, columns) = problem.normal.blocks[0].matrix.shape;
    let is_wide = rows < columns && problem.normal.blocks.len() == 1 && !problem.has_uneven_ridge;

    // It would also scatter the eigenvalues that a faint ridge gives to a null space.
    let has_faint_ridge = problem.has_uniform_ridge()
        && problem
            .normal
            .ridge
            .iter()
            .zip(&metric)
            .all(|(&l2, &weight)| l2 <= FAINT_RIDGE || weight == 0.0);
    let needs_no_scaling = if is_wide || has_faint_ridge {
        steps.null_share <= MOST_NULL_SHARE
    } else {
        steps.spread <= ALIKE_SPREAD
            && !problem.normal.is_dual
            && !UnknownComponents::of(&problem.normal)?.is_network
    };
    if needs_no_scaling && !problem.normal.is_dual && !is_last_resort {
        solve_in_one_run(problem, steps)
    } else {
        solve_then_shorten(problem, jacobi, is_last_resort)
    }
}

/// Runs from zero with `steps` of minimum norm, which never enter a null space.
fn solve_in_one_run(
    problem: &SparseProblem<'_>,
    steps: MinimumNormSteps<'_>,
) -> Result<Option<SparseSolution>> {
    let solver = problem.solver(steps.preconditioner);
    let (mut solutions, nullity) = if problem.has_uniform_ridge() {
        // The rank is full, and a probe would take long to show it.
        let lanes = Vec::from_iter(problem.targets());
        let Some(solutions) = problem.solve_lanes(&solver, &lanes)? else { return Ok(None) };
        (solutions, Some(0))
    } else {
        let Some(probed) = problem.solve_with_probe(&solver)? else { return Ok(None) };
        match probed.probe_remainder {
            None => return problem.finish(probed.solutions, Some(0)).map(Some),
            Some(remainder) if problem.is_null(&remainder) => (probed.solutions, None),
            Some(_) => return Ok(None),
        }
    };
    for solution in &mut solutions {
        solution.error += steps.null_share * problem.stretches.ratio() * norm(&solution.y);
    }
    problem.finish(solutions, nullity).map(Some)
}

/// Finds a best fit under the `jacobi` preconditioner, and then takes off its part in any null space.
fn solve_then_shorten(
    problem: &SparseProblem<'_>,
    jacobi: Vec<f64>,
    is_last_resort: bool,
) -> Result<Option<SparseSolution>> {
    let may_yield = !is_last_resort;
    let first_reduction = REDUCTION_PER_ROUND;
    let solver = problem.solver(Preconditioner::Diagonal {
        factors: jacobi.clone(),
        first_reduction,
        may_yield,
    });
    let Some(ProbedSolutions { solutions: mut best_fits, probe_remainder }) =
        problem.solve_with_probe(&solver)?
    else {
        return Ok(None);
    };
    let Some(probe_remainder) = probe_remainder else {
        return problem.finish(best_fits, Some(0)).map(Some);
    };
    if problem.normal.is_dual {
        return Ok(None);
    }

    let metric = restrict_to_null_space(problem.metric(), &probe_remainder);
    let MinimumNormSteps { preconditioner, null_share: null_share_bound, spread } =
        MinimumNormSteps::new(jacobi, &metric, may_yield);
    // An uneven metric magnifies the errors of a basis.
    let basis_error = NULL_BASIS_ERROR * spread.sqrt();
    if basis_error <= MOST_NULL_SHARE {
        let components = UnknownComponents::of(&problem.normal)?;
        let mut basis = NullBasis::new(&components, &metric);
        if complete_basis(problem, &solver, &mut basis, &probe_remainder)? {
            for solution in &mut best_fits {
                let length = norm(&solution.y);
                basis.project_off(&mut solution.y);
                solution.error += basis_error * length;
            }
            return problem.finish(best_fits, Some(basis.dimension)).map(Some);
        }
    }

    // If every step has the minimum norm in the user's units, then a solution that is run as a
    // probe shrinks to its part in the null space.
    let solver = problem.solver(preconditioner);
    let starts = best_fits.iter().map(|fit| &fit.y).chain([&probe_remainder]);
    let lanes = Vec::from_iter(starts.map(|start| Lane::Probe(start)));
    let Some(mut solutions) = problem.solve_lanes(&solver, &lanes)? else { return Ok(None) };
    let null_vector = solutions.remove(best_fits.len()).y;
    for (solution, best_fit) in solutions.iter_mut().zip(&best_fits) {
        for (entry, of_best_fit) in solution.y.iter_mut().zip(&best_fit.y) {
            *entry = of_best_fit - *entry;
        }
        solution.error += best_fit.error;
        solution.rss = best_fit.rss;
    }
    if !problem.is_null(&null_vector) || !have_same_fits(problem, &best_fits, &solutions)? {
        return Ok(None);
    }

    let most_null_share = if is_last_resort { LAST_RESORT_NULL_SHARE } else { MOST_NULL_SHARE };
    let null_shares = if null_share_bound > most_null_share {
        let Some(estimates) = estimate_null_shares(problem, &solver, &solutions)? else {
            return Ok(None);
        };
        estimates
    } else {
        vec![null_share_bound; solutions.len()]
    };
    if !null_shares.iter().all(|&share| share <= most_null_share) {
        return Ok(None);
    }
    for (solution, share) in solutions.iter_mut().zip(null_shares) {
        solution.error += share * norm(&solution.y);
    }
    problem.finish(solutions, None).map(Some)
}

/// Builds a basis of the null space from what is left of the `first` probe and of a few more.
/// Returns whether the basis is complete and accurate.
fn complete_basis(
    problem: &SparseProblem<'_>,
    solver: &RefiningSolver<'_>,
    basis: &mut NullBasis<'_>,
    first: &[f64],
) -> Result<bool> {
    let remainders_of = |starts: &[Vec<f64>]| {
        problem.solve_lanes(solver, &Vec::from_iter(starts.iter().map(|start| Lane::Probe(start))))
    };
    let negligible = VANISHED_PROBE * norm(&problem.probe);
    // A probe leaves a square of about a third in each dimension of the null space.
    let seems_small = sum_of_squares(first) <= 4.0 * MOST_PROBE_PAIRS as f64;
    basis.extend(first.to_vec(), negligible);
    let mut is_complete = basis.components.is_network;
    let mut generator = Generator::new(2);
    for _ in 0..MOST_PROBE_PAIRS {
        if is_complete || !seems_small {
            break;
        }
        let starts = [(); 2].map(|()| random_start(&problem.normal, &mut generator));
        let Some(remainders) = remainders_of(&starts)? else { return Ok(false) };
        for remainder in remainders {
            is_complete = is_complete || !basis.extend(remainder.y, negligible);
        }
    }
    if !is_complete {
        return Ok(false);
    }

    // A part that was short, or that mostly cancelled, has a large relative error. Running the
    // basis as probes removes it.
    let is_accurate = |z: &Vec<f64>| problem.normal.is_null(z, NULL_BASIS_ERROR / 4.0);
    if !basis.vectors.iter().all(is_accurate) {
        let Some(polished) = remainders_of(&basis.vectors)? else { return Ok(false) };
        *basis = NullBasis::new(basis.components, basis.metric);
        for vector in polished {
            basis.extend(vector.y, negligible);
        }
    }
    Ok(basis.vectors.iter().all(|z| problem.is_null(z)))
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

/// Whether two sets of solutions have the same fitted values. Steps that are weighted very unevenly
/// may miss a short column.
fn have_same_fits(
    problem: &SparseProblem<'_>,
    first: &[LaneSolution],
    second: &[LaneSolution],
) -> Result<bool> {
    for (a, b) in first.iter().zip(second) {
        let difference = Vec::from_iter(a.y.iter().zip(&b.y).map(|(a, b)| [a - b, 0.0]));
        let [square, _] = problem.normal.residual(&difference, &[])?.objective;
        if square.sqrt() > 4.0 * problem.noise * (norm(&a.y) + norm(&b.y)) {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Estimates the share of each solution that is in the null space, from what is left of it when it
/// is run as a probe. Returns `None` if that run does not converge.
fn estimate_null_shares(
    problem: &SparseProblem<'_>,
    solver: &RefiningSolver<'_>,
    solutions: &[LaneSolution],
) -> Result<Option<Vec<f64>>> {
    /// A probe's rounding errors enter the null space too, and may cancel much of what it should
    /// show.
    const NULL_SHARE_MARGIN: f64 = 64.0;
    /// Each solution is run at these multiples. As it stands it would repeat the roundings that
    /// made it, and cancel them all.
    const PROBE_MULTIPLES: [f64; 2] = [0.7, 0.9];
    let multiples = |solution: &LaneSolution| {
        PROBE_MULTIPLES.map(|multiple| Vec::from_iter(solution.y.iter().map(|y| y * multiple)))
    };
    let starts = Vec::from_iter(solutions.iter().flat_map(multiples));
    let lanes = Vec::from_iter(starts.iter().map(|start| Lane::Probe(start)));
    let Some(remainders) = problem.solve_lanes(solver, &lanes)? else { return Ok(None) };
    let share = |(remainders, solution): (&[LaneSolution], &LaneSolution)| {
        let longer = norm(&remainders[0].y).max(norm(&remainders[1].y));
        NULL_SHARE_MARGIN * longer / norm(&solution.y).max(f64::MIN_POSITIVE)
    };
    Ok(Some(remainders.chunks(PROBE_MULTIPLES.len()).zip(solutions).map(share).collect()))
}
