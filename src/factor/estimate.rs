//! Cheap estimates of the largest and smallest singular values.

use super::dense::{inner, product, solve_upper, solve_upper_adjoint};
use crate::error::Result;
use crate::matrix::{Columns, ColumnsMut, Matrix, View, tabulate};
use crate::random::Generator;
use crate::scalar::{EPS, Scalar, norm};

/// Up to this order an explicit inverse is cheaper than iterating, and gives a true bound.
const MAX_EXPLICIT_INVERSE_ORDER: usize = 10;
/// The power method takes this many iterations, each of which multiplies by a matrix and by its
/// adjoint. After three, a random start in a thousand dimensions is within a factor of two of the
/// norm, and far closer if the singular values have a gap.
const POWER_ITERATIONS: usize = 3;

/// Returns the backward error of a reduction and a solve with `n` unknowns, relative to the norm of
/// the matrix. The true error is a few eps and grows slowly; the rest is room for the condition
/// estimate to be low.
#[inline]
pub fn rounding_level(n: usize) -> f64 {
    (16.0 + 2.0 * (n as f64).sqrt()) * EPS
}

/// The largest and the smallest singular value of a matrix, or estimates of them.
#[derive(Clone, Copy, Debug)]
pub struct Extremes {
    pub largest: f64,
    pub smallest: f64,
}

impl Extremes {
    /// Returns the condition number, which is at least 1, and is infinite where an estimate broke
    /// down.
    #[inline]
    pub fn cond(&self) -> f64 {
        let ratio = self.largest / self.smallest;
        if ratio.is_nan() { f64::INFINITY } else { ratio.max(1.0) }
    }
}

/// Estimates the extreme singular values of the square upper-triangular `r`, with column `j`
/// divided by `norms[j]`.
pub fn extremes<T: Scalar>(r: View<'_, T>, norms: &[f64]) -> Result<Extremes> {
    let n = r.ncols();
    if n <= MAX_EXPLICIT_INVERSE_ORDER {
        return Ok(explicit_bounds(r, norms));
    }
    Ok(Extremes { largest: scaled_norm(r, norms)?, smallest: smallest_singular_value(r, norms)? })
}

/// Estimates the smallest singular value of the square upper-triangular `r`, with column `j`
/// divided by `norms[j]`. Only the upper triangle is read.
pub fn smallest_singular_value<T: Scalar>(r: View<'_, T>, norms: &[f64]) -> Result<f64> {
    let n = r.ncols();
    let inverse_norm = norm_of(
        n,
        |mut v| solve_upper(r, v.all_mut()).map(|()| scale(v, |j| norms[j])),
        |v| {
            let mut v = scale(v, |j| norms[j]);
            solve_upper_adjoint(r, v.all_mut()).map(|()| v)
        },
    )?;
    // The smallest singular value is at most the smallest diagonal entry, whatever the start vector
    // missed.
    let diagonal = (0..n).map(|j| r[(j, j)].modulus() / norms[j]).fold(f64::INFINITY, f64::min);
    Ok(if inverse_norm.is_nan() { 0.0 } else { diagonal.min(1.0 / inverse_norm) })
}

/// Estimates from below the 2-norm of `r`, with column `j` divided by `norms[j]`.
pub fn scaled_norm<T: Scalar>(r: View<'_, T>, norms: &[f64]) -> Result<f64> {
    norm_of(
        r.ncols(),
        |v| product(r, scale(v, |j| 1.0 / norms[j]).all()),
        |v| Ok(scale(inner(r, v.all())?, |j| 1.0 / norms[j])),
    )
}

/// Multiplies entry `j` of a vector by `factor(j)`.
pub fn scale<T: Scalar>(mut vector: Matrix<T>, factor: impl Fn(usize) -> f64) -> Matrix<T> {
    vector
        .as_mut_slice()
        .iter_mut()
        .enumerate()
        .for_each(|(j, entry)| *entry = entry.scale(factor(j)));
    vector
}

/// Estimates from below the 2-norm of an operator on vectors of length `n`, by power iteration.
pub fn norm_of<T: Scalar>(
    n: usize,
    apply: impl Fn(Matrix<T>) -> Result<Matrix<T>>,
    apply_adjoint: impl Fn(Matrix<T>) -> Result<Matrix<T>>,
) -> Result<f64> {
    let mut generator = Generator::new(1);
    let mut vector = tabulate(n, 1, |_, _| generator.signed())?;
    let mut length = norm(vector.as_slice());
    for step in 0..2 * POWER_ITERATIONS {
        let reciprocal = 1.0 / length;
        vector = scale(vector, |_| reciprocal);
        vector = if step % 2 == 0 { apply(vector) } else { apply_adjoint(vector) }?;
        length = norm(vector.as_slice());
    }
    Ok(length)
}

/// Bounds the extreme singular values of `r`, with column `j` divided by `norms[j]`. The 2-norms of
/// that matrix and of its inverse are each bounded by the lesser of `‖M‖_F` and `√(‖M‖₁ ‖M‖∞)`. The
/// first is tight when one singular value dominates, and the second near a diagonal matrix.
fn explicit_bounds<T: Scalar>(r: View<'_, T>, norms: &[f64]) -> Extremes {
    /// The sums that give the Frobenius norm, the 1-norm and the ∞-norm of a matrix.
    #[derive(Default)]
    struct NormBound {
        squares: f64,
        largest_column_sum: f64,
        row_sums: [f64; MAX_EXPLICIT_INVERSE_ORDER],
    }
    impl NormBound {
        #[inline(always)]
        fn add<T: Scalar>(&mut self, column: impl Iterator<Item = T>) {
            let mut sum = 0.0;
            for (row, entry) in self.row_sums.iter_mut().zip(column) {
                let size =
                    if T::COMPLEX { entry.modulus_squared().sqrt() } else { entry.real().abs() };
                *row += size;
                sum += size;
                self.squares += size * size;
            }
            self.largest_column_sum = self.largest_column_sum.max(sum);
        }

        #[inline(always)]
        fn value(&self, n: usize) -> f64 {
            let product = self.largest_column_sum
                * self.row_sums[..n].iter().fold(0.0, |most: f64, &row| most.max(row));
            if self.squares.is_nan() { f64::INFINITY } else { product.min(self.squares).sqrt() }
        }
    }

    let n = r.ncols();
    if n == 0 {
        return Extremes { largest: 1.0, smallest: 1.0 };
    }
    let mut of_matrix = NormBound::default();
    let mut of_inverse = NormBound::default();
    let mut reciprocals = [T::ZERO; MAX_EXPLICIT_INVERSE_ORDER];
    for j in 0..n {
        reciprocals[j] = T::ONE / r[(j, j)];
        let factor = 1.0 / norms[j];
        of_matrix.add(r.col(j)[..=j].iter().map(|entry| entry.scale(factor)));
        let mut column = [T::ZERO; MAX_EXPLICIT_INVERSE_ORDER];
        column[j] = T::ONE;
        for i in (0..=j).rev() {
            let x = column[i] * reciprocals[i];
            column[i] = x.scale(norms[i]);
            column.iter_mut().zip(&r.col(i)[..i]).for_each(|(entry, r)| *entry -= *r * x);
        }
        of_inverse.add(column[..=j].iter().copied());
    }
    Extremes { largest: of_matrix.value(n), smallest: 1.0 / of_inverse.value(n) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::Random;

    #[test]
    fn condition_numbers_are_within_a_factor_of_three() {
        let mut random = Random::new(9);
        for n in [2, 5, 10, 11, 60] {
            for cond in [1.0, 30.0, 1e10_f64] {
                let values: Vec<_> =
                    (0..n).map(|i| cond.powf(-(i as f64) / (n - 1) as f64)).collect();
                let r = random.with_spectrum::<f64>(n, n, &values).qr().r();
                let ratio = extremes(r.all(), &vec![1.0; n]).unwrap().cond() / cond;
                assert!((1.0 / 3.0..3.0).contains(&ratio), "{n} columns at {cond}: {ratio}");
            }
        }
    }
}
