//! A model's design matrix: an intercept, then the columns of each term, made from the inputs.

use std::ops::Range;
use std::sync::Arc;

use super::{Axis, Fourier, Polynomial, Rows};
use crate::double::Double;
use crate::error::Result;
use crate::kernel::{Tile, vectorized};
use crate::matrix::{Columns, ColumnsMut, Matrix, View, ViewMut, copy_into, zeros};

/// The caller's own columns: overwrites the second argument, from the inputs in the first. Returns
/// the [precision](super::Kind::precision) that each column was computed in.
pub type Callback = Arc<dyn Fn(View<'_, f64>, ViewMut<'_, f64>) -> Result<Vec<f64>> + Send + Sync>;

#[derive(Clone)]
pub enum Term {
    /// The inputs themselves.
    Linear,
    Polynomial(Polynomial),
    /// Of the first input.
    Fourier(Fourier),
    /// `exp(-‖x - c‖² / (2 width²))` for each column `c` of `centres`.
    Gaussian {
        centres: Matrix<f64>,
        width: f64,
    },
    Callback {
        columns: usize,
        fill: Callback,
    },
}

/// Which columns a design matrix has.
#[derive(Clone)]
pub struct Layout {
    pub inputs: usize,
    pub intercept: bool,
    pub terms: Vec<Term>,
}

impl Layout {
    /// Each term with its columns.
    pub fn spans(&self) -> impl Iterator<Item = (&Term, Range<usize>)> {
        self.terms.iter().scan(usize::from(self.intercept), |end, term| {
            let start = *end;
            *end += match term {
                Term::Linear => self.inputs,
                Term::Polynomial(polynomial) => polynomial.columns(),
                Term::Fourier(fourier) => fourier.columns(),
                Term::Gaussian { centres, .. } => centres.ncols(),
                Term::Callback { columns, .. } => *columns,
            };
            Some((term, start..*end))
        })
    }

    pub fn columns(&self) -> usize {
        self.spans().last().map_or(usize::from(self.intercept), |(_, span)| span.end)
    }

    /// The highest degree of a term that is polynomial in the inputs; 0 if none is.
    pub fn degree(&self) -> usize {
        let degree = |term: &Term| match term {
            Term::Linear => 1,
            Term::Polynomial(polynomial) => polynomial.degree,
            _ => 0,
        };
        self.terms.iter().map(degree).max().unwrap_or(0)
    }

    /// Whether the columns after the intercept are just the inputs.
    pub fn is_linear(&self) -> bool {
        matches!(self.terms[..], [Term::Linear])
    }

    pub fn has_callback(&self) -> bool {
        self.terms.iter().any(|term| matches!(term, Term::Callback { .. }))
    }

    /// The matrix `M` for which the design on the axes `to` is the one on `from` times `M`.
    /// Axes other than the default need an intercept.
    pub fn change(&self, from: &[Axis], to: &[Axis]) -> Change {
        let mut columns: Vec<_> = (0..self.columns()).map(|j| vec![(j, Double::ONE)]).collect();
        if from == to {
            return Change(columns);
        }
        for (term, span) in self.spans() {
            match term {
                Term::Linear => {
                    for (input, j) in span.enumerate() {
                        let line = &Axis::of(from, input).expansions(Axis::of(to, input), 1)[1];
                        columns[j] = [(0, line[0]), (j, line[1])]
                            .into_iter()
                            .filter(|term| term.1.hi != 0.0)
                            .collect();
                    }
                }
                Term::Polynomial(polynomial) => {
                    let place = |(position, weight): (Option<usize>, _)| {
                        (position.map_or(0, |j| span.start + j), weight)
                    };
                    for (j, terms) in span.clone().zip(polynomial.change(from, to)) {
                        columns[j] = terms.into_iter().map(place).collect();
                    }
                }
                _ => {}
            }
        }
        Change(columns)
    }
}

/// A sparse upper-triangular matrix in double-double: for each column, its rows and entries.
pub struct Change(pub Vec<Vec<(usize, Double)>>);

impl Change {
    /// `M (hi + lo)`, summed in double-double: coefficients on the new axes become those on the old.
    pub fn apply(&self, hi: View<'_, f64>, lo: Option<&Matrix<f64>>) -> Result<Matrix<f64>> {
        let mut result = zeros(hi.nrows(), hi.ncols())?;
        for target in 0..hi.ncols() {
            let mut sums = vec![Double::ZERO; hi.nrows()];
            for (j, column) in self.0.iter().enumerate() {
                let value =
                    Double { hi: hi[(j, target)], lo: lo.map_or(0.0, |lo| lo[(j, target)]) };
                match column[..] {
                    // Infinities pass through unchanged, where a product would make them NaN.
                    [(i, Double::ONE)] if i == j => sums[j] = value,
                    _ => column.iter().for_each(|&(i, entry)| sums[i] = sums[i] + entry * value),
                }
            }
            result.col_mut(target).iter_mut().zip(sums).for_each(|(slot, sum)| *slot = sum.hi);
        }
        Ok(result)
    }
}

/// The design matrix of `x`, with its polynomial columns on `axes`.
#[derive(Clone, Copy)]
pub struct Design<'a> {
    pub layout: &'a Layout,
    /// One for each input, or none for plain powers.
    pub axes: &'a [Axis],
    pub x: &'a dyn Rows<f64>,
}

impl Design<'_> {
    fn write(
        &self,
        start: usize,
        mut hi: ViewMut<'_, f64>,
        mut lo: Option<ViewMut<'_, f64>>,
    ) -> Result<()> {
        let layout = self.layout;
        if layout.intercept {
            hi.col_mut(0).fill(1.0);
        }
        if layout.is_linear() {
            let span = usize::from(layout.intercept)..hi.ncols();
            self.x.fill(start, hi.columns_range_mut(span.clone()))?;
            self.shift(
                hi.columns_range_mut(span.clone()),
                lo.as_mut().map(|lo| lo.columns_range_mut(span)),
            );
            return Ok(());
        }
        let mut inputs = Tile::new(hi.nrows(), layout.inputs)?;
        self.x.fill(start, inputs.view_mut())?;
        let x = inputs.view();
        for (term, span) in layout.spans() {
            let (mut hi, lo) = (
                hi.columns_range_mut(span.clone()),
                lo.as_mut().map(|lo| lo.columns_range_mut(span)),
            );
            match (term, lo) {
                (Term::Linear, lo) => {
                    copy_into(hi.all_mut(), x);
                    self.shift(hi, lo);
                }
                (Term::Polynomial(polynomial), None) => polynomial.fill(x, self.axes, hi),
                (Term::Polynomial(polynomial), Some(lo)) => {
                    polynomial.fill_extended(x, self.axes, hi, lo)
                }
                (Term::Fourier(fourier), _) => fourier.fill(x.col(0), hi),
                (Term::Gaussian { centres, width }, _) => fill_gaussian(x, centres, *width, hi),
                (Term::Callback { fill, .. }, _) => drop(fill(x, hi)?),
            }
        }
        Ok(())
    }

    /// Takes the inputs to `P₁` of their axes.
    fn shift(&self, mut hi: ViewMut<'_, f64>, mut lo: Option<ViewMut<'_, f64>>) {
        vectorized(
            #[inline(always)]
            || {
                for (j, axis) in
                    self.axes.iter().enumerate().filter(|(_, axis)| **axis != Axis::default())
                {
                    let (centre, scale) = (axis.centre(), axis.scale());
                    let Some(lo) = &mut lo else {
                        hi.col_mut(j).iter_mut().for_each(|x| *x = (*x - centre) * scale);
                        continue;
                    };
                    for (hi, lo) in hi.col_mut(j).iter_mut().zip(lo.col_mut(j)) {
                        Double { hi: *hi, lo: *lo } = Double::sum_of(*hi, -centre).times(scale);
                    }
                }
            },
        );
    }
}

fn fill_gaussian(x: View<'_, f64>, centres: &Matrix<f64>, width: f64, mut out: ViewMut<'_, f64>) {
    for j in 0..centres.ncols() {
        let out = out.col_mut(j);
        out.fill(0.0);
        for (input, centre) in centres.col(j).iter().enumerate() {
            out.iter_mut()
                .zip(x.col(input))
                .for_each(|(sum, x)| *sum -= ((x - centre) / width).powi(2) / 2.0);
        }
        out.iter_mut().for_each(|entry| *entry = entry.exp());
    }
}

impl Rows<f64> for Design<'_> {
    fn shape(&self) -> (usize, usize) {
        (self.x.shape().0, self.layout.columns())
    }

    fn fill(&self, start: usize, out: ViewMut<'_, f64>) -> Result<()> {
        self.write(start, out, None)
    }

    fn is_rounded(&self) -> bool {
        self.layout.degree() > 1 || !self.axes.is_empty()
    }

    fn fill_extended(
        &self,
        start: usize,
        hi: ViewMut<'_, f64>,
        lo: ViewMut<'_, f64>,
    ) -> Result<()> {
        self.write(start, hi, Some(lo))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::design::Strided;
    use crate::testing::Random;

    #[test]
    fn a_change_of_axes_maps_one_design_to_the_other() {
        let x = Random::new(11).matrix::<f64>(30, 2).add_scalar(2.0);
        let layout = Layout {
            inputs: 2,
            intercept: true,
            terms: vec![Term::Linear, Term::Polynomial(Polynomial::new(2, 3))],
        };
        let choices = [
            vec![],
            vec![Axis { low: 1.0, high: 3.0 }, Axis::point(2.5)],
            vec![Axis { low: 0.0, high: 3.5 }, Axis { low: 0.9, high: 4.0 }],
        ];
        let design = |axes| {
            Design { layout: &layout, axes, x: &Strided::from(x.all()) }.to_matrix().unwrap()
        };
        assert_eq!(design(&[]).ncols(), 12);
        for (from, to) in choices.iter().flat_map(|from| choices.iter().map(move |to| (from, to))) {
            let change =
                layout.change(from, to).apply(Matrix::identity(12, 12).all(), None).unwrap();
            assert!((design(from) * change - design(to)).norm() < 1e-12);
        }
    }
}
