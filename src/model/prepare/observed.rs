//! What terms learn from the rows before a fit: which levels occur, and where the quantiles lie.
//! Only rows that are observations of some target count.

use std::ops::RangeInclusive;
use std::sync::Arc;

use crate::design::{Compact, Design, Layout, RowSet, Rows, Table, fold_rows};
use crate::error::Result;
use crate::kernel::vectorized;
use crate::matrix::{Columns, View};
use crate::model::data::{Data, Missing};

/// The rows that are observations of at least one target, and are not singletons of an absorbed
/// factor.
pub struct Observed {
    pub rows: Arc<RowSet>,
}

impl Observed {
    /// Finds the observations in `data`. `defers_screening` is as in [`Data::groups`].
    pub fn of(data: &Data<'_>, missing: Missing, defers_screening: bool) -> Result<Self> {
        // Thousands of targets may all have different rows, so this forms no groups.
        if data.structure.absorb.is_none()
            && (data.has_weights_per_target() || missing == Missing::Drop)
        {
            let (for_all_targets, by_target) = data.screen(missing)?;
            let masks = by_target.iter().map(|marks| for_all_targets.union(marks));
            let dropped = masks.reduce(|a, b| a.into_iter().zip(b).map(|(a, b)| a & b).collect());
            let rows = RowSet::without(data.rows(), &dropped.unwrap_or_default());
            return Ok(Self { rows: Arc::new(rows) });
        }
        let groups = data.groups(missing, defers_screening && data.structure.absorb.is_none())?;
        let mut dropped = vec![u64::MAX; data.rows().div_ceil(64)];
        for group in &groups {
            let (kept, _) = group.without_singletons()?;
            match kept.x.rows() {
                RowSet::Mask { bits, .. } => {
                    for (dropped_word, kept_word) in dropped.iter_mut().zip(bits) {
                        *dropped_word &= !kept_word;
                    }
                }
                all if all.count() == data.rows() => dropped.fill(0),
                rows => {
                    for row in rows.rows(0..rows.count()) {
                        dropped[row / 64] &= !(1 << (row % 64));
                    }
                }
            }
        }
        Ok(Self { rows: Arc::new(RowSet::without(data.rows(), &dropped)) })
    }

    fn column<'a>(&self, x: &Table<'a>, column: usize) -> Table<'a> {
        x.with_columns(&[column]).with_rows(&self.rows)
    }

    /// Returns, for each of `count` levels, whether its number occurs in a column of `x`.
    pub fn occurring(&self, x: &Table<'_>, column: usize, count: usize) -> Result<Vec<bool>> {
        /// Usually every level occurs within this many rows, and then no more need be read.
        const FIRST_LEVEL_ROWS: usize = 1 << 13;
        let mark_levels = |seen: &mut Vec<bool>, _, block: View<'_, f64>| {
            for &level in block.col(0).iter().filter(|level| !level.is_nan()) {
                if let Some(is_seen) = seen.get_mut(level as usize) {
                    *is_seen = true;
                }
            }
            Ok(())
        };
        let merge = |a: Vec<bool>, b: Vec<bool>| a.into_iter().zip(b).map(|(a, b)| a | b).collect();
        let first_rows = self.rows.rows(0..FIRST_LEVEL_ROWS.min(self.rows.count()));
        let head = Self { rows: Arc::new(RowSet::List(first_rows)) };
        let seen = fold_rows(&head.column(x, column), vec![false; count], mark_levels, merge)?;
        if seen.iter().all(|&seen| seen) {
            return Ok(seen);
        }
        fold_rows(&self.column(x, column), seen, mark_levels, merge)
    }

    /// Returns the sum of each column of a sparse term, which is the only term of `layout` and has
    /// this `column` of `x` as its one input.
    pub fn column_sums(&self, layout: &Layout, x: &Table<'_>, column: usize) -> Result<Vec<f64>> {
        let x = self.column(x, column);
        let compact = Compact::of(Design { layout, domains: &[], x: &x });
        let block = &compact.blocks[0];
        let width = block.coding.width;
        let add_rows = |totals: &mut Vec<f64>, _, rows: View<'_, f64>| {
            for (slot, values) in block.values.clone().enumerate() {
                for (&cell, value) in rows.col(block.cell).iter().zip(rows.col(values)) {
                    totals[cell as usize * width + slot] += value;
                }
            }
            Ok(())
        };
        let merge = |a: Vec<f64>, b: Vec<f64>| a.into_iter().zip(b).map(|(a, b)| a + b).collect();
        let totals = fold_rows(&compact, vec![0.0; block.coding.places()], add_rows, merge)?;
        let mut sums = vec![0.0; layout.columns()];
        for (place, total) in totals.into_iter().enumerate() {
            for &(j, weight) in block.coding.of(place / width, place % width) {
                sums[j] += weight * total;
            }
        }
        Ok(sums)
    }

    /// Returns the least and the greatest finite value in a column of `x`, or `(inf, -inf)` if
    /// there is none.
    pub fn range(&self, x: &Table<'_>, column: usize) -> Result<(f64, f64)> {
        /// The number of independent running ranges, which lets the loop use SIMD.
        const RUNNING_RANGES: usize = 8;
        let merge = |(low, high): (f64, f64), (other_low, other_high): (f64, f64)| {
            (low.min(other_low), high.max(other_high))
        };
        let widen = |ends: &mut (f64, f64), _, block: View<'_, f64>| {
            let (least, greatest) = *ends;
            let mut low = [least; RUNNING_RANGES];
            let mut high = [greatest; RUNNING_RANGES];
            vectorized(
                #[inline(always)]
                || {
                    for values in block.col(0).chunks(RUNNING_RANGES) {
                        for (lane, &value) in values.iter().enumerate() {
                            // An infinity becomes NaN, which fails both comparisons.
                            let finite = value + 0.0 * value;
                            low[lane] = if finite < low[lane] { finite } else { low[lane] };
                            high[lane] = if finite > high[lane] { finite } else { high[lane] };
                        }
                    }
                },
            );
            *ends = low.into_iter().zip(high).fold(*ends, merge);
            Ok(())
        };
        fold_rows(&self.column(x, column), (f64::INFINITY, f64::NEG_INFINITY), widen, merge)
    }

    /// Returns the quantiles that cut a column's values `within` a range into `parts` equal parts.
    /// They are interpolated linearly, as NumPy's are. The list is empty if no value is in the
    /// range.
    pub fn quantiles(
        &self,
        x: &Table<'_>,
        column: usize,
        within: RangeInclusive<f64>,
        parts: usize,
    ) -> Result<Vec<f64>> {
        let mut values: Vec<f64> = self.column(x, column).to_matrix()?.data.into();
        values.retain(|value| within.contains(value));
        let Some(last) = values.len().checked_sub(1) else { return Ok(Vec::new()) };
        let places = Vec::from_iter((1..parts).map(|i| (i * last / parts, i * last % parts)));
        let mut ranks =
            Vec::from_iter(places.iter().flat_map(|&(rank, _)| [rank, last.min(rank + 1)]));
        ranks.sort_unstable();
        ranks.dedup();
        partial_sort(&mut values, &ranks, 0);
        let at = |(rank, remainder): (usize, usize)| {
            values[rank]
                + (values[last.min(rank + 1)] - values[rank]) * (remainder as f64 / parts as f64)
        };
        Ok(places.into_iter().map(at).collect())
    }
}

/// Puts the order statistics of the ascending `ranks` where a sort would put them. The least of
/// `values` has the rank `first`.
fn partial_sort(values: &mut [f64], ranks: &[usize], first: usize) {
    let half = ranks.len() / 2;
    if let Some(&rank) = ranks.get(half) {
        let (below, _, above) = values.select_nth_unstable_by(rank - first, f64::total_cmp);
        partial_sort(below, &ranks[..half], first);
        partial_sort(above, &ranks[half + 1..], rank + 1);
    }
}
