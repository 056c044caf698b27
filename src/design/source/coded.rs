//! A categorical column, read in place from the integer codes that its library keeps.

use std::sync::Arc;

use crate::design::Strided;

#[derive(Clone, Debug)]
pub struct Coded<'a> {
    pub codes: Strided<'a>,
    /// What each code stands for. Any other code is a missing value.
    pub values: Arc<[f64]>,
}

impl Coded<'_> {
    /// Replaces codes that have been read by their values.
    pub fn decode(&self, column: &mut [f64]) {
        for entry in column {
            *entry = self.values.get(*entry as i32 as usize).copied().unwrap_or(f64::NAN);
        }
    }
}
