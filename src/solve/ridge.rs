//! The penalty `sum(l2 * x²)`: a few more rows for a tall problem, and the dual for a wide one.

use crate::error::{Error, Result};
use crate::factor::dense::{inner, product, solve_upper, solve_upper_adjoint, subtract};
use crate::factor::estimate::{Extremes, norm_of, scale};
use crate::factor::householder::{Qr, Side};
use crate::factor::triangle::{SAFE_SQUARES, Triangle};
use crate::kernel::Tile;
use crate::matrix::{Columns, ColumnsMut, Matrix, copy_into, copy_of, split_rows, tabulate, zeros};
use crate::scalar::{Scalar, exponent_of, norm};

/// Refuses a penalty that is negative or not finite.
pub fn check_penalty(name: &str, penalty: &[f64]) -> Result<()> {
    match penalty.iter().find(|value| !(0.0..f64::INFINITY).contains(value)) {
        Some(value) => {
            Err(Error::Invalid(format!("{name} must be finite and not negative, not {value}")))
        }
        None => Ok(()),
    }
}

/// Rescales the columns of `triangle` that a penalty dwarfs, and returns `l2` in the stored scale.
pub fn store_penalty<T: Scalar>(triangle: &mut Triangle<T>, l2: &[f64]) -> Vec<f64> {
    let stored = |(j, &penalty): (usize, &f64)| {
        if penalty > 0.0
            && !SAFE_SQUARES
                .contains(&(triangle.square(j) + penalty.ldexp(-2 * triangle.exponents[j])))
        {
            triangle.rescale(j, exponent_of(penalty.sqrt()));
        }
        penalty.ldexp(-2 * triangle.exponents[j])
    };
    l2.iter().enumerate().map(stored).collect()
}

/// The triangle of `[A | B]` over `[√l2 | 0]`, with `l2` in the stored scale.
pub fn penalised<T: Scalar>(triangle: &Triangle<T>, l2: &[f64]) -> Result<Triangle<T>> {
    // With the penalty on top, a column that it dwarfs keeps its relative accuracy.
    let mut data = zeros(l2.len(), triangle.data.ncols())?;
    l2.iter().enumerate().for_each(|(j, penalty)| data[(j, j)] = T::from_real(penalty.sqrt()));
    let mut result = Triangle {
        data,
        rest: triangle.rest.clone(),
        exponents: triangle.exponents.clone(),
        ..*triangle
    };
    result.absorb(Tile::copy_of(triangle.data.all())?.view_mut())?;
    Ok(result)
}

/// A wide ridge problem in the space of its rows, which needs nothing of size `n x n`.
///
/// With `M = (R l2^-½)ᴴ`, the solution is `l2^-½` times the top of the shortest `u` for which
/// `[M; I]ᴴ u = z`. Leading columns with no penalty, such as an intercept, are eliminated first.
pub struct Dual<T> {
    /// The rows of `R` that belong to those leading columns.
    head: Matrix<T>,
    /// `l2^-½` for the others.
    roots: Vec<f64>,
    /// Of `[M; I]`.
    qr: Qr<T>,
    rows: usize,
}

impl<T: Scalar> Dual<T> {
    /// Below this many unknowns the penalised triangle is cheap, whatever the shape.
    const LEAST_UNKNOWNS: usize = 128;

    /// The dual form and the solutions, if the problem is wide and all its later columns penalised.
    pub fn new(triangle: &Triangle<T>, l2: &[f64]) -> Result<Option<(Self, Matrix<T>)>> {
        let (r, n) = (triangle.r(), l2.len());
        let free = l2.iter().take_while(|&&penalty| penalty == 0.0).count();
        if n < Self::LEAST_UNKNOWNS.max(2 * r.nrows())
            || free > r.nrows()
            || l2[free..].contains(&0.0)
        {
            return Ok(None);
        }
        let roots: Vec<f64> = l2[free..].iter().map(|penalty| penalty.sqrt().recip()).collect();
        let rows = r.nrows() - free;
        let mut tile = Tile::new(roots.len() + rows, rows)?;
        let (mut top, mut bottom) = split_rows(tile.view_mut(), roots.len());
        for (j, &root) in roots.iter().enumerate() {
            r.col(free + j)[free..]
                .iter()
                .enumerate()
                .for_each(|(i, entry)| top[(j, i)] = entry.conjugate().scale(root));
        }
        bottom.fill_diagonal(T::ONE);
        let dual = Self { head: copy_of(r.rows(0, free))?, roots, qr: Qr::new(tile)?, rows };

        let z = triangle.z();
        let mut u = zeros(n - free + rows, z.ncols())?;
        copy_into(u.rows_mut(0, rows), z.rows_range(free..));
        solve_upper_adjoint(dual.qr.r()?.all(), u.rows_mut(0, rows))?;
        let y = dual.finish(copy_of(z.rows(0, free))?, u)?;
        Ok(Some((dual, y)))
    }

    /// Rotates `u` back, and solves for the leading unknowns with `lead` as their right-hand side.
    fn finish(&self, mut lead: Matrix<T>, mut u: Matrix<T>) -> Result<Matrix<T>> {
        let free = lead.nrows();
        self.qr.apply(u.all_mut(), Side::Plain)?;
        let mut y = tabulate(free + self.roots.len(), u.ncols(), |i, j| {
            i.checked_sub(free).map_or(T::ZERO, |i| u[(i, j)].scale(self.roots[i]))
        })?;
        subtract(lead.all_mut(), self.head.all(), y.all())?;
        solve_upper(self.head.columns(0, free), lead.all_mut())?;
        copy_into(y.rows_mut(0, free), lead.all());
        Ok(y)
    }

    /// `F c`, where `F` comes from the columns of Q that `[M; I]` does not span.
    pub fn expand(&self, c: Matrix<T>) -> Result<Matrix<T>> {
        let free = self.head.nrows();
        let mut u = zeros(self.roots.len() + self.rows, c.ncols())?;
        copy_into(u.rows_range_mut(self.rows..), c.rows_range(free..));
        self.finish(copy_of(c.rows(0, free))?, u)
    }

    /// `Fᴴ g`.
    pub fn contract(&self, mut g: Matrix<T>) -> Result<Matrix<T>> {
        let free = self.head.nrows();
        solve_upper_adjoint(self.head.columns(0, free), g.rows_mut(0, free))?;
        let taken = inner(self.head.columns_range(free..), g.rows(0, free))?;
        let mut u = tabulate(self.roots.len() + self.rows, g.ncols(), |i, j| {
            self.roots
                .get(i)
                .map_or(T::ZERO, |&root| (g[(free + i, j)] - taken[(i, j)]).scale(root))
        })?;
        self.qr.apply(u.all_mut(), Side::Adjoint)?;
        copy_into(g.rows_range_mut(free..), u.rows_range(self.rows..));
        Ok(g)
    }

    /// The norm of `[M; I]`, by which this form magnifies rounding errors.
    pub fn norm(&self) -> Result<f64> {
        let r = self.qr.r()?;
        norm_of(self.rows, |v| product(r.all(), v.all()), |v| inner(r.all(), v.all()))
    }

    /// The norms of the penalised columns, and the extremes with the columns divided by them.
    pub fn condition(&self, triangle: &Triangle<T>, l2: &[f64]) -> Result<(Vec<f64>, Extremes)> {
        let (r, n) = (triangle.r(), l2.len());
        let norms: Vec<f64> = (0..n).map(|j| norm(r.col(j)).hypot(l2[j].sqrt())).collect();
        let of_data = norm_of(
            n,
            |v| product(r, scale(v, |j| 1.0 / norms[j]).all()),
            |v| Ok(scale(inner(r, v.all())?, |j| 1.0 / norms[j])),
        )?;
        let of_inverse = norm_of(
            n,
            |v| Ok(scale(self.expand(v)?, |j| norms[j])),
            |v| self.contract(scale(v, |j| norms[j])),
        )?;
        Ok((norms, Extremes { largest: of_data.max(1.0), smallest: of_inverse.recip() }))
    }
}
