//! A model's design matrix: an intercept, then the columns of each term, made from the inputs.

use std::ops::Range;

use crate::design::change::{Change, collect_like_terms};
use crate::design::terms::{Coding, ColumnRef, Combination, InputSample, Linear};
use crate::design::{Domain, Noise, Rows, Table, Term};
use crate::double::Double;
use crate::error::Result;
use crate::kernel::Tile;
use crate::matrix::{ColumnsMut, ViewMut, split_columns};
use crate::parallel;

/// Which columns a design matrix has.
pub struct Layout {
    /// The number of columns of `x`.
    pub inputs: usize,
    /// The number of columns before the terms' columns: 1 for an intercept, else 0. No penalty
    /// applies to them, and they do not count in the norm of a minimum-norm solution.
    pub intercepts: usize,
    /// Each term, with the range of its columns in the design.
    terms: Vec<(Term, Range<usize>)>,
    /// For each input, the highest degree of a term that is polynomial in it.
    pub degrees: Vec<usize>,
    /// The highest degree in any input.
    pub degree: usize,
    /// Whether a change of domains does more than subtract a constant from each column.
    pub is_polynomial: bool,
    /// The linear combination of the design's columns that equals a column of ones, or empty if
    /// there is none. A design without one cannot be centred, and so takes no domains.
    constant: Vec<(usize, f64)>,
    is_linear: bool,
}

impl Layout {
    /// Lays out an optional intercept and then `terms`, for an `x` with `inputs` columns. Every
    /// input of a term must be one of those columns.
    pub fn new(inputs: usize, intercept: bool, terms: Vec<Term>) -> Self {
        let intercepts = usize::from(intercept);
        let mut degrees = vec![0; inputs];
        let mut end = intercepts;
        let with_span = |term: Term| {
            for (place, &j) in term.inputs.iter().enumerate() {
                degrees[j] = degrees[j].max(term.kind.degree(place));
            }
            let start = end;
            end += term.kind.columns();
            (term, start..end)
        };
        let is_linear =
            matches!(&terms[..], [only] if only.kind.is_linear() && only.takes_all(inputs));
        let terms: Vec<_> = terms.into_iter().map(with_span).collect();
        let degree = degrees.iter().copied().max().unwrap_or(0);
        let is_polynomial = degree > 1 || terms.iter().any(|(term, _)| term.kind.has_lower_terms());
        let constant = vec![(0, 1.0); intercepts];
        Self { inputs, intercepts, terms, degrees, degree, is_polynomial, constant, is_linear }
    }

    /// Records that the linear combination `constant` of the design's columns is a column of ones.
    pub fn with_constant(self, constant: Vec<(usize, f64)>) -> Self {
        Self { constant, ..self }
    }

    /// Whether the polynomial columns may be on domains other than the default, which is plain
    /// powers.
    pub fn takes_domains(&self) -> bool {
        !self.constant.is_empty()
    }

    pub fn columns(&self) -> usize {
        self.terms.last().map_or(self.intercepts, |(_, span)| span.end)
    }

    /// Each term, with the range of its columns in the design.
    pub fn terms(&self) -> impl Iterator<Item = &(Term, Range<usize>)> {
        self.terms.iter()
    }

    /// Whether the columns after the intercept are just the inputs.
    pub fn is_linear(&self) -> bool {
        self.is_linear
    }

    /// Whether the summaries and coefficients of `other` have the same shapes as those of this
    /// layout.
    pub fn is_like(&self, other: &Self) -> bool {
        (self.intercepts, self.columns(), &self.degrees)
            == (other.intercepts, other.columns(), &other.degrees)
    }

    /// Whether NaN or inf in any input is certain to make some column of the design NaN or inf.
    pub fn shows_missing(&self) -> bool {
        if self.is_linear {
            return true;
        }
        let mut shown = vec![false; self.inputs];
        for (term, span) in self.terms.iter().filter(|(term, _)| term.kind.shows_missing()) {
            term.inputs.iter().for_each(|&j| shown[j] |= !span.is_empty());
        }
        shown.into_iter().all(|shown| shown) && !self.is_polynomial && !self.has_callback()
    }

    /// The coding of each term whose rows are sparse, with the term's first column.
    pub fn codings(&self) -> impl Iterator<Item = (&Coding, usize)> {
        self.terms.iter().filter_map(|(term, span)| Some((term.kind.coding()?, span.start)))
    }

    /// The columns of the intercept and of every term whose rows are not sparse.
    pub fn dense_columns(&self) -> impl Iterator<Item = usize> {
        let dense = self.terms.iter().filter(|(term, _)| term.kind.coding().is_none());
        (0..self.intercepts).chain(dense.flat_map(|(_, span)| span.clone()))
    }

    /// Each [penalty](crate::design::terms::Kind::roughness) of a smooth term, with that term's columns.
    pub fn roughness(&self) -> impl Iterator<Item = (Vec<f64>, Range<usize>)> {
        self.terms.iter().flat_map(|(term, span)| {
            term.kind.roughness().into_iter().map(|penalty| (penalty, span.clone()))
        })
    }

    /// Whether any term has a roughness penalty.
    pub fn is_smooth(&self) -> bool {
        self.roughness().next().is_some()
    }

    /// Whether the size of a row is judged by its entries as well as its weight, when rows are
    /// sorted by size. It is, if the sizes of rows are
    /// [meaningful](crate::design::terms::Kind::has_meaningful_row_sizes) in every term.
    pub fn grades_entries(&self) -> bool {
        self.terms.iter().all(|(term, _)| term.kind.has_meaningful_row_sizes())
    }

    fn has_callback(&self) -> bool {
        self.terms.iter().any(|(term, _)| term.kind.is_callback())
    }

    /// Runs `work`, on this thread alone if a term calls back to the caller.
    pub fn confine<R>(&self, work: impl FnOnce() -> R) -> R {
        if self.has_callback() { parallel::serially(work) } else { work() }
    }

    /// The matrix `M` for which the design on the domains `to` is the one on `from` times `M`.
    pub fn change(&self, from: &[Domain], to: &[Domain]) -> Change {
        let mut columns: Vec<_> = (0..self.columns()).map(|j| vec![(j, Double::ONE)]).collect();
        if from == to {
            return Change(columns);
        }
        for (term, span) in &self.terms {
            let change = term.kind.change(&term.domains(from), &term.domains(to));
            for (j, sum) in span.clone().zip(change.unwrap_or_default()) {
                columns[j] = self.in_design_columns(sum, span.start);
            }
        }
        Change(columns)
    }

    /// Rewrites a combination that a term gave as `(column of the design, weight)` pairs. The
    /// term's columns begin at `first`.
    fn in_design_columns(&self, sum: Combination, first: usize) -> Vec<(usize, Double)> {
        let mut terms = Vec::with_capacity(sum.len());
        for (source, weight) in sum {
            match source {
                ColumnRef::OfTerm(j) => terms.push((first + j, weight)),
                ColumnRef::OfDesign(j) => terms.push((j, weight)),
                ColumnRef::Constant => {
                    terms.extend(self.constant.iter().map(|&(j, part)| (j, weight.times(part))))
                }
            }
        }
        if self.is_polynomial { collect_like_terms(terms.into_iter()) } else { terms }
    }

    /// The [perturbations](crate::design::terms::Kind::perturbations) of the columns on `domains`.
    pub fn perturbations(
        &self,
        domains: &[Domain],
        precisions: &[f64],
    ) -> Result<Vec<Perturbation>> {
        let mut perturbations = Vec::new();
        let sample = InputSample { precisions: precisions.to_vec(), rows: None };
        for (term, span) in self.terms.iter().filter(|(term, _)| term.kind.has_lower_terms()) {
            for (j, sum) in term.kind.perturbations(&term.domains(domains), &sample.of(term))? {
                perturbations.push(Perturbation {
                    column: span.start + j,
                    sum: self.in_design_columns(sum, span.start),
                });
            }
        }
        Ok(perturbations)
    }

    /// The noise of every column on `domains`, for inputs of these `precisions`.
    pub fn noise(
        &self,
        domains: &[Domain],
        precisions: &[f64],
        x: Option<&Table<'_>>,
    ) -> Result<Vec<Noise>> {
        let mut noise = vec![Noise::default(); self.intercepts];
        let sample = InputSample { precisions: precisions.to_vec(), rows: x.cloned() };
        for (term, _) in &self.terms {
            noise.extend(term.kind.noise(&term.domains(domains), &sample.of(term))?);
        }
        Ok(noise)
    }

    /// The columns that hold the user's numbers as given, when there are no domains. Their noise is
    /// unknown, so they may be rounding residues.
    pub fn given_columns(&self) -> impl Iterator<Item = usize> {
        self.terms.iter().flat_map(|(term, span)| span.clone().take(term.kind.given()))
    }

    /// The columns that are multiples of the [given column](Self::given_columns) `given`, itself
    /// included.
    pub fn multiples_of(&self, given: usize) -> Vec<usize> {
        let input_of = |(term, span): &(Term, Range<usize>)| {
            Some(term.inputs[term.kind.input_of(given - span.start)?])
        };
        let its_term = self.terms.iter().find(|(_, span)| span.contains(&given));
        let Some(input) = its_term.and_then(input_of) else { return vec![given] };
        let mut columns = Vec::new();
        for (term, span) in &self.terms {
            if let Some(place) = term.inputs.iter().position(|&j| j == input) {
                columns.extend(
                    span.clone().filter(|j| term.kind.is_multiple_of(j - span.start, place)),
                );
            }
        }
        columns
    }
}

/// The error that the rounding of one input may add to a column of the design.
pub struct Perturbation {
    pub column: usize,
    /// The error, as a linear combination of the design's columns.
    pub sum: Vec<(usize, Double)>,
}

/// The design matrix of `x`, with its polynomial columns on `domains`.
#[derive(Clone, Copy)]
pub struct Design<'a> {
    pub layout: &'a Layout,
    /// The domain of each input, or empty for plain powers.
    pub domains: &'a [Domain],
    pub x: &'a dyn Rows<f64>,
}

impl Design<'_> {
    /// Writes the rows of the design from `start` on, or their [compact form](super::Compact). If
    /// `lo` is given, it receives the low parts in double-double.
    pub(super) fn write(
        &self,
        is_compact: bool,
        start: usize,
        mut hi: ViewMut<'_, f64>,
        mut lo: Option<ViewMut<'_, f64>>,
    ) -> Result<()> {
        let Self { layout, domains, x } = *self;
        (0..layout.intercepts).for_each(|j| hi.col_mut(j).fill(1.0));
        if layout.is_linear() {
            x.fill(start, hi.columns_range_mut(layout.intercepts..))?;
            let lo = lo.as_mut().map(|lo| lo.columns_range_mut(layout.intercepts..));
            Linear::shift(domains, hi.columns_range_mut(layout.intercepts..), lo);
            return Ok(());
        }
        let mut inputs = Tile::new(hi.nrows(), layout.inputs)?;
        x.fill(start, inputs.view_mut())?;
        let is_located = |term: &&Term| is_compact && term.kind.coding().is_some();
        let terms = layout.terms.iter().map(|(term, _)| term);
        let mut at = layout.intercepts;
        for term in terms.clone().filter(|term| !is_located(term)) {
            let count = term.kind.columns();
            let domains = term.domains(domains);
            let (hi, lo) =
                (hi.columns_mut(at, count), lo.as_mut().map(|lo| lo.columns_mut(at, count)));
            term.on_inputs(inputs.view(), |x| term.kind.fill(x, &domains, hi, lo))?;
            at += count;
        }
        let first_cell = hi.ncols() - terms.clone().filter(is_located).count();
        let (mut hi, mut cells) = split_columns(hi, first_cell);
        for (index, term) in terms.filter(is_located).enumerate() {
            let count = term.kind.width();
            let (hi, lo) =
                (hi.columns_mut(at, count), lo.as_mut().map(|lo| lo.columns_mut(at, count)));
            let domains = term.domains(domains);
            term.on_inputs(inputs.view(), |x| {
                term.kind.locate(x, &domains, cells.col_mut(index), hi, lo)
            })?;
            at += count;
        }
        Ok(())
    }
}

impl Rows<f64> for Design<'_> {
    fn shape(&self) -> (usize, usize) {
        (self.x.shape().0, self.layout.columns())
    }

    fn fill(&self, start: usize, out: ViewMut<'_, f64>) -> Result<()> {
        self.write(false, start, out, None)
    }

    fn is_rounded(&self) -> bool {
        !self.domains.is_empty() || self.layout.terms.iter().any(|(term, _)| term.kind.is_rounded())
    }

    fn fill_extended(
        &self,
        start: usize,
        hi: ViewMut<'_, f64>,
        lo: ViewMut<'_, f64>,
    ) -> Result<()> {
        self.write(false, start, hi, Some(lo))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::design::Strided;
    use crate::design::terms::Polynomial;
    use crate::matrix::{Columns, Matrix};
    use crate::testing::Random;

    #[test]
    fn a_change_of_domains_maps_one_design_to_the_other() {
        let x = Random::new(11).matrix::<f64>(30, 2).add_scalar(2.0);
        let terms = vec![
            Term { inputs: vec![0, 1], kind: Box::new(Linear(2)) },
            Term { inputs: vec![0, 1], kind: Box::new(Polynomial::new(2, 3)) },
            Term { inputs: vec![1], kind: Box::new(Polynomial::new(1, 4)) },
        ];
        let layout = Layout::new(2, true, terms);
        let choices = [
            vec![],
            vec![Domain { low: 1.0, high: 3.0 }, Domain::point(2.5)],
            vec![Domain { low: 0.0, high: 3.5 }, Domain { low: 0.9, high: 4.0 }],
        ];
        let design = |domains| {
            Design { layout: &layout, domains, x: &Strided::from(x.all()) }.to_matrix().unwrap()
        };
        assert_eq!(design(&[]).ncols(), 16);
        assert_eq!(design(&[]).column(12), x.column(1));
        for (from, to) in choices.iter().flat_map(|from| choices.iter().map(move |to| (from, to))) {
            let change =
                layout.change(from, to).apply(Matrix::identity(16, 16).all(), None).unwrap();
            assert!((design(from) * change - design(to)).norm() < 1e-12);
        }
    }
}
