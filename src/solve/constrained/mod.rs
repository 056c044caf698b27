//! Least squares with `lower <= x <= upper` and `C x = d`, from the triangle.
//!
//! Once it is known which bounds are active, the rest is a linear problem on one [`face`] of the
//! box. [`active`] searches for that face, from a [`guess`] if it is large, and [`tabulated`] does
//! it faster for many small problems that share their faces. The answer is then [refined](refine)
//! against the rows. If it is not the only optimum, [`shortest`] moves it to the one of minimum
//! norm.

mod active;
mod face;
mod guess;
pub mod lawson_hanson;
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
use crate::scalar::{Complex64, Scalar, norm};
use crate::solve::constraints::Constraints;
use crate::solve::dense::triangle::invert_on_unit_columns;
use crate::solve::inverse::Inverse;
use crate::solve::penalty::ridge::{penalised, store_penalty};
use crate::solve::refine::{Equations, relative_error};
use crate::solve::{Options, Penalty, Residual, Solution, plan};
use crate::{interrupt, parallel};
use active::Optimum;
use face::Face;
use program::{BoundedProgram, BoundedTarget};
use tabulated::FaceTable;

/// Up to this many targets keep the factors of their faces for refinement.
const MOST_TARGETS_WITH_FACES: usize = 4;

/// A triangle, and the rows behind it if they are at hand.
pub type TriangleAndRows<'a, T> = (&'a mut Triangle<T>, Option<&'a System<'a, T>>);

/// The types of number that a problem may have. Only real problems can be constrained.
pub trait Field: Scalar {
    /// Minimises the squared residual plus a ridge, subject to the constraints.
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
        let n = triangle.unknowns();
        let k = triangle.targets();
        if constraints.lower.len() != n || ![1, k].contains(&constraints.d.ncols()) {
            return Err(Error::Invalid("the constraints do not match the problem".into()));
        }
        let l2 = store_penalty(triangle, penalty.diagonal());
        program::rescale_forced_targets(triangle, constraints);
        let with_ridge =
            if penalty.is_some() { Some(penalised(triangle, penalty.diagonal())?) } else { None };
        let whole = with_ridge.as_ref().unwrap_or(triangle);
        let inverse = {
            let without_targets = whole.with_targets(&[])?;
            let (inverse, _) = invert_on_unit_columns(&without_targets, options)?;
            inverse.into_owned()?
        };
        let lost = if inverse.rank < n { noise::pure_noise(whole) } else { Vec::new() };
        let truncated = without_noise(whole, &inverse, &lost)?;
        let cleaned = truncated.as_ref().unwrap_or(whole);
        let mut program = BoundedProgram::of(cleaned, constraints)?;
        if inverse.rank < n {
            // Without the noise, the difference of two dependent columns could stand in for a
            // third, which is at its bound.
            let level = options.threshold.level(&[inverse.extremes.largest], 0);
            program.set_noise(|j| {
                if options.threshold.is_default { noise::share(whole, j) } else { level }
            });
        }
        let problem = Constrained { program, constraints, inverse: &inverse, options };
        let equations = system.map(|system| Equations { system, triangle, l2: &l2 });
        let solution = problem.solve(cleaned, triangle, equations)?;
        Ok(Solution { lost, cond: inverse.extremes.cond(), ..solution })
    }
}

/// Returns the rows that are left when the directions beyond the rank are cut off and the `lost`
/// columns are set to zero, or `None` if there is nothing to cut.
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
    /// A bound on the length of the solution's error.
    bound: f64,
    /// The residual sum of squares in the stored scale, once the rows have given it.
    rss: Option<f64>,
    /// The factors of the optimal face, if they are kept for refinement.
    face: Option<Box<Face>>,
    /// Whether each unknown is at its bound in every optimum; see [`Optimum::is_fixed`].
    is_fixed: Vec<bool>,
}

/// What the solves of all targets share.
struct Constrained<'a> {
    program: BoundedProgram,
    constraints: &'a Constraints,
    /// The inverse of the problem without constraints.
    inverse: &'a Inverse<'a, f64>,
    options: &'a Options,
}

impl Constrained<'_> {
    /// Solves for every target. `whole` is the triangle that the program was made of, and `data` is
    /// the triangle of the rows without any ridge.
    fn solve(
        &self,
        whole: &Triangle<f64>,
        data: &Triangle<f64>,
        equations: Option<Equations<'_, f64>>,
    ) -> Result<Solution<f64>> {
        let program = &self.program;
        let n = whole.unknowns();
        let k = whole.targets();
        let mut y = zeros(n, k)?;
        let mut statuses = Vec::new();
        statuses.resize_with(k, Status::default);
        let is_unique = self.inverse.rank == n;
        let is_tabulated = is_unique && plan::tabulates_faces(n, k, self.inverse.extremes.cond());
        let table = if is_tabulated { FaceTable::new(program)? } else { None };
        let is_guessed = is_unique && program.equalities() == 0 && plan::guesses_face(n);
        let gram = if is_guessed { Some(guess::gram(program)?) } else { None };

        self.for_each(whole, &mut y, &mut statuses, |index, target, y, status| {
            let from_table = match &table {
                Some(table) => table.solve(target, y)?,
                None => None,
            };
            let (extremes, misfit) = match from_table {
                Some(optimum) => optimum,
                None => {
                    y.fill(0.0);
                    if let Some(gram) = &gram {
                        guess::pivot(program, gram, target, y)?;
                    }
                    let Optimum { face, is_fixed, is_clear, misfit } =
                        active::solve(program, target, y)?;
                    status.is_fixed = is_fixed;
                    let extremes = face.extremes(program)?;
                    status.face =
                        if k <= MOST_TARGETS_WITH_FACES { Some(Box::new(face)) } else { None };
                    (if is_clear { extremes } else { self.least_favourable(extremes) }, misfit)
                }
            };
            let residual = (whole.rss[index] + misfit * misfit).sqrt();
            status.bound = self.bound(extremes, program.length(y), residual);
            Ok(())
        })?;
        if let Some(equations) = equations
            && self.options.steps > 0
        {
            refine::refine(self, whole, &equations, &mut y, &mut statuses)?;
        }
        if !is_unique && self.constraints.is_shortest {
            self.for_each(whole, &mut y, &mut statuses, |_, target, y, status| {
                let uncounted = self.options.truncation.uncounted;
                status.bound += shortest::shorten(program, target, uncounted, &status.is_fixed, y)?;
                Ok(())
            })?;
        }
        self.for_each(whole, &mut y, &mut statuses, |index, _, y, status| {
            self.scale_back(data, index, y, status);
            Ok(())
        })?;
        let residual = |(index, status): (usize, &Status)| Residual {
            square: status.rss.unwrap_or(f64::NAN),
            exponent: data.exponent(n + index),
        };
        let residuals = statuses.iter().enumerate().map(residual).collect();
        let errors = statuses.iter().map(|status| status.bound).collect();
        Ok(Solution::new(y, residuals, errors, self.inverse.rank))
    }

    /// Lowers the smallest singular value of a face to that of the whole problem. If it is in doubt
    /// which bounds are active, any direction of the whole problem may be free.
    fn least_favourable(&self, of_face: Extremes) -> Extremes {
        Extremes { smallest: of_face.smallest.min(self.inverse.extremes.smallest), ..of_face }
    }

    /// Returns the first-order perturbation bound on the error of a solution of this `length` and
    /// `residual` norm, on a face with these `extremes`.
    fn bound(&self, extremes: Extremes, length: f64, residual: f64) -> f64 {
        let rounding = self.inverse.rounding();
        let amplification = self.inverse.amplification;
        let sensitivity = extremes.cond() * (amplification * length + residual / extremes.smallest);
        if length + residual == 0.0 { 0.0 } else { rounding * sensitivity }
    }

    /// Calls `visit` with every target's position, data, solution and status.
    fn for_each(
        &self,
        whole: &Triangle<f64>,
        y: &mut Matrix<f64>,
        statuses: &mut [Status],
        visit: impl Fn(usize, &BoundedTarget, &mut [f64], &mut Status) -> Result<()> + Sync,
    ) -> Result<()> {
        /// The work of a task, in floating-point operations.
        const WORK_PER_TASK: usize = 1 << 22;
        /// The least work of a target, in floating-point operations.
        const LEAST_TARGET_WORK: usize = 1 << 13;
        let cost = self.program.a.len().saturating_mul(8 * y.nrows()).max(LEAST_TARGET_WORK);
        let width = WORK_PER_TASK.div_ceil(cost);
        let work = cost as f64 * statuses.len() as f64;
        let tasks = column_blocks(y.all_mut(), width).zip(statuses.chunks_mut(width));
        parallel::for_each(tasks, work, |((first, mut y), statuses)| {
            let mut target = BoundedTarget::default();
            for (i, status) in statuses.iter_mut().enumerate() {
                target.load(&self.program, whole, self.constraints, first + i);
                visit(first + i, &target, y.col_mut(i), status)?;
            }
            interrupt::poll()
        })
    }

    /// Takes a solution to the user's units, makes its bound relative, and completes its status.
    fn scale_back(&self, data: &Triangle<f64>, index: usize, x: &mut [f64], status: &mut Status) {
        let program = &self.program;
        let n = x.len();
        let rounding = self.options.result_epsilon();
        let length = program.length(x);
        let exponent = data.exponent(n + index);
        // The error from coefficients that underflow or overflow in the user's units and precision.
        let mut range_error = 0.0_f64;
        let mut misfit = data.data.col(n + index).to_vec();
        for (j, x) in x.iter_mut().enumerate() {
            let stored = x.ldexp(data.exponent(j) - program.exponents[j]);
            misfit.iter_mut().zip(data.data.col(j)).for_each(|(entry, r)| *entry -= r * stored);
            // A bound may have underflowed in the program's units.
            let y = *x;
            let shift = exponent - program.exponents[j];
            *x = y.ldexp(shift).clamp(self.constraints.lower[j], self.constraints.upper[j]);
            let returned = if self.options.single { f64::from(*x as f32) } else { *x };
            if !returned.is_normal() {
                range_error += (returned.ldexp(-shift) - y).abs() * program.lengths[j];
            }
        }
        status.bound = relative_error(status.bound + range_error + rounding * length, length);
        status.rss.get_or_insert_with(|| data.rss[index] + norm(&misfit).powi(2));
    }
}
