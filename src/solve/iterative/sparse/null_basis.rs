//! A basis of a null space that has few dimensions in each connected component of the matrix, as
//! those of networks and of tables of dummies do.
//!
//! Two unknowns are *connected* if a row has entries for both. The part of a null vector in one
//! component is a null vector too, so one random null vector adds a dimension to every component
//! that still lacks one.

use super::normal::NormalEquations;
use crate::double::Double;
use crate::error::Result;
use crate::matrix::{filled, require_room};
use crate::solve::iterative::union_find::{join, root_of};

/// The connected components of the unknowns.
pub struct UnknownComponents {
    /// The least unknown in the component of each unknown.
    labels: Vec<u32>,
    /// Whether no row has more than two entries. One unknown then fixes all the others of its
    /// component in a null vector, so each component has at most one dimension of the null space.
    pub is_network: bool,
}

impl UnknownComponents {
    /// Finds the components by union-find. Rows of weight zero connect nothing.
    pub fn of(normal: &NormalEquations<'_>) -> Result<Self> {
        let unknowns = normal.scales.len();
        require_room::<f64>(unknowns, 8)?;
        let mut parents = Vec::from_iter(0..unknowns as u32);
        let mut is_network = true;
        for block in &normal.blocks {
            // The number of entries that each row has shown so far, and the column of the first.
            let mut rows = filled(block.matrix.rows(), 1, (0_u32, 0_u32))?;
            block.for_each_entry(|i, j, value| {
                if value == 0.0 || block.weight(i) == 0.0 {
                    return;
                }
                let (count, first) = &mut rows[i];
                if *count == 0 {
                    *first = j as u32;
                } else {
                    join(&mut parents, *first, j as u32);
                }
                *count = count.saturating_add(1);
                is_network &= *count <= 2;
            });
        }
        let labels = (0..unknowns as u32).map(|j| root_of(&mut parents, j)).collect();
        Ok(Self { labels, is_network })
    }

    /// Returns the sum of `term` over each component, at the index of the component's label.
    fn sums(&self, term: impl Fn(usize) -> f64) -> Vec<f64> {
        let mut sums = vec![Double::ZERO; self.labels.len()];
        for (j, &label) in self.labels.iter().enumerate() {
            sums[label as usize] = sums[label as usize] + term(j).into();
        }
        sums.iter().map(|sum| sum.hi).collect()
    }
}

/// Null vectors that are orthogonal under a diagonal metric, within each component.
pub struct NullBasis<'a> {
    pub components: &'a UnknownComponents,
    pub metric: &'a [f64],
    /// In each component, a vector is zero or has entries whose root mean square is 1.
    pub vectors: Vec<Vec<f64>>,
    /// The number of non-zero parts that the vectors have.
    pub dimension: usize,
}

impl<'a> NullBasis<'a> {
    pub fn new(components: &'a UnknownComponents, metric: &'a [f64]) -> Self {
        Self { components, metric, vectors: Vec::new(), dimension: 0 }
    }

    /// Adds what is new in the null vector `z`, and returns whether anything was. A part that is no
    /// longer than `negligible` is an error of the solver.
    pub fn extend(&mut self, mut z: Vec<f64>, negligible: f64) -> bool {
        self.project_off(&mut z);
        let squares = self.components.sums(|j| z[j] * z[j]);
        let sizes = self.components.sums(|_| 1.0);
        let is_new = |label: usize| squares[label] > negligible * negligible;
        let added = (0..squares.len()).filter(|&label| is_new(label)).count();
        for (entry, &label) in z.iter_mut().zip(&self.components.labels) {
            let label = label as usize;
            *entry *= if is_new(label) { (sizes[label] / squares[label]).sqrt() } else { 0.0 };
        }
        if added > 0 {
            self.dimension += added;
            self.vectors.push(z);
        }
        added > 0
    }

    /// Takes from `y` its part in the span of the basis, which leaves the minimum norm under the
    /// metric. This is modified Gram-Schmidt, which two sweeps make accurate.
    pub fn project_off(&self, y: &mut [f64]) {
        let sweeps = if self.vectors.len() > 1 { 2 } else { 1 };
        for z in (0..sweeps).flat_map(|_| &self.vectors) {
            let along = self.components.sums(|j| z[j] * self.metric[j] * y[j]);
            let squares = self.components.sums(|j| z[j] * self.metric[j] * z[j]);
            for ((y, z), &label) in y.iter_mut().zip(z).zip(&self.components.labels) {
                let label = label as usize;
                if squares[label] > 0.0 {
                    *y = z.mul_add(-along[label] / squares[label], *y);
                }
            }
        }
    }
}
