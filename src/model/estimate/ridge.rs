//! Ridge regression. The penalty refers to the plain columns, so the problem is solved on their
//! triangle.

use super::fitter::{Estimate, Fitter};
use crate::error::Result;
use crate::matrix::Columns;
use crate::solve::Penalty;
use crate::solve::dense::triangle::solve_reduced;
use crate::solve::inverse::Inverse;
use crate::solve::penalty::extended::Extended;
use crate::solve::plan::Solver;

/// Solves the ridge problem by `solver`, or returns `None` if that solver declines.
pub fn solve(fitter: &Fitter<'_>, solver: Solver, l2: &Penalty) -> Result<Option<Estimate>> {
    let mut plain = fitter.plain()?;
    let solved = fitter.with_system(&[], |system| {
        solve_reduced(solver, (&mut plain, system), l2, &fitter.options(), |solution, inverse| {
            Ok((solution, inverse.into_owned()?))
        })
    })?;
    Ok(solved.map(|(solution, inverse)| {
        let residual_norm = solution.residuals.iter().map(|residual| residual.norm()).collect();
        Estimate {
            aliased: solution.aliased,
            noise: solution.lost,
            factors: Some((plain.into(), inverse)),
            ..Estimate::on_plain_columns(solution.x, residual_norm, solution.rank)
        }
    }))
}

/// Solves the ridge problem in double-double, for plain columns that are dependent in `f64`
/// although the columns on the domains are not. Returns `None` if it cannot.
pub fn extended(fitter: &Fitter<'_>, l2: &Penalty) -> Result<Option<Estimate>> {
    let domains = &fitter.summary.domains;
    let triangle = &*fitter.on_domains()?;
    if fitter.is_doubtful()? {
        return Ok(None);
    }
    let change = fitter.layout.change(domains, &[]);
    let Some((coefficients, root)) = Extended::new(triangle, &change, l2.diagonal()).ridge()?
    else {
        return Ok(None);
    };
    Ok(Some(Estimate {
        domains: domains.clone(),
        residual_norm: triangle.residual_norms(coefficients.before.all())?,
        coef_on_domains: coefficients.before,
        factors: Some((triangle.copy()?.into(), Inverse::from_root(root))),
        ..Estimate::on_plain_columns(coefficients.after, Vec::new(), triangle.unknowns())
    }))
}
