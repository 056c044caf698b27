//! The rows of each level of one factor, as weighted edges to the levels of others.

use std::ops::Range;

use crate::design::Labels;
use crate::error::Result;
use crate::kernel::Quad;
use crate::matrix::zeroed;

pub struct Graph {
    /// Where each level's edges begin, and where the last end.
    starts: Vec<u32>,
    /// The weight of each level.
    pub totals: Vec<f64>,
    /// The levels with several edges, which alone tie others together.
    ties: Vec<u32>,
    /// The number of other factors, whose levels are numbered one factor after another.
    arity: usize,
    /// That many levels for each edge.
    pub ends: Vec<u32>,
    pub weights: Vec<f64>,
}

impl Graph {
    /// With one other factor, the rows that share both levels are one edge.
    pub fn new(own: &Labels, others: &[&Labels], weights: Option<&[f64]>) -> Result<Self> {
        let (rows, arity) = (own.of.len(), others.len());
        let mut totals = Vec::from_iter(own.sizes.iter().map(|&size| f64::from(size)));
        if let Some(weights) = weights {
            totals.fill(0.0);
            own.of
                .iter()
                .zip(weights)
                .for_each(|(&level, weight)| totals[level as usize] += weight);
            // Weights may have underflowed.
            totals.iter_mut().for_each(|total| *total = total.max(f64::MIN_POSITIVE));
        }
        let starts = if arity == 0 { vec![0; own.count() + 1] } else { own.starts() };
        let mut graph =
            Self { starts, totals, ties: Vec::new(), arity, ends: Vec::new(), weights: Vec::new() };
        if arity == 0 {
            return Ok(graph);
        }
        graph.weights = match weights {
            Some(weights) => own.sorted(|row| weights[row])?,
            None => zeroed(rows, 1)?,
        };
        if weights.is_none() {
            graph.weights.fill(1.0);
        }
        if let [other] = others {
            graph.ends = own.sorted(|row| other.of[row])?;
            graph.merge_edges(other.count());
            return Ok(graph.with_ties());
        }
        graph.ends = zeroed(rows, arity)?;
        let mut offset = 0;
        for (slot, other) in others.iter().enumerate() {
            let levels = own.sorted(|row| offset + other.of[row])?;
            graph.ends.chunks_mut(arity).zip(levels).for_each(|(ends, level)| ends[slot] = level);
            offset += other.count() as u32;
        }
        Ok(graph.with_ties())
    }

    fn with_ties(self) -> Self {
        let ties =
            (0..self.totals.len() as u32).filter(|&level| self.edges(level as usize).len() > 1);
        Self { ties: ties.collect(), ..self }
    }

    fn merge_edges(&mut self, count: usize) {
        // For each of the other's levels, one more than the last edge that ended there.
        let (mut latest, mut kept) = (vec![0; count], 0);
        for level in 0..self.totals.len() {
            let edges = self.edges(level);
            self.starts[level] = kept;
            for edge in edges {
                let (end, weight) = (self.ends[edge], self.weights[edge]);
                if latest[end as usize] > self.starts[level] {
                    self.weights[latest[end as usize] as usize - 1] += weight;
                } else {
                    (self.ends[kept as usize], self.weights[kept as usize]) = (end, weight);
                    kept += 1;
                    latest[end as usize] = kept;
                }
            }
        }
        self.starts[self.totals.len()] = kept;
        self.ends.truncate(kept as usize);
        self.weights.truncate(kept as usize);
    }

    #[inline(always)]
    pub fn edges(&self, level: usize) -> Range<usize> {
        self.starts[level] as usize..self.starts[level + 1] as usize
    }

    /// That of `S`, if there is one other factor, which has `count` levels.
    pub fn diagonal(&self, count: usize) -> Vec<f64> {
        let mut diagonal = vec![0.0; count];
        for (level, total) in self.totals.iter().enumerate() {
            // A heavy edge would hide the others in a difference from the total.
            let (edges, mut before) = (self.edges(level), 0.0);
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
        diagonal
    }

    /// Turns the `totals` of this factor into means, and takes those from the totals of the `others`.
    /// Returns the squared norm that the means explain.
    pub fn eliminate(&self, totals: &mut [Quad], others: &mut [Quad]) -> Quad {
        let mut explained = Quad::default();
        for (level, total) in totals.iter_mut().enumerate() {
            let mean = *total * self.totals[level].recip();
            (explained, *total) = (explained + mean * *total, mean);
            self.edges(level)
                .for_each(|edge| self.add(others, edge, self.arity, mean * -self.weights[edge]));
        }
        explained
    }

    /// Turns those means into effects, given the effects of the `others`.
    pub fn substitute(&self, means: &mut [Quad], others: &[Quad]) {
        for (level, mean) in means.iter_mut().enumerate() {
            let terms = self
                .edges(level)
                .map(|edge| self.at(others, edge, self.arity) * self.weights[edge]);
            *mean = *mean - terms.fold(Quad::default(), |a, b| a + b) * self.totals[level].recip();
        }
    }

    /// `out = S x`.
    #[inline(always)]
    pub fn multiply(&self, x: &[Quad], out: &mut [Quad]) {
        out.fill(Quad::default());
        match self.arity {
            1 => self.add_product(x, out, 1),
            2 => self.add_product(x, out, 2),
            arity => self.add_product(x, out, arity),
        }
    }

    #[inline(always)]
    fn add_product(&self, x: &[Quad], out: &mut [Quad], arity: usize) {
        for level in self.ties.iter().map(|&level| level as usize) {
            let (edges, total) = (self.edges(level), self.totals[level]);
            // Along a chain, effects are far larger than their differences.
            let (origin, mut mean) = (self.at(x, edges.start, arity), Quad::default());
            for edge in edges.start + 1..edges.end {
                mean = mean + (self.at(x, edge, arity) - origin) * self.weights[edge];
            }
            mean = mean * total.recip();
            for edge in edges {
                let deviation = self.at(x, edge, arity) - origin - mean;
                self.add(out, edge, arity, deviation * self.weights[edge]);
            }
        }
    }

    #[inline(always)]
    fn at(&self, x: &[Quad], edge: usize, arity: usize) -> Quad {
        let mut sum = x[self.ends[edge * arity] as usize];
        for slot in 1..arity {
            sum = sum + x[self.ends[edge * arity + slot] as usize];
        }
        sum
    }

    #[inline(always)]
    fn add(&self, out: &mut [Quad], edge: usize, arity: usize, value: Quad) {
        for slot in 0..arity {
            let own = &mut out[self.ends[edge * arity + slot] as usize];
            *own = *own + value;
        }
    }
}
