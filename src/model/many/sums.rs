//! The Gram matrix of any range of positions. If ranges are long, the sums of whole tiles are
//! computed once and shared.

use std::ops::Range;

use super::reader::RowReader;
use super::sequence::{TILE, TargetRows};
use crate::error::Result;
use crate::kernel::{MomentQuad, vectorized};
use crate::matrix::zeroed;
use crate::parallel;

/// A function that gives the factor by which weights decay between one position and a later one.
pub type Decay<'a> = &'a (dyn Fn(usize, usize) -> f64 + Sync);

/// Adds up the sums of ranges of one target's positions.
pub struct RangeSums<'a> {
    decay: Option<Decay<'a>>,
    /// The sums of each whole tile in turn. The vector is empty if no range is long enough to need
    /// them.
    tiles: Vec<MomentQuad>,
}

impl<'a> RangeSums<'a> {
    /// Prepares for ranges of up to `longest` positions.
    pub fn new(target: &TargetRows<'_>, longest: usize, decay: Option<Decay<'a>>) -> Result<Self> {
        const SUMMED_TILES_PER_TASK: usize = 32;
        let without_tiles = Self { decay, tiles: Vec::new() };
        let cells = target.moments.cells();
        if longest <= 4 * TILE {
            return Ok(without_tiles);
        }
        let mut tiles = zeroed::<MomentQuad>(target.data.rows() / TILE, cells)?;
        parallel::for_each(
            tiles.chunks_mut(SUMMED_TILES_PER_TASK * cells).enumerate(),
            target.work(),
            |(index, run)| {
                let mut reader = RowReader::new(target)?;
                let mut tiles = (index * SUMMED_TILES_PER_TASK..).zip(run.chunks_mut(cells));
                tiles.try_for_each(|(tile, sums)| {
                    without_tiles.add(&mut reader, sums, tile * TILE..(tile + 1) * TILE)
                })
            },
        )?;
        Ok(Self { decay, tiles })
    }

    /// Adds the rows at `positions` to `sums`. With decay, `sums` must be empty or end at the
    /// position just before them.
    pub fn add(
        &self,
        reader: &mut RowReader<'_>,
        sums: &mut [MomentQuad],
        positions: Range<usize>,
    ) -> Result<()> {
        vectorized(
            #[inline(always)]
            || self.add_inlined(reader, sums, positions),
        )
    }

    /// Does the work of [`RangeSums::add`], for a caller that is already under [`vectorized`].
    #[inline(always)]
    pub fn add_inlined(
        &self,
        reader: &mut RowReader<'_>,
        sums: &mut [MomentQuad],
        positions: Range<usize>,
    ) -> Result<()> {
        let moments = &reader.target.moments;
        let mut at = positions.start;
        while at < positions.end {
            let is_whole =
                at.is_multiple_of(TILE) && at + TILE <= positions.end && !self.tiles.is_empty();
            let end = at + if is_whole { TILE } else { 1 };
            if let Some(decay) = self.decay
                && moments.tally(sums).rows > 0.0
            {
                moments.decay(sums, decay(at - 1, end - 1));
            }
            if is_whole {
                moments.add(sums, &self.tiles[at / TILE * sums.len()..][..sums.len()]);
            } else if let (row, true) = reader.row(at)? {
                moments.add_row(sums, row);
            }
            at = end;
        }
        Ok(())
    }
}
