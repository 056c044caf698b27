//! The shortest of several optima.
//!
//! All have the same fit, so they are the points of the box that share their products with some orthonormal
//! `Q`. The shortest is `Q λ` clipped to the box, for the `λ` that maximises the dual, which is concave and
//! piecewise quadratic. Newton's method finds it.

use super::active;
use super::face::{Face, orthonormal};
use super::program::{Program, Target};
use crate::error::Result;
use crate::factor::dense::{cholesky, inner, product, solve_normal};
use crate::interrupt;
use crate::matrix::{Columns, ColumnsMut, Matrix, View, as_column, tabulate};
use crate::scalar::{EPS, NOISE_FLOOR, Scalar, norm};

const MOST_MOVES: usize = 4;
const MOST_STEPS: usize = 500;
/// Halvings of a step, which find its length to rounding.
const BISECTIONS: usize = 60;

/// Moves the optimum `y` to the shortest, in the user's units and without its first `uncounted` unknowns. The
/// `held` unknowns cannot move. Returns the length of the error that this adds.
pub fn shorten(
    program: &Program,
    target: &Target,
    fixed: (usize, &[bool]),
    y: &mut [f64],
) -> Result<f64> {
    /// A move that shrinks `y` by more than this leaves errors that are large beside it.
    const SHRUNK: f64 = 16.0;
    for _ in 0..MOST_MOVES {
        let before = program.length(y);
        let Some((moved, cond)) = move_once(program, target, fixed, y)? else { return Ok(before) };
        let change = Vec::from_iter(moved.iter().zip(&*y).map(|(new, old)| new - old));
        let drift = norm(&program.residual(&vec![0.0; target.b.len()], &change));
        let noise: f64 =
            change.iter().zip(&program.noise).map(|(change, share)| change.abs() * share).sum();
        if !drift.is_finite() {
            return Ok(before);
        }
        let is_optimal = drift <= NOISE_FLOOR * program.terms(&target.b, y) + noise;
        y.copy_from_slice(&moved);
        if is_optimal && before <= SHRUNK * program.length(y).max(norm(&target.b)) {
            let has_moved = change.iter().any(|own| *own != 0.0);
            return Ok(if has_moved {
                program.rounding() * cond * before.max(program.length(&change))
            } else {
                0.0
            });
        }
        active::solve(program, target, y)?;
    }
    Ok(program.length(y))
}

/// Returns the new point and the condition of the columns that span the others, unless the search fails.
fn move_once(
    program: &Program,
    target: &Target,
    (uncounted, held): (usize, &[bool]),
    y: &[f64],
) -> Result<Option<(Vec<f64>, f64)>> {
    let can_move = |&j: &usize| !held[j] && program.lengths[j] > 0.0;
    let movable = Vec::from_iter((0..y.len()).filter(can_move));
    let mut face = Face::new(program, &[])?;
    let dependent = face.admit(program, &movable)?;
    let mut shares = face.qr.solve(program.a.select_columns(&dependent).all())?;
    for (l, &j) in dependent.iter().enumerate() {
        let parts = face
            .members
            .iter()
            .zip(shares.col(l))
            .map(|(&i, share)| share.abs() * program.noise[i]);
        let noise = parts.fold(program.noise[j], f64::max);
        shares
            .col_mut(l)
            .iter_mut()
            .filter(|share| share.abs() <= noise)
            .for_each(|share| *share = 0.0);
    }
    let is_tied = |&i: &usize| face.members[i] >= uncounted && shares.row(i).amax() > 0.0;
    let tied = Vec::from_iter((0..face.members.len()).filter(is_tied));
    let unknowns = Vec::from_iter(tied.iter().map(|&i| face.members[i]).chain(dependent.clone()));
    let Some(least) = unknowns.iter().map(|&j| program.exponents[j]).min() else {
        return Ok(Some((y.to_vec(), 1.0)));
    };

    // Each tied member, plus its shares of the dependent unknowns, must stay as it is.
    let shift = |j: usize| program.exponents[j] - least;
    let normals = tabulate(unknowns.len(), tied.len(), |l, i| {
        let entry = l.checked_sub(tied.len()).map_or(f64::from(l == i), |l| shares[(tied[i], l)]);
        entry.ldexp(shift(unknowns[l]) - shift(unknowns[i]))
    })?;
    let [start, lower, upper] = [y, &target.lower, &target.upper]
        .map(|own| Vec::from_iter(unknowns.iter().map(|&j| own[j].ldexp(-shift(j)))));
    let clip = |l: usize, value: f64| value.clamp(lower[l], upper[l]);
    let Some(found) = nearest(orthonormal(normals)?.q(), &start, clip)? else { return Ok(None) };

    let mut moved = y.to_vec();
    for (l, &j) in unknowns.iter().enumerate() {
        let noise = 16.0 * EPS * program.length(y).min(found.norm().ldexp(shift(j)));
        moved[j] = target.snap(j, found[l].ldexp(shift(j)), noise);
    }
    for (i, &j) in face.members.iter().enumerate().filter(|own| *own.1 < uncounted) {
        let changes =
            dependent.iter().enumerate().map(|(l, &own)| shares[(i, l)] * (moved[own] - y[own]));
        moved[j] -= changes.sum::<f64>();
    }
    Ok(Some((moved, face.extremes(program)?.cond())))
}

/// The shortest point of a box with the same products with `q` as `start`, which is in it.
fn nearest(
    q: View<'_, f64>,
    start: &[f64],
    clip: impl Fn(usize, f64) -> f64,
) -> Result<Option<Matrix<f64>>> {
    let (count, size) = (start.len(), norm(start));
    let mut free = product(q, inner(q, as_column(start))?.all())?;
    let (mut caution, mut before) = (1e-3_f64, f64::INFINITY);
    for _ in 0..MOST_STEPS {
        interrupt::poll()?;
        let point = tabulate(count, 1, |l, _| clip(l, free[l]))?;
        let mut step = inner(q, (as_column(start) - &point).all())?;
        let shortfall = norm(step.as_slice());
        // Within the errors of `start` it goes on only while it gains, since the rest may be out of reach.
        let is_near = shortfall <= NOISE_FLOOR / 4.0 * size;
        let is_stalled = shortfall >= std::mem::replace(&mut before, shortfall) / 2.0;
        if is_near && is_stalled || shortfall <= EPS * EPS * size {
            return Ok(Some(point));
        }
        let rows = q.select_rows(&Vec::from_iter((0..count).filter(|&l| point[l] == free[l])));
        let mut curvature = inner(rows.all(), rows.all())?;
        // The dual is flat wherever too few unknowns are inside the box.
        let damping = (caution * shortfall / size).max(16.0 * EPS * count as f64);
        (0..q.ncols()).for_each(|i| curvature[(i, i)] += damping);
        if !cholesky(curvature.all_mut())? {
            break;
        }
        solve_normal(curvature.all(), step.all_mut())?;
        let direction = product(q, step.all())?;
        // Where the dual is flat, a rise that rounding explains would lead far away, and lose digits.
        let flat = 4.0
            * EPS
            * (0..count)
                .map(|l| direction[l].abs() * (start[l].abs() + point[l].abs()))
                .sum::<f64>();
        let rises = |share: f64| {
            let term =
                |l: usize| direction[l] * (start[l] - clip(l, free[l] + share * direction[l]));
            (0..count).map(term).sum::<f64>() > flat
        };
        let (mut low, mut high) = (0.0, 1.0);
        // The step is too short if the dual still rises well beyond it.
        while !is_near && rises(2.0 * high) && high < EPS.recip() {
            high *= 2.0;
        }
        caution = if high > 1.0 { caution / 100.0 } else { (caution * 3.0).min(1e-3) };
        if high > 1.0 {
            (low, high) = (high, 2.0 * high);
        }
        for _ in 0..if rises(high) { 0 } else { BISECTIONS } {
            let middle = f64::midpoint(low, high);
            if rises(middle) { low = middle } else { high = middle }
        }
        free += direction * high;
    }
    Ok(None)
}
