//! Solves from a triangle: judges the rank, inverts, refines if the rows are at hand, and scales back.

use super::inverse::{Inverse, Truncation};
use super::rank::{Spectrum, Threshold, Verdict};
use super::refine::{EXTENDED_ROUNDING, Equations, Iterate, perturbation_bound, relative_error};
use super::ridge::{Dual, penalised, store_penalty};
use super::{Method, Options, Residual, Solution};
use crate::design::{Rows, System};
use crate::double::Double;
use crate::error::{Error, Result};
use crate::factor::estimate::{Extremes, extremes};
use crate::factor::triangle::Triangle;
use crate::matrix::{Columns, ColumnsMut, Matrix, zeros};
use crate::scalar::{EPS, Scalar};

/// Up to this many entries a pass takes microseconds, so a small coefficient beside a large one is
/// refined for its own sake, though the solution as a whole is accurate already.
pub const CHEAP_ENTRIES: usize = 1 << 15;
/// Up to this many it takes a microsecond. Beyond, the loss in that coefficient must be greater in
/// proportion to the cost.
const FREE_ENTRIES: f64 = 1024.0;

/// The dual form cannot scale the columns. Where that costs more than this factor, as it does
/// with a few very large columns, the penalised triangle is used for all its size.
const DUAL_EXCESS_LIMIT: f64 = 4.0;

/// A triangle's inverse with its first solutions.
pub type Start<'a, T> = (Inverse<'a, T>, Matrix<T>);

/// The triangular inverse, if `accept` takes its estimated condition number.
#[inline]
pub fn at_full_rank<T: Scalar>(
    triangle: &Triangle<T>,
    accept: impl Fn(f64) -> bool,
) -> Result<Option<Start<'_, T>>> {
    if !triangle.r().is_square() {
        return Ok(None);
    }
    let norms = triangle.norms();
    let extremes = extremes(triangle.r(), &norms)?;
    accept(extremes.cond()).then(|| Inverse::triangular(triangle, norms, extremes)).transpose()
}

/// Inverts by the drop-ins' rule. Also returns the columns that were lost below the cut-off.
#[inline]
pub fn invert_as_given<'a, T: Scalar>(
    triangle: &'a Triangle<T>,
    spectrum: &Spectrum,
    a: &dyn Rows<T>,
    threshold: Threshold,
) -> Result<(Start<'a, T>, Vec<usize>)> {
    let n = triangle.unknowns();
    let verdict = (spectrum.count(threshold) < n)
        .then(|| spectrum.judge(triangle, a, threshold))
        .transpose()?;
    // A tiny explicit cut-off may keep a value that is noise where R has an exact zero.
    if verdict.as_ref().is_none_or(|verdict| verdict.rank == n)
        && let Some(start) = at_full_rank(triangle, f64::is_finite)?
    {
        return Ok((start, Vec::new()));
    }
    let verdict = verdict.map_or_else(|| spectrum.judge(triangle, a, threshold), Ok)?;
    Ok((
        Inverse::truncated(triangle, &verdict, Truncation::default())?,
        verdict.lost_columns(triangle),
    ))
}

/// Inverts with every column taken at face value.
pub fn invert_at_face_value<'a, T: Scalar>(
    triangle: &'a Triangle<T>,
    options: &Options<'_>,
) -> Result<Start<'a, T>> {
    let (n, by_svd) = (triangle.unknowns(), options.method == Method::Svd);
    if !by_svd && let Some(start) = at_full_rank(triangle, |cond| options.threshold.clears(cond))? {
        return Ok(start);
    }
    let verdict = Verdict::at_face_value(triangle, options.threshold)?;
    if !by_svd
        && verdict.rank == n
        && let Some(start) = at_full_rank(triangle, f64::is_finite)?
    {
        return Ok(start);
    }
    if options.method == Method::Qr && verdict.rank < verdict.values.len() {
        return Err(Error::Numerical(format!(
            "method=\"qr\" needs full rank, but the rank is {} of {}; use method=\"auto\" or \"svd\"",
            verdict.rank,
            verdict.values.len()
        )));
    }
    Inverse::truncated(triangle, &verdict, Truncation { by_svd, ..options.truncation })
}

/// Solves with every column taken at face value, and with the penalty if there is one.
pub fn solve_reduced<T: Scalar>(
    mut triangle: Triangle<T>,
    system: Option<&System<'_, T>>,
    options: &Options<'_>,
) -> Result<Solution<T>> {
    if options.l2.iter().all(|&penalty| penalty == 0.0) {
        let (inverse, y) = invert_at_face_value(&triangle, options)?;
        return Problem { data: &triangle, whole: &triangle, l2: &[], system }
            .finish(&inverse, y, options);
    }
    let l2 = store_penalty(&mut triangle, options.l2);
    with_penalised_inverse(&triangle, &l2, options, |whole, (inverse, y)| {
        Problem { data: &triangle, whole, l2: &l2, system }.finish(&inverse, y, options)
    })
}

/// The inverse of the problem with the penalty `l2`, and the triangle in the scale of that inverse.
pub fn invert_penalised<T: Scalar>(
    mut triangle: Triangle<T>,
    l2: &[f64],
    options: &Options<'_>,
) -> Result<(Triangle<T>, Inverse<'static, T>)> {
    let l2 = store_penalty(&mut triangle, l2);
    let inverse =
        with_penalised_inverse(&triangle, &l2, options, |_, (inverse, _)| inverse.into_owned())?;
    Ok((triangle, inverse))
}

/// Calls `work` with the triangle that was inverted, and its inverse. `l2` is in the stored scale.
fn with_penalised_inverse<T: Scalar, R>(
    triangle: &Triangle<T>,
    l2: &[f64],
    options: &Options<'_>,
    work: impl FnOnce(&Triangle<T>, Start<'_, T>) -> Result<R>,
) -> Result<R> {
    if options.method != Method::Svd
        && let Some((dual, y)) = Dual::new(triangle, l2)?
    {
        let (norms, extremes) = dual.condition(triangle, l2)?;
        let excess = (dual.norm()? / extremes.cond()).max(1.0);
        if options.threshold.clears(extremes.cond()) && excess <= DUAL_EXCESS_LIMIT {
            return work(triangle, (Inverse::dual(dual, norms, extremes, excess), y));
        }
    }
    let whole = penalised(triangle, l2)?;
    work(&whole, invert_at_face_value(&whole, options)?)
}

/// What is known of a problem beside its inverse.
#[derive(Clone, Copy)]
pub struct Problem<'a, T: Scalar> {
    /// The triangle of the rows alone.
    pub data: &'a Triangle<T>,
    /// The triangle that was inverted, in the same scale.
    pub whole: &'a Triangle<T>,
    /// In the stored scale; empty for none.
    pub l2: &'a [f64],
    /// The rows, without which there is no refinement.
    pub system: Option<&'a System<'a, T>>,
}

impl<T: Scalar> Problem<'_, T> {
    /// Takes the first solutions `y` to the final ones, in the user's units.
    pub fn finish(
        &self,
        inverse: &Inverse<'_, T>,
        mut y: Matrix<T>,
        options: &Options<'_>,
    ) -> Result<Solution<T>> {
        let (n, k) = y.shape();
        let exact_fit = inverse.rank == n && self.l2.is_empty();
        let mut rss =
            if exact_fit { self.data.rest.clone() } else { self.data.residuals_of(y.all())? };
        let refinable = self.system.filter(|_| options.steps > 0);
        let entries = refinable.map_or(usize::MAX, |system| system.shape().0.saturating_mul(n * k));
        let cheap = k <= options.passes && entries <= CHEAP_ENTRIES;
        let reluctance = (entries as f64 / FREE_ENTRIES).max(1.0);

        let (mut bounds, mut iterates) = (Vec::with_capacity(k), Vec::new());
        for target in 0..k {
            let y = y.col(target);
            let length = inverse.length(y.iter().copied());
            let penalty: f64 = self.l2.iter().zip(y).map(|(l2, y)| l2 * y.modulus_squared()).sum();
            // The guard of the Gram route vouches only for the solution without a penalty.
            let spread = if exact_fit { 1.0 } else { inverse.excess };
            let sensitivity =
                perturbation_bound(inverse, 1.0, spread * length, (rss[target] + penalty).sqrt());
            let bound = inverse.rounding() * sensitivity;
            bounds.push(bound);

            let tolerance = options.tolerance;
            let smallest = || {
                y.iter().zip(&inverse.weights).map(|(y, w)| y.norm1() * w).fold(length, f64::min)
            };
            // A single coefficient is judged by the likely error, not by the bound.
            let fine = cheap
                && inverse.rank == n
                && 2.0 * EPS * sensitivity > reluctance * tolerance * smallest();
            if refinable.is_some() && (fine || bound > tolerance * length) {
                let goal = tolerance / 4.0 * if cheap { smallest() } else { length };
                let (y, floor) =
                    (y.iter().map(|&y| y.into()).collect(), EXTENDED_ROUNDING * sensitivity);
                iterates.push(Iterate {
                    target,
                    y,
                    bound,
                    goal,
                    floor,
                    rss: None,
                    energy: f64::INFINITY,
                });
            }
        }

        let mut low = None;
        if let Some(system) = refinable.filter(|_| !iterates.is_empty()) {
            let equations =
                Equations { system, exponents: &self.whole.exponents, l2: self.l2, extra: None };
            let steps = options.steps.min(options.passes / iterates.len());
            equations.refine(inverse, &mut iterates, steps)?;
            low = (options.keep_extended && inverse.rank == n).then(|| zeros(n, k)).transpose()?;
            for iterate in iterates {
                let target = iterate.target;
                for (j, Double { hi, lo }) in iterate.y.into_iter().enumerate() {
                    y[(j, target)] = hi;
                    low.iter_mut().for_each(|low| low[(j, target)] = lo);
                }
                // Refinement finds a best fit, but cannot tell where the null space lies.
                let length = inverse.length(y.col(target).iter().copied());
                let unsure = if inverse.rank < n {
                    perturbation_bound(inverse, inverse.rounding(), length, 0.0)
                } else {
                    0.0
                };
                bounds[target] = iterate.bound + unsure;
                rss[target] = iterate.rss.unwrap_or(rss[target]);
            }
        }

        if inverse.dependencies.is_some() {
            let before: Vec<f64> =
                (0..k).map(|j| inverse.length(y.col(j).iter().copied())).collect();
            y = inverse.shorten(y)?;
            let weighted =
                self.system.and_then(|system| system.weights).map(|weights| weights.positive);
            let exact_rank =
                [Some(self.whole.data.nrows()), weighted].contains(&Some(inverse.rank));
            let growth = inverse.growth(y.clone(), exact_rank);
            for (target, bound) in bounds.iter_mut().enumerate() {
                let stretch = inverse.length(y.col(target).iter().copied()) / before[target];
                *bound *= growth[target] * stretch.max(1.0);
            }
            // Moving along directions that were cut off, but are not noise, changes the fit.
            let Extremes { largest, smallest } = inverse.extremes;
            if smallest - inverse.gap > inverse.rounding() * largest {
                rss = self.data.residuals_of(y.all())?;
            }
        }
        self.scale_back(
            inverse,
            Solution {
                x: y,
                low,
                residuals: rss.into_iter().map(|square| Residual { square, exponent: 0 }).collect(),
                error: bounds,
                ..Solution::empty(inverse.rank)?
            },
            options,
        )
    }

    /// Takes a solution in the stored scale, with absolute bounds, to the user's units and precision.
    fn scale_back(
        &self,
        inverse: &Inverse<'_, T>,
        mut solution: Solution<T>,
        options: &Options<'_>,
    ) -> Result<Solution<T>> {
        let (n, exponents) = (solution.x.nrows(), &self.whole.exponents);
        // Errors are stated for columns of unit length, which are not always those that were judged.
        let norms = (inverse.rank < n).then(|| self.whole.norms());
        let norms = norms.as_ref().unwrap_or(&inverse.weights);
        let ratios = norms.iter().zip(&inverse.weights).map(|(norm, weight)| norm / weight);
        let widest = if inverse.rank < n {
            ratios.filter(|ratio| ratio.is_finite()).fold(0.0, f64::max)
        } else {
            1.0
        };

        for target in 0..solution.x.ncols() {
            let (mut length, mut lost) = (0.0, 0.0);
            for (j, x) in solution.x.col_mut(target).iter_mut().enumerate() {
                let (y, shift) = (*x, exponents[n + target] - exponents[j]);
                *x = y.ldexp(shift);
                let kept =
                    if options.single { x.map_parts(|part| f64::from(part as f32)) } else { *x };
                length += y.scale(norms[j]).modulus_squared();
                lost += (kept.ldexp(-shift) - y).scale(norms[j]).modulus_squared();
                solution
                    .low
                    .iter_mut()
                    .for_each(|low| low[(j, target)] = low[(j, target)].ldexp(shift));
            }
            let length = f64::sqrt(length);
            let bound = solution.error[target] * widest + f64::sqrt(lost) + EPS * length;
            solution.error[target] = relative_error(bound, length);
            solution.residuals[target].exponent = exponents[n + target];
            if self.data.rest[target].is_nan() {
                solution.x.col_mut(target).fill(T::from_parts(f64::NAN, f64::NAN));
            }
        }
        solution.cond = inverse.extremes.cond();
        if let Some(dependencies) = &inverse.dependencies {
            solution.entangled.clone_from(&dependencies.entangled);
        }
        Ok(solution)
    }
}
