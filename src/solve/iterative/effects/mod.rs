//! Least squares on the dummies of any number of factors, in time and memory proportional to the
//! rows.
//!
//! The factor with the most levels is eliminated by its means. The Schur complement `S` that this
//! leaves of the normal equations is never formed: conjugate gradients multiply by it, through each
//! level's list of rows. On a well-connected panel the Jacobi preconditioner, the diagonal of `S`,
//! is all they need. Otherwise each pair of factors is a graph whose Laplacian is
//! [factored](laplacian), which a long chain cannot slow. Three factors with uneven weights may
//! need the factor that [`peeling`] gives, alone or beside those.
//!
//! A varying slope is one more set of columns. Those on the first factor are eliminated with it, in
//! [blocks], and the others are unknowns of the iteration.

mod blocks;
mod connections;
mod convergence;
mod graph;
mod laplacian;
mod ldl;
mod peeling;

pub use blocks::LevelColumns;
pub use connections::{Components, Connections, singletons};
pub use convergence::no_convergence;

use std::sync::OnceLock;

use crate::design::{Labels, Slope, Totals};
use crate::error::{Error, Result};
use crate::kernel::{Quad, vectorized};
use crate::matrix::{Columns, Matrix, joined, zeroed, zeros};
use crate::parallel;
use crate::solve::dispatch::{self, ExtraStep};
use crate::solve::iterative::conjugate_gradients::Operator;
use crate::solve::plan;
use blocks::Blocks;
use convergence::{IterationBudget, iterate};
use graph::Graph;
use ldl::SparseLdl;

/// The most iterations with the Jacobi preconditioner, which cost as much as factoring the graphs
/// would.
const JACOBI_ITERATIONS: usize = 48;
/// The most iterations with the graphs factored. Two factors take a few dozen, and more may take
/// hundreds.
const MOST_LAPLACIAN_ITERATIONS: usize = 10_000;
/// The most iterations with the peeled factor alone. Weights over nine orders take some 400.
const PEELED_ITERATIONS: usize = 1_000;

/// The normal equations of the dummies of some factors, with their preconditioner.
pub struct Dummies<'a> {
    /// The factors, in descending order of their numbers of levels.
    factors: Vec<&'a Labels>,
    /// The position of each factor or slope among those that were given, where slopes follow factors.
    /// The eliminated ones come first, then the other factors, and then the other slopes.
    order: Vec<usize>,
    weights: Option<&'a [f64]>,
    /// Where the unknowns of each factor or slope that is not eliminated begin, and where the last end.
    offsets: Vec<usize>,
    complement: Complement,
    /// The Jacobi preconditioner: the reciprocals of the diagonal of `S`, or 0 where that is zero. With
    /// slopes, the diagonal is that before the elimination.
    reciprocals: Vec<f64>,
    /// The factored Laplacian of each pair of factors, once the Jacobi preconditioner has proved
    /// too weak.
    laplacians: OnceLock<Vec<SparseLdl>>,
    /// The incomplete factor of all the factors together, if the weights call for it.
    peeled: OnceLock<SparseLdl>,
}

/// The rows, in the form that eliminates the first factor and multiplies by `S`.
enum Complement {
    /// The graph from the levels of the first factor to the unknowns of the others.
    Plain(Graph),
    WithSlopes(Blocks),
}

/// The least-squares fit of some columns on the dummies.
pub struct Effects {
    /// For each factor and then each slope, a matrix of effects with a column for each level and a row
    /// for each fitted column.
    pub by_level: Vec<Matrix<f64>>,
    /// The share of each column's squared norm that the effects explain.
    pub explained: Vec<f64>,
    /// The largest error of any column's fit, as a share of its norm.
    pub error: f64,
}

/// The fit of a few columns of unit norm, one in each lane.
struct BatchEffects {
    /// The effects of the factor that is eliminated, and then those of its slopes.
    first: Vec<Quad>,
    /// The effects of the other factors and of the other slopes, one after another.
    later: Vec<Quad>,
    /// The squared norm that the effects explain.
    explained: Quad,
    /// The largest error of any lane.
    error: f64,
}

impl<'a> Dummies<'a> {
    /// Any `slopes` that have the levels of a factor must be orthogonal to its dummies and to each other.
    pub fn new(
        given: &'a [Labels],
        slopes: &'a [Slope],
        weights: Option<&'a [f64]>,
    ) -> Result<Self> {
        let mut order = Vec::from_iter(0..given.len());
        order.sort_by_key(|&i| std::cmp::Reverse(given[i].count()));
        let factors = Vec::from_iter(order.iter().map(|&i| &given[i]));
        // The slopes that have the levels of the first factor are eliminated with it.
        let (of_first, of_others): (Vec<_>, Vec<_>) = (given.len()..given.len() + slopes.len())
            .partition(|place| slopes[place - given.len()].labels.of == factors[0].of);
        order = [&order[..1], &of_first, &order[1..], &of_others].concat();
        let columns = Vec::from_iter(order.iter().map(|&place| match given.get(place) {
            Some(factor) => LevelColumns::of_factor(factor),
            None => LevelColumns::of_slope(&slopes[place - given.len()]),
        }));
        let (eliminated, others) = columns.split_at(1 + of_first.len());
        let mut offsets = vec![0];
        for other in others {
            offsets.push(offsets[offsets.len() - 1] + other.labels.count());
        }
        let (complement, reciprocals) = if slopes.is_empty() {
            Self::plain(&factors, weights)?
        } else {
            let reciprocals = others.iter().map(|other| other.reciprocal_squares(weights));
            let blocks = Blocks::new(eliminated, others, &offsets, weights)?;
            (Complement::WithSlopes(blocks), joined(reciprocals.collect::<Result<_>>()?)?)
        };
        let laplacians = OnceLock::new();
        let peeled = OnceLock::new();
        Ok(Self { factors, order, weights, offsets, complement, reciprocals, laplacians, peeled })
    }

    /// Returns the graph of `factors` that have no slopes, and their Jacobi preconditioner.
    fn plain(factors: &[&Labels], weights: Option<&[f64]>) -> Result<(Complement, Vec<f64>)> {
        let graph = Graph::new(factors[0], &factors[1..], weights)?;
        let mut reciprocals = if factors.len() <= 2 {
            graph.diagonal(factors.get(1).map_or(0, |second| second.count()))?
        } else {
            let diagonal = |later: &&Labels| {
                Graph::new(factors[0], &[later], weights)?.diagonal(later.count())
            };
            joined(factors[1..].iter().map(diagonal).collect::<Result<_>>()?)?
        };
        for entry in &mut reciprocals {
            if *entry > 0.0 {
                *entry = entry.recip();
            }
        }
        Ok((Complement::Plain(graph), reciprocals))
    }

    /// Whether the elimination leaves any unknowns to iterate for.
    pub fn is_iterative(&self) -> bool {
        self.offsets.len() > 1
    }

    /// The positions of the factor and the slopes that are eliminated, and those of the others.
    fn places(&self) -> (&[usize], &[usize]) {
        self.order.split_at(self.order.len() + 1 - self.offsets.len())
    }

    /// Moves on to the next stronger preconditioner, if there is one.
    pub fn strengthen(&self) -> Result<()> {
        let levels = Vec::from_iter(self.factors.iter().map(|factor| factor.count()));
        if let Some(weights) = self.weights
            && matches!(self.complement, Complement::Plain(_))
            && !self.is_poorly_connected()
            && plan::peels_effects(&levels, weights)
        {
            dispatch::record(&ExtraStep::Peeling);
            let factored = peeling::factor(&self.factors, weights)?;
            self.peeled.get_or_init(|| factored);
        } else if !self.has_laplacians() && self.is_iterative() {
            dispatch::record(&ExtraStep::Laplacians);
            let factored = self.factor_graphs()?;
            self.laplacians.get_or_init(|| factored);
        }
        Ok(())
    }

    /// Whether some levels are so loosely tied that the rounding of the totals matters.
    pub fn is_poorly_connected(&self) -> bool {
        self.has_laplacians() || self.peeled.get().is_some()
    }

    fn has_laplacians(&self) -> bool {
        self.laplacians.get().is_some()
    }

    /// Fits some columns from their `totals` by level, which list the factors as they were given. A
    /// column whose norm is zero is passed over.
    pub fn solve(&self, totals: &Totals) -> Result<Effects> {
        let width = totals.norms.len();
        let wanted = Vec::from_iter((0..width).filter(|&j| totals.norms[j] > 0.0));
        // Batches of like size keep the threads equally busy.
        let batch_count = wanted.len().div_ceil(Quad::LANES).max(1);
        let size = wanted.len().div_ceil(batch_count).max(1);
        let mut batches = Vec::from_iter(wanted.chunks(size).map(|columns| (columns, None)));
        let entries = match &self.complement {
            Complement::Plain(graph) => graph.ends.len(),
            Complement::WithSlopes(blocks) => blocks.entries(),
        };
        let work = 200.0 * (entries * batches.len()) as f64;
        let mut attempt = || {
            parallel::for_each(batches.iter_mut(), work, |(columns, solution)| {
                self.solve_batch(totals, columns).map(|effects| *solution = Some(effects))
            })
        };
        // An iteration that gives up is tried again with each stronger preconditioner in turn.
        while let Err(error) = attempt() {
            let can_strengthen = !self.has_laplacians() && self.is_iterative();
            if !(matches!(error, Error::Numerical(_)) && can_strengthen) {
                return Err(error);
            }
            self.strengthen()?;
        }

        let tables = totals.by_level.iter().map(|table| zeros(width, table.ncols()));
        let mut effects = Effects {
            by_level: tables.collect::<Result<_>>()?,
            explained: vec![0.0; width],
            error: 0.0,
        };
        for (columns, solution) in batches {
            let BatchEffects { first, later, explained, error } =
                solution.expect("every batch was solved");
            effects.error = effects.error.max(error);
            let of_later = self.offsets.windows(2).map(|ends| &later[ends[0]..ends[1]]);
            for (values, &place) in
                first.chunks(self.factors[0].count()).chain(of_later).zip(&self.order)
            {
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

    /// Finds the effects of up to [`Quad::LANES`] `columns` at once, one in each lane. They are
    /// the effects of the columns scaled to unit norm.
    fn solve_batch(&self, totals: &Totals, columns: &[usize]) -> Result<BatchEffects> {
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
        let (eliminated, others) = self.places();
        let mut first = read(eliminated)?;
        let mut right = read(others)?;
        let of_first = match &self.complement {
            Complement::Plain(graph) => graph.eliminate(&mut first, &mut right),
            Complement::WithSlopes(blocks) => vectorized(
                #[inline(always)]
                || blocks.eliminate(&mut first, &mut right),
            ),
        };
        let budget = if self.has_laplacians() {
            IterationBudget { most_iterations: MOST_LAPLACIAN_ITERATIONS, watches_pace: false }
        } else if self.peeled.get().is_some() {
            IterationBudget { most_iterations: PEELED_ITERATIONS, watches_pace: true }
        } else {
            IterationBudget { most_iterations: JACOBI_ITERATIONS, watches_pace: true }
        };
        let (later, error) = iterate(self, &right, budget)?;
        match &self.complement {
            Complement::Plain(graph) => graph.substitute(&mut first, &later),
            Complement::WithSlopes(blocks) => vectorized(
                #[inline(always)]
                || blocks.substitute(&mut first, &later),
            ),
        }
        let explained = of_first + Quad::inner(&right, &later);
        Ok(BatchEffects { first, later, explained, error })
    }

    /// Lists the pairs `(a, b)` of factors with `a < b`.
    fn pairs(&self) -> impl Iterator<Item = (usize, usize)> {
        (0..self.factors.len()).flat_map(|b| (0..b).map(move |a| (a, b)))
    }

    /// Factors the Laplacian of every pair of factors.
    fn factor_graphs(&self) -> Result<Vec<SparseLdl>> {
        let of_pair = |(a, b): (usize, usize)| {
            let first = self.factors[a];
            let second = self.factors[b];
            if let Complement::Plain(graph) = &self.complement
                && self.factors.len() == 2
            {
                return laplacian::factor(graph, second.count(), false);
            }
            let graph = Graph::new(first, &[second], self.weights)?;
            laplacian::factor(&graph, second.count(), a > 0)
        };
        self.pairs().map(of_pair).collect()
    }
}

impl Operator<Quad, { Quad::LANES }> for Dummies<'_> {
    fn multiply(&self, x: &[Quad], image: &mut Vec<Quad>) -> Result<[f64; Quad::LANES]> {
        vectorized(
            #[inline(always)]
            || match &self.complement {
                Complement::Plain(graph) => graph.multiply(x, image),
                Complement::WithSlopes(blocks) => blocks.multiply(x, image),
            },
        );
        Ok(Quad::inner(x, image).0)
    }

    fn precondition(&self, residual: &[Quad], out: &mut Vec<Quad>) -> Result<()> {
        let scaled = residual.iter().zip(&self.reciprocals).map(|(&r, &factor)| r * factor);
        out.iter_mut().zip(scaled).for_each(|(out, value)| *out = value);
        if !self.is_poorly_connected() {
            return Ok(());
        }
        // The stronger preconditioners replace Jacobi's for the factors, and the slopes keep it.
        out[..self.offsets[self.factors.len() - 1]].fill(Quad::default());
        if let Some(peeled) = self.peeled.get() {
            // The inverse of `S` is the trailing block of the inverse for all the factors.
            let first = self.factors[0].count();
            let mut values = zeroed::<Quad>(first + residual.len(), 1)?;
            values[first..].copy_from_slice(residual);
            peeled.solve(&mut values);
            out.copy_from_slice(&values[first..]);
        }
        // The first factor has been eliminated, and so has no unknowns.
        let span = |factor: usize| {
            if factor == 0 { 0..0 } else { self.offsets[factor - 1]..self.offsets[factor] }
        };
        // The solutions for all the pairs are added up, as in the additive Schwarz method.
        for (laplacian, (a, b)) in self.laplacians.get().into_iter().flatten().zip(self.pairs()) {
            // The normal matrix of two factors is a Laplacian once the signs of one factor are
            // changed.
            let unknowns = span(b).map(|i| (i, 1.0)).chain(span(a).map(|i| (i, -1.0)));
            let mut values = zeroed::<Quad>(span(a).len() + span(b).len(), 1)?;
            for (value, (i, sign)) in values.iter_mut().zip(unknowns.clone()) {
                *value = residual[i] * sign;
            }
            laplacian.solve(&mut values);
            unknowns.zip(values).for_each(|((i, sign), x)| out[i] = out[i] + x * sign);
        }
        Ok(())
    }
}
