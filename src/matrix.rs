//! nalgebra's matrices and views as this crate uses them: column-major, allocated fallibly, and
//! split into parts that outlive the view they came from.

use nalgebra::{Const, DMatrix, DMatrixView, DMatrixViewMut, Dyn, ViewStorageMut};

use crate::error::{Error, Result};
use crate::scalar::Scalar;

pub type Matrix<T> = DMatrix<T>;
pub type View<'a, T> = DMatrixView<'a, T>;
pub type ViewMut<'a, T> = DMatrixViewMut<'a, T>;

/// Up to this many bytes, `malloc` and a fill beat `calloc`, which skips the thread's cache.
const SMALL_ALLOCATION_BYTES: usize = 1024;
/// A large allocation must leave this many bytes free for the small vectors around it, whose
/// failure would abort the process.
const HEADROOM_BYTES: usize = 256 << 10;

/// Allocates `rows * columns` zeros, or returns an error where a plain `Vec` would abort the
/// process.
#[inline]
pub fn zeroed<T: bytemuck::Pod>(rows: usize, columns: usize) -> Result<Vec<T>> {
    let too_large = || Error::OutOfMemory { rows, columns };
    let length = rows.checked_mul(columns).ok_or_else(too_large)?;
    if length <= SMALL_ALLOCATION_BYTES / size_of::<T>() {
        let mut values = Vec::with_capacity(length);
        values.resize(length, std::hint::black_box(T::zeroed()));
        return Ok(values);
    }
    let values = bytemuck::try_zeroed_vec(length).map_err(|()| too_large())?;
    prepare_allocation(&values).map_err(|_| too_large())?;
    Ok(values)
}

/// Allocates an empty vector with room for `rows * columns` values, or returns an error.
pub fn reserved<T>(rows: usize, columns: usize) -> Result<Vec<T>> {
    let too_large = || Error::OutOfMemory { rows, columns };
    let mut values = Vec::new();
    values.try_reserve_exact(rows.saturating_mul(columns)).map_err(|_| too_large())?;
    prepare_allocation(values.spare_capacity_mut()).map_err(|_| too_large())?;
    Ok(values)
}

/// Allocates `rows * columns` copies of `value`, or returns an error.
pub fn filled<T: Clone>(rows: usize, columns: usize, value: T) -> Result<Vec<T>> {
    let mut values = reserved(rows, columns)?;
    values.resize(rows * columns, value);
    Ok(values)
}

/// Makes room in `values` for this many `more`, or returns an error.
#[inline]
pub fn make_room<T>(values: &mut Vec<T>, more: usize) -> Result<()> {
    if values.capacity() - values.len() >= more {
        return Ok(());
    }
    let rows = values.len().saturating_add(more);
    values.try_reserve(more).map_err(|_| Error::OutOfMemory { rows, columns: 1 })?;
    prepare_allocation(values.spare_capacity_mut())
}

/// Collects `values`, or returns an error where `collect` would abort the process.
pub fn collected<T>(values: impl ExactSizeIterator<Item = T>) -> Result<Vec<T>> {
    let mut all = reserved(values.len(), 1)?;
    all.extend(values);
    Ok(all)
}

/// Joins `parts` into one vector, or returns an error where `concat` would abort the process.
pub fn joined<T>(parts: Vec<Vec<T>>) -> Result<Vec<T>> {
    let mut all = reserved(parts.iter().map(Vec::len).sum(), 1)?;
    all.extend(parts.into_iter().flatten());
    Ok(all)
}

/// Fails unless the small vectors of the next step will have room. A loop that keeps small results
/// calls it, since none of them is large enough to be checked.
pub fn require_headroom() -> Result<()> {
    require_free(HEADROOM_BYTES)
}

/// Fails if a new allocation has left no headroom, and otherwise readies it for its first use.
#[inline]
fn prepare_allocation<T>(values: &[T]) -> Result<()> {
    if size_of_val(values) >= HEADROOM_BYTES / 4 {
        require_free(HEADROOM_BYTES)?;
    }
    #[cfg(target_os = "linux")]
    prefer_huge_pages(values);
    Ok(())
}

/// Fails unless `bytes` bytes can be allocated. The memory is never touched, so the check takes
/// next to no time.
pub fn require_free(bytes: usize) -> Result<()> {
    let mut spare = Vec::<u8>::new();
    spare
        .try_reserve_exact(bytes)
        .map_err(|_| Error::OutOfMemory { rows: bytes / 8, columns: 1 })?;
    std::hint::black_box(spare);
    Ok(())
}

/// Asks Linux to back `values` with huge pages. With small pages, the page faults of first touching
/// a large block cost more than filling it.
#[cfg(target_os = "linux")]
fn prefer_huge_pages<T>(values: &[T]) {
    const HUGE_PAGE: usize = 2 << 20;
    let skipped = values.as_ptr().addr().wrapping_neg() % HUGE_PAGE;
    let whole_pages = size_of_val(values).saturating_sub(skipped) / HUGE_PAGE * HUGE_PAGE;
    if whole_pages > 0 {
        // SAFETY: the range lies inside `values`, and this advice never changes its contents.
        unsafe {
            libc::madvise(
                values.as_ptr().byte_add(skipped).cast_mut().cast(),
                whole_pages,
                libc::MADV_HUGEPAGE,
            )
        };
    }
}

/// Fails now if a huge matrix of this shape could not be allocated later, after much work. Smaller
/// matrices are not checked, so this does not protect an allocation that aborts on failure, as
/// [`require_room`] does.
#[inline]
pub fn check_room<T: Scalar>(rows: usize, columns: usize) -> Result<()> {
    /// A matrix with fewer entries than this is as quick to attempt as to check.
    const LEAST_CHECKED_ENTRIES: usize = 1 << 24;
    if rows.saturating_mul(columns) < LEAST_CHECKED_ENTRIES {
        return Ok(());
    }
    require_room::<T>(rows, columns)
}

/// Fails if a matrix of this shape cannot be allocated now. It stands before code whose own
/// allocations would abort the process if they failed.
pub fn require_room<T: Scalar>(rows: usize, columns: usize) -> Result<()> {
    let bytes = rows.saturating_mul(columns).saturating_mul(size_of::<T>());
    let spare = if bytes >= HEADROOM_BYTES / 4 { HEADROOM_BYTES } else { 0 };
    require_free(bytes.saturating_add(spare)).map_err(|_| Error::OutOfMemory { rows, columns })
}

/// A matrix of zeros.
#[inline]
pub fn zeros<T: Scalar>(rows: usize, columns: usize) -> Result<Matrix<T>> {
    Ok(Matrix::from_vec(rows, columns, zeroed(rows, columns)?))
}

/// The identity matrix, or its leading rows or columns if the shape is not square.
pub fn identity<T: Scalar>(rows: usize, columns: usize) -> Result<Matrix<T>> {
    let mut matrix = zeros(rows, columns)?;
    matrix.fill_diagonal(T::ONE);
    Ok(matrix)
}

/// A matrix whose entry in row `i` and column `j` is `entry(i, j)`.
#[inline]
pub fn tabulate<T: Scalar>(
    rows: usize,
    columns: usize,
    mut entry: impl FnMut(usize, usize) -> T,
) -> Result<Matrix<T>> {
    let mut matrix = zeros(rows, columns)?;
    for j in 0..columns {
        for (i, slot) in matrix.col_mut(j).iter_mut().enumerate() {
            *slot = entry(i, j);
        }
    }
    Ok(matrix)
}

/// An owned copy of a view.
#[inline]
pub fn copy_of<T: Scalar>(source: View<'_, T>) -> Result<Matrix<T>> {
    let mut matrix = zeros(source.nrows(), source.ncols())?;
    copy_into(matrix.all_mut(), source);
    Ok(matrix)
}

/// Overwrites `target` with `source`, a column at a time.
#[inline]
pub fn copy_into<T: Scalar>(mut target: ViewMut<'_, T>, source: View<'_, T>) {
    assert_eq!(target.shape(), source.shape());
    for j in 0..source.ncols() {
        target.col_mut(j).copy_from_slice(source.col(j));
    }
}

/// Returns the conjugate transpose of `source`.
pub fn adjoint_of<T: Scalar>(source: View<'_, T>) -> Result<Matrix<T>> {
    /// The rows are transposed in strips of one cache line of `f64`, so that each line of the
    /// source is read once.
    const ROWS_PER_LINE: usize = 8;
    let (rows, columns) = source.shape();
    let mut result = zeros(columns, rows)?;
    for (strip, out) in result.as_mut_slice().chunks_mut(ROWS_PER_LINE * columns.max(1)).enumerate()
    {
        for j in 0..columns {
            for (i, entry) in
                source.col(j)[strip * ROWS_PER_LINE..].iter().take(ROWS_PER_LINE).enumerate()
            {
                out[i * columns + j] = entry.conjugate();
            }
        }
    }
    Ok(result)
}

/// Access to a column-major matrix: each column as a slice, or the whole as a view.
pub trait Columns<T> {
    fn col(&self, j: usize) -> &[T];
    fn all(&self) -> View<'_, T>;
}

/// The mutable side of [`Columns`].
pub trait ColumnsMut<T> {
    fn col_mut(&mut self, j: usize) -> &mut [T];
    fn all_mut(&mut self) -> ViewMut<'_, T>;
}

impl<T, S> Columns<T> for nalgebra::Matrix<T, Dyn, Dyn, S>
where
    S: nalgebra::RawStorage<T, Dyn, Dyn, RStride = Const<1>, CStride = Dyn>,
{
    #[inline(always)]
    fn col(&self, j: usize) -> &[T] {
        assert!(j < self.ncols());
        // SAFETY: the column exists, and its entries are adjacent because the row stride is 1.
        unsafe { std::slice::from_raw_parts(self.data.get_address_unchecked(0, j), self.nrows()) }
    }

    #[inline(always)]
    fn all(&self) -> View<'_, T> {
        self.view_range(.., ..)
    }
}

impl<T, S> ColumnsMut<T> for nalgebra::Matrix<T, Dyn, Dyn, S>
where
    S: nalgebra::RawStorageMut<T, Dyn, Dyn, RStride = Const<1>, CStride = Dyn>,
{
    #[inline(always)]
    fn col_mut(&mut self, j: usize) -> &mut [T] {
        assert!(j < self.ncols());
        let start = self.data.get_address_unchecked_mut(0, j);
        let length = self.nrows();
        // SAFETY: as in `col`, and `self` is borrowed mutably for as long as the slice lives.
        unsafe { std::slice::from_raw_parts_mut(start, length) }
    }

    #[inline(always)]
    fn all_mut(&mut self) -> ViewMut<'_, T> {
        self.view_range_mut(.., ..)
    }
}

/// A slice as a matrix of one column.
#[inline]
pub fn as_column<T: Scalar>(values: &[T]) -> View<'_, T> {
    View::from_slice(values, values.len(), 1)
}

/// A mutable slice as a matrix of one column.
#[inline]
pub fn as_column_mut<T: Scalar>(values: &mut [T]) -> ViewMut<'_, T> {
    let rows = values.len();
    ViewMut::from_slice(values, rows, 1)
}

/// Cuts `view` in two. The first part has `first_shape`, and the second starts at the entry
/// `(top, left)`, which must lie on the top or the left edge.
#[inline(always)]
fn split<T>(
    mut view: ViewMut<'_, T>,
    first_shape: (usize, usize),
    (top, left): (usize, usize),
) -> (ViewMut<'_, T>, ViewMut<'_, T>) {
    let (rows, columns) = view.shape();
    assert!(top <= rows && left <= columns);
    let start = view.as_mut_ptr();
    let (_, stride) = view.strides();
    let part = |offset: usize, (rows, columns): (usize, usize)| {
        let (shape, strides) = ((Dyn(rows), Dyn(columns)), (Const::<1>, Dyn(stride)));
        // SAFETY: both parts lie inside `view`, which is consumed, and they share no entry.
        let data =
            unsafe { ViewStorageMut::from_raw_parts(start.wrapping_add(offset), shape, strides) };
        ViewMut::from_data(data)
    };
    let second_shape = (rows - top, columns - left);
    (part(0, first_shape), part(top + left * stride, second_shape))
}

/// Splits a view into its first `at` rows and the rest.
#[inline(always)]
pub fn split_rows<T>(view: ViewMut<'_, T>, at: usize) -> (ViewMut<'_, T>, ViewMut<'_, T>) {
    let first_shape = (at, view.ncols());
    split(view, first_shape, (at, 0))
}

/// Splits a view into its first `at` columns and the rest.
#[inline(always)]
pub fn split_columns<T>(view: ViewMut<'_, T>, at: usize) -> (ViewMut<'_, T>, ViewMut<'_, T>) {
    let first_shape = (view.nrows(), at);
    split(view, first_shape, (0, at))
}

/// Successive blocks of at most `height` rows, each with the index of its first row.
pub fn row_blocks<T>(
    view: ViewMut<'_, T>,
    height: usize,
) -> impl ExactSizeIterator<Item = (usize, ViewMut<'_, T>)> {
    let rows = view.nrows();
    let mut rest = Some(view);
    (0..rows).step_by(height).map(move |start| {
        let (block, below) = split_rows(rest.take().expect("put back"), height.min(rows - start));
        rest = Some(below);
        (start, block)
    })
}

/// Successive blocks of at most `width` columns, each with the index of its first column.
pub fn column_blocks<T>(
    view: ViewMut<'_, T>,
    width: usize,
) -> impl ExactSizeIterator<Item = (usize, ViewMut<'_, T>)> {
    let columns = view.ncols();
    let mut rest = Some(view);
    (0..columns).step_by(width).map(move |start| {
        let (block, right) =
            split_columns(rest.take().expect("put back"), width.min(columns - start));
        rest = Some(right);
        (start, block)
    })
}
