//! A constrained problem, in units in which every column has length near 1.

use crate::error::Result;
use crate::factor::triangle::Triangle;
use crate::kernel::vectorized;
use crate::matrix::{Columns, Matrix, View, tabulate};
use crate::scalar::{EPS, NOISE_FLOOR, Scalar, exponent_of, norm};
use crate::solve::constraints::Constraints;

/// The quadratic program of minimising `‖a y - b‖²`, where the first rows are equalities that must
/// be met exactly. Those rows cost nothing where they are met, and with them a face has a unique
/// minimiser if its columns are independent.
pub struct BoundedProgram {
    pub a: Matrix<f64>,
    /// Column `j` is held divided by `2^exponents[j]`.
    pub exponents: Vec<i32>,
    /// Equality `i` is held divided by `2^row_exponents[i]`.
    row_exponents: Vec<i32>,
    /// The norms of the columns of `a`.
    pub lengths: Vec<f64>,
    /// The share of each column's norm that is noise, within which it may depend on other columns.
    pub noise: Vec<f64>,
    /// The norms of the columns below the equalities. If there are no equalities, they leave out
    /// the part that the leading columns without bounds explain.
    reduced_lengths: Vec<f64>,
}

/// The powers of two by which the columns and the equalities of a program are divided.
struct ProgramScales {
    columns: Vec<i32>,
    rows: Vec<i32>,
}

/// Returns the binary exponent of `value * 2^shift`, unless that is zero.
fn shifted_exponent(value: f64, shift: i32) -> Option<i32> {
    if value == 0.0 { None } else { Some(exponent_of(value.abs()) + shift) }
}

/// Chooses the scales that balance the columns and the equalities `c`. `sizes` has the exponent of
/// each column of the data that is not zero. The other columns take their scales from the
/// equalities.
fn balance(sizes: &[Option<i32>], c: View<'_, f64>) -> ProgramScales {
    let of_row = |i: usize| {
        let known =
            sizes.iter().enumerate().filter_map(|(j, size)| shifted_exponent(c[(i, j)], -(*size)?));
        known.max().or_else(|| shifted_exponent(c.row(i).amax(), 0)).unwrap_or(0)
    };
    let rows = Vec::from_iter((0..c.nrows()).map(of_row));
    let of_column = |(j, size): (usize, &Option<i32>)| {
        size.or_else(|| {
            c.col(j).iter().zip(&rows).filter_map(|(&c, row)| shifted_exponent(c, -row)).max()
        })
    };
    let columns = sizes.iter().enumerate().map(|column| of_column(column).unwrap_or(0)).collect();
    ProgramScales { columns, rows }
}

/// Returns the binary exponent of each column's norm in the user's units, or `None` for a column of
/// zeros.
fn column_exponents(triangle: &Triangle<f64>) -> Vec<Option<i32>> {
    let size = |j| shifted_exponent(norm(triangle.data.col(j)), triangle.exponent(j));
    (0..triangle.unknowns()).map(size).collect()
}

/// Stores a target in a larger scale if the constraints force its solution far beyond its own size.
pub fn rescale_forced_targets(triangle: &mut Triangle<f64>, constraints: &Constraints) {
    /// A target keeps its scale if the constraints force a size within this many binary orders of
    /// it.
    const MOST_FORCED_ORDERS: i32 = 64;
    let ProgramScales { columns, rows } = balance(&column_exponents(triangle), constraints.c.all());
    let n = triangle.unknowns();
    let nearest = |j: usize| 0.0_f64.clamp(constraints.lower[j], constraints.upper[j]);
    let of_bounds = (0..n).filter_map(|j| shifted_exponent(nearest(j), columns[j])).max();
    for target in 0..triangle.targets() {
        let right_side = constraints.right_side(target).iter().zip(&rows);
        if let Some(forced) =
            right_side.filter_map(|(&d, row)| shifted_exponent(d, -row)).max().max(of_bounds)
            && (forced - triangle.exponent(n + target)).abs() > MOST_FORCED_ORDERS
            && Some(forced) > triangle.size_exponent(n + target)
        {
            triangle.rescale(n + target, forced);
        }
    }
}

impl BoundedProgram {
    /// Stacks the equalities on the triangle, and scales the rows and the columns.
    pub fn of(triangle: &Triangle<f64>, constraints: &Constraints) -> Result<Self> {
        let c = &constraints.c;
        let r = triangle.r();
        let p = c.nrows();
        let scales = balance(&column_exponents(triangle), c.all());
        let a = tabulate(p + r.nrows(), r.ncols(), |i, j| match i.checked_sub(p) {
            Some(i) => r[(i, j)].ldexp(triangle.exponent(j) - scales.columns[j]),
            None => c[(i, j)].ldexp(-scales.rows[i] - scales.columns[j]),
        })?;
        let is_leading = |&j: &usize| {
            (constraints.lower[j], constraints.upper[j]) == (f64::NEG_INFINITY, f64::INFINITY)
                && a.col(j).iter().rposition(|&entry| entry != 0.0) == Some(j)
        };
        let first = if p > 0 { p } else { (0..a.ncols()).take_while(is_leading).count() };
        Ok(Self::new(a, scales, first))
    }

    /// Wraps the scaled matrix `a`. The reduced lengths are those of its rows from `first` on.
    fn new(a: Matrix<f64>, scales: ProgramScales, first: usize) -> Self {
        let norms_from = |row: usize| (0..a.ncols()).map(|j| norm(&a.col(j)[row..])).collect();
        Self {
            lengths: norms_from(0),
            reduced_lengths: norms_from(first),
            noise: vec![NOISE_FLOOR; a.ncols()],
            a,
            exponents: scales.columns,
            row_exponents: scales.rows,
        }
    }

    /// Records that `share(j)` of column `j` of the data is noise. The equalities have no noise.
    pub fn set_noise(&mut self, share: impl Fn(usize) -> f64) {
        for j in (0..self.a.ncols()).filter(|&j| self.lengths[j] > 0.0) {
            let data = norm(&self.a.col(j)[self.equalities()..]);
            self.noise[j] = (share(j) * data / self.lengths[j]).max(NOISE_FLOOR);
        }
    }

    /// Returns the least-squares problem of the equalities alone, in the same units.
    pub fn of_equalities(&self) -> Self {
        let rows = self.a.rows(0, self.equalities()).into_owned();
        Self::new(rows, ProgramScales { columns: self.exponents.clone(), rows: Vec::new() }, 0)
    }

    /// Returns the number of equalities.
    pub fn equalities(&self) -> usize {
        self.row_exponents.len()
    }

    /// Returns the rounding error of a product of two columns of length 1.
    pub fn rounding(&self) -> f64 {
        (8.0 + (self.a.nrows() as f64).sqrt()) * EPS
    }

    /// Returns the norm of a solution, for columns of unit length.
    pub fn length(&self, y: &[f64]) -> f64 {
        y.iter().zip(&self.lengths).map(|(y, length)| (y * length).powi(2)).sum::<f64>().sqrt()
    }

    /// Returns the size `‖b‖ + sum(|yⱼ| ‖aⱼ‖)` of the terms that make up a residual.
    pub fn terms(&self, b: &[f64], y: &[f64]) -> f64 {
        norm(b) + y.iter().zip(&self.lengths).map(|(y, length)| y.abs() * length).sum::<f64>()
    }

    /// Returns the size of the terms in the product of column `j` with a `residual`, whose first
    /// entries are the negated multipliers of the equalities, and whose other entries have this
    /// `norm`.
    pub fn correlation_terms(&self, j: usize, residual: &[f64], norm: f64) -> f64 {
        let equality_terms = self.a.col(j).iter().zip(&residual[..self.equalities()]);
        self.reduced_lengths[j] * norm
            + equality_terms.map(|(c, multiplier)| (c * multiplier).abs()).sum::<f64>()
    }

    /// Computes the residual `b - a y`.
    pub fn residual(&self, b: &[f64], y: &[f64]) -> Vec<f64> {
        let mut residual = b.to_vec();
        vectorized(
            #[inline(always)]
            || {
                for (j, &y) in y.iter().enumerate().filter(|&(_, &y)| y != 0.0) {
                    for (residual, entry) in residual.iter_mut().zip(self.a.col(j)) {
                        *residual -= entry * y;
                    }
                }
            },
        );
        residual
    }
}

/// One right-hand side and its bounds, in the units of a program.
#[derive(Clone, Default)]
pub struct BoundedTarget {
    pub b: Vec<f64>,
    pub lower: Vec<f64>,
    pub upper: Vec<f64>,
    /// The exponent of the power of two that the target is divided by, once one has been loaded.
    exponent: Option<i32>,
}

impl BoundedTarget {
    /// Overwrites `self` with target `index` of `triangle`. The bounds are scaled anew only if
    /// their scale has changed.
    pub fn load(
        &mut self,
        program: &BoundedProgram,
        triangle: &Triangle<f64>,
        constraints: &Constraints,
        index: usize,
    ) {
        let column = triangle.unknowns() + index;
        let exponent = triangle.exponent(column);
        let right_side = constraints.right_side(index).iter().zip(&program.row_exponents);
        self.b.clear();
        self.b.extend(right_side.map(|(d, row)| d.ldexp(-row - exponent)));
        self.b.extend(triangle.data.col(column));
        if self.exponent.replace(exponent) != Some(exponent) {
            let scaled = |bounds: &[f64]| {
                let pairs = bounds.iter().zip(&program.exponents);
                pairs.map(|(bound, of_column)| bound.ldexp(of_column - exponent)).collect()
            };
            self.lower = scaled(&constraints.lower);
            self.upper = scaled(&constraints.upper);
        }
    }

    /// Returns the value within the bounds of unknown `j` that is nearest to `y`.
    pub fn clamp(&self, j: usize, y: f64) -> f64 {
        y.clamp(self.lower[j], self.upper[j])
    }

    /// Clamps `y` to the bounds of unknown `j`, and moves it onto a bound that is within `noise`.
    pub fn snap(&self, j: usize, y: f64, noise: f64) -> f64 {
        let to_lower = y - self.lower[j];
        let to_upper = self.upper[j] - y;
        if to_lower.min(to_upper) <= noise {
            if to_lower <= to_upper { self.lower[j] } else { self.upper[j] }
        } else {
            y
        }
    }

    /// Whether `y` is strictly between the bounds of unknown `j`.
    pub fn is_inside(&self, j: usize, y: f64) -> bool {
        self.lower[j] < y && y < self.upper[j]
    }

    /// Returns `|correlation|` if unknown `j` can move from `y` in the direction of its
    /// `correlation`, which lowers the objective, and `-|correlation|` if a bound is in the way. An
    /// unknown whose bounds are equal gets minus infinity.
    pub fn gain(&self, j: usize, y: f64, correlation: f64) -> f64 {
        let can_move = if correlation > 0.0 { y < self.upper[j] } else { y > self.lower[j] };
        if self.lower[j] == self.upper[j] {
            f64::NEG_INFINITY
        } else if can_move {
            correlation.abs()
        } else {
            -correlation.abs()
        }
    }
}
