//! The simplex method with long steps, after Barrodale and Roberts, on the steepest edge.
//!
//! Each pivot lets one basic row go, along the edge on which the objective falls fastest. It passes
//! every row whose residual changes sign for as long as the objective keeps falling, and the row at
//! which that ends, a weighted median, joins the basis. So a pivot costs one pass over the design,
//! and their number hardly grows with the rows.
//!
//! Only residuals are tracked, as a side and a gap. Errors in them amount to a change of targets.

use super::basis::BasicRows;
use super::program::Tableau;
use crate::error::{Error, Result};
use crate::factor::dense::{inner, subtract};
use crate::interrupt;
use crate::kernel::vectorized;
use crate::matrix::{Columns, as_column, as_column_mut, zeroed};
use crate::random::Generator;
use crate::scalar::{EPS, norm, sum_of_squares};

/// The relative error allowed in a slope at first: a few roundings. It doubles whenever a fresh
/// inverse disputes a verdict, up to the end of the range, where half the digits are gone.
const SLACK: std::ops::Range<f64> = 4.0 * EPS..1e-8;
/// A row whose cosine with an edge is below this is parallel to it: an updated inverse's error.
const PARALLEL: f64 = 4096.0 * EPS;
/// Pivots between fresh inverses, beyond one for each moving unknown, which pays for inverting.
const FRESH_EVERY: usize = 64;
/// Each unknown usually takes five to twenty pivots, so this many means failure.
const PIVOTS_PER_UNKNOWN: usize = 2000;
/// A line search first looks this many times as far as the last step went, then widens by as much.
const REACH: f64 = 4.0;
/// The number of such bounded searches before one that takes in every row.
const BOUNDED_SEARCHES: usize = 3;
/// Gathering one row of the design costs as much as streaming this many.
const GATHERING_COST: usize = 16;

/// A move along an edge that lowers the objective.
struct Descent {
    position: usize,
    /// The side that the leaving row's residual takes.
    side: f64,
    /// How fast the objective falls, beyond its rounding error.
    rate: f64,
    length: f64,
}

/// A row whose residual reaches zero after `step`, where the objective's slope rises by `rise`.
#[derive(Clone, Copy)]
struct Crossing {
    step: f64,
    rise: f64,
    row: usize,
}

pub struct Simplex<'a> {
    pub table: &'a Tableau,
    pub basis: BasicRows,
    /// The sign of each residual; 0 for a row that is basic or costs nothing.
    pub sides: Vec<f64>,
    pub pivots: usize,
    /// The size of each residual.
    pub gaps: Vec<f64>,
    /// The length of each row.
    pub lengths: Vec<f64>,
    /// The sum of the rows that are not basic, each times the slope of its cost.
    pub pull: Vec<f64>,
    /// A fixed part of `pull`, which stands for rows that are not in the table.
    pub tilt: Vec<f64>,
    /// How far the pivots have moved the unknowns.
    pub travel: Vec<f64>,
    /// The same sum as `pull` in absolute values, which bounds its rounding error.
    terms: Vec<f64>,
    /// How fast each residual changes along the current edge. Between pivots it is scratch.
    pub rates: Vec<f64>,
    crossings: Vec<Crossing>,
    /// The distance covered by the last pivot.
    stride: f64,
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
            gaps: zeroed(m + n, 1)?,
            lengths,
            pull: vec![0.0; n],
            tilt: vec![0.0; n],
            travel: vec![0.0; n],
            terms: vec![0.0; n],
            rates: zeroed(m + n, 1)?,
            crossings: Vec::new(),
            stride: f64::INFINITY,
            slack: SLACK.start,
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
            let (shift, random) = (shift(i), self.generator.signed::<f64>());
            if residual.abs() > shift {
                self.sides[i] = self.table.side(i, residual);
            } else if self.sides[i] == 0.0 {
                self.sides[i] = self.table.side(i, random);
            }
            self.gaps[i] = residual.abs() + shift * (1.0 + random.abs());
        }
        self.basis.rows.iter().for_each(|&i| self.sides[i] = 0.0);
    }

    /// Pivots until a fresh inverse shows that the basis is optimal.
    pub fn minimize(&mut self) -> Result<()> {
        let most_pivots = self.pivots + PIVOTS_PER_UNKNOWN * self.pull.len();
        let (mut was_settled, mut last_terms) = (false, f64::INFINITY);
        while self.slack < SLACK.end && self.pivots < most_pivots {
            if !self.basis.invert(&self.table.a)? {
                break;
            }
            self.measure_pull()?;
            self.measure_terms();
            if self.steepest()?.is_none() {
                return Ok(());
            }
            // Terms that have shrunk show more, which is no dispute.
            let terms = norm(&self.terms);
            if was_settled && 2.0 * terms > last_terms {
                self.slack *= 2.0;
            }
            (was_settled, last_terms) = (self.pivot_while_fresh()?, terms);
        }
        Err(self.failure())
    }

    /// Pivots until the inverse is due to be renewed. Returns whether the pivots ran out first.
    pub fn pivot_while_fresh(&mut self) -> Result<bool> {
        let start = self.pivots;
        while self.pivots - start < FRESH_EVERY + self.basis.moving().len() {
            interrupt::poll()?;
            let Some(descent) = self.steepest()? else { return Ok(true) };
            let mut direction = self.basis.edge(descent.position);
            direction.iter_mut().for_each(|part| *part *= -descent.side);
            self.measure_rates(&direction)?;
            let Some(passed) = self.search(&descent) else { return Ok(true) };
            let step = self.crossings[passed].step;
            self.travel.iter_mut().zip(direction).for_each(|(x, part)| *x += step * part);
            self.pivot(&descent, passed)?;
        }
        Ok(false)
    }

    /// The slope of row `i`'s cost at its residual.
    #[inline]
    pub fn slope(&self, i: usize) -> f64 {
        self.table.slope(i, self.sides[i])
    }

    /// Computes `pull`, and leaves the slopes in `rates`.
    pub fn measure_pull(&mut self) -> Result<()> {
        (0..self.rates.len()).for_each(|i| self.rates[i] = self.slope(i));
        let (data, units) = self.rates.split_at(self.table.a.nrows());
        let sums = inner(self.table.a.all(), as_column(data))?;
        self.pull = (0..units.len()).map(|j| sums[j] + units[j] + self.tilt[j]).collect();
        Ok(())
    }

    /// Computes `terms` from the slopes in `rates`.
    pub fn measure_terms(&mut self) {
        let (data, units) = self.rates.split_at(self.table.a.nrows());
        for (j, terms) in self.terms.iter_mut().enumerate() {
            let products = self.table.a.col(j).iter().zip(data).map(|(a, slope)| (a * slope).abs());
            *terms = units[j].abs() + products.sum::<f64>();
        }
    }

    /// The edge on which the objective falls fastest, or `None` at the optimum.
    fn steepest(&self) -> Result<Option<Descent>> {
        let (balance, edges) = (self.basis.express(|j| self.pull[j])?, self.basis.edges());
        let moving: Vec<_> = self.basis.moving().iter().map(|&j| self.terms[j]).collect();
        let moving_terms = norm(&moving);
        let descent = |(position, &i): (usize, &usize)| {
            let side = -balance[position].signum();
            let cost = if side > 0.0 { self.table.above[i] } else { self.table.below[i] };
            let gain = Some(balance[position].abs() - cost).filter(|&gain| gain > 0.0)?;
            let (square, pinned) =
                (sum_of_squares(edges.col(position)), self.basis.pinned(position));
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
        let mut reach = self.stride / descent.length;
        for attempt in 0..=BOUNDED_SEARCHES {
            reach = if attempt < BOUNDED_SEARCHES { reach * REACH } else { f64::INFINITY };
            self.collect_crossings(reach, PARALLEL * descent.length);
            if self.crossings.iter().map(|crossing| crossing.rise).sum::<f64>() >= descent.rate {
                return Some(weighted_select(&mut self.crossings, descent.rate));
            }
        }
        // A tilt can outweigh all the rows. The last of them is then as far as they can vouch for.
        let is_tilted = self.tilt.iter().any(|&tilt| tilt != 0.0) && !self.crossings.is_empty();
        is_tilted.then(|| weighted_select(&mut self.crossings, descent.rate))
    }

    /// Lists the rows whose residuals reach zero within `reach`.
    fn collect_crossings(&mut self, reach: f64, parallel: f64) {
        /// Rows tested at a time, as the bits of a word.
        const GROUP: usize = u64::BITS as usize;
        let Self { table, sides, gaps, rates, lengths, crossings, .. } = self;
        crossings.clear();
        let groups = sides.chunks(GROUP).zip(gaps.chunks(GROUP)).zip(rates.chunks(GROUP));
        vectorized(
            #[inline(always)]
            || {
                for (group, ((sides, gaps), rates)) in groups.enumerate() {
                    let mut near = 0_u64;
                    for (bit, ((side, gap), rate)) in sides.iter().zip(gaps).zip(rates).enumerate()
                    {
                        near |= u64::from(*gap < -side * rate * reach) << bit;
                    }
                    while near != 0 {
                        let bit = near.trailing_zeros() as usize;
                        near &= near - 1;
                        let (row, speed) = (group * GROUP + bit, rates[bit].abs());
                        if speed > parallel * lengths[row] {
                            let rise = speed * (table.above[row] + table.below[row]);
                            crossings.push(Crossing { step: gaps[bit] / speed, rise, row });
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
        let rows = self.gaps.iter_mut().zip(&self.sides).zip(&self.rates);
        vectorized(
            #[inline(always)]
            || rows.for_each(|((gap, side), rate)| *gap = (*gap + step * side * rate).abs()),
        );
        (self.gaps[leaving], self.stride) = (step, step * descent.length);

        let is_few = passed * GATHERING_COST < self.sides.len();
        for crossing in 0..passed {
            let row = self.crossings[crossing].row;
            self.set_side(row, -self.sides[row], is_few);
        }
        self.set_side(leaving, self.table.side(leaving, descent.side), is_few);
        self.set_side(entering, 0.0, is_few);
        if !is_few {
            self.measure_pull()?;
        }
        self.pivots += 1;
        self.basis.replace(descent.position, entering, &self.table.a)
    }

    /// Moves row `i` to a side, and with `update` keeps `pull` in step.
    #[inline]
    fn set_side(&mut self, i: usize, side: f64, update: bool) {
        let before = self.slope(i);
        self.sides[i] = side;
        if update {
            let (change, a) = (self.slope(i) - before, &self.table.a);
            match i.checked_sub(a.nrows()) {
                Some(j) => self.pull[j] += change,
                None => (0..a.ncols()).for_each(|j| self.pull[j] += change * a[(i, j)]),
            }
        }
    }
}

/// The place of the first crossing, in order of step, by which the rises add up to `total`. The
/// earlier ones are moved before it.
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
            (low, total) = (low + half, total - rise);
        }
    }
    low
}
