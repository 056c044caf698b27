//! Least squares whose rows each reach over a few neighbouring columns, as those of smoothers and
//! splines do. Time and memory are linear in the unknowns.
//!
//! The normal matrix is then a [band]. It is formed and [factored](twisted) in double-double, so the
//! error is about `(eps cond)²`: the square of what a QR factorisation in working precision would leave.
//! The route declines unless the columns that are not zero are independent.

mod band;
mod gcv;
mod number;
mod rows;
mod side;
mod solver;
mod twisted;

use super::block::Block;
use super::targets::Targets;
use crate::double::Double;
use crate::error::Result;
use crate::kernel::{Doubles, LANES};
use crate::matrix::{as_column_mut, filled, zeros};
use crate::parallel;
use crate::solve::Solution;
use gcv::BandPencil;
use solver::{BandSolver, TargetReport};

/// The fewest targets that are solved side by side, in SIMD lanes.
const LEAST_TARGETS_IN_LANES: usize = 4;

/// Solves a problem none of whose rows reaches over more than `width` columns, or declines. `noise`
/// is the relative noise of the data's entries.
pub fn solve(
    blocks: &[Block<'_>],
    ridge: &[f64],
    targets: &Targets<'_>,
    width: usize,
    noise: f64,
) -> Result<Option<Solution<f64>>> {
    let blocks = Block::all_by_rows(blocks)?;
    let entries = blocks[0].matrix.entries();
    let shape = (blocks[0].matrix.columns(), targets.count());
    let Some(solver) = BandSolver::new(blocks, ridge, width, noise)? else { return Ok(None) };

    let group = if targets.count() >= LEAST_TARGETS_IN_LANES { LANES } else { 1 };
    let mut reports = filled(targets.count(), 1, TargetReport::default())?;
    let work = 64.0 * (entries + shape.0 * width) as f64 * shape.1 as f64;
    let groups = reports.chunks_mut(group);
    let x = parallel::by_column_blocks(shape, group, groups, work, |first, out, reports| {
        let scaled = targets.read(first..first + reports.len())?;
        if group == 1 {
            solver.solve::<Double>(&scaled, out, reports)
        } else {
            solver.solve::<Doubles>(&scaled, out, reports)
        }
    })?;
    let residuals = reports.iter().map(|report| report.residual).collect();
    let errors = reports.iter().map(|report| report.error).collect();
    Ok(Some(Solution { cond: solver.cond, ..Solution::new(x, residuals, errors, solver.rank()) }))
}

/// Solves each target at the weight of the second block that generalised cross-validation chooses
/// for it, or declines.
pub fn solve_by_gcv(
    blocks: &[Block<'_>],
    targets: &Targets<'_>,
    width: usize,
) -> Result<Option<Solution<f64>>> {
    let blocks = &Block::all_by_rows(blocks)?;
    let Some(pencil) = BandPencil::new(blocks, width)? else { return Ok(None) };
    let Some(pilot) = pencil.pilot(blocks)? else { return Ok(None) };
    let unknowns = blocks[0].matrix.columns();
    let count = targets.count();
    let mut solution = Solution::new(zeros(unknowns, count)?, Vec::new(), Vec::new(), 0);
    let groups = Vec::from_iter(solution.x.as_mut_slice().chunks_mut(LANES * unknowns).enumerate());
    let outcomes = parallel::map_groups(groups, 1024 * unknowns * width, |(group, out)| {
        let indices = group * LANES..count.min((group + 1) * LANES);
        let read = |target: usize| targets.read(target..target + 1);
        let reduced = indices.clone().map(|target| pencil.reduce(blocks, &pilot, read(target)?));
        let weights = pencil.best_weights(&pilot, &reduced.collect::<Result<Vec<_>>>()?)?;
        let mut outcomes = Vec::new();
        for ((target, l2), out) in indices.zip(weights).zip(out.chunks_mut(unknowns)) {
            let Some(solver) = pencil.solver(blocks, l2)? else { return Ok(None) };
            let mut report = [TargetReport::default()];
            solver.solve::<Double>(&read(target)?, as_column_mut(out), &mut report)?;
            outcomes.push((l2, report[0], solver.cond, solver.rank()));
        }
        Ok(Some(outcomes))
    })?;
    for of_group in outcomes {
        let Some(of_group) = of_group else { return Ok(None) };
        for (l2, report, cond, rank) in of_group {
            solution.l2.push(l2);
            solution.residuals.push(report.residual);
            solution.error.push(report.error);
            solution.cond = solution.cond.max(cond);
            solution.rank = rank;
        }
    }
    Ok(Some(solution))
}
