//! Working storage laid out for the kernels.

use crate::error::Result;
use crate::matrix::{View, ViewMut, zeroed};
use crate::scalar::Scalar;

const CACHE_LINE: usize = 64;

/// A zero-filled column-major matrix whose columns start on cache lines. They lie an odd number
/// of lines apart, so that neighbouring columns never compete for one set of the cache.
#[derive(Debug)]
pub struct Tile<T> {
    storage: Vec<T>,
    offset: usize,
    stride: usize,
    rows: usize,
    columns: usize,
}

impl<T: Scalar> Tile<T> {
    /// The number of entries in a cache line, which is also the size of the widest vector.
    pub const LINE: usize = CACHE_LINE / size_of::<T>();

    #[inline]
    pub fn new(rows: usize, columns: usize) -> Result<Self> {
        let stride = (rows.div_ceil(Self::LINE) | 1) * Self::LINE;
        let storage = zeroed::<T>(stride, columns + 1)?;
        let offset = storage.as_ptr().addr().wrapping_neg() % CACHE_LINE / size_of::<T>();
        Ok(Self { storage, offset, stride, rows, columns })
    }

    /// A tile that holds a copy of `source`.
    pub fn copy_of(source: View<'_, T>) -> Result<Self> {
        let mut tile = Self::new(source.nrows(), source.ncols())?;
        crate::matrix::copy_into(tile.view_mut(), source);
        Ok(tile)
    }

    /// Shrinks the tile to its leading rows and columns, in the same storage.
    pub fn cropped(self, rows: usize, columns: usize) -> Self {
        assert!(rows <= self.rows && columns <= self.columns);
        Self { rows, columns, ..self }
    }

    #[inline]
    pub fn view(&self) -> View<'_, T> {
        let data = &self.storage[self.offset..];
        let (rows, columns) = (nalgebra::Dyn(self.rows), nalgebra::Dyn(self.columns));
        View::from_slice_with_strides_generic(
            data,
            rows,
            columns,
            nalgebra::U1,
            nalgebra::Dyn(self.stride),
        )
    }

    #[inline]
    pub fn view_mut(&mut self) -> ViewMut<'_, T> {
        self.top_mut(self.rows)
    }

    /// A mutable view of the first `rows` rows.
    #[inline]
    pub fn top_mut(&mut self, rows: usize) -> ViewMut<'_, T> {
        assert!(rows <= self.rows);
        let shape = (nalgebra::Dyn(rows), nalgebra::Dyn(self.columns));
        let strides = (nalgebra::U1, nalgebra::Dyn(self.stride));
        let start = self.storage[self.offset..].as_mut_ptr();
        // SAFETY: a spare column covers the offset, and columns do not overlap: `rows <= stride`.
        ViewMut::from_data(unsafe {
            nalgebra::ViewStorageMut::from_raw_parts(start, shape, strides)
        })
    }
}
