//! Solutions of the normal equations, refined against the rows.
//!
//! Each step solves the normal equations for the gradient at the last solution. That shrinks the error by
//! the factor's contraction, down to a floor that the rounding errors of the gradient set. When that floor
//! is too high, the steps go on in more precise arithmetic.

use super::factor::{NormalFactor, Scaling};
use super::gradient::{Arithmetic, GradientPass, PACKED_TARGETS};
use super::problem::{
    Goal, NormalProblem, NormalSolutions, SECOND_SAMPLE_ROWS, TARGET_SAMPLE_ROWS, TargetFit,
};
use crate::design::shifted::Shifted;
use crate::error::Result;
use crate::factor::cross_products::CrossProducts;
use crate::factor::dense::{solve_upper, solve_upper_adjoint};
use crate::kernel::Precision;
use crate::matrix::{Columns, ColumnsMut, Matrix, copy_of, zeros};
use crate::scalar::{EPS, norm};
use crate::solve::dispatch;
use crate::solve::plan::{self, GramPrecision, Shape};
use crate::solve::stopping::{Progress, WORST_CONTRACTION};

/// Solves by a Gram matrix in the cheapest precision whose errors refinement can remove. It declines
/// if neither precision will do.
pub fn by_refinement(
    problem: NormalProblem<'_>,
    goal: Goal,
) -> Result<Option<(NormalFactor, NormalSolutions)>> {
    let (m, k) = problem.b.shape();
    let Some(scaling) = Scaling::new(problem)? else { return Ok(None) };
    let b = Shifted::new(problem.b, 0..k, TARGET_SAMPLE_ROWS, true)?;
    let shape = Shape::new(m, scaling.unknowns(), k);
    let precisions = plan::gram_precisions(shape, goal.has_single_results(), goal.keeps_factor);
    dispatch::try_each(precisions, |precision| match precision {
        GramPrecision::SingleGram => in_precision::<f32>(&scaling, &b, goal),
        GramPrecision::DoubleGram if scaling.sample_is_regular()? => {
            in_precision::<f64>(&scaling, &b, goal)
        }
        GramPrecision::DoubleGram => Ok(None),
    })
}

/// Factors a Gram matrix whose products are taken in the precision `R`, and refines its solutions for
/// the targets `b`. It declines if the factor is too inaccurate, or if most of the targets do not suit it.
fn in_precision<R: Precision>(
    scaling: &Scaling<'_>,
    b: &Shifted<'_>,
    goal: Goal,
) -> Result<Option<(NormalFactor, NormalSolutions)>> {
    let system = scaling.beside(b);
    let order = system.order();
    let k = b.columns();
    let CrossProducts { products, target_squares } =
        CrossProducts::of::<R>(system, std::slice::from_ref(&(0..b.rows())))?;
    let mut right = copy_of(products.columns_range(order..))?;
    let Some(factor) = NormalFactor::new::<R>(scaling, products.remove_columns(order, k))? else {
        return Ok(None);
    };
    if factor.contraction > WORST_CONTRACTION || !goal.accepts(factor.contraction, b.rows()) {
        return Ok(None);
    }
    let suitable_by = |sample: &Shifted<'_>| {
        let is_suitable = |target: usize| {
            let typical = (target_squares[target] / factor.total_weight()).sqrt();
            let has_underflowed =
                typical == 0.0 && right.col(target).iter().any(|&product| product != 0.0);
            let small_step = sample.small_steps[target] * b.scales[target];
            goal.suits_target(small_step, typical) && !has_underflowed
        };
        Vec::from_iter((0..k).filter(|&target| is_suitable(target)))
    };
    let mut suitable = suitable_by(b);
    if suitable.len() < k {
        let mut resampled = b.clone();
        resampled.measure_steps_again(SECOND_SAMPLE_ROWS)?;
        suitable = suitable_by(&resampled);
    }
    // The other targets will need the triangle anyway, which then may as well solve a few more.
    if 2 * suitable.len() < k {
        return Ok(None);
    }
    let measure = |target: usize| {
        let fit = factor.measure_target(
            b.shifts[target],
            b.scales[target],
            right[(order - 1, target)],
            target_squares[target],
        );
        TargetFit { error: f64::INFINITY, ..fit }
    };
    let mut fits = Vec::from_iter((0..k).map(measure));
    if !scaling.problem.has_intercept {
        // No unknown takes up the shift of a target, so it is put back.
        for target in 0..k {
            let shift = b.shifts[target] * b.scales[target];
            right
                .col_mut(target)
                .iter_mut()
                .zip(&factor.sums)
                .for_each(|(product, sum)| *product += shift * sum);
        }
    }
    let mut y = scaling.onto_unknowns(right);
    factor.solve(y.all_mut())?;
    let mut refinement =
        Refinement { scaling, factor: &factor, b, suitable, target_squares, y, goal };
    if !refinement.run(&mut fits)? {
        return Ok(None);
    }
    let mut x = zeros(scaling.unknowns(), k)?;
    scaling.write_solutions(refinement.y.transpose().all_mut(), b, x.all_mut(), &mut fits);
    Ok(Some((factor, NormalSolutions { x, fits })))
}

/// The solutions of all targets, as they are refined.
struct Refinement<'a> {
    scaling: &'a Scaling<'a>,
    factor: &'a NormalFactor,
    b: &'a Shifted<'a>,
    /// The targets whose errors can be bounded. The others are carried along, and left unsolved.
    suitable: Vec<usize>,
    /// The squared norms of the shifted and scaled targets.
    target_squares: Vec<f64>,
    y: Matrix<f64>,
    goal: Goal,
}

/// What one step has shown of the errors, relative to the solutions.
#[derive(Default)]
struct StepOutcome {
    /// The largest correction.
    size: f64,
    /// The largest error that more steps in the same arithmetic can remove.
    removable: f64,
    /// The largest error that they cannot remove.
    floor: f64,
    /// Whether the correction was too large for some residual sum of squares to be found from it.
    has_rough_rss: bool,
}

impl Refinement<'_> {
    /// The relative error that a pass in this `arithmetic` leaves of a target's solution. `block_norm` is
    /// the size that the rounding errors of its gradient go with.
    fn floor(&self, arithmetic: Arithmetic, target: usize, block_norm: f64) -> f64 {
        let NormalFactor { spreads, inverse_norm, gradient_gain, .. } = self.factor;
        let y = self.y.col(target);
        let terms = y.iter().zip(spreads).map(|(y, spread)| (y * spread).powi(2)).sum::<f64>();
        // The residuals have a rounding of the target and of each term. Under a ridge that dwarfs the columns,
        // only a small share of that reaches the fit.
        let of_residuals = (terms + self.target_squares[target]).sqrt() * gradient_gain.min(1.0);
        let of_gradient = 2.0 * gradient_gain * block_norm;
        arithmetic.epsilon() * inverse_norm * of_residuals.hypot(of_gradient)
    }

    /// An `error` of a target's solution, relative to its length.
    fn relative(&self, error: f64, target: usize) -> f64 {
        if error == 0.0 { 0.0 } else { error / self.factor.length(self.y.col(target)) }
    }

    /// The cheapest arithmetic whose floor is likely to be within the tolerance for every target.
    fn first_arithmetic(&self) -> Arithmetic {
        let (n, k) = self.y.shape();
        // The products of a column with independent errors add up to this share of their norms.
        let share = (n as f64 / self.b.rows() as f64).sqrt();
        let is_enough = |&target: &usize| {
            let floor =
                self.floor(Arithmetic::Single, target, share * self.target_squares[target].sqrt());
            self.relative(floor, target) < self.goal.tolerance
        };
        let wants_exact_rss = self.goal.rss_tolerance.is_some();
        if k >= PACKED_TARGETS && !wants_exact_rss && self.suitable.iter().all(is_enough) {
            Arithmetic::Single
        } else {
            Arithmetic::Double
        }
    }

    /// Refines until every target is within the tolerance, and records their errors and residuals in
    /// `fits`. Returns whether that succeeded.
    fn run(&mut self, fits: &mut [TargetFit]) -> Result<bool> {
        let tolerance = self.goal.tolerance;
        let mut is_done = self.goal.rss_tolerance.is_none();
        for &target in &self.suitable {
            let fit = &mut fits[target];
            let size = self.factor.length(self.y.col(target)) + self.target_squares[target].sqrt();
            fit.error = self.relative(self.factor.contraction * size, target) + EPS;
            is_done &= fit.error <= tolerance / 16.0;
        }
        let mut arithmetic = self.first_arithmetic();
        let mut progress = Progress::default();
        let mut contraction = self.factor.contraction;
        while !is_done {
            let last_size = progress.last_size();
            let step = self.step(arithmetic, &mut contraction, last_size, fits)?;
            is_done = step.removable + step.floor <= tolerance && !step.has_rough_rss;
            let has_stalled = !progress.accepts(step.size);
            let is_at_floor = step.floor > tolerance / 2.0 && step.removable <= step.floor;
            if !is_done && (has_stalled || is_at_floor) {
                if arithmetic == Arithmetic::DoubleDouble || !step.size.is_finite() {
                    return Ok(false);
                }
                let is_single = arithmetic == Arithmetic::Single;
                arithmetic = if is_single { Arithmetic::Double } else { Arithmetic::DoubleDouble };
                progress = Progress::default();
            }
        }
        Ok(true)
    }

    /// Corrects every solution once. It updates the estimate of the `contraction` from the size of
    /// the correction. `last_size` is that of the step before, and is infinite for the first step in this
    /// arithmetic.
    fn step(
        &mut self,
        arithmetic: Arithmetic,
        contraction: &mut f64,
        last_size: f64,
        fits: &mut [TargetFit],
    ) -> Result<StepOutcome> {
        let Self { scaling, factor, b, .. } = *self;
        if arithmetic == Arithmetic::Single {
            // The pass takes the solutions in single precision, and corrects those.
            self.y.apply(|y| *y = f64::from(*y as f32));
        }
        let gradient = GradientPass { scaling, factor, b, y: &self.y }.run(arithmetic)?;
        let mut corrections = gradient.of_objective(scaling, &self.y)?;
        solve_upper_adjoint(factor.r.all(), corrections.all_mut())?;
        let energies = Vec::from_iter((0..fits.len()).map(|target| norm(corrections.col(target))));
        solve_upper(factor.r.all(), corrections.all_mut())?;
        self.y += &corrections;

        let mut outcome = StepOutcome::default();
        let sizes = Vec::from_iter(
            (0..fits.len())
                .map(|target| self.relative(energies[target] * factor.inverse_norm, target)),
        );
        outcome.size = self
            .suitable
            .iter()
            .map(|&target| sizes[target])
            .fold(0.0, |most, size| if size.is_nan() { f64::INFINITY } else { size.max(most) });
        // The first correction is the error that one solve makes, and the later ones show the same ratio.
        let measured = outcome.size / last_size.min(1.0);
        *contraction = if last_size.is_finite() {
            contraction.min(16.0 * measured).max(measured)
        } else {
            contraction.max(4.0 * measured)
        };
        let margin = scaling.a.rounding_margin;
        // One correction need not lie in the directions that contract worst, but a second one does.
        let worst_contraction = *contraction * if last_size.is_finite() { 1.0 } else { margin };
        let share_left = 2.0 * worst_contraction.min(1.0);
        for &target in &self.suitable {
            let fit = &mut fits[target];
            let floor = self.floor(arithmetic, target, gradient.block_squares[target].sqrt());
            let floor = self.relative(floor, target) + margin * EPS;
            fit.error = share_left * sizes[target] + floor;
            outcome.floor = outcome.floor.max(floor);
            // The step takes its energy off the objective, and the ridge has the rest of the change.
            let terms = self.y.col(target).iter().zip(corrections.col(target)).zip(&scaling.l2);
            let ridge_change: f64 = terms.map(|((y, step), l2)| l2 * step * (2.0 * y - step)).sum();
            let rss = gradient.rss[target] - energies[target].powi(2) - ridge_change;
            if let Some(tolerance) = self.goal.rss_tolerance {
                let rounding = (16.0 * EPS).powi(2) * self.target_squares[target];
                outcome.has_rough_rss |=
                    share_left * energies[target].powi(2) > tolerance * rss.abs() + rounding;
            }
            fit.residual_norm = rss.max(0.0).sqrt() * scaling.weight_unit() / b.scales[target];
        }
        outcome.removable = share_left * outcome.size;
        Ok(outcome)
    }
}
