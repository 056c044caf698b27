//! A wide ridge problem in the space of its rows, which needs nothing of size `n x n`.
//!
//! With `M = (R l2^-½)ᴴ`, the solution is `l2^-½` times the top of the shortest `u` for which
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

/// A column joins the head if, for its penalty, it is this many times larger than the many.
const DOMINANT: f64 = 16.0;
/// Beyond this condition number the penalty is lost in the noise of dependent rows.
const CONDITION_LIMIT: f64 = 1.0 / (16.0 * NOISE_FLOOR);

pub struct Dual<T> {
    /// The columns of the head, and then the others.
    order: Vec<usize>,
    /// The head's rows of `R`, in that order.
    head: Matrix<T>,
    /// `l2^-½` for the others.
    roots: Vec<f64>,
    /// Of `[M; I]`.
    qr: Qr<T>,
    rows: usize,
}

impl<T: Scalar> Dual<T> {
    /// The dual form and the solutions, unless the problem is singular to working precision.
    pub fn new(triangle: &Triangle<T>, l2: &[f64]) -> Result<Option<(Self, Matrix<T>)>> {
        let ((m, n), k) = (triangle.r().shape(), triangle.targets());
        let strength =
            |j: usize| if l2[j] > 0.0 { triangle.squared_norm(j) / l2[j] } else { f64::INFINITY };
        let strengths: Vec<f64> = (0..n).map(strength).collect();
        let many = *strengths.clone().select_nth_unstable_by(m, |a, b| b.total_cmp(a)).1;
        let mut order: Vec<usize> = (0..n).collect();
        let in_head = |j: usize| l2[j] == 0.0 || strengths[j] > DOMINANT.powi(2) * many.max(1.0);
        order.sort_by_key(|&j| (!in_head(j), l2[j] > 0.0));
        let lead = order.partition_point(|&j| in_head(j));
        let free = order.partition_point(|&j| l2[j] == 0.0);
        if free > m {
            return Ok(None);
        }

        // The head's own penalties are more rows, below those of the data.
        let rows = m - free;
        let moved =
            (lead > free || order[..free].iter().zip(0..).any(|(&j, i)| i != j)).then(|| {
                let mut matrix = zeros(m + lead - free, n + k)?;
                for (to, from) in order.iter().copied().chain(n..n + k).enumerate() {
                    matrix.col_mut(to)[..m].copy_from_slice(triangle.data.col(from));
                }
                (free..lead)
                    .for_each(|j| matrix[(m + j - free, j)] = T::from_real(l2[order[j]].sqrt()));
                triangularize(matrix.all_mut(), lead).map(|()| matrix)
            });
        let moved = moved.transpose()?;
        let data = moved.as_ref().unwrap_or(&triangle.data);
        let head = upper_part(data.view((0, 0), (lead, n)))?;
        if !is_regular(&copy_of(head.columns(0, lead))?)? {
            return Ok(None);
        }

        let roots: Vec<f64> = order[lead..].iter().map(|&j| l2[j].sqrt().recip()).collect();
        let mut tile = Tile::new(roots.len() + rows, rows)?;
        let (mut top, mut bottom) = split_rows(tile.view_mut(), roots.len());
        for (j, &root) in roots.iter().enumerate() {
            let entries = data.col(lead + j)[lead..].iter().enumerate();
            entries.for_each(|(i, entry)| top[(j, i)] = entry.conjugate().scale(root));
        }
        bottom.fill_diagonal(T::ONE);
        let dual = Self { order, head, roots, qr: Qr::new(tile)?, rows };
        let (r, z) = (dual.qr.r()?, data.columns_range(n..));
        if !is_regular(&r)? {
            return Ok(None);
        }
        let mut u = zeros(n - lead + rows, k)?;
        copy_into(u.rows_mut(0, rows), z.rows_range(lead..));
        solve_upper_adjoint(r.all(), u.rows_mut(0, rows))?;
        let y = dual.finish(copy_of(z.rows(0, lead))?, u)?;
        Ok(Some((dual, y)))
    }

    /// Rotates `u` back, and solves for the head with `lead` as its right-hand side.
    fn finish(&self, mut lead: Matrix<T>, mut u: Matrix<T>) -> Result<Matrix<T>> {
        let free = lead.nrows();
        self.qr.apply(u.all_mut(), Apply::Q)?;
        let mut y = tabulate(self.order.len(), u.ncols(), |i, j| {
            i.checked_sub(free).map_or(T::ZERO, |i| u[(i, j)].scale(self.roots[i]))
        })?;
        subtract(lead.all_mut(), self.head.all(), y.all())?;
        solve_upper(self.head.columns(0, free), lead.all_mut())?;
        copy_into(y.rows_mut(0, free), lead.all());
        for target in 0..y.ncols() {
            let sorted = y.col(target).to_vec();
            self.order.iter().zip(sorted).for_each(|(&j, value)| y[(j, target)] = value);
        }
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
    pub fn contract(&self, g: Matrix<T>) -> Result<Matrix<T>> {
        let mut g = tabulate(g.nrows(), g.ncols(), |i, j| g[(self.order[i], j)])?;
        let free = self.head.nrows();
        solve_upper_adjoint(self.head.columns(0, free), g.rows_mut(0, free))?;
        let taken = inner(self.head.columns_range(free..), g.rows(0, free))?;
        let mut u = tabulate(self.roots.len() + self.rows, g.ncols(), |i, j| {
            self.roots
                .get(i)
                .map_or(T::ZERO, |&root| (g[(free + i, j)] - taken[(i, j)]).scale(root))
        })?;
        self.qr.apply(u.all_mut(), Apply::QAdjoint)?;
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
        let of_data = scaled_norm(r, &norms)?;
        let of_inverse = norm_of(
            n,
            |v| Ok(scale(self.expand(v)?, |j| norms[j])),
            |v| self.contract(scale(v, |j| norms[j])),
        )?;
        Ok((norms, Extremes { largest: of_data.max(1.0), smallest: of_inverse.recip() }))
    }
}

fn is_regular<T: Scalar>(r: &Matrix<T>) -> Result<bool> {
    let norms: Vec<f64> = (0..r.ncols()).map(|j| norm(r.col(j))).collect();
    Ok(extremes(r.all(), &norms)?.cond() < CONDITION_LIMIT)
}
