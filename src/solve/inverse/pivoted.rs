//! Pivoted QR factors of a triangle, which cost far less than its SVD where they reveal its rank.

use crate::error::Result;
use crate::factor::estimate::{extremes, rounding_level};
use crate::factor::pivoted::{set_aside_smallest, triangularize_pivoted};
use crate::factor::triangle::Triangle;
use crate::matrix::{Columns, ColumnsMut, Matrix};
use crate::rank::verdict::NumericalRank;
use crate::scalar::{Scalar, norm};
use crate::solve::Truncation;

/// A basis that is found by setting columns aside is kept if its smallest singular value is within
/// this factor of the matrix's, which is about what column pivoting achieves.
const GOOD_BASIS: f64 = 8.0;

/// The triangle `[R | Z]` with its columns scaled as the rank was judged, and reordered so that a basis
/// comes first. What the basis leaves of the other columns is rounding noise.
pub struct Pivoted<T> {
    pub matrix: Matrix<T>,
    /// The original position of each column of `R`.
    pub order: Vec<usize>,
}

impl<T: Scalar> Pivoted<T> {
    /// Moves the columns with the smallest pivots last, unless that leaves a poor basis.
    pub fn by_setting_aside(
        triangle: &Triangle<T>,
        verdict: &NumericalRank,
    ) -> Result<Option<Self>> {
        let rank = verdict.invertible();
        let scaled = verdict.scaled(triangle, triangle.data.ncols())?;
        let (matrix, order) = set_aside_smallest(scaled.all(), triangle.unknowns(), rank)?;
        let smallest = extremes(matrix.view((0, 0), (rank, rank)), &vec![1.0; rank])?.smallest;
        if GOOD_BASIS * smallest >= verdict.value(rank - 1) {
            Ok(Self { matrix, order }.if_rank_revealing(verdict))
        } else {
            Ok(None)
        }
    }

    /// Chooses the basis by Businger and Golub's column pivoting.
    pub fn by_column_pivoting(
        triangle: &Triangle<T>,
        verdict: &NumericalRank,
        how: Truncation,
    ) -> Result<Option<Self>> {
        let rank = verdict.invertible();
        let mut matrix = verdict.scaled(triangle, triangle.data.ncols())?;
        let fixed = how.uncounted.min(rank);
        let order = triangularize_pivoted(matrix.all_mut(), fixed, triangle.unknowns(), rank)?;
        Ok(Self { matrix, order }.if_rank_revealing(verdict))
    }

    /// Returns the factor if what the basis leaves of every other column is within rounding.
    fn if_rank_revealing(self, verdict: &NumericalRank) -> Option<Self> {
        let n = verdict.divisors.len();
        let rank = verdict.invertible();
        let rounding = rounding_level(n) * verdict.value(0);
        let is_noise = |j: usize| norm(&self.matrix.col(j)[rank..]) <= 2.0 * rounding;
        if (rank..n).all(is_noise) { Some(self) } else { None }
    }
}
