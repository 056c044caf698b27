//! Diagnostics of a fit: the influence of each row, and the variance inflation of each column.

use crate::design::{Design, Rows};
use crate::error::{Error, Result};
use crate::matrix::{Columns, ColumnsMut, Matrix, tabulate, zeros};
use crate::model::data::Data;
use crate::model::infer::covariance::FULL_LEVERAGE;
use crate::model::predict::row_norms_of_product;
use crate::model::{Fitted, Group, Root};
use crate::scalar::{NOISE_FLOOR, largest_part};
use crate::solve::Robust;

/// The influence of each row. Every field has a row for each row of the data and a column for each
/// target, and is NaN where the row is not an observation.
pub struct Influence {
    /// The diagonal of the hat matrix.
    pub leverage: Matrix<f64>,
    /// The externally studentised residuals: each residual over its standard error, as estimated
    /// without its row.
    pub studentized: Matrix<f64>,
    pub cooks_distance: Matrix<f64>,
}

/// Computes the influence of the rows in `data`, which must be those that were fitted. Other rows
/// are an error, if their number or their residuals show it.
pub fn influence(fitted: &Fitted, data: &Data<'_>) -> Result<Influence> {
    let m = data.rows();
    let weights = data.weights.as_ref().map(Rows::to_matrix).transpose()?;
    let mut studentized = data.y.to_matrix()? - fitted.predict(&data.x, None)?;
    let mut leverage = fitted.gather(|group| {
        let design = Design { layout: &fitted.layout, domains: &group.domains, x: &data.x };
        let uncertainty = group.uncertainty()?;
        let mut lengths = zeros(m, group.targets.len())?;
        for i in 0..lengths.ncols() {
            lengths.col_mut(i).copy_from_slice(
                row_norms_of_product(&design, uncertainty.classical_root(i).all())?.as_slice(),
            );
        }
        Ok(lengths)
    })?;
    let mut cooks_distance = tabulate(m, studentized.ncols(), |_, _| f64::NAN)?;
    for (target, (rows, statistics)) in
        fitted.per_target(|group, i| (group.rows, group.statistics[i])).into_iter().enumerate()
    {
        let leverage = leverage.col_mut(target);
        let residuals = studentized.col_mut(target);
        let mut count = 0;
        let mut sum_of_squares = 0.0;
        for i in 0..m {
            let root = weights
                .as_ref()
                .map_or(1.0, |weights| weights[(i, target % weights.ncols())].sqrt());
            let residual = root * residuals[i];
            if root == 0.0 || residual.is_nan() {
                leverage[i] = f64::NAN;
                residuals[i] = f64::NAN;
                continue;
            }
            count += 1;
            sum_of_squares += (residual / statistics.sigma).powi(2);
            // Where the columns span all the rows, a fit need not keep the factor that would show
            // that every leverage is 1.
            leverage[i] = if statistics.df_resid == 0.0 {
                1.0
            } else {
                (root * leverage[i]).powi(2).min(1.0)
            };
            let slack = 1.0 - leverage[i];
            let standardized = if slack > FULL_LEVERAGE && statistics.sigma > 0.0 {
                residual / statistics.sigma / slack.sqrt()
            } else {
                f64::NAN
            };
            let square = standardized * standardized;
            residuals[i] = standardized
                * ((statistics.df_resid - 1.0) / (statistics.df_resid - square).max(0.0)).sqrt();
            cooks_distance[(i, target)] =
                square * leverage[i] / (1.0 - leverage[i]) / statistics.edf;
        }
        let tolerance =
            1e-6 * statistics.df_resid + 1e-9 * statistics.target_norm.max(0.0) / statistics.sigma;
        if (count != rows && !statistics.rss.is_nan())
            || (statistics.sigma > 0.0 && (sum_of_squares - statistics.df_resid).abs() > tolerance)
        {
            let mut message = "influence is of the rows that were fitted, with their weights, and \
                               these are others"
                .to_owned();
            if count == rows {
                message += "; or fill values or huge weights have left their residuals to rounding";
            }
            return Err(Error::Invalid(message));
        }
    }
    Ok(Influence { leverage, studentized, cooks_distance })
}

/// Returns the weight that a robust `loss` gives to each row of `data`, for each target. It is NaN
/// where the row is not an observation. If the scale is 0, it is 1 for a row that is fitted to
/// within rounding, and otherwise 0.
pub fn robust_weights(fitted: &Fitted, data: &Data<'_>, loss: Robust) -> Result<Matrix<f64>> {
    let given = data.weights.as_ref().map(Rows::to_matrix).transpose()?;
    let predictions = fitted.predict(&data.x, None)?;
    let mut weights = data.y.to_matrix()?;
    for (target, scale) in fitted.per_target(Group::robust_scale).into_iter().enumerate() {
        let predictions = predictions.col(target);
        let given = given.as_ref().map(|given| given.col(target % given.ncols()));
        let rounding = NOISE_FLOOR * largest_part(predictions);
        for (i, entry) in weights.col_mut(target).iter_mut().enumerate() {
            let residual = *entry - predictions[i];
            let root = given.map_or(1.0, |given| given[i].sqrt());
            *entry = if root == 0.0 || (root * residual).is_nan() {
                f64::NAN
            } else if scale == 0.0 {
                f64::from(residual.abs() <= rounding)
            } else {
                loss.weight(root * residual / scale)
            };
        }
    }
    Ok(weights)
}

/// Returns the variance inflation factor of each coefficient after the intercept: its classical
/// variance, over what that would be if its column were orthogonal to the rest.
pub fn variance_inflation(fitted: &Fitted) -> Result<Matrix<f64>> {
    let intercepts = fitted.layout.intercepts;
    let n = fitted.layout.columns();
    fitted.gather(|group| {
        let change = fitted.layout.change(&[], &group.domains);
        let mut factors = zeros(n, group.targets.len())?;
        for (i, spreads) in (0..factors.ncols()).zip(group.spreads.chunks(n).cycle()) {
            let root =
                Root::from(change.apply(group.uncertainty()?.classical_root(i).all(), None)?);
            for ((factor, length), spread) in
                factors.col_mut(i).iter_mut().zip(root.stderr()?).zip(spreads)
            {
                *factor = (length * spread).powi(2);
            }
        }
        group.aliased.iter().for_each(|&j| factors.fill_row(j, f64::INFINITY));
        Ok(factors.remove_rows(0, intercepts))
    })
}
