//! Blocked Householder QR, of a dense matrix or of a triangle with a tile of new rows below it.
//!
//! Narrow matrices are reduced panel by panel. Wider ones gather panels into a [`BlockReflector`],
//! whose application is two matrix products and is shared among threads by columns.
//!
//! The vectors of `w` reflectors are split into a *head*, their first `w` rows, and the *tails*
//! below. A matrix that they act on is split likewise into a *top* and a *body*.

use super::dense::product_work;
use crate::error::Result;
use crate::kernel::{PANEL, Panel, Tile, add_inner, add_inner_upper, subtract_product};
use crate::matrix::{
    Columns, ColumnsMut, Matrix, View, ViewMut, column_blocks, split_columns, split_rows, zeros,
};
use crate::scalar::Scalar;
use crate::{interrupt, parallel};

/// A block has this many reflectors: enough for the products to run near peak speed, and few enough
/// that the serial panels stay a small share of the work.
pub const REFLECTORS_PER_BLOCK: usize = 32;
/// Panels alone are as fast as blocks while all that they sweep stays in a 512 kB L2.
const MAX_UNBLOCKED_BYTES: usize = 400_000;
/// One task applies a block reflector to this many columns, which is a multiple of the register
/// blocks of both matrix products.
const REFLECTOR_TASK_COLUMNS: usize = 48;

/// The part of a matrix that is still to be reduced. If there is a `tile` of new rows, `matrix` is
/// upper triangular. Its rows below a panel are then zero in the panel's columns, and take no part.
struct TrailingMatrix<'a, T> {
    matrix: ViewMut<'a, T>,
    tile: Option<ViewMut<'a, T>>,
}

impl<'a, T: Scalar> TrailingMatrix<'a, T> {
    /// Splits off the first `columns` columns from the rest.
    #[inline(always)]
    fn split(&mut self, columns: usize) -> (TrailingMatrix<'_, T>, TrailingMatrix<'_, T>) {
        let (left, right) = split_columns(self.matrix.all_mut(), columns);
        let (left_tile, right_tile) =
            self.tile.as_mut().map(|tile| split_columns(tile.all_mut(), columns)).unzip();
        (
            TrailingMatrix { matrix: left, tile: left_tile },
            TrailingMatrix { matrix: right, tile: right_tile },
        )
    }

    /// Returns the first `rows` rows, and the rows below them that a panel of `rows` reflectors
    /// acts on.
    #[inline(always)]
    fn top_and_body(self, rows: usize) -> (ViewMut<'a, T>, ViewMut<'a, T>) {
        let (top, below) = split_rows(self.matrix, rows);
        (top, self.tile.unwrap_or(below))
    }

    /// Returns the trailing matrix that is left once `done` columns are reduced.
    #[inline(always)]
    fn trailing_block(self, done: usize) -> Self {
        let (_, right) = split_columns(self.matrix, done);
        let (_, matrix) = split_rows(right, done);
        Self { matrix, tile: self.tile.map(|tile| split_columns(tile, done).1) }
    }

    /// Reduces `count` columns, one panel at a time. For each panel it calls `keep` with the
    /// panel's first column, its width, its reflectors and their tails.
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
            self = self.trailing_block(width);
        }
    }

    /// Reduces `count` columns, and hands each block reflector to `keep`. It uses look-ahead: one
    /// thread factors the next block while the others are still applying the current one.
    fn reduce_by_blocks(
        mut self,
        count: usize,
        mut keep: impl FnMut(BlockReflector<T>),
    ) -> Result<()> {
        let mut next = None;
        if count > 0 {
            let (first_block, _) = self.split(REFLECTORS_PER_BLOCK.min(count));
            next = Some(BlockReflector::factor_trailing(first_block)?);
        }
        let mut remaining = count;
        while let Some(block) = next.take() {
            let width = block.t.ncols();
            remaining -= width;
            let (done, mut right) = self.split(width);
            let (_, tails) = done.top_and_body(width);
            let minus_t = block.minus_t(Apply::QAdjoint);
            let work = 2.0 * product_work::<T>(width + tails.nrows(), width, right.matrix.ncols());
            // The `near` columns make up the next block. The task that updates them also factors
            // them.
            let (near, far) = right.split(REFLECTORS_PER_BLOCK.min(remaining));
            let (top, body) = far.top_and_body(width);
            let far = column_blocks(top, REFLECTOR_TASK_COLUMNS)
                .zip(column_blocks(body, REFLECTOR_TASK_COLUMNS));
            let mut tasks = Vec::from_iter(far.map(|((_, top), (_, body))| (top, body, None)));
            let (top, below) = split_rows(near.matrix, width);
            let (body, corner) = match near.tile {
                Some(tile) => (tile, Some(below)),
                None => (below, None),
            };
            if remaining > 0 {
                tasks.insert(0, (top, body, Some((corner, &mut next))));
            }
            parallel::for_each(tasks.into_iter(), work, |(top, mut body, look_ahead)| {
                block.apply_serially(&minus_t, tails.all(), top, body.all_mut())?;
                let Some((corner, next)) = look_ahead else { return Ok(()) };
                let trailing = match corner {
                    Some(matrix) => TrailingMatrix { matrix, tile: Some(body) },
                    None => TrailingMatrix { matrix: body, tile: None },
                };
                BlockReflector::factor_trailing(trailing).map(|block| *next = Some(block))
            })?;
            keep(block);
            self = self.trailing_block(width);
        }
        Ok(())
    }

    /// Reduces `count` columns, by panels or by blocks, and discards the reflectors.
    #[inline]
    fn reduce(self, count: usize) -> Result<()> {
        let (rows, columns) = self.tile.as_ref().unwrap_or(&self.matrix).shape();
        if count <= REFLECTORS_PER_BLOCK / 2
            || rows * columns * size_of::<T>() <= MAX_UNBLOCKED_BYTES
        {
            self.reduce_by_panels(count, |_, _, _, _| ());
            return Ok(());
        }
        self.reduce_by_blocks(count, drop)
    }
}

/// Whether to multiply by `Q` or by `Qᴴ`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Apply {
    Q,
    QAdjoint,
}

/// A product of Householder reflectors in compact WY form, `Q = I - V T Vᴴ`. `V` is `head` on top
/// of the tails, which stay in the matrix that was factored. The columns of `V` are not normalised;
/// `T` makes up for that.
#[derive(Debug)]
pub struct BlockReflector<T> {
    /// The first rows of `V`, which form a lower triangular square.
    pub head: Matrix<T>,
    /// The upper triangular factor `T`.
    pub t: Matrix<T>,
    /// Whether `head` is diagonal, as it is when a triangle absorbs a tile.
    diagonal_head: bool,
}

impl<T: Scalar> BlockReflector<T> {
    /// Factors all columns of `matrix`, which is not wide. Its top square becomes R, with zeros
    /// below the diagonal, and the rows below that square become the tails.
    pub fn factor(matrix: ViewMut<'_, T>) -> Result<Self> {
        Self::factor_trailing(TrailingMatrix { matrix, tile: None })
    }

    fn factor_trailing(mut trailing: TrailingMatrix<'_, T>) -> Result<Self> {
        let width = trailing.matrix.ncols();
        let diagonal_head = trailing.tile.is_some();
        let mut head = zeros(width, width)?;
        let mut tau = vec![0.0; width];
        let (all_columns, _) = trailing.split(width);
        all_columns.reduce_by_panels(width, |first, count, panel, tails| {
            for j in 0..count {
                tau[first + j] = panel.tau[j];
                let (top, below) = head.col_mut(first + j)[first..].split_at_mut(count);
                top.copy_from_slice(&panel.head[j][..count]);
                if !diagonal_head {
                    below.copy_from_slice(&tails.col(j)[..below.len()]);
                }
            }
        });
        let (mut top, tails) = trailing.top_and_body(width);
        top.fill_lower_triangle(T::ZERO, 1);
        Self::of_reflectors(head, tails.all(), &tau, diagonal_head)
    }

    /// Builds `T` for the reflectors `I - tau[j] v vᴴ`, whose vectors `v` are the columns of `head`
    /// on top of `tails`.
    fn of_reflectors(
        head: Matrix<T>,
        tails: View<'_, T>,
        tau: &[f64],
        diagonal_head: bool,
    ) -> Result<Self> {
        let width = tau.len();
        let mut gram = zeros(width, width)?;
        add_inner_upper(gram.all_mut(), tails, tails, 0);
        if !diagonal_head {
            add_inner_upper(gram.all_mut(), head.all(), head.all(), 0);
        }
        let mut t = zeros(width, width)?;
        for j in 0..width {
            let (done, mut rest) = split_columns(t.all_mut(), j);
            subtract_product(rest.columns_mut(0, 1), done.all(), gram.view((0, j), (j, 1)));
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
        side: Apply,
    ) -> Result<()> {
        let width = self.t.ncols();
        let minus_t = self.minus_t(side);
        let work = 2.0 * product_work::<T>(width + body.nrows(), width, body.ncols());
        let tasks = column_blocks(top, REFLECTOR_TASK_COLUMNS)
            .zip(column_blocks(body, REFLECTOR_TASK_COLUMNS));
        parallel::for_each(tasks, work, |((_, top), (_, body))| {
            self.apply_serially(&minus_t, tails, top, body)
        })
    }

    /// Returns `-T` for a product with `Q`, or `-Tᴴ` for a product with `Qᴴ`.
    fn minus_t(&self, side: Apply) -> Matrix<T> {
        if side == Apply::Q { -&self.t } else { -self.t.adjoint() }
    }

    /// Multiplies `[top; body]` from the left by `I + V minus_t Vᴴ`, on the calling thread.
    fn apply_serially(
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
    TrailingMatrix { matrix, tile: None }.reduce(count)
}

/// Updates the upper-trapezoidal `triangle` to the R factor of `[triangle; tile]`. The columns of
/// `tile` beyond the triangle's square are left holding their residuals, and the others hold
/// scratch.
pub fn absorb<'a, T: Scalar>(triangle: ViewMut<'a, T>, tile: ViewMut<'a, T>) -> Result<()> {
    assert!(triangle.nrows() <= triangle.ncols() && triangle.ncols() == tile.ncols());
    let count = triangle.nrows();
    TrailingMatrix { matrix: triangle, tile: Some(tile) }.reduce(count)
}

/// A QR factorisation that keeps its reflectors. Column norms must be zero or within 1e±75.
#[derive(Debug)]
pub struct Qr<T> {
    factors: Tile<T>,
    blocks: Vec<BlockReflector<T>>,
}

impl<T: Scalar> Qr<T> {
    /// Computes the QR factorisation of the matrix in `factors`, in place.
    pub fn new(mut factors: Tile<T>) -> Result<Self> {
        let matrix = factors.view_mut();
        let count = matrix.nrows().min(matrix.ncols());
        let mut blocks = Vec::new();
        TrailingMatrix { matrix, tile: None }
            .reduce_by_blocks(count, |block| blocks.push(block))?;
        Ok(Self { factors, blocks })
    }

    /// Builds `Q` from reflectors that were computed elsewhere, whose vectors are in the lower
    /// triangle of `factors`. The result has no meaningful `R`.
    pub fn of_reflectors(factors: Tile<T>, taus: &[f64]) -> Result<Self> {
        let block = |(index, taus): (usize, &[f64])| {
            let vectors = factors.view();
            let first = index * REFLECTORS_PER_BLOCK;
            let width = taus.len();
            let head = vectors.view((first, first), (width, width)).lower_triangle();
            BlockReflector::of_reflectors(
                head,
                vectors.view_range(first + width.., first..first + width),
                taus,
                false,
            )
        };
        Ok(Self {
            blocks: taus
                .chunks(REFLECTORS_PER_BLOCK)
                .enumerate()
                .map(block)
                .collect::<Result<_>>()?,
            factors,
        })
    }

    /// Returns the upper-trapezoidal factor `R`, with as many rows as there are reflectors.
    pub fn r(&self) -> Result<Matrix<T>> {
        let factors = self.factors.view();
        upper_part(factors.rows(0, factors.nrows().min(factors.ncols())))
    }

    /// Multiplies `matrix` from the left by the square `Q` or by `Qᴴ`.
    pub fn apply(&self, matrix: ViewMut<'_, T>, side: Apply) -> Result<()> {
        let count = self.blocks.len();
        let (rows, columns) = matrix.shape();
        let order =
            (0..count).map(|step| if side == Apply::QAdjoint { step } else { count - 1 - step });
        let minus_ts = Vec::from_iter(order.map(|index| (index, self.blocks[index].minus_t(side))));
        let factors = self.factors.view();
        let work = 2.0 * product_work::<T>(rows, count * REFLECTORS_PER_BLOCK, columns);
        // Each task takes its columns through all the blocks, while they stay in cache.
        parallel::for_each(column_blocks(matrix, REFLECTOR_TASK_COLUMNS), work, |(_, mut part)| {
            for (index, minus_t) in &minus_ts {
                let first = index * REFLECTORS_PER_BLOCK;
                let end = first + minus_t.ncols();
                let (top, body) = split_rows(part.rows_range_mut(first..), end - first);
                self.blocks[*index].apply_serially(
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

    /// Forms the columns `range` of the square `Q`.
    pub fn q_columns(&self, range: std::ops::Range<usize>) -> Result<Matrix<T>> {
        let rows = self.factors.view().nrows();
        let mut q = zeros(rows, range.len())?;
        q.rows_range_mut(range.start..).fill_diagonal(T::ONE);
        for index in (0..self.blocks.len()).rev() {
            // The unit vectors before a block are still zero in its rows, so it leaves them
            // unchanged.
            let untouched =
                (index * REFLECTORS_PER_BLOCK).saturating_sub(range.start).min(range.len());
            self.apply_block(index, q.columns_range_mut(untouched..))?;
        }
        Ok(q)
    }

    /// Multiplies `matrix` from the left by block reflector number `index`.
    fn apply_block(&self, index: usize, matrix: ViewMut<'_, T>) -> Result<()> {
        let block = &self.blocks[index];
        let first = index * REFLECTORS_PER_BLOCK;
        let factors = self.factors.view();
        let end = first + block.t.ncols();
        let (_, affected) = split_rows(matrix, first);
        let (top, body) = split_rows(affected, end - first);
        block.apply(factors.view_range(end.., first..end), top, body, Apply::Q)
    }
}

/// Returns a copy of `source` with zeros below the diagonal.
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
                let q = qr.q_columns(0..m).unwrap();
                let r = qr.r().unwrap();
                assert!((q.adjoint() * &q - Matrix::identity(m, m)).norm() < 1e-13);
                assert!((q.columns(0, m.min(n)) * &r - &a).norm() < 1e-14 * a.norm());
                assert!(
                    (qr.q_columns(m / 2..m).unwrap() - q.columns_range(m / 2..)).norm() < 1e-14
                );
                let mut rotated = a.clone();
                qr.apply(rotated.all_mut(), Apply::QAdjoint).unwrap();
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
