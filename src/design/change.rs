//! A change of basis for a design's columns: each new column is a linear combination of old ones.

use std::collections::BTreeMap;

use crate::double::Double;
use crate::error::Result;
use crate::matrix::{ColumnsMut, Matrix, View, zeros};

/// The sparse matrix `M`, in double-double, for which the new design is the old one times `M`. Each
/// of its columns is a list of `(row, entry)`.
pub struct Change(pub Vec<Vec<(usize, Double)>>);

/// Adds up the `(row, entry)` terms that share a row, drops the sums that are zero, and sorts the
/// rest by row.
pub fn collect_like_terms(terms: impl Iterator<Item = (usize, Double)>) -> Vec<(usize, Double)> {
    let mut sums = BTreeMap::new();
    for (i, entry) in terms {
        sums.entry(i).and_modify(|sum| *sum = *sum + entry).or_insert(entry);
    }
    sums.into_iter().filter(|(_, sum)| sum.hi != 0.0).collect()
}

impl Change {
    /// Whether column `j` of `M` is that of the identity, so that the design's column `j` is
    /// unchanged.
    pub fn keeps(&self, j: usize) -> bool {
        self.0[j] == [(j, Double::ONE)]
    }

    /// Whether the ascending `columns` are unchanged, and are no part of any other new column. The
    /// first `intercepts` columns may be such a part.
    pub fn leaves_alone(&self, columns: &[usize], intercepts: usize) -> bool {
        let is_listed = |i: usize| i >= intercepts && columns.binary_search(&i).is_ok();
        let mut changed = (0..self.0.len()).filter(|&j| !self.keeps(j));
        changed.all(|j| !self.0[j].iter().any(|&(i, _)| is_listed(i)))
    }

    pub fn is_upper_triangular(&self) -> bool {
        self.0.iter().enumerate().all(|(j, column)| column.iter().all(|&(i, _)| i <= j))
    }

    /// Multiplies a sparse vector by `M`. This rewrites a combination of new columns as a
    /// combination of old ones.
    pub fn substitute(&self, sum: &[(usize, Double)]) -> Vec<(usize, Double)> {
        let expand = |&(j, weight): &(usize, Double)| {
            self.0[j].iter().map(move |&(i, entry)| (i, entry * weight))
        };
        collect_like_terms(sum.iter().flat_map(expand))
    }

    /// Computes `M (hi + lo)`, summed in double-double and then rounded. This turns coefficients of
    /// the new columns into coefficients of the old ones.
    pub fn apply(&self, hi: View<'_, f64>, lo: Option<&Matrix<f64>>) -> Result<Matrix<f64>> {
        let mut result = zeros(hi.nrows(), hi.ncols())?;
        for target in 0..hi.ncols() {
            let mut sums = vec![Double::ZERO; hi.nrows()];
            for (j, column) in self.0.iter().enumerate() {
                let value =
                    Double { hi: hi[(j, target)], lo: lo.map_or(0.0, |lo| lo[(j, target)]) };
                if self.keeps(j) && sums[j] == Double::ZERO {
                    // Infinities pass through unchanged, where a product would make them NaN.
                    sums[j] = value;
                } else {
                    column.iter().for_each(|&(i, entry)| sums[i] = sums[i] + entry * value);
                }
            }
            result.col_mut(target).iter_mut().zip(sums).for_each(|(slot, sum)| *slot = sum.hi);
        }
        Ok(result)
    }
}
