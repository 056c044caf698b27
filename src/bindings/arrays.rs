//! The one place that reads a NumPy array's type, byte order and strides.
//!
//! The `numpy` crate's typed views assume alignment and round byte strides to whole elements, so
//! they misread a field of a packed record. [`Strided`] assumes neither.

use numpy::{PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;

use crate::bindings::call::LinAlgError;
use crate::design::{Dtype, Stack, Strided};

pub type Array<'py> = Bound<'py, PyUntypedArray>;

/// An array of numbers, seen as a stack of matrices. It owns its shape, since another thread may
/// give the array a new one, and free the old, as soon as the GIL is released.
#[derive(Clone)]
pub struct Operand<'a> {
    /// The first matrix of the stack.
    first: Strided<'a>,
    /// The lengths of the leading axes, which index the stack.
    pub leading: Vec<usize>,
    /// The strides of the leading axes, in bytes.
    strides: Vec<isize>,
    /// Whether the members are vectors, which are seen as matrices of one column.
    pub is_vector: bool,
}

impl<'a> Operand<'a> {
    /// Reads a stack of matrices, which the last two axes make up.
    #[inline]
    pub fn matrices(array: &'a Array<'_>) -> PyResult<Self> {
        Self::new(array, 2)
    }

    /// Reads the right-hand sides for the matrices `a`. They are vectors if `array` is 1-D or has
    /// one axis fewer than `a`, and otherwise matrices.
    #[inline]
    pub fn right_of(a: &Self, array: &'a Array<'_>) -> PyResult<Self> {
        let vectors = array.ndim() <= 1 || array.ndim() == a.leading.len() + 1;
        Self::new(array, if vectors { 1 } else { 2 })?.with_rows(a.shape().0)
    }

    /// Reads a 1-D array as one column, and any other as matrices.
    pub fn columns(array: &'a Array<'_>) -> PyResult<Self> {
        Self::new(array, array.ndim().clamp(1, 2))
    }

    /// Reads a stack whose members are made up of the last `axes` axes, which must be 1 or 2.
    #[inline]
    pub fn new(array: &'a Array<'_>, axes: usize) -> PyResult<Self> {
        Self::read(array, axes, false)
    }

    /// Reads a model's columns. Unlike the operands of NumPy's solvers, they may be in half
    /// precision.
    pub fn of_model(array: &'a Array<'_>) -> PyResult<Self> {
        Self::read(array, array.ndim().clamp(1, 2), true)
    }

    #[inline]
    fn read(array: &'a Array<'_>, axes: usize, allows_half: bool) -> PyResult<Self> {
        let Some(split) = array.ndim().checked_sub(axes) else {
            let wanted = if axes == 1 { "one" } else { "two" };
            let given = array.ndim();
            return Err(LinAlgError::new_err(format!(
                "{given}-dimensional array given; it must be at least {wanted}-dimensional"
            )));
        };
        let dtype = array.dtype();
        let kind = match (dtype.kind(), dtype.itemsize()) {
            (b'f', 8) => Dtype::F64,
            (b'f', 4) => Dtype::F32,
            (b'f', 2) if allows_half => Dtype::F16,
            (b'c', 16) => Dtype::ComplexF64,
            (b'c', 8) => Dtype::ComplexF32,
            (b'b', 1) => Dtype::Bool,
            (b'i', 1) => Dtype::I8,
            (b'i', 2) => Dtype::I16,
            (b'i', 4) => Dtype::I32,
            (b'i', 8) => Dtype::I64,
            (b'u', 1) => Dtype::U8,
            (b'u', 2) => Dtype::U16,
            (b'u', 4) => Dtype::U32,
            (b'u', 8) => Dtype::U64,
            _ => {
                return Err(PyTypeError::new_err(format!(
                    "array type {dtype} is unsupported; convert it to float64 or complex128"
                )));
            }
        };
        let (leading, shape) = array.shape().split_at(split);
        let (leading_strides, member_strides) = array.strides().split_at(split);
        let shape = (shape[0], *shape.get(1).unwrap_or(&1));
        let strides = (member_strides[0], *member_strides.get(1).unwrap_or(&0));
        let swapped = dtype.is_native_byteorder() == Some(false);
        // SAFETY: this is the array's own description of its memory, which it keeps alive for `'a`.
        // If the stack is empty, `first` is never read. As with NumPy's own routines, a thread that
        // writes to the array meanwhile changes the numbers that are read, and nothing else.
        let first = unsafe {
            let start = (*array.as_array_ptr()).fields.data.cast_const().cast();
            Strided::new(start, shape, strides, kind, swapped)
        };
        Ok(Self {
            first,
            leading: leading.to_vec(),
            strides: leading_strides.to_vec(),
            is_vector: axes == 1,
        })
    }

    /// Returns this right-hand side if it has `rows` rows, and otherwise an error.
    #[inline]
    pub fn with_rows(self, rows: usize) -> PyResult<Self> {
        let given = self.shape().0;
        if given != rows {
            return Err(LinAlgError::new_err(format!(
                "Incompatible dimensions: the matrix has {rows} rows and the right-hand side {given}"
            )));
        }
        Ok(self)
    }

    #[inline]
    pub fn shape(&self) -> (usize, usize) {
        self.first.shape()
    }

    #[inline]
    pub fn dtype(&self) -> Dtype {
        self.first.dtype()
    }

    /// The number of entries in one member, counting an empty axis as one long.
    #[inline]
    pub fn entries(&self) -> usize {
        self.shape().0.max(1).saturating_mul(self.shape().1.max(1))
    }

    /// Returns the one matrix, or an error if this is a stack.
    #[inline]
    pub fn only(&self) -> PyResult<Strided<'a>> {
        if !self.leading.is_empty() {
            return Err(LinAlgError::new_err(format!(
                "expected a single matrix or vector, not a stack of shape {:?}",
                self.leading
            )));
        }
        Ok(self.first)
    }

    /// Returns the members broadcast to `shape`, which must come from [`broadcast`].
    pub fn stack(&self, shape: &[usize]) -> Stack<'a> {
        let added = shape.len() - self.leading.len();
        let stride = |axis: usize| match axis.checked_sub(added) {
            Some(given_axis) if self.leading[given_axis] != 1 => {
                assert_eq!(self.leading[given_axis], shape[axis]);
                self.strides[given_axis]
            }
            _ => 0,
        };
        // SAFETY: each axis either is the array's own or has stride zero.
        unsafe {
            Stack::new(
                self.first,
                shape.iter().enumerate().map(|(axis, &length)| (length, stride(axis))).collect(),
            )
        }
    }
}

/// Returns the shape to which the leading axes of `operands` broadcast.
pub fn broadcast<'a, 'b: 'a>(
    operands: impl IntoIterator<Item = &'a Operand<'b>>,
) -> PyResult<Vec<usize>> {
    let mut shape: Vec<usize> = Vec::new();
    for operand in operands {
        let mut joined = vec![1; operand.leading.len().saturating_sub(shape.len())];
        joined.extend(&shape);
        for (length, &given_length) in joined.iter_mut().rev().zip(operand.leading.iter().rev()) {
            if *length == 1 {
                *length = given_length;
            } else if given_length != 1 && given_length != *length {
                let given = &operand.leading;
                return Err(LinAlgError::new_err(format!(
                    "Incompatible dimensions: stacks of shapes {shape:?} and {given:?} do not broadcast"
                )));
            }
        }
        shape = joined;
    }
    Ok(shape)
}
