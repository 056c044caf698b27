//! Rows whose inputs have no errors.
//!
//! Their part of χ² is that of weighted least squares. It is the sum of a constant, their own residual
//! sum of squares, and of what their fitted values would add in place of their targets. Near a vertical
//! plane that constant is a ratio of two vanishing numbers, which no descent or bound can follow. So it
//! is set aside first.

use super::search::{PlainFit, UncertainRows};
use crate::design::{Rows, Strided, System, Weights, map_rows};
use crate::error::Result;
use crate::factor::dense::{inner, product};
use crate::factor::svd::{SingularVectors, svd};
use crate::kernel::largest_magnitude;
use crate::matrix::{Columns, ColumnsMut, as_column, as_column_mut, tabulate, zeroed};
use crate::scalar::{EPS, norm};
use crate::solve::Method;
use crate::solve::reduction::reduce;
use crate::solve::reweighted::{minus_product, read_column, rows_in_basis};

/// A residual is rounding error if it is below this share of the largest target. So is a singular value
/// of the exact rows, in the basis of the start, below this for each unit of the condition number.
const EXACT_FIT_ROUNDING: f64 = 64.0 * EPS;

/// The targets of a problem that has the same nearest plane and the same least-squares fit.
pub struct ReconciledTargets {
    /// The targets, with those of the exact rows replaced by their own fitted values.
    pub y: Vec<f64>,
    /// The weighted norm of the residuals that least squares now leaves, or 0 if they are rounding errors.
    pub residual_norm: f64,
    /// The square root of the constant by which χ² has fallen.
    pub set_aside: f64,
}

/// Puts the exact rows on one plane. Returns `None` if there are too few to disagree.
pub fn reconcile(
    rows: UncertainRows<'_>,
    start: &PlainFit<'_>,
) -> Result<Option<ReconciledTargets>> {
    let (m, n) = rows.design.shape();
    let mut is_exact = zeroed::<f64>(m, 1)?;
    map_rows(rows.deviations, as_column_mut(&mut is_exact), n, |_, deviations, mut out| {
        let out = out.col_mut(0);
        out.fill(1.0);
        for j in 0..deviations.ncols() {
            let pairs = out.iter_mut().zip(deviations.col(j));
            pairs.for_each(|(flag, &deviation)| *flag *= f64::from(deviation == 0.0));
        }
        Ok(())
    })?;
    if is_exact.iter().filter(|&&flag| flag > 0.0).count() < 2 {
        return Ok(None);
    }

    let (mut y, mut weights) = (zeroed(m, 1)?, zeroed(m, 1)?);
    read_column(rows.y, 0, &mut y)?;
    read_column(rows.weights, 0, &mut weights)?;
    let mut exact_weights = is_exact;
    exact_weights.iter_mut().zip(&weights).for_each(|(flag, weight)| *flag *= weight);
    let mut residuals = rows.residuals(start.coef)?;
    let coef = own_fit(rows, start, &residuals, &exact_weights)?;
    let mut misfits = rows.residuals(&coef)?;
    let rounding = EXACT_FIT_ROUNDING * largest_magnitude(&y);
    let mut is_on_plane = true;
    for i in 0..m {
        if exact_weights[i] > 0.0 {
            y[i] -= misfits[i];
            residuals[i] -= misfits[i];
        }
        is_on_plane &= residuals[i].abs() <= rounding;
        misfits[i] *= exact_weights[i].sqrt();
        residuals[i] *= weights[i].sqrt();
    }
    let residual_norm = if is_on_plane { 0.0 } else { norm(&residuals) };
    Ok(Some(ReconciledTargets { y, residual_norm, set_aside: norm(&misfits) }))
}

/// Returns the coefficients of least squares under `weights`, given the `residuals` of the start.
fn own_fit(
    rows: UncertainRows<'_>,
    start: &PlainFit<'_>,
    residuals: &[f64],
    weights: &[f64],
) -> Result<Vec<f64>> {
    let [targets, weights] = [residuals, weights].map(|column| Strided::from(as_column(column)));
    let system = System::new(&rows.design, &targets, Some(Weights::new(&weights)?));
    let triangle = reduce(&system, Method::Auto, true)?;
    let columns = rows_in_basis(&triangle, start.basis.all())?;
    let n = triangle.unknowns();
    let target =
        tabulate(columns.nrows(), 1, |i, _| triangle.to_user_units(n, triangle.data[(i, n)]))?;
    let decomposition = svd(columns.all(), SingularVectors::Both)?;
    let mut parts = inner(decomposition.u.all(), target.all())?;
    for (part, &value) in parts.iter_mut().zip(&decomposition.values) {
        *part = if value > EXACT_FIT_ROUNDING * start.condition { -*part / value } else { 0.0 };
    }
    let step = product(decomposition.v.all(), parts.all())?;
    minus_product(start.coef, start.basis.all(), step.as_slice())
}
