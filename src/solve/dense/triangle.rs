//! Solves from the triangle of the rows, with or without a ridge: judges the rank, and inverts.

use crate::design::{Rows, System};
use crate::error::{Error, Result};
use crate::factor::estimate::{Extremes, extremes};
use crate::factor::triangle::Triangle;
use crate::matrix::Matrix;
use crate::rank::cutoff::{Spectrum, Threshold};
use crate::rank::noise;
use crate::rank::verdict::NumericalRank;
use crate::scalar::Scalar;
use crate::solve::finish::Inverted;
use crate::solve::inverse::Inverse;
use crate::solve::penalty::dual::Dual;
use crate::solve::penalty::ridge::{penalised, store_penalty};
use crate::solve::plan::Solver;
use crate::solve::{Method, Options, Penalty, Solution, Truncation};

/// The inverse of a triangle, with the solutions that it gives before any refinement.
pub type Start<'a, T> = (Inverse<'a, T>, Matrix<T>);

/// Inverts the triangle at full rank, if it is square and `accept` takes the estimates of its
/// extreme singular values on columns of unit length.
#[inline]
pub fn at_full_rank<T: Scalar>(
    triangle: &Triangle<T>,
    accept: impl Fn(Extremes) -> bool,
) -> Result<Option<Start<'_, T>>> {
    if !triangle.r().is_square() {
        return Ok(None);
    }
    let norms = triangle.norms();
    let extremes = extremes(triangle.r(), &norms)?;
    if !accept(extremes) {
        return Ok(None);
    }
    Inverse::triangular(triangle, norms, extremes).map(Some)
}

/// Whether a triangle is not singular. It is the test for [`at_full_rank`] where the rank is known
/// to be full.
pub fn is_regular(extremes: Extremes) -> bool {
    extremes.cond().is_finite()
}

/// Inverts the triangle at the rank of [the drop-ins' rule](crate::rank::cutoff). Also returns the
/// columns that are not zero but lie below the cut-off.
#[inline]
pub fn invert_unscaled<'a, T: Scalar>(
    triangle: &'a Triangle<T>,
    spectrum: &Spectrum,
    a: &dyn Rows<T>,
    threshold: Threshold,
) -> Result<(Start<'a, T>, Vec<usize>)> {
    let n = triangle.unknowns();
    let verdict = if spectrum.count(threshold) < n {
        Some(spectrum.judge(triangle, a, threshold)?)
    } else {
        None
    };
    // A tiny explicit cut-off may keep a value that is noise where R has an exact zero.
    if verdict.as_ref().is_none_or(|verdict| verdict.rank == n)
        && let Some(start) = at_full_rank(triangle, is_regular)?
    {
        return Ok((start, Vec::new()));
    }
    let verdict = match verdict {
        Some(verdict) => verdict,
        None => spectrum.judge(triangle, a, threshold)?,
    };
    let start = Inverse::truncated(triangle, None, &verdict, Truncation::default())?;
    Ok((start, verdict.lost_columns(triangle)))
}

/// Inverts the triangle at the rank of the noise rule, or of an explicit cut-off on columns of unit
/// length.
pub fn invert_on_unit_columns<'a, T: Scalar>(
    triangle: &'a Triangle<T>,
    options: &Options,
) -> Result<Start<'a, T>> {
    let n = triangle.unknowns();
    let by_svd = options.method == Method::Svd;
    let threshold = options.threshold;
    let is_surely_full = |extremes: Extremes| {
        if threshold.is_default {
            noise::clears(triangle, extremes.smallest)
        } else {
            threshold.clears(extremes.cond())
        }
    };
    if !by_svd && let Some(start) = at_full_rank(triangle, is_surely_full)? {
        return Ok(start);
    }
    let mut verdict = if threshold.is_default {
        noise::judge(triangle)?
    } else {
        NumericalRank::on_unit_columns(triangle, threshold)?
    };
    if !by_svd
        && verdict.rank == n
        && let Some(start) = at_full_rank(triangle, is_regular)?
    {
        return Ok(start);
    }
    let mut equilibrated = None;
    if let Some((scaled_triangle, better)) = noise::judge_equilibrated(triangle, &verdict)? {
        equilibrated = Some(scaled_triangle);
        verdict = better;
    }
    if options.method == Method::Qr && verdict.rank < verdict.values.len() {
        return Err(Error::Numerical(format!(
            "method=\"qr\" needs full rank, but the rank is {} of {}; use method=\"auto\" or \"svd\"",
            verdict.rank,
            verdict.values.len()
        )));
    }
    let truncation = Truncation { by_svd, ..options.truncation };
    Inverse::truncated(triangle, equilibrated.as_ref(), &verdict, truncation)
}

/// Lists, in order, those of `columns` that the noise rule finds to depend on the others among
/// them.
pub fn dependent_columns<T: Scalar>(
    triangle: &Triangle<T>,
    columns: &[usize],
) -> Result<Vec<usize>> {
    let part = triangle.select(columns, &[])?;
    // A leading intercept stays in the basis.
    let uncounted = usize::from(
        columns.first() == Some(&0)
            && !noise::pure_noise(&part).contains(&0)
            && part.squared_norm(0) > 0.0,
    );
    let options = Options {
        truncation: Truncation { uncounted, ..Truncation::default() },
        ..Options::new(Threshold::for_unit_columns(None, 0.0), false)
    };
    let (inverse, _) = invert_on_unit_columns(&part, &options)?;
    let dependants = inverse.dependencies.iter().flat_map(|dependencies| dependencies.dependants());
    let mut dependent: Vec<usize> = dependants.map(|&j| columns[j]).collect();
    dependent.sort_unstable();
    Ok(dependent)
}

/// Solves by `solver`, unless it declines, and passes the solution and the inverse to `then`. The
/// inverse is in the scale that `triangle` is left in.
#[inline]
pub fn solve_reduced<T: Scalar, R>(
    solver: Solver,
    (triangle, system): (&mut Triangle<T>, Option<&System<'_, T>>),
    penalty: &Penalty,
    options: &Options,
    then: impl FnOnce(Solution<T>, Inverse<'_, T>) -> Result<R>,
) -> Result<Option<R>> {
    let l2 = store_penalty(triangle, penalty.diagonal());
    let data = &*triangle;
    let with_ridge =
        if solver == Solver::RidgeRows { Some(penalised(data, penalty.diagonal())?) } else { None };
    let whole = with_ridge.as_ref().unwrap_or(data);
    let (inverse, y) = if solver == Solver::RidgeDual {
        let Some((dual, y)) = Dual::new(data, &l2)? else { return Ok(None) };
        let (norms, extremes) = dual.condition(data, &l2)?;
        let amplification = (dual.norm()? / extremes.cond()).max(1.0);
        (Inverse::dual(dual, norms, extremes, amplification), y)
    } else {
        invert_on_unit_columns(whole, options)?
    };
    let solution =
        Inverted { data, whole, l2: &l2, system, inverse: &inverse }.finish(y, options)?;
    let lost = if inverse.rank < data.unknowns() { noise::pure_noise(whole) } else { Vec::new() };
    then(Solution { lost, ..solution }, inverse).map(Some)
}
