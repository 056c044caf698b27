//! Flows on a network, whose matrix has a row for each node and a column for each edge.
//!
//! An edge takes from one node what it gives to another, so the rows of a connected part of the network
//! sum to zero, and the dual cannot be solved as it stands. But that is their only dependency. So the
//! part's net demand is all of its residual. With that taken off the targets the equations are
//! consistent, and one of the rows can be left out.

use super::block::Block;
use crate::double::Double;
use crate::error::Result;
use crate::matrix::{Columns, ColumnsMut, Matrix, collected, filled, require_room};
use crate::solve::iterative::union_find::{join, root_of};

/// What has been seen of a column.
#[derive(Clone, Copy)]
enum EdgeEnds {
    Neither,
    /// An edge with one end leads out of the network.
    One {
        node: u32,
        value: f64,
    },
    Both,
}

/// The *closed* parts of a network, which are connected and which no edge leads out of.
pub struct ClosedParts {
    /// For each node in a closed part, the node of that part whose row is left out. That is the one of
    /// least weight, which is fitted least well.
    spare_nodes: Vec<Option<u32>>,
}

impl ClosedParts {
    /// Returns `None` unless every column has two opposite entries, or fewer than two entries. Rows of
    /// weight zero are no part of the network.
    pub fn of(data: &Block<'_>) -> Result<Option<Self>> {
        let (nodes, count) = data.matrix.shape;
        if data.matrix.entries() > 2 * count {
            return Ok(None);
        }
        require_room::<f64>(nodes, 4)?;
        let mut edges = filled(count, 1, EdgeEnds::Neither)?;
        let mut parents = Vec::from_iter(0..nodes as u32);
        let mut is_flow = true;
        data.matrix.for_each_entry(|i, j, entry| {
            if entry == 0.0 || data.weight(i) == 0.0 {
                return;
            }
            match edges[j] {
                EdgeEnds::Neither => edges[j] = EdgeEnds::One { node: i as u32, value: entry },
                EdgeEnds::One { node, value } if value == -entry => {
                    join(&mut parents, node, i as u32);
                    edges[j] = EdgeEnds::Both;
                }
                _ => is_flow = false,
            }
        });
        if !is_flow {
            return Ok(None);
        }

        // A part's spare node is first found at its root, which is its first node.
        let mut at_roots = collected((0..nodes as u32).map(Some))?;
        for node in 0..nodes {
            let spare = &mut at_roots[root_of(&mut parents, node as u32) as usize];
            if data.weight(node) == 0.0 {
                *spare = None;
            } else if spare.is_some_and(|spare| data.weight(node) < data.weight(spare as usize)) {
                *spare = Some(node as u32);
            }
        }
        for edge in edges {
            if let EdgeEnds::One { node, .. } = edge {
                at_roots[root_of(&mut parents, node) as usize] = None;
            }
        }
        let of_part = |node: u32| at_roots[root_of(&mut parents, node) as usize];
        Ok(Some(Self { spare_nodes: collected((0..nodes as u32).map(of_part))? }))
    }

    /// Whether a row follows from the others of its part.
    pub fn is_spare(&self, row: usize) -> bool {
        self.spare_nodes[row] == Some(row as u32)
    }

    /// Takes each part's net demand off the targets `b`, and returns the weighted norm of what was taken
    /// off each. The nodes share it in inverse proportion to their weights. Spare nodes get zero.
    pub fn balance(&self, data: &Block<'_>, b: &mut Matrix<f64>) -> Result<Vec<f64>> {
        let members = self.spare_nodes.iter().enumerate();
        let members = members.filter_map(|(node, spare)| Some((node, (*spare)? as usize)));
        let share_of = |node: usize, spare: usize| {
            Double::from(data.weight(spare)) / Double::from(data.weight(node))
        };
        let mut total_shares = filled(b.nrows(), 1, Double::ZERO)?;
        for (node, spare) in members.clone() {
            total_shares[spare] = total_shares[spare] + share_of(node, spare);
        }

        let mut norms = vec![0.0_f64; b.ncols()];
        for (target, norm) in norms.iter_mut().enumerate() {
            let mut demands = filled(b.nrows(), 1, Double::ZERO)?;
            for (node, spare) in members.clone() {
                demands[spare] = demands[spare] + b.col(target)[node].into();
            }
            for (node, spare) in members.clone() {
                let entry = &mut b.col_mut(target)[node];
                if node == spare {
                    let root = data.weight(spare).sqrt() / total_shares[spare].hi.sqrt();
                    *norm = norm.hypot(demands[spare].hi * root);
                    *entry = 0.0;
                } else {
                    let residual = demands[spare] / total_shares[spare] * share_of(node, spare);
                    *entry = (Double::from(*entry) - residual).hi;
                }
            }
        }
        Ok(norms)
    }
}
