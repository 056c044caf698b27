//! Columns that the caller's own function makes.

use super::{Domain, InputSample, Kind, Motion, Noise};
use crate::derivative::{FunctionValues, derivative};
use crate::design::{Rows, fold_rows};
use crate::error::Result;
use crate::matrix::{Columns, ColumnsMut, Matrix, View, ViewMut, row_blocks, tabulate, zeros};

pub struct Callback<F> {
    pub columns: usize,
    /// The function overwrites its second argument with the columns for the inputs in its first. It
    /// returns the [precision](crate::design::Dtype::precision) that each column was computed in.
    pub function: F,
}

impl<F> Kind for Callback<F>
where
    F: Fn(View<'_, f64>, ViewMut<'_, f64>) -> Result<Vec<f64>> + Send + Sync,
{
    fn columns(&self) -> usize {
        self.columns
    }

    fn fill(
        &self,
        x: View<'_, f64>,
        _: &[Domain],
        hi: ViewMut<'_, f64>,
        _: Option<ViewMut<'_, f64>>,
    ) -> Result<()> {
        (self.function)(x, hi).map(drop)
    }

    fn differentiate(
        &self,
        Motion { x, rates, step }: Motion<'_>,
        _: &[Domain],
        _: &mut [f64],
        mut out: ViewMut<'_, f64>,
    ) -> Result<()> {
        let evaluate = |rows: &[usize], shift: f64| {
            let moved = tabulate(rows.len(), x.ncols(), |i, j| {
                x[(rows[i], j)] + shift * rates[(rows[i], j)]
            })?;
            let mut values = zeros(rows.len(), self.columns)?;
            let precisions = (self.function)(moved.all(), values.all_mut())?;
            // A shift that rounding has lost would make any function look flat.
            for (i, &row) in rows.iter().enumerate() {
                if moved.row(i) == x.row(row) && rates.row(row).iter().any(|&rate| rate != 0.0) {
                    values.fill_row(i, f64::NAN);
                }
            }
            Ok(FunctionValues { values, precision: precisions.into_iter().fold(0.0, f64::max) })
        };
        out.copy_from(&derivative(out.shape(), step, evaluate)?);
        Ok(())
    }

    fn noise(
        &self,
        _: &[Domain],
        InputSample { precisions, rows }: &InputSample<'_>,
    ) -> Result<Vec<Noise>> {
        /// The function is called on this many rows, to learn what type it returns.
        const TRIAL_ROWS: usize = 16;
        let Some(x) = rows else { return Ok(vec![Noise::default(); self.columns]) };
        let mut head = zeros(x.shape().0.min(TRIAL_ROWS), precisions.len())?;
        x.fill(0, head.all_mut())?;
        let computed = (self.function)(head.all(), zeros(head.nrows(), self.columns)?.all_mut())?;
        // Several inputs may be linearly dependent to within their precision, and the columns can
        // inherit that dependence. A single input has none to pass on.
        let inherited =
            if precisions.len() > 1 { precisions.iter().copied().fold(0.0, f64::max) } else { 0.0 };
        let noise = |precision: f64| Noise { relative: precision.max(inherited), absolute: 0.0 };
        Ok(computed.into_iter().map(noise).collect())
    }

    fn given(&self) -> usize {
        self.columns
    }

    fn is_callback(&self) -> bool {
        true
    }
}

/// Picks a few rows of `x` on which to try a function. They are complete rows, with no NaN or inf.
/// Some are evenly spaced through `x`, and the others give each of its first columns its least and
/// its greatest value over the complete rows.
pub fn varied_rows(x: &dyn Rows<f64>) -> Result<Matrix<f64>> {
    const MOST_VARIED_COLUMNS: usize = 64;
    const EVENLY_SPACED_ROWS: usize = 8;
    let (m, n) = x.shape();
    // Each slot keeps `(score, row)` for the complete row of least score. There are two slots for
    // the extremes of each column, and then one for each evenly spaced row.
    let extreme_slots = 2 * n.min(MOST_VARIED_COLUMNS);
    let least = |a @ (a_score, _): (f64, usize), b @ (b_score, _): (f64, usize)| {
        if b_score < a_score { b } else { a }
    };
    let each = |slots: &mut Vec<(f64, usize)>, start: usize, block: View<'_, f64>| {
        let mut complete = vec![true; block.nrows()];
        (0..n).for_each(|j| {
            complete
                .iter_mut()
                .zip(block.col(j))
                .for_each(|(is_complete, x)| *is_complete &= x.is_finite())
        });
        for (slot, best) in slots.iter_mut().enumerate() {
            let score = |i: usize| match slot.checked_sub(extreme_slots) {
                Some(place) => (start + i).abs_diff(place * m / EVENLY_SPACED_ROWS) as f64,
                None => block[(i, slot / 2)] * if slot % 2 == 0 { 1.0 } else { -1.0 },
            };
            *best = (0..block.nrows())
                .filter(|&i| complete[i])
                .map(|i| (score(i), start + i))
                .fold(*best, least);
        }
        Ok(())
    };
    let slots = fold_rows(
        x,
        vec![(f64::INFINITY, m); extreme_slots + EVENLY_SPACED_ROWS],
        each,
        |a, b| a.into_iter().zip(b).map(|(a, b)| least(a, b)).collect(),
    )?;
    let rows = std::collections::BTreeSet::from_iter(
        slots.iter().map(|&(_, row)| row).filter(|&row| row < m),
    );
    let mut chosen = zeros(rows.len(), n)?;
    rows.into_iter()
        .zip(row_blocks(chosen.all_mut(), 1))
        .try_for_each(|(row, (_, out))| x.fill(row, out))?;
    Ok(chosen)
}
