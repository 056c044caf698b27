//! The sums of the products of a few columns, in double-double, taken in a row at a time.
//!
//! They hold what a triangle does, to as many digits, and they merge by addition. Call these under
//! [`super::vectorized`].

use super::Quad;
use crate::double::Double;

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
    /// Its weight times its largest square.
    pub size: f64,
}

/// The arrangement of some sums as a slice of cells. The last holds the number of rows, the reciprocal
/// of their least size, and their greatest. Zeros are the sums of no rows.
pub struct Moments {
    /// Each other cell's column, and the four earlier or equal ones that it is multiplied by.
    pairs: Vec<(usize, usize)>,
    columns: usize,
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
fn tallied(a: Cell, [count, least, most, _]: [f64; 4]) -> Cell {
    let larger = |a: f64, b: f64| if a > b { a } else { b };
    [Quad([a[0].0[0] + count, larger(least, a[0].0[1]), larger(most, a[0].0[2]), 0.0]), a[1]]
}

impl Moments {
    pub fn new(columns: usize) -> Self {
        let pairs = (0..columns).flat_map(|i| (0..=i / Quad::LANES).map(move |quad| (i, quad)));
        Self { pairs: pairs.collect(), columns }
    }

    #[inline(always)]
    pub fn cells(&self) -> usize {
        self.pairs.len() + 1
    }

    #[inline(always)]
    pub fn add_row(&self, sums: &mut [Cell], Row { hi, extended, size }: Row<'_>) {
        let (tally, sums) = sums.split_last_mut().expect("there is a tally");
        *tally = tallied(*tally, [1.0, if size > 0.0 { size.recip() } else { 0.0 }, size, 0.0]);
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
        sums[..last].iter_mut().zip(more).for_each(|(sum, &more)| *sum = plus(*sum, more));
        sums[last] = tallied(sums[last], more[last][0].0);
    }

    /// Multiplies the weights of the rows so far.
    #[inline(always)]
    pub fn decay(&self, sums: &mut [Cell], factor: f64) {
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

    /// The number of rows, and the ratio of the greatest size to the least that is not zero.
    #[inline(always)]
    pub fn tally(&self, sums: &[Cell]) -> (f64, f64) {
        let [count, least, most, _] = sums[self.pairs.len()][0].0;
        (count, least * most)
    }

    /// Shows `each` the sums of the lower triangle, by rows, with their positions.
    #[inline(always)]
    pub fn read(&self, sums: &[Cell], mut each: impl FnMut(usize, Double)) {
        let (mut first, mut at) = (0, 0);
        for i in 0..self.columns {
            for j in 0..=i {
                let [hi, lo] = &sums[first + j / Quad::LANES];
                each(at + j, Double { hi: hi.0[j % Quad::LANES], lo: lo.0[j % Quad::LANES] });
            }
            (first, at) = (first + i / Quad::LANES + 1, at + i + 1);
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
                (Moments::new(7), bytemuck::cast_slice::<_, Quad>(rows.as_slice()));
            let [mut sums, mut more] = [(); 2].map(|()| vec![Cell::default(); moments.cells()]);
            vectorized(|| {
                quads.chunks(2).for_each(|hi| {
                    moments.add_row(&mut more, Row { hi, extended: &[], size: 1.0 })
                });
                moments.add(&mut sums, &more);
            });
            let pairs = Vec::from_iter((0..7).flat_map(|i| (0..=i).map(move |j| (i, j))));
            moments.read(&sums, |at, sum| {
                let terms = (0..50)
                    .map(|l| rows[(pairs[at].0, l)] as i128 * rows[(pairs[at].1, l)] as i128);
                assert_eq!(sum.hi as i128 + sum.lo as i128, terms.sum::<i128>());
            });
            assert_eq!(moments.tally(&sums), (50.0, 1.0));
        });
    }
}
