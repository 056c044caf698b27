//! A fit for the window that ends at each row.
//!
//! A window is a *front* and a *back*. Rows enter the back, whose sums grow. The front's are worked
//! out from its end, for every row that it may begin at. When it is used up, the back becomes the
//! front. So each row is added twice, whatever the length of the window, and none is ever taken
//! off.

use std::ops::Range;
use std::sync::atomic::Ordering;

use super::fits::{FitBatch, PendingFit};
use super::reader::RowReader;
use super::sequence::GroupedRows;
use super::sequence::TILE;
use super::sums::{Decay, RangeSums};
use super::{Fits, Request};
use crate::error::{Error, Result};
use crate::kernel::{MomentQuad, vectorized};
use crate::matrix::zeroed;
use crate::parallel;

/// The time of each row.
#[derive(Clone, Copy)]
pub enum Clock<'a> {
    /// Its position in its group.
    Rows,
    Whole(&'a [i64]),
    Real(&'a [f64]),
}

/// Lengths are in the units of a clock.
#[derive(Clone, Copy)]
pub enum Window {
    /// The rows that are less than this old.
    Sliding(f64),
    Expanding,
    /// Weights halve in this time.
    Decaying(f64),
}

struct Timeline<'a> {
    sequence: &'a GroupedRows<'a>,
    clock: Clock<'a>,
}

impl Timeline<'_> {
    #[inline(always)]
    fn between(&self, from: usize, to: usize) -> f64 {
        let row = |position| self.sequence.row(position);
        match self.clock {
            Clock::Rows => (to - from) as i64 as f64,
            Clock::Whole(times) => times[row(to)].saturating_sub(times[row(from)]) as f64,
            Clock::Real(times) => times[row(to)] - times[row(from)],
        }
    }

    fn check_sorted(&self) -> Result<()> {
        let groups = self.sequence.starts.windows(2).filter(|_| !matches!(self.clock, Clock::Rows));
        let Some(at) =
            groups.flat_map(|ends| ends[0] + 1..ends[1]).find(|&at| self.between(at - 1, at) < 0.0)
        else {
            return Ok(());
        };
        let [before, row] = [at - 1, at].map(|at| self.sequence.row(at));
        Err(Error::Invalid(format!(
            "time must be sorted, within each group, but row {row} is earlier than row {before}"
        )))
    }

    /// The first position from `least` on that is less than `length` older than `at`, by bisection.
    fn first_within(&self, mut least: usize, at: usize, length: f64) -> usize {
        let mut most = at;
        while least < most {
            let middle = least.midpoint(most);
            if self.between(middle, at) < length { most = middle } else { least = middle + 1 }
        }
        least
    }
}

/// The sums from each position up to `end`.
struct Front {
    end: usize,
    /// For each tile, the last first: those from its end on.
    beyond: Vec<MomentQuad>,
    /// For the positions `held`, which lie in one tile.
    suffixes: Vec<MomentQuad>,
    held: Range<usize>,
}

impl Front {
    fn begin(
        &mut self,
        reader: &mut RowReader<'_>,
        sums: &RangeSums<'_>,
        positions: Range<usize>,
    ) -> Result<()> {
        let cells = reader.target.moments.cells();
        (self.end, self.held) = (positions.end, 0..0);
        self.beyond.clear();
        self.beyond.resize(cells, MomentQuad::default());
        for tile in (positions.start / TILE + 1..positions.end.div_ceil(TILE)).rev() {
            let length = self.beyond.len();
            self.beyond.extend_from_within(length - cells..);
            sums.add(
                reader,
                &mut self.beyond[length..],
                tile * TILE..self.end.min((tile + 1) * TILE),
            )?;
        }
        Ok(())
    }

    /// `start` may not go back.
    #[inline(always)]
    fn from(&mut self, reader: &mut RowReader<'_>, start: usize) -> Result<&[MomentQuad]> {
        let moments = &reader.target.moments;
        let cells = moments.cells();
        if !self.held.contains(&start) {
            self.held = start..self.end.min((start / TILE + 1) * TILE);
            let mut later = &self.beyond[((self.end - 1) / TILE - start / TILE) * cells..][..cells];
            for (at, own) in self.held.clone().zip(self.suffixes.chunks_exact_mut(cells)).rev() {
                own.copy_from_slice(later);
                if let (row, true) = reader.row(at)? {
                    moments.add_row(own, row);
                }
                later = own;
            }
        }
        Ok(&self.suffixes[(start - self.held.start) * cells..][..cells])
    }
}

/// The fits are in the order of the rows.
pub fn rolling(request: Request<'_>, window: Window, clock: Clock<'_>) -> Result<Fits> {
    request.naming_faults(|| {
        let sequence = GroupedRows::new(request)?;
        let timeline = Timeline { sequence: &sequence, clock };
        timeline.check_sorted()?;
        let halflife = if let Window::Decaying(halflife) = window { halflife } else { 0.0 };
        let step = (-halflife.recip()).exp2();
        // A tile may span two groups, and its sums are then never used.
        let decay = |from, to| match timeline.between(from, to).max(0.0) {
            1.0 => step,
            age => (-age / halflife).exp2(),
        };
        let decay = (halflife > 0.0).then_some::<Decay<'_>>(&decay);
        let longest = match (window, clock) {
            (Window::Sliding(length), Clock::Rows) => sequence.longest().min(length as usize),
            _ => sequence.longest(),
        };
        Fits::new(&sequence, (request.data.rows(), decay.is_some()), |results| {
            sequence.for_each_target(|index, target| {
                sequence.unlabelled.iter().for_each(|&row| results.set_unmade((index, row), 0));
                let sums = RangeSums::new(target, longest, decay)?;
                parallel::for_each(sequence.tasks(), target.work(), |positions| {
                    let (mut batch, count) =
                        (FitBatch::new(index, target, decay, results)?, positions.len());
                    vectorized(
                        #[inline(always)]
                        || slide(&mut batch, &sums, (&timeline, window), positions, longest),
                    )?;
                    request.counter.fetch_add(count, Ordering::Relaxed);
                    batch.finish()
                })
            })
        })
    })
}

/// Makes the fits that end at some positions.
#[inline(always)]
fn slide(
    batch: &mut FitBatch<'_>,
    sums: &RangeSums<'_>,
    (timeline, window): (&Timeline<'_>, Window),
    positions: Range<usize>,
    longest: usize,
) -> Result<()> {
    let (starts, moments) = (&timeline.sequence.starts, &batch.reader.target.moments);
    let [mut back, mut whole] = [(); 2].map(|()| vec![MomentQuad::default(); moments.cells()]);
    let mut group = starts.partition_point(|&start| start <= positions.start) - 1;
    let mut front =
        Front { end: starts[group], beyond: Vec::new(), suffixes: Vec::new(), held: 0..0 };
    let (mut start, mut length) = (starts[group], f64::INFINITY);
    if let Window::Sliding(given) = window {
        (start, length) = (timeline.first_within(start, positions.start, given), given);
        front.suffixes = zeroed(longest.min(TILE), moments.cells())?;
        front.begin(&mut batch.reader, sums, start..positions.start)?;
    } else {
        sums.add(&mut batch.reader, &mut back, start..positions.start)?;
    }
    for at in positions {
        if at == starts[group + 1] {
            (group, start) = (group + 1, at);
        }
        while length.is_finite() && timeline.between(start, at) >= length {
            start += 1;
        }
        if start > front.end {
            front.begin(&mut batch.reader, sums, start..at)?;
            back.fill(MomentQuad::default());
        }
        sums.add_inlined(&mut batch.reader, &mut back, at..at + 1)?;

        let job = PendingFit {
            index: timeline.sequence.row(at),
            positions: start..at + 1,
            own: at..at + 1,
            is_window: true,
        };
        whole.copy_from_slice(&back);
        if start < front.end {
            moments.add(&mut whole, front.from(&mut batch.reader, start)?);
        }
        batch.push(job, &whole)?;
    }
    Ok(())
}
