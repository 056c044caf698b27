//! The triangle: the R factor of `[A | B]`, which is all that least squares needs of the rows.
//!
//! With `A = Q R` and `Z = Qᴴ B`, a triangle stores `[R | Z]` and the squared column norms of
//! `B - Q Z`. While there are fewer rows than unknowns, `R` is a trapezoid with only that many
//! rows. The columns of `A` are the *unknowns*, and those of `B` are the *targets* or right-hand
//! sides. Each column is divided by a power of two, which gives its [*stored scale*](super::scale).

use super::graded::{self, Graded, JoinedFactors, reference_grade};
use super::householder::{absorb, triangularize, upper_part};
use super::rotations::CANCELLATION_TOLERANCE;
use crate::error::Result;
use crate::kernel::{Tile, squared_norm};
use crate::matrix::{Columns, ColumnsMut, Matrix, View, ViewMut, copy_into, copy_of, zeros};
use crate::scalar::{Scalar, exponent_of, norm, sum_of_squares};

/// The squared norm of a stored column is zero or in this range. Products of two entries, and of
/// their rounding errors, then neither overflow nor underflow.
pub const SAFE_SQUARES: std::ops::Range<f64> = 1e-150..1e150;

/// The R factor of `[A | B]`, with its residual sums of squares, its scaling and its error levels.
#[derive(Clone, Debug)]
pub struct Triangle<T> {
    /// The matrix `[R | Z]`, with zeros below the diagonal.
    pub data: Matrix<T>,
    /// The residual sum of squares of each right-hand side. It is NaN for one that held NaN or inf.
    pub rss: Vec<f64>,
    /// Column `j` is stored divided by `2^exponents[j]`.
    pub(super) exponents: Vec<i32>,
    /// The factor by which the errors of `R` may exceed those of Householder QR. If `R` is the
    /// Cholesky factor of the Gram matrix `Aᴴ A`, it is the condition number of the columns at the
    /// time of that factorisation. Otherwise it is 1.
    pub amplification: f64,
    /// The norm of each column's noise, in the stored scale. The vector is empty if no column has
    /// more noise than rounding to float64 gives.
    pub noise: Vec<f64>,
    /// A second, pivoted factor, which is present only if the rows differ so much in size that the
    /// small ones must be kept apart; see [`graded`].
    pub graded: Option<Box<Graded<T>>>,
    /// The solutions that the reduction found, if it found any. They are dropped as soon as the
    /// rows or the columns change.
    pub solved: Option<Box<Solved<T>>>,
}

/// Solutions that the reduction found more accurately than `R` and `Z` can give them.
#[derive(Clone, Debug)]
pub struct Solved<T> {
    /// The solutions in the stored scale, with a column for each right-hand side.
    pub y: Matrix<T>,
    /// A bound on the norm of each solution's error, with the columns of `A` scaled to unit length.
    pub bounds: Vec<f64>,
    /// The number of non-zero columns of `A`. The solutions use all of those columns.
    pub rank: usize,
}

impl<T: Scalar> Triangle<T> {
    /// Wraps `data = [R | Z]` and the residual sums of squares `rss`. Both are in the user's
    /// units, and are taken to be as accurate as Householder QR leaves them.
    #[inline]
    pub fn new(data: Matrix<T>, rss: Vec<f64>) -> Self {
        let exponents = vec![0; data.ncols()];
        Self {
            data,
            rss,
            exponents,
            amplification: 1.0,
            noise: Vec::new(),
            graded: None,
            solved: None,
        }
    }

    /// Returns the triangle of a system with no rows.
    pub fn empty(unknowns: usize, targets: usize) -> Result<Self> {
        Ok(Self::new(zeros(0, unknowns + targets)?, vec![0.0; targets]))
    }

    /// Returns a triangle with `data` in place of `[R | Z]`, for the same columns in the same
    /// scale. The result is not graded.
    pub fn with_data(&self, data: Matrix<T>) -> Self {
        Self {
            data,
            rss: self.rss.clone(),
            exponents: self.exponents.clone(),
            amplification: self.amplification,
            noise: self.noise.clone(),
            graded: None,
            solved: None,
        }
    }

    /// Returns a copy, or an error where `clone` would abort the process for lack of memory.
    pub fn copy(&self) -> Result<Self> {
        let graded = self.map_graded(|rows| copy_of(rows.all()))?;
        Ok(Self {
            graded,
            solved: self.solved.clone(),
            ..self.with_data(copy_of(self.data.all())?)
        })
    }

    /// Returns the graded factor, if there is one, with `change` applied to its matrices.
    fn map_graded(
        &self,
        change: impl Fn(&Matrix<T>) -> Result<Matrix<T>>,
    ) -> Result<Option<Box<Graded<T>>>> {
        self.graded.as_ref().map(|graded| graded.map_matrices(change).map(Box::new)).transpose()
    }

    /// Lists `[R | Z]` and the matrices of the graded factor, which must all be scaled together.
    pub(super) fn matrices_mut(&mut self) -> impl Iterator<Item = &mut Matrix<T>> {
        self.graded
            .iter_mut()
            .flat_map(|graded| [&mut graded.rows, &mut graded.terms])
            .chain([&mut self.data])
    }

    /// Computes the triangle of `block = [A | B]` by Householder QR, where `A` has `unknowns`
    /// columns. The block is overwritten.
    #[inline]
    pub fn of_block(mut block: ViewMut<'_, T>, unknowns: usize) -> Result<Self> {
        let (rows, width) = block.shape();
        let count = rows.min(unknowns);
        triangularize(block.all_mut(), count)?;
        let rss = (unknowns..width).map(|j| squared_norm(&block.col(j)[count..])).collect();
        Ok(Self::new(upper_part(block.rows(0, count))?, rss))
    }

    #[inline]
    pub fn unknowns(&self) -> usize {
        self.data.ncols() - self.rss.len()
    }

    #[inline]
    pub fn targets(&self) -> usize {
        self.rss.len()
    }

    #[inline]
    pub fn r(&self) -> View<'_, T> {
        self.data.columns(0, self.unknowns())
    }

    #[inline]
    pub fn z(&self) -> View<'_, T> {
        self.data.columns(self.unknowns(), self.targets())
    }

    /// Returns `[R | Z]` in its most accurate form. For a graded triangle that is the pivoted
    /// factor, which is triangular only in [its own column order](Graded::order).
    #[inline]
    pub fn rows(&self) -> &Matrix<T> {
        self.graded.as_ref().map_or(&self.data, |graded| &graded.rows)
    }

    /// Returns the squared norm of column `j` of `[A | B]`, in the stored scale.
    #[inline]
    pub fn squared_norm(&self, j: usize) -> f64 {
        let rss = j.checked_sub(self.unknowns()).map_or(0.0, |target| self.rss[target]);
        sum_of_squares(&self.data.col(j)[..self.data.nrows().min(j + 1)]) + rss
    }

    /// Returns the norms of the columns of `A`, in the stored scale.
    #[inline]
    pub fn norms(&self) -> Vec<f64> {
        (0..self.unknowns()).map(|j| self.squared_norm(j).sqrt()).collect()
    }

    /// Raises the noise of column `j` to at least `norm`, in the stored scale.
    pub fn raise_noise(&mut self, j: usize, norm: f64) {
        self.noise.resize(self.data.ncols(), 0.0);
        self.noise[j] = self.noise[j].max(norm);
    }

    /// Updates the factorisation with the rows of `block`, which are in the stored scale. The block
    /// is overwritten.
    pub fn absorb(&mut self, mut block: ViewMut<'_, T>) -> Result<()> {
        let (height, n) = self.r().shape();
        self.solved = None;
        if height < n {
            let mut stacked = Tile::new(height + block.nrows(), block.ncols())?;
            copy_into(stacked.view_mut().rows_mut(0, height), self.data.all());
            copy_into(stacked.view_mut().rows_range_mut(height..), block.all());
            let grown = Self::of_block(stacked.view_mut(), n)?;
            self.rss.iter_mut().zip(grown.rss).for_each(|(rss, more)| *rss += more);
            self.data = grown.data;
            return Ok(());
        }
        absorb(self.data.all_mut(), block.all_mut())?;
        for (target, rss) in self.rss.iter_mut().enumerate() {
            *rss += squared_norm(block.col(n + target));
        }
        Ok(())
    }

    /// Does the work of [`Triangle::absorb`] for a `block` that has zeros below its diagonal, in a
    /// third of the time. `R` must be square.
    pub fn absorb_upper(&mut self, block: View<'_, T>) -> Result<()> {
        /// The rows are absorbed in strips, each of which leaves out the columns before it.
        const UPPER_STRIP_ROWS: usize = 256;
        let n = self.unknowns();
        self.solved = None;
        for first in (0..block.nrows()).step_by(UPPER_STRIP_ROWS) {
            let rows = first..block.nrows().min(first + UPPER_STRIP_ROWS);
            let mut strip = Tile::copy_of(block.view_range(rows, first..))?;
            absorb(self.data.view_range_mut(first.., first..), strip.view_mut())?;
            for (target, rss) in self.rss.iter_mut().enumerate() {
                *rss += squared_norm(strip.view().col(n - first + target));
            }
        }
        Ok(())
    }

    /// Returns the triangle of the rows of `self` and `other` together. This is the step that
    /// combines two R factors in TSQR (tall-skinny QR).
    pub fn merge(mut self, mut other: Self) -> Result<Self> {
        assert!(self.data.ncols() == other.data.ncols() && self.targets() == other.targets());
        if other.data.nrows() > self.data.nrows() {
            std::mem::swap(&mut self, &mut other);
        }
        self.solved = None;
        for j in 0..self.data.ncols() {
            if self.exponents[j] != other.exponents[j] {
                let exponent = self.size_exponent(j).max(other.size_exponent(j)).unwrap_or(0);
                self.rescale(j, exponent);
                other.rescale(j, exponent);
            }
        }
        if self.graded.is_none() && other.graded.is_none() {
            self.absorb(other.data.all_mut())?;
        } else {
            self.merge_graded(&mut other)?;
        }
        if !other.noise.is_empty() {
            self.noise.resize(other.noise.len(), 0.0);
            self.noise
                .iter_mut()
                .zip(other.noise)
                .for_each(|(noise, more)| *noise = noise.hypot(more));
        }
        self.rss.iter_mut().zip(other.rss).for_each(|(rss, more)| *rss += more);
        self.amplification = self.amplification.max(other.amplification);
        Ok(self)
    }

    /// Adds the rows of `other`, which is in the same scale, when either triangle is graded. The
    /// rows of a triangle that is not graded are counted among the smallest.
    fn merge_graded(&mut self, other: &mut Self) -> Result<()> {
        let graded = self.graded.as_ref().or(other.graded.as_ref());
        let reference = graded.map_or(0, |graded| reference_grade(&graded.grades));
        self.set_grade(reference)?;
        other.set_grade(reference)?;
        self.refactor_graded(other.graded.as_deref())
    }

    /// Makes the triangle graded, with all its rows standing for rows of size `2^grade`. A triangle
    /// that is graded already is left unchanged.
    pub fn set_grade(&mut self, grade: i32) -> Result<()> {
        if self.graded.is_none() {
            let n = self.unknowns();
            let grades = vec![grade; self.data.nrows()];
            self.graded = Some(Box::new(Graded::of_even_rows(self.data.all(), n, grades)?));
            for target in 0..self.targets() {
                if self.rss[target]
                    <= CANCELLATION_TOLERANCE.powi(2) * self.squared_norm(n + target)
                {
                    self.rss[target] = 0.0;
                }
            }
            // The dependencies among these rows are found before they meet rows of another size.
            self.refactor_graded(None)?;
        }
        Ok(())
    }

    /// Makes both factors of a graded triangle triangular again, after adding any `more` rows,
    /// which are in the same scale. A triangle that is not graded is left unchanged.
    pub(super) fn refactor_graded(&mut self, more: Option<&Graded<T>>) -> Result<()> {
        let Some(graded) = self.graded.take() else { return Ok(()) };
        let n = self.unknowns();
        let JoinedFactors { pivoted, unpivoted } = graded.join(more, n, &mut self.rss)?;
        self.graded = Some(Box::new(pivoted));
        self.data = unpivoted;
        self.solved = None;
        Ok(())
    }

    /// Returns the binary exponent of the norm of column `j` in the user's units, or `None` if the
    /// column is zero.
    pub fn size_exponent(&self, j: usize) -> Option<i32> {
        let square = self.squared_norm(j);
        if square == 0.0 { None } else { Some(self.exponents[j] + exponent_of(square.sqrt())) }
    }

    /// Changes the scale of column `j`, so that it is stored divided by `2^exponent`.
    pub fn rescale(&mut self, j: usize, exponent: i32) {
        let change = std::mem::replace(&mut self.exponents[j], exponent) - exponent;
        self.solved = None;
        self.matrices_mut()
            .flat_map(|matrix| matrix.col_mut(j))
            .for_each(|entry| *entry = entry.ldexp(change));
        if let Some(noise) = self.noise.get_mut(j) {
            *noise = noise.ldexp(change);
        }
        if let Some(target) = j.checked_sub(self.unknowns()) {
            self.rss[target] = self.rss[target].ldexp(2 * change);
        }
    }

    /// Computes the triangle of the listed `columns` of `A` and the listed `targets`.
    pub fn select(&self, columns: &[usize], targets: &[usize]) -> Result<Self> {
        let mut part = self.copy_columns(columns.iter().copied(), targets)?;
        if part.graded.is_some() {
            part.refactor_graded(None)?;
            return Ok(part);
        }
        let mut reduced = Self::of_block(part.data.all_mut(), columns.len())?;
        part.rss.iter_mut().zip(&reduced.rss).for_each(|(rss, more)| *rss += more);
        std::mem::swap(&mut part.data, &mut reduced.data);
        Ok(part)
    }

    /// Returns the triangle of all of `A` with only the listed right-hand sides.
    pub fn with_targets(&self, targets: &[usize]) -> Result<Self> {
        let pick = |Solved { y, bounds, rank }: &Solved<T>| {
            let bounds = targets.iter().map(|&target| bounds[target]).collect();
            Box::new(Solved { y: y.select_columns(targets), bounds, rank: *rank })
        };
        Ok(Self {
            solved: self.solved.as_deref().map(pick),
            ..self.copy_columns(0..self.unknowns(), targets)?
        })
    }

    /// Returns the trailing block of the triangle, which is the R factor of the later columns once
    /// the first `count` are projected out of them. Those first columns must be linearly
    /// independent. The result is not graded.
    pub fn trailing_block(&self, count: usize) -> Result<Self> {
        let rows = count.min(self.data.nrows());
        Ok(Self {
            data: copy_of(self.data.view_range(rows.., count..))?,
            rss: self.rss.clone(),
            exponents: self.exponents[count..].to_vec(),
            amplification: self.amplification,
            noise: self.noise.iter().skip(count).copied().collect(),
            graded: None,
            solved: None,
        })
    }

    /// Copies the listed `columns` and `targets` without factoring them again, so the result need
    /// not be triangular.
    pub(super) fn copy_columns(
        &self,
        columns: impl Iterator<Item = usize>,
        targets: &[usize],
    ) -> Result<Self> {
        let n = self.unknowns();
        let kept: Vec<usize> = columns.chain(targets.iter().map(|target| n + target)).collect();
        let pick = |matrix: &Matrix<T>| {
            let mut selected = zeros(matrix.nrows(), kept.len())?;
            kept.iter()
                .enumerate()
                .for_each(|(j, &from)| selected.col_mut(j).copy_from_slice(matrix.col(from)));
            Ok(selected)
        };
        Ok(Self {
            data: pick(&self.data)?,
            rss: targets.iter().map(|&target| self.rss[target]).collect(),
            exponents: kept.iter().map(|&j| self.exponents[j]).collect(),
            amplification: self.amplification,
            noise: kept.iter().filter_map(|&j| self.noise.get(j).copied()).collect(),
            graded: self.map_graded(pick)?,
            solved: None,
        })
    }

    /// Returns the residual sum of squares `‖b - A y‖²` for each column of `y`. The solutions and
    /// the results are in the stored scale.
    pub fn residuals_of(&self, y: View<'_, T>) -> Result<Vec<f64>> {
        let (r, z) = self.rows().columns_range_pair(..self.unknowns(), self.unknowns()..);
        let mut misfit = copy_of(z)?;
        super::dense::subtract(misfit.all_mut(), r, y)?;
        if self.graded.is_some() {
            graded::clear_rounding(&mut misfit, r, y);
        }
        Ok(self.rss.iter().enumerate().map(|(j, rss)| rss + norm(misfit.col(j)).powi(2)).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::factor::dense::solve_upper;
    use crate::scalar::Complex64;
    use crate::testing::Random;

    #[test]
    fn merging_any_pieces_in_any_scales_keeps_the_gram_matrix() {
        let rows = Random::new(8).matrix::<Complex64>(23, 8);
        let mut whole = Triangle::empty(6, 2).unwrap();
        for (start, height) in [(0, 2), (2, 0), (2, 3), (5, 11), (16, 7)] {
            let mut piece =
                Triangle::of_block(rows.rows(start, height).into_owned().all_mut(), 6).unwrap();
            (0..8).for_each(|j| piece.rescale(j, (start * j) as i32));
            whole = whole.merge(piece).unwrap();
        }
        (0..8).for_each(|j| whole.rescale(j, 0));
        assert!(
            (whole.r().adjoint() * &whole.data - rows.columns(0, 6).adjoint() * &rows).norm()
                < 1e-13
        );
        assert!((whole.squared_norm(7) - rows.column(7).norm_squared()).abs() < 1e-13);
    }

    fn stratum(rows: &[[f64; 3]], grade: i32) -> Triangle<f64> {
        let mut block = Matrix::from_fn(rows.len(), 3, |i, j| rows[i][j].ldexp(grade));
        let mut triangle = Triangle::of_block(block.all_mut(), 2).unwrap();
        triangle.set_grade(grade).unwrap();
        triangle
    }

    #[test]
    fn repeated_huge_rows_are_one_constraint() {
        // The heavy rows impose x + y = 1. Subject to that, the light rows fit x = 3 and y = 0.
        let light = stratum(&[[1.0, 0.0, 3.0], [0.0, 1.0, 0.0]], 0);
        let heavy = stratum(&[[0.1, 0.1, 0.1], [0.7, 0.7, 0.7], [0.3, 0.3, 0.3]], 200);
        let whole = light.merge(heavy).unwrap();
        let mut x = copy_of(whole.z()).unwrap();
        solve_upper(whole.r(), x.all_mut()).unwrap();
        assert!((x[0] - 2.0).abs() < 1e-14 && (x[1] + 1.0).abs() < 1e-14);
        assert!((whole.rss[0] - 2.0).abs() < 1e-14);
    }
}
