//! The factored rows of a wide linear model, which serve any targets and any uniform ridges.

use super::centring::{Centring, Transposed, UNSCALED_RANGE};
use super::minimum_norm::{self, Accuracy, MinimumNorm};
use super::normal_inverse::NormalInverse;
use crate::design::{Rows, System, map_rows};
use crate::error::{Error, Result};
use crate::factor::bidiagonal::Bidiagonal;
use crate::factor::dense::solve_upper_adjoint;
use crate::factor::svd::singular_values;
use crate::factor::triangle::Triangle;
use crate::kernel::vectorized;
use crate::matrix::{Columns, ColumnsMut, Matrix, adjoint_of, zeros};
use crate::rank::noise::ESTIMATE_MARGIN;
use crate::scalar::{NOISE_FLOOR, largest_part, norm, sum_of_squares};
use crate::solve::penalty::ridge::penalised;
use crate::solve::plan::Wanted;
use crate::solve::reduction::reduce;
use crate::solve::{Method, TOLERANCE};

/// Up to this many targets are always refined, which costs less than the triangle did.
const ALWAYS_REFINED_TARGETS: usize = 4;

/// The factor of `M`.
pub(super) enum Factor {
    Triangle(Triangle<f64>),
    /// The bidiagonal form, in which each further ridge costs almost nothing. Its errors are
    /// `amplification` times those of reflectors.
    Bidiagonal {
        bidiagonal: Bidiagonal,
        amplification: f64,
    },
}

/// The factor of the matrix `M` of a wide model, with the centring that defines `M`.
pub struct RowSpace {
    pub(super) centring: Centring,
    pub(super) factor: Factor,
    /// A singular value of `M` above this level cannot be due to the rounding of the inputs.
    pub(super) noise: f64,
}

/// The weighted mean of each input, and its weighted norm about that mean.
pub struct ColumnMoments {
    /// These are zeros if there is no intercept.
    pub means: Vec<f64>,
    pub spreads: Vec<f64>,
}

impl RowSpace {
    /// Factors the inputs `x`, whose entries have the relative `precision`. It declines inputs that are
    /// not an array, and numbers that need scaling or are not finite.
    pub fn new(
        x: &dyn Rows<f64>,
        precision: f64,
        weights: Vec<f64>,
        has_intercept: bool,
        wanted: Wanted,
    ) -> Result<Option<Self>> {
        let (m, n) = x.shape();
        let Some(centring) = Centring::new(weights, has_intercept) else { return Ok(None) };
        if !x.is_array() {
            return Ok(None);
        }
        let source = Transposed { a: x, centring: &centring };
        let (factor, length);
        if wanted == Wanted::Leverages && 3 * n < 5 * m {
            // A triangle would save the bidiagonalisation of a nearly square matrix less than it costs.
            let whole = source.to_matrix()?;
            length = norm(whole.as_slice());
            if !UNSCALED_RANGE.contains(&length) {
                return Ok(None);
            }
            factor =
                Factor::Bidiagonal { bidiagonal: Bidiagonal::of(whole.all())?, amplification: 1.0 };
        } else {
            let triangle = match reduce(&System::of(&source), Method::Auto, false) {
                Err(Error::NotFinite { .. }) => return Ok(None),
                outcome => outcome?,
            };
            length = norm(triangle.data.as_slice());
            if !triangle.is_unscaled() || !UNSCALED_RANGE.contains(&length) {
                return Ok(None);
            }
            factor = if wanted == Wanted::Leverages {
                let amplification = triangle.amplification;
                Factor::Bidiagonal { bidiagonal: Bidiagonal::of(triangle.r())?, amplification }
            } else {
                Factor::Triangle(triangle)
            };
        }
        // Noise that is independent from entry to entry has about the norm of one row.
        let offset = norm(&centring.roots) * norm(source.first_row()?.as_slice());
        let noise =
            ESTIMATE_MARGIN * precision.max(NOISE_FLOOR) * (offset + length) / (m as f64).sqrt();
        Ok(Some(Self { centring, factor, noise }))
    }

    /// The square root of each row's weight.
    pub fn roots(&self) -> &[f64] {
        &self.centring.roots
    }

    fn triangle(&self) -> Result<&Triangle<f64>> {
        match &self.factor {
            Factor::Triangle(triangle) => Ok(triangle),
            Factor::Bidiagonal { .. } => Err(Error::Invalid("the rows have no triangle".into())),
        }
    }

    /// The inverse for the ridge `l2`, unless noise could account for its smallest singular value.
    fn inverse(&self, l2: f64) -> Result<Option<NormalInverse<'_, f64>>> {
        if l2 >= UNSCALED_RANGE.end {
            return Ok(None);
        }
        let inverse = match &self.factor {
            Factor::Triangle(triangle) => {
                NormalInverse::of_triangle(triangle, l2, &vec![1.0; triangle.unknowns()])?
            }
            Factor::Bidiagonal { bidiagonal, amplification } => {
                NormalInverse::of_bidiagonal(bidiagonal, l2, *amplification)
            }
        };
        Ok(if inverse.extremes.smallest > self.noise { Some(inverse) } else { None })
    }

    /// Whether the rows are surely independent, so that the columns span every target.
    pub fn has_independent_rows(&self) -> Result<bool> {
        Ok(self.inverse(0.0)?.is_some())
    }

    /// The solutions for the inputs `x` that were factored, unless they would be in doubt.
    pub fn solve(
        &self,
        x: &dyn Rows<f64>,
        y: &Matrix<f64>,
        l2: f64,
    ) -> Result<Option<MinimumNorm<f64>>> {
        let Some(inverse) = self.inverse(l2)? else { return Ok(None) };
        if !are_unscaled(y) {
            return Ok(None);
        }
        // The bound on the error is about a hundred times the error itself.
        let tolerance = if y.ncols() > ALWAYS_REFINED_TARGETS { 100.0 * TOLERANCE } else { 0.0 };
        let accuracy = Accuracy { tolerance, goal: TOLERANCE / 8.0, may_refine: true };
        minimum_norm::solve(&Transposed { a: x, centring: &self.centring }, &inverse, y, accuracy)
    }

    /// The degrees of freedom of the ridge `l2`, with the intercept: the trace of the hat matrix.
    pub fn effective_df(&self, l2: f64) -> Result<f64> {
        if l2 == 0.0 {
            return Ok(self.centring.roots.len() as f64);
        }
        let triangle = self.triangle()?;
        let whole = penalised(triangle, &vec![l2; triangle.unknowns()])?;
        let mut orthonormal = adjoint_of(triangle.r())?;
        solve_upper_adjoint(whole.r(), orthonormal.all_mut())?;
        let trace = sum_of_squares(orthonormal.as_slice()).min(triangle.unknowns() as f64);
        Ok(self.centring.intercepts() as f64 + trace)
    }

    /// The singular values of the weighted inputs, about their means if there is an intercept.
    pub fn singular_values(&self, inputs: usize) -> Result<Vec<f64>> {
        let mut values = singular_values(self.triangle()?.r())?;
        values.resize(self.centring.roots.len().min(inputs), 0.0);
        Ok(values)
    }

    /// Measures the columns of the inputs `x`, in one pass.
    pub fn column_moments(&self, x: &dyn Rows<f64>) -> Result<ColumnMoments> {
        let (m, n) = x.shape();
        let weights = &self.centring.weights;
        let total_weight: f64 = weights.iter().sum();
        let mut moments = zeros(n, 2)?;
        let source = Transposed { a: x, centring: &Centring::none(m) };
        map_rows(&source, moments.all_mut(), 4 * m, |_, block, mut out| {
            let mut means = vec![0.0; block.nrows()];
            let squares = out.col_mut(1);
            vectorized(
                #[inline(always)]
                || {
                    if self.centring.intercepts() > 0 {
                        // Summing differences from the first row gives a constant column its exact mean.
                        for (i, weight) in weights.iter().enumerate() {
                            let entries = block.col(i).iter().zip(block.col(0));
                            for (sum, (entry, first)) in means.iter_mut().zip(entries) {
                                *sum += weight * (entry - first);
                            }
                        }
                        for (mean, first) in means.iter_mut().zip(block.col(0)) {
                            *mean = first + *mean / total_weight;
                        }
                    }
                    for (i, weight) in weights.iter().enumerate() {
                        for (sum, (entry, mean)) in
                            squares.iter_mut().zip(block.col(i).iter().zip(&means))
                        {
                            *sum += weight * (entry - mean) * (entry - mean);
                        }
                    }
                },
            );
            out.col_mut(0).copy_from_slice(&means);
            Ok(())
        })?;
        let spreads = moments.col(1).iter().map(|square| square.sqrt()).collect();
        Ok(ColumnMoments { means: moments.col(0).to_vec(), spreads })
    }

    /// Whether independent rows determine some coefficient, though they are too few to determine all.
    /// They do if that column's row of `M` has a leverage of 1, as the dummy of a single row may.
    pub fn identifies_a_column(&self, x: &dyn Rows<f64>, moments: &ColumnMoments) -> Result<bool> {
        let Some(inverse) = self.inverse(0.0)? else { return Ok(true) };
        // A leverage is at most the squared ratio of the row's norm to the smallest singular value.
        let least_spread = inverse.extremes.smallest / 4.0;
        let source = Transposed { a: x, centring: &self.centring };
        let candidates =
            Vec::from_iter((0..x.shape().1).filter(|&j| moments.spreads[j] >= least_spread));
        let mut rows = zeros(candidates.len(), source.shape().1)?;
        for (place, &j) in candidates.iter().enumerate() {
            source.fill(j, rows.rows_mut(place, 1))?;
        }
        let mut orthonormal = adjoint_of(rows.all())?;
        solve_upper_adjoint(self.triangle()?.r(), orthonormal.all_mut())?;
        let slack = 1e3 * inverse.relative_error;
        Ok((0..candidates.len()).any(|j| sum_of_squares(orthonormal.col(j)) > 1.0 - slack))
    }
}

/// Whether each target is zero, or in a range that needs no scaling.
pub(super) fn are_unscaled(y: &Matrix<f64>) -> bool {
    (0..y.ncols()).all(|j| {
        let largest = largest_part(y.col(j));
        y.col(j).iter().all(|entry| entry.is_finite())
            && (largest == 0.0 || UNSCALED_RANGE.contains(&largest))
    })
}
