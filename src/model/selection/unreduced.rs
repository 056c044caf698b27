//! The lasso on the rows themselves. It uses few columns, so where there are not many more rows than
//! columns, reducing them all would cost more than solving.

use crate::design::{Layout, Rows, Strided};
use crate::error::Result;
use crate::factor::EVEN_ORDERS;
use crate::factor::triangle::{SAFE_SQUARES, Triangle};
use crate::kernel::{Tile, squared_norm, vectorized};
use crate::matrix::{
    Columns, ColumnsMut, Matrix, as_column, column_blocks, copy_into, row_blocks, zeros,
};
use crate::model::data::Data;
use crate::model::{Loss, Objective, Reductions};
use crate::scalar::{NOISE_FLOOR, power_of_two};
use crate::solve::penalty::lasso::Lasso;
use crate::solve::plan::{self, Problem, Route};
use crate::{interrupt, parallel};

/// Columns in one task, and the rows of them that are read at a time.
const TASK_COLUMNS: usize = 128;
const TASK_ROWS: usize = 64;
/// A column that varies by less than this share of its noise is constant; see `spare_narrow_columns`.
const CONSTANT: f64 = 0.2;

pub(super) struct Unreduced {
    /// The weighted `[X | Y]`, about their means if there is an intercept. It is not triangular, so only
    /// its entries and its correlations have meaning.
    pub centred: Triangle<f64>,
    /// Of each column; empty without an intercept.
    means: Vec<f64>,
    pub weight: f64,
}

impl Unreduced {
    /// `None` if that is not the route, or the rows need the care of a summary.
    pub fn of(
        layout: &Layout,
        known: &Reductions,
        data: Option<&Data<'_>>,
        objectives: &[Objective],
    ) -> Result<Option<Self>> {
        let Some(data) = data.filter(|data| known.summaries.get().is_none() && data.x.is_array())
        else {
            return Ok(None);
        };
        let ((m, n), k) = (data.x.shape(), data.targets.len());
        let problem =
            Problem { rows: m, columns: n, is_inputs: layout.is_linear(), ..Problem::default() };
        let is_lasso = |each: &Objective| {
            each.loss == Loss::Squared
                && each.l1.uniform(layout.free).is_some()
                && each.bounds.as_ref().is_none_or(|own| own.are_signs(layout.free))
        };
        // Asking for the largest penalty is the start of a path.
        let count =
            if objectives.is_empty() { usize::MAX } else { objectives.len().saturating_mul(k) };
        if !plan::lasso_skips_reduction(&problem, count) || !objectives.iter().all(is_lasso) {
            return Ok(None);
        }
        let weights = data.weights_or_ones()?;
        if !weights.iter().all(|weight| SAFE_SQUARES.contains(weight)) {
            return Ok(None);
        }
        let (roots, weight) = (weights.map(f64::sqrt), weights.sum());
        let (mut whole, mut means) = (zeros(m, n + k)?, vec![0.0; n + k]);
        data.y.fill(0, whole.columns_mut(n, k))?;
        let precisions = [data.x.precisions()?, vec![0.0; k]].concat();

        // Each task finds the squared length of each row, in columns of unit length.
        let mut sizes = zeros::<f64>(m, (n + k).div_ceil(TASK_COLUMNS))?;
        let tasks = column_blocks(whole.all_mut(), TASK_COLUMNS)
            .zip(means.chunks_mut(TASK_COLUMNS))
            .zip(column_blocks(sizes.all_mut(), 1));
        parallel::for_each(
            tasks,
            64.0 * (m * n) as f64,
            |(((first, mut block), means), (_, mut sizes))| {
                let inputs = n.saturating_sub(first).min(block.ncols());
                let mut tile = Tile::new(inputs, m.min(TASK_ROWS))?;
                for (start, out) in row_blocks(block.columns_mut(0, inputs), TASK_ROWS) {
                    let mut tile = tile.view_mut();
                    data.x.fill_transposed((start, first), tile.columns_mut(0, out.nrows()));
                    Strided::from(tile.columns(0, out.nrows())).transposed().read(out);
                }
                for (j, mean) in means.iter_mut().enumerate() {
                    let (column, sizes) = (block.col_mut(j), sizes.col_mut(0));
                    let factor = squared_norm(column).recip();
                    if j < inputs && factor.is_finite() {
                        sizes
                            .iter_mut()
                            .zip(&*column)
                            .for_each(|(size, entry)| *size += entry * entry * factor);
                    }
                    *mean = centre(column, roots.as_slice(), weight, layout.free > 0);
                    let (square, is_zero) =
                        (squared_norm(column), || column.iter().all(|&entry| entry == 0.0));
                    let noise = CONSTANT * precisions[first + j].max(NOISE_FLOOR) * mean.abs();
                    if !SAFE_SQUARES.contains(&square) && !is_zero() {
                        sizes[0] = f64::NAN;
                    } else if j < inputs && square <= noise * noise * weight {
                        column.fill(0.0);
                    }
                }
                Ok(())
            },
        )?;
        let mut sizes: Vec<f64> = sizes.column_sum().component_mul(&weights).data.into();
        sizes.sort_unstable_by(f64::total_cmp);
        let is_even = sizes.iter().all(|size| !size.is_nan())
            && sizes[m - 1] <= power_of_two(EVEN_ORDERS) * sizes[m / 2];
        means.truncate((n + k) * layout.free);
        Ok(is_even.then(|| Self { centred: Triangle::new(whole, vec![0.0; k]), means, weight }))
    }

    /// Calls `keep` with the position of each objective, its coefficients and its numbers of steps.
    pub fn each_lasso(
        &self,
        objectives: &[Objective],
        mut keep: impl FnMut(usize, &Matrix<f64>, &[usize]),
    ) -> Result<()> {
        let (n, free) = (self.centred.unknowns(), self.means.len().min(1));
        let (mut solver, mut coef) =
            (Lasso::new(&self.centred)?, zeros(free + n, self.centred.targets())?);
        let mut order = Vec::from_iter(0..objectives.len());
        order.sort_by(|&a, &b| objectives[b].l1.of(free).total_cmp(&objectives[a].l1.of(free)));
        for step in order {
            let Objective { l1, l2, bounds, .. } = objectives[step].summed(self.weight)?;
            solver.is_positive = bounds.is_some();
            let found = solver
                .solve(&l1.diagonal()[free..], l2.diagonal().get(free..).unwrap_or_default())?;
            copy_into(coef.rows_range_mut(free..), found.x.all());
            for (target, mean) in self.means.iter().skip(n).enumerate() {
                coef[(0, target)] = found
                    .x
                    .col(target)
                    .iter()
                    .zip(&self.means)
                    .fold(*mean, |left, (x, mean)| left - x * mean);
            }
            keep(step, &coef, &found.iterations);
            plan::note(&Route::ActiveSet);
            interrupt::poll()?;
        }
        Ok(())
    }
}

/// Weights a column, about its mean if it `has_mean`, which is returned. The first entry is taken off
/// beforehand, so that a constant becomes exactly zero.
fn centre(column: &mut [f64], roots: &[f64], weight: f64, has_mean: bool) -> f64 {
    let first = if has_mean { column[0] } else { 0.0 };
    vectorized(
        #[inline(always)]
        || {
            column.iter_mut().zip(roots).for_each(|(entry, root)| *entry = (*entry - first) * root);
        },
    );
    if !has_mean {
        return 0.0;
    }
    let rest = as_column(column).dot(&as_column(roots)) / weight;
    column.iter_mut().zip(roots).for_each(|(entry, root)| *entry -= rest * root);
    first + rest
}
