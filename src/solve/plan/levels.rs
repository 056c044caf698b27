//! The choices for models whose rows fall into levels: dummies, groups, absorbed factors and clusters.

use super::Shape;
use crate::design::{Compact, Rows};

/// Whether the triangle of a design costs less from its [non-zero entries](crate::factor::sparse).
pub fn is_sparse(design: &Compact<'_>, targets: usize) -> bool {
    let (m, n) = design.design.shape();
    let coded: usize = design.blocks.iter().map(|block| block.coding.size()).sum();
    let [m, n, k, coded, dense, values] =
        [m, n, targets, coded, design.dense.len(), design.values()].map(|count| count as f64);
    // Costs are in processor cycles. The dense one includes a pass of refinement, which the sparse
    // reduction does not need.
    let cost_per_row = 0.6 * dense * (dense / 2.0 + k) + 2.0 * (values - dense) * (values + k);
    let sparse_cost = m * cost_per_row + n * n * (n / 3.0 + k) / 3.0 + coded * n;
    let dense_cost = m * n * (4.0 + k + n / 8.0);
    !design.blocks.is_empty() && m >= 2.0 * n && sparse_cost < dense_cost
}

/// A way to fit a model to each of many groups of rows, other than the usual one. It has a name so
/// that the [dispatcher](crate::solve::dispatch) can record it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Grouping {
    /// Each group by the route that it would take alone.
    Apart,
}

/// The way to fit this many `groups`, whose rows together have this shape, if any costs less than
/// [`Route::Moments`](super::Route::Moments).
pub fn grouping(shape: Shape, groups: usize) -> Option<Grouping> {
    let [n, k] = [shape.columns, shape.targets].map(|count| count as f64);
    let m = shape.rows as f64 / groups.max(1) as f64;
    // Costs are in processor cycles for each group.
    let by_moments = k * (m * n * (4.0 + 0.8 * n) + n.powi(3) / 2.0);
    let apart = 1.5e5 + m * n * (10.0 + k) + 2.0 * n.powi(3);
    (m >= 2.0 * n && apart < by_moments).then_some(Grouping::Apart)
}

/// Whether a group whose rows are scattered, and have this shape, is copied before it is fitted. The
/// fit reads the rows three times or more, but no thread should hold a large copy.
pub fn gathers_group(shape: Shape) -> bool {
    /// The most entries in a copy, which take 32 MiB.
    const MOST_GATHERED_ENTRIES: usize = 1 << 22;
    shape.rows.saturating_mul(shape.columns + shape.targets) <= MOST_GATHERED_ENTRIES
}

/// A way to project absorbed factors out of a design, other than fitting their effects to every
/// column. It has a name so that the [dispatcher](crate::solve::dispatch) can record it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Absorption {
    /// [Elimination](crate::factor::sparse::Elimination) from the Gram matrix of sparse rows.
    Elimination,
}

/// The way to absorb factors with these numbers of `levels` that is tried before their effects are
/// fitted to every column, if any costs less than that.
pub fn absorption(design: &Compact<'_>, targets: usize, levels: &[usize]) -> Option<Absorption> {
    let (m, n) = design.design.shape();
    let most = levels.iter().copied().max().unwrap_or(1);
    let others = levels.iter().sum::<usize>() - most;
    let [m, width, most, order, factors] =
        [m, n + targets, most, others + n + targets, levels.len()].map(|count| count as f64);
    let shared = (design.dense.len() + targets) as f64;
    let per_row = design.entries_per_row() + targets as f64 + factors - 1.0;
    let per_level = order.min(shared + (per_row - shared) * m / most);
    // Costs are in processor cycles.
    let by_elimination = m * (400.0 + 3.0 * per_row.powi(2))
        + most * per_level * (2.0 * per_level).min(order)
        + order.powi(2) * (20.0 + order / 6.0);
    let by_effects = m * width * (12.0 + 5.0 * factors + width / 18.0);
    (!design.blocks.is_empty() && by_elimination < by_effects).then_some(Absorption::Elimination)
}

/// Whether absorbed factors with these numbers of `levels`, in descending order, are preconditioned
/// by peeling before the Laplacians of their pairs are factored. That is so only if the weights are
/// uneven and a third factor has few rows in each level. With two factors the Laplacian accounts for
/// any weights, and a third factor adds little difficulty if its levels have many rows.
pub fn peels_effects(levels: &[usize], weights: &[f64]) -> bool {
    let heaviest = weights.iter().copied().fold(0.0, f64::max);
    levels.get(2).is_some_and(|&third| 64 * third >= weights.len())
        && weights.iter().any(|&weight| 16.0 * weight < heaviest)
}

/// Whether the sums of a design's scores over clusters cost less from its non-zero entries.
pub fn has_sparse_scores(design: &Compact<'_>) -> bool {
    let (_, n) = design.design.shape();
    n as f64 >= 16.0 + 6.0 * design.entries_per_row()
}

/// A way to find the triangle of the [sums of sparse scores](crate::factor::sparse::GroupSums).
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ClusterSums {
    /// A Gram matrix in double-double, for small clusters within absorbed levels.
    ProductsByLevel,
    /// A Gram matrix in double-double, for sums that are sparse themselves.
    ProductsByCluster,
    /// The ordinary reduction of dense rows.
    DenseSums,
}

/// The way for sums of this shape, whose Gram matrix takes this many `products` of non-zero entries.
/// `enclosing_levels` counts the absorbed levels, if each cluster lies within one.
pub fn cluster_sums(
    (clusters, columns): (usize, usize),
    products: f64,
    enclosing_levels: Option<usize>,
) -> ClusterSums {
    let n = columns as f64;
    // Costs are in processor cycles.
    let by_reduction = clusters as f64 * n * (4.0 + n / 16.0);
    if enclosing_levels.is_some_and(|levels| clusters > 2 * levels) {
        ClusterSums::ProductsByLevel
    } else if 4.0 * products + n.powi(3) / 6.0 < by_reduction {
        ClusterSums::ProductsByCluster
    } else {
        ClusterSums::DenseSums
    }
}
