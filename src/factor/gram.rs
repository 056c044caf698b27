//! The triangle from `Aᴴ A`: half the arithmetic of reflectors, allowed only where it is as good.
//!
//! Cholesky's R has errors of `cond² eps`, so the condition number must be small. Even so, plain
//! normal equations would lose digits in the solution, and far more in the residual sum of squares,
//! which they find as a difference. So a sample of rows first gives a rough solution `X₀`, and the
//! pass reduces `[A | B - A X₀]`. Its errors then scale with the residual, as those of QR do. The
//! sample also shows cheaply when the route is not worth trying.

use super::dense::{add_upper, cholesky, product_work, solve_upper, solve_upper_adjoint, subtract};
use super::estimate::extremes;
use super::triangle::Triangle;
use crate::design::System;
use crate::error::{Error, Result};
use crate::interrupt;
use crate::kernel::{Tile, squared_norm, subtract_product};
use crate::matrix::{Columns, ColumnsMut, Matrix, View, copy_of, row_blocks, split_columns, zeros};
use crate::scalar::{EPS, Scalar, norm, sum_of_squares};

/// The largest condition number, on columns of unit length. The error in any singular value is
/// then about `32 eps s₁`, within LAPACK's threshold of `30 max(m, n) eps s₁` many times over.
const CONDITION_LIMIT: f64 = 32.0;
/// A sample of three rows to a column has about twice the condition number of the whole.
const SAMPLE_CONDITION_LIMIT: f64 = 2.0 * CONDITION_LIMIT;
/// The sample is this many runs of rows, evenly spread, so that it sees all of a trend.
const SAMPLE_RUNS: usize = 16;
/// Ends a pass early; [`super::reduce`] then finds the position.
pub(super) const NOT_FINITE: Error = Error::NotFinite { input: "the matrix", row: 0, column: 0 };

/// The upper part of `Aᴴ [A | B]`, and the squared norms of the columns of `B`.
struct Sums<T> {
    products: Matrix<T>,
    squares: Vec<f64>,
}

impl<T: Scalar> Sums<T> {
    fn new(n: usize, k: usize) -> Result<Self> {
        Ok(Self { products: zeros(n, n + k)?, squares: vec![0.0; k] })
    }

    fn add(&mut self, block: View<'_, T>) -> Result<()> {
        let n = self.products.nrows();
        for (target, square) in self.squares.iter_mut().enumerate() {
            *square += squared_norm(block.col(n + target));
        }
        add_upper(self.products.all_mut(), block.columns(0, n), block)
    }

    fn merge(mut self, other: Self) -> Result<Self> {
        self.products += other.products;
        self.squares.iter_mut().zip(other.squares).for_each(|(square, more)| *square += more);
        Ok(self)
    }

    /// The triangle, if its condition number is within `limit`.
    fn factor(mut self, limit: f64) -> Result<Option<Triangle<T>>> {
        let n = self.products.nrows();
        let (mut r, mut z) = split_columns(self.products.all_mut(), n);
        if !cholesky(r.all_mut())? {
            return Ok(None);
        }
        r.fill_lower_triangle(T::ZERO, 1);
        solve_upper_adjoint(r.all(), z.all_mut())?;
        for (target, square) in self.squares.iter_mut().enumerate() {
            *square = (*square - sum_of_squares(z.col(target))).clamp(0.0, f64::INFINITY);
        }
        let triangle = Triangle::new(self.products, self.squares);
        let cond = extremes(triangle.r(), &triangle.norms())?.cond();
        Ok((cond <= limit).then_some(Triangle { amplification: cond.max(1.0 + EPS), ..triangle }))
    }
}

fn solution<T: Scalar>(triangle: &Triangle<T>) -> Result<Matrix<T>> {
    let mut x = copy_of(triangle.z())?;
    solve_upper(triangle.r(), x.all_mut())?;
    Ok(x)
}

/// `X₀`, unless the sample is too ill conditioned.
fn rough_solution<T: Scalar>(system: &System<'_, T>, factors: &[f64]) -> Result<Option<Matrix<T>>> {
    let (m, n, k) = system.shape();
    let run = (3 * n).div_ceil(SAMPLE_RUNS).max(4);
    let mut sample = Tile::new(run * SAMPLE_RUNS, n + k)?;
    for (index, (_, block)) in row_blocks(sample.view_mut(), run).enumerate() {
        system.fill((m - run) / (SAMPLE_RUNS - 1) * index, block, factors)?;
    }
    let mut sums = Sums::new(n, k)?;
    sums.add(sample.view())?;
    sums.factor(SAMPLE_CONDITION_LIMIT)?.map(|triangle| solution(&triangle)).transpose()
}

/// The triangle, or `None` if it would be less accurate. There must be 64 rows, and four to a column.
pub(super) fn reduce<T: Scalar>(
    system: &System<'_, T>,
    factors: &[f64],
) -> Result<Option<Triangle<T>>> {
    let (m, n, k) = system.shape();
    let Some(rough) = rough_solution(system, factors)? else {
        return Ok(None);
    };
    let split = system.split();
    let leaf = |rows| {
        let (mut sums, mut tile) = (Sums::new(n, k)?, Tile::new(split.tile_rows, n + k)?);
        for (start, height) in split.tiles(rows) {
            let mut block = tile.top_mut(height);
            system.fill(start, block.all_mut(), factors)?;
            let (a, b) = split_columns(block.all_mut(), n);
            subtract_product(b, a.all(), rough.all());
            sums.add(block.all())?;
            interrupt::poll()?;
        }
        if (0..n).all(|j| sums.products[(j, j)].is_finite()) { Ok(sums) } else { Err(NOT_FINITE) }
    };
    let sums = split.reduce(
        split.reading_work() + product_work::<T>(m, n, n / 2 + 2 * k),
        leaf,
        Sums::merge,
    )?;
    let Some(mut triangle) = sums.factor(CONDITION_LIMIT)? else {
        return Ok(None);
    };

    let (step, norms, cond) = (solution(&triangle)?, triangle.norms(), triangle.amplification);
    let moved: Vec<f64> = (0..k).map(|target| norm(triangle.z().col(target))).collect();
    let (r, z) = split_columns(triangle.data.all_mut(), n);
    subtract(z, r.all(), (-&rough).all())?;
    let as_good_as_qr = |target: usize| {
        let scaled = |entry: &dyn Fn(usize) -> T| {
            (0..n).map(|j| entry(j).scale(norms[j]).modulus_squared()).sum::<f64>().sqrt()
        };
        let (x, dx) =
            (scaled(&|j| rough[(j, target)] + step[(j, target)]), scaled(&|j| step[(j, target)]));
        let (b, residual) = (triangle.square(n + target).sqrt(), triangle.rest[target].sqrt());
        // In units of eps: what this route adds, against what QR would lose, in the solution and
        // in the residual sum of squares.
        cond * dx <= x + cond * residual
            && moved[target] * dx <= 4.0 * (b + x) * (residual + EPS * b)
    };
    Ok((0..k).all(as_good_as_qr).then_some(triangle))
}
