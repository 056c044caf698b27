//! Error bounds, and iterative refinement in double-double.
//!
//! A step needs only the triangle: compute `r = b - A x` and `g = Aᴴ W r - l2 x` in double-double,
//! and add `F Fᴴ g` to `x`, with `F` from the [`Inverse`]. These are the corrected semi-normal
//! equations. Both `x` and `r` stay in double-double; rounding `x` would stall the iteration from
//! condition 1e10, and rounding `r` would limit its accuracy when the residual is large.
//!
//! In the energy norm `‖A e‖`, each step shrinks the error `e` by `rounding * cond`, and that norm
//! of the step itself is `‖Fᴴ g‖`. Dividing by the smallest singular value bounds the error that is
//! left.

use crate::design::{Rows, Split, System};
use crate::double::Double;
use crate::error::Result;
use crate::factor::dense::product_work;
use crate::factor::triangle::Triangle;
use crate::interrupt;
use crate::kernel::{
    Tile, add_inner, add_inner_anchored, add_inner_extended, scale_columns, squared_norm,
    subtract_anchored, subtract_extended, subtract_product, vectorized,
};
use crate::matrix::{Columns, ColumnsMut, ViewMut, split_columns, tabulate, zeros};
use crate::scalar::{EPS, Scalar, norm};
use crate::solve::dispatch::{self, ExtraStep};
use crate::solve::inverse::Inverse;
use crate::solve::stopping::{Progress, WORST_CONTRACTION};

/// A double-double multiply-add takes as long as this many plain ones.
const EXTENDED_COST: f64 = 8.0;
/// Reading one column of an array by itself may take as long as reading this many in a tile.
const SINGLE_COLUMN_COST: usize = 8;

/// The solution for one right-hand side, in the triangle's stored scale.
#[derive(Clone, Debug)]
pub struct Iterate<T> {
    pub target: usize,
    pub y: Vec<Double<T>>,
    /// A bound on the length of the error, in the units that the rank was judged in.
    pub bound: f64,
    /// The bound at which refinement stops.
    pub goal: f64,
    /// The least bound that the rounding errors of double-double allow.
    pub floor: f64,
    /// The weighted residual sum of squares, once a pass has measured it.
    pub rss: Option<f64>,
    /// The sizes of the corrections `d`, in the norm `‖A d‖`.
    pub progress: Progress,
}

impl<T> Iterate<T> {
    /// Starts at the solution `y`, with nothing known of its error.
    pub fn at(target: usize, y: Vec<Double<T>>) -> Self {
        Self {
            target,
            y,
            bound: f64::INFINITY,
            goal: 0.0,
            floor: 0.0,
            rss: None,
            progress: Progress::default(),
        }
    }
}

/// Returns the factor by which a step of refinement shrinks the error, at worst.
#[inline]
fn contraction<T: Scalar>(inverse: &Inverse<'_, T>) -> f64 {
    inverse.rounding() * inverse.extremes.cond() * inverse.amplification
}

/// What one pass over the rows measures of the residuals `r = b - A y`.
pub struct ResidualProducts<T> {
    /// The vectors `Aᴴ W r`, for one iterate after another.
    pub correlations: Vec<Double<T>>,
    /// The weighted residual sum of squares `rᴴ W r` of each iterate.
    pub rss: Vec<f64>,
}

/// The normal equations `(Aᴴ W A + l2) y = Aᴴ W b`, in the stored scale of a triangle.
pub struct Equations<'a, T: Scalar> {
    pub system: &'a System<'a, T>,
    pub triangle: &'a Triangle<T>,
    /// The ridge of each unknown, or an empty slice.
    pub l2: &'a [f64],
}

impl<T: Scalar> Equations<'_, T> {
    /// Improves each iterate until it reaches its goal or stops gaining, in at most `steps` passes.
    pub fn refine(
        &self,
        inverse: &Inverse<'_, T>,
        iterates: &mut [Iterate<T>],
        steps: usize,
    ) -> Result<()> {
        /// The estimate of the contraction may be too high by this factor, so steps are tried
        /// beyond the point where it guarantees convergence.
        const CONTRACTION_OVERESTIMATE: f64 = 16.0;
        let n = inverse.weights.len();
        let shrink = contraction(inverse);
        if shrink > CONTRACTION_OVERESTIMATE * WORST_CONTRACTION {
            return Ok(());
        }
        // Anchored sums are cheaper than double-double, but allow only a higher bound: their errors
        // are on the scale of whole columns, and they drop the residual's low part.
        let (m, _, _) = self.system.shape();
        let anchored_floor = |iterate: &Iterate<T>| {
            let residual = match self.triangle.rss.get(iterate.target) {
                Some(rss) if inverse.rank == n => rss.sqrt(),
                Some(_) => self.triangle.squared_norm(n + iterate.target).sqrt(),
                None => f64::INFINITY,
            };
            iterate.floor * (m as f64).sqrt() * (n + 64) as f64
                + EPS * residual / inverse.extremes.smallest
        };
        let is_anchored = !T::COMPLEX
            && self.system.weights.is_none()
            && inverse.has_original_columns()
            && inverse.rank > 0
            && self.l2.is_empty()
            && iterates.iter().all(|iterate| anchored_floor(iterate) < iterate.goal);
        if is_anchored {
            for iterate in iterates.iter_mut() {
                iterate.floor = anchored_floor(iterate);
            }
        }
        let mut active: Vec<&mut Iterate<T>> = iterates.iter_mut().collect();
        for _ in 0..steps {
            if active.is_empty() {
                break;
            }
            let ResidualProducts { correlations, rss } = self.pass(&active, is_anchored)?;
            let gradient = tabulate(n, active.len(), |j, i| {
                let of_ridge =
                    self.l2.get(j).map_or(Double::ZERO, |&penalty| active[i].y[j].times(penalty));
                (correlations[i * n + j] - of_ridge).hi
            })?;
            let rotated = inverse.contract(gradient)?;
            let energies: Vec<f64> = (0..active.len()).map(|i| norm(rotated.col(i))).collect();
            let step = inverse.expand(rotated)?;

            let mut visited = 0;
            active.retain_mut(|iterate| {
                let i = visited;
                visited += 1;
                let energy = energies[i];
                if !iterate.progress.accepts(energy) {
                    return false;
                }
                // ‖r - A d‖² = ‖r‖² - 2 Re(dᴴ Aᴴ r) + ‖A d‖², and the step's energy includes the
                // penalty.
                let mut change = energy * energy;
                for (j, (y, &d)) in iterate.y.iter_mut().zip(step.col(i)).enumerate() {
                    let penalty =
                        self.l2.get(j).map_or(0.0, |penalty| penalty * d.modulus_squared());
                    change -= 2.0 * (d.conjugate() * correlations[i * n + j].hi).real() + penalty;
                    *y = *y + d.into();
                }
                iterate.rss =
                    Some((rss[i] + change).clamp(0.0, f64::INFINITY)).filter(|rss| rss.is_finite());
                let error_left = energy * shrink
                    / (1.0 - shrink.min(WORST_CONTRACTION))
                    / inverse.extremes.smallest;
                if shrink <= WORST_CONTRACTION {
                    iterate.bound = error_left + iterate.floor;
                }
                error_left > iterate.goal.max(iterate.floor)
            });
        }
        Ok(())
    }

    /// Whether a pass for `count` targets reads each by itself, in place of reading all targets in
    /// tiles.
    pub fn reads_targets_singly(&self, count: usize) -> bool {
        let b = self.system.b;
        b.is_array() && !b.is_rounded() && SINGLE_COLUMN_COST * count < b.shape().1
    }

    /// Reads the rows once, and computes `Aᴴ W r` and `rᴴ W r` for the residual `r` of each
    /// iterate. With `is_anchored` it uses anchored sums, which are cheaper than double-double and
    /// less accurate.
    pub fn pass(
        &self,
        iterates: &[&mut Iterate<T>],
        is_anchored: bool,
    ) -> Result<ResidualProducts<T>> {
        dispatch::record(&ExtraStep::Refinement);
        let system = self.system;
        let (m, n, k) = system.shape();
        let (_, columns) = Rows::shape(system);
        let split = Split::for_sums::<T>(m, columns);
        let count = iterates.len();
        let exponent =
            |j: usize| if j < self.triangle.data.ncols() { self.triangle.exponent(j) } else { 0 };
        let factor = |j: usize| 1.0.ldexp(system.weight_exponent() - exponent(j));
        let is_rounded = system.a.is_rounded();
        let norms = if is_anchored {
            Vec::from_iter((0..n + k).map(|j| self.triangle.squared_norm(j).sqrt()))
        } else {
            Vec::new()
        };
        // An anchored sum needs a bound on `|b| + |A| |y|` in every row.
        let term_bound = |iterate: &Iterate<T>| {
            let terms = iterate.y.iter().zip(&norms);
            terms.fold(norms[n + iterate.target], |sum, (y, norm)| sum + y.hi.norm1() * norm)
        };
        let reads_singly = self.reads_targets_singly(count);
        let k = if reads_singly { 0 } else { k };
        let leaf = |rows| {
            let mut correlations = vec![Double::ZERO; n * count];
            let mut rss = vec![0.0; count];
            // Entries that are computed have low parts in double-double.
            let a_low_columns = if is_rounded { n } else { 0 };
            let b_low_columns = if system.b.is_rounded() { k } else { 0 };
            let mut tile = Tile::new(split.tile_rows, n + k + 2 + a_low_columns + b_low_columns)?;
            let mut weights = vec![0.0; system.weights.map_or(0, |_| split.tile_rows)];
            for (start, height) in split.tiles(rows) {
                let (mut a, rest) = split_columns(tile.top_mut(height), n);
                let (mut b, rest) = split_columns(rest, k);
                let (mut r, rest) = split_columns(rest, 2);
                let (mut a_low, mut b_low) = split_columns(rest, a_low_columns);
                if is_rounded {
                    (0..n).for_each(|j| a_low.col_mut(j).fill(T::ZERO));
                    system.a.fill_extended(start, a.all_mut(), a_low.all_mut())?;
                    scale_columns(a_low.all_mut(), factor);
                } else {
                    system.a.fill(start, a.all_mut())?;
                }
                if !b_low.is_empty() {
                    b_low.fill(T::ZERO);
                    system.b.fill_extended(start, b.all_mut(), b_low.all_mut())?;
                    scale_columns(b_low.all_mut(), |target| factor(n + target));
                } else if !reads_singly {
                    system.b.fill(start, b.all_mut())?;
                }
                scale_columns(a.all_mut(), factor);
                scale_columns(b.all_mut(), |target| factor(n + target));
                if let Some(source) = system.weights {
                    source.fill(start, &mut weights[..height])?;
                }

                for (i, iterate) in iterates.iter().enumerate() {
                    if reads_singly {
                        let row = ViewMut::from_slice(r.col_mut(0), 1, height);
                        system.b.fill_transposed((start, iterate.target), row);
                        scale_columns(r.columns_mut(0, 1), |_| factor(n + iterate.target));
                    } else {
                        r.col_mut(0).copy_from_slice(b.col(iterate.target));
                    }
                    if b_low.is_empty() {
                        r.col_mut(1).fill(T::ZERO);
                    } else {
                        r.col_mut(1).copy_from_slice(b_low.col(iterate.target));
                    }
                    if is_rounded {
                        let y = tabulate(n, 1, |j, _| iterate.y[j].hi)?;
                        subtract_product(r.columns_mut(1, 1), a_low.all(), y.all());
                    }
                    if is_anchored {
                        subtract_anchored(r.all_mut(), a.all(), &iterate.y, term_bound(iterate));
                    } else {
                        subtract_extended(r.all_mut(), a.all(), &iterate.y);
                    }
                    let (mut hi, mut lo) = split_columns(r.all_mut(), 1);
                    let square = match system.weights {
                        Some(_) => weigh(hi.col_mut(0), lo.col_mut(0), &weights),
                        None => squared_norm(hi.col(0)),
                    };
                    rss[i] += square;
                    let sums = &mut correlations[i * n..][..n];
                    if is_anchored {
                        let bound = |j: usize| norms[j] * square.sqrt();
                        add_inner_anchored(sums, a.all(), r.columns(0, 1), bound);
                    } else {
                        add_inner_extended(sums, a.all(), r.all());
                    }
                    if is_rounded {
                        let mut of_low_parts = zeros(n, 1)?;
                        add_inner(of_low_parts.all_mut(), a_low.all(), r.columns(0, 1));
                        for (sum, &term) in sums.iter_mut().zip(&of_low_parts) {
                            *sum = *sum + term.into();
                        }
                    }
                }
                interrupt::poll()?;
            }
            Ok(ResidualProducts { correlations, rss })
        };
        let work = split.reading_work() + EXTENDED_COST * product_work::<T>(m, n, 2 * count);
        split.reduce(work, leaf, |mut first, second| {
            for (sum, more) in first.correlations.iter_mut().zip(second.correlations) {
                *sum = *sum + more;
            }
            for (sum, more) in first.rss.iter_mut().zip(second.rss) {
                *sum += more;
            }
            Ok(first)
        })
    }
}

/// Multiplies the residuals by their weights, and returns their weighted sum of squares.
fn weigh<T: Scalar>(hi: &mut [T], lo: &mut [T], weights: &[f64]) -> f64 {
    vectorized(
        #[inline(always)]
        || {
            let rss = hi
                .iter()
                .zip(weights)
                .map(|(&r, &weight)| (r.scale(weight) * r.conjugate()).real())
                .sum();
            for ((hi, lo), &weight) in hi.iter_mut().zip(lo).zip(weights) {
                Double { hi: *hi, lo: *lo } = Double { hi: *hi, lo: *lo }.times(weight);
            }
            rss
        },
    )
}

/// Returns the first-order perturbation bound on the error of a least-squares solution of norm
/// `length` and residual norm `residual`, for errors of relative size `rounding` in the data.
#[inline]
pub fn perturbation_bound<T: Scalar>(
    inverse: &Inverse<'_, T>,
    rounding: f64,
    length: f64,
    residual: f64,
) -> f64 {
    if inverse.rank == 0 || length + residual == 0.0 {
        return 0.0;
    }
    rounding * inverse.extremes.largest / inverse.gap
        * (length + residual / inverse.extremes.smallest)
}

/// The rounding errors of a pass in double-double, which are about `eps² / 4`, with a margin.
pub const EXTENDED_ROUNDING: f64 = 4.0 * EPS * EPS;

/// Returns a bound on the relative error, from a `bound` on the absolute error and the `length` of
/// the computed solution.
#[inline]
pub fn relative_error(bound: f64, length: f64) -> f64 {
    if bound == 0.0 {
        0.0
    } else if bound < length {
        bound / (length - bound)
    } else {
        f64::INFINITY
    }
}
