//! The part of a cluster's hat matrix that absorbed effects make.
//!
//! An effect whose levels each lie in one cluster is *nested*. The residuals and the projected design
//! are orthogonal to it within each cluster, so it needs no correction. The others are *crossed*.
//! Their dummies, less what the nested effects explain of them, count as columns of the design, and
//! only their Gram matrices are ever formed. The columns of a varying slope are treated as dummies are.

use std::ops::Range;
use std::sync::Arc;

use crate::design::{Labels, RowsByLevel, Slope};
use crate::error::{Error, Result};
use crate::factor::dense::{inner, invert_upper, product};
use crate::factor::semidefinite::PivotedCholesky;
use crate::interrupt;
use crate::matrix::{
    Columns, ColumnsMut, Matrix, View, ViewMut, adjoint_of, copy_into, identity, tabulate, zeros,
};
use crate::model::data::{Data, read_labels};
use crate::model::prepare::absorb::{self, Slopes};
use crate::parallel;
use crate::solve::iterative::effects::LevelColumns;

/// The most levels of crossed effects, whose Gram matrix is dense.
const MOST_CROSSED_LEVELS: usize = 2000;
/// A dummy depends on the others if they leave less than this share of its squared norm.
const LEAST_PIVOT_SHARE: f64 = 1e-11;
/// Several nested factors are projected out of this many dummies at a time.
const DUMMIES_PER_PROJECTION: usize = 32;
/// A cluster's Gram matrix is kept for its second use if it has at most this many entries for each
/// row.
const MOST_KEPT_ENTRIES_PER_ROW: usize = 2;
/// The mark of a level that has no column.
const ABSENT: u32 = u32::MAX;

/// Some absorbed factors and varying slopes.
struct Terms {
    factors: Vec<Labels>,
    slopes: Vec<Slope>,
}

impl Terms {
    /// The columns of each factor, and then of each slope.
    fn columns(&self) -> impl Iterator<Item = LevelColumns<'_>> {
        let of_slopes = self.slopes.iter().map(LevelColumns::of_slope);
        self.factors.iter().map(LevelColumns::of_factor).chain(of_slopes)
    }
}

/// The absorbed effects, divided by how they lie in the clusters.
pub struct DividedEffects {
    nested: Terms,
    crossed: Terms,
    /// Whether all the nested effects have the same levels, and so are orthogonal.
    is_one_nested_factor: bool,
}

impl DividedEffects {
    pub fn new(data: &Data<'_>, clusters: &Labels) -> Result<Self> {
        let factors = data.structure.absorb.as_ref().map_or(Ok(Vec::new()), read_labels)?;
        let slopes =
            Slopes::read(data.structure.slopes.as_ref(), &factors, data.weights()?)?.columns;
        let (factors, crossed_factors) =
            partition(factors, |factor| factor.is_nested_in(clusters))?;
        let (slopes, crossed_slopes) =
            partition(slopes, |slope| slope.labels.is_nested_in(clusters))?;
        let nested = Terms { factors, slopes };
        let levels = || nested.columns().map(|columns| &columns.labels.of);
        let is_one_nested_factor =
            nested.factors.len() <= 1 && levels().zip(levels().skip(1)).all(|(a, b)| a == b);
        let crossed = Terms { factors: crossed_factors, slopes: crossed_slopes };
        let absorbed = Self { nested, crossed, is_one_nested_factor };
        if !is_one_nested_factor && absorbed.nested.factors.is_empty() {
            return Err(Error::Invalid(
                "CR2 and CR3 take the slopes of several factors that are nested in the clusters only \
                 beside the levels of one; write g[t] for g[[t]]"
                    .into(),
            ));
        }
        let levels = absorbed.crossed_levels();
        if levels > MOST_CROSSED_LEVELS {
            return Err(Error::Invalid(format!(
                "CR2 and CR3 take at most {MOST_CROSSED_LEVELS} absorbed levels that are not nested \
                 in the clusters, and there are {levels}; leave out cov_type for plain clustered errors"
            )));
        }
        Ok(absorbed)
    }

    /// Whether nothing is absorbed.
    pub fn is_empty(&self) -> bool {
        self.nested.factors.is_empty() && self.crossed.factors.is_empty()
    }

    pub fn crossed_levels(&self) -> usize {
        self.crossed.columns().map(|columns| columns.labels.count()).sum()
    }

    /// Lists the rows of each cluster. Those of a level of the first nested factor stay together.
    pub fn members_of(&self, clusters: &Labels) -> Result<RowsByLevel> {
        match self.nested.columns().next() {
            Some(nested) if self.crossed_levels() > 0 => {
                clusters.members_in_order(&nested.labels.members()?.rows)
            }
            _ => clusters.members(),
        }
    }
}

/// The weighted dummies of the crossed levels that one cluster has.
#[derive(Default)]
pub struct LocalEffects {
    /// The position of each dummy among those of the whole sample.
    positions: Vec<usize>,
    /// The entries that are not zero, in the order of their rows.
    entries: Vec<DummyEntry>,
    /// The Gram matrix of the dummies, once the nested effects are projected out of them.
    pub gram: Matrix<f64>,
    /// These dummies' rows and columns of the inverse of the whole sample's Gram matrix.
    pub inverse: Matrix<f64>,
}

/// An entry of a cluster's dummies.
#[derive(Clone, Copy)]
struct DummyEntry {
    row: u32,
    column: u32,
    value: f64,
}

impl LocalEffects {
    pub fn count(&self) -> usize {
        self.positions.len()
    }

    /// Returns the products of the dummies with some `columns` on the cluster's rows.
    pub fn totals(&self, columns: View<'_, f64>) -> Result<Matrix<f64>> {
        let mut totals = zeros(self.count(), columns.ncols())?;
        for j in 0..columns.ncols() {
            let given = columns.col(j);
            let sums = totals.col_mut(j);
            for &DummyEntry { row, column, value } in &self.entries {
                sums[column as usize] += value * given[row as usize];
            }
        }
        Ok(totals)
    }

    /// Adds the dummies times `coef` to `out`.
    pub fn add_product(&self, mut out: ViewMut<'_, f64>, coef: View<'_, f64>) {
        for j in 0..out.ncols() {
            let coef = coef.col(j);
            let out = out.col_mut(j);
            for &DummyEntry { row, column, value } in &self.entries {
                out[row as usize] += value * coef[column as usize];
            }
        }
    }

    /// The squared norm of each dummy.
    fn squares(&self) -> Vec<f64> {
        let mut squares = vec![0.0; self.count()];
        self.entries.iter().for_each(|entry| squares[entry.column as usize] += entry.value.powi(2));
        squares
    }
}

/// The crossed effects of all the clusters.
pub struct CrossedEffects<'a> {
    absorbed: &'a DividedEffects,
    members: &'a RowsByLevel,
    /// The square root of each row's weight.
    roots: Option<&'a [f64]>,
    /// For each crossed level, the position of its dummy, or [`ABSENT`] if that depends on the others.
    positions: Vec<u32>,
    /// The matrix `R⁻ᵀ`, where the Gram matrix of the independent dummies is `Rᵀ R`.
    inverse_root: Matrix<f64>,
    /// The inverse of that Gram matrix.
    inverse: Matrix<f64>,
    /// For some clusters, the crossed levels that they have, and those levels' Gram matrix.
    kept_grams: Vec<Option<(Vec<usize>, Matrix<f64>)>>,
}

impl<'a> CrossedEffects<'a> {
    /// Sums the clusters' Gram matrices, a task at a time, and inverts the sum.
    pub fn new(
        absorbed: &'a DividedEffects,
        members: &'a RowsByLevel,
        roots: Option<&'a [f64]>,
        tasks: &[Range<usize>],
    ) -> Result<Self> {
        let levels = absorbed.crossed_levels();
        let mut effects = Self {
            absorbed,
            members,
            roots,
            positions: (0..levels as u32).collect(),
            inverse_root: zeros(0, 0)?,
            inverse: zeros(0, 0)?,
            kept_grams: Vec::new(),
        };
        if levels == 0 {
            return Ok(effects);
        }
        // The last column has the squared norms of the dummies before any projection.
        let sum_task = |task: usize| {
            let mut reader = effects.reader();
            let mut sums = zeros::<f64>(levels, levels + 1)?;
            let mut kept = Vec::new();
            for cluster in tasks[task].clone() {
                let local = reader.dummies(cluster);
                let gram = effects.projected_gram(cluster, &local)?;
                for (j, (&position, square)) in
                    local.positions.iter().zip(local.squares()).enumerate()
                {
                    let column = sums.col_mut(position);
                    local
                        .positions
                        .iter()
                        .zip(gram.col(j))
                        .for_each(|(&i, term)| column[i] += term);
                    sums[(position, levels)] += square;
                }
                let is_small = gram.len() <= MOST_KEPT_ENTRIES_PER_ROW * members.of(cluster).len();
                kept.push(if is_small { Some((local.positions, gram)) } else { None });
                interrupt::poll()?;
            }
            Ok((sums, kept))
        };
        let work = 256.0 * members.rows.len() as f64;
        let (sums, kept_grams) =
            parallel::reduce(tasks.len(), work, sum_task, |(sums, mut kept), (more, later)| {
                kept.extend(later);
                Ok((sums + more, kept))
            })?;
        let PivotedCholesky { kept, r } =
            PivotedCholesky::new(sums.columns(0, levels), sums.col(levels), LEAST_PIVOT_SHARE)?;
        let mut r_inverse = identity(kept.len(), kept.len())?;
        invert_upper(r.all(), r_inverse.all_mut())?;
        effects.inverse_root = adjoint_of(r_inverse.all())?;
        effects.inverse = inner(effects.inverse_root.all(), effects.inverse_root.all())?;
        effects.positions.fill(ABSENT);
        (0..).zip(kept).for_each(|(position, level)| effects.positions[level] = position);
        effects.kept_grams = kept_grams;
        Ok(effects)
    }

    /// The number of independent dummies.
    pub fn rank(&self) -> usize {
        self.inverse.nrows()
    }

    pub fn reader(&self) -> ClusterReader<'_> {
        ClusterReader { effects: self, columns: vec![ABSENT; self.positions.len()] }
    }

    /// Takes products with a cluster's dummies and then with `Q`, and returns those with an
    /// orthonormal basis of all the crossed effects and then with `Q`.
    pub fn in_orthonormal_basis(
        &self,
        local: &LocalEffects,
        products: &Matrix<f64>,
    ) -> Result<Matrix<f64>> {
        let levels = local.count();
        let rest = products.nrows() - levels;
        let mut result = zeros(self.rank() + rest, products.ncols())?;
        if levels > 0 {
            let basis =
                tabulate(self.rank(), levels, |i, j| self.inverse_root[(i, local.positions[j])])?;
            let of_effects = product(basis.all(), products.rows(0, levels))?;
            copy_into(result.rows_mut(0, self.rank()), of_effects.all());
        }
        copy_into(result.rows_mut(self.rank(), rest), products.rows(levels, rest));
        Ok(result)
    }

    fn root(&self, row: u32) -> f64 {
        self.roots.map_or(1.0, |roots| roots[row as usize])
    }

    /// Returns the Gram matrix of a cluster's dummies, once the nested effects are projected out of them.
    fn projected_gram(&self, cluster: usize, local: &LocalEffects) -> Result<Matrix<f64>> {
        let rows = self.members.of(cluster);
        if !self.absorbed.is_one_nested_factor {
            return self.gram_by_iteration(rows, local);
        }
        let mut gram = zeros::<f64>(local.count(), local.count())?;
        for of_row in local.entries.chunk_by(|a, b| a.row == b.row) {
            add_outer_product(&mut gram, of_row, 1.0);
        }
        // Each nested column takes off the outer product of its own products with the dummies.
        let mut places = vec![ABSENT; local.count()];
        let mut totals = Vec::<DummyEntry>::new();
        for nested in self.absorbed.nested.columns() {
            let level_of = |row: &u32| nested.labels.of[*row as usize];
            let value = |row: u32| self.root(row) * nested.value(row as usize);
            let mut entries = local.entries.iter().peekable();
            let mut end = 0;
            for level in rows.chunk_by(|a, b| level_of(a) == level_of(b)) {
                end += level.len();
                while let Some(&entry) = entries.next_if(|entry| (entry.row as usize) < end) {
                    let place = &mut places[entry.column as usize];
                    if *place == ABSENT {
                        *place = totals.len() as u32;
                        totals.push(DummyEntry { value: 0.0, ..entry });
                    }
                    totals[*place as usize].value += entry.value * value(rows[entry.row as usize]);
                }
                let square: f64 = level.iter().map(|&row| value(row).powi(2)).sum();
                if square.is_normal() {
                    add_outer_product(&mut gram, &totals, -square.recip());
                }
                totals.drain(..).for_each(|total| places[total.column as usize] = ABSENT);
            }
        }
        Ok(gram)
    }

    /// Finds [`Self::projected_gram`] by the within transformation of the dummies on the cluster's `rows`.
    fn gram_by_iteration(&self, rows: &[u32], local: &LocalEffects) -> Result<Matrix<f64>> {
        let Terms { factors, slopes } = &self.absorbed.nested;
        let factors =
            factors.iter().map(|factor| factor.restricted(rows)).collect::<Result<Vec<_>>>()?;
        let slopes = slopes.iter().map(|slope| {
            let values = rows.iter().map(|&row| slope.values[row as usize]).collect();
            Ok(Slope { labels: slope.labels.restricted(rows)?, values })
        });
        let slopes = Arc::new(Slopes::of_columns(slopes.collect::<Result<_>>()?));
        let roots = Vec::from_iter(rows.iter().map(|&row| self.root(row)));
        let mut gram = zeros(local.count(), local.count())?;
        for first in (0..local.count()).step_by(DUMMIES_PER_PROJECTION) {
            let width = DUMMIES_PER_PROJECTION.min(local.count() - first);
            let mut dummies = zeros(rows.len(), width)?;
            let selection = tabulate(local.count(), width, |i, j| f64::from(i == first + j))?;
            local.add_product(dummies.all_mut(), selection.all());
            let projected = absorb::weighted_residuals(dummies, &factors, &slopes, &roots)?;
            copy_into(gram.columns_mut(first, width), local.totals(projected.all())?.all());
        }
        Ok(gram)
    }
}

/// Adds `factor` times the outer product of a sparse vector to `matrix`.
fn add_outer_product(matrix: &mut Matrix<f64>, vector: &[DummyEntry], factor: f64) {
    for outer in vector {
        let column = matrix.col_mut(outer.column as usize);
        let multiple = factor * outer.value;
        vector.iter().for_each(|entry| column[entry.column as usize] += multiple * entry.value);
    }
}

/// Reads the crossed effects of one cluster after another.
pub struct ClusterReader<'a> {
    effects: &'a CrossedEffects<'a>,
    /// Scratch space for each dummy's column in the current cluster. Between clusters, all are [`ABSENT`].
    columns: Vec<u32>,
}

impl ClusterReader<'_> {
    /// Lists a cluster's dummies in the order in which its rows meet them, and leaves the matrices empty.
    fn dummies(&mut self, cluster: usize) -> LocalEffects {
        let CrossedEffects { absorbed, members, positions, .. } = self.effects;
        let rows = members.of(cluster);
        let mut local = LocalEffects::default();
        let crossed = Vec::from_iter(absorbed.crossed.columns());
        local.entries.reserve(rows.len() * crossed.len());
        for (place, &row) in (0..).zip(rows) {
            let mut offset = 0;
            for columns in &crossed {
                let position = positions[offset + columns.labels.of[row as usize] as usize];
                offset += columns.labels.count();
                if position == ABSENT {
                    continue;
                }
                let column = &mut self.columns[position as usize];
                if *column == ABSENT {
                    *column = local.positions.len() as u32;
                    local.positions.push(position as usize);
                }
                local.entries.push(DummyEntry {
                    row: place,
                    column: *column,
                    value: self.effects.root(row) * columns.value(row as usize),
                });
            }
        }
        local.positions.iter().for_each(|&position| self.columns[position] = ABSENT);
        local
    }

    /// Returns a cluster's independent dummies, with their matrices.
    pub fn read(&mut self, cluster: usize) -> Result<LocalEffects> {
        let effects = self.effects;
        if effects.rank() == 0 {
            return Ok(LocalEffects::default());
        }
        let local = self.dummies(cluster);
        let count = local.count();
        let gram = match &effects.kept_grams[cluster] {
            Some((levels, gram)) => {
                let is_independent = |&j: &usize| effects.positions[levels[j]] != ABSENT;
                let kept = Vec::from_iter((0..levels.len()).filter(is_independent));
                tabulate(count, count, |i, j| gram[(kept[i], kept[j])])?
            }
            None => effects.projected_gram(cluster, &local)?,
        };
        let positions = &local.positions;
        let inverse = tabulate(count, count, |i, j| effects.inverse[(positions[i], positions[j])])?;
        Ok(LocalEffects { gram, inverse, ..local })
    }
}

/// Splits `items` into those that pass a `test`, which may fail, and the others.
fn partition<T>(items: Vec<T>, test: impl Fn(&T) -> Result<bool>) -> Result<(Vec<T>, Vec<T>)> {
    let mut passed = Vec::new();
    let mut others = Vec::new();
    for item in items {
        if test(&item)? { passed.push(item) } else { others.push(item) }
    }
    Ok((passed, others))
}
