//! A multiple of one power of one input. It is only ever a factor of a [`Product`](super::Product), which knows
//! where the design has the lower powers.

use super::{Combination, Domain, Kind, Noise, Polynomial, Sample};
use crate::double::Double;
use crate::error::Result;
use crate::matrix::{ColumnsMut, View, ViewMut, zeros};

pub struct Power {
    exponent: usize,
    scale: f64,
    /// Every power up to this one.
    all: Polynomial,
}

impl Power {
    /// The exponent must be 1 or more.
    pub fn new(exponent: usize, scale: f64) -> Self {
        Self { exponent, scale, all: Polynomial::new(1, exponent) }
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
        let mut all_hi = zeros(x.nrows(), self.exponent)?;
        let mut all_lo = all_hi.clone();
        self.all.fill(x, domains, all_hi.all_mut(), Some(all_lo.all_mut()))?;
        let last = self.exponent - 1;
        for i in 0..x.nrows() {
            let value = Double { hi: all_hi[(i, last)], lo: all_lo[(i, last)] }.times(self.scale);
            hi[(i, 0)] = value.hi;
            if let Some(lo) = &mut lo {
                lo[(i, 0)] = value.lo;
            }
        }
        Ok(())
    }

    fn degree(&self, _: usize) -> usize {
        self.exponent
    }

    /// Position `j` in the result stands for the power `j + 1`.
    fn change(&self, from: &[Domain], to: &[Domain]) -> Option<Vec<Combination>> {
        let sum = self.all.change(from, to)?.pop()?;
        Some(vec![
            sum.into_iter().map(|(source, weight)| (source, weight.times(self.scale))).collect(),
        ])
    }

    fn noise(&self, _: &[Domain], sample: &Sample<'_>) -> Result<Vec<Noise>> {
        Ok(vec![Noise { relative: self.exponent as f64 * sample.precisions[0], absolute: 0.0 }])
    }

    fn is_multiple_of(&self, _: usize, _: usize) -> bool {
        true
    }
}
