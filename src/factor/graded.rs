//! Triangles whose rows differ greatly in size, as they do under a weight of 1e30, or where a fill
//! value of 1e20 stands in two columns of a row.
//!
//! No triangle in the columns' own order need hold what the small rows say. So such a triangle
//! carries a second, [pivoted](super::rotations) one that does. That is what is merged, judged and
//! solved. The first is made anew from it, and is at least as good as reflectors would leave it.

use super::rotations::{CANCELLED, Rotated, Row, order_of, triangularize};
use super::triangle::Triangle;
use crate::error::Result;
use crate::matrix::{Columns, ColumnsMut, Matrix, View, check_room, copy_of, tabulate};
use crate::scalar::{Scalar, norm};

/// Rows within this many binary orders of each other can be reduced together. The smallest keep
/// eleven digits, and refinement restores the rest.
pub const EVEN_ORDERS: i32 = 16;
/// Rows further than this below the largest may have underflowed, and are not scaled up to it.
const WIDEST_ORDERS: i32 = 700;

#[derive(Clone, Debug)]
pub struct Graded<T> {
    /// `[R | Z]`, which is upper triangular with the columns of `R` taken in `order`.
    pub rows: Matrix<T>,
    /// For each of its entries, the size that the rounding errors go with.
    pub terms: Matrix<T>,
    pub order: Vec<usize>,
    /// For each row, the binary exponent of the size of the rows that it stands for.
    pub grades: Vec<i32>,
    /// The grade of the largest terms that were taken to cancel exactly.
    pub cancelled: Option<i32>,
}

impl<T: Scalar> Graded<T> {
    /// Of rows that were reduced together, and so share their errors.
    fn even(rows: View<'_, T>, unknowns: usize, grades: Vec<i32>) -> Result<Self> {
        let norms = Vec::from_iter((0..rows.ncols()).map(|j| T::from_real(norm(rows.col(j)))));
        let terms = tabulate(rows.nrows(), rows.ncols(), |_, j| norms[j])?;
        let order = (0..unknowns).collect();
        Ok(Self { rows: copy_of(rows)?, terms, order, grades, cancelled: None })
    }

    /// Other columns of the same rows.
    pub(super) fn map(&self, change: impl Fn(&Matrix<T>) -> Result<Matrix<T>>) -> Result<Self> {
        Ok(Self {
            rows: change(&self.rows)?,
            terms: change(&self.terms)?,
            order: self.order.clone(),
            grades: self.grades.clone(),
            cancelled: self.cancelled,
        })
    }

    /// The binary orders between the largest row and the smallest, but for the first few columns if their pivots lead.
    pub fn spread(&self, skipped: usize) -> i32 {
        let grades = self.pivot_rows(skipped).map(|i| self.grades[i]);
        grades.clone().max().zip(grades.min()).map_or(0, |(most, least)| most - least)
    }

    /// The most binary orders by which the terms that made one of those pivots are below the rest of
    /// their column, or the terms beside it in the column of a `target` are. That is at most the spread.
    /// Unlike the spread, it does not grow when a huge unit makes small rows of those that hold zeros.
    pub fn depth(&self, skipped: usize, target: Option<usize>) -> i32 {
        let mut depth = 0;
        for i in self.pivot_rows(skipped) {
            for j in target.into_iter().chain([self.order[i]]) {
                let terms = self.terms[(i, j)].norm1();
                if terms > 0.0 {
                    depth = depth.max(order_of(norm(self.rows.col(j))) - order_of(terms));
                }
            }
        }
        depth.min(self.spread(skipped))
    }

    fn pivot_rows(&self, skipped: usize) -> impl Iterator<Item = usize> + Clone {
        let first = self.order.iter().take_while(|&&j| j < skipped).count();
        (first..self.grades.len()).filter(|&i| self.rows[(i, self.order[i])] != T::ZERO)
    }

    /// Whether every column has a pivot, of at least this grade.
    pub(super) fn is_full_above(&self, grade: i32) -> bool {
        let holds = |(i, &j): (usize, &usize)| {
            self.grades.get(i) >= Some(&grade) && self.rows[(i, j)] != T::ZERO
        };
        self.order.iter().enumerate().all(holds)
    }

    /// How many times what was cleared from large rows may exceed the noise of the smallest.
    pub fn doubt(&self) -> f64 {
        self.cancelled.map_or(1.0, |grade| 1.0.ldexp((grade - least_of(&self.grades)).max(0)))
    }

    /// Whether column `j` is column `of` times `factor`, to this `share` of the terms of each row, and with a
    /// residual `rest` that is as slight beside the smallest.
    pub fn is_multiple(&self, (j, rest): (usize, f64), of: usize, factor: T, share: f64) -> bool {
        let rounding = |i: usize| {
            share * (self.terms[(i, j)].norm1() + (self.terms[(i, of)] * factor).norm1())
        };
        (0..self.rows.nrows()).all(|i| {
            let misfit = (self.rows[(i, j)] - self.rows[(i, of)] * factor).norm1();
            misfit <= rounding(i) && (rounding(i) == 0.0 || rest <= rounding(i))
        })
    }

    fn row(&self, i: usize) -> Row<T> {
        let entries = Vec::from_iter(self.rows.row(i).iter().copied());
        let size = |(j, entry): (usize, &T)| entry.norm1().max(self.terms[(i, j)].norm1());
        let terms = entries.iter().enumerate().map(size).collect();
        Row::new(entries, terms)
    }
}

/// The grade that all rows are scaled to.
fn least_of(grades: &[i32]) -> i32 {
    let ends = grades.iter().min().zip(grades.iter().max());
    ends.map_or(0, |(&least, most)| least.max(most - WIDEST_ORDERS))
}

/// For each of `n` columns, the order of its largest `size` once every row is scaled to the least grade.
fn units_of(n: usize, grades: &[i32], size: impl Fn(usize, usize) -> f64) -> Vec<Option<i32>> {
    let least = least_of(grades);
    let unit = |j| {
        let present = grades.iter().enumerate().filter(|&(i, _)| size(i, j) > 0.0);
        present.map(|(i, grade)| order_of(size(i, j)) - (grade - least).max(0)).max()
    };
    (0..n).map(unit).collect()
}

/// Zeroes the entries of `misfit = z - r y` that are the rounding errors of their own rows.
pub(super) fn clear_rounding<T: Scalar>(misfit: &mut Matrix<T>, r: View<'_, T>, y: View<'_, T>) {
    for (i, target) in (0..r.nrows()).flat_map(|i| (0..y.ncols()).map(move |target| (i, target))) {
        let terms: f64 = r.row(i).iter().zip(y.col(target)).map(|(&r, &y)| (r * y).norm1()).sum();
        if misfit[(i, target)].norm1() <= CANCELLED * terms {
            misfit[(i, target)] = T::ZERO;
        }
    }
}

impl<T: Scalar> Triangle<T> {
    /// `[R | Z]` in its most accurate form, which is triangular in [some order](Graded::order).
    #[inline]
    pub fn rows(&self) -> &Matrix<T> {
        self.graded.as_ref().map_or(&self.data, |graded| &graded.rows)
    }

    /// If it is graded, takes in `more` rows in the same scale, and becomes triangular again.
    pub(super) fn join(&mut self, more: Option<&Graded<T>>) -> Result<()> {
        let Some(own) = self.graded.take() else { return Ok(()) };
        let (parts, (width, n)) = ([Some(&*own), more], (self.data.ncols(), self.unknowns()));
        let parts = || parts.iter().flatten();
        let mut given = Vec::from_iter(parts().flat_map(|part| &part.grades).copied());
        check_room::<T>(4 * given.len(), width)?;
        let rows =
            Vec::from_iter(parts().flat_map(|part| (0..part.grades.len()).map(|i| part.row(i))));
        let units = units_of(n, &given, |i, j| rows[i].terms[j]);
        let units = Vec::from_iter(units.into_iter().map(|unit| unit.unwrap_or(0)));
        let Rotated { pivots, order, residuals, cancelled } = triangularize(rows, &units, true)?;
        for (j, rest) in (n..).zip(&mut self.rest) {
            *rest += residuals.iter().map(|row| row.entries[j].modulus_squared()).sum::<f64>();
        }

        // What large rows leave of each other may be small, so a pivot's grade is read off its terms.
        let (height, least) = (given.len().min(n), least_of(&given));
        given.sort_unstable();
        let grade = |reach: i32| {
            let own = least + reach.max(0);
            given
                .iter()
                .copied()
                .find(|near| (own..=own + EVEN_ORDERS).contains(near))
                .unwrap_or(own)
        };
        let mut grades = Vec::from_iter(pivots.iter().map(|row| grade(row.reach)));
        grades.resize(height, grades.last().copied().unwrap_or(least));
        let matrix = |rows: &[Row<T>], entry: fn(&Row<T>, usize) -> T| {
            tabulate(height, width, |i, j| rows.get(i).map_or(T::ZERO, |row| entry(row, j)))
        };
        self.graded = Some(Box::new(Graded {
            rows: matrix(&pivots, |row, j| row.entries[j])?,
            terms: matrix(&pivots, |row, j| T::from_real(row.terms[j]))?,
            order,
            grades,
            cancelled: parts().filter_map(|part| part.cancelled).chain(cancelled.map(grade)).max(),
        }));
        let Rotated { mut pivots, residuals, .. } = triangularize(pivots, &units, false)?;
        pivots.extend(residuals);
        (self.data, self.solved) = (matrix(&pivots, |row, j| row.entries[j])?, None);
        Ok(())
    }

    /// The graded triangle of the columns in `basis`, with the `others` as its first right-hand sides.
    pub fn solved_for(&self, basis: &[usize], others: &[usize]) -> Result<Self> {
        let targets = Vec::from_iter(0..self.targets());
        let mut part = self.picked(basis.iter().chain(others).copied(), &targets)?;
        part.rest.splice(..0, others.iter().map(|_| 0.0));
        part.join(None).map(|()| part)
    }

    /// Takes in the rows of a triangle in the same scale, where either is graded. Even rows count
    /// among the smallest.
    pub(super) fn join_with(&mut self, other: &mut Self) -> Result<()> {
        let graded = self.graded.as_ref().or(other.graded.as_ref());
        let least = graded.map_or(0, |graded| least_of(&graded.grades));
        self.set_grade(least)?;
        other.set_grade(least)?;
        self.join(other.graded.as_deref())
    }

    /// If it is graded, takes in a row for each column, with only that column's entry of `diagonal`.
    pub fn join_diagonal(&mut self, diagonal: &[f64]) -> Result<()> {
        let Some(Graded { terms, grades, .. }) = self.graded.as_deref() else { return Ok(()) };
        let (n, least) = (diagonal.len(), least_of(grades));
        let grade = |(&entry, unit): (&f64, Option<i32>)| {
            least + unit.filter(|_| entry > 0.0).map_or(0, |unit| (order_of(entry) - unit).max(0))
        };
        let units = units_of(n, grades, |i, j| terms[(i, j)].norm1());
        let entry = |i: usize, j| T::from_real(if i == j { diagonal[i] } else { 0.0 });
        let rows = tabulate(n, self.data.ncols(), entry)?;
        let more = Graded::even(rows.all(), n, diagonal.iter().zip(units).map(grade).collect())?;
        self.join(Some(&Graded { terms: rows, ..more }))
    }

    /// Marks a triangle of even rows as standing for rows of size `2^grade`.
    pub fn set_grade(&mut self, grade: i32) -> Result<()> {
        if self.graded.is_none() {
            let (n, grades) = (self.unknowns(), vec![grade; self.data.nrows()]);
            self.graded = Some(Box::new(Graded::even(self.data.all(), n, grades)?));
            for target in 0..self.targets() {
                if self.rest[target] <= CANCELLED.powi(2) * self.square(n + target) {
                    self.rest[target] = 0.0;
                }
            }
            // Its own dependencies are found before it meets rows of another size.
            self.join(None)?;
        }
        Ok(())
    }

    /// Forgets the grades if the large rows alone fill the triangle, so that none is at risk.
    pub fn settle_grades(&mut self) {
        self.graded.take_if(|graded| graded.spread(0) <= EVEN_ORDERS / 2);
    }

    /// If it is graded: `R` alone, with every row scaled down to the size of the smallest. That has the
    /// same rank and dependencies, and shows them whatever the sizes were.
    pub fn equilibrated(&self) -> Result<Option<Self>> {
        let Some(Graded { rows, grades, .. }) = self.graded.as_deref() else { return Ok(None) };
        let (n, least) = (self.unknowns(), least_of(grades));
        let units = units_of(n, grades, |i, j| rows[(i, j)].norm1());
        let unit = |j: usize| units[j].unwrap_or(0);
        let entry = |i: usize, j| rows[(i, j)].ldexp((least - grades[i]).min(0) - unit(j));
        let mut even = Self::of_block(tabulate(rows.nrows(), n, entry)?.all_mut(), n)?;
        for j in 0..n {
            even.exponents[j] = self.exponents[j] + unit(j);
            if let Some(noise) = self.noise.get(j).filter(|_| self.square(j) > 0.0) {
                even.raise_noise(j, noise * (even.square(j) / self.square(j)).sqrt());
            }
        }
        Ok(Some(even))
    }
}
