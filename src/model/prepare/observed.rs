//! What terms learn from the rows before a fit: which levels occur, and where the quantiles lie.
//! Only rows that are observations of some target count.

use std::ops::RangeInclusive;
use std::sync::Arc;

use crate::design::{Compact, Design, Layout, RowSet, Rows, Table, fold_rows};
use crate::error::Result;
use crate::kernel::vectorized;
use crate::matrix::{Columns, View};
use crate::model::data::{Data, Missing};

pub struct Observed(pub Arc<RowSet>);

impl Observed {
    /// `trusting` is as in [`Data::groups`].
    pub fn of(data: &Data<'_>, missing: Missing, trusting: bool) -> Result<Self> {
        // Thousands of targets may each have rows of their own.
        if data.structure.absorb.is_none()
            && (data.has_weights_per_target() || missing == Missing::Drop)
        {
            let (everywhere, by_target) = data.screen(missing)?;
            let each = by_target.iter().map(|own| everywhere.union(own));
            let dropped = each.reduce(|a, b| a.into_iter().zip(b).map(|(a, b)| a & b).collect());
            return Ok(Self(Arc::new(RowSet::without(data.rows(), &dropped.unwrap_or_default()))));
        }
        let groups = data.groups(missing, trusting && data.structure.absorb.is_none())?;
        let mut dropped = vec![u64::MAX; data.rows().div_ceil(64)];
        for group in &groups {
            let kept = group.without_singletons()?.0;
            match kept.x.rows() {
                RowSet::Mask { bits, .. } => {
                    dropped.iter_mut().zip(bits).for_each(|(all, own)| *all &= !own)
                }
                all if all.count() == data.rows() => dropped.fill(0),
                rows => rows
                    .rows(0..rows.count())
                    .into_iter()
                    .for_each(|row| dropped[row / 64] &= !(1 << (row % 64))),
            }
        }
        Ok(Self(Arc::new(RowSet::without(data.rows(), &dropped))))
    }

    fn column<'a>(&self, x: &Table<'a>, column: usize) -> Table<'a> {
        x.with_columns(&[column]).with_rows(&self.0)
    }

    /// For each of `count` levels, whether the column holds its number.
    pub fn occurring(&self, x: &Table<'_>, column: usize, count: usize) -> Result<Vec<bool>> {
        /// Most levels show themselves in this many rows, and then no more need be read.
        const HEAD: usize = 1 << 13;
        let each = |seen: &mut Vec<bool>, _, block: View<'_, f64>| {
            for &level in block.col(0).iter().filter(|level| !level.is_nan()) {
                seen.get_mut(level as usize).into_iter().for_each(|seen| *seen = true);
            }
            Ok(())
        };
        let merge = |a: Vec<bool>, b: Vec<bool>| a.into_iter().zip(b).map(|(a, b)| a | b).collect();
        let head = Self(Arc::new(RowSet::List(self.0.rows(0..HEAD.min(self.0.count())))));
        let seen = fold_rows(&head.column(x, column), vec![false; count], each, merge)?;
        if seen.iter().all(|&seen| seen) {
            return Ok(seen);
        }
        fold_rows(&self.column(x, column), seen, each, merge)
    }

    /// The sum of each column of a sparse term of one input, which is the only term of `layout`.
    pub fn column_sums(&self, layout: &Layout, x: &Table<'_>, column: usize) -> Result<Vec<f64>> {
        let x = self.column(x, column);
        let compact = Compact::of(Design { layout, domains: &[], x: &x });
        let block = &compact.blocks[0];
        let width = block.coding.width;
        let each = |totals: &mut Vec<f64>, _, rows: View<'_, f64>| {
            for (slot, values) in block.values.clone().enumerate() {
                for (&cell, value) in rows.col(block.cell).iter().zip(rows.col(values)) {
                    totals[cell as usize * width + slot] += value;
                }
            }
            Ok(())
        };
        let merge = |a: Vec<f64>, b: Vec<f64>| a.into_iter().zip(b).map(|(a, b)| a + b).collect();
        let totals = fold_rows(&compact, vec![0.0; block.coding.places()], each, merge)?;
        let mut sums = vec![0.0; layout.columns()];
        for (place, total) in totals.into_iter().enumerate() {
            for &(j, weight) in block.coding.of(place / width, place % width) {
                sums[j] += weight * total;
            }
        }
        Ok(sums)
    }

    /// The least and the greatest finite value. They are the wrong way round if there is none.
    pub fn range(&self, x: &Table<'_>, column: usize) -> Result<(f64, f64)> {
        const LANES: usize = 8;
        let merge = |a: (f64, f64), b: (f64, f64)| (a.0.min(b.0), a.1.max(b.1));
        let each = |ends: &mut (f64, f64), _, block: View<'_, f64>| {
            let (mut low, mut high) = ([ends.0; LANES], [ends.1; LANES]);
            vectorized(
                #[inline(always)]
                || {
                    for values in block.col(0).chunks(LANES) {
                        for (lane, &value) in values.iter().enumerate() {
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
        fold_rows(&self.column(x, column), (f64::INFINITY, f64::NEG_INFINITY), each, merge)
    }

    /// The quantiles that cut the values `within` a range into `parts` equal ones, interpolated as
    /// NumPy's are. There are none if no value is.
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
        select(&mut values, &ranks, 0);
        let at = |(rank, beyond): (usize, usize)| {
            values[rank]
                + (values[last.min(rank + 1)] - values[rank]) * (beyond as f64 / parts as f64)
        };
        Ok(places.into_iter().map(at).collect())
    }
}

/// Puts the values of some ascending `ranks`, which count from `first`, where a sort would.
fn select(values: &mut [f64], ranks: &[usize], first: usize) {
    let half = ranks.len() / 2;
    if let Some(&rank) = ranks.get(half) {
        let (below, _, above) = values.select_nth_unstable_by(rank - first, f64::total_cmp);
        select(below, &ranks[..half], first);
        select(above, &ranks[half + 1..], rank + 1);
    }
}
