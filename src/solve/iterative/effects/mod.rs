//! Least squares on the dummies of any number of factors, in time and memory that go with the rows.
//!
//! The largest factor is eliminated by its means. What that leaves of the normal equations of the
//! others, `S`, is never formed: conjugate gradients multiply by it, through each level's list of
//! rows. On a well-connected panel its diagonal is all the preconditioner they need. Otherwise each
//! pair of factors is a graph whose Laplacian is [factored](laplacian), which a long chain cannot slow.

mod connections;
mod convergence;
mod graph;
mod laplacian;

pub use connections::{Components, Connections, singletons};
pub use convergence::no_convergence;

use std::sync::OnceLock;

use crate::design::{Labels, Totals};
use crate::error::{Error, Result};
use crate::kernel::{Quad, vectorized};
use crate::matrix::{Columns, Matrix, zeroed, zeros};
use crate::parallel;
use crate::solve::dispatch::{self, ExtraStep};
use crate::solve::iterative::conjugate_gradients::Operator;
use convergence::{Patience, iterate};
use graph::Graph;
use laplacian::Laplacian;

/// The iterations that cost as much as factoring the graphs would.
const JACOBI_ITERATIONS: usize = 48;
/// With the graphs factored, two factors take a few dozen. More may take hundreds.
const MOST_ITERATIONS: usize = 10_000;

pub struct Dummies<'a> {
    /// The largest first.
    factors: Vec<&'a Labels>,
    /// The position of each among those that were given.
    order: Vec<usize>,
    weights: Option<&'a [f64]>,
    /// Where the unknowns of each later factor begin, and where the last end.
    offsets: Vec<usize>,
    /// From the levels of the largest to those unknowns.
    graph: Graph,
    /// The reciprocals of the diagonal of `S`, or 0.
    reciprocals: Vec<f64>,
    /// For each pair of factors, once the diagonal has proved too weak.
    laplacians: OnceLock<Vec<Laplacian>>,
}

/// The fit of some columns.
pub struct Effects {
    /// For each factor, a column for each level.
    pub by_level: Vec<Matrix<f64>>,
    /// The share of each column's squared norm that they explain.
    pub explained: Vec<f64>,
    /// The largest error of any column's fit, as a share of its norm.
    pub error: f64,
}

impl<'a> Dummies<'a> {
    pub fn new(given: &'a [Labels], weights: Option<&'a [f64]>) -> Result<Self> {
        let mut order = Vec::from_iter(0..given.len());
        order.sort_by_key(|&i| std::cmp::Reverse(given[i].count()));
        let (factors, mut offsets) = (Vec::from_iter(order.iter().map(|&i| &given[i])), vec![0]);
        factors[1..]
            .iter()
            .for_each(|each| offsets.push(offsets[offsets.len() - 1] + each.count()));
        let graph = Graph::new(factors[0], &factors[1..], weights)?;
        let mut reciprocals = match factors.len() {
            ..=2 => graph.diagonal(offsets[offsets.len() - 1]),
            _ => {
                let own = |later: &&Labels| {
                    Ok(Graph::new(factors[0], &[later], weights)?.diagonal(later.count()))
                };
                factors[1..].iter().map(own).collect::<Result<Vec<_>>>()?.concat()
            }
        };
        reciprocals
            .iter_mut()
            .filter(|entry| **entry > 0.0)
            .for_each(|entry| *entry = entry.recip());
        Ok(Self {
            factors,
            order,
            weights,
            offsets,
            graph,
            reciprocals,
            laplacians: OnceLock::new(),
        })
    }

    /// Factors the graphs, if that is not done yet.
    pub fn strengthen(&self) -> Result<()> {
        if !self.is_poorly_connected() && self.factors.len() > 1 {
            dispatch::record(&ExtraStep::Laplacians);
            let factored = self.factor_graphs()?;
            self.laplacians.get_or_init(|| factored);
        }
        Ok(())
    }

    /// Whether some levels are so loosely tied that the rounding of the totals matters.
    pub fn is_poorly_connected(&self) -> bool {
        self.laplacians.get().is_some()
    }

    /// From the totals of the factors as they were given. A column whose norm is zero is passed over.
    pub fn solve(&self, totals: &Totals) -> Result<Effects> {
        let width = totals.norms.len();
        let wanted = Vec::from_iter((0..width).filter(|&j| totals.norms[j] > 0.0));
        // Batches of like size keep the threads equally busy.
        let size = wanted.len().div_ceil(wanted.len().div_ceil(Quad::LANES).max(1)).max(1);
        let mut found = Vec::from_iter(wanted.chunks(size).map(|columns| (columns, None)));
        let work = 200.0 * (self.graph.ends.len() * found.len()) as f64;
        let mut attempt = || {
            parallel::for_each(found.iter_mut(), work, |(columns, solution)| {
                self.solve_batch(totals, columns).map(|own| *solution = Some(own))
            })
        };
        match attempt() {
            Err(Error::Numerical(_)) if !self.is_poorly_connected() => {
                self.strengthen()?;
                attempt()?;
            }
            other => other?,
        }

        let tables = totals.by_level.iter().map(|table| zeros(width, table.ncols()));
        let mut effects = Effects {
            by_level: tables.collect::<Result<_>>()?,
            explained: vec![0.0; width],
            error: 0.0,
        };
        for (columns, solution) in found {
            let ([first, later], explained, error) = solution.expect("every batch was solved");
            effects.error = effects.error.max(error);
            let own = self.offsets.windows(2).map(|ends| &later[ends[0]..ends[1]]);
            for (values, &place) in [&first[..]].into_iter().chain(own).zip(&self.order) {
                for (out, value) in
                    effects.by_level[place].as_mut_slice().chunks_mut(width).zip(values)
                {
                    columns.iter().zip(value.0).for_each(|(&j, x)| out[j] = x * totals.norms[j]);
                }
            }
            columns.iter().zip(explained.0).for_each(|(&j, share)| effects.explained[j] = share);
        }
        Ok(effects)
    }

    /// For columns of unit norm: the effects of the largest factor and of the rest, what they explain, and their error.
    fn solve_batch(
        &self,
        totals: &Totals,
        columns: &[usize],
    ) -> Result<([Vec<Quad>; 2], Quad, f64)> {
        let read = |places: &[usize]| {
            let tables = || places.iter().map(|&place| &totals.by_level[place]);
            let mut values = zeroed::<Quad>(tables().map(Matrix::ncols).sum(), 1)?;
            let levels =
                tables().flat_map(|table| (0..table.ncols()).map(|level| table.col(level)));
            for (value, sums) in values.iter_mut().zip(levels) {
                value.0.iter_mut().zip(columns).for_each(|(x, &j)| *x = sums[j] / totals.norms[j]);
            }
            Result::Ok(values)
        };
        let (mut first, mut right) = (read(&self.order[..1])?, read(&self.order[1..])?);
        let of_first = self.graph.eliminate(&mut first, &mut right);
        let patience = if self.is_poorly_connected() {
            Patience { most_iterations: MOST_ITERATIONS, watches_pace: false }
        } else {
            Patience { most_iterations: JACOBI_ITERATIONS, watches_pace: true }
        };
        let (later, error) = iterate(self, &right, patience)?;
        self.graph.substitute(&mut first, &later);
        let explained = of_first + Quad::inner(&right, &later);
        Ok(([first, later], explained, error))
    }

    fn pairs(&self) -> impl Iterator<Item = (usize, usize)> {
        (0..self.factors.len()).flat_map(|b| (0..b).map(move |a| (a, b)))
    }

    fn factor_graphs(&self) -> Result<Vec<Laplacian>> {
        let of_pair = |(a, b): (usize, usize)| {
            let (first, second) = (self.factors[a], self.factors[b]);
            match self.factors.len() {
                2 => Laplacian::new(&self.graph, second.count(), false),
                _ => Laplacian::new(
                    &Graph::new(first, &[second], self.weights)?,
                    second.count(),
                    a > 0,
                ),
            }
        };
        self.pairs().map(of_pair).collect()
    }
}

impl Operator<Quad, { Quad::LANES }> for Dummies<'_> {
    fn multiply(&self, x: &[Quad], image: &mut Vec<Quad>) -> Result<[f64; Quad::LANES]> {
        vectorized(
            #[inline(always)]
            || self.graph.multiply(x, image),
        );
        Ok(Quad::inner(x, image).0)
    }

    fn precondition(&self, residual: &[Quad], out: &mut Vec<Quad>) -> Result<()> {
        let Some(laplacians) = self.laplacians.get() else {
            let scaled = residual.iter().zip(&self.reciprocals).map(|(&r, &factor)| r * factor);
            out.iter_mut().zip(scaled).for_each(|(out, value)| *out = value);
            return Ok(());
        };
        out.fill(Quad::default());
        for (laplacian, (a, b)) in laplacians.iter().zip(self.pairs()) {
            // Two factors' normal equations are a Laplacian's once one's signs are changed.
            let span = |factor: usize| self.offsets[factor.max(1) - 1]..self.offsets[factor];
            let unknowns = span(b).map(|i| (i, 1.0)).chain(span(a).map(|i| (i, -1.0)));
            let mut values = zeroed::<Quad>(span(a).len() + span(b).len(), 1)?;
            values
                .iter_mut()
                .zip(unknowns.clone())
                .for_each(|(x, (i, sign))| *x = residual[i] * sign);
            laplacian.solve(&mut values);
            unknowns.zip(values).for_each(|((i, sign), x)| out[i] = out[i] + x * sign);
        }
        Ok(())
    }
}
