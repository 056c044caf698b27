//! The active-set method of Lawson and Hanson, with upper bounds and equalities.
//!
//! It walks towards the least point of its face, and drops each member that meets a bound on the way. Then
//! it admits the unknowns that would descend most steeply. It ends only where none would, which proves the
//! optimum. At a degenerate vertex a face may come round again, and unknowns are then admitted one by one, at
//! random.

use std::collections::HashSet;
use std::hash::{DefaultHasher, Hash, Hasher};

use super::face::{BATCH, Face};
use super::program::{Program, Target};
use crate::error::{Error, Result};
use crate::factor::dense::inner;
use crate::interrupt;
use crate::matrix::{Columns, as_column};
use crate::random::Generator;
use crate::scalar::{EPS, NOISE_FLOOR, norm};

/// One unknown is admitted for this many members, so wrong guesses cost a share of the work so far.
const MEMBERS_PER_GUESS: usize = 4;
/// A relative size that a few roundings explain.
pub const NEGLIGIBLE: f64 = 4.0 * EPS;
/// The most that rounding moves a member which the equalities hold, as a share of all else.
const STRAY: f64 = 1e-11;
/// After this many faces for each unknown, a slope must exceed the errors of `b - a y` to count.
const PATIENCE: usize = 10;
/// This many means failure.
const FACES_PER_UNKNOWN: usize = 20 * PATIENCE;

pub struct Optimum {
    pub face: Face,
    /// Whether each unknown is so clearly pushed against its bound that it is there in every optimum.
    pub held: Vec<bool>,
    /// Whether each that is no member is pushed against it by more than rounding.
    pub is_clear: bool,
    /// The norm of the residual with the multipliers.
    pub misfit: f64,
}

/// Moves `y`, which is any guess, to an optimum.
pub fn solve(program: &Program, target: &Target, y: &mut [f64]) -> Result<Optimum> {
    y.iter_mut().enumerate().for_each(|(j, y)| *y = target.clamp(j, *y));
    if program.equalities() > 0 {
        let (own, mut target) = (program.of_equalities(), target.clone());
        target.b.truncate(program.equalities());
        if search(&own, &target, y)?.misfit > NOISE_FLOOR * own.terms(&target.b, y) {
            return Err(Error::Invalid(
                "the constraints are infeasible: no x satisfies all the equalities and bounds"
                    .into(),
            ));
        }
    }
    search(program, target, y)
}

/// The face of the unknowns that are at no bound.
pub fn face_of(program: &Program, target: &Target, y: &[f64]) -> Result<Face> {
    let mut inside = Vec::from_iter((0..y.len()).filter(|&j| target.is_inside(j, y[j])));
    // Of dependent columns, those that can go anywhere are the ones to keep.
    inside.sort_by_key(|&j| target.lower[j].is_finite() || target.upper[j].is_finite());
    Face::new(program, &inside)
}

/// From a `y` that meets the constraints.
fn search(program: &Program, target: &Target, y: &mut [f64]) -> Result<Optimum> {
    let (n, p, rounding) = (y.len(), program.equalities(), program.rounding());
    let (mut face, mut generator) = (face_of(program, target, y)?, Generator::new(1));
    let (mut seen, mut dependent) = (HashSet::new(), HashSet::new());
    for count in 0..FACES_PER_UNKNOWN * (n + 1) {
        descend(program, target, &mut face, y)?;
        // A second step leaves errors that go with the residual, however short that is.
        let [step, left] = face.solve(as_column(&program.residual(&target.b, y)))?;
        face.members.iter().zip(&step).for_each(|(&j, step)| y[j] = target.clamp(j, y[j] + step));
        let (terms, misfit) = (program.terms(&target.b, y), norm(&left.col(0)[p..]));
        if !terms.is_finite() {
            break;
        }

        let mut is_member = vec![false; n];
        face.members.iter().for_each(|&j| is_member[j] = true);
        let is_new = seen.insert(fingerprint(target, &is_member, y));
        if is_new {
            dependent.clear();
        }
        let is_strict = is_new && count < PATIENCE * (n + 1) && p == 0;
        let (slopes, mut entering, mut is_clear) =
            (inner(program.a.all(), left.all())?, Vec::new(), true);
        let mut held = vec![false; n];
        for j in (0..n).filter(|&j| !is_member[j] && program.lengths[j] > 0.0) {
            let gain = target.gain(j, y[j], slopes[j]);
            let [least, doubt] =
                [misfit, terms].map(|own| rounding * program.reach(j, left.col(0), own));
            // An error in the multipliers goes with the largest of them.
            let doubt = if count < PATIENCE * (n + 1) {
                doubt
            } else {
                doubt.max(NOISE_FLOOR * (terms + left.norm()) * program.lengths[j])
            };
            held[j] = gain < -NOISE_FLOOR * terms * program.lengths[j];
            is_clear &= gain < -doubt;
            if gain > if is_strict { least } else { doubt } && !dependent.contains(&j) {
                entering.push((gain / program.lengths[j], j));
            }
        }
        if entering.is_empty() || misfit <= EPS * terms {
            let noise = |j: usize| NEGLIGIBLE * terms / program.lengths[j];
            // An equality may give weight to an unknown that the fit hardly feels.
            let is_slight = |j: usize, change: f64| {
                (0..p).all(|i| {
                    let row = y.iter().enumerate().map(|(l, y)| (program.a[(i, l)] * y).abs());
                    (program.a[(i, j)] * change).abs() <= NEGLIGIBLE * row.sum::<f64>()
                })
            };
            let snapped = face.members.iter().map(|&j| (j, target.snap(j, y[j], noise(j))));
            let snapped =
                Vec::from_iter(snapped.filter(|&(j, to)| to != y[j] && is_slight(j, to - y[j])));
            snapped.into_iter().for_each(|(j, to)| y[j] = to);
            return Ok(Optimum { face, held, is_clear, misfit: norm(left.as_slice()) });
        }

        if is_new {
            let room = program.a.nrows() - face.members.len();
            entering.sort_unstable_by(|a, b| b.0.total_cmp(&a.0));
            entering
                .truncate((face.members.len() / MEMBERS_PER_GUESS).min(BATCH).min(room / 2).max(1));
        } else {
            let drawn = (generator.signed::<f64>() + 1.0) / 2.0 * entering.len() as f64;
            entering = vec![entering[drawn as usize]];
        }
        let (columns, before) =
            (Vec::from_iter(entering.iter().map(|own| own.1)), face.members.len());
        let refused = face.admit(program, &columns)?;
        dependent.extend(refused.into_iter().filter(|_| face.members.len() == before));
    }
    Err(Error::Numerical(
        "the search for the active bounds did not converge; remove columns or equalities that nearly \
         repeat others"
            .into(),
    ))
}

/// Moves `y` to the least point of the face, or of the smaller one that the bounds leave.
fn descend(program: &Program, target: &Target, face: &mut Face, y: &mut [f64]) -> Result<()> {
    let has_equalities = program.equalities() > 0;
    loop {
        interrupt::poll()?;
        let residual = program.residual(&target.b, y);
        let [step, _] = face.solve(as_column(&residual))?;
        // A member that the equalities hold at its bound moves by rounding alone, and must stay a member.
        let size = if has_equalities { program.length(y) + step.norm() } else { 0.0 };
        let of_pinned = STRAY * (size + norm(&residual));
        let stop = |(position, &j): (usize, &usize)| {
            let (goal, step) = (y[j] + step[position], step[position]);
            let noise = if face.pinned.get(position) == Some(&true) {
                of_pinned
            } else {
                NEGLIGIBLE * size
            };
            let bound = target.clamp(j, goal);
            ((goal - bound).abs() > noise).then(|| ((bound - y[j]) / step, position, bound))
        };
        let mut stops = Vec::from_iter(face.members.iter().enumerate().filter_map(stop));
        let share = stops.iter().fold(1.0, |least, own| own.0.min(least));
        for (&j, step) in face.members.iter().zip(&step) {
            y[j] = target.clamp(j, y[j] + share * step);
        }
        if stops.is_empty() {
            return Ok(());
        }
        stops.retain(|own| own.0 <= share);
        stops.iter().for_each(|&(_, position, bound)| y[face.members[position]] = bound);
        // Dropping two at once could leave an equality with no member.
        stops.truncate(if has_equalities { 1 } else { usize::MAX });
        face.dismiss(program, &Vec::from_iter(stops.iter().map(|own| own.1)))?;
    }
}

fn fingerprint(target: &Target, is_member: &[bool], y: &[f64]) -> u64 {
    let mut hasher = DefaultHasher::new();
    let state = |j: usize| if is_member[j] { 2 } else { u8::from(y[j] == target.upper[j]) };
    Vec::from_iter((0..y.len()).map(state)).hash(&mut hasher);
    hasher.finish()
}
