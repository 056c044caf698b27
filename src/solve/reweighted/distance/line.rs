//! The global minimum of χ² where one input is uncertain, as in a straight line.
//!
//! The weights then depend only on the *direction* `u`: the coefficients of that input and of the
//! target, in the units of the search. Least squares gives the coefficients of the exact columns, so
//! χ² is a function of one angle, and it is minimised by branch and bound.
//!
//! The bound is Lagrange's dual. A row with residual `r` and variance `v` has `r² / v ≥ 2 λ r - λ² v`
//! for any `λ`. Take `λ = W r` at one direction, where it is orthogonal to the exact columns. The sum
//! over the rows is then a concave quadratic in `u` that touches χ² there and is nowhere above it.

use super::search::{Minimum, PlaneSearch, UNRESOLVED, unsettled};
use crate::design::fold_rows;
use crate::error::Result;
use crate::factor::dense::{inner, product, solve_upper, solve_upper_from_right};
use crate::factor::svd::{SingularVectors, svd};
use crate::interrupt;
use crate::matrix::{Columns, ColumnsMut, Matrix, View, as_column, tabulate};
use crate::scalar::{EPS, norm};
use crate::solve::reweighted::{Ending, read_column};

/// A minimum is the global one if the weighted sum of squares that its slope explains is `K` times
/// χ², for a `K` of at least this. No weight changes by more than the square of the slope does, so any
/// better slope is within a share `2 / (K - 1)` of this one, and χ² is convex over that range.
const CONCLUSIVE_RATIO: f64 = 25.0;
/// A range of directions is not divided once it is this narrow, since rounding blurs them.
const NARROWEST_RANGE: f64 = 1024.0 * EPS;
/// The most directions that are tried. Twenty are usual, and hundreds where χ² is nearly level.
const MOST_DIRECTIONS: usize = 100_000;

/// The directions whose coordinate `axis` is between `low` and `high`, and whose other one is 1.
#[derive(Clone, Copy)]
struct Directions {
    axis: usize,
    low: f64,
    high: f64,
}

/// The best plane of one direction, and the bound that it gives. A move of `δ` in coordinate `j` of
/// the direction leaves χ² at least `chi_squared + 2 slopes[j] δ - curvatures[j] δ²`.
struct Tangent {
    point: Vec<f64>,
    chi_squared: f64,
    slopes: [f64; 2],
    curvatures: [f64; 2],
}

/// The search among the directions, for the only uncertain `input`.
pub(super) struct LineSearch<'s, 'a> {
    planes: &'s mut PlaneSearch<'a>,
    input: usize,
    /// The matrix that takes a point to its direction.
    to_direction: Matrix<f64>,
}

impl<'s, 'a> LineSearch<'s, 'a> {
    pub fn new(planes: &'s mut PlaneSearch<'a>, input: usize) -> Result<Self> {
        let to_normal = &planes.to_normal;
        let rows = [input, to_normal.nrows() - 1];
        let to_direction = tabulate(2, to_normal.ncols(), |i, j| to_normal[(rows[i], j)])?;
        Ok(Self { planes, input, to_direction })
    }

    /// Returns the global minimum, given the one at which the last descent ended.
    pub fn global_minimum(mut self, local: Minimum) -> Result<Minimum> {
        if !local.distance.is_finite() || self.is_conclusive(&local)? || self.has_one_ratio()? {
            return Ok(local);
        }
        let mut least = local.distance.powi(2);
        let mut better_point = None;
        let quarters = |axis| [-1.0, 0.0].map(|low| Directions { axis, low, high: low + 1.0 });
        let mut open = [quarters(0), quarters(1)].concat();
        for _ in 0..MOST_DIRECTIONS {
            interrupt::poll()?;
            let Some(range @ Directions { axis, low, high }) = open.pop() else {
                return better_point.map_or(Ok(local), |point| self.planes.descend(point));
            };
            let middle = low.midpoint(high);
            let mut direction = [1.0; 2];
            direction[axis] = middle;
            let Tangent { point, chi_squared, slopes, curvatures } = self.tangent(direction)?;
            if chi_squared < (1.0 - UNRESOLVED) * least {
                least = chi_squared;
                better_point = Some(point);
            }
            let excess = chi_squared - (1.0 - 2.0 * UNRESOLVED) * least;
            let below = Directions {
                high: middle - reach(excess, -slopes[axis], curvatures[axis]),
                ..range
            };
            let above =
                Directions { low: middle + reach(excess, slopes[axis], curvatures[axis]), ..range };
            open.extend(
                [below, above].iter().filter(|rest| rest.high - rest.low > NARROWEST_RANGE),
            );
        }
        Err(unsettled())
    }

    /// Returns whether the points are so near the line of `local` that no other can be nearer.
    fn is_conclusive(&self, local: &Minimum) -> Result<bool> {
        if !matches!(local.outcome, Ending::Settled | Ending::Stalled) {
            return Ok(false);
        }
        let slope = product(self.to_direction.all(), as_column(&local.point))?[0];
        let (_, products) = self.best_point([slope, 0.0])?;
        Ok(slope * products[0] >= CONCLUSIVE_RATIO * local.distance.powi(2))
    }

    /// Returns whether the two standard deviations have the same ratio in every row. Then χ² is a
    /// Rayleigh quotient, whose only minimum is the least eigenvector.
    fn has_one_ratio(&self) -> Result<bool> {
        let (rows, input) = (self.planes.rows, self.input);
        let widen = |a: [f64; 2], b: [f64; 2]| [a[0].min(b[0]), a[1].max(b[1])];
        let each = |range: &mut [f64; 2], start, deviations: View<'_, f64>| {
            let mut weights = vec![0.0; deviations.nrows()];
            read_column(rows.weights, start, &mut weights)?;
            for (deviation, weight) in deviations.col(input).iter().zip(weights) {
                *range = widen(*range, [deviation * weight.sqrt(); 2]);
            }
            Ok(())
        };
        let [least, greatest] = fold_rows(rows.deviations, [f64::INFINITY, 0.0], each, widen)?;
        Ok(least >= (1.0 - UNRESOLVED) * greatest)
    }

    /// Fits the exact columns for one `direction`.
    fn tangent(&mut self, direction: [f64; 2]) -> Result<Tangent> {
        self.planes.corrections += 1;
        // Every point of this direction has the same weights.
        let (any_point, _) = self.best_point(direction)?;
        if !self.planes.read_rows(&any_point)?.iter().all(|sum| sum.is_finite()) {
            return Err(unsettled());
        }
        self.planes.factor = self.planes.weighted_factor()?;
        let (point, products) = self.best_point(direction)?;
        let sums = self.planes.read_rows(&point)?;
        let [.., of_target, chi_squared] = sums[..] else { unreachable!("there are three sums") };
        let curvatures = [sums[self.input], of_target];
        let slopes = [0, 1].map(|j| products[j] - curvatures[j] * direction[j]);
        if !(chi_squared + norm(&slopes)).is_finite() {
            return Err(unsettled());
        }
        let length = norm(&point);
        let point = point.iter().map(|part| part / length).collect();
        Ok(Tangent { point, chi_squared, slopes, curvatures })
    }

    /// Returns the point of this `direction` with the least sum of squares under the last weights,
    /// and the weighted products of its residuals with the input and the target.
    fn best_point(&self, direction: [f64; 2]) -> Result<(Vec<f64>, [f64; 2])> {
        let factor = self.planes.factor.all();
        let mut quotient = self.to_direction.clone();
        solve_upper_from_right(factor, quotient.all_mut());
        if !quotient.iter().all(|entry| entry.is_finite()) {
            return Err(unsettled());
        }
        let decomposition = svd(quotient.all(), SingularVectors::Both)?;
        let divide = |parts: &mut Matrix<f64>| {
            parts.iter_mut().zip(&decomposition.values).for_each(|(part, value)| *part /= value);
        };
        let mut parts = inner(decomposition.u.all(), as_column(&direction))?;
        divide(&mut parts);
        let mut point = product(decomposition.v.columns(0, 2), parts.all())?;
        solve_upper(factor, point.all_mut())?;
        divide(&mut parts);
        let products = product(decomposition.u.all(), parts.all())?;
        Ok((point.as_slice().to_vec(), [products[0], products[1]]))
    }
}

/// Returns the positive root of `excess + 2 slope δ - curvature δ²`, without cancellation.
fn reach(excess: f64, slope: f64, curvature: f64) -> f64 {
    let root = norm(&[slope, curvature.sqrt() * excess.sqrt()]);
    if slope > 0.0 { (root + slope) / curvature } else { excess / (root - slope) }
}
