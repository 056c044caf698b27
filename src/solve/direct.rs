//! `lstsq` and `solve` for one matrix.

use super::rank::{Spectrum, Threshold};
use super::reduced::{Problem, invert_as_given, solve_reduced};
use super::ridge::check_penalty;
use super::{Method, Options, Solution, faint, noise, wide};
use crate::design::{Rows, Strided, System, Weights};
use crate::error::Result;
use crate::factor::reduce::{Route, reduce, reduce_finite};
use crate::factor::strata::{self, RowSize};
use crate::matrix::check_room;
use crate::scalar::{EPS, Scalar};

/// A wide solution whose error is this many times what its condition explains has small columns
/// that hide in the norm of `x`. The general route, which scales them, may do better.
const WORST_MAGNIFICATION: f64 = 1e3;

/// The keyword arguments of [`solve`].
#[derive(Clone, Copy)]
pub struct Settings<'a> {
    pub weights: Option<&'a dyn Rows<f64>>,
    /// One penalty for each unknown, or empty.
    pub l2: &'a [f64],
    pub rcond: Option<f64>,
    pub method: Method,
    pub refine: bool,
    /// The [precision](crate::design::Kind::precision) of each column, if not that of the array.
    pub precisions: &'a [f64],
}

impl Default for Settings<'_> {
    fn default() -> Self {
        Self {
            weights: None,
            l2: &[],
            rcond: None,
            method: Method::Auto,
            refine: true,
            precisions: &[],
        }
    }
}

/// The steps of refinement, over all right-hand sides, that `lstsq` can afford and still be faster
/// than LAPACK's `gelsd`. That takes as long as about eight steps on a narrow matrix, one more for
/// every sixteen columns, and on a tiny one its fixed cost pays for up to twenty: it is worth
/// 8,000 entries, and a step's own is worth 400.
fn affordable_passes(m: usize, n: usize) -> usize {
    8 + m.min(n) / 16 + 8000 / m.saturating_mul(n).saturating_add(400)
}

#[inline]
pub(super) fn lstsq_options(
    a: Strided<'_>,
    b: Strided<'_>,
    rcond: Option<f64>,
) -> Options<'static> {
    let (m, n) = a.shape();
    let options = Options::new(
        Threshold::for_lstsq(rcond, m, n),
        a.kind().is_single() && b.kind().is_single(),
    );
    Options { passes: affordable_passes(m, n), ..options }
}

impl<'a> Settings<'a> {
    pub(super) fn options(&self, a: Strided<'_>, b: Strided<'_>) -> Result<Options<'a>> {
        check_penalty("l2", self.l2)?;
        let precision = self.precisions.iter().copied().fold(a.kind().precision(), f64::max);
        let threshold = Threshold::for_face_value(self.rcond, precision);
        let options = Options::new(threshold, a.kind().is_single() && b.kind().is_single());
        Ok(Options {
            method: self.method,
            l2: self.l2,
            steps: if self.refine { options.steps } else { 0 },
            ..options
        })
    }
}

/// The shortest `x` that minimises `‖a x - b‖`, with rank judged as NumPy does, but for columns
/// that are small only beside a large one. `T` must be complex if `a` or `b` is.
pub fn lstsq<T: Scalar>(a: Strided<'_>, b: Strided<'_>, rcond: Option<f64>) -> Result<Solution<T>> {
    let (m, n) = a.shape();
    check_room::<T>(n.max(1), m.min(n).saturating_add(b.shape().1))?;
    let options = lstsq_options(a, b, rcond);
    if (1..n).contains(&m)
        && let Some(solution) = wide::as_given(a, b, &options)?
    {
        return Ok(solution);
    }
    let system = System::new(&a, &b, None);
    let mut triangle = reduce(&system, Route::Fastest)?;
    let spectrum = Spectrum::shedding(&mut triangle, options.threshold)?;
    let ((inverse, y), lost) = invert_as_given(&triangle, &spectrum, &a, options.threshold)?;
    let problem = Problem { data: &triangle, whole: &triangle, l2: &[], system: Some(&system) };
    let solution = problem.finish(&inverse, y, &options)?;
    Ok(Solution { singular_values: spectrum.into_values(), lost, ..solution })
}

/// The shortest `x` that minimises `sum(weights * |a x - b|²) + sum(l2 * |x|²)`, with rank judged by
/// [`noise`]. `T` must be complex if `a` or `b` is.
pub fn solve<T: Scalar>(
    a: Strided<'_>,
    b: Strided<'_>,
    settings: &Settings<'_>,
) -> Result<Solution<T>> {
    let (m, n) = a.shape();
    let options = settings.options(a, b)?;
    check_room::<T>(n.max(1), m.min(n).saturating_add(b.shape().1))?;
    let system = System::new(&a, &b, settings.weights.map(Weights::new).transpose()?);
    let worst = |solution: &Solution<T>| solution.error.iter().copied().fold(0.0, f64::max);
    let unpenalised = settings.l2.iter().all(|&penalty| penalty == 0.0);
    let mut by_rows = None;
    if (1..n).contains(&m) && unpenalised && settings.method != Method::Svd {
        by_rows = wide::at_face_value(a, b, system.weights, &options)?;
    }
    let is_sound = |found: &mut Solution<T>| {
        worst(found) <= WORST_MAGNIFICATION * options.tolerance.max(EPS * found.cond)
    };
    if let Some(solution) = by_rows.take_if(is_sound) {
        return Ok(solution);
    }
    let mut triangle = reduce_finite(&system, options.route())?;
    if options.threshold.is_default {
        strata::regrade(
            &mut triangle,
            &system,
            RowSize::Entries { origin: 0.0, single: options.threshold.is_single() },
        )?;
        let own = |j| settings.precisions.get(j).copied().unwrap_or(a.kind().precision());
        noise::set_precisions(&mut triangle, (0..n).map(own));
        faint::screen(&mut triangle, &system)?;
    }
    let (by_columns, _) = solve_reduced(&mut triangle, Some(&system), &options, false)?;
    let is_better = |by_rows: &Solution<T>| {
        by_rows.rank >= by_columns.rank && worst(by_rows) <= worst(&by_columns)
    };
    Ok(by_rows.filter(is_better).unwrap_or(by_columns))
}
