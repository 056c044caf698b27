//! Refines each solution on its face, with slopes from the rows in double-double. The same slopes check
//! that no other unknown should leave its bound.

use std::collections::hash_map::{Entry, HashMap};

use super::active::face_of;
use super::face::Face;
use super::program::{Program, Target};
use super::{Constrained, Status};
use crate::double::Double;
use crate::error::Result;
use crate::factor::dense::{solve_upper, solve_upper_adjoint};
use crate::factor::estimate::Extremes;
use crate::factor::triangle::Triangle;
use crate::matrix::{Columns, ColumnsMut, Matrix, as_column, tabulate};
use crate::scalar::EPS;

use crate::solve::refine::{Equations, Iterate};
use crate::solve::stopping::Progress;
use crate::{interrupt, parallel};

const FREE_ENTRIES: usize = 256;
/// The targets of one task.
const GROUP: usize = 1024;
/// Of the faces that a task keeps.
const KEPT_ENTRIES: usize = 1 << 20;

/// By which unknowns are inside their bounds.
type Faces = HashMap<Vec<bool>, (Face, Extremes)>;

/// One target's solution, in the units of the program.
struct Point<'a> {
    index: usize,
    y: Vec<Double>,
    multipliers: Vec<f64>,
    progress: Progress,
    is_done: bool,
    status: &'a mut Status,
}

pub fn refine(
    problem: &Constrained<'_>,
    whole: &Triangle<f64>,
    equations: &Equations<'_, f64>,
    y: &mut Matrix<f64>,
    statuses: &mut [Status],
) -> Result<()> {
    let (program, n, options) = (&problem.program, y.nrows(), problem.options);
    // A pass over so few entries costs less than the search did, and rounds the answer correctly.
    let entries = equations.system.shape().0.saturating_mul(y.len());
    let (mut points, tolerance) =
        (Vec::new(), if entries <= FREE_ENTRIES { 0.0 } else { options.tolerance });
    for (index, status) in statuses.iter_mut().enumerate() {
        if status.bound > tolerance * program.length(y.col(index)) {
            let y = y.col(index).iter().map(|&y| y.into()).collect();
            let multipliers = vec![0.0; program.equalities()];
            points.push(Point {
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
    let (m, count) = (equations.system.shape().0, points.len());
    let is_grouped = m <= GROUP && equations.picks(GROUP);
    let work = (count * 64) as f64 * (program.a.len() * n) as f64;
    parallel::for_each(
        points.chunks_mut(if is_grouped { GROUP } else { count.max(1) }),
        work,
        |group| refine_group(problem, whole, equations, group.iter_mut().collect()),
    )?;
    for point in &points {
        y.col_mut(point.index).iter_mut().zip(&point.y).for_each(|(y, own)| *y = own.hi);
    }
    Ok(())
}

fn refine_group(
    problem: &Constrained<'_>,
    whole: &Triangle<f64>,
    equations: &Equations<'_, f64>,
    mut points: Vec<&mut Point<'_>>,
) -> Result<()> {
    let (program, n) = (&problem.program, whole.unknowns());
    let shift = |j: usize| equations.triangle.exponent(j) - program.exponents[j];
    let (mut target, mut faces) = (Target::default(), Faces::new());
    for _ in 0..problem.options.steps {
        if points.is_empty() {
            break;
        }
        let stored = |point: &&mut Point<'_>| {
            Iterate::at(point.index, (0..n).map(|j| point.y[j].ldexp(shift(j))).collect())
        };
        let mut iterates = Vec::from_iter(points.iter().map(stored));
        let (sums, rss) = equations.pass(&Vec::from_iter(&mut iterates), false)?;
        for (i, point) in points.iter_mut().enumerate() {
            let slope = |j: usize| {
                let pull = iterates[i].y[j].times(equations.l2.get(j).copied().unwrap_or(0.0));
                (sums[i * n + j] - pull).ldexp(shift(j))
            };
            target.load(program, whole, problem.constraints, point.index);
            point.improve(
                (problem, &target),
                &mut faces,
                &Vec::from_iter((0..n).map(slope)),
                rss[i],
            )?;
            interrupt::poll()?;
        }
        points.retain(|point| !point.is_done);
    }
    Ok(())
}

impl Point<'_> {
    /// What the multipliers leave of the slope of unknown `j`.
    fn reduced(&self, program: &Program, slopes: &[Double], j: usize) -> f64 {
        let pulls = program.a.col(j).iter().zip(&self.multipliers);
        pulls.fold(slopes[j], |sum, (&c, &own)| sum - Double::from(c).times(own)).hi
    }

    /// The members' step to the least point. It updates the multipliers.
    fn step_on(
        &mut self,
        (program, target): (&Program, &Target),
        face: &Face,
        slopes: &[Double],
    ) -> Result<Matrix<f64>> {
        let shortfall = |i: usize| {
            let terms = self.y.iter().enumerate().map(|(j, y)| y.times(program.a[(i, j)]));
            (Double::from(target.b[i]) - terms.sum()).hi
        };
        let due = Vec::from_iter((0..program.equalities()).map(shortfall));
        let mut w = tabulate(face.members.len(), 1, |i, _| {
            let j = face.members[i];
            let pull: f64 = program.a.col(j).iter().zip(&due).map(|(c, due)| c * due).sum();
            self.reduced(program, slopes, j) + pull
        })?;
        solve_upper_adjoint(face.qr.r(), w.all_mut())?;
        let more = face.constrain(&mut w, as_column(&due))?;
        face.equalities.iter().zip(&more).for_each(|(&i, more)| self.multipliers[i] += more);
        solve_upper(face.qr.r(), w.all_mut()).map(|()| w)
    }

    fn improve(
        &mut self,
        (problem, target): (&Constrained<'_>, &Target),
        faces: &mut Faces,
        slopes: &[Double],
        rss: f64,
    ) -> Result<()> {
        let (program, y) = (&problem.program, Vec::from_iter(self.y.iter().map(|y| y.hi)));
        if faces.len() * program.a.len() > KEPT_ENTRIES {
            faces.clear();
        }
        let inside = Vec::from_iter((0..y.len()).map(|j| target.is_inside(j, y[j])));
        let (kept, own) =
            (self.status.face.take(), |face: Face| face.extremes(program).map(|own| (face, own)));
        let kept = kept.map(|face| own(*face)).transpose()?;
        let (face, extremes) = match (&kept, faces.entry(inside)) {
            (Some(kept), _) => kept,
            (_, Entry::Occupied(known)) => known.into_mut(),
            (_, Entry::Vacant(new)) => new.insert(own(face_of(program, target, &y)?)?),
        };
        // The first multipliers are large, and so are the errors that they leave in the step.
        if self.progress.last_size().is_infinite() && program.equalities() > 0 {
            self.step_on((program, target), face, slopes)?;
        }
        let step = self.step_on((program, target), face, slopes)?;
        let (size, length, extremes) = (step.norm(), program.length(&y), *extremes);
        self.is_done =
            !(size <= self.status.bound.max(EPS * length) && self.progress.accepts(size));
        if self.is_done {
            return Ok(());
        }

        let rounding = problem.inverse.rounding() * problem.inverse.amplification;
        let left = size * (rounding * extremes.cond().powi(2)).min(1.0);
        let (mut is_member, mut blocked) = (vec![false; y.len()], 0.0_f64);
        for (&j, &step) in face.members.iter().zip(&step) {
            let moved = self.y[j] + step.into();
            let within = target.snap(j, moved.hi, left + EPS * EPS * length);
            self.y[j] = if within == moved.hi { moved } else { within.into() };
            (is_member[j], blocked) = (true, blocked.hypot(within - moved.hi));
        }
        let least = problem.least_favourable(extremes);
        let outside = (0..y.len()).filter(|&j| !is_member[j] && target.lower[j] < target.upper[j]);
        let gains = outside.map(|j| target.gain(j, y[j], self.reduced(program, slopes, j)));
        // The slopes are those before the step, which changes them by no more than this.
        let (change, steepest) = (size * least.largest, gains.fold(f64::NEG_INFINITY, f64::max));
        let doubt = (steepest + change).max(0.0) / least.smallest.powi(2) + blocked * least.cond();
        let has_all = face.equalities.len() == program.equalities();
        if has_all {
            self.status.bound = self.status.bound.min(left + doubt).max(left);
        }
        let goal = problem.options.tolerance.max(EPS * EPS) * length / 4.0;
        self.is_done =
            left <= goal && (doubt <= goal || steepest > change) || size <= EPS * EPS * length;
        self.status.rss = Some(rss);
        self.status.face = kept.map(|own| Box::new(own.0));
        Ok(())
    }
}
