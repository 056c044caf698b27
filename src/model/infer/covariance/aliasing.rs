//! The dependencies among a fit's columns, kept so that new rows can be held against them. The data
//! say nothing of the mean at a row that breaks one.

use crate::design::{Compact, Design, Rows, map_rows};
use crate::error::Result;
use crate::factor::triangle::Triangle;
use crate::matrix::{Columns, ColumnsMut, Matrix, tabulate, zeros};
use crate::rank::noise;
use crate::scalar::NOISE_FLOOR;
use crate::solve::inverse::Inverse;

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
    pub(in crate::model) fn of(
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

    /// For each row of `design`, 1 if it breaks a dependency in which some column `counts`, and
    /// else 0.
    pub(in crate::model) fn breaches(
        &self,
        design: &Design<'_>,
        counts: impl Fn(usize) -> bool,
    ) -> Result<Matrix<f64>> {
        /// Dependencies in one pass over the rows.
        const AT_ONCE: usize = 256;
        let is_wanted = |&j: &usize| {
            let mut used = self.basis.iter().zip(self.weights.col(j));
            counts(self.aliased[j]) || used.any(|(&i, &weight)| weight != 0.0 && counts(i))
        };
        let (compact, mut result) = (Compact::of(*design), zeros::<f64>(design.shape().0, 1)?);
        for wanted in Vec::from_iter((0..self.aliased.len()).filter(is_wanted)).chunks(AT_ONCE) {
            let mut null = zeros(design.shape().1, wanted.len())?;
            for (place, &j) in wanted.iter().enumerate() {
                null[(self.aliased[j], place)] = -1.0;
                self.basis
                    .iter()
                    .zip(self.weights.col(j))
                    .for_each(|(&i, &weight)| null[(i, place)] = weight);
            }
            let null = compact.times(null.all())?;
            let (sizes, work) = (null.magnitudes(), 4 * compact.values() * wanted.len());
            map_rows(&compact, result.all_mut(), work, |_, rows, mut out| {
                let [mut missed, mut terms] =
                    [zeros(rows.nrows(), wanted.len())?, zeros(rows.nrows(), wanted.len())?];
                null.add(missed.all_mut(), rows.all());
                sizes.add(terms.all_mut(), rows.abs().all());
                for (place, &j) in wanted.iter().enumerate() {
                    for ((out, missed), terms) in
                        out.col_mut(0).iter_mut().zip(missed.col(place)).zip(terms.col(place))
                    {
                        *out = out.max(f64::from(
                            missed.abs() > self.tolerance[j] + MARGIN * NOISE_FLOOR * terms,
                        ));
                    }
                }
                Ok(())
            })?;
        }
        Ok(result)
    }
}
