//! Many targets of one design, by the solution operator `P = (AᵀA + l2)⁻¹ Aᵀ`.
//!
//! The [operator](super::operator_matrix) is formed once in double precision. Each block of targets then
//! costs one product. Where residual sums of squares are wanted, that product gives the targets'
//! [coordinates](super::coordinates), from which both the solutions and those sums follow.

use std::sync::OnceLock;

use super::coordinates::{CoordinateBlock, ResidualSums, weighted_row_squares};
use super::factor::{NormalFactor, Scaling};
use super::operator_matrix::OperatorMatrix;
use super::problem::{
    Goal, NormalProblem, NormalSolutions, SECOND_SAMPLE_ROWS, TARGET_SAMPLE_ROWS, TargetFit,
};
use crate::design::shifted::Shifted;
use crate::error::Result;
use crate::factor::cross_products::CrossProducts;
use crate::factor::dense::product_work;
use crate::kernel::{Packed, Precision, RUN_ROWS, Tile, add_strip_product, vectorized};
use crate::matrix::{
    Columns, ColumnsMut, ViewMut, column_blocks, row_blocks, split_columns, zeros,
};
use crate::parallel::once;
use crate::scalar::EPS;
use crate::{interrupt, parallel};

/// The most targets in a block. In row-major order, their entries make runs that the memory reads at full speed.
const MOST_BLOCK_TARGETS: usize = 768;
/// Up to this many unknowns, reading the targets costs as much as multiplying them.
const FEW_UNKNOWNS: usize = 96;
/// With many unknowns, the most targets that are packed together and share each read of the operator.
const PANEL_TARGETS: usize = 96;
/// With few unknowns, a product prefetches the targets that lie this many strips further on.
const STRIPS_AHEAD: usize = 4;
/// A second Cholesky factorisation squares the relative error of the operator, which may be up to this.
const LARGEST_OPERATOR_ERROR: f64 = 1e-8;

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

/// The operator of one problem, with all that is needed to apply it to a block of targets.
struct SolutionOperator<'a> {
    scaling: &'a Scaling<'a>,
    factor: &'a NormalFactor,
    goal: Goal,
    matrix: OperatorMatrix,
    /// An unknown whose column is constant, with that constant. It takes up the shifts of the targets.
    constant: Option<(usize, f64)>,
}

impl<'a> SolutionOperator<'a> {
    fn new(scaling: &'a Scaling<'a>, factor: &'a NormalFactor, goal: Goal) -> Result<Self> {
        let constant = if scaling.problem.has_intercept {
            Some((scaling.a.columns(), 1.0))
        } else {
            factor.constant_column().map(|j| (j, scaling.offsets[j]))
        };
        let matrix = OperatorMatrix::new(scaling, factor, goal)?;
        Ok(Self { scaling, factor, goal, matrix, constant })
    }

    /// Solves every target whose error it can bound, in single precision where that will do. Returns
    /// `None` if it can bound none of a sample, since nearly all would then be solved twice.
    fn solve_all(&self) -> Result<Option<NormalSolutions>> {
        let p = self.scaling.unknowns();
        let (m, k) = self.scaling.problem.b.shape();
        let are_solved = |fits: &[TargetFit]| fits.iter().all(TargetFit::is_solved);
        let mut fits = vec![TargetFit::default(); k];
        let mut in_single = None;
        if self.goal.has_single_results() {
            // The first few targets show whether single precision suits them.
            let packed = Packed::<f32>::of_transpose(self.matrix.rows.view())?;
            let first_fits = &mut fits[..k.min(f32::STRIP_COLUMNS)];
            let mut x = zeros(p, first_fits.len())?;
            let formed_residuals = self.solve_block(&packed, 0, x.all_mut(), first_fits)?;
            in_single = (are_solved(first_fits) && 2 * formed_residuals <= first_fits.len())
                .then_some(packed);
        }
        let in_double = OnceLock::new();
        let packed_in_double =
            || once(&in_double, || Packed::<f64>::of_transpose(self.matrix.rows.view()));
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
                self.solve_block(packed_in_double()?, first, x, fits).map(drop)
            },
        )?;
        Ok(Some(NormalSolutions { x, fits }))
    }

    /// Whether the error can be bounded for any of a few targets, which are evenly spaced.
    fn solves_any_of_sample(&self, packed: &Packed<f64>) -> Result<bool> {
        const TRIAL_TARGETS: usize = 16;
        let (_, count) = self.scaling.problem.b.shape();
        let mut x = zeros(self.scaling.unknowns(), 1)?;
        for target in (0..count).step_by(count.div_ceil(TRIAL_TARGETS).max(1)) {
            let mut fit = [TargetFit::default()];
            self.solve_block(packed, target, x.all_mut(), &mut fit)?;
            if fit[0].is_solved() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Solves the targets from `first` on, which have a column of `x` and an entry of `fits` each. Returns the
    /// number whose residuals had to be formed.
    fn solve_block<R: Precision>(
        &self,
        packed: &Packed<R>,
        first: usize,
        x: ViewMut<'_, f64>,
        fits: &mut [TargetFit],
    ) -> Result<usize> {
        let Self { scaling, factor, goal, .. } = *self;
        let (p, k) = x.shape();
        let mut b = Shifted::new(
            scaling.problem.b,
            first..first + k,
            TARGET_SAMPLE_ROWS,
            self.constant.is_some(),
        )?;
        // Everything here has a row for each target, so that loops over the targets run on whole vectors.
        let mut products = Tile::new(k, p + 1)?;
        let squares = self.multiply(packed, &b, products.view_mut())?;
        let (mut y, sums) = split_columns(products.view_mut(), p);
        let ResidualSums { rss, formed } =
            match self.matrix.coordinate_form.as_ref().zip(goal.rss_tolerance) {
                Some((form, tolerance)) => {
                    let l2 = if scaling.problem.l2.is_empty() { &[] } else { &scaling.l2[..] };
                    CoordinateBlock {
                        matrix: &self.matrix,
                        form,
                        b: &b,
                        squares: &squares,
                        l2,
                        tolerance,
                    }
                    .solve::<R>(y.all_mut())?
                }
                None => ResidualSums { rss: vec![f64::NAN; k], formed: 0 },
            };
        let mut squared_lengths = weighted_row_squares(y.all(), |j| factor.lengths[j].powi(2));
        // These stay the squared lengths of the solutions for the shifted targets.
        let shifted_squares = squared_lengths.clone();
        if let Some((j, constant)) = self.constant
            && !scaling.problem.has_intercept
        {
            for (target, y) in y.col_mut(j).iter_mut().enumerate() {
                let whole = *y + b.shifts[target] * b.scales[target] / constant;
                squared_lengths[target] += (whole * whole - *y * *y) * factor.lengths[j].powi(2);
                *y = whole;
            }
        }
        let unit_error = self.matrix.unit_error::<R>(factor);
        let per_weight = factor.total_weight().sqrt().recip();
        let suits = |target: usize| {
            let typical = squares[target].sqrt() * per_weight;
            goal.suits_target(b.small_steps[target] * b.scales[target], typical)
        };
        if !vectorized(
            #[inline(always)]
            || (0..k).fold(true, |all, target| all & suits(target)),
        ) {
            b.measure_steps_again(SECOND_SAMPLE_ROWS)?;
        }
        let weight_unit = scaling.weight_unit();
        let least_error = scaling.a.rounding_margin * EPS;
        let [shifts, scales, small_steps, squares, sums, rss, squared_lengths, shifted_squares] = [
            &b.shifts[..],
            &b.scales,
            &b.small_steps,
            &squares,
            sums.col(0),
            &rss,
            &squared_lengths,
            &shifted_squares,
        ]
        .map(|values| &values[..k]);
        vectorized(
            #[inline(always)]
            || {
                for (target, fit) in fits[..k].iter_mut().enumerate() {
                    let scale = scales[target];
                    let size = squares[target].sqrt();
                    let error =
                        unit_error * size + self.matrix.error * shifted_squares[target].sqrt();
                    let error = if error == 0.0 {
                        EPS
                    } else {
                        error / squared_lengths[target].sqrt() + least_error
                    };
                    let has_underflowed =
                        (size == 0.0) & (shifted_squares[target] + sums[target].abs() > 0.0);
                    let has_rough_rss = rss[target] == f64::INFINITY;
                    let is_solved = goal
                        .suits_target(small_steps[target] * scale, size * per_weight)
                        & !has_underflowed
                        & !has_rough_rss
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
        Ok(formed)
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
        let padded_columns = b.columns().next_multiple_of(width);
        let mut panel = Packed::<R>::new(panel_rows, panel_targets)?;
        let mut scratch = None;
        let mut squares = vec![0.0; b.columns()];
        let mut excesses = vec![0.0; b.columns()];
        let mut of_run = vec![0.0; panel_targets];
        for (start, roots) in (0..).step_by(panel_rows).zip(self.matrix.roots.chunks(panel_rows)) {
            for (first, rows) in row_blocks(products.all_mut(), panel_targets) {
                let targets = first..first + rows.nrows();
                for (index, mut run) in panel.runs_mut(roots.len()).enumerate() {
                    let roots = &roots[index * RUN_ROWS..][..run.rows];
                    let (source, shifting) =
                        b.block(start + index * RUN_ROWS, roots, targets.clone(), &mut scratch)?;
                    let of_run = &mut of_run[..targets.len()];
                    shifting.pack(source, &mut run, (0, 0), of_run);
                    move_to_sums(
                        of_run,
                        &mut squares[targets.clone()],
                        &mut excesses[targets.clone()],
                    );
                }
                // After its last strip, a run of rows goes on with the first strip of the next run.
                let ahead = first + STRIPS_AHEAD * width;
                let upcoming = if has_few_unknowns {
                    b.address(start + ahead / padded_columns * panel_rows, ahead % padded_columns)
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
}

/// Adds the `terms` to the `sums` and zeroes them, by Kahan's method: `excesses` is what rounding has
/// added to each sum. The errors of a plain sum of like squares grow with the rows, and would be
/// left in a difference of norms.
fn move_to_sums(terms: &mut [f64], sums: &mut [f64], excesses: &mut [f64]) {
    for ((term, sum), excess) in terms.iter_mut().zip(sums).zip(excesses) {
        let corrected = std::mem::take(term) - *excess;
        let new_sum = *sum + corrected;
        *excess = (new_sum - *sum) - corrected;
        *sum = new_sum;
    }
}
