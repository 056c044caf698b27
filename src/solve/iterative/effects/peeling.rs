//! An incomplete Cholesky factor for three factors or more, whose rows have very different weights.
//!
//! The heavy rows then nearly fix the effects among themselves, in a way that no pair of factors
//! shows. So each level `v` is eliminated by its heaviest row alone. Let that row have the weight
//! `w`, and let `s` be the sum of its other levels' effects. The level's other rows are cut in two:
//! their weights, `d` in all, go to the diagonal, and they stay on without `v`. Then
//!
//! `w (x + s)² + d x² = (w + d) (x + s w / (w + d))² + s² w d / (w + d)`,
//!
//! so the heaviest row stays on too, with a smaller weight, and nothing fills in. Cutting a row is
//! the only approximation, and the level whose rows to be cut are lightest always goes next.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::ldl::{Edge, SparseLdl};
use crate::design::{Labels, RowsByLevel};
use crate::error::Result;
use crate::interrupt;
use crate::matrix::{collected, filled, reserved};

/// A level with more rows than this keeps its first place in the queue, which is a late one, since
/// finding a new place reads all its rows.
const MOST_ROWS_TO_REQUEUE: usize = 64;
/// The number of levels between checks for Ctrl-C.
const POLL_LEVELS: usize = 1024;

/// What the eliminations so far have left of a row.
#[derive(Clone, Copy)]
struct RemainingRow {
    weight: f64,
    /// The number of the row's levels that are not yet eliminated.
    levels: usize,
}

/// The rows of one level.
#[derive(Default)]
struct Star {
    /// The heaviest of the rows that have another level left.
    heaviest: Option<usize>,
    /// The total weight of the other such rows.
    cut: f64,
    /// The total weight of the rows that have no other level left.
    diagonal: f64,
}

impl Star {
    fn of(members: &[u32], rows: &[RemainingRow]) -> Self {
        let mut star = Self::default();
        let mut greatest = 0.0;
        for &row in members {
            let RemainingRow { weight, levels } = rows[row as usize];
            if levels == 1 {
                star.diagonal += weight;
            } else if weight > greatest {
                star.cut += std::mem::replace(&mut greatest, weight);
                star.heaviest = Some(row as usize);
            } else {
                star.cut += weight;
            }
        }
        star
    }

    /// Returns an integer that grows with the weight that is cut. It is the leading half of that
    /// weight's bits, since positive numbers are ordered as their bits are.
    fn priority(&self) -> u32 {
        (self.cut.to_bits() >> 32) as u32
    }
}

/// Factors the normal matrix of all the `factors`, whose levels are numbered one after another.
pub fn factor(factors: &[&Labels], weights: &[f64]) -> Result<SparseLdl> {
    let members =
        factors.iter().map(|factor| factor.members()).collect::<Result<Vec<RowsByLevel>>>()?;
    let mut offsets = vec![0];
    factors.iter().for_each(|factor| offsets.push(offsets[offsets.len() - 1] + factor.count()));
    let count = offsets[factors.len()];
    let rows_of = |vertex: usize| {
        let factor = offsets.partition_point(|&offset| offset <= vertex) - 1;
        members[factor].of(vertex - offsets[factor])
    };
    let vertices_of = |row: usize| {
        factors.iter().zip(&offsets).map(move |(factor, offset)| offset + factor.of[row] as usize)
    };

    let mut rows =
        collected(weights.iter().map(|&weight| RemainingRow { weight, levels: factors.len() }))?;
    let mut priorities = collected((0..count).map(|v| Star::of(rows_of(v), &rows).priority()))?;
    // An elimination may requeue the other levels of one row, and any row may requeue its last level.
    let mut queue = BinaryHeap::from(reserved(count * factors.len() + rows.len(), 1)?);
    queue.extend(priorities.iter().copied().zip(0..count as u32).map(Reverse));
    let mut is_gone = filled(count, 1, false)?;
    let mut factor = SparseLdl::default();
    let mut column = Vec::new();
    while let Some(Reverse((_, vertex))) = queue.pop() {
        let v = vertex as usize;
        if std::mem::replace(&mut is_gone[v], true) {
            continue;
        }
        let Star { heaviest, cut, diagonal } = Star::of(rows_of(v), &rows);
        let mut pivot = cut + diagonal;
        column.clear();
        if let Some(row) = heaviest {
            let weight = rows[row].weight;
            let others = vertices_of(row).filter(|&other| !is_gone[other]);
            column.extend(others.map(|other| Edge { other: other as u32, weight: -weight }));
            rows[row].weight *= pivot / (pivot + weight);
            pivot += weight;
        }
        factor.push(vertex, pivot, &column)?;
        rows_of(v).iter().for_each(|&row| rows[row as usize].levels -= 1);
        for row in rows_of(v).iter().map(|&row| row as usize) {
            if heaviest != Some(row) && rows[row].levels != 1 {
                continue;
            }
            for other in vertices_of(row).filter(|&other| !is_gone[other]) {
                if rows_of(other).len() <= MOST_ROWS_TO_REQUEUE {
                    let priority = Star::of(rows_of(other), &rows).priority();
                    if priority < priorities[other] {
                        priorities[other] = priority;
                        queue.push(Reverse((priority, other as u32)));
                    }
                }
            }
        }
        if factor.order() % POLL_LEVELS == 0 {
            interrupt::poll()?;
        }
    }
    Ok(factor)
}
