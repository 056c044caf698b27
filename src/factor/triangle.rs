//! The triangle: the R factor of `[A | B]`, which is all that least squares needs of the rows.
//!
//! With `A = Q R` and `Z = Qᴴ B`, it stores `[R | Z]` and the squared norms of `B - Q Z`. While
//! there are fewer rows than unknowns, `R` is a trapezoid with only that many rows.

use super::graded::{self, Graded};
use super::householder::{absorb, triangularize, upper_part};
use crate::error::Result;
use crate::kernel::{Tile, squared_norm};
use crate::matrix::{Columns, ColumnsMut, Matrix, View, ViewMut, copy_into, copy_of, zeros};
use crate::scalar::{Scalar, exponent_of, norm, sum_of_squares};

/// The squared norm of a stored column is zero or in this range. Products of two entries, and of
/// their rounding errors, then neither overflow nor underflow.
pub const SAFE_SQUARES: std::ops::Range<f64> = 1e-150..1e150;

#[derive(Clone, Debug)]
pub struct Triangle<T> {
    /// `[R | Z]`, with zeros below the diagonal.
    pub data: Matrix<T>,
    /// The residual sum of squares of each right-hand side; NaN for one that held NaN or inf.
    pub rest: Vec<f64>,
    /// Column `j` is stored divided by `2^exponents[j]`.
    pub(super) exponents: Vec<i32>,
    /// How many times larger the errors of `R` may be than those of reflectors: 1 for them, and
    /// the condition number at the time if it came from `Aᴴ A`.
    pub amplification: f64,
    /// The norm of each column's noise, as stored. Empty if none has more than float64's.
    pub noise: Vec<f64>,
    /// Only if the rows differ so much in size that the small ones are kept apart; see [`graded`].
    pub graded: Option<Box<Graded<T>>>,
    /// Known only until the rows or the columns change.
    pub solved: Option<Box<Solved<T>>>,
}

/// Solutions that the reduction found more accurately than `R` and `Z` can give them.
#[derive(Clone, Debug)]
pub struct Solved<T> {
    /// In the stored scale.
    pub y: Matrix<T>,
    /// On the length of each one's error, for columns of unit length.
    pub bounds: Vec<f64>,
    /// The number of columns that are not zero, all of which they use.
    pub rank: usize,
}

impl<T: Scalar> Triangle<T> {
    /// From `[R | Z]` in the user's units, as reflectors leave it.
    #[inline]
    pub fn new(data: Matrix<T>, rest: Vec<f64>) -> Self {
        let exponents = vec![0; data.ncols()];
        Self {
            data,
            rest,
            exponents,
            amplification: 1.0,
            noise: Vec::new(),
            graded: None,
            solved: None,
        }
    }

    /// The triangle of no rows.
    pub fn empty(unknowns: usize, targets: usize) -> Result<Self> {
        Ok(Self::new(zeros(0, unknowns + targets)?, vec![0.0; targets]))
    }

    /// Other entries for the same columns, in the same scale. They count as even rows.
    pub fn with_data(&self, data: Matrix<T>) -> Self {
        Self {
            data,
            rest: self.rest.clone(),
            exponents: self.exponents.clone(),
            amplification: self.amplification,
            noise: self.noise.clone(),
            graded: None,
            solved: None,
        }
    }

    /// A copy, or an error where `clone` would abort the process.
    pub fn copy(&self) -> Result<Self> {
        let graded = self.graded_with(|rows| copy_of(rows.all()))?;
        Ok(Self {
            graded,
            solved: self.solved.clone(),
            ..self.with_data(copy_of(self.data.all())?)
        })
    }

    fn graded_with(
        &self,
        change: impl Fn(&Matrix<T>) -> Result<Matrix<T>>,
    ) -> Result<Option<Box<Graded<T>>>> {
        self.graded.as_ref().map(|own| own.map(change).map(Box::new)).transpose()
    }

    /// The matrices that scale as `[R | Z]` does.
    pub(super) fn forms_mut(&mut self) -> impl Iterator<Item = &mut Matrix<T>> {
        self.graded
            .iter_mut()
            .flat_map(|own| [&mut own.rows, &mut own.terms])
            .chain([&mut self.data])
    }

    /// The triangle of a block whose first `unknowns` columns are `A`. The block is destroyed.
    #[inline]
    pub fn of_block(mut block: ViewMut<'_, T>, unknowns: usize) -> Result<Self> {
        let (rows, width) = block.shape();
        let count = rows.min(unknowns);
        triangularize(block.all_mut(), count)?;
        let rest = (unknowns..width).map(|j| squared_norm(&block.col(j)[count..])).collect();
        Ok(Self::new(upper_part(block.rows(0, count))?, rest))
    }

    #[inline]
    pub fn unknowns(&self) -> usize {
        self.data.ncols() - self.rest.len()
    }

    #[inline]
    pub fn targets(&self) -> usize {
        self.rest.len()
    }

    #[inline]
    pub fn r(&self) -> View<'_, T> {
        self.data.columns(0, self.unknowns())
    }

    #[inline]
    pub fn z(&self) -> View<'_, T> {
        self.data.columns(self.unknowns(), self.targets())
    }

    /// The squared norm of column `j` of `[A | B]`, as stored.
    #[inline]
    pub fn square(&self, j: usize) -> f64 {
        let rest = j.checked_sub(self.unknowns()).map_or(0.0, |target| self.rest[target]);
        sum_of_squares(&self.data.col(j)[..self.data.nrows().min(j + 1)]) + rest
    }

    /// The norms of the columns of `A`, as stored.
    #[inline]
    pub fn norms(&self) -> Vec<f64> {
        (0..self.unknowns()).map(|j| self.square(j).sqrt()).collect()
    }

    /// Raises the noise of column `j` to at least `norm`, in the stored scale.
    pub fn raise_noise(&mut self, j: usize, norm: f64) {
        self.noise.resize(self.data.ncols(), 0.0);
        self.noise[j] = self.noise[j].max(norm);
    }

    /// Takes in more rows, given in the stored scale. The block is destroyed.
    pub fn absorb(&mut self, mut block: ViewMut<'_, T>) -> Result<()> {
        let (n, held) = (self.unknowns(), self.data.nrows());
        self.solved = None;
        if held < n {
            let mut both = Tile::new(held + block.nrows(), block.ncols())?;
            copy_into(both.view_mut().rows_mut(0, held), self.data.all());
            copy_into(both.view_mut().rows_range_mut(held..), block.all());
            let grown = Self::of_block(both.view_mut(), n)?;
            self.rest.iter_mut().zip(grown.rest).for_each(|(rest, more)| *rest += more);
            self.data = grown.data;
            return Ok(());
        }
        absorb(self.data.all_mut(), block.all_mut())?;
        for (target, rest) in self.rest.iter_mut().enumerate() {
            *rest += squared_norm(block.col(n + target));
        }
        Ok(())
    }

    /// The triangle of the rows of both.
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
            self.join_with(&mut other)?;
        }
        if !other.noise.is_empty() {
            self.noise.resize(other.noise.len(), 0.0);
            self.noise.iter_mut().zip(other.noise).for_each(|(own, more)| *own = own.hypot(more));
        }
        self.rest.iter_mut().zip(other.rest).for_each(|(rest, more)| *rest += more);
        self.amplification = self.amplification.max(other.amplification);
        Ok(self)
    }

    /// The binary exponent of the true norm of column `j`, unless that is zero.
    pub fn size_exponent(&self, j: usize) -> Option<i32> {
        let square = self.square(j);
        (square != 0.0).then(|| self.exponents[j] + exponent_of(square.sqrt()))
    }

    /// Stores column `j` divided by `2^exponent`.
    pub fn rescale(&mut self, j: usize, exponent: i32) {
        let change = std::mem::replace(&mut self.exponents[j], exponent) - exponent;
        self.solved = None;
        self.forms_mut()
            .flat_map(|form| form.col_mut(j))
            .for_each(|entry| *entry = entry.ldexp(change));
        if let Some(noise) = self.noise.get_mut(j) {
            *noise = noise.ldexp(change);
        }
        if let Some(target) = j.checked_sub(self.unknowns()) {
            self.rest[target] = self.rest[target].ldexp(2 * change);
        }
    }

    /// The triangle of the listed columns of `A` and right-hand sides.
    pub fn select(&self, columns: &[usize], targets: &[usize]) -> Result<Self> {
        let mut part = self.picked(columns.iter().copied(), targets)?;
        if part.graded.is_some() {
            return part.join(None).map(|()| part);
        }
        let mut reduced = Self::of_block(part.data.all_mut(), columns.len())?;
        part.rest.iter_mut().zip(&reduced.rest).for_each(|(rest, more)| *rest += more);
        std::mem::swap(&mut part.data, &mut reduced.data);
        Ok(part)
    }

    /// The triangle of the listed right-hand sides.
    pub fn with_targets(&self, targets: &[usize]) -> Result<Self> {
        let pick = |Solved { y, bounds, rank }: &Solved<T>| {
            let bounds = targets.iter().map(|&target| bounds[target]).collect();
            Box::new(Solved { y: y.select_columns(targets), bounds, rank: *rank })
        };
        Ok(Self {
            solved: self.solved.as_deref().map(pick),
            ..self.picked(0..self.unknowns(), targets)?
        })
    }

    /// The triangle of what the first `count` columns leave of the others. They must be independent.
    /// Its rows count as even.
    pub fn after(&self, count: usize) -> Result<Self> {
        let rows = count.min(self.data.nrows());
        Ok(Self {
            data: copy_of(self.data.view_range(rows.., count..))?,
            rest: self.rest.clone(),
            exponents: self.exponents[count..].to_vec(),
            amplification: self.amplification,
            noise: self.noise.iter().skip(count).copied().collect(),
            graded: None,
            solved: None,
        })
    }

    /// The listed columns as they stand, which need not be triangular.
    pub(super) fn picked(
        &self,
        columns: impl Iterator<Item = usize>,
        targets: &[usize],
    ) -> Result<Self> {
        let n = self.unknowns();
        let kept: Vec<usize> = columns.chain(targets.iter().map(|target| n + target)).collect();
        let pick = |form: &Matrix<T>| {
            let mut own = zeros(form.nrows(), kept.len())?;
            kept.iter()
                .enumerate()
                .for_each(|(j, &from)| own.col_mut(j).copy_from_slice(form.col(from)));
            Ok(own)
        };
        Ok(Self {
            data: pick(&self.data)?,
            rest: targets.iter().map(|&target| self.rest[target]).collect(),
            exponents: kept.iter().map(|&j| self.exponents[j]).collect(),
            amplification: self.amplification,
            noise: kept.iter().filter_map(|&j| self.noise.get(j).copied()).collect(),
            graded: self.graded_with(pick)?,
            solved: None,
        })
    }

    /// The residual sums of squares that the solutions `y` leave, all in the stored scale.
    pub fn residuals_of(&self, y: View<'_, T>) -> Result<Vec<f64>> {
        let (r, z) = self.rows().columns_range_pair(..self.unknowns(), self.unknowns()..);
        let mut misfit = copy_of(z)?;
        super::dense::subtract(misfit.all_mut(), r, y)?;
        if self.graded.is_some() {
            graded::clear_rounding(&mut misfit, r, y);
        }
        Ok(self
            .rest
            .iter()
            .enumerate()
            .map(|(j, rest)| rest + norm(misfit.col(j)).powi(2))
            .collect())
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
        assert!((whole.square(7) - rows.column(7).norm_squared()).abs() < 1e-13);
    }

    fn stratum(rows: &[[f64; 3]], grade: i32) -> Triangle<f64> {
        let mut block = Matrix::from_fn(rows.len(), 3, |i, j| rows[i][j].ldexp(grade));
        let mut triangle = Triangle::of_block(block.all_mut(), 2).unwrap();
        triangle.set_grade(grade).unwrap();
        triangle
    }

    #[test]
    fn repeated_huge_rows_are_one_constraint() {
        // x + y = 1 holds exactly, and x = 3, y = 0 as nearly as it can.
        let light = stratum(&[[1.0, 0.0, 3.0], [0.0, 1.0, 0.0]], 0);
        let heavy = stratum(&[[0.1, 0.1, 0.1], [0.7, 0.7, 0.7], [0.3, 0.3, 0.3]], 200);
        let whole = light.merge(heavy).unwrap();
        let mut x = copy_of(whole.z()).unwrap();
        solve_upper(whole.r(), x.all_mut()).unwrap();
        assert!((x[0] - 2.0).abs() < 1e-14 && (x[1] + 1.0).abs() < 1e-14);
        assert!((whole.rest[0] - 2.0).abs() < 1e-14);
    }
}
