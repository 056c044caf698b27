//! Ridge. Its penalty refers to the plain columns, so it is solved on their triangle.

use super::fitter::{Estimate, Fitter};
use crate::error::Result;
use crate::matrix::Columns;
use crate::solve::Penalty;
use crate::solve::dense::triangle::solve_reduced;
use crate::solve::inverse::Inverse;
use crate::solve::penalty::extended::Extended;
use crate::solve::plan::Solver;

pub fn solve(fitter: &Fitter<'_>, solver: Solver, l2: &Penalty) -> Result<Option<Estimate>> {
    let mut plain = fitter.plain()?;
    let found = fitter.with_system(&[], |system| {
        solve_reduced(solver, (&mut plain, system), l2, &fitter.options(), |solution, inverse| {
            Ok((solution, inverse.into_owned()?))
        })
    })?;
    Ok(found.map(|(solution, inverse)| {
        let residual_norm = solution.residuals.iter().map(|residual| residual.norm()).collect();
        Estimate {
            aliased: solution.aliased,
            noise: solution.lost,
            factors: Some((plain, inverse)),
            ..Estimate::on_plain_columns(solution.x, residual_norm, solution.rank)
        }
    }))
}

/// Ridge where `f64` cannot hold the plain columns apart, though the domains can.
pub fn extended(fitter: &Fitter<'_>, l2: &Penalty) -> Result<Option<Estimate>> {
    let domains = &fitter.summary.domains;
    let triangle = &*fitter.on_domains()?;
    if fitter.is_doubtful()? {
        return Ok(None);
    }
    let change = fitter.layout.change(domains, &[]);
    let Some((found, root)) = Extended::new(triangle, &change, l2.diagonal()).ridge()? else {
        return Ok(None);
    };
    Ok(Some(Estimate {
        domains: domains.clone(),
        residual_norm: triangle.residual_norms(found.before.all())?,
        coef_on_domains: found.before,
        factors: Some((triangle.copy()?, Inverse::from_root(root))),
        ..Estimate::on_plain_columns(found.after, Vec::new(), triangle.unknowns())
    }))
}
