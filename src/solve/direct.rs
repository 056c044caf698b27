//! `lstsq` and `solve` for one matrix.

use crate::design::precision::precisions_of_values;
use crate::design::{Concatenated, Dtype, Masked, Rows, Strided, System, Weights};
use crate::error::{Error, Result};
use crate::factor::strata::{self, RowSize};
use crate::factor::triangle::Triangle;
use crate::matrix::{as_column, check_room, zeros};
use crate::scalar::Scalar;
use crate::solve::constrained::{Constraints, Field};
use crate::solve::penalty::gcv;
use crate::solve::penalty::operator::{Operator, residuals};
use crate::solve::plan::{self, Problem, Purpose, Route};
use crate::solve::rank::cutoff::{Spectrum, Threshold};
use crate::solve::rank::{noise, residues};
use crate::solve::reduced::Reduced;
use crate::solve::routes::triangle::{invert_unscaled, solve_reduced};
use crate::solve::routes::{square, wide};
use crate::solve::uneven::{self, Cause, Task};
use crate::solve::{Method, Options, Penalty, Solution};

/// The keyword arguments of [`solve`].
#[derive(Clone, Copy)]
pub struct Settings<'a> {
    pub weights: Option<&'a dyn Rows<f64>>,
    pub l2: &'a Penalty,
    pub rcond: Option<f64>,
    pub method: Method,
    pub refine: bool,
    /// The [precision](Dtype::precision) of each column, if not that of the array.
    pub precisions: &'a [f64],
    /// A penalty beside `l2`.
    pub operator: Option<Operator<'a>>,
    pub constraints: Option<&'a Constraints>,
}

impl Default for Settings<'_> {
    fn default() -> Self {
        Self {
            weights: None,
            l2: &Penalty::None,
            rcond: None,
            method: Method::Auto,
            refine: true,
            precisions: &[],
            operator: None,
            constraints: None,
        }
    }
}

impl Settings<'_> {
    /// The problem of `m` rows, `n` columns and `k` right-hand sides.
    #[inline]
    pub(super) fn problem(&self, (m, n): (usize, usize), k: usize) -> Problem {
        let (method, has_l2) = (self.method, self.l2.is_some());
        Problem {
            rows: m,
            columns: n,
            targets: k,
            method,
            has_l2,
            is_array: true,
            has_constraints: self.constraints.is_some(),
            has_operator: self.operator.is_some(),
            ..Problem::default()
        }
    }

    pub(super) fn options(&self, a: Dtype, b: Dtype) -> Result<Options> {
        if let Some(ratio) = self.rcond.filter(|ratio| !(0.0..f64::INFINITY).contains(ratio)) {
            return Err(Error::Invalid(format!(
                "rcond must be finite and not negative, not {ratio}"
            )));
        }
        let precision = self.precisions.iter().copied().fold(a.precision(), f64::max);
        let options = Options::new(
            Threshold::for_unit_columns(self.rcond, precision),
            a.is_single() && b.is_single(),
        );
        Ok(Options {
            method: self.method,
            steps: if self.refine { options.steps } else { 0 },
            ..options
        })
    }
}

/// `lstsq` refines only for as long as LAPACK's `gelsd` would take to solve, so that it stays faster.
#[inline]
pub(super) fn lstsq_options(
    (m, n): (usize, usize),
    a: Dtype,
    b: Dtype,
    threshold: Threshold,
) -> Options {
    /// The passes of refinement that `gelsd` is worth on a narrow matrix.
    const PASSES: usize = 8;
    /// It is worth one more for this many columns.
    const COLUMNS_PER_PASS: usize = 16;
    /// The fixed costs of `gelsd` and of a pass, as the entries that could be read in that time.
    const FIXED_COSTS: [usize; 2] = [8000, 400];
    let for_fixed_cost = FIXED_COSTS[0] / m.saturating_mul(n).saturating_add(FIXED_COSTS[1]);
    let options = Options::new(threshold, a.is_single() && b.is_single());
    Options { passes: PASSES + m.min(n) / COLUMNS_PER_PASS + for_fixed_cost, ..options }
}

/// The shortest `x` that minimises `‖a x - b‖`, with rank judged as NumPy does, but for columns
/// that are small only beside a large one. `T` must be complex if `a` or `b` is.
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
    let (system, mut known) = (System::new(&a, &b, None), None);
    plan::follow(
        &Problem { needs_values: true, ..Settings::default().problem((m, n), k) },
        |route| {
            match route {
                Route::Wide => return wide::unscaled(a, b, &options),
                Route::Square => return square::unscaled(&system, &options, &mut known),
                Route::Triangle => {}
                _ => return Ok(None),
            }
            let mut triangle = plan::reduce_for(Purpose::Refining, &system, Method::Auto, false)?;
            let spectrum = known
                .take()
                .map_or_else(|| Spectrum::deflating(&mut triangle, options.threshold), Ok)?;
            let ((inverse, y), lost) =
                invert_unscaled(&triangle, &spectrum, &a, options.threshold)?;
            let solution = Reduced::of(&triangle, Some(&system)).finish(&inverse, y, &options)?;
            Ok(Some(Solution { singular_values: spectrum.into_values(), lost, ..solution }))
        },
    )
}

/// The shortest `x` that minimises `sum(weights * |a x - b|²) + sum(l2 * |x|²)`, with rank judged by
/// [`noise`]. `T` must be complex if `a` or `b` is.
#[inline]
pub fn solve<T: Field>(
    a: Strided<'_>,
    b: Strided<'_>,
    settings: &Settings<'_>,
) -> Result<Solution<T>> {
    solve_rows((&a, a.dtype()), Some(a), b, settings)
}

/// The same for any source of rows, which may be an `array`.
pub fn solve_rows<T: Field>(
    (a, dtype): (&dyn Rows<T>, Dtype),
    array: Option<Strided<'_>>,
    b: Strided<'_>,
    settings: &Settings<'_>,
) -> Result<Solution<T>> {
    let ((m, n), k) = (a.shape(), b.shape().1);
    let options = settings.options(dtype, b.dtype())?;
    check_room::<T>(n.max(1), m.min(n).saturating_add(k))?;
    let weights = settings.weights.map(Weights::new).transpose()?;
    let attempt = |system: &System<'_, T>, arrays| match settings.operator {
        Some(operator) => with_operator(system, operator, settings, &options),
        None => solve_system(system, arrays, dtype, settings, &options),
    };
    match (attempt(&System::new(a, &b, weights), array.map(|a| (a, b))), weights) {
        (Err(Error::NotFinite { .. }), Some(weights)) if weights.positive < m => {
            let [left, right] = [a, &b].map(|source| Masked { source, weights });
            attempt(&System::new(&left, &right, Some(weights)), None)
        }
        (found, _) => found,
    }
}

fn with_operator<T: Field>(
    system: &System<'_, T>,
    Operator { rows, weights }: Operator<'_>,
    settings: &Settings<'_>,
    options: &Options,
) -> Result<Solution<T>> {
    let ((m, n, k), count) = (system.shape(), rows.shape().0);
    let solve = |b: &dyn Rows<T>, l2: Strided<'_>, constraints: Option<&Constraints>| {
        let (ones, zeros) =
            (Strided::constant(&1.0, m, 1), Strided::constant(&0.0, count, b.shape().1));
        let weights = Concatenated(settings.weights.unwrap_or(&ones), &l2);
        let (left, right) = (Concatenated(system.a, &rows), Concatenated(b, &zeros));
        let stacked = System::new(&left, &right, Some(Weights::new(&weights)?));
        // The operator is exact, and may outweigh any noise in the data.
        let settings = Settings { precisions: &[], constraints, ..*settings };
        let found = solve_system(&stacked, None, Dtype::F64, &settings, options)?;
        Ok(Solution { residuals: residuals(&System { b, ..*system }, &found.x)?, ..found })
    };
    if let Some(weights) = weights {
        return solve(system.b, as_column(weights).into(), settings.constraints);
    }
    let nothing = Strided::constant(&0.0, count, k);
    let [data, rough] = [*system, System::new(&rows, &nothing, None)]
        .map(|own| plan::reduce(&own, Method::Qr, true));
    let l2 = gcv::choose(data?, rough?, system.observations(), options)?;
    let (b, mut all) =
        (system.b.to_matrix()?, Solution::new(zeros(n, k)?, Vec::new(), Vec::new(), n));
    for (target, weight) in l2.iter().enumerate() {
        let constraints = settings.constraints.map(|all| all.of_target(target));
        let (b, l2) = (Strided::from(b.columns(target, 1)), Strided::constant(weight, count, 1));
        let own = solve(&b, l2, constraints.as_ref())?;
        all.x.set_column(target, &own.x.column(0));
        all.residuals.extend(own.residuals);
        all.error.extend(own.error);
        (all.rank, all.cond) = (all.rank.min(own.rank), all.cond.max(own.cond));
        all.lost = std::cmp::max_by_key(all.lost, own.lost, Vec::len);
    }
    Ok(Solution { l2, ..all })
}

/// `arrays` are its two sides, if they can be read as they are.
#[inline]
fn solve_system<T: Field>(
    system: &System<'_, T>,
    arrays: Option<(Strided<'_>, Strided<'_>)>,
    dtype: Dtype,
    settings: &Settings<'_>,
    options: &Options,
) -> Result<Solution<T>> {
    let (m, n, k) = system.shape();
    plan::follow(&settings.problem((m, n), k), |route| {
        match (route, arrays) {
            (Route::Wide, Some((a, b))) => {
                return wide::on_unit_columns(a, b, system.weights, options);
            }
            (Route::Constrained | Route::RidgeDual | Route::RidgeRows | Route::Triangle, _) => {}
            _ => return Ok(None),
        }
        let is_refined =
            settings.refine && route == Route::Triangle && options.threshold.is_default;
        let purpose = if is_refined { Purpose::Refining } else { Purpose::General };
        let mut triangle = plan::reduce_for(purpose, system, options.method, true)?;
        if options.threshold.is_default {
            let measure = RowSize::Entries { origin: 0.0, single: options.threshold.is_single() };
            strata::regrade(&mut triangle, system, system.a, measure)?;
            let of_type = |j| settings.precisions.get(j).copied().unwrap_or(dtype.precision());
            noise::set_precisions(&mut triangle, (0..n).map(of_type));
            if options.threshold.is_single() && !noise::is_surely_full(&triangle)? {
                let types = (0..n).map(of_type).collect();
                let precisions = match system.weights {
                    Some(weights) => {
                        precisions_of_values(&Masked { source: system.a, weights }, types)
                    }
                    None => precisions_of_values(system.a, types),
                }?;
                triangle.noise.clear();
                noise::set_precisions(&mut triangle, precisions.into_iter());
            }
            residues::mark_residues(&mut triangle, system)?;
        }
        if let Some(constraints) = settings.constraints {
            return constrained(triangle, system, settings.l2, constraints, options).map(Some);
        }
        solve_reduced(route, (&mut triangle, Some(system)), settings.l2, options, |solution, _| {
            Ok(solution)
        })
    })
}

/// Solves within `constraints`. A right-hand side whose rows are too uneven gets NaN, unless all do.
fn constrained<T: Field>(
    mut triangle: Triangle<T>,
    system: &System<'_, T>,
    l2: &Penalty,
    constraints: &Constraints,
    options: &Options,
) -> Result<Solution<T>> {
    let is_too_deep = |&target: &usize| {
        !Task::Constraints.allows(uneven::depth_with_target(&triangle, 0, target), Cause::Target)
    };
    let refused = Vec::from_iter((0..triangle.targets()).filter(is_too_deep));
    if !refused.is_empty() && refused.len() == triangle.targets() {
        return Err(Task::Constraints.refusal(Vec::new()));
    }
    let mut solution = T::constrained((&mut triangle, Some(system)), l2, constraints, options)?;
    for target in refused {
        solution.x.fill_column(target, T::from_real(f64::NAN));
        solution.residuals[target].square = f64::NAN;
        solution.error[target] = f64::INFINITY;
    }
    Ok(solution)
}
