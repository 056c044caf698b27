//! The operations that solvers need on a [`Triangle`] that has a [`Graded`] factor.

use super::graded::{EVEN_ORDERS, Graded, column_units, reference_grade};
use super::rotations::binary_order;
use super::triangle::Triangle;
use crate::error::Result;
use crate::matrix::{Columns, ColumnsMut, tabulate};
use crate::scalar::Scalar;

impl<T: Scalar> Triangle<T> {
    /// Returns the graded triangle whose unknowns are the columns in `basis`. The columns in
    /// `others` become its first right-hand sides. `self` must be graded.
    pub fn solved_for(&self, basis: &[usize], others: &[usize]) -> Result<Self> {
        let targets = Vec::from_iter(0..self.targets());
        let mut part = self.copy_columns(basis.iter().chain(others).copied(), &targets)?;
        part.rss.splice(..0, others.iter().map(|_| 0.0));
        part.refactor_graded(None)?;
        Ok(part)
    }

    /// Adds the rows `[diag(diagonal) | 0]` to a graded triangle, as a ridge penalty does. A
    /// triangle that is not graded is left unchanged.
    pub fn join_diagonal(&mut self, diagonal: &[f64]) -> Result<()> {
        let Some(Graded { terms, grades, .. }) = self.graded.as_deref() else { return Ok(()) };
        let n = diagonal.len();
        let reference = reference_grade(grades);
        let grade = |(&entry, unit): (&f64, Option<i32>)| match unit {
            Some(unit) if entry > 0.0 => reference + (binary_order(entry) - unit).max(0),
            _ => reference,
        };
        let units = column_units(n, grades, |i, j| terms[(i, j)].norm1());
        let entry = |i: usize, j| T::from_real(if i == j { diagonal[i] } else { 0.0 });
        let rows = tabulate(n, self.data.ncols(), entry)?;
        let new_grades = diagonal.iter().zip(units).map(grade).collect();
        let new_rows = Graded::of_even_rows(rows.all(), n, new_grades)?;
        self.refactor_graded(Some(&Graded { terms: rows, ..new_rows }))
    }

    /// Drops the graded factor if all its pivot rows are of like size. The large rows alone then
    /// fill the triangle, so no small row is at risk.
    pub fn settle_grades(&mut self) {
        self.graded.take_if(|graded| graded.spread(0) <= EVEN_ORDERS / 2);
    }

    /// Returns the triangle of `R` alone after row equilibration, which scales every row down to
    /// the size of the smallest. That matrix has the same rank and dependencies as `R`, and shows
    /// them whatever the sizes of the rows were. Returns `None` if the triangle is not graded.
    pub fn equilibrated(&self) -> Result<Option<Self>> {
        let Some(Graded { rows, grades, .. }) = self.graded.as_deref() else { return Ok(None) };
        let n = self.unknowns();
        let reference = reference_grade(grades);
        let units = column_units(n, grades, |i, j| rows[(i, j)].norm1());
        let unit = |j: usize| units[j].unwrap_or(0);
        let entry = |i: usize, j| rows[(i, j)].ldexp((reference - grades[i]).min(0) - unit(j));
        let mut even = Self::of_block(tabulate(rows.nrows(), n, entry)?.all_mut(), n)?;
        for j in 0..n {
            even.exponents[j] = self.exponents[j] + unit(j);
            if self.squared_norm(j) > 0.0
                && let Some(noise) = self.noise.get(j)
            {
                even.raise_noise(j, noise * (even.squared_norm(j) / self.squared_norm(j)).sqrt());
            }
        }
        Ok(Some(even))
    }
}
