//! Encloses the part of the cube `[-1, 1]ⁿ` in which a quadratic is below some level.
//!
//! Adding `νⱼ (tⱼ² - 1)` with `νⱼ ≥ 0` raises the quadratic nowhere in the cube. If that makes it
//! convex, the part lies in an ellipsoid. Each `νⱼ` in turn is set to make the ellipsoid small, as in
//! the ellipsoid method's parallel cut.

use crate::error::Result;
use crate::factor::dense::{cholesky, product, solve_normal};
use crate::matrix::{Columns, ColumnsMut, Matrix, identity};

/// The number of times that each `νⱼ` is set. More shrink the ellipsoid very little.
const SWEEPS: usize = 3;
/// No `νⱼ` is below this share of its diagonal entry, which keeps the ellipsoid well conditioned.
const LEAST_PENALTY: f64 = 1e-6;
/// The level is raised by this share of the quadratic's trace, which allows for rounding.
const ROUNDING: f64 = 1e-8;
/// One change of a `νⱼ` divides the squared length of its own axis by at least this.
const LEAST_DIVISOR: f64 = 0.1;

/// The function `tᵀ gram t - Σ concavities[j] tⱼ² + 2 half_gradientᵀ t + constant`.
pub struct Quadratic {
    /// A positive semidefinite matrix.
    pub gram: Matrix<f64>,
    pub concavities: Vec<f64>,
    pub half_gradient: Matrix<f64>,
    pub constant: f64,
}

/// The limits on one coordinate, and its value at the centre of the ellipsoid.
#[derive(Clone, Copy)]
pub struct Extent {
    pub low: f64,
    pub high: f64,
    pub centre: f64,
}

impl Quadratic {
    /// Returns the extent of each coordinate where the function may be below `level`, or `None` if it
    /// is below it nowhere in the cube.
    pub fn extents_below(&self, level: f64) -> Result<Option<Vec<Extent>>> {
        let n = self.concavities.len();
        let mut extents = vec![Extent { low: -1.0, high: 1.0, centre: 0.0 }; n];
        let least = Vec::from_iter((0..n).map(|j| LEAST_PENALTY * self.gram[(j, j)]));
        let mut penalties = Vec::from_iter((0..n).map(|j| least[j] + self.concavities[j].max(0.0)));
        // A variable that `gram` does not involve stays out of the cuts.
        let is_curved = |j: usize| self.gram[(j, j)] > 0.0;
        let mut hessian = self.gram.clone();
        for j in 0..n {
            hessian[(j, j)] +=
                if is_curved(j) { least[j] + (-self.concavities[j]).max(0.0) } else { 1.0 };
        }
        // If the function is linear in some variable, no ellipsoid encloses the part, and nothing is cut.
        let is_linear = |j: usize| !is_curved(j) && self.half_gradient[j] != 0.0;
        if (0..n).any(is_linear) || !cholesky(hessian.all_mut())? {
            return Ok(Some(extents));
        }

        // The ellipsoid is `(t - centre)ᵀ shape⁻¹ (t - centre) ≤ depth`.
        let mut shape = identity(n, n)?;
        solve_normal(hessian.all(), shape.all_mut())?;
        let mut centre = -product(shape.all(), self.half_gradient.all())?;
        let size = self.gram.trace() + self.concavities.iter().map(|it| it.abs()).sum::<f64>();
        let mut depth = level + ROUNDING * size + penalties.iter().sum::<f64>()
            - self.constant
            - self.half_gradient.dot(&centre);
        for sweep in 0..=SWEEPS {
            for j in (0..n).filter(|&j| is_curved(j)) {
                let (along, middle, extent) = (shape[(j, j)], centre[j], &mut extents[j]);
                if depth <= 0.0 {
                    return Ok(None);
                }
                let reach = (depth * along).sqrt();
                extent.low = extent.low.max(middle - reach);
                extent.high = extent.high.min(middle + reach);
                extent.centre = middle;
                if extent.low > extent.high {
                    return Ok(None);
                } else if sweep == SWEEPS {
                    continue;
                }

                // Raising `νⱼ` by `change` divides `along` by `1 + change * along`. The divisor that
                // leaves the least volume is the larger root of a quadratic equation.
                let (order, excess) = (n as f64, depth * along - 1.0 - middle * middle);
                let root = (excess * excess + 4.0 * (order * order - 1.0) * middle * middle).sqrt();
                let divisor = ((excess + root) / (2.0 * (order - 1.0))).max(LEAST_DIVISOR);
                let change = ((divisor - 1.0) / along).max(least[j] - penalties[j]);
                let step = change / (1.0 + change * along);
                penalties[j] += change;
                depth += change - step * middle * middle;
                let column = shape.column(j).into_owned();
                centre.column_mut(0).axpy(-step * middle, &column, 1.0);
                shape.ger(-step, &column, &column, 1.0);
            }
        }
        Ok(Some(extents))
    }
}
