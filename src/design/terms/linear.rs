//! The inputs themselves, each about the centre of its domain.

use super::{ColumnRef, Combination, Domain, InputSample, Kind, Motion, Noise};
use crate::double::Double;
use crate::error::Result;
use crate::kernel::vectorized;
use crate::matrix::{Columns, ColumnsMut, View, ViewMut, copy_into};

/// The term whose columns are its inputs. The field is the number of inputs.
pub struct Linear(pub usize);

impl Linear {
    /// Replaces each input `x` in `hi` by `P₁ = (x - centre) * scale` of its domain. If `lo` is
    /// given, it receives the low parts in double-double.
    pub fn shift(domains: &[Domain], mut hi: ViewMut<'_, f64>, mut lo: Option<ViewMut<'_, f64>>) {
        let moved = domains.iter().enumerate().filter(|(_, domain)| **domain != Domain::default());
        vectorized(
            #[inline(always)]
            || {
                for (j, domain) in moved {
                    let (centre, scale) = (domain.centre(), domain.scale());
                    let Some(lo) = &mut lo else {
                        hi.col_mut(j).iter_mut().for_each(|x| *x = (*x - centre) * scale);
                        continue;
                    };
                    let (hi, lo) = (hi.col_mut(j), lo.col_mut(j));
                    for (hi, lo) in hi.iter_mut().zip(&mut *lo) {
                        Double { hi: *hi, lo: *lo } = Double::sum_of(*hi, -centre);
                    }
                    if scale != 1.0 {
                        for (hi, lo) in hi.iter_mut().zip(lo) {
                            Double { hi: *hi, lo: *lo } = Double { hi: *hi, lo: *lo }.times(scale);
                        }
                    }
                }
            },
        );
    }
}

impl Kind for Linear {
    fn columns(&self) -> usize {
        self.0
    }

    fn fill(
        &self,
        x: View<'_, f64>,
        domains: &[Domain],
        mut hi: ViewMut<'_, f64>,
        lo: Option<ViewMut<'_, f64>>,
    ) -> Result<()> {
        copy_into(hi.all_mut(), x);
        Self::shift(domains, hi, lo);
        Ok(())
    }

    fn differentiate(
        &self,
        Motion { rates, .. }: Motion<'_>,
        domains: &[Domain],
        _: &mut [f64],
        mut out: ViewMut<'_, f64>,
    ) -> Result<()> {
        for j in 0..self.0 {
            let scale = Domain::of(domains, j).scale();
            out.col_mut(j).iter_mut().zip(rates.col(j)).for_each(|(out, rate)| *out = rate * scale);
        }
        Ok(())
    }

    fn degree(&self, _: usize) -> usize {
        1
    }

    fn change(&self, from: &[Domain], to: &[Domain]) -> Option<Vec<Combination>> {
        let of_input = |j: usize| {
            let line = &Domain::of(from, j).expansions(Domain::of(to, j), 1)[1];
            [(ColumnRef::Constant, line[0]), (ColumnRef::OfTerm(j), line[1])]
                .into_iter()
                .filter(|(_, weight)| weight.hi != 0.0)
                .collect()
        };
        Some((0..self.0).map(of_input).collect())
    }

    fn noise(&self, domains: &[Domain], sample: &InputSample<'_>) -> Result<Vec<Noise>> {
        let of_input = |(j, &relative): (usize, &f64)| {
            let domain = Domain::of(domains, j);
            Noise { relative, absolute: relative * domain.centre().abs() * domain.scale() }
        };
        Ok(sample.precisions.iter().enumerate().map(of_input).collect())
    }

    fn given(&self) -> usize {
        self.0
    }

    fn input_of(&self, given: usize) -> Option<usize> {
        Some(given)
    }

    fn is_multiple_of(&self, column: usize, input: usize) -> bool {
        column == input
    }

    fn is_linear(&self) -> bool {
        true
    }
}
