//! Least squares or a ridge within bounds, which refer to the plain columns.

use super::fitter::{Estimate, Fitter};
use crate::error::{Error, Result};
use crate::matrix::Columns;
use crate::solve::Penalty;
use crate::solve::constrained::Field;
use crate::solve::constraints::Constraints;

/// `free` is the estimate without the bounds, whose rank and dependencies carry over.
pub fn solve(
    fitter: &Fitter<'_>,
    l2: &Penalty,
    bounds: &Constraints,
    free: Estimate,
) -> Result<Estimate> {
    if (0..free.coef.ncols()).all(|target| bounds.admits(free.coef.col(target))) {
        return Ok(free);
    }

    let mut plain = fitter.plain()?;
    let found = fitter.with_system(&[], |system| {
        f64::constrained((&mut plain, system), l2, bounds, &fitter.options())
    })?;
    if found.rank < free.rank && fitter.layout.is_polynomial {
        return Err(Error::Numerical(
            "the powers of x are too nearly dependent for bounds on their coefficients; centre x and \
             scale it to about [-1, 1], or lower the degree"
                .into(),
        ));
    }
    let norms = found.residuals.iter().map(|residual| residual.norm()).collect();
    Ok(Estimate {
        aliased: free.aliased,
        noise: free.noise,
        ..Estimate::on_plain_columns(found.x, norms, free.rank)
    })
}
