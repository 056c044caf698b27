//! One source above another.

use crate::design::Rows;
use crate::error::Result;
use crate::matrix::{ViewMut, split_rows};
use crate::scalar::Scalar;

/// They must have the same number of columns.
pub struct Concatenated<'a, T>(pub &'a dyn Rows<T>, pub &'a dyn Rows<T>);

impl<T: Scalar> Rows<T> for Concatenated<'_, T> {
    fn shape(&self) -> (usize, usize) {
        (self.0.shape().0 + self.1.shape().0, self.0.shape().1)
    }

    fn fill(&self, start: usize, out: ViewMut<'_, T>) -> Result<()> {
        let (m, height) = (self.0.shape().0, out.nrows());
        let (top, bottom) = split_rows(out, m.saturating_sub(start).min(height));
        if top.nrows() > 0 {
            self.0.fill(start, top)?;
        }
        if bottom.nrows() > 0 { self.1.fill(start.saturating_sub(m), bottom) } else { Ok(()) }
    }
}
