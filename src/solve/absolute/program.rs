//! The linear program of a quantile regression, scaled and preconditioned.
//!
//! A change of unknowns makes the leading, absorbed columns orthogonal, and the others orthogonal
//! to them, so that a basis is only as ill-conditioned as its choice of rows. It also finds the
//! dependent columns, which are left out. After the `m` rows of data come `n` unit rows, one for
//! each new unknown, which make the first basis.
//!
//! In a tall problem every column is absorbed, penalties are rows of data, and unit rows cost
//! nothing. In a wide one that would square the size, so only the unpenalised columns are absorbed,
//! and the unit rows of the others are their penalties.

use std::sync::Arc;

use crate::design::{Strided, System};
use crate::error::{Error, Result};
use crate::factor::dense::{inner, product_work, solve_upper, solve_upper_from_right, subtract};
use crate::factor::reduce::{Reduction, reduce};
use crate::factor::updated::{DEPENDENCE_TOLERANCE, UpdatedQr};
use crate::kernel::largest_magnitude;
use crate::matrix::{
    Columns, ColumnsMut, Matrix, as_column, as_column_mut, copy_of, row_blocks, split_columns,
    tabulate, zeroed, zeros,
};
use crate::scalar::{Scalar, exponent_of, norm, power_of_two, scaling_exponent};
use crate::{interrupt, parallel};

/// A column of the user's design, which is held divided by `2^exponent`.
#[derive(Clone, Copy)]
struct ScaledColumn {
    index: usize,
    exponent: i32,
    /// The column's `l1` penalty, in the scaled units.
    penalty: f64,
}

/// The rows in the new unknowns, and what they cost.
pub struct Tableau {
    /// The rows of data, which the tables of several quantiles may share.
    pub a: Arc<Matrix<f64>>,
    /// The cost of each unit of a row's residual above zero. The unit rows come last.
    pub above: Vec<f64>,
    /// The cost of each unit of a row's residual below zero.
    pub below: Vec<f64>,
}

impl Tableau {
    /// Returns the same rows at the costs of the quantile `to`. Their costs must be those of the
    /// quantile `from`, with no penalty.
    pub fn at_quantile(&self, from: f64, to: f64) -> Self {
        Self {
            a: Arc::clone(&self.a),
            above: self.above.iter().map(|cost| cost / from * to).collect(),
            below: self.below.iter().map(|cost| cost / (1.0 - from) * (1.0 - to)).collect(),
        }
    }

    /// Returns the derivative of row `i`'s cost with respect to its residual, on a `side` that is
    /// ±1 or 0.
    #[inline]
    pub fn marginal_cost(&self, i: usize, side: f64) -> f64 {
        marginal_cost(self.above[i], self.below[i], side)
    }

    /// Returns the sign of a residual of row `i`, or 0 if that row costs nothing.
    #[inline]
    pub fn side(&self, i: usize, residual: f64) -> f64 {
        side_of(self.above[i], self.below[i], residual)
    }
}

/// [`Tableau::marginal_cost`] for a row with these costs, in a form that loops over all rows can use.
#[inline(always)]
pub fn marginal_cost(above: f64, below: f64, side: f64) -> f64 {
    side * if side > 0.0 { above } else { below }
}

/// [`Tableau::side`] for a row with these costs.
#[inline(always)]
pub fn side_of(above: f64, below: f64, residual: f64) -> f64 {
    if above + below > 0.0 { 1.0_f64.copysign(residual) } else { 0.0 }
}

/// The rows whose weight is not zero.
struct WeightedRows {
    design: Matrix<f64>,
    b: Vec<f64>,
    /// The weights, in their scaled units.
    weights: Vec<f64>,
}

/// The columns that a program keeps, and the change of unknowns that absorbs the leading ones.
struct AbsorbedColumns {
    /// The absorbed columns, followed by the later columns that they do not span.
    kept: Vec<usize>,
    /// The R factor of the absorbed columns.
    triangle: Matrix<f64>,
    /// The least-squares coefficients of each later column on the absorbed ones.
    shares: Matrix<f64>,
}

/// A quantile regression in both the given unknowns and the preconditioned ones.
pub struct QuantileProgram {
    /// The rows of data, changed only by powers of two.
    pub given: Matrix<f64>,
    /// The targets of the rows of data, divided by `2^target_exponent`.
    pub b: Vec<f64>,
    pub table: Tableau,
    /// The largest entry of each row, in the given unknowns.
    pub sizes: Vec<f64>,
    /// The row that holds each unknown's penalty.
    pub penalty_rows: Vec<Option<usize>>,
    /// The number of absorbed columns, which come first.
    pub absorbed: usize,
    /// The absorbed columns of `given` are those of the table times this triangle.
    triangle: Matrix<f64>,
    /// The combinations of absorbed columns that were taken from the others.
    shares: Matrix<f64>,
    columns: Vec<ScaledColumn>,
    target_exponent: i32,
}

impl QuantileProgram {
    pub fn new(system: &System<'_, f64>, quantile: f64, l1: &[f64]) -> Result<Self> {
        let WeightedRows { design, mut b, weights } = weighted_rows(system)?;
        let m = b.len();
        let side_costs = [2.0 * quantile, 2.0 * (1.0 - quantile)];
        let target_exponent = scaling_exponent(largest_magnitude(&b));
        b.iter_mut().for_each(|b| *b *= power_of_two(-target_exponent));
        let [mut above, mut below] =
            side_costs.map(|cost| weights.iter().map(|weight| cost * weight).collect::<Vec<_>>());

        let describe = |index: usize| {
            let column = design.col(index);
            let l1 = l1.get(index).unwrap_or(&0.0);
            let exponent = scaling_exponent(largest_magnitude(column));
            let penalty = l1.ldexp(-exponent - 2 * system.weight_exponent());
            // A penalty above the largest possible derivative of the loss keeps a coefficient at
            // zero.
            let factor = side_costs[0].max(side_costs[1]) * power_of_two(-exponent);
            let steepest = || column.iter().zip(&weights).map(|(a, w)| a.abs() * factor * w).sum();
            (penalty == 0.0 || penalty < steepest()).then_some(ScaledColumn {
                index,
                exponent,
                penalty,
            })
        };
        let mut columns: Vec<_> = (0..design.ncols()).filter_map(describe).collect();
        columns.sort_by_key(|column| column.penalty > 0.0);
        let free = columns.partition_point(|column| column.penalty == 0.0);
        let candidates = if m >= columns.len() { columns.len() } else { free };

        let mut given = zeros(m + candidates - free, columns.len())?;
        let mut penalty_rows = vec![None; columns.len()];
        for (j, column) in columns.iter().enumerate() {
            let source = design.col(column.index);
            let factor = power_of_two(-column.exponent);
            given.col_mut(j).iter_mut().zip(source).for_each(|(to, from)| *to = from * factor);
            if (free..candidates).contains(&j) {
                // A small penalty is a small row, which leaves a dependent column dependent.
                let entry = 1.0.ldexp(exponent_of(column.penalty).min(0));
                given[(b.len(), j)] = entry;
                penalty_rows[j] = Some(b.len());
                b.push(0.0);
                above.push(column.penalty / entry);
                below.push(column.penalty / entry);
            }
        }

        let AbsorbedColumns { kept, triangle, shares } = absorb_columns(&given, candidates)?;
        if kept.len() < columns.len() {
            given = tabulate(b.len(), kept.len(), |i, j| given[(i, kept[j])])?;
        }
        // Fresh pages cost more than filling them, so the design's are used again.
        let mut a = if design.shape() == given.shape() {
            design
        } else {
            drop(design);
            zeros(b.len(), kept.len())?
        };
        a.as_mut_slice().copy_from_slice(given.as_slice());
        let mut program = Self {
            table: Tableau { a: Arc::new(a), above, below },
            sizes: zeroed(b.len() + kept.len(), 1)?,
            penalty_rows: kept.iter().map(|&j| penalty_rows[j]).collect(),
            columns: kept.iter().map(|&j| columns[j]).collect(),
            absorbed: triangle.ncols(),
            given,
            b,
            triangle,
            shares,
            target_exponent,
        };
        program.precondition()?;
        Ok(program)
    }

    pub fn unknowns(&self) -> usize {
        self.columns.len()
    }

    /// Changes the unknowns of the table, and describes the unit rows.
    fn precondition(&mut self) -> Result<()> {
        /// The number of rows in one task, which stay in the cache from one column to the next.
        const PRECONDITIONING_BLOCK_ROWS: usize = 384;
        let a = Arc::get_mut(&mut self.table.a).expect("the rows are not shared yet");
        let (m, n) = a.shape();
        let work = product_work::<f64>(m, n, self.absorbed);
        parallel::for_each(
            row_blocks(a.all_mut(), PRECONDITIONING_BLOCK_ROWS),
            work,
            |(_, block)| {
                let (absorbed, others) = split_columns(block, self.absorbed);
                subtract(others, absorbed.all(), self.shares.all())?;
                solve_upper_from_right(self.triangle.all(), absorbed);
                Ok(())
            },
        )?;
        for j in 0..n {
            let entries = self.sizes.iter_mut().zip(self.given.col(j));
            entries.for_each(|(size, entry)| *size = size.max(entry.abs()));
            let mut cost = 0.0;
            if j >= self.absorbed {
                let size = power_of_two(scaling_exponent(norm(a.col(j))));
                a.col_mut(j).iter_mut().for_each(|entry| *entry /= size);
                self.sizes[m + j] = size;
                self.penalty_rows[j] = Some(m + j);
                cost = self.columns[j].penalty / size;
            }
            self.table.above.push(cost);
            self.table.below.push(cost);
        }
        Ok(())
    }

    /// Takes a point from the unknowns of the table to those of `given`.
    pub fn to_given(&self, mut x: Vec<f64>) -> Result<Vec<f64>> {
        let (absorbed, others) = x.split_at_mut(self.absorbed);
        let sizes = &self.sizes[self.b.len() + self.absorbed..];
        others.iter_mut().zip(sizes).for_each(|(x, size)| *x /= size);
        solve_upper(self.triangle.all(), as_column_mut(absorbed))?;
        subtract(as_column_mut(absorbed), self.shares.all(), as_column(others))?;
        Ok(x)
    }

    /// Takes the unknowns of `given` to the user's `count` coefficients.
    pub fn to_user_units(&self, x: &[f64], count: usize) -> Vec<f64> {
        let mut coefficients = vec![0.0; count];
        for (column, x) in self.columns.iter().zip(x) {
            coefficients[column.index] = x.ldexp(self.target_exponent - column.exponent);
        }
        coefficients
    }
}

/// Reads the rows whose weight is not zero, and refuses NaN and inf.
fn weighted_rows(system: &System<'_, f64>) -> Result<WeightedRows> {
    let design = system.a.to_matrix()?;
    let (m, n) = design.shape();
    let first_bad = |column: &[f64]| {
        if largest_magnitude(column).is_finite() {
            return None;
        }
        column.iter().position(|entry| !entry.is_finite())
    };
    if let Some((row, column)) = (0..n).filter_map(|j| Some((first_bad(design.col(j))?, j))).min() {
        return Err(Error::NotFinite { input: "the matrix", row, column });
    }
    let b = system.b.to_matrix()?.col(0).to_vec();
    if let Some(row) = first_bad(&b) {
        return Err(Error::NotFinite { input: "the right-hand side", row, column: 0 });
    }
    let mut weights = vec![1.0; m];
    if let Some(source) = system.weights {
        source.fill(0, &mut weights)?;
    }
    if !weights.contains(&0.0) {
        return Ok(WeightedRows { design, b, weights });
    }
    let rows: Vec<_> = (0..m).filter(|&i| weights[i] > 0.0).collect();
    let pick = |values: &[f64]| rows.iter().map(|&i| values[i]).collect();
    let design = tabulate(rows.len(), n, |i, j| design[(rows[i], j)])?;
    Ok(WeightedRows { design, b: pick(&b), weights: pick(&weights) })
}

/// Absorbs the independent columns among the first `candidates`.
fn absorb_columns(given: &Matrix<f64>, candidates: usize) -> Result<AbsorbedColumns> {
    /// The number of columns that are factored at a time: enough for the products to run near their
    /// peak.
    const ABSORBED_BATCH_COLUMNS: usize = 64;
    let (m, n) = given.shape();
    let mut reduced = if m > n && n > 0 {
        let mut triangle =
            reduce(&System::<f64>::of(&Strided::from(given.all())), Reduction::Householder)?;
        (0..n).for_each(|j| triangle.rescale(j, 0));
        triangle.data
    } else {
        copy_of(given.all())?
    };
    let mut qr = UpdatedQr::new(reduced.nrows())?;
    let mut kept = Vec::new();
    for first in (0..candidates).step_by(ABSORBED_BATCH_COLUMNS) {
        interrupt::poll()?;
        let taken =
            qr.append(reduced.columns_mut(first, ABSORBED_BATCH_COLUMNS.min(candidates - first)))?;
        kept.extend((first..).zip(taken).filter_map(|(j, taken)| taken.then_some(j)));
    }
    let absorbed = kept.len();
    let others = reduced.columns_range(candidates..);
    let shares = qr.solve(others)?;
    let mut outside = copy_of(others)?;
    let coordinates = inner(qr.q(), others)?;
    subtract(outside.all_mut(), qr.q(), coordinates.all())?;
    let is_outside = |&j: &usize| norm(outside.col(j)) > DEPENDENCE_TOLERANCE * norm(others.col(j));
    kept.extend((0..others.ncols()).filter(is_outside).map(|j| candidates + j));
    let later = &kept[absorbed..];
    let shares = tabulate(absorbed, later.len(), |i, j| shares[(i, later[j] - candidates)])?;
    Ok(AbsorbedColumns { kept, triangle: copy_of(qr.r())?, shares })
}
