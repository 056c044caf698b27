//! The dual form of a wide ridge problem, in the space of its rows. It needs nothing of size
//! `n x n`.
//!
//! With `M = (R l2^-½)ᴴ`, the solution is `l2^-½` times the top of the minimum-norm `u` for which
//! `[M; I]ᴴ u = z`. This form cannot scale the columns. So those with no penalty, such as an
//! intercept, and the few that dwarf the rest, form a *head* that is eliminated first.

use crate::error::Result;
use crate::factor::dense::{inner, product, solve_upper, solve_upper_adjoint, subtract};
use crate::factor::estimate::{Extremes, extremes, norm_of, scale, scaled_norm};
use crate::factor::householder::{Apply, Qr, triangularize, upper_part};
use crate::factor::triangle::Triangle;
use crate::kernel::Tile;
use crate::matrix::{Columns, ColumnsMut, Matrix, copy_into, copy_of, split_rows, tabulate, zeros};
use crate::scalar::{NOISE_FLOOR, Scalar, norm};

/// The *strength* of a column is its norm over the root of its penalty. With `m` rows, a column
/// joins the head if its strength is this many times both 1 and the strength that ranks next after
/// the first `m`.
const DOMINANT_RATIO: f64 = 16.0;
/// Beyond this condition number the penalty is lost in the noise of dependent rows.
const DUAL_CONDITION_LIMIT: f64 = 1.0 / (16.0 * NOISE_FLOOR);

/// The factors of the dual form, which apply the matrix `F` of an [inverse](crate::solve::inverse).
pub struct Dual<T> {
    /// The columns of the head, and then the others.
    order: Vec<usize>,
    /// The head's rows of `R`, with the columns in `order`.
    head: Matrix<T>,
    /// The factors `l2^-½` of the columns outside the head.
    inverse_roots: Vec<f64>,
    /// The QR factorisation of `[M; I]`.
    qr: Qr<T>,
    /// The number of rows that are left once the head is eliminated, which is the order of `I`.
    rows: usize,
}

impl<T: Scalar> Dual<T> {
    /// Returns the dual form and the solutions, unless the problem is singular to working
    /// precision.
    pub fn new(triangle: &Triangle<T>, l2: &[f64]) -> Result<Option<(Self, Matrix<T>)>> {
        let (m, n) = triangle.r().shape();
        let k = triangle.targets();
        let squared_strength =
            |j: usize| if l2[j] > 0.0 { triangle.squared_norm(j) / l2[j] } else { f64::INFINITY };
        let squared_strengths: Vec<f64> = (0..n).map(squared_strength).collect();
        let (_, &mut typical, _) =
            squared_strengths.clone().select_nth_unstable_by(m, |a, b| b.total_cmp(a));
        let mut order: Vec<usize> = (0..n).collect();
        let in_head = |j: usize| {
            l2[j] == 0.0 || squared_strengths[j] > DOMINANT_RATIO.powi(2) * typical.max(1.0)
        };
        order.sort_by_key(|&j| (!in_head(j), l2[j] > 0.0));
        let head_size = order.partition_point(|&j| in_head(j));
        let unpenalised = order.partition_point(|&j| l2[j] == 0.0);
        if unpenalised > m {
            return Ok(None);
        }

        // The penalties of the head are more rows, below those of the data.
        let rows = m - unpenalised;
        let is_reordered = order[..unpenalised].iter().zip(0..).any(|(&j, i)| i != j);
        let mut refactored = None;
        if head_size > unpenalised || is_reordered {
            let mut matrix = zeros(m + head_size - unpenalised, n + k)?;
            for (to, from) in order.iter().copied().chain(n..n + k).enumerate() {
                matrix.col_mut(to)[..m].copy_from_slice(triangle.data.col(from));
            }
            for j in unpenalised..head_size {
                matrix[(m + j - unpenalised, j)] = T::from_real(l2[order[j]].sqrt());
            }
            triangularize(matrix.all_mut(), head_size)?;
            refactored = Some(matrix);
        }
        let data = refactored.as_ref().unwrap_or(&triangle.data);
        let head = upper_part(data.view((0, 0), (head_size, n)))?;
        if !is_regular(&copy_of(head.columns(0, head_size))?)? {
            return Ok(None);
        }

        let inverse_roots: Vec<f64> =
            order[head_size..].iter().map(|&j| l2[j].sqrt().recip()).collect();
        let mut tile = Tile::new(inverse_roots.len() + rows, rows)?;
        let (mut top, mut bottom) = split_rows(tile.view_mut(), inverse_roots.len());
        for (j, &root) in inverse_roots.iter().enumerate() {
            let entries = data.col(head_size + j)[head_size..].iter().enumerate();
            entries.for_each(|(i, entry)| top[(j, i)] = entry.conjugate().scale(root));
        }
        bottom.fill_diagonal(T::ONE);
        let dual = Self { order, head, inverse_roots, qr: Qr::new(tile)?, rows };
        let r = dual.qr.r()?;
        let z = data.columns_range(n..);
        if !is_regular(&r)? {
            return Ok(None);
        }
        let mut u = zeros(n - head_size + rows, k)?;
        copy_into(u.rows_mut(0, rows), z.rows_range(head_size..));
        solve_upper_adjoint(r.all(), u.rows_mut(0, rows))?;
        let y = dual.back_substitute(copy_of(z.rows(0, head_size))?, u)?;
        Ok(Some((dual, y)))
    }

    /// Multiplies `u` by the Q of `[M; I]`, which gives the unknowns outside the head. Then solves
    /// for the head, whose right-hand side is `head_side`, and returns all unknowns in their
    /// original order.
    fn back_substitute(&self, mut head_side: Matrix<T>, mut u: Matrix<T>) -> Result<Matrix<T>> {
        let head_size = head_side.nrows();
        self.qr.apply(u.all_mut(), Apply::Q)?;
        let mut y = tabulate(self.order.len(), u.ncols(), |i, j| {
            i.checked_sub(head_size).map_or(T::ZERO, |i| u[(i, j)].scale(self.inverse_roots[i]))
        })?;
        subtract(head_side.all_mut(), self.head.all(), y.all())?;
        solve_upper(self.head.columns(0, head_size), head_side.all_mut())?;
        copy_into(y.rows_mut(0, head_size), head_side.all());
        for target in 0..y.ncols() {
            let sorted = y.col(target).to_vec();
            self.order.iter().zip(sorted).for_each(|(&j, value)| y[(j, target)] = value);
        }
        Ok(y)
    }

    /// Computes `F c`, where `F` comes from the columns of Q that `[M; I]` does not span.
    pub fn expand(&self, c: Matrix<T>) -> Result<Matrix<T>> {
        let head_size = self.head.nrows();
        let mut u = zeros(self.inverse_roots.len() + self.rows, c.ncols())?;
        copy_into(u.rows_range_mut(self.rows..), c.rows_range(head_size..));
        self.back_substitute(copy_of(c.rows(0, head_size))?, u)
    }

    /// Computes `Fᴴ g`.
    pub fn contract(&self, g: Matrix<T>) -> Result<Matrix<T>> {
        let mut g = tabulate(g.nrows(), g.ncols(), |i, j| g[(self.order[i], j)])?;
        let head_size = self.head.nrows();
        solve_upper_adjoint(self.head.columns(0, head_size), g.rows_mut(0, head_size))?;
        let of_head = inner(self.head.columns_range(head_size..), g.rows(0, head_size))?;
        let mut u = tabulate(self.inverse_roots.len() + self.rows, g.ncols(), |i, j| {
            self.inverse_roots
                .get(i)
                .map_or(T::ZERO, |&root| (g[(head_size + i, j)] - of_head[(i, j)]).scale(root))
        })?;
        self.qr.apply(u.all_mut(), Apply::QAdjoint)?;
        copy_into(g.rows_range_mut(head_size..), u.rows_range(self.rows..));
        Ok(g)
    }

    /// Estimates the norm of `[M; I]`, by which the dual form magnifies rounding errors.
    pub fn norm(&self) -> Result<f64> {
        let r = self.qr.r()?;
        norm_of(self.rows, |v| product(r.all(), v.all()), |v| inner(r.all(), v.all()))
    }

    /// Returns the norms of the columns of `[R; √l2]`, and estimates of that matrix's extreme
    /// singular values with its columns divided by those norms.
    pub fn condition(&self, triangle: &Triangle<T>, l2: &[f64]) -> Result<(Vec<f64>, Extremes)> {
        let r = triangle.r();
        let n = l2.len();
        let norms: Vec<f64> = (0..n).map(|j| norm(r.col(j)).hypot(l2[j].sqrt())).collect();
        let of_data = scaled_norm(r, &norms)?;
        let of_inverse = norm_of(
            n,
            |v| Ok(scale(self.expand(v)?, |j| norms[j])),
            |v| self.contract(scale(v, |j| norms[j])),
        )?;
        Ok((norms, Extremes { largest: of_data.max(1.0), smallest: of_inverse.recip() }))
    }
}

/// Whether the triangle `r`, with columns of unit length, is within [`DUAL_CONDITION_LIMIT`].
fn is_regular<T: Scalar>(r: &Matrix<T>) -> Result<bool> {
    let norms: Vec<f64> = (0..r.ncols()).map(|j| norm(r.col(j))).collect();
    Ok(extremes(r.all(), &norms)?.cond() < DUAL_CONDITION_LIMIT)
}
