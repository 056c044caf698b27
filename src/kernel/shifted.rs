//! Copies rows that are contiguous in memory. On the way each entry is shifted, scaled and weighted,
//! and the squares of the results are summed for each column.

use std::marker::PhantomData;

use super::simd::vectorized;
use super::strips::{Precision, RunMut};
use crate::matrix::{View, ViewMut};

/// The columns that are copied together, whose shifts, scales and sums stay in registers. It divides the
/// width of a strip in either precision.
const COLUMNS_IN_REGISTERS: usize = 24;

/// A block of `f32` or `f64` in which the entries of each row are adjacent.
#[derive(Clone, Copy)]
pub struct RowMajor<'a> {
    start: *const u8,
    /// The distance from one row to the next, in bytes.
    row_stride: isize,
    shape: (usize, usize),
    is_single: bool,
    borrowed: PhantomData<&'a [u8]>,
}

impl<'a> RowMajor<'a> {
    /// Describes a block in memory. Its entries are `f32` if `is_single`, and otherwise `f64`.
    ///
    /// # Safety
    /// For `'a`, each of the rows must be readable. They need not be aligned.
    pub unsafe fn new(
        start: *const u8,
        row_stride: isize,
        shape: (usize, usize),
        is_single: bool,
    ) -> Self {
        Self { start, row_stride, shape, is_single, borrowed: PhantomData }
    }

    /// The block whose rows are the columns of `transposed`.
    pub fn of_transpose(transposed: View<'a, f64>) -> Self {
        let (columns, rows) = transposed.shape();
        let (_, stride) = transposed.strides();
        // SAFETY: these are the view's entries, for its lifetime.
        unsafe {
            Self::new(
                transposed.as_ptr().cast(),
                (stride * size_of::<f64>()) as isize,
                (rows, columns),
                false,
            )
        }
    }

    /// The leading rows and columns of the block.
    pub fn cropped(self, rows: usize, columns: usize) -> Self {
        assert!(rows <= self.shape.0 && columns <= self.shape.1);
        Self { shape: (rows, columns), ..self }
    }

    /// The address and the row stride of the block that lies `rows` below this one. It is only for
    /// prefetching, and so may lie outside the array.
    pub fn below(&self, rows: usize) -> (*const u8, isize) {
        (self.start.wrapping_offset(rows as isize * self.row_stride), self.row_stride)
    }
}

/// The map from an entry to `(entry - shift) * scale * root`, with a shift and a scale for each column
/// and the square root of a weight for each row.
#[derive(Clone, Copy)]
pub struct Shifting<'a> {
    pub shifts: &'a [f64],
    pub scales: &'a [f64],
    pub roots: &'a [f64],
}

impl Shifting<'_> {
    /// Writes the rows of `source` as the columns of `out`, and adds their squares to `squares`.
    pub fn copy(&self, source: RowMajor<'_>, mut out: ViewMut<'_, f64>, squares: &mut [f64]) {
        assert_eq!(out.shape(), (source.shape.1, source.shape.0));
        let (_, stride) = out.strides();
        let start = out.as_mut_ptr();
        // SAFETY: `out` has room for every entry.
        unsafe { self.copy_pieces(source, 0, stride, |column| start.wrapping_add(column), squares) }
    }

    /// Writes `source` to a run of a packed matrix, with its first entry at `corner`, and adds the squares
    /// of each column to `squares`.
    pub fn pack<R: Precision>(
        &self,
        source: RowMajor<'_>,
        run: &mut RunMut<'_, R>,
        corner: (usize, usize),
        squares: &mut [f64],
    ) {
        let (_, first_column) = corner;
        let address = run.addresses(corner, source.shape);
        // SAFETY: `addresses` has checked that the run has room, and no piece crosses a strip.
        unsafe { self.copy_pieces(source, first_column, R::STRIP_COLUMNS, address, squares) }
    }

    /// Copies `source` in pieces of up to [`COLUMNS_IN_REGISTERS`] adjacent columns. Its first column
    /// becomes column `first_column` of the destination, and the pieces are cut at the destination's
    /// multiples of that width, so that no piece crosses a strip.
    ///
    /// # Safety
    /// The piece that begins at a column must be writable at its `address`, with rows `stride` apart.
    unsafe fn copy_pieces<R: Precision>(
        &self,
        source: RowMajor<'_>,
        first_column: usize,
        stride: usize,
        address: impl Fn(usize) -> *mut R,
        squares: &mut [f64],
    ) {
        let (rows, columns) = source.shape;
        assert!(
            self.roots.len() == rows
                && [self.shifts.len(), self.scales.len(), squares.len()] == [columns; 3]
        );
        vectorized(
            #[inline(always)]
            || {
                let mut first = 0;
                while first < columns {
                    let room = COLUMNS_IN_REGISTERS - (first_column + first) % COLUMNS_IN_REGISTERS;
                    let squares = &mut squares[first..columns.min(first + room)];
                    // SAFETY: the piece lies inside the source, and the caller vouches for the rest.
                    unsafe {
                        if source.is_single {
                            self.copy_piece::<f32, R>(
                                source,
                                first,
                                address(first),
                                stride,
                                squares,
                            );
                        } else {
                            self.copy_piece::<f64, R>(
                                source,
                                first,
                                address(first),
                                stride,
                                squares,
                            );
                        }
                    }
                    first += room;
                }
            },
        );
    }

    /// Copies as many columns from `first` on as `squares` has entries.
    ///
    /// # Safety
    /// The source must have those columns, of the type `E`, and `to` must have room for them.
    #[inline(always)]
    unsafe fn copy_piece<E: Precision, R: Precision>(
        &self,
        source: RowMajor<'_>,
        first: usize,
        to: *mut R,
        stride: usize,
        squares: &mut [f64],
    ) {
        const COUNT: usize = COLUMNS_IN_REGISTERS;
        let row = |i: usize| source.below(i).0.cast::<E>().wrapping_add(first);
        let (shifts, scales) = (&self.shifts[first..], &self.scales[first..]);
        // SAFETY: the caller vouches for the source and for the room.
        unsafe {
            if let (Some(&shifts), Some(&scales), Some(squares)) = (
                shifts.first_chunk::<COUNT>(),
                scales.first_chunk::<COUNT>(),
                squares.first_chunk_mut::<COUNT>(),
            ) {
                let mut sums = *squares;
                for (i, &root) in self.roots.iter().enumerate() {
                    let entries = row(i).cast::<[E; COUNT]>().read_unaligned();
                    let mut rounded = [R::zeroed(); COUNT];
                    for j in 0..COUNT {
                        let value = (entries[j].into() - shifts[j]) * scales[j] * root;
                        sums[j] += value * value;
                        rounded[j] = R::rounded(value);
                    }
                    to.add(i * stride).cast::<[R; COUNT]>().write(rounded);
                }
                *squares = sums;
                return;
            }
            for (i, &root) in self.roots.iter().enumerate() {
                for (j, sum) in squares.iter_mut().enumerate() {
                    let value =
                        (row(i).add(j).read_unaligned().into() - shifts[j]) * scales[j] * root;
                    *sum += value * value;
                    to.add(i * stride + j).write(R::rounded(value));
                }
            }
        }
    }
}
