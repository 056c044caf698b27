//! A multiple of one power of one input. It is only ever a factor of a [`Product`](super::Product), which knows
//! where the design has the lower powers.

use super::{Combination, Domain, InputSample, Kind, Motion, Noise, Polynomial};
use crate::double::Double;
use crate::error::Result;
use crate::matrix::{Columns, ColumnsMut, View, ViewMut, zeros};

pub struct Power {
    exponent: usize,
    scale: f64,
    /// The polynomial term with every power of the input up to `exponent`.
    powers: Polynomial,
}

impl Power {
    /// Makes the column `scale * x^exponent`. The exponent must be 1 or more.
    pub fn new(exponent: usize, scale: f64) -> Self {
        Self { exponent, scale, powers: Polynomial::new(1, exponent) }
    }
}

impl Kind for Power {
    fn columns(&self) -> usize {
        1
    }

    fn fill(
        &self,
        x: View<'_, f64>,
        domains: &[Domain],
        mut hi: ViewMut<'_, f64>,
        mut lo: Option<ViewMut<'_, f64>>,
    ) -> Result<()> {
        let mut powers_hi = zeros(x.nrows(), self.exponent)?;
        let mut powers_lo = powers_hi.clone();
        self.powers.fill(x, domains, powers_hi.all_mut(), Some(powers_lo.all_mut()))?;
        let last = self.exponent - 1;
        for i in 0..x.nrows() {
            let value =
                Double { hi: powers_hi[(i, last)], lo: powers_lo[(i, last)] }.times(self.scale);
            hi[(i, 0)] = value.hi;
            if let Some(lo) = &mut lo {
                lo[(i, 0)] = value.lo;
            }
        }
        Ok(())
    }

    fn differentiate(
        &self,
        motion: Motion<'_>,
        domains: &[Domain],
        cells: &mut [f64],
        mut out: ViewMut<'_, f64>,
    ) -> Result<()> {
        let mut of_powers = zeros(motion.x.nrows(), self.exponent)?;
        self.powers.differentiate(motion, domains, cells, of_powers.all_mut())?;
        let of_last = of_powers.col(self.exponent - 1);
        out.col_mut(0).iter_mut().zip(of_last).for_each(|(out, rate)| *out = rate * self.scale);
        Ok(())
    }

    fn degree(&self, _: usize) -> usize {
        self.exponent
    }

    /// In the result, the term's column `j` stands for the power `j + 1` of the input.
    fn change(&self, from: &[Domain], to: &[Domain]) -> Option<Vec<Combination>> {
        let sum = self.powers.change(from, to)?.pop()?;
        Some(vec![
            sum.into_iter().map(|(source, weight)| (source, weight.times(self.scale))).collect(),
        ])
    }

    fn noise(&self, _: &[Domain], sample: &InputSample<'_>) -> Result<Vec<Noise>> {
        Ok(vec![Noise { relative: self.exponent as f64 * sample.precisions[0], absolute: 0.0 }])
    }

    fn is_multiple_of(&self, _: usize, _: usize) -> bool {
        true
    }
}
