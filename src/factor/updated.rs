//! A thin QR factorisation that gains and loses columns.
//!
//! New columns are orthogonalised by Gram-Schmidt, repeated where it cancels, which keeps `Q`
//! orthonormal to rounding (Daniel, Gragg, Kaufman and Stewart). Removing one leaves `R` with a
//! subdiagonal, which plane rotations clear. Either costs a few passes over `Q`.

use super::dense::{inner, solve_upper, subtract};
use crate::error::Result;
use crate::kernel::vectorized;
use crate::matrix::{
    Columns, ColumnsMut, Matrix, View, ViewMut, as_column_mut, copy_into, split_columns, zeros,
};
use crate::scalar::{NOISE_FLOOR, norm};

/// Columns of unit length are linearly dependent if some combination of them, whose coefficients
/// have unit length, is shorter than this.
pub const DEPENDENCE_TOLERANCE: f64 = NOISE_FLOOR;
/// A column is independent, without a closer look, if its part orthogonal to the earlier columns is
/// this many times the noise. Only coefficients of a million could overturn that.
const CLEARLY_INDEPENDENT: f64 = 1e6;
/// A vector is orthogonalised a second time if the first time leaves less than this fraction of its
/// norm (Kahan and Parlett).
const REORTHOGONALIZATION_RATIO: f64 = std::f64::consts::FRAC_1_SQRT_2;

/// A thin QR factorisation that can be updated. `Q` and `R` lie in the top left corners of larger
/// matrices, which leave room to grow. The rows below `Q` are zero.
#[derive(Clone, Debug)]
pub struct UpdatedQr {
    q: Matrix<f64>,
    r: Matrix<f64>,
    rows: usize,
    /// The norm of the noise of each column in the factorisation.
    noise_norms: Vec<f64>,
    /// The largest ratio of noise to norm among all the columns that have been offered.
    largest_noise_ratio: f64,
}

impl UpdatedQr {
    /// Returns the factorisation of a matrix with `rows` rows and no columns.
    pub fn new(rows: usize) -> Result<Self> {
        Ok(Self {
            q: zeros(rows, 0)?,
            r: zeros(0, 0)?,
            rows,
            noise_norms: Vec::new(),
            largest_noise_ratio: DEPENDENCE_TOLERANCE,
        })
    }

    pub fn q(&self) -> View<'_, f64> {
        self.q.view((0, 0), (self.rows, self.noise_norms.len()))
    }

    /// Returns the factor `R`, of which only the upper triangle has meaning.
    pub fn r(&self) -> View<'_, f64> {
        self.r.view((0, 0), (self.noise_norms.len(), self.noise_norms.len()))
    }

    /// Appends the columns of `block` that do not depend on those before them, and returns for each
    /// column whether it was appended. The block is overwritten. It may have more rows than `Q`, in
    /// which case the old columns are zero in the new rows.
    pub fn append(&mut self, block: ViewMut<'_, f64>) -> Result<Vec<bool>> {
        self.append_noisy(block, |_| DEPENDENCE_TOLERANCE)
    }

    /// Appends independent columns as [`UpdatedQr::append`] does, where the fraction
    /// `noise_ratio(j)` of column `j` of `block` is noise.
    pub fn append_noisy(
        &mut self,
        mut block: ViewMut<'_, f64>,
        noise_ratio: impl Fn(usize) -> f64,
    ) -> Result<Vec<bool>> {
        let old = self.noise_norms.len();
        let count = block.ncols();
        self.reserve(block.nrows(), old + count)?;
        let lengths: Vec<_> = (0..count).map(|j| norm(block.col(j))).collect();
        let mut old_coordinates = zeros(old, count)?;
        self.project(0, block.all_mut(), old_coordinates.all_mut())?;
        if (0..count).any(|j| norm(block.col(j)) < REORTHOGONALIZATION_RATIO * lengths[j]) {
            self.project(0, block.all_mut(), old_coordinates.all_mut())?;
        }
        let append_one = |j: usize| {
            let mut coordinates = old_coordinates.col(j).to_vec();
            coordinates.resize(self.noise_norms.len(), 0.0);
            self.push(block.col_mut(j), coordinates, old, lengths[j], noise_ratio(j))
        };
        (0..count).map(append_one).collect()
    }

    /// Finishes orthogonalising `column`, appends it if it is independent, and returns whether it
    /// did. The column is already orthogonal to the first `done` columns of `Q`, and `coordinates`
    /// holds what was removed along those. Its original norm was `length`, of which the fraction
    /// `noise_ratio` is noise.
    fn push(
        &mut self,
        column: &mut [f64],
        mut coordinates: Vec<f64>,
        done: usize,
        length: f64,
        noise_ratio: f64,
    ) -> Result<bool> {
        let k = self.noise_norms.len();
        let norm_before = norm(column);
        self.project(done, as_column_mut(column), as_column_mut(&mut coordinates[done..]))?;
        if norm(column) < REORTHOGONALIZATION_RATIO * norm_before {
            self.project(0, as_column_mut(column), as_column_mut(&mut coordinates))?;
        }
        let remainder = norm(column);
        self.largest_noise_ratio = self.largest_noise_ratio.max(noise_ratio);
        if k == self.rows || remainder <= noise_ratio * length {
            return Ok(false);
        }
        if remainder < CLEARLY_INDEPENDENT * self.largest_noise_ratio * length {
            // The remainder may be only the noise of the earlier columns, times their coefficients.
            let mut noise_terms = coordinates.clone();
            solve_upper(self.r(), as_column_mut(&mut noise_terms))?;
            noise_terms.iter_mut().zip(&self.noise_norms).for_each(|(term, noise)| *term *= noise);
            if remainder <= norm(&noise_terms) {
                return Ok(false);
            }
        }
        self.q.col_mut(k).iter_mut().zip(&*column).for_each(|(q, entry)| *q = entry / remainder);
        self.r.col_mut(k)[..k].copy_from_slice(&coordinates);
        self.r[(k, k)] = remainder;
        self.noise_norms.push(noise_ratio * length);
        Ok(true)
    }

    /// Orthogonalises `block` against the columns of `Q` from `first` on, by one step of classical
    /// Gram-Schmidt, and adds the removed components to `coordinates`.
    fn project(
        &self,
        first: usize,
        block: ViewMut<'_, f64>,
        mut coordinates: ViewMut<'_, f64>,
    ) -> Result<()> {
        if first < self.noise_norms.len() {
            let q = self.q.view_range(..self.rows, first..self.noise_norms.len());
            let components = inner(q, block.all())?;
            subtract(block, q, components.all())?;
            coordinates += components;
        }
        Ok(())
    }

    /// Extends `Q` to `rows` rows, and makes room for `columns` columns.
    fn reserve(&mut self, rows: usize, columns: usize) -> Result<()> {
        assert!(rows >= self.rows);
        let k = self.noise_norms.len();
        let columns = columns.min(rows);
        if rows > self.q.nrows() || columns > self.q.ncols() {
            let grown = |capacity: usize, needed| {
                if needed > capacity { (capacity + capacity / 2).max(needed) } else { capacity }
            };
            let height = grown(self.q.nrows(), rows);
            let width = grown(self.q.ncols(), columns).min(height);
            let mut q = zeros(height, width)?;
            let mut r = zeros(width, width)?;
            copy_into(q.view_mut((0, 0), (self.rows, k)), self.q());
            copy_into(r.view_mut((0, 0), (k, k)), self.r());
            self.q = q;
            self.r = r;
        }
        self.rows = rows;
        Ok(())
    }

    /// Removes the column at `position`. Each later column moves one place to the left.
    pub fn remove(&mut self, position: usize) {
        self.noise_norms.remove(position);
        let mut rotations: Vec<(f64, f64)> = Vec::new();
        for j in position..self.noise_norms.len() {
            let (mut left, mut right) = split_columns(self.r.all_mut(), j + 1);
            let column = right.col_mut(0);
            for (i, &(cos, sin)) in (position..).zip(&rotations) {
                let (upper, lower) = (column[i], column[i + 1]);
                (column[i], column[i + 1]) = (cos * upper + sin * lower, cos * lower - sin * upper);
            }
            let length = norm(&column[j..j + 2]);
            let (cos, sin) = (column[j] / length, column[j + 1] / length);
            rotations.push((cos, sin));
            column[j] = length;
            left.col_mut(j)[..=j].copy_from_slice(&column[..=j]);

            let (mut left, mut right) = split_columns(self.q.rows_mut(0, self.rows), j + 1);
            let (left, right) = (left.col_mut(j), right.col_mut(0));
            vectorized(
                #[inline(always)]
                || {
                    for (a, b) in left.iter_mut().zip(right) {
                        (*a, *b) = (cos * *a + sin * *b, cos * *b - sin * *a);
                    }
                },
            );
        }
    }

    /// Returns the least-squares solution `R⁻¹ Qᵀ b` for each column `b` of `block`. If `block` has
    /// fewer rows than `Q`, its missing rows count as zeros.
    pub fn solve(&self, block: View<'_, f64>) -> Result<Matrix<f64>> {
        let mut coefficients = inner(self.q().rows(0, block.nrows()), block)?;
        solve_upper(self.r(), coefficients.all_mut())?;
        Ok(coefficients)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::Random;

    #[test]
    fn the_factors_follow_the_columns() {
        let mut a = Random::new(1).matrix::<f64>(30, 12);
        a.view_mut((25, 0), (5, 6)).fill(0.0);
        a.set_column(3, &(a.column(0) - 2.0 * a.column(2)));
        a.set_column(9, &(a.column(1) + 1e-9 * a.column(9)));
        let mut qr = UpdatedQr::new(25).unwrap();
        let taken = qr.append(a.clone().view_mut((0, 0), (25, 6))).unwrap();
        assert_eq!(taken, [true, true, true, false, true, true]);
        assert_eq!(qr.append(a.clone().columns_mut(6, 6)).unwrap(), [true; 6]);
        qr.remove(2);
        qr.remove(9);
        let kept = a.select_columns(&[0, 1, 4, 5, 6, 7, 8, 9, 10]);
        assert!((qr.q() * qr.r().upper_triangle() - kept).norm() < 1e-14);
        assert!((qr.q().transpose() * qr.q() - Matrix::identity(9, 9)).norm() < 1e-14);
    }
}
