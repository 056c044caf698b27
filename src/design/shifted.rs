//! Rows that are read about a rough centre, at a scale near 1, and in row-major order, which is how
//! the packed products want them.

use std::ops::Range;

use crate::design::{Rows, Strided};
use crate::error::Result;
use crate::kernel::{RowMajor, Shifting, Tile, vectorized};
use crate::matrix::{Columns, ColumnsMut, ViewMut, zeros};
use crate::scalar::{power_of_two, scaling_exponent};

/// A column that varies has *repeats* if more than this share of its steps are zero, as a dummy's are.
const LEAST_SHARE_OF_REPEATS: f64 = 1.0 / 32.0;
/// A sum of many equal terms is rounded the same way at each, so its errors do not cancel. They are
/// taken to be this many times their usual size.
const MARGIN_FOR_REPEATS: f64 = 8.0;

/// Some adjacent columns of a source. Each reads as `(entry - shift) * scale`.
#[derive(Clone)]
pub struct Shifted<'a> {
    source: &'a dyn Rows<f64>,
    first_column: usize,
    /// The mean of each column over a sample of rows, which is exact for a constant column. They
    /// are all zero if the columns may not be shifted.
    pub shifts: Vec<f64>,
    /// Powers of two that bring the shifted entries of that sample near 1.
    pub scales: Vec<f64>,
    /// A measure of the size of each column's ordinary entries which, unlike a mean, a few huge
    /// entries cannot inflate. A *step* is the absolute difference between successive rows of the
    /// sample, and this is the second smallest step that is not zero. It is infinite if there is none.
    pub small_steps: Vec<f64>,
    /// The factor on estimates of rounding errors, which is 1 unless some column has repeats.
    pub rounding_margin: f64,
}

/// What the rows of a sample have shown of each column so far.
struct SampleMeasures {
    /// The entry that the others are measured from.
    origins: Vec<f64>,
    /// The mean of the differences from the origin.
    shifts: Vec<f64>,
    /// The mean of the magnitudes of those differences.
    sizes: Vec<f64>,
    /// The entry in the row that was added last.
    previous: Vec<f64>,
    /// The smallest step that is not zero.
    smallest_steps: Vec<f64>,
    /// The second smallest step that is not zero.
    small_steps: Vec<f64>,
    /// The share of the steps that are zero.
    zero_steps: Vec<f64>,
}

impl SampleMeasures {
    fn new(columns: usize) -> Self {
        Self {
            origins: vec![0.0; columns],
            shifts: vec![0.0; columns],
            sizes: vec![0.0; columns],
            previous: vec![0.0; columns],
            smallest_steps: vec![f64::INFINITY; columns],
            small_steps: vec![f64::INFINITY; columns],
            zero_steps: vec![0.0; columns],
        }
    }

    /// Adds one `row` to the measures. `share` is the reciprocal of the number of rows in the sample.
    fn add(&mut self, row: &[f64], share: f64) {
        vectorized(
            #[inline(always)]
            || {
                let means = self.shifts.iter_mut().zip(&mut self.sizes);
                for ((shift, size), (entry, origin)) in means.zip(row.iter().zip(&self.origins)) {
                    *shift += (entry - origin) * share;
                    *size += (entry - origin).abs() * share;
                }
                let steps = self.smallest_steps.iter_mut().zip(&mut self.small_steps);
                for ((smallest, small), (entry, previous)) in
                    steps.zip(row.iter().zip(&self.previous))
                {
                    let step = (entry - previous).abs();
                    let step = if step > 0.0 { step } else { f64::INFINITY };
                    *small = small.min(step.max(*smallest));
                    *smallest = smallest.min(step);
                }
                let pairs = row.iter().zip(&self.previous);
                for (zero_steps, (entry, previous)) in self.zero_steps.iter_mut().zip(pairs) {
                    *zero_steps += if entry == previous { share } else { 0.0 };
                }
            },
        );
        self.previous.copy_from_slice(row);
    }
}

impl<'a> Shifted<'a> {
    /// Measures the `columns` of `source` on `sample_rows` evenly spaced rows. They get shifts only if
    /// they `may_shift`. A source that is not an array must be taken whole.
    pub fn new(
        source: &'a dyn Rows<f64>,
        columns: Range<usize>,
        sample_rows: usize,
        may_shift: bool,
    ) -> Result<Self> {
        let m = source.shape().0;
        let sample_rows = if columns.is_empty() { 0 } else { sample_rows };
        let n = columns.len();
        // Short runs of rows make use of whole cache lines in any layout.
        let run_rows = (sample_rows / 16).clamp(1, 8).min(m);
        let runs = sample_rows.min(m) / run_rows;
        let share = ((runs * run_rows) as f64).recip();
        let mut sample = zeros(n, run_rows)?;
        let mut measures = SampleMeasures::new(n);
        for run in 0..runs {
            let start = (2 * run + 1) * (m - run_rows + 1) / (2 * runs);
            read_transposed(source, (start, columns.start), sample.all_mut())?;
            if run == 0 && may_shift {
                measures.origins.copy_from_slice(sample.col(0));
            }
            for i in 0..run_rows {
                measures.add(sample.col(i), share);
            }
        }
        let SampleMeasures { origins, mut shifts, sizes, small_steps, zero_steps, .. } = measures;
        for (shift, origin) in shifts.iter_mut().zip(origins) {
            *shift = if may_shift { origin + *shift } else { 0.0 };
        }
        let scales = sizes.into_iter().map(|size| power_of_two(-scaling_exponent(size))).collect();
        let has_repeats =
            (0..n).any(|j| zero_steps[j] > LEAST_SHARE_OF_REPEATS && small_steps[j].is_finite());
        let rounding_margin = if has_repeats { MARGIN_FOR_REPEATS } else { 1.0 };
        Ok(Self {
            source,
            first_column: columns.start,
            shifts,
            scales,
            small_steps,
            rounding_margin,
        })
    }

    /// Measures the small steps again on another number of `sample_rows`, and keeps the larger of the two
    /// measures. Two steps that are small by chance are then no longer taken for a sign of huge entries.
    pub fn measure_steps_again(&mut self, sample_rows: usize) -> Result<()> {
        let columns = self.first_column..self.first_column + self.columns();
        let again = Self::new(self.source, columns, sample_rows, false)?;
        for (step, other) in self.small_steps.iter_mut().zip(again.small_steps) {
            if other.is_finite() {
                *step = step.max(other);
            }
        }
        Ok(())
    }

    pub fn rows(&self) -> usize {
        self.source.shape().0
    }

    pub fn columns(&self) -> usize {
        self.shifts.len()
    }

    /// Returns the given `columns` of the rows from `start` on, as they are in the source, and the
    /// map that shifts, scales and weights them. `roots` has the square root of each row's weight,
    /// and so sets the number of rows. Rows that cannot be read in place are copied to `scratch`.
    pub fn block<'b>(
        &'b self,
        start: usize,
        roots: &'b [f64],
        columns: Range<usize>,
        scratch: &'b mut Option<Tile<f64>>,
    ) -> Result<(RowMajor<'b>, Shifting<'b>)> {
        let corner = (start, self.first_column + columns.start);
        let (height, width) = (roots.len(), columns.len());
        let shifting = Shifting {
            shifts: &self.shifts[columns.clone()],
            scales: &self.scales[columns],
            roots,
        };
        if let Some(in_place) = self.source.row_major(corner, (height, width)) {
            return Ok((in_place, shifting));
        }
        let has_room =
            |tile: &Tile<f64>| tile.view().nrows() >= width && tile.view().ncols() >= height;
        let tile = match scratch.take().filter(has_room) {
            Some(tile) => scratch.insert(tile),
            None => scratch.insert(Tile::new(width, height)?),
        };
        if width > 0 {
            read_transposed(
                self.source,
                corner,
                tile.view_mut().view_mut((0, 0), (width, height)),
            )?;
        }
        Ok((RowMajor::of_transpose(tile.view()).cropped(height, width), shifting))
    }

    /// Returns the address of an entry and the distance in bytes to the entry below it, for
    /// prefetching. Returns `None` if the entry does not exist, or cannot be read in place.
    pub fn address(&self, row: usize, column: usize) -> Option<(*const u8, isize)> {
        let corner = (row, self.first_column + column);
        let (rows, columns) = self.source.shape();
        if row >= rows || corner.1 >= columns {
            return None;
        }
        self.source.row_major(corner, (1, 1)).map(|block| block.below(0))
    }
}

/// Overwrites `out` with the transpose of the block of `source` whose first entry is at `corner`. If
/// the source is not an [array](Rows::is_array), the block must have all its columns.
pub fn read_transposed(
    source: &dyn Rows<f64>,
    corner: (usize, usize),
    out: ViewMut<'_, f64>,
) -> Result<()> {
    if source.is_array() {
        source.fill_transposed(corner, out);
        return Ok(());
    }
    let (start, _) = corner;
    let mut tile = Tile::new(out.ncols(), out.nrows())?;
    source.fill(start, tile.view_mut())?;
    Strided::from(tile.view()).transposed().read(out);
    Ok(())
}
