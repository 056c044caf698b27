//! Error bounds, and iterative refinement in double-double.
//!
//! A step needs only the triangle: compute `r = b - A x` and `g = Aᴴ W r - l2 x` in double-double,
//! and add `F Fᴴ g` to `x`. Both `x` and `r` stay in double-double; rounding `x` would stall the
//! iteration from condition 1e10, and rounding `r` would cap it when the residual is large.
//!
//! In the norm `‖A e‖`, each step shrinks the error `e` by `rounding * cond`, and that norm of the
//! step itself is `‖Fᴴ g‖`. Dividing by the smallest singular value bounds the error that is left.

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
/// Reading one column of an array may take as long as this many in a tile.
const PICKING_COST: usize = 8;

/// The solution for one right-hand side, in the triangle's stored scale.
#[derive(Clone, Debug)]
pub struct Iterate<T> {
    pub target: usize,
    pub y: Vec<Double<T>>,
    /// A bound on the length of the error, in the units that rank was judged in.
    pub bound: f64,
    /// Stop once the bound is below this.
    pub goal: f64,
    /// The bound that double-double itself allows.
    pub floor: f64,
    /// The weighted residual sum of squares, once a pass has measured it.
    pub rss: Option<f64>,
    /// The sizes of the corrections `d`, in the norm `‖A d‖`.
    pub progress: Progress,
}

impl<T> Iterate<T> {
    /// With nothing known of its error.
    pub fn at(target: usize, y: Vec<Double<T>>) -> Self {
        let unknown = f64::INFINITY;
        Self {
            target,
            y,
            bound: unknown,
            goal: 0.0,
            floor: 0.0,
            rss: None,
            progress: Progress::default(),
        }
    }
}

/// The factor by which a step shrinks the error, at worst.
#[inline]
pub fn contraction<T: Scalar>(inverse: &Inverse<'_, T>) -> f64 {
    inverse.rounding() * inverse.extremes.cond() * inverse.amplification
}

/// The equations `(Aᴴ W A + l2) y = Aᴴ W b`, in the stored scale of a triangle.
pub struct Equations<'a, T: Scalar> {
    pub system: &'a System<'a, T>,
    pub triangle: &'a Triangle<T>,
    /// Empty for none.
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
        let (n, shrink) = (inverse.weights.len(), contraction(inverse));
        // The estimate is cautious by this much, so steps are tried beyond where it can vouch.
        const CAUTION: f64 = 16.0;
        if shrink > CAUTION * WORST_CONTRACTION {
            return Ok(());
        }
        // Anchored sums have errors on the scale of whole columns, and they drop the residual's low part.
        let (m, unweighted) = (self.system.shape().0, self.system.weights.is_none());
        let rougher = |each: &Iterate<T>| {
            let residual = match self.triangle.rss.get(each.target) {
                Some(rest) if inverse.rank == n => rest.sqrt(),
                Some(_) => self.triangle.squared_norm(n + each.target).sqrt(),
                None => f64::INFINITY,
            };
            each.floor * (m as f64).sqrt() * (n + 64) as f64
                + EPS * residual / inverse.extremes.smallest
        };
        let is_anchored = !T::COMPLEX
            && unweighted
            && inverse.has_own_columns()
            && inverse.rank > 0
            && self.l2.is_empty()
            && iterates.iter().all(|each| rougher(each) < each.goal);
        for iterate in iterates.iter_mut().filter(|_| is_anchored) {
            iterate.floor = rougher(iterate);
        }
        let mut active: Vec<&mut Iterate<T>> = iterates.iter_mut().collect();
        for _ in 0..steps {
            if active.is_empty() {
                break;
            }
            let (sums, rss) = self.pass(&active, is_anchored)?;
            let gradient = tabulate(n, active.len(), |j, i| {
                let pull =
                    self.l2.get(j).map_or(Double::ZERO, |&penalty| active[i].y[j].times(penalty));
                (sums[i * n + j] - pull).hi
            })?;
            let rotated = inverse.contract(gradient)?;
            let energies: Vec<f64> = (0..active.len()).map(|i| norm(rotated.col(i))).collect();
            let step = inverse.expand(rotated)?;

            let mut index = 0..;
            active.retain_mut(|iterate| {
                let i = index.next().expect("the range is endless");
                let energy = energies[i];
                if !iterate.progress.accepts(energy) {
                    return false;
                }
                // ‖r - A d‖² = ‖r‖² - 2 Re(dᴴ Aᴴ r) + ‖A d‖², and the step's energy includes the penalty.
                let mut change = energy * energy;
                for (j, (y, &d)) in iterate.y.iter_mut().zip(step.col(i)).enumerate() {
                    let penalty =
                        self.l2.get(j).map_or(0.0, |penalty| penalty * d.modulus_squared());
                    change -= 2.0 * (d.conjugate() * sums[i * n + j].hi).real() + penalty;
                    *y = *y + d.into();
                }
                iterate.rss =
                    Some((rss[i] + change).clamp(0.0, f64::INFINITY)).filter(|rss| rss.is_finite());
                let left = energy * shrink
                    / (1.0 - shrink.min(WORST_CONTRACTION))
                    / inverse.extremes.smallest;
                if shrink <= WORST_CONTRACTION {
                    iterate.bound = left + iterate.floor;
                }
                left > iterate.goal.max(iterate.floor)
            });
        }
        Ok(())
    }

    /// Whether a pass reads this many targets on their own, and not the others.
    pub fn picks(&self, count: usize) -> bool {
        let b = self.system.b;
        b.is_array() && !b.is_rounded() && PICKING_COST * count < b.shape().1
    }

    /// `Aᴴ W r`, one iterate after another, and `rᴴ W r`.
    pub fn pass(
        &self,
        iterates: &[&mut Iterate<T>],
        is_anchored: bool,
    ) -> Result<(Vec<Double<T>>, Vec<f64>)> {
        dispatch::record(&ExtraStep::Refinement);
        let system = self.system;
        let ((m, n, k), split, count) = (
            system.shape(),
            Split::for_sums::<T>(system.shape().0, Rows::shape(system).1),
            iterates.len(),
        );
        let exponent =
            |j: usize| if j < self.triangle.data.ncols() { self.triangle.exponent(j) } else { 0 };
        let factor = |j: usize| 1.0.ldexp(system.weight_exponent() - exponent(j));
        let rounded = system.a.is_rounded();
        let norms = Vec::from_iter(
            (0..if is_anchored { n + k } else { 0 }).map(|j| self.triangle.squared_norm(j).sqrt()),
        );
        let reach = |each: &Iterate<T>| {
            each.y
                .iter()
                .zip(&norms)
                .fold(norms[n + each.target], |sum, (y, norm)| sum + y.hi.norm1() * norm)
        };
        let is_picked = self.picks(count);
        let k = if is_picked { 0 } else { k };
        let leaf = |rows| {
            let (mut sums, mut rss) = (vec![Double::ZERO; n * count], vec![0.0; count]);
            let extra = if rounded { n } else { 0 } + if system.b.is_rounded() { k } else { 0 };
            let mut tile = Tile::new(split.tile_rows, n + k + 2 + extra)?;
            let mut weights = vec![0.0; system.weights.map_or(0, |_| split.tile_rows)];
            for (start, height) in split.tiles(rows) {
                let (mut a, rest) = split_columns(tile.top_mut(height), n);
                let (mut b, rest) = split_columns(rest, k);
                let (mut r, rest) = split_columns(rest, 2);
                let (mut lost, mut lost_b) = split_columns(rest, if rounded { n } else { 0 });
                if rounded {
                    (0..n).for_each(|j| lost.col_mut(j).fill(T::ZERO));
                    system.a.fill_extended(start, a.all_mut(), lost.all_mut())?;
                    scale_columns(lost.all_mut(), factor);
                } else {
                    system.a.fill(start, a.all_mut())?;
                }
                if !lost_b.is_empty() {
                    lost_b.fill(T::ZERO);
                    system.b.fill_extended(start, b.all_mut(), lost_b.all_mut())?;
                    scale_columns(lost_b.all_mut(), |target| factor(n + target));
                } else if !is_picked {
                    system.b.fill(start, b.all_mut())?;
                }
                scale_columns(a.all_mut(), factor);
                scale_columns(b.all_mut(), |target| factor(n + target));
                if let Some(source) = system.weights {
                    source.fill(start, &mut weights[..height])?;
                }

                for (i, iterate) in iterates.iter().enumerate() {
                    if is_picked {
                        let row = ViewMut::from_slice(r.col_mut(0), 1, height);
                        system.b.fill_transposed((start, iterate.target), row);
                        scale_columns(r.columns_mut(0, 1), |_| factor(n + iterate.target));
                    } else {
                        r.col_mut(0).copy_from_slice(b.col(iterate.target));
                    }
                    match lost_b.is_empty() {
                        true => r.col_mut(1).fill(T::ZERO),
                        false => r.col_mut(1).copy_from_slice(lost_b.col(iterate.target)),
                    }
                    if rounded {
                        let y = tabulate(n, 1, |j, _| iterate.y[j].hi)?;
                        subtract_product(r.columns_mut(1, 1), lost.all(), y.all());
                    }
                    match is_anchored {
                        true => subtract_anchored(r.all_mut(), a.all(), &iterate.y, reach(iterate)),
                        false => subtract_extended(r.all_mut(), a.all(), &iterate.y),
                    }
                    let (mut hi, mut lo) = split_columns(r.all_mut(), 1);
                    let square = match system.weights {
                        Some(_) => weigh(hi.col_mut(0), lo.col_mut(0), &weights),
                        None => squared_norm(hi.col(0)),
                    };
                    rss[i] += square;
                    let sums = &mut sums[i * n..][..n];
                    match is_anchored {
                        true => add_inner_anchored(sums, a.all(), r.columns(0, 1), |j| {
                            norms[j] * square.sqrt()
                        }),
                        false => add_inner_extended(sums, a.all(), r.all()),
                    }
                    if rounded {
                        let mut small = zeros(n, 1)?;
                        add_inner(small.all_mut(), lost.all(), r.columns(0, 1));
                        sums.iter_mut()
                            .zip(&small)
                            .for_each(|(sum, &small)| *sum = *sum + small.into());
                    }
                }
                interrupt::poll()?;
            }
            Ok((sums, rss))
        };
        let work = split.reading_work() + EXTENDED_COST * product_work::<T>(m, n, 2 * count);
        split.reduce(work, leaf, |mut first, second| {
            first.0.iter_mut().zip(second.0).for_each(|(sum, more)| *sum = *sum + more);
            first.1.iter_mut().zip(second.1).for_each(|(sum, more)| *sum += more);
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

/// The first-order perturbation bound on the error of a solution of this length and residual norm,
/// for errors of relative size `rounding` in the data.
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

/// A bound on the relative error, from one on the absolute error and the computed length.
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
