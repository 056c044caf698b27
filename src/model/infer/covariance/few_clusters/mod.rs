//! The clustered covariances that correct each cluster's residuals for its leverage: CR2 (Bell and
//! McCaffrey) and CR3, which is the jackknife over clusters.
//!
//! With `H` the hat matrix of all the columns and the absorbed effects, cluster `g` has the score
//! `Q_gᵀ (I - H_gg)^-p e_g`, where the power `p` is 1/2 for CR2 and 1 for CR3. The matrix is
//! symmetric, so it is applied once to `Q_g`, and the [adjusted](adjustment) rows then serve every
//! target. [`effects`] gives the part of `H` that absorbed factors make, and [`satterthwaite`] the
//! degrees of freedom of CR2.

mod adjustment;
mod effects;
mod satterthwaite;

pub use satterthwaite::Satterthwaite;

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use super::root::Root;
use super::sandwich::{Middle, Sandwich};
use super::scores::Scores;
use super::white::least_slack;
use crate::design::{Labels, RowsByLevel, Split, Strided, Weights};
use crate::error::{Error, Result};
use crate::interrupt;
use crate::kernel::add_inner;
use crate::matrix::{
    Columns, ColumnsMut, Matrix, ViewMut, as_column, copy_into, row_blocks, split_columns,
    split_rows, tabulate, zeroed, zeros,
};
use crate::model::data::{Data, read_labels};
use crate::model::spec::ClusterCorrection;
use crate::parallel;
use crate::solve::geometry::range::triangle_of;
use adjustment::Adjuster;
use effects::{CrossedEffects, DividedEffects};
use satterthwaite::Contributions;

/// The clusters are divided into about this many tasks, whatever the number of threads.
const TASKS: usize = 16;
/// A task has at least this many rows, unless it is the last.
const LEAST_TASK_ROWS: usize = 2048;
/// Reading a row out of order takes as long as this many floating-point operations.
const REORDERING_COST: f64 = 64.0;

pub struct FewClusters {
    correction: ClusterCorrection,
    absorbed: DividedEffects,
    /// The rows of each cluster.
    members: RowsByLevel,
    /// The corrected rows of `Q`. They are made for the first target, and then serve all the others.
    adjusted: OnceLock<AdjustedDesign>,
}

/// The orthonormal factor of the design, with each cluster's rows corrected for their leverage.
struct AdjustedDesign {
    /// The rows, in the order of [`FewClusters::members`].
    rows: Matrix<f64>,
    /// The directions, as columns, that only one cluster identifies.
    unit_leverage_directions: Matrix<f64>,
    satterthwaite: Option<Arc<Satterthwaite>>,
}

impl FewClusters {
    pub fn new(correction: ClusterCorrection, data: &Data<'_>) -> Result<Self> {
        let clusterings = data.structure.cluster.as_ref().map_or(Ok(Vec::new()), read_labels)?;
        let Ok([clusters]) = <[Labels; 1]>::try_from(clusterings) else {
            return Err(Error::Invalid("CR2 and CR3 need cluster, with one column".into()));
        };
        super::clustered::require_two_clusters(&clusters)?;
        let absorbed = DividedEffects::new(data, &clusters)?;
        let members = absorbed.members_of(&clusters)?;
        Ok(Self { correction, absorbed, members, adjusted: OnceLock::new() })
    }

    fn clusters(&self) -> usize {
        self.members.starts.len() - 1
    }

    /// The places of some consecutive clusters' rows in the order of `members`.
    fn places(&self, clusters: Range<usize>) -> Range<usize> {
        self.members.starts[clusters.start] as usize..self.members.starts[clusters.end] as usize
    }

    /// Divides the clusters into runs that have about the same number of rows.
    fn tasks(&self) -> Vec<Range<usize>> {
        let least_rows = LEAST_TASK_ROWS.max(self.members.rows.len() / TASKS);
        let mut tasks = Vec::new();
        let mut first = 0;
        for end in 1..=self.clusters() {
            if self.places(first..end).len() >= least_rows || end == self.clusters() {
                tasks.push(first..end);
                first = end;
            }
        }
        tasks
    }

    /// Returns the matrix that `fill` writes in tiles of rows, with its rows in the order of `members`.
    fn in_cluster_order(
        &self,
        width: usize,
        fill: impl Fn(usize, ViewMut<'_, f64>) -> Result<()> + Sync,
    ) -> Result<Matrix<f64>> {
        let order = &self.members.rows;
        let m = order.len();
        let mut matrix = zeros(m, width)?;
        let tile_rows = Split::of::<f64>(m, width, width).tile_rows;
        let work = REORDERING_COST * (m * (width + 1)) as f64;
        parallel::for_each(row_blocks(matrix.all_mut(), tile_rows), work, |(start, block)| {
            fill(start, block)?;
            interrupt::poll()
        })?;
        if !order.is_sorted() {
            parallel::for_each(matrix.as_mut_slice().chunks_mut(m), work, |column| {
                let mut given = zeroed::<f64>(m, 1)?;
                given.copy_from_slice(column);
                column.iter_mut().zip(order).for_each(|(entry, &row)| *entry = given[row as usize]);
                Ok(())
            })?;
        }
        Ok(matrix)
    }

    /// Forms the rows of `Q` in the order of the clusters, and corrects each cluster's rows for their
    /// leverage. Under CR2 it also collects what the degrees of freedom need.
    fn adjust(&self, scores: &Scores<'_>) -> Result<AdjustedDesign> {
        let rank = scores.inverse.rank;
        let is_cr2 = self.correction == ClusterCorrection::Cr2;
        if is_cr2 {
            satterthwaite::check_size(self.clusters(), rank, self.absorbed.crossed_levels())?;
        }
        let tasks = self.tasks();
        let roots = match scores.system.weights {
            Some(weights) => Some(Weights::roots(Some(weights), 0, self.members.rows.len())?),
            None => None,
        };
        let effects = CrossedEffects::new(&self.absorbed, &self.members, roots.as_deref(), &tasks)?;
        let mut rows = self.in_cluster_order(rank, |start, out| {
            let mut tile = scores.design_and_residuals(start, out.nrows())?;
            let (mut design, _) = split_columns(tile.view_mut(), scores.coef.len());
            if !self.absorbed.is_empty() {
                // The effects span the intercept, whose leverage must not count twice.
                design.col_mut(0).fill(0.0);
            }
            scores.inverse.transform(design, out)
        })?;

        let least_slack = least_slack(scores.inverse.extremes.cond());
        let adjuster = Adjuster { correction: self.correction, least_slack };
        let basis_size = effects.rank() + rank;
        let mut outcomes =
            Vec::from_iter(tasks.iter().map(|_| {
                (Vec::<f64>::new(), Contributions::new(rank, basis_size, self.clusters()))
            }));
        let mut blocks = Vec::new();
        let mut rest = rows.all_mut();
        for task in &tasks {
            let block;
            (block, rest) = split_rows(rest, self.places(task.clone()).len());
            blocks.push(block);
        }
        let work = self.members.rows.len() as f64 * (REORDERING_COST + 8.0 * (rank * rank) as f64)
            + self.clusters() as f64 * 64.0 * (basis_size * basis_size) as f64;
        let items = tasks.iter().zip(blocks).zip(&mut outcomes);
        parallel::for_each(items, work, |((task, mut block), (directions, contributions))| {
            let mut reader = effects.reader();
            let first = self.places(task.clone()).start;
            for cluster in task.clone() {
                let places = self.places(cluster..cluster + 1);
                let local = reader.read(cluster)?;
                let rows = block.rows_mut(places.start - first, places.len());
                let leverage = adjuster.adjust(rows, &local)?;
                directions.extend(&leverage.unit_leverage_directions);
                if is_cr2 {
                    let loadings = effects.in_orthonormal_basis(&local, &leverage.overlaps)?;
                    contributions.add(&leverage.variance, &loadings)?;
                }
                interrupt::poll()?;
            }
            Ok(())
        })?;

        let (directions, contributions): (Vec<_>, Vec<_>) = outcomes.into_iter().unzip();
        let directions = directions.concat();
        let unit_leverage_directions = Matrix::from_vec(rank, directions.len() / rank, directions);
        let satterthwaite =
            if is_cr2 { Some(Arc::new(Satterthwaite::new(contributions)?)) } else { None };
        Ok(AdjustedDesign { rows, unit_leverage_directions, satterthwaite })
    }
}

impl Sandwich for FewClusters {
    fn middle(&self, scores: &Scores<'_>) -> Result<Middle> {
        let adjusted = parallel::once(&self.adjusted, || self.adjust(scores))?;
        let residuals = self.in_cluster_order(1, |start, out| {
            let tile = scores.design_and_residuals(start, out.nrows())?;
            copy_into(out, tile.view().columns(scores.coef.len(), 1));
            Ok(())
        })?;
        let rank = scores.inverse.rank;
        let work = 32.0 * adjusted.rows.len() as f64;
        let clusters_per_task = self.clusters().div_ceil(TASKS);
        let shape = (rank, self.clusters());
        let sums = parallel::by_columns(shape, clusters_per_task, work, |first, mut sums| {
            for j in 0..sums.ncols() {
                let places = self.places(first + j..first + j + 1);
                let rows = adjusted.rows.rows(places.start, places.len());
                add_inner(sums.columns_mut(j, 1), rows, as_column(&residuals.as_slice()[places]));
            }
            Ok(())
        })?;
        let triangle = triangle_of::<f64>(&Strided::from(sums.all()).transposed())?;
        let count = self.clusters() as f64;
        let factor = match self.correction {
            ClusterCorrection::Cr2 => 1.0,
            ClusterCorrection::Cr3 => ((count - 1.0) / count).sqrt(),
        };
        let root = tabulate(rank, triangle.data.nrows(), |j, i| {
            factor * triangle.to_user_units(j, triangle.data[(i, j)])
        })?;
        Ok(Middle {
            root: Root::from(root),
            unit_leverage_rows: adjusted.unit_leverage_directions.clone(),
        })
    }

    fn satterthwaite(&self) -> Option<Arc<Satterthwaite>> {
        self.adjusted.get()?.satterthwaite.clone()
    }

    fn test_df(&self, _residual_df: f64) -> f64 {
        self.clusters() as f64 - 1.0
    }

    fn most_restrictions(&self) -> f64 {
        self.clusters() as f64 - 1.0
    }

    fn counts(&self) -> Vec<usize> {
        vec![self.clusters()]
    }
}
