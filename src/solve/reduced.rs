//! Solves from a triangle: judges the rank, inverts, refines if the rows are at hand, and scales back.

use super::dual::Dual;
use super::inverse::{Inverse, Truncation};
use super::noise;
use super::rank::{Spectrum, Threshold, Verdict};
use super::refine::{EXTENDED_ROUNDING, Equations, Iterate, perturbation_bound, relative_error};
use super::ridge::{penalised, store_penalty};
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

/// A triangle's inverse with its first solutions.
pub type Start<'a, T> = (Inverse<'a, T>, Matrix<T>);

/// The triangular inverse, if `accept` takes its estimated singular values on unit columns.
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
    accept(extremes).then(|| Inverse::triangular(triangle, norms, extremes)).transpose()
}

/// For [`at_full_rank`], where the rank is known to be full.
pub fn is_regular(extremes: Extremes) -> bool {
    extremes.cond().is_finite()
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
        && let Some(start) = at_full_rank(triangle, is_regular)?
    {
        return Ok((start, Vec::new()));
    }
    let verdict = verdict.map_or_else(|| spectrum.judge(triangle, a, threshold), Ok)?;
    Ok((
        Inverse::truncated(triangle, &verdict, Truncation::default())?,
        verdict.lost_columns(triangle),
    ))
}

/// Inverts by the noise rule, or by an explicit cut-off on columns of unit length.
pub fn invert_at_face_value<'a, T: Scalar>(
    triangle: &'a Triangle<T>,
    options: &Options<'_>,
) -> Result<Start<'a, T>> {
    let (n, by_svd, threshold) =
        (triangle.unknowns(), options.method == Method::Svd, options.threshold);
    let clears = |extremes: Extremes| match threshold.is_default {
        true => noise::clears(triangle, extremes.smallest),
        false => threshold.clears(extremes.cond()),
    };
    if !by_svd && let Some(start) = at_full_rank(triangle, clears)? {
        return Ok(start);
    }
    let (mut verdict, mut even) = match threshold.is_default {
        true => (noise::judge(triangle)?, None),
        false => (Verdict::at_face_value(triangle, threshold)?, None),
    };
    if !by_svd
        && verdict.rank == n
        && let Some(start) = at_full_rank(triangle, is_regular)?
    {
        return Ok(start);
    }
    if let Some(higher) = noise::judge_equilibrated(triangle, verdict.rank)? {
        (even, verdict) = (Some(higher.0), higher.1);
    }
    if options.method == Method::Qr && verdict.rank < verdict.values.len() {
        return Err(Error::Numerical(format!(
            "method=\"qr\" needs full rank, but the rank is {} of {}; use method=\"auto\" or \"svd\"",
            verdict.rank,
            verdict.values.len()
        )));
    }
    let how = Truncation { by_svd, ..options.truncation };
    if even.is_some() || !verdict.noise.is_empty() {
        return Inverse::on_basis(triangle, even.as_ref(), &verdict, how);
    }
    Inverse::truncated(triangle, &verdict, how)
}

/// Those of `columns` that the noise rule finds to depend on the others among them, in order.
pub fn dependent_columns<T: Scalar>(
    triangle: &Triangle<T>,
    columns: &[usize],
) -> Result<Vec<usize>> {
    let part = triangle.select(columns, &[])?;
    // A leading intercept stays.
    let uncounted = usize::from(
        columns.first() == Some(&0)
            && !noise::pure_noise(&part).contains(&0)
            && part.square(0) > 0.0,
    );
    let options = Options {
        truncation: Truncation { uncounted, ..Truncation::default() },
        ..Options::new(Threshold::for_face_value(None, 0.0), false)
    };
    let (inverse, _) = invert_at_face_value(&part, &options)?;
    let dependants = inverse.dependencies.iter().flat_map(|found| found.dependants());
    let mut dependent: Vec<usize> = dependants.map(|&j| columns[j]).collect();
    dependent.sort_unstable();
    Ok(dependent)
}

/// Solves with the penalty, if there is one. Also returns the inverse, if `keep` is set; it is in
/// the scale that `triangle` is left in.
pub fn solve_reduced<T: Scalar>(
    triangle: &mut Triangle<T>,
    system: Option<&System<'_, T>>,
    options: &Options<'_>,
    keep: bool,
) -> Result<(Solution<T>, Option<Inverse<'static, T>>)> {
    let is_penalised = options.l2.iter().any(|&penalty| penalty > 0.0);
    let l2 = if is_penalised { store_penalty(triangle, options.l2) } else { Vec::new() };
    let data = &*triangle;
    let finish = |whole: &Triangle<T>, (inverse, y): Start<'_, T>| {
        let solution = Problem { data, whole, l2: &l2, system }.finish(&inverse, y, options)?;
        let lost =
            if inverse.rank < data.unknowns() { noise::pure_noise(whole) } else { Vec::new() };
        Ok((Solution { lost, ..solution }, keep.then(|| inverse.into_owned()).transpose()?))
    };
    if is_penalised
        && options.method != Method::Svd
        && Dual::suits(data)
        && let Some((dual, y)) = Dual::new(data, &l2)?
    {
        let (norms, extremes) = dual.condition(data, &l2)?;
        let excess = (dual.norm()? / extremes.cond()).max(1.0);
        return finish(data, (Inverse::dual(dual, norms, extremes, excess), y));
    }
    let whole = is_penalised.then(|| penalised(data, &l2)).transpose()?;
    let whole = whole.as_ref().unwrap_or(data);
    finish(whole, invert_at_face_value(whole, options)?)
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
        let refinable = self.system.filter(|_| options.steps > 0 && !inverse.equilibrated);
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
        let rescaled = inverse.rank < n || inverse.equilibrated;
        let norms = rescaled.then(|| self.whole.norms());
        let norms = norms.as_ref().unwrap_or(&inverse.weights);
        let ratios = norms.iter().zip(&inverse.weights).map(|(norm, weight)| norm / weight);
        let widest = if rescaled {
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
        if let Some(named) = inverse.dependencies.as_ref().and_then(|found| found.named.as_ref()) {
            solution.entangled = named.entangled();
        }
        Ok(solution)
    }
}
