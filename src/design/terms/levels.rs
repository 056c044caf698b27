//! The dummies, or other contrasts, of an input that holds the number of each row's level.

use super::{Coding, Domain, Kind, Motion};
use crate::error::Result;
use crate::kernel::vectorized;
use crate::matrix::{Columns, ColumnsMut, View, ViewMut};

pub struct Levels(Coding);

impl Levels {
    /// Makes an indicator column for each of the `kept` levels, out of `count` levels in all.
    pub fn dummies(count: usize, kept: &[usize]) -> Result<Self> {
        let mut entries = vec![None; count];
        kept.iter().enumerate().for_each(|(column, &level)| entries[level] = Some((column, 1.0)));
        Coding::new([count, 1, kept.len()], |level, _| entries[level]).map(Self)
    }

    /// Makes the columns of a contrast matrix, which has a row for each level.
    pub fn contrasts(matrix: View<'_, f64>) -> Result<Self> {
        let row = |level: usize, _| (0..matrix.ncols()).map(move |j| (j, matrix[(level, j)]));
        Coding::new([matrix.nrows(), 1, matrix.ncols()], row).map(Self)
    }
}

impl Kind for Levels {
    fn columns(&self) -> usize {
        self.0.columns
    }

    fn fill(
        &self,
        x: View<'_, f64>,
        _: &[Domain],
        hi: ViewMut<'_, f64>,
        lo: Option<ViewMut<'_, f64>>,
    ) -> Result<()> {
        super::term::expand(&self.0, self, x, &[], hi, lo)
    }

    fn coding(&self) -> Option<&Coding> {
        Some(&self.0)
    }

    fn locate(
        &self,
        x: View<'_, f64>,
        _: &[Domain],
        cells: &mut [f64],
        mut hi: ViewMut<'_, f64>,
        _: Option<ViewMut<'_, f64>>,
    ) -> Result<()> {
        let count = self.0.cells as f64;
        vectorized(
            #[inline(always)]
            || {
                for ((cell, value), &level) in cells.iter_mut().zip(hi.col_mut(0)).zip(x.col(0)) {
                    let is_known = (level >= 0.0) & (level < count);
                    (*cell, *value) = if is_known { (level, 1.0) } else { (0.0, f64::NAN) };
                }
            },
        );
        Ok(())
    }

    fn differentiate(
        &self,
        motion: Motion<'_>,
        domains: &[Domain],
        cells: &mut [f64],
        mut out: ViewMut<'_, f64>,
    ) -> Result<()> {
        self.locate(motion.x, domains, cells, out.all_mut(), None)?;
        out.fill(0.0);
        Ok(())
    }

    fn cells_per_level(&self, _: usize) -> usize {
        1
    }

    fn shows_missing(&self) -> bool {
        true
    }
}
