//! What a [graded](crate::factor::Graded) triangle gives an inverse: a pivoted factor, and dependencies
//! whose entries are accurate one by one. An entry of 1e-30 may be all that holds a huge row.

use crate::error::Result;
use crate::factor::Graded;
use crate::factor::dense::{product, solve_upper};
use crate::factor::estimate::rounding_level;
use crate::factor::triangle::Triangle;
use crate::matrix::{Columns, ColumnsMut, Matrix, copy_of, identity, tabulate};
use crate::scalar::{EPS, NOISE_FLOOR, Scalar};
use crate::solve::inverse::minimum_norm::Dependence;

/// Pivots that are not quite the largest let the errors of a row grow about this much.
const GROWTH: f64 = 4.0;

/// A graded triangle on some independent columns, each multiplied by a factor.
pub struct OnBasis<T> {
    /// Upper triangular, with the columns in the order of `basis`.
    pub r: Matrix<T>,
    pub basis: Vec<usize>,
    pub z: Matrix<T>,
    pub by_row: ByRow<T>,
    pub dependence: Dependence<T>,
}

/// What would be lost in the largest rows, if it were worked out from a solution.
pub struct ByRow<T> {
    /// The residual sums of squares on the basis.
    pub rss: Vec<f64>,
    /// For each row of the factor, the terms of `[A | B]` in the stored scale.
    pub terms: Matrix<T>,
    /// The errors of a row, relative to its terms.
    pub rounding: f64,
}

impl<T: Scalar> ByRow<T> {
    /// Zeroes the entries of the factor's inverse `root` that are the rounding of large rows, divided
    /// by a small pivot. They would swamp the variance of a coefficient that the large rows settle.
    pub fn clear_cancelled(&self, root: &mut Matrix<T>) -> Result<()> {
        /// An entry that is this share of the others in its column, times their terms, is never noise.
        const SURE: f64 = 1e-3;
        let (own, terms) = (magnitudes(root)?, self.terms.columns(0, root.nrows()));
        let errors = product(own.all(), product(terms, own.all())?.all())?;
        for k in 0..root.ncols() {
            let in_row = |j: usize| (own[(j, k)] * terms[(k, j)]).norm1();
            let largest = (0..root.nrows()).map(in_row).fold(0.0, f64::max);
            for j in (0..root.nrows()).filter(|&j| in_row(j) < SURE * largest) {
                if own[(j, k)].norm1() <= 4.0 * EPS * errors[(j, k)].norm1() {
                    root[(j, k)] = T::ZERO;
                }
            }
        }
        Ok(())
    }
}

fn magnitudes<T: Scalar>(of: &Matrix<T>) -> Result<Matrix<T>> {
    tabulate(of.nrows(), of.ncols(), |i, j| T::from_real(of[(i, j)].norm1()))
}

impl<T: Scalar> OnBasis<T> {
    /// The first `rank` columns in `order` are the basis, and the others depend on it.
    pub fn new(
        triangle: &Triangle<T>,
        (order, rank): (&[usize], usize),
        factor: impl Fn(usize) -> f64,
    ) -> Result<Self> {
        let (n, (given, others)) = (order.len(), order.split_at(rank));
        let split = triangle.solved_for(given, others)?;
        let Graded { rows, terms, order: pivots, cancelled, .. } =
            split.graded.as_deref().expect("it is graded");
        let block = |from: &Matrix<T>, places: &[usize]| {
            tabulate(rank, places.len(), |i, j| {
                from[(i, places[j])].scale(factor(order[places[j]]))
            })
        };
        let (r, beyond) = (block(rows, pivots)?, Vec::from_iter(rank..n));
        let (mut e, mut inverse) = (block(rows, &beyond)?, identity(rank, rank)?);
        solve_upper(r.all(), e.all_mut())?;
        if rank < n {
            solve_upper(r.all(), inverse.all_mut())?;
        }
        let in_rows =
            product(block(terms, pivots)?.all(), magnitudes(&e)?.all())? + block(terms, &beyond)?;
        let in_entries = product(magnitudes(&inverse)?.all(), in_rows.all())?;

        let (as_given, as_stored) = (positions(pivots), positions(order));
        let place = |j: usize| as_stored.get(j).copied().unwrap_or(j);
        let by_row = ByRow {
            rss: split.rss[others.len()..].to_vec(),
            terms: tabulate(rank, terms.ncols(), |i, j| terms[(i, place(j))])?,
            rounding: cancelled.map_or(GROWTH * rounding_level(n), |_| NOISE_FLOOR),
        };
        let dependence = Dependence {
            basis: given.to_vec(),
            others: others.to_vec(),
            e: e.select_rows(&as_given),
            terms: Some(in_entries.select_rows(&as_given)),
        };
        let basis = pivots.iter().map(|&place| given[place]).collect();
        Ok(Self { r, basis, z: copy_of(rows.view_range(..rank, n..))?, by_row, dependence })
    }
}

/// The inverse of a permutation.
fn positions(order: &[usize]) -> Vec<usize> {
    let mut positions = vec![0; order.len()];
    order.iter().enumerate().for_each(|(place, &j)| positions[j] = place);
    positions
}
