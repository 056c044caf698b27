//! Newey and West's covariance, for errors that may be related up to some lags apart.
//!
//! The middle factor is the Gram matrix of the sums of the scores over every window of `lags + 1`
//! steps, which gives Bartlett's weights. There is no correction for small samples.
//!
//! In a panel, either each unit is a series of its own, or the scores are first summed over the units in
//! each period, which is Driscoll and Kraay's covariance. Tests then have one degree of freedom less than
//! there are periods.

use std::ops::Range;

use super::lone_levels;
use super::root::Root;
use super::sandwich::{Middle, Sandwich};
use super::scores::Scores;
use crate::design::{Labels, Rows, Totals};
use crate::error::{Error, Result};
use crate::kernel::vectorized;
use crate::matrix::{Columns, ColumnsMut, Matrix, ViewMut, require_room, tabulate, zeroed};
use crate::model::data::Structure;
use crate::model::panel::{Periods, SortedPanel};
use crate::solve::geometry::range::triangle_of;

/// The most lags for which each tile of window sums reads the scores before it again.
const MOST_REREAD_LAGS: usize = 256;

pub struct NeweyWest {
    /// The order of the rows in time. There is none if the lags are few, and each row is one step after
    /// the last: the scores then need not be stored.
    order: Option<TimeOrder>,
    lags: usize,
    /// The number of periods, if the rows are a panel.
    periods: Option<usize>,
}

/// One or more series, whose places follow one another.
struct TimeOrder {
    /// The place to which each row's score is added.
    places: Labels,
    /// The time of each place, which ascends within a series.
    times: Vec<f64>,
    /// The places of each series.
    spans: Vec<Range<usize>>,
}

/// Newey and West's `4 (periods / 100)^(2/9)`, rounded down.
fn default_lags(periods: usize) -> usize {
    // Where the formula gives a whole number, rounding may leave it just below.
    (4.0 * (periods as f64 / 100.0).powf(2.0 / 9.0) + 1e-9) as usize
}

/// Reads the periods of a panel, of which there must be at least two.
fn periods_of_panel(structure: &Structure<'_>) -> Result<Periods> {
    let time =
        structure.time.as_ref().ok_or_else(|| Error::Invalid("a panel needs a time".into()))?;
    let periods = Periods::of(time.to_matrix()?.as_slice())?;
    if periods.times.len() < 2 {
        return Err(Error::Invalid(
            "the observations are all in one period, and a panel's HAC or DK errors need at least two"
                .into(),
        ));
    }
    Ok(periods)
}

impl TimeOrder {
    /// Gives each row a place of its own.
    fn of(panel: SortedPanel) -> Result<Self> {
        let mut places = zeroed::<u32>(panel.times.len(), 1)?;
        (0..).zip(&panel.series.rows).for_each(|(place, &row)| places[row as usize] = place);
        let spans = panel.spans().collect();
        Ok(Self { places: Labels::of_codes(places)?, times: panel.times, spans })
    }
}

impl NeweyWest {
    /// Takes each unit of the `structure` for a series, or all the rows if there are no units. They are
    /// ordered by its time, or are one step apart if it has none.
    pub fn new(structure: &Structure<'_>, rows: usize, lags: Option<usize>) -> Result<Self> {
        if let Some(unit) = &structure.unit {
            let periods = periods_of_panel(structure)?;
            let order = TimeOrder::of(SortedPanel::new(Some(&Labels::read(unit)?), &periods)?)?;
            return Ok(Self::of_panel(order, periods.times.len(), lags));
        }
        let time = structure.time.as_ref();
        let lags = lags.unwrap_or(default_lags(rows));
        let times = time.map(Rows::to_matrix).transpose()?;
        let is_regular =
            |times: &Matrix<f64>| times.as_slice().windows(2).all(|pair| pair[1] - pair[0] == 1.0);
        if lags <= MOST_REREAD_LAGS && rows > 1 && times.iter().all(is_regular) {
            return Ok(Self { order: None, lags, periods: None });
        }
        let times = times.map_or_else(|| tabulate(rows, 1, |i, _| i as f64), Ok)?;
        let series = SortedPanel::new(None, &Periods::of(times.as_slice())?)?;
        if let Some((time, pair)) = time.zip(series.repeated()) {
            let [a, b] = pair.map(|i| time.rows().row(i));
            return Err(Error::Invalid(format!(
                "rows {a} and {b} have the same time, and Newey-West errors need one series; \
                 for a panel, pass panel=(unit, time) in place of time, or use cluster"
            )));
        }
        Ok(Self { order: Some(TimeOrder::of(series)?), lags, periods: None })
    }

    /// Driscoll and Kraay's covariance, whose one series is the sums of the scores in each period.
    pub fn across_units(structure: &Structure<'_>, lags: Option<usize>) -> Result<Self> {
        let Periods { labels, times } = periods_of_panel(structure)?;
        let count = times.len();
        let spans = std::iter::once(0..count).collect();
        Ok(Self::of_panel(TimeOrder { places: labels, times, spans }, count, lags))
    }

    fn of_panel(order: TimeOrder, periods: usize, lags: Option<usize>) -> Self {
        Self {
            order: Some(order),
            lags: lags.unwrap_or(default_lags(periods)),
            periods: Some(periods),
        }
    }
}

impl Sandwich for NeweyWest {
    fn middle(&self, scores: &Scores<'_>) -> Result<Middle> {
        let triangle = match &self.order {
            None => triangle_of(&MovingSums { scores, lags: self.lags })?,
            Some(order) => {
                let in_order = Totals::of(scores, None, &[&order.places])?.by_level.swap_remove(0);
                triangle_of(&WindowSums::new(in_order, order, self.lags)?)?
            }
        };
        Ok(Root::from(scores.root_of(&triangle)?).into())
    }

    fn lone_levels(&self, scores: &Scores<'_>) -> Result<Vec<f64>> {
        // The rows whose scores are added in one place are a cluster.
        let place_of = |row| self.order.as_ref().map_or(row, |order| order.places.of[row] as usize);
        lone_levels::directions(scores, place_of)
    }

    fn test_df(&self, residual_df: f64) -> f64 {
        self.periods.map_or(residual_df, |periods| periods as f64 - 1.0)
    }

    fn counts(&self) -> Vec<usize> {
        [self.lags].into_iter().chain(self.periods).collect()
    }
}

/// The sums of the scores of a regular series over a moving window, as a source of rows. Row `i` is
/// the window that ends at observation `i`.
struct MovingSums<'a> {
    scores: &'a Scores<'a>,
    lags: usize,
}

impl Rows<f64> for MovingSums<'_> {
    fn shape(&self) -> (usize, usize) {
        let (rows, columns) = self.scores.shape();
        (rows + self.lags, columns)
    }

    fn fill(&self, start: usize, mut out: ViewMut<'_, f64>) -> Result<()> {
        let (height, n) = out.shape();
        let observed = start.saturating_sub(self.lags)..self.scores.shape().0.min(start + height);
        let tile = self.scores.design_and_residuals(observed.start, observed.len())?;
        let tile = tile.view();
        let factor = (self.lags as f64 + 1.0).sqrt().recip();
        let zeros_before = self.lags.saturating_sub(start);
        let mut sums = vec![0.0; height + self.lags];
        let mut doubled = sums.clone();
        vectorized(
            #[inline(always)]
            || {
                for j in 0..n {
                    sums.fill(0.0);
                    for (sum, (entry, residual)) in
                        sums[zeros_before..].iter_mut().zip(tile.col(j).iter().zip(tile.col(n)))
                    {
                        *sum = entry * residual * factor;
                    }
                    sum_windows([&mut sums, &mut doubled], self.lags + 1, out.col_mut(j));
                }
            },
        );
        Ok(())
    }
}

/// Sets entry `i` of `out` to the sum of `length` entries of `sums` from `i` on. It doubles the length of
/// the windows in `sums` again and again, and takes one window for each bit of `length`, so nothing cancels.
#[inline(always)]
fn sum_windows([mut sums, mut doubled]: [&mut [f64]; 2], length: usize, out: &mut [f64]) {
    out.fill(0.0);
    let mut covered = 0;
    for bit in 0..=length.ilog2() {
        let width = 1 << bit;
        if length & width != 0 {
            out.iter_mut().zip(&sums[covered..]).for_each(|(total, sum)| *total += sum);
            covered += width;
        }
        if covered < length {
            for (both, (first, second)) in doubled.iter_mut().zip(sums.iter().zip(&sums[width..])) {
                *both = first + second;
            }
            std::mem::swap(&mut sums, &mut doubled);
        }
    }
}

/// The sums of the scores over a moving window at any times, as a source of rows. There is one row for each
/// stretch of steps in which no observation enters or leaves the window.
struct WindowSums {
    /// The cumulative sums of the scores, with a column for each time.
    running: Matrix<f64>,
    stretches: Vec<Stretch>,
}

/// A run of steps over which the window holds the same observations.
struct Stretch {
    /// The number of observations that have entered the window so far.
    entered: u32,
    /// The number of observations that have left the window so far.
    left: u32,
    /// The square root of the stretch's length over the window's length.
    root_weight: f64,
}

impl WindowSums {
    fn new(mut running: Matrix<f64>, order: &TimeOrder, lags: usize) -> Result<Self> {
        let TimeOrder { times, spans, .. } = order;
        require_room::<f64>(times.len(), 8)?;
        let width = running.nrows();
        let length = lags as f64 + 1.0;
        for i in width..running.len() {
            running[i] += running[i - width];
        }
        let mut stretches = Vec::new();
        for span in spans {
            let mut entered = span.start;
            let mut left = span.start;
            let mut now = times[span.start];
            while left < span.end {
                let entry = if entered < span.end { times[entered] } else { f64::INFINITY };
                let next = entry.min(times[left] + length);
                if entered > left && next > now {
                    let root_weight = ((next - now) / length).sqrt();
                    stretches.push(Stretch {
                        entered: entered as u32,
                        left: left as u32,
                        root_weight,
                    });
                }
                if next == entry {
                    entered += 1;
                } else {
                    left += 1;
                }
                now = next;
            }
        }
        Ok(Self { running, stretches })
    }
}

impl Rows<f64> for WindowSums {
    fn shape(&self) -> (usize, usize) {
        (self.stretches.len(), self.running.nrows())
    }

    fn fill(&self, start: usize, mut out: ViewMut<'_, f64>) -> Result<()> {
        let up_to = |count: u32, j| {
            count.checked_sub(1).map_or(0.0, |last| self.running[(j, last as usize)])
        };
        for j in 0..out.ncols() {
            for (out, &Stretch { entered, left, root_weight }) in
                out.col_mut(j).iter_mut().zip(&self.stretches[start..])
            {
                *out = root_weight * (up_to(entered, j) - up_to(left, j));
            }
        }
        Ok(())
    }
}
