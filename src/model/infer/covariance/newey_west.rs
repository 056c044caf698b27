//! Newey and West's covariance, for errors that may be related up to some lags apart.
//!
//! The middle factor is the Gram matrix of the sums of the scores over every window of `lags + 1`
//! steps, which gives Bartlett's weights. There is no correction for small samples.

use super::root::Root;
use super::sandwich::{Middle, Sandwich};
use super::scores::Scores;
use crate::design::{Labels, Rows, Table, Totals};
use crate::error::{Error, Result};
use crate::kernel::vectorized;
use crate::matrix::{Columns, ColumnsMut, Matrix, ViewMut, require_room, tabulate};
use crate::solve::geometry::range::triangle_of;

/// The most lags for which each tile of window sums reads the scores before it again.
const MOST_REREAD_LAGS: usize = 256;

pub struct NeweyWest {
    /// The order of the rows in time. There is none if the lags are few, and each row is one step after
    /// the last: the scores then need not be stored.
    order: Option<TimeOrder>,
    lags: usize,
}

struct TimeOrder {
    /// The place of each row in the order of time.
    places: Labels,
    /// The times of the rows, in ascending order.
    times: Vec<f64>,
}

impl NeweyWest {
    /// Orders the rows by `time`, or takes them to be one step apart if there is none. The default
    /// for `lags` is Newey and West's `4 (rows / 100)^(2/9)`, rounded down.
    pub fn new(time: Option<&Table<'_>>, rows: usize, lags: Option<usize>) -> Result<Self> {
        // Where the formula gives a whole number, rounding may leave it just below.
        let default_lags = (4.0 * (rows as f64 / 100.0).powf(2.0 / 9.0) + 1e-9) as usize;
        let lags = lags.unwrap_or(default_lags);
        let times = time.map(Rows::to_matrix).transpose()?;
        let is_regular =
            |times: &Matrix<f64>| times.as_slice().windows(2).all(|pair| pair[1] - pair[0] == 1.0);
        if lags <= MOST_REREAD_LAGS && rows > 1 && times.iter().all(is_regular) {
            return Ok(Self { order: None, lags });
        }
        let times = times.map_or_else(|| tabulate(rows, 1, |i, _| i as f64), Ok)?;
        if let Some(row) = times.iter().position(|time| !time.is_finite()) {
            return Err(Error::NotFinite { input: "time", row, column: 0 });
        }
        require_room::<f64>(rows, 4)?;
        let mut order = Vec::from_iter(0..rows);
        order.sort_by(|&a, &b| times[a].total_cmp(&times[b]));
        if let Some((time, pair)) =
            time.zip(order.windows(2).find(|pair| times[pair[0]] == times[pair[1]]))
        {
            let [a, b] = [pair[0], pair[1]].map(|i| time.rows().row(i));
            return Err(Error::Invalid(format!(
                "rows {a} and {b} have the same time, and Newey-West errors need one series; \
                 for a panel, use cluster"
            )));
        }
        let mut places = vec![0; rows];
        (0..).zip(&order).for_each(|(place, &row)| places[row] = place);
        let times = order.into_iter().map(|row| times[row]).collect();
        Ok(Self { order: Some(TimeOrder { places: Labels::of_codes(places)?, times }), lags })
    }
}

impl Sandwich for NeweyWest {
    fn middle(&self, scores: &Scores<'_>) -> Result<Middle> {
        let triangle = match &self.order {
            None => triangle_of(&MovingSums { scores, lags: self.lags })?,
            Some(TimeOrder { places, times }) => {
                let in_order = Totals::of(scores, None, &[places])?.by_level.swap_remove(0);
                triangle_of(&WindowSums::new(in_order, times, self.lags)?)?
            }
        };
        Ok(Root::from(scores.root_of(&triangle)?).into())
    }

    fn counts(&self) -> Vec<usize> {
        vec![self.lags]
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
    fn new(mut running: Matrix<f64>, times: &[f64], lags: usize) -> Result<Self> {
        require_room::<f64>(times.len(), 8)?;
        let width = running.nrows();
        let length = lags as f64 + 1.0;
        for i in width..running.len() {
            running[i] += running[i - width];
        }
        let mut stretches = Vec::new();
        let mut entered = 0;
        let mut left = 0;
        let mut now = times[0];
        while left < times.len() {
            let entry = times.get(entered).copied().unwrap_or(f64::INFINITY);
            let next = entry.min(times[left] + length);
            if entered > left && next > now {
                let root_weight = ((next - now) / length).sqrt();
                stretches.push(Stretch { entered: entered as u32, left: left as u32, root_weight });
            }
            if next == entry {
                entered += 1;
            } else {
                left += 1;
            }
            now = next;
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
