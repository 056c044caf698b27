//! The rows of each level of one factor, as weighted edges to the levels of other factors.
//! Eliminating the first factor from the normal equations leaves the Schur complement `S` on the
//! others.

use std::ops::Range;

use crate::design::Labels;
use crate::error::Result;
use crate::kernel::Quad;
use crate::matrix::{collected, filled, reserved, zeroed};

/// The edges of all levels of the first factor, in compressed form.
pub struct Graph {
    /// Where each level's edges begin, and where the last end.
    starts: Vec<u32>,
    /// The total weight of each level.
    level_weights: Vec<f64>,
    /// The levels with several edges, which alone tie other levels together.
    ties: Vec<u32>,
    /// The number of other factors, whose levels are numbered one factor after another.
    arity: usize,
    /// The levels of the other factors at which the edges end, with `arity` entries for each edge.
    pub ends: Vec<u32>,
    /// The weight of each edge.
    pub weights: Vec<f64>,
}

impl Graph {
    /// Groups the rows by the levels of the factor `first`. With one other factor, the rows that
    /// share both levels become one edge.
    pub fn new(first: &Labels, others: &[&Labels], weights: Option<&[f64]>) -> Result<Self> {
        let rows = first.of.len();
        let arity = others.len();
        let mut level_weights = collected(first.sizes.iter().map(|&size| f64::from(size)))?;
        if let Some(weights) = weights {
            level_weights.fill(0.0);
            for (&level, weight) in first.of.iter().zip(weights) {
                level_weights[level as usize] += weight;
            }
            // Weights may have underflowed.
            level_weights.iter_mut().for_each(|total| *total = total.max(f64::MIN_POSITIVE));
        }
        let starts = if arity == 0 { zeroed(first.count() + 1, 1)? } else { first.starts()? };
        let mut graph = Self {
            starts,
            level_weights,
            ties: Vec::new(),
            arity,
            ends: Vec::new(),
            weights: Vec::new(),
        };
        if arity == 0 {
            return Ok(graph);
        }
        graph.weights = match weights {
            Some(weights) => first.sorted(|row| weights[row])?,
            None => filled(rows, 1, 1.0)?,
        };
        if let [other] = others {
            graph.ends = first.sorted(|row| other.of[row])?;
            graph.merge_edges(other.count())?;
            return graph.with_ties();
        }
        graph.ends = zeroed(rows, arity)?;
        let mut offset = 0;
        for (slot, other) in others.iter().enumerate() {
            let levels = first.sorted(|row| offset + other.of[row])?;
            graph.ends.chunks_mut(arity).zip(levels).for_each(|(ends, level)| ends[slot] = level);
            offset += other.count() as u32;
        }
        graph.with_ties()
    }

    /// Fills in `ties`.
    fn with_ties(self) -> Result<Self> {
        let mut ties = reserved(self.levels(), 1)?;
        let levels =
            (0..self.levels() as u32).filter(|&level| self.edges(level as usize).len() > 1);
        ties.extend(levels);
        Ok(Self { ties, ..self })
    }

    /// Merges the parallel edges of a graph with one other factor, which has `count` levels.
    fn merge_edges(&mut self, count: usize) -> Result<()> {
        // For each level of the other factor, this is one more than the last edge that ended there.
        let mut latest = zeroed::<u32>(count, 1)?;
        let mut kept = 0;
        for level in 0..self.levels() {
            let edges = self.edges(level);
            self.starts[level] = kept;
            for edge in edges {
                let end = self.ends[edge];
                let weight = self.weights[edge];
                if latest[end as usize] > self.starts[level] {
                    self.weights[latest[end as usize] as usize - 1] += weight;
                } else {
                    self.ends[kept as usize] = end;
                    self.weights[kept as usize] = weight;
                    kept += 1;
                    latest[end as usize] = kept;
                }
            }
        }
        self.starts[self.level_weights.len()] = kept;
        self.ends.truncate(kept as usize);
        self.weights.truncate(kept as usize);
        Ok(())
    }

    /// The number of levels of the first factor.
    pub fn levels(&self) -> usize {
        self.level_weights.len()
    }

    #[inline(always)]
    pub fn edges(&self, level: usize) -> Range<usize> {
        self.starts[level] as usize..self.starts[level + 1] as usize
    }

    /// Computes the diagonal of `S`, for a graph with one other factor, which has `count` levels.
    pub fn diagonal(&self, count: usize) -> Result<Vec<f64>> {
        let mut diagonal = zeroed::<f64>(count, 1)?;
        for (level, total) in self.level_weights.iter().enumerate() {
            // The weights of the other edges are summed from both sides, since a heavy edge would
            // hide them in a difference from the total.
            let edges = self.edges(level);
            let mut before = 0.0;
            let share = total.recip();
            for edge in edges.clone() {
                diagonal[self.ends[edge] as usize] += self.weights[edge] * share * before;
                before += self.weights[edge];
            }
            let mut after = 0.0;
            for edge in edges.rev() {
                diagonal[self.ends[edge] as usize] += self.weights[edge] * share * after;
                after += self.weights[edge];
            }
        }
        Ok(diagonal)
    }

    /// Turns the `totals` of the first factor into means, and takes those from the totals of the
    /// `others`. Returns the squared norm that the means explain.
    pub fn eliminate(&self, totals: &mut [Quad], others: &mut [Quad]) -> Quad {
        let mut explained = Quad::default();
        for (level, total) in totals.iter_mut().enumerate() {
            let mean = *total * self.level_weights[level].recip();
            explained = explained + mean * *total;
            *total = mean;
            for edge in self.edges(level) {
                self.add_at_ends(others, edge, self.arity, mean * -self.weights[edge]);
            }
        }
        explained
    }

    /// Turns the `means` that [`Self::eliminate`] left into effects, by back substitution from the
    /// effects of the `others`.
    pub fn substitute(&self, means: &mut [Quad], others: &[Quad]) {
        for (level, mean) in means.iter_mut().enumerate() {
            let terms = self
                .edges(level)
                .map(|edge| self.sum_at_ends(others, edge, self.arity) * self.weights[edge]);
            *mean = *mean
                - terms.fold(Quad::default(), |a, b| a + b) * self.level_weights[level].recip();
        }
    }

    /// Overwrites `out` with `S x`.
    #[inline(always)]
    pub fn multiply(&self, x: &[Quad], out: &mut [Quad]) {
        out.fill(Quad::default());
        match self.arity {
            1 => self.add_product(x, out, 1),
            2 => self.add_product(x, out, 2),
            arity => self.add_product(x, out, arity),
        }
    }

    /// Adds `S x` to `out`. The `arity` is an argument so that a constant can take its place.
    #[inline(always)]
    fn add_product(&self, x: &[Quad], out: &mut [Quad], arity: usize) {
        for level in self.ties.iter().map(|&level| level as usize) {
            let edges = self.edges(level);
            let total = self.level_weights[level];
            // Along a chain, effects are far larger than their differences, so the first is taken
            // off them all.
            let origin = self.sum_at_ends(x, edges.start, arity);
            let mut mean = Quad::default();
            for edge in edges.start + 1..edges.end {
                mean = mean + (self.sum_at_ends(x, edge, arity) - origin) * self.weights[edge];
            }
            mean = mean * total.recip();
            for edge in edges {
                let deviation = self.sum_at_ends(x, edge, arity) - origin - mean;
                self.add_at_ends(out, edge, arity, deviation * self.weights[edge]);
            }
        }
    }

    #[inline(always)]
    fn sum_at_ends(&self, x: &[Quad], edge: usize, arity: usize) -> Quad {
        let mut sum = x[self.ends[edge * arity] as usize];
        for slot in 1..arity {
            sum = sum + x[self.ends[edge * arity + slot] as usize];
        }
        sum
    }

    #[inline(always)]
    fn add_at_ends(&self, out: &mut [Quad], edge: usize, arity: usize, value: Quad) {
        for slot in 0..arity {
            let sum = &mut out[self.ends[edge * arity + slot] as usize];
            *sum = *sum + value;
        }
    }
}
