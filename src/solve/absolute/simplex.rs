//! The simplex method with long steps, after Barrodale and Roberts, on the steepest edge.
//!
//! Each pivot lets one basic row go, along the edge on which the objective falls fastest. It passes
//! every row whose residual changes sign for as long as the objective keeps falling, and the row at
//! which that ends, a weighted median, joins the basis. So a pivot costs one pass over the design,
//! and their number hardly grows with the rows.
//!
//! Only residuals are tracked, as a side and a gap. Errors in them amount to a change of targets.

use super::basis::Basis;
use super::program::Program;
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
/// A row whose cosine with an edge is below this is parallel to it: the error of an updated inverse.
const PARALLEL: f64 = 4096.0 * EPS;
/// Pivots between fresh inverses, beyond one for each moving unknown, which pays for inverting.
const FRESH_EVERY: usize = 64;
/// Each unknown takes five to twenty pivots, so this many means failure.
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
    program: &'a Program,
    pub basis: Basis,
    /// The sign of each residual; 0 for a row that is basic or costs nothing.
    pub sides: Vec<f64>,
    pub pivots: usize,
    /// The size of each residual.
    gaps: Vec<f64>,
    /// The length of each row.
    lengths: Vec<f64>,
    /// The sum of the rows that are not basic, each times the slope of its cost.
    pull: Vec<f64>,
    /// The same sum in absolute values, which bounds its rounding error.
    terms: Vec<f64>,
    /// How fast each residual changes along the current edge.
    rates: Vec<f64>,
    crossings: Vec<Crossing>,
    /// The distance covered by the last pivot.
    stride: f64,
    slack: f64,
    generator: Generator,
}

impl<'a> Simplex<'a> {
    pub fn new(program: &'a Program) -> Result<Self> {
        let (m, n) = program.a.shape();
        let mut lengths = zeroed::<f64>(m + n, 1)?;
        for j in 0..n {
            lengths.iter_mut().zip(program.a.col(j)).for_each(|(sum, a)| *sum += a * a);
        }
        lengths.iter_mut().for_each(|sum| *sum = sum.sqrt());
        lengths[m..].fill(1.0);
        Ok(Self {
            program,
            basis: Basis::new(m, n)?,
            sides: zeroed(m + n, 1)?,
            pivots: 0,
            gaps: zeroed(m + n, 1)?,
            lengths,
            pull: vec![0.0; n],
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

    /// Finds the best basis for the `residuals` of the current one, each moved away from zero by a
    /// random amount near `shift` times the size of its row. Those within that keep their sides.
    pub fn minimize(&mut self, residuals: &[f64], shift: f64) -> Result<()> {
        let program = self.program;
        for (i, &residual) in residuals.iter().enumerate() {
            let (shift, random) = (shift * program.sizes[i], self.generator.signed::<f64>());
            if residual.abs() > shift {
                self.sides[i] = residual.signum();
            } else if self.sides[i] == 0.0 {
                self.sides[i] =
                    random.signum() * f64::from(program.above[i] + program.below[i] > 0.0);
            }
            self.gaps[i] = residual.abs() + shift * (1.0 + random.abs());
        }
        self.basis.rows.iter().for_each(|&i| self.sides[i] = 0.0);

        let (mut was_settled, mut last_terms) = (false, f64::INFINITY);
        while self.slack < SLACK.end && self.pivots < PIVOTS_PER_UNKNOWN * (program.unknowns() + 1)
        {
            if !self.basis.invert(&program.a)? {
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

    /// Pivots until the inverse is due to be renewed. Returns whether no pivot was left before that.
    fn pivot_while_fresh(&mut self) -> Result<bool> {
        let start = self.pivots;
        while self.pivots - start < FRESH_EVERY + self.basis.moving().len() {
            interrupt::poll()?;
            let Some(descent) = self.steepest()? else { return Ok(true) };
            self.measure_rates(&descent)?;
            let Some(passed) = self.search(&descent) else { return Ok(true) };
            self.pivot(&descent, passed)?;
        }
        Ok(false)
    }

    /// The slope of row `i`'s cost at its residual.
    #[inline]
    fn slope(&self, i: usize) -> f64 {
        let side = self.sides[i];
        side.max(0.0) * self.program.above[i] + side.min(0.0) * self.program.below[i]
    }

    /// Computes `pull`, and leaves the slopes in `rates`.
    fn measure_pull(&mut self) -> Result<()> {
        (0..self.rates.len()).for_each(|i| self.rates[i] = self.slope(i));
        let (data, units) = self.rates.split_at(self.program.b.len());
        let sums = inner(self.program.a.all(), as_column(data))?;
        self.pull = sums.iter().zip(units).map(|(sum, unit)| sum + unit).collect();
        Ok(())
    }

    /// Computes `terms` from the slopes in `rates`.
    fn measure_terms(&mut self) {
        let (data, units) = self.rates.split_at(self.program.b.len());
        for (j, terms) in self.terms.iter_mut().enumerate() {
            let products =
                self.program.a.col(j).iter().zip(data).map(|(a, slope)| (a * slope).abs());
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
            let cost = if side > 0.0 { self.program.above[i] } else { self.program.below[i] };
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

    fn measure_rates(&mut self, descent: &Descent) -> Result<()> {
        let mut direction = self.basis.edge(descent.position);
        direction.iter_mut().for_each(|part| *part *= -descent.side);
        let (data, units) = self.rates.split_at_mut(self.program.b.len());
        data.fill(0.0);
        units.iter_mut().zip(&direction).for_each(|(rate, part)| *rate = -part);
        let a = &self.program.a;
        if direction.len() <= a.nrows() {
            return subtract(as_column_mut(data), a.all(), as_column(&direction));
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
        None
    }

    /// Lists the rows whose residuals reach zero within `reach`.
    fn collect_crossings(&mut self, reach: f64, parallel: f64) {
        /// Rows tested at a time, as the bits of a word.
        const GROUP: usize = u64::BITS as usize;
        let Self { program, sides, gaps, rates, lengths, crossings, .. } = self;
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
                            let rise = speed * (program.above[row] + program.below[row]);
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
        let has_cost = self.program.above[leaving] + self.program.below[leaving] > 0.0;
        self.set_side(leaving, descent.side * f64::from(has_cost), is_few);
        self.set_side(entering, 0.0, is_few);
        if !is_few {
            self.measure_pull()?;
        }
        self.pivots += 1;
        self.basis.replace(descent.position, entering, &self.program.a)
    }

    /// Moves row `i` to a side, and with `update` keeps `pull` in step.
    #[inline]
    fn set_side(&mut self, i: usize, side: f64, update: bool) {
        let before = self.slope(i);
        self.sides[i] = side;
        if update {
            let (change, a) = (self.slope(i) - before, &self.program.a);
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
