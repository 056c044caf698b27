//! Sines and cosines of a period and its harmonics, with the phase reduced exactly.
//!
//! The remainder of a division is exact in floating point, so whole periods and then whole quarter
//! turns are taken off before π enters. A sine that is zero at every sample is then exactly zero,
//! rather than a column of rounding noise.

use std::f64::consts::TAU;

use super::{Domain, Kind, Noise, Sample};
use crate::design::fold_rows;
use crate::error::Result;
use crate::kernel::vectorized;
use crate::matrix::{Columns, ColumnsMut, View, ViewMut, split_columns};

const MICROSECONDS_PER_DAY: f64 = 86_400e6;

#[derive(Clone, Copy, Debug)]
pub struct Fourier {
    period: f64,
    harmonics: usize,
    cosines: bool,
    in_microseconds: bool,
}

impl Fourier {
    /// With `dates`, the input and the period are days. An hour is not exact in days, so phases are
    /// then found from whole microseconds, which a count of days determines until the year 2149.
    pub fn new(period: f64, harmonics: usize, cosines: bool, dates: bool) -> Self {
        let ticks = period * MICROSECONDS_PER_DAY;
        // Over a shorter period, half a microsecond of rounding would show in the phase.
        let in_microseconds = dates && (1e6..1e18).contains(&ticks);
        let whole = (ticks - ticks.round()).abs() <= 2.0 * f64::EPSILON * ticks;
        let period = if !in_microseconds {
            period
        } else if whole {
            ticks.round()
        } else {
            ticks
        };
        Self { period, harmonics, cosines, in_microseconds }
    }
}

impl Kind for Fourier {
    fn columns(&self) -> usize {
        self.harmonics * (1 + usize::from(self.cosines))
    }

    fn noise(&self, _: &[Domain], Sample { precisions, rows }: &Sample<'_>) -> Result<Vec<Noise>> {
        /// The relative error of a time or a period in double precision, if it was built by steps.
        const STEPPED: f64 = 64.0 * f64::EPSILON;
        /// A wave that is this uncertain cannot be told from noise by its size, and stays.
        const MOST: f64 = 1.0 / 16.0;
        let merge = |a: (f64, bool), b: (f64, bool)| (a.0.max(b.0), a.1 & b.1);
        let each = |found: &mut (f64, bool), _, x: View<'_, f64>| {
            *found = x.col(0).iter().map(|&x| (x.abs(), x == x as i64 as f64)).fold(*found, merge);
            Ok(())
        };
        let (peak, whole) =
            rows.as_ref().map_or(Ok((0.0, true)), |x| fold_rows(x, (0.0, true), each, merge))?;
        let (precision, exact) = (precisions[0], whole && peak * precisions[0] <= 8.0);
        let error = match exact {
            _ if self.in_microseconds => 0.0,
            true if self.period.fract() == 0.0 => 0.0,
            true => STEPPED,
            false => STEPPED.max(precision / 8.0),
        };
        let (first, each) = (error * TAU * peak / self.period, 1 + usize::from(self.cosines));
        let absolute = |j: usize| (first * (1 + j / each) as f64).min(MOST);
        Ok((0..self.columns()).map(|j| Noise { relative: 0.0, absolute: absolute(j) }).collect())
    }

    fn fill(
        &self,
        x: View<'_, f64>,
        _: &[Domain],
        mut out: ViewMut<'_, f64>,
        _: Option<ViewMut<'_, f64>>,
    ) -> Result<()> {
        /// Beyond this many periods, the rounded quotient may be off by more than a half.
        const EXACT_QUOTIENTS: f64 = (1_u64 << 50) as f64;
        let (period, mut phases, mut unused) =
            (self.period, x.col(0).to_vec(), vec![0.0; x.nrows()]);
        vectorized(
            #[inline(always)]
            || {
                for phase in &mut phases {
                    if self.in_microseconds {
                        let ticks = (*phase * MICROSECONDS_PER_DAY).round_ties_even();
                        *phase =
                            ticks + phase.mul_add(MICROSECONDS_PER_DAY, -ticks).round_ties_even();
                    }
                    let turns = (*phase / period).round_ties_even();
                    *phase = if turns.abs() < EXACT_QUOTIENTS {
                        turns.mul_add(-period, *phase)
                    } else {
                        *phase % period
                    };
                }
                for harmonic in 0..self.harmonics {
                    let first = harmonic * (1 + usize::from(self.cosines));
                    let (mut sines, mut rest) = split_columns(out.columns_range_mut(first..), 1);
                    let cosines = if self.cosines { rest.col_mut(0) } else { &mut unused };
                    for ((sin, cos), &phase) in
                        sines.col_mut(0).iter_mut().zip(cosines).zip(&phases)
                    {
                        (*sin, *cos) = sin_cos((harmonic + 1) as f64, phase, period);
                    }
                }
            },
        );
        Ok(())
    }
}

/// The sine and cosine of `harmonic * phase / period` turns.
#[inline(always)]
fn sin_cos(harmonic: f64, phase: f64, period: f64) -> (f64, f64) {
    let (product, quarter) = (harmonic * phase, period / 4.0);
    let quarters = (product / quarter).round_ties_even();
    let angle =
        (quarters.mul_add(-quarter, product) + harmonic.mul_add(phase, -product)) / period * TAU;

    // Taylor series by Horner's rule. Within π/4, the first term left out is below 1e-19.
    let (square, mut sin, mut cos) = (angle * angle, 1.0, 1.0);
    for order in [18.0, 16.0, 14.0, 12.0, 10.0, 8.0, 6.0, 4.0, 2.0] {
        sin = 1.0 - square * (1.0 / (order * (order + 1.0))) * sin;
        cos = 1.0 - square * (1.0 / (order * (order - 1.0))) * cos;
    }
    sin *= angle;
    let quadrant = quarters - 4.0 * (quarters / 4.0).floor();
    let (sin, cos) = if quadrant == 1.0 || quadrant == 3.0 { (cos, 0.0 - sin) } else { (sin, cos) };
    if quadrant >= 2.0 { (0.0 - sin, 0.0 - cos) } else { (sin, cos) }
}
