//! The degrees of freedom of CR2, for any linear functions of the coefficients.
//!
//! Take independent normal errors of variance 1, and `q` functions that are orthonormal directions `W`
//! in the basis of `Q`. Their estimated covariance then has the mean `I`, and its entries' variances
//! add up to `Σ_gh tr(P_gh²) + tr(P_gh)²`, where `P_gh` is the covariance of the scores of clusters `g`
//! and `h`. A Wishart matrix with the same total has `q (q + 1) / total` degrees of freedom (Pustejovsky
//! and Tipton). For one function, that is Satterthwaite's approximation.
//!
//! `P_gg` is `Wᵀ S_g W`, and any other is `-Wᵀ T_gᵀ T_h W`. The *loadings* `T_g` are the products of the
//! adjusted rows with an orthonormal basis of the design and the crossed effects. The total is a
//! quadratic form in each cluster's matrices, so those of many clusters can be *pooled*: replaced by
//! the fewer rows of their triangle. The pooled pairs include each cluster with itself, which is
//! taken off again. A cluster of high leverage stays separate, since that difference would cancel.

use crate::error::{Error, Result};
use crate::factor::dense::inner;
use crate::factor::householder::{triangularize, upper_part};
use crate::matrix::{Columns, ColumnsMut, Matrix, View, adjoint_of, reserved, tabulate, zeros};
use crate::scalar::sum_of_squares;

/// A cluster stays separate if some column of its loadings has a squared norm above this.
const LARGEST_POOLED_SQUARE: f64 = 4.0;
/// Loadings of at most this many entries are pooled quickly, however many clusters there are.
const SMALL_LOADINGS: usize = 1000;
/// The most entries in the loadings of all the clusters, unless they are small.
const MOST_LOADING_ENTRIES: usize = 200_000_000;
/// A pool is reduced to its triangle once it has this many more matrices than twice the triangle.
const POOL_SLACK: usize = 256;

/// Refuses a model whose degrees of freedom would take too much memory.
pub fn check_size(clusters: usize, rank: usize, crossed_levels: usize) -> Result<()> {
    let entries = rank * (rank + crossed_levels);
    if entries > SMALL_LOADINGS && entries.saturating_mul(clusters) > MOST_LOADING_ENTRIES {
        return Err(Error::Invalid(format!(
            "the degrees of freedom of CR2 need {entries} numbers for each of {clusters} clusters, \
             and the limit is {MOST_LOADING_ENTRIES} in all; absorb the dummies that are nested in \
             the clusters, or use CR3"
        )));
    }
    Ok(())
}

/// A list of matrices that each have `size` entries. Only the sum of a quadratic form over them is ever
/// needed, so they may be replaced by fewer matrices that give the same sum.
struct MatrixPool {
    size: usize,
    entries: Vec<f64>,
}

impl MatrixPool {
    fn count(&self) -> usize {
        self.entries.len() / self.size
    }

    fn append(&mut self, entries: &[f64]) -> Result<()> {
        let out_of_memory = Error::OutOfMemory { rows: self.size, columns: self.count() };
        self.entries.try_reserve(entries.len()).map_err(|_| out_of_memory)?;
        self.entries.extend(entries);
        Ok(())
    }

    /// Appends some matrices, and reduces the pool if it has grown large.
    fn add(&mut self, entries: &[f64]) -> Result<()> {
        self.append(entries)?;
        if self.count() >= 2 * self.size + POOL_SLACK { self.reduce() } else { Ok(()) }
    }

    /// Replaces the matrices by no more than `size` others that have the same Gram matrix.
    fn reduce(&mut self) -> Result<()> {
        if self.count() > self.size {
            let mut rows = adjoint_of(View::from_slice(&self.entries, self.size, self.count()))?;
            triangularize(rows.all_mut(), self.size)?;
            self.entries = adjoint_of(upper_part(rows.rows(0, self.size))?.all())?.data.into();
        }
        Ok(())
    }

    /// Returns the matrices side by side, where each has `rows` rows.
    fn into_matrix(self, rows: usize) -> Result<Matrix<f64>> {
        let mut entries = reserved(self.entries.len(), 1)?;
        entries.extend(self.entries);
        Ok(Matrix::from_vec(rows, entries.len() / rows, entries))
    }
}

/// The matrices that one task collects from its clusters. Those of all the tasks are merged into the
/// fields of [`Satterthwaite`] that have the same names.
pub struct Contributions {
    rank: usize,
    /// Whether there are enough clusters for pooling to save work.
    may_pool: bool,
    variances: MatrixPool,
    separate: MatrixPool,
    pooled: MatrixPool,
    self_pairs: MatrixPool,
}

impl Contributions {
    pub fn new(rank: usize, basis_size: usize, clusters: usize) -> Self {
        let pool = |columns| MatrixPool { size: rank * columns, entries: Vec::new() };
        Self {
            rank,
            may_pool: clusters > basis_size,
            variances: pool(rank),
            separate: pool(basis_size),
            pooled: pool(basis_size),
            self_pairs: pool(rank),
        }
    }

    /// Adds the matrices `S_g` and `T_g` of one cluster.
    pub fn add(&mut self, variance: &Matrix<f64>, loadings: &Matrix<f64>) -> Result<()> {
        self.variances.add(variance.as_slice())?;
        let transposed = adjoint_of(loadings.all())?;
        let is_modest = |j| sum_of_squares(loadings.col(j)) <= LARGEST_POOLED_SQUARE;
        if self.may_pool && (0..self.rank).all(is_modest) {
            self.self_pairs.add(inner(loadings.all(), loadings.all())?.as_slice())?;
            self.pooled.add(transposed.as_slice())
        } else {
            self.separate.append(transposed.as_slice())
        }
    }
}

/// All that the degrees of freedom need of the rows. Each field has matrices side by side, with a row
/// for each column of `Q`.
pub struct Satterthwaite {
    /// The number of rows in a cluster's loadings.
    pub basis_size: usize,
    /// The pool of every cluster's `S_g`.
    pub variances: Matrix<f64>,
    /// The `T_gᵀ` of each cluster that stays separate.
    pub separate: Matrix<f64>,
    /// The pool of the other clusters' `T_gᵀ`.
    pub pooled: Matrix<f64>,
    /// The pool of those clusters' `T_gᵀ T_g`.
    pub self_pairs: Matrix<f64>,
}

impl Satterthwaite {
    /// Merges the contributions of some runs of clusters, of which there must be at least one.
    pub fn new(parts: Vec<Contributions>) -> Result<Self> {
        let mut parts = parts.into_iter();
        let mut all = parts.next().expect("there are clusters");
        for part in parts {
            all.variances.add(&part.variances.entries)?;
            all.separate.append(&part.separate.entries)?;
            all.pooled.add(&part.pooled.entries)?;
            all.self_pairs.add(&part.self_pairs.entries)?;
        }
        for pool in [&mut all.variances, &mut all.pooled, &mut all.self_pairs] {
            pool.reduce()?;
        }
        Ok(Self {
            basis_size: all.pooled.size / all.rank,
            variances: all.variances.into_matrix(all.rank)?,
            separate: all.separate.into_matrix(all.rank)?,
            pooled: all.pooled.into_matrix(all.rank)?,
            self_pairs: all.self_pairs.into_matrix(all.rank)?,
        })
    }

    /// Whether the matrices have the shapes that go with a design of this `rank`.
    pub fn matches(&self, rank: usize) -> bool {
        let has_blocks = |matrix: &Matrix<f64>, columns: usize| {
            matrix.nrows() == rank && matrix.ncols().is_multiple_of(columns)
        };
        (1..=self.basis_size).contains(&rank)
            && has_blocks(&self.variances, rank)
            && has_blocks(&self.self_pairs, rank)
            && has_blocks(&self.separate, self.basis_size)
            && has_blocks(&self.pooled, self.basis_size)
    }

    /// The floating-point operations of [`Self::wishart_df`] for one direction.
    pub fn cost(&self) -> f64 {
        let loadings = self.separate.ncols() + self.pooled.ncols();
        2.0 * loadings as f64 * (self.basis_size + 3 * self.variances.nrows()) as f64
    }

    /// The degrees of freedom of the estimated covariance of some orthonormal `directions`.
    pub fn wishart_df(&self, directions: View<'_, f64>) -> Result<f64> {
        let q = directions.ncols();
        let mut total = total_variance(&self.variances, directions)?
            - total_variance(&self.self_pairs, directions)?;
        // For each direction `w`, these have a column `T_g w` for each cluster.
        let separate = inner(self.separate.all(), directions)?;
        let pooled = inner(self.pooled.all(), directions)?;
        let separate = Vec::from_iter((0..q).map(|s| folded(separate.col(s), self.basis_size)));
        let pooled = Vec::from_iter((0..q).map(|s| folded(pooled.col(s), self.basis_size)));
        total += over_pairs(&separate, &separate, true)?;
        total += 2.0 * over_pairs(&separate, &pooled, false)?;
        total += over_pooled_pairs(&pooled)?;
        Ok((q * (q + 1)) as f64 / total)
    }
}

/// Views `entries` as a matrix of this many `rows`.
fn folded(entries: &[f64], rows: usize) -> View<'_, f64> {
    View::from_slice(entries, rows, entries.len() / rows)
}

/// Returns the sum of `tr(P²) + tr(P)²` over some symmetric `matrices` `S`, where `P = Wᵀ S W`.
fn total_variance(matrices: &Matrix<f64>, directions: View<'_, f64>) -> Result<f64> {
    let rank = directions.nrows();
    let images = inner(matrices.all(), directions)?;
    let mut traces = vec![0.0; matrices.ncols() / rank];
    let mut total = 0.0;
    for s in 0..directions.ncols() {
        let columns = inner(directions, folded(images.col(s), rank))?;
        total += sum_of_squares(columns.as_slice());
        traces.iter_mut().zip(columns.row(s).iter()).for_each(|(trace, entry)| *trace += entry);
    }
    Ok(total + sum_of_squares(&traces))
}

/// Returns the sum of `tr(P_gh²) + tr(P_gh)²` over each cluster `g` of `first` and `h` of `second`.
/// If those `are_same` clusters, the pairs with `g = h` are left out.
fn over_pairs(first: &[View<'_, f64>], second: &[View<'_, f64>], are_same: bool) -> Result<f64> {
    let products = |s: usize, t: usize| {
        let mut products = inner(first[s], second[t])?;
        if are_same {
            products.fill_diagonal(0.0);
        }
        Result::Ok(products)
    };
    let mut traces = zeros::<f64>(first[0].ncols(), second[0].ncols())?;
    let mut total = 0.0;
    if traces.is_empty() {
        return Ok(total);
    }
    for s in 0..first.len() {
        for t in 0..s {
            total += 2.0 * products(s, t)?.dot(&products(t, s)?);
        }
        let diagonal = products(s, s)?;
        total += sum_of_squares(diagonal.as_slice());
        traces += diagonal;
    }
    Ok(total + sum_of_squares(traces.as_slice()))
}

/// Returns the sum of [`over_pairs`] for all pairs of `pooled` clusters. It sums over the clusters
/// first, so that its matrices have the order of the basis.
fn over_pooled_pairs(pooled: &[View<'_, f64>]) -> Result<f64> {
    if pooled[0].is_empty() {
        return Ok(0.0);
    }
    let by_cluster = pooled.iter().map(|&matrix| adjoint_of(matrix)).collect::<Result<Vec<_>>>()?;
    let mut total = 0.0;
    for s in 0..pooled.len() {
        for t in 0..=s {
            let sums = inner(by_cluster[s].all(), by_cluster[t].all())?;
            let order = sums.nrows();
            let symmetric = tabulate(order, order, |i, j| sums[(i, j)] + sums[(j, i)])?;
            total += sum_of_squares(symmetric.as_slice()) * if s == t { 0.5 } else { 1.0 };
        }
    }
    Ok(total)
}
