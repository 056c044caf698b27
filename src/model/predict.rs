//! What a fitted model says of new rows. A row with a missing input gives NaN.

use crate::design::{Compact, Design, Rows, map_rows};
use crate::error::Result;
use crate::factor::triangle::SAFE_SQUARES;
use crate::kernel::{Tile, largest_magnitude};
use crate::matrix::{Columns, ColumnsMut, Matrix, View, zeros};
use crate::scalar::norm;
use crate::solve::Loss;

/// `design * coef`.
pub fn predict(design: &Design<'_>, coef: View<'_, f64>) -> Result<Matrix<f64>> {
    let (compact, mut result) = (Compact::of(*design), zeros(design.shape().0, coef.ncols())?);
    let (coef, work) = (compact.times(coef)?, 2 * compact.values() * coef.ncols());
    map_rows(&compact, result.all_mut(), work, |_, rows, out| {
        coef.add(out, rows.all());
        Ok(())
    })?;
    if !design.layout.shows_missing() {
        map_rows(design.x, result.all_mut(), 0, |_, x, mut out| {
            for j in (0..x.ncols()).filter(|&j| !largest_magnitude(x.col(j)).is_finite()) {
                (0..x.nrows())
                    .filter(|&i| x[(i, j)].is_nan())
                    .for_each(|i| out.fill_row(i, f64::NAN));
            }
            Ok(())
        })?;
    }
    Ok(result)
}

/// The length of each row of `design * root`: the standard error of a prediction, but for its scale.
pub fn row_norms_of_product(design: &Design<'_>, root: View<'_, f64>) -> Result<Matrix<f64>> {
    let (compact, mut result) = (Compact::of(*design), zeros::<f64>(design.shape().0, 1)?);
    let (multiplier, work) = (compact.times(root)?, 2 * compact.values() * root.ncols());
    map_rows(&compact, result.all_mut(), work, |_, rows, mut out| {
        let mut tile = Tile::new(rows.nrows(), root.ncols())?;
        multiplier.add(tile.view_mut(), rows.all());
        let (products, out) = (tile.view(), out.col_mut(0));

        for j in 0..root.ncols() {
            out.iter_mut()
                .zip(products.col(j))
                .for_each(|(sum, product)| *sum += product * product);
        }
        for (i, sum) in out.iter_mut().enumerate() {
            let safely = || norm(&products.row(i).iter().copied().collect::<Vec<_>>());
            *sum = if SAFE_SQUARES.contains(sum) { sum.sqrt() } else { safely() };
        }
        Ok(())
    })?;
    Ok(result)
}

/// The sum of `weight * loss(y - design * coef)` for each target.
pub fn total_loss(
    design: &Design<'_>,
    coef: View<'_, f64>,
    y: &dyn Rows<f64>,
    weights: Option<&dyn Rows<f64>>,
    loss: Loss,
) -> Result<Vec<f64>> {
    let (residuals, weights) =
        (y.to_matrix()? - predict(design, coef)?, weights.map(Rows::to_matrix).transpose()?);
    let weighted = |(i, &residual): (usize, &f64)| {
        loss.of(residual) * weights.as_ref().map_or(1.0, |weights| weights[i])
    };
    Ok((0..coef.ncols())
        .map(|target| residuals.col(target).iter().enumerate().map(weighted).sum())
        .collect())
}
