//! The levels that lie within one cluster, and whose means the fit therefore matches there.
//!
//! The residuals of such a level sum to zero, so a sandwich of the clusters' sums leaves out the
//! error of its mean. What remains is the error of the other coefficients, which may be tiny. CR2,
//! CR3, HC2 and HC3 find these directions among those of leverage 1. For the other sandwiches they
//! are found here, from the cells of the design's sparse terms.

use super::scores::Scores;
use crate::design::{Compact, Rows, Split, Weights};
use crate::error::Result;
use crate::interrupt;
use crate::kernel::{Tile, scale_columns};
use crate::matrix::{Columns, ColumnsMut, View, collected, require_room, zeros};
use crate::scalar::norm;

/// The design spans a cell's column if its projection loses less than this share of its length.
const UNSPANNED_SHARE: f64 = 1e-6;

/// The clusters in which a cell has been seen so far.
#[derive(Clone, Copy, PartialEq)]
enum SeenIn {
    None,
    One(usize),
    Several,
}

/// Calls `visit` with the first row and the compact rows of each tile, until it returns false.
fn while_tiles(
    compact: &Compact<'_>,
    mut visit: impl FnMut(usize, View<'_, f64>) -> Result<bool>,
) -> Result<()> {
    let (m, width) = compact.shape();
    let tile_rows = Split::of::<f64>(m, width, width).tile_rows;
    for start in (0..m).step_by(tile_rows) {
        let mut tile = Tile::new(tile_rows.min(m - start), width)?;
        compact.fill(start, tile.view_mut())?;
        if !visit(start, tile.view())? {
            break;
        }
        interrupt::poll()?;
    }
    Ok(())
}

/// For each sparse term, the clusters of each of its cells. Only a term with one value in a row has
/// cells that are levels, so the others get an empty list.
fn clusters_of_cells(
    compact: &Compact<'_>,
    cluster_of: impl Fn(usize) -> usize,
) -> Result<Vec<Vec<SeenIn>>> {
    let mut seen = Vec::new();
    for term in &compact.blocks {
        let cells = if term.coding.width == 1 { term.coding.cells } else { 0 };
        seen.push(collected((0..cells).map(|_| SeenIn::None))?);
    }
    let mut undecided: usize = seen.iter().map(Vec::len).sum();
    if undecided > 0 {
        while_tiles(compact, |start, rows| {
            for (term, seen) in compact.blocks.iter().zip(&mut seen) {
                for (row, &cell) in (start..).zip(rows.col(term.cell)) {
                    let Some(seen) = seen.get_mut(cell as usize) else { break };
                    match *seen {
                        SeenIn::None => *seen = SeenIn::One(cluster_of(row)),
                        SeenIn::One(cluster) if cluster != cluster_of(row) => {
                            *seen = SeenIn::Several;
                            undecided -= 1;
                        }
                        _ => {}
                    }
                }
            }
            Ok(undecided > 0)
        })?;
    }
    Ok(seen)
}

/// Returns the unit vector, in the basis of `Q`, of each cell that the design spans and that lies
/// within one cluster. They come one after another.
pub fn directions(scores: &Scores<'_>, cluster_of: impl Fn(usize) -> usize) -> Result<Vec<f64>> {
    let compact = Compact::of(scores.design);
    // The cells that lie within one cluster are numbered in order, across all the terms.
    let mut count = 0;
    let mut numbers = Vec::new();
    for seen in clusters_of_cells(&compact, cluster_of)? {
        numbers.push(collected(seen.into_iter().map(|seen| {
            matches!(seen, SeenIn::One(_)).then(|| {
                count += 1;
                count - 1
            })
        }))?);
    }
    if count == 0 {
        return Ok(Vec::new());
    }

    // Each lone cell gets the weighted products of its column with the design and with itself.
    let mut products = zeros::<f64>(count, scores.coef.len())?;
    let mut squares = zeros::<f64>(count, 1)?;
    while_tiles(&compact, |start, rows| {
        let roots = Weights::roots(scores.system.weights, start, rows.nrows())?;
        for (term, numbers) in compact.blocks.iter().zip(&numbers) {
            for (i, &cell) in rows.col(term.cell).iter().enumerate() {
                let Some(&Some(lone)) = numbers.get(cell as usize) else { continue };
                let value = rows[(i, term.values.start)];
                let weighted = value * roots[i] * roots[i];
                squares[lone] += weighted * value;
                compact.for_entries(rows, i, |j, entry| products[(lone, j)] += weighted * entry);
            }
        }
        Ok(true)
    })?;
    scale_columns(products.all_mut(), |j| scores.factors[j]);
    let mut images = zeros(count, scores.inverse.rank)?;
    scores.inverse.transform(products.all_mut(), images.all_mut())?;

    require_room::<f64>(images.len(), 3)?;
    let mut directions = Vec::new();
    for (image, square) in images.row_iter().zip(squares.iter()) {
        let direction = Vec::from_iter(image.iter().map(|entry| entry / square.sqrt()));
        if (norm(&direction) - 1.0).abs() < UNSPANNED_SHARE {
            directions.extend(direction);
        }
    }
    Ok(directions)
}
