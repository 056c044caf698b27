//! Branch and bound over a plane's direction, for a minimum that has no [certificate](super::certificate).
//!
//! Every direction is a multiple of one on a face of the cube, and the faces are divided into boxes.
//! In a box, a row's variance `v` is at most its [ceiling](super::bounds) `V`, and for any `λ`
//!
//! ```text
//! r² / v  ≥  (r + λ (V - v))² / V - λ² (V - v).
//! ```
//!
//! With `λ = 0` this suits a large box. With the multipliers of a plane in the box, its error falls as the
//! cube of the box's size. Either sum is bounded by a quadratic, which confines any nearer plane to an
//! ellipsoid. The box shrinks to fit that, and is halved if it has not shrunk much.

use super::bounds::{BoundingRows, Ceiling, Frame};
use super::certificate::is_global;
use super::ellipsoid::Quadratic;
use super::search::{Minimum, PlaneSearch, UNRESOLVED, unsettled};
use crate::error::{Error, Result};
use crate::factor::dense::{inner, product, solve_upper};
use crate::interrupt;
use crate::kernel::squared_norm;
use crate::matrix::{Columns, ColumnsMut, Matrix, View, as_column, copy_of, tabulate};
use crate::scalar::{EPS, norm};
use crate::solve::reweighted::square_factor;

/// A side of a box is not halved once it is this short, since rounding blurs its directions.
const SHORTEST_SIDE: f64 = 1024.0 * EPS;
/// A box is bounded again, and not halved, if the slack in its bound has shrunk to this share.
const USEFUL_SHRINKAGE: f64 = 0.6;
/// The multipliers are taken this share of a side away from its ends, where a variance may be zero.
const MARGIN: f64 = 0.1;
/// A plane is not sought if it would improve by less than this share of χ² on a minimum that gives no
/// slopes. χ² can be nearly level around such a minimum, which makes the bounds slow to close.
const TIE_WITHOUT_SLOPES: f64 = 1e-5;
/// The most passes for one uncertain input. Tens are usual, so a search that needs more is lost in
/// rounding errors.
const MOST_PASSES_FOR_LINE: usize = 15_000;
/// Each further uncertain input multiplies that limit by this.
const PASSES_GROWTH: usize = 3;
/// The limit on the product of the passes, the rows and the squared number of coordinates. So much work
/// takes some seconds.
const MOST_WORK: usize = 4_000_000_000;
/// The rest of the work on a box takes as long as reading this many rows.
const OVERHEAD_ROWS: usize = 500;
/// At most this many rows count in that product, so that a very tall problem is still allowed some passes.
const MOST_COUNTED_ROWS: usize = 1_000_000;

/// A box of directions.
#[derive(Clone)]
struct Directions {
    low: Vec<f64>,
    high: Vec<f64>,
    /// A guess at the best direction, which may lie outside.
    guess: Vec<f64>,
    /// For each axis, the point of that direction that fits best under the last weights.
    axes: Matrix<f64>,
}

/// Returns the global minimum, given a local one.
pub fn global_minimum(
    search: &mut PlaneSearch<'_>,
    frame: &Frame,
    mut best: Minimum,
) -> Result<Minimum> {
    let rows = search.start_residuals.len().min(MOST_COUNTED_ROWS) + OVERHEAD_ROWS;
    let affordable = MOST_WORK / rows / frame.width().pow(2);
    let useful =
        PASSES_GROWTH.saturating_pow(frame.width() as u32 - 2).saturating_mul(MOST_PASSES_FOR_LINE);
    let most_passes = search.corrections + affordable.min(useful);
    let mut open = Directions::faces(frame, &frame.direction(search, &best.point)?);
    while let Some(mut directions) = open.pop() {
        interrupt::poll()?;
        search.corrections += 1;
        if search.corrections > most_passes {
            return Err(best.lack_of_slopes().unwrap_or_else(unproven));
        }
        let point = directions.inner_point()?;
        let (diagonal, chi_squared) = search.read_rows(&point)?;
        if chi_squared < (1.0 - UNRESOLVED) * best.distance.powi(2) {
            let length = norm(&point);
            let found = search.descend(point.iter().map(|part| part / length).collect())?;
            if found.distance < best.distance {
                best = found;
                if is_global(search, frame, &best)? {
                    break;
                }
            }
        }

        let curvatures = frame.curvatures(&diagonal);
        let slack = |directions: &Directions| directions.slacks(&curvatures).sum::<f64>();
        let slack_before = slack(&directions);
        let tie =
            if best.lack_of_slopes().is_some() { TIE_WITHOUT_SLOPES } else { 2.0 * UNRESOLVED };
        let level = (1.0 - tie) * best.distance.powi(2);
        if !directions.shrink(search, frame, &point, &curvatures, level)? {
            continue;
        } else if slack(&directions) < USEFUL_SHRINKAGE * slack_before {
            open.push(directions);
        } else {
            open.extend(directions.halves(&curvatures).into_iter().flatten());
        }
    }
    Ok(best)
}

fn unproven() -> Error {
    Error::Numerical(
        "under sigma_x, chi² may have several minima and the least could not be established: the \
         errors are too large and uneven beside the spread that each column has apart from the \
         others. Use fewer uncertain columns, or one sigma for each column and one for y"
            .into(),
    )
}

impl Directions {
    /// Returns the faces of the cube on which the target's coordinate is positive. A vertical plane is
    /// left to its neighbours, since an exact row has no variance there.
    fn faces(frame: &Frame, guess: &[f64]) -> Vec<Self> {
        let target = frame.width() - 1;
        let face = |axis: usize, side: f64| {
            let (mut low, mut high) = (vec![-1.0; target + 1], vec![1.0; target + 1]);
            low[target] = UNRESOLVED;
            (low[axis], high[axis]) = (side, side);
            let scale = guess[axis].abs().max(EPS).copysign(guess[target]);
            let guess = guess.iter().map(|part| part / scale).collect();
            Self { low, high, guess, axes: frame.axes.clone() }
        };
        let sides = (0..target).flat_map(|axis| [face(axis, -1.0), face(axis, 1.0)]);
        sides.chain([face(target, 1.0)]).collect()
    }

    fn side(&self, j: usize) -> f64 {
        self.high[j] - self.low[j]
    }

    /// Returns a point whose direction is well inside the box, and near the guess.
    fn inner_point(&self) -> Result<Vec<f64>> {
        let inside = |(j, guess): (usize, &f64)| {
            let margin = MARGIN * self.side(j);
            guess.max(self.low[j] + margin).min(self.high[j] - margin)
        };
        let direction = Vec::from_iter(self.guess.iter().enumerate().map(inside));
        Ok(product(self.axes.all(), as_column(&direction))?.as_slice().to_vec())
    }

    /// Returns the *slack* of each side, which is about how far its length lowers the bound below χ².
    fn slacks(&self, curvatures: &[f64]) -> impl Iterator<Item = f64> {
        curvatures.iter().enumerate().map(|(j, curvature)| curvature * self.side(j).powi(2))
    }

    /// Halves the side with the most slack, unless all are too short.
    fn halves(self, curvatures: &[f64]) -> Option<[Self; 2]> {
        let sides = self.slacks(curvatures).enumerate();
        let long_sides = sides.filter(|&(j, _)| self.side(j) > SHORTEST_SIDE);
        let (j, _) = long_sides.max_by(|a, b| a.1.total_cmp(&b.1))?;
        let middle = self.low[j].midpoint(self.high[j]);
        let (mut below, mut above) = (self.clone(), self);
        (below.high[j], above.low[j]) = (middle, middle);
        // The half that holds the guess is searched first.
        Some(if below.guess[j] < middle { [above, below] } else { [below, above] })
    }

    /// Cuts off directions in which χ² is above `level`, and returns whether any are left. The
    /// multipliers and their `curvatures` are those at `point`.
    fn shrink(
        &mut self,
        search: &PlaneSearch<'_>,
        frame: &Frame,
        point: &[f64],
        curvatures: &[f64],
        level: f64,
    ) -> Result<bool> {
        let (width, exact) = (frame.width(), frame.exact.ncols());
        let ends = self.low.iter().zip(&self.high);
        let squares = Vec::from_iter(ends.map(|(low, high)| (low * low).max(high * high)));
        let rows = BoundingRows::new(search, frame, point, Ceiling::Squares(&squares))?;
        let selection = rows.selection(&[frame.exact.all()], self.axes.all())?;
        let factor = square_factor(rows.reduced(&selection)?.ok_or_else(unsettled)?)?;
        if !factor.iter().chain(curvatures).all(|entry| entry.is_finite()) {
            return Err(unsettled());
        }
        let mut fitted = copy_of(factor.view((0, exact + width), (exact, width)))?;
        solve_upper(factor.view((0, 0), (exact, exact)), fitted.all_mut())?;
        self.axes -= product(frame.exact.all(), fitted.all())?;

        // Below the exact columns' rows, the factor is of what those columns leave unexplained.
        let [controls, residuals] =
            [exact, exact + width].map(|first| factor.view((exact, first), (2 * width, width)));
        // The box is cut first by the bound with `λ = 0`, and then by that with the multipliers.
        for share in [0.0, 1.0] {
            let curvatures = Vec::from_iter(curvatures.iter().map(|curvature| share * curvature));
            let controls = controls * share;
            let bound = self.lower_bound(residuals, controls.all(), &curvatures, &squares)?;
            let Some(extents) = bound.extents_below(level)? else { return Ok(false) };
            for (j, extent) in extents.iter().enumerate() {
                let (middle, radius) = (self.low[j].midpoint(self.high[j]), self.side(j) / 2.0);
                self.low[j] = self.low[j].max(middle + radius * extent.low);
                self.high[j] = self.high[j].min(middle + radius * extent.high);
                self.guess[j] = middle + radius * extent.centre;
            }
        }
        Ok(true)
    }

    /// Returns a quadratic that is nowhere above `|R θ + B d|² - Σ Lⱼ dⱼ`. Here `R` is `residuals`, `B` is
    /// `controls`, `L` is `curvatures`, and `dⱼ = squares[j] - θⱼ²`. The quadratic's variables run from -1
    /// to 1 across the box.
    fn lower_bound(
        &self,
        residuals: View<'_, f64>,
        controls: View<'_, f64>,
        curvatures: &[f64],
        squares: &[f64],
    ) -> Result<Quadratic> {
        let (height, width) = residuals.shape();
        let middle = Vec::from_iter((0..width).map(|j| self.low[j].midpoint(self.high[j])));
        let radius = |j| self.side(j) / 2.0;
        let room = Vec::from_iter((0..width).map(|j| squares[j] - middle[j].powi(2)));

        // At `θ = middle + δ`, the vector in the norm is `e + A δ - B δ²`. Its square is at least
        // `|e + A δ|² - 2 Σ δⱼ² Bⱼᵀ(e + A δ)`, and the last factor is bounded over the box.
        let offset = product(residuals, as_column(&middle))? + product(controls, as_column(&room))?;
        let slopes = tabulate(height, width, |i, j| {
            (residuals[(i, j)] - 2.0 * middle[j] * controls[(i, j)]) * radius(j)
        })?;
        let (at_middle, changes) = (inner(controls, offset.all())?, inner(slopes.all(), controls)?);
        let mut bound = Quadratic {
            gram: inner(slopes.all(), slopes.all())?,
            concavities: Vec::new(),
            half_gradient: inner(slopes.all(), offset.all())?,
            constant: squared_norm(offset.as_slice()),
        };
        for j in 0..width {
            let greatest = at_middle[j] + changes.col(j).iter().map(|it| it.abs()).sum::<f64>();
            bound.concavities.push((2.0 * greatest - curvatures[j]) * radius(j).powi(2));
            bound.half_gradient[j] += curvatures[j] * middle[j] * radius(j);
            bound.constant -= curvatures[j] * room[j];
        }
        Ok(bound)
    }
}
