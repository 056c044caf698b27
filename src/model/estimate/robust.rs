//! The M-estimates of Huber's loss and of the bisquare. Least squares gives the rank and the start,
//! and [reweighting](crate::solve::reweighted::m_estimate) the answer.

use std::borrow::Cow;

use super::fitter::{Estimate, Fitter, LossDetails};
use super::quantile;
use crate::design::{Chunk, Compact, Design, Domain, Rows, Strided, Table};
use crate::error::{Error, Result};
use crate::matrix::{Columns, ColumnsMut, Matrix, as_column, as_column_mut};
use crate::model::data::Data;
use crate::scalar::EPS;
use crate::solve::reweighted::m_estimate::{MEstimate, ResidualMoments, Ridge, RobustRows};
use crate::solve::reweighted::{Ending, MOST_CORRECTIONS};
use crate::solve::{Penalty, Robust};

/// The search starts from zero if the residuals of least squares are this many times the typical
/// target, as they are beside fill values.
const RUINED_START: f64 = 1e6;
/// Residuals whose norm is this many scales may have left a coefficient so large that its rounding
/// hides the steps that it has yet to take.
const FAR_OUTLIERS: f64 = 1e9;

/// Turns `start`, the estimate under the squared loss and the same ridge `l2`, into that under `loss`.
pub fn solve(
    fitter: &Fitter<'_>,
    loss: Robust,
    l2: &Penalty,
    mut start: Estimate,
) -> Result<Estimate> {
    let Fitter { layout, summary, .. } = fitter;
    let data = fitter.rows()?;
    let (triangle, inverse) = start.factors.as_ref().expect("least squares keeps its factors");
    // A ridge is solved on the plain columns, whose residuals would cancel beside a far origin.
    let domains = if layout.is_polynomial { &start.domains } else { &summary.domains };
    let from_start = layout.change(domains, &start.domains);
    let basis = from_start.apply(inverse.shortest_root(triangle)?.all(), None)?;
    let mut coef = from_start.apply(start.coef_on_domains.all(), None)?;
    let on_domains = summary.targets_on_domains(layout, domains)?;
    let lengths = Vec::from_iter((0..layout.columns()).map(|j| on_domains.length(j)));
    let mut ridge = None;
    if l2.is_some() {
        ridge = Some(Ridge::new(l2.diagonal(), layout.change(&[], domains), &basis)?);
    }
    let roots = data.weights.as_ref().map(|weights| weights.to_matrix()).transpose()?;
    let roots = roots.map(|weights| weights.apply_into(|weight| *weight = weight.sqrt()));
    let roots = roots.as_ref().map(Matrix::as_slice);

    let mut details = Vec::new();
    let mut iterations = Vec::new();
    for target in 0..coef.ncols() {
        if start.residual_norm[target] == 0.0 {
            details.push(LossDetails::Robust(ResidualMoments::default()));
            iterations.push(0);
            continue;
        }
        let y = data.y.with_columns(&[target]);
        let mut search = MEstimate::new(RobustRows {
            design: Compact::of(Design { layout, domains, x: &data.x }),
            y: &y,
            roots,
            basis: &basis,
            lengths: &lengths,
            condition: inverse.extremes.cond(),
            ridge: ridge.as_ref(),
        })?;
        let mut point = coef.col(target).to_vec();
        let sizes = sample_of_sizes(&y, roots)?;
        let typical = sizes[sizes.len() / 2];
        search.least_scale = EPS * sizes.iter().copied().find(|&size| size > 0.0).unwrap_or(0.0);
        let typical_residual = start.residual_norm[target] / (data.rows() as f64).sqrt();
        if typical > 0.0 && typical_residual > RUINED_START * typical {
            point.fill(0.0);
        }

        let huber = if let Robust::Huber(_) = loss { loss } else { Robust::HUBER };
        let mut outcome = search.solve(huber, &mut point)?;
        let is_doubtful = match outcome {
            Ending::Settled => false,
            Ending::Stalled => search.standardized_norm() > FAR_OUTLIERS,
            Ending::Degenerate | Ending::Unsettled => true,
        };
        if is_doubtful {
            // As the scale falls to 0, Huber's estimate becomes that of the absolute loss. If the
            // scale is not 0 there, that is still a start which no outlier has spoilt.
            let median = median_fit(fitter, data, target, roots, domains)?;
            if search.scale_at(&median)? > 0.0 {
                point = median;
                outcome = search.solve(huber, &mut point)?;
            } else if ridge.is_none() {
                point = median;
                outcome = Ending::Degenerate;
            } else {
                search.scale_at(&point)?;
            }
        }
        if loss != huber && matches!(outcome, Ending::Settled | Ending::Stalled) {
            outcome = search.solve(loss, &mut point)?;
        }
        if outcome == Ending::Unsettled {
            return Err(Error::Numerical(format!(
                "the robust fit of target {} was still changing after {MOST_CORRECTIONS} \
                 reweightings; there may be too few rows for each coefficient. Try a larger \
                 tuning, or loss=\"absolute\"",
                summary.targets[target]
            )));
        }
        coef.col_mut(target).copy_from_slice(&point);
        details.push(LossDetails::Robust(search.moments()?));
        iterations.push(search.corrections);
    }

    let plain = layout.change(&[], domains).apply(coef.all(), None)?;
    let on_start_domains = layout.change(&start.domains, domains).apply(coef.all(), None)?;
    for (target, norm) in on_domains.residual_norms(coef.all())?.into_iter().enumerate() {
        if start.residual_norm[target] != 0.0 {
            start.residual_norm[target] = norm;
            start.coef.set_column(target, &plain.column(target));
            start.coef_on_domains.set_column(target, &on_start_domains.column(target));
        }
    }
    Ok(Estimate { details, iterations, ..start })
}

/// Returns the absolute values of some weighted targets from all along the rows, in ascending order.
fn sample_of_sizes(y: &Table<'_>, roots: Option<&[f64]>) -> Result<Vec<f64>> {
    const SAMPLED_SIZES: usize = 31;
    let rows = y.shape().0;
    let count = rows.min(SAMPLED_SIZES);
    let mut sizes = vec![0.0; count];
    for (i, size) in sizes.iter_mut().enumerate() {
        let row = i * rows / count;
        y.fill(row, as_column_mut(std::slice::from_mut(size)))?;
        *size = size.abs() * roots.map_or(1.0, |roots| roots[row]);
    }
    sizes.sort_unstable_by(f64::total_cmp);
    Ok(sizes)
}

/// Returns the coefficients on `domains` that minimise the sum of one target's absolute residuals,
/// each times its entry of `roots`.
fn median_fit(
    fitter: &Fitter<'_>,
    data: &Data<'_>,
    target: usize,
    roots: Option<&[f64]>,
    domains: &[Domain],
) -> Result<Vec<f64>> {
    let weights = roots.map(|roots| {
        Table::new(roots.len(), vec![vec![Chunk::Dense(Strided::from(as_column(roots)))]])
    });
    let rows = Data { weights: weights.transpose()?, ..data.of_targets(&[target]) };
    let summary = Cow::Owned(fitter.summary.of_targets(&rows.targets)?);
    let of_target = Fitter { summary, data: Some(&rows), ..*fitter };
    let median = quantile::solve(&of_target, 0.5, &[], false)?;
    let change = fitter.layout.change(domains, &median.domains);
    Ok(change.apply(median.coef_on_domains.all(), None)?.data.into())
}
