//! From the first solutions of a reduced problem to the final ones: bounds their errors, refines
//! them if the rows are at hand, shortens them, and scales them back.

use crate::design::System;
use crate::double::Double;
use crate::error::Result;
use crate::factor::CANCELLED;
use crate::factor::estimate::Extremes;
use crate::factor::triangle::Triangle;
use crate::matrix::{Columns, ColumnsMut, Matrix, zeros};
use crate::scalar::{EPS, Scalar};
use crate::solve::inverse::Inverse;
use crate::solve::refine::{
    EXTENDED_ROUNDING, Equations, Iterate, perturbation_bound, relative_error,
};
use crate::solve::{Options, Residual, Solution, plan};

/// Up to this many entries a pass takes microseconds, so a small coefficient beside a large one is
/// refined for its own sake, though the solution as a whole is accurate already.
pub const CHEAP_ENTRIES: usize = 1 << 15;
/// Up to this many it takes a microsecond. Beyond, the loss in that coefficient must be greater in
/// proportion to the cost.
const FREE_ENTRIES: f64 = 1024.0;

/// There is a gap if the largest singular value that is dropped is this share below the least kept.
const CLEAR_GAP: f64 = 0.9;

/// What is known of a problem beside its inverse.
#[derive(Clone, Copy)]
pub struct Reduced<'a, T: Scalar> {
    /// The triangle of the rows alone.
    pub data: &'a Triangle<T>,
    /// The triangle that was inverted, in the same scale.
    pub whole: &'a Triangle<T>,
    /// In the stored scale; empty for none.
    pub l2: &'a [f64],
    /// The rows, without which there is no refinement.
    pub system: Option<&'a System<'a, T>>,
}

impl<'a, T: Scalar> Reduced<'a, T> {
    /// With no penalty.
    #[inline]
    pub fn of(triangle: &'a Triangle<T>, system: Option<&'a System<'a, T>>) -> Self {
        Self { data: triangle, whole: triangle, l2: &[], system }
    }
    /// Takes the first solutions `y` to the final ones, in the user's units.
    pub fn finish(
        &self,
        inverse: &Inverse<'_, T>,
        mut y: Matrix<T>,
        options: &Options,
    ) -> Result<Solution<T>> {
        let (n, k) = y.shape();
        let exact_fit = inverse.rank == n && self.l2.is_empty();
        let has_unit_columns = || {
            (0..n).all(|j| {
                let square = self.data.square(j);
                square == 0.0 || (inverse.weights[j].powi(2) / square - 1.0).abs() < 1e-9
            })
        };
        let solved = self.data.solved.as_deref();
        let solved = solved.filter(|solved| {
            solved.rank == inverse.rank && self.l2.is_empty() && has_unit_columns()
        });
        if let Some(solved) = solved {
            y.copy_from(&solved.y);
        }
        let mut rss = match &inverse.by_row {
            Some(by_row) if self.l2.is_empty() => by_row.rest.clone(),
            _ if exact_fit => self.data.rest.clone(),
            _ => self.data.residuals_of(y.all())?,
        };
        let mut refinable = self.system.filter(|_| options.steps > 0 && !inverse.equilibrated);
        let entries = refinable.map_or(usize::MAX, |system| system.shape().0.saturating_mul(n * k));
        let cheap = k <= options.passes && entries <= CHEAP_ENTRIES;
        let cost = (entries as f64 / FREE_ENTRIES).max(1.0);

        // With no gap at the cut-off, which directions were kept is less certain than the fit in them.
        if cost > 1.0 && inverse.gap < CLEAR_GAP * inverse.extremes.smallest {
            refinable = None;
        }
        let (mut bounds, mut iterates) = (Vec::with_capacity(k), Vec::new());
        for target in 0..k {
            let y = y.col(target);
            let length = inverse.length(y.iter().copied());
            let penalty: f64 = self.l2.iter().zip(y).map(|(l2, y)| l2 * y.modulus_squared()).sum();
            // The guard of the Gram route vouches only for the solution without a penalty.
            let spread = if exact_fit { 1.0 } else { inverse.amplification };
            let sensitivity =
                perturbation_bound(inverse, 1.0, spread * length, (rss[target] + penalty).sqrt());
            let bound =
                solved.map_or(inverse.rounding() * sensitivity, |solved| solved.bounds[target]);

            bounds.push(bound);

            let tolerance = options.tolerance;
            let smallest = || {
                y.iter().zip(&inverse.weights).map(|(y, w)| y.norm1() * w).fold(length, f64::min)
            };
            // A single coefficient is judged by the likely error, not by the bound.
            let fine = cheap
                && inverse.rank == n
                && 2.0 * EPS * sensitivity > cost * tolerance * smallest();
            if refinable.is_some() && (fine || bound > tolerance * length) {
                // With too few passes to go round, none is refined.
                refinable = refinable.filter(|_| iterates.len() < options.passes);
                let goal = tolerance / 4.0 * if cheap { smallest() } else { length };
                let (y, floor) =
                    (y.iter().map(|&y| y.into()).collect(), EXTENDED_ROUNDING * sensitivity);
                iterates.push(Iterate { bound, goal, floor, ..Iterate::at(target, y) });
            }
        }

        let mut low = None;
        if let Some(system) = refinable.filter(|_| !iterates.is_empty()) {
            let equations = Equations { system, triangle: self.whole, l2: self.l2, extra: None };
            let steps = options.steps.min(options.passes / iterates.len());
            equations.refine(inverse, &mut iterates, steps)?;
            plan::note(&format_args!("Refinement"));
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
                // The rounding of the largest of graded rows may dwarf the residuals of the others.
                let rounding = CANCELLED * inverse.extremes.largest * length;
                let is_sure = |own: &f64| inverse.by_row.is_none() || own.sqrt() > rounding;
                rss[target] = iterate.rss.filter(is_sure).unwrap_or(rss[target]);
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
        let residuals = rss.into_iter().map(|square| Residual { square, exponent: 0 }).collect();
        Ok(self.scale_back(
            inverse,
            Solution { low, ..Solution::new(y, residuals, bounds, inverse.rank) },
            options,
        ))
    }

    /// Takes a solution in the stored scale, with absolute bounds, to the user's units and precision.
    fn scale_back(
        &self,
        inverse: &Inverse<'_, T>,
        mut solution: Solution<T>,
        options: &Options,
    ) -> Solution<T> {
        let (n, whole) = (solution.x.nrows(), self.whole);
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

        // A last digit of dependent large rows may outweigh all that the small ones say.
        let graded = whole.graded.as_ref().filter(|_| inverse.equilibrated);
        let widest = widest * graded.map_or(1.0, |graded| graded.doubt());

        for target in 0..solution.x.ncols() {
            let (mut length, mut lost) = (0.0, 0.0);
            for (j, x) in solution.x.col_mut(target).iter_mut().enumerate() {
                let (y, shift) = (*x, whole.exponent(n + target) - whole.exponent(j));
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
            solution.residuals[target].exponent = whole.exponent(n + target);
            if self.data.rest[target].is_nan() {
                solution.x.col_mut(target).fill(T::from_parts(f64::NAN, f64::NAN));
            }
        }
        solution.cond = inverse.extremes.cond();
        if let Some(named) = inverse.dependencies.as_ref().and_then(|found| found.named.as_ref()) {
            solution.aliased = named.aliased();
        }
        solution
    }
}
