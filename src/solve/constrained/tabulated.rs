//! Many targets on a few unknowns, by block principal pivoting (Júdice and Pires; Kim and Park).
//!
//! Each face is factored once, into a matrix that takes any residual to the members' step and the others'
//! slopes. Every unknown that is on the wrong side then changes sides at once. That takes a few rounds, but
//! may cycle, and such a target is left to the active-set method.

use std::sync::OnceLock;

use super::active::NEGLIGIBLE;
use super::face::Face;
use super::guess::SETBACKS;
use super::program::{Program, Target};
use crate::error::Result;
use crate::factor::dense::inner;
use crate::factor::estimate::Extremes;
use crate::kernel::vectorized;
use crate::matrix::{Columns, identity};
use crate::solve::plan::TABULATED_UNKNOWNS;

/// The most rows of a program: those of the triangle, and as many equalities.
const ROWS: usize = 32;

type Column = [f64; TABULATED_UNKNOWNS];

/// A column for each row of the program.
type Map = (Vec<Column>, Extremes);

pub struct Faces<'a> {
    program: &'a Program,
    columns: Vec<[f64; ROWS]>,
    /// By the bits of the members. There is no map where the equalities may have no solution.
    maps: Vec<OnceLock<Option<Map>>>,
    /// The rank of the equalities.
    rank: usize,
}

impl<'a> Faces<'a> {
    /// Unless there are too many equalities.
    pub fn new(program: &'a Program) -> Result<Option<Self>> {
        let (rows, n) = program.a.shape();
        if rows > ROWS {
            return Ok(None);
        }
        let column =
            |j: usize| std::array::from_fn(|i| program.a.col(j).get(i).copied().unwrap_or(0.0));
        let rank = Face::new(program, &Vec::from_iter(0..n))?.equalities.len();
        let maps = (0..1 << n).map(|_| OnceLock::new()).collect();
        // Redundant equalities may contradict each other.
        let faces = Self { program, columns: (0..n).map(column).collect(), maps, rank };
        Ok((rank == program.equalities()).then_some(faces))
    }

    #[inline(never)]
    fn factor(&self, bits: usize) -> Result<&Option<Map>> {
        let (program, (rows, n)) = (self.program, self.program.a.shape());
        let members = Vec::from_iter((0..n).filter(|j| bits >> j & 1 == 1));
        let face = Face::new(program, &members)?;
        let [steps, left] = face.solve(identity(rows, rows)?.all())?;
        let mut map = inner(program.a.all(), left.all())?;
        face.members.iter().enumerate().for_each(|(i, &j)| map.set_row(j, &steps.row(i)));
        let column = |i: usize| std::array::from_fn(|j| map.col(i).get(j).copied().unwrap_or(0.0));
        let is_regular = face.members == members && face.equalities.len() == self.rank;
        let found = ((0..rows).map(column).collect(), face.extremes(program)?);
        Ok(self.maps[bits].get_or_init(|| is_regular.then_some(found)))
    }

    /// The image of `b - a y`, and the norm of that residual.
    #[inline(always)]
    fn apply(&self, map: &[Column], b: &[f64; ROWS], y: &[f64]) -> (Column, f64) {
        let (mut residual, mut image, mut square) = (*b, [0.0; TABULATED_UNKNOWNS], 0.0);
        for (column, &y) in self.columns.iter().zip(y) {
            for i in 0..ROWS {
                residual[i] -= column[i] * y;
            }
        }
        for (column, &own) in map.iter().zip(&residual) {
            square += own * own;
            for j in 0..TABULATED_UNKNOWNS {
                image[j] += column[j] * own;
            }
        }
        (image, square.sqrt())
    }

    /// Overwrites `y`. If that is the optimum, returns its face's extremes and the norm of its residual.
    pub fn solve(&self, target: &Target, y: &mut [f64]) -> Result<Option<(Extremes, f64)>> {
        vectorized(
            #[inline(always)]
            || self.pivot(target, y),
        )
    }

    #[inline(always)]
    fn pivot(&self, target: &Target, y: &mut [f64]) -> Result<Option<(Extremes, f64)>> {
        let (program, n, mut b, mut bits) = (self.program, y.len(), [0.0; ROWS], 0);
        b[..target.b.len()].copy_from_slice(&target.b);
        for j in 0..n {
            y[j] = target.clamp(j, 0.0);
            bits |= usize::from(target.lower[j] < target.upper[j]) << j;
        }
        let (mut fewest, mut setbacks, size) = (u32::MAX, 0, program.terms(&target.b, y));
        while setbacks <= SETBACKS {
            let known = self.maps[bits].get().map_or_else(|| self.factor(bits), Ok)?;
            let Some((map, extremes)) = known else { break };
            let (mut wrong, mut terms, (image, _)) = (0_usize, size, self.apply(map, &b, y));
            for j in 0..n {
                let is_member = bits >> j & 1 == 1;
                let goal = y[j] + if is_member { image[j] } else { 0.0 };
                y[j] = target.clamp(j, goal);
                terms += goal.abs();
                let descends = target.gain(j, y[j], image[j]) > NEGLIGIBLE * size;
                wrong |= usize::from(if is_member { y[j] != goal } else { descends }) << j;
            }
            if wrong != 0 {
                setbacks = if wrong.count_ones() < fewest { 0 } else { setbacks + 1 };
                (bits, fewest) = (bits ^ wrong, fewest.min(wrong.count_ones()));
                continue;
            }
            // The map is an inverse, whose errors a second step removes.
            let (image, misfit) = self.apply(map, &b, y);
            let (noise, mut is_optimal) = (NEGLIGIBLE * terms, true);
            let snapping = if self.rank > 0 { 0.0 } else { noise };
            for j in 0..n {
                if bits >> j & 1 == 1 {
                    let goal = y[j] + image[j];
                    y[j] = target.snap(j, goal, snapping);
                    is_optimal &= (y[j] - goal).abs() <= 4.0 * noise;
                } else {
                    is_optimal &= target.gain(j, y[j], image[j]) <= 4.0 * noise;
                }
            }
            return Ok(is_optimal.then_some((*extremes, misfit)));
        }
        Ok(None)
    }
}
