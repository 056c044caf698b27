//! Least squares or a ridge within bounds, which refer to the plain columns.

use super::fitter::{Estimate, Fitter};
use crate::error::{Error, Result};
use crate::matrix::Columns;
use crate::solve::Penalty;
use crate::solve::constrained::Field;
use crate::solve::constraints::Constraints;

/// Minimises within `bounds`. `unbounded` is the estimate without them, whose rank and dependencies
/// carry over.
pub fn solve(
    fitter: &Fitter<'_>,
    l2: &Penalty,
    bounds: &Constraints,
    unbounded: Estimate,
) -> Result<Estimate> {
    if (0..unbounded.coef.ncols()).all(|target| bounds.admits(unbounded.coef.col(target))) {
        return Ok(unbounded);
    }

    let mut plain = fitter.plain()?;
    let solution = fitter.with_system(&[], |system| {
        f64::constrained((&mut plain, system), l2, bounds, &fitter.options())
    })?;
    if solution.rank < unbounded.rank && fitter.layout.is_polynomial {
        return Err(Error::Numerical(
            "the powers of x are too nearly dependent for bounds on their coefficients; centre x and \
             scale it to about [-1, 1], or lower the degree"
                .into(),
        ));
    }
    let norms = solution.residuals.iter().map(|residual| residual.norm()).collect();
    Ok(Estimate {
        aliased: unbounded.aliased,
        noise: unbounded.noise,
        ..Estimate::on_plain_columns(solution.x, norms, unbounded.rank)
    })
}
