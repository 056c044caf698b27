//! Many targets of one design, by the solution operator `P = (AᵀA + l2)⁻¹ Aᵀ`.
//!
//! The operator is formed once in double precision, and a step of Newton's iteration removes the errors
//! that the Gram matrix left in it. Each block of targets then costs one product. Its residual sums of
//! squares are differences of norms, and the residuals are formed only where those would cancel.

use std::sync::OnceLock;

use super::factor::{NormalFactor, Scaling};
use super::problem::{Goal, NormalProblem, NormalSolutions, TargetFit};
use super::refined::TARGET_SAMPLE_ROWS;
use crate::design::Weights;
use crate::design::shifted::Shifted;
use crate::error::Result;
use crate::factor::cross_products::CrossProducts;
use crate::factor::dense::{inner, product, product_work, subtract};
use crate::factor::estimate::norm_of;
use crate::kernel::{
    Packed, Precision, RUN_ROWS, Tile, add_strip_product, scale_rows, subtract_product, vectorized,
};
use crate::matrix::{
    Columns, ColumnsMut, Matrix, View, ViewMut, adjoint_of, column_blocks, copy_into, copy_of,
    identity, row_blocks, split_columns, zeros,
};
use crate::parallel::once;
use crate::scalar::{EPS, norm};
use crate::{interrupt, parallel};

/// The most targets in a block. In row-major order, their entries make runs that the memory reads at full speed.
const MOST_BLOCK_TARGETS: usize = 768;
/// Up to this many unknowns, reading the targets costs as much as multiplying them.
const FEW_UNKNOWNS: usize = 96;
/// With many unknowns, the most targets that are packed together and share each read of the operator.
const PANEL_TARGETS: usize = 96;
/// With few unknowns, a product prefetches the targets that lie this many strips further on.
const STRIPS_AHEAD: usize = 4;
/// One step of Newton's iteration squares the relative error of the operator, which may be up to this.
const LARGEST_OPERATOR_ERROR: f64 = 1e-8;
/// The sums of a run are off by up to this many roundings of the most that the run can give. That is
/// reached only if all its terms have one sign, as they do for smooth columns and smooth targets.
const PRODUCT_ROUNDINGS: f64 = 2.5;

/// Solves for targets that lie in an array, unless the design is too ill conditioned.
pub fn by_operator(
    problem: NormalProblem<'_>,
    goal: Goal,
) -> Result<Option<(NormalFactor, NormalSolutions)>> {
    let m = problem.b.shape().0;
    let Some(scaling) = Scaling::new(problem)? else { return Ok(None) };
    let no_targets = Shifted::new(problem.b, 0..0, 0, false)?;
    let products =
        CrossProducts::of::<f64>(scaling.beside(&no_targets), std::slice::from_ref(&(0..m)))?
            .products;
    let Some(factor) = NormalFactor::new::<f64>(&scaling, products)? else { return Ok(None) };
    if factor.contraction > LARGEST_OPERATOR_ERROR || !goal.accepts(factor.contraction, m) {
        return Ok(None);
    }
    let operator = SolutionOperator::new(&scaling, &factor, goal)?;
    let solutions = operator.solve_all()?;
    Ok(solutions.map(|solutions| (factor, solutions)))
}

struct SolutionOperator<'a> {
    scaling: &'a Scaling<'a>,
    factor: &'a NormalFactor,
    goal: Goal,
    /// The weighted columns of the unknowns, transposed.
    design: Matrix<f64>,
    /// The transpose of the Cholesky factor, if residual sums of squares are wanted.
    transposed_factor: Matrix<f64>,
    /// The operator, and in one more row the `roots`, which give the weighted sum of a target.
    matrix: Tile<f64>,
    /// The square roots of the weights.
    roots: Vec<f64>,
    /// The most that a unit vector in one run of rows moves the solution, on columns of unit length.
    largest_response: f64,
    /// The relative error of `matrix`, apart from rounding.
    error: f64,
    /// An unknown whose column is constant, with that constant. It takes up the shifts of the targets.
    constant: Option<(usize, f64)>,
}

impl<'a> SolutionOperator<'a> {
    fn new(scaling: &'a Scaling<'a>, factor: &'a NormalFactor, goal: Goal) -> Result<Self> {
        let m = scaling.a.rows();
        let n = scaling.a.columns();
        let p = scaling.unknowns();
        let no_targets = Shifted::new(scaling.problem.b, 0..0, 0, false)?;
        let mut rows = zeros(n + 1, m)?;
        parallel::for_each(
            column_blocks(rows.all_mut(), RUN_ROWS),
            64.0 * (m * n) as f64,
            |(start, block)| {
                let system = scaling.beside(&no_targets);
                system.read(start, block, &mut system.reading_space())
            },
        )?;
        let design = scaling.onto_unknowns(rows);
        let roots = Weights::roots(scaling.problem.weights, 0, m)?;
        let mut matrix = Tile::new(p + 1, m)?;
        matrix.view_mut().row_mut(p).copy_from_slice(&roots);
        let mut operator = matrix.top_mut(p);
        copy_into(operator.all_mut(), design.all());
        factor.solve(operator.all_mut())?;
        let mut error = factor.contraction;
        if error > goal.tolerance / 16.0 {
            // The defect is `I - P A - (AᵀA + l2)⁻¹ l2`, which is zero for the exact operator.
            let mut of_ridge = identity(p, p)?;
            scale_rows(of_ridge.all_mut(), &scaling.l2);
            if !scaling.problem.l2.is_empty() {
                factor.solve(of_ridge.all_mut())?;
            }
            let mut defect = identity(p, p)? - of_ridge;
            subtract(defect.all_mut(), operator.all(), adjoint_of(design.all())?.all())?;
            correct(operator.all_mut(), defect)?;
            error *= error;
        }
        let largest_response = largest_run_norm(operator.all(), &factor.lengths)?;
        let constant = if scaling.problem.has_intercept {
            Some((n, 1.0))
        } else {
            factor.constant_column().map(|j| (j, scaling.offsets[j]))
        };
        let transposed_factor =
            if goal.rss_tolerance.is_some() { adjoint_of(factor.r.all())? } else { zeros(0, 0)? };
        Ok(Self {
            scaling,
            factor,
            goal,
            design,
            transposed_factor,
            matrix,
            roots,
            largest_response,
            error,
            constant,
        })
    }

    /// Solves every target whose error it can bound, in single precision where that will do. Returns
    /// `None` if it can bound none of a sample, since nearly all would then be solved twice.
    fn solve_all(&self) -> Result<Option<NormalSolutions>> {
        let (p, m) = self.design.shape();
        let k = self.scaling.problem.b.shape().1;
        let are_solved = |fits: &[TargetFit]| fits.iter().all(TargetFit::is_solved);
        let mut fits = vec![TargetFit::default(); k];
        let mut in_single = None;
        if self.goal.has_single_results() && self.goal.rss_tolerance.is_none() {
            // The first few targets show whether single precision suits them.
            let packed = Packed::<f32>::of_transpose(self.matrix.view())?;
            let first_fits = &mut fits[..k.min(f32::STRIP_COLUMNS)];
            self.solve_block(&packed, 0, zeros(p, first_fits.len())?.all_mut(), first_fits)?;
            in_single = are_solved(first_fits).then_some(packed);
        }
        let in_double = OnceLock::new();
        let packed_in_double =
            || once(&in_double, || Packed::<f64>::of_transpose(self.matrix.view()));
        if in_single.is_none() && !self.solves_any_of_sample(packed_in_double()?)? {
            return Ok(None);
        }
        // A block is whole strips. There are enough blocks for many threads, and their products stay in cache.
        let block_targets = if p < FEW_UNKNOWNS {
            (k / 64).min(MOST_BLOCK_TARGETS).min(MOST_BLOCK_TARGETS * FEW_UNKNOWNS / 2 / p)
        } else {
            (k / 24).min(PANEL_TARGETS)
        };
        let block_targets = block_targets.max(1).next_multiple_of(f32::STRIP_COLUMNS);
        let work = product_work::<f64>(m, p + 12, k);
        let x = parallel::by_column_blocks(
            (p, k),
            block_targets,
            fits.chunks_mut(block_targets),
            work,
            |first, mut x, fits| {
                if let Some(packed) = &in_single {
                    self.solve_block(packed, first, x.all_mut(), fits)?;
                    if are_solved(fits) {
                        return Ok(());
                    }
                }
                self.solve_block(packed_in_double()?, first, x, fits)
            },
        )?;
        Ok(Some(NormalSolutions { x, fits }))
    }

    /// Whether the error can be bounded for any of a few targets, which are evenly spaced.
    fn solves_any_of_sample(&self, packed: &Packed<f64>) -> Result<bool> {
        const TRIAL_TARGETS: usize = 16;
        let (_, count) = self.scaling.problem.b.shape();
        let mut x = zeros(self.design.nrows(), 1)?;
        for target in (0..count).step_by(count.div_ceil(TRIAL_TARGETS).max(1)) {
            let mut fit = [TargetFit::default()];
            self.solve_block(packed, target, x.all_mut(), &mut fit)?;
            if fit[0].is_solved() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Solves the targets from `first` on, which have a column of `x` and an entry of `fits` each.
    fn solve_block<R: Precision>(
        &self,
        packed: &Packed<R>,
        first: usize,
        x: ViewMut<'_, f64>,
        fits: &mut [TargetFit],
    ) -> Result<()> {
        let Self { scaling, factor, goal, .. } = *self;
        let (p, k) = x.shape();
        let b = Shifted::new(
            scaling.problem.b,
            first..first + k,
            TARGET_SAMPLE_ROWS,
            self.constant.is_some(),
        )?;
        // Everything here has a row for each target, so that loops over the targets run on whole vectors.
        let mut products = Tile::new(k, p + 1)?;
        let squares = self.multiply(packed, &b, products.view_mut())?;
        let (mut y, sums) = split_columns(products.view_mut(), p);
        let rss = match goal.rss_tolerance {
            Some(tolerance) => self.residual_sums(&b, y.all(), &squares, tolerance)?,
            None => vec![f64::NAN; k],
        };
        let mut lengths = weighted_row_squares(y.all(), |j| factor.lengths[j].powi(2));
        let shifted_lengths = lengths.clone();
        if let Some((j, constant)) = self.constant
            && !scaling.problem.has_intercept
        {
            for (target, y) in y.col_mut(j).iter_mut().enumerate() {
                let whole = *y + b.shifts[target] * b.scales[target] / constant;
                lengths[target] += (whole * whole - *y * *y) * factor.lengths[j].powi(2);
                *y = whole;
            }
        }
        // Each column of the operator has rounding errors of its own, which Newton's step cannot remove.
        let roundings = PRODUCT_ROUNDINGS * R::EPSILON
            + 4.0 * EPS * factor.gradient_gain.max(factor.inverse_norm);
        let per_weight = factor.total_weight().sqrt().recip();
        let weight_unit = scaling.weight_unit();
        let [shifts, scales, small_steps, squares, sums, rss, lengths, shifted_lengths] = [
            &b.shifts[..],
            &b.scales,
            &b.small_steps,
            &squares,
            sums.col(0),
            &rss,
            &lengths,
            &shifted_lengths,
        ]
        .map(|values| &values[..k]);
        vectorized(
            #[inline(always)]
            || {
                for (target, fit) in fits[..k].iter_mut().enumerate() {
                    let scale = scales[target];
                    let size = squares[target].sqrt();
                    let error = roundings * self.largest_response * size
                        + self.error * shifted_lengths[target].sqrt();
                    let error =
                        if error == 0.0 { EPS } else { error / lengths[target].sqrt() + EPS };
                    let has_underflowed =
                        (size == 0.0) & (shifted_lengths[target] + sums[target].abs() > 0.0);
                    let is_solved = goal
                        .suits_target(small_steps[target] * scale, size * per_weight)
                        & !has_underflowed
                        & (error <= goal.tolerance);
                    *fit = TargetFit {
                        error: if is_solved { error } else { f64::INFINITY },
                        residual_norm: rss[target].sqrt() * weight_unit / scale,
                        ..factor.measure_target(
                            shifts[target],
                            scale,
                            sums[target],
                            squares[target],
                        )
                    };
                }
            },
        );
        scaling.write_solutions(y, &b, x, fits);
        Ok(())
    }

    /// Adds the product of each of the targets `b` with the `packed` operator to its row of `products`, and
    /// returns the targets' squared norms.
    fn multiply<R: Precision>(
        &self,
        packed: &Packed<R>,
        b: &Shifted<'_>,
        mut products: ViewMut<'_, f64>,
    ) -> Result<Vec<f64>> {
        let width = R::STRIP_COLUMNS;
        let has_few_unknowns = products.ncols() <= FEW_UNKNOWNS;
        // With few unknowns, a run of one strip is packed and multiplied in the L1 cache. With many, a
        // panel of all the targets stays in the L2 cache while the operator streams past it.
        let (panel_rows, panel_targets) = if has_few_unknowns {
            (RUN_ROWS, width)
        } else {
            (32 * RUN_ROWS / size_of::<R>(), b.columns())
        };
        let mut panel = Packed::<R>::new(panel_rows, panel_targets)?;
        let mut scratch = None;
        let mut squares = vec![0.0; b.columns()];
        for (start, roots) in (0..).step_by(panel_rows).zip(self.roots.chunks(panel_rows)) {
            for (first, rows) in row_blocks(products.all_mut(), panel_targets) {
                let targets = first..first + rows.nrows();
                for (index, mut run) in panel.runs_mut(roots.len()).enumerate() {
                    let roots = &roots[index * RUN_ROWS..][..run.rows];
                    let (source, shifting) =
                        b.block(start + index * RUN_ROWS, roots, targets.clone(), &mut scratch)?;
                    shifting.pack(source, &mut run, (0, 0), &mut squares[targets.clone()]);
                }
                let upcoming = if has_few_unknowns {
                    b.address(start, first + STRIPS_AHEAD * width)
                } else {
                    None
                };
                for (unknown, columns) in column_blocks(rows, width) {
                    let of_operator = packed.strip(start..start + roots.len(), unknown);
                    for (target, c) in row_blocks(columns, width) {
                        let of_targets = panel.strip(0..roots.len(), target).prefetching(upcoming);
                        add_strip_product(c, of_targets, of_operator, false);
                    }
                }
            }
            interrupt::poll()?;
        }
        Ok(squares)
    }

    /// The residual sums of squares of the solutions in the rows of `y`, for the targets `b` whose squared
    /// norms are `squares`.
    fn residual_sums(
        &self,
        b: &Shifted<'_>,
        y: View<'_, f64>,
        squares: &[f64],
        tolerance: f64,
    ) -> Result<Vec<f64>> {
        let (k, p) = y.shape();
        // The squared norm of a target is that of `R y`, with the residual's and the ridge's.
        let mut explained = Tile::new(k, p)?;
        for (first, columns) in column_blocks(explained.view_mut(), 8) {
            let transposed_rows =
                self.transposed_factor.view((first, first), (p - first, columns.ncols()));
            subtract_product(columns, y.columns_range(first..), transposed_rows);
        }
        let mut rss = weighted_row_squares(explained.view(), |_| -1.0);
        rss.iter_mut().zip(squares).for_each(|(rss, square)| *rss += square);
        if !self.scaling.problem.l2.is_empty() {
            let ridges = weighted_row_squares(y, |j| self.scaling.l2[j]);
            rss.iter_mut().zip(ridges).for_each(|(rss, ridge)| *rss -= ridge);
        }
        let rounding = 8.0 * EPS + self.factor.contraction;
        let mut tile = Tile::new(f64::STRIP_COLUMNS, RUN_ROWS)?;
        let mut scratch = None;
        for (first, rss) in
            (0..).step_by(f64::STRIP_COLUMNS).zip(rss.chunks_mut(f64::STRIP_COLUMNS))
        {
            let has_cancelled = rss
                .iter()
                .zip(&squares[first..])
                .any(|(rss, square)| rounding * square > tolerance * rss);
            if !has_cancelled {
                continue;
            }
            let count = rss.len();
            rss.fill(0.0);
            for (start, roots) in (0..).step_by(RUN_ROWS).zip(self.roots.chunks(RUN_ROWS)) {
                let mut tile = tile.top_mut(count);
                let mut residuals = tile.columns_mut(0, roots.len());
                let (source, shifting) =
                    b.block(start, roots, first..first + count, &mut scratch)?;
                shifting.copy(source, residuals.all_mut(), &mut [0.0; f64::STRIP_COLUMNS][..count]);
                subtract_product(
                    residuals.all_mut(),
                    y.rows(first, count),
                    self.design.columns(start, roots.len()),
                );
                let more = weighted_row_squares(residuals.all(), |_| 1.0);
                rss.iter_mut().zip(more).for_each(|(rss, more)| *rss += more);
            }
        }
        Ok(rss)
    }
}

/// Computes `operator += defect * operator`, a block of columns at a time.
fn correct(operator: ViewMut<'_, f64>, defect: Matrix<f64>) -> Result<()> {
    let work = product_work::<f64>(defect.nrows(), defect.ncols(), operator.ncols());
    let negated = Tile::copy_of((-defect).all())?;
    parallel::for_each(column_blocks(operator, RUN_ROWS), work, |(_, block)| {
        let before = Tile::copy_of(block.all())?;
        subtract_product(block, negated.view(), before.view());
        Ok(())
    })
}

/// An estimate of the largest 2-norm of a run of columns of `diag(lengths) operator`.
fn largest_run_norm(operator: View<'_, f64>, lengths: &[f64]) -> Result<f64> {
    let m = operator.ncols();
    let norms = parallel::by_columns(
        (1, m.div_ceil(RUN_ROWS)),
        1,
        100.0 * operator.len() as f64,
        |run, mut out| {
            let first = run * RUN_ROWS;
            let mut columns = copy_of(operator.columns(first, RUN_ROWS.min(m - first)))?;
            scale_rows(columns.all_mut(), lengths);
            let estimate = norm_of(
                columns.ncols(),
                |v| product(columns.all(), v.all()),
                |v| inner(columns.all(), v.all()),
            )?;
            // No column is longer than the norm, whatever the starting vector missed.
            out[0] = (0..columns.ncols()).map(|j| norm(columns.col(j))).fold(estimate, f64::max);
            Ok(())
        },
    )?;
    Ok(norms.max())
}

/// For each row of `matrix`, the sum of its squared entries, each times the `weight` of its column.
fn weighted_row_squares(matrix: View<'_, f64>, weight: impl Fn(usize) -> f64) -> Vec<f64> {
    let mut sums = vec![0.0; matrix.nrows()];
    vectorized(
        #[inline(always)]
        || {
            for j in 0..matrix.ncols() {
                let weight = weight(j);
                sums.iter_mut()
                    .zip(matrix.col(j))
                    .for_each(|(sum, entry)| *sum += weight * entry * entry);
            }
        },
    );
    sums
}
