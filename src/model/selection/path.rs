//! The solutions for a sequence of penalties on the squared loss, from a summary.

use crate::design::Layout;
use crate::error::Result;
use crate::matrix::{Columns, ColumnsMut, Matrix, copy_into, zeros};
use crate::model::Objective;
use crate::model::estimate::{Fitter, each_solution};
use crate::model::summary::Summary;
use crate::scalar::sum_of_squares;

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

/// There must be an observation.
pub fn solve(layout: &Layout, summary: &Summary, objectives: &[Objective]) -> Result<Path> {
    let (k, first) = (summary.targets.len(), layout.free);
    let mut coef = zeros(layout.columns(), objectives.len().saturating_mul(k))?;
    let (mut iterations, mut gaps) = (vec![1; coef.ncols()], vec![0.0; coef.ncols()]);
    // The intercept is the best one, so only what it leaves of the other columns matters.
    let centred = summary.targets_on_domains(layout, &[])?.after(first)?;
    each_solution(&Fitter::new(layout, summary, None)?, objectives, |step, found| {
        copy_into(coef.columns_mut(step * k, k), found.coef.all());
        iterations[step * k..]
            .iter_mut()
            .zip(&found.iterations)
            .for_each(|(slot, &count)| *slot = count.max(1));
        let (summed, w) =
            (objectives[step].summed(summary.weight)?, found.coef.rows_range(first..));
        let (l2, l1, mut slopes) =
            (summed.l2.of(first), summed.l1.of(first), centred.correlations(w)?);
        for (target, residual) in centred.residual_norms(w)?.into_iter().enumerate() {
            let gap = duality_gap(residual, slopes.col_mut(target), w.col(target), l2, l1);
            gaps[step * k + target] =
                if objectives[step].is_averaged { gap / summary.weight } else { gap };
        }
        Ok(())
    })?;
    Ok(Path { coef, iterations, gaps })
}

/// `slopes` has the product of each column with the residual of `w`.
fn duality_gap(residual: f64, slopes: &mut [f64], w: &[f64], l2: f64, l1: f64) -> f64 {
    slopes.iter_mut().zip(w).for_each(|(slope, w)| *slope -= l2 * w);
    if l1 == 0.0 {
        return if l2 > 0.0 { sum_of_squares(slopes) / l2 } else { 0.0 };
    }
    let steepest = slopes.iter().fold(0.0, |largest, slope| slope.abs().max(largest));
    let shrink = (0.5 * l1 / steepest).min(1.0);
    let slack = slopes.iter().zip(w).map(|(s, w)| l1 * w.abs() - 2.0 * shrink * s * w);
    let square = residual * residual + l2 * sum_of_squares(w);
    ((1.0 - shrink).powi(2) * square + slack.sum::<f64>()).max(0.0)
}

/// The least averaged `l1` at which every coefficient but the intercept is zero, for all targets.
pub fn largest_useful_l1(layout: &Layout, summary: &Summary) -> Result<f64> {
    let centred = summary.targets_on_domains(layout, &[])?.after(layout.free)?;
    let products = centred.correlations(zeros(centred.unknowns(), centred.targets())?.all())?;
    Ok(2.0 * products.iter().fold(0.0, |largest, product| product.abs().max(largest))
        / summary.weight)
}
