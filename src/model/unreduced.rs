//! The fits of a linear model whose rows are not reduced to a triangle, because that would cost
//! more than the fit: a wide ridge in the space of its rows, and a lasso on the rows themselves.
//!
//! Each declines whatever needs the care of a summary, such as a rank that is less than the shape
//! allows.

use crate::design::Rows;
use crate::design::tiny::TINY;
use crate::error::Result;
use crate::matrix::{Columns, ColumnsMut, Matrix, copy_into, zeros};
use crate::model::data::Data;
use crate::model::estimate::ridge_df;
use crate::model::infer::statistics::Observations;
use crate::model::summary::{REDUCTION_ERROR, Variation};
use crate::model::weights::log_sum;
use crate::model::{CovarianceKind, Group, Reductions, Spec, Statistics, Uncertainty};
use crate::scalar::{NOISE_FLOOR, norm};
use crate::solve::Penalty;
use crate::solve::dense::centred_rows::centre;
use crate::solve::dense::row_space::{ColumnMoments, RowSpace};
use crate::solve::plan::Wanted;

/// Fits least squares or a uniform ridge to wide rows, which are all observations.
pub fn in_row_space(
    spec: &Spec,
    reductions: &Reductions,
    data: &Data<'_>,
) -> Result<Option<Group>> {
    let layout = &*spec.layout;
    let n = layout.columns();
    let Some(l2) = spec.objective.uniform_l2(layout.intercepts) else { return Ok(None) };
    if l2 == 0.0 && spec.covariance.is_some_and(|kind| kind != CovarianceKind::Classical) {
        return Ok(None);
    }
    let Some(space) = reductions.row_space(layout, data, Wanted::Coefficients)? else {
        return Ok(None);
    };
    let y = data.y.to_matrix()?;
    let Some(solution) = space.solve(&data.x, &y, l2)? else { return Ok(None) };
    let mut coef = zeros(n, y.ncols())?;
    copy_into(coef.rows_range_mut(layout.intercepts..), solution.x.all());
    for (target, &intercept) in solution.intercepts.iter().enumerate() {
        coef[(0, target)] = intercept;
    }
    let mut group = group_of(data, coef, if l2 > 0.0 { n } else { data.rows() });

    // Without a ridge, a tiny column may have to be dropped as a rounding residue.
    if l2 == 0.0 && (spec.covariance.is_some() || has_tiny_first_entry(data)?) {
        let moments = space.column_moments(&data.x)?;
        if has_tiny_column(space, &moments) {
            return Ok(None);
        }
        if spec.covariance.is_some() {
            if space.identifies_a_column(&data.x, &moments)? {
                return Ok(None);
            }
            describe_dependencies(&mut group, space, &moments)?;
        }
    }
    if spec.covariance.is_some() {
        // Without an intercept, only independent rows make it sure that the columns span a
        // constant.
        if layout.intercepts == 0 && !space.has_independent_rows()? {
            return Ok(None);
        }
        let edf = vec![space.effective_df(l2)?; y.ncols()];
        let Some(statistics) = statistics_of(data, y, &solution.residual_norms, &edf)? else {
            return Ok(None);
        };
        group.statistics = statistics;
    }
    Ok(Some(group))
}

/// Whether the first row leaves it possible that some input is tiny throughout.
fn has_tiny_first_entry(data: &Data<'_>) -> Result<bool> {
    let mut first_row = zeros(data.x.shape().1, 1)?;
    data.x.fill_transposed((0, 0), first_row.all_mut());
    Ok(first_row.iter().any(|entry| entry.abs() < TINY))
}

/// Whether some input is not zero, but has a root mean square that a rounding residue could have.
fn has_tiny_column(space: &RowSpace, moments: &ColumnMoments) -> bool {
    let norm_of_ones = norm(space.roots());
    let mut columns = moments.means.iter().zip(&moments.spreads);
    columns.any(|(mean, spread)| {
        (f64::MIN_POSITIVE..TINY).contains(&mean.hypot(spread / norm_of_ones))
    })
}

/// Records that the rows of a fit without a penalty, which it interpolates, identify no slope and
/// say nothing of the errors.
fn describe_dependencies(
    group: &mut Group,
    space: &RowSpace,
    moments: &ColumnMoments,
) -> Result<()> {
    let (n, k) = group.coef.shape();
    let intercepts = n - moments.means.len();
    let norm_of_ones = norm(space.roots());
    let offset = |j: usize| moments.means[j].abs() * norm_of_ones;
    let inputs = || 0..moments.means.len();
    // Inputs that are centred already leave the intercept identified, as the mean of the target.
    let are_centred = inputs().all(|j| offset(j) <= NOISE_FLOOR * moments.spreads[j]);
    group.aliased = (if are_centred { intercepts } else { 0 }..n).collect();
    let is_constant = |&j: &usize| moments.spreads[j] < NOISE_FLOOR * offset(j);
    group.constant = inputs().filter(is_constant).map(|j| intercepts + j).collect();
    group.spreads = [&vec![0.0; intercepts][..], &moments.spreads].concat();
    group.uncertainty = Some(Uncertainty::unknown(n, k)?);
    Ok(())
}

/// Fits a uniform lasso or elastic net to rows that are all observations.
pub fn lasso(spec: &Spec, reductions: &Reductions, data: &Data<'_>) -> Result<Option<Group>> {
    let layout = &*spec.layout;
    let Some(rows) = reductions.centred_rows(layout, data)? else { return Ok(None) };
    let l2 = spec.objective.summed(rows.total_weight)?.l2;
    let is_uniform = !l2.is_some() || l2.uniform(layout.intercepts).is_some();
    if !is_uniform {
        return Ok(None);
    }
    // Without an intercept, only independent rows make it sure that the columns span a constant.
    if layout.intercepts == 0
        && (data.rows() > layout.columns() || rows.full_rank()? != Some(data.rows()))
    {
        return Ok(None);
    }
    let rank = if l2.is_some() {
        // Columns with a ridge are independent of all others.
        layout.columns()
    } else if layout.intercepts == 0 {
        data.rows()
    } else {
        let Some(rank) = rows.full_rank()? else { return Ok(None) };
        rank
    };
    let solution = rows.solve(&mut rows.lasso()?, &spec.objective)?;
    let slopes = solution.x.rows_range(layout.intercepts..);
    let residuals = rows.residuals(slopes)?;
    let residual_norms = Vec::from_iter((0..slopes.ncols()).map(|j| norm(residuals.col(j))));
    let degrees_of_freedom = |target: usize| {
        let used = Vec::from_iter((0..slopes.nrows()).filter(|&j| slopes[(j, target)] != 0.0));
        let of_slopes = if l2.is_some() && !used.is_empty() {
            let ridge = Penalty::new("l2", vec![l2.of(layout.intercepts); used.len()])?;
            ridge_df(rows.triangle_of(&used)?, data.rows(), ridge)?
        } else {
            // The columns that a lasso uses are independent.
            used.len() as f64
        };
        Ok(layout.intercepts as f64 + of_slopes)
    };
    let edf = (0..slopes.ncols()).map(degrees_of_freedom).collect::<Result<Vec<_>>>()?;
    let Some(statistics) = statistics_of(data, data.y.to_matrix()?, &residual_norms, &edf)? else {
        return Ok(None);
    };
    Ok(Some(Group {
        statistics,
        iterations: solution.iterations,
        ..group_of(data, solution.x, rank)
    }))
}

/// The fit that has these coefficients of the plain columns, and no statistics yet.
fn group_of(data: &Data<'_>, coef: Matrix<f64>, rank: usize) -> Group {
    Group {
        targets: data.targets.clone(),
        rows: data.rows(),
        rank,
        statistics: vec![Statistics::UNKNOWN; coef.ncols()],
        spreads: vec![f64::NAN; coef.nrows()],
        coef,
        ..Group::default()
    }
}

/// The statistics of the targets `y`, for a design that spans a constant. It declines a target that
/// varies only by rounding, which a summary fits as a constant.
fn statistics_of(
    data: &Data<'_>,
    mut y: Matrix<f64>,
    residual_norms: &[f64],
    edf: &[f64],
) -> Result<Option<Vec<Statistics>>> {
    let weights = data.weights_or_ones()?;
    let roots = weights.map(f64::sqrt);
    let total_weight = weights.sum();
    let log_weight = log_sum(weights.as_slice());
    let mut statistics = Vec::new();
    for target in 0..y.ncols() {
        let mean = centre(y.col_mut(target), roots.as_slice(), total_weight, true);
        let variation = norm(y.col(target));
        let length = variation.hypot(mean * total_weight.sqrt());
        if variation > 0.0 && variation <= REDUCTION_ERROR * length {
            return Ok(None);
        }
        let observed = Observations {
            rows: data.rows(),
            absorbed: 0,
            log_weight,
            has_constant: true,
            target_norm: length,
            variation: Variation { explained: f64::NAN, total: variation },
        };
        statistics.push(Statistics::new(observed, residual_norms[target], edf[target], false));
    }
    Ok(Some(statistics))
}
