//! How much a fit rests on each of its rows, and how much its columns repeat each other.

use crate::design::{Design, Rows};
use crate::error::{Error, Result};
use crate::matrix::{Columns, ColumnsMut, Matrix, tabulate, zeros};
use crate::model::data::Data;
use crate::model::infer::covariance::FULL_LEVERAGE;
use crate::model::predict::row_norms_of_product;
use crate::model::{Fitted, Root};

/// Each has a row for each of the data's and a column for each target, and is NaN for no
/// observation.
pub struct Influence {
    pub leverage: Matrix<f64>,
    /// Each residual over its standard error, as estimated without its row.
    pub studentized: Matrix<f64>,
    pub cooks_distance: Matrix<f64>,
}

/// Of the rows that were fitted. Other rows are an error, if their number or residuals show it.
pub fn influence(fitted: &Fitted, data: &Data<'_>) -> Result<Influence> {
    let (m, weights) = (data.rows(), data.weights.as_ref().map(Rows::to_matrix).transpose()?);
    let mut studentized = data.y.to_matrix()? - fitted.predict(&data.x, None)?;
    let mut leverage = fitted.gather(|group| {
        let design = Design { layout: &fitted.layout, domains: &group.domains, x: &data.x };
        let (known, mut lengths) = (group.uncertainty()?, zeros(m, group.targets.len())?);
        for i in 0..lengths.ncols() {
            lengths.col_mut(i).copy_from_slice(
                row_norms_of_product(&design, known.classical_root(i).all())?.as_slice(),
            );
        }
        Ok(lengths)
    })?;
    let mut cooks_distance = tabulate(m, studentized.ncols(), |_, _| f64::NAN)?;
    for (target, (rows, own)) in
        fitted.per_target(|group, i| (group.rows, group.statistics[i])).into_iter().enumerate()
    {
        let (leverage, residuals) = (leverage.col_mut(target), studentized.col_mut(target));
        let (mut count, mut total) = (0, 0.0);
        for i in 0..m {
            let root = weights
                .as_ref()
                .map_or(1.0, |weights| weights[(i, target % weights.ncols())].sqrt());
            let residual = root * residuals[i];
            if root == 0.0 || residual.is_nan() {
                (leverage[i], residuals[i]) = (f64::NAN, f64::NAN);
                continue;
            }
            (count, total) = (count + 1, total + (residual / own.sigma).powi(2));
            // Where the columns span all the rows, a fit need not keep the factor that would show
            // it.
            leverage[i] =
                if own.df_resid == 0.0 { 1.0 } else { (root * leverage[i]).powi(2).min(1.0) };
            let slack =
                Some(1.0 - leverage[i]).filter(|&slack| slack > FULL_LEVERAGE && own.sigma > 0.0);
            let standardized = slack.map_or(f64::NAN, |slack| residual / own.sigma / slack.sqrt());
            let square = standardized * standardized;
            residuals[i] =
                standardized * ((own.df_resid - 1.0) / (own.df_resid - square).max(0.0)).sqrt();
            cooks_distance[(i, target)] = square * leverage[i] / (1.0 - leverage[i]) / own.edf;
        }
        let slack = 1e-6 * own.df_resid + 1e-9 * own.target_norm.max(0.0) / own.sigma;
        if count != rows || (own.sigma > 0.0 && (total - own.df_resid).abs() > slack) {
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

/// For each coefficient after the intercept: its classical variance, over what that would be if its
/// column were orthogonal to the rest.
pub fn variance_inflation(fitted: &Fitted) -> Result<Matrix<f64>> {
    let (free, n) = (fitted.layout.intercepts, fitted.layout.columns());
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
        Ok(factors.remove_rows(0, free))
    })
}
