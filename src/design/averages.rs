//! The means of a design's rows, or of their derivatives, over sets of rows.
//!
//! Each term is summed in its [compact form](super::terms::Coding), so a pass costs the same for any
//! number of levels. A row with a missing input is left out.

use super::terms::Motion;
use super::{Design, Rows, Term, fold_rows};
use crate::double::Double;
use crate::error::Result;
use crate::kernel::scaled_sum;
use crate::matrix::{Columns, ColumnsMut, Matrix, View, check_room, copy_of, zeros};

/// The rates at which some inputs change with a variable.
pub struct Rates<'a> {
    pub inputs: &'a [usize],
    /// A column for each of `inputs`.
    pub values: &'a dyn Rows<f64>,
    /// The [first step](crate::derivative::first_step) in the variable, for a term that has no
    /// formula for its derivative.
    pub step: f64,
}

/// What is averaged.
pub enum Averaged<'a> {
    /// The rows as they are.
    Rows,
    /// The derivatives of the rows with respect to a variable.
    Derivatives(Rates<'a>),
    /// The rows with an `input` of levels set to each of its `levels` in turn.
    AtEachLevel { input: usize, levels: usize },
}

/// A division of the rows into sets.
pub struct Partition<'a> {
    /// One column with the number of each row's set, or NaN if it is in none.
    pub numbers: &'a dyn Rows<f64>,
    pub count: usize,
}

/// The result of [`average`].
pub struct Averages {
    /// A column for each set, or for each level within each set. An empty set has NaN.
    pub means: Matrix<f64>,
    /// The number of rows in each set.
    pub counts: Vec<usize>,
}

/// The sums of the compact rows so far.
#[derive(Clone)]
struct CompactSums {
    /// For one set after another, the sum at each place of each term. The low parts are not normalised.
    sums: Vec<Double>,
    counts: Vec<usize>,
}

/// Adds `value` to `sum` by compensated summation, which gathers the rounding errors in the low part.
fn accumulate(sum: &mut Double, value: f64) {
    let next = Double::sum_of(sum.hi, value);
    *sum = Double { hi: next.hi, lo: sum.lo + next.lo };
}

/// One pass over the rows.
struct AveragingPass<'a> {
    design: Design<'a>,
    averaged: &'a Averaged<'a>,
    partition: Option<&'a Partition<'a>>,
    /// The number of sums that each set needs, which is one for each place of each term.
    places: usize,
}

/// Averages over each set of a `partition` of the design's rows, or over all of them.
pub fn average(
    design: Design<'_>,
    averaged: &Averaged<'_>,
    partition: Option<&Partition<'_>>,
) -> Result<Averages> {
    let sets = partition.map_or(1, |partition| partition.count);
    let places = design.layout.terms().map(|(term, _)| term.kind.places()).sum();
    check_room::<f64>(4 * places, sets)?;
    let pass = AveragingPass { design, averaged, partition, places };
    let empty = CompactSums { sums: vec![Double::ZERO; places * sets], counts: vec![0; sets] };
    let merge = |mut a: CompactSums, b: CompactSums| {
        a.sums.iter_mut().zip(b.sums).for_each(|(a, b)| *a = *a + b);
        a.counts.iter_mut().zip(b.counts).for_each(|(a, b)| *a += b);
        a
    };
    let totals = fold_rows(design.x, empty, |sums, start, x| pass.add(sums, start, x), merge)?;
    Ok(Averages { means: pass.means(&totals)?, counts: totals.counts })
}

impl AveragingPass<'_> {
    /// The set of each row of the tile `x`, which begins at row `start`. A row in no set, or with a
    /// missing input, has `None`.
    fn sets_of(&self, start: usize, x: View<'_, f64>) -> Result<Vec<Option<u32>>> {
        let mut sets = vec![Some(0); x.nrows()];
        if let Some(Partition { numbers, count }) = self.partition {
            let mut given = zeros(x.nrows(), 1)?;
            numbers.fill(start, given.all_mut())?;
            for (set, number) in sets.iter_mut().zip(given.as_slice()) {
                *set =
                    if (0.0..*count as f64).contains(number) { Some(*number as u32) } else { None };
            }
        }
        for j in (0..x.ncols()).filter(|&j| scaled_sum(x.col(j), 1.0).is_nan()) {
            (0..x.nrows()).filter(|&i| x[(i, j)].is_nan()).for_each(|i| sets[i] = None);
        }
        Ok(sets)
    }

    /// Adds the tile `x`, which begins at row `start`.
    fn add(&self, totals: &mut CompactSums, start: usize, x: View<'_, f64>) -> Result<()> {
        let rows = x.nrows();
        let sets = self.sets_of(start, x)?;
        let is_one_set = self.partition.is_none() && !sets.contains(&None);
        if is_one_set {
            totals.counts[0] += rows;
        } else {
            sets.iter().flatten().for_each(|&set| totals.counts[set as usize] += 1);
        }

        let mut at_first_level;
        let mut x = x;
        let mut all_rates = zeros(0, 0)?;
        match self.averaged {
            Averaged::Rows => {}
            Averaged::Derivatives(Rates { inputs, values, .. }) => {
                let mut given = zeros(rows, inputs.len())?;
                values.fill(start, given.all_mut())?;
                all_rates = zeros(rows, x.ncols())?;
                for (place, &j) in inputs.iter().enumerate() {
                    all_rates.col_mut(j).copy_from_slice(given.col(place));
                }
            }
            Averaged::AtEachLevel { input, .. } => {
                at_first_level = copy_of(x)?;
                at_first_level.col_mut(*input).fill(0.0);
                x = at_first_level.all();
            }
        }

        let mut cells = vec![0.0; rows];
        let mut end = 0;
        for (term, _) in self.design.layout.terms() {
            let first = end;
            end += term.kind.places();
            let Some(values) = self.values_of(term, x, all_rates.all(), &mut cells)? else {
                continue;
            };
            let width = values.ncols();
            for slot in 0..width {
                let sums = &mut totals.sums[first + slot..];
                if is_one_set && term.kind.coding().is_none() {
                    accumulate(&mut sums[0], scaled_sum(values.col(slot), 1.0));
                    continue;
                }
                for ((set, &cell), &value) in sets.iter().zip(&cells).zip(values.col(slot)) {
                    if let Some(set) = set {
                        let place = *set as usize * self.places + cell as u32 as usize * width;
                        accumulate(&mut sums[place], value);
                    }
                }
            }
        }
        Ok(())
    }

    /// The compact values of a term that are to be summed, or `None` if they are all zero. Their
    /// cells are written to `cells`. If derivatives are averaged, `rates` has the rate of every input.
    fn values_of(
        &self,
        term: &Term,
        x: View<'_, f64>,
        rates: View<'_, f64>,
        cells: &mut [f64],
    ) -> Result<Option<Matrix<f64>>> {
        let mut values = zeros(x.nrows(), term.kind.width())?;
        let domains = term.domains(self.design.domains);
        if let Averaged::Derivatives(Rates { inputs, step, .. }) = self.averaged {
            if !inputs.iter().any(|j| term.inputs.contains(j)) {
                return Ok(None);
            }
            cells.fill(0.0);
            term.on_motion(Motion { x, rates, step: *step }, |motion| {
                term.kind.differentiate(motion, &domains, cells, values.all_mut())
            })?;
        } else {
            term.on_inputs(x, |x| term.kind.locate(x, &domains, cells, values.all_mut(), None))?;
        }
        Ok(Some(values))
    }

    /// Turns the sums of compact rows into means of the design's columns.
    fn means(&self, totals: &CompactSums) -> Result<Matrix<f64>> {
        let layout = self.design.layout;
        let (input, levels) = match *self.averaged {
            Averaged::AtEachLevel { input, levels } => (Some(input), levels),
            _ => (None, 1),
        };
        let mut means = zeros(layout.columns(), levels * totals.counts.len())?;
        for column in 0..means.ncols() {
            let set = column / levels;
            let level = column % levels;
            let count = Double::from(totals.counts[set] as f64);
            let mut sums = vec![Double::ZERO; layout.columns()];
            if !matches!(self.averaged, Averaged::Derivatives(_)) {
                sums[..layout.intercepts].fill(count);
            }
            let mut rest = &totals.sums[set * self.places..];
            for (term, span) in layout.terms() {
                let of_term;
                (of_term, rest) = rest.split_at(term.kind.places());
                let Some(coding) = term.kind.coding() else {
                    sums[span.clone()].copy_from_slice(of_term);
                    continue;
                };
                // The rows were summed at the first level. At another, they lie in later cells.
                let later_cells = input.map_or(0, |input| level * term.cells_per_level(input));
                for (place, sum) in of_term.iter().enumerate().filter(|(_, sum)| sum.hi != 0.0) {
                    for &(j, weight) in coding.of_place(place + later_cells * coding.width) {
                        sums[span.start + j] = sums[span.start + j] + sum.times(weight);
                    }
                }
            }
            for (mean, sum) in means.col_mut(column).iter_mut().zip(sums) {
                *mean = (Double::sum_of(sum.hi, sum.lo) / count).hi;
            }
        }
        Ok(means)
    }
}
