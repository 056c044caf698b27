//! The sums of the products of a few columns, in double-double, taken in a row at a time.
//!
//! They hold what a triangle does, to as many digits, and they merge by addition. Call these under
//! [`super::vectorized`].

use super::{Doubles, LANES, Quad};

/// The high and the low parts of four sums.
pub type Cell = [Quad; 2];

/// Below this a decaying sum becomes zero, before arithmetic on its low part could slow down.
const NEGLIGIBLE: f64 = 1e-270;

/// An observation. Each part has the columns in order, padded with zeros.
#[derive(Clone, Copy)]
pub struct Row<'a> {
    pub hi: &'a [Quad],
    /// Its low parts; and the high and the low parts of it times its weight. Empty if it is exact, and
    /// has no weight.
    pub extended: &'a [Quad],
    /// Its weight times its largest square; the reciprocal of that, or zero; its weight; and 1 if some
    /// square underflows to zero.
    pub size: Quad,
}

impl Row<'_> {
    #[inline(always)]
    pub fn weight(&self) -> f64 {
        self.size.0[2]
    }
}

/// What is known of some rows beside their products.
#[derive(Clone, Copy, Default)]
pub struct Tally {
    pub rows: f64,
    /// The sum of the factors that decay has given their weights, and that of the squares of those.
    pub decays: [f64; 2],
    /// The ratio of the greatest size to the least that is not zero.
    pub spread: f64,
    /// 1 or 0.
    pub has_underflow: f64,
}

/// The arrangement of some sums as a slice of cells. The last holds their [`Tally`].
/// Zeros are the sums of no rows.
pub struct Moments {
    /// Each other cell's column, and the four earlier or equal ones that it is multiplied by.
    pairs: Vec<(usize, usize)>,
    /// Where each entry of the lower triangle lies, by rows, among the cells' numbers.
    places: Vec<usize>,
}

#[inline(always)]
fn plus([hi, lo]: Cell, [more, rest]: Cell) -> Cell {
    let sum = hi + more;
    let from_more = sum - hi;
    let lost = ((hi - (sum - from_more)) + (more - from_more)) + (lo + rest);
    let settled = sum + lost;
    [settled, lost - (settled - sum)]
}

#[inline(always)]
fn tallied([count, sizes]: Cell, more: Cell) -> Cell {
    [count + more[0], sizes.max(more[1])]
}

impl Moments {
    pub fn new(columns: usize) -> Self {
        let (mut pairs, mut places) = (Vec::new(), Vec::new());
        for i in 0..columns {
            places.extend(
                (0..=i)
                    .map(|j| (pairs.len() + j / Quad::LANES) * 2 * Quad::LANES + j % Quad::LANES),
            );
            pairs.extend((0..=i / Quad::LANES).map(|quad| (i, quad)));
        }
        Self { pairs, places }
    }

    #[inline(always)]
    pub fn cells(&self) -> usize {
        self.pairs.len() + 1
    }

    #[inline(always)]
    pub fn add_row(&self, sums: &mut [Cell], Row { hi, extended, size }: Row<'_>) {
        let (tally, sums) = sums.split_last_mut().expect("there is a tally");
        *tally = tallied(*tally, [Quad([1.0; Quad::LANES]), size]);
        let (splat, zero) = (|value: f64| Quad([value; Quad::LANES]), Quad::default());
        if extended.is_empty() {
            let left: &[f64] = bytemuck::cast_slice(hi);
            for (sum, &(i, quad)) in sums.iter_mut().zip(&self.pairs) {
                let (a, b) = (splat(left[i]), hi[quad]);
                let product = a * b;
                *sum = plus(*sum, [product, a.mul_add(b, product * -1.0)]);
            }
            return;
        }
        let (lo, left) = extended.split_at(hi.len());
        let (left_hi, left_lo) =
            bytemuck::cast_slice::<_, f64>(left).split_at(hi.len() * Quad::LANES);
        for (sum, &(i, quad)) in sums.iter_mut().zip(&self.pairs) {
            let (a, b) = (splat(left_hi[i]), hi[quad]);
            let product = a * b;
            let lost = a.mul_add(lo[quad], a.mul_add(b, zero - product));
            *sum = plus(*sum, [product, splat(left_lo[i]).mul_add(b, lost)]);
        }
    }

    #[inline(always)]
    pub fn add(&self, sums: &mut [Cell], more: &[Cell]) {
        let last = self.pairs.len();
        let (sums, more) = (&mut sums[..=last], &more[..=last]);
        for i in 0..last {
            sums[i] = plus(sums[i], more[i]);
            // The compiler would make vectors across the cells, and spend its time shuffling them.
            std::hint::black_box(());
        }
        sums[last] = tallied(sums[last], more[last]);
    }

    /// Multiplies the weights of the rows so far, whose sizes may then have any spread.
    #[inline(always)]
    pub fn decay(&self, sums: &mut [Cell], factor: f64) {
        let [count, sizes] = &mut sums[self.pairs.len()];
        *count = *count * Quad([1.0, factor, factor * factor, 1.0]);
        sizes.0[..2].copy_from_slice(&[f64::INFINITY; 2]);
        let factor = Quad([factor; Quad::LANES]);
        for [hi, lo] in &mut sums[..self.pairs.len()] {
            let product = *hi * factor;
            (*hi, *lo) = (product, lo.mul_add(factor, hi.mul_add(factor, product * -1.0)));
            for lane in 0..Quad::LANES {
                let kept = f64::from(product.0[lane].abs() >= NEGLIGIBLE);
                (hi.0[lane], lo.0[lane]) = (hi.0[lane] * kept, lo.0[lane] * kept);
            }
        }
    }

    #[inline(always)]
    pub fn tally(&self, sums: &[Cell]) -> Tally {
        let [Quad([rows, first, second, _]), Quad([largest, reciprocal, _, has_underflow])] =
            sums[self.pairs.len()];
        Tally { rows, decays: [first, second], spread: largest * reciprocal, has_underflow }
    }

    /// Puts the sums in one lane of a lower triangle that is stored by rows.
    #[inline(always)]
    pub fn write(&self, sums: &[Cell], out: &mut [Doubles], lane: usize) {
        let (numbers, lane) =
            (bytemuck::cast_slice::<_, f64>(&sums[..self.pairs.len()]), lane % LANES);
        for (out, &at) in out.iter_mut().zip(&self.places) {
            // SAFETY: `new` made each place that of a high part in these cells, whose low part follows.
            (out.hi.0[lane], out.lo.0[lane]) =
                unsafe { (*numbers.get_unchecked(at), *numbers.get_unchecked(at + Quad::LANES)) };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kernel::{on_every_level, vectorized};
    use crate::testing::Random;

    /// Products of 40-bit integers need more than 53 bits.
    #[test]
    fn integers_stay_exact() {
        on_every_level(|| {
            let rows = Random::new(3).matrix::<f64>(8, 50).map(|v| (v * 1e12).round());
            let (moments, quads) =
                (Moments::new(7), bytemuck::pod_collect_to_vec::<_, Quad>(rows.as_slice()));
            let [mut sums, mut more] = [(); 2].map(|()| vec![Cell::default(); moments.cells()]);
            vectorized(|| {
                quads.chunks(2).for_each(|hi| {
                    moments.add_row(&mut more, Row { hi, extended: &[], size: Quad([1.0; 4]) })
                });
                moments.add(&mut sums, &more);
            });
            let mut found = [Doubles::ZERO; 28];
            moments.write(&sums, &mut found, 3);
            for ((i, j), sum) in (0..7).flat_map(|i| (0..=i).map(move |j| (i, j))).zip(found) {
                let terms = (0..50).map(|l| rows[(i, l)] as i128 * rows[(j, l)] as i128);
                assert_eq!(sum.hi.0[3] as i128 + sum.lo.0[3] as i128, terms.sum::<i128>());
            }
            assert_eq!(moments.tally(&sums).rows, 50.0);
        });
    }
}
