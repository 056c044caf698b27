//! The shortest solution, in the user's units, of a problem that was solved on scaled columns.
//!
//! A pivoted QR splits the columns into a basis `B` and dependants `N = B E`, so that two solutions
//! `u` fit alike if they have the same `u_B + E u_N`. Each column of `E` gives one null vector;
//! singular vectors would mix the dependencies. In the user's units, an entry of `E` is multiplied
//! by a ratio of column sizes, which may be 1e18. So its rounding noise is first set to zero, and
//! columns are exchanged until the basis holds the large ones and no entry is large.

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

/// Columns whose sizes differ by at most this power of two need no care.
const HARMLESS_SPREAD: i32 = 3;
/// No entry of `E` above this is taken for noise, however ill conditioned the basis is.
const LARGEST_NOISE: f64 = 1e-4;

/// Columns `others` are columns `basis` times `e`.
#[derive(Clone, Debug)]
pub struct Dependence<T> {
    pub basis: Vec<usize>,
    pub others: Vec<usize>,
    pub e: Matrix<T>,
    /// The size that the errors of each entry go with, if that is known.
    pub terms: Option<Matrix<T>>,
}

impl<T: Scalar> Dependence<T> {
    /// From the rows `[R₁₁ R₁₂]` of a pivoted QR and its column order.
    pub fn new(r: View<'_, T>, order: &[usize]) -> Result<Self> {
        let rank = r.nrows();
        let mut e = copy_of(r.columns_range(rank..))?;
        solve_upper(r.columns(0, rank), e.all_mut())?;
        Ok(Self { basis: order[..rank].to_vec(), others: order[rank..].to_vec(), e, terms: None })
    }

    pub fn copy(&self) -> Result<Self> {
        Ok(Self {
            basis: self.basis.clone(),
            others: self.others.clone(),
            e: copy_of(self.e.all())?,
            terms: None,
        })
    }

    /// Without the entries that errors of size `rounding` in the matrix can explain, or the
    /// `shares` of noise in the columns that take part, if there are any. `r` is `R₁₁`.
    ///
    /// With `has_intercept`, that is the first column. A column far from zero is nearly parallel to
    /// it, which makes both their entries uncertain, so the intercept's is judged after the others.
    pub fn cleaned(
        &self,
        r: View<'_, T>,
        rounding: f64,
        shares: &[f64],
        has_intercept: bool,
    ) -> Result<Self> {
        let (rank, first) = (self.basis.len(), usize::from(has_intercept));
        let mut inverse = identity(rank, rank)?;
        solve_upper_adjoint(r, inverse.all_mut())?;
        let sensitivity: Vec<f64> = (0..rank).map(|i| norm(inverse.col(i))).collect();
        let spread = |i: usize| if has_intercept { norm(&r.col(i)[1..]) } else { 1.0 };
        let spreads: Vec<f64> = (0..rank).map(spread).collect();
        let own =
            |j: usize| shares.get(j).copied().filter(|&share| share > NOISE_FLOOR).unwrap_or(0.0);
        let of_dependant = |(j, &other): (usize, &usize)| {
            let terms = self.basis.iter().zip(self.e.col(j)).map(|(&i, e)| own(i) * e.norm1());
            terms.fold(own(other), f64::max).max(rounding * norm(self.e.col(j)).max(1.0))
        };
        let noise: Vec<f64> = self.others.iter().enumerate().map(of_dependant).collect();

        let share = shares.iter().copied().filter(|&share| share < 1.0).fold(NOISE_FLOOR, f64::max);
        let is_known = |e: &[T], i: usize, j| {
            self.terms.as_ref().is_some_and(|terms| e[i].norm1() > share * terms[(i, j)].norm1())
        };
        let mut cleaned = self.copy()?;
        cleaned.prune(r, &noise, |e, i, j| {
            let size = e[i].norm1();
            let is_small = size <= sensitivity[i] * noise[j] && size * spreads[i] <= LARGEST_NOISE;
            i >= first && is_small && !is_known(e, i, j)
        })?;
        if has_intercept {
            cleaned.prune(r, &noise, |e, i, j| {
                let used = || (1..rank).filter(|&l| e[l] != T::ZERO);
                let exposure = || used().map(|l| r[(0, l)].norm1() * sensitivity[l]).sum::<f64>();
                i == 0 && e[0].norm1() <= noise[j] * (1.0 + exposure()) && !is_known(e, i, j)
            })?;
        }
        Ok(cleaned)
    }

    /// Zeroes entry `i` of dependant `j` if `is_noise(column, i, j)`. In an ill-conditioned basis
    /// the errors of the entries cancel each other. So where zeros spoil a dependency by more than
    /// its `noise`, the other entries are fitted anew; and if that fails, it had no such zeros.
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

    /// The columns that take part in a dependency, in order. Call it on a cleaned dependence.
    pub fn aliased(&self) -> Vec<usize> {
        let used = |&(i, _): &(usize, &usize)| self.e.row(i).iter().any(|&entry| entry != T::ZERO);
        let mut columns: Vec<usize> =
            self.basis.iter().enumerate().filter(used).map(|(_, &j)| j).collect();
        columns.extend(&self.others);
        columns.sort_unstable();
        columns
    }

    /// `u_B + E u_N`: the solution on the basis alone that fits as `u` does.
    fn fold(&self, u: View<'_, T>) -> Result<Matrix<T>> {
        let mut folded = tabulate(self.basis.len(), u.ncols(), |i, j| u[(self.basis[i], j)])?;
        let negated = tabulate(self.others.len(), u.ncols(), |i, j| -u[(self.others[i], j)])?;
        subtract(folded.all_mut(), self.e.all(), negated.all())?;
        Ok(folded)
    }

    /// Exchanges columns while an entry is large in the user's units. Every exchange multiplies
    /// the volume of the basis by that entry, so this ends. Returns the reciprocal of the least pivot.
    fn prefer_large(&mut self, divisors: &[Divisor]) -> Result<f64> {
        let mut least = 1.0_f64;
        loop {
            let mut best = (HARMLESS_SPREAD, None);
            for (j, &other) in self.others.iter().enumerate() {
                for (i, (&basic, entry)) in self.basis.iter().zip(self.e.col(j)).enumerate() {
                    // The exponent field, which is far cheaper than a logarithm.
                    let size = (entry.norm1().to_bits() >> 52) as i32 - 1023;
                    let size = size + divisors[other].exponent - divisors[basic].exponent;
                    if size > best.0 && entry.norm1().is_normal() {
                        best = (size, Some((i, j)));
                    }
                }
            }
            let Some((i, j)) = best.1 else { return Ok(least.recip()) };
            least = least.min(self.e[(i, j)].norm1());
            self.exchange(i, j);
            interrupt::poll()?;
        }
    }

    /// One Gauss-Jordan step. What cancels to rounding level is zero, as the noise was.
    fn exchange(&mut self, i: usize, j: usize) {
        const CANCELLED: f64 = 4096.0 * EPS;
        let pivot_column = self.e.col(j).to_vec();
        self.e.col_mut(j).fill(T::ZERO);
        self.e[(i, j)] = T::ONE;
        for other in 0..self.others.len() {
            let column = self.e.col_mut(other);
            let ratio = column[i] / pivot_column[i];
            if ratio != T::ZERO {
                for (entry, &pivot) in column.iter_mut().zip(&pivot_column) {
                    let updated = *entry - pivot * ratio;
                    *entry = if updated.norm1() <= CANCELLED * entry.norm1() {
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

/// Takes any solution to the shortest one that fits alike.
#[derive(Clone, Debug)]
pub struct Shortener<T> {
    /// Before any exchange, which defines "fits alike".
    exact: Dependence<T>,
    /// After the exchanges, where the columns' sizes call for that.
    tidy: Option<Dependence<T>>,
    /// The reciprocal of the least pivot of an exchange, or 1.
    exchange_growth: f64,
    /// The divisors, centred on 1 so that both ends stay in range.
    sizes: Vec<Divisor>,
    /// `E` in the user's units.
    e: Matrix<T>,
    /// The Cholesky factor of `I + Eᴴ E` or of `I + E Eᴴ`, whichever is smaller.
    root: Matrix<T>,
}

impl<T: Scalar> Shortener<T> {
    /// `clean` is called only if the sizes of the columns differ enough to need it.
    pub fn new(
        mut exact: Dependence<T>,
        divisors: &[Divisor],
        clean: impl FnOnce(&Dependence<T>) -> Result<Dependence<T>>,
    ) -> Result<Self> {
        let exponents = || divisors.iter().map(|divisor| divisor.exponent);
        let (least, most) = (exponents().min().unwrap_or(0), exponents().max().unwrap_or(0));
        let centred = |d: &Divisor| Divisor { exponent: d.exponent - (least + most) / 2, ..*d };
        let sizes: Vec<Divisor> = divisors.iter().map(centred).collect();
        let (mut tidy, mut exchange_growth) = (None, 1.0);
        if most - least > HARMLESS_SPREAD {
            exact = clean(&exact)?;
            exchange_growth = tidy.insert(exact.copy()?).prefer_large(&sizes)?;
        }

        let Dependence { basis, others, e, .. } = tidy.as_ref().unwrap_or(&exact);
        let e = tabulate(basis.len(), others.len(), |i, j| {
            let (basic, other) = (sizes[basis[i]], sizes[others[j]]);
            e[(i, j)].scale(other.mantissa / basic.mantissa).ldexp(other.exponent - basic.exponent)
        })?;
        let flipped = (others.len() > basis.len()).then(|| adjoint_of(e.all())).transpose()?;
        let tall = flipped.as_ref().unwrap_or(&e);
        let mut root = identity(tall.ncols(), tall.ncols())?;
        add_upper(root.all_mut(), tall.all(), tall.all())?;
        if !cholesky(root.all_mut())? {
            return Err(Error::Numerical(
                "the cut-off keeps singular values that are only rounding noise".into(),
            ));
        }
        Ok(Self { exact, tidy, exchange_growth, sizes, e, root })
    }

    fn dependence(&self) -> &Dependence<T> {
        self.tidy.as_ref().unwrap_or(&self.exact)
    }

    pub fn dependants(&self) -> &[usize] {
        &self.exact.others
    }

    /// How many times errors in `E` are magnified in each of the shortest solutions `u`: by the
    /// exchanges, and by the squared ratio of sizes with which a basic column pulls on a dependant.
    ///
    /// A dependency that was found within rounding noise is taken to be exact, and so are its
    /// zeros. With `exact_rank` there is no such licence, and a zero may hide a true entry.
    pub fn growth(&self, u: View<'_, T>, exact_rank: bool) -> Vec<f64> {
        let Dependence { basis, others, e, .. } = self.dependence();
        let (mut largest, mut transfer) = (vec![i32::MIN / 4; basis.len()], 1.0_f64);
        for (j, &other) in others.iter().enumerate() {
            // An error in a small basic column passes to a large dependant by this factor.
            for (&basic, entry) in basis.iter().zip(self.e.col(j)).filter(|_| self.tidy.is_some()) {
                transfer = transfer.max(
                    entry
                        .norm1()
                        .ldexp(self.sizes[other].exponent + 1 - self.sizes[basic].exponent),
                );
            }
            let linked = largest
                .iter_mut()
                .zip(e.col(j))
                .filter(|(_, entry)| exact_rank || **entry != T::ZERO);
            linked.for_each(|(largest, _)| *largest = self.sizes[other].exponent.max(*largest));
        }
        let exchanges = self.exchange_growth.max(largest_part(e.as_slice()));
        let growth = |u: &[T]| {
            let pull = |(&basic, &largest): (&usize, &i32)| {
                u[basic].norm1().ldexp(2 * (largest + 1 - self.sizes[basic].exponent))
            };
            exchanges
                * (exchanges * basis.iter().zip(&largest).map(pull).fold(0.0, f64::max) / norm(u))
                    .max(transfer)
        };
        (0..u.ncols()).map(|j| growth(u.col(j))).collect()
    }

    /// The shortest solutions that fit as the columns of `u` do, in the same scaled units.
    pub fn shorten(&self, u: View<'_, T>) -> Result<Matrix<T>> {
        let wanted = self.exact.fold(u)?;
        let mut short = self.project(u)?;
        let mut progress = Progress::default();
        loop {
            let misfit = &wanted - self.exact.fold(short.all())?;
            let relative = |j| norm(misfit.col(j)) / norm(wanted.col(j));
            let size = (0..u.ncols()).map(relative).fold(0.0, f64::max);
            if size <= 2.0 * EPS || !progress.accepts(size) {
                return Ok(short);
            }
            let mut step = zeros(u.nrows(), u.ncols())?;
            self.exact.basis.iter().enumerate().for_each(|(i, &j)| step.set_row(j, &misfit.row(i)));
            short += self.project(step.all())?;
        }
    }

    fn solve_gram(&self, mut right: Matrix<T>) -> Result<Matrix<T>> {
        solve_normal(self.root.all(), right.all_mut())?;
        Ok(right)
    }

    /// The shortest `x` with `x_B + E x_N = t`, where `t` is `u` folded and in the user's units.
    fn project(&self, u: View<'_, T>) -> Result<Matrix<T>> {
        let Dependence { basis, others, .. } = self.dependence();
        let mut folded = self.dependence().fold(u)?;
        let lengths: Vec<f64> =
            (0..u.ncols()).map(|j| norm(folded.col(j)).max(f64::MIN_POSITIVE)).collect();
        scale_columns(folded.all_mut(), |j| lengths[j].recip());
        let mut on_basis =
            tabulate(basis.len(), u.ncols(), |i, j| self.sizes[basis[i]].divide(folded[(i, j)]))?;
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
        let mut short = zeros(u.nrows(), u.ncols())?;
        for (columns, part) in [(basis, on_basis), (others, on_others)] {
            for j in 0..u.ncols() {
                for (&column, x) in columns.iter().zip(part.col(j)) {
                    short[(column, j)] = self.sizes[column].times(*x).scale(lengths[j]);
                }
            }
        }
        Ok(short)
    }

    /// An orthonormal basis of the null space, in the user's units.
    pub fn null_space(&self) -> Result<Matrix<T>> {
        let Dependence { basis, others, .. } = self.dependence();
        let (n, rank) = (self.sizes.len(), basis.len());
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
