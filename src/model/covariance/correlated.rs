//! The middle of the sandwich where errors are related. It is the Gram matrix of sums of the scores:
//! over each cluster, or over every window of `lags + 1` steps, which gives Bartlett's weights.

use std::borrow::Cow;

use crate::design::{Labels, Rows, Strided, Table, Totals};
use crate::error::{Error, Result};
use crate::factor::triangle::Triangle;
use crate::matrix::{Columns, ColumnsMut, Matrix, ViewMut, require_room, tabulate};
use crate::model::data::read_labels;
use crate::solve::geometry::range::triangle_of;

/// Each clustering doubles the work.
const MOST_CLUSTERINGS: usize = 8;

pub enum Dependence {
    Clusters(Vec<Labels>),
    /// Each row's place in time; the times, ascending; and the lags.
    Serial(Labels, Vec<f64>, usize),
}

impl Dependence {
    pub fn clusters(table: Option<&Table<'_>>) -> Result<Self> {
        let all = table.map_or(Ok(Vec::new()), read_labels)?;
        if !(1..=MOST_CLUSTERINGS).contains(&all.len()) {
            return Err(Error::Invalid(format!(
                "clustered errors need cluster, with at most {MOST_CLUSTERINGS} columns"
            )));
        }
        if all.iter().any(|labels| labels.count() < 2) {
            return Err(Error::Invalid(
                "the observations are all in one cluster, and clustered errors need at least two"
                    .into(),
            ));
        }
        Ok(Self::Clusters(all))
    }

    /// With no `time`, the rows are a step apart.
    pub fn serial(time: Option<&Table<'_>>, rows: usize, lags: Option<usize>) -> Result<Self> {
        let times = time.map_or_else(|| tabulate(rows, 1, |i, _| i as f64), Rows::to_matrix)?;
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
        // The power is a hair low where it should be whole.
        let usual = (4.0 * (rows as f64 / 100.0).powf(2.0 / 9.0) + 1e-9) as usize;
        let sorted = order.into_iter().map(|row| times[row]).collect();
        Ok(Self::Serial(Labels::of_codes(places)?, sorted, lags.unwrap_or(usual)))
    }

    /// The number of clusters in each clustering, or the lags.
    pub fn counts(&self) -> Vec<usize> {
        match self {
            Self::Clusters(all) => all.iter().map(Labels::count).collect(),
            Self::Serial(_, _, lags) => vec![*lags],
        }
    }

    /// The triangles whose Gram matrices are added to make the middle, and those that are taken off.
    pub fn middle(&self, scores: &dyn Rows<f64>) -> Result<[Triangle<f64>; 2]> {
        let mut both =
            [Triangle::empty(scores.shape().1, 0)?, Triangle::empty(scores.shape().1, 0)?];
        let totals = |labels: &Labels| {
            Result::Ok(Totals::of(scores, None, &[labels])?.by_level.swap_remove(0))
        };
        match self {
            Self::Serial(places, times, lags) => {
                both[0] = triangle_of(&Windows::new(totals(places)?, times, *lags)?)?;
            }
            Self::Clusters(all) => {
                // A clustering within another would be added and taken off again.
                let is_within = |i: usize, j: usize| {
                    (all[j].count(), j) < (all[i].count(), i) && all[i].is_nested_in(&all[j])
                };
                let outer = (0..all.len()).filter(|&i| !(0..all.len()).any(|j| is_within(i, j)));
                let all = Vec::from_iter(outer.map(|i| &all[i]));
                for subset in 1..1_u32 << all.len() {
                    let mut chosen =
                        (0..all.len()).filter(|i| subset >> i & 1 == 1).map(|i| all[i]);
                    let first = Cow::Borrowed(chosen.next().expect("the subset is not empty"));
                    let labels = chosen.try_fold(first, |a, b| a.crossed(b).map(Cow::Owned))?;
                    let own = match labels.count() < labels.of.len() {
                        true => triangle_of(&Strided::from(totals(&labels)?.all()).transposed()),
                        false => triangle_of(scores),
                    };
                    let sum = &mut both[1 - subset.count_ones() as usize % 2];
                    *sum = own?.merge(sum.copy()?)?;
                }
            }
        }
        Ok(both)
    }
}

/// The sums over a moving window, with a row for each stretch of steps in which none enters or leaves.
struct Windows {
    /// A column for each time: the sum of the scores up to it.
    running: Matrix<f64>,
    /// How many rows have entered and have left, and the root of the stretch's length over the window's.
    stretches: Vec<(u32, u32, f64)>,
}

impl Windows {
    fn new(mut running: Matrix<f64>, times: &[f64], lags: usize) -> Result<Self> {
        require_room::<f64>(times.len(), 8)?;
        let (width, length) = (running.nrows(), lags as f64 + 1.0);
        (width..running.len()).for_each(|i| running[i] += running[i - width]);
        let (mut stretches, mut entered, mut left, mut now) = (Vec::new(), 0, 0, times[0]);
        while left < times.len() {
            let entry = times.get(entered).copied().unwrap_or(f64::INFINITY);
            let next = entry.min(times[left] + length);
            if entered > left && next > now {
                stretches.push((entered as u32, left as u32, ((next - now) / length).sqrt()));
            }
            *(if next == entry { &mut entered } else { &mut left }) += 1;
            now = next;
        }
        Ok(Self { running, stretches })
    }
}

impl Rows<f64> for Windows {
    fn shape(&self) -> (usize, usize) {
        (self.stretches.len(), self.running.nrows())
    }

    fn fill(&self, start: usize, mut out: ViewMut<'_, f64>) -> Result<()> {
        let up_to = |count: u32, j| {
            count.checked_sub(1).map_or(0.0, |last| self.running[(j, last as usize)])
        };
        for j in 0..out.ncols() {
            for (out, &(entered, left, root)) in
                out.col_mut(j).iter_mut().zip(&self.stretches[start..])
            {
                *out = root * (up_to(entered, j) - up_to(left, j));
            }
        }
        Ok(())
    }
}
