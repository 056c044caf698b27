//! Passes over single columns.

use super::simd::{Isa, dispatch, for_each_vector, vectorized};
use crate::matrix::{ColumnsMut, ViewMut};
use crate::scalar::Scalar;

/// The sum of squared moduli, with no guard against overflow.
pub fn squared_norm<T: Scalar>(column: &[T]) -> f64 {
    #[inline(always)]
    fn run<S: Isa>(simd: S, parts: &[f64]) -> f64 {
        let mut sums = [simd.zero(); 2];
        for_each_vector!(S, parts.len(), |at, count, TAIL| {
            // SAFETY: the macro keeps `at + count` within the slice.
            let value = unsafe { simd.load::<TAIL>(parts.as_ptr().add(at), count) };
            sums = [sums[1], simd.add_product(sums[0], value, value)];
        });
        simd.reduce_sum_f64s(simd.add_f64s(sums[0], sums[1]))
    }
    dispatch!(|simd| run(simd, bytemuck::cast_slice(column)))
}

/// The largest absolute value of any real or imaginary part. It is not finite if a part is not.
pub fn largest_magnitude<T: Scalar>(column: &[T]) -> f64 {
    let parts: &[i64] = bytemuck::cast_slice(column);
    // Without the sign bit, floats are ordered as their bits are, with NaN above infinity.
    let bits = vectorized(
        #[inline(always)]
        || parts.iter().fold(0, |most, part| most.max(part & i64::MAX)),
    );
    f64::from_bits(bits as u64)
}

/// Multiplies row `i` by `factors[i]`.
pub fn scale_rows<T: Scalar>(mut matrix: ViewMut<'_, T>, factors: &[f64]) {
    assert_eq!(matrix.nrows(), factors.len());
    vectorized(
        #[inline(always)]
        || {
            for j in 0..matrix.ncols() {
                for (entry, &factor) in matrix.col_mut(j).iter_mut().zip(factors) {
                    *entry = entry.scale(factor);
                }
            }
        },
    );
}

/// Multiplies column `j` by `factor(j)`.
#[inline]
pub fn scale_columns<T: Scalar>(mut matrix: ViewMut<'_, T>, factor: impl Fn(usize) -> f64) {
    for j in 0..matrix.ncols() {
        let factor = factor(j);
        if factor != 1.0 {
            matrix.col_mut(j).iter_mut().for_each(|entry| *entry = entry.scale(factor));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kernel::on_every_level;

    #[test]
    fn norms_and_magnitudes_see_every_entry() {
        on_every_level(|| {
            for length in 1..40 {
                let mut column: Vec<f64> = (1..=length).map(|i| -f64::from(i)).collect();
                let squares = length * (length + 1) * (2 * length + 1) / 6;
                assert_eq!(squared_norm(&column), f64::from(squares));
                assert_eq!(largest_magnitude(&column), f64::from(length));
                column[0] = -f64::NAN;
                assert!(largest_magnitude(&column).is_nan());
            }
        });
    }
}
