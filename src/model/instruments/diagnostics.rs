//! The tests of a fit with instruments: of their strength, of their validity, and of whether they
//! were needed. Every count of degrees of freedom is a rank.

use super::joint::{Joint, invert};
use super::model::TwoStageModel;
use crate::error::Result;
use crate::factor::dense::{inner, product};
use crate::factor::householder::{Apply, Qr};
use crate::factor::triangle::Triangle;
use crate::kernel::Tile;
use crate::matrix::{Columns, ColumnsMut, Matrix, as_column, copy_of, tabulate};
use crate::model::infer::questions::Test;
use crate::model::summary::Summary;
use crate::model::{Group, Statistics};

/// The tests for a group of targets that share their observations.
pub struct Diagnostics {
    /// For each endogenous column, Wald's F of the excluded instruments in its first stage.
    pub weak_instruments: Vec<Test>,
    /// For each target, Sargan's test of the overidentifying restrictions. It is given as an F with
    /// an infinite denominator, which is χ² over its degrees of freedom. The list is empty if the
    /// second stage is not identified.
    pub sargan: Vec<Test>,
    /// For each target, Wu and Hausman's F for the hypothesis that no column is endogenous. The
    /// list is empty if the second stage is not identified.
    pub wu_hausman: Vec<Test>,
}

impl Diagnostics {
    /// Tests the strength of the instruments, from the first stage's `summary` and its fit.
    pub(super) fn of_first_stage(
        model: &TwoStageModel,
        summary: &Summary,
        fit: &Group,
    ) -> Result<Self> {
        let triangle = summary.on_domains(&model.first.layout, &fit.domains)?;
        let beyond_controls = fit_beyond(&triangle, model.controls())?;
        let count = beyond_controls.nrows();
        let restricted = |coef: &Matrix<f64>| {
            let (n, k) = coef.shape();
            let stored = tabulate(n, k, |j, i| triangle.to_user_units(j, coef[(j, i)]))?;
            product(beyond_controls.all(), stored.all())
        };
        let uncertainty = fit.uncertainty()?;
        let coef = fit.coef_on_domains()?;
        let test = |target: usize| {
            let mut statistic = f64::NAN;
            let scale = uncertainty.scales[target];
            if count > 0 && !scale.is_nan() {
                let values = restricted(&copy_of(as_column(coef.col(target)))?)?;
                let root = uncertainty.root(target).map(|part| Ok(restricted(part)? * scale))?;
                statistic = root.wald(values, count, uncertainty.floor(target))?[0];
            }
            Ok(Test { statistic, numerator_df: count as f64, denominator_df: uncertainty.df })
        };
        let weak_instruments = (0..fit.targets.len()).map(test).collect::<Result<_>>()?;
        Ok(Self { weak_instruments, sargan: Vec::new(), wu_hausman: Vec::new() })
    }

    /// Adds the tests of the targets, whose second stage has these `statistics`. `corrected` is the
    /// joint triangle with the corrected targets.
    pub(super) fn add_second_stage(
        &mut self,
        joint: &Joint<'_>,
        corrected: &Triangle<f64>,
        statistics: &[Statistics],
    ) -> Result<()> {
        let model = joint.model;
        let whole = &joint.summary.triangle;
        let targets = Vec::from_iter(0..statistics.len());
        // What lies outside the joint design is in every residual, and would only cancel.
        let inside_design = |triangle: &Triangle<f64>| {
            let mut inside = triangle.with_targets(&targets)?;
            inside.rss.fill(0.0);
            Result::Ok(inside)
        };
        let given = inside_design(whole)?;
        let corrected = inside_design(corrected)?;

        // Sargan's test asks how much of the second stage's residual the instruments explain.
        let fitted = joint.with_fitted(0..model.controls());
        let second = Misfit::of(&joint.fitted_triangle(&corrected, &fitted)?)?;
        let on_instruments = Misfit::of(&corrected.select(&model.first_columns(), &targets)?)?;
        let restrictions = on_instruments.rank.saturating_sub(second.rank) as f64;

        // Wu and Hausman's test asks whether the fitted columns improve ordinary least squares.
        let ordinary = Misfit::of(&given.select(&model.second_columns(), &targets)?)?;
        let with_fitted = joint.with_fitted(model.second_columns());
        let augmented = Misfit::of(&joint.fitted_triangle(&given, &with_fitted)?)?;
        let suspects = augmented.rank.saturating_sub(ordinary.rank) as f64;
        let df = joint.summary.free_rows().saturating_sub(augmented.rank) as f64;

        for (target, statistics) in statistics.iter().enumerate() {
            // The residuals of an exact fit are rounding errors, which no test can use.
            let test = |chi_squared: f64, numerator_df: f64, denominator_df: f64| {
                let is_defined =
                    statistics.sigma > 0.0 && numerator_df > 0.0 && denominator_df > 0.0;
                let statistic = if is_defined { chi_squared / numerator_df } else { f64::NAN };
                Test { statistic, numerator_df, denominator_df }
            };
            let outside = whole.rss[target];
            let explained = second.gain_by(&on_instruments, target);
            let r2 = explained / (second.rss[target] + outside);
            self.sargan.push(test(joint.summary.rows as f64 * r2, restrictions, f64::INFINITY));
            let variance = (augmented.rss[target] + outside) / df;
            self.wu_hausman.push(test(
                ordinary.gain_by(&augmented, target) / variance,
                suspects,
                df,
            ));
        }
        Ok(())
    }
}

/// The rank of some columns, and the residual sum of squares of each target in its stored scale.
struct Misfit {
    rank: usize,
    rss: Vec<f64>,
}

impl Misfit {
    fn of(triangle: &Triangle<f64>) -> Result<Self> {
        let (inverse, solutions) = invert(triangle)?;
        Ok(Self { rank: inverse.rank, rss: triangle.residuals_of(solutions.all())? })
    }

    /// The sum of squares that a `larger` set of columns explains beyond these.
    fn gain_by(&self, larger: &Self, target: usize) -> f64 {
        (self.rss[target] - larger.rss[target]).max(0.0)
    }
}

/// Returns the matrix that takes coefficients of a triangle's stored columns to the part of their
/// fit that the first `count` columns do not span, in an orthonormal basis of that part.
fn fit_beyond(triangle: &Triangle<f64>, count: usize) -> Result<Matrix<f64>> {
    let q = invert(triangle)?.0.image(triangle.r())?;
    let mut fits = inner(q.all(), triangle.r())?;
    if count == 0 {
        return Ok(fits);
    }
    let leading = triangle.select(&Vec::from_iter(0..count), &[])?;
    let basis = invert(&leading)?.0.image(fits.columns(0, count))?;
    let spanned = basis.ncols().min(basis.nrows());
    if spanned > 0 {
        Qr::new(Tile::copy_of(basis.all())?)?.apply(fits.all_mut(), Apply::QAdjoint)?;
    }
    let mut beyond = copy_of(fits.rows_range(spanned..))?;
    beyond.columns_mut(0, count).fill(0.0);
    Ok(beyond)
}
