//! The sums of the scores over clusters, for a design whose rows are mostly zeros. They are made
//! from its non-zero entries one cluster at a time, so no table of clusters and columns is held.

use super::scores::Scores;
use crate::design::{Compact, Labels, Rows, SparseRows, Strided};
use crate::error::Result;
use crate::factor::sparse::GroupSums;
use crate::factor::triangle::Triangle;
use crate::kernel::scale_columns;
use crate::matrix::{Columns, ColumnsMut, copy_of, tabulate, zeroed, zeros};
use crate::scalar::{largest_part, power_of_two, scaling_exponent};
use crate::solve::dispatch;
use crate::solve::geometry::range::triangle_of;
use crate::solve::plan::{self, ClusterSums};

/// The scores of one target, held as sparse rows of the design and a multiplier for each row.
pub struct SparseScores<'a> {
    scores: &'a Scores<'a>,
    /// The rows of the design beside the target, unless an elimination holds them already.
    rows: Option<SparseRows>,
    /// The weight of each row times its residual, divided by `scale`.
    multipliers: Vec<f64>,
    scale: f64,
}

impl<'a> SparseScores<'a> {
    /// Returns `None` if the dense scores cost less, or the entries are out of range.
    pub fn new(scores: &'a Scores<'a>) -> Result<Option<Self>> {
        let Scores { design, system, coef, .. } = scores;
        let (m, n) = design.shape();
        let mut own_rows = None;
        let mut multipliers = zeroed(m, 1)?;
        match system.weights {
            Some(weights) => weights.fill(0, &mut multipliers)?,
            None => multipliers.fill(1.0),
        }
        if let Some((elimination, target)) = scores.eliminated {
            let x = elimination.residual_combination(coef, target);
            let levels = &elimination.levels;
            let effects = tabulate(levels.count(), 1, |level, _| elimination.means.dot(level, &x))?;
            for (i, multiplier) in multipliers.iter_mut().enumerate() {
                *multiplier *= elimination.rows.dot(i, &x) - effects[levels.of[i] as usize];
            }
        } else {
            let compact = Compact::of(*design);
            if !plan::has_sparse_scores(&compact) {
                return Ok(None);
            }
            let centres = vec![0.0; compact.dense.len() + 1];
            let rows = SparseRows::of_design(&[], &compact, system.b, &centres)?;
            if !rows.is_in_safe_range() {
                return Ok(None);
            }
            let x = Vec::from_iter(coef.iter().map(|coef| -coef).chain([1.0]));
            multipliers.iter_mut().enumerate().for_each(|(i, weight)| *weight *= rows.dot(i, &x));
            own_rows = Some(rows);
        }
        let exponent = scaling_exponent(largest_part(&multipliers));
        let factor = power_of_two(-exponent);
        multipliers.iter_mut().for_each(|multiplier| *multiplier *= factor);
        let scale = power_of_two(exponent) * scores.factors[n];
        Ok(Some(Self { scores, rows: own_rows, multipliers, scale }))
    }

    /// The triangle of the sums of the scores over each cluster.
    pub fn triangle_of_sums(&self, clusters: &Labels) -> Result<Triangle<f64>> {
        let elimination = self.scores.eliminated.map(|(elimination, _)| elimination);
        let rows = self.rows.as_ref().or(elimination.map(|elimination| &elimination.rows));
        let sums = GroupSums {
            rows: rows.expect("either holds the rows"),
            multipliers: &self.multipliers,
            absorbed: elimination.map(|elimination| (&elimination.levels, &elimination.means)),
            members: clusters.members()?,
        };
        let levels = elimination.map(|elimination| &elimination.levels);
        let is_enclosed = levels.map_or(Ok(false), |levels| clusters.is_nested_in(levels))?;
        let enclosing_levels = levels.filter(|_| is_enclosed);
        let choice =
            plan::cluster_sums(sums.shape(), sums.products(), enclosing_levels.map(Labels::count));
        let triangle = dispatch::follow([choice], |choice| {
            Ok(Some(match choice {
                ClusterSums::ProductsByLevel => sums.triangle_by_level()?,
                ClusterSums::ProductsByCluster => sums.triangle_by_group()?,
                ClusterSums::DenseSums => triangle_of(&sums)?,
            }))
        })?;

        // The triangle's columns become those of the design, in the stored scale of the fit.
        let n = self.scores.coef.len();
        let mut root = copy_of(triangle.data.all())?;
        scale_columns(root.all_mut(), |j| triangle.to_user_units(j, self.scale));
        let mut of_design = zeros(root.nrows(), n)?;
        match elimination {
            Some(elimination) => elimination.project(root.all(), of_design.all_mut()),
            None => of_design.copy_from(&root.columns(0, n)),
        }
        scale_columns(of_design.all_mut(), |j| self.scores.factors[j]);
        triangle_of(&Strided::from(of_design.all()))
    }
}
