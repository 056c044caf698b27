//! Least squares with no penalty. It is solved on the summary's well-conditioned domains where
//! those are better, and converted to plain powers in double-double.

use std::sync::Arc;

use super::fitter::{Estimate, Fitter, LAST_DIGIT};
use crate::design::{Change, Domain};
use crate::error::Result;
use crate::factor::dense::subtract;
use crate::factor::triangle::Triangle;
use crate::matrix::{Columns, ColumnsMut, Matrix};
use crate::rank::noise;
use crate::scalar::NOISE_FLOOR;
use crate::solve::dense::triangle::{Start, at_full_rank, invert_on_unit_columns};
use crate::solve::finish::Inverted;
use crate::solve::inverse::Inverse;
use crate::solve::{self, Options, TOLERANCE, Truncation};

/// Two solutions count as the same fit if their residual norms differ by less than this share of
/// the target's variation.
const SAME_FIT: f64 = 1e-11;

/// Returns the minimum-norm least-squares estimate, from the plain columns or from those on the
/// domains, whichever are better.
pub fn solve(fitter: &Fitter<'_>) -> Result<Estimate> {
    /// The domains are preferred to the plain columns unless they are this many times worse
    /// conditioned.
    const DOMAIN_PREFERENCE: f64 = 16.0;
    let plain = Arc::new(fitter.plain()?);
    let domains = &fitter.summary.domains;
    let triangle = &*fitter.on_domains()?;
    let (plain_inverse, plain_solutions) = invert_on_unit_columns(&plain, &fitter.options())?;
    let better = if domains.is_empty() {
        None
    } else if plain_inverse.rank == plain.unknowns() {
        at_full_rank(triangle, |shifted| {
            shifted.cond() <= DOMAIN_PREFERENCE * plain_inverse.extremes.cond()
        })?
    } else if fitter.summary.powers.is_some() {
        // High powers of inputs far from zero are dependent in `f64`, though the polynomials are
        // not.
        let truncation = Truncation { uncounted: 0, ..fitter.options().truncation };
        let on_domains =
            invert_on_unit_columns(triangle, &Options { truncation, ..fitter.options() })?;
        if gains_digits_alone(fitter, &on_domains.0, &plain_inverse) {
            let start = invert_on_unit_columns(triangle, &fitter.options())?;
            return finish(fitter, &Arc::new(triangle.copy()?), domains, start, Shortest::Plain);
        }
        Some(on_domains).filter(|(inverse, _)| inverse.rank > plain_inverse.rank)
    } else {
        None
    };
    match better {
        Some(better) => {
            finish(fitter, &Arc::new(triangle.copy()?), domains, better, Shortest::OnDomains)
        }
        None => finish(fitter, &plain, &[], (plain_inverse, plain_solutions), Shortest::Plain),
    }
}

/// Whether the columns on the domains are much better conditioned than the plain ones, and have the
/// same dependencies, in which no polynomial takes part. An example is a model with an empty cell and
/// with powers of the year. Both sets of columns then have the same minimum-norm solution.
fn gains_digits_alone(
    fitter: &Fitter<'_>,
    on_domains: &Inverse<'_, f64>,
    plain: &Inverse<'_, f64>,
) -> bool {
    /// The plain columns are kept unless they are this many times worse conditioned.
    const TOLERATED_CONDITION_RATIO: f64 = 1e3;
    let aliased =
        |inverse: &Inverse<'_, f64>| Some(inverse.dependencies.as_ref()?.named.as_ref()?.aliased());
    on_domains.rank == plain.rank
        && plain.extremes.cond() > TOLERATED_CONDITION_RATIO * on_domains.extremes.cond()
        && aliased(on_domains).is_some_and(|aliased| {
            let layout = fitter.layout;
            layout.change(&[], &fitter.summary.domains).leaves_alone(&aliased, layout.intercepts)
        })
}

/// Says which coefficients of a first solution below full rank have the minimum norm.
#[derive(PartialEq)]
enum Shortest {
    /// The coefficients on the domains have it, so the solution must still move along the null space.
    OnDomains,
    /// The plain coefficients have it, as is wanted.
    Plain,
}

/// Refines the first solutions `y` for the `triangle` on `domains`, and converts them to plain
/// coefficients.
fn finish(
    fitter: &Fitter<'_>,
    triangle: &Arc<Triangle<f64>>,
    domains: &[Domain],
    (inverse, y): Start<'_, f64>,
    shortest: Shortest,
) -> Result<Estimate> {
    let change = fitter.layout.change(&[], domains);
    let mut options = fitter.options();
    options.tolerance =
        options.tolerance.min(tolerance(fitter, triangle, &inverse, &y, &change)?).max(LAST_DIGIT);
    let mut solution = fitter.with_system(domains, |system| {
        Inverted::new(triangle, system, &inverse).finish(y, &options)
    })?;
    if shortest == Shortest::OnDomains
        && let Some(dependencies) = &inverse.dependencies
    {
        // Move along the null space to where the plain coefficients have the minimum norm, unless
        // that is so far that the errors of the null space would change the fit.
        let null = dependencies.null_space()?;
        let directions = change.apply(null.all(), None)?;
        let coef = change.apply(solution.x.all(), None)?;
        let null_part = solve::least_squares(
            directions.rows_range(fitter.layout.intercepts..).into(),
            coef.rows_range(fitter.layout.intercepts..).into(),
        )?;
        let mut moved = solution.x.clone();
        subtract(moved.all_mut(), null.all(), null_part.x.all())?;
        for (target, after) in triangle.residual_norms(moved.all())?.into_iter().enumerate() {
            let before = solution.residuals[target].norm();
            let total = fitter.summary.variation(target).total;
            if (after - before).abs() <= SAME_FIT * total {
                solution.x.set_column(target, &moved.column(target));
            }
        }
    }
    let noise = noise::pure_noise(triangle);
    let plain_columns_of = |&j: &usize| {
        let is_dropped = noise.contains(&j);
        change.0[j].iter().map(|&(i, _)| i).filter(move |&i| i == j || !is_dropped)
    };
    let mut aliased: Vec<usize> = solution.aliased.iter().flat_map(plain_columns_of).collect();
    aliased.sort_unstable();
    aliased.dedup();
    Ok(Estimate {
        coef: change.apply(solution.x.all(), solution.low.as_ref())?,
        domains: domains.to_vec(),
        coef_on_domains: solution.x,
        residual_norm: solution.residuals.iter().map(|residual| residual.norm()).collect(),
        rank: solution.rank,
        aliased,
        noise,
        factors: Some((triangle.clone(), inverse.into_shared(triangle)?)),
        ..Estimate::default()
    })
}

/// How one plain coefficient depends on the solution on the domains.
#[derive(Clone, Copy, Default)]
struct Sensitivity {
    /// The error of the coefficient for a unit error in the solution.
    error: f64,
    /// The number of entries of the solution that are summed to make the coefficient.
    terms: i32,
}

/// Returns the relative error that the solution `y` as a whole may have, if thirteen digits are to
/// survive in the slopes beside a large intercept, and in every coefficient that the conversion to
/// plain powers makes as a sum.
fn tolerance(
    fitter: &Fitter<'_>,
    triangle: &Triangle<f64>,
    inverse: &Inverse<'_, f64>,
    y: &Matrix<f64>,
    change: &Change,
) -> Result<f64> {
    /// The bound on the error is about this many times the error itself.
    const BOUND_OVER_ERROR: f64 = 8.0;
    let n = y.nrows();
    // Only a refined residual can show whether a fit is exact.
    let rss = triangle.residuals_of(y.all())?;
    let is_nearly_exact =
        |target: usize| rss[target] <= NOISE_FLOOR.powi(2) * triangle.squared_norm(n + target);
    if fitter.summary.free_rows() > inverse.rank && (0..y.ncols()).any(is_nearly_exact) {
        return Ok(LAST_DIGIT);
    }
    if !fitter.layout.takes_domains() || n == 1 {
        return Ok(TOLERANCE);
    }
    let coef = change.apply(triangle.multipliers(y.all())?.all(), None)?;
    let mut sensitivities = vec![Sensitivity::default(); n];
    for (j, column) in change.0.iter().enumerate() {
        for &(i, entry) in column {
            sensitivities[i].error += triangle.stored(j, entry.hi.abs() / inverse.weights[j]);
            sensitivities[i].terms += 1;
        }
    }
    let share = |target| {
        let y = y.col(target);
        let norm_of_slopes = inverse.length(
            y.iter().enumerate().map(|(j, &y)| if j < fitter.layout.intercepts { 0.0 } else { y }),
        );
        let sums = coef
            .col(target)
            .iter()
            .zip(&sensitivities)
            .filter(|(_, sensitivity)| sensitivity.terms > 1);
        let smallest = sums
            .map(|(coef, sensitivity)| coef.abs() / sensitivity.error)
            .fold(norm_of_slopes, f64::min);
        BOUND_OVER_ERROR * smallest / inverse.length(y.iter().copied())
    };
    Ok(TOLERANCE * (0..y.ncols()).map(share).fold(1.0, f64::min))
}
