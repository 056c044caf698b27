//! Which linear functions the data identify: the *estimable* ones, which have the same value at
//! every least-squares solution. Their weights are orthogonal to the null space of the design.
//!
//! A null vector `v` is known only as well as `A v` is zero. If that has the norm `e`, the product
//! of `v` with an estimable function is at most `e` times the function's classical standard error.

use super::functions::images_of;
use crate::error::Result;
use crate::factor::dense::inner;
use crate::interrupt;
use crate::kernel::largest_magnitude;
use crate::matrix::{Columns, ColumnsMut, Matrix, View, copy_of, tabulate, zeros};
use crate::model::Group;
use crate::scalar::{NOISE_FLOOR, norm};

/// A sum that is less than this share of the magnitudes of its terms has cancelled.
const CANCELLED_SHARE: f64 = 1e-10;
/// A sum that is more than this share of the magnitudes of its terms has not cancelled, however large
/// the function's standard error is. That of an intercept beside timestamps would excuse any sum.
const UNCANCELLED_SHARE: f64 = 1e-2;

/// The directions in which a group's coefficients on its domains can move with no change of fit.
pub(super) struct NullSpace {
    vectors: Matrix<f64>,
    /// For each vector, a bound on the norm of the design times that vector.
    noise: Vec<f64>,
    /// The largest magnitude in each vector.
    peaks: Vec<f64>,
    /// Whether the vectors are a basis. A fit that did not keep its dependencies has instead a unit
    /// vector for each column that is in one, so that some estimable functions are not recognised.
    pub is_basis: bool,
}

/// The products of one function with the null vectors, and what they are judged against.
struct Overlaps {
    products: Vec<f64>,
    /// For each product, the size of its terms.
    magnitudes: Vec<f64>,
    /// The largest magnitude among the function's weights.
    peak: f64,
    /// The transpose of the classical root times the function, whose norm is its standard error.
    image: Vec<f64>,
}

impl NullSpace {
    /// Returns the null space of a group, or `None` if its rank is full.
    pub fn of(group: &Group) -> Result<Option<Self>> {
        if group.aliased.is_empty() {
            return Ok(None);
        }
        let n = group.coef.nrows();
        let (mut vectors, mut noise) = match &group.aliasing {
            Some(aliasing) => (aliasing.null_vectors(n)?, aliasing.residual_bounds()),
            None => (zeros(n, 0)?, Vec::new()),
        };
        if noise.len() + group.rank < n {
            // A smooth's penalty hides the columns that fixed effects absorb from the dependencies.
            let unlisted = if group.aliasing.is_some() { &group.constant } else { &group.aliased };
            let is_in_none = |&j: &usize| vectors.row(j).iter().all(|&entry| entry == 0.0);
            let lone = Vec::from_iter(unlisted.iter().copied().filter(is_in_none));
            let listed = noise.len();
            noise.resize(listed + lone.len(), 0.0);
            vectors = tabulate(n, noise.len(), |i, j| match j.checked_sub(listed) {
                Some(j) => f64::from(i == lone[j]),
                None => vectors[(i, j)],
            })?;
        }
        let peaks = (0..noise.len()).map(|j| largest_magnitude(vectors.col(j))).collect();
        Ok(Some(Self { is_basis: noise.len() + group.rank == n, vectors, noise, peaks }))
    }

    fn overlaps(&self, functions: View<'_, f64>, classical: &Matrix<f64>) -> Result<Vec<Overlaps>> {
        let products = inner(self.vectors.all(), functions)?;
        let magnitudes = inner(self.vectors.abs().all(), functions.abs().all())?;
        let images = images_of(functions, classical)?;
        let of_function = |j| Overlaps {
            products: products.col(j).to_vec(),
            magnitudes: magnitudes.col(j).to_vec(),
            peak: largest_magnitude(functions.col(j)),
            image: if images.is_empty() { Vec::new() } else { images.col(j).to_vec() },
        };
        Ok((0..functions.ncols()).map(of_function).collect())
    }

    /// The product with null vector `j`, as a multiple of the most that rounding could make it, for
    /// a function whose classical standard error is `stderr`.
    fn excess(&self, overlaps: &Overlaps, stderr: f64, j: usize) -> f64 {
        if overlaps.products[j] == 0.0 {
            return 0.0;
        }
        let magnitude = overlaps.magnitudes[j];
        // A weight that should be zero may itself be a rounding error, which has nothing to cancel.
        let cap = UNCANCELLED_SHARE * magnitude + NOISE_FLOOR * overlaps.peak * self.peaks[j];
        let rounding = CANCELLED_SHARE * magnitude + cap.min(self.noise[j] * stderr);
        overlaps.products[j].abs() / rounding
    }

    /// The null vector that a function is furthest from being orthogonal to, unless it is estimable.
    fn worst_breach(&self, overlaps: &Overlaps) -> Option<usize> {
        let stderr = norm(&overlaps.image);
        let excesses = (0..self.noise.len()).map(|j| (j, self.excess(overlaps, stderr, j)));
        let breaches = excesses.filter(|&(_, excess)| excess > 1.0);
        breaches.max_by(|(_, a), (_, b)| a.total_cmp(b)).map(|(j, _)| j)
    }

    /// Whether each column of `functions` is estimable.
    pub fn identifies(
        &self,
        functions: View<'_, f64>,
        classical: &Matrix<f64>,
    ) -> Result<Vec<bool>> {
        let overlaps = self.overlaps(functions, classical)?;
        Ok(overlaps.iter().map(|overlaps| self.worst_breach(overlaps).is_none()).collect())
    }

    /// Returns a basis of the estimable combinations of the columns of `functions`, and for each
    /// the position of the last column that it uses.
    ///
    /// This is Gaussian elimination on the products with the null vectors. A function that is not
    /// estimable becomes a pivot, which cancels one of those products in the later functions.
    pub fn estimable_part(
        &self,
        functions: View<'_, f64>,
        classical: &Matrix<f64>,
    ) -> Result<(Matrix<f64>, Vec<usize>)> {
        let subtract = |from: &mut [f64], multiplier: f64, pivot: &[f64]| {
            from.iter_mut().zip(pivot).for_each(|(entry, pivot)| *entry -= multiplier * pivot);
        };
        let mut reduced = copy_of(functions)?;
        let mut pivots = Vec::<(usize, Overlaps, Vec<f64>)>::new();
        let mut kept = Vec::new();
        for (position, mut overlaps) in self.overlaps(functions, classical)?.into_iter().enumerate()
        {
            let weights = reduced.col_mut(position);
            let mut stderr = norm(&overlaps.image);
            for (j, pivot, pivot_weights) in &pivots {
                if self.excess(&overlaps, stderr, *j) > 1.0 {
                    let multiplier = overlaps.products[*j] / pivot.products[*j];
                    subtract(weights, multiplier, pivot_weights);
                    subtract(&mut overlaps.products, multiplier, &pivot.products);
                    subtract(&mut overlaps.image, multiplier, &pivot.image);
                    for (magnitude, added) in overlaps.magnitudes.iter_mut().zip(&pivot.magnitudes)
                    {
                        *magnitude = magnitude.max(multiplier.abs() * added);
                    }
                    stderr = norm(&overlaps.image);
                }
                overlaps.products[*j] = 0.0;
            }
            match self.worst_breach(&overlaps) {
                Some(j) => pivots.push((j, overlaps, weights.to_vec())),
                None => kept.push(position),
            }
            interrupt::poll()?;
        }
        Ok((tabulate(reduced.nrows(), kept.len(), |i, j| reduced[(i, kept[j])])?, kept))
    }
}
