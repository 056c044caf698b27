//! The linear dependencies among the columns of a rank-deficient problem.

use crate::error::Result;
use crate::matrix::{Matrix, View};
use crate::rank::verdict::{Divisor, NumericalRank};
use crate::scalar::Scalar;
use crate::solve::Truncation;
use crate::solve::inverse::minimum_norm::{Dependence, MinimumNormProjector};

/// The linear dependencies that make the solution not unique.
pub struct Dependencies<T> {
    pub(super) projector: MinimumNormProjector<T>,
    /// The dependencies among the judged columns with their noise set to zero, if they were asked
    /// for.
    pub named: Option<Dependence<T>>,
}

impl<T: Scalar> Dependencies<T> {
    /// `rows` are the rows `[R₁₁ R₁₂]` of the pivoted QR factor of the judged columns, whose errors
    /// are of size `noise`. `exact` is the dependence as it was computed, with no entry set to
    /// zero.
    pub(super) fn new(
        exact: Dependence<T>,
        rows: View<'_, T>,
        verdict: &NumericalRank,
        noise: f64,
        how: Truncation,
    ) -> Result<Self> {
        /// A column this many binary orders above all others has a coefficient whose square is
        /// lost in theirs, so it does not count in the norm of the solution.
        const UNCOUNTED_ORDERS: i32 = 120;
        let clean = |exact: &Dependence<T>| {
            let has_intercept = how.uncounted == 1 && exact.basis.first() == Some(&0);
            exact.cleaned(rows.columns(0, rows.nrows()), noise, &verdict.noise, has_intercept)
        };
        let named = if how.name_aliased { Some(clean(&exact)?) } else { None };
        let mut divisors = verdict.divisors.clone();
        if how.judged_units {
            divisors.fill(Divisor::new(1.0, 0));
        }
        let largest = divisors.iter().map(|divisor| divisor.exponent).max().unwrap_or(0);
        divisors[..how.uncounted]
            .fill(Divisor { mantissa: 1.0, exponent: largest + UNCOUNTED_ORDERS });
        let clean_or_reuse = |exact: &Dependence<T>| match &named {
            Some(cleaned) => cleaned.copy(),
            None => clean(exact),
        };
        Ok(Self { projector: MinimumNormProjector::new(exact, &divisors, clean_or_reuse)?, named })
    }

    /// Lists the columns outside the basis, which the columns of the basis span.
    pub fn dependants(&self) -> &[usize] {
        self.projector.dependants()
    }

    /// Computes an orthonormal basis of the null space, in the user's units.
    pub fn null_space(&self) -> Result<Matrix<T>> {
        self.projector.null_space()
    }
}
