//! QR by plane rotations, for rows that differ greatly in size.
//!
//! A reflector's errors are relative to the whole column, so one huge row wipes out the others. With
//! the largest entry as each pivot, errors are relative to each row (Powell and Reid). That takes a
//! choice of column too: as a pivot, the 1 in `[1, 1e20, 1e20]` would spill 1e20 over every small row.
//!
//! What is left of a large row that depends on other large rows is rounding noise, yet it may dwarf
//! the small rows. So each entry carries the size of the terms that made it, and is zeroed once it
//! has cancelled.

use crate::error::Result;
use crate::interrupt;
use crate::scalar::{EPS, NOISE_FLOOR, Scalar};

/// An entry below this share of its terms is the rounding error of a reduction.
pub const CANCELLED: f64 = 16.0 * EPS;
/// A column keeps its turn unless its pivot would be this many binary orders below the largest.
const PIVOT_ORDERS: i32 = 6;
/// Noise is zeroed where its terms are this many binary orders above those of all else in its row.
const DWARFING_ORDERS: i32 = 8;

/// The binary exponent of a size, without the cost of a call.
#[inline]
pub fn order_of(size: f64) -> i32 {
    (size.to_bits() >> 52) as i32 - 1022
}

/// A row of `[A | B]`.
#[derive(Clone)]
pub struct Row<T> {
    pub entries: Vec<T>,
    /// For each entry, the size that its rounding errors go with.
    pub terms: Vec<f64>,
}

impl<T: Scalar> Row<T> {
    /// The order of entry `j` above `unit`, unless it is zero.
    fn order(&self, j: usize, unit: i32) -> Option<i32> {
        (self.entries[j] != T::ZERO).then(|| order_of(self.entries[j].norm1()) - unit)
    }

    /// The order of the largest entry of `A`, with each column in its own unit.
    fn height(&self, units: &[i32]) -> Option<i32> {
        units.iter().enumerate().filter_map(|(j, &unit)| self.order(j, unit)).max()
    }

    /// The same of the terms, among the entries that are above this `share` of theirs.
    pub fn reach(&self, units: &[i32], share: f64) -> Option<i32> {
        let all = self.entries.iter().zip(&self.terms).zip(units);
        all.filter(|&((entry, terms), _)| entry.norm1() > share * terms)
            .map(|((_, &terms), unit)| order_of(terms) - unit)
            .max()
    }

    /// Makes exact zeros of the entries that have cancelled, and returns the order of their terms. Where
    /// the large entries are all within the noise of their columns, they depend on other rows, and go too.
    fn clear_cancelled(&mut self, units: &[i32]) -> Option<i32> {
        let (left, mut cleared) = (self.reach(units, NOISE_FLOOR), None);
        for (j, (entry, terms)) in self.entries.iter_mut().zip(&mut self.terms).enumerate() {
            if *terms > 0.0 && entry.norm1() <= NOISE_FLOOR * *terms {
                let own = units.get(j).map(|unit| order_of(*terms) - unit);
                let dwarfs = left.is_none_or(|left| own > Some(left + DWARFING_ORDERS));
                if dwarfs || entry.norm1() <= CANCELLED * *terms {
                    (*entry, *terms, cleared) = (T::ZERO, 0.0, cleared.max(own));
                }
            }
        }
        cleared
    }

    /// Rotates entry `j` of `other` into this row.
    fn eliminate(&mut self, other: &mut Self, j: usize) {
        let length = self.entries[j].modulus().hypot(other.entries[j].modulus());
        let (cos, sin) = (self.entries[j].unscale(length), other.entries[j].unscale(length));
        for (upper, lower) in self.entries.iter_mut().zip(&mut other.entries) {
            (*upper, *lower) =
                (cos.conjugate() * *upper + sin.conjugate() * *lower, cos * *lower - sin * *upper);
        }
        let (c, s) = (cos.modulus(), sin.modulus());
        for (upper, lower) in self.terms.iter_mut().zip(&mut other.terms) {
            (*upper, *lower) = ((c * *upper).max(s * *lower), (c * *lower).max(s * *upper));
        }
        (other.entries[j], other.terms[j]) = (T::ZERO, 0.0);
    }
}

/// The outcome of [`triangularize`].
pub struct Rotated<T> {
    /// Upper triangular, with the columns of `A` taken in `order`.
    pub pivots: Vec<Row<T>>,
    pub order: Vec<usize>,
    /// Zero in `A`.
    pub residuals: Vec<Row<T>>,
    /// The order of the largest terms that were taken to cancel exactly.
    pub cancelled: Option<i32>,
}

/// Column `j` of `A` is measured in units of `2^units[j]`. Without `pivoting` the columns keep their order.
pub fn triangularize<T: Scalar>(
    rows: Vec<Row<T>>,
    units: &[i32],
    pivoting: bool,
) -> Result<Rotated<T>> {
    let mut cancelled = None;
    let mut settle = |row: &mut Row<T>| {
        cancelled = cancelled.max(row.clear_cancelled(units));
        row.height(units)
    };
    let mut open = Vec::from_iter(rows.into_iter().map(|mut row| (settle(&mut row), row)));
    let (mut left, mut order, mut pivots) =
        (Vec::from_iter(0..units.len()), Vec::new(), Vec::new());
    while let Some(largest) = open.iter().filter_map(|(height, _)| *height).max() {
        let least = if pivoting { largest - PIVOT_ORDERS } else { i32::MIN };
        let is_eligible =
            |&j: &usize| open.iter().any(|(_, row)| row.order(j, units[j]) >= Some(least));
        let j =
            left.remove(left.iter().position(is_eligible).expect("the largest is in some column"));
        // Large rows meet each other first, so that what they leave is free of smaller ones.
        open.sort_by(|(_, a), (_, b)| b.entries[j].norm1().total_cmp(&a.entries[j].norm1()));
        let (_, mut pivot) = open.remove(0);
        for (height, row) in open.iter_mut().take_while(|(_, row)| row.entries[j] != T::ZERO) {
            pivot.eliminate(row, j);
            *height = settle(row);
        }
        order.push(j);
        pivots.push(pivot);
        interrupt::poll()?;
    }
    order.extend(left);
    let residuals = open.into_iter().map(|(_, row)| row).collect();
    Ok(Rotated { pivots, order, residuals, cancelled })
}
