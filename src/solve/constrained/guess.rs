//! A guess at the face of a large problem, by block principal pivoting on the Gram matrix.
//!
//! An unknown is on the *wrong side* if it is a member outside its bounds, or is at a bound that it
//! would leave. Every such unknown changes sides at once, so a few factorisations replace hundreds
//! of updates. The active-set search goes on from the guess, whose errors therefore cost time and
//! no digits.

use super::program::{BoundedProgram, BoundedTarget};
use crate::error::Result;
use crate::factor::dense::{add_upper, cholesky, inner, solve_normal, subtract};
use crate::interrupt;
use crate::matrix::{Columns, ColumnsMut, Matrix, as_column, as_column_mut, tabulate, zeros};

/// The number of rounds that may pass with no fewer unknowns on the wrong side.
pub const MOST_SETBACKS: usize = 3;
/// The most rounds of pivoting, each of which takes one Cholesky factorisation.
const MOST_PIVOTING_ROUNDS: usize = 40;

/// Computes the Gram matrix `aᵀ a` of a program, with both its triangles.
pub fn gram(program: &BoundedProgram) -> Result<Matrix<f64>> {
    let mut gram = zeros(program.a.ncols(), program.a.ncols())?;
    add_upper(gram.all_mut(), program.a.all(), program.a.all())?;
    gram.fill_lower_triangle_with_upper_triangle();
    Ok(gram)
}

/// Pivots from the point of the box nearest to zero, and overwrites `y` with the best point that it
/// has seen.
pub fn pivot(
    program: &BoundedProgram,
    gram: &Matrix<f64>,
    target: &BoundedTarget,
    y: &mut [f64],
) -> Result<()> {
    let n = y.len();
    let correlations_at_zero = inner(program.a.all(), as_column(&target.b))?;
    let correlations_at = |point: &[f64]| {
        let mut correlations = correlations_at_zero.clone();
        subtract(correlations.all_mut(), gram.all(), as_column(point)).map(|()| correlations)
    };
    let mut point = Vec::from_iter((0..n).map(|j| target.clamp(j, 0.0)));
    let mut is_member = Vec::from_iter((0..n).map(|j| target.is_inside(j, point[j])));
    let mut fewest = usize::MAX;
    let mut setbacks = 0;
    for round in 0..MOST_PIVOTING_ROUNDS {
        interrupt::poll()?;
        let members = Vec::from_iter((0..n).filter(|&j| is_member[j]));
        let mut factor =
            tabulate(members.len(), members.len(), |i, j| gram[(members[i], members[j])])?;
        if !cholesky(factor.all_mut())? {
            break;
        }
        let correlations = correlations_at(&point)?;
        let mut step = Vec::from_iter(members.iter().map(|&j| correlations[j]));
        solve_normal(factor.all(), as_column_mut(&mut step))?;
        members.iter().zip(step).for_each(|(&j, step)| point[j] += step);
        let correlations = correlations_at(&point)?;
        let mut wrong = 0;
        for (j, value) in point.iter_mut().enumerate() {
            let within = target.clamp(j, *value);
            let is_wrong = if is_member[j] {
                within != *value
            } else {
                target.gain(j, *value, correlations[j]) > 0.0
            };
            *value = within;
            wrong += usize::from(is_wrong);
            is_member[j] ^= is_wrong;
        }

        setbacks += 1;
        // The first round may start far from any good face, and yet have few on the wrong side.
        if (wrong < fewest || round == 1) && point.iter().all(|value| value.is_finite()) {
            fewest = wrong;
            setbacks = 0;
            y.copy_from_slice(&point);
        }
        if wrong == 0 || setbacks > MOST_SETBACKS {
            break;
        }
    }
    Ok(())
}
