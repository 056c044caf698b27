//! What a model asks of each of its terms.

use std::borrow::Cow;

use super::Coding;
use crate::design::{Domain, Rows, Table};
use crate::double::Double;
use crate::error::Result;
use crate::matrix::{Columns, View, ViewMut, tabulate};

/// Columns of the design, made from some columns of `x`.
pub struct Term {
    pub inputs: Vec<usize>,
    pub kind: Box<dyn Kind>,
}

impl Term {
    /// Whether its inputs are the `count` columns of `x`, in their order.
    #[inline]
    pub fn takes_all(&self, count: usize) -> bool {
        self.inputs.iter().copied().eq(0..count)
    }
    /// This term's part of `domains`, which has one for each column of `x` or is empty.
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
        let (first, count) = (self.inputs.first().copied().unwrap_or(0), self.inputs.len());
        if self.inputs.is_sorted_by(|a, b| a + 1 == *b) {
            return work(x.columns(first, count));
        }
        work(tabulate(x.nrows(), count, |i, j| x[(i, self.inputs[j])])?.all())
    }
}

/// A column that a term's column can be expressed in.
#[derive(Clone, Copy, Debug)]
pub enum Source {
    /// A column of ones.
    Constant,
    /// One of the term's own columns, by position.
    Own(usize),
    /// Any column of the design, by position.
    Design(usize),
}

/// A column as a sum of others, each with its weight.
pub type Combination = Vec<(Source, Double)>;

/// Every method sees only the term's own inputs, and `domains` has one for each or is empty.
pub trait Kind: Send + Sync {
    fn columns(&self) -> usize;

    /// Overwrites `hi` from the rows `x`. A kind that can do better than `f64` also writes what
    /// rounding lost to `lo`, if there is one; it arrives as zeros.
    fn fill(
        &self,
        x: View<'_, f64>,
        domains: &[Domain],
        hi: ViewMut<'_, f64>,
        lo: Option<ViewMut<'_, f64>>,
    ) -> Result<()>;

    /// Whether that can happen with no domains.
    fn is_rounded(&self) -> bool {
        false
    }

    /// What takes a row's few values to the columns, if the rows are sparse.
    fn coding(&self) -> Option<&Coding> {
        None
    }

    /// The number of values that a row has.
    fn width(&self) -> usize {
        self.coding().map_or(self.columns(), |coding| coding.width)
    }

    /// As [`Kind::fill`], but writes each row's cell and its values there.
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

    /// Penalties whose weights the fit must choose. Each has a factor for every squared coefficient.
    fn roughness(&self) -> Vec<Vec<f64>> {
        Vec::new()
    }

    /// The degree in one input, if the columns are polynomials of it. Those are well conditioned about a
    /// centre at degree 1, and on an interval beyond that, and the model chooses domains to match.
    fn degree(&self, _input: usize) -> usize {
        0
    }

    /// Whether a change of domains brings in other columns than a constant.
    fn has_lower_terms(&self) -> bool {
        false
    }

    /// Each column on the domains `to`, in terms of those on `from`, unless domains do not matter.
    /// Summaries of different rows merge through this.
    fn change(&self, _from: &[Domain], _to: &[Domain]) -> Option<Vec<Combination>> {
        None
    }

    /// What the rounding of the inputs does to each column, beyond the noise of any `f64`.
    fn noise(&self, _domains: &[Domain], _sample: &Sample<'_>) -> Result<Vec<Noise>> {
        Ok(vec![Noise::default(); self.columns()])
    }

    /// What the rounding of the inputs adds to that, in proportion to other columns: pairs of a
    /// column and a perturbation of it, as a sum of the design's columns.
    fn perturbations(
        &self,
        _domains: &[Domain],
        _sample: &Sample<'_>,
    ) -> Result<Vec<(usize, Combination)>> {
        Ok(Vec::new())
    }

    /// The number of leading columns that hold the user's own numbers, which may be rounding residues.
    fn given(&self) -> usize {
        0
    }

    /// The input that one of those columns is, if it is one.
    fn input_of(&self, _given: usize) -> Option<usize> {
        None
    }

    /// Whether a column is zero wherever an input is.
    fn is_multiple_of(&self, _column: usize, _input: usize) -> bool {
        false
    }

    /// Whether the columns are just the inputs.
    fn is_linear(&self) -> bool {
        false
    }

    /// Whether NaN or inf in any input surely shows in the columns, if there are any.
    fn shows_missing(&self) -> bool {
        self.is_linear()
    }

    /// Whether the sizes of its rows say how exact they are. What a projection leaves of a row may be all noise.
    fn has_given_rows(&self) -> bool {
        true
    }

    /// Whether it runs the caller's code, which needs the caller's thread.
    fn is_callback(&self) -> bool {
        false
    }
}

/// What is known of the inputs behind some columns.
pub struct Sample<'a> {
    /// The [precision](crate::design::Dtype::precision) of each.
    pub precisions: Vec<f64>,
    /// At least one row, if the rows are at hand.
    pub rows: Option<Table<'a>>,
}

impl Sample<'_> {
    /// The part that belongs to a term.
    pub fn of(&self, term: &Term) -> Self {
        let rows = self.rows.as_ref().filter(|rows| rows.shape().0 > 0);
        Self {
            precisions: term.inputs.iter().map(|&j| self.precisions[j]).collect(),
            rows: rows.map(|rows| rows.with_columns(&term.inputs)),
        }
    }
}

/// Each entry of a column is uncertain by `relative` times itself, and by `absolute`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Noise {
    pub relative: f64,
    pub absolute: f64,
}
