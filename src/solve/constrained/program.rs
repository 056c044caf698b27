//! A constrained problem, in units in which every column has length near 1.

use crate::error::Result;
use crate::factor::triangle::Triangle;
use crate::kernel::vectorized;
use crate::matrix::{Columns, Matrix, View, tabulate};
use crate::scalar::{EPS, NOISE_FLOOR, Scalar, exponent_of, norm};
use crate::solve::constraints::Constraints;

/// `‖a y - b‖²`, whose first rows must be met exactly. Those cost nothing where they are met, and with
/// them a face has one least point if its columns are independent.
pub struct Program {
    pub a: Matrix<f64>,
    /// Column `j` is held divided by `2^exponents[j]`, and so is each equality by its own.
    pub exponents: Vec<i32>,
    row_exponents: Vec<i32>,
    pub lengths: Vec<f64>,
    /// The share of each column within which it may depend on others.
    pub noise: Vec<f64>,
    /// Those of the columns below the equalities, without what leading columns that have no bound explain.
    spreads: Vec<f64>,
}

/// The binary exponent of `value * 2^shift`, unless that is zero.
fn order(value: f64, shift: i32) -> Option<i32> {
    (value != 0.0).then(|| exponent_of(value.abs()) + shift)
}

/// The exponents of the columns, which are given unless they are zero, and of the equalities `c`.
fn balance(sizes: &[Option<i32>], c: View<'_, f64>) -> [Vec<i32>; 2] {
    let of_row = |i: usize| {
        let known = sizes.iter().enumerate().filter_map(|(j, size)| order(c[(i, j)], -(*size)?));
        known.max().or_else(|| order(c.row(i).amax(), 0)).unwrap_or(0)
    };
    let rows = Vec::from_iter((0..c.nrows()).map(of_row));
    let of_column = |(j, size): (usize, &Option<i32>)| {
        size.or_else(|| c.col(j).iter().zip(&rows).filter_map(|(&c, row)| order(c, -row)).max())
    };
    [sizes.iter().enumerate().map(|own| of_column(own).unwrap_or(0)).collect(), rows]
}

fn sizes(triangle: &Triangle<f64>) -> Vec<Option<i32>> {
    let size = |j| order(norm(triangle.data.col(j)), triangle.exponent(j));
    (0..triangle.unknowns()).map(size).collect()
}

/// Stores a target in a larger scale if the constraints force its solution far beyond its own size.
pub fn make_room(triangle: &mut Triangle<f64>, constraints: &Constraints) {
    const FAR: i32 = 64;
    let ([columns, rows], n) =
        (balance(&sizes(triangle), constraints.c.all()), triangle.unknowns());
    let nearest = |j: usize| 0.0_f64.clamp(constraints.lower[j], constraints.upper[j]);
    let of_bounds = (0..n).filter_map(|j| order(nearest(j), columns[j])).max();
    for target in 0..triangle.targets() {
        let sums = constraints.sums(target).iter().zip(&rows);
        if let Some(forced) = sums.filter_map(|(&d, row)| order(d, -row)).max().max(of_bounds)
            && (forced - triangle.exponent(n + target)).abs() > FAR
            && Some(forced) > triangle.size_exponent(n + target)
        {
            triangle.rescale(n + target, forced);
        }
    }
}

impl Program {
    pub fn of(triangle: &Triangle<f64>, constraints: &Constraints) -> Result<Self> {
        let (c, r) = (&constraints.c, triangle.r());
        let ([exponents, row_exponents], p) = (balance(&sizes(triangle), c.all()), c.nrows());
        let a = tabulate(p + r.nrows(), r.ncols(), |i, j| match i.checked_sub(p) {
            Some(i) => r[(i, j)].ldexp(triangle.exponent(j) - exponents[j]),
            None => c[(i, j)].ldexp(-row_exponents[i] - exponents[j]),
        })?;
        let is_leading = |&j: &usize| {
            (constraints.lower[j], constraints.upper[j]) == (f64::NEG_INFINITY, f64::INFINITY)
                && a.col(j).iter().rposition(|&entry| entry != 0.0) == Some(j)
        };
        let first = if p > 0 { p } else { (0..a.ncols()).take_while(is_leading).count() };
        Ok(Self::new(a, [exponents, row_exponents], first))
    }

    fn new(a: Matrix<f64>, [exponents, row_exponents]: [Vec<i32>; 2], first: usize) -> Self {
        let [lengths, spreads] =
            [0, first].map(|row| (0..a.ncols()).map(|j| norm(&a.col(j)[row..])).collect());
        Self { noise: vec![NOISE_FLOOR; a.ncols()], a, exponents, row_exponents, lengths, spreads }
    }

    /// Takes on the `share` of each column of the data that is noise. The equalities have none.
    pub fn blur(&mut self, share: impl Fn(usize) -> f64) {
        for j in (0..self.a.ncols()).filter(|&j| self.lengths[j] > 0.0) {
            let data = norm(&self.a.col(j)[self.equalities()..]);
            self.noise[j] = (share(j) * data / self.lengths[j]).max(NOISE_FLOOR);
        }
    }

    /// The least-squares problem of the equalities alone, in the same units.
    pub fn of_equalities(&self) -> Self {
        let rows = self.a.rows(0, self.equalities()).into_owned();
        Self::new(rows, [self.exponents.clone(), Vec::new()], 0)
    }

    pub fn equalities(&self) -> usize {
        self.row_exponents.len()
    }

    /// The rounding error of a product of two columns of length 1.
    pub fn rounding(&self) -> f64 {
        (8.0 + (self.a.nrows() as f64).sqrt()) * EPS
    }

    /// The length of a solution, for columns of unit length.
    pub fn length(&self, y: &[f64]) -> f64 {
        y.iter().zip(&self.lengths).map(|(y, length)| (y * length).powi(2)).sum::<f64>().sqrt()
    }

    /// The size of the terms that make up a residual.
    pub fn terms(&self, b: &[f64], y: &[f64]) -> f64 {
        norm(b) + y.iter().zip(&self.lengths).map(|(y, length)| y.abs() * length).sum::<f64>()
    }

    /// The size of those of column `j`'s product with a residual, which has this `norm` below the equalities.
    pub fn reach(&self, j: usize, residual: &[f64], norm: f64) -> f64 {
        let pulls = self.a.col(j).iter().zip(&residual[..self.equalities()]);
        self.spreads[j] * norm + pulls.map(|(c, pull)| (c * pull).abs()).sum::<f64>()
    }

    /// `b - a y`.
    pub fn residual(&self, b: &[f64], y: &[f64]) -> Vec<f64> {
        let mut residual = b.to_vec();
        vectorized(
            #[inline(always)]
            || {
                for (j, &y) in y.iter().enumerate().filter(|own| *own.1 != 0.0) {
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
pub struct Target {
    pub b: Vec<f64>,
    pub lower: Vec<f64>,
    pub upper: Vec<f64>,
    /// The power of two that all those are divided by.
    exponent: Option<i32>,
}

impl Target {
    pub fn load(
        &mut self,
        program: &Program,
        triangle: &Triangle<f64>,
        constraints: &Constraints,
        index: usize,
    ) {
        let column = triangle.unknowns() + index;
        let exponent = triangle.exponent(column);
        let sums = constraints.sums(index).iter().zip(&program.row_exponents);
        self.b.clear();
        self.b.extend(sums.map(|(d, row)| d.ldexp(-row - exponent)));
        self.b.extend(triangle.data.col(column));
        if self.exponent.replace(exponent) != Some(exponent) {
            [self.lower, self.upper] = [&constraints.lower, &constraints.upper].map(|bounds| {
                bounds
                    .iter()
                    .zip(&program.exponents)
                    .map(|(x, own)| x.ldexp(own - exponent))
                    .collect()
            });
        }
    }

    pub fn clamp(&self, j: usize, y: f64) -> f64 {
        y.clamp(self.lower[j], self.upper[j])
    }

    /// The same, and a value within `noise` of a bound becomes the bound.
    pub fn snap(&self, j: usize, y: f64, noise: f64) -> f64 {
        let (below, above) = (y - self.lower[j], self.upper[j] - y);
        match below.min(above) <= noise {
            true if below <= above => self.lower[j],
            true => self.upper[j],
            false => y,
        }
    }

    pub fn is_inside(&self, j: usize, y: f64) -> bool {
        self.lower[j] < y && y < self.upper[j]
    }

    /// The size of a `slope` of descent if unknown `j` can follow it from `y`, and else minus that.
    pub fn gain(&self, j: usize, y: f64, slope: f64) -> f64 {
        let can_move = if slope > 0.0 { y < self.upper[j] } else { y > self.lower[j] };
        match (self.lower[j] == self.upper[j], can_move) {
            (true, _) => f64::NEG_INFINITY,
            (false, true) => slope.abs(),
            (false, false) => -slope.abs(),
        }
    }
}
