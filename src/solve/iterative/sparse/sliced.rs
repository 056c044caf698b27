//! A copy of a sparse matrix that is laid out for many products: the sliced ELLPACK format, with
//! sorting (Kreutzer, Hager, Wellein, Fehske and Bishop).
//!
//! In compressed rows, the processor mispredicts the end of every short row and waits on the one sum
//! of every long row. Here the rows are cut into *pieces* of bounded length, and four pieces of about
//! the same length make a *slice*, whose sums run side by side.

use std::ops::Range;

use super::pair::{LanePair, PairSum};
use crate::error::Result;
use crate::kernel::vectorized;
use crate::matrix::{require_room, zeroed};
use crate::parallel;
use crate::solve::iterative::conjugate_gradients::inner;

const PIECES_PER_SLICE: usize = 4;
/// The most entries of a piece.
const PIECE_ENTRIES: usize = 64;
/// A window of rows ends when its entries and its rows are this many. Its pieces are sorted among
/// themselves, and it is one task for a thread.
const WINDOW_SIZE: usize = 8192;

/// Pieces of rows that are summed side by side.
struct Slice {
    /// The row of each piece, counted from the start of the window.
    rows: [u32; PIECES_PER_SLICE],
    /// The number of entries of the longest piece. The others are padded with zeros.
    length: u32,
}

/// Some consecutive rows.
struct RowWindow {
    rows: usize,
    slices: Range<usize>,
    /// The position of the window's first entries in the matrix's `columns` and `values`.
    start: usize,
}

pub struct SlicedMatrix {
    windows: Vec<RowWindow>,
    slices: Vec<Slice>,
    columns: Vec<[u32; PIECES_PER_SLICE]>,
    values: Vec<[f64; PIECES_PER_SLICE]>,
    /// The number of columns, which every index in `columns` is below.
    width: usize,
}

/// A matrix whose entries can be listed more than once.
pub trait Entries {
    /// Calls `visit` with the row, the column and the value of every entry.
    fn for_each_entry(&self, visit: impl FnMut(usize, usize, f64));
}

/// A piece of a row, while the pieces are sorted.
#[derive(Clone, Copy)]
struct RowPiece {
    row: u32,
    length: u8,
    /// The number of the piece among all pieces, in the order of the rows.
    number: usize,
}

impl SlicedMatrix {
    /// Copies a matrix of this shape, which must have a column.
    pub fn new((height, width): (usize, usize), matrix: &impl Entries) -> Result<Self> {
        assert!(width > 0);
        let mut counts = zeroed::<usize>(height, 1)?;
        matrix.for_each_entry(|i, _, _| counts[i] += 1);
        let pieces: usize = counts.iter().map(|count| count.div_ceil(PIECE_ENTRIES)).sum();
        require_room::<f64>(pieces + height, 4)?;

        // Where each piece starts, counted in single entries.
        let mut piece_starts = vec![0; pieces];
        let mut sliced = Self {
            windows: Vec::new(),
            slices: Vec::new(),
            columns: Vec::new(),
            values: Vec::new(),
            width,
        };
        let mut length = 0;
        let mut window_pieces = Vec::new();
        let mut window_size = 0;
        let mut first_row = 0;
        let mut number = 0;
        for (row, count) in counts.iter_mut().enumerate() {
            let entries = *count;
            // From here on, a count is the place of the row's next entry, were all pieces full.
            *count = number * PIECE_ENTRIES;
            for taken in (0..entries).step_by(PIECE_ENTRIES) {
                let length = PIECE_ENTRIES.min(entries - taken) as u8;
                window_pieces.push(RowPiece { row: (row - first_row) as u32, length, number });
                number += 1;
            }
            window_size += entries + 1;
            if window_size >= WINDOW_SIZE || row + 1 == height {
                let rows = row + 1 - first_row;
                length = sliced.add_window(rows, &mut window_pieces, length, &mut piece_starts);
                window_pieces.clear();
                window_size = 0;
                first_row = row + 1;
            }
        }

        sliced.columns = zeroed(length, 1)?;
        sliced.values = zeroed(length, 1)?;
        let columns = sliced.columns.as_flattened_mut();
        let values = sliced.values.as_flattened_mut();
        matrix.for_each_entry(|i, j, value| {
            assert!(j < width);
            let in_piece = counts[i] % PIECE_ENTRIES;
            let place = piece_starts[counts[i] / PIECE_ENTRIES] + PIECES_PER_SLICE * in_piece;
            columns[place] = j as u32;
            values[place] = value;
            counts[i] += 1;
        });
        Ok(sliced)
    }

    /// Gathers the `pieces` of a window into slices, which begin at `start`. Records where each
    /// piece starts, and returns where the slices end.
    fn add_window(
        &mut self,
        rows: usize,
        pieces: &mut [RowPiece],
        start: usize,
        piece_starts: &mut [usize],
    ) -> usize {
        pieces.sort_by_key(|piece| std::cmp::Reverse(piece.length));
        let first_slice = self.slices.len();
        let mut end = start;
        for group in pieces.chunks(PIECES_PER_SLICE) {
            let mut slice = Slice { rows: [0; PIECES_PER_SLICE], length: group[0].length.into() };
            for (position, piece) in group.iter().enumerate() {
                slice.rows[position] = piece.row;
                piece_starts[piece.number] = PIECES_PER_SLICE * end + position;
            }
            end += slice.length as usize;
            self.slices.push(slice);
        }
        self.windows.push(RowWindow { rows, slices: first_slice..self.slices.len(), start });
        end
    }

    /// Overwrites `out` with the product of the matrix and `x`, and returns its squared norm.
    pub fn multiply(&self, x: &[LanePair], mut out: &mut [LanePair]) -> Result<LanePair> {
        assert_eq!(x.len(), self.width);
        let mut squares = vec![LanePair::ZERO; self.windows.len()];
        let tasks = self.windows.iter().zip(&mut squares).map(|(window, square)| {
            let out = out.split_off_mut(..window.rows).expect("`out` has an entry for each row");
            (window, out, square)
        });
        let work = 64.0 * (PIECES_PER_SLICE * self.values.len()) as f64;
        parallel::for_each(tasks, work, |(window, out, square)| {
            vectorized(
                #[inline(always)]
                || self.multiply_window(window, x, out),
            );
            *square = inner(out, out);
            Ok(())
        })?;
        Ok(squares.into_iter().fold(LanePair::ZERO, |sum, square| sum.plus(1.0, square)))
    }

    #[inline(always)]
    fn multiply_window(&self, window: &RowWindow, x: &[LanePair], out: &mut [LanePair]) {
        out.fill(LanePair::ZERO);
        let mut start = window.start;
        for slice in &self.slices[window.slices.clone()] {
            let run = start..start + slice.length as usize;
            start = run.end;
            let mut sums = [LanePair::ZERO; PIECES_PER_SLICE];
            for (columns, values) in self.columns[run.clone()].iter().zip(&self.values[run]) {
                for piece in 0..PIECES_PER_SLICE {
                    // SAFETY: `new` checked every column against `width`, and `multiply` checked `x`.
                    let entry = unsafe { *x.get_unchecked(columns[piece] as usize) };
                    sums[piece] = sums[piece].plus(values[piece], entry);
                }
            }
            for piece in 0..PIECES_PER_SLICE {
                let total = &mut out[slice.rows[piece] as usize];
                *total = total.plus(1.0, sums[piece]);
            }
        }
    }
}
