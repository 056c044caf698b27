//! The Gram matrix of a few columns, in double-double, accumulated a row at a time.
//!
//! These sums of products hold the same information as the R factor in `f64`, to as many digits,
//! and they merge by addition. Call the methods under [`super::vectorized`].

use super::{Doubles, LANES, Quad};

/// Four sums in double-double, as `[high parts, low parts]`.
pub type MomentQuad = [Quad; 2];

/// A decaying sum that falls below this is set to zero, before its low part becomes subnormal and
/// slows the arithmetic.
const LEAST_DECAYED_SUM: f64 = 1e-270;

/// One observation. Each part of it lists the columns in order, padded with zeros to whole quads.
#[derive(Clone, Copy)]
pub struct MomentRow<'a> {
    /// The high parts of the row's entries.
    pub hi: &'a [Quad],
    /// Three parts in sequence: the low parts of the row, and then the high and the low parts of
    /// the row times its weight. The slice is empty if the row is exact in `f64` and has no weight.
    pub extended: &'a [Quad],
    /// Four facts about the row: its *size*, which is its weight times its largest squared entry;
    /// the reciprocal of the size, or zero if the size is zero; its weight; and 1 if the weighted
    /// square of some nonzero entry underflows to zero, else 0.
    pub size: Quad,
}

impl MomentRow<'_> {
    #[inline(always)]
    pub fn weight(&self) -> f64 {
        self.size.0[2]
    }

    #[inline(always)]
    pub fn has_underflow(&self) -> bool {
        self.size.0[3] > 0.0
    }
}

/// What is recorded about a set of rows besides their Gram matrix.
#[derive(Clone, Copy, Default)]
pub struct Tally {
    /// The number of rows.
    pub rows: f64,
    /// `[Σ d, Σ d²]`, where `d` is the factor by which decay has multiplied a row's weight.
    pub decays: [f64; 2],
    /// The ratio of the greatest [size](MomentRow::size) of a row to the least that is not zero.
    pub spread: f64,
    /// 1 if a square underflowed to zero in any row, else 0.
    pub has_underflow: f64,
}

/// The layout of a Gram matrix in a slice of [`MomentQuad`]s. The last cell holds the [`Tally`]. A slice
/// of zeros stands for no rows.
pub struct Moments {
    /// For each cell but the last, `(i, quad)`: the cell holds the products of column `i` with the
    /// four columns of that quad. Only quads that reach into the lower triangle are kept.
    pairs: Vec<(usize, usize)>,
    /// For each entry of the lower triangle, by rows, the index of its high part among the cells'
    /// `f64`.
    places: Vec<usize>,
}

/// Adds two cells in double-double, and renormalises the result.
#[inline(always)]
fn add_cells([hi, lo]: MomentQuad, [more_hi, more_lo]: MomentQuad) -> MomentQuad {
    let sum = hi + more_hi;
    let from_more = sum - hi;
    let error = ((hi - (sum - from_more)) + (more_hi - from_more)) + (lo + more_lo);
    let rounded = sum + error;
    [rounded, error - (rounded - sum)]
}

/// Merges two tally cells: the counts add up, and each lane of the sizes takes the maximum.
#[inline(always)]
fn merge_tallies([count, sizes]: MomentQuad, [more_count, more_sizes]: MomentQuad) -> MomentQuad {
    [count + more_count, sizes.max(more_sizes)]
}

impl Moments {
    pub fn new(columns: usize) -> Self {
        let mut pairs = Vec::new();
        let mut places = Vec::new();
        for i in 0..columns {
            places.extend(
                (0..=i)
                    .map(|j| (pairs.len() + j / Quad::LANES) * 2 * Quad::LANES + j % Quad::LANES),
            );
            pairs.extend((0..=i / Quad::LANES).map(|quad| (i, quad)));
        }
        Self { pairs, places }
    }

    /// The number of cells in one set of sums, the tally included.
    #[inline(always)]
    pub fn cells(&self) -> usize {
        self.pairs.len() + 1
    }

    /// Adds the weighted outer product of one row to `sums`.
    #[inline(always)]
    pub fn add_row(
        &self,
        sums: &mut [MomentQuad],
        MomentRow { hi, extended, size }: MomentRow<'_>,
    ) {
        let (tally, sums) = sums.split_last_mut().expect("there is a tally");
        *tally = merge_tallies(*tally, [Quad([1.0; Quad::LANES]), size]);
        let splat = |value: f64| Quad([value; Quad::LANES]);
        let zero = Quad::default();
        if extended.is_empty() {
            let left: &[f64] = bytemuck::cast_slice(hi);
            for (sum, &(i, quad)) in sums.iter_mut().zip(&self.pairs) {
                let (a, b) = (splat(left[i]), hi[quad]);
                let product = a * b;
                *sum = add_cells(*sum, [product, a.mul_add(b, product * -1.0)]);
            }
            return;
        }
        let (lo, left) = extended.split_at(hi.len());
        let (left_hi, left_lo) =
            bytemuck::cast_slice::<_, f64>(left).split_at(hi.len() * Quad::LANES);
        for (sum, &(i, quad)) in sums.iter_mut().zip(&self.pairs) {
            let (a, b) = (splat(left_hi[i]), hi[quad]);
            let product = a * b;
            let error = a.mul_add(lo[quad], a.mul_add(b, zero - product));
            *sum = add_cells(*sum, [product, splat(left_lo[i]).mul_add(b, error)]);
        }
    }

    /// Adds the sums `more`, which are those of other rows, to `sums`.
    #[inline(always)]
    pub fn add(&self, sums: &mut [MomentQuad], more: &[MomentQuad]) {
        let last = self.pairs.len();
        let sums = &mut sums[..=last];
        let more = &more[..=last];
        for i in 0..last {
            sums[i] = add_cells(sums[i], more[i]);
            // Without this barrier the compiler would vectorise across the cells, and spend the
            // time on shuffles.
            std::hint::black_box(());
        }
        sums[last] = merge_tallies(sums[last], more[last]);
    }

    /// Multiplies the weights of all the rows in `sums` by `factor`. The sizes of the rows may then
    /// be arbitrarily far apart, so their spread becomes infinite.
    #[inline(always)]
    pub fn decay(&self, sums: &mut [MomentQuad], factor: f64) {
        let [count, sizes] = &mut sums[self.pairs.len()];
        *count = *count * Quad([1.0, factor, factor * factor, 1.0]);
        sizes.0[..2].copy_from_slice(&[f64::INFINITY; 2]);
        let factor = Quad([factor; Quad::LANES]);
        for [hi, lo] in &mut sums[..self.pairs.len()] {
            let product = *hi * factor;
            (*hi, *lo) = (product, lo.mul_add(factor, hi.mul_add(factor, product * -1.0)));
            for lane in 0..Quad::LANES {
                let kept = f64::from(product.0[lane].abs() >= LEAST_DECAYED_SUM);
                (hi.0[lane], lo.0[lane]) = (hi.0[lane] * kept, lo.0[lane] * kept);
            }
        }
    }

    /// Reads the tally from the last cell of `sums`.
    #[inline(always)]
    pub fn tally(&self, sums: &[MomentQuad]) -> Tally {
        let [
            Quad([rows, decay_sum, decay_squares, _]),
            Quad([largest, reciprocal, _, has_underflow]),
        ] = sums[self.pairs.len()];
        Tally {
            rows,
            decays: [decay_sum, decay_squares],
            spread: largest * reciprocal,
            has_underflow,
        }
    }

    /// Copies the Gram matrix in `sums` to one lane of `out`, a lower triangle that is stored by
    /// rows.
    #[inline(always)]
    pub fn write(&self, sums: &[MomentQuad], out: &mut [Doubles], lane: usize) {
        let numbers = bytemuck::cast_slice::<_, f64>(&sums[..self.pairs.len()]);
        let lane = lane % LANES;
        for (out, &at) in out.iter_mut().zip(&self.places) {
            // SAFETY: each place is the index of a high part within these cells, and its low part
            // lies one quad further on.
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
            let moments = Moments::new(7);
            let quads = bytemuck::pod_collect_to_vec::<_, Quad>(rows.as_slice());
            let [mut sums, mut more] =
                [(); 2].map(|()| vec![MomentQuad::default(); moments.cells()]);
            vectorized(|| {
                quads.chunks(2).for_each(|hi| {
                    moments
                        .add_row(&mut more, MomentRow { hi, extended: &[], size: Quad([1.0; 4]) })
                });
                moments.add(&mut sums, &more);
            });
            let mut gram = [Doubles::ZERO; 28];
            moments.write(&sums, &mut gram, 3);
            for ((i, j), sum) in (0..7).flat_map(|i| (0..=i).map(move |j| (i, j))).zip(gram) {
                let terms = (0..50).map(|l| rows[(i, l)] as i128 * rows[(j, l)] as i128);
                assert_eq!(sum.hi.0[3] as i128 + sum.lo.0[3] as i128, terms.sum::<i128>());
            }
            assert_eq!(moments.tally(&sums).rows, 50.0);
        });
    }
}
