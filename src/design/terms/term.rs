//! What a model asks of each of its terms.

use std::borrow::Cow;

use super::Coding;
use crate::design::{Domain, Rows, Table};
use crate::double::Double;
use crate::error::{Error, Result};
use crate::matrix::{Columns, ColumnsMut, View, ViewMut, tabulate, zeros};

/// Columns of the design, made from some columns of `x`.
pub struct Term {
    pub inputs: Vec<usize>,
    pub kind: Box<dyn Kind>,
}

impl Term {
    /// Whether the term's inputs are all `count` columns of `x`, in their order.
    #[inline]
    pub fn takes_all(&self, count: usize) -> bool {
        self.inputs.iter().copied().eq(0..count)
    }

    /// Selects the domains of this term's inputs from `domains`, which has one for each column of
    /// `x` or is empty.
    pub fn domains<'a>(&self, domains: &'a [Domain]) -> Cow<'a, [Domain]> {
        if self.takes_all(domains.len()) || domains.is_empty() {
            return domains.into();
        }
        self.inputs.iter().map(|&j| domains[j]).collect()
    }

    /// Calls `work` with this term's columns of `x`.
    pub fn on_inputs<R>(
        &self,
        x: View<'_, f64>,
        work: impl FnOnce(View<'_, f64>) -> Result<R>,
    ) -> Result<R> {
        let first = self.inputs.first().copied().unwrap_or(0);
        let count = self.inputs.len();
        if self.inputs.is_sorted_by(|a, b| a + 1 == *b) {
            return work(x.columns(first, count));
        }
        work(tabulate(x.nrows(), count, |i, j| x[(i, self.inputs[j])])?.all())
    }

    /// Calls `work` with this term's columns of a `motion`.
    pub fn on_motion<R>(
        &self,
        motion: Motion<'_>,
        work: impl FnOnce(Motion<'_>) -> Result<R>,
    ) -> Result<R> {
        self.on_inputs(motion.x, |x| {
            self.on_inputs(motion.rates, |rates| work(Motion { x, rates, step: motion.step }))
        })
    }

    /// The number of cells by which a row moves when the level in column `input` of `x` rises by one.
    pub fn cells_per_level(&self, input: usize) -> usize {
        let places = (0..self.inputs.len()).filter(|&place| self.inputs[place] == input);
        places.map(|place| self.kind.cells_per_level(place)).sum()
    }
}

/// Rows of inputs that depend on one variable, with what is needed to differentiate a term with
/// respect to that variable by the chain rule.
#[derive(Clone, Copy)]
pub struct Motion<'a> {
    pub x: View<'a, f64>,
    /// The derivative of each entry of `x` with respect to the variable.
    pub rates: View<'a, f64>,
    /// The [first step](crate::derivative::first_step) of a numerical derivative.
    pub step: f64,
}

/// A reference to a column, in a linear combination that a term gives.
#[derive(Clone, Copy, Debug)]
pub enum ColumnRef {
    /// A column of ones.
    Constant,
    /// A column of the term itself, by its position in the term.
    OfTerm(usize),
    /// Any column of the design, by position.
    OfDesign(usize),
}

/// A linear combination of columns, as pairs of a column and its weight.
pub type Combination = Vec<(ColumnRef, Double)>;

/// A kind of term: the rule that makes columns from inputs. Every method sees only the term's
/// inputs, and `domains` has one domain for each input or is empty.
pub trait Kind: Send + Sync {
    fn columns(&self) -> usize;

    /// Overwrites `hi` with the term's columns for the rows `x`. A kind that can compute them more
    /// precisely than `f64` also writes the low parts to `lo`, if that is given; it arrives as
    /// zeros.
    fn fill(
        &self,
        x: View<'_, f64>,
        domains: &[Domain],
        hi: ViewMut<'_, f64>,
        lo: Option<ViewMut<'_, f64>>,
    ) -> Result<()>;

    /// Whether [`Kind::fill`] can give low parts that are not zero even when there are no domains.
    fn is_rounded(&self) -> bool {
        false
    }

    /// The sparse matrix that maps a row's few values to the term's columns, if the term's rows are
    /// sparse.
    fn coding(&self) -> Option<&Coding> {
        None
    }

    /// The number of values that [`Kind::locate`] writes for each row.
    fn width(&self) -> usize {
        self.coding().map_or(self.columns(), |coding| coding.width)
    }

    /// The number of cells that a row may lie in. A dense term has one.
    fn cells(&self) -> usize {
        self.coding().map_or(1, |coding| coding.cells)
    }

    /// The number of places, which is one for each value in each cell.
    fn places(&self) -> usize {
        self.cells() * self.width()
    }

    /// Writes the compact form of the rows `x`: each row's cell to `cells`, and its values in that
    /// cell to `hi` and `lo`, as for [`Kind::fill`]. A dense term has one cell, whose values are
    /// its columns.
    fn locate(
        &self,
        x: View<'_, f64>,
        domains: &[Domain],
        cells: &mut [f64],
        hi: ViewMut<'_, f64>,
        lo: Option<ViewMut<'_, f64>>,
    ) -> Result<()> {
        cells.fill(0.0);
        self.fill(x, domains, hi, lo)
    }

    /// Writes to `out` the derivatives of the values that [`Kind::locate`] gives, along a `motion`.
    /// A sparse term also writes each row's cell to `cells`. `cells` and `out` arrive as zeros.
    fn differentiate(
        &self,
        _motion: Motion<'_>,
        _domains: &[Domain],
        _cells: &mut [f64],
        _out: ViewMut<'_, f64>,
    ) -> Result<()> {
        Err(Error::Invalid("a term of this model has no derivative".into()))
    }

    /// The number of cells by which a row moves when the level in one input rises by one. It is zero
    /// for an input of numbers.
    fn cells_per_level(&self, _input: usize) -> usize {
        0
    }

    /// The term's roughness penalties, whose smoothing parameters the fit must choose. Each is
    /// diagonal: a list of factors `d` for the penalty `Σ d[j] coefficient[j]²`.
    fn roughness(&self) -> Vec<Vec<f64>> {
        Vec::new()
    }

    /// The degree of the columns as polynomials in one input, or 0 if they are not polynomials in
    /// it. Polynomials are well conditioned about a centre at degree 1, and on an interval at
    /// higher degrees, and the model chooses the domains to match.
    fn degree(&self, _input: usize) -> usize {
        0
    }

    /// Whether a change of domains brings in columns of other terms, and not just a constant.
    fn has_lower_terms(&self) -> bool {
        false
    }

    /// Expresses each column on the domains `to` as a combination of columns on the domains `from`,
    /// or returns `None` if the columns do not depend on domains. Summaries of different rows are
    /// merged through this change of basis.
    fn change(&self, _from: &[Domain], _to: &[Domain]) -> Option<Vec<Combination>> {
        None
    }

    /// The uncertainty of each column that comes from the rounding of the inputs, beyond the noise
    /// of any `f64`.
    fn noise(&self, _domains: &[Domain], _sample: &InputSample<'_>) -> Result<Vec<Noise>> {
        Ok(vec![Noise::default(); self.columns()])
    }

    /// The errors from the rounding of the inputs that are proportional to other columns, and so
    /// are not covered by [`Kind::noise`]. Each is the index of a column of the term, with its
    /// error as a combination of the design's columns.
    fn perturbations(
        &self,
        _domains: &[Domain],
        _sample: &InputSample<'_>,
    ) -> Result<Vec<(usize, Combination)>> {
        Ok(Vec::new())
    }

    /// The number of leading columns that hold the user's numbers as given, and so may be [rounding
    /// residues](crate::design::tiny).
    fn given(&self) -> usize {
        0
    }

    /// The input of which a [given](Kind::given) column is a copy, if there is one.
    fn input_of(&self, _given: usize) -> Option<usize> {
        None
    }

    /// Whether the column has the input as a factor, and so is zero wherever that input is zero.
    fn is_multiple_of(&self, _column: usize, _input: usize) -> bool {
        false
    }

    /// Whether the columns are just the inputs.
    fn is_linear(&self) -> bool {
        false
    }

    /// Whether NaN or inf in any input is certain to make some column NaN or inf, provided that the
    /// term has any columns.
    fn shows_missing(&self) -> bool {
        self.is_linear()
    }

    /// Whether the size of a row's entries says how exact they are, so that rows may be sorted by
    /// size. That fails after a projection, which may leave nothing of a row but noise.
    fn has_meaningful_row_sizes(&self) -> bool {
        true
    }

    /// Whether the term runs the caller's code, which must happen on the caller's thread.
    fn is_callback(&self) -> bool {
        false
    }
}

/// What is known of the inputs from which some columns are made, for judging their noise.
pub struct InputSample<'a> {
    /// The [precision](crate::design::Dtype::precision) of each input.
    pub precisions: Vec<f64>,
    /// The rows of the inputs, if they are at hand. A term is never given a table with no rows.
    pub rows: Option<Table<'a>>,
}

impl InputSample<'_> {
    /// Restricts the sample to the inputs of `term`.
    pub fn of(&self, term: &Term) -> Self {
        let rows = self.rows.as_ref().filter(|rows| rows.shape().0 > 0);
        Self {
            precisions: term.inputs.iter().map(|&j| self.precisions[j]).collect(),
            rows: rows.map(|rows| rows.with_columns(&term.inputs)),
        }
    }
}

/// The uncertainty of a column: each entry may be wrong by `relative` times its magnitude, and by
/// `absolute`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Noise {
    pub relative: f64,
    pub absolute: f64,
}

/// Implements [`Kind::fill`] for a `kind` that has this `coding`, by expanding its compact rows
/// into dense columns.
pub(super) fn expand(
    coding: &Coding,
    kind: &dyn Kind,
    x: View<'_, f64>,
    domains: &[Domain],
    mut hi: ViewMut<'_, f64>,
    mut lo: Option<ViewMut<'_, f64>>,
) -> Result<()> {
    let mut cells = vec![0.0; x.nrows()];
    let mut values = zeros(x.nrows(), coding.width)?;
    let mut low_parts = values.clone();
    let wanted_low_parts = if lo.is_some() { Some(low_parts.all_mut()) } else { None };
    kind.locate(x, domains, &mut cells, values.all_mut(), wanted_low_parts)?;
    (0..coding.columns).for_each(|j| hi.col_mut(j).fill(0.0));
    for slot in 0..coding.width {
        for (i, (&value, &cell)) in values.col(slot).iter().zip(&cells).enumerate() {
            if !value.is_finite() {
                hi.fill_row(i, f64::NAN);
            }
            for &(j, weight) in coding.of(cell as usize, slot) {
                let Some(lo) = &mut lo else {
                    hi[(i, j)] += value * weight;
                    continue;
                };
                let term = Double { hi: value, lo: low_parts[(i, slot)] }.times(weight);
                Double { hi: hi[(i, j)], lo: lo[(i, j)] } =
                    Double { hi: hi[(i, j)], lo: lo[(i, j)] } + term;
            }
        }
    }
    Ok(())
}
