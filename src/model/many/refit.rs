//! Makes again the fits that their sums leave in doubt, in the way that any other model is fitted.
//!
//! A group or a short window is read again. The middle of a long window is kept as a summary that
//! serves the next windows too, so only the rows at its ends are read.

use std::ops::Range;

use super::reader::RowReader;
use super::sequence::TILE;
use super::sums::Decay;
use crate::design::{Chunk, Computed, RowSet, Rows, Table};
use crate::error::Result;
use crate::matrix::{ColumnsMut, ViewMut};
use crate::model::data::Data;
use crate::model::summary::Summary;
use crate::model::{Group, group};

/// The longest window that is read whole, and so can be refined.
const LONGEST_READ: usize = 2048;

/// The weights of some `rows`, which ascend, as a column of `count` rows. Only the listed rows may
/// be read.
struct ListedWeights {
    count: usize,
    rows: Vec<usize>,
    weights: Vec<f64>,
}

impl Rows<f64> for ListedWeights {
    fn shape(&self) -> (usize, usize) {
        (self.count, 1)
    }

    fn fill(&self, start: usize, mut out: ViewMut<'_, f64>) -> Result<()> {
        let first = self.rows.partition_point(|&row| row < start);
        let weights = &self.weights[first..][..out.nrows()];
        out.col_mut(0).copy_from_slice(weights);
        Ok(())
    }
}

/// Fits ranges of one target's positions from their rows.
pub struct Refitter<'a> {
    pub decay: Option<Decay<'a>>,
    /// The positions in the middle of the last long window, and their summary with the weights that
    /// they have at the last of those positions.
    middle: Option<(Range<usize>, Summary)>,
}

impl<'a> Refitter<'a> {
    pub fn new(decay: Option<Decay<'a>>) -> Self {
        Self { decay, middle: None }
    }

    /// Calls `then` with the summary and the rows of the observations at `positions`, weighted as
    /// they are at the position `now`.
    fn read<R>(
        &self,
        reader: &mut RowReader<'_>,
        positions: impl Iterator<Item = usize>,
        now: usize,
        then: impl FnOnce(Summary, &Data<'_>) -> Result<R>,
    ) -> Result<R> {
        let target = reader.target;
        let request = target.sequence.request;
        let mut listed =
            ListedWeights { count: request.data.rows(), rows: Vec::new(), weights: Vec::new() };
        for at in positions {
            let (row, _) = reader.row(at)?;
            let weight = row.weight() * self.decay.map_or(1.0, |decay| decay(at, now));
            if weight > 0.0 {
                listed.rows.push(target.sequence.row(at));
                listed.weights.push(weight);
            }
        }
        let mut data = target.data.clone();
        if self.decay.is_some() {
            let weights = Chunk::Computed(Computed(&listed));
            data.weights = Some(Table::new(listed.count, vec![vec![weights]])?);
        }
        let data = data.with_rows(RowSet::List(listed.rows.clone()));
        then(Summary::of(&request.spec.layout, &data)?, &data)
    }

    /// Fits the rows at `positions`, which may not begin or end before those of the last call.
    pub fn fit(
        &mut self,
        reader: &mut RowReader<'_>,
        positions: Range<usize>,
        is_window: bool,
    ) -> Result<Group> {
        let spec = reader.target.sequence.request.spec;
        let now = positions.end - 1;
        if !is_window || positions.len() <= LONGEST_READ {
            let fit = |summary, rows: &Data<'_>| group::of_summary(spec, &summary, Some(rows));
            return self.read(reader, positions, now, fit);
        }
        // Every window reads its ends, and the middle is read again once in `margin` windows. The
        // square root of the window's length balances those two costs.
        let margin = positions.len().isqrt().max(TILE / 4);
        let (middle, middle_summary) = match self.middle.take() {
            Some((middle, summary)) if middle.start >= positions.start => (middle, summary),
            _ => {
                let middle = positions.start + margin..positions.end;
                (middle.clone(), self.read(reader, middle, now, |summary, _| Ok(summary))?)
            }
        };
        // Returns the summary of the positions `head`, the middle, and all that follow the middle.
        let joined = |reader: &mut RowReader<'_>, head: Range<usize>| {
            let factor = self.decay.map_or(1.0, |decay| decay(middle.end - 1, now));
            let aged = middle_summary.weighted(factor)?;
            let ends = head.chain(middle.end..positions.end);
            self.read(reader, ends, now, |ends, _| match aged {
                Some(aged) => aged.merge(&spec.layout, ends),
                None => Ok(ends),
            })
        };
        let whole = joined(reader, positions.start..middle.start)?;
        self.middle = Some(if positions.end - middle.end > margin {
            (middle.start..positions.end, joined(reader, 0..0)?)
        } else {
            (middle, middle_summary)
        });
        group::of_summary(spec, &whole, None)
    }
}
