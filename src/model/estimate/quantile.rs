//! The coefficients of a quantile regression. The least-squares fit says which columns are
//! independent, and so may be used by the simplex method.

use std::borrow::Cow;
use std::f64::consts::TAU;

use super::fitter::{Estimate, Fitter, LossDetails, Neighbours};
use super::{lasso, least_squares};
use crate::design::{Design, Rows, Scaled, Strided, System};
use crate::distributions::normal_quantile;
use crate::double::Double;
use crate::error::Result;
use crate::factor::triangle::Triangle;
use crate::interrupt;
use crate::matrix::{Columns, ColumnsMut, Matrix, zeros};
use crate::model::uneven;
use crate::scalar::norm;
use crate::solve::absolute::{fit_quantile, fit_quantiles};
use crate::solve::stopping::Progress;
use crate::solve::uneven::Task;

/// Minimises the pinball loss of `quantile`, plus the penalty `l1` if that is not empty. For a
/// covariance it also fits the two neighbouring quantiles.
pub fn solve(
    fitter: &Fitter<'_>,
    quantile: f64,
    l1: &[f64],
    wants_covariance: bool,
) -> Result<Estimate> {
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
    let data = fitter.rows()?;
    // Columns that the rank rule found dependent would only invite huge coefficients.
    let mut factors = vec![1.0; n];
    dependent.into_iter().for_each(|j: usize| factors[j] = 0.0);
    let design = Design { layout: fitter.layout, domains: &domains, x: &data.x };
    let weights = data.weights()?;
    let independent = Scaled { source: &design, factors: &factors };
    let mut details = Vec::new();
    let bandwidth = bandwidth(quantile, fitter.summary.rows);
    let neighbours = if wants_covariance {
        vec![quantile - bandwidth, quantile + bandwidth]
    } else {
        Vec::new()
    };
    for target in 0..k {
        let y = data.y.with_columns(&[target]);
        let system = System::new(&independent, &y, weights);
        let mut vertices = fit_quantiles(&system, quantile, &neighbours, l1)?;
        if uneven::is_too_deep(Task::AbsoluteLoss, &fitter.summary, target) {
            for (vertex, &quantile) in vertices.iter_mut().zip([quantile].iter().chain(&neighbours))
            {
                refine(&mut vertex.x, quantile, &design, &system, &triangle)?;
            }
        }
        coef_on_domains.col_mut(target).copy_from_slice(&vertices[0].x);
        iterations.push(vertices[0].iterations);
        if let [_, below, above] = &vertices[..] {
            let root_of_weight = fitter.summary.weight.sqrt();
            details.push(LossDetails::Quantile(Neighbours {
                quantile,
                bandwidth,
                below: below.x.clone(),
                above: above.x.clone(),
                typical_entries: (0..n).map(|j| triangle.length(j) / root_of_weight).collect(),
            }));
        }
        interrupt::poll()?;
    }
    let factors = if l1.is_empty() { least_squares_fit.factors } else { None };
    if let Some((triangle, inverse)) = &factors
        && inverse.rank < n
    {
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
        details,
        ..Estimate::default()
    })
}

/// Hall and Sheather's bandwidth for a 95% interval from this many `rows`. It is halved until both
/// neighbours of the `quantile` are inside (0, 1).
fn bandwidth(quantile: f64, rows: usize) -> f64 {
    let x = normal_quantile(quantile);
    let density = (-x * x / 2.0).exp() / TAU.sqrt();
    let spread = normal_quantile(0.975) * density;
    let mut bandwidth = (1.5 / rows as f64 / (2.0 * x * x + 1.0)).cbrt() * spread.cbrt().powi(2);
    while quantile - bandwidth <= 0.0 || quantile + bandwidth >= 1.0 {
        bandwidth /= 2.0;
    }
    bandwidth
}

/// Refines the fit `x` of a `system` whose target has huge entries. A quantile's fit is equivariant,
/// so adding the fit of its residuals refines it.
fn refine(
    x: &mut [f64],
    quantile: f64,
    design: &Design<'_>,
    system: &System<'_, f64>,
    triangle: &Triangle<f64>,
) -> Result<()> {
    let mut progress = Progress::default();
    loop {
        let residuals = residuals(design, system.b, x)?;
        let residuals = Strided::from(residuals.all());
        let step = fit_quantile(&System { b: &residuals, ..*system }, quantile, &[])?;
        let size = norm(&Vec::from_iter((0..x.len()).map(|j| step.x[j] * triangle.length(j))));
        x.iter_mut().zip(step.x).for_each(|(x, step)| *x += step);
        if size == 0.0 || !progress.accepts(size) {
            return Ok(());
        }
    }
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
