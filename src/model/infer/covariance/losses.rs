//! The covariances of the losses other than the squared one.
//!
//! Each is `scale² F M Mᵀ Fᵀ`, where `F` is the classical root and `M` is a small matrix in the basis
//! of the design's orthonormal factor. So a fit keeps it as it keeps any other covariance.

use crate::design::{Compact, Design, Rows, System, map_rows};
use crate::error::Result;
use crate::factor::dense::{invert_upper, product};
use crate::factor::svd::{SingularVectors, svd};
use crate::kernel::{Tile, largest_magnitude, scale_columns, subtract_product, vectorized};
use crate::matrix::{
    Columns, ColumnsMut, Matrix, ViewMut, adjoint_of, as_column, as_column_mut, copy_of, identity,
    tabulate, zeroed,
};
use crate::model::data::Data;
use crate::model::estimate::Neighbours;
use crate::scalar::{EPS, Scalar, norm};
use crate::solve::Method;
use crate::solve::reduction::reduce;
use crate::solve::reweighted::distance::UncertainRows;
use crate::solve::reweighted::m_estimate::ResidualMoments;
use crate::solve::reweighted::{rows_in_basis, square_factor, weighted_rows_in_basis};

/// The parts of a covariance that depend on the loss.
pub struct LossCovariance {
    pub scale: f64,
    /// The matrix `M`.
    pub middle: Matrix<f64>,
    /// The directions, as columns in the same basis, whose variance the rows do not show.
    pub unknown: Matrix<f64>,
}

impl LossCovariance {
    /// The classical covariance for errors of this `scale`, on a design of this `rank`.
    pub fn classical(scale: f64, rank: usize) -> Result<Self> {
        Ok(Self { scale, middle: identity(rank, rank)?, unknown: Matrix::zeros(rank, 0) })
    }
}

/// The covariance of an M-estimate from this many `rows`, with Huber's correction for a small sample
/// (Robust Statistics, 1981, section 7.6), as `MASS::rlm` has it. It is NaN if the scale is 0.
pub fn of_m_estimate(moments: ResidualMoments, rows: usize, rank: usize) -> Result<LossCovariance> {
    let ResidualMoments { scale, squared_psi, slope, squared_slope } = moments;
    let n = rows as f64;
    let p = rank as f64;
    let variance_of_slope = (squared_slope - slope * slope) * n / (n - 1.0);
    let correction = 1.0 + p * variance_of_slope / (n * slope * slope);
    let size = scale * (squared_psi * n / (n - p)).sqrt() * correction / slope;
    LossCovariance::classical(if slope > 0.0 { size } else { f64::NAN }, rank)
}

/// Hendricks and Koenker's sandwich for a quantile, which quantreg calls "nid". The density of each
/// row's target at its quantile is the bandwidth over the distance between the two neighbouring
/// fits. It is 0 where they cross, or differ only by rounding. No density is known if fewer rows are
/// expected beyond the quantile than there are coefficients, since the fit is then the edge of the data.
pub fn of_quantile(
    neighbours: &Neighbours,
    design: Design<'_>,
    data: &Data<'_>,
    basis: &Matrix<f64>,
    condition: f64,
) -> Result<LossCovariance> {
    /// A direction has no density if its singular value is below this share of the largest.
    const LEAST_SINGULAR_SHARE: f64 = 1e-9;
    let Neighbours { quantile, bandwidth, .. } = *neighbours;
    let rank = basis.ncols();
    let design = Compact::of(design);
    let mut densities = gaps_between(neighbours, &design)?;
    let widest = largest_magnitude(&densities);
    for density in &mut densities {
        *density = if *density > 0.0 { widest / *density } else { 0.0 };
    }

    // A weight multiplies a row's loss, and so its score. The weights are taken in their scaled
    // units, which the sandwich does not depend on.
    let mut basis = basis.clone();
    let mut scores = identity(rank, rank)?;
    let mut to_given_basis = 1.0;
    if let Some(source) = data.weights()? {
        to_given_basis = 1.0.ldexp(source.exponent);
        basis *= to_given_basis;
        let mut weights = zeroed(densities.len(), 1)?;
        source.fill(0, &mut weights)?;
        for (density, weight) in densities.iter_mut().zip(&mut weights) {
            *density *= *weight;
            *weight *= *weight;
        }
        scores = adjoint_of(weighted_rows_in_basis(&design, &weights, basis.all())?.all())?;
    }

    let rows = square_factor(weighted_rows_in_basis(&design, &densities, basis.all())?)?;
    let decomposition = svd(rows.all(), SingularVectors::Both)?;
    let least = LEAST_SINGULAR_SHARE.max(64.0 * EPS * condition) * decomposition.values[0];
    let rows_beyond = data.rows() as f64 * (quantile.min(1.0 - quantile) + EPS);
    let kept = if rows_beyond < rank as f64 {
        0
    } else {
        decomposition.values.iter().take_while(|&&value| value > least).count()
    };
    let mut half_inverse = copy_of(decomposition.v.columns(0, kept))?;
    scale_columns(half_inverse.all_mut(), |j| decomposition.values[j].recip());
    let inverse = product(half_inverse.all(), adjoint_of(half_inverse.all())?.all())?;
    Ok(LossCovariance {
        scale: (quantile * (1.0 - quantile)).sqrt() / (2.0 * bandwidth) * widest * to_given_basis,
        middle: product(inverse.all(), scores.all())?,
        unknown: copy_of(decomposition.v.columns_range(kept..))?,
    })
}

/// Returns the height of the upper fit above the lower one at each row, or 0 if that is no more than
/// their rounding errors.
fn gaps_between(neighbours: &Neighbours, design: &Compact<'_>) -> Result<Vec<f64>> {
    /// The rounding error of a fitted value, relative to its terms.
    const FIT_ROUNDING: f64 = 64.0 * EPS;
    let Neighbours { below, above, typical_entries, .. } = neighbours;
    let n = below.len();
    let difference = tabulate(n, 1, |j, _| above[j] - below[j])?;
    let sizes = tabulate(n, 1, |j, _| FIT_ROUNDING * above[j].abs().max(below[j].abs()))?;
    // A fit is fixed by a few rows, and carries their rounding errors to all the others.
    let carried = norm(&Vec::from_iter(sizes.iter().zip(typical_entries).map(|(a, b)| a * b)));
    let difference = design.times(difference.all())?;
    let sizes = design.times(sizes.all())?.magnitudes();
    let mut gaps = zeroed(design.shape().0, 1)?;
    map_rows(design, as_column_mut(&mut gaps), 4 * n, |_, mut rows, mut gaps| {
        difference.add(gaps.all_mut(), rows.all());
        for j in 0..rows.ncols() {
            rows.col_mut(j).iter_mut().for_each(|entry| *entry = entry.abs());
        }
        let mut rounding = vec![carried; rows.nrows()];
        sizes.add(as_column_mut(&mut rounding), rows.all());
        for (gap, rounding) in gaps.col_mut(0).iter_mut().zip(rounding) {
            *gap = if *gap > rounding { *gap } else { 0.0 };
        }
        Ok(())
    })?;
    Ok(gaps)
}

/// The covariance of the nearest plane `coef`, from the known errors alone. It is that of least
/// squares on the nearest points of the plane (York and others, Am. J. Phys. 72, 2004).
pub fn of_nearest_plane(
    rows: UncertainRows<'_>,
    coef: &[f64],
    basis: &Matrix<f64>,
) -> Result<LossCovariance> {
    let points = NearestPoints { rows, coef };
    let triangle = reduce(&System::of(&points), Method::Auto, true)?;
    let factor = square_factor(rows_in_basis(&triangle, basis.all())?)?;
    let mut covariance = LossCovariance::classical(1.0, basis.ncols())?;
    invert_upper(factor.all(), covariance.middle.all_mut())?;
    Ok(covariance)
}

/// The design at the points of a plane that are nearest to the rows, each row over the standard
/// deviation of its residual.
struct NearestPoints<'a> {
    rows: UncertainRows<'a>,
    coef: &'a [f64],
}

impl Rows<f64> for NearestPoints<'_> {
    fn shape(&self) -> (usize, usize) {
        self.rows.design.shape()
    }

    fn fill(&self, start: usize, mut out: ViewMut<'_, f64>) -> Result<()> {
        let UncertainRows { design, y, weights, deviations } = self.rows;
        let first = design.layout.intercepts;
        let slopes = &self.coef[first..];
        let height = out.nrows();
        let [mut residuals, mut of_targets, mut roots] = [(); 3].map(|()| vec![0.0; height]);
        let mut tile = Tile::new(height, slopes.len())?;
        design.fill(start, out.all_mut())?;
        deviations.fill(start, tile.view_mut())?;
        y.fill(start, as_column_mut(&mut residuals))?;
        weights.fill(start, as_column_mut(&mut of_targets))?;
        subtract_product(as_column_mut(&mut residuals), out.all(), as_column(self.coef));
        let deviations = tile.view();
        vectorized(
            #[inline(always)]
            || {
                UncertainRows::write_variances(slopes, 1.0, &deviations, &of_targets, &mut roots);
                for (root, residual) in roots.iter_mut().zip(&mut residuals) {
                    *root = root.sqrt().recip();
                    *residual *= *root;
                }
                (0..first).for_each(|j| out.col_mut(j).copy_from_slice(&roots));
                for (j, slope) in slopes.iter().enumerate() {
                    let entries = out.col_mut(first + j).iter_mut().zip(deviations.col(j));
                    for ((entry, deviation), (root, residual)) in
                        entries.zip(roots.iter().zip(&residuals))
                    {
                        *entry =
                            (*entry + residual * (root * slope * deviation) * deviation) * root;
                    }
                }
            },
        );
        Ok(())
    }
}
