//! One power of one input. It is only ever a factor of a [`Product`](super::Product), which knows
//! where the design has the lower powers.

use super::{Combination, Domain, Kind, Noise, Polynomial, Sample};
use crate::error::Result;
use crate::matrix::{Columns, ColumnsMut, View, ViewMut, copy_into, zeros};

pub struct Power {
    exponent: usize,
    /// Every power up to this one.
    all: Polynomial,
}

impl Power {
    /// The exponent must be 1 or more.
    pub fn new(exponent: usize) -> Self {
        Self { exponent, all: Polynomial::new(1, exponent) }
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
        hi: ViewMut<'_, f64>,
        lo: Option<ViewMut<'_, f64>>,
    ) -> Result<()> {
        let mut all_hi = zeros(x.nrows(), self.exponent)?;
        let mut all_lo = all_hi.clone();
        self.all.fill(x, domains, all_hi.all_mut(), Some(all_lo.all_mut()))?;
        copy_into(hi, all_hi.all().columns(self.exponent - 1, 1));
        if let Some(lo) = lo {
            copy_into(lo, all_lo.all().columns(self.exponent - 1, 1));
        }
        Ok(())
    }

    fn degree(&self, _: usize) -> usize {
        self.exponent
    }

    /// Position `j` in the result stands for the power `j + 1`.
    fn change(&self, from: &[Domain], to: &[Domain]) -> Option<Vec<Combination>> {
        Some(self.all.change(from, to)?.split_off(self.exponent - 1))
    }

    fn noise(&self, _: &[Domain], sample: &Sample<'_>) -> Result<Vec<Noise>> {
        Ok(vec![Noise { relative: self.exponent as f64 * sample.precisions[0], absolute: 0.0 }])
    }

    fn is_multiple_of(&self, _: usize, _: usize) -> bool {
        true
    }
}
