//! Takes the first solutions of a triangle to the final ones. It bounds their errors, refines them if
//! the rows are at hand, makes them the minimum-norm solutions, and scales them to the user's units.

use crate::design::System;
use crate::double::Double;
use crate::error::Result;
use crate::factor::CANCELLATION_TOLERANCE;
use crate::factor::estimate::Extremes;
use crate::factor::triangle::{Solved, Triangle};
use crate::matrix::{Columns, ColumnsMut, Matrix, zeros};
use crate::scalar::{EPS, Scalar};
use crate::solve::inverse::Inverse;
use crate::solve::refine::{
    EXTENDED_ROUNDING, Equations, Iterate, perturbation_bound, relative_error,
};
use crate::solve::{Options, Residual, Solution};

/// Up to this many entries a pass of refinement takes microseconds. A small coefficient beside a large
/// one is then refined for its own sake, though the solution as a whole is accurate already.
pub const CHEAP_ENTRIES: usize = 1 << 15;
/// Up to this many entries a pass takes one microsecond. With more, a small coefficient is refined
/// only if its likely error exceeds the tolerance by a factor that grows with the cost of the pass.
const MICROSECOND_ENTRIES: f64 = 1024.0;
/// The spectrum has a gap if the distance from the smallest singular value that is kept to the
/// largest that is dropped is at least this share of the former.
const CLEAR_GAP: f64 = 0.9;

/// A problem whose triangle has been inverted.
#[derive(Clone, Copy)]
pub struct Inverted<'a, T: Scalar> {
    /// The triangle of the rows alone.
    pub data: &'a Triangle<T>,
    /// The triangle that was inverted, which includes any ridge. It is in the same scale.
    pub whole: &'a Triangle<T>,
    /// The ridge of each unknown in the stored scale, or an empty slice.
    pub l2: &'a [f64],
    /// The rows, without which there is no refinement.
    pub system: Option<&'a System<'a, T>>,
    pub inverse: &'a Inverse<'a, T>,
}

/// The solutions of all targets, in the triangle's stored scale.
struct StoredSolutions<T> {
    y: Matrix<T>,
    /// The low parts of `y` in double-double, if it was refined and they were asked for.
    low: Option<Matrix<T>>,
    rss: Vec<f64>,
    /// A bound on the length of each solution's error, in the units that the rank was judged in.
    bounds: Vec<f64>,
}

impl<'a, T: Scalar> Inverted<'a, T> {
    /// A problem with no penalty.
    #[inline]
    pub fn new(
        triangle: &'a Triangle<T>,
        system: Option<&'a System<'a, T>>,
        inverse: &'a Inverse<'a, T>,
    ) -> Self {
        Self { data: triangle, whole: triangle, l2: &[], system, inverse }
    }

    /// Takes the first solutions `y`, which the inverse gave, to the final ones.
    pub fn finish(&self, y: Matrix<T>, options: &Options) -> Result<Solution<T>> {
        let mut solutions = self.first_solutions(y)?;
        if let Some(system) = self.system {
            self.refine(system, &mut solutions, options)?;
        }
        if self.inverse.dependencies.is_some() {
            solutions = self.minimum_norm(solutions)?;
        }
        Ok(self.scale_back(solutions, options))
    }

    /// Whether the solutions are those of unpenalised least squares at full rank.
    fn is_full_projection(&self) -> bool {
        self.inverse.rank == self.data.unknowns() && self.l2.is_empty()
    }

    /// The length of one column of `y`, in the units that the rank was judged in.
    fn length(&self, y: &Matrix<T>, target: usize) -> f64 {
        self.inverse.length(y.col(target).iter().copied())
    }

    /// The solutions that the reduction found more accurately than the triangle can, if they are
    /// those of this problem and their bounds are in the inverse's units.
    fn solved_by_reduction(&self) -> Option<&Solved<T>> {
        let solved = self.data.solved.as_deref()?;
        let has_unit_length = |j: usize| {
            let square = self.data.squared_norm(j);
            square == 0.0 || (self.inverse.weights[j].powi(2) / square - 1.0).abs() < 1e-9
        };
        let is_same_problem = solved.rank == self.inverse.rank && self.l2.is_empty();
        if is_same_problem && (0..self.data.unknowns()).all(has_unit_length) {
            Some(solved)
        } else {
            None
        }
    }

    /// The error of one solution for a unit of relative error in the data.
    fn sensitivity(&self, solutions: &StoredSolutions<T>, target: usize) -> f64 {
        let y = solutions.y.col(target);
        let penalty: f64 = self.l2.iter().zip(y).map(|(l2, y)| l2 * y.modulus_squared()).sum();
        // The check on a Gram matrix vouches only for the solution without a penalty.
        let amplification =
            if self.is_full_projection() { 1.0 } else { self.inverse.amplification };
        let length = amplification * self.length(&solutions.y, target);
        perturbation_bound(self.inverse, 1.0, length, (solutions.rss[target] + penalty).sqrt())
    }

    /// Gives the first solutions their residuals and their error bounds.
    fn first_solutions(&self, mut y: Matrix<T>) -> Result<StoredSolutions<T>> {
        let solved = self.solved_by_reduction();
        if let Some(solved) = solved {
            y.copy_from(&solved.y);
        }
        let rss = match &self.inverse.by_row {
            Some(by_row) if self.l2.is_empty() => by_row.rss.clone(),
            _ if self.is_full_projection() => self.data.rss.clone(),
            _ => self.data.residuals_of(y.all())?,
        };
        let mut solutions = StoredSolutions { y, low: None, rss, bounds: Vec::new() };
        solutions.bounds = match solved {
            Some(solved) => solved.bounds.clone(),
            None => (0..solutions.y.ncols())
                .map(|target| self.inverse.rounding() * self.sensitivity(&solutions, target))
                .collect(),
        };
        Ok(solutions)
    }

    /// The solutions that need refinement, each with its goal. There are none if refinement cannot
    /// help, or if more solutions need it than there are passes allowed.
    fn iterates_to_refine(
        &self,
        rows: usize,
        solutions: &StoredSolutions<T>,
        options: &Options,
    ) -> Vec<Iterate<T>> {
        let inverse = self.inverse;
        let (n, k) = solutions.y.shape();
        let entries = rows.saturating_mul(n * k);
        let is_cheap = k <= options.passes && entries <= CHEAP_ENTRIES;
        let cost = (entries as f64 / MICROSECOND_ENTRIES).max(1.0);
        // With no gap at the cut-off, the error lies mostly in which directions were kept, and
        // refinement cannot reduce that.
        let has_no_gap = inverse.gap < CLEAR_GAP * inverse.extremes.smallest;
        let mut iterates = Vec::new();
        if options.steps == 0 || inverse.equilibrated || (has_no_gap && cost > 1.0) {
            return iterates;
        }
        for target in 0..k {
            let y = solutions.y.col(target);
            let length = self.length(&solutions.y, target);
            let bound = solutions.bounds[target];
            // A term is the size of one coefficient, in the units that the rank was judged in.
            let mut least_term = length;
            let mut has_rough_term = false;
            if is_cheap {
                let terms = y.iter().zip(&inverse.weights).map(|(y, weight)| y.norm1() * weight);
                least_term = terms.fold(length, f64::min);
                // A single coefficient is judged by the likely error, and not by the bound.
                let likely_error = 2.0 * EPS * self.sensitivity(solutions, target);
                has_rough_term =
                    inverse.rank == n && likely_error > cost * options.tolerance * least_term;
            }
            if has_rough_term || bound > options.tolerance * length {
                if iterates.len() == options.passes {
                    return Vec::new();
                }
                iterates.push(Iterate {
                    bound,
                    goal: options.tolerance / 4.0 * least_term,
                    floor: EXTENDED_ROUNDING * self.sensitivity(solutions, target),
                    ..Iterate::at(target, y.iter().map(|&y| y.into()).collect())
                });
            }
        }
        iterates
    }

    /// Refines the solutions that need it against the rows.
    fn refine(
        &self,
        system: &System<'_, T>,
        solutions: &mut StoredSolutions<T>,
        options: &Options,
    ) -> Result<()> {
        let inverse = self.inverse;
        let (n, k) = solutions.y.shape();
        let mut iterates = self.iterates_to_refine(system.shape().0, solutions, options);
        if iterates.is_empty() {
            return Ok(());
        }
        let steps = options.steps.min(options.passes / iterates.len());
        Equations { system, triangle: self.whole, l2: self.l2 }.refine(
            inverse,
            &mut iterates,
            steps,
        )?;
        if options.keep_extended && inverse.rank == n {
            solutions.low = Some(zeros(n, k)?);
        }
        for iterate in iterates {
            let target = iterate.target;
            for (j, Double { hi, lo }) in iterate.y.into_iter().enumerate() {
                solutions.y[(j, target)] = hi;
                if let Some(low) = &mut solutions.low {
                    low[(j, target)] = lo;
                }
            }
            let length = self.length(&solutions.y, target);
            solutions.bounds[target] = iterate.bound;
            if inverse.rank < n {
                // Refinement finds a best fit, but cannot tell where the null space lies.
                solutions.bounds[target] +=
                    perturbation_bound(inverse, inverse.rounding(), length, 0.0);
            }
            // The rounding of the largest of graded rows may dwarf the residuals of the others.
            let rounding = CANCELLATION_TOLERANCE * inverse.extremes.largest * length;
            if let Some(rss) = iterate.rss
                && (inverse.by_row.is_none() || rss.sqrt() > rounding)
            {
                solutions.rss[target] = rss;
            }
        }
        Ok(())
    }

    /// Moves the solutions of a rank-deficient problem along the null space to the shortest ones.
    fn minimum_norm(&self, mut solutions: StoredSolutions<T>) -> Result<StoredSolutions<T>> {
        let inverse = self.inverse;
        let targets = 0..solutions.y.ncols();
        let lengths_before =
            Vec::from_iter(targets.map(|target| self.length(&solutions.y, target)));
        solutions.y = inverse.shorten(solutions.y)?;
        let weighted_rows =
            self.system.and_then(|system| system.weights).map(|weights| weights.positive);
        let has_full_row_rank =
            inverse.rank == self.whole.data.nrows() || weighted_rows == Some(inverse.rank);
        let growth = inverse.growth(solutions.y.clone(), has_full_row_rank);
        for (target, length_before) in lengths_before.into_iter().enumerate() {
            let stretch = self.length(&solutions.y, target) / length_before;
            solutions.bounds[target] *= growth[target] * stretch.max(1.0);
        }
        // Moving along directions that were cut off, but are not noise, changes the fit.
        let Extremes { largest, smallest } = inverse.extremes;
        if smallest - inverse.gap > inverse.rounding() * largest {
            solutions.rss = self.data.residuals_of(solutions.y.all())?;
        }
        Ok(solutions)
    }

    /// Takes the solutions to the user's units and precision, and makes their error bounds relative.
    fn scale_back(&self, solutions: StoredSolutions<T>, options: &Options) -> Solution<T> {
        let Self { inverse, whole, .. } = *self;
        let StoredSolutions { y: mut x, mut low, rss, bounds: mut errors } = solutions;
        let n = x.nrows();
        // Errors are stated for columns of unit length, which are not always those that were judged.
        let unit_norms;
        let mut norms = &inverse.weights;
        let mut magnification = 1.0;
        if inverse.rank < n || inverse.equilibrated {
            unit_norms = whole.norms();
            norms = &unit_norms;
            let ratios = norms.iter().zip(&inverse.weights).map(|(norm, weight)| norm / weight);
            magnification = ratios.filter(|ratio| ratio.is_finite()).fold(0.0, f64::max);
        }
        if inverse.equilibrated
            && let Some(graded) = &whole.graded
        {
            // Where large rows depend on each other, a change in their last digits may move the
            // solution more than all the small rows do.
            magnification *= graded.cancellation_error_factor();
        }
        for (target, error) in errors.iter_mut().enumerate() {
            let mut squared_length = 0.0;
            let mut squared_rounding = 0.0;
            for (j, x) in x.col_mut(target).iter_mut().enumerate() {
                let y = *x;
                let shift = whole.exponent(n + target) - whole.exponent(j);
                *x = y.ldexp(shift);
                let returned =
                    if options.single { x.map_parts(|part| f64::from(part as f32)) } else { *x };
                squared_length += y.scale(norms[j]).modulus_squared();
                squared_rounding += (returned.ldexp(-shift) - y).scale(norms[j]).modulus_squared();
                if let Some(low) = &mut low {
                    low[(j, target)] = low[(j, target)].ldexp(shift);
                }
            }
            let length = f64::sqrt(squared_length);
            let bound = *error * magnification + f64::sqrt(squared_rounding) + EPS * length;
            *error = relative_error(bound, length);
            if self.data.rss[target].is_nan() {
                x.col_mut(target).fill(T::from_parts(f64::NAN, f64::NAN));
            }
        }
        let residual = |(target, square)| Residual { square, exponent: whole.exponent(n + target) };
        let residuals = rss.into_iter().enumerate().map(residual).collect();
        let named =
            inverse.dependencies.as_ref().and_then(|dependencies| dependencies.named.as_ref());
        Solution {
            low,
            cond: inverse.extremes.cond(),
            aliased: named.map(|dependence| dependence.aliased()).unwrap_or_default(),
            ..Solution::new(x, residuals, errors, inverse.rank)
        }
    }
}
