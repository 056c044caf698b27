//! `lstsq` and `solve` for one matrix.

use crate::design::{Dtype, Masked, Rows, Strided, System, Weights};
use crate::error::{Error, Result};
use crate::factor::strata::{self, RowSize};
use crate::matrix::check_room;
use crate::scalar::Scalar;
use crate::solve::plan::{self, Problem, Purpose, Route};
use crate::solve::rank::cutoff::{Spectrum, Threshold};
use crate::solve::rank::noise;
use crate::solve::reduced::Reduced;
use crate::solve::routes::triangle::{invert_unscaled, solve_reduced};
use crate::solve::routes::{square, wide};
use crate::solve::{Method, Options, Penalty, Solution, faint};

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
    rcond: Option<f64>,
) -> Options {
    /// The passes of refinement that `gelsd` is worth on a narrow matrix.
    const PASSES: usize = 8;
    /// It is worth one more for this many columns.
    const COLUMNS_PER_PASS: usize = 16;
    /// The fixed costs of `gelsd` and of a pass, as the entries that could be read in that time.
    const FIXED_COSTS: [usize; 2] = [8000, 400];
    let for_fixed_cost = FIXED_COSTS[0] / m.saturating_mul(n).saturating_add(FIXED_COSTS[1]);
    let options = Options::new(Threshold::for_lstsq(rcond, m, n), a.is_single() && b.is_single());
    Options { passes: PASSES + m.min(n) / COLUMNS_PER_PASS + for_fixed_cost, ..options }
}

/// The shortest `x` that minimises `‖a x - b‖`, with rank judged as NumPy does, but for columns
/// that are small only beside a large one. `T` must be complex if `a` or `b` is.
pub fn lstsq<T: Scalar>(a: Strided<'_>, b: Strided<'_>, rcond: Option<f64>) -> Result<Solution<T>> {
    let ((m, n), k) = (a.shape(), b.shape().1);
    check_room::<T>(n.max(1), m.min(n).saturating_add(k))?;
    let options = lstsq_options((m, n), a.dtype(), b.dtype(), rcond);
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
pub fn solve<T: Scalar>(
    a: Strided<'_>,
    b: Strided<'_>,
    settings: &Settings<'_>,
) -> Result<Solution<T>> {
    let ((m, n), k) = (a.shape(), b.shape().1);
    let options = settings.options(a.dtype(), b.dtype())?;
    check_room::<T>(n.max(1), m.min(n).saturating_add(k))?;
    let weights = settings.weights.map(Weights::new).transpose()?;
    let found =
        solve_system(&System::new(&a, &b, weights), Some((a, b)), a.dtype(), settings, &options);
    match (found, weights) {
        (Err(Error::NotFinite { .. }), Some(weights)) if weights.positive < m => {
            let [left, right] = [&a, &b].map(|source| Masked { source, weights });
            solve_system(
                &System::new(&left, &right, Some(weights)),
                None,
                a.dtype(),
                settings,
                &options,
            )
        }
        (found, _) => found,
    }
}

/// `arrays` are its two sides, if they can be read as they are.
#[inline]
fn solve_system<T: Scalar>(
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
            (Route::RidgeDual | Route::RidgeRows | Route::Triangle, _) => {}
            _ => return Ok(None),
        }
        let is_refined =
            settings.refine && route == Route::Triangle && options.threshold.is_default;
        let purpose = if is_refined { Purpose::Refining } else { Purpose::General };
        let mut triangle = plan::reduce_for(purpose, system, options.method, true)?;
        if options.threshold.is_default {
            let measure = RowSize::Entries { origin: 0.0, single: options.threshold.is_single() };
            strata::regrade(&mut triangle, system, system.a, measure)?;
            let own = |j| settings.precisions.get(j).copied().unwrap_or(dtype.precision());
            noise::set_precisions(&mut triangle, (0..n).map(own));
            faint::screen(&mut triangle, system)?;
        }
        solve_reduced(route, (&mut triangle, Some(system)), settings.l2, options, |solution, _| {
            Ok(solution)
        })
    })
}
