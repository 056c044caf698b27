//! Many targets on a few unknowns, by block principal pivoting (Júdice and Pires; Kim and Park).
//!
//! Each face is factored once, into a matrix that takes any residual to the members' step and the
//! other unknowns' correlations. Every unknown that is on the [wrong side](super::guess) then
//! changes sides at once. That takes a few rounds, but may cycle, and such a target is left to the
//! active-set method.

use std::sync::OnceLock;

use super::active::FACE_ROUNDING;
use super::face::{Face, FaceStep};
use super::guess::MOST_SETBACKS;
use super::program::{BoundedProgram, BoundedTarget};
use crate::error::Result;
use crate::factor::dense::inner;
use crate::factor::estimate::Extremes;
use crate::kernel::vectorized;
use crate::matrix::{Columns, identity};
use crate::solve::plan::TABULATED_UNKNOWNS;

/// The most rows of a program: those of the triangle, and as many equalities.
const MOST_TABULATED_ROWS: usize = 32;

/// A number for each unknown, padded with zeros.
type PerUnknown = [f64; TABULATED_UNKNOWNS];

/// The linear map of one face, from a residual to the members' step and the other unknowns'
/// correlations.
struct FaceMap {
    /// A column for each row of the program.
    columns: Vec<PerUnknown>,
    extremes: Extremes,
}

/// The maps of all faces of a small program, each computed when it is first needed.
pub struct FaceTable<'a> {
    program: &'a BoundedProgram,
    /// The columns of the program, padded with zeros.
    columns: Vec<[f64; MOST_TABULATED_ROWS]>,
    /// The map of each face, at the index whose bits are its members. A face has no map if its
    /// members are dependent, or if the equalities may have no solution on it.
    maps: Vec<OnceLock<Option<FaceMap>>>,
    /// The rank of the equalities.
    rank: usize,
}

impl<'a> FaceTable<'a> {
    /// Returns an empty table, unless the equalities are too many or are redundant.
    pub fn new(program: &'a BoundedProgram) -> Result<Option<Self>> {
        let (rows, n) = program.a.shape();
        if rows > MOST_TABULATED_ROWS {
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

    /// Computes and stores the map of the face whose members are `bits`.
    #[inline(never)]
    fn factor(&self, bits: usize) -> Result<&Option<FaceMap>> {
        let program = self.program;
        let (rows, n) = program.a.shape();
        let members = Vec::from_iter((0..n).filter(|j| bits >> j & 1 == 1));
        let face = Face::new(program, &members)?;
        let FaceStep { step: steps, residual } = face.solve(identity(rows, rows)?.all())?;
        let mut map = inner(program.a.all(), residual.all())?;
        face.members.iter().enumerate().for_each(|(i, &j)| map.set_row(j, &steps.row(i)));
        let column = |i: usize| std::array::from_fn(|j| map.col(i).get(j).copied().unwrap_or(0.0));
        let is_regular = face.members == members && face.equalities.len() == self.rank;
        let map =
            FaceMap { columns: (0..rows).map(column).collect(), extremes: face.extremes(program)? };
        Ok(self.maps[bits].get_or_init(|| is_regular.then_some(map)))
    }

    /// Returns the image of the residual `b - a y` under `map`, and the norm of that residual.
    #[inline(always)]
    fn apply(
        &self,
        map: &[PerUnknown],
        b: &[f64; MOST_TABULATED_ROWS],
        y: &[f64],
    ) -> (PerUnknown, f64) {
        let mut residual = *b;
        let mut image = [0.0; TABULATED_UNKNOWNS];
        let mut square = 0.0;
        for (column, &y) in self.columns.iter().zip(y) {
            for i in 0..MOST_TABULATED_ROWS {
                residual[i] -= column[i] * y;
            }
        }
        for (column, &entry) in map.iter().zip(&residual) {
            square += entry * entry;
            for j in 0..TABULATED_UNKNOWNS {
                image[j] += column[j] * entry;
            }
        }
        (image, square.sqrt())
    }

    /// Overwrites `y` by block pivoting. If that reaches the optimum, returns the extreme singular
    /// values of its face and the norm of its residual.
    pub fn solve(&self, target: &BoundedTarget, y: &mut [f64]) -> Result<Option<(Extremes, f64)>> {
        vectorized(
            #[inline(always)]
            || self.pivot(target, y),
        )
    }

    #[inline(always)]
    fn pivot(&self, target: &BoundedTarget, y: &mut [f64]) -> Result<Option<(Extremes, f64)>> {
        let program = self.program;
        let n = y.len();
        let mut b = [0.0; MOST_TABULATED_ROWS];
        // Bit `j` says whether unknown `j` is a member.
        let mut bits = 0;
        b[..target.b.len()].copy_from_slice(&target.b);
        for j in 0..n {
            y[j] = target.clamp(j, 0.0);
            bits |= usize::from(target.lower[j] < target.upper[j]) << j;
        }
        let size = program.terms(&target.b, y);
        let mut fewest = u32::MAX;
        let mut setbacks = 0;
        while setbacks <= MOST_SETBACKS {
            let entry = self.maps[bits].get().map_or_else(|| self.factor(bits), Ok)?;
            let Some(FaceMap { columns: map, extremes }) = entry else { break };
            let (image, _) = self.apply(map, &b, y);
            let mut wrong = 0_usize;
            let mut terms = size;
            for j in 0..n {
                let is_member = bits >> j & 1 == 1;
                let goal = y[j] + if is_member { image[j] } else { 0.0 };
                y[j] = target.clamp(j, goal);
                terms += goal.abs();
                let descends = target.gain(j, y[j], image[j]) > FACE_ROUNDING * size;
                wrong |= usize::from(if is_member { y[j] != goal } else { descends }) << j;
            }
            if wrong != 0 {
                setbacks = if wrong.count_ones() < fewest { 0 } else { setbacks + 1 };
                bits ^= wrong;
                fewest = fewest.min(wrong.count_ones());
                continue;
            }
            // The map is an explicit inverse, whose errors a second step removes.
            let (image, misfit) = self.apply(map, &b, y);
            let noise = FACE_ROUNDING * terms;
            let mut is_optimal = true;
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
