//! The linear dependencies among a fit's columns, kept so that new rows can be checked against
//! them. The mean at a row that breaks a dependency is not estimable.

use crate::design::{Compact, Design, Rows, map_rows};
use crate::error::Result;
use crate::factor::triangle::Triangle;
use crate::matrix::{Columns, ColumnsMut, Matrix, tabulate, zeros};
use crate::rank::noise;
use crate::scalar::NOISE_FLOOR;
use crate::solve::inverse::Inverse;

/// The noise of one row may be this many times that of the typical row.
const ROW_NOISE_FACTOR: f64 = 16.0;

/// The dependencies of a fit: in every row of the data, the columns `aliased` equalled the columns
/// `basis` times the matrix `weights`.
#[derive(Clone, Debug)]
pub struct Aliasing {
    pub basis: Vec<usize>,
    pub aliased: Vec<usize>,
    pub weights: Matrix<f64>,
    /// For each aliased column, the amount by which a row may miss its dependency.
    pub tolerance: Vec<f64>,
    /// The sum of the rows' weights.
    pub total_weight: f64,
}

impl Aliasing {
    /// Reads the dependencies from the factors of `rows` observations whose weights add up to
    /// `weight`. Returns `None` if the inverse names none.
    pub(in crate::model) fn of(
        triangle: &Triangle<f64>,
        inverse: &Inverse<'_, f64>,
        rows: usize,
        weight: f64,
    ) -> Result<Option<Self>> {
        let Some(dependence) =
            inverse.dependencies.as_ref().and_then(|dependencies| dependencies.named.as_ref())
        else {
            return Ok(None);
        };
        let basis = dependence.basis.clone();
        let aliased = dependence.others.clone();
        let weights = tabulate(basis.len(), aliased.len(), |i, j| {
            let from = basis[i];
            let to = aliased[j];
            triangle.coefficient(
                from,
                to,
                dependence.e[(i, j)] * inverse.weights[to] / inverse.weights[from],
            )
        })?;
        let noise =
            |j: usize| noise::share(triangle, j).min(1.0) * triangle.length(j) / weight.sqrt();
        let tolerance = |(j, &column): (usize, &usize)| {
            if noise::share(triangle, column) >= 1.0 {
                // All of a dropped column may lie in one row.
                return ROW_NOISE_FACTOR.max(2.0 * (rows as f64).sqrt()) * noise(column);
            }
            let terms =
                basis.iter().zip(weights.col(j)).map(|(&i, weight)| weight.abs() * noise(i));
            ROW_NOISE_FACTOR * terms.fold(noise(column), f64::hypot)
        };
        let tolerance = aliased.iter().enumerate().map(tolerance).collect();
        Ok(Some(Self { basis, aliased, weights, tolerance, total_weight: weight }))
    }

    /// The listed dependencies as vectors of length `n` that the design takes to zero.
    fn listed_null_vectors(&self, n: usize, listed: &[usize]) -> Result<Matrix<f64>> {
        let mut null = zeros(n, listed.len())?;
        for (place, &j) in listed.iter().enumerate() {
            null[(self.aliased[j], place)] = -1.0;
            for (&i, &weight) in self.basis.iter().zip(self.weights.col(j)) {
                null[(i, place)] = weight;
            }
        }
        Ok(null)
    }

    /// A basis of the null space of a design of `n` columns, with a vector for each dependency.
    pub(in crate::model) fn null_vectors(&self, n: usize) -> Result<Matrix<f64>> {
        self.listed_null_vectors(n, &Vec::from_iter(0..self.aliased.len()))
    }

    /// For each dependency, a bound on the weighted norm of the amounts by which the rows miss it.
    pub(in crate::model) fn residual_bounds(&self) -> Vec<f64> {
        self.tolerance.iter().map(|tolerance| tolerance * self.total_weight.sqrt()).collect()
    }

    /// Makes each dependency hold at the columns' `means`, by the weight of the intercept.
    pub(in crate::model) fn centre_on(&mut self, means: &[f64]) {
        let Some(intercept) = self.basis.iter().position(|&j| j == 0) else { return };
        for (j, &aliased) in self.aliased.iter().enumerate() {
            let weights = self.weights.col_mut(j);
            weights[intercept] = 0.0;
            let terms = self.basis.iter().zip(&*weights).map(|(&i, weight)| weight * means[i]);
            weights[intercept] = means[aliased] - terms.sum::<f64>();
        }
    }

    /// Returns 1 for each row of `design` that breaks a dependency, and 0 for the others. Only the
    /// dependencies that involve a column for which `is_checked` holds are tested.
    pub(in crate::model) fn breaches(
        &self,
        design: &Design<'_>,
        is_checked: impl Fn(usize) -> bool,
    ) -> Result<Matrix<f64>> {
        /// The number of dependencies that are tested in one pass over the rows.
        const DEPENDENCIES_PER_PASS: usize = 256;
        let is_wanted = |&j: &usize| {
            let mut used = self.basis.iter().zip(self.weights.col(j));
            is_checked(self.aliased[j]) || used.any(|(&i, &weight)| weight != 0.0 && is_checked(i))
        };
        let compact = Compact::of(*design);
        let mut result = zeros::<f64>(design.shape().0, 1)?;
        for wanted in
            Vec::from_iter((0..self.aliased.len()).filter(is_wanted)).chunks(DEPENDENCIES_PER_PASS)
        {
            let null = self.listed_null_vectors(design.shape().1, wanted)?;
            let null = compact.times(null.all())?;
            let magnitudes = null.magnitudes();
            let work = 4 * compact.values() * wanted.len();
            map_rows(&compact, result.all_mut(), work, |_, rows, mut out| {
                let mut misfits = zeros(rows.nrows(), wanted.len())?;
                let mut terms = zeros(rows.nrows(), wanted.len())?;
                null.add(misfits.all_mut(), rows.all());
                magnitudes.add(terms.all_mut(), rows.abs().all());
                for (place, &j) in wanted.iter().enumerate() {
                    for ((out, misfit), terms) in
                        out.col_mut(0).iter_mut().zip(misfits.col(place)).zip(terms.col(place))
                    {
                        *out = out.max(f64::from(
                            misfit.abs()
                                > self.tolerance[j] + ROW_NOISE_FACTOR * NOISE_FLOOR * terms,
                        ));
                    }
                }
                Ok(())
            })?;
        }
        Ok(result)
    }
}
