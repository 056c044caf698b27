//! A fit for the window that ends at each row.
//!
//! A window is a queue made of two stacks, a *front* and a *back*. Rows enter the back, whose sums
//! grow. The front's sums are accumulated from its end, for every row at which the window may
//! begin. When the front is used up, the back becomes the front. So each row is added twice,
//! whatever the length of the window, and none is ever subtracted.

use std::ops::Range;
use std::sync::atomic::Ordering;

use super::batch::{FitBatch, PendingFit};
use super::reader::RowReader;
use super::sequence::{GroupedRows, TILE};
use super::sums::{Decay, RangeSums};
use super::{Fits, Request};
use crate::error::{Error, Result};
use crate::kernel::{MomentQuad, vectorized};
use crate::matrix::zeroed;
use crate::parallel;

/// The time of each row.
#[derive(Clone, Copy)]
pub enum Clock<'a> {
    /// The time of a row is its position in its group.
    Rows,
    Whole(&'a [i64]),
    Real(&'a [f64]),
}

/// Which earlier rows a fit takes. Lengths are in the units of a [`Clock`].
#[derive(Clone, Copy)]
pub enum Window {
    /// The window holds the rows that are less than this old.
    Sliding(f64),
    /// The window holds all the rows of the group so far.
    Expanding,
    /// The window holds all the rows of the group so far, with weights that halve in this time.
    Decaying(f64),
}

/// The times of the rows, by their positions.
struct Timeline<'a> {
    sequence: &'a GroupedRows<'a>,
    clock: Clock<'a>,
}

impl Timeline<'_> {
    /// The time that passes from one position to another.
    #[inline(always)]
    fn between(&self, from: usize, to: usize) -> f64 {
        let row = |position| self.sequence.row(position);
        match self.clock {
            Clock::Rows => (to - from) as i64 as f64,
            Clock::Whole(times) => times[row(to)].saturating_sub(times[row(from)]) as f64,
            Clock::Real(times) => times[row(to)] - times[row(from)],
        }
    }

    /// Returns an error if time runs backwards within any group.
    fn check_sorted(&self) -> Result<()> {
        if matches!(self.clock, Clock::Rows) {
            return Ok(());
        }
        let groups = self.sequence.starts.windows(2);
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

    /// Returns the first position from `least` on whose age at the position `at` is less than
    /// `length`, by bisection.
    fn first_within(&self, mut least: usize, at: usize, length: f64) -> usize {
        let mut most = at;
        while least < most {
            let middle = least.midpoint(most);
            if self.between(middle, at) < length { most = middle } else { least = middle + 1 }
        }
        least
    }
}

/// The front of a window: the suffix sums from each position up to `end`.
struct Front {
    end: usize,
    /// For each tile, the last first: the sums from that tile's end up to `end`.
    beyond: Vec<MomentQuad>,
    /// The suffix sums for each of the positions `cached`.
    suffixes: Vec<MomentQuad>,
    /// The positions whose suffix sums are ready. They lie in one tile.
    cached: Range<usize>,
}

impl Front {
    /// Makes `positions` the front, and computes the sums beyond each of its tiles.
    fn begin(
        &mut self,
        reader: &mut RowReader<'_>,
        sums: &RangeSums<'_>,
        positions: Range<usize>,
    ) -> Result<()> {
        let cells = reader.target.moments.cells();
        self.end = positions.end;
        self.cached = 0..0;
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

    /// Returns the sums from `start` up to the end of the front. `start` may not decrease from one
    /// call to the next.
    #[inline(always)]
    fn sums_from(&mut self, reader: &mut RowReader<'_>, start: usize) -> Result<&[MomentQuad]> {
        let moments = &reader.target.moments;
        let cells = moments.cells();
        if !self.cached.contains(&start) {
            self.cached = start..self.end.min((start / TILE + 1) * TILE);
            let mut later = &self.beyond[((self.end - 1) / TILE - start / TILE) * cells..][..cells];
            for (at, suffix) in self.cached.clone().zip(self.suffixes.chunks_exact_mut(cells)).rev()
            {
                suffix.copy_from_slice(later);
                if let (row, true) = reader.row(at)? {
                    moments.add_row(suffix, row);
                }
                later = suffix;
            }
        }
        Ok(&self.suffixes[(start - self.cached.start) * cells..][..cells])
    }
}

/// Fits the model to the window that ends at each row. The fits are in the order of the rows.
pub fn rolling(request: Request<'_>, window: Window, clock: Clock<'_>) -> Result<Fits> {
    request.naming_faults(|| {
        let sequence = GroupedRows::new(request)?;
        let timeline = Timeline { sequence: &sequence, clock };
        timeline.check_sorted()?;
        let halflife = if let Window::Decaying(halflife) = window { halflife } else { 0.0 };
        // The decay over one unit of time is the most common, so it is computed only once.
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
        Fits::new(&sequence, request.data.rows(), decay.is_some(), |results| {
            sequence.for_each_target(|index, target| {
                sequence.unlabelled.iter().for_each(|&row| results.set_unmade((index, row), 0));
                let sums = RangeSums::new(target, longest, decay)?;
                parallel::for_each(sequence.tasks(), target.work(), |positions| {
                    let mut batch = FitBatch::new(index, target, decay, results)?;
                    let count = positions.len();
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

/// Pushes to `batch` the fit of the window that ends at each of `positions`. No window has more
/// than `longest` rows.
#[inline(always)]
fn slide(
    batch: &mut FitBatch<'_>,
    sums: &RangeSums<'_>,
    (timeline, window): (&Timeline<'_>, Window),
    positions: Range<usize>,
    longest: usize,
) -> Result<()> {
    let starts = &timeline.sequence.starts;
    let moments = &batch.reader.target.moments;
    let [mut back, mut whole] = [(); 2].map(|()| vec![MomentQuad::default(); moments.cells()]);
    let mut group = starts.partition_point(|&start| start <= positions.start) - 1;
    let mut front =
        Front { end: starts[group], beyond: Vec::new(), suffixes: Vec::new(), cached: 0..0 };
    let mut start = starts[group];
    let mut length = f64::INFINITY;
    if let Window::Sliding(given) = window {
        start = timeline.first_within(start, positions.start, given);
        length = given;
        front.suffixes = zeroed(longest.min(TILE), moments.cells())?;
        front.begin(&mut batch.reader, sums, start..positions.start)?;
    } else {
        sums.add(&mut batch.reader, &mut back, start..positions.start)?;
    }
    for at in positions {
        if at == starts[group + 1] {
            group += 1;
            start = at;
        }
        while length.is_finite() && timeline.between(start, at) >= length {
            start += 1;
        }
        if start > front.end {
            front.begin(&mut batch.reader, sums, start..at)?;
            back.fill(MomentQuad::default());
        }
        sums.add_inlined(&mut batch.reader, &mut back, at..at + 1)?;

        let fit = PendingFit {
            index: timeline.sequence.row(at),
            positions: start..at + 1,
            fitted_positions: at..at + 1,
            is_window: true,
        };
        whole.copy_from_slice(&back);
        if start < front.end {
            moments.add(&mut whole, front.sums_from(&mut batch.reader, start)?);
        }
        batch.push(fit, &whole)?;
    }
    Ok(())
}
