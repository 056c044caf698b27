//! Conversions between a triangle's stored scale and the user's units. Each column is stored
//! divided by a power of two, which keeps its squares in range. That divisor is 1 for all but
//! extreme data or weights.

use super::dense::{inner, subtract};
use super::triangle::Triangle;
use crate::design::Change;
use crate::double::Double;
use crate::error::Result;
use crate::kernel::scale_columns;
use crate::matrix::{Columns, ColumnsMut, Matrix, View, ViewMut, tabulate};
use crate::scalar::{EPS, Scalar, exponent_of, norm};

impl<T: Scalar> Triangle<T> {
    /// Returns the `e` for which column `j` is stored divided by `2^e`. A solver needs it to scale
    /// the column further.
    #[inline]
    pub fn exponent(&self, j: usize) -> i32 {
        self.exponents[j]
    }

    /// Keeps the stored entries, and declares that column `j` is stored divided by
    /// `2^exponents[j]`.
    pub fn with_exponents(self, exponents: Vec<i32>) -> Self {
        Self { exponents, ..self }
    }

    /// Multiplies all the rows by `factor`, which must be positive.
    pub fn scale_rows(&mut self, factor: f64) {
        let exponent = exponent_of(factor);
        let fraction = factor.ldexp(-exponent);
        let grades = self
            .graded
            .iter_mut()
            .flat_map(|graded| graded.grades.iter_mut().chain(&mut graded.cancelled));
        self.exponents.iter_mut().chain(grades).for_each(|order| *order += exponent);
        self.matrices_mut().flatten().for_each(|entry| *entry = entry.scale(fraction));
        self.noise.iter_mut().for_each(|noise| *noise *= fraction);
        self.rss.iter_mut().for_each(|square| *square *= fraction * fraction);
        self.solved = None;
    }

    /// Returns whether every column is stored in the user's units.
    #[inline]
    pub fn is_unscaled(&self) -> bool {
        self.exponents.iter().all(|&exponent| exponent == 0)
    }

    /// Converts an entry or a norm of column `j` from the stored scale to the user's units.
    #[inline]
    pub fn to_user_units<V: Scalar>(&self, j: usize, value: V) -> V {
        value.ldexp(self.exponents[j])
    }

    /// Converts an entry or a norm of column `j` from the user's units to the stored scale.
    #[inline]
    pub fn stored<V: Scalar>(&self, j: usize, value: V) -> V {
        value.ldexp(-self.exponents[j])
    }

    /// Returns the norm of column `j` of `[A | B]` in the user's units, where it may overflow.
    pub fn length(&self, j: usize) -> f64 {
        self.squared_norm(j).sqrt().ldexp(self.exponents[j])
    }

    /// Returns the norm of the linear combination of columns of `A` whose `terms` are pairs of a
    /// column and its weight. The weights and the result are in the user's units.
    pub fn length_of_sum(&self, terms: &[(usize, Double)]) -> f64 {
        let mut sum = vec![T::ZERO; self.data.nrows()];
        for &(j, weight) in terms {
            let weight = self.to_user_units(j, weight.hi);
            sum.iter_mut()
                .zip(self.data.col(j))
                .for_each(|(sum, entry)| *sum += entry.scale(weight));
        }
        norm(&sum)
    }

    /// Converts rows of `A`, or of `[A | B]`, from the user's units to the stored scale.
    pub fn store_rows(&self, rows: ViewMut<'_, T>) {
        scale_columns(rows, |j| self.stored(j, 1.0));
    }

    /// Converts `y`, the coefficient of stored column `from` in a fit of stored column `to`, to the
    /// user's units.
    #[inline]
    pub fn coefficient(&self, from: usize, to: usize, y: T) -> T {
        y.ldexp(self.exponents[to] - self.exponents[from])
    }

    /// Converts the solutions `y`, one for each right-hand side, from the stored scale to the
    /// user's units.
    pub fn coefficients(&self, y: View<'_, T>) -> Result<Matrix<T>> {
        tabulate(y.nrows(), y.ncols(), |j, target| {
            self.coefficient(j, y.nrows() + target, y[(j, target)])
        })
    }

    /// Converts the solutions `x`, one for each right-hand side, from the user's units to the
    /// stored scale.
    pub fn stored_coefficients(&self, x: View<'_, T>) -> Result<Matrix<T>> {
        tabulate(x.nrows(), x.ncols(), |j, target| {
            self.coefficient(x.nrows() + target, j, x[(j, target)])
        })
    }

    /// Returns the `x` for which `A x`, in the user's units, equals the stored columns of `A` times
    /// `y`.
    pub fn multipliers(&self, y: View<'_, T>) -> Result<Matrix<T>> {
        tabulate(y.nrows(), y.ncols(), |j, i| self.stored(j, y[(j, i)]))
    }

    /// Returns the residual norm `‖b - A x‖` for each column of `x`. The solutions and the results
    /// are in the user's units.
    pub fn residual_norms(&self, x: View<'_, T>) -> Result<Vec<f64>> {
        let squares = self.residuals_of(self.stored_coefficients(x)?.all())?;
        Ok((x.nrows()..)
            .zip(squares)
            .map(|(j, square)| self.to_user_units(j, square.sqrt()))
            .collect())
    }

    /// Returns the norm of the residual `r = b - A x` for each column of `x`, and the products
    /// `Aᴴ r`, all in the user's units. Column `j` of `x` is a solution for target `j % targets`.
    /// Rows of `x` that are zero throughout are skipped, so sparse solutions cost less.
    pub fn correlations(&self, x: View<'_, T>) -> Result<(Vec<f64>, Matrix<T>)> {
        let n = x.nrows();
        let target_column = |j: usize| n + j % self.targets();
        let mut residuals =
            tabulate(self.data.nrows(), x.ncols(), |i, j| self.data[(i, target_column(j))])?;
        let mut is_used = vec![false; n];
        for j in 0..x.ncols() {
            is_used.iter_mut().zip(x.col(j)).for_each(|(used, &x)| *used |= x != T::ZERO);
        }
        let used = Vec::from_iter((0..n).filter(|&i| is_used[i]));
        let columns = tabulate(self.data.nrows(), used.len(), |i, j| self.data[(i, used[j])])?;
        let y = tabulate(used.len(), x.ncols(), |i, j| {
            self.coefficient(target_column(j), used[i], x[(used[i], j)])
        })?;
        subtract(residuals.all_mut(), columns.all(), y.all())?;
        let mut products = inner(self.r(), residuals.all())?;
        if !self.is_unscaled() {
            for j in 0..x.ncols() {
                let exponents = self
                    .exponents
                    .iter()
                    .map(|exponent| exponent + self.exponents[target_column(j)]);
                products
                    .col_mut(j)
                    .iter_mut()
                    .zip(exponents)
                    .for_each(|(entry, exponent)| *entry = entry.ldexp(exponent));
            }
        }
        let length = |j| {
            self.to_user_units(
                target_column(j),
                norm(residuals.col(j)).hypot(self.rss[target_column(j) - n].sqrt()),
            )
        };
        Ok(((0..x.ncols()).map(length).collect(), products))
    }
}

impl Triangle<f64> {
    /// Computes the triangle of `[A M | B]`, where `M` is the matrix `change`. Each new column has
    /// the noise of the columns that make it, and the rounding error of their sum.
    pub fn times(&self, change: &Change) -> Result<Self> {
        let product = self.product_with(change)?;
        if change.0.len() == self.unknowns() && change.is_upper_triangular() {
            return Ok(product);
        }
        product.select(&Vec::from_iter(0..change.0.len()), &Vec::from_iter(0..self.targets()))
    }

    /// Computes `[R M | Z]`, where `M` is the matrix `change`. Unless the triangle is graded, the
    /// result is triangular only if `M` is.
    fn product_with(&self, change: &Change) -> Result<Self> {
        /// A new column keeps the scale of the last column in its sum, if its largest term is
        /// within this many binary orders of that scale.
        const KEPT_SCALE_ORDERS: i32 = 200;
        /// The rounding error of a reduction and of a sum of columns, relative to the terms of the
        /// sum.
        const COMBINATION_ROUNDING: f64 = 16.0 * EPS;
        let last_column =
            |terms: &Vec<(usize, _)>| terms.iter().map(|&(i, _)| i).max().unwrap_or(0);
        let add = |sums: &mut [f64], column: &[f64], weight: f64| {
            sums.iter_mut().zip(column).for_each(|(sum, entry)| *sum += entry * weight);
        };
        let targets = Vec::from_iter(0..self.targets());
        let height = self.data.nrows();
        let mut product = self.copy_columns(change.0.iter().map(last_column), &targets)?;
        let norms = self.norms();
        product.noise.resize(product.data.ncols(), 0.0);
        for (j, terms) in change.0.iter().enumerate() {
            let nonzero = terms.iter().filter(|&&(i, _)| norms[i] > 0.0);
            let sizes = nonzero.map(|&(i, weight)| {
                self.exponents[i] + exponent_of(norms[i]) + exponent_of(weight.hi)
            });
            if let Some(size) =
                sizes.max().filter(|size| (size - product.exponents[j]).abs() > KEPT_SCALE_ORDERS)
            {
                product.exponents[j] = size;
            }
            product.matrices_mut().for_each(|matrix| matrix.col_mut(j).fill(0.0));
            let mut noise = 0.0_f64;
            for &(i, weight) in terms {
                let weight = weight.hi.ldexp(self.exponents[i] - product.exponents[j]);
                let term_noise =
                    self.noise.get(i).unwrap_or(&0.0).max(COMBINATION_ROUNDING * norms[i]);
                if term_noise > 0.0 {
                    noise = noise.hypot(term_noise * weight);
                }
                match (&mut product.graded, &self.graded) {
                    _ if norms[i] == 0.0 => {}
                    (Some(to), Some(from)) => {
                        add(to.rows.col_mut(j), from.rows.col(i), weight);
                        add(to.terms.col_mut(j), from.terms.col(i), weight.abs());
                    }
                    _ => {
                        add(product.data.col_mut(j), &self.data.col(i)[..height.min(i + 1)], weight)
                    }
                }
            }
            product.noise[j] = noise.min(f64::MAX);
        }
        product.refactor_graded(None)?;
        Ok(product)
    }
}
