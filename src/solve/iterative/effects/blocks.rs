//! The elimination of the first factor where there are varying slopes. It takes the place of the
//! [graph](super::graph): each level has a small block of orthogonal columns, which are its dummy and
//! its slopes' values, and every entry of the other columns has a value of its own.

use std::ops::Range;

use crate::design::{Labels, Slope};
use crate::error::Result;
use crate::kernel::Quad;
use crate::matrix::zeroed;
use crate::parallel;

/// A set of columns, one for each level: the level's dummy, times the `values` if there are any.
#[derive(Clone, Copy)]
pub struct LevelColumns<'a> {
    pub labels: &'a Labels,
    pub values: Option<&'a [f64]>,
}

impl<'a> LevelColumns<'a> {
    pub fn of_factor(labels: &'a Labels) -> Self {
        Self { labels, values: None }
    }

    pub fn of_slope(slope: &'a Slope) -> Self {
        Self { labels: &slope.labels, values: Some(&slope.values) }
    }

    /// The entry of a row in the column of its level.
    #[inline(always)]
    pub fn value(&self, row: usize) -> f64 {
        self.values.map_or(1.0, |values| values[row])
    }

    /// The reciprocal of each column's weighted squared norm, or 0 where that is zero.
    pub fn reciprocal_squares(&self, weights: Option<&[f64]>) -> Result<Vec<f64>> {
        let mut squares = zeroed::<f64>(self.labels.count(), 1)?;
        if self.values.is_none() && weights.is_none() {
            squares.iter_mut().zip(&self.labels.sizes).for_each(|(sum, &size)| *sum = size.into());
        } else {
            for (row, &level) in self.labels.of.iter().enumerate() {
                let weight = weights.map_or(1.0, |weights| weights[row]);
                squares[level as usize] += weight * (self.value(row) * self.value(row));
            }
        }
        for square in &mut squares {
            *square = if square.is_normal() { square.recip() } else { 0.0 };
        }
        Ok(squares)
    }
}

/// The rows, sorted by the levels of the first factor. An empty list of values or weights stands for ones.
pub struct Blocks {
    /// Where each level's rows begin, and where the last end.
    starts: Vec<u32>,
    weights: Vec<f64>,
    eliminated: Vec<Eliminated>,
    others: Vec<Other>,
}

/// The first factor's dummies, or one of its slopes.
#[derive(Default)]
struct Eliminated {
    values: Vec<f64>,
    /// The reciprocal of the weighted squared norm in each level.
    reciprocals: Vec<f64>,
}

/// The dummies or a slope of some other factor.
#[derive(Default)]
struct Other {
    /// The unknown of each row.
    unknowns: Vec<u32>,
    values: Vec<f64>,
}

/// Multiplies the `entries` of some `rows` by those rows' `values`. An empty list of values stands for ones.
#[inline(always)]
fn times<'a>(
    entries: impl Iterator<Item = Quad> + 'a,
    values: &'a [f64],
    rows: Range<usize>,
) -> impl Iterator<Item = Quad> + 'a {
    let values = values.get(rows);
    entries.enumerate().map(
        #[inline(always)]
        move |(i, entry)| values.map_or(entry, |values| entry * values[i]),
    )
}

impl Blocks {
    /// The `eliminated` columns must have the same levels, and be orthogonal within each. The unknowns of
    /// each of the `others` begin at its entry of `offsets`.
    pub fn new(
        eliminated: &[LevelColumns<'_>],
        others: &[LevelColumns<'_>],
        offsets: &[usize],
        weights: Option<&[f64]>,
    ) -> Result<Self> {
        let first = eliminated[0].labels;
        let sorted = |values: Option<&[f64]>| match values {
            Some(values) if !others.is_empty() => first.sorted(|row| values[row]),
            _ => Ok(Vec::new()),
        };
        let mut blocks = Self {
            starts: first.starts()?,
            weights: sorted(weights)?,
            eliminated: eliminated.iter().map(|_| Eliminated::default()).collect(),
            others: others.iter().map(|_| Other::default()).collect(),
        };
        let work = 64.0 * first.of.len() as f64;
        parallel::for_each(
            blocks.eliminated.iter_mut().zip(eliminated),
            work,
            |(block, given)| {
                block.values = sorted(given.values)?;
                block.reciprocals = given.reciprocal_squares(weights)?;
                Ok(())
            },
        )?;
        let items = blocks.others.iter_mut().zip(others).zip(offsets);
        parallel::for_each(items, work, |((other, given), &offset)| {
            other.unknowns = first.sorted(|row| offset as u32 + given.labels.of[row])?;
            other.values = sorted(given.values)?;
            Ok(())
        })?;
        Ok(blocks)
    }

    /// The number of entries that a product reads.
    pub fn entries(&self) -> usize {
        self.others.iter().map(|other| other.unknowns.len()).sum()
    }

    fn levels(&self) -> usize {
        self.starts.len() - 1
    }

    #[inline(always)]
    fn rows(&self, level: usize) -> Range<usize> {
        self.starts[level] as usize..self.starts[level + 1] as usize
    }

    /// Overwrites `fit` with the other columns times `x`, on these `rows`.
    #[inline(always)]
    fn gather(&self, x: &[Quad], rows: Range<usize>, fit: &mut Vec<Quad>) {
        fit.clear();
        for other in &self.others {
            let effects = other.unknowns[rows.clone()].iter().map(|&j| x[j as usize]);
            let terms = times(effects, &other.values, rows.clone());
            if fit.is_empty() {
                fit.extend(terms);
            } else {
                fit.iter_mut().zip(terms).for_each(|(sum, term)| *sum = *sum + term);
            }
        }
    }

    /// Adds to `out` the weighted products of the other columns with `fit`, on these `rows`.
    #[inline(always)]
    fn scatter(&self, fit: &[Quad], rows: Range<usize>, out: &mut [Quad]) {
        for other in &self.others {
            let weighted = times(fit.iter().copied(), &self.weights, rows.clone());
            let terms = times(weighted, &other.values, rows.clone());
            for (&j, term) in other.unknowns[rows.clone()].iter().zip(terms) {
                out[j as usize] = out[j as usize] + term;
            }
        }
    }

    /// The coefficient of one eliminated column in the projection of `fit`, in one `level`.
    #[inline(always)]
    fn coefficient(&self, column: &Eliminated, level: usize, fit: &[Quad]) -> Quad {
        let weighted = times(fit.iter().copied(), &self.weights, self.rows(level));
        let terms = times(weighted, &column.values, self.rows(level));
        terms.fold(Quad::default(), |sum, term| sum + term) * column.reciprocals[level]
    }

    /// Takes an eliminated column times `coefficient` from `fit`, in one `level`.
    #[inline(always)]
    fn subtract(&self, column: &Eliminated, level: usize, coefficient: Quad, fit: &mut [Quad]) {
        let terms = times(std::iter::repeat(coefficient), &column.values, self.rows(level));
        fit.iter_mut().zip(terms).for_each(|(entry, term)| *entry = *entry - term);
    }

    /// Turns the `totals` of the eliminated columns into their coefficients alone, and takes that fit
    /// from the totals of the `others`. Returns the squared norm that the fit explains.
    #[inline(always)]
    pub fn eliminate(&self, totals: &mut [Quad], others: &mut [Quad]) -> Quad {
        let mut explained = Quad::default();
        let mut fit = Vec::new();
        for level in 0..self.levels() {
            fit.clear();
            if !self.others.is_empty() {
                fit.resize(self.rows(level).len(), Quad::default());
            }
            for (j, column) in self.eliminated.iter().enumerate() {
                let total = &mut totals[j * self.levels() + level];
                let coefficient = *total * column.reciprocals[level];
                explained = explained + coefficient * *total;
                *total = coefficient;
                self.subtract(column, level, coefficient, &mut fit);
            }
            self.scatter(&fit, self.rows(level), others);
        }
        explained
    }

    /// Turns the `coefficients` that [`Self::eliminate`] left into effects, by back substitution from the
    /// effects of the `others`.
    #[inline(always)]
    pub fn substitute(&self, coefficients: &mut [Quad], others: &[Quad]) {
        let mut fit = Vec::new();
        for level in 0..self.levels() {
            self.gather(others, self.rows(level), &mut fit);
            for (j, column) in self.eliminated.iter().enumerate() {
                let effect = &mut coefficients[j * self.levels() + level];
                *effect = *effect - self.coefficient(column, level, &fit);
            }
        }
    }

    /// Overwrites `out` with `S x`.
    #[inline(always)]
    pub fn multiply(&self, x: &[Quad], out: &mut [Quad]) {
        out.fill(Quad::default());
        let mut fit = Vec::new();
        for level in 0..self.levels() {
            self.gather(x, self.rows(level), &mut fit);
            for column in &self.eliminated {
                let coefficient = self.coefficient(column, level, &fit);
                self.subtract(column, level, coefficient, &mut fit);
            }
            self.scatter(&fit, self.rows(level), out);
        }
    }
}
