//! An approximate Cholesky factor of a graph's Laplacian (Kyng and Sachdeva; Gao, Kyng and Spielman).
//!
//! Eliminating a vertex joins all its neighbours to each other. Here a random tree stands in for that
//! clique, with weights that are right on average, so the edges never grow in number. For two
//! neighbours or one it is exact, and vertices go in the order of their degrees.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::graph::Graph;
use crate::error::Result;
use crate::interrupt;
use crate::kernel::Quad;
use crate::matrix::require_room;
use crate::random::Generator;

/// The other vertex, and the weight.
type Edge = (u32, f64);

/// Vertices between checks for Ctrl-C.
const POLL_VERTICES: usize = 1024;

#[derive(Default)]
pub struct Laplacian {
    /// In the order of elimination: the vertex, the reciprocal of its weight or 0, and its `shares`' end.
    pivots: Vec<(u32, f64, usize)>,
    shares: Vec<Edge>,
}

/// The edges that are left. Lists still hold those to vertices that are gone.
struct Remainder {
    lists: Vec<Vec<Edge>>,
    degrees: Vec<usize>,
    generator: Generator,
    sums: Vec<f64>,
}

impl Remainder {
    /// Joins the ends of `star`, each to one that is heavier.
    fn join(&mut self, star: &mut [Edge]) {
        star.sort_unstable_by(|a, b| b.1.total_cmp(&a.1).then(a.0.cmp(&b.0)));
        self.sums.clear();
        star.iter().for_each(|edge| self.sums.push(self.sums.last().unwrap_or(&0.0) + edge.1));
        for (i, &(from, weight)) in star.iter().enumerate().skip(1) {
            let heavier = self.sums[i - 1];
            let drawn = heavier * (self.generator.signed::<f64>() + 1.0) / 2.0;
            let to = star[self.sums[..i - 1].partition_point(|&sum| sum <= drawn)].0;
            let weight = weight * (heavier / self.sums[star.len() - 1]);
            for (a, b) in [(from, to), (to, from)].into_iter().filter(|_| weight > 0.0) {
                self.lists[a as usize].push((b, weight));
                self.degrees[a as usize] += 1;
            }
        }
    }
}

impl Laplacian {
    /// Of a graph with one other factor, of `count` levels, which are the first vertices. The graph's
    /// own levels follow if they are `kept`. Otherwise it is the Laplacian that their elimination leaves.
    pub fn new(graph: &Graph, count: usize, kept: bool) -> Result<Self> {
        // The lists and the factor, in numbers for each edge.
        require_room::<f64>(graph.ends.len(), 16)?;
        let (lists, degrees) = (vec![Vec::new(); count], vec![0; count]);
        let mut left = Remainder { lists, degrees, generator: Generator::new(1), sums: Vec::new() };
        let (mut factor, mut star) = (Self::default(), Vec::new());
        for level in 0..graph.totals.len() {
            star.clear();
            star.extend(graph.edges(level).map(|edge| (graph.ends[edge], graph.weights[edge])));
            if kept {
                factor.push((count + level) as u32, &star);
            }
            left.join(&mut star);
            if level % POLL_VERTICES == 0 {
                interrupt::poll()?;
            }
        }

        // A vertex is queued again when its degree falls, or is found to have risen.
        let (mut queued, mut is_gone) = (left.degrees.clone(), vec![false; count]);
        let mut queue = BinaryHeap::from_iter(queued.iter().copied().zip(0..count).map(Reverse));
        while let Some(Reverse((degree, vertex))) = queue.pop() {
            if is_gone[vertex] || degree != queued[vertex] {
                continue;
            }
            if left.degrees[vertex] > degree {
                queued[vertex] = left.degrees[vertex];
                queue.push(Reverse((queued[vertex], vertex)));
                continue;
            }
            let mut star = std::mem::take(&mut left.lists[vertex]);
            star.retain(|edge| !is_gone[edge.0 as usize]);
            star.iter().for_each(|edge| left.degrees[edge.0 as usize] -= 1);
            star.sort_by_key(|edge| edge.0);
            star.dedup_by(|edge, first| (edge.0 == first.0).then(|| first.1 += edge.1).is_some());
            is_gone[vertex] = true;
            factor.push(vertex as u32, &star);
            left.join(&mut star);
            for other in star.into_iter().map(|edge| edge.0 as usize) {
                if left.degrees[other] < queued[other] {
                    queued[other] = left.degrees[other];
                    queue.push(Reverse((queued[other], other)));
                }
            }
            if factor.pivots.len() % POLL_VERTICES == 0 {
                interrupt::poll()?;
            }
        }
        Ok(factor)
    }

    fn push(&mut self, vertex: u32, star: &[Edge]) {
        let total: f64 = star.iter().map(|edge| edge.1).sum();
        let reciprocal = if total.is_normal() { total.recip() } else { 0.0 };
        self.shares.extend(star.iter().map(|&(other, weight)| (other, weight * reciprocal)));
        self.pivots.push((vertex, reciprocal, self.shares.len()));
    }

    /// The last vertex of each connected component gets zero.
    pub fn solve(&self, values: &mut [Quad]) {
        let shares = |i: usize| {
            &self.shares[i.checked_sub(1).map_or(0, |i| self.pivots[i].2)..self.pivots[i].2]
        };
        for (i, &(vertex, ..)) in self.pivots.iter().enumerate() {
            let own = values[vertex as usize];
            for &(other, share) in shares(i) {
                values[other as usize] = values[other as usize] + own * share;
            }
        }
        for (i, &(vertex, reciprocal, _)) in self.pivots.iter().enumerate().rev() {
            let terms = shares(i).iter().map(|&(other, share)| values[other as usize] * share);
            values[vertex as usize] =
                terms.fold(values[vertex as usize] * reciprocal, |a, b| a + b);
        }
    }
}
