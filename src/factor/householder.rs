//! Blocked Householder QR, of a dense matrix or of a triangle with a tile of new rows below it.
//!
//! Narrow matrices are reduced panel by panel. Wider ones gather panels into a [`Block`], whose
//! application is two matrix products and is shared among threads by columns.

use super::dense::product_work;
use crate::error::Result;
use crate::kernel::{PANEL, Panel, Tile, add_inner, add_inner_upper, subtract_product};
use crate::matrix::{
    Columns, ColumnsMut, Matrix, View, ViewMut, column_blocks, split_columns, split_rows, zeros,
};
use crate::scalar::Scalar;
use crate::{interrupt, parallel};

/// Reflectors in a block: enough for the products to run near peak, few enough that the serial
/// panels stay a small share.
pub const BLOCK: usize = 32;
/// Panels alone are as fast as blocks while all that they sweep stays in a 512 kB L2.
const CACHED_BYTES: usize = 400_000;
/// Columns in one task of a block's application; a multiple of both products' register blocks.
const TASK_COLUMNS: usize = 48;

/// The rows still to be reduced. With a tile, `matrix` is upper triangular and its rows below a
/// panel, being zero there, take no part.
struct Unreduced<'a, T> {
    matrix: ViewMut<'a, T>,
    tile: Option<ViewMut<'a, T>>,
}

impl<'a, T: Scalar> Unreduced<'a, T> {
    /// The first `columns` columns, and the rest.
    #[inline(always)]
    fn split(&mut self, columns: usize) -> (Unreduced<'_, T>, Unreduced<'_, T>) {
        let (left, right) = split_columns(self.matrix.all_mut(), columns);
        let (left_tile, right_tile) =
            self.tile.as_mut().map(|tile| split_columns(tile.all_mut(), columns)).unzip();
        (Unreduced { matrix: left, tile: left_tile }, Unreduced { matrix: right, tile: right_tile })
    }

    /// The first `rows` rows, and those below them that `rows` reflectors touch.
    #[inline(always)]
    fn top_and_body(self, rows: usize) -> (ViewMut<'a, T>, ViewMut<'a, T>) {
        let (top, below) = split_rows(self.matrix, rows);
        (top, self.tile.unwrap_or(below))
    }

    /// What is left once `done` columns are reduced.
    #[inline(always)]
    fn after(self, done: usize) -> Self {
        let matrix = split_rows(split_columns(self.matrix, done).1, done).1;
        Self { matrix, tile: self.tile.map(|tile| split_columns(tile, done).1) }
    }

    /// Reduces `count` columns, and shows each panel to `keep` with its first column and width.
    #[inline]
    fn reduce_by_panels(
        mut self,
        count: usize,
        mut keep: impl FnMut(usize, usize, &Panel<T>, View<'_, T>),
    ) {
        for first in (0..count).step_by(PANEL) {
            let width = PANEL.min(count - first);
            let (left, right) = self.split(width);
            let (top, mut tails) = left.top_and_body(width);
            let panel = Panel::factor(top, tails.all_mut());
            if right.matrix.ncols() > 0 {
                let (top, body) = right.top_and_body(width);
                panel.apply(tails.all(), top, body);
            }
            keep(first, width, &panel, tails.all());
            self = self.after(width);
        }
    }

    /// Reduces `count` columns, and hands each block to `keep`. The next block is factored by one
    /// thread while the others are still applying this one.
    fn reduce_by_blocks(mut self, count: usize, mut keep: impl FnMut(Block<T>)) -> Result<()> {
        let mut next =
            (count > 0).then(|| Block::from_stack(self.split(BLOCK.min(count)).0)).transpose()?;
        let mut left = count;
        while let Some(block) = next.take() {
            let width = block.t.ncols();
            left -= width;
            let (done, mut right) = self.split(width);
            let (tails, minus_t) = (done.top_and_body(width).1, block.minus_t(Side::Adjoint));
            let work = 2.0 * product_work::<T>(width + tails.nrows(), width, right.matrix.ncols());
            let (near, far) = right.split(BLOCK.min(left));
            let (top, body) = far.top_and_body(width);
            let far = column_blocks(top, TASK_COLUMNS).zip(column_blocks(body, TASK_COLUMNS));
            let mut tasks = Vec::from_iter(far.map(|((_, top), (_, body))| (top, body, None)));
            let (top, below) = split_rows(near.matrix, width);
            let (body, corner) = match near.tile {
                Some(tile) => (tile, Some(below)),
                None => (below, None),
            };
            if left > 0 {
                tasks.insert(0, (top, body, Some((corner, &mut next))));
            }
            parallel::for_each(tasks.into_iter(), work, |(top, mut body, ahead)| {
                block.apply_here(&minus_t, tails.all(), top, body.all_mut())?;
                let Some((corner, next)) = ahead else { return Ok(()) };
                let stack = match corner {
                    Some(matrix) => Unreduced { matrix, tile: Some(body) },
                    None => Unreduced { matrix: body, tile: None },
                };
                Block::from_stack(stack).map(|block| *next = Some(block))
            })?;
            keep(block);
            self = self.after(width);
        }
        Ok(())
    }

    #[inline]
    fn reduce(self, count: usize) -> Result<()> {
        let (rows, columns) = self.tile.as_ref().unwrap_or(&self.matrix).shape();
        if count <= BLOCK / 2 || rows * columns * size_of::<T>() <= CACHED_BYTES {
            self.reduce_by_panels(count, |_, _, _, _| ());
            return Ok(());
        }
        self.reduce_by_blocks(count, drop)
    }
}

/// Whether to multiply by `Q` or by `Qᴴ`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Side {
    Plain,
    Adjoint,
}

/// A product of reflectors, `Q = I - V T Vᴴ`. `V` is `head` over the tails, which stay in the
/// matrix that was factored. Its columns are not normalised; `T` makes up for that.
#[derive(Debug)]
pub struct Block<T> {
    /// The first rows of `V`: square and lower triangular.
    pub head: Matrix<T>,
    /// Upper triangular.
    pub t: Matrix<T>,
    /// `head` is diagonal, as it is when a triangle absorbs a tile.
    diagonal_head: bool,
}

impl<T: Scalar> Block<T> {
    /// Factors all columns of `matrix`, which is not wide. Its top square becomes R, with zeros
    /// below the diagonal, and the rows below that square become the tails.
    pub fn factor(matrix: ViewMut<'_, T>) -> Result<Self> {
        Self::from_stack(Unreduced { matrix, tile: None })
    }

    fn from_stack(mut stack: Unreduced<'_, T>) -> Result<Self> {
        let width = stack.matrix.ncols();
        let diagonal_head = stack.tile.is_some();
        let (mut head, mut tau) = (zeros(width, width)?, vec![0.0; width]);
        stack.split(width).0.reduce_by_panels(width, |first, count, panel, tails| {
            for j in 0..count {
                tau[first + j] = panel.tau[j];
                let (top, below) = head.col_mut(first + j)[first..].split_at_mut(count);
                top.copy_from_slice(&panel.head[j][..count]);
                if !diagonal_head {
                    below.copy_from_slice(&tails.col(j)[..below.len()]);
                }
            }
        });
        let (mut top, tails) = stack.top_and_body(width);
        top.fill_lower_triangle(T::ZERO, 1);
        Self::of_reflectors(head, tails.all(), &tau, diagonal_head)
    }

    fn of_reflectors(
        head: Matrix<T>,
        tails: View<'_, T>,
        tau: &[f64],
        diagonal_head: bool,
    ) -> Result<Self> {
        let width = tau.len();
        let mut overlap = zeros(width, width)?;
        add_inner_upper(overlap.all_mut(), tails, tails, 0);
        if !diagonal_head {
            add_inner_upper(overlap.all_mut(), head.all(), head.all(), 0);
        }
        let mut t = zeros(width, width)?;
        for j in 0..width {
            let (done, mut rest) = split_columns(t.all_mut(), j);
            subtract_product(rest.columns_mut(0, 1), done.all(), overlap.view((0, j), (j, 1)));
            rest.columns_mut(0, 1).scale_mut(tau[j]);
            rest[(j, 0)] = T::from_real(tau[j]);
        }
        Ok(Self { head, t, diagonal_head })
    }

    /// Multiplies `[top; body]` from the left by `Q` or `Qᴴ`.
    pub fn apply(
        &self,
        tails: View<'_, T>,
        top: ViewMut<'_, T>,
        body: ViewMut<'_, T>,
        side: Side,
    ) -> Result<()> {
        let (width, minus_t) = (self.t.ncols(), self.minus_t(side));
        let work = 2.0 * product_work::<T>(width + body.nrows(), width, body.ncols());
        let tasks = column_blocks(top, TASK_COLUMNS).zip(column_blocks(body, TASK_COLUMNS));
        parallel::for_each(tasks, work, |((_, top), (_, body))| {
            self.apply_here(&minus_t, tails, top, body)
        })
    }

    fn minus_t(&self, side: Side) -> Matrix<T> {
        if side == Side::Plain { -&self.t } else { -self.t.adjoint() }
    }

    /// As [`Block::apply`], on this thread.
    fn apply_here(
        &self,
        minus_t: &Matrix<T>,
        tails: View<'_, T>,
        mut top: ViewMut<'_, T>,
        mut body: ViewMut<'_, T>,
    ) -> Result<()> {
        let width = self.t.ncols();
        let columns = top.ncols();
        let mut scratch = Tile::new(width, 2 * columns)?;
        let (mut products, mut weights) = split_columns(scratch.view_mut(), columns);
        let diagonal = self.head.diagonal();
        if self.diagonal_head {
            for j in 0..columns {
                for ((out, head), entry) in
                    products.col_mut(j).iter_mut().zip(diagonal.as_slice()).zip(top.col(j))
                {
                    *out = head.conjugate() * *entry;
                }
            }
        } else {
            add_inner(products.all_mut(), self.head.all(), top.all());
        }
        add_inner(products.all_mut(), tails, body.all());
        subtract_product(weights.all_mut(), minus_t.all(), products.all());
        subtract_product(body.all_mut(), tails, weights.all());
        if self.diagonal_head {
            for j in 0..columns {
                for ((entry, head), weight) in
                    top.col_mut(j).iter_mut().zip(diagonal.as_slice()).zip(weights.col(j))
                {
                    *entry -= *head * *weight;
                }
            }
        } else {
            subtract_product(top.all_mut(), self.head.all(), weights.all());
        }
        Ok(())
    }
}

/// Makes the first `count` columns of `matrix` upper triangular and applies the same reflectors to
/// the others. Below the diagonal, those first columns are left holding scratch.
pub fn triangularize<T: Scalar>(matrix: ViewMut<'_, T>, count: usize) -> Result<()> {
    assert!(count <= matrix.nrows().min(matrix.ncols()));
    Unreduced { matrix, tile: None }.reduce(count)
}

/// Updates the upper-trapezoidal `triangle` to the R of `[triangle; tile]`. The columns of `tile`
/// beyond the triangle's square are left holding their residuals, and the others scratch.
pub fn absorb<'a, T: Scalar>(triangle: ViewMut<'a, T>, tile: ViewMut<'a, T>) -> Result<()> {
    assert!(triangle.nrows() <= triangle.ncols() && triangle.ncols() == tile.ncols());
    let count = triangle.nrows();
    Unreduced { matrix: triangle, tile: Some(tile) }.reduce(count)
}

/// A QR factorisation that keeps its reflectors. Column norms must be zero or within 1e±75.
#[derive(Debug)]
pub struct Qr<T> {
    factors: Tile<T>,
    blocks: Vec<Block<T>>,
}

impl<T: Scalar> Qr<T> {
    pub fn new(mut factors: Tile<T>) -> Result<Self> {
        let matrix = factors.view_mut();
        let count = matrix.nrows().min(matrix.ncols());
        let mut blocks = Vec::new();
        Unreduced { matrix, tile: None }.reduce_by_blocks(count, |block| blocks.push(block))?;
        Ok(Self { factors, blocks })
    }

    /// The product of reflectors that were found elsewhere. It has no `R`.
    pub fn of_reflectors(factors: Tile<T>, taus: &[f64]) -> Result<Self> {
        let block = |(index, taus): (usize, &[f64])| {
            let (vectors, first, width) = (factors.view(), index * BLOCK, taus.len());
            let head = vectors.view((first, first), (width, width)).lower_triangle();
            Block::of_reflectors(
                head,
                vectors.view_range(first + width.., first..first + width),
                taus,
                false,
            )
        };
        Ok(Self {
            blocks: taus.chunks(BLOCK).enumerate().map(block).collect::<Result<_>>()?,
            factors,
        })
    }

    /// The upper-trapezoidal factor, with as many rows as there are reflectors.
    pub fn r(&self) -> Result<Matrix<T>> {
        let factors = self.factors.view();
        upper_part(factors.rows(0, factors.nrows().min(factors.ncols())))
    }

    /// Multiplies `matrix` from the left by the square `Q` or by `Qᴴ`.
    pub fn apply(&self, matrix: ViewMut<'_, T>, side: Side) -> Result<()> {
        let (count, (rows, columns)) = (self.blocks.len(), matrix.shape());
        let order =
            (0..count).map(|step| if side == Side::Adjoint { step } else { count - 1 - step });
        let minus_ts = Vec::from_iter(order.map(|index| (index, self.blocks[index].minus_t(side))));
        // Each task takes its columns through all the blocks, while they stay in cache.
        let (factors, work) =
            (self.factors.view(), 2.0 * product_work::<T>(rows, count * BLOCK, columns));
        parallel::for_each(column_blocks(matrix, TASK_COLUMNS), work, |(_, mut part)| {
            for (index, minus_t) in &minus_ts {
                let (first, end) = (index * BLOCK, index * BLOCK + minus_t.ncols());
                let (top, body) = split_rows(part.rows_range_mut(first..), end - first);
                self.blocks[*index].apply_here(
                    minus_t,
                    factors.view_range(end.., first..end),
                    top,
                    body,
                )?;
                interrupt::poll()?;
            }
            Ok(())
        })
    }

    /// The columns `range` of the square `Q`.
    pub fn q_columns(&self, range: std::ops::Range<usize>) -> Result<Matrix<T>> {
        let rows = self.factors.view().nrows();
        let mut q = zeros(rows, range.len())?;
        q.rows_range_mut(range.start..).fill_diagonal(T::ONE);
        for index in (0..self.blocks.len()).rev() {
            // Unit vectors before a block are still zero in its rows.
            let untouched = (index * BLOCK).saturating_sub(range.start).min(range.len());
            self.apply_block(index, q.columns_range_mut(untouched..))?;
        }
        Ok(q)
    }

    fn apply_block(&self, index: usize, matrix: ViewMut<'_, T>) -> Result<()> {
        let (block, first, factors) = (&self.blocks[index], index * BLOCK, self.factors.view());
        let end = first + block.t.ncols();
        let (top, body) = split_rows(split_rows(matrix, first).1, end - first);
        block.apply(factors.view_range(end.., first..end), top, body, Side::Plain)
    }
}

/// A copy with zeros below the diagonal.
pub fn upper_part<T: Scalar>(source: View<'_, T>) -> Result<Matrix<T>> {
    let (rows, columns) = source.shape();
    let mut result = zeros(rows, columns)?;
    for j in 0..columns {
        let length = rows.min(j + 1);
        result.col_mut(j)[..length].copy_from_slice(&source.col(j)[..length]);
    }
    Ok(result)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kernel::on_every_level;
    use crate::scalar::Complex64;
    use crate::testing::Random;

    fn q_times_r_is_the_matrix<T: Scalar>() {
        let mut random = Random::new(3);
        for (m, n) in [(1, 1), (2, 5), (5, 3), (9, 9), (41, 7), (70, 37), (45, 80)] {
            for a in [random.matrix::<T>(m, n), Matrix::from_element(m, n, T::ONE)] {
                let qr = Qr::new(Tile::copy_of(a.all()).unwrap()).unwrap();
                let (q, r) = (qr.q_columns(0..m).unwrap(), qr.r().unwrap());
                assert!((q.adjoint() * &q - Matrix::identity(m, m)).norm() < 1e-13);
                assert!((q.columns(0, m.min(n)) * &r - &a).norm() < 1e-14 * a.norm());
                assert!(
                    (qr.q_columns(m / 2..m).unwrap() - q.columns_range(m / 2..)).norm() < 1e-14
                );
                let mut rotated = a.clone();
                qr.apply(rotated.all_mut(), Side::Adjoint).unwrap();
                assert!((rotated.rows(0, m.min(n)) - r).norm() < 1e-14 * a.norm());
            }
        }
    }

    fn absorbing_keeps_the_gram_matrix<T: Scalar>() {
        let mut random = Random::new(4);
        for (m, n, k) in [(1, 1, 0), (3, 6, 1), (19, 5, 4), (64, 11, 2), (700, 75, 3)] {
            let a = random.matrix::<T>(2 * m, n + k);
            let mut r = Matrix::zeros(n, n + k);
            for start in [0, m] {
                absorb(r.all_mut(), a.rows(start, m).into_owned().all_mut()).unwrap();
            }
            let expected = a.columns(0, n).adjoint() * &a;
            assert!((r.columns(0, n).adjoint() * &r - &expected).norm() < 1e-14 * expected.norm());
            assert_eq!(r, upper_part(r.all()).unwrap());
        }
    }

    #[test]
    fn dense_factors_rebuild_the_matrix() {
        on_every_level(q_times_r_is_the_matrix::<f64>);
        on_every_level(q_times_r_is_the_matrix::<Complex64>);
    }

    #[test]
    fn absorbed_tiles_keep_the_gram_matrix() {
        on_every_level(absorbing_keeps_the_gram_matrix::<f64>);
        on_every_level(absorbing_keeps_the_gram_matrix::<Complex64>);
    }
}
