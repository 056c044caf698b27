//! Predictions, their standard errors and their losses on new rows. A row with a missing input
//! gives NaN.

use crate::design::{Compact, Design, Rows, Table, map_rows};
use crate::error::Result;
use crate::factor::triangle::SAFE_SQUARES;
use crate::kernel::{Tile, largest_magnitude};
use crate::matrix::{Columns, ColumnsMut, Matrix, View, ViewMut, column_blocks, zeros};
use crate::parallel;
use crate::scalar::norm;
use crate::solve::Loss;

/// The targets of one task, where they outnumber the rows.
const TARGETS_PER_BLOCK: usize = 256;

/// Returns the product `design * coef`.
pub fn predict(design: &Design<'_>, coef: View<'_, f64>) -> Result<Matrix<f64>> {
    let compact = Compact::of(*design);
    let (m, _) = design.shape();
    let k = coef.ncols();
    let block_targets = if k > m { TARGETS_PER_BLOCK } else { k.max(1) };
    let work_per_entry = 2 * compact.values() + 32;
    // A lone block leaves it to its rows to be shared among the threads.
    let work = if k > block_targets { work_per_entry as f64 * m as f64 * k as f64 } else { 0.0 };
    let mut result = parallel::by_columns((m, k), block_targets, work, |first, block| {
        let work_per_row = work_per_entry * block.ncols();
        let coef = compact.times(coef.columns(first, block.ncols()))?;
        map_rows(&compact, block, work_per_row, |_, rows, out| {
            coef.add(out, rows.all());
            Ok(())
        })
    })?;
    if !design.layout.shows_missing() {
        map_rows(design.x, result.all_mut(), 0, |_, x, mut out| {
            for j in (0..x.ncols()).filter(|&j| !largest_magnitude(x.col(j)).is_finite()) {
                for i in (0..x.nrows()).filter(|&i| x[(i, j)].is_nan()) {
                    out.fill_row(i, f64::NAN);
                }
            }
            Ok(())
        })?;
    }
    Ok(result)
}

/// Overwrites `values` with `y - values`.
pub fn subtract_from(y: &Table<'_>, values: ViewMut<'_, f64>) -> Result<()> {
    let (m, k) = values.shape();
    let work = if k > TARGETS_PER_BLOCK { 64.0 * m as f64 * k as f64 } else { 0.0 };
    parallel::for_each(column_blocks(values, TARGETS_PER_BLOCK), work, |(first, block)| {
        let targets = y.with_columns(&Vec::from_iter(first..first + block.ncols()));
        map_rows(&targets, block, 0, |_, y: ViewMut<'_, f64>, mut values| {
            for j in 0..y.ncols() {
                values
                    .col_mut(j)
                    .iter_mut()
                    .zip(y.col(j))
                    .for_each(|(value, y)| *value = y - *value);
            }
            Ok(())
        })
    })
}

/// Returns the norm of each row of `design * root`. If `root` is a square root of the coefficients'
/// covariance, these are the standard errors of the predictions.
pub fn row_norms_of_product(design: &Design<'_>, root: View<'_, f64>) -> Result<Matrix<f64>> {
    let compact = Compact::of(*design);
    let mut result = zeros::<f64>(design.shape().0, 1)?;
    let multiplier = compact.times(root)?;
    let work = 2 * compact.values() * root.ncols();
    map_rows(&compact, result.all_mut(), work, |_, rows, mut out| {
        let mut tile = Tile::new(rows.nrows(), root.ncols())?;
        multiplier.add(tile.view_mut(), rows.all());
        let products = tile.view();
        let out = out.col_mut(0);

        for j in 0..root.ncols() {
            out.iter_mut()
                .zip(products.col(j))
                .for_each(|(sum, product)| *sum += product * product);
        }
        for (i, sum) in out.iter_mut().enumerate() {
            let scaled_norm = || norm(&products.row(i).iter().copied().collect::<Vec<_>>());
            *sum = if SAFE_SQUARES.contains(sum) { sum.sqrt() } else { scaled_norm() };
        }
        Ok(())
    })?;
    Ok(result)
}

/// Returns the sum of `weight * loss(y - design * coef)` for each target.
pub fn total_loss(
    design: &Design<'_>,
    coef: View<'_, f64>,
    y: &dyn Rows<f64>,
    weights: Option<&dyn Rows<f64>>,
    loss: Loss,
) -> Result<Vec<f64>> {
    let residuals = y.to_matrix()? - predict(design, coef)?;
    let weights = weights.map(Rows::to_matrix).transpose()?;
    let weighted = |(i, &residual): (usize, &f64)| {
        loss.of(residual) * weights.as_ref().map_or(1.0, |weights| weights[i])
    };
    Ok((0..coef.ncols())
        .map(|target| residuals.col(target).iter().enumerate().map(weighted).sum())
        .collect())
}
