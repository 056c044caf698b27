//! An approximate Cholesky factor of a graph's Laplacian (Kyng and Sachdeva; Gao, Kyng and
//! Spielman).
//!
//! Eliminating a vertex joins all its neighbours to each other. Here a random tree stands in for
//! that clique, with weights that are right on average, so the edges never grow in number. For two
//! neighbours or one it is exact, and vertices go in the order of their degrees.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::graph::Graph;
use super::ldl::{Edge, SparseLdl};
use crate::error::Result;
use crate::interrupt;
use crate::matrix::require_room;
use crate::random::Generator;

/// The number of vertices between checks for Ctrl-C.
const POLL_VERTICES: usize = 1024;

/// The edges that the eliminations so far have left.
struct RemainingGraph {
    /// The edges of each vertex, which still include those to vertices that are gone.
    lists: Vec<Vec<Edge>>,
    degrees: Vec<usize>,
    generator: Generator,
    /// Scratch space for the cumulative weights of a star.
    sums: Vec<f64>,
}

impl RemainingGraph {
    /// Adds the random tree that stands for the clique on `star`, the edges of an eliminated
    /// vertex. Each neighbour is joined to a heavier one, which is drawn in proportion to its
    /// weight.
    fn join(&mut self, star: &mut [Edge]) {
        star.sort_unstable_by(|a, b| b.weight.total_cmp(&a.weight).then(a.other.cmp(&b.other)));
        self.sums.clear();
        star.iter().for_each(|edge| self.sums.push(self.sums.last().unwrap_or(&0.0) + edge.weight));
        for (i, &Edge { other: from, weight }) in star.iter().enumerate().skip(1) {
            let heavier = self.sums[i - 1];
            let drawn = heavier * (self.generator.signed::<f64>() + 1.0) / 2.0;
            let to = star[self.sums[..i - 1].partition_point(|&sum| sum <= drawn)].other;
            let weight = weight * (heavier / self.sums[star.len() - 1]);
            if weight > 0.0 {
                for (vertex, other) in [(from, to), (to, from)] {
                    self.lists[vertex as usize].push(Edge { other, weight });
                    self.degrees[vertex as usize] += 1;
                }
            }
        }
    }
}

/// Factors the Laplacian of a `graph` from one factor to one other. The `count` levels of the
/// other factor are the first vertices. With `keeps_first_factor`, the levels of the first
/// factor follow them. Without, the result is the factor of the Schur complement that their
/// elimination leaves.
pub fn factor(graph: &Graph, count: usize, keeps_first_factor: bool) -> Result<SparseLdl> {
    // The lists and the factor take the room of 16 numbers for each edge and each vertex.
    require_room::<f64>(graph.ends.len() + count, 16)?;
    let mut remaining = RemainingGraph {
        lists: vec![Vec::new(); count],
        degrees: vec![0; count],
        generator: Generator::new(1),
        sums: Vec::new(),
    };
    let mut factor = SparseLdl::default();
    let mut star = Vec::new();
    let edge_at = |index: usize| Edge { other: graph.ends[index], weight: graph.weights[index] };
    for level in 0..graph.levels() {
        star.clear();
        star.extend(graph.edges(level).map(edge_at));
        if keeps_first_factor {
            factor.push((count + level) as u32, total_weight(&star), &star)?;
        }
        remaining.join(&mut star);
        if level % POLL_VERTICES == 0 {
            interrupt::poll()?;
        }
    }

    // A vertex is queued again when its degree falls, or is found to have risen.
    let mut queued = remaining.degrees.clone();
    let mut is_gone = vec![false; count];
    let mut queue = BinaryHeap::from_iter(queued.iter().copied().zip(0..count).map(Reverse));
    while let Some(Reverse((degree, vertex))) = queue.pop() {
        if is_gone[vertex] || degree != queued[vertex] {
            continue;
        }
        if remaining.degrees[vertex] > degree {
            queued[vertex] = remaining.degrees[vertex];
            queue.push(Reverse((queued[vertex], vertex)));
            continue;
        }
        let mut star = std::mem::take(&mut remaining.lists[vertex]);
        star.retain(|edge| !is_gone[edge.other as usize]);
        star.iter().for_each(|edge| remaining.degrees[edge.other as usize] -= 1);
        star.sort_by_key(|edge| edge.other);
        star.dedup_by(|edge, first| {
            let is_parallel = edge.other == first.other;
            if is_parallel {
                first.weight += edge.weight;
            }
            is_parallel
        });
        is_gone[vertex] = true;
        factor.push(vertex as u32, total_weight(&star), &star)?;
        remaining.join(&mut star);
        for other in star.into_iter().map(|edge| edge.other as usize) {
            if remaining.degrees[other] < queued[other] {
                queued[other] = remaining.degrees[other];
                queue.push(Reverse((queued[other], other)));
            }
        }
        if factor.order() % POLL_VERTICES == 0 {
            interrupt::poll()?;
        }
    }
    Ok(factor)
}

fn total_weight(star: &[Edge]) -> f64 {
    star.iter().map(|edge| edge.weight).sum()
}
