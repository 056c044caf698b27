//! A guess at the face of a large problem, by block principal pivoting on the Gram matrix.
//!
//! Every unknown that is on the wrong side changes sides at once, so a few factorisations replace hundreds of
//! updates. The search goes on from the guess, whose errors therefore cost time and no digits.

use super::program::{Program, Target};
use crate::error::Result;
use crate::factor::dense::{add_upper, cholesky, inner, solve_normal, subtract};
use crate::interrupt;
use crate::matrix::{Columns, ColumnsMut, Matrix, as_column, as_column_mut, tabulate, zeros};

/// The rounds that may pass with no fewer unknowns on the wrong side.
pub const SETBACKS: usize = 3;
const MOST_ROUNDS: usize = 40;

pub fn gram(program: &Program) -> Result<Matrix<f64>> {
    let mut gram = zeros(program.a.ncols(), program.a.ncols())?;
    add_upper(gram.all_mut(), program.a.all(), program.a.all())?;
    gram.fill_lower_triangle_with_upper_triangle();
    Ok(gram)
}

/// Overwrites `y` with the best point that it has seen.
pub fn pivot(program: &Program, gram: &Matrix<f64>, target: &Target, y: &mut [f64]) -> Result<()> {
    let (n, pull) = (y.len(), inner(program.a.all(), as_column(&target.b))?);
    let slopes_at = |point: &[f64]| {
        let mut slopes = pull.clone();
        subtract(slopes.all_mut(), gram.all(), as_column(point)).map(|()| slopes)
    };
    let mut point = Vec::from_iter((0..n).map(|j| target.clamp(j, 0.0)));
    let mut is_member = Vec::from_iter((0..n).map(|j| target.is_inside(j, point[j])));
    let (mut fewest, mut setbacks) = (usize::MAX, 0);
    for round in 0..MOST_ROUNDS {
        interrupt::poll()?;
        let members = Vec::from_iter((0..n).filter(|&j| is_member[j]));
        let mut factor =
            tabulate(members.len(), members.len(), |i, j| gram[(members[i], members[j])])?;
        if !cholesky(factor.all_mut())? {
            break;
        }
        let slopes = slopes_at(&point)?;
        let mut step = Vec::from_iter(members.iter().map(|&j| slopes[j]));
        solve_normal(factor.all(), as_column_mut(&mut step))?;
        members.iter().zip(step).for_each(|(&j, step)| point[j] += step);
        let (slopes, mut wrong) = (slopes_at(&point)?, 0);
        for (j, own) in point.iter_mut().enumerate() {
            let within = target.clamp(j, *own);
            let is_wrong =
                if is_member[j] { within != *own } else { target.gain(j, *own, slopes[j]) > 0.0 };
            (*own, wrong) = (within, wrong + usize::from(is_wrong));
            is_member[j] ^= is_wrong;
        }

        setbacks += 1;
        // The first round may start far from any good face, and yet have few on the wrong side.
        if (wrong < fewest || round == 1) && point.iter().all(|own| own.is_finite()) {
            (fewest, setbacks) = (wrong, 0);
            y.copy_from_slice(&point);
        }
        if wrong == 0 || setbacks > SETBACKS {
            break;
        }
    }
    Ok(())
}
