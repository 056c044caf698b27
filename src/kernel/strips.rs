//! The product `C += Aᵀ B` of packed real matrices, in single or in double precision.
//!
//! A packed matrix is cut into *strips* of a few dozen columns, and each strip into *runs* of
//! [`RUN_ROWS`] rows. A run of a strip is contiguous and in row-major order, so that two of them and
//! their product fit the L1 cache. The kernel adds one outer product to a block of registers for each
//! row. Sums are carried out of the registers after each run, and into `f64` after a few runs, so their
//! rounding errors do not grow with the number of rows.

use std::ops::{AddAssign, Range};

use bytemuck::Pod;

use super::prefetch::Ahead;
use super::simd::{Isa, dispatch, vectorized, with_const};
use crate::error::Result;
use crate::matrix::{Columns, ColumnsMut, View, ViewMut, zeroed};
use crate::parallel;

/// The number of rows in a run. The products of that many rows are summed in registers.
pub const RUN_ROWS: usize = 64;
/// This many runs are summed in the precision of the operands, before their sum is added to the
/// result in `f64`.
const RUNS_PER_CARRY: usize = 8;
/// The bytes in a row of a strip, which are three of the widest vectors.
const STRIP_BYTES: usize = 192;

/// A precision that products can be taken in.
pub trait Precision: Pod + Send + Sync + AddAssign + Into<f64> {
    /// The distance from 1 to the next number.
    const EPSILON: f64;
    /// The columns in a strip.
    const STRIP_COLUMNS: usize = STRIP_BYTES / size_of::<Self>();
    fn rounded(value: f64) -> Self;
}

impl Precision for f32 {
    const EPSILON: f64 = f32::EPSILON as f64;

    #[inline(always)]
    fn rounded(value: f64) -> Self {
        value as f32
    }
}

impl Precision for f64 {
    const EPSILON: f64 = f64::EPSILON;

    #[inline(always)]
    fn rounded(value: f64) -> Self {
        value
    }
}

/// One row of a strip.
#[derive(Clone, Copy)]
#[repr(C, align(64))]
struct StripRow([u64; STRIP_BYTES / 8]);

// SAFETY: it is an array of integers, which fills its alignment.
unsafe impl bytemuck::Zeroable for StripRow {}
// SAFETY: as above.
unsafe impl Pod for StripRow {}

/// A matrix that is packed in the precision `R`. Its storage holds one run after another, and within a
/// run one strip after another.
pub struct Packed<R> {
    storage: Vec<R>,
    /// The number of entries at the start of `storage` that are skipped, so that the matrix begins
    /// on a cache line.
    offset: usize,
    rows: usize,
    columns: usize,
}

/// One run of all the strips of a packed matrix, to be written.
pub struct RunMut<'a, R> {
    entries: &'a mut [R],
    pub rows: usize,
}

impl<R: Precision> Packed<R> {
    /// A matrix of zeros.
    pub fn new(rows: usize, columns: usize) -> Result<Self> {
        let stored_rows = rows.next_multiple_of(RUN_ROWS) + 1;
        let storage = zeroed::<R>(stored_rows, columns.max(1).next_multiple_of(R::STRIP_COLUMNS))?;
        let offset =
            storage.as_ptr().addr().wrapping_neg() % align_of::<StripRow>() / size_of::<R>();
        Ok(Self { storage, offset, rows, columns })
    }

    pub fn rows(&self) -> usize {
        self.rows
    }

    fn run_length(&self) -> usize {
        RUN_ROWS * self.columns.max(1).next_multiple_of(R::STRIP_COLUMNS)
    }

    /// Gives the matrix this many `rows`, no more than it was made with, and returns their runs.
    pub fn runs_mut(&mut self, rows: usize) -> impl ExactSizeIterator<Item = RunMut<'_, R>> + Send {
        self.rows = rows;
        let length = self.run_length();
        let used = &mut self.storage[self.offset..][..rows.div_ceil(RUN_ROWS) * length];
        let run =
            move |(index, entries)| RunMut { entries, rows: RUN_ROWS.min(rows - index * RUN_ROWS) };
        used.chunks_mut(length).enumerate().map(run)
    }

    /// Returns the given `rows` of the strip whose first column is `column`. The first of the rows
    /// must be the first row of a run.
    pub fn strip(&self, rows: Range<usize>, column: usize) -> Strip<'_, R> {
        assert!(rows.start.is_multiple_of(RUN_ROWS) && column.is_multiple_of(R::STRIP_COLUMNS));
        assert!(rows.end <= self.rows && column < self.columns);
        let start = self.offset + rows.start / RUN_ROWS * self.run_length() + column * RUN_ROWS;
        Strip {
            entries: &self.storage[start..],
            run_length: self.run_length(),
            upcoming: None,
            rows: rows.len(),
        }
    }

    /// Computes `self += a W`. The matrix `W` has a row for each column of `a`, and is given as the
    /// list `w` of its strips, each of which is packed separately.
    pub fn add_product(&mut self, a: &Self, w: &[Self]) {
        let width = R::STRIP_COLUMNS;
        assert!(a.rows == self.rows && w.len() == self.columns.div_ceil(width));
        assert!(w.iter().all(|strip| strip.rows == a.columns && strip.columns <= width));
        dispatch!(|simd| for (index, run) in self.runs_mut(a.rows).enumerate() {
            for (sums, w) in run.entries.chunks_exact_mut(RUN_ROWS * width).zip(w) {
                for first in (0..a.columns).step_by(width) {
                    let depth = width.min(a.columns - first);
                    let of_a = &a.storage[a.offset + index * a.run_length() + first * RUN_ROWS..]
                        [..RUN_ROWS * width];
                    let of_w = &w.storage[w.offset + first * width..][..depth * width];
                    let next =
                        Upcoming::Runs([of_w, of_a].map(|run| run.as_ptr_range().end.cast()));
                    add_run_product::<_, R, true>(
                        simd,
                        sums,
                        [of_w, of_a],
                        (depth, w.columns, run.rows),
                        false,
                        next,
                    );
                }
            }
        });
    }

    /// Adds the squared norm of each column to its entry of `sums`.
    pub fn add_squares(&self, sums: &mut [f64]) {
        let width = R::STRIP_COLUMNS;
        vectorized(
            #[inline(always)]
            || {
                for (index, sums) in sums.chunks_mut(width).enumerate() {
                    let strip = self.strip(0..self.rows, index * width);
                    for i in 0..self.rows {
                        let row = &strip.run(i / RUN_ROWS)[i % RUN_ROWS * width..];
                        for (sum, &entry) in sums.iter_mut().zip(row) {
                            *sum += entry.into() * entry.into();
                        }
                    }
                }
            },
        );
    }

    /// Packs the matrix whose rows are the columns of `transposed`.
    pub fn of_transpose(transposed: View<'_, f64>) -> Result<Self> {
        let (columns, rows) = transposed.shape();
        let mut packed = Self::new(rows, columns)?;
        parallel::for_each(
            packed.runs_mut(rows).enumerate(),
            32.0 * transposed.len() as f64,
            |(index, mut run)| {
                run.write(transposed.columns(index * RUN_ROWS, run.rows));
                Ok(())
            },
        )?;
        Ok(packed)
    }
}

impl<R: Precision> RunMut<'_, R> {
    /// Checks that a block of `rows` by `columns` fits in the run, with its first entry at `(top,
    /// left)`. Returns the function that maps a column of the block to the address of its first entry.
    pub(super) fn addresses(
        &mut self,
        (top, left): (usize, usize),
        (rows, columns): (usize, usize),
    ) -> impl Fn(usize) -> *mut R {
        assert!(top + rows <= RUN_ROWS && (left + columns) * RUN_ROWS <= self.entries.len());
        let width = R::STRIP_COLUMNS;
        let start = self.entries.as_mut_ptr();
        move |column| {
            start.wrapping_add(
                ((left + column) / width * RUN_ROWS + top) * width + (left + column) % width,
            )
        }
    }

    /// Writes the rows of this run, which are the columns of `transposed`.
    fn write(&mut self, transposed: View<'_, f64>) {
        let width = R::STRIP_COLUMNS;
        vectorized(
            #[inline(always)]
            || {
                for i in 0..transposed.ncols() {
                    let strips = self.entries.chunks_exact_mut(RUN_ROWS * width);
                    for (strip, values) in strips.zip(transposed.col(i).chunks(width)) {
                        let row = &mut strip[i * width..][..width];
                        // A whole row of a strip has a constant length, which unrolls this loop.
                        if values.len() == width {
                            (0..width).for_each(|j| row[j] = R::rounded(values[j]));
                        } else {
                            row.iter_mut()
                                .zip(values)
                                .for_each(|(entry, &value)| *entry = R::rounded(value));
                        }
                    }
                }
            },
        );
    }
}

/// Some rows of one strip of a packed matrix.
#[derive(Clone, Copy)]
pub struct Strip<'a, R> {
    entries: &'a [R],
    /// The distance from one run to the next.
    run_length: usize,
    /// The rows that were given to [`Strip::prefetching`].
    upcoming: Option<(*const u8, isize)>,
    rows: usize,
}

impl<R: Precision> Strip<'_, R> {
    /// Makes a product with this strip prefetch rows that are still to be packed, and not the
    /// strip's own next run. `upcoming` has the address of the first of those rows, and the distance
    /// in bytes from one row to the next.
    pub fn prefetching(self, upcoming: Option<(*const u8, isize)>) -> Self {
        Self { upcoming, ..self }
    }

    #[inline(always)]
    fn run(&self, index: usize) -> &[R] {
        &self.entries[index * self.run_length..][..RUN_ROWS * R::STRIP_COLUMNS]
    }
}

/// Computes `c += aᵀ b` for the first columns of two strips, as many as `c` has rows and columns. If
/// only the `upper` triangle is wanted, the entries below it get meaningless values.
pub fn add_strip_product<R: Precision>(
    mut c: ViewMut<'_, f64>,
    a: Strip<'_, R>,
    b: Strip<'_, R>,
    upper: bool,
) {
    let width = R::STRIP_COLUMNS;
    let (p, q) = c.shape();
    assert!(a.rows == b.rows && p <= width && q <= width);
    let mut storage = [StripRow([0; STRIP_BYTES / 8]); STRIP_BYTES / size_of::<f32>()];
    let sums: &mut [R] = bytemuck::cast_slice_mut(&mut storage[..q]);
    let runs = a.rows.div_ceil(RUN_ROWS);
    dispatch!(|simd| for run in 0..runs {
        let rows = RUN_ROWS.min(a.rows - run * RUN_ROWS);
        let next = match a.upcoming {
            Some((start, stride)) => {
                Upcoming::Rows(start.wrapping_offset((run * RUN_ROWS) as isize * stride), stride)
            }
            None => Upcoming::Runs(
                [a, b].map(|strip| strip.run(run).as_ptr().wrapping_add(strip.run_length).cast()),
            ),
        };
        add_run_product::<_, R, false>(
            simd,
            sums,
            [a.run(run), b.run(run)],
            (rows, p, q),
            upper,
            next,
        );
        if (run + 1).is_multiple_of(RUNS_PER_CARRY) || run + 1 == runs {
            for (j, sums) in sums.chunks_exact_mut(width).enumerate() {
                c.col_mut(j).iter_mut().zip(&*sums).for_each(|(total, &sum)| *total += sum.into());
                sums.fill(R::zeroed());
            }
        }
    });
}

/// The memory that a product will need after this run.
#[derive(Clone, Copy)]
enum Upcoming {
    /// The next runs of both operands.
    Runs([*const u8; 2]),
    /// Rows that are not yet packed: the address of the first, and the bytes from one to the next.
    Rows(*const u8, isize),
}

impl Upcoming {
    /// Returns the part of the memory that register block number `block` prefetches, as a first
    /// address and a step in bytes. A block fetches one cache line for each row that it multiplies.
    /// A row of a strip fills three lines, so it takes three blocks to fetch a run.
    #[inline(always)]
    fn share_of_block(self, block: usize) -> (*const u8, isize) {
        const LINE_BYTES: usize = STRIP_BYTES / 3;
        match self {
            Self::Runs(runs) => (
                runs[block % 2].wrapping_add(block / 2 % 3 * RUN_ROWS * LINE_BYTES),
                LINE_BYTES as isize,
            ),
            Self::Rows(start, stride) => (start.wrapping_add(block % 3 * LINE_BYTES), stride),
        }
    }
}

/// Adds the `p × q` product of the first `rows` rows of two runs to `sums`, whose columns are as long
/// as the rows of a strip. If `b` is `TRANSPOSED`, its rows and columns change places. Meanwhile this
/// prefetches what comes `next`.
#[inline(always)]
fn add_run_product<S: Isa, R: Precision, const TRANSPOSED: bool>(
    simd: S,
    sums: &mut [R],
    [a, b]: [&[R]; 2],
    (rows, p, q): (usize, usize, usize),
    upper: bool,
    next: Upcoming,
) {
    let lanes = size_of::<S::f64s>() / size_of::<R>();
    // Three vectors times this many columns of sums leave a few registers for the operands.
    let most_columns = if S::REGISTER_COUNT >= 32 { 8 } else { 4 };
    let mut blocks_done = 0;
    for j in (0..q).step_by(most_columns) {
        let columns = most_columns.min(q - j);
        let height = if upper { p.min(j + columns) } else { p };
        for i in (0..height).step_by(3 * lanes) {
            let vectors = (height - i).div_ceil(lanes).min(3);
            let ahead = next.share_of_block(blocks_done);
            blocks_done += 1;
            let sums = &mut sums[j * R::STRIP_COLUMNS + i..];
            let b = &b[if TRANSPOSED { j * R::STRIP_COLUMNS } else { j }..];
            with_const!(V = vectors, in [1, 2, 3], with_const!(Q = columns, in [1, 2, 3, 4, 5, 6, 7, 8], {
                // SAFETY: a strip holds whole vectors, and `sums` has a row of a strip for each column.
                unsafe {
                    add_block::<S, R, V, Q, TRANSPOSED>(simd, sums.as_mut_ptr(), a[i..].as_ptr(), b.as_ptr(), rows, ahead)
                }
            }));
        }
    }
}

/// Adds the product of `V` vectors of `a` and `Q` columns of `b`, over `rows` rows, to `sums`.
///
/// # Safety
/// All three have the row length of a strip. `a` and `b` must have `rows` rows, and `sums` must have
/// `Q`, with those vectors and columns inside each row. A `TRANSPOSED` `b` has `Q` rows of `rows` entries.
#[inline(always)]
unsafe fn add_block<
    S: Isa,
    R: Precision,
    const V: usize,
    const Q: usize,
    const TRANSPOSED: bool,
>(
    simd: S,
    sums: *mut R,
    a: *const R,
    b: *const R,
    rows: usize,
    (ahead, step): (*const u8, isize),
) {
    let width = R::STRIP_COLUMNS;
    // Vectors are held as lanes of `f64`, whatever the precision. Zero has the same bits in both.
    let mut block = [[simd.zero(); V]; Q];
    // SAFETY: the caller vouches for the shapes.
    unsafe {
        for k in 0..rows {
            Ahead(ahead.wrapping_offset(k as isize * step).cast()).fetch(0);
            let left = a.add(k * width).cast::<[S::f64s; V]>().read_unaligned();
            for j in 0..Q {
                let entry = if TRANSPOSED { j * width + k } else { k * width + j };
                let factor = splat(simd, b.add(entry).read());
                for v in 0..V {
                    block[j][v] = add_product::<S, R>(simd, block[j][v], left[v], factor);
                }
            }
        }
        for j in 0..Q {
            for v in 0..V {
                let sum = sums.add(j * width).cast::<S::f64s>().add(v);
                sum.write_unaligned(add::<S, R>(simd, sum.read_unaligned(), block[j][v]));
            }
        }
    }
}

#[inline(always)]
fn splat<S: Isa, R: Precision>(simd: S, value: R) -> S::f64s {
    if size_of::<R>() == size_of::<f32>() {
        bytemuck::cast(simd.splat_f32s(bytemuck::cast(value)))
    } else {
        simd.splat_f64s(value.into())
    }
}

#[inline(always)]
fn add<S: Isa, R: Precision>(simd: S, a: S::f64s, b: S::f64s) -> S::f64s {
    if size_of::<R>() == size_of::<f32>() {
        bytemuck::cast(simd.add_f32s(bytemuck::cast(a), bytemuck::cast(b)))
    } else {
        simd.add_f64s(a, b)
    }
}

/// `c + a * b` in the precision `R`, fused where that is fast.
#[inline(always)]
fn add_product<S: Isa, R: Precision>(simd: S, c: S::f64s, a: S::f64s, b: S::f64s) -> S::f64s {
    if size_of::<R>() == size_of::<f64>() {
        return simd.add_product(c, a, b);
    }
    let (a, b, c) = (bytemuck::cast(a), bytemuck::cast(b), bytemuck::cast(c));
    if S::FUSED {
        bytemuck::cast(simd.mul_add_f32s(a, b, c))
    } else {
        bytemuck::cast(simd.add_f32s(c, simd.mul_f32s(a, b)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kernel::on_every_level;
    use crate::matrix::Matrix;
    use crate::testing::Random;

    /// Small whole numbers have exact products in either precision.
    fn products_are_exact<R: Precision>() {
        let mut random = Random::new(3);
        let width = R::STRIP_COLUMNS;
        for (rows, p, q) in [(1, 1, 1), (64, width, width), (70, 17, 9), (700, width - 1, 5)] {
            let matrix = random.matrix::<f64>(rows, width + q).map(|entry| (20.0 * entry).round());
            let packed = Packed::<R>::of_transpose(matrix.transpose().all()).unwrap();
            let [first, second] = [0, width].map(|column| packed.strip(0..rows, column));
            let mut c = Matrix::repeat(p, q, 1.0);
            add_strip_product(c.all_mut(), first, second, false);
            let expected = matrix.columns(0, p).transpose() * matrix.columns(width, q);
            assert_eq!(c, expected.add_scalar(1.0));

            let mut gram = Matrix::zeros(p, p);
            add_strip_product(gram.all_mut(), first, first, true);
            let expected = matrix.columns(0, p).transpose() * matrix.columns(0, p);
            assert_eq!(gram.upper_triangle(), expected.upper_triangle());

            let w = random.matrix::<f64>(width + q, p).map(|entry| (20.0 * entry).round());
            let mut product = Packed::<R>::new(rows, p).unwrap();
            product.add_product(&packed, &[Packed::of_transpose(w.transpose().all()).unwrap()]);
            let mut squares = vec![0.0; p];
            product.add_squares(&mut squares);
            assert!(
                squares
                    .into_iter()
                    .eq((&matrix * w).column_iter().map(|column| column.norm_squared()))
            );
        }
    }

    #[test]
    fn single_and_double_products_match_nalgebra() {
        on_every_level(products_are_exact::<f32>);
        on_every_level(products_are_exact::<f64>);
    }
}
