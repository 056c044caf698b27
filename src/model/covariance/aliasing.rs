//! The dependencies among a fit's columns, kept so that new rows can be held against them. The data
//! say nothing of the mean at a row that breaks one.

use crate::design::{Design, Rows, map_rows};
use crate::error::Result;
use crate::factor::triangle::Triangle;
use crate::kernel::{Tile, subtract_product};
use crate::matrix::{Columns, ColumnsMut, Matrix, tabulate, zeros};
use crate::scalar::NOISE_FLOOR;
use crate::solve::inverse::Inverse;
use crate::solve::rank::noise;

/// One row's noise may be this many times the typical row's.
const MARGIN: f64 = 16.0;

/// In every row of the data, columns `aliased` were columns `basis` times `weights`.
#[derive(Clone, Debug)]
pub struct Aliasing {
    pub basis: Vec<usize>,
    pub aliased: Vec<usize>,
    pub weights: Matrix<f64>,
    /// For each aliased column, by how much a row may miss that.
    pub tolerance: Vec<f64>,
}

impl Aliasing {
    /// From the factors of `rows` observations whose weights add up to `weight`.
    pub(super) fn of(
        triangle: &Triangle<f64>,
        inverse: &Inverse<'_, f64>,
        rows: usize,
        weight: f64,
    ) -> Result<Option<Self>> {
        let Some(found) = inverse.dependencies.as_ref().and_then(|found| found.named.as_ref())
        else {
            return Ok(None);
        };
        let (basis, aliased) = (found.basis.clone(), found.others.clone());
        let weights = tabulate(basis.len(), aliased.len(), |i, j| {
            let (from, to) = (basis[i], aliased[j]);
            triangle.coefficient(
                from,
                to,
                found.e[(i, j)] * inverse.weights[to] / inverse.weights[from],
            )
        })?;
        let noise =
            |j: usize| noise::share(triangle, j).min(1.0) * triangle.length(j) / weight.sqrt();
        let tolerance = |(j, &column): (usize, &usize)| {
            if noise::share(triangle, column) >= 1.0 {
                // All of a dropped column may lie in one row.
                return MARGIN.max(2.0 * (rows as f64).sqrt()) * noise(column);
            }
            let terms =
                basis.iter().zip(weights.col(j)).map(|(&i, weight)| weight.abs() * noise(i));
            MARGIN * terms.fold(noise(column), f64::hypot)
        };
        let tolerance = aliased.iter().enumerate().map(tolerance).collect();
        Ok(Some(Self { basis, aliased, weights, tolerance }))
    }

    /// For each row of `design`, 1 if it breaks a dependency, and else 0.
    pub(super) fn breaches(&self, design: &Design<'_>) -> Result<Matrix<f64>> {
        let (mut result, sizes) = (zeros::<f64>(design.shape().0, 1)?, -self.weights.abs());
        map_rows(design, result.all_mut(), 4 * sizes.len(), |_, rows, mut out| {
            let pick = |columns: &[usize]| {
                tabulate(rows.nrows(), columns.len(), |i, j| rows[(i, columns[j])])
            };
            let (basis, mut missed) = (pick(&self.basis)?, pick(&self.aliased)?);
            let mut terms = Tile::new(rows.nrows(), self.aliased.len())?;
            subtract_product(missed.all_mut(), basis.all(), self.weights.all());
            subtract_product(terms.view_mut(), basis.abs().all(), sizes.all());
            for (j, tolerance) in self.tolerance.iter().enumerate() {
                for ((out, missed), terms) in
                    out.col_mut(0).iter_mut().zip(missed.col(j)).zip(terms.view().col(j))
                {
                    *out =
                        out.max(f64::from(missed.abs() > tolerance + MARGIN * NOISE_FLOOR * terms));
                }
            }
            Ok(())
        })?;
        Ok(result)
    }
}
