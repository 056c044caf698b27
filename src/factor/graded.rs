//! Triangles whose rows differ greatly in size, as they do under a weight of 1e30.
//!
//! A reflector's errors are relative to the whole column, so one huge row wipes out the others.
//! Plane rotations, taking the largest rows first, leave errors relative to each row. What is left
//! of a large row that depends on other large rows is rounding noise, yet it may dwarf the small
//! rows. So each entry carries the size of the terms that made it, and is zeroed once it cancels.

use super::triangle::Triangle;
use crate::error::Result;
use crate::interrupt;
use crate::matrix::{Columns, Matrix, View, check_room, tabulate};
use crate::scalar::{EPS, NOISE_FLOOR, Scalar, exponent_of, norm};

/// Rows within this many binary orders of each other can be reduced together. The smallest keep
/// eleven digits, and refinement restores the rest.
pub const EVEN_ORDERS: i32 = 16;
/// An entry below this share of its terms is the rounding error of a reduction.
const CANCELLED: f64 = 16.0 * EPS;

struct Row<T> {
    entries: Vec<T>,
    terms: Vec<f64>,
    grade: i32,
}

impl<T: Scalar> Row<T> {
    /// Zeroes the entries from `first` on that have cancelled. If all `unknowns` are within the
    /// noise of their columns, the row depends on the others, and goes as a whole.
    fn clear_cancelled(&mut self, first: usize, unknowns: usize) {
        let is_dependent =
            (first..unknowns).all(|j| self.entries[j].norm1() <= NOISE_FLOOR * self.terms[j]);
        let share = if is_dependent { NOISE_FLOOR } else { CANCELLED };
        for (entry, terms) in self.entries.iter_mut().zip(&self.terms).skip(first) {
            if entry.norm1() <= share * terms {
                *entry = T::ZERO;
            }
        }
    }

    /// Zeroes the entries that are noise beside two others, when each is measured by its column in
    /// the `smallest` rows. As a pivot, such an entry would spill the rest of its row over those.
    fn clear_dwarfed(&mut self, smallest: &[f64]) {
        let excess = |j: usize| {
            if smallest[j] > 0.0 { self.entries[j].norm1() / smallest[j] } else { f64::NAN }
        };
        let excess: Vec<f64> = (0..smallest.len()).map(excess).collect();
        let two_largest = |(a, b): (f64, f64), &next: &f64| {
            if next > b { (a.max(next), a.min(next)) } else { (a, b) }
        };
        let (_, second) = excess.iter().fold((0.0, 0.0), two_largest);
        for (entry, excess) in self.entries.iter_mut().zip(excess) {
            if excess < NOISE_FLOOR * second {
                *entry = T::ZERO;
            }
        }
    }

    /// Rotates entry `j` of `other` into this row. Both are zero before it.
    fn eliminate(&mut self, other: &mut Self, j: usize, unknowns: usize) {
        let length = self.entries[j].modulus().hypot(other.entries[j].modulus());
        let (cos, sin) = (self.entries[j].unscale(length), other.entries[j].unscale(length));
        let (c, s) = (cos.modulus(), sin.modulus());
        for l in j..self.entries.len() {
            let (upper, lower) = (self.entries[l], other.entries[l]);
            self.entries[l] = cos.conjugate() * upper + sin.conjugate() * lower;
            other.entries[l] = cos * lower - sin * upper;
            let (upper, lower) = (self.terms[l], other.terms[l]);
            (self.terms[l], other.terms[l]) =
                ((c * upper).max(s * lower), (c * lower).max(s * upper));
        }
        other.entries[j] = T::ZERO;
        other.clear_cancelled(j, unknowns);
        let share = |grade: i32, factor: f64| grade + exponent_of(factor.max(1e-300) * 0.99);
        (self.grade, other.grade) = (
            share(self.grade, c).max(share(other.grade, s)),
            share(other.grade, c).max(share(self.grade, s)),
        );
    }
}

/// Rows that are to be joined, and their grades; with none, they count among the smallest.
pub(super) type Part<'a, T> = (View<'a, T>, &'a [i32]);

/// Rows of one grade were reduced together, and so share their errors.
fn rows_of<T: Scalar>(&(data, grades): &Part<'_, T>, otherwise: i32) -> Vec<Row<T>> {
    let (height, width) = data.shape();
    let grade = |i: usize| grades.get(i).copied().unwrap_or(otherwise);
    let mut order: Vec<usize> = (0..height).collect();
    order.sort_by_key(|&i| grade(i));
    let mut rows = Vec::new();
    for alike in order.chunk_by(|&a, &b| grade(a) == grade(b)) {
        let size = |j| norm(&alike.iter().map(|&i| data[(i, j)]).collect::<Vec<_>>());
        let terms: Vec<f64> = (0..width).map(size).collect();
        for &i in alike {
            let entries = data.row(i).iter().copied().collect();
            rows.push(Row { entries, terms: terms.clone(), grade: grade(i) });
        }
    }
    rows
}

/// `[R | Z]` of the rows of all `parts`, with its grades. Their residuals are added to `rest`.
pub(super) fn join<T: Scalar>(
    parts: &[Part<'_, T>],
    rest: &mut [f64],
) -> Result<(Matrix<T>, Vec<i32>)> {
    let (width, height) =
        (parts[0].0.ncols(), parts.iter().map(|part| part.0.nrows()).sum::<usize>());
    let n = width - rest.len();
    check_room::<T>(2 * height, width)?;
    let least = parts.iter().flat_map(|part| part.1).min().copied().unwrap_or(0);
    let mut rows: Vec<Row<T>> = parts.iter().flat_map(|part| rows_of(part, least)).collect();
    rows.sort_by_key(|row| -row.grade);

    let small = || rows.iter().filter(|row| row.grade <= least + EVEN_ORDERS);
    let smallest: Vec<f64> =
        (0..n).map(|j| small().map(|row| row.terms[j]).fold(0.0, f64::max)).collect();

    let mut pivots: Vec<Option<Row<T>>> = (0..n).map(|_| None).collect();
    'rows: for mut row in rows {
        interrupt::poll()?;
        row.clear_cancelled(0, n);
        if row.grade > least + EVEN_ORDERS {
            row.clear_dwarfed(&smallest);
        }
        for j in 0..n {
            if row.entries[j] != T::ZERO {
                let Some(pivot) = &mut pivots[j] else {
                    pivots[j] = Some(row);
                    continue 'rows;
                };
                pivot.eliminate(&mut row, j, n);
            }
        }
        rest.iter_mut().zip(&row.entries[n..]).for_each(|(rest, b)| *rest += b.modulus_squared());
    }

    let (rows, height): (Vec<Row<T>>, _) = (pivots.into_iter().flatten().collect(), height.min(n));
    let data = tabulate(height, width, |i, j| rows.get(i).map_or(T::ZERO, |row| row.entries[j]))?;
    let mut grades: Vec<i32> = rows.iter().map(|row| row.grade).collect();
    grades.resize(height, grades.last().copied().unwrap_or(least));
    Ok((data, grades))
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
    /// Marks a triangle of even rows as standing for rows of size `2^grade`.
    pub fn set_grade(&mut self, grade: i32) {
        if self.grades.is_empty() {
            self.grades = vec![grade; self.data.nrows()];
            for target in 0..self.targets() {
                if self.rest[target] <= CANCELLED.powi(2) * self.square(self.unknowns() + target) {
                    self.rest[target] = 0.0;
                }
            }
        }
    }

    /// The binary orders between the largest row and the smallest.
    pub fn grade_spread(&self) -> i32 {
        self.grades.iter().max().zip(self.grades.iter().min()).map_or(0, |(a, b)| a - b)
    }

    /// Forgets the grades if the large rows alone fill the triangle, so that none is at risk.
    pub fn settle_grades(&mut self) {
        if self.grade_spread() <= EVEN_ORDERS / 2 {
            self.grades.clear();
        }
    }

    /// `R` alone, with every row scaled down to the size of the smallest. It has the same rank and
    /// dependencies, and shows them whatever the sizes were.
    pub fn equilibrated(&self) -> Result<Self> {
        let (least, r) = (self.grades.iter().min().copied().unwrap_or(0), self.r());
        let size = |j: usize| {
            let present = r.col(j).iter().zip(&self.grades).filter(|(entry, _)| **entry != T::ZERO);
            present.map(|(entry, grade)| exponent_of(entry.norm1()) + least - grade).max()
        };
        let sizes: Vec<i32> = (0..r.ncols()).map(|j| size(j).unwrap_or(0)).collect();
        let entry = |i: usize, j: usize| r[(i, j)].ldexp(least - self.grades[i] - sizes[j]);
        let mut even = Self::new(tabulate(r.nrows(), r.ncols(), entry)?, Vec::new());
        for (j, size) in sizes.into_iter().enumerate() {
            even.exponents[j] = self.exponents[j] + size;
            if let Some(noise) = self.noise.get(j).filter(|_| self.square(j) > 0.0) {
                even.raise_noise(j, noise * (even.square(j) / self.square(j)).sqrt());
            }
        }
        Ok(even)
    }
}
