//! Least squares with `lower <= x <= upper` and `C x = d`, from the triangle.
//!
//! Once it is known which bounds hold, the rest is a linear problem on one [`face`] of the box. [`active`]
//! searches for that face, from a [`guess`] if it is large, and [`tabulated`] does it faster for many
//! small problems that share their faces. The answer is then [refined](refine) against the rows, and made
//! the [`shortest`] if it is not the only one.

mod active;
mod face;
mod guess;
mod program;
mod refine;
mod shortest;
mod tabulated;

use crate::design::System;
use crate::error::{Error, Result};
use crate::factor::dense::inner;
use crate::factor::estimate::Extremes;
use crate::factor::triangle::Triangle;
use crate::matrix::{Columns, ColumnsMut, Matrix, column_blocks, zeros};
use crate::rank::noise;
use crate::scalar::{Complex64, EPS, Scalar, norm};
use crate::solve::constraints::Constraints;
use crate::solve::dense::triangle::invert_on_unit_columns;
use crate::solve::inverse::Inverse;
use crate::solve::penalty::ridge::{penalised, store_penalty};
use crate::solve::refine::{Equations, relative_error};
use crate::solve::{Options, Penalty, Residual, Solution, plan};
use crate::{interrupt, parallel};
use active::Optimum;
use face::Face;
use program::{Program, Target};
use tabulated::Faces;

/// Up to this many targets keep the factors of their faces for refinement.
const FEW_TARGETS: usize = 4;

/// A triangle, and the rows behind it if they are at hand.
pub type TriangleAndRows<'a, T> = (&'a mut Triangle<T>, Option<&'a System<'a, T>>);

/// The numbers that a problem may have, of which only the real ones can be constrained.
pub trait Field: Scalar {
    fn constrained(
        _: TriangleAndRows<'_, Self>,
        _: &Penalty,
        _: &Constraints,
        _: &Options,
    ) -> Result<Solution<Self>> {
        Err(Error::Invalid("bounds and equals are for real data, and this is complex".into()))
    }
}

impl Field for Complex64 {}

impl Field for f64 {
    fn constrained(
        (triangle, system): TriangleAndRows<'_, f64>,
        penalty: &Penalty,
        constraints: &Constraints,
        options: &Options,
    ) -> Result<Solution<f64>> {
        let (n, k) = (triangle.unknowns(), triangle.targets());
        if constraints.lower.len() != n || ![1, k].contains(&constraints.d.ncols()) {
            return Err(Error::Invalid("the constraints do not match the problem".into()));
        }
        let l2 = store_penalty(triangle, penalty.diagonal());
        program::make_room(triangle, constraints);
        let ridge =
            penalty.is_some().then(|| penalised(triangle, penalty.diagonal())).transpose()?;
        let whole = ridge.as_ref().unwrap_or(triangle);
        let (inverse, _) = invert_on_unit_columns(&whole.with_targets(&[])?, options)
            .and_then(|(inverse, y)| Ok((inverse.into_owned()?, y)))?;
        let lost = if inverse.rank < n { noise::pure_noise(whole) } else { Vec::new() };
        let cut = without_noise(whole, &inverse, &lost)?;
        let mut program = Program::of(cut.as_ref().unwrap_or(whole), constraints)?;
        if inverse.rank < n {
            // Otherwise what tells two dependent columns apart could stand in for a third, which is at its bound.
            let level = options.threshold.level(&[inverse.extremes.largest], 0);
            program.blur(
                |j| if options.threshold.is_default { noise::share(whole, j) } else { level },
            );
        }
        let problem = Constrained { program, constraints, inverse: &inverse, options };
        let equations = system.map(|system| Equations { system, triangle, l2: &l2 });
        let solution = problem.solve(cut.as_ref().unwrap_or(whole), triangle, equations)?;
        Ok(Solution { lost, cond: inverse.extremes.cond(), ..solution })
    }
}

/// The rows that are left when the directions beyond the rank are cut off, if there are any such.
fn without_noise(
    whole: &Triangle<f64>,
    inverse: &Inverse<'_, f64>,
    lost: &[usize],
) -> Result<Option<Triangle<f64>>> {
    if inverse.rank == whole.data.nrows() && lost.is_empty() {
        return Ok(None);
    }
    let range = inverse.image(whole.r())?;
    let mut data = inner(face::orthonormal(range)?.q(), whole.data.all())?;
    lost.iter().for_each(|&j| data.col_mut(j).fill(0.0));
    Ok(Some(whole.with_data(data)))
}

/// What is known of one target's solution, in the units of the program.
#[derive(Default)]
struct Status {
    /// On the length of its error.
    bound: f64,
    /// Its residual sum of squares, in the stored scale, once the rows have given it.
    rss: Option<f64>,
    face: Option<Box<Face>>,
    /// See [`active::Optimum`].
    held: Vec<bool>,
}

struct Constrained<'a> {
    program: Program,
    constraints: &'a Constraints,
    /// Of the problem without constraints.
    inverse: &'a Inverse<'a, f64>,
    options: &'a Options,
}

impl Constrained<'_> {
    /// `whole` is what the program was made of, and `data` the triangle of the rows alone.
    fn solve(
        &self,
        whole: &Triangle<f64>,
        data: &Triangle<f64>,
        equations: Option<Equations<'_, f64>>,
    ) -> Result<Solution<f64>> {
        let (program, n, k) = (&self.program, whole.unknowns(), whole.targets());
        let (mut y, mut statuses) = (zeros(n, k)?, Vec::new());
        statuses.resize_with(k, Status::default);
        let is_unique = self.inverse.rank == n;
        let faces = (is_unique && plan::tabulates_faces(n, k, self.inverse.extremes.cond()))
            .then(|| Faces::new(program))
            .transpose()?
            .flatten();
        let is_guessed = is_unique && program.equalities() == 0 && plan::guesses_face(n);
        let gram = is_guessed.then(|| guess::gram(program)).transpose()?;

        self.for_each(whole, &mut y, &mut statuses, |index, target, y, status| {
            let quick = faces.as_ref().map(|faces| faces.solve(target, y)).transpose()?.flatten();
            let (extremes, misfit) = match quick {
                Some(found) => found,
                None => {
                    y.fill(0.0);
                    gram.as_ref().map(|gram| guess::pivot(program, gram, target, y)).transpose()?;
                    let Optimum { face, held, is_clear, misfit } =
                        active::solve(program, target, y)?;
                    status.held = held;
                    let extremes = face.extremes(program)?;
                    status.face = (k <= FEW_TARGETS).then(|| Box::new(face));
                    (if is_clear { extremes } else { self.least_favourable(extremes) }, misfit)
                }
            };
            let residual = (whole.rss[index] + misfit * misfit).sqrt();
            status.bound = self.bound(extremes, program.length(y), residual);
            Ok(())
        })?;
        if let Some(equations) = equations.filter(|_| self.options.steps > 0) {
            refine::refine(self, whole, &equations, &mut y, &mut statuses)?;
        }
        if !is_unique && self.constraints.is_shortest {
            self.for_each(whole, &mut y, &mut statuses, |_, target, y, status| {
                let fixed = (self.options.truncation.uncounted, &status.held[..]);
                status.bound += shortest::shorten(program, target, fixed, y)?;
                Ok(())
            })?;
        }
        self.for_each(whole, &mut y, &mut statuses, |index, _, y, status| {
            self.scale_back(data, index, y, status);
            Ok(())
        })?;
        let residual = |(index, own): (usize, &Status)| Residual {
            square: own.rss.unwrap_or(f64::NAN),
            exponent: data.exponent(n + index),
        };
        let residuals = statuses.iter().enumerate().map(residual).collect();
        Ok(Solution::new(
            y,
            residuals,
            statuses.iter().map(|own| own.bound).collect(),
            self.inverse.rank,
        ))
    }

    /// If it is in doubt which bounds hold, any direction of the whole problem may be free.
    fn least_favourable(&self, own: Extremes) -> Extremes {
        Extremes { smallest: own.smallest.min(self.inverse.extremes.smallest), ..own }
    }

    fn bound(&self, extremes: Extremes, length: f64, residual: f64) -> f64 {
        let (rounding, spread) = (self.inverse.rounding(), self.inverse.amplification);
        let sensitivity = extremes.cond() * (spread * length + residual / extremes.smallest);
        if length + residual == 0.0 { 0.0 } else { rounding * sensitivity }
    }

    /// Calls `each` with every target's position, data, solution and status.
    fn for_each(
        &self,
        whole: &Triangle<f64>,
        y: &mut Matrix<f64>,
        statuses: &mut [Status],
        each: impl Fn(usize, &Target, &mut [f64], &mut Status) -> Result<()> + Sync,
    ) -> Result<()> {
        /// The work of a task, and the least of a target, in floating-point operations.
        const WORK: [usize; 2] = [1 << 22, 1 << 13];
        let cost = self.program.a.len().saturating_mul(8 * y.nrows()).max(WORK[1]);
        let (width, work) = (WORK[0].div_ceil(cost), cost as f64 * statuses.len() as f64);
        let tasks = column_blocks(y.all_mut(), width).zip(statuses.chunks_mut(width));
        parallel::for_each(tasks, work, |((first, mut y), statuses)| {
            let mut target = Target::default();
            for (i, status) in statuses.iter_mut().enumerate() {
                target.load(&self.program, whole, self.constraints, first + i);
                each(first + i, &target, y.col_mut(i), status)?;
            }
            interrupt::poll()
        })
    }

    /// Takes a solution to the user's units, makes its bound relative, and completes its status.
    fn scale_back(&self, data: &Triangle<f64>, index: usize, x: &mut [f64], status: &mut Status) {
        let (program, n) = (&self.program, x.len());
        let rounding = if self.options.single { crate::scalar::EPS32 } else { EPS };
        let (length, exponent, mut lost) = (program.length(x), data.exponent(n + index), 0.0_f64);
        let mut misfit = data.data.col(n + index).to_vec();
        for (j, x) in x.iter_mut().enumerate() {
            let stored = x.ldexp(data.exponent(j) - program.exponents[j]);
            misfit.iter_mut().zip(data.data.col(j)).for_each(|(own, r)| *own -= r * stored);
            // A bound may have underflowed in the program's units.
            let (y, shift) = (*x, exponent - program.exponents[j]);
            *x = y.ldexp(shift).clamp(self.constraints.lower[j], self.constraints.upper[j]);
            let kept = if self.options.single { f64::from(*x as f32) } else { *x };
            if !kept.is_normal() {
                lost += (kept.ldexp(-shift) - y).abs() * program.lengths[j];
            }
        }
        status.bound = relative_error(status.bound + lost + rounding * length, length);
        status.rss.get_or_insert_with(|| data.rss[index] + norm(&misfit).powi(2));
    }
}
