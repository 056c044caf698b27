//! Cholesky's factorisation with diagonal pivoting, which finds the rank of a positive semidefinite
//! matrix.

use crate::error::Result;
use crate::interrupt;
use crate::kernel::add_inner;
use crate::matrix::{Columns, ColumnsMut, Matrix, View, as_column, as_column_mut, copy_of, zeros};

/// The Cholesky factor of a largest definite principal submatrix.
pub struct PivotedCholesky {
    /// The rows and columns of that submatrix, in the order of the factor.
    pub kept: Vec<usize>,
    /// The upper triangle `R` for which the submatrix is `Rᵀ R`.
    pub r: Matrix<f64>,
}

impl PivotedCholesky {
    /// Factors the symmetric `matrix`. Each pivot is the largest as a share of its entry of `sizes`,
    /// and the factorisation ends when no share is above `least_share`.
    pub fn new(matrix: View<'_, f64>, sizes: &[f64], least_share: f64) -> Result<Self> {
        let n = sizes.len();
        let mut order = Vec::from_iter(0..n);
        let mut remaining = Vec::from_iter((0..n).map(|j| matrix[(j, j)]));
        let mut r = zeros::<f64>(n, n)?;
        let mut rank = 0;
        while rank < n {
            let share = |place: usize| {
                let j = order[place];
                if sizes[j] > 0.0 { remaining[j] / sizes[j] } else { 0.0 }
            };
            let best =
                (rank..n).fold(rank, |best, j| if share(j) > share(best) { j } else { best });
            if share(best) <= least_share {
                break;
            }
            order.swap(rank, best);
            r.swap_columns(rank, best);
            let pivot = remaining[order[rank]].sqrt();
            let mut explained = vec![0.0; n - rank - 1];
            let later = r.view((0, rank + 1), (rank, n - rank - 1));
            add_inner(as_column_mut(&mut explained), later, as_column(&r.col(rank)[..rank]));
            r.col_mut(rank)[rank] = pivot;
            for (place, explained) in (rank + 1..n).zip(explained) {
                let entry = (matrix[(order[place], order[rank])] - explained) / pivot;
                r[(rank, place)] = entry;
                remaining[order[place]] -= entry * entry;
            }
            rank += 1;
            interrupt::poll()?;
        }
        order.truncate(rank);
        Ok(Self { kept: order, r: copy_of(r.view((0, 0), (rank, rank)))? })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::Random;

    #[test]
    fn it_finds_the_rank_and_factors_what_it_keeps() {
        let root = Random::new(3).matrix::<f64>(7, 12);
        let gram = root.transpose() * &root;
        let sizes = Vec::from_iter(gram.diagonal().iter().copied());
        let PivotedCholesky { kept, r } = PivotedCholesky::new(gram.all(), &sizes, 1e-11).unwrap();
        assert_eq!(kept.len(), 7);
        assert!(
            (r.transpose() * &r - gram.select_rows(&kept).select_columns(&kept)).amax() < 1e-13
        );
    }
}
