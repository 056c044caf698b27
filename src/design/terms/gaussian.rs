//! Gaussian radial basis functions: the column `exp(-‖x - c‖² / (2 width²))` for each centre `c`.

use super::{Domain, Kind, Motion};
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

    fn differentiate(
        &self,
        Motion { x, rates, .. }: Motion<'_>,
        domains: &[Domain],
        _: &mut [f64],
        mut out: ViewMut<'_, f64>,
    ) -> Result<()> {
        self.fill(x, domains, out.all_mut(), None)?;
        for (j, centre) in self.centres.iter().enumerate() {
            for (i, entry) in out.col_mut(j).iter_mut().enumerate() {
                let approach = |(input, centre): (usize, &f64)| {
                    (centre - x[(i, input)]) / self.width * (rates[(i, input)] / self.width)
                };
                *entry *= centre.iter().enumerate().map(approach).sum::<f64>();
            }
        }
        Ok(())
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
