//! Decaying windows in which a dependency among the columns is broken only by rows that have faded.
//!
//! A dummy that stepped to 1 long ago equals the intercept on every row that still has weight. The
//! older rows identify its coefficient, but their part in the sums is lost in the rounding of the
//! others'. So the dummy is replaced by its difference from the intercept. That column is exactly
//! zero in the recent rows, and its sums hold the old rows alone, to full precision.
//!
//! In general, the new columns are `A T`, where `T` is a unit upper triangle. Any such `T` gives the
//! same fit. Each dependency that leaves a pivot in doubt is added to it, and the rows are read again.

use std::ops::Range;

use super::reader::RowReader;
use super::sequence::TILE;
use super::sums::Decay;
use crate::double::Double;
use crate::error::Result;
use crate::kernel::{Doubles, MomentRow, vectorized};
use crate::matrix::{Columns, Matrix, identity, zeroed};
use crate::scalar::{EPS, exponent_of, norm, power_of_two};
use crate::solve::dense::moments::{MomentColumns, MomentSolver, packed_index};

/// The sums are kept times 2 to this power, so that their low parts stay in range for as long as a
/// weight does.
const FADED_SUMS_EXPONENT: i32 = 400;
/// A stored sum below this is set to zero, long after it has ceased to count.
const LEAST_FADED_SUM: f64 = 1e-270;
/// A column whose norm is below this is scaled to unit norm for the solver.
const FAINT_NORM: f64 = 1e-30;
/// A sum within this share of its terms is what rounding has left of zero.
const ROUNDED_ZERO_SHARE: f64 = 64.0 * EPS;
/// A row breaks a dependency clearly if it misses it by this share of its terms.
const CLEAR_BREAK_SHARE: f64 = 1e-6;
/// A term with less than this share of a dependent column's norm is no part of the dependency.
const LEAST_TERM_SHARE: f64 = 1e-9;

/// The sums of one target's decaying window, on the columns `A T`.
pub struct FadedSums<'a> {
    decay: Decay<'a>,
    /// The matrix `T`.
    basis: Matrix<f64>,
    /// The positions that have been summed.
    positions: Range<usize>,
    /// The lower triangle of the Gram matrix, by rows.
    sums: Vec<Double>,
    /// The number of observations that have been summed.
    rows: usize,
    /// The last row that was read, on the new columns.
    row: Vec<Double>,
    /// The factor by which each column is multiplied for the solver.
    scales: Vec<f64>,
    /// After a failure, the position before which no more is tried.
    resumes_at: usize,
    /// The solver, whose first lane has the fit on the new, scaled columns.
    pub solver: MomentSolver<'a>,
}

/// The results of a fit that depend on its columns, for the columns as they were given.
pub struct FadedFit {
    /// The coefficient of each column and its standard error for errors of variance 1, or NaN.
    pub coef_and_length: Vec<[f64; 2]>,
    /// The fitted value and the residual of the window's last row.
    pub last_row: [f64; 2],
}

impl<'a> FadedSums<'a> {
    /// Returns `None` for columns that have a ridge, or that are judged by their size, since a
    /// change of basis would alter either.
    pub fn new(columns: &'a MomentColumns, decay: Decay<'a>) -> Result<Option<Self>> {
        let is_judged_by_size = columns.floors.iter().any(|&floor| floor > 0.0)
            || columns.noise.iter().any(|noise| noise.absolute > 0.0);
        if is_judged_by_size || columns.l2.iter().any(|&l2| l2 > 0.0) {
            return Ok(None);
        }
        let count = columns.count();
        Ok(Some(Self {
            decay,
            basis: identity(columns.unknowns(), columns.unknowns())?,
            positions: 0..0,
            sums: vec![Double::ZERO; packed_index(count, 0)],
            rows: 0,
            row: vec![Double::ZERO; count],
            scales: zeroed(count, 1)?,
            resumes_at: 0,
            solver: MomentSolver::new(columns)?,
        }))
    }

    /// Fits the window of these `positions`, which may not end before that of the last call.
    /// Returns `None` if no change of basis removes the doubt.
    pub fn fit(
        &mut self,
        reader: &mut RowReader<'_>,
        positions: Range<usize>,
    ) -> Result<Option<FadedFit>> {
        if positions.end < self.resumes_at {
            return Ok(None);
        }
        if positions.start != self.positions.start {
            self.basis.fill_with_identity();
            self.restart(positions.start);
        }
        // Each column may need its dependency on the recent rows, and then one on the faded rows.
        for _ in 0..=2 * self.basis.ncols() {
            if !self.advance(reader, positions.end)? {
                break;
            }
            self.solve();
            if self.solver.is_doubtful.0[0] == 0.0 {
                let (_, is_observed) = reader.row(positions.end - 1)?;
                return self.on_given_columns(is_observed).map(Some);
            }
            if !self.add_dependency() {
                break;
            }
            self.restart(positions.start);
        }
        // The pause is long enough that reading the rows again costs little beside the other fits.
        self.resumes_at = positions.end + (positions.len() / 64).max(TILE / 8);
        self.basis.fill_with_identity();
        self.restart(positions.start);
        Ok(None)
    }

    fn restart(&mut self, start: usize) {
        self.positions = start..start;
        self.sums.fill(Double::ZERO);
        self.rows = 0;
    }

    /// Adds the rows up to `end` to the sums. Returns false at a row that they cannot take.
    fn advance(&mut self, reader: &mut RowReader<'_>, end: usize) -> Result<bool> {
        let Self { decay, positions, .. } = self;
        if positions.start == positions.end {
            // The first rows may have no weight left.
            let mut later = end - 1;
            while positions.end < later {
                let middle = positions.end.midpoint(later);
                if decay(middle, end - 1) > 0.0 {
                    later = middle
                } else {
                    positions.end = middle + 1
                }
            }
        }
        vectorized(
            #[inline(always)]
            || {
                for at in self.positions.end..end {
                    let factor = if self.rows > 0 { (self.decay)(at - 1, at) } else { 1.0 };
                    let (row, is_observed) = reader.row(at)?;
                    let is_clear = self.read(row);
                    if is_observed && (!is_clear || row.has_underflow()) {
                        return Ok(false);
                    }
                    self.add_row(factor, is_observed.then_some(row.weight()));
                }
                self.positions.end = end;
                Ok(true)
            },
        )
    }

    /// Takes a row to the new columns. Returns whether it keeps or clearly breaks each dependency.
    #[inline(always)]
    fn read(&mut self, MomentRow { hi, extended, .. }: MomentRow<'_>) -> bool {
        let [hi, lo]: [&[f64]; 2] = [hi, extended].map(bytemuck::cast_slice);
        for (j, entry) in self.row.iter_mut().enumerate() {
            *entry = Double { hi: hi[j], lo: lo.get(j).copied().unwrap_or(0.0) };
        }
        let mut is_clear = true;
        for j in (0..self.basis.ncols()).rev() {
            let mut sum = self.row[j];
            let mut terms = sum.hi.abs();
            for (entry, &weight) in self.row[..j].iter().zip(self.basis.col(j)) {
                if weight != 0.0 {
                    sum = sum + entry.times(weight);
                    terms += (entry.hi * weight).abs();
                }
            }
            let is_zero = sum.hi.abs() <= ROUNDED_ZERO_SHARE * terms;
            is_clear &= is_zero || sum.hi.abs() >= CLEAR_BREAK_SHARE * terms;
            self.row[j] = if is_zero { Double::ZERO } else { sum };
        }
        is_clear
    }

    /// Multiplies the sums by `factor`, and adds the last row that was read if it has a `weight`.
    #[inline(always)]
    fn add_row(&mut self, factor: f64, weight: Option<f64>) {
        for sum in &mut self.sums {
            *sum = if sum.hi.abs() < LEAST_FADED_SUM { Double::ZERO } else { sum.times(factor) };
        }
        let Some(weight) = weight else { return };
        self.rows += 1;
        for (i, left) in self.row.iter().enumerate() {
            let left = left.times(weight * power_of_two(FADED_SUMS_EXPONENT));
            for (sum, &right) in self.sums[packed_index(i, 0)..].iter_mut().zip(&self.row[..=i]) {
                *sum = *sum + left.loose_product(right);
            }
        }
    }

    /// Gives the sums to the solver, with the faint columns scaled up, and solves.
    fn solve(&mut self) {
        let unit = power_of_two(-FADED_SUMS_EXPONENT / 2);
        let columns = self.solver.columns;
        for (j, scale) in self.scales.iter_mut().enumerate() {
            let norm = self.sums[packed_index(j, j)].hi.sqrt() * unit;
            let is_free = j < columns.unknowns() && j != columns.ones();
            *scale = if !(is_free && norm < FAINT_NORM) {
                1.0
            } else if norm * norm == 0.0 {
                // The weights of the column's rows have underflowed, as they would in `fit`.
                0.0
            } else {
                power_of_two(-exponent_of(norm))
            };
        }
        for i in 0..self.scales.len() {
            for j in 0..=i {
                let Double { hi, lo } = self.sums[packed_index(i, j)];
                let scaled = |part| part * (self.scales[i] * unit) * (self.scales[j] * unit);
                let sum = Double { hi: scaled(hi), lo: scaled(lo) };
                self.solver.sums[packed_index(i, j)] = Doubles::splat(sum);
            }
        }
        self.solver.rows.0.fill(self.rows as f64);
        self.solver.spread.0.fill(f64::INFINITY);
        self.solver.solve();
    }

    /// Adds to `T` the first dependency that the solver has found. Returns false if there is none.
    fn add_dependency(&mut self) -> bool {
        let Some(dependency) = self.solver.first_dependency(0) else { return false };
        let j = dependency.len();
        let length = |i: usize| self.solver.sums[packed_index(i, i)].hi.0[0].sqrt();
        let mut column = self.basis.col(j).to_vec();
        let mut terms = Vec::from_iter(column.iter().map(|entry| entry.abs()));
        for (i, weight) in dependency.into_iter().enumerate() {
            if weight.abs() * length(i) >= LEAST_TERM_SHARE * length(j) {
                let weight = weight * self.scales[i] / self.scales[j];
                for (l, entry) in self.basis.col(i).iter().enumerate() {
                    column[l] += weight * entry;
                    terms[l] += (weight * entry).abs();
                }
            }
        }
        for (l, (entry, terms)) in column.into_iter().zip(terms).enumerate() {
            self.basis[(l, j)] =
                if entry.abs() <= ROUNDED_ZERO_SHARE * terms { 0.0 } else { entry };
        }
        true
    }

    /// Converts the solver's fit to the columns as they were given.
    fn on_given_columns(&self, is_observed: bool) -> Result<FadedFit> {
        let solver = &self.solver;
        let n = self.basis.ncols();
        let root = solver.root(0)?;
        let coef = |j: usize| solver.coef[j].lane(0).times(self.scales[j]);
        let mut row_of_root = vec![0.0; n];
        let of_column = |i: usize| {
            let mut sum = Double::ZERO;
            row_of_root.fill(0.0);
            for j in (i..n).filter(|&j| self.basis[(i, j)] != 0.0) {
                if solver.aliased[j].0[0] > 0.0 {
                    return [f64::NAN; 2];
                }
                sum = sum + coef(j).times(self.basis[(i, j)]);
                let weight = self.basis[(i, j)] * self.scales[j];
                (j..n).for_each(|l| row_of_root[l] += weight * root[(j, l)]);
            }
            [sum.hi, norm(&row_of_root)]
        };
        let coef_and_length = (0..n).map(of_column).collect();
        // A row that is no observation may break a dependency.
        let is_estimable = is_observed || solver.rank.0[0] == n as f64;
        let mut fitted: Double = (0..n).map(|j| coef(j) * self.row[j]).sum();
        if !is_estimable {
            fitted = f64::NAN.into();
        }
        let residual = self.row[self.row.len() - 1] - fitted;
        Ok(FadedFit { coef_and_length, last_row: [fitted.hi, residual.hi] })
    }
}
