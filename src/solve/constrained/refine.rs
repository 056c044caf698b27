//! Iterative refinement of each solution on its face, with [correlations](super::face) from the
//! rows in double-double. The same correlations check that no other unknown should leave its bound.

use std::collections::hash_map::{Entry, HashMap};

use super::active::face_of;
use super::face::Face;
use super::program::{BoundedProgram, BoundedTarget};
use super::{Constrained, Status};
use crate::double::Double;
use crate::error::Result;
use crate::factor::dense::{solve_upper, solve_upper_adjoint};
use crate::factor::estimate::Extremes;
use crate::factor::triangle::Triangle;
use crate::matrix::{Columns, ColumnsMut, Matrix, as_column, tabulate};
use crate::scalar::EPS;
use crate::solve::refine::{Equations, Iterate, ResidualProducts};
use crate::solve::stopping::Progress;
use crate::{interrupt, parallel};

/// A pass over this many entries costs less than the search did, and rounds the answer correctly.
/// So such problems are refined whatever their error bounds are.
const ALWAYS_REFINED_ENTRIES: usize = 256;
/// The number of targets in one task.
const TARGETS_PER_GROUP: usize = 1024;
/// A task empties its cache of faces once their factors may have this many entries.
const MOST_CACHED_ENTRIES: usize = 1 << 20;

/// The factors of a face, and the estimates of its extreme singular values.
struct MeasuredFace {
    face: Face,
    extremes: Extremes,
}

impl MeasuredFace {
    fn new(face: Face, program: &BoundedProgram) -> Result<Self> {
        Ok(Self { extremes: face.extremes(program)?, face })
    }
}

/// The faces that a task has met, each by the flags of the unknowns that are inside their bounds.
type FaceCache = HashMap<Vec<bool>, MeasuredFace>;

/// One target's solution, in the units of the program.
struct RefinedPoint<'a> {
    index: usize,
    y: Vec<Double>,
    /// The Lagrange multipliers of the equalities.
    multipliers: Vec<f64>,
    progress: Progress,
    is_done: bool,
    status: &'a mut Status,
}

/// Refines the columns of `y` whose error bounds are above the tolerance, and updates their
/// `statuses`.
pub fn refine(
    problem: &Constrained<'_>,
    whole: &Triangle<f64>,
    equations: &Equations<'_, f64>,
    y: &mut Matrix<f64>,
    statuses: &mut [Status],
) -> Result<()> {
    let program = &problem.program;
    let n = y.nrows();
    let (m, _, _) = equations.system.shape();
    let entries = m.saturating_mul(y.len());
    let tolerance = if entries <= ALWAYS_REFINED_ENTRIES { 0.0 } else { problem.options.tolerance };
    let mut points = Vec::new();
    for (index, status) in statuses.iter_mut().enumerate() {
        if status.bound > tolerance * program.length(y.col(index)) {
            let y = y.col(index).iter().map(|&y| y.into()).collect();
            let multipliers = vec![0.0; program.equalities()];
            points.push(RefinedPoint {
                index,
                y,
                multipliers,
                progress: Progress::default(),
                is_done: false,
                status,
            });
        }
    }

    // Unless the rows are few, one pass over them serves all the targets.
    let count = points.len();
    let is_grouped = m <= TARGETS_PER_GROUP && equations.reads_targets_singly(TARGETS_PER_GROUP);
    let work = (count * 64) as f64 * (program.a.len() * n) as f64;
    parallel::for_each(
        points.chunks_mut(if is_grouped { TARGETS_PER_GROUP } else { count.max(1) }),
        work,
        |group| refine_group(problem, whole, equations, group.iter_mut().collect()),
    )?;
    for point in &points {
        y.col_mut(point.index).iter_mut().zip(&point.y).for_each(|(y, refined)| *y = refined.hi);
    }
    Ok(())
}

/// Refines `points` together, with one pass over the rows for each step.
fn refine_group(
    problem: &Constrained<'_>,
    whole: &Triangle<f64>,
    equations: &Equations<'_, f64>,
    mut points: Vec<&mut RefinedPoint<'_>>,
) -> Result<()> {
    let program = &problem.program;
    let n = whole.unknowns();
    let shift = |j: usize| equations.triangle.exponent(j) - program.exponents[j];
    let mut target = BoundedTarget::default();
    let mut faces = FaceCache::new();
    for _ in 0..problem.options.steps {
        if points.is_empty() {
            break;
        }
        let stored = |point: &&mut RefinedPoint<'_>| {
            Iterate::at(point.index, (0..n).map(|j| point.y[j].ldexp(shift(j))).collect())
        };
        let mut iterates = Vec::from_iter(points.iter().map(stored));
        let ResidualProducts { correlations: of_rows, rss } =
            equations.pass(&Vec::from_iter(&mut iterates), false)?;
        for (i, point) in points.iter_mut().enumerate() {
            let correlation = |j: usize| {
                let of_ridge = iterates[i].y[j].times(equations.l2.get(j).copied().unwrap_or(0.0));
                (of_rows[i * n + j] - of_ridge).ldexp(shift(j))
            };
            target.load(program, whole, problem.constraints, point.index);
            let correlations = Vec::from_iter((0..n).map(correlation));
            point.improve(problem, &target, &mut faces, &correlations, rss[i])?;
            interrupt::poll()?;
        }
        points.retain(|point| !point.is_done);
    }
    Ok(())
}

impl RefinedPoint<'_> {
    /// Returns the correlation of unknown `j` with the rows, less the terms of the Lagrange
    /// multipliers.
    fn reduced_correlation(
        &self,
        program: &BoundedProgram,
        correlations: &[Double],
        j: usize,
    ) -> f64 {
        let terms = program.a.col(j).iter().zip(&self.multipliers);
        terms
            .fold(correlations[j], |sum, (&c, &multiplier)| sum - Double::from(c).times(multiplier))
            .hi
    }

    /// Returns the members' step to the minimiser of the face, and updates the multipliers.
    fn step_on(
        &mut self,
        program: &BoundedProgram,
        target: &BoundedTarget,
        face: &Face,
        correlations: &[Double],
    ) -> Result<Matrix<f64>> {
        let shortfall = |i: usize| {
            let terms = self.y.iter().enumerate().map(|(j, y)| y.times(program.a[(i, j)]));
            (Double::from(target.b[i]) - terms.sum()).hi
        };
        let shortfalls = Vec::from_iter((0..program.equalities()).map(shortfall));
        let mut w = tabulate(face.members.len(), 1, |i, _| {
            let j = face.members[i];
            let of_equalities: f64 =
                program.a.col(j).iter().zip(&shortfalls).map(|(c, shortfall)| c * shortfall).sum();
            self.reduced_correlation(program, correlations, j) + of_equalities
        })?;
        solve_upper_adjoint(face.qr.r(), w.all_mut())?;
        let changes = face.constrain(&mut w, as_column(&shortfalls))?;
        face.equalities.iter().zip(&changes).for_each(|(&i, change)| self.multipliers[i] += change);
        solve_upper(face.qr.r(), w.all_mut()).map(|()| w)
    }

    /// Takes one step of refinement, from the `correlations` and the residual sum of squares `rss`
    /// that a pass has measured. It updates the error bound, and decides whether the point is done.
    fn improve(
        &mut self,
        problem: &Constrained<'_>,
        target: &BoundedTarget,
        faces: &mut FaceCache,
        correlations: &[Double],
        rss: f64,
    ) -> Result<()> {
        let program = &problem.program;
        let y = Vec::from_iter(self.y.iter().map(|y| y.hi));
        if faces.len() * program.a.len() > MOST_CACHED_ENTRIES {
            faces.clear();
        }
        let inside = Vec::from_iter((0..y.len()).map(|j| target.is_inside(j, y[j])));
        let kept = match self.status.face.take() {
            Some(face) => Some(MeasuredFace::new(*face, program)?),
            None => None,
        };
        let MeasuredFace { face, extremes } = match (&kept, faces.entry(inside)) {
            (Some(kept), _) => kept,
            (_, Entry::Occupied(cached)) => cached.into_mut(),
            (_, Entry::Vacant(new)) => {
                new.insert(MeasuredFace::new(face_of(program, target, &y)?, program)?)
            }
        };
        // The first multipliers are large, and so are the errors that they leave in the step.
        if self.progress.last_size().is_infinite() && program.equalities() > 0 {
            self.step_on(program, target, face, correlations)?;
        }
        let step = self.step_on(program, target, face, correlations)?;
        let size = step.norm();
        let length = program.length(&y);
        let extremes = *extremes;
        self.is_done =
            !(size <= self.status.bound.max(EPS * length) && self.progress.accepts(size));
        if self.is_done {
            return Ok(());
        }

        let rounding = problem.inverse.rounding() * problem.inverse.amplification;
        let error_left = size * (rounding * extremes.cond().powi(2)).min(1.0);
        let mut is_member = vec![false; y.len()];
        // The length of the part of the step that the bounds cut off.
        let mut blocked = 0.0_f64;
        for (&j, &step) in face.members.iter().zip(&step) {
            let moved = self.y[j] + step.into();
            let within = target.snap(j, moved.hi, error_left + EPS * EPS * length);
            self.y[j] = if within == moved.hi { moved } else { within.into() };
            is_member[j] = true;
            blocked = blocked.hypot(within - moved.hi);
        }
        let worst_case = problem.least_favourable(extremes);
        let outside = (0..y.len()).filter(|&j| !is_member[j] && target.lower[j] < target.upper[j]);
        let gains = outside
            .map(|j| target.gain(j, y[j], self.reduced_correlation(program, correlations, j)));
        let steepest = gains.fold(f64::NEG_INFINITY, f64::max);
        // The correlations are those before the step, which changes them by no more than this.
        let change = size * worst_case.largest;
        // This bounds the error that comes from being on the wrong face.
        let doubt = (steepest + change).max(0.0) / worst_case.smallest.powi(2)
            + blocked * worst_case.cond();
        let meets_all_equalities = face.equalities.len() == program.equalities();
        if meets_all_equalities {
            self.status.bound = self.status.bound.min(error_left + doubt).max(error_left);
        }
        let goal = problem.options.tolerance.max(EPS * EPS) * length / 4.0;
        self.is_done = (error_left <= goal && (doubt <= goal || steepest > change))
            || size <= EPS * EPS * length;
        self.status.rss = Some(rss);
        self.status.face = kept.map(|kept| Box::new(kept.face));
        Ok(())
    }
}
