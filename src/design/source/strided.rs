//! A two-dimensional array in someone else's memory: any element type, strides and byte order.

use std::marker::PhantomData;

use bytemuck::{Pod, Zeroable};

use crate::design::Rows;
use crate::error::Result;
use crate::kernel::{Element, RowMajor, announce, pack};
use crate::matrix::{ColumnsMut, View, ViewMut};
use crate::scalar::{EPS, EPS32, Scalar, power_of_two};

/// A boolean stored as a byte. Any byte other than 0 reads as 1.
#[derive(Clone, Copy)]
#[repr(transparent)]
struct BoolByte(u8);

// SAFETY: a transparent wrapper of `u8`.
unsafe impl Zeroable for BoolByte {}
// SAFETY: as above.
unsafe impl Pod for BoolByte {}

impl Element for BoolByte {
    #[inline(always)]
    fn widen(self) -> (f64, f64) {
        (f64::from(self.0.min(1)), 0.0)
    }
}

/// An IEEE half-precision number, as its bits.
#[derive(Clone, Copy)]
#[repr(transparent)]
struct Half(u16);

// SAFETY: a transparent wrapper of `u16`.
unsafe impl Zeroable for Half {}
// SAFETY: as above.
unsafe impl Pod for Half {}

impl Element for Half {
    #[inline(always)]
    fn widen(self) -> (f64, f64) {
        let exponent = i32::from(self.0 >> 10 & 31);
        let fraction = f64::from(self.0 & 1023);
        let size = match exponent {
            0 => fraction * power_of_two(-24),
            31 if fraction == 0.0 => f64::INFINITY,
            31 => f64::NAN,
            _ => (1024.0 + fraction) * power_of_two(exponent - 25),
        };
        (if self.0 >> 15 == 1 { -size } else { size }, 0.0)
    }
}

impl<E: Element> Element for [E; 2] {
    #[inline(always)]
    fn widen(self) -> (f64, f64) {
        let (re, _) = self[0].widen();
        let (im, _) = self[1].widen();
        (re, im)
    }
}

macro_rules! real_elements {
    ($($number:ty),+) => {$(
        impl Element for $number {
            const IS_F32: bool = matches!(stringify!($number).as_bytes(), b"f32");

            #[inline(always)]
            fn widen(self) -> (f64, f64) {
                (self as f64, 0.0)
            }
        }
    )+};
}
real_elements!(i8, i16, i32, i64, u8, u16, u32, u64, f32, f64);

/// The element types that are read in place. Complex ones are named for the type of their parts.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Dtype {
    Bool,
    I8,
    I16,
    I32,
    I64,
    U8,
    U16,
    U32,
    U64,
    F16,
    F32,
    F64,
    ComplexF32,
    ComplexF64,
}

impl Dtype {
    pub fn is_complex(self) -> bool {
        matches!(self, Self::ComplexF32 | Self::ComplexF64)
    }

    pub fn is_single(self) -> bool {
        matches!(self, Self::F32 | Self::ComplexF32)
    }

    /// The relative error to expect of a number that was computed in this type: eight units in the
    /// last place. For comparison, forty shares that should sum to 1 miss by about two units. Half
    /// precision is used only for storage, so it gets one unit.
    pub fn precision(self) -> f64 {
        match self {
            Self::F16 => power_of_two(-10),
            Self::F32 | Self::ComplexF32 => 8.0 * EPS32,
            _ => 8.0 * EPS,
        }
    }
}

/// A borrowed array. Nothing is assumed about alignment, and strides may be zero or negative.
#[derive(Clone, Copy, Debug)]
pub struct Strided<'a> {
    start: *const u8,
    shape: (usize, usize),
    /// The distances in bytes from an entry to the one in the next row and to the one in the next
    /// column.
    strides: (isize, isize),
    dtype: Dtype,
    swapped: bool,
    borrowed: PhantomData<&'a [u8]>,
}

// SAFETY: it is a shared borrow of plain numbers.
unsafe impl Send for Strided<'_> {}
// SAFETY: as above.
unsafe impl Sync for Strided<'_> {}

impl<'a> Strided<'a> {
    /// Describes an array in memory. `swapped` says that the bytes of each number are in the
    /// opposite order to this machine's.
    ///
    /// # Safety
    /// For `'a`, an element must be readable at `start + i * strides.0 + j * strides.1` bytes for
    /// every `(i, j)` within `shape`.
    pub const unsafe fn new(
        start: *const u8,
        shape: (usize, usize),
        strides: (isize, isize),
        dtype: Dtype,
        swapped: bool,
    ) -> Self {
        Self { start, shape, strides, dtype, swapped, borrowed: PhantomData }
    }

    /// A matrix whose entries are all `value`.
    pub const fn constant(value: &'a f64, rows: usize, columns: usize) -> Self {
        // SAFETY: with zero strides, only `value` is read.
        unsafe {
            Self::new(std::ptr::from_ref(value).cast(), (rows, columns), (0, 0), Dtype::F64, false)
        }
    }

    pub fn shape(&self) -> (usize, usize) {
        self.shape
    }

    pub fn dtype(&self) -> Dtype {
        self.dtype
    }

    /// The transpose, with no conjugation.
    pub fn transposed(self) -> Self {
        let (rows, columns) = self.shape;
        let (down, across) = self.strides;
        Self { shape: (columns, rows), strides: (across, down), ..self }
    }

    /// The submatrix of the given `shape` whose first entry is at `corner`.
    pub fn part(self, corner: (usize, usize), shape: (usize, usize)) -> Self {
        let (top, left) = corner;
        let (height, width) = shape;
        let (rows, columns) = self.shape;
        let (down, across) = self.strides;
        assert!(top + height <= rows && left + width <= columns);
        let offset = top as isize * down + left as isize * across;
        Self { start: self.start.wrapping_offset(offset), shape, ..self }
    }

    /// The array of the same layout that starts `bytes` further on.
    ///
    /// # Safety
    /// As for [`Strided::new`], at the new start.
    pub unsafe fn moved(self, bytes: isize) -> Self {
        Self { start: self.start.wrapping_offset(bytes), ..self }
    }

    /// Views `count` arrays of this layout, `stride` bytes apart, as a matrix with one array
    /// flattened in C order to each row. Returns `None` unless the entries are evenly spaced in
    /// that order.
    ///
    /// # Safety
    /// As for [`Strided::moved`], for each of the `count` arrays.
    #[inline]
    pub unsafe fn flattened(self, count: usize, stride: isize) -> Option<Self> {
        let (rows, columns) = self.shape;
        let (down, across) = self.strides;
        let step = if columns == 1 { down } else { across };
        if down != step * columns as isize {
            return None;
        }
        Some(Self { shape: (count, rows * columns), strides: (stride, step), ..self })
    }

    /// Copies the array into `out`, which has the same shape. A real `T` takes only the real parts.
    #[inline]
    pub fn read<T: Scalar>(&self, out: ViewMut<'_, T>) {
        assert_eq!(out.shape(), self.shape);
        let start = self.start;
        let strides = self.strides;
        // Vector code is built only for the pairs of types that are common.
        // SAFETY: `new` vouches for these elements, and each arm names their type.
        unsafe {
            match self.dtype {
                _ if self.swapped => self.gather(None, out),
                Dtype::F64 => pack::<f64, T>(start, strides, out),
                Dtype::F32 if !T::COMPLEX => pack::<f32, T>(start, strides, out),
                Dtype::I64 if !T::COMPLEX => pack::<i64, T>(start, strides, out),
                Dtype::I32 if !T::COMPLEX => pack::<i32, T>(start, strides, out),
                Dtype::I16 if !T::COMPLEX => pack::<i16, T>(start, strides, out),
                Dtype::I8 if !T::COMPLEX => pack::<i8, T>(start, strides, out),
                Dtype::U8 if !T::COMPLEX => pack::<u8, T>(start, strides, out),
                Dtype::Bool if !T::COMPLEX => pack::<BoolByte, T>(start, strides, out),
                Dtype::ComplexF64 if T::COMPLEX => pack::<[f64; 2], T>(start, strides, out),
                Dtype::ComplexF32 if T::COMPLEX => pack::<[f32; 2], T>(start, strides, out),
                _ => self.gather(None, out),
            }
        }
    }

    /// Says that this thread will soon read the array, so that the arithmetic until then may prefetch it.
    #[inline]
    pub fn announce(&self) {
        announce(self.start, self.shape, self.strides);
    }

    /// Copies the listed `rows` into `out`, or all the rows if there is no list, an entry at a
    /// time.
    #[inline(never)]
    pub fn gather<T: Scalar>(&self, rows: Option<&[usize]>, out: ViewMut<'_, T>) {
        assert_eq!(out.shape(), (rows.map_or(self.shape.0, <[_]>::len), self.shape.1));
        assert!(rows.unwrap_or_default().iter().all(|&row| row < self.shape.0));
        let gather = match self.dtype {
            Dtype::Bool => Self::gather_as::<BoolByte, T>,
            Dtype::I8 => Self::gather_as::<i8, T>,
            Dtype::I16 => Self::gather_as::<i16, T>,
            Dtype::I32 => Self::gather_as::<i32, T>,
            Dtype::I64 => Self::gather_as::<i64, T>,
            Dtype::U8 => Self::gather_as::<u8, T>,
            Dtype::U16 => Self::gather_as::<u16, T>,
            Dtype::U32 => Self::gather_as::<u32, T>,
            Dtype::U64 => Self::gather_as::<u64, T>,
            Dtype::F16 => Self::gather_as::<Half, T>,
            Dtype::F32 => Self::gather_as::<f32, T>,
            Dtype::F64 => Self::gather_as::<f64, T>,
            Dtype::ComplexF32 => Self::gather_as::<[f32; 2], T>,
            Dtype::ComplexF64 => Self::gather_as::<[f64; 2], T>,
        };
        // SAFETY: the shapes and the rows were checked above, and the type is that of `dtype`.
        unsafe { gather(self, rows, out) }
    }

    /// The loop of [`Strided::gather`], for elements of type `E`.
    ///
    /// # Safety
    /// `E` must be the element type, and the rows and the columns of `out` must be in the array.
    unsafe fn gather_as<E: Element, T: Scalar>(
        &self,
        rows: Option<&[usize]>,
        mut out: ViewMut<'_, T>,
    ) {
        /// The rows are copied in strips so short that their cache lines last from one column to
        /// the next.
        const GATHERED_STRIP_ROWS: usize = 32;
        let (_, columns) = self.shape;
        let (down, across) = self.strides;
        // Each row of a random list misses the cache. With few columns, this minimal loop lets the
        // processor overlap many of those misses.
        if let Some(rows) = rows
            && !self.swapped
            && columns <= 8
        {
            for j in 0..columns {
                let start = self.start.wrapping_offset(j as isize * across);
                for (slot, &row) in out.col_mut(j).iter_mut().zip(rows) {
                    // SAFETY: as below.
                    let (first, second) =
                        unsafe { start.offset(row as isize * down).cast::<E>().read_unaligned() }
                            .widen();
                    *slot = T::from_parts(first, second);
                }
            }
            return;
        }
        for first in (0..out.nrows()).step_by(GATHERED_STRIP_ROWS) {
            for j in 0..columns {
                for (i, slot) in
                    (first..).zip(out.col_mut(j)[first..].iter_mut().take(GATHERED_STRIP_ROWS))
                {
                    let row = rows.map_or(i, |rows| rows[i]);
                    let offset = row as isize * down + j as isize * across;
                    // SAFETY: `new` vouches for this element, and any bits are an `E`.
                    let mut element =
                        unsafe { self.start.offset(offset).cast::<E>().read_unaligned() };
                    if self.swapped {
                        bytemuck::bytes_of_mut(&mut element).reverse();
                    }
                    let (first, second) = element.widen();
                    // Reversing the bytes of a complex number also exchanges its parts.
                    *slot = if self.swapped && self.dtype.is_complex() {
                        T::from_parts(second, first)
                    } else {
                        T::from_parts(first, second)
                    };
                }
            }
        }
    }
}

impl<'a, T: Scalar> From<View<'a, T>> for Strided<'a> {
    fn from(view: View<'a, T>) -> Self {
        let size = size_of::<T>() as isize;
        let dtype = if T::COMPLEX { Dtype::ComplexF64 } else { Dtype::F64 };
        // SAFETY: these are the view's own entries, for its own lifetime.
        unsafe {
            Self::new(
                view.as_ptr().cast(),
                view.shape(),
                (size, size * view.strides().1 as isize),
                dtype,
                false,
            )
        }
    }
}

impl<T: Scalar> Rows<T> for Strided<'_> {
    fn shape(&self) -> (usize, usize) {
        self.shape
    }

    fn is_array(&self) -> bool {
        true
    }

    fn row_major(&self, corner: (usize, usize), shape: (usize, usize)) -> Option<RowMajor<'_>> {
        let (down, across) = self.strides;
        let is_contiguous = matches!((self.dtype, across), (Dtype::F32, 4) | (Dtype::F64, 8));
        if self.swapped || !is_contiguous {
            return None;
        }
        // SAFETY: `part` checks that the block is in the array, whose type and strides were just matched.
        Some(unsafe {
            RowMajor::new(self.part(corner, shape).start, down, shape, self.dtype.is_single())
        })
    }

    fn fill_transposed(&self, corner: (usize, usize), out: ViewMut<'_, T>) {
        self.part(corner, (out.ncols(), out.nrows())).transposed().read(out);
    }

    fn fill(&self, start: usize, out: ViewMut<'_, T>) -> Result<()> {
        if out.is_empty() {
            return Ok(());
        }
        /// The next block is prefetched only if it has this many rows. Shorter reads are samples
        /// and single rows, which do not continue in sequence.
        const LEAST_PREFETCHED_ROWS: usize = 64;
        let (rows, columns) = out.shape();
        self.part((start, 0), (rows, columns)).read(out);
        let following = rows.min(self.shape.0 - start - rows);
        if following >= LEAST_PREFETCHED_ROWS {
            self.part((start + rows, 0), (following, columns)).announce();
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kernel::on_every_level;
    use crate::matrix::Matrix;

    #[test]
    fn unaligned_swapped_and_reversed_records_read_as_their_values() {
        on_every_level(|| {
            for (rows, columns) in [(1, 1), (13, 3), (13, 6), (4, 9)] {
                let expected = Matrix::from_fn(rows, columns, |i, j| (i * columns + j) as f64);
                for swapped in [false, true] {
                    let encode = |i: usize| {
                        let bits = (i as f32).to_bits();
                        if swapped { bits.swap_bytes() } else { bits }.to_ne_bytes()
                    };
                    let bytes: Vec<u8> =
                        [0].into_iter().chain((0..rows * columns).flat_map(encode)).collect();
                    let row = 4 * columns as isize;
                    // SAFETY: `bytes` holds `rows` rows after its first byte.
                    let (forward, backward) = unsafe {
                        let at = |start: isize, stride| {
                            Strided::new(
                                bytes.as_ptr().offset(1 + start),
                                (rows, columns),
                                (stride, 4),
                                Dtype::F32,
                                swapped,
                            )
                        };
                        (at(0, row), at(row * (rows as isize - 1), -row))
                    };
                    let read = |array: Strided<'_>| Rows::<f64>::to_matrix(&array).unwrap();
                    assert_eq!(read(forward), expected);
                    assert_eq!(read(forward.transposed()), expected.transpose());
                    assert_eq!(
                        read(backward),
                        expected.select_rows(&(0..rows).rev().collect::<Vec<_>>())
                    );
                }
            }
        });
    }
}
