//! The order of rows by unit and time, from which lags and serial covariances are made.

use crate::design::{Labels, RowsByLevel};
use crate::error::{Error, Result};
use crate::matrix::{require_room, zeroed};

/// Times are their own codes, with no sorting, if the last is below this many times the rows.
const MOST_STEPS_PER_ROW: usize = 4;

/// The distinct times of some rows.
pub struct Periods {
    /// The period of each row. They are numbered in the order of time.
    pub labels: Labels,
    /// The time of each period.
    pub times: Vec<f64>,
}

impl Periods {
    /// Numbers the `times`, which are whole numbers of steps.
    pub fn of(times: &[f64]) -> Result<Self> {
        if let Some(row) = times.iter().position(|time| !time.is_finite()) {
            return Err(Error::NotFinite { input: "time", row, column: 0 });
        }
        let mut codes = zeroed::<u32>(times.len(), 1)?;
        let dense = 0.0..(MOST_STEPS_PER_ROW * times.len()).min(u32::MAX as usize) as f64;
        if times.iter().all(|time| dense.contains(time)) {
            codes.iter_mut().zip(times).for_each(|(code, &time)| *code = time as u32);
            let labels = Labels::of_codes(codes)?;
            let times = labels.codes.iter().map(|&code| f64::from(code)).collect();
            return Ok(Self { labels, times });
        }
        require_room::<f64>(times.len(), 2)?;
        let mut distinct = times.to_vec();
        distinct.sort_unstable_by(f64::total_cmp);
        distinct.dedup();
        for (code, time) in codes.iter_mut().zip(times) {
            *code = distinct.partition_point(|other| other < time) as u32;
        }
        Ok(Self { labels: Labels::of_codes(codes)?, times: distinct })
    }
}

/// Some rows, sorted by unit and then by time.
pub struct SortedPanel {
    /// The rows of each unit.
    pub series: RowsByLevel,
    /// The time of each row, in the order of `series`.
    pub times: Vec<f64>,
}

impl SortedPanel {
    /// Sorts the rows. With no `units`, they are all one series.
    pub fn new(units: Option<&Labels>, periods: &Periods) -> Result<Self> {
        let rows = periods.labels.members()?.rows;
        let series = match units {
            Some(units) => units.members_in_order(&rows)?,
            None => RowsByLevel { starts: vec![0, rows.len() as u32], rows },
        };
        let mut times = zeroed(series.rows.len(), 1)?;
        for (time, &row) in times.iter_mut().zip(&series.rows) {
            *time = periods.times[periods.labels.of[row as usize] as usize];
        }
        Ok(Self { series, times })
    }

    /// The places that each unit's rows have in the sorted order.
    pub fn spans(&self) -> impl Iterator<Item = std::ops::Range<usize>> {
        self.series.starts.windows(2).map(|ends| ends[0] as usize..ends[1] as usize)
    }

    /// Returns two rows that have the same unit and the same time, if there are such.
    pub fn repeated(&self) -> Option<[usize; 2]> {
        let mut places = self.spans().flat_map(|span| span.start + 1..span.end);
        let second = places.find(|&place| self.times[place - 1] == self.times[place])?;
        Some([second - 1, second].map(|place| self.series.rows[place] as usize))
    }

    /// Returns, for each row, the row of the same unit that is `steps` earlier, or -1 if there is none.
    pub fn earlier(&self, steps: f64) -> Result<Vec<i64>> {
        let rows = &self.series.rows;
        let mut sources = zeroed::<i64>(rows.len(), 1)?;
        for span in self.spans() {
            let mut source = span.start;
            for place in span.clone() {
                let wanted = self.times[place] - steps;
                while source + 1 < span.end && self.times[source] < wanted {
                    source += 1;
                }
                let is_found = self.times[source] == wanted;
                sources[rows[place] as usize] = if is_found { rows[source].into() } else { -1 };
            }
        }
        Ok(sources)
    }
}
