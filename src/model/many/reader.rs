//! Reads single rows of a design. The last few tiles are cached, since a window reads each row
//! twice.

use super::sequence::{TILE, TargetRows};
use crate::design::{Design, Rows, Strided};
use crate::double::Double;
use crate::error::{Error, Result};
use crate::interrupt;
use crate::kernel::{MomentRow, Quad, Tile, largest_magnitude, vectorized};
use crate::matrix::{Columns, ColumnsMut, ViewMut, split_columns, zeroed};
use crate::model::data::Missing;

/// The number of tiles in the cache. Tile `t` is kept in slot `t % CACHED_TILES`.
const CACHED_TILES: usize = 8;

/// The position of the weight among a row's four *notes*, which make up [`MomentRow::size`]. They are
/// its largest weighted square, the reciprocal of that, its weight, and whether a square underflowed.
const WEIGHT_NOTE: usize = 2;

/// The error for an entry that cannot be used. It gives no true position, which the caller must
/// look for.
pub const BAD_ENTRY: Error = Error::NotFinite { input: "the basis", row: 0, column: 0 };

/// One tile of rows in the cache.
struct CachedTile {
    /// The number of the tile, or `usize::MAX` if none has been loaded.
    number: usize,
    /// The tile's rows, one after another.
    rows: Vec<Quad>,
}

/// Reads one target's rows by their positions, in the form that the Gram kernel takes.
pub struct RowReader<'a> {
    pub target: &'a TargetRows<'a>,
    /// The number of quads in each part of a [`MomentRow`].
    quads: usize,
    /// The number of quads in a whole row.
    stride: usize,
    /// The tile that is being loaded, by columns: the high parts, then the four notes, and then the
    /// parts of [`MomentRow::extended`].
    block: Tile<f64>,
    /// The inputs of the tile that is being loaded, if they are not its columns.
    inputs: Tile<f64>,
    cache: Vec<CachedTile>,
}

impl<'a> RowReader<'a> {
    pub fn new(target: &'a TargetRows<'a>) -> Result<Self> {
        let layout = &*target.sequence.request.spec.layout;
        let quads = target.columns.count().div_ceil(Quad::LANES);
        let is_extended = target.data.weights.is_some()
            || Design { layout, domains: &[], x: &target.data.x }.is_rounded();
        let height = TILE.min(target.data.rows());
        let width = Quad::LANES * (1 + quads * if is_extended { 4 } else { 1 });
        let slot =
            |_| Ok(CachedTile { number: usize::MAX, rows: zeroed(width / Quad::LANES, height)? });
        let cache = (0..CACHED_TILES.min(target.data.rows().div_ceil(TILE)))
            .map(slot)
            .collect::<Result<_>>()?;
        Ok(Self {
            target,
            quads,
            stride: width / Quad::LANES,
            block: Tile::new(height, width)?,
            inputs: Tile::new(height, layout.inputs)?,
            cache,
        })
    }

    /// Returns the row at a position, and whether it is an observation. A missing target is NaN,
    /// and so is the first column of a row that lacks an input.
    #[inline(always)]
    pub fn row(&mut self, position: usize) -> Result<(MomentRow<'_>, bool)> {
        let tile = position / TILE;
        let slot = tile % CACHED_TILES;
        if self.cache[slot].number != tile {
            self.load(tile)?;
        }
        let (hi, rest) = self.cache[slot].rows[position % TILE * self.stride..][..self.stride]
            .split_at(self.quads);
        let row = MomentRow { hi, extended: &rest[1..], size: rest[0] };
        Ok((row, row.weight() > 0.0))
    }

    /// Reads a tile into its slot of the cache.
    #[inline(never)]
    fn load(&mut self, tile: usize) -> Result<()> {
        let TargetRows { sequence, data, columns, .. } = self.target;
        let layout = &*sequence.request.spec.layout;
        let start = tile * TILE;
        let padded = self.quads * Quad::LANES;
        let height = TILE.min(data.rows() - start);
        let n = columns.unknowns();
        let count = columns.count();
        let (mut hi, rest) = split_columns(self.block.top_mut(height), padded);
        let (mut notes, mut extended) = split_columns(rest, Quad::LANES);
        let drops_missing = sequence.request.missing == Missing::Drop;
        // Lists the rows in which any of the given columns has a missing value.
        let missing_rows = |columns: &ViewMut<'_, f64>| {
            let mut rows = Vec::new();
            for column in (0..columns.ncols())
                .map(|j| columns.col(j))
                .filter(|column| !largest_magnitude(column).is_finite())
            {
                if !drops_missing || column.iter().any(|entry| entry.is_infinite()) {
                    return Err(BAD_ENTRY);
                }
                rows.extend((0..height).filter(|&i| column[i].is_nan()));
            }
            Ok(rows)
        };

        let mut x = if layout.is_linear() {
            hi.columns_range_mut(layout.intercepts..n)
        } else {
            self.inputs.top_mut(height)
        };
        data.x.fill(start, x.all_mut())?;
        let without_inputs = missing_rows(&x)?;
        // A term is never shown a missing value: such a row gets the inputs of a complete one.
        if !layout.is_linear()
            && let Some(complete) = (0..height).find(|i| !without_inputs.contains(i))
        {
            for (&i, j) in
                without_inputs.iter().flat_map(|i| (0..layout.inputs).map(move |j| (i, j)))
            {
                x[(i, j)] = x[(complete, j)];
            }
            let inputs = self.inputs.top_mut(height);
            let x = Strided::from(inputs.all());
            let design = Design { layout, domains: &[], x: &x };
            if extended.is_empty() {
                design.fill(0, hi.columns_mut(0, n))?;
            } else {
                extended.columns_mut(0, n).fill(0.0);
                design.fill_extended(0, hi.columns_mut(0, n), extended.columns_mut(0, n))?;
            }
        }
        hi.col_mut(columns.ones()).fill(1.0);
        data.y.fill(start, hi.columns_mut(count - 1, 1))?;
        match &data.weights {
            Some(weights) => weights.fill(start, notes.columns_mut(WEIGHT_NOTE, 1))?,
            None => notes.col_mut(WEIGHT_NOTE).fill(1.0),
        }
        if data.weights.is_some() && notes.col(WEIGHT_NOTE).iter().any(|&weight| weight < 0.0) {
            return Err(BAD_ENTRY);
        }
        let unobserved = [
            missing_rows(&hi.columns_mut(count - 1, 1))?,
            missing_rows(&notes.columns_mut(WEIGHT_NOTE, 1))?,
        ];
        unobserved
            .iter()
            .flatten()
            .chain(&without_inputs)
            .for_each(|&i| notes[(i, WEIGHT_NOTE)] = 0.0);
        if !layout.is_linear() {
            for j in (0..n).filter(|&j| !largest_magnitude(hi.col(j)).is_finite()) {
                if hi
                    .col(j)
                    .iter()
                    .zip(notes.col(WEIGHT_NOTE))
                    .any(|(entry, &weight)| !entry.is_finite() && weight > 0.0)
                {
                    return Err(BAD_ENTRY);
                }
            }
        }
        without_inputs.iter().for_each(|&i| hi[(i, 0)] = f64::NAN);

        let (mut sizes, rest) = split_columns(notes, 1);
        let (mut reciprocals, rest) = split_columns(rest, 1);
        let (weights, mut underflows) = split_columns(rest, 1);
        let sizes = sizes.col_mut(0);
        let weights = weights.col(0);
        let underflows = underflows.col_mut(0);
        vectorized(
            #[inline(always)]
            || {
                sizes.fill(0.0);
                underflows.fill(0.0);
                for j in (0..n).chain([count - 1]) {
                    let notes = sizes.iter_mut().zip(&mut *underflows);
                    for (((size, flag), &entry), weight) in notes.zip(hi.col(j)).zip(weights) {
                        let square = weight * entry * entry;
                        *size = if square > *size { square } else { *size };
                        *flag = if (square == 0.0) & (entry != 0.0) { 1.0 } else { *flag };
                    }
                }
                for (reciprocal, &size) in reciprocals.col_mut(0).iter_mut().zip(&*sizes) {
                    *reciprocal = if size > 0.0 { size.recip() } else { 0.0 };
                }
                if !extended.is_empty() {
                    let (lo, weighted) = split_columns(extended.all_mut(), padded);
                    let (mut weighted_hi, mut weighted_lo) = split_columns(weighted, padded);
                    for j in 0..count {
                        let out = weighted_hi.col_mut(j).iter_mut().zip(weighted_lo.col_mut(j));
                        let given = hi.col(j).iter().zip(lo.col(j));
                        for (((out_hi, out_lo), (&hi, &lo)), &weight) in out.zip(given).zip(weights)
                        {
                            Double { hi: *out_hi, lo: *out_lo } =
                                Double { hi, lo }.loose_product(weight.into());
                        }
                    }
                }
            },
        );
        let slot = &mut self.cache[tile % CACHED_TILES];
        Strided::from(self.block.view().rows(0, height)).transposed().read(ViewMut::from_slice(
            bytemuck::cast_slice_mut::<_, f64>(&mut slot.rows),
            self.stride * Quad::LANES,
            height,
        ));
        slot.number = tile;
        interrupt::poll()
    }
}
