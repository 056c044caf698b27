//! White's covariance, HC0 to HC3, for independent errors whose variances may differ.
//!
//! The middle factor is the Gram matrix of the scores themselves, so their triangle is its square
//! root. For a design whose rows are mostly zeros, that is the triangle of the design with the
//! squared residuals as weights.

use std::collections::BTreeMap;
use std::sync::Mutex;

use super::lone_levels;
use super::sandwich::{Middle, Sandwich};
use super::scores::Scores;
use super::sparse_scores::SparseScores;
use super::uncertainty::UNIT_LEVERAGE_SHARE;
use crate::design::{Compact, Labels, Rows, Strided, Weights};
use crate::error::Result;
use crate::kernel::scale_rows;
use crate::matrix::{
    Columns, ColumnsMut, Matrix, ViewMut, adjoint_of, as_column, collected, split_columns,
    tabulate, zeros,
};
use crate::model::predict::{predict, row_norms_of_product};
use crate::model::spec::SmallSample;
use crate::model::summary::Summary;
use crate::scalar::{EPS, NOISE_FLOOR, Scalar};
use crate::solve::geometry::range::triangle_of;
use crate::solve::plan;
use crate::solve::reduction::reduce_sparse;

/// A leverage within this of 1 means that the row is fitted exactly, whatever its value. Its
/// residual then says nothing of its variance.
pub const FULL_LEVERAGE: f64 = 1e-10;

/// The value of `1 - leverage` at which a leverage counts as 1, for a design of this `condition` number.
pub(super) fn least_slack(condition: f64) -> f64 {
    FULL_LEVERAGE.max(16.0 * EPS * condition).min(UNIT_LEVERAGE_SHARE)
}

pub struct White {
    correction: SmallSample,
    /// The number of rows over the residuals' degrees of freedom.
    rows_per_df: f64,
    /// The square root of the geometric mean of the weights.
    typical_root: f64,
}

impl White {
    pub fn new(correction: SmallSample, summary: &Summary, residual_df: f64) -> Self {
        let rows = summary.rows as f64;
        let typical_root = (summary.log_weight / rows / 2.0).exp();
        Self { correction, rows_per_df: rows / residual_df, typical_root }
    }

    fn needs_leverage(&self) -> bool {
        matches!(self.correction, SmallSample::Hc2 | SmallSample::Hc3)
    }
}

impl Sandwich for White {
    fn middle(&self, scores: &Scores<'_>) -> Result<Middle> {
        let corrected =
            CorrectedScores { white: self, scores, unit_leverage_rows: Mutex::default() };
        let mut root = match corrected.root_by_sparse_sums()? {
            Some(root) => root,
            None => {
                let triangle = triangle_of(&corrected)?;
                let (rows, columns) = triangle.data.shape();
                tabulate(columns, rows, |j, i| triangle.to_user_units(j, triangle.data[(i, j)]))?
            }
        };
        if self.correction == SmallSample::Hc1 {
            root *= self.rows_per_df.sqrt();
        }
        let rows =
            corrected.unit_leverage_rows.into_inner().expect("nothing panics under this lock");
        let rows = Vec::from_iter(rows.into_values());
        let unit_leverage_rows = tabulate(scores.inverse.rank, rows.len(), |i, j| rows[j][i])?;
        Ok(Middle { root: root.into(), unit_leverage_rows })
    }

    fn lone_levels(&self, scores: &Scores<'_>) -> Result<Vec<f64>> {
        // Each row is a cluster of its own.
        if self.needs_leverage() {
            Ok(Vec::new())
        } else {
            lone_levels::directions(scores, |row| row)
        }
    }
}

/// The scores in the basis of `Q`, with each residual corrected for its leverage under HC2 and HC3.
struct CorrectedScores<'a> {
    white: &'a White,
    scores: &'a Scores<'a>,
    /// The rows of `Q` whose leverage is 1, by their position in the data.
    unit_leverage_rows: Mutex<BTreeMap<usize, Vec<f64>>>,
}

impl CorrectedScores<'_> {
    /// Corrects each residual for its `slack`, which is `1 - leverage`. Returns the rows that have
    /// no slack, whose residuals become zero.
    fn correct(&self, residuals: &mut [f64], slack: &[f64]) -> Vec<usize> {
        let least_slack = least_slack(self.scores.inverse.extremes.cond());
        let mut without_slack = Vec::new();
        for (i, (residual, &slack)) in residuals.iter_mut().zip(slack).enumerate() {
            if slack > least_slack {
                *residual /=
                    if self.white.correction == SmallSample::Hc2 { slack.sqrt() } else { slack };
            } else {
                *residual = 0.0;
                without_slack.push(i);
            }
        }
        without_slack
    }

    /// Records that the row at `position`, whose row of `Q` is `q`, has a leverage of 1.
    fn record_unit_leverage(&self, position: usize, q: impl Iterator<Item = f64>) -> Result<()> {
        // A huge weight claims that its row has no error, and a sandwich does not rely on the
        // weights.
        let system = &self.scores.system;
        let root = Weights::roots(system.weights, position, 1)?[0].ldexp(system.weight_exponent());
        let factor = (root / self.white.typical_root).clamp(1.0, UNIT_LEVERAGE_SHARE / NOISE_FLOOR);
        let mut rows = self.unit_leverage_rows.lock().expect("nothing panics under this lock");
        rows.insert(position, q.map(|q| q * factor).collect());
        Ok(())
    }

    /// The root of the middle factor from the design's non-zero entries, if that is the cheaper
    /// way.
    fn root_by_sparse_sums(&self) -> Result<Option<Matrix<f64>>> {
        let Scores { design, system, inverse, coef, factors, .. } = self.scores;
        let compact = Compact::of(*design);
        let (m, n) = design.shape();
        if self.scores.eliminated.is_some()
            && !self.white.needs_leverage()
            && let Some(sparse) = SparseScores::new(self.scores)?
        {
            let each_row = Labels::of_codes(collected(0..m as u32)?)?;
            return self.scores.root_of(&sparse.triangle_of_sums(&each_row)?).map(Some);
        }
        if !plan::is_sparse(&compact, 0) {
            return Ok(None);
        }
        let mut roots = zeros(m, 1)?.add_scalar(1.0);
        if let Some(weights) = system.weights {
            weights.fill_roots(0, roots.as_mut_slice())?;
        }
        let mut residuals = system.b.to_matrix()? - predict(design, as_column(coef))?;
        residuals.zip_apply(&roots, |residual, root| *residual *= root * factors[n]);
        if self.white.needs_leverage() {
            let mut inverse_root = inverse.root()?;
            scale_rows(inverse_root.all_mut(), &factors[..n]);
            let mut slack = row_norms_of_product(design, inverse_root.all())?;
            slack.zip_apply(&roots, |slack, root| *slack = 1.0 - (*slack * root).powi(2));
            for row in self.correct(residuals.as_mut_slice(), slack.as_slice()) {
                // Reading such a row records it.
                self.fill(row, zeros(1, inverse.rank)?.all_mut())?;
            }
        }
        let mut squares = residuals;
        squares.zip_apply(&roots, |residual, root| *residual = (*residual * root).powi(2));
        let squares = Strided::from(squares.all());
        let no_targets = Strided::constant(&0.0, m, 0);
        let Some((triangle, _)) =
            reduce_sparse(&compact, &no_targets, Some(Weights::new(&squares)?))?
        else {
            return Ok(None);
        };
        let mut rows =
            tabulate(n, n, |i, j| triangle.to_user_units(j, triangle.data[(i, j)]) * factors[j])?;
        let mut in_basis = zeros(n, inverse.rank)?;
        inverse.transform(rows.all_mut(), in_basis.all_mut())?;
        adjoint_of(in_basis.all()).map(Some)
    }
}

impl Rows<f64> for CorrectedScores<'_> {
    fn shape(&self) -> (usize, usize) {
        (self.scores.shape().0, self.scores.inverse.rank)
    }

    fn fill(&self, start: usize, mut out: ViewMut<'_, f64>) -> Result<()> {
        let mut tile = self.scores.design_and_residuals(start, out.nrows())?;
        let (design, mut residuals) = split_columns(tile.view_mut(), self.scores.coef.len());
        self.scores.inverse.transform(design, out.all_mut())?;
        let residuals = residuals.col_mut(0);
        if self.white.needs_leverage() {
            let mut slack = vec![1.0; out.nrows()];
            for j in 0..out.ncols() {
                slack.iter_mut().zip(out.col(j)).for_each(|(slack, q)| *slack -= q * q);
            }
            for i in self.correct(residuals, &slack) {
                self.record_unit_leverage(start + i, out.row(i).iter().copied())?;
            }
        }
        scale_rows(out, residuals);
        Ok(())
    }
}
