//! Copies a block of foreign memory, of any element type and layout, into column-major storage.

use super::simd::{Isa, Raw, dispatch};
use crate::matrix::ViewMut;
use crate::scalar::Scalar;

/// A type that input may be stored in. Every bit pattern must be a value.
pub trait Element: bytemuck::Pod {
    /// Whether this type is `f32`. The compiler does not find the instruction that widens four
    /// `f32` at once, so the kernel asks for it by name.
    const IS_F32: bool = false;

    /// Converts the element to `f64`, as its real and imaginary parts.
    fn widen(self) -> (f64, f64);
}

/// Fills `out` from the elements at `start + row * strides.0 + column * strides.1`, in bytes.
///
/// # Safety
/// Each of those elements must be readable. None need be aligned.
pub unsafe fn pack<E: Element, T: Scalar>(
    start: *const u8,
    strides: (isize, isize),
    mut out: ViewMut<'_, T>,
) {
    let shape = out.shape();
    let out = Raw::of_mut(&mut out);
    // SAFETY: the caller vouches for the source, and `out` has this shape.
    dispatch!(|simd| unsafe { copy::<_, E, T>(simd, start, strides, out, shape) });
}

/// The loop of [`pack`], which has fast paths for contiguous columns and for contiguous real rows.
///
/// # Safety
/// As for [`pack`].
#[inline(always)]
unsafe fn copy<S: Isa, E: Element, T: Scalar>(
    simd: S,
    start: *const u8,
    (row_stride, column_stride): (isize, isize),
    out: Raw,
    (rows, columns): (usize, usize),
) {
    let size = size_of::<E>() as isize;
    let at = |i: usize, j: usize| {
        start.wrapping_offset(i as isize * row_stride + j as isize * column_stride)
    };
    // SAFETY: every row and column index below stays inside the shape.
    unsafe {
        if row_stride == size {
            for j in 0..columns {
                let (from, to) = (at(0, j).cast::<E>(), out.entry::<T>(0, j));
                for i in 0..rows {
                    to.add(i).write(read(from.add(i)));
                }
            }
            return;
        }

        let mut done = 0;
        if !T::COMPLEX && column_stride == size && columns >= 4 {
            // Sixteen rows fill two cache lines of each column, and spread the cost of addressing.
            while done + 16 <= rows {
                done +=
                    transpose::<S, E, 4>(simd, at(done, 0), row_stride, out.from(done, 0), columns);
            }
            while done + 4 <= rows {
                done +=
                    transpose::<S, E, 1>(simd, at(done, 0), row_stride, out.from(done, 0), columns);
            }
        }
        /// The rows are copied in strips so short that their cache lines last from one column to
        /// the next.
        const COPIED_ROWS: usize = 8;
        while done + COPIED_ROWS <= rows {
            for j in 0..columns {
                for i in done..done + COPIED_ROWS {
                    out.entry::<T>(i, j).write(read(at(i, j).cast::<E>()));
                }
            }
            done += COPIED_ROWS;
        }
        for i in done..rows {
            for j in 0..columns {
                out.entry::<T>(i, j).write(read(at(i, j).cast::<E>()));
            }
        }
    }
}

/// Copies `4 * BLOCKS` contiguous rows of real elements by 4 x 4 transposes, and returns that
/// number of rows.
///
/// # Safety
/// Those rows must be readable and have `columns` elements, at least four, with room for them in `out`.
#[inline(always)]
unsafe fn transpose<S: Isa, E: Element, const BLOCKS: usize>(
    simd: S,
    start: *const u8,
    row_stride: isize,
    out: Raw,
    columns: usize,
) -> usize {
    // The last four columns overlap their neighbours rather than run past the edge.
    for j in (0..columns).step_by(4).map(|j| j.min(columns - 4)) {
        let mut from = start.wrapping_add(j * size_of::<E>());
        for first in 0..BLOCKS {
            let mut block = [[0.0; 4]; 4];
            for row in &mut block {
                // SAFETY: the caller vouches for the rows, and any bits are an `E`.
                let elements = unsafe { from.cast::<[E; 4]>().read_unaligned() };
                if E::IS_F32 {
                    *row = simd.widen(bytemuck::cast(elements));
                } else {
                    for i in 0..4 {
                        (row[i], _) = elements[i].widen();
                    }
                }
                from = from.wrapping_offset(row_stride);
            }
            let block = simd.transpose(block);
            for i in 0..4 {
                // SAFETY: the caller vouches for the room.
                unsafe { out.at(4 * first, j + i).cast::<[f64; 4]>().write(block[i]) };
            }
        }
    }
    4 * BLOCKS
}

/// Reads one element, which need not be aligned, and widens it to `T`.
///
/// # Safety
/// `from` must be readable.
#[inline(always)]
unsafe fn read<E: Element, T: Scalar>(from: *const E) -> T {
    // SAFETY: the caller vouches for the address, and any bits are an `E`.
    let (re, im) = unsafe { from.read_unaligned() }.widen();
    T::from_parts(re, im)
}
