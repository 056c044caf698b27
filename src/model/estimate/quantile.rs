//! A quantile's coefficients. The least-squares fit says which columns the simplex may use.

use std::borrow::Cow;

use super::fitter::{Estimate, Fitter};
use super::{lasso, least_squares};
use crate::design::{Design, Scaled, System};
use crate::error::{Error, Result};

use crate::interrupt;
use crate::matrix::{Columns, ColumnsMut, zeros};
use crate::solve::absolute::fit_quantile;

pub fn solve(fitter: &Fitter<'_>, quantile: f64, l1: &[f64]) -> Result<Estimate> {
    let summary = Cow::Borrowed(&*fitter.summary);
    let squared = least_squares::solve(&Fitter { summary, data: None, ..*fitter })?;
    let dependent = if l1.is_empty() {
        let found = squared.factors.iter().flat_map(|(_, inverse)| &inverse.dependencies);
        found.flat_map(|found| found.dependants()).copied().collect()
    } else {
        let plain = fitter.plain()?;
        lasso::refuse_collapsed_powers(fitter, &plain, l1, |_| fitter.summary.weight.sqrt())?;
        lasso::dependent_free_columns(fitter, &plain, l1, &[])?
    };
    let domains = if l1.is_empty() { squared.domains } else { Vec::new() };
    let triangle = fitter.summary.targets_on_domains(fitter.layout, &domains)?;
    let (n, k) = (triangle.unknowns(), triangle.targets());
    let (mut internal, mut iterations) = (zeros(n, k)?, Vec::new());
    let data = fitter
        .data
        .ok_or_else(|| Error::Invalid("the absolute loss needs the rows themselves".into()))?;
    // Columns that the rank rule found dependent would only invite huge coefficients.
    let mut factors = vec![1.0; n];
    dependent.into_iter().for_each(|j: usize| factors[j] = 0.0);
    let (design, weights) =
        (Design { layout: fitter.layout, domains: &domains, x: &data.x }, data.weights()?);
    let independent = Scaled { source: &design, factors: &factors };
    for target in 0..k {
        let y = data.y.with_columns(&[target]);
        let found = fit_quantile(&System::new(&independent, &y, weights), quantile, l1)?;
        internal.col_mut(target).copy_from_slice(&found.x);
        iterations.push(found.iterations);
        interrupt::poll()?;
    }
    let factors = squared.factors.filter(|_| l1.is_empty() && squared.rank < n);
    if let Some((triangle, inverse)) = &factors {
        let short = inverse.shorten(triangle.stored_coefficients(internal.all())?)?;
        internal = triangle.coefficients(short.all())?;
    }
    Ok(Estimate {
        coef: fitter.layout.change(&[], &domains).apply(internal.all(), None)?,
        residual_norm: triangle.residual_norms(internal.all())?,
        aliased: if l1.is_empty() { squared.aliased } else { Vec::new() },
        noise: if l1.is_empty() { squared.noise } else { Vec::new() },
        rank: squared.rank,
        domains,
        internal,
        iterations,
        factors,
        ..Estimate::default()
    })
}
