//! A basis of a null space that has few dimensions in each connected component of the matrix, as
//! those of networks and of tables of dummies do.
//!
//! Two unknowns are *connected* if a row has entries for both. The part of a null vector in one
//! component is a null vector too, so one random null vector adds a dimension to every component
//! that still lacks one.

use super::normal::NormalEquations;
use super::problem::{SparseProblem, VANISHED_PROBE, random_start};
use super::solver::RefiningSolver;
use crate::double::Double;
use crate::error::Result;
use crate::matrix::{filled, require_room};
use crate::random::Generator;
use crate::scalar::{norm, sum_of_squares};
use crate::solve::iterative::union_find::{join, root_of};

/// The most pairs of further probes that are run in search of a basis. They find that of four factors
/// beside an intercept.
const MOST_PROBE_PAIRS: usize = 2;

/// Whether no row has more than two entries. One unknown then fixes all the others of its component in
/// a null vector, so each component has at most one dimension of the null space.
pub fn is_network(normal: &NormalEquations<'_>) -> Result<bool> {
    for block in &normal.blocks {
        let mut counts = filled(block.matrix.rows(), 1, 0_u8)?;
        if block.matrix.entries() > 2 * counts.len() {
            return Ok(false);
        }
        block.for_each_entry(|i, _, value| {
            if value != 0.0 && block.weight(i) > 0.0 {
                counts[i] = counts[i].saturating_add(1);
            }
        });
        if counts.iter().any(|&count| count > 2) {
            return Ok(false);
        }
    }
    Ok(true)
}

/// The connected components of the unknowns.
pub struct UnknownComponents {
    /// The least unknown in the component of each unknown.
    labels: Vec<u32>,
}

impl UnknownComponents {
    /// Finds the components by union-find. Rows of weight zero connect nothing.
    pub fn of(normal: &NormalEquations<'_>) -> Result<Self> {
        let unknowns = normal.scales.len();
        require_room::<f64>(unknowns, 8)?;
        let mut parents = Vec::from_iter(0..unknowns as u32);
        for block in &normal.blocks {
            // The column of the first entry that each row has shown.
            let mut firsts = filled(block.matrix.rows(), 1, u32::MAX)?;
            block.for_each_entry(|i, j, value| {
                if value == 0.0 || block.weight(i) == 0.0 {
                    return;
                }
                if firsts[i] == u32::MAX {
                    firsts[i] = j as u32;
                } else {
                    join(&mut parents, firsts[i], j as u32);
                }
            });
        }
        let labels = (0..unknowns as u32).map(|j| root_of(&mut parents, j)).collect();
        Ok(Self { labels })
    }

    /// Returns the sum of `term` over each component, at the index of the component's label.
    fn sums(&self, term: impl Fn(usize) -> f64) -> Vec<f64> {
        let mut sums = vec![Double::ZERO; self.labels.len()];
        for (j, &label) in self.labels.iter().enumerate() {
            let total = &mut sums[label as usize];
            let sum = Double::sum_of(total.hi, term(j));
            *total = Double { hi: sum.hi, lo: total.lo + sum.lo };
        }
        sums.iter().map(|sum| sum.hi + sum.lo).collect()
    }
}

/// Null vectors that are orthogonal under a diagonal metric, within each component.
pub struct NullBasis<'a> {
    components: &'a UnknownComponents,
    metric: &'a [f64],
    /// In each component, a vector is zero or has entries whose root mean square is 1.
    vectors: Vec<Vec<f64>>,
    /// The squared length of each vector under the metric, in each component.
    squares: Vec<Vec<f64>>,
    /// The number of non-zero parts that the vectors have.
    pub dimension: usize,
}

impl<'a> NullBasis<'a> {
    /// The relative error of the vectors of a [completed](Self::completed) basis.
    pub const ERROR: f64 = 1e-14;

    pub fn new(components: &'a UnknownComponents, metric: &'a [f64]) -> Self {
        Self { components, metric, vectors: Vec::new(), squares: Vec::new(), dimension: 0 }
    }

    /// Builds the whole basis from what is left of the `first` probe and of a few more. Returns `None`
    /// if the null space is too large for that, or if what is left is not null.
    pub fn completed(
        mut self,
        problem: &SparseProblem<'_>,
        solver: &RefiningSolver<'_>,
        first: Vec<f64>,
    ) -> Result<Option<Self>> {
        let negligible = VANISHED_PROBE * norm(&problem.probe);
        // A probe leaves a square of about a third in each dimension of the null space.
        let seems_small = sum_of_squares(&first) <= 4.0 * MOST_PROBE_PAIRS as f64;
        let mut pairs_left = if seems_small { MOST_PROBE_PAIRS } else { 0 };
        self.extend(first, negligible);
        let mut is_complete = is_network(&problem.normal)?;
        let mut generator = Generator::new(2);
        while !is_complete {
            if pairs_left == 0 {
                return Ok(None);
            }
            pairs_left -= 1;
            let starts = [(); 2].map(|()| random_start(&problem.normal, &mut generator));
            let Some(remainders) = problem.remainders_of(solver, &starts)? else { return Ok(None) };
            // A random null vector that adds nothing shows that nothing is missing.
            is_complete = !remainders.into_iter().all(|z| self.extend(z, negligible));
        }

        // A part that was short, or that mostly cancelled, has a large relative error. Running the
        // basis as probes removes it.
        if !self.vectors.iter().all(|z| problem.normal.is_null(z, Self::ERROR / 4.0)) {
            let Some(polished) = problem.remainders_of(solver, &self.vectors)? else {
                return Ok(None);
            };
            self = Self::new(self.components, self.metric);
            for z in polished {
                self.extend(z, negligible);
            }
        }
        let is_null = self.vectors.iter().all(|z| problem.is_null(z));
        Ok(if is_null { Some(self) } else { None })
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
            self.squares.push(self.components.sums(|j| z[j] * self.metric[j] * z[j]));
            self.vectors.push(z);
        }
        added > 0
    }

    /// Takes from `y` its part in the span of the basis, which leaves the minimum norm under the
    /// metric. This is modified Gram-Schmidt, which two sweeps make accurate.
    pub fn project_off(&self, y: &mut [f64]) {
        let sweeps = if self.vectors.len() > 1 { 2 } else { 1 };
        for (z, squares) in (0..sweeps).flat_map(|_| self.vectors.iter().zip(&self.squares)) {
            let along = self.components.sums(|j| z[j] * self.metric[j] * y[j]);
            for ((y, z), &label) in y.iter_mut().zip(z).zip(&self.components.labels) {
                let label = label as usize;
                if squares[label] > 0.0 {
                    *y = z.mul_add(-along[label] / squares[label], *y);
                }
            }
        }
    }
}
