//! The minimum-norm solution, in the user's units, of a problem that was solved on scaled columns.
//!
//! A pivoted QR splits the columns into a basis `B` and dependent columns `N = B E`, so that two
//! solutions `u` have the same fit if they have the same `u_B + E u_N`. Each column of `E` gives
//! one null vector; singular vectors would mix the dependencies. In the user's units, an entry of
//! `E` is multiplied by a ratio of column sizes, which may be 1e18. So its rounding noise is first
//! set to zero, and columns are exchanged until the basis holds the large ones and no entry is
//! large.

use crate::error::{Error, Result};
use crate::factor::dense::{
    add_upper, cholesky, inner, product, solve_normal, solve_upper, solve_upper_adjoint, subtract,
};
use crate::factor::householder::Qr;
use crate::factor::triangle::Triangle;
use crate::interrupt;
use crate::kernel::{Tile, scale_columns};
use crate::matrix::{
    Columns, ColumnsMut, Matrix, View, adjoint_of, copy_into, copy_of, identity, tabulate, zeros,
};
use crate::rank::verdict::Divisor;
use crate::scalar::{EPS, NOISE_FLOOR, Scalar, largest_part, norm};
use crate::solve::stopping::Progress;

/// If the sizes of the columns differ by at most this many binary orders, `E` is used as it stands.
/// Otherwise columns are exchanged until no entry of `E` has a larger exponent than this.
const HARMLESS_SPREAD: i32 = 3;
/// No entry of `E` above this is taken for noise, however ill conditioned the basis is.
const LARGEST_NOISE: f64 = 1e-4;

/// The linear dependence `A[:, others] = A[:, basis] E`.
#[derive(Clone, Debug)]
pub struct Dependence<T> {
    pub basis: Vec<usize>,
    pub others: Vec<usize>,
    pub e: Matrix<T>,
    /// For each entry of `e`, the size to which its rounding error is proportional, if that is
    /// known.
    pub terms: Option<Matrix<T>>,
}

impl<T: Scalar> Dependence<T> {
    /// Computes `E = R₁₁⁻¹ R₁₂` from the rows `r = [R₁₁ R₁₂]` of a pivoted QR and its column
    /// `order`.
    pub fn new(r: View<'_, T>, order: &[usize]) -> Result<Self> {
        let rank = r.nrows();
        let mut e = copy_of(r.columns_range(rank..))?;
        solve_upper(r.columns(0, rank), e.all_mut())?;
        Ok(Self { basis: order[..rank].to_vec(), others: order[rank..].to_vec(), e, terms: None })
    }

    /// Returns a copy without `terms`, or an error if there is no memory for it.
    pub fn copy(&self) -> Result<Self> {
        Ok(Self {
            basis: self.basis.clone(),
            others: self.others.clone(),
            e: copy_of(self.e.all())?,
            terms: None,
        })
    }

    /// Returns a copy in which the entries of `E` that noise can explain are zero. The noise is
    /// that of errors of size `rounding` in the matrix, or the `shares` of noise in the columns
    /// that take part, if any are given. `r` is `R₁₁`.
    ///
    /// With `has_intercept`, the first column of the basis is an intercept. A column far from zero
    /// is nearly parallel to it, which makes both their entries uncertain, so the intercept's entry
    /// is judged after the others.
    pub fn cleaned(
        &self,
        r: View<'_, T>,
        rounding: f64,
        shares: &[f64],
        has_intercept: bool,
    ) -> Result<Self> {
        let rank = self.basis.len();
        let intercepts = usize::from(has_intercept);
        let mut inverse = identity(rank, rank)?;
        solve_upper_adjoint(r, inverse.all_mut())?;
        // The norm of row `i` of `R₁₁⁻¹` takes an error in a dependent column to one in row `i` of
        // `E`.
        let sensitivity: Vec<f64> = (0..rank).map(|i| norm(inverse.col(i))).collect();
        let spread = |i: usize| if has_intercept { norm(&r.col(i)[1..]) } else { 1.0 };
        let spreads: Vec<f64> = (0..rank).map(spread).collect();
        let column_noise =
            |j: usize| shares.get(j).copied().filter(|&share| share > NOISE_FLOOR).unwrap_or(0.0);
        let dependency_noise = |(j, &other): (usize, &usize)| {
            let terms =
                self.basis.iter().zip(self.e.col(j)).map(|(&i, e)| column_noise(i) * e.norm1());
            terms.fold(column_noise(other), f64::max).max(rounding * norm(self.e.col(j)).max(1.0))
        };
        let noise: Vec<f64> = self.others.iter().enumerate().map(dependency_noise).collect();

        let largest_share =
            shares.iter().copied().filter(|&share| share < 1.0).fold(NOISE_FLOOR, f64::max);
        let is_significant = |e: &[T], i: usize, j| {
            self.terms
                .as_ref()
                .is_some_and(|terms| e[i].norm1() > largest_share * terms[(i, j)].norm1())
        };
        let mut cleaned = self.copy()?;
        cleaned.prune(r, &noise, |e, i, j| {
            let size = e[i].norm1();
            let is_small = size <= sensitivity[i] * noise[j] && size * spreads[i] <= LARGEST_NOISE;
            i >= intercepts && is_small && !is_significant(e, i, j)
        })?;
        if has_intercept {
            cleaned.prune(r, &noise, |e, i, j| {
                let used = || (1..rank).filter(|&l| e[l] != T::ZERO);
                let error_via_others =
                    || used().map(|l| r[(0, l)].norm1() * sensitivity[l]).sum::<f64>();
                i == 0
                    && e[0].norm1() <= noise[j] * (1.0 + error_via_others())
                    && !is_significant(e, i, j)
            })?;
        }
        Ok(cleaned)
    }

    /// Zeroes entry `(i, j)` of `E` if `is_noise(column j, i, j)`. In an ill-conditioned basis the
    /// errors of the entries cancel each other. So where the zeros spoil a dependency by more than
    /// its `noise`, its other entries are fitted anew; and if that fails, the dependency is left as
    /// it was.
    fn prune(
        &mut self,
        r: View<'_, T>,
        noise: &[f64],
        is_noise: impl Fn(&[T], usize, usize) -> bool,
    ) -> Result<()> {
        let (rank, count) = self.e.shape();
        let kept = |i, j| if is_noise(self.e.col(j), i, j) { T::ZERO } else { self.e[(i, j)] };
        let mut e = tabulate(rank, count, kept)?;
        let misfit = product(r, tabulate(rank, count, |i, j| self.e[(i, j)] - e[(i, j)])?.all())?;
        for j in (0..count).filter(|&j| norm(misfit.col(j)) > noise[j]) {
            let support: Vec<usize> = (0..rank).filter(|&i| e[(i, j)] != T::ZERO).collect();
            let mut block = r.select_columns(&support).insert_column(support.len(), T::ZERO);
            block.col_mut(support.len()).copy_from_slice(misfit.col(j));
            let refit = Triangle::of_block(block.all_mut(), support.len())?;
            let mut step = copy_of(refit.z())?;
            solve_upper(refit.r(), step.all_mut())?;
            support.iter().zip(&step).for_each(|(&i, &step)| e[(i, j)] += step);
            if refit.rss[0].sqrt() > noise[j] {
                e.col_mut(j).copy_from_slice(self.e.col(j));
            }
            interrupt::poll()?;
        }
        self.e = e;
        Ok(())
    }

    /// Lists the columns that take part in a dependency, in order. `self` must have been
    /// [cleaned](Self::cleaned).
    pub fn aliased(&self) -> Vec<usize> {
        let used = |&(i, _): &(usize, &usize)| self.e.row(i).iter().any(|&entry| entry != T::ZERO);
        let mut columns: Vec<usize> =
            self.basis.iter().enumerate().filter(used).map(|(_, &j)| j).collect();
        columns.extend(&self.others);
        columns.sort_unstable();
        columns
    }

    /// Computes `u_B + E u_N`, the basic solution that has the same fit as `u`.
    fn basic_solution(&self, u: View<'_, T>) -> Result<Matrix<T>> {
        let mut basic = tabulate(self.basis.len(), u.ncols(), |i, j| u[(self.basis[i], j)])?;
        let negated = tabulate(self.others.len(), u.ncols(), |i, j| -u[(self.others[i], j)])?;
        subtract(basic.all_mut(), self.e.all(), negated.all())?;
        Ok(basic)
    }

    /// Exchanges a basic column for a dependent one while an entry of `E` is large in the user's
    /// units. Every exchange multiplies the volume of the basis by that entry, so the loop ends.
    /// Returns the reciprocal of the least pivot, or 1 if that is larger.
    fn move_large_columns_to_basis(&mut self, divisors: &[Divisor]) -> Result<f64> {
        let mut least_pivot = 1.0_f64;
        loop {
            let mut largest_size = HARMLESS_SPREAD;
            let mut pivot_position = None;
            for (j, &other) in self.others.iter().enumerate() {
                for (i, (&basic, entry)) in self.basis.iter().zip(self.e.col(j)).enumerate() {
                    // Reading the exponent field is far cheaper than taking a logarithm.
                    let size = (entry.norm1().to_bits() >> 52) as i32 - 1023;
                    let size = size + divisors[other].exponent - divisors[basic].exponent;
                    if size > largest_size && entry.norm1().is_normal() {
                        largest_size = size;
                        pivot_position = Some((i, j));
                    }
                }
            }
            let Some((i, j)) = pivot_position else { return Ok(least_pivot.recip()) };
            least_pivot = least_pivot.min(self.e[(i, j)].norm1());
            self.exchange(i, j);
            interrupt::poll()?;
        }
    }

    /// Exchanges basic column `i` and dependent column `j`, by one Gauss-Jordan step.
    fn exchange(&mut self, i: usize, j: usize) {
        /// An entry that cancels to this share of its size is set to zero, like the noise before
        /// it.
        const EXCHANGE_CANCELLATION: f64 = 4096.0 * EPS;
        let pivot_column = self.e.col(j).to_vec();
        self.e.col_mut(j).fill(T::ZERO);
        self.e[(i, j)] = T::ONE;
        for other in 0..self.others.len() {
            let column = self.e.col_mut(other);
            let ratio = column[i] / pivot_column[i];
            if ratio != T::ZERO {
                for (entry, &pivot) in column.iter_mut().zip(&pivot_column) {
                    let updated = *entry - pivot * ratio;
                    *entry = if updated.norm1() <= EXCHANGE_CANCELLATION * entry.norm1() {
                        T::ZERO
                    } else {
                        updated
                    };
                }
                column[i] = ratio;
            }
        }
        std::mem::swap(&mut self.basis[i], &mut self.others[j]);
    }
}

/// The orthogonal projector, in the user's units, that takes any solution to the minimum-norm
/// solution with the same fit.
#[derive(Clone, Debug)]
pub struct MinimumNormProjector<T> {
    /// The dependence before any exchange, which defines when two solutions have the same fit.
    exact: Dependence<T>,
    /// The dependence after the exchanges, if the sizes of the columns call for any.
    exchanged: Option<Dependence<T>>,
    /// The reciprocal of the least pivot of an exchange, or 1.
    exchange_growth: f64,
    /// The columns' divisors, centred on 1 so that both the largest and the smallest stay in range.
    sizes: Vec<Divisor>,
    /// The matrix `E` in the user's units.
    e: Matrix<T>,
    /// The Cholesky factor of `I + Eᴴ E` or of `I + E Eᴴ`, whichever is smaller.
    root: Matrix<T>,
}

impl<T: Scalar> MinimumNormProjector<T> {
    /// Prepares the projector for columns that were divided by `divisors`. `clean` sets the noise
    /// of `E` to zero, and is called only if the sizes of the columns differ enough to need it.
    pub fn new(
        mut exact: Dependence<T>,
        divisors: &[Divisor],
        clean: impl FnOnce(&Dependence<T>) -> Result<Dependence<T>>,
    ) -> Result<Self> {
        let exponents = || divisors.iter().map(|divisor| divisor.exponent);
        let least = exponents().min().unwrap_or(0);
        let most = exponents().max().unwrap_or(0);
        let centred = |d: &Divisor| Divisor { exponent: d.exponent - (least + most) / 2, ..*d };
        let sizes: Vec<Divisor> = divisors.iter().map(centred).collect();
        let mut exchanged = None;
        let mut exchange_growth = 1.0;
        if most - least > HARMLESS_SPREAD {
            exact = clean(&exact)?;
            exchange_growth =
                exchanged.insert(exact.copy()?).move_large_columns_to_basis(&sizes)?;
        }

        let Dependence { basis, others, e, .. } = exchanged.as_ref().unwrap_or(&exact);
        let e = tabulate(basis.len(), others.len(), |i, j| {
            let basic = sizes[basis[i]];
            let other = sizes[others[j]];
            e[(i, j)].scale(other.mantissa / basic.mantissa).ldexp(other.exponent - basic.exponent)
        })?;
        let adjoint = if others.len() > basis.len() { Some(adjoint_of(e.all())?) } else { None };
        let tall = adjoint.as_ref().unwrap_or(&e);
        let mut root = identity(tall.ncols(), tall.ncols())?;
        add_upper(root.all_mut(), tall.all(), tall.all())?;
        if !cholesky(root.all_mut())? {
            return Err(Error::Numerical(
                "the cut-off keeps singular values that are only rounding noise".into(),
            ));
        }
        Ok(Self { exact, exchanged, exchange_growth, sizes, e, root })
    }

    fn dependence(&self) -> &Dependence<T> {
        self.exchanged.as_ref().unwrap_or(&self.exact)
    }

    /// Lists the dependent columns, as they were before any exchange.
    pub fn dependants(&self) -> &[usize] {
        &self.exact.others
    }

    /// Returns the factor by which errors in `E` are magnified in each of the minimum-norm
    /// solutions `u`. They grow by the exchanges, and by the squared ratio of column sizes with
    /// which the coefficient of a basic column enters that of a dependent one.
    ///
    /// A dependency that was found within rounding noise is taken to be exact, and so are its
    /// zeros. If the matrix `has_full_row_rank`, no dependency was found in that way, and a zero
    /// may hide a true entry.
    pub fn growth(&self, u: View<'_, T>, has_full_row_rank: bool) -> Vec<f64> {
        let Dependence { basis, others, e, .. } = self.dependence();
        // For each basic column, the exponent of the largest dependent column that involves it.
        let mut linked_exponents = vec![i32::MIN / 4; basis.len()];
        // An error in a small basic column passes to a large dependent one by this factor.
        let mut transfer = 1.0_f64;
        for (j, &other) in others.iter().enumerate() {
            let other_exponent = self.sizes[other].exponent;
            if self.exchanged.is_some() {
                for (&basic, entry) in basis.iter().zip(self.e.col(j)) {
                    let shift = other_exponent + 1 - self.sizes[basic].exponent;
                    transfer = transfer.max(entry.norm1().ldexp(shift));
                }
            }
            for (linked, &entry) in linked_exponents.iter_mut().zip(e.col(j)) {
                if has_full_row_rank || entry != T::ZERO {
                    *linked = other_exponent.max(*linked);
                }
            }
        }
        let exchanges = self.exchange_growth.max(largest_part(e.as_slice()));
        let growth = |u: &[T]| {
            let influence = |(&basic, &linked): (&usize, &i32)| {
                u[basic].norm1().ldexp(2 * (linked + 1 - self.sizes[basic].exponent))
            };
            let largest = basis.iter().zip(&linked_exponents).map(influence).fold(0.0, f64::max);
            exchanges * (exchanges * largest / norm(u)).max(transfer)
        };
        (0..u.ncols()).map(|j| growth(u.col(j))).collect()
    }

    /// Computes the minimum-norm solutions that have the same fit as the columns of `u`, in the
    /// same scaled units. They are refined until their basic solutions agree with those of `u`.
    pub fn shorten(&self, u: View<'_, T>) -> Result<Matrix<T>> {
        let wanted = self.exact.basic_solution(u)?;
        let mut shortest = self.project(u)?;
        let mut progress = Progress::default();
        loop {
            let misfit = &wanted - self.exact.basic_solution(shortest.all())?;
            let relative = |j| norm(misfit.col(j)) / norm(wanted.col(j));
            let size = (0..u.ncols()).map(relative).fold(0.0, f64::max);
            if size <= 2.0 * EPS || !progress.accepts(size) {
                return Ok(shortest);
            }
            let mut step = zeros(u.nrows(), u.ncols())?;
            self.exact.basis.iter().enumerate().for_each(|(i, &j)| step.set_row(j, &misfit.row(i)));
            shortest += self.project(step.all())?;
        }
    }

    /// Solves with `I + Eᴴ E` or `I + E Eᴴ`, whichever was factored.
    fn solve_gram(&self, mut right: Matrix<T>) -> Result<Matrix<T>> {
        solve_normal(self.root.all(), right.all_mut())?;
        Ok(right)
    }

    /// Computes the minimum-norm `x` with `x_B + E x_N = u_B + E u_N`. The norm is that of the
    /// user's units, but `u` and the result are in the scaled units.
    fn project(&self, u: View<'_, T>) -> Result<Matrix<T>> {
        let Dependence { basis, others, .. } = self.dependence();
        let mut basic = self.dependence().basic_solution(u)?;
        let lengths: Vec<f64> =
            (0..u.ncols()).map(|j| norm(basic.col(j)).max(f64::MIN_POSITIVE)).collect();
        scale_columns(basic.all_mut(), |j| lengths[j].recip());
        let mut on_basis =
            tabulate(basis.len(), u.ncols(), |i, j| self.sizes[basis[i]].divide(basic[(i, j)]))?;
        let mut on_others = zeros(others.len(), u.ncols())?;
        if others.len() > basis.len() {
            on_basis = self.solve_gram(on_basis)?;
            on_others = inner(self.e.all(), on_basis.all())?;
        } else {
            // The second round removes the error of the normal equations.
            for _ in 0..2 {
                let step = self.solve_gram(inner(self.e.all(), on_basis.all())? - &on_others)?;
                on_basis -= product(self.e.all(), step.all())?;
                on_others += step;
            }
        }
        let mut shortest = zeros(u.nrows(), u.ncols())?;
        for (columns, part) in [(basis, on_basis), (others, on_others)] {
            for j in 0..u.ncols() {
                for (&column, x) in columns.iter().zip(part.col(j)) {
                    shortest[(column, j)] = self.sizes[column].times(*x).scale(lengths[j]);
                }
            }
        }
        Ok(shortest)
    }

    /// Computes an orthonormal basis of the null space, in the user's units.
    pub fn null_space(&self) -> Result<Matrix<T>> {
        let Dependence { basis, others, .. } = self.dependence();
        let n = self.sizes.len();
        let rank = basis.len();
        // `[I; Eᴴ]` spans the rows and `[-E; I]` the null space. Factor the narrower one.
        let (order, q) = if others.len() > rank {
            let mut rows = identity(n, rank)?;
            copy_into(rows.rows_range_mut(rank..), adjoint_of(self.e.all())?.all());
            (basis.iter().chain(others), Qr::new(Tile::copy_of(rows.all())?)?.q_columns(rank..n)?)
        } else {
            let mut null = identity(n, n - rank)?;
            copy_into(null.rows_range_mut(n - rank..), (-&self.e).all());
            (
                others.iter().chain(basis),
                Qr::new(Tile::copy_of(null.all())?)?.q_columns(0..n - rank)?,
            )
        };
        let mut position = vec![0; n];
        order.enumerate().for_each(|(i, &column)| position[column] = i);
        tabulate(n, n - rank, |i, j| q[(position[i], j)])
    }
}
