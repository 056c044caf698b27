//! The coefficients of a quantile regression. The least-squares fit says which columns are
//! independent, and so may be used by the simplex method.

use std::borrow::Cow;

use super::fitter::{Estimate, Fitter};
use super::{lasso, least_squares};
use crate::design::{Design, Rows, Scaled, Strided, System};
use crate::double::Double;
use crate::error::{Error, Result};
use crate::interrupt;
use crate::matrix::{Columns, ColumnsMut, Matrix, zeros};
use crate::model::uneven;
use crate::scalar::norm;
use crate::solve::absolute::fit_quantile;
use crate::solve::stopping::Progress;
use crate::solve::uneven::Task;

/// Minimises the pinball loss of `quantile`, plus the penalty `l1` if that is not empty.
pub fn solve(fitter: &Fitter<'_>, quantile: f64, l1: &[f64]) -> Result<Estimate> {
    let summary = Cow::Borrowed(&*fitter.summary);
    let least_squares_fit = least_squares::solve(&Fitter { summary, data: None, ..*fitter })?;
    let dependent = if l1.is_empty() {
        let dependencies =
            least_squares_fit.factors.iter().flat_map(|(_, inverse)| &inverse.dependencies);
        dependencies.flat_map(|dependencies| dependencies.dependants()).copied().collect()
    } else {
        let plain = fitter.plain()?;
        lasso::refuse_collapsed_powers(fitter, &plain, l1, |_| fitter.summary.weight.sqrt())?;
        lasso::dependent_free_columns(fitter, &plain, l1, &[])?
    };
    let domains = if l1.is_empty() { least_squares_fit.domains } else { Vec::new() };
    let triangle = fitter.summary.targets_on_domains(fitter.layout, &domains)?;
    let n = triangle.unknowns();
    let k = triangle.targets();
    let mut coef_on_domains = zeros(n, k)?;
    let mut iterations = Vec::new();
    let data = fitter
        .data
        .ok_or_else(|| Error::Invalid("the absolute loss needs the rows themselves".into()))?;
    // Columns that the rank rule found dependent would only invite huge coefficients.
    let mut factors = vec![1.0; n];
    dependent.into_iter().for_each(|j: usize| factors[j] = 0.0);
    let design = Design { layout: fitter.layout, domains: &domains, x: &data.x };
    let weights = data.weights()?;
    let independent = Scaled { source: &design, factors: &factors };
    for target in 0..k {
        let y = data.y.with_columns(&[target]);
        let mut solution = fit_quantile(&System::new(&independent, &y, weights), quantile, l1)?;
        if uneven::is_too_deep(Task::AbsoluteLoss, &fitter.summary, target) {
            // A quantile's fit is equivariant, so adding the fit of its residuals refines it.
            let mut progress = Progress::default();
            loop {
                let residuals = residuals(&design, &y, &solution.x)?;
                let residuals = Strided::from(residuals.all());
                let step =
                    fit_quantile(&System::new(&independent, &residuals, weights), quantile, &[])?;
                let size = norm(&Vec::from_iter((0..n).map(|j| step.x[j] * triangle.length(j))));
                solution.x.iter_mut().zip(step.x).for_each(|(x, step)| *x += step);
                if size == 0.0 || !progress.accepts(size) {
                    break;
                }
            }
        }
        coef_on_domains.col_mut(target).copy_from_slice(&solution.x);
        iterations.push(solution.iterations);
        interrupt::poll()?;
    }
    let factors =
        if l1.is_empty() && least_squares_fit.rank < n { least_squares_fit.factors } else { None };
    if let Some((triangle, inverse)) = &factors {
        let minimum_norm = inverse.shorten(triangle.stored_coefficients(coef_on_domains.all())?)?;
        coef_on_domains = triangle.coefficients(minimum_norm.all())?;
    }
    Ok(Estimate {
        coef: fitter.layout.change(&[], &domains).apply(coef_on_domains.all(), None)?,
        residual_norm: triangle.residual_norms(coef_on_domains.all())?,
        aliased: if l1.is_empty() { least_squares_fit.aliased } else { Vec::new() },
        noise: if l1.is_empty() { least_squares_fit.noise } else { Vec::new() },
        rank: least_squares_fit.rank,
        domains,
        coef_on_domains,
        iterations,
        factors,
        ..Estimate::default()
    })
}

/// Returns `y - design * coef`, summed in double-double so that huge terms cancel exactly.
fn residuals(design: &Design<'_>, y: &dyn Rows<f64>, coef: &[f64]) -> Result<Matrix<f64>> {
    const BLOCK_ROWS: usize = 256;
    let mut residuals = y.to_matrix()?;
    for (start, block) in
        (0..).step_by(BLOCK_ROWS).zip(residuals.as_mut_slice().chunks_mut(BLOCK_ROWS))
    {
        let mut hi = zeros(block.len(), coef.len())?;
        let mut lo = hi.clone();
        design.fill_extended(start, hi.all_mut(), lo.all_mut())?;
        for (i, residual) in block.iter_mut().enumerate() {
            let term = |j: usize| Double { hi: hi[(i, j)], lo: lo[(i, j)] }.times(coef[j]);
            *residual = (0..coef.len()).fold(Double::from(*residual), |sum, j| sum - term(j)).hi;
        }
    }
    Ok(residuals)
}
