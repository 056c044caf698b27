//! One source above another.

use crate::design::Rows;
use crate::error::Result;
use crate::matrix::{ViewMut, split_rows};
use crate::scalar::Scalar;

/// The rows of the first source, followed by those of the second. The two must have the same number
/// of columns.
pub struct Concatenated<'a, T>(pub &'a dyn Rows<T>, pub &'a dyn Rows<T>);

impl<T: Scalar> Rows<T> for Concatenated<'_, T> {
    fn shape(&self) -> (usize, usize) {
        let Self(upper, lower) = self;
        let (upper_rows, columns) = upper.shape();
        let (lower_rows, _) = lower.shape();
        (upper_rows + lower_rows, columns)
    }

    fn fill(&self, start: usize, out: ViewMut<'_, T>) -> Result<()> {
        let Self(upper, lower) = self;
        let (upper_rows, _) = upper.shape();
        let from_upper = upper_rows.saturating_sub(start).min(out.nrows());
        let (top, bottom) = split_rows(out, from_upper);
        if top.nrows() > 0 {
            upper.fill(start, top)?;
        }
        if bottom.nrows() > 0 {
            lower.fill(start.saturating_sub(upper_rows), bottom)?;
        }
        Ok(())
    }
}
