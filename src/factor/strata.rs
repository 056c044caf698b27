//! Reduces rows of very different sizes: each stratum of like rows to a triangle of its own, and
//! those to one [`graded`](super::graded) triangle.

use std::collections::BTreeMap;

use super::graded::EVEN_ORDERS;
use super::reduce::{Reduction, reduce};
use super::triangle::Triangle;
use crate::design::tiny::{Digits, TINY};
use crate::design::{Rows, Strided, System, Weights, fold_rows};
use crate::error::Result;
use crate::interrupt;
use crate::kernel::{Tile, vectorized};
use crate::matrix::{Columns, View};
use crate::scalar::{Scalar, exponent_of, power_of_two};

/// Binary orders in a stratum, whose smallest rows then keep thirteen digits.
const STRATUM_ORDERS: i32 = 8;
/// The rows that a stratum gathers before it reduces them.
const GATHERED_ROWS: usize = 4096;
/// A few huge rows leave a pivot or a residual that is tiny beside its column. Above this share,
/// they have cost at most half the digits; and above the second, it is clear of float32's noise.
const SUSPECT_SHARES: [f64; 2] = [1.0 / (1 << 24) as f64, 1.0 / (1 << 16) as f64];

/// What makes one row larger than another.
#[derive(Clone, Copy, Debug)]
pub enum RowSize {
    /// Its weight alone.
    Weight,
    /// Its weight and its largest entry, or `origin` if one that large was taken off the entries.
    /// `single` says that some are in single precision.
    Entries { origin: f64, single: bool },
}

/// Replaces `triangle`, which is that of `system`, if large rows have swamped small ones that it
/// needs. The rows of `outline` have the sizes of the system's, and may be narrower.
#[inline]
pub fn regrade<T: Scalar>(
    triangle: &mut Triangle<T>,
    system: &System<'_, T>,
    outline: &dyn Rows<T>,
    measure: RowSize,
) -> Result<()> {
    let (height, n) = triangle.r().shape();
    let is_single = matches!(measure, RowSize::Entries { single: true, .. });
    let share = SUSPECT_SHARES[usize::from(is_single)];
    let is_suspect = |j: usize| {
        let pivot = || if j < height { triangle.data[(j, j)].modulus_squared() } else { 0.0 };
        let own = if j < n { pivot() } else { triangle.rest[j - n] };
        own < share.powi(2) * triangle.square(j)
    };
    let uneven = system.weights.is_some_and(|w| w.spread > power_of_two(2 * EVEN_ORDERS));
    let by_entries = matches!(measure, RowSize::Entries { .. });
    if system.shape().0 < 2
        || !(uneven || (by_entries && (0..triangle.data.ncols()).any(is_suspect)))
    {
        return Ok(());
    }
    let unweighted = |j| triangle.length(j).ldexp(-system.weight_exponent());
    let ordinary = (0..n).map(unweighted).fold(0.0, f64::max).min(1.0);
    let sizes = Sizes { system, measure, ordinary };
    if (Sizes { system: &System { a: outline, ..*system }, ..sizes }).spread()? > EVEN_ORDERS {
        let mut graded = sizes.reduce(&triangle.exponents)?;
        graded.settle_grades();
        if graded.graded.is_some() && graded.data.iter().all(|entry| entry.is_finite()) {
            *triangle = graded;
        }
    }
    Ok(())
}

struct Sizes<'a, T> {
    system: &'a System<'a, T>,
    measure: RowSize,
    /// The size that a row gets if it is only the rounding residue of a row of zeros.
    ordinary: f64,
}

impl<T: Scalar> Sizes<'_, T> {
    /// For unweighted rows from `start` on, the root of each one's weight, and its size.
    fn measure(&self, start: usize, block: View<'_, T>) -> Result<[Vec<f64>; 2]> {
        let (n, height) = (self.system.shape().1, block.nrows());
        let roots = Weights::roots(self.system.weights, start, height)?;
        let RowSize::Entries { origin, .. } = self.measure else {
            return Ok([roots, vec![1.0; height]]);
        };
        let mut sizes = vec![origin; height];
        vectorized(
            #[inline(always)]
            || {
                for j in 0..n {
                    for (size, entry) in sizes.iter_mut().zip(block.col(j)) {
                        *size = if entry.norm1() > *size { entry.norm1() } else { *size };
                    }
                }
            },
        );
        for (i, size) in sizes.iter_mut().enumerate() {
            if *size < TINY * self.ordinary {
                // Scaling up a rounding residue would turn it into rank.
                let row = Vec::from_iter(block.row(i).iter().take(n).copied());
                if Digits::of(&row).is_residue() {
                    *size = self.ordinary;
                }
            }
        }
        Ok([roots, sizes])
    }

    /// The binary orders between the largest weighted row and the smallest that is not zero.
    fn spread(&self) -> Result<i32> {
        let merge = |a: (i32, i32), b: (i32, i32)| (a.0.min(b.0), a.1.max(b.1));
        let each = |ends: &mut (i32, i32), start, block: View<'_, T>| {
            let [roots, sizes] = self.measure(start, block)?;
            *ends = roots
                .into_iter()
                .zip(sizes)
                .filter_map(grade_of)
                .map(|g| (g, g))
                .fold(*ends, merge);
            Ok(())
        };
        let (least, most) = fold_rows(
            &System { weights: None, ..*self.system },
            (i32::MAX, i32::MIN),
            each,
            merge,
        )?;
        Ok(most.saturating_sub(least))
    }

    /// Each weighted column is in range once it is divided by 2 to its power in `exponents`.
    fn reduce(&self, exponents: &[i32]) -> Result<Triangle<T>> {
        let ((m, n, k), split) = (self.system.shape(), self.system.split());
        let mut strata: BTreeMap<i32, Stratum<T>> = BTreeMap::new();
        let mut tile = Tile::new(split.tile_rows, n + k)?;
        for (start, height) in split.tiles(0..m) {
            System { weights: None, ..*self.system }.fill(start, tile.top_mut(height), &[])?;
            let [roots, sizes] = self.measure(start, tile.view().rows(0, height))?;
            for (i, (root, size)) in roots.into_iter().zip(sizes).enumerate() {
                // A row of zeros still has a residual.
                let Some(grade) = grade_of((root, if size > 0.0 { size } else { 1.0 })) else {
                    continue;
                };
                let grade = grade - grade.rem_euclid(STRATUM_ORDERS);
                let (stratum, (mantissa, order)) = (
                    strata
                        .entry(-grade)
                        .or_insert_with(|| Stratum { gathered: Vec::new(), triangle: None }),
                    libm::frexp(root),
                );
                let order = order + self.system.weight_exponent();
                let scaled =
                    |(entry, exponent): (&T, &i32)| entry.ldexp(order - exponent).scale(mantissa);
                stratum.gathered.extend(tile.view().row(i).iter().zip(exponents).map(scaled));
                if stratum.gathered.len() >= GATHERED_ROWS.max(n) * (n + k) {
                    stratum.reduce(n, k)?;
                }
            }
            interrupt::poll()?;
        }
        let (mut whole, mut tail) = (Triangle::empty(n, k)?, Triangle::empty(n, k)?);
        for (key, mut stratum) in strata {
            stratum.reduce(n, k)?;
            let (mut triangle, grade) =
                (stratum.triangle.expect("just reduced"), self.system.weight_exponent() - key);
            triangle.exponents.iter_mut().zip(exponents).for_each(|(own, more)| *own += more);
            // Once larger rows hold every direction, the rest need not be kept apart.
            if whole.graded.as_ref().is_some_and(|own| own.is_full_above(grade + STRATUM_ORDERS)) {
                tail = tail.merge(triangle)?;
            } else {
                triangle.set_grade(grade)?;
                whole = whole.merge(triangle)?;
            }
        }
        whole.merge(tail)
    }
}

/// The binary exponent of a product that might underflow, unless it is zero.
#[inline]
fn grade_of((root, size): (f64, f64)) -> Option<i32> {
    (root > 0.0 && size > 0.0).then(|| exponent_of(root) + exponent_of(size))
}

struct Stratum<T> {
    /// Row after row.
    gathered: Vec<T>,
    triangle: Option<Triangle<T>>,
}

impl<T: Scalar> Stratum<T> {
    fn reduce(&mut self, n: usize, k: usize) -> Result<()> {
        let height = self.gathered.len() / (n + k);
        let rows = Strided::from(View::from_slice(&self.gathered, n + k, height)).transposed();
        let (a, b) = (rows.part((0, 0), (height, n)), rows.part((0, n), (height, k)));
        let more = reduce(&System::new(&a, &b, None), Reduction::Householder)?;
        self.gathered.clear();
        self.triangle = Some(match self.triangle.take() {
            Some(earlier) => earlier.merge(more)?,
            None => more,
        });
        Ok(())
    }
}
