//! The precision of a column's values. It is the precision of their type, except that a column of
//! whole numbers counts as exact.

use crate::design::{Dtype, Rows, fold_rows};
use crate::error::Result;
use crate::matrix::{Columns, ColumnsMut, View, zeros};
use crate::scalar::{EPS32, Scalar};

/// The number of leading rows that are checked first. A column that has fractions nearly always has
/// one among them, and then no more rows need be read.
const HEAD_ROWS: usize = 32;

/// Whether a [precision](Dtype::precision) is as coarse as that of float32 or float16.
#[inline]
pub fn is_single(precision: f64) -> bool {
    precision > EPS32
}

/// Whether `values` are whole numbers, and small enough that a type of this `precision` could have
/// stored a fractional part beside them. NaN, which is a missing value, is passed over.
pub fn are_exact(values: &[f64], precision: f64) -> bool {
    let limit = if precision > Dtype::F32.precision() { 1 << 10 } else { 1 << 23 };
    let is_exact =
        |x: f64| x.is_nan() | ((x.abs() < f64::from(limit)) & (x == f64::from(x as i32)));
    values.iter().fold(true, |all, &x| all & is_exact(x))
}

/// The precision of the values in each column of `source`, given the precisions of their `types`.
pub fn precisions_of_values<T: Scalar>(source: &dyn Rows<T>, types: Vec<f64>) -> Result<Vec<f64>> {
    if !types.iter().copied().any(is_single) {
        return Ok(types);
    }
    let (rows, columns) = source.shape();
    let check = |is_whole: &mut Vec<bool>, _, block: View<'_, T>| {
        for (j, is_whole) in is_whole.iter_mut().enumerate() {
            *is_whole = *is_whole && are_exact(bytemuck::cast_slice(block.col(j)), types[j]);
        }
        Ok(())
    };
    let mut is_whole = Vec::from_iter(types.iter().copied().map(is_single));
    let mut head = zeros(rows.min(HEAD_ROWS), columns)?;
    source.fill(0, head.all_mut())?;
    check(&mut is_whole, 0, head.all())?;
    if is_whole.contains(&true) {
        let both = |a: Vec<bool>, b: Vec<bool>| a.into_iter().zip(b).map(|(a, b)| a & b).collect();
        is_whole = fold_rows(source, is_whole, check, both)?;
    }
    let precision = |(is_whole, of_type)| if is_whole { Dtype::F64.precision() } else { of_type };
    Ok(is_whole.into_iter().zip(types.iter().copied()).map(precision).collect())
}
