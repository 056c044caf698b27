//! The descent to a plane that is locally nearest to rows with [errors in their inputs](super).

use crate::design::{Design, Rows, Split, Strided, System, Weights, map_rows};
use crate::error::{Error, Result};
use crate::factor::dense::{inner, product, solve_upper, solve_upper_from_right};
use crate::factor::svd::{SingularVectors, singular_values, svd};
use crate::kernel::{Tile, scale_rows, squared_norm, subtract_product, vectorized};
use crate::matrix::{
    Columns, ColumnsMut, Matrix, as_column, as_column_mut, copy_of, identity, tabulate, zeroed,
};
use crate::parallel;
use crate::scalar::{EPS, norm};
use crate::solve::Method;
use crate::solve::reduction::reduce;
use crate::solve::reweighted::{
    Ending, MOST_CORRECTIONS, Reweighted, ReweightedStep, TILES_PER_PART, minus_product,
    read_column, rows_in_basis, settle, square_factor,
};

/// The corrections that may go to the least eigenvector. A minimum need not be that one, so any
/// later correction is one step of inverse iteration, which is slower but rests at every minimum.
const MOST_EIGENVECTOR_CORRECTIONS: usize = 40;
/// A correction of this length, to a point of length 1, is negligible.
const NEGLIGIBLE_STEP: f64 = 256.0 * EPS;
/// The rounding error of a correction, for each unit of the condition number.
const STEP_ROUNDING: f64 = 64.0 * EPS;
/// A longer correction than this is never put down to rounding, however large the condition number is.
const LONGEST_STALLED_STEP: f64 = 1e-3;
/// A plane is vertical if the target's part of its unit normal is below this. The residual of a row
/// with exact inputs falls as the square of that part, so a much smaller one is lost in rounding errors.
const LEAST_PART_OF_TARGET: f64 = 1e-6;
/// Two planes fit equally well if their eigenvalues, or their values of χ², agree to this share.
pub(super) const UNRESOLVED: f64 = 1e-9;

/// The rows of one target, with the sizes of their errors.
#[derive(Clone, Copy)]
pub struct UncertainRows<'a> {
    pub design: Design<'a>,
    pub y: &'a dyn Rows<f64>,
    /// The reciprocal of each target's variance.
    pub weights: &'a dyn Rows<f64>,
    /// The standard deviation of each entry of the design, with no column for the intercept.
    pub deviations: &'a dyn Rows<f64>,
}

impl UncertainRows<'_> {
    /// Returns the vertical residuals of the plane with these coefficients.
    pub(super) fn residuals(&self, coef: &[f64]) -> Result<Vec<f64>> {
        let (m, n) = self.design.shape();
        let mut residuals = zeroed(m, 1)?;
        map_rows(&self.design, as_column_mut(&mut residuals), 2 * n, |first, x, mut out| {
            self.y.fill(first, out.all_mut())?;
            subtract_product(out.all_mut(), x.all(), as_column(coef));
            Ok(())
        })?;
        Ok(residuals)
    }

    /// Writes the variance of `target * y - Σ slopes * x` for some rows, of which `deviations` and
    /// `weights` have been read.
    #[inline(always)]
    pub fn write_variances(
        slopes: &[f64],
        target: f64,
        deviations: &impl Columns<f64>,
        weights: &[f64],
        out: &mut [f64],
    ) {
        for (variance, weight) in out.iter_mut().zip(weights) {
            *variance = target / weight * target;
        }
        for (j, slope) in slopes.iter().enumerate() {
            for (variance, deviation) in out.iter_mut().zip(deviations.col(j)) {
                *variance += (slope * deviation) * (slope * deviation);
            }
        }
    }
}

/// The least-squares fit that ignores the errors in the inputs. It must not be exact.
pub struct PlainFit<'a> {
    pub coef: &'a [f64],
    pub residual_norm: f64,
    /// The [basis](crate::solve::reweighted) in which the weighted design has orthonormal columns.
    pub basis: &'a Matrix<f64>,
    /// The condition number of the columns, each scaled to unit length.
    pub condition: f64,
}

/// The plane that is nearest to the rows.
pub struct NearestPlane {
    pub coef: Vec<f64>,
    /// The square root of χ².
    pub distance: f64,
    pub corrections: usize,
}

/// The search for the nearest plane. A plane's residuals are a combination of the columns of the design
/// in the start's basis, and of the start's own residuals scaled to unit norm. A *point* is the unit
/// vector of that combination's coefficients, in that order. So the start is the point `(0, ..., 0, 1)`.
pub(super) struct PlaneSearch<'a> {
    pub rows: UncertainRows<'a>,
    pub start: PlainFit<'a>,
    /// The residuals of the start, over their weighted norm.
    pub start_residuals: Vec<f64>,
    /// The matrix that takes a point to the plane's coefficients: those of the columns after the
    /// intercept, and last the target's. Each row has been divided by its entry of `units`.
    pub to_normal: Matrix<f64>,
    pub units: Vec<f64>,
    /// The weights `W` at the last point.
    weights: Vec<f64>,
    /// The R factor of `M` at the last point.
    factor: Matrix<f64>,
    /// Whether a correction goes to the least eigenvector, or takes one step of inverse iteration.
    goes_to_eigenvector: bool,
    /// The square root of χ² at the last point.
    distance: f64,
    /// The relative gap between the two least eigenvalues at the last point.
    gap: f64,
    /// The diagonal of `L` at the last point, each entry times the square of its unit.
    diagonal: Vec<f64>,
    /// The number of corrections so far, in which each box of branch and bound counts as one.
    pub corrections: usize,
}

/// The end of one descent.
pub(super) struct Minimum {
    pub point: Vec<f64>,
    pub outcome: Ending,
    /// The square root of χ² there.
    pub distance: f64,
    /// The relative gap between the two least eigenvalues there.
    pub gap: f64,
    /// The diagonal of `L` there, each entry times the square of its unit.
    pub diagonal: Vec<f64>,
    /// The R factor of `M` there.
    pub factor: Matrix<f64>,
}

impl Minimum {
    /// Returns the reason why the minimum gives no slopes, if it is a tie or is vertical.
    pub fn lack_of_slopes(&self) -> Option<Error> {
        if self.gap < UNRESOLVED {
            return Some(Error::Numerical(
                "under sigma_x, lines in several directions fit equally well: in units of their \
                 errors, the points scatter alike in those directions"
                    .into(),
            ));
        }
        self.is_vertical().then(vertical)
    }

    /// Returns whether the target has no part in the plane.
    pub fn is_vertical(&self) -> bool {
        // The part can be small merely because the start's weights are nothing like those of the
        // minimum. So it must also be small in the basis that is orthonormal under the latter.
        let last = self.point.len() - 1;
        let magnification = self.factor[(last, last)].abs() / self.distance;
        self.point[last].abs() * magnification.max(1.0) < LEAST_PART_OF_TARGET
    }
}

pub(super) fn condition_of(matrix: &Matrix<f64>) -> Result<f64> {
    let values = singular_values(matrix.all())?;
    Ok(values[0] / values[values.len() - 1])
}

/// Divides each row that is not zero by its largest magnitude, and returns the divisors too.
pub(super) fn with_unit_rows(mut matrix: Matrix<f64>) -> (Matrix<f64>, Vec<f64>) {
    let unit = |size: f64| if size > 0.0 { size } else { 1.0 };
    let units = Vec::from_iter(matrix.row_iter().map(|row| unit(row.amax())));
    matrix.row_iter_mut().zip(&units).for_each(|(mut row, &unit)| row /= unit);
    (matrix, units)
}

pub(super) fn unsettled() -> Error {
    Error::Numerical(
        "the fit with sigma_x did not settle; the errors in x may be too large beside its \
         spread to give a slope, or their squares beyond the range of float64"
            .into(),
    )
}

/// The error for a nearest plane that has no finite slope.
pub fn vertical() -> Error {
    Error::Numerical(
        "under sigma_x the best line is vertical, so it has no slope: a column of x is constant, or \
         depends on the others, to within its errors. Leave it out, or fit it against y"
            .into(),
    )
}

impl<'a> PlaneSearch<'a> {
    pub(super) fn new(rows: UncertainRows<'a>, start: PlainFit<'a>) -> Result<Self> {
        let PlainFit { coef, residual_norm, basis, .. } = start;
        let (m, n) = rows.design.shape();
        let mut start_residuals = rows.residuals(coef)?;
        start_residuals.iter_mut().for_each(|residual| *residual /= residual_norm);

        let first = rows.design.layout.intercepts;
        let rank = basis.ncols();
        let to_normal =
            tabulate(n - first + 1, rank + 1, |j, i| match (first + j < n, i < rank) {
                (true, true) => -basis[(first + j, i)],
                (true, false) => coef[first + j] / residual_norm,
                (false, true) => 0.0,
                (false, false) => residual_norm.recip(),
            })?;
        let (to_normal, units) = with_unit_rows(to_normal);
        Ok(Self {
            rows,
            start,
            start_residuals,
            to_normal,
            units,
            weights: zeroed(m, 1)?,
            factor: identity(rank + 1, rank + 1)?,
            goes_to_eigenvector: true,
            distance: f64::NAN,
            gap: f64::NAN,
            diagonal: Vec::new(),
            corrections: 0,
        })
    }

    /// Returns the plane of a minimum, or the reason why it has none.
    pub(super) fn plane_at(&self, minimum: Minimum) -> Result<NearestPlane> {
        let Minimum { ref point, outcome, distance, .. } = minimum;
        let rank = self.start.basis.ncols();
        let target = point[rank];
        if let Some(reason) = minimum.lack_of_slopes() {
            return Err(reason);
        } else if matches!(outcome, Ending::Unsettled | Ending::Degenerate) {
            return Err(unsettled());
        }
        let PlainFit { coef, residual_norm, basis, .. } = self.start;
        let step = Vec::from_iter(point[..rank].iter().map(|part| part / target * residual_norm));
        Ok(NearestPlane {
            coef: minus_product(coef, basis.all(), &step)?,
            distance,
            corrections: self.corrections,
        })
    }

    /// Goes downhill from `point` as far as it can.
    pub(super) fn descend(&mut self, mut point: Vec<f64>) -> Result<Minimum> {
        let mut outcome = settle(self, &mut point, MOST_EIGENVECTOR_CORRECTIONS)?;
        if outcome == Ending::Unsettled {
            self.goes_to_eigenvector = false;
            outcome = settle(self, &mut point, MOST_CORRECTIONS)?;
            self.goes_to_eigenvector = true;
        }
        Ok(Minimum {
            point,
            outcome,
            distance: self.distance,
            gap: self.gap,
            diagonal: self.diagonal.clone(),
            factor: self.factor.clone(),
        })
    }

    /// Finds the weights at `point`. Returns the diagonal of `L`, each entry times the square of its
    /// unit, and then χ².
    pub(super) fn read_rows(&mut self, point: &[f64]) -> Result<(Vec<f64>, f64)> {
        let Self { rows, units, .. } = &*self;
        let rows = *rows;
        let (m, n) = rows.design.shape();
        let inputs = units.len() - 1;
        let (&share_of_start, in_basis) = point.split_last().expect("a point is not empty");
        let negated_coef = -product(self.start.basis.all(), as_column(in_basis))?;
        let mut normal = product(self.to_normal.all(), as_column(point))?;
        scale_rows(normal.all_mut(), units);
        let (slopes, target) = (&normal.as_slice()[..inputs], normal[inputs]);

        let split = Split::of::<f64>(m, 1, n + inputs + 2);
        let task_rows = TILES_PER_PART * split.tile_rows;
        let mut parts = vec![vec![0.0; inputs + 2]; m.div_ceil(task_rows)];
        let mut all_weights = std::mem::take(&mut self.weights);
        let Self { start_residuals, units, .. } = &*self;
        let tasks = all_weights.chunks_mut(task_rows).zip(&mut parts).enumerate();
        parallel::for_each(tasks, 2.0 * split.reading_work(), |(task, (weights, sums))| {
            let mut design = Tile::new(split.tile_rows, n)?;
            let mut deviations = Tile::new(split.tile_rows, inputs)?;
            let mut buffers = [(); 2].map(|()| vec![0.0; split.tile_rows]);
            for (index, weights) in weights.chunks_mut(split.tile_rows).enumerate() {
                let start = task * task_rows + index * split.tile_rows;
                let height = weights.len();
                let [residuals, of_targets] = buffers.each_mut().map(|all| &mut all[..height]);
                let mut deviations = deviations.top_mut(height);
                rows.design.fill(start, design.top_mut(height))?;
                rows.deviations.fill(start, deviations.all_mut())?;
                read_column(rows.weights, start, of_targets)?;
                for (residual, of_start) in residuals.iter_mut().zip(&start_residuals[start..]) {
                    *residual = share_of_start * of_start;
                }
                let x = design.view();
                subtract_product(as_column_mut(residuals), x.rows(0, height), negated_coef.all());
                vectorized(
                    #[inline(always)]
                    || {
                        UncertainRows::write_variances(
                            slopes,
                            target,
                            &deviations,
                            of_targets,
                            weights,
                        );
                        // The two buffers become the terms of χ² and of the target's entry of `L`,
                        // and the deviations those of the inputs' entries.
                        weights.iter_mut().for_each(|weight| *weight = weight.recip());
                        for (j, unit) in units[..inputs].iter().enumerate() {
                            let terms = deviations.col_mut(j).iter_mut().zip(&*weights);
                            for ((term, weight), residual) in terms.zip(&*residuals) {
                                *term = (*term * unit) * (weight * residual);
                            }
                        }
                        let terms = of_targets.iter_mut().zip(&*weights);
                        for ((term, weight), residual) in terms.zip(residuals.iter_mut()) {
                            *term = units[inputs] / term.sqrt() * (weight * *residual);
                            *residual *= weight.sqrt();
                        }
                    },
                );
                (0..inputs).for_each(|j| sums[j] += squared_norm(deviations.col(j)));
                sums[inputs] += squared_norm(of_targets);
                sums[inputs + 1] += squared_norm(residuals);
            }
            Ok(())
        })?;
        self.weights = all_weights;
        let total = |j: usize| parts.iter().map(|sums| sums[j]).sum();
        Ok(((0..=inputs).map(total).collect(), total(inputs + 1)))
    }

    /// Returns the R factor of `M`, for the last weights.
    fn weighted_factor(&self) -> Result<Matrix<f64>> {
        let [targets, weights] =
            [&self.start_residuals, &self.weights].map(|column| Strided::from(as_column(column)));
        let system = System::new(&self.rows.design, &targets, Some(Weights::new(&weights)?));
        let triangle = reduce(&system, Method::Auto, true)?;
        let n = triangle.unknowns();
        let columns = rows_in_basis(&triangle, self.start.basis.all())?;
        let (height, rank) = columns.shape();
        square_factor(tabulate(height + 1, rank + 1, |i, j| match (i < height, j < rank) {
            (true, true) => columns[(i, j)],
            (true, false) => triangle.to_user_units(n, triangle.data[(i, n)]),
            (false, true) => 0.0,
            (false, false) => triangle.to_user_units(n, triangle.rss[0].sqrt()),
        })?)
    }
}

impl Reweighted for PlaneSearch<'_> {
    fn correction(&mut self, point: &[f64]) -> Result<Option<ReweightedStep>> {
        self.corrections += 1;
        let (diagonal, chi_squared) = self.read_rows(point)?;
        if !diagonal.iter().chain([&chi_squared]).all(|sum| sum.is_finite()) {
            return Ok(None);
        }
        let roots = Vec::from_iter(diagonal.iter().map(|sum| sum.sqrt()));
        self.diagonal = diagonal;
        self.distance = chi_squared.sqrt();

        // With `M = Rᵀ R` and `L = Gᵀ G`, the least eigenvalue belongs to the greatest singular
        // value of `G R⁻¹`.
        self.factor = self.weighted_factor()?;
        let factor = &self.factor;
        let mut quotient = copy_of(self.to_normal.all())?;
        scale_rows(quotient.all_mut(), &roots);
        solve_upper_from_right(factor.all(), quotient.all_mut());
        if !quotient.iter().all(|entry| entry.is_finite()) {
            return Ok(None);
        }
        let decomposition = svd(quotient.all(), SingularVectors::Both)?;
        let values = &decomposition.values;
        self.gap = 1.0 - values.get(1).map_or(0.0, |second| second / values[0]);
        let here = product(factor.all(), as_column(point))?;
        let mut next = if self.goes_to_eigenvector {
            // This is the sign for which χ² falls along the step.
            let vector = copy_of(decomposition.v.columns(0, 1))?;
            if vector.dot(&here) < 0.0 { -vector } else { vector }
        } else {
            inner(quotient.all(), product(quotient.all(), here.all())?.all())?
        };
        solve_upper(factor.all(), next.all_mut())?;
        let length = norm(next.as_slice());
        let step = Vec::from_iter(next.iter().zip(point).map(|(next, here)| next / length - here));
        let misfit = norm(&step);
        Ok((misfit.is_finite() && self.gap >= UNRESOLVED).then_some(ReweightedStep {
            step,
            misfit,
            negligible: NEGLIGIBLE_STEP,
            rounding: (STEP_ROUNDING * self.start.condition / self.gap).min(LONGEST_STALLED_STEP),
            may_extrapolate: true,
            objective: chi_squared,
        }))
    }

    fn moved(&self, point: &[f64], step: &[f64]) -> Result<Vec<f64>> {
        let sum = Vec::from_iter(point.iter().zip(step).map(|(part, step)| part + step));
        let length = norm(&sum);
        Ok(sum.iter().map(|part| part / length).collect())
    }
}
