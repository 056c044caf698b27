//! Between a triangle's stored scale and the user's units. Each column is stored divided by a power
//! of two, which keeps its squares in range, and is 1 for all but extreme data or weights.

use super::dense::{inner, subtract};
use super::triangle::Triangle;
use crate::design::Change;
use crate::double::Double;
use crate::error::Result;
use crate::kernel::scale_columns;
use crate::matrix::{Columns, ColumnsMut, Matrix, View, ViewMut, tabulate};
use crate::scalar::{EPS, Scalar, exponent_of, norm};

impl<T: Scalar> Triangle<T> {
    /// The power of two that column `j` is divided by, for a solver that scales it further.
    #[inline]
    pub fn exponent(&self, j: usize) -> i32 {
        self.exponents[j]
    }

    /// The same entries, as those of columns divided by these powers of two.
    pub fn with_exponents(self, exponents: Vec<i32>) -> Self {
        Self { exponents, ..self }
    }

    /// Multiplies all the rows by a number above zero.
    pub fn scale_rows(&mut self, factor: f64) {
        let exponent = exponent_of(factor);
        let fraction = factor.ldexp(-exponent);
        let grades =
            self.graded.iter_mut().flat_map(|own| own.grades.iter_mut().chain(&mut own.cancelled));
        self.exponents.iter_mut().chain(grades).for_each(|own| *own += exponent);
        self.forms_mut().flatten().for_each(|entry| *entry = entry.scale(fraction));
        self.noise.iter_mut().for_each(|own| *own *= fraction);
        self.rest.iter_mut().for_each(|own| *own *= fraction * fraction);
        self.solved = None;
    }

    /// Whether every column is stored as it was given.
    #[inline]
    pub fn is_unscaled(&self) -> bool {
        self.exponents.iter().all(|&exponent| exponent == 0)
    }

    /// A stored entry or norm of column `j`, in the user's units.
    #[inline]
    pub fn unstored<V: Scalar>(&self, j: usize, value: V) -> V {
        value.ldexp(self.exponents[j])
    }

    /// The reverse.
    #[inline]
    pub fn stored<V: Scalar>(&self, j: usize, value: V) -> V {
        value.ldexp(-self.exponents[j])
    }

    /// The norm of column `j` of `[A | B]` in the user's units, which may overflow.
    pub fn length(&self, j: usize) -> f64 {
        self.square(j).sqrt().ldexp(self.exponents[j])
    }

    /// The norm of a sum of columns of `A`, all in the user's units.
    pub fn length_of_sum(&self, terms: &[(usize, Double)]) -> f64 {
        let mut sum = vec![T::ZERO; self.data.nrows()];
        for &(j, weight) in terms {
            let weight = self.unstored(j, weight.hi);
            sum.iter_mut()
                .zip(self.data.col(j))
                .for_each(|(sum, entry)| *sum += entry.scale(weight));
        }
        norm(&sum)
    }

    /// Takes rows of `A`, or of `[A | B]`, to the stored scale.
    pub fn store_rows(&self, rows: ViewMut<'_, T>) {
        scale_columns(rows, |j| self.stored(j, 1.0));
    }

    /// The multiple of stored column `from` in stored column `to`, in the user's units.
    #[inline]
    pub fn coefficient(&self, from: usize, to: usize, y: T) -> T {
        y.ldexp(self.exponents[to] - self.exponents[from])
    }

    /// Solutions for all right-hand sides, in the user's units.
    pub fn coefficients(&self, y: View<'_, T>) -> Result<Matrix<T>> {
        tabulate(y.nrows(), y.ncols(), |j, target| {
            self.coefficient(j, y.nrows() + target, y[(j, target)])
        })
    }

    /// The reverse.
    pub fn stored_coefficients(&self, x: View<'_, T>) -> Result<Matrix<T>> {
        tabulate(x.nrows(), x.ncols(), |j, target| {
            self.coefficient(x.nrows() + target, j, x[(j, target)])
        })
    }

    /// What multiplies the user's columns as `y` does the stored ones.
    pub fn multipliers(&self, y: View<'_, T>) -> Result<Matrix<T>> {
        tabulate(y.nrows(), y.ncols(), |j, i| self.stored(j, y[(j, i)]))
    }

    /// The norms of the residuals that the solutions `x` leave, all in the user's units.
    pub fn residual_norms(&self, x: View<'_, T>) -> Result<Vec<f64>> {
        let squares = self.residuals_of(self.stored_coefficients(x)?.all())?;
        Ok((x.nrows()..).zip(squares).map(|(j, square)| self.unstored(j, square.sqrt())).collect())
    }

    /// For solutions that take the right-hand sides in turn: the norm of each one's residual, and its
    /// product with every column, all in the user's units. They may be sparse.
    pub fn correlations(&self, x: View<'_, T>) -> Result<(Vec<f64>, Matrix<T>)> {
        let (n, own) = (x.nrows(), |j: usize| x.nrows() + j % self.targets());
        let mut residuals = tabulate(self.data.nrows(), x.ncols(), |i, j| self.data[(i, own(j))])?;
        let used = Vec::from_iter(
            (0..x.ncols())
                .fold(vec![false; n], |mut used, j| {
                    used.iter_mut().zip(x.col(j)).for_each(|(used, &x)| *used |= x != T::ZERO);
                    used
                })
                .into_iter()
                .enumerate()
                .filter_map(|(j, used)| used.then_some(j)),
        );
        let columns = tabulate(self.data.nrows(), used.len(), |i, j| self.data[(i, used[j])])?;
        let y = tabulate(used.len(), x.ncols(), |i, j| {
            self.coefficient(own(j), used[i], x[(used[i], j)])
        })?;
        subtract(residuals.all_mut(), columns.all(), y.all())?;
        let mut products = inner(self.r(), residuals.all())?;
        for j in (0..x.ncols()).filter(|_| !self.is_unscaled()) {
            let exponents = self.exponents.iter().map(|exponent| exponent + self.exponents[own(j)]);
            products
                .col_mut(j)
                .iter_mut()
                .zip(exponents)
                .for_each(|(entry, exponent)| *entry = entry.ldexp(exponent));
        }
        let length =
            |j| self.unstored(own(j), norm(residuals.col(j)).hypot(self.rest[own(j) - n].sqrt()));
        Ok(((0..x.ncols()).map(length).collect(), products))
    }
}

impl Triangle<f64> {
    /// The triangle of `A M`. Each new column has the noise of the columns that make it, and the
    /// rounding of their sum.
    pub fn times(&self, change: &Change) -> Result<Self> {
        let product = self.product_with(change)?;
        if change.0.len() == self.unknowns() && change.is_upper_triangular() {
            return Ok(product);
        }
        product.select(&Vec::from_iter(0..change.0.len()), &Vec::from_iter(0..self.targets()))
    }

    /// `[R M | Z]`, which is triangular only if `M` is.
    fn product_with(&self, change: &Change) -> Result<Self> {
        /// A column within this many binary orders of its present scale is left in it.
        const SAFE_ORDERS: i32 = 200;
        /// The errors of a reduction and of the sum, relative to its terms.
        const ROUNDING: f64 = 16.0 * EPS;
        let lead = |terms: &Vec<(usize, _)>| terms.iter().map(|term| term.0).max().unwrap_or(0);
        let add = |sums: &mut [f64], column: &[f64], weight: f64| {
            sums.iter_mut().zip(column).for_each(|(sum, entry)| *sum += entry * weight);
        };
        let (targets, height) = (Vec::from_iter(0..self.targets()), self.data.nrows());
        let (mut new, norms) = (self.picked(change.0.iter().map(lead), &targets)?, self.norms());
        new.noise.resize(new.data.ncols(), 0.0);
        for (j, terms) in change.0.iter().enumerate() {
            let present = terms.iter().filter(|term| norms[term.0] > 0.0);
            let sizes = present.map(|&(i, weight)| {
                self.exponents[i] + exponent_of(norms[i]) + exponent_of(weight.hi)
            });
            if let Some(size) =
                sizes.max().filter(|size| (size - new.exponents[j]).abs() > SAFE_ORDERS)
            {
                new.exponents[j] = size;
            }
            new.forms_mut().for_each(|form| form.col_mut(j).fill(0.0));
            let mut noise = 0.0_f64;
            for &(i, weight) in terms {
                let weight = weight.hi.ldexp(self.exponents[i] - new.exponents[j]);
                let own = self.noise.get(i).unwrap_or(&0.0).max(ROUNDING * norms[i]);
                if own > 0.0 {
                    noise = noise.hypot(own * weight);
                }
                match (&mut new.graded, &self.graded) {
                    _ if norms[i] == 0.0 => {}
                    (Some(to), Some(from)) => {
                        add(to.rows.col_mut(j), from.rows.col(i), weight);
                        add(to.terms.col_mut(j), from.terms.col(i), weight.abs());
                    }
                    _ => add(new.data.col_mut(j), &self.data.col(i)[..height.min(i + 1)], weight),
                }
            }
            new.noise[j] = noise.min(f64::MAX);
        }
        new.join(None).map(|()| new)
    }
}
