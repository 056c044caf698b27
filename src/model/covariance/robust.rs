//! Sandwich covariances. White's allow the variance of the errors to differ from row to row.
//!
//! With `Q = A F` orthonormal, the covariance is `F (Sᵀ S) Fᵀ`, where row `i` of `S` is that of `Q`
//! times its residual. The triangle of `S` is a square root of the middle factor. For sparse rows it
//! is that of `A`, with the squared residuals as weights, times `F`.

use std::collections::BTreeMap;
use std::sync::Mutex;

use super::{Dependence, Root};
use crate::design::{Compact, Design, Rows, Strided, System, Weights};
use crate::error::Result;
use crate::factor::dense::inner;
use crate::factor::householder::{Qr, Side};
use crate::factor::triangle::Triangle;
use crate::kernel::{Tile, scale_rows, subtract_product};
use crate::matrix::{
    Columns, ColumnsMut, Matrix, ViewMut, adjoint_of, as_column, copy_into, copy_of, split_columns,
    tabulate, zeros,
};
use crate::model::Covariance;
use crate::model::predict::{predict, spread};
use crate::model::reduce::reduce_sparse;
use crate::scalar::{EPS, NOISE_FLOOR, Scalar};
use crate::solve::geometry::range::triangle_of;
use crate::solve::inverse::Inverse;
use crate::solve::plan;

/// Within this of 1, leverage means that a row is fitted exactly whatever its value. Its residual
/// then says nothing of its variance.
pub const FULL_LEVERAGE: f64 = 1e-10;
/// An estimate rests on such rows if they give this share of its classical standard error.
pub const RESTS_ON: f64 = 1e-5;

/// A least-squares fit of one target, with its rows.
pub struct Sandwich<'a> {
    pub design: Design<'a>,
    pub system: &'a System<'a, f64>,
    pub df_resid: f64,
    pub triangle: &'a Triangle<f64>,
    pub inverse: &'a Inverse<'a, f64>,
    pub kind: Covariance,
    /// The root of the geometric mean of the weights.
    pub typical_root: f64,
}

/// The rows of `S` for one target, in its stored scale.
struct Scores<'a> {
    sandwich: &'a Sandwich<'a>,
    factors: Vec<f64>,
    y: Matrix<f64>,
    /// They are made from the rows of `A` instead, to be summed before they are multiplied by `F`.
    is_raw: bool,
    /// The rows of `Q` whose leverage is 1, by position.
    alone: Mutex<BTreeMap<usize, Vec<f64>>>,
}

impl Rows<f64> for Scores<'_> {
    fn shape(&self) -> (usize, usize) {
        let (m, n, _) = self.sandwich.system.shape();
        (m, if self.is_raw { n } else { self.sandwich.inverse.rank })
    }

    fn fill(&self, start: usize, mut out: ViewMut<'_, f64>) -> Result<()> {
        let Sandwich { system, inverse, .. } = *self.sandwich;
        let mut tile = Tile::new(out.nrows(), self.factors.len())?;
        system.fill(start, tile.view_mut(), &self.factors)?;
        let (a, mut b) = split_columns(tile.view_mut(), self.y.nrows());
        subtract_product(b.all_mut(), a.all(), self.y.all());
        match self.is_raw {
            true => copy_into(out.all_mut(), a.all()),
            false => inverse.transform(a, out.all_mut())?,
        }
        let residuals = b.col_mut(0);
        if self.sandwich.needs_leverage() {
            let mut slack = vec![1.0; out.nrows()];
            (0..out.ncols()).for_each(|j| {
                slack.iter_mut().zip(out.col(j)).for_each(|(slack, q)| *slack -= q * q)
            });
            for i in self.sandwich.inflate(residuals, &slack) {
                // A huge weight claims that its row has no error, and a sandwich takes no one's word for that.
                let root = Weights::roots(system.weights, start + i, 1)?[0]
                    .ldexp(system.weight_exponent());
                let factor = (root / self.sandwich.typical_root).clamp(1.0, RESTS_ON / NOISE_FLOOR);
                let mut alone = self.alone.lock().expect("nothing panics under this lock");
                alone.insert(start + i, out.row(i).iter().map(|q| q * factor).collect());
            }
        }
        scale_rows(out, residuals);
        Ok(())
    }
}

impl Scores<'_> {
    /// Rows with the same products as `S`, from the design's non-zero entries if that is their way.
    fn sparse_rows(&self, coef: &[f64]) -> Result<Option<Matrix<f64>>> {
        let Sandwich { design, system, inverse, .. } = *self.sandwich;
        let (compact, (m, n)) = (Compact::of(design), design.shape());
        if !plan::is_sparse(&compact, 0) {
            return Ok(None);
        }
        let (mut scores, mut roots) = (system.b.to_matrix()?, zeros(m, 1)?.add_scalar(1.0));
        system.weights.map(|weights| weights.fill_roots(0, roots.as_mut_slice())).transpose()?;
        scores -= predict(&design, as_column(coef))?;
        scores.zip_apply(&roots, |score, root| *score *= root * self.factors[n]);
        if self.sandwich.needs_leverage() {
            let mut root = inverse.root()?;
            scale_rows(root.all_mut(), &self.factors[..n]);
            let mut slack = spread(&design, root.all())?;
            slack.zip_apply(&roots, |slack, root| *slack = 1.0 - (*slack * root).powi(2));
            for row in self.sandwich.inflate(scores.as_mut_slice(), slack.as_slice()) {
                self.fill(row, zeros(1, inverse.rank)?.all_mut())?;
            }
        }
        scores.zip_apply(&roots, |score, root| *score = (*score * root).powi(2));
        let (squares, nothing) = (Strided::from(scores.all()), Strided::constant(&0.0, m, 0));
        let Some((own, _)) = reduce_sparse(&compact, &nothing, Some(Weights::new(&squares)?))?
        else {
            return Ok(None);
        };
        let mut rows = tabulate(n, n, |i, j| own.unstored(j, own.data[(i, j)]) * self.factors[j])?;
        let mut result = zeros(n, inverse.rank)?;
        inverse.transform(rows.all_mut(), result.all_mut()).map(|()| Some(result))
    }
}

impl Sandwich<'_> {
    fn needs_leverage(&self) -> bool {
        matches!(self.kind, Covariance::Hc2 | Covariance::Hc3)
    }

    /// Allows for `1 - leverage` in the residuals. Returns the rows where there is no `slack`, whose
    /// residuals become zero.
    fn inflate(&self, residuals: &mut [f64], slack: &[f64]) -> Vec<usize> {
        let least = FULL_LEVERAGE.max(16.0 * EPS * self.inverse.extremes.cond()).min(RESTS_ON);
        let mut alone = Vec::new();
        for (i, (residual, &slack)) in residuals.iter_mut().zip(slack).enumerate() {
            if slack > least {
                *residual /= if self.kind == Covariance::Hc2 { slack.sqrt() } else { slack };
            } else {
                *residual = 0.0;
                alone.push(i);
            }
        }
        alone
    }
    fn scores(&self, coef: &[f64], is_raw: bool) -> Result<Scores<'_>> {
        let factor = |j| 1.0.ldexp(self.system.weight_exponent() - self.triangle.exponent(j));
        let (factors, y) = (
            (0..=coef.len()).map(factor).collect(),
            self.triangle.stored_coefficients(as_column(coef))?,
        );
        Ok(Scores { sandwich: self, factors, y, is_raw, alone: Mutex::default() })
    }

    /// The middle factor where errors are related, in the same scale and with no correction for bias.
    pub fn correlated_root(&self, coef: &[f64], dependence: &Dependence) -> Result<Root> {
        let [added, removed] = dependence.middle(&self.scores(coef, true)?)?.map(|own| {
            let (count, n) = own.data.shape();
            let mut rows = tabulate(count, n, |i, j| own.unstored(j, own.data[(i, j)]))?;
            let mut result = zeros(count, self.inverse.rank)?;
            if count > 0 {
                self.inverse.transform(rows.all_mut(), result.all_mut())?;
            }
            adjoint_of(result.all())
        });
        Ok(Root { added: added?, removed: removed? })
    }

    /// `L`, with `L Lᵀ = Sᵀ S`, in the stored scale of the target, whose coefficients are `coef`; and,
    /// as columns, the rows of `Q` that HC2 and HC3 must leave out for their leverage of 1.
    pub fn middle_root(&self, coef: &[f64]) -> Result<(Matrix<f64>, Matrix<f64>)> {
        let (m, scores) = (self.system.shape().0, self.scores(coef, false)?);
        let mut root = match scores.sparse_rows(coef)? {
            Some(rows) => adjoint_of(rows.all())?,
            None => {
                let middle = triangle_of(&scores)?;
                tabulate(middle.unknowns(), middle.data.nrows(), |j, i| {
                    middle.unstored(j, middle.data[(i, j)])
                })?
            }
        };
        if self.kind == Covariance::Hc1 {
            root *= (m as f64 / self.df_resid).sqrt();
        }
        let alone = scores.alone.into_inner().expect("nothing panics under this lock");
        let alone: Vec<_> = alone.into_values().collect();
        Ok((root, tabulate(self.inverse.rank, alone.len(), |i, j| alone[j][i])?))
    }

    /// Wald's F for the hypothesis that the fit is no more than `constant`, a direction in the
    /// rows of the triangle, or than nothing. A direction of `middle` within `floor` of zero has no variance.
    pub fn wald(&self, middle: &Root, constant: Option<&[f64]>, floor: f64) -> Result<f64> {
        let rank = self.inverse.rank;
        let q = self.inverse.image(self.triangle.r())?;
        let along = |constant| Qr::new(Tile::copy_of(inner(q.all(), as_column(constant))?.all())?);
        let (rotation, first) =
            (constant.map(along).transpose()?, usize::from(constant.is_some()).min(rank));
        let beyond_constant = |matrix: &Matrix<f64>| {
            let mut rotated = copy_of(matrix.all())?;
            rotation.iter().try_for_each(|own| own.apply(rotated.all_mut(), Side::Adjoint))?;
            copy_of(rotated.rows_range(first..))
        };
        let fit = beyond_constant(&inner(q.all(), self.triangle.z())?)?;
        middle.map(beyond_constant)?.wald(fit.as_slice(), rank - first, floor)
    }
}
