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

/// Columns of unit length are dependent if a combination of unit length is shorter than this.
pub const DEPENDENT: f64 = NOISE_FLOOR;
/// A column that keeps this many times the noise is independent without a closer look. Only
/// coefficients of a million could overturn that.
const CLEARLY_INDEPENDENT: f64 = 1e6;
/// A projection that leaves less than this share of a vector is repeated (Kahan and Parlett).
const CANCELLED: f64 = std::f64::consts::FRAC_1_SQRT_2;

/// `Q` and `R` lie in the corners of larger matrices. The rows below `Q` are zero.
#[derive(Clone, Debug)]
pub struct UpdatedQr {
    q: Matrix<f64>,
    r: Matrix<f64>,
    rows: usize,
    /// The length of the noise of each column that was factored.
    noises: Vec<f64>,
    /// The largest share of a column that has been noise.
    loudest: f64,
}

impl UpdatedQr {
    /// The factorisation of no columns.
    pub fn new(rows: usize) -> Result<Self> {
        Ok(Self {
            q: zeros(rows, 0)?,
            r: zeros(0, 0)?,
            rows,
            noises: Vec::new(),
            loudest: DEPENDENT,
        })
    }

    pub fn q(&self) -> View<'_, f64> {
        self.q.view((0, 0), (self.rows, self.noises.len()))
    }

    /// Only the upper triangle has meaning.
    pub fn r(&self) -> View<'_, f64> {
        self.r.view((0, 0), (self.noises.len(), self.noises.len()))
    }

    /// Appends the columns of `block` that do not depend on those before them, and says which they
    /// are. The block, which is destroyed, may bring new rows: the old columns are zero there.
    pub fn append(&mut self, block: ViewMut<'_, f64>) -> Result<Vec<bool>> {
        self.append_noisy(block, |_| DEPENDENT)
    }

    /// The same, given the `share` of each column that is noise.
    pub fn append_noisy(
        &mut self,
        mut block: ViewMut<'_, f64>,
        share: impl Fn(usize) -> f64,
    ) -> Result<Vec<bool>> {
        let (old, count) = (self.noises.len(), block.ncols());
        self.reserve(block.nrows(), old + count)?;
        let lengths: Vec<_> = (0..count).map(|j| norm(block.col(j))).collect();
        let mut along_old = zeros(old, count)?;
        self.project(0, block.all_mut(), along_old.all_mut())?;
        if (0..count).any(|j| norm(block.col(j)) < CANCELLED * lengths[j]) {
            self.project(0, block.all_mut(), along_old.all_mut())?;
        }
        let append_one = |j: usize| {
            let mut along = along_old.col(j).to_vec();
            along.resize(self.noises.len(), 0.0);
            self.push(block.col_mut(j), along, old, [lengths[j], share(j)])
        };
        (0..count).map(append_one).collect()
    }

    /// Finishes a column of the given `length` and `share` of noise that is orthogonal to the first `done` of `Q`.
    fn push(
        &mut self,
        column: &mut [f64],
        mut along: Vec<f64>,
        done: usize,
        [length, share]: [f64; 2],
    ) -> Result<bool> {
        let (k, before) = (self.noises.len(), norm(column));
        self.project(done, as_column_mut(column), as_column_mut(&mut along[done..]))?;
        if norm(column) < CANCELLED * before {
            self.project(0, as_column_mut(column), as_column_mut(&mut along))?;
        }
        let rest = norm(column);
        self.loudest = self.loudest.max(share);
        if k == self.rows || rest <= share * length {
            return Ok(false);
        }
        if rest < CLEARLY_INDEPENDENT * self.loudest * length {
            let mut shares = along.clone();
            solve_upper(self.r(), as_column_mut(&mut shares))?;
            shares.iter_mut().zip(&self.noises).for_each(|(share, noise)| *share *= noise);
            if rest <= norm(&shares) {
                return Ok(false);
            }
        }
        self.q.col_mut(k).iter_mut().zip(&*column).for_each(|(q, entry)| *q = entry / rest);
        self.r.col_mut(k)[..k].copy_from_slice(&along);
        self.r[(k, k)] = rest;
        self.noises.push(share * length);
        Ok(true)
    }

    /// Moves the part of `block` along the columns of `Q` from `first` on into `along`.
    fn project(
        &self,
        first: usize,
        block: ViewMut<'_, f64>,
        mut along: ViewMut<'_, f64>,
    ) -> Result<()> {
        if first < self.noises.len() {
            let q = self.q.view_range(..self.rows, first..self.noises.len());
            let found = inner(q, block.all())?;
            subtract(block, q, found.all())?;
            along += found;
        }
        Ok(())
    }

    /// Takes on `rows` rows, and makes room for `columns` columns.
    fn reserve(&mut self, rows: usize, columns: usize) -> Result<()> {
        assert!(rows >= self.rows);
        let (k, columns) = (self.noises.len(), columns.min(rows));
        if rows > self.q.nrows() || columns > self.q.ncols() {
            let grown = |held: usize, needed| {
                if needed > held { (held + held / 2).max(needed) } else { held }
            };
            let height = grown(self.q.nrows(), rows);
            let width = grown(self.q.ncols(), columns).min(height);
            let (mut q, mut r) = (zeros(height, width)?, zeros(width, width)?);
            copy_into(q.view_mut((0, 0), (self.rows, k)), self.q());
            copy_into(r.view_mut((0, 0), (k, k)), self.r());
            (self.q, self.r) = (q, r);
        }
        self.rows = rows;
        Ok(())
    }

    /// Removes the column at `position`; the later ones move up.
    pub fn remove(&mut self, position: usize) {
        self.noises.remove(position);
        let mut rotations: Vec<(f64, f64)> = Vec::new();
        for j in position..self.noises.len() {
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

    /// The coefficients of the combinations of the columns that come closest to those of `block`.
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
