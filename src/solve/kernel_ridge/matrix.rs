//! Kernel functions, and the evaluation of a kernel matrix one small block at a time.

use crate::design::{Rows, Strided};
use crate::error::{Error, Result};
use crate::kernel::{PAIRWISE_POINTS, Summand, exponentiate, largest_magnitude, pairwise};
use crate::matrix::{Columns, ColumnsMut, Matrix, View, zeros};
use crate::scalar::norm;

/// scikit-learn's kernels, as functions of two points `x` and `y`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kernel {
    /// The linear kernel is `xᵀy`.
    Linear,
    /// The polynomial kernel is `(gamma xᵀy + coef0)^degree`.
    Polynomial { gamma: f64, degree: f64, coef0: f64 },
    /// The Gaussian, or radial basis function, kernel is `exp(-gamma ‖x - y‖₂²)`.
    Rbf { gamma: f64 },
    /// The Laplacian kernel is `exp(-gamma ‖x - y‖₁)`.
    Laplacian { gamma: f64 },
    /// The sigmoid kernel is `tanh(gamma xᵀy + coef0)`.
    Sigmoid { gamma: f64, coef0: f64 },
    /// The cosine kernel is `xᵀy / (‖x‖ ‖y‖)`, or zero if either point is zero.
    Cosine,
    /// Each row of the input already holds its kernel with every training point.
    Precomputed,
}

impl Kernel {
    /// Returns the function of two coordinates that this kernel sums over the features.
    fn summand(self) -> Summand {
        match self {
            Self::Rbf { .. } => Summand::SquaredDifference,
            Self::Laplacian { .. } => Summand::AbsoluteDifference,
            _ => Summand::Product,
        }
    }

    /// Turns sums of [`Kernel::summand`] into values of the kernel.
    fn finish(self, sums: &mut [f64]) {
        match self {
            Self::Linear | Self::Cosine | Self::Precomputed => {}
            Self::Rbf { gamma } | Self::Laplacian { gamma } => exponentiate(sums, -gamma),
            Self::Sigmoid { gamma, coef0 } => {
                sums.iter_mut().for_each(|sum| *sum = (gamma * *sum + coef0).tanh());
            }
            Self::Polynomial { gamma, degree, coef0 } => {
                // The error of repeated squaring grows with the degree, so it is for small ones.
                let integer_degree =
                    Some(degree as i8).filter(|&integer| f64::from(integer) == degree);
                for sum in sums {
                    let base = gamma * *sum + coef0;
                    *sum = match integer_degree {
                        Some(integer) => base.powi(integer.into()),
                        None => base.powf(degree),
                    };
                }
            }
        }
    }

    /// Returns the transpose of `points`, which is the layout that [`TrainingPoints::block`] takes.
    /// For the cosine kernel, each point is scaled to unit length.
    pub(super) fn points_as_columns(self, points: Strided<'_>) -> Result<Matrix<f64>> {
        let mut columns: Matrix<f64> = points.transposed().to_matrix()?;
        if self == Self::Cosine {
            for j in 0..columns.ncols() {
                let length = norm(columns.col(j));
                if length > 0.0 {
                    columns.col_mut(j).iter_mut().for_each(|entry| *entry /= length);
                }
            }
        }
        Ok(columns)
    }
}

/// The training points, packed in strips of [`PAIRWISE_POINTS`] points that lie side by side. Zeros pad the
/// last strip. A precomputed kernel stores no points.
pub struct TrainingPoints {
    kernel: Kernel,
    strips: Matrix<f64>,
    count: usize,
    features: usize,
}

impl TrainingPoints {
    pub fn new(kernel: Kernel, points: Strided<'_>) -> Result<Self> {
        let (count, features) = points.shape();
        let stored = if kernel == Kernel::Precomputed { 0 } else { count };
        let mut strips =
            zeros(PAIRWISE_POINTS, stored.div_ceil(PAIRWISE_POINTS).saturating_mul(features))?;
        for first in (0..stored).step_by(PAIRWISE_POINTS) {
            let height = PAIRWISE_POINTS.min(count - first);
            let columns = kernel.points_as_columns(points.part((first, 0), (height, features)))?;
            let corner = (0, first / PAIRWISE_POINTS * features);
            strips.view_mut(corner, (height, features)).tr_copy_from(&columns);
        }
        Ok(Self { kernel, strips, count, features })
    }

    /// Returns a block of the kernel matrix, with a row for each training point in the strip that
    /// starts at `first`, and a column for each column of `points`. The block is built in
    /// `scratch`, which has [`PAIRWISE_POINTS`] rows and a column for each point.
    pub fn block<'a>(
        &self,
        first: usize,
        points: &'a Matrix<f64>,
        scratch: &'a mut Matrix<f64>,
    ) -> Result<View<'a, f64>> {
        let height = PAIRWISE_POINTS.min(self.count - first);
        if self.kernel == Kernel::Precomputed {
            return Ok(points.rows(first, height));
        }
        let strip = self.strips.columns(first / PAIRWISE_POINTS * self.features, self.features);
        pairwise(self.kernel.summand(), scratch.all_mut(), strip, points.all());
        self.kernel.finish(scratch.as_mut_slice());
        if height < PAIRWISE_POINTS {
            scratch.rows_range_mut(height..).fill(0.0);
        }
        if !largest_magnitude(scratch.as_slice()).is_finite() {
            return Err(Error::Invalid(
                "the kernel has NaN or inf; check gamma, degree and coef0, or scale the data"
                    .into(),
            ));
        }
        Ok(scratch.rows(0, height))
    }
}
