//! The R factor of rows that differ greatly in size, as they do under a weight of 1e30, or where a
//! fill value of 1e20 stands in two columns of a row.
//!
//! Without column pivoting, the R factor of such rows may lose all that the small rows say. So
//! their triangle carries a second factor, [`Graded`], from [pivoted Givens QR](super::rotations).
//! The pivoted factor is the one that is merged, judged for rank and solved. The unpivoted factor
//! is recomputed from it, and is at least as accurate as Householder QR would leave it.
//!
//! The *grade* of a row is the binary exponent of its size, and a *binary order* is a factor of
//! two. Rows are *even* if they are close enough in size to be reduced together.

use super::rotations::{CANCELLATION_TOLERANCE, GivensQr, TrackedRow, binary_order, givens_qr};
use crate::error::Result;
use crate::matrix::{Columns, Matrix, View, check_room, copy_of, tabulate};
use crate::scalar::{Scalar, norm};

/// Rows within this many binary orders of each other can be reduced together. The smallest keep
/// eleven digits, and refinement restores the rest.
pub const EVEN_ORDERS: i32 = 16;
/// The reference grade is at most this many binary orders below the largest grade, because rows
/// that are smaller still may have underflowed.
const MAX_GRADE_SPAN: i32 = 700;

/// A column-pivoted R factor of `[A | B]`, with the size of each row and of each rounding error.
#[derive(Clone, Debug)]
pub struct Graded<T> {
    /// The matrix `[R | Z]`, which is upper triangular with the columns of `R` taken in `order`.
    pub rows: Matrix<T>,
    /// For each entry of `rows`, the size of the terms that were summed to make it. The entry's
    /// rounding error is proportional to that size.
    pub terms: Matrix<T>,
    /// The column permutation: the pivot of row `i` is in column `order[i]`.
    pub order: Vec<usize>,
    /// For each row of `rows`, the grade of the input rows that it stands for.
    pub grades: Vec<i32>,
    /// The grade of the largest terms that were taken to cancel exactly, if any were.
    pub cancelled: Option<i32>,
}

/// The two factors that [`Graded::join`] computes.
pub(super) struct JoinedFactors<T> {
    pub pivoted: Graded<T>,
    /// The matrix `[R | Z]`, upper triangular with the columns in their original order.
    pub unpivoted: Matrix<T>,
}

impl<T: Scalar> Graded<T> {
    /// Wraps `rows` that were reduced together. The error of every entry is then proportional to
    /// the norm of its column.
    pub(super) fn of_even_rows(
        rows: View<'_, T>,
        unknowns: usize,
        grades: Vec<i32>,
    ) -> Result<Self> {
        let norms = Vec::from_iter((0..rows.ncols()).map(|j| T::from_real(norm(rows.col(j)))));
        let terms = tabulate(rows.nrows(), rows.ncols(), |_, j| norms[j])?;
        let order = (0..unknowns).collect();
        Ok(Self { rows: copy_of(rows)?, terms, order, grades, cancelled: None })
    }

    /// Applies `change`, which copies or selects columns, to both `rows` and `terms`. The other
    /// fields are copied as they are.
    pub(super) fn map_matrices(
        &self,
        change: impl Fn(&Matrix<T>) -> Result<Matrix<T>>,
    ) -> Result<Self> {
        Ok(Self {
            rows: change(&self.rows)?,
            terms: change(&self.terms)?,
            order: self.order.clone(),
            grades: self.grades.clone(),
            cancelled: self.cancelled,
        })
    }

    /// Returns the number of binary orders between the largest pivot row and the smallest. Leading
    /// rows whose pivots are in the first `skipped` columns are left out.
    pub fn spread(&self, skipped: usize) -> i32 {
        let grades = self.pivot_rows(skipped).map(|i| self.grades[i]);
        grades.clone().max().zip(grades.min()).map_or(0, |(most, least)| most - least)
    }

    /// Returns the most binary orders by which the terms of a pivot lie below the norm of its
    /// column. Each pivot row's entry in column `target`, if one is given, is measured likewise.
    /// Leading rows whose pivots are in the first `skipped` columns are left out.
    ///
    /// The depth is at most the [spread](Self::spread). Unlike the spread, it does not grow when a
    /// column in a huge unit makes the rows that are zero in that column look small.
    pub fn depth(&self, skipped: usize, target: Option<usize>) -> i32 {
        let mut depth = 0;
        for i in self.pivot_rows(skipped) {
            for j in target.into_iter().chain([self.order[i]]) {
                let terms = self.terms[(i, j)].norm1();
                if terms > 0.0 {
                    depth = depth.max(binary_order(norm(self.rows.col(j))) - binary_order(terms));
                }
            }
        }
        depth.min(self.spread(skipped))
    }

    /// Lists the rows with a non-zero pivot, after any leading rows whose pivots are in the first
    /// `skipped` columns.
    fn pivot_rows(&self, skipped: usize) -> impl Iterator<Item = usize> + Clone {
        let first = self.order.iter().take_while(|&&j| j < skipped).count();
        (first..self.grades.len()).filter(|&i| self.rows[(i, self.order[i])] != T::ZERO)
    }

    /// Returns whether every column has a non-zero pivot, in a row of at least the given `grade`.
    pub(super) fn has_full_rank_at_grade(&self, grade: i32) -> bool {
        let has_pivot = |(i, &j): (usize, &usize)| {
            self.grades.get(i) >= Some(&grade) && self.rows[(i, j)] != T::ZERO
        };
        self.order.iter().enumerate().all(has_pivot)
    }

    /// Returns the factor, at least 1, by which the noise that was zeroed in large rows may exceed
    /// the rounding errors of the smallest rows.
    pub fn cancellation_error_factor(&self) -> f64 {
        self.cancelled
            .map_or(1.0, |grade| 1.0.ldexp((grade - reference_grade(&self.grades)).max(0)))
    }

    /// Returns whether column `j` equals `factor` times column `base`, to within `tolerance` times
    /// the terms of each row. The norm `residual` of the part of column `j` outside the factor must
    /// be within the same bound, for every row that has terms.
    pub fn is_multiple(
        &self,
        (j, residual): (usize, f64),
        base: usize,
        factor: T,
        tolerance: f64,
    ) -> bool {
        let rounding = |i: usize| {
            tolerance * (self.terms[(i, j)].norm1() + (self.terms[(i, base)] * factor).norm1())
        };
        (0..self.rows.nrows()).all(|i| {
            let misfit = (self.rows[(i, j)] - self.rows[(i, base)] * factor).norm1();
            misfit <= rounding(i) && (rounding(i) == 0.0 || residual <= rounding(i))
        })
    }

    /// Copies out row `i` for Givens QR. No entry is given terms that are smaller than itself.
    fn tracked_row(&self, i: usize) -> TrackedRow<T> {
        let entries = Vec::from_iter(self.rows.row(i).iter().copied());
        let size = |(j, entry): (usize, &T)| entry.norm1().max(self.terms[(i, j)].norm1());
        let terms = entries.iter().enumerate().map(size).collect();
        TrackedRow::new(entries, terms)
    }

    /// Factors the rows of `self` and of `more` together. They must be in the same scale, with `n`
    /// columns of `A`, and need not be triangular. What the rotations leave of each right-hand side
    /// is squared and added to its entry of `residual_squares`.
    pub(super) fn join(
        &self,
        more: Option<&Self>,
        n: usize,
        residual_squares: &mut [f64],
    ) -> Result<JoinedFactors<T>> {
        let width = n + residual_squares.len();
        let inputs = [Some(self), more];
        let inputs = || inputs.iter().flatten();
        let mut input_grades = Vec::from_iter(inputs().flat_map(|input| &input.grades).copied());
        check_room::<T>(4 * input_grades.len(), width)?;
        let rows = Vec::from_iter(
            inputs().flat_map(|input| (0..input.grades.len()).map(|i| input.tracked_row(i))),
        );
        let units = column_units(n, &input_grades, |i, j| rows[i].terms[j]);
        let units = Vec::from_iter(units.into_iter().map(|unit| unit.unwrap_or(0)));
        let GivensQr { pivots, order, residuals, cancelled } = givens_qr(rows, &units, true)?;
        for (j, sum) in (n..).zip(residual_squares) {
            *sum += residuals.iter().map(|row| row.entries[j].modulus_squared()).sum::<f64>();
        }

        // Large rows may cancel and leave a small one, so the grade of a pivot row comes from its
        // terms. It is rounded up to the next grade of the input, if that is within `EVEN_ORDERS`.
        let height = input_grades.len().min(n);
        let reference = reference_grade(&input_grades);
        input_grades.sort_unstable();
        let grade_of_terms = |terms_order: i32| {
            let measured = reference + terms_order.max(0);
            input_grades
                .iter()
                .copied()
                .find(|grade| (measured..=measured + EVEN_ORDERS).contains(grade))
                .unwrap_or(measured)
        };
        let mut grades =
            Vec::from_iter(pivots.iter().map(|row| grade_of_terms(row.data_terms_order)));
        grades.resize(height, grades.last().copied().unwrap_or(reference));
        let to_matrix = |rows: &[TrackedRow<T>], entry: fn(&TrackedRow<T>, usize) -> T| {
            tabulate(height, width, |i, j| rows.get(i).map_or(T::ZERO, |row| entry(row, j)))
        };
        let cancelled_before = inputs().filter_map(|input| input.cancelled);
        let pivoted = Self {
            rows: to_matrix(&pivots, |row, j| row.entries[j])?,
            terms: to_matrix(&pivots, |row, j| T::from_real(row.terms[j]))?,
            order,
            grades,
            cancelled: cancelled_before.chain(cancelled.map(grade_of_terms)).max(),
        };
        let GivensQr { mut pivots, residuals, .. } = givens_qr(pivots, &units, false)?;
        pivots.extend(residuals);
        Ok(JoinedFactors { pivoted, unpivoted: to_matrix(&pivots, |row, j| row.entries[j])? })
    }
}

/// Returns the grade to which larger rows are scaled down when rows are compared. It is the least
/// of `grades`, but no more than [`MAX_GRADE_SPAN`] below the largest.
pub(super) fn reference_grade(grades: &[i32]) -> i32 {
    let ends = grades.iter().min().zip(grades.iter().max());
    ends.map_or(0, |(&least, most)| least.max(most - MAX_GRADE_SPAN))
}

/// Returns the unit of each of `n` columns: the binary order of the column's largest `size(i, j)`,
/// once every row is scaled down to the reference grade. A column of zeros has no unit.
pub(super) fn column_units(
    n: usize,
    grades: &[i32],
    size: impl Fn(usize, usize) -> f64,
) -> Vec<Option<i32>> {
    let reference = reference_grade(grades);
    let unit = |j| {
        let nonzero = grades.iter().enumerate().filter(|&(i, _)| size(i, j) > 0.0);
        nonzero.map(|(i, grade)| binary_order(size(i, j)) - (grade - reference).max(0)).max()
    };
    (0..n).map(unit).collect()
}

/// Zeroes the entries of `misfit = z - r y` that are the rounding errors of their own rows.
pub(super) fn clear_rounding<T: Scalar>(misfit: &mut Matrix<T>, r: View<'_, T>, y: View<'_, T>) {
    for (i, target) in (0..r.nrows()).flat_map(|i| (0..y.ncols()).map(move |target| (i, target))) {
        let terms: f64 = r.row(i).iter().zip(y.col(target)).map(|(&r, &y)| (r * y).norm1()).sum();
        if misfit[(i, target)].norm1() <= CANCELLATION_TOLERANCE * terms {
            misfit[(i, target)] = T::ZERO;
        }
    }
}
