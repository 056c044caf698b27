//! The equations of a regression M-estimate, with the scale renewed at every step.
//!
//! Each row is multiplied by the square root of its weight. With residuals `r`, the scale is
//! `s = median(|r|) / 0.6745`, and the estimate solves `s Aᵀ ψ(r / s) = Λ x`, where `Λ` is the
//! ridge. These are the equations of R's `MASS::rlm`.
//!
//! A correction reads the rows once. The new scale is not known until that pass has ended, so the
//! pass sums the equations at the last scale, together with their derivative by the scale.

use super::median::median_magnitude;
use super::{
    Ending, MOST_CORRECTIONS, Reweighted, ReweightedStep, TILES_PER_PART, minus_product,
    read_column, settle, square_factor, weighted_rows_in_basis,
};
use crate::design::{Change, Compact, Rows, Split};
use crate::error::{Error, Result};
use crate::factor::dense::{inner, solve_normal};
use crate::kernel::{Tile, scale_rows, scaled_sum, squared_norm, vectorized};
use crate::matrix::{
    Columns, ColumnsMut, Matrix, ViewMut, as_column, as_column_mut, reserved, split_columns,
    tabulate, zeroed, zeros,
};
use crate::parallel;
use crate::scalar::{EPS, norm};
use crate::solve::Robust;
use crate::solve::plan::{self, Metric};

/// The median of the absolute value of a standard normal variable, as `rlm` rounds it.
const NORMAL_MEDIAN_MAGNITUDE: f64 = 0.6745;
/// The rounding error of a residual, relative to the terms of its fitted value.
const RESIDUAL_ROUNDING: f64 = 4.0 * EPS;
/// A correction is negligible if it moves the typical fitted value by this share of the scale.
const NEGLIGIBLE_SHARE: f64 = 256.0 * EPS;
/// The bisquare has several minima, so its steps are extrapolated only once they move the typical
/// fitted value by less than this share of the scale.
const NEAR_SHARE: f64 = 0.01;
/// If the scale has changed by more than this share, the equations are summed again.
const LARGEST_CHANGE_OF_SCALE: f64 = 0.05;
/// The corrections that the [unweighted metric](Metric::Unweighted) is given to settle in.
const MOST_UNWEIGHTED_CORRECTIONS: usize = 30;
/// A step in the unweighted metric is divided by the mean of `ψ'`, but never by less than this. The step
/// is then under twice the plain one, and so cannot raise the loss.
const LEAST_MEAN_SLOPE: f64 = 0.55;

/// The rows of one target, and what least squares has shown of them.
pub struct RobustRows<'a> {
    pub design: Compact<'a>,
    pub y: &'a dyn Rows<f64>,
    /// The square root of each row's weight.
    pub roots: Option<&'a [f64]>,
    /// The basis of the steps, which counts the ridge among the rows.
    pub basis: &'a Matrix<f64>,
    /// The norm of each weighted column.
    pub lengths: &'a [f64],
    /// The condition number of the columns, each scaled to unit length.
    pub condition: f64,
    pub ridge: Option<&'a Ridge>,
}

/// A ridge, as rows whose targets are zero.
pub struct Ridge {
    /// The change from the coefficients of the design to those that are penalised.
    to_plain: Change,
    /// The square root of each of those coefficients' penalty.
    roots: Vec<f64>,
    /// The rows in the basis of the steps.
    rows: Matrix<f64>,
}

impl Ridge {
    pub fn new(l2: &[f64], to_plain: Change, basis: &Matrix<f64>) -> Result<Self> {
        let roots = Vec::from_iter(l2.iter().map(|weight| weight.sqrt()));
        let mut rows = to_plain.apply(basis.all(), None)?;
        scale_rows(rows.all_mut(), &roots);
        Ok(Self { to_plain, roots, rows })
    }

    /// Returns half the gradient of the penalty at `coef`, in the basis of the steps.
    fn gradient(&self, coef: &[f64]) -> Result<Matrix<f64>> {
        let mut values = self.to_plain.apply(as_column(coef), None)?;
        scale_rows(values.all_mut(), &self.roots);
        inner(self.rows.all(), values.all())
    }
}

/// The sums over the rows that give the equations near one scale, for `u = r / s`.
#[derive(Clone)]
struct EquationSums {
    /// The products of the columns with `ψ(u)`, and then with `ψ(u) - u ψ'(u)`, which is the
    /// derivative of `s ψ(r / s)` by `s`.
    products: Matrix<f64>,
    /// The sum of `ψ'(u)`.
    slope: f64,
}

/// The scale of an M-estimate, and the means over its rows that its covariance needs.
#[derive(Clone, Copy, Debug, Default)]
pub struct ResidualMoments {
    pub scale: f64,
    /// The mean of `ψ(u)²`.
    pub squared_psi: f64,
    /// The mean of `ψ'(u)`.
    pub slope: f64,
    /// The mean of `ψ'(u)²`.
    pub squared_slope: f64,
}

/// The search for the M-estimate of one target.
pub struct MEstimate<'a> {
    rows: RobustRows<'a>,
    loss: Robust,
    metric: Metric,
    /// The weighted residuals at the last point.
    residuals: Vec<f64>,
    /// The scale at the last point, or 0 before the first.
    scale: f64,
    /// A scale up to this size counts as zero, whatever the coefficients are.
    pub least_scale: f64,
    /// The number of corrections so far.
    pub corrections: usize,
}

impl<'a> MEstimate<'a> {
    pub fn new(rows: RobustRows<'a>) -> Result<Self> {
        Ok(Self {
            residuals: zeroed(rows.y.shape().0, 1)?,
            rows,
            loss: Robust::HUBER,
            metric: Metric::Reweighted,
            scale: 0.0,
            least_scale: 0.0,
            corrections: 0,
        })
    }

    /// Moves `coef` to the estimate under `loss`. The outcome is degenerate if the scale falls to 0.
    pub fn solve(&mut self, loss: Robust, coef: &mut Vec<f64>) -> Result<Ending> {
        self.loss = loss;
        let mut outcome = Ending::Unsettled;
        for metric in plan::metrics(self.residuals.len(), coef.len()) {
            self.metric = metric;
            let most = match metric {
                Metric::Unweighted => MOST_UNWEIGHTED_CORRECTIONS,
                Metric::Reweighted => MOST_CORRECTIONS,
            };
            outcome = settle(self, coef, most)?;
            if outcome != Ending::Unsettled {
                break;
            }
        }
        Ok(outcome)
    }

    /// Returns the scale at `coef`, which is 0 if it is within rounding of that.
    pub fn scale_at(&mut self, coef: &[f64]) -> Result<f64> {
        self.read_rows(coef, None)?;
        self.renew_scale(coef)?;
        Ok(self.scale)
    }

    /// The norm of the residuals at the last point, in units of their scale.
    pub fn standardized_norm(&self) -> f64 {
        norm(&self.residuals) / self.scale
    }

    /// Measures the residuals at the last point.
    pub fn moments(&self) -> Result<ResidualMoments> {
        let Self { loss, scale, ref residuals, .. } = *self;
        if scale == 0.0 {
            return Ok(ResidualMoments::default());
        }
        let split = Split::of::<f64>(residuals.len(), 1, 3);
        let leaf = |rows| {
            let mut tile = Tile::new(split.tile_rows, 3)?;
            let mut sums = [0.0; 3];
            for (start, height) in split.tiles(rows) {
                let mut terms = tile.top_mut(height);
                write_terms(loss, &residuals[start..][..height], scale, &mut terms);
                sums[0] += squared_norm(terms.col(PSI));
                sums[1] += scaled_sum(terms.col(SLOPE), 1.0);
                sums[2] += squared_norm(terms.col(SLOPE));
            }
            Ok(sums)
        };
        let add = |a: [f64; 3], b: [f64; 3]| Ok(std::array::from_fn(|i| a[i] + b[i]));
        let [squared_psi, slope, squared_slope] =
            split.reduce(split.reading_work(), leaf, add)?.map(|sum| sum / residuals.len() as f64);
        Ok(ResidualMoments { scale, squared_psi, slope, squared_slope })
    }

    /// The norm of the terms of the fitted values, to which their rounding errors are proportional.
    fn terms(&self, coef: &[f64]) -> f64 {
        norm(&Vec::from_iter(coef.iter().zip(self.rows.lengths).map(|(x, length)| x * length)))
    }

    /// Sets the scale to that of the residuals, which must be those of `coef`.
    fn renew_scale(&mut self, coef: &[f64]) -> Result<()> {
        let scale = median_magnitude(&self.residuals)? / NORMAL_MEDIAN_MAGNITUDE;
        if !scale.is_finite() {
            return Err(overflow());
        }
        let rounding = RESIDUAL_ROUNDING * self.terms(coef) / (self.residuals.len() as f64).sqrt();
        self.scale = if scale > rounding.max(self.least_scale) { scale } else { 0.0 };
        Ok(())
    }

    /// Finds the residuals of `coef` and, if a `scale` is given, sums the equations at that scale.
    fn read_rows(&mut self, coef: &[f64], scale: Option<f64>) -> Result<EquationSums> {
        let RobustRows { ref design, y, roots, .. } = self.rows;
        let loss = self.loss;
        let (m, width) = design.shape();
        let negated = Vec::from_iter(coef.iter().map(|x| -x));
        let negated = design.times(as_column(&negated))?;
        let split = Split::of::<f64>(m, 1, width + 1);
        let task_rows = TILES_PER_PART * split.tile_rows;
        let empty = EquationSums { products: zeros(coef.len(), 2)?, slope: 0.0 };
        let mut parts = vec![empty; m.div_ceil(task_rows)];
        let tasks = self.residuals.chunks_mut(task_rows).zip(&mut parts).enumerate();
        parallel::for_each(tasks, 2.0 * split.reading_work(), |(task, (residuals, part))| {
            let mut tile = Tile::new(split.tile_rows, width)?;
            let mut scratch = Tile::new(split.tile_rows, 3)?;
            let mut products = design.inner_products(2)?;
            for (index, residuals) in residuals.chunks_mut(split.tile_rows).enumerate() {
                let start = task * task_rows + index * split.tile_rows;
                let height = residuals.len();
                let roots = roots.map(|roots| &roots[start..][..height]);
                let mut rows = tile.top_mut(height);
                design.fill(start, rows.all_mut())?;
                read_column(y, start, residuals)?;
                negated.add(as_column_mut(residuals), rows.all());
                if let Some(roots) = roots {
                    scale_rows(as_column_mut(residuals), roots);
                }
                let Some(scale) = scale else { continue };
                let mut terms = scratch.top_mut(height);
                write_terms(loss, residuals, scale, &mut terms);
                part.slope += scaled_sum(terms.col(SLOPE), 1.0);
                if let Some(roots) = roots {
                    scale_rows(terms.columns_mut(0, 2), roots);
                }
                products.add(rows.all(), terms.columns(0, 2));
            }
            products.add_to(part.products.all_mut());
            Ok(())
        })?;
        let add = |a: EquationSums, b: EquationSums| EquationSums {
            products: a.products + b.products,
            slope: a.slope + b.slope,
        };
        Ok(parts.into_iter().reduce(add).expect("there is at least one row"))
    }

    /// Returns `s Aᵀ ψ(r / s) - Λ x` in the basis of the steps, from sums at the scale `summed_at`.
    fn imbalance(&self, coef: &[f64], sums: &EquationSums, summed_at: f64) -> Result<Vec<f64>> {
        let products = inner(self.rows.basis.all(), sums.products.all())?;
        let at_scale =
            |i| summed_at * products[(i, 0)] + (self.scale - summed_at) * products[(i, 1)];
        let mut imbalance = Vec::from_iter((0..products.nrows()).map(at_scale));
        if let Some(ridge) = self.rows.ridge {
            imbalance.iter_mut().zip(&ridge.gradient(coef)?).for_each(|(sum, pull)| *sum -= pull);
        }
        Ok(imbalance)
    }

    /// Solves the reweighted normal equations, whose right-hand side is `imbalance`.
    fn reweighted_step(&self, imbalance: &[f64]) -> Result<Vec<f64>> {
        let RobustRows { ref design, roots, basis, ridge, .. } = self.rows;
        // The floor keeps the matrix regular where a column's rows are all rejected. It changes
        // only the length of the step, and so not the answer.
        let floor = match self.loss {
            Robust::Huber(_) => EPS,
            Robust::Bisquare(_) => 1e-3,
        };
        let mut weights = reserved(self.residuals.len(), 1)?;
        weights.extend(self.residuals.iter().map(|r| self.loss.weight(r / self.scale).max(floor)));
        for (weight, root) in weights.iter_mut().zip(roots.unwrap_or_default()) {
            *weight *= root * root;
        }
        let mut rows = weighted_rows_in_basis(design, &weights, basis.all())?;
        if let Some(ridge) = ridge {
            let count = rows.nrows();
            rows = tabulate(count + ridge.rows.nrows(), rows.ncols(), |i, j| {
                if i < count { rows[(i, j)] } else { ridge.rows[(i - count, j)] }
            })?;
        }
        let mut step = imbalance.to_vec();
        solve_normal(square_factor(rows)?.all(), as_column_mut(&mut step))?;
        Ok(step)
    }
}

impl Reweighted for MEstimate<'_> {
    fn correction(&mut self, coef: &[f64]) -> Result<Option<ReweightedStep>> {
        self.corrections += 1;
        // In the unweighted metric, the pass that finds the residuals also sums the equations at the
        // last scale. The reweighted metric has a reduction to pay for, beside which a second pass at the
        // new scale costs little.
        let last_scale = self.scale;
        let sums_early = last_scale > 0.0 && self.metric == Metric::Unweighted;
        let mut sums = self.read_rows(coef, sums_early.then_some(last_scale))?;
        self.renew_scale(coef)?;
        let scale = self.scale;
        if scale == 0.0 {
            return Ok(None);
        }
        let count = self.residuals.len() as f64;
        // A step of this length moves the typical fitted value by the scale.
        let whole_scale = scale * count.sqrt();
        let negligible = NEGLIGIBLE_SHARE * whole_scale;
        let rounding = RESIDUAL_ROUNDING * (self.terms(coef) + self.rows.condition * whole_scale);

        // Sums at the last scale err by about the square of the scale's change. They are made again if
        // that error is larger than the imbalance that they give.
        let mut imbalance = self.imbalance(coef, &sums, last_scale)?;
        let change = (scale - last_scale).abs() / scale;
        if !sums_early
            || change > LARGEST_CHANGE_OF_SCALE
            || change * change * scale > norm(&imbalance).max(EPS * scale)
        {
            sums = self.read_rows(coef, Some(scale))?;
            imbalance = self.imbalance(coef, &sums, scale)?;
        }

        let step = match self.metric {
            Metric::Reweighted => self.reweighted_step(&imbalance)?,
            Metric::Unweighted if self.rows.ridge.is_some() => imbalance.clone(),
            Metric::Unweighted => {
                // The mean of ψ' makes this Newton's step, if outliers are spread evenly over the
                // design.
                let curvature = (sums.slope / count).max(LEAST_MEAN_SLOPE);
                imbalance.iter().map(|part| part / curvature).collect()
            }
        };
        if !norm(&step).is_finite() {
            return Err(overflow());
        }
        Ok(Some(ReweightedStep {
            misfit: norm(&imbalance),
            negligible,
            rounding,
            may_extrapolate: matches!(self.loss, Robust::Huber(_))
                || norm(&step) < NEAR_SHARE * whole_scale,
            objective: 0.0,
            step,
        }))
    }

    fn moved(&self, coef: &[f64], step: &[f64]) -> Result<Vec<f64>> {
        let negated = Vec::from_iter(step.iter().map(|part| -part));
        minus_product(coef, self.rows.basis.all(), &negated)
    }
}

fn overflow() -> Error {
    Error::Numerical("the robust fit is beyond the range of float64; rescale x and y".into())
}

/// The column in which [`write_terms`] puts `ψ(u)`.
const PSI: usize = 0;
/// The column in which [`write_terms`] puts `ψ(u) - u ψ'(u)`.
const BY_SCALE: usize = 1;
/// The column in which [`write_terms`] puts `ψ'(u)`.
const SLOPE: usize = 2;

/// Writes the three functions of `u = residual / scale` that the sums need.
fn write_terms(loss: Robust, residuals: &[f64], scale: f64, out: &mut ViewMut<'_, f64>) {
    let (mut psi, rest) = split_columns(out.all_mut(), BY_SCALE);
    let (mut by_scale, mut slope) = split_columns(rest, SLOPE - BY_SCALE);
    let columns = psi.col_mut(0).iter_mut().zip(by_scale.col_mut(0)).zip(slope.col_mut(0));
    vectorized(
        #[inline(always)]
        || {
            // Beyond the tuning constant, both functions are as they are at it.
            let limit = loss.tuning();
            let rows = columns.zip(residuals);
            match loss {
                Robust::Huber(_) => {
                    for (((psi, by_scale), slope), residual) in rows {
                        let u = residual / scale;
                        let is_inside = u.abs() <= limit;
                        *psi = if is_inside { u } else { limit.copysign(u) };
                        *by_scale = if is_inside { 0.0 } else { *psi };
                        *slope = if is_inside { 1.0 } else { 0.0 };
                    }
                }
                Robust::Bisquare(_) => {
                    for (((psi, by_scale), slope), residual) in rows {
                        let ratio = (residual / (scale * limit)).clamp(-1.0, 1.0);
                        let square = ratio * ratio;
                        let u = ratio * limit;
                        *psi = u * (1.0 - square) * (1.0 - square);
                        *slope = (1.0 - square) * (1.0 - 5.0 * square);
                        *by_scale = *psi - u * *slope;
                    }
                }
            }
        },
    );
}
