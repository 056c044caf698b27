//! What a summary tells of a linear model's columns, and fits that use only some of its targets.

use super::Objective;
use super::data::Data;
use super::estimate::{Estimate, Estimator};
use super::summary::Summary;
use crate::design::Layout;
use crate::error::Result;
use crate::factor::svd;
use crate::matrix::{Columns, Matrix, tabulate};
use crate::scalar::{NOISE_FLOOR, Scalar};
use crate::solve::noise;

/// The singular values of the weighted design; with `centred`, of its inputs about their means,
/// if it has an intercept.
pub fn singular_values(layout: &Layout, summary: &Summary, centred: bool) -> Result<Vec<f64>> {
    // The first reflector takes the means out of the other columns, and leaves them in row 0.
    let skip = usize::from(centred && layout.intercept);
    let plain = summary.targets_on_axes(layout, &[])?;
    let (rows, columns) = (plain.data.nrows().saturating_sub(skip), plain.unknowns() - skip);
    let block = tabulate(rows, columns, |i, j| {
        plain.data[(i + skip, j + skip)].ldexp(plain.exponents[j + skip])
    })?;
    let mut values = if block.is_empty() { Vec::new() } else { svd::singular_values(block.all())? };
    values.resize(summary.rows.min(columns), 0.0);
    Ok(values)
}

/// What an estimator reports of a fit.
pub struct Part {
    pub coef: Matrix<f64>,
    pub rank: usize,
    /// The columns that were dropped as rounding noise.
    pub noise: Vec<usize>,
    /// The columns that are dependent only to the precision of their type.
    pub nearly_dependent: Vec<usize>,
}

/// Fits some `targets`, in ascending order, with one ridge penalty.
pub fn fit_part(
    layout: &Layout,
    summary: &Summary,
    data: Option<&Data<'_>>,
    targets: &[usize],
    l2: f64,
) -> Result<Part> {
    let (summary, data) = (summary.of_targets(targets)?, data.map(|data| data.of_targets(targets)));
    let l2 = super::path::per_column(layout, l2);
    let Estimate { coef, rank, noise, mut entangled, factors, .. } =
        Estimator::new(layout, &summary, data.as_ref())?
            .estimate(&Objective { l2: &l2, ..Objective::PLAIN })?;
    let dropped = factors.map_or(0.0, |(_, inverse)| inverse.extremes.smallest - inverse.gap);
    entangled.retain(|j| {
        dropped > NOISE_FLOOR * noise::level(summary.rows, layout.columns(), false)
            && !noise.contains(j)
    });
    Ok(Part { coef, rank, noise, nearly_dependent: entangled })
}
