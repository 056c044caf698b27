//! Quantile regression: `sum(w * 2 * pinball(b - A x)) + sum(l1 |x|)`, solved as a linear program.
//!
//! A penalty is one more row, with target zero. The objective is then a sum of costs, one for each
//! row, that are linear on either side of a zero residual. It is least at a vertex, where as many
//! rows as there are unknowns, the *basis*, are fitted exactly. The *marginal cost* of a row is the
//! derivative of its cost with respect to its residual. A vertex is optimal if the basic rows can
//! be given marginal costs, between those of their two sides, that cancel the gradient of the other
//! rows. These are the dual variables of the program.
//!
//! [`program`] scales and preconditions the rows, and [`simplex`] finds the optimal basis for
//! slightly perturbed targets, which have no ties. This file then solves for the vertex in
//! double-double, from the rows as they were given. If every residual is on the side that was
//! assumed, the dual variables are a certificate for the true problem. If not, the search goes on
//! with a far smaller perturbation. On tall problems, [`sample`] does most of the search on a small
//! share of the rows.

mod basis;
mod program;
mod sample;
mod simplex;
#[cfg(test)]
mod tests;

use crate::design::System;
use crate::double::Double;
use crate::error::Result;
use crate::kernel::subtract_extended;
use crate::matrix::{
    Columns, ColumnsMut, Matrix, View, require_room, row_blocks, tabulate, zeroed, zeros,
};
use crate::scalar::{EPS, largest_part};
use crate::solve::stopping::Progress;
use crate::{interrupt, parallel};
use basis::BasicRows;
use program::QuantileProgram;
use simplex::Simplex;

/// The perturbation of the targets, relative to a typical residual that is on the wrong side: far
/// above the rounding errors of a pivot, and far below the gaps in most data.
const TARGET_PERTURBATION: f64 = 1.0 / (1u64 << 30) as f64;
/// The most rounds of perturbing and pivoting. Each gains about nine digits, so two or three are
/// enough unless rounding errors rule.
const MOST_PERTURBATION_ROUNDS: usize = 12;
/// In judging rounding errors, every coefficient counts as at least this share of the largest.
/// `EPS` times this is what double-double resolves at the rank cut-off.
const LEAST_COEFFICIENT_SHARE: f64 = 1.0 / 1024.0;
/// A penalised coefficient is zero if it adds no more than this share to any row: a few
/// dozen roundings of the target.
const NEGLIGIBLE_CONTRIBUTION: f64 = 32.0 * EPS;
/// The cost of fitting the neighbouring quantiles, in floating-point operations for each entry of the
/// design.
const NEIGHBOUR_WORK: f64 = 500.0;

/// A minimiser, in the user's units.
#[derive(Clone, Debug)]
pub struct Vertex {
    pub x: Vec<f64>,
    /// The number of pivots.
    pub iterations: usize,
}

/// Minimises for the only target. `l1` has one penalty for each unknown, or is empty. Of columns
/// that are dependent and have no penalty, the earliest are used and the others get zero.
pub fn fit_quantile(system: &System<'_, f64>, quantile: f64, l1: &[f64]) -> Result<Vertex> {
    Ok(fit_quantiles(system, quantile, &[], l1)?.swap_remove(0))
}

/// Returns the fit of `quantile`, and then those of its `neighbours`, each of which is found from the
/// first one's vertex. There must be no penalty if there are neighbours.
pub fn fit_quantiles(
    system: &System<'_, f64>,
    quantile: f64,
    neighbours: &[f64],
    l1: &[f64],
) -> Result<Vec<Vertex>> {
    /// The program and the simplex hold fewer than this many plain vectors with an entry for each
    /// row.
    const ROW_VECTORS: usize = 24;
    let (m, n, _) = system.shape();
    assert!(quantile > 0.0 && quantile < 1.0 && [0, n].contains(&l1.len()));
    require_room::<f64>(m + n, 2 * n + ROW_VECTORS * neighbours.len().max(1))?;
    let program = QuantileProgram::new(system, quantile, l1)?;
    if program.unknowns() == 0 {
        return Ok(vec![Vertex { x: vec![0.0; n], iterations: 0 }; 1 + neighbours.len()]);
    }
    let mut simplex = Simplex::new(&program.table)?;
    let first = search(&program, &mut simplex, n)?;
    let mut vertices = vec![first; 1 + neighbours.len()];
    // The braces move the simplex, which frees its vectors before the neighbours allocate theirs.
    let basis = { simplex }.basis;
    let work = NEIGHBOUR_WORK * m as f64 * n as f64;
    parallel::for_each(vertices[1..].iter_mut().zip(neighbours), work, |(vertex, &neighbour)| {
        let table = program.table.at_quantile(quantile, neighbour);
        let mut simplex = Simplex::new(&table)?;
        simplex.basis = basis.clone();
        *vertex = search(&program, &mut simplex, n)?;
        Ok(())
    })?;
    Ok(vertices)
}

/// Takes `simplex` from its basis to the optimum of its table, and returns the user's `n` coefficients.
fn search(program: &QuantileProgram, simplex: &mut Simplex<'_>, n: usize) -> Result<Vertex> {
    for _ in 0..MOST_PERTURBATION_ROUNDS {
        let exact = vertex(program, &simplex.basis)?;
        let mut x: Vec<_> = exact.iter().map(|x| x.hi).collect();
        if !x.iter().all(|x| x.is_finite()) {
            break;
        }
        let residuals = residuals(program, &simplex.basis, &exact)?;
        let Some(typical) = typical_misfit(program, &simplex.sides, &residuals, &x) else {
            clear_negligible(program, &simplex.basis, &mut x)?;
            return Ok(Vertex { x: program.to_user_units(&x, n), iterations: simplex.pivots });
        };
        simplex.start_from(&residuals, |i| TARGET_PERTURBATION * typical * program.sizes[i]);
        sample::approach(simplex)?;
        simplex.minimize()?;
    }
    Err(simplex.failure())
}

/// Computes the point that fits the basic rows exactly, by iterative refinement in double-double.
fn vertex(program: &QuantileProgram, basis: &BasicRows) -> Result<Vec<Double>> {
    let n = program.unknowns();
    let (positions, rows): (Vec<_>, Vec<_>) = basis.data_rows().unzip();
    let a = tabulate(rows.len(), n, |i, j| program.given[(rows[i], j)])?;
    let b: Vec<_> = rows.iter().map(|&i| program.b[i]).collect();
    let mut x = vec![Double::ZERO; n];
    let mut misfit = vec![0.0; n];
    let mut progress = Progress::default();
    loop {
        let residuals = extended_residuals(a.all(), &b, &x)?;
        positions.iter().zip(residuals.col(0)).for_each(|(&position, &r)| misfit[position] = r);
        let step = program.to_given(basis.solve(&misfit)?)?;
        x.iter_mut().zip(&step).for_each(|(x, &hi)| *x = *x + Double { hi, lo: 0.0 });
        let size = largest_part(&step);
        if size == 0.0 || !progress.accepts(size) {
            return Ok(x);
        }
    }
}

/// Computes `b - a x` in double-double, as a column of high parts and one of low parts.
fn extended_residuals(a: View<'_, f64>, b: &[f64], x: &[Double]) -> Result<Matrix<f64>> {
    /// The number of rows in one task.
    const RESIDUAL_BLOCK_ROWS: usize = 4096;
    /// The floating-point operations in a double-double multiply-add.
    const EXTENDED_MULTIPLY_ADD_WORK: f64 = 12.0;
    let mut residuals = zeros(b.len(), 2)?;
    residuals.col_mut(0).copy_from_slice(b);
    let blocks = row_blocks(residuals.all_mut(), RESIDUAL_BLOCK_ROWS);
    parallel::for_each(blocks, EXTENDED_MULTIPLY_ADD_WORK * a.len() as f64, |(first, block)| {
        let a = a.rows(first, block.nrows());
        subtract_extended(block, a, x);
        Ok(())
    })?;
    Ok(residuals)
}

/// Computes the residual of every row, the unit rows included. It is zero for the basic rows, and
/// for the unit rows that cost nothing.
fn residuals(program: &QuantileProgram, basis: &BasicRows, x: &[Double]) -> Result<Vec<f64>> {
    let (m, n) = program.given.shape();
    let mut residuals = zeroed(m + n, 1)?;
    residuals[..m].copy_from_slice(extended_residuals(program.given.all(), &program.b, x)?.col(0));
    for j in program.absorbed..n {
        residuals[m + j] = -x[j].hi * program.sizes[m + j];
    }
    basis.rows.iter().for_each(|&i| residuals[i] = 0.0);
    Ok(residuals)
}

/// Returns the size of the terms of row `i`'s fitted value, to which its rounding error is
/// proportional. `largest` is the largest magnitude in `x`.
fn terms(program: &QuantileProgram, i: usize, x: &[f64], largest: f64) -> f64 {
    let floor = LEAST_COEFFICIENT_SHARE * largest * program.sizes[i];
    if i >= program.b.len() {
        return floor;
    }
    floor + program.given.row(i).iter().zip(x).map(|(a, x)| (a * x).abs()).sum::<f64>()
}

/// Returns the median size, relative to its row, of the residuals that are beyond rounding and not
/// on the side that was assumed. Returns `None` if there are none.
fn typical_misfit(
    program: &QuantileProgram,
    sides: &[f64],
    residuals: &[f64],
    x: &[f64],
) -> Option<f64> {
    let largest = largest_part(x);
    // This times the size of a row bounds its terms, and spares summing them for nearly all rows.
    let most_terms = LEAST_COEFFICIENT_SHARE * largest + x.iter().map(|x| x.abs()).sum::<f64>();
    let is_wrong = |&i: &usize| {
        let r = residuals[i];
        let size = program.sizes[i];
        let is_across = r != 0.0 && sides[i] != r.signum() && size > 0.0;
        is_across
            && (r.abs() > EPS * most_terms * size || r.abs() > EPS * terms(program, i, x, largest))
    };
    let wrong = (0..sides.len()).filter(is_wrong);
    let mut misfits: Vec<_> = wrong.map(|i| residuals[i].abs() / program.sizes[i]).collect();
    let middle = misfits.len().checked_sub(1)? / 2;
    let (_, &mut median, _) = misfits.select_nth_unstable_by(middle, f64::total_cmp);
    Some(median)
}

/// Zeroes the penalised coefficients that the basis holds at zero, or that are zero by a tie. The
/// certificate is for the vertex, so no row's fitted value may move by more than its rounding.
fn clear_negligible(program: &QuantileProgram, basis: &BasicRows, x: &mut [f64]) -> Result<()> {
    let largest = largest_part(x);
    let vertex = x.to_vec();
    for (j, x) in x.iter_mut().enumerate().filter(|(_, x)| **x != 0.0) {
        let Some(penalty_row) = program.penalty_rows[j] else { continue };
        let is_within_rounding = |(i, entry): (usize, &f64)| {
            let moved = (entry * *x).abs();
            i == penalty_row
                || moved == 0.0
                || moved <= NEGLIGIBLE_CONTRIBUTION * terms(program, i, &vertex, largest)
        };

        let mut rows = program.given.col(j).iter().enumerate();
        if basis.rows.contains(&penalty_row) || rows.all(is_within_rounding) {
            *x = 0.0;
        }
        interrupt::poll()?;
    }
    Ok(())
}
