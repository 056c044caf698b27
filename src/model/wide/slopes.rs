//! The coefficients for one ridge, or for none.
//!
//! With `λ = W r / l2`, the slopes are `Xᵀλ`, and the equations are `X Xᵀλ + l2 W⁻¹λ + intercept = y`
//! with `sum(λ) = 0`. They hold only the user's own numbers, so refining `λ` on them in double-double
//! removes every error of the triangle.

use super::{CONDITION_LIMIT, RowSpace, SAFE, Transposed};
use crate::design::{Rows, Table, map_rows};
use crate::double::Double;
use crate::error::Result;
use crate::factor::dense::{inner, solve_normal};
use crate::factor::estimate::{extremes, rounding_level};
use crate::kernel::{Tile, add_inner_extended, subtract_extended, subtract_product};
use crate::matrix::{Columns, ColumnsMut, Matrix, copy_of, split_columns, tabulate, zeros};
use crate::model::data::Data;
use crate::solve::TOLERANCE;
use crate::solve::penalty::ridge::penalised;
use crate::solve::plan::{self, Route};
use crate::{interrupt, parallel};

const MOST_STEPS: usize = 6;
/// With more targets, refinement is skipped if the bound on their errors is below [`ROUGH`].
const FEW_TARGETS: usize = 4;
/// The bound is about a hundred times the error.
const ROUGH: f64 = 100.0 * TOLERANCE;

impl RowSpace {
    /// The coefficients, the intercept first, unless the rows are too nearly dependent for `l2`.
    pub fn solve(&self, data: &Data<'_>, l2: f64) -> Result<Option<Matrix<f64>>> {
        let (order, free) = (self.triangle.unknowns(), self.centring.free());
        let Some(y) = Self::targets(data)?.filter(|_| l2 < SAFE.end) else { return Ok(None) };
        let bidiagonal = self.bidiagonal.as_ref();
        let whole = (bidiagonal.is_none() && l2 > 0.0)
            .then(|| penalised(&self.triangle, &vec![l2; order]))
            .transpose()?;
        let r = whole.as_ref().unwrap_or(&self.triangle).r();
        let ends = bidiagonal
            .map_or_else(|| extremes(r, &vec![1.0; order]), |found| Ok(found.extremes(l2)))?;
        if ends.cond() > CONDITION_LIMIT || ends.smallest <= self.noise {
            return Ok(None);
        }
        let invert = |mut g: Matrix<f64>| match bidiagonal {
            Some(found) => found.solve(&[l2], g.all()),
            None => solve_normal(r, g.all_mut()).map(|()| g),
        };

        let ((m, n), k) = (data.x.shape(), y.ncols());
        let (mut coef, roots) = (zeros(free + n, k)?, &self.centring.roots);
        if k > FEW_TARGETS
            && rounding_level(order) * ends.cond() * self.triangle.amplification < ROUGH
        {
            let omega = -invert(self.centring.inward(copy_of(y.all())?))?;
            let source = Transposed { x: &data.x, centring: &self.centring };
            map_rows(&source, coef.rows_range_mut(free..), 2 * omega.len(), |_, rows, out| {
                subtract_product(out, rows.all(), omega.all());
                Ok(())
            })?;
            if free > 0 {
                let (mut first, weighted) = (zeros(n, 1)?, self.centring.outward(&omega)?);
                data.x.fill_transposed((0, 0), first.all_mut());
                let fitted = inner(first.all(), coef.rows_range(1..))?;
                (0..k).for_each(|j| {
                    coef[(0, j)] = y[(0, j)] - fitted[j] + l2 * weighted[(0, j)] / roots[0]
                });
            }
            plan::note(&Route::RowSpace);
            return Ok(Some(coef));
        }

        let weights = data.weights_or_ones()?;
        let (mut lambda, mut misfit, mut first_energy) =
            (vec![Double::ZERO; m * k], y.clone(), Vec::new());
        for step in 0..=MOST_STEPS {
            let g = self.centring.inward(misfit);
            let omega = invert(copy_of(g.all())?)?;
            let energy = Vec::from_iter((0..k).map(|j| g.column(j).dot(&omega.column(j))));
            if step == 0 {
                first_energy = energy;
            } else if energy
                .iter()
                .zip(&first_energy)
                .all(|(left, first)| *left <= (TOLERANCE / 8.0).powi(2) * first)
            {
                plan::note(&Route::RowSpace);
                return Ok(Some(coef));
            }
            for (own, change) in
                lambda.chunks_mut(m).zip(self.centring.outward(&omega)?.as_slice().chunks(m))
            {
                own.iter_mut()
                    .zip(change.iter().zip(roots))
                    .for_each(|(own, (change, root))| *own = *own + (change * root).into());
                if free > 0 {
                    own[0] = -own[1..].iter().copied().sum::<Double>();
                }
            }
            let (slopes, fitted) = through_inputs(&data.x, &lambda)?;
            coef.rows_range_mut(free..).copy_from(&slopes);
            let left = |i: usize, j: usize| {
                Double::from(y[(i, j)])
                    - fitted[j * m + i]
                    - lambda[j * m + i].times(l2) / weights[i].into()
            };
            (0..k * free).for_each(|j| coef[(0, j)] = left(0, j).hi);
            misfit = tabulate(m, k, |i, j| (left(i, j) - left(0, j).times(free as f64)).hi)?;
        }
        Ok(None)
    }
}

/// `Xᵀλ` and `X Xᵀλ`, in one pass and in double-double. Each run of `lambda` is one target's.
fn through_inputs(x: &Table<'_>, lambda: &[Double]) -> Result<(Matrix<f64>, Vec<Double>)> {
    /// Inputs in one tile, and in one task.
    const HEIGHT: usize = 128;
    const INPUTS: usize = 1024;
    let (m, n) = x.shape();
    let negated = Vec::from_iter(lambda.iter().map(|&each| -each));
    let leaf = |index: usize| {
        let inputs = index * INPUTS..n.min((index + 1) * INPUTS);
        let (mut slopes, mut sums) =
            (zeros(inputs.len(), lambda.len() / m)?, vec![Double::ZERO; lambda.len()]);
        let mut tile = Tile::new(HEIGHT, m + 2)?;
        for start in inputs.clone().step_by(HEIGHT) {
            let (mut rows, mut r) = split_columns(tile.top_mut(HEIGHT.min(inputs.end - start)), m);
            x.fill_transposed((0, start), rows.all_mut());
            for (j, (own, sums)) in negated.chunks(m).zip(sums.chunks_mut(m)).enumerate() {
                r.fill(0.0);
                subtract_extended(r.all_mut(), rows.all(), own);
                add_inner_extended(sums, rows.all(), r.all());
                slopes.col_mut(j)[start - inputs.start..][..r.nrows()].copy_from_slice(r.col(0));
            }
            interrupt::poll()?;
        }
        Ok((vec![slopes], sums))
    };
    let work = 32.0 * (n * lambda.len()) as f64;
    let (parts, sums) = parallel::reduce(n.div_ceil(INPUTS), work, leaf, |mut a, b| {
        a.0.extend(b.0);
        a.1.iter_mut().zip(b.1).for_each(|(sum, more)| *sum = *sum + more);
        Ok(a)
    })?;
    Ok((tabulate(n, lambda.len() / m, |i, j| parts[i / INPUTS][(i % INPUTS, j)])?, sums))
}
