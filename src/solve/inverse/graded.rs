//! The parts of an inverse that come from a [graded](crate::factor::Graded) triangle: a pivoted
//! factor, and dependencies with small componentwise errors. An entry of 1e-30 may be all that
//! holds a huge row.
//!
//! The *terms* of an entry are the size of the numbers that were summed to make it. Its rounding
//! error is proportional to them.

use crate::error::Result;
use crate::factor::Graded;
use crate::factor::dense::{product, solve_upper};
use crate::factor::estimate::rounding_level;
use crate::factor::triangle::Triangle;
use crate::matrix::{Columns, ColumnsMut, Matrix, copy_of, identity, tabulate};
use crate::scalar::{EPS, NOISE_FLOOR, Scalar};
use crate::solve::inverse::minimum_norm::Dependence;

/// Pivots that are not quite the largest let the errors of a row grow about this much.
const PIVOT_GROWTH: f64 = 4.0;

/// The factor of a graded triangle on a basis of independent columns, each multiplied by a scale
/// factor.
pub struct GradedFactor<T> {
    /// The upper-triangular factor, with its columns in the order of `basis`.
    pub r: Matrix<T>,
    pub basis: Vec<usize>,
    /// The rotated right-hand sides `Qᴴ B`.
    pub z: Matrix<T>,
    pub by_row: ByRow<T>,
    /// The other columns as combinations of the basis.
    pub dependence: Dependence<T>,
}

/// The results of a graded factorisation that the rounding of the largest rows would hide, if they
/// were worked out from a solution.
pub struct ByRow<T> {
    /// The residual sums of squares on the basis.
    pub rss: Vec<f64>,
    /// For each row of the factor, the terms of `[A | B]` in the stored scale.
    pub terms: Matrix<T>,
    /// The rounding errors of a row, relative to its terms.
    pub rounding: f64,
}

impl<T: Scalar> ByRow<T> {
    /// Zeroes the entries of the factor's inverse `root` that are the rounding of large rows,
    /// divided by a small pivot. They would swamp the variance of a coefficient that the large rows
    /// settle.
    pub fn clear_cancelled(&self, root: &mut Matrix<T>) -> Result<()> {
        /// An entry is never noise if its product with its terms is at least this share of the
        /// largest such product in its column.
        const SIGNIFICANT_SHARE: f64 = 1e-3;
        let sizes = magnitudes(root)?;
        let terms = self.terms.columns(0, root.nrows());
        let errors = product(sizes.all(), product(terms, sizes.all())?.all())?;
        for k in 0..root.ncols() {
            let in_row = |j: usize| (sizes[(j, k)] * terms[(k, j)]).norm1();
            let largest = (0..root.nrows()).map(in_row).fold(0.0, f64::max);
            for j in (0..root.nrows()).filter(|&j| in_row(j) < SIGNIFICANT_SHARE * largest) {
                if sizes[(j, k)].norm1() <= 4.0 * EPS * errors[(j, k)].norm1() {
                    root[(j, k)] = T::ZERO;
                }
            }
        }
        Ok(())
    }
}

/// Returns the magnitude of each entry of `matrix`.
fn magnitudes<T: Scalar>(matrix: &Matrix<T>) -> Result<Matrix<T>> {
    tabulate(matrix.nrows(), matrix.ncols(), |i, j| T::from_real(matrix[(i, j)].norm1()))
}

impl<T: Scalar> GradedFactor<T> {
    /// Factors the graded `triangle` with column `j` multiplied by `factor(j)`. The first `rank`
    /// columns in `order` are the basis, and the others depend on it.
    pub fn new(
        triangle: &Triangle<T>,
        order: &[usize],
        rank: usize,
        factor: impl Fn(usize) -> f64,
    ) -> Result<Self> {
        let n = order.len();
        let (given, others) = order.split_at(rank);
        let split = triangle.solved_for(given, others)?;
        let Graded { rows, terms, order: pivots, cancelled, .. } =
            split.graded.as_deref().expect("it is graded");
        let block = |from: &Matrix<T>, places: &[usize]| {
            tabulate(rank, places.len(), |i, j| {
                from[(i, places[j])].scale(factor(order[places[j]]))
            })
        };
        let r = block(rows, pivots)?;
        let dependent_places = Vec::from_iter(rank..n);
        let mut e = block(rows, &dependent_places)?;
        let mut inverse = identity(rank, rank)?;
        solve_upper(r.all(), e.all_mut())?;
        if rank < n {
            solve_upper(r.all(), inverse.all_mut())?;
        }
        // The componentwise errors of `E = R₁₁⁻¹ R₁₂` go with `|R₁₁⁻¹| (T₁₁ |E| + T₁₂)`, for terms
        // `T`.
        let row_terms = product(block(terms, pivots)?.all(), magnitudes(&e)?.all())?
            + block(terms, &dependent_places)?;
        let entry_terms = product(magnitudes(&inverse)?.all(), row_terms.all())?;

        let pivot_positions = positions(pivots);
        let column_positions = positions(order);
        let place = |j: usize| column_positions.get(j).copied().unwrap_or(j);
        let by_row = ByRow {
            rss: split.rss[others.len()..].to_vec(),
            terms: tabulate(rank, terms.ncols(), |i, j| terms[(i, place(j))])?,
            rounding: if cancelled.is_some() {
                NOISE_FLOOR
            } else {
                PIVOT_GROWTH * rounding_level(n)
            },
        };
        let dependence = Dependence {
            basis: given.to_vec(),
            others: others.to_vec(),
            e: e.select_rows(&pivot_positions),
            terms: Some(entry_terms.select_rows(&pivot_positions)),
        };
        let basis = pivots.iter().map(|&place| given[place]).collect();
        Ok(Self { r, basis, z: copy_of(rows.view_range(..rank, n..))?, by_row, dependence })
    }
}

/// Returns the inverse of the permutation `order`.
fn positions(order: &[usize]) -> Vec<usize> {
    let mut positions = vec![0; order.len()];
    order.iter().enumerate().for_each(|(place, &j)| positions[j] = place);
    positions
}
