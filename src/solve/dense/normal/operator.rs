//! Many targets of one design, by the solution operator `P = (AᵀA + l2)⁻¹ Aᵀ`.
//!
//! The operator is formed once in double precision, and a step of Newton's iteration removes the errors
//! that the Gram matrix left in it. Each block of targets then costs one product. Its residual sums of
//! squares are differences of norms, and the residuals are formed only where those would cancel.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};

use super::factor::{NormalFactor, Scaling};
use super::problem::{Goal, NormalProblem, NormalSolutions, TargetFit};
use super::refined::TARGET_SAMPLE_ROWS;
use crate::design::Weights;
use crate::design::shifted::Shifted;
use crate::error::Result;
use crate::factor::cross_products::{CrossProducts, add_row_squares};
use crate::factor::dense::{product, product_work, subtract};
use crate::kernel::{
    Packed, Precision, RUN_ROWS, Tile, add_strip_product, scale_rows, squared_norm,
    subtract_product,
};
use crate::matrix::{
    Columns, ColumnsMut, Matrix, View, ViewMut, adjoint_of, column_blocks, copy_into, identity,
    row_blocks, zeros,
};
use crate::scalar::EPS;
use crate::{interrupt, parallel};

/// The targets in a block. In row-major order their entries make runs that the prefetcher can follow.
const BLOCK_TARGETS: usize = 192;
/// The rows of a block of targets that are packed at a time.
const BLOCK_ROWS: usize = 320;
/// One step of Newton's iteration squares the relative error of the operator, which may be up to this.
const LARGEST_OPERATOR_ERROR: f64 = 1e-8;
/// A product of the operator with a target is off by up to this many roundings of its terms' norm. That is
/// five times what terms of either sign lose, since smooth series have long runs of one sign.
const PRODUCT_ROUNDINGS: f64 = 7.5;

/// Solves for targets that lie in an array, unless the design is too ill conditioned.
pub fn by_operator(
    problem: NormalProblem<'_>,
    goal: Goal,
) -> Result<Option<(NormalFactor, NormalSolutions)>> {
    let (m, k) = problem.b.shape();
    let Some(scaling) = Scaling::new(problem)? else { return Ok(None) };
    let no_targets = Shifted::new(problem.b, 0..0, 0, false)?;
    let products = CrossProducts::of::<f64>(scaling.beside(&no_targets), &[0..m][..])?.products;
    let Some(factor) = NormalFactor::new::<f64>(&scaling, products)? else { return Ok(None) };
    if factor.contraction > LARGEST_OPERATOR_ERROR
        || (goal.needs_covariance && !factor.gives_covariance(m))
    {
        return Ok(None);
    }
    let operator = SolutionOperator::new(&scaling, &factor, goal)?;
    let mut solutions =
        NormalSolutions { x: zeros(scaling.unknowns(), k)?, fits: vec![TargetFit::default(); k] };
    solutions.fits.iter_mut().for_each(|fit| fit.error = f64::INFINITY);
    if goal.has_single_results() && goal.rss_tolerance.is_none() {
        // The first block shows whether single precision suits these targets.
        let packed = Packed::<f32>::of_transpose(operator.matrix.all())?;
        if operator.solve_unsolved(&packed, 0..BLOCK_TARGETS.min(k), &mut solutions)? {
            operator.solve_unsolved(&packed, 0..k, &mut solutions)?;
        }
    }
    if !solutions.fits.iter().all(TargetFit::is_solved) {
        let packed = Packed::<f64>::of_transpose(operator.matrix.all())?;
        operator.solve_unsolved(&packed, 0..k, &mut solutions)?;
    }
    Ok(Some((factor, solutions)))
}

struct SolutionOperator<'a> {
    scaling: &'a Scaling<'a>,
    factor: &'a NormalFactor,
    goal: Goal,
    /// The weighted columns of the unknowns, transposed.
    design: Matrix<f64>,
    /// The operator, and in one more row the `roots`, which give the weighted sum of a target.
    matrix: Matrix<f64>,
    /// The square roots of the weights.
    roots: Vec<f64>,
    /// The most that a unit in one row of a target moves the solution, on columns of unit length.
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
            |(start, block)| scaling.beside(&no_targets).read(start, block),
        )?;
        let design = scaling.onto_unknowns(rows);
        let roots = Weights::roots(scaling.problem.weights, 0, m)?;
        let mut matrix = zeros(p + 1, m)?;
        matrix.row_mut(p).copy_from_slice(&roots);
        let mut operator = matrix.rows_mut(0, p);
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
            operator += product(defect.all(), operator.all())?;
            error *= error;
        }
        let largest_response = (0..m).map(|i| factor.length(operator.col(i))).fold(0.0, f64::max);
        let constant = if scaling.problem.has_intercept {
            Some((n, 1.0))
        } else {
            factor.constant_column().map(|j| (j, scaling.offsets[j]))
        };
        Ok(Self { scaling, factor, goal, design, matrix, roots, largest_response, error, constant })
    }

    /// Solves each block of the `targets` that has one unsolved. Returns whether all are solved then.
    fn solve_unsolved<R: Precision>(
        &self,
        packed: &Packed<R>,
        targets: Range<usize>,
        solutions: &mut NormalSolutions,
    ) -> Result<bool> {
        let (p, m) = self.design.shape();
        // A task is some blocks, which share their working storage.
        let task_targets = BLOCK_TARGETS * (targets.len() / BLOCK_TARGETS / 64).clamp(1, 16);
        let x = solutions.x.columns_mut(targets.start, targets.len());
        let tasks = column_blocks(x, task_targets)
            .zip(solutions.fits[targets.clone()].chunks_mut(task_targets));
        let are_solved = AtomicBool::new(true);
        parallel::for_each(
            tasks,
            product_work::<f64>(m, p + 12, targets.len()),
            |((first, x), fits)| {
                let mut workspace = Workspace::new(p, m)?;
                for ((offset, x), fits) in
                    column_blocks(x, BLOCK_TARGETS).zip(fits.chunks_mut(BLOCK_TARGETS))
                {
                    if !fits.iter().all(TargetFit::is_solved) {
                        self.solve_block(
                            packed,
                            targets.start + first + offset,
                            &mut workspace,
                            x,
                            fits,
                        )?;
                    }
                    if !fits.iter().all(TargetFit::is_solved) {
                        are_solved.store(false, Ordering::Relaxed);
                    }
                    interrupt::poll()?;
                }
                Ok(())
            },
        )?;
        Ok(are_solved.into_inner())
    }

    /// Solves the targets from `first` on, which have a column of `x` and an entry of `fits` each.
    fn solve_block<R: Precision>(
        &self,
        packed: &Packed<R>,
        first: usize,
        workspace: &mut Workspace<R>,
        mut x: ViewMut<'_, f64>,
        fits: &mut [TargetFit],
    ) -> Result<()> {
        let (p, k) = x.shape();
        let b = Shifted::new(
            self.scaling.problem.b,
            first..first + k,
            TARGET_SAMPLE_ROWS,
            self.constant.is_some(),
        )?;
        let squares = workspace.multiply(packed, &b, &self.roots)?;
        let mut products = workspace.products.view_mut();
        let mut rss = vec![f64::NAN; k];
        if let Some(tolerance) = self.goal.rss_tolerance {
            rss = self.residual_sums(&b, products.view((0, 0), (p, k)), &squares, tolerance)?;
        }
        let roundings = PRODUCT_ROUNDINGS * R::EPSILON + 4.0 * EPS * self.factor.gradient_gain;
        for (target, fit) in fits.iter_mut().enumerate() {
            let (shift, scale) = (b.shifts[target], b.scales[target]);
            let (y, sum) = products.col_mut(target).split_at_mut(p);
            let size = squares[target].sqrt();
            let typical = size / self.factor.total_weight().sqrt();
            let has_underflowed = size == 0.0 && y.iter().any(|&y| y != 0.0);
            let is_suitable =
                self.goal.suits_target(b.small_steps[target] * scale, typical) && !has_underflowed;
            let error =
                roundings * self.largest_response * size + self.error * self.factor.length(y);
            if let Some((j, constant)) = self.constant
                && !self.scaling.problem.has_intercept
            {
                y[j] += shift * scale / constant;
            }
            *fit = self.factor.measure_target(shift, scale, sum[0], squares[target]);
            fit.centre = self.scaling.write_solution(y, shift, scale, x.col_mut(target));
            fit.residual_norm = rss[target].sqrt() * self.scaling.weight_unit() / scale;
            fit.error = if error == 0.0 { 0.0 } else { error / self.factor.length(y) + EPS };
            if !(is_suitable && fit.error <= self.goal.tolerance) {
                fit.error = f64::INFINITY;
            }
        }
        Ok(())
    }

    /// The residual sums of squares of the solutions `y`, for the targets `b` whose squared norms are `squares`.
    fn residual_sums(
        &self,
        b: &Shifted<'_>,
        y: View<'_, f64>,
        squares: &[f64],
        tolerance: f64,
    ) -> Result<Vec<f64>> {
        let (p, k) = y.shape();
        // The squared norm of a target is that of `R y`, with the residual's and the ridge's.
        let mut explained = zeros(p, k)?;
        subtract_product(explained.all_mut(), self.factor.r.all(), y);
        let mut rss = Vec::from_iter(
            (0..k).map(|target| squares[target] - squared_norm(explained.col(target))),
        );
        if !self.scaling.problem.l2.is_empty() {
            for (target, rss) in rss.iter_mut().enumerate() {
                *rss -= y
                    .col(target)
                    .iter()
                    .zip(&self.scaling.l2)
                    .map(|(y, l2)| l2 * y * y)
                    .sum::<f64>();
            }
        }
        let rounding = 8.0 * EPS + self.factor.contraction;
        if !rss.iter().zip(squares).any(|(rss, square)| rounding * square > tolerance * rss) {
            return Ok(rss);
        }
        rss.fill(0.0);
        let y = adjoint_of(y)?;
        let mut tile = Tile::new(k, RUN_ROWS)?;
        for (start, roots) in (0..).step_by(RUN_ROWS).zip(self.roots.chunks(RUN_ROWS)) {
            let mut tile = tile.view_mut();
            let mut residuals = tile.columns_mut(0, roots.len());
            b.read(start, roots, residuals.all_mut())?;
            subtract_product(residuals.all_mut(), y.all(), self.design.columns(start, roots.len()));
            add_row_squares(&mut rss, residuals.all());
        }
        Ok(rss)
    }
}

/// The storage that one task multiplies its blocks of targets in.
struct Workspace<R> {
    /// A few rows of the targets, as they are read.
    tile: Tile<f64>,
    panel: Packed<R>,
    /// The product of the operator with the targets.
    products: Tile<f64>,
}

impl<R: Precision> Workspace<R> {
    fn new(unknowns: usize, rows: usize) -> Result<Self> {
        Ok(Self {
            tile: Tile::new(BLOCK_TARGETS, 16)?,
            panel: Packed::new(BLOCK_ROWS.min(rows), BLOCK_TARGETS)?,
            products: Tile::new(unknowns + 1, BLOCK_TARGETS)?,
        })
    }

    /// Multiplies the targets `b` by the packed `operator`, and returns their squared norms.
    fn multiply(
        &mut self,
        operator: &Packed<R>,
        b: &Shifted<'_>,
        roots: &[f64],
    ) -> Result<Vec<f64>> {
        let k = b.columns();
        let mut squares = vec![0.0; k];
        let mut tile = self.tile.top_mut(k);
        let step = tile.ncols();
        let mut products = self.products.view_mut();
        (0..k).for_each(|target| products.col_mut(target).fill(0.0));
        for start in (0..b.rows()).step_by(BLOCK_ROWS) {
            let height = BLOCK_ROWS.min(b.rows() - start);
            for (index, mut run) in self.panel.runs_mut(height).enumerate() {
                for first in (0..run.rows).step_by(step) {
                    let row = start + index * RUN_ROWS + first;
                    let mut block = tile.columns_mut(0, step.min(run.rows - first));
                    b.read(row, &roots[row..][..block.ncols()], block.all_mut())?;
                    add_row_squares(&mut squares, block.all());
                    run.write(first, block.all());
                }
            }
            for (top, rows) in row_blocks(products.columns_mut(0, k), R::STRIP_COLUMNS) {
                for (left, c) in column_blocks(rows, R::STRIP_COLUMNS) {
                    add_strip_product(
                        c,
                        operator.strip(start..start + height, top),
                        self.panel.strip(0..height, left),
                        false,
                    );
                }
            }
        }
        Ok(squares)
    }
}
