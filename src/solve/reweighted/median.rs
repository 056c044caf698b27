//! The exact median of many absolute values, with no copy of them.
//!
//! A sample gives two values that almost surely enclose the median (Floyd and Rivest). One pass
//! counts the values below those, and collects the few between them.

use crate::design::Split;
use crate::error::Result;
use crate::kernel::vectorized;
use crate::matrix::reserved;

/// With fewer values than this, selecting among them all is as quick.
const FEWEST_TO_SAMPLE: usize = 2048;
/// The bracket reaches this many standard errors to either side of the sample's median.
const BRACKET_ERRORS: f64 = 3.5;

/// Returns the median of the absolute values, of which there must be at least one.
pub fn median_magnitude(values: &[f64]) -> Result<f64> {
    let count = values.len();
    let middle = [(count - 1) / 2, count / 2];
    if count >= FEWEST_TO_SAMPLE {
        let [low, high] = bracket(values);
        let Bracketed { below, mut inside } = collect(values, low, high)?;
        if below <= middle[0] && middle[1] < below + inside.len() {
            return Ok(mean_at_ranks(&mut inside, middle.map(|rank| rank - below)));
        }
    }
    let mut all = reserved(count, 1)?;
    all.extend(values.iter().map(|&value| key(value)));
    Ok(mean_at_ranks(&mut all, middle))
}

/// The bits of an absolute value, which are ordered as those values are and compare faster.
#[inline(always)]
fn key(value: f64) -> u64 {
    value.abs().to_bits()
}

/// Returns the mean of the values at two ranks, which must be equal or adjacent.
fn mean_at_ranks(keys: &mut [u64], [lower, upper]: [usize; 2]) -> f64 {
    let (before, &mut second, _) = keys.select_nth_unstable(upper);
    let first = if lower < upper { before.iter().copied().max().unwrap_or(second) } else { second };
    f64::from_bits(first).midpoint(f64::from_bits(second))
}

/// Returns two keys that are likely to enclose the median's.
fn bracket(values: &[f64]) -> [u64; 2] {
    /// Multiples of the golden ratio spread evenly, and keep in step with no period of the rows.
    const GOLDEN_FRACTION: u64 = 0x9e37_79b9_7f4a_7c15;
    let size = (values.len() as f64).powf(2.0 / 3.0) as usize;
    let place = |i: u64| (u128::from(i.wrapping_mul(GOLDEN_FRACTION)) * values.len() as u128) >> 64;
    let mut sample = Vec::from_iter((0..size as u64).map(|i| key(values[place(i) as usize])));
    let reach = (BRACKET_ERRORS * 0.5 * (size as f64).sqrt()) as usize;
    let (lower_part, &mut high, _) = sample.select_nth_unstable(size / 2 + reach);
    let (_, &mut low, _) = lower_part.select_nth_unstable(size / 2 - reach);
    [low, high]
}

/// The number of keys below a bracket, and the keys within it.
struct Bracketed {
    below: usize,
    inside: Vec<u64>,
}

fn collect(values: &[f64], low: u64, high: u64) -> Result<Bracketed> {
    const VALUES_PER_WORD: usize = u64::BITS as usize;
    let leaf = |rows: std::ops::Range<usize>| {
        let mut found = Bracketed { below: 0, inside: Vec::new() };
        vectorized(
            #[inline(always)]
            || {
                for chunk in values[rows].chunks(VALUES_PER_WORD) {
                    let mut is_inside = 0_u64;
                    for (bit, &value) in chunk.iter().enumerate() {
                        found.below += usize::from(key(value) < low);
                        is_inside |= u64::from(key(value).wrapping_sub(low) <= high - low) << bit;
                    }
                    while is_inside != 0 {
                        found.inside.push(key(chunk[is_inside.trailing_zeros() as usize]));
                        is_inside &= is_inside - 1;
                    }
                }
            },
        );
        Ok(found)
    };
    let split = Split::of::<f64>(values.len(), 1, 1);
    split.reduce(split.reading_work(), leaf, |mut first, second| {
        first.below += second.below;
        first.inside.extend(second.inside);
        Ok(first)
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::Random;

    #[test]
    fn it_is_the_middle_of_the_sorted_magnitudes() {
        for count in [1, 2, 7, 2048, 2049, 30_000] {
            let smooth = Random::new(5).matrix::<f64>(count, 1);
            for values in [smooth.map(|x| (2.0 * x).round()), smooth.map(f64::signum), smooth] {
                let mut sorted = Vec::from_iter(values.iter().map(|x| x.abs()));
                sorted.sort_by(f64::total_cmp);
                let expected = (sorted[(count - 1) / 2] + sorted[count / 2]) / 2.0;
                assert_eq!(median_magnitude(values.as_slice()).unwrap(), expected);
            }
        }
    }
}
