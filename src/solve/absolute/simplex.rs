//! The simplex method with long steps, after Barrodale and Roberts, on the steepest edge.
//!
//! Each pivot lets one basic row go, along the edge on which the objective falls fastest. It passes
//! every row whose residual changes sign for as long as the objective keeps falling, and the row at
//! which that ends, a weighted median, joins the basis. So a pivot costs one pass over the design,
//! and their number hardly grows with the rows.
//!
//! Only residuals are tracked, each as a side and a size. Errors in them amount to a change of
//! targets.

use super::basis::BasicRows;
use super::program::{Tableau, marginal_cost};
use crate::error::{Error, Result};
use crate::factor::dense::{inner, subtract};
use crate::interrupt;
use crate::kernel::vectorized;
use crate::matrix::{Columns, as_column, as_column_mut, zeroed};
use crate::random::Generator;
use crate::scalar::{EPS, norm, sum_of_squares};

/// The relative error allowed in a dual variable at first: a few roundings. It doubles whenever a
/// fresh inverse shows that a basis which seemed optimal is not, up to the end of the range, where
/// half the digits are gone.
const DUAL_SLACK: std::ops::Range<f64> = 4.0 * EPS..1e-8;
/// A row whose cosine with an edge is below this counts as parallel to it. It is the error of an
/// updated inverse.
const PARALLEL_COSINE: f64 = 4096.0 * EPS;
/// The pivots between fresh inverses, beyond one for each moving unknown, which pays for inverting.
const PIVOTS_PER_INVERSION: usize = 64;
/// Each unknown usually takes five to twenty pivots, so this many means failure.
const MOST_PIVOTS_PER_UNKNOWN: usize = 2000;
/// A line search first looks this many times as far as the last step went, then widens by as much.
const SEARCH_WIDENING: f64 = 4.0;
/// The number of line searches of bounded length before one that takes in every row.
const BOUNDED_SEARCHES: usize = 3;
/// Gathering one row of the design costs as much as streaming this many.
const GATHERING_COST: usize = 16;

/// A move along an edge that lowers the objective.
struct Descent {
    /// The position in the basis of the row that leaves.
    position: usize,
    /// The side that the leaving row's residual takes.
    side: f64,
    /// How fast the objective falls, beyond its rounding error.
    rate: f64,
    /// The Euclidean length of the edge.
    length: f64,
}

/// A row whose residual reaches zero after `step`, where the objective's derivative along the edge
/// rises by `rise`.
#[derive(Clone, Copy)]
struct Crossing {
    step: f64,
    rise: f64,
    row: usize,
}

/// The state of the search. Its vectors for the rows have the rows of data first, and then the unit
/// rows.
pub struct Simplex<'a> {
    pub table: &'a Tableau,
    pub basis: BasicRows,
    /// The sign of each residual; 0 for a row that is basic or costs nothing.
    pub sides: Vec<f64>,
    pub pivots: usize,
    /// The size of each residual.
    pub residual_sizes: Vec<f64>,
    /// The length of each row.
    pub lengths: Vec<f64>,
    /// Minus the gradient of the objective: the sum of the rows that are not basic, each times its
    /// marginal cost.
    pub negated_gradient: Vec<f64>,
    /// A fixed part of `negated_gradient`, which stands for rows that are not in the table.
    pub linear_term: Vec<f64>,
    /// How far the pivots have moved the unknowns.
    pub displacement: Vec<f64>,
    /// The same sum as `negated_gradient` in absolute values, which bounds its rounding error.
    terms: Vec<f64>,
    /// How fast each residual changes along the current edge. Between pivots it is scratch.
    pub rates: Vec<f64>,
    crossings: Vec<Crossing>,
    /// The distance covered by the last pivot.
    last_distance: f64,
    /// The relative error that is allowed in a dual variable; see [`DUAL_SLACK`].
    slack: f64,
    pub generator: Generator,
}

impl<'a> Simplex<'a> {
    pub fn new(table: &'a Tableau) -> Result<Self> {
        let (m, n) = table.a.shape();
        let mut lengths = zeroed::<f64>(m + n, 1)?;
        for j in 0..n {
            lengths.iter_mut().zip(table.a.col(j)).for_each(|(sum, a)| *sum += a * a);
        }
        lengths.iter_mut().for_each(|sum| *sum = sum.sqrt());
        lengths[m..].fill(1.0);
        Ok(Self {
            table,
            basis: BasicRows::new(m, n)?,
            sides: zeroed(m + n, 1)?,
            pivots: 0,
            residual_sizes: zeroed(m + n, 1)?,
            lengths,
            negated_gradient: vec![0.0; n],
            linear_term: vec![0.0; n],
            displacement: vec![0.0; n],
            terms: vec![0.0; n],
            rates: zeroed(m + n, 1)?,
            crossings: Vec::new(),
            last_distance: f64::INFINITY,
            slack: DUAL_SLACK.start,
            generator: Generator::new(3),
        })
    }

    pub fn failure(&self) -> Error {
        Error::Numerical(format!(
            "the absolute-loss fit did not converge in {} pivots; remove columns that nearly \
             repeat others",
            self.pivots
        ))
    }

    /// Takes on the `residuals` of the current basis, each moved away from zero by a random amount
    /// of one to two times its `shift`. Those within their shift keep their sides.
    pub fn start_from(&mut self, residuals: &[f64], shift: impl Fn(usize) -> f64) {
        for (i, &residual) in residuals.iter().enumerate() {
            let shift = shift(i);
            let random = self.generator.signed::<f64>();
            if residual.abs() > shift {
                self.sides[i] = self.table.side(i, residual);
            } else if self.sides[i] == 0.0 {
                self.sides[i] = self.table.side(i, random);
            }
            self.residual_sizes[i] = residual.abs() + shift * (1.0 + random.abs());
        }
        self.basis.rows.iter().for_each(|&i| self.sides[i] = 0.0);
    }

    /// Pivots until a fresh inverse shows that the basis is optimal.
    pub fn minimize(&mut self) -> Result<()> {
        let most_pivots = self.pivots + MOST_PIVOTS_PER_UNKNOWN * self.negated_gradient.len();
        let mut was_settled = false;
        let mut last_terms = f64::INFINITY;
        while self.slack < DUAL_SLACK.end && self.pivots < most_pivots {
            if !self.basis.invert(&self.table.a)? {
                break;
            }
            self.measure_gradient()?;
            self.measure_terms();
            if self.steepest()?.is_none() {
                return Ok(());
            }
            // The slack grows if a basis that seemed optimal is not. That does not hold if the
            // terms have shrunk, since smaller rounding errors then show descents that were hidden
            // before.
            let terms = norm(&self.terms);
            if was_settled && 2.0 * terms > last_terms {
                self.slack *= 2.0;
            }
            was_settled = self.pivot_while_fresh()?;
            last_terms = terms;
        }
        Err(self.failure())
    }

    /// Pivots until the inverse is due to be renewed. Returns whether it stopped earlier, because
    /// no edge descends.
    pub fn pivot_while_fresh(&mut self) -> Result<bool> {
        let start = self.pivots;
        while self.pivots - start < PIVOTS_PER_INVERSION + self.basis.moving().len() {
            interrupt::poll()?;
            let Some(descent) = self.steepest()? else { return Ok(true) };
            let mut direction = self.basis.edge(descent.position);
            direction.iter_mut().for_each(|part| *part *= -descent.side);
            self.measure_rates(&direction)?;
            let Some(passed) = self.search(&descent) else { return Ok(true) };
            let step = self.crossings[passed].step;
            self.displacement.iter_mut().zip(direction).for_each(|(x, part)| *x += step * part);
            self.pivot(&descent, passed)?;
        }
        Ok(false)
    }

    /// Returns the derivative of row `i`'s cost at its residual.
    #[inline]
    pub fn marginal_cost(&self, i: usize) -> f64 {
        self.table.marginal_cost(i, self.sides[i])
    }

    /// Computes `negated_gradient`, and leaves the rows' marginal costs in `rates`.
    pub fn measure_gradient(&mut self) -> Result<()> {
        let costs = self.table.above.iter().zip(&self.table.below).zip(&self.sides);
        vectorized(
            #[inline(always)]
            || {
                for (rate, ((&above, &below), &side)) in self.rates.iter_mut().zip(costs) {
                    *rate = marginal_cost(above, below, side);
                }
            },
        );
        let (data, units) = self.rates.split_at(self.table.a.nrows());
        let sums = inner(self.table.a.all(), as_column(data))?;
        self.negated_gradient =
            (0..units.len()).map(|j| sums[j] + units[j] + self.linear_term[j]).collect();
        Ok(())
    }

    /// Computes `terms` from the marginal costs that [`Self::measure_gradient`] left in `rates`.
    pub fn measure_terms(&mut self) {
        let (data, units) = self.rates.split_at(self.table.a.nrows());
        for (j, terms) in self.terms.iter_mut().enumerate() {
            *terms = units[j].abs() + sum_of_absolute_products(self.table.a.col(j), data);
        }
    }

    /// Returns the edge on which the objective falls fastest, or `None` at the optimum.
    fn steepest(&self) -> Result<Option<Descent>> {
        let duals = self.basis.express(|j| self.negated_gradient[j])?;
        let edges = self.basis.edges();
        let moving: Vec<_> = self.basis.moving().iter().map(|&j| self.terms[j]).collect();
        let moving_terms = norm(&moving);
        let descent = |(position, &i): (usize, &usize)| {
            let side = -duals[position].signum();
            let cost = if side > 0.0 { self.table.above[i] } else { self.table.below[i] };
            let gain = Some(duals[position].abs() - cost).filter(|&gain| gain > 0.0)?;
            let square = sum_of_squares(edges.col(position));
            let pinned = self.basis.pinned(position);
            let terms = square.sqrt() * moving_terms + pinned.map_or(0.0, |j| self.terms[j]);
            let length = (square + f64::from(pinned.is_some())).sqrt();
            let rate = gain - self.slack * terms;
            (rate > 0.0).then_some(Descent { position, side, rate, length })
        };
        let descents = self.basis.rows.iter().enumerate().filter_map(descent);
        Ok(descents.max_by(|a, b| (a.rate / a.length).total_cmp(&(b.rate / b.length))))
    }

    /// Computes `rates` for a move in `direction`.
    pub fn measure_rates(&mut self, direction: &[f64]) -> Result<()> {
        let (data, units) = self.rates.split_at_mut(self.table.a.nrows());
        data.fill(0.0);
        units.iter_mut().zip(direction).for_each(|(rate, part)| *rate = -part);
        let a = &self.table.a;
        if direction.len() <= a.nrows() {
            return subtract(as_column_mut(data), a.all(), as_column(direction));
        }
        let mut used = (0..direction.len()).filter(|&j| direction[j] != 0.0);
        used.try_for_each(|j| {
            subtract(as_column_mut(data), a.columns(j, 1), as_column(&direction[j..=j]))
        })
    }

    /// Arranges `crossings` so that the rows which are passed come first, and then the row at which
    /// the objective stops falling. Returns how many are passed, unless only rounding made it fall.
    fn search(&mut self, descent: &Descent) -> Option<usize> {
        let mut reach = self.last_distance / descent.length;
        for attempt in 0..=BOUNDED_SEARCHES {
            reach =
                if attempt < BOUNDED_SEARCHES { reach * SEARCH_WIDENING } else { f64::INFINITY };
            self.collect_crossings(reach, PARALLEL_COSINE * descent.length);
            if self.crossings.iter().map(|crossing| crossing.rise).sum::<f64>() >= descent.rate {
                return Some(weighted_select(&mut self.crossings, descent.rate));
            }
        }
        // The linear term can outweigh all the rows. The step then ends at the last of them, beyond
        // which they say nothing.
        let has_linear_term = self.linear_term.iter().any(|&entry| entry != 0.0);
        if has_linear_term && !self.crossings.is_empty() {
            Some(weighted_select(&mut self.crossings, descent.rate))
        } else {
            None
        }
    }

    /// Lists in `crossings` the rows whose residuals reach zero within a step of `reach` along the
    /// current edge. A row is left out, as parallel to the edge, if its residual changes at a rate
    /// of at most `parallel` times the row's norm.
    fn collect_crossings(&mut self, reach: f64, parallel: f64) {
        /// The number of rows that are tested at a time, as the bits of a word.
        const ROWS_PER_WORD: usize = u64::BITS as usize;
        let Self { table, sides, residual_sizes, rates, lengths, crossings, .. } = self;
        crossings.clear();
        let groups = sides
            .chunks(ROWS_PER_WORD)
            .zip(residual_sizes.chunks(ROWS_PER_WORD))
            .zip(rates.chunks(ROWS_PER_WORD));
        vectorized(
            #[inline(always)]
            || {
                for (group, ((sides, residual_sizes), rates)) in groups.enumerate() {
                    let mut near = 0_u64;
                    for (bit, ((side, size), rate)) in
                        sides.iter().zip(residual_sizes).zip(rates).enumerate()
                    {
                        near |= u64::from(*size < -side * rate * reach) << bit;
                    }
                    while near != 0 {
                        let bit = near.trailing_zeros() as usize;
                        near &= near - 1;
                        let row = group * ROWS_PER_WORD + bit;
                        let speed = rates[bit].abs();
                        if speed > parallel * lengths[row] {
                            let rise = speed * (table.above[row] + table.below[row]);
                            crossings.push(Crossing {
                                step: residual_sizes[bit] / speed,
                                rise,
                                row,
                            });
                        }
                    }
                }
            },
        );
    }

    /// Takes the step that `search` found.
    fn pivot(&mut self, descent: &Descent, passed: usize) -> Result<()> {
        let Crossing { step, row: entering, .. } = self.crossings[passed];
        let leaving = self.basis.rows[descent.position];
        let rows = self.residual_sizes.iter_mut().zip(&self.sides).zip(&self.rates);
        vectorized(
            #[inline(always)]
            || rows.for_each(|((size, side), rate)| *size = (*size + step * side * rate).abs()),
        );
        self.residual_sizes[leaving] = step;
        self.last_distance = step * descent.length;

        let is_few = passed * GATHERING_COST < self.sides.len();
        for crossing in 0..passed {
            let row = self.crossings[crossing].row;
            self.set_side(row, -self.sides[row], is_few);
        }
        self.set_side(leaving, self.table.side(leaving, descent.side), is_few);
        self.set_side(entering, 0.0, is_few);
        if !is_few {
            self.measure_gradient()?;
        }
        self.pivots += 1;
        self.basis.replace(descent.position, entering, &self.table.a)
    }

    /// Moves row `i` to a side. With `update`, it keeps `negated_gradient` in step.
    #[inline]
    fn set_side(&mut self, i: usize, side: f64, update: bool) {
        let before = self.marginal_cost(i);
        self.sides[i] = side;
        if update {
            let change = self.marginal_cost(i) - before;
            let a = &self.table.a;
            match i.checked_sub(a.nrows()) {
                Some(j) => self.negated_gradient[j] += change,
                None => (0..a.ncols()).for_each(|j| self.negated_gradient[j] += change * a[(i, j)]),
            }
        }
    }
}

/// Returns `Σ |a b|`, summed in sixteen lanes.
fn sum_of_absolute_products(a: &[f64], b: &[f64]) -> f64 {
    let (groups_of_a, rest_of_a) = a.as_chunks::<16>();
    let (groups_of_b, rest_of_b) = b.as_chunks::<16>();
    let sums = vectorized(
        #[inline(always)]
        || {
            groups_of_a.iter().zip(groups_of_b).fold([0.0; 16], |sums, (a, b)| {
                std::array::from_fn(|lane| sums[lane] + (a[lane] * b[lane]).abs())
            })
        },
    );
    sums.iter().sum::<f64>()
        + rest_of_a.iter().zip(rest_of_b).map(|(a, b)| (a * b).abs()).sum::<f64>()
}

/// Returns the place of the first crossing, in order of step, by which the rises add up to `total`.
/// This is a weighted median, found by quickselect. The earlier crossings are moved before it.
fn weighted_select(crossings: &mut [Crossing], mut total: f64) -> usize {
    let (mut low, mut high) = (0, crossings.len());
    while high - low > 1 {
        let half = (high - low) / 2;
        let by_step = |a: &Crossing, b: &Crossing| a.step.total_cmp(&b.step);
        let (earlier, ..) = crossings[low..high].select_nth_unstable_by(half, by_step);
        let rise: f64 = earlier.iter().map(|crossing| crossing.rise).sum();
        if rise >= total {
            high = low + half;
        } else {
            low += half;
            total -= rise;
        }
    }
    low
}
