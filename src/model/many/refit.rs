//! Fits that their sums leave in doubt, made as any other model is.
//!
//! A group or a short window is read again. Most of a long window is a summary that serves the next
//! windows too, so only the rows at its ends are read.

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

/// The weights of some rows, in ascending order, out of `count`.
struct Listed {
    count: usize,
    rows: Vec<usize>,
    weights: Vec<f64>,
}

impl Rows<f64> for Listed {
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

pub struct Refitter<'a> {
    pub decay: Option<Decay<'a>>,
    /// Some positions, and their summary with the weights that they have at the last.
    held: Option<(Range<usize>, Summary)>,
}

impl<'a> Refitter<'a> {
    pub fn new(decay: Option<Decay<'a>>) -> Self {
        Self { decay, held: None }
    }

    /// Calls `then` with the observations at some positions, weighted as they are at `now`.
    fn read<R>(
        &self,
        reader: &mut RowReader<'_>,
        positions: impl Iterator<Item = usize>,
        now: usize,
        then: impl FnOnce(Summary, &Data<'_>) -> Result<R>,
    ) -> Result<R> {
        let (target, request) = (reader.target, reader.target.sequence.request);
        let mut own = Listed { count: request.data.rows(), rows: Vec::new(), weights: Vec::new() };
        for at in positions {
            let weight = reader.row(at)?.0.weight() * self.decay.map_or(1.0, |of| of(at, now));
            if weight > 0.0 {
                own.rows.push(target.sequence.row(at));
                own.weights.push(weight);
            }
        }
        let mut data = target.data.clone();
        if self.decay.is_some() {
            let weights = Chunk::Computed(Computed(&own));
            data.weights = Some(Table::new(own.count, vec![vec![weights]])?);
        }
        let data = data.with_rows(RowSet::List(own.rows.clone()));
        then(Summary::of(&request.spec.layout, &data)?, &data)
    }

    /// The `positions` of one call may not begin or end before those of the last.
    pub fn fit(
        &mut self,
        reader: &mut RowReader<'_>,
        positions: Range<usize>,
        is_window: bool,
    ) -> Result<Group> {
        let (spec, now) = (reader.target.sequence.request.spec, positions.end - 1);
        if !is_window || positions.len() <= LONGEST_READ {
            let fit = |summary, rows: &Data<'_>| group::of_summary(spec, &summary, Some(rows));
            return self.read(reader, positions, now, fit);
        }
        // This balances the ends, which every window reads, with the middle, which few do.
        let margin = positions.len().isqrt().max(TILE / 4);
        let (held, middle) = match self.held.take() {
            Some(held) if held.0.start >= positions.start => held,
            _ => {
                let held = positions.start + margin..positions.end;
                (held.clone(), self.read(reader, held, now, |summary, _| Ok(summary))?)
            }
        };
        let joined = |reader: &mut RowReader<'_>, head: Range<usize>| {
            let aged = middle.weighted(self.decay.map_or(1.0, |of| of(held.end - 1, now)))?;
            let ends = head.chain(held.end..positions.end);
            self.read(reader, ends, now, |ends, _| match aged {
                Some(aged) => aged.merge(&spec.layout, ends),
                None => Ok(ends),
            })
        };
        let whole = joined(reader, positions.start..held.start)?;
        self.held = Some(match positions.end - held.end > margin {
            true => (held.start..positions.end, joined(reader, 0..0)?),
            false => (held, middle),
        });
        group::of_summary(spec, &whole, None)
    }
}
