//! The inverse of a triangle at a rank that need not be full, from a pivoted QR or a truncated SVD.

use super::dependencies::Dependencies;
use super::graded::GradedFactor;
use super::minimum_norm::Dependence;
use super::pivoted::Pivoted;
use super::{Form, Inverse};
use crate::error::Result;
use crate::factor::estimate::{Extremes, rounding_level};
use crate::factor::pivoted::triangularize_pivoted;
use crate::factor::svd::{SingularVectors, singular_values, svd};
use crate::factor::triangle::Triangle;
use crate::kernel::{scale_columns, scale_rows};
use crate::matrix::{Columns, ColumnsMut, Matrix, adjoint_of, copy_of};
use crate::rank::verdict::NumericalRank;
use crate::scalar::{EPS, NOISE_FLOOR, Scalar, norm};
use crate::solve::plan::{self, Inversion};
use crate::solve::{Truncation, dispatch};

impl<'a, T: Scalar> Inverse<'a, T> {
    /// Inverts the triangle at the verdict's rank. Also returns solutions, which do not yet have
    /// the minimum norm. `equilibrated` is the triangle with its rows equilibrated, if the verdict
    /// is on that.
    pub fn truncated(
        triangle: &Triangle<T>,
        equilibrated: Option<&Triangle<T>>,
        verdict: &NumericalRank,
        how: Truncation,
    ) -> Result<(Self, Matrix<T>)> {
        let inversions = plan::inversions(verdict, how.by_svd, triangle.graded.is_some());
        dispatch::follow(inversions, |inversion| {
            let pivoted = match inversion {
                Inversion::Basis => {
                    return Self::on_basis(triangle, equilibrated, verdict, how).map(Some);
                }
                Inversion::Svd => return Self::of_factor(triangle, verdict, None, how).map(Some),
                Inversion::SetAside => Pivoted::by_setting_aside(triangle, verdict)?,
                Inversion::Pivoted => Pivoted::by_column_pivoting(triangle, verdict, how)?,
            };
            if pivoted.is_none() {
                return Ok(None);
            }
            Self::of_factor(triangle, verdict, pivoted, how).map(Some)
        })
    }

    /// Returns the inverse at the verdict's rank and the first solutions, from a `pivoted` factor
    /// that reveals that rank, or else from the SVD.
    fn of_factor(
        triangle: &Triangle<T>,
        verdict: &NumericalRank,
        pivoted: Option<Pivoted<T>>,
        how: Truncation,
    ) -> Result<(Self, Matrix<T>)> {
        let n = triangle.unknowns();
        let mut rank = verdict.invertible();
        let rounding = rounding_level(n) * verdict.value(0);
        // The dependencies come from `row_space`, a pivoted factor whose leading rows span those of
        // `A`.
        let (form, rotated_targets, row_space) = match pivoted {
            Some(pivoted) => {
                let r = copy_of(pivoted.matrix.view((0, 0), (rank, rank)))?;
                let z = copy_of(pivoted.matrix.view_range(..rank, n..))?;
                (Form::Pivoted { r, basis: pivoted.order[..rank].to_vec() }, z, pivoted)
            }
            None => {
                let parts =
                    svd(verdict.scaled(triangle, n)?.all(), SingularVectors::Right(triangle.z()))?;
                rank = parts.values[..rank].iter().take_while(|value| value.is_normal()).count();
                let mut rows = adjoint_of(parts.v.columns(0, rank))?;
                // Rows far below rounding level would underflow in the QR; any scale spans the
                // same.
                let sizes: Vec<f64> =
                    parts.values[..rank].iter().map(|value| value.max(EPS * rounding)).collect();
                scale_rows(rows.all_mut(), &sizes);
                let order = if rank < n {
                    triangularize_pivoted(rows.all_mut(), 0, n, rank)?
                } else {
                    Vec::new()
                };
                let mut f = copy_of(parts.v.columns(0, rank))?;
                scale_columns(f.all_mut(), |j| parts.values[j].recip());
                (
                    Form::Spectral(f),
                    copy_of(parts.u.rows(0, rank))?,
                    Pivoted { matrix: rows, order },
                )
            }
        };

        let dropped = verdict.value(rank);
        let mut dependencies = None;
        if rank < n {
            let noise = if verdict.is_default { rounding.max(dropped) } else { rounding };
            let rows = row_space.matrix.view((0, 0), (rank, n));
            let dependence = Dependence::new(rows, &row_space.order)?;
            dependencies = Some(Dependencies::new(dependence, rows, verdict, noise, how)?);
        }
        let kept = &verdict.values[..rank];
        let inverse =
            Self { dependencies, ..Self::of_verdict(form, triangle, verdict, kept, dropped) };
        let y = inverse.expand(rotated_targets)?;
        Ok((inverse, y))
    }

    /// Returns the inverse and the first solutions on a basis of the columns. The basis is chosen
    /// by column pivoting with each column divided by its noise, so that the least noisy columns
    /// come first.
    fn on_basis(
        triangle: &Triangle<T>,
        equilibrated: Option<&Triangle<T>>,
        verdict: &NumericalRank,
        how: Truncation,
    ) -> Result<(Self, Matrix<T>)> {
        let judged = equilibrated.unwrap_or(triangle);
        let n = triangle.unknowns();
        let rank = verdict.rank;
        let noise =
            |j: usize| verdict.noise.get(j).map_or(1.0, |noise| noise.min(1.0) / NOISE_FLOOR);
        let mut matrix = verdict.scaled(judged, judged.data.ncols())?;
        scale_columns(matrix.columns_mut(0, n), |j| noise(j).recip());
        let fixed = if rank == n { n } else { how.uncounted.min(rank) };
        let order = triangularize_pivoted(matrix.all_mut(), fixed, n, rank)?;
        scale_columns(matrix.columns_mut(0, n), |j| noise(order[j]));

        let rows = matrix.view((0, 0), (rank, n));
        let basis = order[..rank].to_vec();
        let kept = singular_values(rows)?;
        let dropped = (rank..n).map(|j| norm(&matrix.col(j)[rank..])).fold(0.0, f64::max);
        let (form, rotated_targets, by_row, dependence) = if triangle.graded.is_some() {
            let GradedFactor { r, basis, z, by_row, dependence } =
                GradedFactor::new(triangle, &order, rank, |j| verdict.factor(triangle, j))?;
            (Form::Pivoted { r, basis }, z, Some(by_row), dependence)
        } else {
            let r = copy_of(rows.columns(0, rank))?;
            let z = copy_of(matrix.view_range(..rank, n..))?;
            (Form::Pivoted { r, basis }, z, None, Dependence::new(rows, &order)?)
        };
        let mut dependencies = None;
        if rank < n {
            let level = if by_row.is_some() { NOISE_FLOOR } else { rounding_level(n) };
            let rounding = level * kept.first().unwrap_or(&0.0);
            dependencies = Some(Dependencies::new(dependence, rows, verdict, rounding, how)?);
        }
        let dropped = dropped.min(kept.last().unwrap_or(&0.0) / 2.0);
        let inverse = Self {
            dependencies,
            equilibrated: equilibrated.is_some(),
            by_row,
            ..Self::of_verdict(form, triangle, verdict, &kept, dropped)
        };
        let y = inverse.expand(rotated_targets)?;
        Ok((inverse, y))
    }

    /// Returns an inverse in the verdict's units, without dependencies. `kept` are the singular
    /// values within the rank, and `dropped` is the largest beyond it.
    fn of_verdict(
        form: Form<'a, T>,
        triangle: &Triangle<T>,
        verdict: &NumericalRank,
        kept: &[f64],
        dropped: f64,
    ) -> Self {
        let weight = |factor: f64| if factor > 0.0 { factor.recip() } else { 0.0 };
        let weights =
            (0..triangle.unknowns()).map(|j| weight(verdict.factor(triangle, j))).collect();
        let largest = kept.first().copied().unwrap_or(dropped);
        let smallest = kept.last().copied().unwrap_or(0.0);
        Self {
            rank: kept.len(),
            gap: smallest - dropped,
            ..Self::full(form, weights, Extremes { largest, smallest }, triangle.amplification)
        }
    }
}
