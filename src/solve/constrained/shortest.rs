//! The minimum-norm solution among several optima.
//!
//! All optima have the same fit, so they are the points of the box that share their products with
//! some orthonormal `Q`. The one of minimum norm is `Q λ` clipped to the box, for the `λ` that
//! maximises the dual function, which is concave and piecewise quadratic. A damped Newton's method
//! finds that `λ`.

use super::active;
use super::face::{Face, orthonormal};
use super::program::{BoundedProgram, BoundedTarget};
use crate::error::Result;
use crate::factor::dense::{cholesky, inner, product, solve_normal};
use crate::interrupt;
use crate::matrix::{Columns, ColumnsMut, Matrix, View, as_column, tabulate};
use crate::scalar::{EPS, NOISE_FLOOR, Scalar, norm};

/// The most times that the point is moved to the minimum norm, and then made optimal again.
const MOST_MOVES: usize = 4;
/// The most steps of Newton's method in one move.
const MOST_PROJECTION_STEPS: usize = 500;
/// Halvings of a step, which find its length to rounding.
const PROJECTION_BISECTIONS: usize = 60;

/// Moves the optimum `y` to the one of minimum norm. The norm is in the user's units, and leaves
/// out the first `uncounted` unknowns. Those marked by `is_fixed` cannot move. Returns the length
/// of the error that this adds.
pub fn shorten(
    program: &BoundedProgram,
    target: &BoundedTarget,
    uncounted: usize,
    is_fixed: &[bool],
    y: &mut [f64],
) -> Result<f64> {
    /// A move that shrinks `y` by more than this leaves errors that are large beside it.
    const MOST_SHRINKAGE: f64 = 16.0;
    for _ in 0..MOST_MOVES {
        let before = program.length(y);
        let Some((moved, cond)) = move_once(program, target, uncounted, is_fixed, y)? else {
            return Ok(before);
        };
        let change = Vec::from_iter(moved.iter().zip(&*y).map(|(new, old)| new - old));
        let drift = norm(&program.residual(&vec![0.0; target.b.len()], &change));
        let noise: f64 =
            change.iter().zip(&program.noise).map(|(change, share)| change.abs() * share).sum();
        if !drift.is_finite() {
            return Ok(before);
        }
        let is_optimal = drift <= NOISE_FLOOR * program.terms(&target.b, y) + noise;
        y.copy_from_slice(&moved);
        if is_optimal && before <= MOST_SHRINKAGE * program.length(y).max(norm(&target.b)) {
            let has_moved = change.iter().any(|entry| *entry != 0.0);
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

/// Moves `y` to the minimum norm among the points with the same fit. Returns the new point and the
/// condition number of the columns that span the others, unless the search fails.
fn move_once(
    program: &BoundedProgram,
    target: &BoundedTarget,
    uncounted: usize,
    is_fixed: &[bool],
    y: &[f64],
) -> Result<Option<(Vec<f64>, f64)>> {
    let can_move = |&j: &usize| !is_fixed[j] && program.lengths[j] > 0.0;
    let movable = Vec::from_iter((0..y.len()).filter(can_move));
    let mut face = Face::new(program, &[])?;
    let dependent = face.admit(program, &movable)?;
    // Each dependent column is a sum of shares of the members. The shares that noise explains
    // become zero.
    let mut shares = face.qr.solve(program.a.select_columns(&dependent).all())?;
    for (l, &j) in dependent.iter().enumerate() {
        let members = face.members.iter().zip(shares.col(l));
        let parts = members.map(|(&i, share)| share.abs() * program.noise[i]);
        let noise = parts.fold(program.noise[j], f64::max);
        for share in shares.col_mut(l) {
            if share.abs() <= noise {
                *share = 0.0;
            }
        }
    }
    // A member is tied if it counts in the norm, and some dependent column has a share of it.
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
        .map(|values| Vec::from_iter(unknowns.iter().map(|&j| values[j].ldexp(-shift(j)))));
    let clip = |l: usize, value: f64| value.clamp(lower[l], upper[l]);
    let Some(shortest) = minimum_norm_in_box(orthonormal(normals)?.q(), &start, clip)? else {
        return Ok(None);
    };

    let mut moved = y.to_vec();
    for (l, &j) in unknowns.iter().enumerate() {
        let noise = 16.0 * EPS * program.length(y).min(shortest.norm().ldexp(shift(j)));
        moved[j] = target.snap(j, shortest[l].ldexp(shift(j)), noise);
    }
    // The members that do not count in the norm make up for the changes of the dependent unknowns.
    for (i, &j) in face.members.iter().enumerate().filter(|&(_, &j)| j < uncounted) {
        let changes = dependent
            .iter()
            .enumerate()
            .map(|(l, &other)| shares[(i, l)] * (moved[other] - y[other]));
        moved[j] -= changes.sum::<f64>();
    }
    Ok(Some((moved, face.extremes(program)?.cond())))
}

/// Returns the point of minimum norm in a box that has the same products with `q` as `start`,
/// unless Newton's method fails. `start` is in the box, and `clip` takes a coordinate to the box.
fn minimum_norm_in_box(
    q: View<'_, f64>,
    start: &[f64],
    clip: impl Fn(usize, f64) -> f64,
) -> Result<Option<Matrix<f64>>> {
    let count = start.len();
    let size = norm(start);
    let mut unclipped = product(q, inner(q, as_column(start))?.all())?;
    let mut damping_factor = 1e-3_f64;
    let mut last_shortfall = f64::INFINITY;
    for _ in 0..MOST_PROJECTION_STEPS {
        interrupt::poll()?;
        let point = tabulate(count, 1, |l, _| clip(l, unclipped[l]))?;
        let mut step = inner(q, (as_column(start) - &point).all())?;
        let shortfall = norm(step.as_slice());
        // Within the errors of `start` the search goes on only while it gains, since the rest may
        // be out of reach.
        let is_near = shortfall <= NOISE_FLOOR / 4.0 * size;
        let is_stalled = shortfall >= last_shortfall / 2.0;
        last_shortfall = shortfall;
        if (is_near && is_stalled) || shortfall <= EPS * EPS * size {
            return Ok(Some(point));
        }
        let rows = q.select_rows(&Vec::from_iter((0..count).filter(|&l| point[l] == unclipped[l])));
        let mut hessian = inner(rows.all(), rows.all())?;
        // The dual is flat wherever too few unknowns are inside the box.
        let damping = (damping_factor * shortfall / size).max(16.0 * EPS * count as f64);
        (0..q.ncols()).for_each(|i| hessian[(i, i)] += damping);
        if !cholesky(hessian.all_mut())? {
            break;
        }
        solve_normal(hessian.all(), step.all_mut())?;
        let direction = product(q, step.all())?;
        // Where the dual is flat, a rise that rounding explains would lead far away, and lose
        // digits.
        let rounding_of_rise = 4.0
            * EPS
            * (0..count)
                .map(|l| direction[l].abs() * (start[l].abs() + point[l].abs()))
                .sum::<f64>();
        let rises = |share: f64| {
            let term =
                |l: usize| direction[l] * (start[l] - clip(l, unclipped[l] + share * direction[l]));
            (0..count).map(term).sum::<f64>() > rounding_of_rise
        };
        let (mut low, mut high) = (0.0, 1.0);
        // The step is too short if the dual still rises well beyond it.
        while !is_near && rises(2.0 * high) && high < EPS.recip() {
            high *= 2.0;
        }
        damping_factor =
            if high > 1.0 { damping_factor / 100.0 } else { (damping_factor * 3.0).min(1e-3) };
        if high > 1.0 {
            (low, high) = (high, 2.0 * high);
        }
        if !rises(high) {
            for _ in 0..PROJECTION_BISECTIONS {
                let middle = f64::midpoint(low, high);
                if rises(middle) { low = middle } else { high = middle }
            }
        }
        unclipped += direction * high;
    }
    Ok(None)
}
