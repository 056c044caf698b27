//! Passes over single columns.

use super::simd::{Isa, dispatch, for_each_vector, get, vectorized};
use crate::matrix::{Columns, ColumnsMut, View, ViewMut};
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

/// The largest absolute value of any real or imaginary part. The result is NaN or infinite if any
/// part is.
pub fn largest_magnitude<T: Scalar>(column: &[T]) -> f64 {
    let parts: &[i64] = bytemuck::cast_slice(column);
    // Without the sign bit, floats are ordered as their bits are, with NaN above infinity.
    let bits = vectorized(
        #[inline(always)]
        || parts.iter().fold(0, |largest, part| largest.max(part & i64::MAX)),
    );
    f64::from_bits(bits as u64)
}

/// `c += aᴴ b`, by blocked pairwise summation: short runs are summed in sequence and then combined
/// as a tree, so that even equal terms leave an error under 2 eps.
pub fn add_inner_pairwise<T: Scalar>(mut c: ViewMut<'_, T>, a: View<'_, T>, b: View<'_, T>) {
    /// The number of running sums, and also the number of vectors that each takes in before they
    /// are combined.
    const PARTIAL_SUMS: usize = 8;
    #[inline(always)]
    fn dot<S: Isa, T: Scalar>(simd: S, a: &[f64], b: &[f64]) -> T {
        let lanes = S::F64_LANES;
        let mut total = T::ZERO;
        let block = PARTIAL_SUMS * PARTIAL_SUMS * lanes;
        for (a, b) in a.chunks(block).zip(b.chunks(block)) {
            let mut sums = [simd.empty_dot(); PARTIAL_SUMS];
            let mut done = 0;
            let length = a.len().min(b.len());
            // SAFETY: every load ends within `length`.
            unsafe {
                while done + PARTIAL_SUMS * lanes <= length {
                    for sum in &mut sums {
                        simd.extend_dot::<T>(
                            sum,
                            get(simd, a.as_ptr(), done),
                            get(simd, b.as_ptr(), done),
                        );
                        done += lanes;
                    }
                }
                for_each_vector!(S, length - done, |at, count, TAIL| {
                    let (a, b) = (a.as_ptr().add(done + at), b.as_ptr().add(done + at));
                    simd.extend_dot::<T>(
                        &mut sums[0],
                        simd.load::<TAIL>(a, count),
                        simd.load::<TAIL>(b, count),
                    );
                });
            }
            for width in [4, 2, 1] {
                for i in 0..width {
                    sums[i].re = simd.add_f64s(sums[i].re, sums[i + width].re);
                    sums[i].im = simd.add_f64s(sums[i].im, sums[i + width].im);
                }
            }
            total += simd.finish_dot::<T>(sums[0]);
        }
        total
    }
    if b.ncols() > 0 {
        dispatch!(|simd| for j in 0..b.ncols() {
            for i in 0..a.ncols() {
                c[(i, j)] += dot::<_, T>(
                    simd,
                    bytemuck::cast_slice(a.col(i)),
                    bytemuck::cast_slice(b.col(j)),
                );
            }
        });
    }
}

/// Subtracts the `j`th of `shifts` from every entry of column `j`.
pub fn shift_columns<T: Scalar>(mut matrix: ViewMut<'_, T>, shifts: impl Iterator<Item = T>) {
    vectorized(
        #[inline(always)]
        || {
            for (j, shift) in shifts.enumerate() {
                if shift != T::ZERO {
                    matrix.col_mut(j).iter_mut().for_each(|entry| *entry -= shift);
                }
            }
        },
    );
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

/// The sum of the `values`, each times `factor`.
pub fn scaled_sum(values: &[f64], factor: f64) -> f64 {
    let (groups, rest) = values.as_chunks::<16>();
    let sums = vectorized(
        #[inline(always)]
        || {
            groups.iter().fold([0.0; 16], |sums, group| {
                std::array::from_fn(|lane| sums[lane] + group[lane] * factor)
            })
        },
    );
    sums.iter().sum::<f64>() + rest.iter().map(|value| value * factor).sum::<f64>()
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
