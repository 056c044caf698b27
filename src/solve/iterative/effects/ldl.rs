//! A sparse factorisation `L D Lᵀ`, which a preconditioner builds one column at a time.

use crate::error::Result;
use crate::kernel::Quad;
use crate::matrix::make_room;

/// An edge, as one of its vertices sees it.
#[derive(Clone, Copy)]
pub struct Edge {
    /// The vertex at the other end.
    pub other: u32,
    pub weight: f64,
}

/// One step of the elimination.
#[derive(Clone, Copy)]
struct EliminatedVertex {
    vertex: u32,
    /// The reciprocal of the vertex's pivot, or 0 if that is zero or out of range.
    reciprocal: f64,
    /// Where the vertex's edges end in [`SparseLdl::shares`].
    shares_end: usize,
}

#[derive(Default)]
pub struct SparseLdl {
    /// The vertices in the order of their elimination.
    pivots: Vec<EliminatedVertex>,
    /// The edges that each vertex had when it was eliminated, with their weights divided by its
    /// pivot. Negated, they are the columns of `L`.
    shares: Vec<Edge>,
}

impl SparseLdl {
    /// Records the elimination of `vertex`. Its column of the matrix has `pivot` on the diagonal,
    /// and the negated weights of `star` elsewhere.
    pub fn push(&mut self, vertex: u32, pivot: f64, star: &[Edge]) -> Result<()> {
        make_room(&mut self.shares, star.len())?;
        make_room(&mut self.pivots, 1)?;
        let reciprocal = if pivot.is_normal() { pivot.recip() } else { 0.0 };
        self.shares
            .extend(star.iter().map(|&edge| Edge { weight: edge.weight * reciprocal, ..edge }));
        self.pivots.push(EliminatedVertex { vertex, reciprocal, shares_end: self.shares.len() });
        Ok(())
    }

    /// The number of vertices that have been eliminated.
    pub fn order(&self) -> usize {
        self.pivots.len()
    }

    /// Overwrites `values` with the solution of `L D Lᵀ x = values`. A vertex whose pivot is zero,
    /// as is the last of each connected component of a Laplacian, gets zero.
    pub fn solve(&self, values: &mut [Quad]) {
        let shares = |i: usize| {
            let start = i.checked_sub(1).map_or(0, |before| self.pivots[before].shares_end);
            &self.shares[start..self.pivots[i].shares_end]
        };
        for (i, pivot) in self.pivots.iter().enumerate() {
            let value = values[pivot.vertex as usize];
            for &Edge { other, weight } in shares(i) {
                values[other as usize] = values[other as usize] + value * weight;
            }
        }
        for (i, &EliminatedVertex { vertex, reciprocal, .. }) in
            self.pivots.iter().enumerate().rev()
        {
            let terms = shares(i).iter().map(|edge| values[edge.other as usize] * edge.weight);
            values[vertex as usize] =
                terms.fold(values[vertex as usize] * reciprocal, |a, b| a + b);
        }
    }
}
