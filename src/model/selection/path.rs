//! The solutions for a sequence of penalties on the squared loss.

use super::unreduced::Unreduced;
use crate::design::Layout;
use crate::error::Result;
use crate::factor::triangle::Triangle;
use crate::matrix::{Columns, ColumnsMut, Matrix, copy_into, zeros};
use crate::model::data::Data;
use crate::model::estimate::{Fitter, each_solution};
use crate::model::summary::Summary;
use crate::model::{Objective, Reductions};
use crate::scalar::{largest_part, sum_of_squares};

/// Solutions side by side: for each objective in turn, one for each target.
pub struct Path {
    pub coef: Matrix<f64>,
    /// The number of linear systems that each took.
    pub iterations: Vec<usize>,
    /// A bound on how far each is above the least of its objective, if that has uniform penalties.
    /// The dual point is the residual, shrunk until it is feasible. Least squares with no penalty has
    /// no such bound, and is solved directly; its gap is given as zero.
    pub gaps: Vec<f64>,
}

/// `data` is the rows behind `known`, if they are at hand.
pub fn solve(
    layout: &Layout,
    known: &Reductions,
    data: Option<&Data<'_>>,
    objectives: &[Objective],
) -> Result<Path> {
    let unreduced = Unreduced::of(layout, known, data, objectives)?;
    let summary = unreduced.is_none().then(|| known.only(layout, data)).transpose()?;
    let (k, first) = (
        summary.map_or_else(|| data.map_or(0, |data| data.targets.len()), |own| own.targets.len()),
        layout.free,
    );
    let mut coef = zeros(layout.columns(), objectives.len().saturating_mul(k))?;
    let mut iterations = vec![1; coef.ncols()];
    let mut keep = |step: usize, found: &Matrix<f64>, counts: &[usize]| {
        copy_into(coef.columns_mut(step * k, k), found.all());
        iterations[step * k..]
            .iter_mut()
            .zip(counts)
            .for_each(|(slot, &count)| *slot = count.max(1));
    };
    // The intercept is the best one, so only what it leaves of the other columns matters to a gap.
    let (centred, weight) = match (unreduced, summary) {
        (Some(rows), _) => {
            rows.each_lasso(objectives, keep).map(|()| (rows.centred, rows.weight))?
        }
        (None, summary) => {
            let summary = summary.expect("just found");
            each_solution(&Fitter::new(layout, summary, None)?, objectives, |step, found| {
                keep(step, &found.coef, &found.iterations);
                Ok(())
            })?;
            (summary.targets_on_domains(layout, &[])?.after(first)?, summary.weight)
        }
    };
    let (residuals, mut slopes) = centred.correlations(coef.rows_range(first..))?;
    let gap = |(j, residual): (usize, f64)| {
        let Objective { l2, l1, is_averaged, bounds, .. } = &objectives[j / k];
        // A slope that pushes an unknown against its bound of zero costs nothing.
        let held = slopes.col_mut(j).iter_mut().zip(&coef.col(j)[first..]);
        held.filter(|own| bounds.is_some() && *own.1 == 0.0)
            .for_each(|own| *own.0 = own.0.max(0.0));
        let factor = if *is_averaged { weight } else { 1.0 };
        duality_gap(
            residual,
            slopes.col_mut(j),
            &coef.col(j)[first..],
            factor * l2.of(first),
            factor * l1.of(first),
        ) / factor
    };
    Ok(Path { gaps: residuals.into_iter().enumerate().map(gap).collect(), coef, iterations })
}

/// `slopes` has the product of each column with the residual of `w`.
fn duality_gap(residual: f64, slopes: &mut [f64], w: &[f64], l2: f64, l1: f64) -> f64 {
    slopes.iter_mut().zip(w).for_each(|(slope, w)| *slope -= l2 * w);
    if l1 == 0.0 {
        return if l2 > 0.0 { sum_of_squares(slopes) / l2 } else { 0.0 };
    }
    let steepest = largest_part(slopes);
    let shrink = (0.5 * l1 / steepest).min(1.0);
    let slack = slopes.iter().zip(w).map(|(s, w)| l1 * w.abs() - 2.0 * shrink * s * w);
    let square = residual * residual + l2 * sum_of_squares(w);
    ((1.0 - shrink).powi(2) * square + slack.sum::<f64>()).max(0.0)
}

/// The least averaged `l1` at which every coefficient but the intercept is zero, for all targets.
/// If they must be `positive`, a column that falls with a target never enters.
pub fn largest_useful_l1(
    layout: &Layout,
    known: &Reductions,
    data: Option<&Data<'_>>,
    positive: bool,
) -> Result<f64> {
    match Unreduced::of(layout, known, data, &[])? {
        Some(rows) => steepest(&rows.centred, rows.weight, positive),
        None => largest_of_summary(layout, known.only(layout, data)?, positive),
    }
}

pub(super) fn largest_of_summary(
    layout: &Layout,
    summary: &Summary,
    positive: bool,
) -> Result<f64> {
    steepest(
        &summary.targets_on_domains(layout, &[])?.after(layout.free)?,
        summary.weight,
        positive,
    )
}

fn steepest(centred: &Triangle<f64>, weight: f64, positive: bool) -> Result<f64> {
    let (_, products) =
        centred.correlations(zeros(centred.unknowns(), centred.targets())?.all())?;
    let slopes = products.iter().map(|&own| if positive { own } else { own.abs() });
    Ok(2.0 * slopes.fold(0.0, f64::max) / weight)
}
