//! Small tall problems, eight at a time, one in each SIMD lane and with no allocation.
//!
//! Modified Gram-Schmidt gives `A = Q U`, with orthogonal columns in `Q` and `U` unit upper
//! triangular. For least squares it is as stable as Householder's method (Björck and Paige), and it
//! has no branch on which lanes could differ. A lane is kept only if it is clearly of full rank,
//! in range and accurate; the caller gives the others to the general solver.

use crate::design::tiny::TINY;
use crate::design::{Stack, Strided};
use crate::error::Result;
use crate::factor::estimate::rounding_level;
use crate::factor::triangle::SAFE_SQUARES;
use crate::kernel::{LANES, Lanes, vectorized};
use crate::matrix::{ColumnsMut, Matrix, ViewMut, zeros};
use crate::scalar::{EPS, EPS32, Scalar};
use crate::solve::Options;
use crate::solve::plan::BATCH_COLUMNS;
use crate::solve::refine::{EXTENDED_ROUNDING, relative_error};
use crate::solve::stopping::WORST_CONTRACTION;

/// Jacobi's method converges quadratically, in under ten sweeps at these sizes.
const MOST_SWEEPS: usize = 30;

type Real = Lanes<f64>;
type Vector<T> = [Lanes<T>; BATCH_COLUMNS];

pub struct Batch<T> {
    m: usize,
    n: usize,
    k: usize,
    weighted: bool,
    /// Room for one operand of each problem, for those that are not in C order.
    staged: Matrix<T>,
    /// `A`, then `B`, then the weights, each row by row, with the problems side by side.
    data: Vec<Lanes<T>>,
    /// The weighted rows and those of the penalty, which become `Q` and the residuals.
    work: Vec<Lanes<T>>,
    /// `[U | C]`, column by column, where `U X = C`.
    u: Vec<Lanes<T>>,
    /// The squared norms of the columns of `Q`.
    pivots: Vector<f64>,
    /// The norms of the columns of `A`.
    norms: Vector<f64>,
    /// The least of those norms.
    shortest: Real,
    /// The norm of a weighted column of ones.
    ones: Real,
    /// `X`, column by column.
    pub x: Vec<Lanes<T>>,
    pub rss: Vec<Real>,
    pub error: Vec<Real>,
    pub cond: Real,
    /// In descending order, if they were asked for.
    pub values: Vector<f64>,
    pub solved: [bool; LANES],
}

impl<T: Scalar> Batch<T> {
    pub fn new(m: usize, n: usize, k: usize, weighted: bool) -> Result<Self> {
        let entries = m * (n + k + usize::from(weighted));
        let nothing = [Real::ZERO; BATCH_COLUMNS];
        Ok(Self {
            m,
            n,
            k,
            weighted,
            staged: zeros(entries, LANES)?,
            data: vec![Lanes::ZERO; entries],
            work: vec![Lanes::ZERO; (m + n) * (n + k)],
            u: vec![Lanes::ZERO; n * (n + k)],
            pivots: nothing,
            norms: nothing,
            shortest: Real::ZERO,
            ones: Real::ZERO,
            x: vec![Lanes::ZERO; n * k],
            rss: vec![Real::ZERO; k],
            error: vec![Real::ZERO; k],
            cond: Real::ZERO,
            values: nothing,
            solved: [false; LANES],
        })
    }

    /// Puts `count` members, from `first` on, in the lanes. `parts` are `A`, `B` and, if the batch is
    /// weighted, the weights.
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

    /// Where column `j` of `[A | B]` starts in `data`, and its step.
    #[inline(always)]
    fn column(&self, j: usize) -> (usize, usize) {
        if j < self.n { (j, self.n) } else { (self.m * self.n + j - self.n, self.k) }
    }

    /// Solves every lane. With `unscaled`, rank is judged on the singular values, which are kept.
    pub fn solve(&mut self, options: &Options, l2: &[f64], unscaled: bool) {
        self.solved = [true; LANES];
        vectorized(
            #[inline(always)]
            || {
                self.clear_unweighted();
                self.orthogonalize(l2);
                let (largest, inverse_norm) = self.norm_bounds();
                self.cond = (largest * inverse_norm).max(Real::ONE);
                if unscaled {
                    self.find_singular_values();
                }
                for lane in 0..LANES {
                    let (first, last) = (self.values[0].0[lane], self.values[self.n - 1].0[lane]);
                    let full_rank = match unscaled {
                        true => last > options.threshold.level(&[first], 0),
                        false => {
                            options.threshold.clears((largest * inverse_norm).0[lane])
                                && self.shortest.0[lane] >= TINY * self.ones.0[lane]
                        }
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
    fn weight(&self, row: usize) -> Real {
        if self.weighted {
            self.data[self.m * (self.n + self.k) + row].map(T::real)
        } else {
            Real::ONE
        }
    }

    /// A row of weight 0 may hold anything.
    #[inline(always)]
    fn clear_unweighted(&mut self) {
        for i in 0..if self.weighted { self.m } else { 0 } {
            let weight = self.weight(i);
            for j in 0..if weight.0.contains(&0.0) { self.n + self.k } else { 0 } {
                let (start, step) = self.column(j);
                let entry = &mut self.data[start + i * step];
                *entry = entry.zip(weight, |own, weight| if weight == 0.0 { T::ZERO } else { own });
            }
        }
    }

    #[inline(always)]
    fn orthogonalize(&mut self, l2: &[f64]) {
        let (m, n, width, height) = (self.m, self.n, self.n + self.k, self.m + l2.len());
        let mut ones = Real::splat(if self.weighted { 0.0 } else { m as f64 });
        for i in 0..if self.weighted { m } else { 0 } {
            ones += self.weight(i);
        }
        self.shortest = Real::splat(f64::INFINITY);
        for j in 0..width {
            let (mut square, (start, step)) = (Real::ZERO, self.column(j));
            for i in 0..m {
                let entry = self.data[start + i * step];
                let entry = if self.weighted { entry.scale(self.weight(i).sqrt()) } else { entry };
                self.work[j * height + i] = entry;
                square += entry.squared_norm();
            }
            for (i, penalty) in l2.iter().enumerate() {
                let root = if i == j { penalty.sqrt() } else { 0.0 };
                self.work[j * height + m + i] = Lanes::ONE.scale(Real::splat(root));
                square += Real::splat(root * root);
            }
            for lane in 0..LANES {
                self.solved[lane] &= SAFE_SQUARES.contains(&square.0[lane]);
            }

            if j < n {
                self.norms[j] = square.sqrt();
                self.shortest = self.shortest.min(self.norms[j]);
            }
        }
        self.ones = ones.sqrt();
        for j in 0..n {
            let (q, later) = self.work[j * height..width * height].split_at_mut(height);
            self.pivots[j] = squared_length(q);
            let reciprocal = self.pivots[j].recip();
            for (l, column) in (j + 1..).zip(later.chunks_exact_mut(height)) {
                let mut along = Lanes::ZERO;
                for i in 0..height {
                    along += q[i].conj() * column[i];
                }
                along = along.scale(reciprocal);
                for i in 0..height {
                    column[i] -= q[i] * along;
                }
                self.u[l * n + j] = along;
            }
            self.u[j * n + j] = Lanes::ONE;
        }
    }

    /// `x = U⁻¹ x`, in the first `count` entries.
    #[inline(always)]
    fn substitute(&self, x: &mut Vector<T>, count: usize) {
        for j in (0..count).rev() {
            let known = x[j];
            for i in 0..j {
                x[i] -= self.u[j * self.n + i] * known;
            }
        }
    }

    /// Bounds on the norms of R and its inverse, for columns of unit length, as in
    /// [`crate::factor::estimate`].
    #[inline(always)]
    fn norm_bounds(&self) -> (Real, Real) {
        let n = self.n;
        let mut roots = self.pivots;
        for j in 0..n {
            roots[j] = self.pivots[j].sqrt();
        }
        let mut bounds = [Real::ZERO; 2];
        let mut column = [Lanes::ZERO; BATCH_COLUMNS];
        for (inverted, bound) in [false, true].into_iter().zip(&mut bounds) {
            let (mut squares, mut widest, mut rows) =
                (Real::ZERO, Real::ZERO, [Real::ZERO; BATCH_COLUMNS]);
            let (left, right) =
                if inverted { (&self.norms, &roots) } else { (&roots, &self.norms) };
            for j in 0..n {
                for i in 0..=j {
                    column[i] = if inverted && i < j { Lanes::ZERO } else { self.u[j * n + i] };
                }
                if inverted {
                    self.substitute(&mut column, j + 1);
                }
                let (mut sum, factor) = (Real::ZERO, right[j].recip());
                for i in 0..=j {
                    let size = if T::COMPLEX {
                        column[i].squared_norm().sqrt()
                    } else {
                        column[i].map(T::norm1)
                    };
                    let size = size * left[i] * factor;
                    (sum, squares) = (sum + size, squares + size * size);
                    rows[i] += size;
                }
                widest = widest.max(sum);
            }
            let mut tallest = Real::ZERO;
            for i in 0..n {
                tallest = tallest.max(rows[i]);
            }
            *bound = (widest * tallest).min(squares).sqrt();
        }
        bounds.into()
    }

    /// One-sided Jacobi on `Rᴴ`. A pair that is orthogonal already is left exactly as it is, so a
    /// lane's result does not depend on how long its neighbours take.
    #[inline(always)]
    fn find_singular_values(&mut self) {
        let n = self.n;
        // `Q` is no longer needed, and has room for `n` columns of `n`.
        let columns = &mut self.work[..n * n];
        for i in 0..n {
            let root = self.pivots[i].sqrt();
            for j in 0..n {
                columns[i * n + j] =
                    if j < i { Lanes::ZERO } else { self.u[j * n + i].scale(root) };
            }
        }
        let mut moved = Real::ZERO;
        for _ in 0..MOST_SWEEPS {
            moved = Real::ZERO;
            for q in 1..n {
                let (earlier, later) = columns.split_at_mut(q * n);
                for first in earlier.chunks_exact_mut(n) {
                    moved = moved.max(rotate(first, &mut later[..n]));
                }
            }
            if !moved.0.iter().any(|&moved| moved > 0.0) {
                break;
            }
        }
        for j in 0..n {
            self.values[j] = squared_length(&columns[j * n..][..n]).sqrt();
            for i in (0..j).rev() {
                let (a, b) = (self.values[i], self.values[i + 1]);
                (self.values[i], self.values[i + 1]) = (a.max(b), a.min(b));
            }
        }
        for lane in 0..LANES {
            self.solved[lane] &= moved.0[lane] == 0.0;
        }
    }

    #[inline(always)]
    fn length(&self, x: &Vector<T>) -> Real {
        let mut square = Real::ZERO;
        for j in 0..self.n {
            square += x[j].scale(self.norms[j]).squared_norm();
        }
        square.sqrt()
    }

    /// The bounds and the refinement are those of [`crate::solve::refine`].
    #[inline(always)]
    fn solve_target(&mut self, target: usize, inverse_norm: Real, options: &Options, l2: &[f64]) {
        let (m, n, height) = (self.m, self.n, self.m + l2.len());
        let mut x = [[Lanes::ZERO; BATCH_COLUMNS]; 2];
        x[0][..n].copy_from_slice(&self.u[(n + target) * n..][..n]);
        self.substitute(&mut x[0], n);
        let residual = &self.work[(n + target) * height..][..height];
        let mut rss = squared_length(&residual[..m]);
        let sensitivity = self.cond
            * (self.length(&x[0]) + (rss + squared_length(&residual[m..])).sqrt() * inverse_norm);
        let rounding = Real::splat(rounding_level(n));
        let (mut bound, shrink) = (rounding * sensitivity, rounding * self.cond);

        let mut steps = options.steps;
        let length = loop {
            let length = self.length(&x[0]);
            let wanted = Real::from_fn(|lane| {
                f64::from(
                    self.solved[lane]
                        && options.steps > 0
                        && bound.0[lane] > options.tolerance * length.0[lane],
                )
            });
            if steps == 0 || !wanted.0.contains(&1.0) {
                (0..LANES).for_each(|lane| self.solved[lane] &= wanted.0[lane] == 0.0);
                break length;
            }
            steps -= 1;
            let (energy, measured) = self.refine(target, &mut x, wanted, l2);
            let left = Real::splat(2.0) * energy * shrink * inverse_norm
                + Real::splat(EXTENDED_ROUNDING) * sensitivity;
            for lane in (0..LANES).filter(|&lane| wanted.0[lane] == 1.0) {
                self.solved[lane] &= shrink.0[lane] < WORST_CONTRACTION && left.0[lane].is_finite();
                (bound.0[lane], rss.0[lane]) = (left.0[lane], measured.0[lane]);
            }
        };
        let rounded = if options.single { EPS32 } else { EPS };
        self.x[target * n..][..n].copy_from_slice(&x[0][..n]);
        self.rss[target] = rss;
        self.error[target] =
            bound.zip(length, |bound, length| relative_error(bound + rounded * length, length));
    }

    /// One step in the lanes where `wanted` is 1. Returns its energy and the new sum of squares.
    #[inline(always)]
    fn refine(
        &self,
        target: usize,
        x: &mut [Vector<T>; 2],
        wanted: Real,
        l2: &[f64],
    ) -> (Real, Real) {
        let (m, n, nothing) = (self.m, self.n, [Lanes::ZERO; 2]);
        let (mut gradient, mut rss) = ([nothing; BATCH_COLUMNS], Real::ZERO);
        for i in 0..m {
            let mut r = [self.data[m * n + i * self.k + target], Lanes::ZERO];
            for j in 0..n {
                r = (Lanes::ZERO - self.data[i * n + j]).add_product_to(r, [x[0][j], x[1][j]]);
            }
            rss += r[0].squared_norm() * self.weight(i);
            if self.weighted {
                r = self.weight(i).map(T::from_real).add_product_to(nothing, r);
            }
            for j in 0..n {
                gradient[j] = self.data[i * n + j].conj().add_product_to(gradient[j], r);
            }
        }
        let (mut step, mut energy) = ([Lanes::ZERO; BATCH_COLUMNS], Real::ZERO);
        for j in 0..n {
            let pull = Lanes::ONE.scale(Real::splat(-l2.get(j).unwrap_or(&0.0)));
            step[j] = pull.add_product_to(gradient[j], [x[0][j], x[1][j]])[0];
            for i in 0..j {
                let known = step[i];
                step[j] -= self.u[j * n + i].conj() * known;
            }
        }
        for j in 0..n {
            let reciprocal = self.pivots[j].recip();
            energy += step[j].squared_norm() * reciprocal;
            step[j] = step[j].scale(reciprocal * wanted);
        }
        self.substitute(&mut step, n);
        rss += energy;
        for j in 0..n {
            let penalty = step[j].squared_norm() * Real::splat(*l2.get(j).unwrap_or(&0.0));
            rss -= (step[j].conj() * gradient[j][0]).map(|product| 2.0 * product.real()) + penalty;
            [x[0][j], x[1][j]] =
                Lanes::ONE.add_product_to([x[0][j], x[1][j]], [step[j], Lanes::ZERO]);
        }
        (energy.sqrt(), rss.max(Real::ZERO))
    }
}

#[inline(always)]
fn squared_length<T: Scalar>(column: &[Lanes<T>]) -> Real {
    let mut square = Real::ZERO;
    for entry in column {
        square += entry.squared_norm();
    }
    square
}

/// Makes two columns orthogonal. Returns 1 in the lanes where they were not, else 0.
#[inline(always)]
fn rotate<T: Scalar>(a: &mut [Lanes<T>], b: &mut [Lanes<T>]) -> Real {
    /// The squared cosine below which a pair is orthogonal: a few roundings of its dot product.
    const ORTHOGONAL: f64 = 16.0 * EPS * EPS;
    let (alpha, beta, mut gamma) = (squared_length(a), squared_length(b), Lanes::ZERO);
    for i in 0..a.len() {
        gamma += a[i].conj() * b[i];
    }
    let moved = gamma
        .squared_norm()
        .zip(alpha * beta, |square, lengths| f64::from(square > ORTHOGONAL * lengths));
    if !moved.0.contains(&1.0) {
        return moved;
    }
    let half = (beta - alpha) * Real::splat(0.5);
    let spread = (half * half + gamma.squared_norm()).sqrt();
    let divisor = half.zip(spread, |half, spread| half + spread.copysign(half));
    let tangent = gamma.scale(
        divisor.zip(moved, |divisor, moved| if moved > 0.0 { divisor.recip() } else { 0.0 }),
    );
    let cosine = (Real::ONE + tangent.squared_norm()).sqrt().recip();
    let sine = tangent.scale(cosine);
    for i in 0..a.len() {
        (a[i], b[i]) = (a[i].scale(cosine) - b[i] * sine.conj(), a[i] * sine + b[i].scale(cosine));
    }
    moved
}
