//! Corrects the rows of one cluster for their leverage. The cluster's block `H_gg` of the hat matrix
//! is never formed, since its size is the square of the number of rows.
//!
//! Let `U` be the cluster's dummies of crossed effects beside its rows of `Q`. Then `H_gg = U Ω Uᵀ`,
//! where `Ω` is the inverse of the whole sample's Gram matrix, and is the identity for `Q`. For any
//! function, `f(H_gg) U = U f(Ω C)` with `C = Uᵀ U`, and those matrices have the order of the
//! columns. Where leverages are modest, the binomial series of `(1 - λ)^-p` gives `f(Ω C)` in a few
//! products. The other clusters take an eigendecomposition.

use super::effects::LocalEffects;
use crate::error::{Error, Result};
use crate::factor::dense::{cholesky, inner, product, solve_upper};
use crate::factor::householder::upper_part;
use crate::factor::svd::{SingularVectors, Svd, svd};
use crate::kernel::{Tile, subtract_product};
use crate::matrix::{
    Columns, ColumnsMut, Matrix, ViewMut, adjoint_of, copy_into, copy_of, identity, row_blocks,
    tabulate, zeros,
};
use crate::model::spec::ClusterCorrection;
use crate::scalar::norm;

/// The series ends at a term whose norm is this share of the first's. The errors of absorbed effects
/// leave a part of about this size that never decays.
const SERIES_TOLERANCE: f64 = 1e-13;
/// An eigendecomposition costs as much as this many terms of the series, and more if `U` has many
/// more columns than `Q`.
const LEAST_SERIES_TERMS: usize = 24;
/// A direction of leverage 1 involves no coefficient if its part in `Q` is shorter than this.
const NEGLIGIBLE_PART: f64 = 1e-7;
/// The rows are overwritten this many at a time.
const OVERWRITTEN_ROWS: usize = 256;

/// Applies the correction of CR2 or CR3 to one cluster at a time.
pub struct Adjuster {
    pub correction: ClusterCorrection,
    /// An eigenvalue of `H_gg` within this of 1 counts as 1, and its direction is left out.
    pub least_slack: f64,
}

/// What is known of a cluster's leverage, once its rows of `Q` have been adjusted.
pub struct ClusterLeverage {
    /// The matrix `Y` for which the adjusted rows are `U Y`.
    multipliers: Matrix<f64>,
    /// The products `C Y` of the columns of `U` with the adjusted rows.
    pub overlaps: Matrix<f64>,
    /// The Gram matrix of the rows of `Q`, without the directions of leverage 1. Under CR2 it is the
    /// covariance of the cluster's score, for independent errors of variance 1.
    pub variance: Matrix<f64>,
    /// The parts in `Q` of the directions of leverage 1, one after another.
    pub unit_leverage_directions: Vec<f64>,
}

impl Adjuster {
    /// The power `p` in `(I - H_gg)^-p`.
    fn power(&self) -> f64 {
        match self.correction {
            ClusterCorrection::Cr2 => 0.5,
            ClusterCorrection::Cr3 => 1.0,
        }
    }

    /// Multiplies a cluster's `rows` of `Q` by `(I - H_gg)^-p`. The result may be off by nested effects,
    /// to which the residuals are orthogonal.
    pub fn adjust(
        &self,
        mut rows: ViewMut<'_, f64>,
        effects: &LocalEffects,
    ) -> Result<ClusterLeverage> {
        let rank = rows.ncols();
        let levels = effects.count();
        let mut gram = zeros(levels + rank, levels + rank)?;
        copy_into(
            gram.view_mut((levels, levels), (rank, rank)),
            inner(rows.all(), rows.all())?.all(),
        );
        if levels > 0 {
            let totals = effects.totals(rows.all())?;
            copy_into(gram.view_mut((0, 0), (levels, levels)), effects.gram.all());
            copy_into(gram.view_mut((0, levels), (levels, rank)), totals.all());
            copy_into(gram.view_mut((levels, 0), (rank, levels)), adjoint_of(totals.all())?.all());
        }
        let leverage = match self.by_series(&gram, &effects.inverse)? {
            Some(leverage) => leverage,
            None => self.by_eigenvectors(&gram, &effects.inverse)?,
        };
        let negated = -copy_of(leverage.multipliers.rows(levels, rank))?;
        for (_, mut block) in row_blocks(rows.all_mut(), OVERWRITTEN_ROWS) {
            let given = Tile::copy_of(block.all())?;
            block.fill(0.0);
            subtract_product(block, given.view(), negated.all());
        }
        effects.add_product(rows, leverage.multipliers.rows(0, levels));
        Ok(leverage)
    }

    /// Sums the series in `Ω C`, or returns `None` as soon as it is seen to be too slow. `inverse` is
    /// the block of `Ω` for the effects.
    fn by_series(
        &self,
        gram: &Matrix<f64>,
        inverse: &Matrix<f64>,
    ) -> Result<Option<ClusterLeverage>> {
        let levels = inverse.nrows();
        let rank = gram.nrows() - levels;
        let most_terms = LEAST_SERIES_TERMS + 2 * gram.nrows() / rank;
        let mut multipliers = tabulate(gram.nrows(), rank, |i, j| f64::from(i == levels + j))?;
        let mut overlaps = copy_of(gram.columns(levels, rank))?;
        let first_square = multipliers.dot(&overlaps);
        let final_square = SERIES_TOLERANCE * SERIES_TOLERANCE * first_square;
        let mut last_square = first_square;
        let mut image = overlaps.clone();
        let mut coefficient = 1.0;
        for degree in 1..=most_terms {
            let mut term = image;
            if levels > 0 {
                let of_effects = inner(inverse.all(), term.rows(0, levels))?;
                copy_into(term.rows_mut(0, levels), of_effects.all());
            }
            image = inner(gram.all(), term.all())?;
            coefficient *= (self.power() + degree as f64 - 1.0) / degree as f64;
            multipliers.zip_apply(&term, |sum, term| *sum += coefficient * term);
            overlaps.zip_apply(&image, |sum, image| *sum += coefficient * image);
            let square = term.dot(&image).abs();
            if square <= final_square {
                let variance = copy_of(gram.view((levels, levels), (rank, rank)))?;
                let unit_leverage_directions = Vec::new();
                return Ok(Some(ClusterLeverage {
                    multipliers,
                    overlaps,
                    variance,
                    unit_leverage_directions,
                }));
            }
            // As in the power method, the ratio of successive terms can only grow.
            if square * (square / last_square).powi((most_terms - degree) as i32) > final_square {
                break;
            }
            last_square = square;
        }
        Ok(None)
    }

    /// Finds the correction from an eigendecomposition, which serves for any leverages. With
    /// `Ω = Rᵀ R`, the symmetric `R C Rᵀ` has the eigenvalues of `H_gg` that are not zero.
    fn by_eigenvectors(
        &self,
        gram: &Matrix<f64>,
        inverse: &Matrix<f64>,
    ) -> Result<ClusterLeverage> {
        let order = gram.nrows();
        let levels = inverse.nrows();
        let rank = order - levels;
        let mut root = identity::<f64>(order, order)?;
        copy_into(root.view_mut((0, 0), (levels, levels)), inverse.all());
        if !cholesky(root.view_mut((0, 0), (levels, levels)))? {
            let message = "the absorbed effects are too nearly dependent for CR2 or CR3";
            return Err(Error::Numerical(message.into()));
        }
        let root = upper_part(root.all())?;
        let half = adjoint_of(product(root.all(), gram.all())?.all())?;
        let symmetric = product(root.all(), half.all())?;
        let Svd { u: vectors, values, .. } = svd(symmetric.all(), SingularVectors::Left)?;
        let parts = copy_of(vectors.rows(levels, rank))?;
        let is_full = |i: usize| 1.0 - values[i] <= self.least_slack;
        // Returns the columns for `Q` of a function of `symmetric` that is zero at a leverage of 1.
        let applied = |function: &dyn Fn(f64) -> f64| {
            let factor = |i| if is_full(i) { 0.0 } else { function(values[i]) };
            let factors = Vec::from_iter((0..order).map(factor));
            product(vectors.all(), tabulate(order, rank, |i, j| factors[i] * parts[(j, i)])?.all())
        };
        let inflation = |value: f64| (1.0 - value).powf(-self.power());
        let mut overlaps = applied(&|value| value * inflation(value))?;
        solve_upper(root.all(), overlaps.all_mut())?;
        let matters = |&i: &usize| is_full(i) && norm(parts.col(i)) > NEGLIGIBLE_PART;
        let directions = (0..order).filter(matters).flat_map(|i| parts.col(i).iter().copied());
        Ok(ClusterLeverage {
            multipliers: inner(root.all(), applied(&inflation)?.all())?,
            overlaps,
            variance: copy_of(applied(&|value| value)?.rows(levels, rank))?,
            unit_leverage_directions: directions.collect(),
        })
    }
}
