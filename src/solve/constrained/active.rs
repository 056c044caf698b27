//! The active-set method of Lawson and Hanson, with upper bounds and equalities.
//!
//! The method walks towards the minimiser on its [face](super::face), and drops each member that
//! meets a bound on the way. Then it admits the unknowns that would descend most steeply. It ends
//! only where none would, which is the Karush-Kuhn-Tucker condition and proves the optimum. At a
//! degenerate vertex the faces may cycle, and unknowns are then admitted one by one, at random.

use std::collections::HashSet;
use std::hash::{DefaultHasher, Hash, Hasher};

use super::face::{FACE_BATCH_COLUMNS, Face, FaceStep};
use super::program::{BoundedProgram, BoundedTarget};
use crate::error::{Error, Result};
use crate::factor::dense::inner;
use crate::interrupt;
use crate::matrix::{Columns, as_column};
use crate::random::Generator;
use crate::scalar::{EPS, NOISE_FLOOR, norm};

/// One unknown is admitted for this many members, so wrong guesses cost a share of the work so far.
const MEMBERS_PER_ENTERING_UNKNOWN: usize = 4;
/// A relative size that a few roundings explain.
pub const FACE_ROUNDING: f64 = 4.0 * EPS;
/// The most that rounding moves a member which the equalities pin, relative to the sizes of the
/// solution, the step and the residual.
const PINNED_DRIFT: f64 = 1e-11;
/// After this many faces for each unknown, a correlation must exceed the errors of `b - a y` to
/// count.
const STRICT_FACES_PER_UNKNOWN: usize = 10;
/// After this many faces for each unknown, the search has failed.
const FACES_PER_UNKNOWN: usize = 20 * STRICT_FACES_PER_UNKNOWN;

/// What the search knows of the optimum that it ends at.
pub struct Optimum {
    pub face: Face,
    /// Whether each unknown is so clearly pushed against its bound that it is there in every
    /// optimum.
    pub is_fixed: Vec<bool>,
    /// Whether every unknown outside the face is pushed against its bound by more than rounding.
    pub is_clear: bool,
    /// The norm of the residual and the Lagrange multipliers of any equalities, taken as one
    /// vector. It stands for the residual's norm in the bound on the solution's error.
    pub misfit: f64,
}

/// An unknown outside the face that would lower the objective.
#[derive(Clone, Copy)]
struct EnteringUnknown {
    unknown: usize,
    /// The size of its correlation, for a column of unit length.
    gain: f64,
}

/// A member that meets a bound before the end of a step.
struct BlockingMember {
    /// The member's position in [`Face::members`].
    position: usize,
    bound: f64,
    /// The share of the step at which it meets the bound.
    share: f64,
}

/// Moves `y`, which is any guess, to an optimum. With equalities, a first search finds a feasible
/// point.
pub fn solve(program: &BoundedProgram, target: &BoundedTarget, y: &mut [f64]) -> Result<Optimum> {
    y.iter_mut().enumerate().for_each(|(j, y)| *y = target.clamp(j, *y));
    if program.equalities() > 0 {
        let feasibility = program.of_equalities();
        let mut target = target.clone();
        target.b.truncate(program.equalities());
        if search(&feasibility, &target, y)?.misfit > NOISE_FLOOR * feasibility.terms(&target.b, y)
        {
            return Err(Error::Invalid(
                "the constraints are infeasible: no x satisfies all the equalities and bounds"
                    .into(),
            ));
        }
    }
    search(program, target, y)
}

/// Factors the face of the unknowns that are at no bound.
pub fn face_of(program: &BoundedProgram, target: &BoundedTarget, y: &[f64]) -> Result<Face> {
    let mut inside = Vec::from_iter((0..y.len()).filter(|&j| target.is_inside(j, y[j])));
    // Of dependent columns, those that can go anywhere are the ones to keep.
    inside.sort_by_key(|&j| target.lower[j].is_finite() || target.upper[j].is_finite());
    Face::new(program, &inside)
}

/// Moves `y`, which meets the constraints, to an optimum.
fn search(program: &BoundedProgram, target: &BoundedTarget, y: &mut [f64]) -> Result<Optimum> {
    let n = y.len();
    let p = program.equalities();
    let rounding = program.rounding();
    let mut face = face_of(program, target, y)?;
    let mut generator = Generator::new(1);
    let mut seen_faces = HashSet::new();
    // The unknowns that could not enter the present face, since their columns depend on its
    // members.
    let mut dependent = HashSet::new();
    for faces_visited in 0..FACES_PER_UNKNOWN * (n + 1) {
        descend(program, target, &mut face, y)?;
        // A second step leaves errors in proportion to the residual, however short that is.
        let FaceStep { step, residual } = face.solve(as_column(&program.residual(&target.b, y)))?;
        face.members.iter().zip(&step).for_each(|(&j, step)| y[j] = target.clamp(j, y[j] + step));
        let terms = program.terms(&target.b, y);
        let misfit = norm(&residual.col(0)[p..]);
        if !terms.is_finite() {
            break;
        }

        let mut is_member = vec![false; n];
        face.members.iter().for_each(|&j| is_member[j] = true);
        let is_new = seen_faces.insert(fingerprint(target, &is_member, y));
        if is_new {
            dependent.clear();
        }
        let is_early = faces_visited < STRICT_FACES_PER_UNKNOWN * (n + 1);
        let is_strict = is_new && is_early && p == 0;
        let correlations = inner(program.a.all(), residual.all())?;
        let mut entering = Vec::new();
        let mut is_clear = true;
        let mut is_fixed = vec![false; n];
        for j in (0..n).filter(|&j| !is_member[j] && program.lengths[j] > 0.0) {
            let gain = target.gain(j, y[j], correlations[j]);
            let rounding_at =
                |size: f64| rounding * program.correlation_terms(j, residual.col(0), size);
            let mut doubt = rounding_at(terms);
            if !is_early {
                // An error in the multipliers is in proportion to the largest of them.
                doubt = doubt.max(NOISE_FLOOR * (terms + residual.norm()) * program.lengths[j]);
            }
            let least_gain = if is_strict { rounding_at(misfit) } else { doubt };
            is_fixed[j] = gain < -NOISE_FLOOR * terms * program.lengths[j];
            is_clear &= gain < -doubt;
            if gain > least_gain && !dependent.contains(&j) {
                entering.push(EnteringUnknown { unknown: j, gain: gain / program.lengths[j] });
            }
        }
        if entering.is_empty() || misfit <= EPS * terms {
            snap_to_bounds(program, target, &face, terms, y);
            return Ok(Optimum { face, is_fixed, is_clear, misfit: norm(residual.as_slice()) });
        }

        if is_new {
            let room = program.a.nrows() - face.members.len();
            let count = (face.members.len() / MEMBERS_PER_ENTERING_UNKNOWN).min(FACE_BATCH_COLUMNS);
            entering.sort_unstable_by(|a, b| b.gain.total_cmp(&a.gain));
            entering.truncate(count.min(room / 2).max(1));
        } else {
            let drawn = (generator.signed::<f64>() + 1.0) / 2.0 * entering.len() as f64;
            entering = vec![entering[drawn as usize]];
        }
        let columns = Vec::from_iter(entering.iter().map(|candidate| candidate.unknown));
        let members_before = face.members.len();
        let refused = face.admit(program, &columns)?;
        if face.members.len() == members_before {
            dependent.extend(refused);
        }
    }
    Err(Error::Numerical(
        "the search for the active bounds did not converge; remove columns or equalities that nearly \
         repeat others"
            .into(),
    ))
}

/// Moves onto its bound each member that is within rounding of it, unless that would break an
/// equality. `terms` is the size of the terms of the residual.
fn snap_to_bounds(
    program: &BoundedProgram,
    target: &BoundedTarget,
    face: &Face,
    terms: f64,
    y: &mut [f64],
) {
    let noise = |j: usize| FACE_ROUNDING * terms / program.lengths[j];
    // An equality may give weight to an unknown that the fit hardly feels.
    let keeps_equalities = |j: usize, change: f64| {
        (0..program.equalities()).all(|i| {
            let row = y.iter().enumerate().map(|(l, y)| (program.a[(i, l)] * y).abs());
            (program.a[(i, j)] * change).abs() <= FACE_ROUNDING * row.sum::<f64>()
        })
    };
    let snapped = face.members.iter().map(|&j| (j, target.snap(j, y[j], noise(j))));
    let snapped =
        Vec::from_iter(snapped.filter(|&(j, to)| to != y[j] && keeps_equalities(j, to - y[j])));
    snapped.into_iter().for_each(|(j, to)| y[j] = to);
}

/// Moves `y` towards the minimiser of the face, and drops each member that meets a bound on the
/// way, until it reaches the minimiser of the face that is left.
fn descend(
    program: &BoundedProgram,
    target: &BoundedTarget,
    face: &mut Face,
    y: &mut [f64],
) -> Result<()> {
    let has_equalities = program.equalities() > 0;
    loop {
        interrupt::poll()?;
        let residual = program.residual(&target.b, y);
        let step = face.solve(as_column(&residual))?.step;
        // A member that the equalities pin at its bound moves by rounding alone, and must stay a
        // member.
        let size = if has_equalities { program.length(y) + step.norm() } else { 0.0 };
        let pinned_noise = PINNED_DRIFT * (size + norm(&residual));
        let ratio_test = |(position, &j): (usize, &usize)| {
            let goal = y[j] + step[position];
            let is_pinned = face.pinned.get(position) == Some(&true);
            let noise = if is_pinned { pinned_noise } else { FACE_ROUNDING * size };
            let bound = target.clamp(j, goal);
            if (goal - bound).abs() > noise {
                Some(BlockingMember { position, bound, share: (bound - y[j]) / step[position] })
            } else {
                None
            }
        };
        let mut blocking = Vec::from_iter(face.members.iter().enumerate().filter_map(ratio_test));
        let share = blocking.iter().fold(1.0, |least, member| member.share.min(least));
        for (&j, step) in face.members.iter().zip(&step) {
            y[j] = target.clamp(j, y[j] + share * step);
        }
        if blocking.is_empty() {
            return Ok(());
        }
        blocking.retain(|member| member.share <= share);
        for member in &blocking {
            y[face.members[member.position]] = member.bound;
        }
        if has_equalities {
            // Dropping two at once could leave an equality with no member.
            blocking.truncate(1);
        }
        face.remove_members(
            program,
            &Vec::from_iter(blocking.iter().map(|member| member.position)),
        )?;
    }
}

/// Returns a hash of the members, and of the bound at which each other unknown is.
fn fingerprint(target: &BoundedTarget, is_member: &[bool], y: &[f64]) -> u64 {
    let mut hasher = DefaultHasher::new();
    let state = |j: usize| if is_member[j] { 2 } else { u8::from(y[j] == target.upper[j]) };
    Vec::from_iter((0..y.len()).map(state)).hash(&mut hasher);
    hasher.finish()
}
