//! A source whose columns are linear combinations of those of another.

use crate::design::Rows;
use crate::design::change::Change;
use crate::error::Result;
use crate::kernel::{Tile, vectorized};
use crate::matrix::{Columns, ColumnsMut, ViewMut};

/// The product of `source` and the sparse matrix `change`, computed as it is read.
pub struct Combined<'a> {
    pub source: &'a dyn Rows<f64>,
    pub change: &'a Change,
}

impl Rows<f64> for Combined<'_> {
    fn shape(&self) -> (usize, usize) {
        (self.source.shape().0, self.change.0.len())
    }

    fn fill(&self, start: usize, mut out: ViewMut<'_, f64>) -> Result<()> {
        let mut tile = Tile::new(out.nrows(), self.source.shape().1)?;
        self.source.fill(start, tile.view_mut())?;
        let columns = tile.view();
        vectorized(
            #[inline(always)]
            || {
                for (j, terms) in self.change.0.iter().enumerate() {
                    let sums = out.col_mut(j);
                    sums.fill(0.0);
                    for &(i, weight) in terms {
                        for (sum, entry) in sums.iter_mut().zip(columns.col(i)) {
                            *sum += weight.hi * entry;
                        }
                    }
                }
            },
        );
        Ok(())
    }
}
