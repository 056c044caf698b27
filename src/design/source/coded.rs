//! A categorical column, read in place from the integer codes that its library keeps.

use std::sync::Arc;

use crate::design::Strided;

#[derive(Clone, Debug)]
pub struct Coded<'a> {
    pub codes: Strided<'a>,
    /// The value that each code stands for. A code outside this list is a missing value.
    pub values: Arc<[f64]>,
}

impl Coded<'_> {
    /// Replaces each code in `column` by its value, or by NaN if it has none.
    pub fn decode(&self, column: &mut [f64]) {
        for entry in column {
            *entry = self.values.get(*entry as i32 as usize).copied().unwrap_or(f64::NAN);
        }
    }
}
