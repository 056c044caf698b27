//! Splines, which are extended linearly beyond their outer knots.
//!
//! A row's cell is its interval between knots. Its values are `sᵈ, sᵈ⁻¹ t, …, tᵈ`, the Bernstein
//! basis without its binomial factors, where `t` is the row's fraction of the way along the
//! interval and `s = 1 - t`. A B-spline is a combination of those values with no negative weight,
//! so nothing cancels. The first cell and the last lie outside the knots. Their values are 1 and
//! the distance from the outer knot, in widths of the nearest interval.

use std::collections::BTreeMap;
use std::f64::consts::PI;

use super::coding::Entry;
use super::{Coding, Domain, InputSample, Kind, Motion, Noise};
use crate::error::Result;
use crate::kernel::vectorized;
use crate::matrix::{Columns, ColumnsMut, View, ViewMut, split_columns};
use crate::scalar::EPS;

/// The range of the knots is cut into buckets of equal width, this many for each interval. A row's
/// bucket then leaves few knots to search among.
const BUCKETS_PER_INTERVAL: usize = 8;

pub struct Spline {
    degree: usize,
    /// The distinct knots from one end to the other.
    breaks: Vec<f64>,
    /// For each bucket, the number of breaks in earlier buckets; and then the total number of
    /// breaks.
    before: Vec<usize>,
    coding: Coding,
    /// The factor of each squared coefficient in the roughness penalty, or empty if there is no
    /// penalty.
    roughness: Vec<f64>,
}

impl Spline {
    /// Makes a B-spline basis without its first function, since the whole basis would add up to a
    /// constant. `knots` must ascend, and only the inner ones may repeat. A `natural` spline must
    /// be cubic, and its second derivative is zero at the ends.
    pub fn new(knots: &[f64], degree: usize, natural: bool) -> Result<Self> {
        let ends = [knots[0], knots[knots.len() - 1]].map(|end| vec![end; degree]);
        let t = [&ends[0], knots, &ends[1]].concat();
        let last = t.len() - degree - 2;
        if !natural {
            return Self::of(&t, degree, last, |i| {
                Vec::from_iter(i.checked_sub(1).map(|j| (j, 1.0)))
            });
        }
        // Where the second derivative at an end is zero, the coefficient of the outermost B-spline
        // follows from the next two.
        let first_ratio = (t[4] - t[1]) / (t[5] - t[2]);
        let last_ratio = (t[last + 3] - t[last]) / (t[last + 2] - t[last - 1]);
        Self::of(&t, 3, last - 2, |i| {
            let free = match i {
                0 => vec![(1, 1.0 + first_ratio), (2, -first_ratio)],
                _ if i == last => vec![(last - 1, 1.0 + last_ratio), (last - 2, -last_ratio)],
                _ => vec![(i, 1.0)],
            };
            free.into_iter().filter_map(|(i, weight)| Some((i.checked_sub(2)?, weight))).collect()
        })
    }

    /// A P-spline (Eilers and Marx): cubic B-splines on `count` evenly spaced knots, whose
    /// roughness is the sum of the squared second differences of their coefficients.
    ///
    /// The vector of those coefficients is written as a straight line plus sines that vanish at
    /// both ends, and the columns correspond to the line and the sines. A sine's second difference
    /// is a multiple of that sine, so the penalty is diagonal in this basis. If `means` is not
    /// empty, its entry `k` is subtracted from column `k`.
    pub fn smooth(low: f64, high: f64, count: usize, means: &[f64]) -> Result<Self> {
        let knot = |i: usize| {
            let share = (i as f64 - 3.0) / (count - 1) as f64;
            if i == count + 2 { high } else { low + share * (high - low) }
        };
        let steps = (count + 1) as f64;
        let sines = Vec::from_iter((0..2 * (count + 1)).map(|i| libm::sin(PI * i as f64 / steps)));
        let columns = |i: usize| {
            let line = (2.0 * i as f64 - steps) / (count - 1) as f64;
            [(0, line)]
                .into_iter()
                .chain((1..=count).map(|k| (k, sines[i * k % sines.len()])))
                // B-splines add up to 1, so a constant is the same coefficient for each.
                .map(|(k, value)| (k, value - means.get(k).unwrap_or(&0.0)))
                .collect()
        };
        let of_sine = |k: usize| 8.0 * steps * libm::sin(PI * k as f64 / (2.0 * steps)).powi(4);
        let spline = Self::of(&Vec::from_iter((0..count + 6).map(knot)), 3, count + 1, columns)?;
        Ok(Self { roughness: (0..=count).map(of_sine).collect(), ..spline })
    }

    /// Builds a spline on the full knot sequence `t`. `columns_of(i)` lists the columns that
    /// B-spline `i` is part of, each with its weight there.
    fn of(
        t: &[f64],
        degree: usize,
        columns: usize,
        columns_of: impl Fn(usize) -> Vec<Entry>,
    ) -> Result<Self> {
        let spans = Vec::from_iter((degree..t.len() - degree - 1).filter(|&i| t[i] < t[i + 1]));
        let count = spans.len();
        let end_derivative = degree as f64;
        let entries = |cell: usize, slot: usize| {
            let span = spans[cell.clamp(1, count) - 1];
            // The derivative at an end is `degree` times the difference from the next Bézier
            // control point.
            let (end, next) = if cell == 0 { (0, 1) } else { (degree, degree.saturating_sub(1)) };
            let points = match slot {
                _ if (1..=count).contains(&cell) => vec![(slot, binomial(degree, slot))],
                0 => vec![(end, 1.0)],
                1 => vec![(end, end_derivative), (next, -end_derivative)],
                _ => Vec::new(),
            };
            let mut sums = BTreeMap::new();
            for (point, factor) in points {
                for (i, value) in (span - degree..).zip(control_point(t, span, degree, point)) {
                    for (column, weight) in columns_of(i) {
                        *sums.entry(column).or_insert(0.0) += factor * value * weight;
                    }
                }
            }
            sums
        };
        let coding = Coding::new([count + 2, degree + 1, columns], entries)?;
        let breaks = spans.iter().map(|&i| t[i]).chain([t[spans[count - 1] + 1]]).collect();
        let mut spline = Self { degree, breaks, before: Vec::new(), coding, roughness: Vec::new() };
        let buckets = Vec::from_iter(spline.breaks.iter().map(|&knot| spline.bucket()(knot)));
        spline.before = (0..=BUCKETS_PER_INTERVAL * count + 1)
            .map(|b| buckets.partition_point(|&bucket| bucket < b))
            .collect();
        Ok(spline)
    }

    /// Returns the function that maps `x` to its bucket. That function never decreases as `x`
    /// rises.
    #[inline(always)]
    fn bucket(&self) -> impl Fn(f64) -> usize + use<> {
        let low = self.breaks[0];
        let last = (BUCKETS_PER_INTERVAL * (self.breaks.len() - 1)) as f64;
        let scale = last / (self.breaks[self.breaks.len() - 1] - low);
        move |x| ((x - low) * scale).min(last) as u32 as usize
    }
}

fn binomial(n: usize, k: usize) -> f64 {
    (0..k).fold(1.0, |count, i| count * (n - i) as f64 / (i + 1) as f64)
}

/// The Bézier control point number `point` of each B-spline that is not zero on the interval after
/// knot `span`. This is de Boor's recurrence, evaluated at the interval's right end for `point` of
/// its steps and at its left end for the rest (the blossom).
fn control_point(t: &[f64], span: usize, degree: usize, point: usize) -> Vec<f64> {
    let mut values = vec![1.0];
    for step in 1..=degree {
        let x = t[span + usize::from(step <= point)];
        let mut next = vec![0.0; step + 1];
        for (i, value) in values.into_iter().enumerate() {
            let (left, right) = (t[span + 1 + i - step], t[span + 1 + i]);
            next[i] += value * ((right - x) / (right - left));
            next[i + 1] += value * ((x - left) / (right - left));
        }
        values = next;
    }
    values
}

impl Kind for Spline {
    fn columns(&self) -> usize {
        self.coding.columns
    }

    fn fill(
        &self,
        x: View<'_, f64>,
        _: &[Domain],
        hi: ViewMut<'_, f64>,
        lo: Option<ViewMut<'_, f64>>,
    ) -> Result<()> {
        super::term::expand(&self.coding, self, x, &[], hi, lo)
    }

    fn is_rounded(&self) -> bool {
        true
    }

    fn coding(&self) -> Option<&Coding> {
        Some(&self.coding)
    }

    fn locate(
        &self,
        x: View<'_, f64>,
        _: &[Domain],
        cells: &mut [f64],
        mut hi: ViewMut<'_, f64>,
        _: Option<ViewMut<'_, f64>>,
    ) -> Result<()> {
        let x = x.col(0);
        let breaks = &self.breaks[..];
        let bucket = self.bucket();
        let count = breaks.len() - 1;
        let rows = x.len();
        let (mut from_left, mut from_right) = (vec![0.0; rows], vec![0.0; rows]);
        let t = &mut from_left[..rows];
        let s = &mut from_right[..rows];
        let cells = &mut cells[..rows];
        vectorized(
            #[inline(always)]
            || {
                for i in 0..rows {
                    let near = &self.before[bucket(x[i])..][..2];
                    let passed = match near[1] - near[0] {
                        0 | 1 => usize::from(breaks[near[0].min(count)] <= x[i]),
                        _ => breaks[near[0]..near[1]].partition_point(|&knot| knot <= x[i]),
                    };
                    let cell = (near[0] + passed).clamp(1, count);
                    cells[i] = f64::from(cell as u32);
                    // Until the next loop, `t` and `s` hold the ends of the interval.
                    (t[i], s[i]) = (breaks[cell - 1], breaks[cell]);
                }
                for i in 0..rows {
                    let scale = (s[i] - t[i]).recip();
                    (t[i], s[i]) = ((x[i] - t[i]) * scale, (s[i] - x[i]) * scale);
                }
                // `1 + 0 t` is 1, except that it passes on a NaN in the input.
                hi.col_mut(0).iter_mut().zip(&*t).for_each(|(one, t)| *one = 1.0 + 0.0 * t);
                for slot in 1..=self.degree {
                    let (mut done, mut next) = split_columns(hi.all_mut(), slot);
                    let raised = next.col_mut(0).iter_mut().zip(done.col(slot - 1)).zip(&*t);
                    raised.for_each(|((out, last), t)| *out = last * t);
                    for j in 0..slot {
                        done.col_mut(j).iter_mut().zip(&*s).for_each(|(value, s)| *value *= s);
                    }
                }
            },
        );
        // Rows beyond the outer knots move to the outside cells.
        for i in (0..rows).filter(|&i| (t[i] < 0.0) | (s[i] < 0.0)) {
            cells[i] = if t[i] < 0.0 { 0.0 } else { (count + 1) as f64 };
            hi.fill_row(i, 0.0);
            hi[(i, self.degree.min(1))] = -t[i].min(s[i]);
            hi[(i, 0)] = 1.0 + 0.0 * t[i];
        }
        Ok(())
    }

    /// At an inner knot of a broken line, the derivative is that on the right.
    fn differentiate(
        &self,
        Motion { x, rates, .. }: Motion<'_>,
        domains: &[Domain],
        cells: &mut [f64],
        mut out: ViewMut<'_, f64>,
    ) -> Result<()> {
        self.locate(x, domains, cells, out.all_mut(), None)?;
        let degree = self.degree;
        let count = self.breaks.len() - 1;
        let mut lower = vec![0.0; degree + 1];
        for (i, (&x, &rate)) in x.col(0).iter().zip(rates.col(0)).enumerate() {
            let cell = cells[i] as usize;
            let interval = cell.clamp(1, count);
            let left = self.breaks[interval - 1];
            let right = self.breaks[interval];
            let scale = (right - left).recip();
            let rate = rate * scale;
            if cell != interval || degree == 0 {
                out.fill_row(i, 0.0);
                if degree > 0 {
                    out[(i, 1)] = if cell == 0 { -rate } else { rate };
                }
                continue;
            }
            // `lower` gets the values of one degree less, and then a zero.
            let t = (x - left) * scale;
            let s = (right - x) * scale;
            lower[0] = 1.0;
            for slot in 1..degree {
                lower[slot] = lower[slot - 1] * t;
                lower[..slot].iter_mut().for_each(|value| *value *= s);
            }
            let mut before = 0.0;
            for (slot, &value) in lower.iter().enumerate() {
                out[(i, slot)] = rate * (slot as f64 * before - (degree - slot) as f64 * value);
                before = value;
            }
        }
        Ok(())
    }

    /// Every column has a small absolute noise, because a row within rounding of a knot is no
    /// evidence about the B-spline that begins there.
    fn noise(&self, _: &[Domain], _: &InputSample<'_>) -> Result<Vec<Noise>> {
        Ok(vec![Noise { relative: 0.0, absolute: 4.0 * EPS }; self.columns()])
    }

    fn roughness(&self) -> Vec<Vec<f64>> {
        if self.roughness.is_empty() { Vec::new() } else { vec![self.roughness.clone()] }
    }

    fn shows_missing(&self) -> bool {
        true
    }
}
