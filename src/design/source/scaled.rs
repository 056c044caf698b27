//! A source with each column multiplied by a number.

use crate::design::Rows;
use crate::error::Result;
use crate::kernel::scale_columns;
use crate::matrix::{ColumnsMut, ViewMut};
use crate::scalar::Scalar;

/// `source` with column `j` multiplied by `factors[j]`. Nothing is rounded if the factors are
/// powers of two or zero.
pub struct Scaled<'a, T> {
    pub source: &'a dyn Rows<T>,
    pub factors: &'a [f64],
}

impl<T: Scalar> Rows<T> for Scaled<'_, T> {
    fn shape(&self) -> (usize, usize) {
        self.source.shape()
    }

    fn fill(&self, start: usize, mut out: ViewMut<'_, T>) -> Result<()> {
        self.source.fill(start, out.all_mut())?;
        scale_columns(out, |j| self.factors[j]);
        Ok(())
    }
}
