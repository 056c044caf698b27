//! NumPy arrays, scalars and dicts for results. A failed allocation is a `MemoryError`.

use std::ffi::c_int;

use numpy::npyffi::{PY_ARRAY_API, npy_intp};
use numpy::{Complex32, Element, PyArray1, PyArrayDescrMethods, PyArrayMethods};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::design::Strided;
use crate::matrix::{Columns, ColumnsMut, Matrix, zeros};
use crate::scalar::{Complex64, Scalar};

/// From this many entries, a result keeps the order that it was computed in, since a transposed copy would
/// cost a large share of the whole call.
const LARGE_RESULT_ENTRIES: usize = 1 << 16;

pub type Object<'py> = Bound<'py, PyAny>;

/// Builds a dict of the given keys and values.
macro_rules! record {
    ($py:expr, $($key:literal: $value:expr),+ $(,)?) => {{
        let fields = pyo3::types::PyDict::new($py);
        $(fields.set_item($key, $value)?;)+
        fields
    }};
}
pub(super) use record;

/// A dict whose keys name the fields of a result, or of something that is stored.
pub type Record<'py> = Bound<'py, PyDict>;

/// A scalar type that NumPy has in double and in single precision.
pub trait Number: Scalar + Element {
    /// Rounds the number to single precision.
    fn narrow(self) -> impl Element + Copy;
}

impl Number for f64 {
    fn narrow(self) -> impl Element + Copy {
        self as f32
    }
}

impl Number for Complex64 {
    fn narrow(self) -> impl Element + Copy {
        Complex32::new(self.re as f32, self.im as f32)
    }
}

/// Returns a new C-ordered array whose entry `i`, in memory order, is `entry(i)`.
#[inline]
pub fn tabulated<'py, E: Element + Copy>(
    py: Python<'py>,
    shape: &[usize],
    entry: impl Fn(usize) -> E,
) -> PyResult<Object<'py>> {
    // SAFETY: lengths fit `npy_intp`, which has the layout of `usize`, and NumPy only reads them.
    // The new array takes over the reference to its type, and has room for every entry written.
    unsafe {
        let lengths = shape.as_ptr().cast::<npy_intp>().cast_mut();
        let dtype = E::get_dtype(py).into_dtype_ptr();
        let array = Bound::from_owned_ptr_or_err(
            py,
            PY_ARRAY_API.PyArray_Empty(py, shape.len() as c_int, lengths, dtype, 0),
        )?;
        let data = (*array.as_ptr().cast::<numpy::npyffi::PyArrayObject>()).fields.data.cast::<E>();
        (0..shape.iter().product()).for_each(|i| data.add(i).write(entry(i)));
        Ok(array)
    }
}

/// Returns `value` as a NumPy scalar.
#[inline]
pub fn scalar<E: Element + Copy>(py: Python<'_>, mut value: E) -> PyResult<Object<'_>> {
    let dtype = E::get_dtype(py);
    // SAFETY: `value` is of that type. NumPy copies it, and only borrows the type.
    unsafe {
        let object = PY_ARRAY_API.PyArray_Scalar(
            py,
            (&raw mut value).cast(),
            dtype.as_dtype_ptr(),
            std::ptr::null_mut(),
        );
        Bound::from_owned_ptr_or_err(py, object)
    }
}

/// Builds results in one precision.
#[derive(Clone, Copy)]
pub struct ResultBuilder<'py> {
    pub py: Python<'py>,
    /// Whether results are rounded to single precision.
    pub single: bool,
}

impl<'py> ResultBuilder<'py> {
    pub fn double(py: Python<'py>) -> Self {
        Self { py, single: false }
    }

    /// Returns an array as [`tabulated`] does, but in this precision, and a scalar if `shape` is
    /// empty.
    #[inline]
    pub fn tabulate<T: Number>(
        self,
        shape: &[usize],
        entry: impl Fn(usize) -> T,
    ) -> PyResult<Object<'py>> {
        match (self.single, shape.is_empty()) {
            (false, false) => tabulated(self.py, shape, entry),
            (false, true) => scalar(self.py, entry(0)),
            (true, false) => tabulated(self.py, shape, |i| entry(i).narrow()),
            (true, true) => scalar(self.py, entry(0).narrow()),
        }
    }

    /// Returns the array of `values`, which are in C order. A large one in double precision is
    /// handed over without a copy.
    #[inline]
    pub fn array<T: Number>(self, shape: &[usize], values: Vec<T>) -> PyResult<Object<'py>> {
        /// Copying fewer entries than this is cheaper than wrapping them.
        const WORTH_WRAPPING: usize = 1024;
        if self.single || values.len() < WORTH_WRAPPING {
            return self.tabulate(shape, |i| values[i]);
        }
        Ok(PyArray1::from_vec(self.py, values).reshape(shape)?.into_any())
    }

    /// Returns a matrix as an array in Fortran order or, if `is_vector`, its only column as a 1-D
    /// array.
    pub fn matrix<T: Number>(self, matrix: Matrix<T>, is_vector: bool) -> PyResult<Object<'py>> {
        let (rows, columns) = matrix.shape();
        if is_vector {
            return self.array(&[rows], matrix.data.into());
        }
        self.array(&[columns, rows], matrix.data.into())?.getattr(pyo3::intern!(self.py, "T"))
    }

    /// Returns a matrix as an array, in C order unless it is large. If `is_vector`, it returns the only
    /// column as a 1-D array.
    #[inline]
    pub fn solution<T: Number>(self, x: Matrix<T>, is_vector: bool) -> PyResult<Object<'py>> {
        let (rows, columns) = x.shape();
        if is_vector {
            return self.array(&[rows], x.data.into());
        }
        if x.len() >= LARGE_RESULT_ENTRIES {
            return self.matrix(x, false);
        }
        let mut by_rows = zeros::<T>(columns, rows)?;
        Strided::from(x.all()).transposed().read(by_rows.all_mut());
        drop(x);
        self.array(&[rows, columns], by_rows.data.into())
    }
}
