//! Products, triangular solves and Cholesky on matrices that are held whole, shared among threads.

use crate::error::Result;
use crate::kernel::{LANES, Tile, add_inner, add_inner_upper, subtract_product, vectorized};
use crate::matrix::{
    Columns, ColumnsMut, Matrix, View, ViewMut, column_blocks, copy_into, copy_of, row_blocks,
    split_columns, split_rows,
};
use crate::parallel;
use crate::scalar::{Scalar, sum_of_squares};

/// A task that is cut by columns takes this many, which is a multiple of the register blocks of
/// both matrix products.
const DENSE_TASK_COLUMNS: usize = 96;
/// A task that is cut by rows takes this many, which is a multiple of every strip height of the
/// kernels.
pub const DENSE_TASK_ROWS: usize = 384;
/// Triangles up to this order are solved by plain substitution.
const MAX_UNBLOCKED_ORDER: usize = 16;
/// Blocked Cholesky eliminates at most this many rows at a time. It is the inner dimension of the
/// products that do the work.
const CHOLESKY_BLOCK_ROWS: usize = 256;
/// A packed strip has this many rows, the fewest that make whole register blocks on every
/// instruction set.
const PACKED_STRIP_ROWS: usize = 24;

/// Returns the number of floating-point operations in the product of a `p × q` and a `q × r`
/// matrix.
#[inline]
pub fn product_work<T: Scalar>(p: usize, q: usize, r: usize) -> f64 {
    (2 * T::PARTS * T::PARTS) as f64 * p as f64 * q as f64 * r as f64
}

/// Computes `c -= a w`.
pub fn subtract<T: Scalar>(c: ViewMut<'_, T>, a: View<'_, T>, w: View<'_, T>) -> Result<()> {
    let work = product_work::<T>(a.nrows(), a.ncols(), w.ncols());
    if c.nrows() > 4 * c.ncols() {
        parallel::for_each(row_blocks(c, DENSE_TASK_ROWS), work, |(first, c)| {
            let a = a.rows(first, c.nrows());
            subtract_product(c, a, w);
            Ok(())
        })
    } else {
        parallel::for_each(column_blocks(c, DENSE_TASK_COLUMNS), work, |(first, c)| {
            let w = w.columns(first, c.ncols());
            subtract_product(c, a, w);
            Ok(())
        })
    }
}

/// Returns the product `a w`.
pub fn product<T: Scalar>(a: View<'_, T>, w: View<'_, T>) -> Result<Matrix<T>> {
    let mut result = parallel::zeros(a.nrows(), w.ncols())?;
    subtract(result.all_mut(), a, (-copy_of(w)?).all())?;
    Ok(result)
}

/// Returns the product `aᴴ b`.
pub fn inner<T: Scalar>(a: View<'_, T>, b: View<'_, T>) -> Result<Matrix<T>> {
    let mut result = parallel::zeros(a.ncols(), b.ncols())?;
    let work = product_work::<T>(a.nrows(), a.ncols(), b.ncols());
    if a.ncols() > 4 * b.ncols().max(DENSE_TASK_COLUMNS) {
        // With few columns in `b`, reading `a` costs more than the arithmetic.
        let work = work.max(product_work::<T>(a.nrows(), a.ncols(), 4));
        parallel::for_each(row_blocks(result.all_mut(), DENSE_TASK_ROWS), work, |(first, c)| {
            let a = a.columns(first, c.nrows());
            add_inner(c, a, b);
            Ok(())
        })?;
        return Ok(result);
    }
    parallel::for_each(column_blocks(result.all_mut(), DENSE_TASK_COLUMNS), work, |(first, c)| {
        let b = b.columns(first, c.ncols());
        add_inner(c, a, b);
        Ok(())
    })?;
    Ok(result)
}

/// Computes `c += aᴴ b` on and above the diagonal. Entries below the diagonal get meaningless
/// values.
pub fn add_upper<T: Scalar>(c: ViewMut<'_, T>, a: View<'_, T>, b: View<'_, T>) -> Result<()> {
    let work = product_work::<T>(a.nrows(), a.ncols(), b.ncols()) / 2.0;
    parallel::for_each(column_blocks(c, DENSE_TASK_COLUMNS), work, |(first, c)| {
        let b = b.columns(first, c.ncols());
        add_inner_upper(c, a, b, first);
        Ok(())
    })
}

/// The right-hand sides in one task of a triangular solve. A few hundred still make several tasks.
#[inline]
fn columns_per_solve(columns: usize) -> usize {
    if columns < 8 * DENSE_TASK_COLUMNS { DENSE_TASK_COLUMNS / 2 } else { DENSE_TASK_COLUMNS }
}

/// Overwrites `b` with `r⁻¹ b`, by back substitution. Only the upper triangle of `r` is read.
#[inline]
pub fn solve_upper<T: Scalar>(r: View<'_, T>, b: ViewMut<'_, T>) -> Result<()> {
    let work = product_work::<T>(r.nrows(), r.nrows(), b.ncols()) / 2.0;
    let task_columns = columns_per_solve(b.ncols());
    parallel::for_each(column_blocks(b, task_columns), work, |(_, b)| {
        substitute_back(r, b);
        Ok(())
    })
}

/// Overwrites the `identity` with `r⁻¹`, in a third of the work of a general solve.
pub fn invert_upper<T: Scalar>(r: View<'_, T>, identity: ViewMut<'_, T>) -> Result<()> {
    let work = product_work::<T>(r.nrows(), r.nrows(), r.nrows()) / 6.0;
    // The tallest blocks go first, so that the threads finish together.
    let blocks: Vec<_> = column_blocks(identity, DENSE_TASK_COLUMNS / 2).collect();
    parallel::for_each(blocks.into_iter().rev(), work, |(first, mut block)| {
        let order = first + block.ncols();
        substitute_back(r.view((0, 0), (order, order)), block.rows_mut(0, order));
        Ok(())
    })
}

/// Overwrites `b` with `r⁻ᴴ b`, by forward substitution. Only the upper triangle of `r` is read.
#[inline]
pub fn solve_upper_adjoint<T: Scalar>(r: View<'_, T>, b: ViewMut<'_, T>) -> Result<()> {
    let work = product_work::<T>(r.nrows(), r.nrows(), b.ncols()) / 2.0;
    let task_columns = columns_per_solve(b.ncols());
    parallel::for_each(column_blocks(b, task_columns), work, |(_, b)| substitute_forward(r, b))
}

/// Overwrites `b` with `(rᴴ r)⁻¹ b`, which solves the normal equations. Only the upper triangle of
/// `r` is read.
#[inline]
pub fn solve_normal<T: Scalar>(r: View<'_, T>, mut b: ViewMut<'_, T>) -> Result<()> {
    if b.ncols() < DENSE_TASK_COLUMNS.max(r.ncols() / 4) || r.ncols() <= MAX_UNBLOCKED_ORDER {
        solve_upper_adjoint(r, b.all_mut())?;
        return solve_upper(r, b);
    }
    // Many columns repay copies whose vectors do not cross cache lines.
    let work = product_work::<T>(r.nrows(), r.nrows(), b.ncols());
    let r = Tile::copy_of(r)?;
    let task_columns = columns_per_solve(b.ncols());
    parallel::for_each(column_blocks(b, task_columns), work, |(_, b)| {
        let mut aligned = Tile::copy_of(b.all())?;
        substitute_forward(r.view(), aligned.view_mut())?;
        substitute_back(r.view(), aligned.view_mut());
        copy_into(b, aligned.view());
        Ok(())
    })
}

/// Returns `a / b`, without the overflow that squaring a complex `b` would risk.
#[inline(always)]
fn divide<T: Scalar>(a: T, b: T) -> T {
    if !T::COMPLEX {
        return a / b;
    }
    let size = b.norm1();
    a.unscale(size) / b.unscale(size)
}

/// Returns an index near the middle of a triangle, chosen so that both halves start on a whole SIMD
/// vector.
fn halfway(order: usize) -> usize {
    (order / 2).next_multiple_of(MAX_UNBLOCKED_ORDER / 2)
}

/// Calls `substitute` on the rows of [`LANES`] columns of `b` at a time, so that it works on whole
/// vectors. Returns the few columns that are left.
#[inline(always)]
fn substitute_in_lanes<T: Scalar>(
    b: ViewMut<'_, T>,
    substitute: impl Fn(&mut [[T; LANES]; MAX_UNBLOCKED_ORDER]),
) -> ViewMut<'_, T> {
    let count = b.ncols() / LANES * LANES;
    if count == 0 {
        return b;
    }
    let (mut whole, rest) = split_columns(b, count);
    vectorized(
        #[inline(always)]
        || {
            let mut rows = [[T::ZERO; LANES]; MAX_UNBLOCKED_ORDER];
            for first in (0..count).step_by(LANES) {
                for lane in 0..LANES {
                    let pairs = rows.iter_mut().zip(whole.col(first + lane));
                    pairs.for_each(|(row, &entry)| row[lane] = entry);
                }
                substitute(&mut rows);
                for lane in 0..LANES {
                    let pairs = whole.col_mut(first + lane).iter_mut().zip(&rows);
                    pairs.for_each(|(entry, row)| *entry = row[lane]);
                }
            }
        },
    );
    rest
}

/// Overwrites `b` with `r⁻¹ b` on the calling thread. A large triangle is halved recursively, so
/// that most of the work is in matrix products.
fn substitute_back<T: Scalar>(r: View<'_, T>, b: ViewMut<'_, T>) {
    let n = r.ncols();
    if n <= MAX_UNBLOCKED_ORDER {
        let mut b = substitute_in_lanes(
            b,
            #[inline(always)]
            |rows| {
                for j in (0..n).rev() {
                    let x = rows[j].map(|entry| divide(entry, r[(j, j)]));
                    rows[j] = x;
                    for (row, &r) in rows.iter_mut().zip(&r.col(j)[..j]) {
                        (0..LANES).for_each(|lane| row[lane] -= r * x[lane]);
                    }
                }
            },
        );
        for j in (0..n).rev() {
            let above = &r.col(j)[..j];
            let pivot = r[(j, j)];
            for column in 0..b.ncols() {
                let b = b.col_mut(column);
                let x = divide(b[j], pivot);
                b[j] = x;
                b.iter_mut().zip(above).for_each(|(b, r)| *b -= *r * x);
            }
        }
        return;
    }
    let half = halfway(n);
    let (mut upper, mut lower) = split_rows(b, half);
    substitute_back(r.view_range(half.., half..), lower.all_mut());
    subtract_product(upper.all_mut(), r.view_range(..half, half..), lower.all());
    substitute_back(r.view_range(..half, ..half), upper);
}

/// Overwrites `b` with `r⁻ᴴ b` on the calling thread. A large triangle is halved recursively, so
/// that most of the work is in matrix products.
fn substitute_forward<T: Scalar>(r: View<'_, T>, b: ViewMut<'_, T>) -> Result<()> {
    let n = r.ncols();
    if n <= MAX_UNBLOCKED_ORDER {
        let mut b = substitute_in_lanes(
            b,
            #[inline(always)]
            |rows| {
                for j in 0..n {
                    let mut rest = rows[j];
                    for (x, r) in rows.iter().zip(&r.col(j)[..j]) {
                        (0..LANES).for_each(|lane| rest[lane] -= r.conjugate() * x[lane]);
                    }
                    rows[j] = rest.map(|entry| divide(entry, r[(j, j)].conjugate()));
                }
            },
        );
        for j in 0..n {
            let above = &r.col(j)[..j];
            let pivot = r[(j, j)].conjugate();
            for column in 0..b.ncols() {
                let b = b.col_mut(column);
                let rest =
                    above.iter().zip(&*b).fold(b[j], |rest, (r, x)| rest - r.conjugate() * *x);
                b[j] = divide(rest, pivot);
            }
        }
        return Ok(());
    }
    let half = halfway(n);
    let (mut upper, mut lower) = split_rows(b, half);
    substitute_forward(r.view_range(..half, ..half), upper.all_mut())?;
    add_inner(lower.all_mut(), r.view_range(..half, half..), (-copy_of(upper.all())?).all());
    substitute_forward(r.view_range(half.., half..), lower)
}

/// Overwrites `b` with `b r⁻¹`, on the calling thread.
pub fn solve_upper_from_right<T: Scalar>(r: View<'_, T>, mut b: ViewMut<'_, T>) {
    /// This many columns are solved at a time, which is the width of the register block of
    /// `subtract_product`.
    const SUBSTITUTION_COLUMNS: usize = 4;
    for first in (0..r.ncols()).step_by(SUBSTITUTION_COLUMNS) {
        let end = r.ncols().min(first + SUBSTITUTION_COLUMNS);
        let (done, mut next) = split_columns(b.columns_mut(0, end), first);
        subtract_product(next.all_mut(), done.all(), r.view_range(..first, first..end));
        for j in first..end {
            let (done, mut next) = split_columns(next.all_mut(), j - first);
            subtract_product(next.columns_mut(0, 1), done.all(), r.view_range(first..j, j..j + 1));
            let column = next.col_mut(0);
            let reciprocal = divide(T::ONE, r[(j, j)]);
            vectorized(
                #[inline(always)]
                || column.iter_mut().for_each(|entry| *entry *= reciprocal),
            );
        }
    }
}

/// Replaces the upper triangle of the Hermitian `g` by the Cholesky factor `R` of `g = Rᴴ R`, and
/// leaves scratch below it. Returns whether `g` was positive definite; if not, `g` holds nothing of
/// use.
pub fn cholesky<T: Scalar>(mut g: ViewMut<'_, T>) -> Result<bool> {
    let n = g.ncols();
    if n <= MAX_UNBLOCKED_ORDER {
        for j in 0..n {
            let (done, mut rest) = split_columns(g.all_mut(), j);
            substitute_forward(done.rows(0, j), rest.view_mut((0, 0), (j, 1)))?;
            let square = rest[(j, 0)].real() - sum_of_squares(&rest.col(0)[..j]);
            if !(square > 0.0 && square.is_finite()) {
                return Ok(false);
            }
            rest[(j, 0)] = T::from_real(square.sqrt());
        }
        return Ok(true);
    }
    let half = halfway(n).min(CHOLESKY_BLOCK_ROWS);
    let (mut left, right) = split_columns(g, half);
    if !cholesky(left.rows_mut(0, half))? {
        return Ok(false);
    }
    let (corner, mut rest) = split_rows(right, half);
    update_schur_complement(left.rows(0, half), corner, rest.all_mut())?;
    cholesky(rest)
}

/// Performs one step of blocked Cholesky: `corner = r⁻ᴴ corner`, and then `rest -= cornerᴴ corner`
/// on and above the diagonal. Both parts work on `cornerᴴ` in thin strips, each of which is
/// contiguous and stays in the L1 cache.
fn update_schur_complement<T: Scalar>(
    r: View<'_, T>,
    mut corner: ViewMut<'_, T>,
    rest: ViewMut<'_, T>,
) -> Result<()> {
    let (depth, n) = corner.shape();
    let mut strips = Tile::new(PACKED_STRIP_ROWS, n.div_ceil(PACKED_STRIP_ROWS) * depth)?;
    let pairs = column_blocks(corner.all_mut(), PACKED_STRIP_ROWS)
        .zip(column_blocks(strips.view_mut(), depth));
    let work = product_work::<T>(depth, depth, n) / 2.0;
    parallel::for_each(pairs, work, |((_, mut block), (_, mut strip))| {
        for i in 0..block.ncols() {
            block
                .col(i)
                .iter()
                .enumerate()
                .for_each(|(k, entry)| strip[(i, k)] = entry.conjugate());
        }
        solve_upper_from_right(r, strip.all_mut());
        for i in 0..block.ncols() {
            block
                .col_mut(i)
                .iter_mut()
                .enumerate()
                .for_each(|(k, entry)| *entry = strip[(i, k)].conjugate());
        }
        Ok(())
    })?;

    let strips = strips.view();
    let corner = corner.all();
    // The tallest blocks go first, so that the threads finish together.
    let blocks: Vec<_> = column_blocks(rest, DENSE_TASK_COLUMNS).collect();
    let work = product_work::<T>(depth, n, n) / 2.0;
    parallel::for_each(blocks.into_iter().rev(), work, |(first, mut block)| {
        let corner_columns = Tile::copy_of(corner.columns(first, block.ncols()))?;
        for (row, part) in row_blocks(block.rows_mut(0, first + block.ncols()), PACKED_STRIP_ROWS) {
            let strip = strips.view((0, row / PACKED_STRIP_ROWS * depth), (part.nrows(), depth));
            subtract_product(part, strip, corner_columns.view());
        }
        Ok(())
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::scalar::Complex64;
    use crate::testing::Random;

    fn solves_undo_products<T: Scalar>() {
        let mut random = Random::new(5);
        for n in [1, 4, 17, 50, 130] {
            let a = random.matrix::<T>(3 * n, n);
            let gram = a.adjoint() * &a;
            let mut r = inner(a.all(), a.all()).unwrap();
            assert!(cholesky(r.all_mut()).unwrap());
            let r = r.upper_triangle();
            assert!((r.adjoint() * &r - &gram).norm() < 1e-14 * gram.norm());
            assert!(!cholesky((-gram).all_mut()).unwrap());

            let x = random.matrix::<T>(n, 7);
            let mut b = product(r.all(), x.all()).unwrap();
            solve_upper(r.all(), b.all_mut()).unwrap();
            assert!((b - &x).norm() < 1e-13);
            let mut b = r.adjoint() * &x;
            solve_upper_adjoint(r.all(), b.all_mut()).unwrap();
            assert!((b - &x).norm() < 1e-13);
            let mut b = x.adjoint() * &r;
            solve_upper_from_right(r.all(), b.all_mut());
            assert!((b - x.adjoint()).norm() < 1e-13);
        }
    }

    #[test]
    fn cholesky_takes_several_steps_over_a_large_matrix() {
        let n = 2 * CHOLESKY_BLOCK_ROWS + 41;
        let mut r = Random::new(6).matrix::<f64>(n, n).upper_triangle();
        r.fill_diagonal(30.0);
        let mut gram = (r.transpose() * &r).upper_triangle();
        assert!(cholesky(gram.all_mut()).unwrap());
        assert!((gram.upper_triangle() - r).amax() < 1e-13);
    }

    #[test]
    fn real_and_complex_solves_undo_products() {
        solves_undo_products::<f64>();
        solves_undo_products::<Complex64>();
    }
}
