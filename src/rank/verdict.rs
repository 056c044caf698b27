//! What either rank rule finds: the rank, and the scaling of the columns that it was judged on.

use crate::error::Result;
use crate::factor::svd::singular_values;
use crate::factor::triangle::Triangle;
use crate::kernel::scale_columns;
use crate::matrix::{Columns, Matrix, copy_of};
use crate::scalar::{Scalar, exponent_of};

/// The number `mantissa * 2^exponent` by which a column in the user's units is divided. The two
/// parts are kept apart because ratios of divisors may be beyond the range of `f64`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Divisor {
    pub mantissa: f64,
    pub exponent: i32,
}

impl Divisor {
    /// Returns the divisor `value * 2^exponent`.
    pub fn new(value: f64, exponent: i32) -> Self {
        let shift = exponent_of(value);
        Self { mantissa: value.ldexp(-shift), exponent: exponent + shift }
    }

    pub fn times<T: Scalar>(self, value: T) -> T {
        value.scale(self.mantissa).ldexp(self.exponent)
    }

    pub fn divide<T: Scalar>(self, value: T) -> T {
        value.unscale(self.mantissa).ldexp(-self.exponent)
    }
}

/// The rank of a matrix, with the scaling and the singular values that it was judged on. A column
/// that has been divided by its divisor is called a *judged column*.
#[derive(Clone, Debug)]
pub struct NumericalRank {
    pub rank: usize,
    pub divisors: Vec<Divisor>,
    /// The singular values of the judged columns, in descending order.
    pub values: Vec<f64>,
    /// The cut-off that `values` were compared with.
    pub level: f64,
    /// Whether the cut-off is a default, so that what it drops is rounding noise.
    pub is_default: bool,
    /// Each column's noise as a share of its norm, or an empty vector if all shares are alike. If
    /// they are not, `values` are those of the matrix with its noisier columns scaled down to
    /// match.
    pub noise: Vec<f64>,
}

impl NumericalRank {
    /// Divides the columns by `divisors`, and counts the singular values that are above the cut-off
    /// which `level` computes from them.
    pub(super) fn new<T: Scalar>(
        triangle: &Triangle<T>,
        divisors: Vec<Divisor>,
        level: impl Fn(&[f64]) -> f64,
        is_default: bool,
    ) -> Result<Self> {
        let mut verdict = Self {
            rank: 0,
            divisors,
            values: Vec::new(),
            level: 0.0,
            is_default,
            noise: Vec::new(),
        };
        verdict.values = singular_values(verdict.scaled(triangle, triangle.unknowns())?.all())?;
        verdict.level = level(&verdict.values);
        verdict.rank = count_above(&verdict.values, verdict.level);
        Ok(verdict)
    }

    /// Returns the divisors that give the columns unit length.
    pub fn unit_divisors<T: Scalar>(triangle: &Triangle<T>) -> Vec<Divisor> {
        let unit = |(j, norm)| {
            if norm > 0.0 { Divisor::new(norm, triangle.exponent(j)) } else { Divisor::new(1.0, 0) }
        };
        triangle.norms().into_iter().enumerate().map(unit).collect()
    }

    /// Returns the singular value at `index`, or zero beyond the last.
    pub fn value(&self, index: usize) -> f64 {
        self.values.get(index).copied().unwrap_or(0.0)
    }

    /// Returns the smallest singular value within the rank.
    pub fn least_kept(&self) -> f64 {
        self.value(self.rank.saturating_sub(1))
    }

    /// Returns the rank, less any singular values of exactly zero that a negative cut-off keeps.
    pub fn invertible(&self) -> usize {
        count_above(&self.values[..self.rank], 0.0)
    }

    /// Returns the factor that takes stored column `j` to the judged column. It is zero for a
    /// column that is too small to matter, or that is pure noise.
    pub fn factor<T: Scalar>(&self, triangle: &Triangle<T>, j: usize) -> f64 {
        if self.noise.get(j).is_some_and(|&share| share >= 1.0) {
            return 0.0;
        }
        let Divisor { mantissa, exponent } = self.divisors[j];
        let factor = mantissa.recip().ldexp(triangle.exponent(j) - exponent);
        // Only a column of zeros can be stored so far from its divisor that this overflows.
        if (1e-300..1e300).contains(&factor) { factor } else { 0.0 }
    }

    /// Copies the first `columns` columns of `[R | Z]`, with those of `R` scaled as they were
    /// judged.
    pub fn scaled<T: Scalar>(&self, triangle: &Triangle<T>, columns: usize) -> Result<Matrix<T>> {
        let mut matrix = copy_of(triangle.data.columns(0, columns))?;
        scale_columns(matrix.columns_mut(0, self.divisors.len()), |j| self.factor(triangle, j));
        Ok(matrix)
    }

    /// Lists the columns that are not zero but whose judged norm is below a default cut-off.
    pub fn lost_columns<T: Scalar>(&self, triangle: &Triangle<T>) -> Vec<usize> {
        if !self.is_default || self.rank == self.values.len() {
            return Vec::new();
        }
        let lost =
            |&(j, norm): &(usize, f64)| norm > 0.0 && norm * self.factor(triangle, j) <= self.level;
        triangle.norms().into_iter().enumerate().filter(lost).map(|(j, _)| j).collect()
    }
}

/// Counts the `values`, which are in descending order, that are strictly above `level`.
#[inline]
pub fn count_above(values: &[f64], level: f64) -> usize {
    values.iter().take_while(|&&value| value > level).count()
}
