//! Reduces rows of very different sizes. The rows are sorted into *strata* of like size, each
//! stratum is reduced to its own triangle, and those are merged into one [`graded`](super::graded)
//! triangle.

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

/// A stratum spans this many binary orders, so its smallest rows keep thirteen digits.
const STRATUM_ORDERS: i32 = 8;
/// A stratum collects at least this many rows before it reduces them.
const STRATUM_BUFFER_ROWS: usize = 4096;
/// A few huge rows leave a pivot or a residual that is tiny beside its column. If all are above
/// this fraction of their columns, huge rows have cost at most half the digits.
const SUSPECT_PIVOT_RATIO: f64 = 1.0 / (1 << 24) as f64;
/// This ratio replaces [`SUSPECT_PIVOT_RATIO`] for data in single precision. A pivot above it is
/// clear of float32's noise.
const SUSPECT_PIVOT_RATIO_SINGLE: f64 = 1.0 / (1 << 16) as f64;

/// The way in which the size of a row is measured.
#[derive(Clone, Copy, Debug)]
pub enum RowSize {
    /// The size of a row is the square root of its weight.
    Weight,
    /// The size of a row is the square root of its weight times its largest entry in `A`. That
    /// entry counts as at least `origin`, the largest centre that was subtracted from the entries.
    /// `single` says that some entries are in single precision.
    Entries { origin: f64, single: bool },
}

/// Replaces `triangle`, the triangle of `system`, by a graded one if large rows have swamped small
/// rows that it needs. The rows of `outline` have the same sizes as those of `system`, and may have
/// fewer columns.
#[inline]
pub fn regrade<T: Scalar>(
    triangle: &mut Triangle<T>,
    system: &System<'_, T>,
    outline: &dyn Rows<T>,
    measure: RowSize,
) -> Result<()> {
    let (height, n) = triangle.r().shape();
    let is_single = matches!(measure, RowSize::Entries { single: true, .. });
    let ratio = if is_single { SUSPECT_PIVOT_RATIO_SINGLE } else { SUSPECT_PIVOT_RATIO };
    let is_suspect = |j: usize| {
        let pivot = || if j < height { triangle.data[(j, j)].modulus_squared() } else { 0.0 };
        let remainder = if j < n { pivot() } else { triangle.rss[j - n] };
        remainder < ratio.powi(2) * triangle.squared_norm(j)
    };
    let has_uneven_weights =
        system.weights.is_some_and(|w| w.spread > power_of_two(2 * EVEN_ORDERS));
    let by_entries = matches!(measure, RowSize::Entries { .. });
    if system.shape().0 < 2
        || !(has_uneven_weights || (by_entries && (0..triangle.data.ncols()).any(is_suspect)))
    {
        return Ok(());
    }
    let unweighted = |j| triangle.length(j).ldexp(-system.weight_exponent());
    let ordinary_size = (0..n).map(unweighted).fold(0.0, f64::max).min(1.0);
    let grader = RowGrader { system, measure, ordinary_size };
    let outline_grader = RowGrader { system: &System { a: outline, ..*system }, ..grader };
    if outline_grader.spread()? > EVEN_ORDERS {
        let mut graded = grader.reduce(&triangle.exponents)?;
        graded.settle_grades();
        if graded.graded.is_some() && graded.data.iter().all(|entry| entry.is_finite()) {
            *triangle = graded;
        }
    }
    Ok(())
}

/// Measures the rows of a system, and reduces them by strata.
struct RowGrader<'a, T> {
    system: &'a System<'a, T>,
    measure: RowSize,
    /// The size that a row gets if it is only the rounding residue of a row of zeros.
    ordinary_size: f64,
}

impl<T: Scalar> RowGrader<'_, T> {
    /// Returns the square root of each row's weight, and each row's unweighted size. `block` holds
    /// the unweighted rows from `start` on.
    fn measure(&self, start: usize, block: View<'_, T>) -> Result<[Vec<f64>; 2]> {
        let (_, n, _) = self.system.shape();
        let height = block.nrows();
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
            if *size < TINY * self.ordinary_size {
                // Scaling up a rounding residue would turn it into rank.
                let row = Vec::from_iter(block.row(i).iter().take(n).copied());
                if Digits::of(&row).is_residue() {
                    *size = self.ordinary_size;
                }
            }
        }
        Ok([roots, sizes])
    }

    /// Returns the number of binary orders between the largest weighted row and the smallest that
    /// is not zero.
    fn spread(&self) -> Result<i32> {
        let merge =
            |(least, most): (i32, i32), (low, high): (i32, i32)| (least.min(low), most.max(high));
        let widen_range = |ends: &mut (i32, i32), start, block: View<'_, T>| {
            let [roots, sizes] = self.measure(start, block)?;
            *ends = roots
                .into_iter()
                .zip(sizes)
                .filter_map(grade_of)
                .map(|grade| (grade, grade))
                .fold(*ends, merge);
            Ok(())
        };
        let (least, most) = fold_rows(
            &System { weights: None, ..*self.system },
            (i32::MAX, i32::MIN),
            widen_range,
            merge,
        )?;
        Ok(most.saturating_sub(least))
    }

    /// Computes the graded triangle of the system. Weighted column `j` must be in the safe range
    /// once it is divided by `2^exponents[j]`.
    fn reduce(&self, exponents: &[i32]) -> Result<Triangle<T>> {
        let (m, n, k) = self.system.shape();
        let split = self.system.split();
        // The key is the negated grade, so that the largest rows come first.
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
                let stratum = strata
                    .entry(-grade)
                    .or_insert_with(|| Stratum { buffer: Vec::new(), triangle: None });
                let (mantissa, order) = libm::frexp(root);
                let order = order + self.system.weight_exponent();
                let scaled =
                    |(entry, exponent): (&T, &i32)| entry.ldexp(order - exponent).scale(mantissa);
                stratum.buffer.extend(tile.view().row(i).iter().zip(exponents).map(scaled));
                if stratum.buffer.len() >= STRATUM_BUFFER_ROWS.max(n) * (n + k) {
                    stratum.reduce(n, k)?;
                }
            }
            interrupt::poll()?;
        }
        let mut whole = Triangle::empty(n, k)?;
        let mut tail = Triangle::empty(n, k)?;
        for (key, mut stratum) in strata {
            stratum.reduce(n, k)?;
            let mut triangle = stratum.triangle.expect("just reduced");
            let grade = self.system.weight_exponent() - key;
            triangle.exponents.iter_mut().zip(exponents).for_each(|(total, more)| *total += more);
            // Once larger rows have full rank, the smaller strata need not be kept apart.
            if whole
                .graded
                .as_ref()
                .is_some_and(|graded| graded.has_full_rank_at_grade(grade + STRATUM_ORDERS))
            {
                tail = tail.merge(triangle)?;
            } else {
                triangle.set_grade(grade)?;
                whole = whole.merge(triangle)?;
            }
        }
        whole.merge(tail)
    }
}

/// Returns the grade of a weighted row: the binary exponent of `root * size`, to within one, or
/// `None` if either is zero. The product is not formed, because it might underflow.
#[inline]
fn grade_of((root, size): (f64, f64)) -> Option<i32> {
    if root > 0.0 && size > 0.0 { Some(exponent_of(root) + exponent_of(size)) } else { None }
}

/// The rows whose grades lie in one interval of [`STRATUM_ORDERS`] binary orders.
struct Stratum<T> {
    /// The weighted rows that are not yet reduced, in row-major order.
    buffer: Vec<T>,
    /// The triangle of the rows that have been reduced.
    triangle: Option<Triangle<T>>,
}

impl<T: Scalar> Stratum<T> {
    /// Moves the buffered rows, of `n` unknowns and `k` targets, into the stratum's triangle.
    fn reduce(&mut self, n: usize, k: usize) -> Result<()> {
        let height = self.buffer.len() / (n + k);
        let rows = Strided::from(View::from_slice(&self.buffer, n + k, height)).transposed();
        let a = rows.part((0, 0), (height, n));
        let b = rows.part((0, n), (height, k));
        let more = reduce(&System::new(&a, &b, None), Reduction::Householder)?;
        self.buffer.clear();
        self.triangle = Some(match self.triangle.take() {
            Some(earlier) => earlier.merge(more)?,
            None => more,
        });
        Ok(())
    }
}
