//! `lstsq` and `solve` for one matrix.

use std::sync::Arc;

use crate::design::precision::precisions_of_values;
use crate::design::{Concatenated, Dtype, Masked, Rows, Strided, System, Weights};
use crate::error::{Error, Result};
use crate::factor::strata::{self, RowSize};
use crate::factor::triangle::Triangle;
use crate::matrix::{as_column, check_room, zeros};
use crate::rank::cutoff::{Spectrum, Threshold};
use crate::rank::{noise, residues};
use crate::scalar::{EPS, Scalar};
use crate::solve::Residual;
use crate::solve::constrained::{Field, lawson_hanson};
use crate::solve::constraints::Constraints;
use crate::solve::dense::normal::{self, NormalProblem};
use crate::solve::dense::triangle::{invert_unscaled, solve_reduced};
use crate::solve::dense::{row_space, square};
use crate::solve::finish::Inverted;
use crate::solve::penalty::gcv::GeneralisedSvd;
use crate::solve::penalty::operator::residuals;
use crate::solve::plan::{
    self, Conditioning, NonNegativeRoute, Problem, Purpose, Route, Shape, Solver, Wanted,
};
use crate::solve::reduction::{reduce, reduce_for};
use crate::solve::uneven::{self, Cause, Task};
use crate::solve::{Method, Objective, Options, Penalty, PenaltyOperator, Solution, dispatch};

/// The keywords of [`solve`] that say how to solve, and not what to minimise.
#[derive(Clone, Copy)]
pub struct Settings<'a> {
    /// A cut-off for the singular values of the columns at unit length, in place of the noise rule.
    pub rcond: Option<f64>,
    pub method: Method,
    pub refine: bool,
    /// The [precision](Dtype::precision) of each column, or an empty slice for that of the array.
    pub precisions: &'a [f64],
}

impl Default for Settings<'_> {
    fn default() -> Self {
        Self { rcond: None, method: Method::Auto, refine: true, precisions: &[] }
    }
}

impl Settings<'_> {
    /// Returns the relative precision of the least precise column of a matrix of the type `a`.
    fn coarsest_precision(&self, a: Dtype) -> f64 {
        self.precisions.iter().copied().fold(a.precision(), f64::max)
    }

    /// The options for a matrix of the type `a` and right-hand sides of the type `b`.
    pub(super) fn options(&self, a: Dtype, b: Dtype) -> Result<Options> {
        if let Some(ratio) = self.rcond.filter(|ratio| !(0.0..f64::INFINITY).contains(ratio)) {
            return Err(Error::Invalid(format!(
                "rcond must be finite and not negative, not {ratio}"
            )));
        }
        let options = Options::new(
            Threshold::for_unit_columns(self.rcond, self.coarsest_precision(a)),
            a.is_single() && b.is_single(),
        );
        Ok(Options {
            method: self.method,
            steps: if self.refine { options.steps } else { 0 },
            ..options
        })
    }
}

/// Returns the options of `lstsq`. They allow only as many passes of refinement as fit in the time
/// that LAPACK's `gelsd` would take to solve the problem, so that `lstsq` stays the faster.
#[inline]
pub(super) fn lstsq_options(
    (m, n): (usize, usize),
    a: Dtype,
    b: Dtype,
    threshold: Threshold,
) -> Options {
    /// On a narrow matrix, `gelsd` takes as long as this many passes.
    const PASSES: usize = 8;
    /// It takes as long as one more pass for each group of this many columns.
    const COLUMNS_PER_PASS: usize = 16;
    /// The fixed cost of `gelsd`, as the number of entries that a pass could read in that time.
    const GELSD_FIXED_COST: usize = 8000;
    /// The fixed cost of a pass, in the same units.
    const PASS_FIXED_COST: usize = 400;
    let for_fixed_cost = GELSD_FIXED_COST / m.saturating_mul(n).saturating_add(PASS_FIXED_COST);
    let options = Options::new(threshold, a.is_single() && b.is_single());
    Options { passes: PASSES + m.min(n) / COLUMNS_PER_PASS + for_fixed_cost, ..options }
}

/// Returns the minimum-norm `x` that minimises `‖a x - b‖`. The rank is judged as NumPy judges it,
/// except that the default cut-off does not drop a column merely because another is far larger.
/// `T` must be complex if `a` or `b` is.
pub fn lstsq<T: Scalar>(a: Strided<'_>, b: Strided<'_>, rcond: Option<f64>) -> Result<Solution<T>> {
    lstsq_at(a, b, Threshold::for_lstsq(rcond, a.shape().0, a.shape().1))
}

/// [`lstsq`] at any threshold.
pub fn lstsq_at<T: Scalar>(
    a: Strided<'_>,
    b: Strided<'_>,
    threshold: Threshold,
) -> Result<Solution<T>> {
    let ((m, n), k) = (a.shape(), b.shape().1);
    check_room::<T>(n.max(1), m.min(n).saturating_add(k))?;
    let options = lstsq_options((m, n), a.dtype(), b.dtype(), threshold);
    let system = System::new(&a, &b, None);
    let objective = Objective::default();
    let problem = Problem::new(Shape::new(m, n, k), &objective, Wanted::SingularValues);
    // A route that declines may have found the singular values already.
    let mut known_spectrum = None;
    dispatch::follow(plan::routes(&problem), |route| match route {
        Route::RowSpace => row_space::arrays::lstsq(a, b, &options),
        Route::Square => square::lstsq(&system, &options, &mut known_spectrum),
        Route::Triangle => lstsq_by_triangle(&system, &options, known_spectrum.take()).map(Some),
        Route::Operator => lstsq_by_operator(a, b, &options),
        Route::Batch | Route::Moments | Route::Rows | Route::Normal => Ok(None),
    })
}

/// Solves for many right-hand sides to the accuracy of a QR factorisation, if the rank is full.
fn lstsq_by_operator<T: Scalar>(
    a: Strided<'_>,
    b: Strided<'_>,
    options: &Options,
) -> Result<Option<Solution<T>>> {
    let (m, n) = a.shape();
    if T::COMPLEX {
        return Ok(None);
    }
    let of_matrix = lstsq_by_triangle::<T>(&System::of(&a), options, None)?;
    if of_matrix.rank < n {
        return Ok(None);
    }
    let problem = NormalProblem {
        a: &a,
        b: &b,
        weights: None,
        has_intercept: false,
        l2: &[],
        precision: 0.0,
    };
    // No target is refined, since the passes that `lstsq` allows are fewer than the targets.
    let options =
        Options { tolerance: options.tolerance.max(4.0 * EPS * m as f64), steps: 0, ..*options };
    let by_triangle =
        |b: &dyn Rows<T>| lstsq_by_triangle(&System::new(&a, b, None), &options, None);
    let solution = normal::arrays::solve(Route::Operator, problem, b, &options, by_triangle)?;
    Ok(solution.map(|solution| Solution { singular_values: of_matrix.singular_values, ..solution }))
}

/// Solves a problem of `lstsq` from its triangle. `known_spectrum` has the singular values, if
/// another route found them before it declined.
#[inline]
fn lstsq_by_triangle<T: Scalar>(
    system: &System<'_, T>,
    options: &Options,
    known_spectrum: Option<Spectrum>,
) -> Result<Solution<T>> {
    let mut triangle = reduce_for(Purpose::Refining, system, Method::Auto, false)?;
    let spectrum = match known_spectrum {
        Some(spectrum) => spectrum,
        None => Spectrum::deflating(&mut triangle, options.threshold)?,
    };
    let ((inverse, y), lost) = invert_unscaled(&triangle, &spectrum, system.a, options.threshold)?;
    let solution = Inverted::new(&triangle, Some(system), &inverse).finish(y, options)?;
    Ok(Solution { singular_values: spectrum.into_values(), lost, ..solution })
}

/// [`solve`] with no weights, penalty or constraint, and with the default settings.
pub fn least_squares(a: Strided<'_>, b: Strided<'_>) -> Result<Solution<f64>> {
    solve(a, b, None, &Objective::default(), &Settings::default())
}

/// The minimum-norm `x` that minimises the objective for the residuals `a x - b`, with the rank judged
/// by the [`noise`] rule. The loss must be squared, with no `l1`. `T` must be complex if `a` or `b` is.
#[inline]
pub fn solve<T: Field>(
    a: Strided<'_>,
    b: Strided<'_>,
    weights: Option<&dyn Rows<f64>>,
    objective: &Objective<'_>,
    settings: &Settings<'_>,
) -> Result<Solution<T>> {
    solve_rows(
        Source { rows: &a, dtype: a.dtype(), array: Some(a) },
        b,
        weights,
        objective,
        settings,
    )
}

/// The `x >= 0` that minimises `‖a x - b‖` for one right-hand side, with that norm. If several are optimal,
/// the positive entries belong to independent columns.
pub fn nnls(a: Strided<'_>, b: Strided<'_>) -> Result<(Vec<f64>, f64)> {
    /// With this cut-off on columns of unit length, no column is dropped merely for being small.
    const NNLS_RCOND: f64 = 64.0 * EPS;
    let (m, n) = a.shape();
    dispatch::follow(plan::nonnegative_routes(m, n), |route| match route {
        NonNegativeRoute::LawsonHanson => lawson_hanson::solve(a, b),
        NonNegativeRoute::AsBounds => {
            let mut bounds = Constraints::new(vec![0.0; n], vec![f64::INFINITY; n], None)?;
            bounds.is_shortest = false;
            let constraints = Some(Arc::new(bounds));
            let settings = Settings { rcond: Some(NNLS_RCOND), ..Settings::default() };
            let solution = solve::<f64>(
                a,
                b,
                None,
                &Objective { constraints, ..Objective::default() },
                &settings,
            )?;
            Ok(Some((solution.x.data.into(), solution.residuals[0].norm())))
        }
    })
}

/// The matrix of a problem.
#[derive(Clone, Copy)]
pub struct Source<'a, T> {
    pub rows: &'a dyn Rows<T>,
    /// The type that the user gave its entries in.
    pub dtype: Dtype,
    /// The same matrix as an array, if it is one.
    pub array: Option<Strided<'a>>,
}

/// [`solve`] for any source of rows.
pub fn solve_rows<T: Field>(
    a: Source<'_, T>,
    b: Strided<'_>,
    given_weights: Option<&dyn Rows<f64>>,
    objective: &Objective<'_>,
    settings: &Settings<'_>,
) -> Result<Solution<T>> {
    let (m, n) = a.rows.shape();
    let k = b.shape().1;
    let options = settings.options(a.dtype, b.dtype())?;
    check_room::<T>(n.max(1), m.min(n).saturating_add(k))?;
    let weights = given_weights.map(Weights::new).transpose()?;
    let problem = Problem {
        method: settings.method,
        ..Problem::new(Shape::new(m, n, k), objective, Wanted::ErrorBounds)
    };
    let by_triangle = |system: &System<'_, T>| match objective.operator {
        Some(operator) => {
            with_operator(system, given_weights, operator, &problem, settings, &options)
        }
        None => solve_by_triangle(system, a.dtype, &problem, settings, &options),
    };
    let outcome = dispatch::follow(plan::routes(&problem), |route| match (route, a.array) {
        (Route::RowSpace, Some(array)) if objective.l2.is_some() => {
            row_space::arrays::ridge(array, b, given_weights, objective.l2.of(0), &options)
        }
        (Route::RowSpace, Some(array)) => {
            row_space::arrays::on_unit_columns(array, b, weights, &options)
        }
        (Route::Operator | Route::Normal, Some(array))
            if options.threshold.is_default && settings.refine =>
        {
            let precision = settings.coarsest_precision(a.dtype);
            let l2 = objective.l2.diagonal();
            let problem =
                NormalProblem { a: &array, b: &b, weights, has_intercept: false, l2, precision };
            let by_triangle = |b: &dyn Rows<T>| by_triangle(&System::new(a.rows, b, weights));
            normal::arrays::solve(route, problem, b, &options, by_triangle)
        }
        (Route::Triangle, _) => by_triangle(&System::new(a.rows, &b, weights)).map(Some),
        _ => Ok(None),
    });
    match (outcome, weights) {
        // A row of weight 0 may hold NaN or inf, so the solve is repeated with those rows masked.
        (Err(Error::NotFinite { .. }), Some(weights)) if weights.positive < m => {
            let [left, right] = [a.rows, &b].map(|source| Masked { source, weights });
            by_triangle(&System::new(&left, &right, Some(weights)))
        }
        (outcome, _) => outcome,
    }
}

/// Solves with the rows of a penalty operator below those of `system`, and with zeros as their targets.
/// If the operator has no weights, generalised cross-validation chooses one for each target.
fn with_operator<T: Field>(
    system: &System<'_, T>,
    given_weights: Option<&dyn Rows<f64>>,
    operator: PenaltyOperator<'_>,
    problem: &Problem<'_>,
    settings: &Settings<'_>,
    options: &Options,
) -> Result<Solution<T>> {
    let (m, n, k) = system.shape();
    let penalty_rows = operator.rows.shape().0;
    let solve_stacked = |b: &dyn Rows<T>,
                         l2: Strided<'_>,
                         constraints: Option<Arc<Constraints>>| {
        let ones = Strided::constant(&1.0, m, 1);
        let zeros = Strided::constant(&0.0, penalty_rows, b.shape().1);
        let weights = Concatenated(given_weights.unwrap_or(&ones), &l2);
        let left = Concatenated(system.a, &operator.rows);
        let right = Concatenated(b, &zeros);
        let stacked = System::new(&left, &right, Some(Weights::new(&weights)?));
        let objective = Objective { operator: None, constraints, ..problem.objective.clone() };
        let shape = Shape::new(m + penalty_rows, n, b.shape().1);
        let problem = Problem { shape, objective: &objective, ..*problem };
        // The operator is exact, and may outweigh any noise in the data.
        let settings = Settings { precisions: &[], ..*settings };
        let solution = solve_by_triangle(&stacked, Dtype::F64, &problem, &settings, options)?;
        Ok(Solution { residuals: residuals(&System { b, ..*system }, &solution.x)?, ..solution })
    };
    let constraints = &problem.objective.constraints;
    if let Some(weights) = operator.weights {
        return solve_stacked(system.b, as_column(weights).into(), constraints.clone());
    }

    let no_targets = Strided::constant(&0.0, penalty_rows, 0);
    let of_data = reduce(system, Method::Qr, true)?;
    let of_penalty = reduce(&System::new(&operator.rows, &no_targets, None), Method::Qr, true)?;
    let is_shared = constraints.is_none() && plan::shares_svd(k, k) && of_data.graded.is_none();
    let decomposition =
        GeneralisedSvd::new(of_data, of_penalty, system.observations(), is_shared, options)?;
    let (l2, shared) = match decomposition {
        Some(decomposition) => {
            let l2 = decomposition.best_weights()?;
            let shared = decomposition.solve(&l2)?;
            (l2, shared)
        }
        None => (vec![0.0; k], None),
    };
    let mut all = match shared {
        Some(solution) => solution,
        None => {
            Solution::new(zeros(n, k)?, vec![Residual::default(); k], vec![f64::INFINITY; k], n)
        }
    };
    // A target that the decomposition has not solved is solved by itself, at the weight chosen for it.
    let unsolved = Vec::from_iter((0..k).filter(|&target| all.error[target].is_infinite()));
    let b = if unsolved.is_empty() { zeros(0, 0)? } else { system.b.to_matrix()? };
    for target in unsolved {
        let weight = &l2[target];
        let solution = solve_stacked(
            &Strided::from(b.columns(target, 1)),
            Strided::constant(weight, penalty_rows, 1),
            constraints.as_ref().map(|constraints| Arc::new(constraints.of_target(target))),
        )?;
        all.x.set_column(target, &solution.x.column(0));
        all.residuals[target] = solution.residuals[0];
        all.error[target] = solution.error[0];
        all.rank = all.rank.min(solution.rank);
        all.cond = all.cond.max(solution.cond);
        all.lost = std::cmp::max_by_key(all.lost, solution.lost, Vec::len);
    }
    Ok(Solution { l2, ..all })
}

/// Reduces the rows to their triangle, and minimises on that. The matrix was given in `dtype`.
#[inline]
fn solve_by_triangle<T: Field>(
    system: &System<'_, T>,
    dtype: Dtype,
    problem: &Problem<'_>,
    settings: &Settings<'_>,
    options: &Options,
) -> Result<Solution<T>> {
    let Objective { l2, constraints, .. } = problem.objective;
    let is_refined =
        settings.refine && problem.objective.is_plain() && options.threshold.is_default;
    let purpose = if is_refined { Purpose::Refining } else { Purpose::General };
    let mut triangle = reduce_for(purpose, system, options.method, true)?;
    if options.threshold.is_default {
        let precision = |j| settings.precisions.get(j).copied().unwrap_or(dtype.precision());
        prepare_for_noise_rule(&mut triangle, system, precision, options.threshold.is_single())?;
    }
    let solvers = plan::solvers(problem, Conditioning::default());
    dispatch::follow(solvers, |solver| match (solver, constraints) {
        (Solver::Constrained, Some(constraints)) => {
            constrained(&mut triangle, system, l2, constraints, options).map(Some)
        }
        (Solver::RidgeDual | Solver::RidgeRows | Solver::LeastSquares, _) => {
            let rows = (&mut triangle, Some(system));
            solve_reduced(solver, rows, l2, options, |solution, _| Ok(solution))
        }
        _ => Ok(None),
    })
}

/// Separates rows that are far apart in size, and gives each column the noise of its `precision`.
#[inline]
fn prepare_for_noise_rule<T: Scalar>(
    triangle: &mut Triangle<T>,
    system: &System<'_, T>,
    precision: impl Fn(usize) -> f64,
    has_single: bool,
) -> Result<()> {
    let n = triangle.unknowns();
    strata::regrade(
        triangle,
        system,
        system.a,
        RowSize::Entries { origin: 0.0, single: has_single },
    )?;
    noise::set_precisions(triangle, (0..n).map(&precision));
    if has_single && !noise::is_surely_full(triangle)? {
        // Columns of whole numbers are exact in any type, but it takes a pass to find them.
        let of_types = (0..n).map(precision).collect();
        let precisions = match system.weights {
            Some(weights) => precisions_of_values(&Masked { source: system.a, weights }, of_types),
            None => precisions_of_values(system.a, of_types),
        }?;
        triangle.noise.clear();
        noise::set_precisions(triangle, precisions.into_iter());
    }
    residues::mark_residues(triangle, system)
}

/// Solves within `constraints`. A right-hand side whose rows are too [uneven] gets a solution of NaN.
/// It is an error if that holds for every right-hand side.
fn constrained<T: Field>(
    triangle: &mut Triangle<T>,
    system: &System<'_, T>,
    l2: &Penalty,
    constraints: &Constraints,
    options: &Options,
) -> Result<Solution<T>> {
    let is_too_deep = |&target: &usize| {
        !Task::Constraints.allows(uneven::depth_with_target(triangle, 0, target), Cause::Target)
    };
    let refused = Vec::from_iter((0..triangle.targets()).filter(is_too_deep));
    if !refused.is_empty() && refused.len() == triangle.targets() {
        return Err(Task::Constraints.refusal(Vec::new()));
    }
    let mut solution = T::constrained((triangle, Some(system)), l2, constraints, options)?;
    for target in refused {
        solution.x.fill_column(target, T::from_real(f64::NAN));
        solution.residuals[target].square = f64::NAN;
        solution.error[target] = f64::INFINITY;
    }
    Ok(solution)
}
