//! Least squares with no penalty. It is solved on the summary's well-conditioned domains where
//! those are better, and converted to plain powers in double-double.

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

/// Residual norms that differ by less than this share of a target's variation belong to one fit.
const SAME_FIT: f64 = 1e-11;

pub fn solve(fitter: &Fitter<'_>) -> Result<Estimate> {
    /// The domains are preferred unless they are this many times worse conditioned.
    const PREFERENCE: f64 = 16.0;
    let plain = fitter.plain()?;
    let domains = &fitter.summary.domains;
    let triangle = &*fitter.on_domains()?;
    let start = invert_on_unit_columns(&plain, &fitter.options())?;
    let better = if domains.is_empty() {
        None
    } else if start.0.rank == plain.unknowns() {
        at_full_rank(triangle, |shifted| shifted.cond() <= PREFERENCE * start.0.extremes.cond())?
    } else if fitter.summary.powers.is_some() {
        // High powers of inputs far from zero are dependent in `f64`, though the polynomials are
        // not.
        let truncation = Truncation { uncounted: 0, ..fitter.options().truncation };
        let on_domains =
            invert_on_unit_columns(triangle, &Options { truncation, ..fitter.options() })?;
        Some(on_domains).filter(|on_domains| on_domains.0.rank > start.0.rank)
    } else {
        None
    };
    match better {
        Some(better) => finish(fitter, triangle, domains, better),
        None => finish(fitter, &plain, &[], start),
    }
}

fn finish(
    fitter: &Fitter<'_>,
    triangle: &Triangle<f64>,
    domains: &[Domain],
    (inverse, y): Start<'_, f64>,
) -> Result<Estimate> {
    let change = fitter.layout.change(&[], domains);
    let mut options = fitter.options();
    options.tolerance =
        options.tolerance.min(tolerance(fitter, triangle, &inverse, &y, &change)?).max(LAST_DIGIT);
    let mut solution = fitter.with_system(domains, |system| {
        Inverted::new(triangle, system, &inverse).finish(y, &options)
    })?;
    if let Some(dependencies) = inverse.dependencies.as_ref().filter(|_| !domains.is_empty()) {
        // Move along the null space to where the plain coefficients are shortest, unless that
        // is so far that the null space's own errors would change the fit.
        let null = dependencies.null_space()?;
        let (directions, coef) =
            (change.apply(null.all(), None)?, change.apply(solution.x.all(), None)?);
        let surplus = solve::least_squares(
            directions.rows_range(fitter.layout.intercepts..).into(),
            coef.rows_range(fitter.layout.intercepts..).into(),
        )?;
        let mut moved = solution.x.clone();
        subtract(moved.all_mut(), null.all(), surplus.x.all())?;
        for (target, after) in triangle.residual_norms(moved.all())?.into_iter().enumerate() {
            let (before, total) =
                (solution.residuals[target].norm(), fitter.summary.variation(target).total);
            if (after - before).abs() <= SAME_FIT * total {
                solution.x.set_column(target, &moved.column(target));
            }
        }
    }
    let noise = noise::pure_noise(triangle);
    let in_plain = |&j: &usize| {
        let is_dropped = noise.contains(&j);
        change.0[j].iter().map(|term| term.0).filter(move |&i| i == j || !is_dropped)
    };
    let mut aliased: Vec<usize> = solution.aliased.iter().flat_map(in_plain).collect();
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

        factors: Some((triangle.copy()?, inverse.into_owned()?)),
        ..Estimate::default()
    })
}

/// The relative error that `y` as a whole may have, if thirteen digits are to survive in the
/// slopes beside a large intercept, and in every coefficient that the conversion makes a sum.
fn tolerance(
    fitter: &Fitter<'_>,
    triangle: &Triangle<f64>,
    inverse: &Inverse<'_, f64>,
    y: &Matrix<f64>,
    change: &Change,
) -> Result<f64> {
    /// The bound on the error is about this many times the error itself.
    const CAUTION: f64 = 8.0;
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
    // The error in each plain coefficient, for a unit error in `y`, and its number of terms.
    let mut exposure = vec![(0.0, 0); n];
    for (j, column) in change.0.iter().enumerate() {
        for &(i, entry) in column {
            exposure[i] = (
                exposure[i].0 + triangle.stored(j, entry.hi.abs() / inverse.weights[j]),
                exposure[i].1 + 1,
            );
        }
    }
    let share = |target| {
        let y = y.col(target);
        let slopes = inverse.length(
            y.iter().enumerate().map(|(j, &y)| if j < fitter.layout.intercepts { 0.0 } else { y }),
        );
        let sums = coef.col(target).iter().zip(&exposure).filter(|(_, exposure)| exposure.1 > 1);
        CAUTION * sums.map(|(coef, exposure)| coef.abs() / exposure.0).fold(slopes, f64::min)
            / inverse.length(y.iter().copied())
    };
    Ok(TOLERANCE * (0..y.ncols()).map(share).fold(1.0, f64::min))
}
