//! The sums of any run of positions, by way of those of whole tiles if runs are long.

use std::ops::Range;

use super::reader::RowReader;
use super::sequence::TILE;
use super::sequence::TargetRows;
use crate::error::Result;
use crate::kernel::{MomentQuad, vectorized};
use crate::matrix::zeroed;
use crate::parallel;

/// What the weights are multiplied by between one position and a later.
pub type Decay<'a> = &'a (dyn Fn(usize, usize) -> f64 + Sync);

pub struct RangeSums<'a> {
    decay: Option<Decay<'a>>,
    /// Those of each whole tile, or nothing.
    tiles: Vec<MomentQuad>,
}

impl<'a> RangeSums<'a> {
    /// For runs of up to `longest` positions.
    pub fn new(target: &TargetRows<'_>, longest: usize, decay: Option<Decay<'a>>) -> Result<Self> {
        /// The tiles in one task.
        const RUN: usize = 32;
        let (plain, cells) = (Self { decay, tiles: Vec::new() }, target.moments.cells());
        if longest <= 4 * TILE {
            return Ok(plain);
        }
        let mut tiles = zeroed::<MomentQuad>(target.data.rows() / TILE, cells)?;
        parallel::for_each(
            tiles.chunks_mut(RUN * cells).enumerate(),
            target.work(),
            |(index, run)| {
                let mut reader = RowReader::new(target)?;
                let mut tiles = (index * RUN..).zip(run.chunks_mut(cells));
                tiles.try_for_each(|(tile, sums)| {
                    plain.add(&mut reader, sums, tile * TILE..(tile + 1) * TILE)
                })
            },
        )?;
        Ok(Self { decay, tiles })
    }

    /// Takes some positions into `sums`. With decay, those must be of the positions just before, or
    /// of none.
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

    #[inline(always)]
    pub fn add_inlined(
        &self,
        reader: &mut RowReader<'_>,
        sums: &mut [MomentQuad],
        positions: Range<usize>,
    ) -> Result<()> {
        let (moments, mut at) = (&reader.target.moments, positions.start);
        while at < positions.end {
            let is_whole = at % TILE == 0 && at + TILE <= positions.end && !self.tiles.is_empty();
            let end = at + if is_whole { TILE } else { 1 };
            if let Some(decay) = self.decay.filter(|_| moments.tally(sums).rows > 0.0) {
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
