//! Sines and cosines of a period and its harmonics, with the phase reduced exactly.
//!
//! The remainder of a division is exact in floating point, so whole periods and then whole quarter
//! turns are taken off before π enters. A sine that is zero at every sample is then exactly zero,
//! rather than a column of rounding noise.

use std::f64::consts::TAU;

use super::{Domain, InputSample, Kind, Motion, Noise};
use crate::design::fold_rows;
use crate::error::Result;
use crate::kernel::vectorized;
use crate::matrix::{Columns, ColumnsMut, View, ViewMut, split_columns, zeros};

const MICROSECONDS_PER_DAY: f64 = 86_400e6;

#[derive(Clone, Copy, Debug)]
pub struct Fourier {
    period: f64,
    harmonics: usize,
    cosines: bool,
    in_microseconds: bool,
}

impl Fourier {
    /// Makes the sines, and optionally the cosines, of the first `harmonics` harmonics of `period`.
    ///
    /// With `dates`, the input and the period are in days. An hour is not exact in days, so the
    /// phases are then found from whole microseconds, which a count of days determines until the
    /// year 2149.
    pub fn new(period: f64, harmonics: usize, cosines: bool, dates: bool) -> Self {
        let ticks = period * MICROSECONDS_PER_DAY;
        // Over a shorter period, half a microsecond of rounding would show in the phase.
        let in_microseconds = dates && (1e6..1e18).contains(&ticks);
        let is_whole = (ticks - ticks.round()).abs() <= 2.0 * f64::EPSILON * ticks;
        let period = if !in_microseconds {
            period
        } else if is_whole {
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

    fn noise(
        &self,
        _: &[Domain],
        InputSample { precisions, rows }: &InputSample<'_>,
    ) -> Result<Vec<Noise>> {
        /// The relative error of a time or a period in double precision, if it was built up by
        /// repeated steps.
        const ACCUMULATED_TIME_ERROR: f64 = 64.0 * f64::EPSILON;
        /// The cap on a column's noise. A wave that is more uncertain than this cannot be told from
        /// noise by its size, and the cap keeps it in the model.
        const MOST_WAVE_NOISE: f64 = 1.0 / 16.0;
        // One pass finds the largest magnitude of the input, and whether it is all whole numbers.
        let merge = |(a_peak, a_whole): (f64, bool), (b_peak, b_whole): (f64, bool)| {
            (a_peak.max(b_peak), a_whole & b_whole)
        };
        let each = |so_far: &mut (f64, bool), _, x: View<'_, f64>| {
            *so_far =
                x.col(0).iter().map(|&x| (x.abs(), x == x as i64 as f64)).fold(*so_far, merge);
            Ok(())
        };
        let (peak, is_whole) =
            rows.as_ref().map_or(Ok((0.0, true)), |x| fold_rows(x, (0.0, true), each, merge))?;
        let precision = precisions[0];
        let is_input_exact = is_whole && peak * precision <= 8.0;
        let relative_error =
            if self.in_microseconds || (is_input_exact && self.period.fract() == 0.0) {
                0.0
            } else if is_input_exact {
                ACCUMULATED_TIME_ERROR
            } else {
                ACCUMULATED_TIME_ERROR.max(precision / 8.0)
            };
        // The error in the first harmonic's angle. Harmonic `k` has `k` times as much.
        let angle_error = relative_error * TAU * peak / self.period;
        let per_harmonic = 1 + usize::from(self.cosines);
        let absolute =
            |j: usize| (angle_error * (1 + j / per_harmonic) as f64).min(MOST_WAVE_NOISE);
        Ok((0..self.columns()).map(|j| Noise { relative: 0.0, absolute: absolute(j) }).collect())
    }

    fn differentiate(
        &self,
        Motion { x, rates, .. }: Motion<'_>,
        domains: &[Domain],
        _: &mut [f64],
        mut out: ViewMut<'_, f64>,
    ) -> Result<()> {
        let mut waves = zeros(x.nrows(), 2 * self.harmonics)?;
        Self { cosines: true, ..*self }.fill(x, domains, waves.all_mut(), None)?;
        let period = self.period / if self.in_microseconds { MICROSECONDS_PER_DAY } else { 1.0 };
        let per_harmonic = 1 + usize::from(self.cosines);
        for j in 0..self.columns() {
            let harmonic = j / per_harmonic;
            let frequency = TAU * (harmonic + 1) as f64 / period;
            let is_sine = j % per_harmonic == 0;
            let wave = waves.col(2 * harmonic + usize::from(is_sine));
            let factor = if is_sine { frequency } else { -frequency };
            for ((out, wave), rate) in out.col_mut(j).iter_mut().zip(wave).zip(rates.col(0)) {
                *out = factor * wave * rate;
            }
        }
        Ok(())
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
        let period = self.period;
        let mut phases = x.col(0).to_vec();
        let mut unused_cosines = vec![0.0; x.nrows()];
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
                    let cosines = if self.cosines { rest.col_mut(0) } else { &mut unused_cosines };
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
    let product = harmonic * phase;
    let quarter = period / 4.0;
    let quarters = (product / quarter).round_ties_even();
    let angle =
        (quarters.mul_add(-quarter, product) + harmonic.mul_add(phase, -product)) / period * TAU;

    // Taylor series by Horner's rule. Within π/4, the first term left out is below 1e-19.
    let square = angle * angle;
    let mut sin = 1.0;
    let mut cos = 1.0;
    for order in [18.0, 16.0, 14.0, 12.0, 10.0, 8.0, 6.0, 4.0, 2.0] {
        sin = 1.0 - square * (1.0 / (order * (order + 1.0))) * sin;
        cos = 1.0 - square * (1.0 / (order * (order - 1.0))) * cos;
    }
    sin *= angle;
    let quadrant = quarters - 4.0 * (quarters / 4.0).floor();
    let (sin, cos) = if quadrant == 1.0 || quadrant == 3.0 { (cos, 0.0 - sin) } else { (sin, cos) };
    if quadrant >= 2.0 { (0.0 - sin, 0.0 - cos) } else { (sin, cos) }
}
