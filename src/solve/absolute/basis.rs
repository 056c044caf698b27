//! The rows that are fitted exactly, and the inverse of their matrix.
//!
//! Column `p` of the inverse is an edge: the direction that changes the fitted value of basic row
//! `p` by 1 and leaves the others alone. An unknown whose unit row is basic moves only along that
//! row's edge, so only the other, *moving* unknowns are stored. They are as many as the basic rows
//! of data, so the inverse is never larger than the design.

use crate::error::Result;
use crate::factor::dense::{inner, product, solve_upper, subtract};
use crate::factor::householder::triangularize;
use crate::matrix::{
    Columns, ColumnsMut, Matrix, View, as_column, copy_into, copy_of, split_columns, tabulate,
    zeros,
};

/// The basis of the simplex method, with an explicit inverse that each pivot updates.
#[derive(Clone)]
pub struct BasicRows {
    /// The basic rows, by position. Row `m + j` is the unit row of unknown `j`.
    pub rows: Vec<usize>,
    /// The unknowns whose unit rows are not basic.
    moving: Vec<usize>,
    /// The rows of the inverse for the `moving` unknowns, with room for more.
    inverse: Matrix<f64>,
    /// The number of rows of data.
    m: usize,
}

impl BasicRows {
    /// Returns the basis of all unit rows, whose vertex is the origin.
    pub fn new(m: usize, n: usize) -> Result<Self> {
        let inverse = zeros(m.min(n) + 1, n)?;
        Ok(Self { rows: (m..m + n).collect(), moving: Vec::new(), inverse, m })
    }

    /// Returns the same basis for a table with `m` rows of data, in which row `i` has become row
    /// `number(i)`.
    pub fn renumbered(&self, m: usize, number: impl Fn(usize) -> usize) -> Self {
        let rows = self.rows.iter().map(|&i| number(i)).collect();
        Self { rows, moving: self.moving.clone(), inverse: self.inverse.clone(), m }
    }

    /// Lists the position and the index of each basic row of data.
    pub fn data_rows(&self) -> impl Iterator<Item = (usize, usize)> {
        self.rows.iter().copied().enumerate().filter(|&(_, i)| i < self.m)
    }

    pub fn moving(&self) -> &[usize] {
        &self.moving
    }

    /// Returns the unknown that the row at `position` holds at zero, if that is a unit row.
    pub fn pinned(&self, position: usize) -> Option<usize> {
        self.rows[position].checked_sub(self.m)
    }

    /// Returns the moving unknowns' entries of every edge, with a column for each edge.
    pub fn edges(&self) -> View<'_, f64> {
        self.inverse.rows(0, self.moving.len())
    }

    /// Returns the edge of the row at `position`, with an entry for every unknown.
    pub fn edge(&self, position: usize) -> Vec<f64> {
        let mut edge = vec![0.0; self.rows.len()];
        self.moving.iter().zip(self.inverse.col(position)).for_each(|(&j, &part)| edge[j] = part);
        if let Some(j) = self.pinned(position) {
            edge[j] = 1.0;
        }
        edge
    }

    /// Computes the point at which the basic rows have these fitted values. Those of unit rows must
    /// be zero.
    pub fn solve(&self, values: &[f64]) -> Result<Vec<f64>> {
        let mut x = vec![0.0; self.rows.len()];
        let parts = product(self.edges(), as_column(values))?;
        self.moving.iter().zip(&parts).for_each(|(&j, &part)| x[j] = part);
        Ok(x)
    }

    /// Computes the combination of the basic rows that makes `row`, which is its product with every
    /// edge.
    pub fn express(&self, row: impl Fn(usize) -> f64) -> Result<Matrix<f64>> {
        let moving: Vec<_> = self.moving.iter().map(|&j| row(j)).collect();
        let mut shares = inner(self.edges(), as_column(&moving))?;
        for (position, share) in shares.iter_mut().enumerate() {
            *share += self.pinned(position).map_or(0.0, &row);
        }
        Ok(shares)
    }

    /// Puts row `entering` of `a`, or a unit row, in place of the one at `position`, and gives the
    /// inverse its rank-one update.
    pub fn replace(&mut self, position: usize, entering: usize, a: &Matrix<f64>) -> Result<()> {
        let unit = entering.checked_sub(self.m);
        let shares = self.express(|j| match unit {
            Some(unit) => f64::from(j == unit),
            None => a[(entering, j)],
        })?;
        if let Some(j) = self.pinned(position) {
            self.inverse.row_mut(self.moving.len()).fill(0.0);
            self.inverse[(self.moving.len(), position)] = 1.0;
            self.moving.push(j);
        }
        let k = self.moving.len();
        let n = self.rows.len();
        let edge = copy_of(self.edges().columns(position, 1))? / shares[position];
        subtract(
            self.inverse.rows_mut(0, k),
            edge.all(),
            View::from_slice(shares.as_slice(), 1, n),
        )?;
        self.inverse.col_mut(position)[..k].copy_from_slice(edge.as_slice());
        if let Some(place) = self.moving.iter().position(|&j| Some(j) == unit) {
            self.moving.swap_remove(place);
            self.inverse.swap_rows(place, k - 1);
        }
        self.rows[position] = entering;
        Ok(())
    }

    /// Computes the inverse afresh. Returns whether the basis has one.
    pub fn invert(&mut self, a: &Matrix<f64>) -> Result<bool> {
        let rows: Vec<_> = self.data_rows().collect();
        let k = self.moving.len();
        let n = self.rows.len();
        // The rows are equilibrated, so that Householder QR does not lose the small ones.
        let size = |i: usize| self.moving.iter().fold(0.0, |most, &j| a[(i, j)].abs().max(most));
        let factors: Vec<_> = rows.iter().map(|&(_, i)| 1.0 / size(i)).collect();
        let entry = |place: usize, column: usize| {
            let (row_position, i) = rows[place];
            let Some(position) = column.checked_sub(k) else { return a[(i, self.moving[column])] };
            self.pinned(position).map_or(f64::from(position == row_position), |j| -a[(i, j)])
        };
        let mut system = tabulate(k, k + n, |place, column| factors[place] * entry(place, column))?;
        triangularize(system.all_mut(), k)?;
        let (triangle, mut edges) = split_columns(system.all_mut(), k);
        solve_upper(triangle.all(), edges.all_mut())?;
        copy_into(self.inverse.rows_mut(0, k), edges.all());
        Ok(edges.iter().all(|entry| entry.is_finite()))
    }
}
