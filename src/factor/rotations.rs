//! QR by Givens rotations with row and column pivoting, for rows that differ greatly in size.
//!
//! The errors of a Householder reflector are relative to the whole column, so one huge row wipes
//! out the others. With the largest entry as each pivot, errors are relative to each row (Powell
//! and Reid). That needs column pivoting too: as a pivot, the 1 in `[1, 1e20, 1e20]` would spread
//! 1e20 over every small row.
//!
//! What is left of a large row that depends on other large rows is rounding noise, yet it may be
//! far larger than the small rows. So each entry carries the size of the *terms* that were summed
//! to make it. An entry no larger than [`NOISE_FLOOR`] times its terms is *noise*, and any other is
//! *data*. Noise is never a pivot, and is set to zero before it is combined with a smaller row. It
//! is zeroed no sooner, since part of it may be data that the rest of its row has yet to cancel
//! with.

use crate::error::Result;
use crate::interrupt;
use crate::kernel::vectorized;
use crate::scalar::{EPS, NOISE_FLOOR, Scalar};

/// An entry below this fraction of the terms that made it is the rounding error of a reduction.
pub const CANCELLATION_TOLERANCE: f64 = 16.0 * EPS;
/// The columns keep their order unless that would give a pivot more than this many binary orders
/// below the largest remaining entry.
const PIVOT_SLACK_ORDERS: i32 = 1;
/// Terms dominate other terms if they are more than this many binary orders larger.
const DOMINANT_NOISE_ORDERS: i32 = 8;
/// The binary order that is assigned to zero, which is below that of any other number. At the least
/// integer itself, the compiler would not vectorise the search for a largest order.
const ORDER_OF_ZERO: i32 = i32::MIN / 2;

/// Returns the binary exponent of a positive `size`, as `frexp` does for normal numbers. It reads
/// the bits directly, which avoids the cost of a call.
#[inline]
pub fn binary_order(size: f64) -> i32 {
    (size.to_bits() >> 52) as i32 - 1022
}

/// Returns the binary order of `value` in units of `2^unit`.
#[inline(always)]
fn order_in_unit(value: f64, unit: i32) -> i32 {
    if value > 0.0 { binary_order(value) - unit } else { ORDER_OF_ZERO }
}

/// A row of `[A | B]` that tracks the size of its rounding errors. The three binary orders cover
/// the entries in `A` only, each in the unit of its column.
pub struct TrackedRow<T> {
    pub entries: Vec<T>,
    /// For each entry, the size of the terms that made it, to which its error is proportional.
    pub terms: Vec<f64>,
    /// The binary order of the largest entry that is not noise.
    data_order: i32,
    /// The binary order of the largest terms among the entries that are not noise.
    pub data_terms_order: i32,
    /// The binary order of the largest terms among all entries.
    all_terms_order: i32,
}

impl<T: Scalar> TrackedRow<T> {
    pub fn new(entries: Vec<T>, terms: Vec<f64>) -> Self {
        Self {
            entries,
            terms,
            data_order: ORDER_OF_ZERO,
            data_terms_order: ORDER_OF_ZERO,
            all_terms_order: ORDER_OF_ZERO,
        }
    }

    fn is_noise(&self, j: usize) -> bool {
        self.entries[j].norm1() <= NOISE_FLOOR * self.terms[j]
    }

    /// Applies to this row and `other` the Givens rotation that zeroes entry `j` of `other`.
    #[inline(always)]
    fn eliminate(&mut self, other: &mut Self, j: usize) {
        let length = self.entries[j].modulus().hypot(other.entries[j].modulus());
        let (cos, sin) = (self.entries[j].unscale(length), other.entries[j].unscale(length));
        for (upper, lower) in self.entries.iter_mut().zip(&mut other.entries) {
            (*upper, *lower) =
                (cos.conjugate() * *upper + sin.conjugate() * *lower, cos * *lower - sin * *upper);
        }
        other.entries[j] = T::ZERO;
        let (c, s) = (cos.modulus(), sin.modulus());
        let angle_terms = other.terms[j] / length;
        let larger = |a: f64, b: f64| if a > b { a } else { b };
        for ((upper, lower), entry) in
            self.terms.iter_mut().zip(&mut other.terms).zip(&self.entries)
        {
            // An exact zero has no terms that would cover the error in the angle of the rotation.
            let of_angle = angle_terms * entry.norm1();
            let lower_terms = if *lower > 0.0 { c * *lower } else { of_angle };
            (*upper, *lower) = (larger(c * *upper, s * *lower), larger(lower_terms, s * *upper));
        }
    }
}

/// The result of [`givens_qr`].
pub struct GivensQr<T> {
    /// The pivot rows, which are upper triangular with the columns of `A` taken in `order`.
    pub pivots: Vec<TrackedRow<T>>,
    pub order: Vec<usize>,
    /// The other rows, which are zero in the columns of `A`.
    pub residuals: Vec<TrackedRow<T>>,
    /// The binary order of the largest terms that were taken to cancel exactly.
    pub cancelled: Option<i32>,
}

/// Reduces the `remaining` rows to upper triangular form. Entries are compared by their binary
/// orders, with column `j` of `A` in units of `2^units[j]`. Without `pivoting`, the columns keep
/// their order.
pub fn givens_qr<T: Scalar>(
    mut remaining: Vec<TrackedRow<T>>,
    units: &[i32],
    pivoting: bool,
) -> Result<GivensQr<T>> {
    let n = units.len();
    let mut elimination =
        GivensElimination { units, is_eliminated: vec![false; n], cancelled: None };
    remaining.iter_mut().for_each(|row| elimination.measure(row));
    let mut order = Vec::new();
    let mut pivots = Vec::new();
    while let Some(largest) =
        remaining.iter().map(|row| row.data_order).max().filter(|&order| order > ORDER_OF_ZERO)
    {
        let has_pivot = |j: usize| {
            let size = |row: &TrackedRow<T>| elimination.size(j, row.entries[j].norm1());
            remaining
                .iter()
                .any(|row| !row.is_noise(j) && size(row) >= largest - PIVOT_SLACK_ORDERS)
        };
        let next = (0..n).find(|&j| !elimination.is_eliminated[j] && (!pivoting || has_pivot(j)));
        let j = next.expect("the largest entry is in some column");
        pivots.extend(elimination.eliminate(&mut remaining, j));
        order.push(j);
        interrupt::poll()?;
    }
    order.extend((0..n).filter(|&j| !elimination.is_eliminated[j]));
    Ok(GivensQr { pivots, order, residuals: remaining, cancelled: elimination.cancelled })
}

/// The state of the columns of `A` during [`givens_qr`].
struct GivensElimination<'a> {
    units: &'a [i32],
    is_eliminated: Vec<bool>,
    cancelled: Option<i32>,
}

impl GivensElimination<'_> {
    /// Returns the binary order of `value` in the unit of column `j`.
    #[inline]
    fn size(&self, j: usize, value: f64) -> i32 {
        order_in_unit(value, self.units[j])
    }

    /// Zeroes column `j` in the `remaining` rows by rotating it into one pivot row, which is
    /// removed and returned. If the column holds only noise, it is set to zero and there is no
    /// pivot row.
    fn eliminate<T: Scalar>(
        &mut self,
        remaining: &mut Vec<TrackedRow<T>>,
        j: usize,
    ) -> Option<TrackedRow<T>> {
        let is_nonzero = |row: &TrackedRow<T>| row.entries[j] != T::ZERO;
        let least =
            remaining.iter().filter(|row| is_nonzero(row)).map(|row| row.all_terms_order).min();
        for row in remaining.iter_mut().filter(|row| is_nonzero(row)) {
            if Some(row.all_terms_order - DOMINANT_NOISE_ORDERS) > least {
                self.clear_dominant_noise(row);
            }
        }
        self.is_eliminated[j] = true;
        if remaining.iter().all(|row| row.is_noise(j)) {
            remaining.iter_mut().for_each(|row| row.entries[j] = T::ZERO);
            return None;
        }
        // Large rows are combined first, so that their remainders are not mixed with smaller rows.
        remaining.sort_by(|a, b| b.entries[j].norm1().total_cmp(&a.entries[j].norm1()));
        let mut pivot = remaining.remove(0);
        for row in remaining.iter_mut().take_while(|row| is_nonzero(row)) {
            vectorized(
                #[inline(always)]
                || pivot.eliminate(row, j),
            );
            self.measure(row);
        }
        // Data were rotated into the pivot, so its terms are capped to keep it from counting as
        // noise.
        pivot.terms[j] = pivot.terms[j].min(pivot.entries[j].norm1() / (2.0 * NOISE_FLOOR));
        self.measure(&mut pivot);
        self.clear_dominant_noise(&mut pivot);
        Some(pivot)
    }

    /// Updates the three binary orders of `row`. If it has nothing but noise in `A`, that noise is
    /// zeroed, which makes it a residual row.
    fn measure<T: Scalar>(&mut self, row: &mut TrackedRow<T>) {
        let [data_order, data_terms_order, all_terms_order] = vectorized(
            #[inline(always)]
            || {
                let [mut data, mut data_terms, mut all_terms] = [ORDER_OF_ZERO; 3];
                for ((entry, &terms), &unit) in row.entries.iter().zip(&row.terms).zip(self.units) {
                    let entry_order = order_in_unit(entry.norm1(), unit);
                    let terms_order = order_in_unit(terms, unit);
                    let is_data = entry.norm1() > NOISE_FLOOR * terms;
                    data = data.max(if is_data { entry_order } else { ORDER_OF_ZERO });
                    data_terms = data_terms.max(if is_data { terms_order } else { ORDER_OF_ZERO });
                    all_terms = all_terms.max(terms_order);
                }
                [data, data_terms, all_terms]
            },
        );
        row.data_order = data_order;
        row.data_terms_order = data_terms_order;
        row.all_terms_order = all_terms_order;
        if data_order == ORDER_OF_ZERO {
            self.clear_noise_above(row, ORDER_OF_ZERO);
        }
    }

    /// Zeroes the noise whose terms dominate those of the data in `row`, which leaves a small row.
    fn clear_dominant_noise<T: Scalar>(&mut self, row: &mut TrackedRow<T>) {
        if row.all_terms_order > row.data_terms_order + DOMINANT_NOISE_ORDERS {
            self.clear_noise_above(row, row.data_terms_order + DOMINANT_NOISE_ORDERS);
            self.measure(row);
        }
    }

    /// Zeroes the noise in `A` whose terms have a binary order above `limit`. Entries of `B` that
    /// are as small, relative to their own terms, are zeroed too.
    fn clear_noise_above<T: Scalar>(&mut self, row: &mut TrackedRow<T>, limit: i32) {
        /// The relative noise of one column may be this many times that of another.
        const NOISE_RATIO_OF_COLUMNS: f64 = 8.0;
        let n = self.units.len();
        let mut tolerance = CANCELLATION_TOLERANCE;
        for j in 0..n {
            let size = self.size(j, row.terms[j]);
            if size > limit && row.is_noise(j) {
                tolerance =
                    tolerance.max(NOISE_RATIO_OF_COLUMNS * row.entries[j].norm1() / row.terms[j]);
                if !self.is_eliminated[j] {
                    self.cancelled = self.cancelled.max(Some(size));
                }
                (row.entries[j], row.terms[j]) = (T::ZERO, 0.0);
            }
        }
        for (entry, terms) in row.entries.iter_mut().zip(&mut row.terms).skip(n) {
            if entry.norm1() <= tolerance * *terms {
                (*entry, *terms) = (T::ZERO, 0.0);
            }
        }
    }
}
