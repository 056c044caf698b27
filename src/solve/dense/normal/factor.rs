//! The Cholesky factor of the normal equations, and how far it can be trusted.
//!
//! The Gram matrix is summed for the columns `[A' | 1]`, where `A'` is `A` shifted and scaled. A fit is
//! then `A' y + t`. With an intercept, the level `t` is one more unknown. Without one it is tied to `y`,
//! as `offsets · y`, where `offsets` are the scaled shifts. Either way the rounding errors of the sums go
//! with the columns' spreads, and not with their means.

use std::ops::Range;

use super::problem::{NormalProblem, TargetFit};
use crate::design::Strided;
use crate::design::shifted::Shifted;
use crate::design::tiny::TINY;
use crate::double::Double;
use crate::error::Result;
use crate::factor::cross_products::{Augmented, CrossProducts};
use crate::factor::dense::{
    cholesky, invert_upper, solve_normal, solve_upper, solve_upper_adjoint, subtract,
};
use crate::factor::estimate::{Extremes, norm_of, rounding_level, scale, scaled_norm};
use crate::factor::svd;
use crate::kernel::{Precision, RUN_ROWS, scale_columns, scale_rows, squared_norm, vectorized};
use crate::matrix::{Columns, ColumnsMut, Matrix, View, ViewMut, copy_of, identity, tabulate};
use crate::rank::noise::ESTIMATE_MARGIN;
use crate::scalar::{NOISE_FLOOR, Scalar, norm};

/// The largest ratio of two weights. Beyond it the rows may need to be kept apart by their size.
const WIDEST_WEIGHTS: f64 = 1e8;
/// The squared norms of scaled columns must be in this range, in which single precision neither
/// overflows nor underflows. The shifts and the scales must be in it too.
const SCALED_RANGE: Range<f64> = 1e-24..1e24;

/// The columns of a problem, with the shifts and the scales that they are read at.
pub struct Scaling<'a> {
    pub problem: NormalProblem<'a>,
    pub a: Shifted<'a>,
    /// Each column's shift, times its scale.
    pub offsets: Vec<f64>,
    /// The ridge of each scaled unknown, for the weights as they are read. The level has none.
    pub l2: Vec<f64>,
}

impl<'a> Scaling<'a> {
    /// Measures the columns on a sample, unless they or the weights are extreme.
    pub fn new(problem: NormalProblem<'a>) -> Result<Option<Self>> {
        let n = problem.a.shape().1;
        if problem.weights.is_some_and(|weights| !(1.0..=WIDEST_WEIGHTS).contains(&weights.spread))
        {
            return Ok(None);
        }
        // With a row for each column, the error of the shifts does the conditioning no harm.
        let a = Shifted::new(problem.a, 0..n, n.max(64), true)?;
        let is_moderate =
            |j: usize| SCALED_RANGE.contains(&a.scales[j]) && a.shifts[j].abs() < SCALED_RANGE.end;
        if !(0..n).all(is_moderate) {
            return Ok(None);
        }
        let offsets = a.shifts.iter().zip(&a.scales).map(|(shift, scale)| shift * scale).collect();
        let exponent = problem.weights.map_or(0, |weights| weights.exponent);
        let mut l2 = vec![0.0; n + usize::from(problem.has_intercept)];
        for ((scaled, given), scale) in l2.iter_mut().zip(problem.l2).zip(&a.scales) {
            *scaled = (given * scale * scale).ldexp(-2 * exponent);
        }
        Ok(Some(Self { problem, a, offsets, l2 }))
    }

    /// The number of unknowns, of which any level is the last.
    pub fn unknowns(&self) -> usize {
        self.l2.len()
    }

    /// The rows of `[A' | 1]` beside the targets `b`.
    pub fn beside<'b>(&'b self, b: &'b Shifted<'b>) -> Augmented<'b> {
        Augmented { a: &self.a, b, weights: self.problem.weights }
    }

    /// The factor that takes a norm of weighted rows, as they are read, to the user's weights.
    pub fn weight_unit(&self) -> f64 {
        1.0.ldexp(self.problem.weights.map_or(0, |weights| weights.exponent))
    }

    /// Takes products with the columns `[A' | 1]` to products with the columns of the unknowns.
    pub fn onto_unknowns(&self, mut products: Matrix<f64>) -> Matrix<f64> {
        if self.problem.has_intercept {
            return products;
        }
        let n = self.offsets.len();
        for column in products.as_mut_slice().chunks_mut(n + 1) {
            let of_ones = column[n];
            column
                .iter_mut()
                .zip(&self.offsets)
                .for_each(|(product, offset)| *product += offset * of_ones);
        }
        products.remove_row(n)
    }

    /// The product of the slopes `y` with the offsets.
    pub fn offset_of(&self, y: &[f64]) -> Double {
        vectorized(
            #[inline(always)]
            || {
                let terms = self.offsets.iter().zip(y);
                let sum = terms.fold(Double::ZERO, |sum, (&offset, &y)| {
                    sum.plus_product(offset.into(), y.into())
                });
                Double::sum_of(sum.hi, sum.lo)
            },
        )
    }

    /// Takes the solutions for the targets `b` to the user's units. `y` has a row for each target and a column
    /// for each unknown, and is destroyed. `x` gets a column for each target, with any intercept first.
    pub fn write_solutions(
        &self,
        mut y: ViewMut<'_, f64>,
        b: &Shifted<'_>,
        mut x: ViewMut<'_, f64>,
        fits: &mut [TargetFit],
    ) {
        let n = self.offsets.len();
        let k = fits.len();
        let has_intercept = self.problem.has_intercept;
        let units = Vec::from_iter(b.scales.iter().map(|scale| scale.recip()));
        // The products of the slopes with the shifts, in double-double.
        let mut high = vec![0.0; k];
        let mut low = vec![0.0; k];
        vectorized(
            #[inline(always)]
            || {
                for j in 0..n {
                    let slopes = y.col_mut(j);
                    slopes
                        .iter_mut()
                        .zip(&units)
                        .for_each(|(slope, unit)| *slope *= self.a.scales[j] * unit);
                    if has_intercept {
                        for ((hi, lo), &slope) in high.iter_mut().zip(&mut low).zip(&*slopes) {
                            let sum = Double { hi: *hi, lo: *lo }
                                .plus_product(self.a.shifts[j].into(), slope.into());
                            (*hi, *lo) = (sum.hi, sum.lo);
                        }
                    }
                }
                if has_intercept {
                    for (target, fit) in fits.iter_mut().enumerate() {
                        let centre =
                            Double::sum_of(b.shifts[target], y[(target, n)] * units[target]);
                        fit.centre = centre.hi;
                        x[(0, target)] = (centre - Double::sum_of(high[target], low[target])).hi;
                    }
                }
            },
        );
        Strided::from(y.columns(0, n)).transposed().read(x.rows_mut(self.unknowns() - n, n));
    }

    /// Whether a sample of the rows is so well conditioned that a Gram matrix in double precision is worth
    /// its cost. With few rows it returns true without a trial, since the sample would cost nearly as
    /// much as the whole.
    pub fn sample_is_regular(&self) -> Result<bool> {
        let m = self.a.rows();
        let runs = (3 * self.unknowns() / 2).div_ceil(RUN_ROWS).max(8);
        if m < 6 * runs * RUN_ROWS {
            return Ok(true);
        }
        let starts = (0..runs).map(|run| (m - RUN_ROWS) / (runs - 1) * run);
        let sample = Vec::from_iter(starts.map(|start| start..start + RUN_ROWS));
        let no_targets = Shifted::new(self.problem.a, 0..0, 0, false)?;
        let products = CrossProducts::of::<f64>(self.beside(&no_targets), &sample)?.products;
        let mut gram = self.gram(products, (runs * RUN_ROWS) as f64 / m as f64);
        // A column that is zero in the sample may not be zero elsewhere, so it must not fail the trial.
        let diagonal = gram.diagonal().map(|square| if square > 0.0 { square } else { 1.0 });
        gram.set_diagonal(&diagonal);
        let is_definite = cholesky(gram.all_mut())?;
        Ok(is_definite && (0..gram.ncols()).all(|j| gram[(j, j)].powi(2) > 1e-10 * diagonal[j]))
    }

    /// The upper triangle of the normal matrix, from that of `[A' | 1]`, with a `share` of the ridge.
    fn gram(&self, products: Matrix<f64>, share: f64) -> Matrix<f64> {
        let n = self.offsets.len();
        let mut gram = products;
        if !self.problem.has_intercept {
            let sums = gram.col(n).to_vec();
            for (j, &offset) in self.offsets.iter().enumerate() {
                let shifted_sum = sums[j] + offset * sums[n];
                for ((entry, sum), other_offset) in
                    gram.col_mut(j)[..=j].iter_mut().zip(&sums).zip(&self.offsets)
                {
                    *entry += sum * offset + other_offset * shifted_sum;
                }
            }
            gram = gram.remove_column(n).remove_row(n);
        }
        for (j, l2) in self.l2.iter().enumerate() {
            gram[(j, j)] += share * l2;
        }
        gram
    }
}

/// The Cholesky factor of the scaled normal equations, with the norms that bound its errors.
pub struct NormalFactor {
    /// The factor `R`, with `Rᵀ R` the normal matrix of the scaled unknowns.
    pub(super) r: Matrix<f64>,
    /// The products of the columns `[A' | 1]` with the ones. The last is the sum of the weights.
    pub(super) sums: Vec<f64>,
    /// The norm of each of the columns `A'`.
    pub(super) spreads: Vec<f64>,
    /// What each unknown is multiplied by in the length of a solution: the norm of its penalised
    /// column, or 0 for the level.
    pub(super) lengths: Vec<f64>,
    /// The norm of `diag(lengths) R⁻¹`, which takes an error of the fit to one of the solution.
    pub(super) inverse_norm: f64,
    /// The norm of `diag(spreads) R⁻¹`, which takes relative errors of a gradient to an error of the fit.
    pub(super) gradient_gain: f64,
    /// A bound on the relative error of `(Rᵀ R)⁻¹`, which is the factor by which refinement gains.
    pub(super) contraction: f64,
    /// The shift and the scale of each column of `A`.
    pub shifts: Vec<f64>,
    scales: Vec<f64>,
    l2: Vec<f64>,
    weight_unit: f64,
}

impl NormalFactor {
    /// Factors the `products` of `[A' | 1]`, which were taken in the precision `R`. It declines unless
    /// the noise rule surely finds the rank full, and no column could be a rounding residue.
    pub(super) fn new<R: Precision>(
        scaling: &Scaling<'_>,
        products: Matrix<f64>,
    ) -> Result<Option<Self>> {
        let n = scaling.offsets.len();
        let sums = products.col(n).to_vec();
        let total_weight = sums[n];
        let spreads = Vec::from_iter((0..n).map(|j| products[(j, j)].sqrt()));
        let norms = Vec::from_iter((0..n).map(|j| {
            let offset = scaling.offsets[j];
            (products[(j, j)] + offset * (2.0 * sums[j] + offset * total_weight)).abs().sqrt()
        }));
        let is_usable = |j: usize| {
            let is_tiny =
                norms[j] > 0.0 && norms[j] < TINY * scaling.a.scales[j] * total_weight.sqrt();
            !is_tiny && (spreads[j] == 0.0 || SCALED_RANGE.contains(&spreads[j].powi(2)))
        };
        if !(0..n).all(is_usable) {
            return Ok(None);
        }
        let summed_norm = largest_unit_column(products.all());
        let mut r = scaling.gram(products, 1.0);
        let mut lengths = Vec::from_iter(r.diagonal().iter().map(|square| square.sqrt()));
        lengths[n..].fill(0.0);
        if !cholesky(r.all_mut())? {
            return Ok(None);
        }
        for j in 0..r.ncols() {
            r.col_mut(j)[j + 1..].fill(0.0);
        }

        let inverse_norm = scaled_inverse_norm(r.all(), &lengths)?;
        let largest_share =
            |sizes: &[f64]| (0..n).map(|j| sizes[j] / lengths[j]).fold(0.0, f64::max);
        // Unless a ridge dwarfs the columns, errors along the ones count too.
        let mut gradient_gain = largest_share(&norms).min(1.0);
        gradient_gain = gradient_gain.max(if scaling.problem.has_intercept {
            inverse_norm * largest_share(&spreads)
        } else {
            scaled_inverse_norm(r.all(), &spreads)?
        });
        // Each sum is off by a few roundings of itself, with either sign. Cholesky's method adds its own.
        let of_sums = 2.0 * R::EPSILON * summed_norm * gradient_gain.max(1.0).powi(2);
        let of_factor = rounding_level(n) / 8.0 * inverse_norm.max(1.0).powi(2);
        let noise = scaling.problem.precision.max(NOISE_FLOOR) * largest_share(&norms);
        let is_surely_full = ESTIMATE_MARGIN * noise * inverse_norm < 1.0;
        if !is_surely_full {
            return Ok(None);
        }
        Ok(Some(Self {
            r,
            sums,
            spreads,
            lengths,
            inverse_norm,
            gradient_gain,
            contraction: of_sums + of_factor,
            shifts: scaling.a.shifts.clone(),
            scales: scaling.a.scales.clone(),
            l2: scaling.l2.clone(),
            weight_unit: scaling.weight_unit(),
        }))
    }

    /// Overwrites each column of `right` with the solution of the normal equations.
    pub(super) fn solve(&self, right: ViewMut<'_, f64>) -> Result<()> {
        solve_normal(self.r.all(), right)
    }

    /// The length of a solution of the scaled unknowns, on columns of unit length.
    pub(super) fn length(&self, y: &[f64]) -> f64 {
        y.iter().zip(&self.lengths).map(|(y, length)| (y * length).powi(2)).sum::<f64>().sqrt()
    }

    pub(super) fn total_weight(&self) -> f64 {
        self.sums[self.spreads.len()]
    }

    /// The mean and the variation of a target that is read with this `shift` and `scale`, from the weighted
    /// `sum` of what is read and its `square`.
    #[inline(always)]
    pub(super) fn measure_target(
        &self,
        shift: f64,
        scale: f64,
        sum: f64,
        square: f64,
    ) -> TargetFit {
        let mean = sum / self.total_weight();
        let variation = (square - mean * sum).max(0.0).sqrt() * self.weight_unit / scale;
        TargetFit { mean: shift + mean / scale, variation, ..TargetFit::default() }
    }

    /// The column that is constant and not zero, and has no ridge, if there is one.
    pub fn constant_column(&self) -> Option<usize> {
        (0..self.spreads.len())
            .find(|&j| self.spreads[j] == 0.0 && self.shifts[j] != 0.0 && self.l2[j] == 0.0)
    }

    /// Whether a model with no intercept and no ridge is surely unable to fit a constant.
    pub fn misses_constant(&self) -> Result<bool> {
        let total_weight = self.total_weight();
        let product = |j: usize, _| self.sums[j] + self.shifts[j] * self.scales[j] * total_weight;
        let mut explained = tabulate(self.spreads.len(), 1, product)?;
        solve_upper_adjoint(self.r.all(), explained.all_mut())?;
        Ok(squared_norm(explained.as_slice()) < (1.0 - 1e-6) * total_weight)
    }

    /// The extreme singular values of the penalised columns at unit length, for a model with no intercept.
    pub fn extremes(&self) -> Result<Extremes> {
        Ok(Extremes {
            largest: scaled_norm(self.r.all(), &self.lengths)?,
            smallest: self.inverse_norm.recip(),
        })
    }

    /// The matrix `F` for which `F Fᵀ` inverts the normal matrix of the shifted columns, in the user's
    /// units and with any intercept first.
    pub fn root(&self) -> Result<Matrix<f64>> {
        let mut root = self.inverse()?;
        let mut factors = vec![self.weight_unit.recip(); root.nrows()];
        factors.iter_mut().zip(&self.scales).for_each(|(factor, scale)| *factor *= scale);
        scale_rows(root.all_mut(), &factors);
        let intercepts = root.nrows() - self.scales.len();
        root.as_mut_slice()
            .chunks_mut(factors.len())
            .for_each(|column| column.rotate_right(intercepts));
        Ok(root)
    }

    /// `R⁻¹`.
    fn inverse(&self) -> Result<Matrix<f64>> {
        let mut inverse = identity(self.r.ncols(), self.r.ncols())?;
        invert_upper(self.r.all(), inverse.all_mut())?;
        Ok(inverse)
    }

    /// The degrees of freedom of the fit, which are the trace of its hat matrix.
    pub fn effective_df(&self) -> Result<f64> {
        let unknowns = self.r.ncols() as f64;
        if self.l2.iter().all(|&l2| l2 == 0.0) {
            return Ok(unknowns);
        }
        let mut inverse = self.inverse()?;
        scale_rows(inverse.all_mut(), &Vec::from_iter(self.l2.iter().map(|l2| l2.sqrt())));
        Ok(unknowns - squared_norm(inverse.as_slice()))
    }

    /// The singular values of the weighted columns in the user's units, for a model with no ridge. If there
    /// is an intercept, the columns are taken about their means.
    pub fn singular_values(&self) -> Result<Vec<f64>> {
        let n = self.scales.len();
        let mut columns = copy_of(self.r.columns(0, n))?;
        if self.r.ncols() > n {
            let means = tabulate(1, n, |_, j| self.sums[j] / self.total_weight())?;
            subtract(columns.all_mut(), self.r.columns(n, 1), means.all())?;
        }
        scale_columns(columns.all_mut(), |j| self.weight_unit / self.scales[j]);
        svd::singular_values(columns.all())
    }

    /// The weighted norm of each column in the user's units: about its mean if there is an intercept,
    /// whose own entry comes first and is 0.
    pub fn column_norms(&self) -> Vec<f64> {
        let n = self.spreads.len();
        let has_intercept = self.r.ncols() > n;
        let scaled_length = |j: usize| {
            if has_intercept {
                (self.spreads[j].powi(2) - self.sums[j].powi(2) / self.total_weight()).sqrt()
            } else {
                norm(self.r.col(j))
            }
        };
        let mut norms = vec![0.0; self.r.ncols() - n];
        norms.extend((0..n).map(|j| scaled_length(j) * self.weight_unit / self.scales[j]));
        norms
    }
}

/// The largest norm of a column of the symmetric matrix whose upper triangle is `gram`, once that is scaled
/// to a unit diagonal.
fn largest_unit_column(gram: View<'_, f64>) -> f64 {
    let reciprocal = |j: usize| if gram[(j, j)] > 0.0 { gram[(j, j)].sqrt().recip() } else { 0.0 };
    let reciprocals = Vec::from_iter((0..gram.ncols()).map(reciprocal));
    let mut squares = vec![1.0; gram.ncols()];
    let mut correlations = vec![0.0; gram.ncols()];
    vectorized(
        #[inline(always)]
        || {
            for j in 0..gram.ncols() {
                let entries = gram.col(j)[..j].iter().zip(&reciprocals);
                for ((square, correlation), (entry, reciprocal)) in
                    squares.iter_mut().zip(&mut correlations).zip(entries)
                {
                    *correlation = entry * reciprocal * reciprocals[j];
                    *square += *correlation * *correlation;
                }
                squares[j] += squared_norm(&correlations[..j]);
            }
        },
    );
    squares.into_iter().fold(0.0, f64::max).sqrt()
}

/// An estimate of the norm of `diag(sizes) r⁻¹`.
fn scaled_inverse_norm(r: View<'_, f64>, sizes: &[f64]) -> Result<f64> {
    let size = |j: usize| sizes.get(j).copied().unwrap_or(0.0);
    let estimate = norm_of(
        r.ncols(),
        |mut vector| solve_upper(r, vector.all_mut()).map(|()| scale(vector, size)),
        |vector| {
            let mut vector = scale(vector, size);
            solve_upper_adjoint(r, vector.all_mut()).map(|()| vector)
        },
    )?;
    // No diagonal entry of the inverse is above its norm, whatever the starting vector missed.
    Ok((0..r.ncols()).map(|j| size(j) / r[(j, j)]).fold(estimate, f64::max))
}
