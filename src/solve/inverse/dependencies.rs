//! The dependencies among the columns of a problem whose rank is not full.

use crate::error::Result;
use crate::matrix::{Matrix, View};
use crate::rank::verdict::{Divisor, NumericalRank};
use crate::scalar::Scalar;
use crate::solve::Truncation;
use crate::solve::inverse::minimum_norm::{Dependence, Shortener};

/// What makes the solution not unique.
pub struct Dependencies<T> {
    pub(super) shortener: Shortener<T>,
    /// Among the judged columns and without its noise, if it was asked for.
    pub named: Option<Dependence<T>>,
}

impl<T: Scalar> Dependencies<T> {
    /// `rows` are those of the pivoted factor of the judged columns, whose errors are of size `noise`.
    pub(super) fn new(
        exact: Dependence<T>,
        rows: View<'_, T>,
        verdict: &NumericalRank,
        noise: f64,
        how: Truncation,
    ) -> Result<Self> {
        /// A column this many binary orders above all others has a coefficient whose square is
        /// lost in theirs, so it does not count in the length.
        const UNCOUNTED: i32 = 120;
        let clean = |exact: &Dependence<T>| {
            let has_intercept = how.uncounted == 1 && exact.basis.first() == Some(&0);
            exact.cleaned(rows.columns(0, rows.nrows()), noise, &verdict.noise, has_intercept)
        };
        let named = how.name_aliased.then(|| clean(&exact)).transpose()?;
        let mut divisors = verdict.divisors.clone();
        if how.judged_units {
            divisors.fill(Divisor::new(1.0, 0));
        }
        let largest = divisors.iter().map(|divisor| divisor.exponent).max().unwrap_or(0);
        divisors[..how.uncounted].fill(Divisor { mantissa: 1.0, exponent: largest + UNCOUNTED });
        let clean =
            |exact: &Dependence<T>| named.as_ref().map_or_else(|| clean(exact), Dependence::copy);
        Ok(Self { shortener: Shortener::new(exact, &divisors, clean)?, named })
    }

    /// Columns that the others span.
    pub fn dependants(&self) -> &[usize] {
        self.shortener.dependants()
    }

    /// An orthonormal basis of the null space, in the user's units.
    pub fn null_space(&self) -> Result<Matrix<T>> {
        self.shortener.null_space()
    }
}
