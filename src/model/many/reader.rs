//! Single rows of a design, from tiles that are kept for a while, since a window reads each twice.

use super::sequence::{TILE, TargetRows};
use crate::design::{Design, Rows, Strided};
use crate::double::Double;
use crate::error::{Error, Result};
use crate::interrupt;
use crate::kernel::{MomentRow, Quad, Tile, largest_magnitude, vectorized};
use crate::matrix::{Columns, ColumnsMut, ViewMut, split_columns, zeroed};
use crate::model::data::Missing;

const SLOTS: usize = 8;

/// The caller looks for its place.
pub const BAD_ENTRY: Error = Error::NotFinite { input: "the basis", row: 0, column: 0 };

pub struct RowReader<'a> {
    pub target: &'a TargetRows<'a>,
    /// The length of each part of a [`MomentRow`].
    quads: usize,
    /// That of all.
    stride: usize,
    /// The columns, then the four of a row's size, and then the other parts.
    block: Tile<f64>,
    inputs: Tile<f64>,
    /// The transposes of some blocks, each with its tile's number.
    slots: Vec<(usize, Vec<Quad>)>,
}

impl<'a> RowReader<'a> {
    pub fn new(target: &'a TargetRows<'a>) -> Result<Self> {
        let (layout, quads) =
            (&*target.sequence.request.spec.layout, target.columns.count().div_ceil(Quad::LANES));
        let is_extended = target.data.weights.is_some()
            || Design { layout, domains: &[], x: &target.data.x }.is_rounded();
        let (height, width) = (
            TILE.min(target.data.rows()),
            Quad::LANES * (1 + quads * if is_extended { 4 } else { 1 }),
        );
        let slot = |_| Ok((usize::MAX, zeroed(width / Quad::LANES, height)?));
        let slots =
            (0..SLOTS.min(target.data.rows().div_ceil(TILE))).map(slot).collect::<Result<_>>()?;
        Ok(Self {
            target,
            quads,
            stride: width / Quad::LANES,
            block: Tile::new(height, width)?,
            inputs: Tile::new(height, layout.inputs)?,
            slots,
        })
    }

    /// The row at a position, and whether it is an observation. A missing value in it is NaN.
    #[inline(always)]
    pub fn row(&mut self, position: usize) -> Result<(MomentRow<'_>, bool)> {
        let (tile, slot) = (position / TILE, position / TILE % SLOTS);
        if self.slots[slot].0 != tile {
            self.load(tile)?;
        }
        let (hi, rest) =
            self.slots[slot].1[position % TILE * self.stride..][..self.stride].split_at(self.quads);
        Ok((MomentRow { hi, extended: &rest[1..], size: rest[0] }, rest[0].0[2] > 0.0))
    }

    #[inline(never)]
    fn load(&mut self, tile: usize) -> Result<()> {
        let TargetRows { sequence, data, columns, .. } = self.target;
        let (layout, start, padded) =
            (&*sequence.request.spec.layout, tile * TILE, self.quads * Quad::LANES);
        let (height, n, count) =
            (TILE.min(data.rows() - start), columns.unknowns(), columns.count());
        let (mut hi, rest) = split_columns(self.block.top_mut(height), padded);
        let (mut notes, mut extended) = split_columns(rest, Quad::LANES);
        let is_dropped = sequence.request.missing == Missing::Drop;
        // The rows in which some of these columns is missing.
        let gaps = |columns: &ViewMut<'_, f64>| {
            let mut gaps = Vec::new();
            for own in (0..columns.ncols())
                .map(|j| columns.col(j))
                .filter(|own| !largest_magnitude(own).is_finite())
            {
                if !is_dropped || own.iter().any(|entry| entry.is_infinite()) {
                    return Err(BAD_ENTRY);
                }
                gaps.extend((0..height).filter(|&i| own[i].is_nan()));
            }
            Ok(gaps)
        };

        let mut x = if layout.is_linear() {
            hi.columns_range_mut(layout.intercepts..n)
        } else {
            self.inputs.top_mut(height)
        };
        data.x.fill(start, x.all_mut())?;
        let no_inputs = gaps(&x)?;
        // A term is never shown a missing value.
        if !layout.is_linear()
            && let Some(whole) = (0..height).find(|i| !no_inputs.contains(i))
        {
            for (&i, j) in no_inputs.iter().flat_map(|i| (0..layout.inputs).map(move |j| (i, j))) {
                x[(i, j)] = x[(whole, j)];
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
            Some(weights) => weights.fill(start, notes.columns_mut(2, 1))?,
            None => notes.col_mut(2).fill(1.0),
        }
        if data.weights.is_some() && notes.col(2).iter().any(|&weight| weight < 0.0) {
            return Err(BAD_ENTRY);
        }
        let unobserved = [gaps(&hi.columns_mut(count - 1, 1))?, gaps(&notes.columns_mut(2, 1))?];
        unobserved.iter().flatten().chain(&no_inputs).for_each(|&i| notes[(i, 2)] = 0.0);
        if !layout.is_linear() {
            for j in (0..n).filter(|&j| !largest_magnitude(hi.col(j)).is_finite()) {
                if hi
                    .col(j)
                    .iter()
                    .zip(notes.col(2))
                    .any(|(entry, &weight)| !entry.is_finite() && weight > 0.0)
                {
                    return Err(BAD_ENTRY);
                }
            }
        }
        no_inputs.iter().for_each(|&i| hi[(i, 0)] = f64::NAN);

        let (mut sizes, rest) = split_columns(notes, 1);
        let (mut reciprocals, rest) = split_columns(rest, 1);
        let (weights, mut underflows) = split_columns(rest, 1);
        let (sizes, weights, underflows) =
            (sizes.col_mut(0), weights.col(0), underflows.col_mut(0));
        vectorized(
            #[inline(always)]
            || {
                sizes.fill(0.0);
                underflows.fill(0.0);
                for j in (0..n).chain([count - 1]) {
                    let notes = sizes.iter_mut().zip(&mut *underflows);
                    for (((size, flag), &entry), weight) in notes.zip(hi.col(j)).zip(weights) {
                        let own = weight * entry * entry;
                        *size = if own > *size { own } else { *size };
                        *flag = if (own == 0.0) & (entry != 0.0) { 1.0 } else { *flag };
                    }
                }
                for (reciprocal, &size) in reciprocals.col_mut(0).iter_mut().zip(&*sizes) {
                    *reciprocal = if size > 0.0 { size.recip() } else { 0.0 };
                }
                if !extended.is_empty() {
                    let (lo, left) = split_columns(extended.all_mut(), padded);
                    let (mut left_hi, mut left_lo) = split_columns(left, padded);
                    for j in 0..count {
                        let (out, given) = (
                            left_hi.col_mut(j).iter_mut().zip(left_lo.col_mut(j)),
                            hi.col(j).iter().zip(lo.col(j)),
                        );
                        for ((out, (&hi, &lo)), &weight) in out.zip(given).zip(weights) {
                            Double { hi: *out.0, lo: *out.1 } =
                                Double { hi, lo }.loose_product(weight.into());
                        }
                    }
                }
            },
        );
        let slot = &mut self.slots[tile % SLOTS];
        Strided::from(self.block.view().rows(0, height)).transposed().read(ViewMut::from_slice(
            bytemuck::cast_slice_mut::<_, f64>(&mut slot.1),
            self.stride * Quad::LANES,
            height,
        ));
        slot.0 = tile;
        interrupt::poll()
    }
}
