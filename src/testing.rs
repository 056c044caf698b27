//! Seeded matrices for the unit tests.

use crate::matrix::Matrix;
use crate::random::Generator;
use crate::scalar::Scalar;

pub struct Random(Generator);

impl Random {
    pub fn new(seed: u64) -> Self {
        Self(Generator::new(seed))
    }

    /// Draws a matrix whose entries have real and imaginary parts uniform on `[-1, 1)`.
    pub fn matrix<T: Scalar>(&mut self, rows: usize, columns: usize) -> Matrix<T> {
        Matrix::from_fn(rows, columns, |_, _| self.0.signed())
    }

    /// A matrix with the singular values `values`, and zeros after them.
    pub fn with_spectrum<T: Scalar>(
        &mut self,
        rows: usize,
        columns: usize,
        values: &[f64],
    ) -> Matrix<T> {
        let mut left = self.matrix::<T>(rows, values.len()).qr().q();
        let right = self.matrix::<T>(columns, values.len()).qr().q();
        for (mut column, &value) in left.column_iter_mut().zip(values) {
            column.scale_mut(value);
        }
        left * right.adjoint()
    }
}
