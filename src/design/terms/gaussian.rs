//! Gaussian radial basis functions: the column `exp(-‖x - c‖² / (2 width²))` for each centre `c`.

use super::{Domain, Kind};
use crate::error::Result;
use crate::matrix::{Columns, ColumnsMut, View, ViewMut};

pub struct Gaussian {
    /// The centres, each with a coordinate for every input.
    pub centres: Vec<Vec<f64>>,
    pub width: f64,
}

impl Kind for Gaussian {
    fn columns(&self) -> usize {
        self.centres.len()
    }

    fn fill(
        &self,
        x: View<'_, f64>,
        _: &[Domain],
        mut hi: ViewMut<'_, f64>,
        _: Option<ViewMut<'_, f64>>,
    ) -> Result<()> {
        for (j, centre) in self.centres.iter().enumerate() {
            let out = hi.col_mut(j);
            out.fill(0.0);
            for (input, centre) in centre.iter().enumerate() {
                let sums = out.iter_mut().zip(x.col(input));
                sums.for_each(|(sum, x)| *sum -= ((x - centre) / self.width).powi(2) / 2.0);
            }
            out.iter_mut().for_each(|entry| *entry = entry.exp());
        }
        Ok(())
    }
}
