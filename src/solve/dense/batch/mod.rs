//! Small tall problems, eight at a time, one in each SIMD lane and with no allocation.
//!
//! Modified Gram-Schmidt gives `A = Q U`, with orthogonal columns in `Q` and `U` unit upper
//! triangular. For least squares it is as stable as Householder's method (Björck and Paige), and it
//! has no branch on which lanes could differ. A lane is kept only if it is clearly of full rank, in
//! range and accurate; the caller gives the others to the general solver. With the squared norms
//! `D` of the columns of `Q`, the triangle of QR is `R = D^½ U`.

mod refine;
mod singular_values;

use super::RealLanes;
use crate::design::tiny::TINY;
use crate::design::{Stack, Strided};
use crate::error::Result;
use crate::factor::triangle::SAFE_SQUARES;
use crate::kernel::{LANES, Lanes, fetch_announced, vectorized};
use crate::matrix::{ColumnsMut, Matrix, ViewMut, zeros};
use crate::scalar::Scalar;
use crate::solve::Options;
use crate::solve::plan::BATCH_COLUMNS;

/// A vector with an entry for each unknown, in every lane.
type LaneVector<T> = [Lanes<T>; BATCH_COLUMNS];

/// The workspace and the results of eight problems `A X = B`, where `A` is `m x n` and `B` is
/// `m x k`.
pub struct LaneSolver<T> {
    m: usize,
    n: usize,
    k: usize,
    weighted: bool,
    /// Room for one operand of each problem, through which operands that are not in C order are
    /// read.
    staged: Matrix<T>,
    /// The entries of `A`, then `B`, then the weights, each row by row, with the problems side by
    /// side.
    data: Vec<Lanes<T>>,
    /// The weighted rows and those of the penalty, which become `Q` and the residuals.
    work: Vec<Lanes<T>>,
    /// The matrix `[U | C]`, column by column, where `U X = C`.
    u: Vec<Lanes<T>>,
    /// The squared norms of the columns of `Q`.
    pivots: LaneVector<f64>,
    /// The norms of the columns of `A`.
    norms: LaneVector<f64>,
    /// The least of the norms of the columns of `A`.
    least_norm: RealLanes,
    /// The norm of a weighted column of ones.
    norm_of_ones: RealLanes,
    /// The solutions `X`, column by column.
    pub x: Vec<Lanes<T>>,
    pub rss: Vec<RealLanes>,
    /// A bound on the relative error of each target's solution.
    pub error: Vec<RealLanes>,
    pub cond: RealLanes,
    /// The singular values in descending order, if they were asked for.
    pub singular_values: LaneVector<f64>,
    /// Whether the results of each lane may be used.
    pub solved: [bool; LANES],
}

impl<T: Scalar> LaneSolver<T> {
    pub fn new(m: usize, n: usize, k: usize, weighted: bool) -> Result<Self> {
        let entries = m * (n + k + usize::from(weighted));
        let zero_vector = [RealLanes::ZERO; BATCH_COLUMNS];
        Ok(Self {
            m,
            n,
            k,
            weighted,
            staged: zeros(entries, LANES)?,
            data: vec![Lanes::ZERO; entries],
            work: vec![Lanes::ZERO; (m + n) * (n + k)],
            u: vec![Lanes::ZERO; n * (n + k)],
            pivots: zero_vector,
            norms: zero_vector,
            least_norm: RealLanes::ZERO,
            norm_of_ones: RealLanes::ZERO,
            x: vec![Lanes::ZERO; n * k],
            rss: vec![RealLanes::ZERO; k],
            error: vec![RealLanes::ZERO; k],
            cond: RealLanes::ZERO,
            singular_values: zero_vector,
            solved: [false; LANES],
        })
    }

    /// Puts `count` members, from `first` on, in the lanes. `parts` are `A`, `B` and, if the batch
    /// is weighted, the weights.
    #[inline]
    pub fn load(&mut self, parts: &[&Stack<'_>], first: usize, count: usize) {
        let entries = self.data.len();
        let mut lanes = ViewMut::from_slice(Lanes::flatten_mut(&mut self.data), LANES, entries);
        let mut done = 0;
        for part in parts {
            let (rows, columns) = part.shape();
            let out = lanes.view_mut((0, done), (count, rows * columns));
            done += rows * columns;
            if let Some(members) = part.side_by_side(first, count) {
                members.read(out);
                if first + 2 * LANES <= part.count()
                    && let Some(next_members) = part.side_by_side(first + LANES, LANES)
                {
                    next_members.announce();
                }
                continue;
            }
            for lane in 0..count {
                let slot = &mut self.staged.col_mut(lane)[..rows * columns];
                part.member(first + lane)
                    .transposed()
                    .read(ViewMut::from_slice(slot, columns, rows));
            }
            Strided::from(self.staged.view((0, 0), (rows * columns, count))).transposed().read(out);
        }
    }

    /// Returns the position in `data` at which column `j` of `[A | B]` starts, and its stride.
    #[inline(always)]
    fn column(&self, j: usize) -> (usize, usize) {
        if j < self.n { (j, self.n) } else { (self.m * self.n + j - self.n, self.k) }
    }

    /// Solves every lane. With `wants_singular_values`, these are computed and the rank is judged
    /// on them. Otherwise it is judged on a bound on the condition number of columns of unit
    /// length.
    pub fn solve(&mut self, options: &Options, l2: &[f64], wants_singular_values: bool) {
        self.solved = [true; LANES];
        vectorized(
            #[inline(always)]
            || {
                self.clear_rows_of_zero_weight();
                self.orthogonalize(l2);
                let (largest, inverse_norm) = self.norm_bounds();
                self.cond = (largest * inverse_norm).max(RealLanes::ONE);
                if wants_singular_values {
                    self.find_singular_values();
                }
                for lane in 0..LANES {
                    let full_rank = if wants_singular_values {
                        let first = self.singular_values[0].0[lane];
                        let last = self.singular_values[self.n - 1].0[lane];
                        last > options.threshold.level(&[first], 0)
                    } else {
                        options.threshold.clears((largest * inverse_norm).0[lane])
                            && self.least_norm.0[lane] >= TINY * self.norm_of_ones.0[lane]
                    };
                    self.solved[lane] &= full_rank;
                }
                for target in 0..self.k {
                    self.solve_target(target, inverse_norm, options, l2);
                }
            },
        );
    }

    #[inline(always)]
    fn weight(&self, row: usize) -> RealLanes {
        if self.weighted {
            self.data[self.m * (self.n + self.k) + row].map(T::real)
        } else {
            RealLanes::ONE
        }
    }

    /// Sets the rows of weight 0 to zero, since they may hold anything, even NaN.
    #[inline(always)]
    fn clear_rows_of_zero_weight(&mut self) {
        if !self.weighted {
            return;
        }
        for i in 0..self.m {
            let weight = self.weight(i);
            if !weight.0.contains(&0.0) {
                continue;
            }
            for j in 0..self.n + self.k {
                let (start, step) = self.column(j);
                let entry = &mut self.data[start + i * step];
                *entry =
                    entry.zip(weight, |value, weight| if weight == 0.0 { T::ZERO } else { value });
            }
        }
    }

    /// Applies modified Gram-Schmidt to the weighted rows of `[A | B]` over the ridge's rows
    /// `[√l2 | 0]`.
    #[inline(always)]
    fn orthogonalize(&mut self, l2: &[f64]) {
        let Self { m, n, k, .. } = *self;
        let width = n + k;
        let height = m + l2.len();
        let mut total_weight = RealLanes::splat(if self.weighted { 0.0 } else { m as f64 });
        if self.weighted {
            for i in 0..m {
                total_weight += self.weight(i);
            }
        }
        self.least_norm = RealLanes::splat(f64::INFINITY);
        for j in 0..width {
            let (start, step) = self.column(j);
            let mut square = RealLanes::ZERO;
            for i in 0..m {
                let entry = self.data[start + i * step];
                let entry = if self.weighted { entry.scale(self.weight(i).sqrt()) } else { entry };
                self.work[j * height + i] = entry;
                square += entry.squared_norm();
            }
            for (i, penalty) in l2.iter().enumerate() {
                let root = if i == j { penalty.sqrt() } else { 0.0 };
                self.work[j * height + m + i] = Lanes::ONE.scale(RealLanes::splat(root));
                square += RealLanes::splat(root * root);
            }
            for lane in 0..LANES {
                self.solved[lane] &= SAFE_SQUARES.contains(&square.0[lane]);
            }

            if j < n {
                self.norms[j] = square.sqrt();
                self.least_norm = self.least_norm.min(self.norms[j]);
            }
        }
        self.norm_of_ones = total_weight.sqrt();
        for j in 0..n {
            let (q, later) = self.work[j * height..width * height].split_at_mut(height);
            self.pivots[j] = squared_length(q);
            let reciprocal = self.pivots[j].recip();
            for (l, column) in (j + 1..).zip(later.chunks_exact_mut(height)) {
                // Meanwhile the next problems come into the cache, a column's worth at a time.
                fetch_announced(LANES * T::PARTS * m);
                let mut projection = Lanes::ZERO;
                for i in 0..height {
                    projection += q[i].conj() * column[i];
                }
                projection = projection.scale(reciprocal);
                for i in 0..height {
                    column[i] -= q[i] * projection;
                }
                self.u[l * n + j] = projection;
            }
            self.u[j * n + j] = Lanes::ONE;
        }
    }

    /// Overwrites the first `count` entries of `x` with `U⁻¹ x`, by back substitution.
    #[inline(always)]
    fn substitute(&self, x: &mut LaneVector<T>, count: usize) {
        for j in (0..count).rev() {
            let known = x[j];
            for i in 0..j {
                x[i] -= self.u[j * self.n + i] * known;
            }
        }
    }

    /// Returns bounds on the 2-norms of `R` and of its inverse, for columns of unit length, as in
    /// [`crate::factor::estimate`]. Each is the lesser of `√(‖·‖₁ ‖·‖∞)` and the Frobenius norm.
    #[inline(always)]
    fn norm_bounds(&self) -> (RealLanes, RealLanes) {
        let n = self.n;
        let mut roots = self.pivots;
        for j in 0..n {
            roots[j] = self.pivots[j].sqrt();
        }
        let mut bounds = [RealLanes::ZERO; 2];
        let mut column = [Lanes::ZERO; BATCH_COLUMNS];
        for (inverted, bound) in [false, true].into_iter().zip(&mut bounds) {
            let mut squares = RealLanes::ZERO;
            let mut one_norm = RealLanes::ZERO;
            let mut row_sums = [RealLanes::ZERO; BATCH_COLUMNS];
            let (left, right) =
                if inverted { (&self.norms, &roots) } else { (&roots, &self.norms) };
            for j in 0..n {
                for i in 0..=j {
                    column[i] = if inverted && i < j { Lanes::ZERO } else { self.u[j * n + i] };
                }
                if inverted {
                    self.substitute(&mut column, j + 1);
                }
                let factor = right[j].recip();
                let mut column_sum = RealLanes::ZERO;
                for i in 0..=j {
                    let size = if T::COMPLEX {
                        column[i].squared_norm().sqrt()
                    } else {
                        column[i].map(T::norm1)
                    };
                    let size = size * left[i] * factor;
                    column_sum += size;
                    squares += size * size;
                    row_sums[i] += size;
                }
                one_norm = one_norm.max(column_sum);
            }
            let mut infinity_norm = RealLanes::ZERO;
            for i in 0..n {
                infinity_norm = infinity_norm.max(row_sums[i]);
            }
            *bound = (one_norm * infinity_norm).min(squares).sqrt();
        }
        bounds.into()
    }
}

#[inline(always)]
fn squared_length<T: Scalar>(column: &[Lanes<T>]) -> RealLanes {
    let mut square = RealLanes::ZERO;
    for entry in column {
        square += entry.squared_norm();
    }
    square
}
