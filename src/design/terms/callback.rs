//! Columns that the caller's own function makes.

use super::{Domain, Kind, Noise, Sample};
use crate::design::{Rows, fold_rows};
use crate::error::Result;
use crate::matrix::{Columns, ColumnsMut, Matrix, View, ViewMut, row_blocks, zeros};

pub struct Callback<F> {
    pub columns: usize,
    /// Overwrites its second argument, from the inputs in the first. Returns the
    /// [precision](crate::design::Dtype::precision) that each column was computed in.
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

    fn noise(&self, _: &[Domain], Sample { precisions, rows }: &Sample<'_>) -> Result<Vec<Noise>> {
        /// Rows that show what type the function returns.
        const TRIAL_ROWS: usize = 16;
        let Some(x) = rows else { return Ok(vec![Noise::default(); self.columns]) };
        let mut head = zeros(x.shape().0.min(TRIAL_ROWS), precisions.len())?;
        x.fill(0, head.all_mut())?;
        let own = (self.function)(head.all(), zeros(head.nrows(), self.columns)?.all_mut())?;
        // Several inputs may depend on each other, and pass that on.
        let inherited =
            precisions.iter().copied().filter(|_| precisions.len() > 1).fold(0.0, f64::max);
        Ok(own
            .into_iter()
            .map(|own| Noise { relative: own.max(inherited), absolute: 0.0 })
            .collect())
    }

    fn given(&self) -> usize {
        self.columns
    }

    fn is_callback(&self) -> bool {
        true
    }
}

/// A few rows to try a function on. They have no missing value, they are spread over `x`, and each
/// of its first columns takes its least and its greatest value among them.
pub fn varied_rows(x: &dyn Rows<f64>) -> Result<Matrix<f64>> {
    const COLUMNS: usize = 64;
    const SPREAD: usize = 8;
    let (m, n) = x.shape();
    // Each slot keeps the complete row of least score.
    let (ends, least) =
        (2 * n.min(COLUMNS), |a: (f64, usize), b: (f64, usize)| if b.0 < a.0 { b } else { a });
    let each = |slots: &mut Vec<(f64, usize)>, start: usize, block: View<'_, f64>| {
        let mut complete = vec![true; block.nrows()];
        (0..n).for_each(|j| {
            complete.iter_mut().zip(block.col(j)).for_each(|(is, x)| *is &= x.is_finite())
        });
        for (slot, best) in slots.iter_mut().enumerate() {
            let score = |i: usize| match slot.checked_sub(ends) {
                Some(place) => (start + i).abs_diff(place * m / SPREAD) as f64,
                None => block[(i, slot / 2)] * if slot % 2 == 0 { 1.0 } else { -1.0 },
            };
            *best = (0..block.nrows())
                .filter(|&i| complete[i])
                .map(|i| (score(i), start + i))
                .fold(*best, least);
        }
        Ok(())
    };
    let slots = fold_rows(x, vec![(f64::INFINITY, m); ends + SPREAD], each, |a, b| {
        a.into_iter().zip(b).map(|(a, b)| least(a, b)).collect()
    })?;
    let rows = std::collections::BTreeSet::from_iter(
        slots.iter().map(|slot| slot.1).filter(|&row| row < m),
    );
    let mut found = zeros(rows.len(), n)?;
    rows.into_iter()
        .zip(row_blocks(found.all_mut(), 1))
        .try_for_each(|(row, (_, out))| x.fill(row, out))?;
    Ok(found)
}
