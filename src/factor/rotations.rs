//! QR by plane rotations, for rows that differ greatly in size.
//!
//! A reflector's errors are relative to the whole column, so one huge row wipes out the others. With
//! the largest entry as each pivot, errors are relative to each row (Powell and Reid). That takes a
//! choice of column too: as a pivot, the 1 in `[1, 1e20, 1e20]` would spill 1e20 over every small row.
//!
//! What is left of a large row that depends on other large rows is rounding noise, yet it may dwarf
//! the small rows. So each entry carries the size of the terms that made it. Noise is never a pivot,
//! and is taken for an exact zero before it meets a smaller row. That is done no sooner, since part of
//! it may be data that the rest of its row has yet to cancel with.

use crate::error::Result;
use crate::interrupt;
use crate::scalar::{EPS, NOISE_FLOOR, Scalar};

/// An entry below this share of its terms is the rounding error of a reduction.
pub const CANCELLED: f64 = 16.0 * EPS;
/// A column keeps its turn unless its pivot would be this many binary orders below the largest.
const PIVOT_ORDERS: i32 = 1;
/// Terms dwarf others from this many binary orders above them.
const DWARFING_ORDERS: i32 = 8;
/// The size of zero.
const NOTHING: i32 = i32::MIN;

/// The binary exponent of a size, without the cost of a call.
#[inline]
pub fn order_of(size: f64) -> i32 {
    (size.to_bits() >> 52) as i32 - 1022
}

/// A row of `[A | B]`.
pub struct Row<T> {
    pub entries: Vec<T>,
    /// For each entry, the size that its rounding errors go with.
    pub terms: Vec<f64>,
    /// The size of the largest entry of `A` that is not noise.
    height: i32,
    /// That of the largest terms among those entries.
    pub reach: i32,
    /// That of the largest terms in `A`.
    ceiling: i32,
}

impl<T: Scalar> Row<T> {
    pub fn new(entries: Vec<T>, terms: Vec<f64>) -> Self {
        Self { entries, terms, height: NOTHING, reach: NOTHING, ceiling: NOTHING }
    }

    fn is_noise(&self, j: usize) -> bool {
        self.entries[j].norm1() <= NOISE_FLOOR * self.terms[j]
    }

    /// Rotates entry `j` of `other` into this row.
    fn eliminate(&mut self, other: &mut Self, j: usize) {
        let length = self.entries[j].modulus().hypot(other.entries[j].modulus());
        let (cos, sin) = (self.entries[j].unscale(length), other.entries[j].unscale(length));
        for (upper, lower) in self.entries.iter_mut().zip(&mut other.entries) {
            (*upper, *lower) =
                (cos.conjugate() * *upper + sin.conjugate() * *lower, cos * *lower - sin * *upper);
        }
        other.entries[j] = T::ZERO;
        let (c, s, of_angle) = (cos.modulus(), sin.modulus(), other.terms[j] / length);
        let larger = |a: f64, b: f64| if a > b { a } else { b };
        for ((upper, lower), entry) in
            self.terms.iter_mut().zip(&mut other.terms).zip(&self.entries)
        {
            // An exact zero has no terms to cover the error of the angle.
            let own = if *lower > 0.0 { c * *lower } else { of_angle * entry.norm1() };
            (*upper, *lower) = (larger(c * *upper, s * *lower), larger(own, s * *upper));
        }
    }
}

/// The outcome of [`triangularize`].
pub struct Rotated<T> {
    /// Upper triangular, with the columns of `A` taken in `order`.
    pub pivots: Vec<Row<T>>,
    pub order: Vec<usize>,
    /// Zero in `A`.
    pub residuals: Vec<Row<T>>,
    /// The size of the largest terms that were taken to cancel exactly.
    pub cancelled: Option<i32>,
}

/// Sizes are binary orders, with column `j` of `A` in units of `2^units[j]`. Without `pivoting` the
/// columns keep their order.
pub fn triangularize<T: Scalar>(
    mut open: Vec<Row<T>>,
    units: &[i32],
    pivoting: bool,
) -> Result<Rotated<T>> {
    let n = units.len();
    let mut columns = Columns { units, is_done: vec![false; n], cancelled: None };
    open.iter_mut().for_each(|row| columns.measure(row));
    let (mut order, mut pivots) = (Vec::new(), Vec::new());
    while let Some(largest) = open.iter().map(|row| row.height).max().filter(|&own| own > NOTHING) {
        let has_pivot = |j: usize| {
            let size = |row: &Row<T>| columns.size(j, row.entries[j].norm1());
            open.iter().any(|row| !row.is_noise(j) && size(row) >= largest - PIVOT_ORDERS)
        };
        let next = (0..n).find(|&j| !columns.is_done[j] && (!pivoting || has_pivot(j)));
        let j = next.expect("the largest entry is in some column");
        pivots.extend(columns.eliminate(&mut open, j));
        order.push(j);
        interrupt::poll()?;
    }
    order.extend((0..n).filter(|&j| !columns.is_done[j]));
    Ok(Rotated { pivots, order, residuals: open, cancelled: columns.cancelled })
}

/// The columns of `A`, as the elimination goes.
struct Columns<'a> {
    units: &'a [i32],
    is_done: Vec<bool>,
    cancelled: Option<i32>,
}

impl Columns<'_> {
    #[inline]
    fn size(&self, j: usize, value: f64) -> i32 {
        if value > 0.0 { order_of(value) - self.units[j] } else { NOTHING }
    }

    /// Zeroes column `j` of the `open` rows, and takes out the one that it went into, unless it was all noise.
    fn eliminate<T: Scalar>(&mut self, open: &mut Vec<Row<T>>, j: usize) -> Option<Row<T>> {
        let is_met = |row: &Row<T>| row.entries[j] != T::ZERO;
        let least = open.iter().filter(|row| is_met(row)).map(|row| row.ceiling).min();
        for row in open.iter_mut().filter(|row| is_met(row)) {
            if Some(row.ceiling - DWARFING_ORDERS) > least {
                self.clear_dwarfing(row);
            }
        }
        self.is_done[j] = true;
        if open.iter().all(|row| row.is_noise(j)) {
            open.iter_mut().for_each(|row| row.entries[j] = T::ZERO);
            return None;
        }
        // Large rows meet each other first, so that what they leave is free of smaller ones.
        open.sort_by(|a, b| b.entries[j].norm1().total_cmp(&a.entries[j].norm1()));
        let mut pivot = open.remove(0);
        for row in open.iter_mut().take_while(|row| is_met(row)) {
            pivot.eliminate(row, j);
            self.measure(row);
        }
        // It took in data, and must not pass for noise.
        pivot.terms[j] = pivot.terms[j].min(pivot.entries[j].norm1() / (2.0 * NOISE_FLOOR));
        self.measure(&mut pivot);
        self.clear_dwarfing(&mut pivot);
        Some(pivot)
    }

    /// Finds a row's sizes. If it has nothing but noise in `A`, it becomes a residual.
    fn measure<T: Scalar>(&mut self, row: &mut Row<T>) {
        let [mut height, mut reach, mut ceiling] = [NOTHING; 3];
        for (j, (entry, &terms)) in
            row.entries[..self.units.len()].iter().zip(&row.terms).enumerate()
        {
            let (own, is_data) = (self.size(j, terms), entry.norm1() > NOISE_FLOOR * terms);
            height = height.max(if is_data { self.size(j, entry.norm1()) } else { NOTHING });
            reach = reach.max(if is_data { own } else { NOTHING });
            ceiling = ceiling.max(own);
        }
        (row.height, row.reach, row.ceiling) = (height, reach, ceiling);
        if height == NOTHING {
            self.clear_above(row, NOTHING);
        }
    }

    /// Clears the noise that dwarfs the rest of a row, which leaves a small row.
    fn clear_dwarfing<T: Scalar>(&mut self, row: &mut Row<T>) {
        if row.ceiling > row.reach + DWARFING_ORDERS {
            self.clear_above(row, row.reach + DWARFING_ORDERS);
            self.measure(row);
        }
    }

    /// Makes exact zeros of the noise whose terms are above `limit`, and of as much in the targets.
    fn clear_above<T: Scalar>(&mut self, row: &mut Row<T>, limit: i32) {
        /// The noise of one column may be this many times that of another.
        const MARGIN: f64 = 8.0;
        let (n, mut share) = (self.units.len(), CANCELLED);
        for j in 0..n {
            let size = self.size(j, row.terms[j]);
            if size > limit && row.is_noise(j) {
                share = share.max(MARGIN * row.entries[j].norm1() / row.terms[j]);
                self.cancelled = self.cancelled.max(Some(size).filter(|_| !self.is_done[j]));
                (row.entries[j], row.terms[j]) = (T::ZERO, 0.0);
            }
        }
        for (entry, terms) in row.entries.iter_mut().zip(&mut row.terms).skip(n) {
            if entry.norm1() <= share * *terms {
                (*entry, *terms) = (T::ZERO, 0.0);
            }
        }
    }
}
