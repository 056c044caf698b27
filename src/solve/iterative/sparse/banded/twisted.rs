//! The twisted factorisation of a banded normal matrix, which eliminates from both ends at once.
//!
//! It is Cholesky's in another order of the unknowns, so it is as stable and has no more entries.
//! Each [side](super::side) eliminates the unknowns that it does not share. The second side then adds
//! what is left of its matrix to the first, which eliminates the shared unknowns.

use super::band::BandMatrix;
use super::number::BandNumber;
use super::side::{Side, on_both};
use crate::double::Double;
use crate::error::Result;
use crate::matrix::{collected, filled};
use crate::solve::iterative::sparse::block::Block;

/// A vector as the two sides hold it, each in its own order.
pub type SidedVector<N> = [Vec<N>; 2];

pub struct TwistedFactor {
    sides: [Side; 2],
    /// The factor of each side.
    bands: [BandMatrix; 2],
    /// The length of each column that a side owns, with its weights and penalties.
    pub lengths: SidedVector<f64>,
    pub positive_pivots: usize,
    /// The floating-point operations of a pass over the rows or the band.
    work: f64,
}

impl TwistedFactor {
    /// Forms and factors the normal matrix of the `blocks` and the `ridge`, which has a weight for each
    /// unknown or is empty.
    pub fn new(blocks: &[Block<'_>], ridge: &[f64], width: usize) -> Result<Self> {
        let entries: usize = blocks.iter().map(|block| block.matrix.entries()).sum();
        let work = 64.0 * (entries + blocks[0].matrix.columns() * width) as f64;
        let sides = Side::halves(blocks, width, work)?;
        let mut bands = on_both(sides.each_ref(), work * width as f64, |side| {
            let mut band = BandMatrix::zeros(side.unknowns, width)?;
            for (block, rows) in blocks.iter().zip(&side.rows) {
                band.add_rows(block, side, rows)?;
            }
            if !ridge.is_empty() {
                for place in 0..side.owned {
                    band.add_to_entry(place, 0, ridge[side.column_at(place)].into());
                }
            }
            Ok(band)
        })?;
        move_shared_entries(&sides, &mut bands);

        let [first, second] = &mut bands;
        let items = [(&sides[0], first), (&sides[1], second)];
        let [(first_lengths, first_pivots), (second_lengths, second_pivots)] =
            on_both(items, work * width as f64, |(side, band)| {
                let lengths = collected(band.diagonal().take(side.owned).map(f64::sqrt))?;
                Ok((lengths, band.factor(0..side.unshared)?))
            })?;
        move_shared_entries(&sides, &mut bands);
        let shared_pivots = bands[0].factor(sides[0].unshared..sides[0].unknowns)?;
        Ok(Self {
            sides,
            bands,
            lengths: [first_lengths, second_lengths],
            positive_pivots: first_pivots + second_pivots + shared_pivots,
            work,
        })
    }

    /// Runs `task` on both sides, with the number of the side and its item.
    pub fn on_sides<T: Send, R: Send>(
        &self,
        [first, second]: [T; 2],
        task: impl Fn(usize, &Side, T) -> Result<R> + Sync,
    ) -> Result<[R; 2]> {
        on_both([(0, first), (1, second)], self.work, |(index, item)| {
            task(index, &self.sides[index], item)
        })
    }

    /// Returns the length of a column.
    pub fn length_of(&self, column: usize) -> f64 {
        let index = usize::from(column >= self.sides[0].owned);
        self.lengths[index][self.sides[index].place_of(column)]
    }

    /// Solves the normal equations. `add_right` adds one side's part of the right-hand side to zeros.
    /// In the solution, both sides have the shared unknowns. An unknown with no positive pivot gets zero.
    pub fn solve<N: BandNumber>(
        &self,
        add_right: impl Fn(usize, &Side, &mut [N]) -> Result<()> + Sync,
    ) -> Result<SidedVector<N>> {
        let mut x = self.on_sides(self.bands.each_ref(), |index, side, band| {
            let mut x = filled(side.unknowns + band.width, 1, N::ZERO)?;
            add_right(index, side, &mut x)?;
            band.solve_forward(0..side.unshared, &mut x)?;
            Ok(x)
        })?;

        let [shared, mirrored] = self.sides.each_ref().map(|side| side.unshared..side.unknowns);
        let places = shared.clone().zip(mirrored.rev());
        let [first, second] = &mut x;
        for (place, mirror) in places.clone() {
            let minus_one = N::constant(Double::from(-1.0));
            first[place] = first[place].minus_product(minus_one, second[mirror].renormalized());
        }
        self.bands[0].solve_forward(shared.clone(), first)?;
        self.bands[0].solve_backward(shared, first)?;
        for (place, mirror) in places {
            second[mirror] = first[place];
        }

        self.on_sides(x.each_mut(), |index, side, x| {
            self.bands[index].solve_backward(0..side.unshared, x)
        })?;
        Ok(x)
    }
}

/// Adds the second side's entries among the shared unknowns to those of the first, and clears them.
fn move_shared_entries(sides: &[Side; 2], [first, second]: &mut [BandMatrix; 2]) {
    for place in sides[1].unshared..sides[1].unknowns {
        for distance in 0..second.width.min(sides[1].unknowns - place) {
            let mirror = sides[0].place_of(sides[1].column_at(place + distance));
            first.add_to_entry(mirror, distance, second.take_entry(place, distance));
        }
    }
}
