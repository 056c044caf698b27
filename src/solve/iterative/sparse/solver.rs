//! Iterative refinement in double-double, whose steps come from conjugate gradients.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::cholesky::Cholesky;
use super::normal::{Normal, Slopes};
use super::pace::Pace;
use super::pair::{Pair, Sums, both, norms};
use super::shortest::Filter;
use crate::double::Double;
use crate::error::Result;
use crate::scalar::EPS;
use crate::solve::iterative::conjugate_gradients::{Operator, conjugate_gradients, inner};
use crate::solve::stopping::{MOST_REFINEMENTS, WORST_CONTRACTION};

/// Each round reduces the residual by this, so two reach rounding level on a well-conditioned problem.
const REDUCTION: f64 = 1e-8;

/// The relative error at which refinement ends, as predicted with a margin.
const GOAL: f64 = 1e-14;
const CAUTION: f64 = 8.0;
/// A slope of this share of its terms has rounding errors far below what a round leaves of it.
const STEEP: f64 = 1e-4;

pub type Iterates = Vec<[Double; 2]>;

pub enum Preconditioner<'a> {
    /// The reciprocal of a weight for each unknown. Every step is the shortest in the norm of those weights.
    Diagonal(Vec<f64>),
    Factor(&'a Cholesky),
}

/// The least and the greatest factor by which the matrix has been seen to stretch a vector. Positive numbers
/// are ordered as their bits are.
#[derive(Default)]
pub struct Stretches([AtomicU64; 2]);

impl Stretches {
    pub fn forget(&self) {
        self.0.iter().for_each(|own| own.store(1.0_f64.to_bits(), Relaxed));
    }

    fn note(&self, stretch: f64) {
        self.0[0].fetch_min(stretch.to_bits(), Relaxed);
        self.0[1].fetch_max(stretch.to_bits(), Relaxed);
    }

    pub fn ratio(&self) -> f64 {
        f64::from_bits(self.0[1].load(Relaxed)) / f64::from_bits(self.0[0].load(Relaxed))
    }
}

pub struct Solver<'a> {
    pub normal: &'a Normal<'a>,
    pub preconditioner: Preconditioner<'a>,
    pub filter: Option<Filter<'a>>,
    /// The most iterations in a round.
    pub most: usize,
    pub stretches: &'a Stretches,
}

impl Operator<Pair, 2> for Solver<'_> {
    fn multiply(&self, x: &[Pair], image: &mut Vec<Pair>) -> Result<Pair> {
        let curvatures;
        (*image, curvatures) = self.normal.times(x)?;
        let squares: Pair = inner(x, x);
        for (curvature, square) in curvatures.into_iter().zip(squares) {
            let stretch = (curvature / square).sqrt();
            if stretch > 0.0 {
                self.stretches.note(stretch);
            }
        }
        Ok(curvatures)
    }

    /// An intercept is taken out of the other columns, and so counts in no norm.
    fn precondition(&self, residual: &[Pair], image: &mut Vec<Pair>) -> Result<()> {
        let factors = match &self.preconditioner {
            Preconditioner::Diagonal(factors) => factors,
            Preconditioner::Factor(factor) => {
                *image = factor.solve(residual)?;
                return Ok(());
            }
        };
        for ((entry, &residual), &factor) in image.iter_mut().zip(residual).zip(factors) {
            *entry = Pair::ZERO.plus(factor, residual);
        }
        if let (Some(&level), Some((last, others))) = (residual.last(), image.split_last_mut()) {
            for ((entry, &mean), factor) in others.iter_mut().zip(&self.normal.means).zip(factors) {
                *entry = entry.plus(-mean * factor, level);
                *last = last.plus(-mean, *entry);
            }
        }
        Ok(())
    }
}

impl Solver<'_> {
    /// Solves the normal equations for these right-hand sides, unless that would take too long.
    fn solve(&self, right: &[Pair], floor: Pair) -> Result<Option<Vec<Pair>>> {
        conjugate_gradients(self, right, &mut Pace::new(right, REDUCTION, floor, self.most))
    }

    /// The slopes in working precision, if they are so steep that it will do.
    fn rough_slopes(&self, y: &Iterates, b: &[Pair]) -> Result<Option<Slopes>> {
        if matches!(self.preconditioner, Preconditioner::Factor(_)) {
            return Ok(None);
        }
        let y = Vec::from_iter(y.iter().map(|own| own.rounded()));
        let found = self.normal.slopes(&y, b)?;
        let (sizes, lengths, squares) = (norms(&found.0), norms(&y), found.1[1]);
        let is_steep = |lane: usize| sizes[lane] >= STEEP * (squares[lane].sqrt() + lengths[lane]);
        Ok((0..2).all(is_steep).then_some(found))
    }

    /// Takes `y` to a best fit of `b`, whose weighted norms are near 1 or zero. Returns the lengths of the errors.
    pub fn refine(&self, y: &mut Iterates, b: &[Pair]) -> Result<Option<Pair>> {
        let length = |y: &Iterates| norms(&Vec::from_iter(y.iter().map(|own| own.rounded())));
        let (first, mut before, mut errors) = (length(y), [f64::NAN; 2], [None; 2]);
        let mut floor = [0.0; 2];
        for round in 0..MOST_REFINEMENTS {
            let rough = if round == 0 { self.rough_slopes(y, b)? } else { None };
            let (mut slopes, [_, squares]) = rough.map_or_else(|| self.normal.slopes(y, b), Ok)?;
            let (sizes, lengths) = (norms(&slopes), length(y));
            for lane in 0..2 {
                // The errors of double-double itself need not be in the range of the matrix.
                if sizes[lane] <= 64.0 * EPS * EPS * (squares[lane].sqrt() + lengths[lane]) {
                    errors[lane].get_or_insert(0.0);
                }
                if errors[lane].is_some() {
                    slopes.iter_mut().for_each(|own| own[lane] = 0.0);
                }
            }
            let mut step = self.solve(&slopes, floor)?;
            // A dependency that holds only to rounding leaves a slope that no step can take away.
            let is_diagonal = matches!(self.preconditioner, Preconditioner::Diagonal(_));
            if step.is_none() && is_diagonal && round > 0 && floor == [0.0; 2] {
                floor = squares.map(|own| EPS / 4.0 * own.sqrt());
                step = self.solve(&slopes, floor)?;
            }
            let Some(mut step) = step else { break };
            let steps = norms(&step);
            self.filter.as_ref().map(|filter| filter.apply(&mut step)).transpose()?;
            for (y, step) in y.iter_mut().zip(&step) {
                *y = [y[0] + step[0].into(), y[1] + step[1].into()];
            }
            let lengths = length(y);
            let ratios = both(|lane| steps[lane] / before[lane]);
            // Either one may have been lucky. With no earlier step, nothing is predicted. Nor is it with
            // a filter, which may pass a large intercept at once and hold back the rest.
            let pace = if self.filter.is_some() { 1.0 } else { ratios[0].max(ratios[1]).max(0.0) };
            let contraction = (CAUTION * pace).min(1.0);
            // The dual's unknowns may be longer than the solution, by as much as the condition number.
            let goal = if self.normal.is_dual { GOAL / self.stretches.ratio() } else { GOAL };
            for lane in 0..2 {
                let left = steps[lane] * if before[lane].is_nan() { 1.0 } else { contraction };
                if left <= goal * lengths[lane].max(first[lane]) {
                    errors[lane].get_or_insert(left);
                } else if ratios[lane] > WORST_CONTRACTION || left.is_nan() {
                    return Ok(None);
                }
            }
            if let [Some(a), Some(b)] = errors {
                let gain = self.stretches.ratio().powi(2);
                return Ok(Some([a + gain * floor[0], b + gain * floor[1]]));
            }
            before = steps;
        }
        Ok(None)
    }
}
