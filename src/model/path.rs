//! The solutions for a sequence of penalties, from a summary, and their losses on other rows.

use super::data::{Data, Missing};
use super::estimate::{Estimate, Estimator};
use super::lasso::Lassos;
use super::summary::Summary;
use super::{Loss, Objective, axes};
use crate::design::{Layout, RowSet};
use crate::error::{Error, Result};
use crate::factor::dense::{inner, subtract};
use crate::factor::triangle::Triangle;
use crate::interrupt;
use crate::matrix::{Columns, ColumnsMut, Matrix, View, copy_into, copy_of, tabulate, zeros};
use crate::scalar::{Scalar, sum_of_squares};
use crate::solve::RidgePath;

/// One SVD costs about as much as this many penalised triangles.
const PATH_LENGTH: usize = 4;
/// With this many rows for each column, an SVD costs less than one more pass over the rows.
const TALL: usize = 32;

/// Solutions side by side: for each pair of penalties in turn, one for each target.
pub struct Path {
    pub coef: Matrix<f64>,
    /// The number of linear systems that each took.
    pub iterations: Vec<usize>,
}

/// The weight of a penalty.
#[derive(Clone, Debug, PartialEq)]
pub enum Weight {
    /// For every column but the intercept.
    Uniform(f64),
    /// For each column, or none at all.
    ByColumn(Vec<f64>),
}

impl Weight {
    pub fn by_column(&self, layout: &Layout) -> Vec<f64> {
        match self {
            Self::Uniform(penalty) => per_column(layout, *penalty),
            Self::ByColumn(penalties) => penalties.clone(),
        }
    }

    pub fn largest(&self) -> f64 {
        match self {
            Self::Uniform(penalty) => *penalty,
            Self::ByColumn(penalties) => penalties.iter().copied().fold(0.0, f64::max),
        }
    }
}

/// `l2` and `l1`.
pub type Penalties = (Weight, Weight);

/// The weight of a ridge that is the same for all columns, if there is no other penalty.
pub(super) fn plain_ridge((l2, l1): &Penalties) -> Option<f64> {
    (matches!(l2, Weight::Uniform(_)) && l2.largest() > 0.0 && l1.largest() == 0.0)
        .then(|| l2.largest())
}

/// One penalty for every column but the intercept, or none if it is zero.
pub(super) fn per_column(layout: &Layout, penalty: f64) -> Vec<f64> {
    let columns = if penalty > 0.0 { layout.columns() } else { 0 };
    (0..columns).map(|j| if j == 0 && layout.intercept { 0.0 } else { penalty }).collect()
}

/// The path through the penalties that have only an `l2`, if there are enough of them and
/// one SVD serves them all.
pub(super) fn ridge_path(
    estimator: &Estimator<'_>,
    penalties: &[Penalties],
) -> Result<Option<RidgePath>> {
    let ridges = || penalties.iter().filter_map(plain_ridge);
    // For wide data the path is as quick at any length, and keeps `1 - leverage` from cancelling.
    let (rows, columns) = (estimator.summary.rows, estimator.layout.columns());
    let least = if rows <= columns {
        1
    } else if rows / TALL >= columns {
        2
    } else {
        PATH_LENGTH
    };
    if ridges().count() < least
        || !estimator.summary.triangle.grades.is_empty()
        || estimator.has_dependent_powers()?
    {
        return Ok(None);
    }
    RidgePath::new(
        &estimator.plain()?,
        estimator.layout.intercept.into(),
        ridges().fold(f64::INFINITY, f64::min),
    )
}

/// Calls `visit` with the position of each pair of `l2` and `l1`, and its coefficients. Ridges
/// share one SVD, and lassos run from the sparsest, each one starting the next.
pub(super) fn each_solution(
    estimator: &Estimator<'_>,
    loss: Loss,
    penalties: &[Penalties],
    mut visit: impl FnMut(usize, &Estimate) -> Result<()>,
) -> Result<()> {
    let (layout, squared) = (estimator.layout, loss == Loss::Squared);
    let shared = if squared { ridge_path(estimator, penalties)? } else { None };
    let mut order: Vec<usize> = (0..penalties.len()).collect();
    let key = |step: usize| (penalties[step].0.largest(), -penalties[step].1.largest());
    order.sort_by(|&a, &b| key(a).partial_cmp(&key(b)).expect("penalties are finite"));
    let mut lassos = None;
    for step in order {
        let (l2, l1) = (penalties[step].0.by_column(layout), penalties[step].1.by_column(layout));
        // The steps of a path come without the statistics of a whole fit.
        let found = if squared && !l1.is_empty() {
            if lassos.is_none() {
                lassos = Some(Lassos::new(estimator)?);
            }
            lassos.as_mut().expect("just made").solve(&l1, &l2)?
        } else if let Some((shared, l2)) = shared.as_ref().zip(plain_ridge(&penalties[step])) {
            Estimate::on_plain_columns(shared.solve(l2)?, Vec::new(), 0)
        } else {
            estimator.estimate(&Objective { loss, l2: &l2, l1: &l1 })?
        };
        visit(step, &found)?;
        interrupt::poll()?;
    }
    Ok(())
}

/// Solves for each pair of `l2` and `l1`.
pub fn solve(layout: &Layout, summary: &Summary, penalties: &[(f64, f64)]) -> Result<Path> {
    if summary.rows == 0 {
        return Err(Error::Invalid("no row to train on has a weight above zero".into()));
    }
    let k = summary.targets.len();
    let mut coef = zeros(layout.columns(), penalties.len().saturating_mul(k))?;
    let mut iterations = vec![1; coef.ncols()];
    each_solution(
        &Estimator::new(layout, summary, None)?,
        Loss::Squared,
        &penalties
            .iter()
            .map(|&(l2, l1)| (Weight::Uniform(l2), Weight::Uniform(l1)))
            .collect::<Vec<_>>(),
        |step, found| {
            copy_into(coef.columns_mut(step * k, k), found.coef.all());
            iterations[step * k..]
                .iter_mut()
                .zip(&found.iterations)
                .for_each(|(slot, &count)| *slot = count.max(1));
            Ok(())
        },
    )?;
    Ok(Path { coef, iterations })
}

/// The weighted residual sum of squares of each column of `coef`, which is laid out as in a
/// [`Path`], on the rows of `summary`.
pub fn losses(layout: &Layout, summary: &Summary, coef: View<'_, f64>) -> Result<Vec<f64>> {
    let plain = summary.targets_on_axes(layout, &[])?;
    let mut losses = Vec::new();
    for first in (0..coef.ncols()).step_by(plain.targets()) {
        let norms = plain.residual_norms(coef.columns(first, plain.targets()))?;
        losses.extend(norms.into_iter().map(|norm| norm * norm));
    }
    Ok(losses)
}

/// For each target, the sum of squares that R² compares with: about the mean if there is an
/// intercept.
pub fn variations(summary: &Summary) -> Vec<f64> {
    (0..summary.targets.len()).map(|target| summary.variation(target).1.powi(2)).collect()
}

/// The product of each penalised column with each target's residual at `coef`. The intercept is
/// taken to be the best one, which clears the residual's first row.
fn correlations(layout: &Layout, plain: &Triangle<f64>, coef: &Matrix<f64>) -> Result<Matrix<f64>> {
    let (n, first) = (plain.unknowns(), usize::from(layout.intercept));
    let (of_columns, of_targets) = plain.exponents.split_at(n);
    let stored = tabulate(n, coef.ncols(), |j, target| {
        coef[(j, target)].ldexp(of_columns[j] - of_targets[target])
    })?;
    let mut residuals = copy_of(plain.z())?;
    subtract(residuals.all_mut(), plain.r(), stored.all())?;
    residuals.rows_mut(0, first.min(plain.data.nrows())).fill(0.0);
    let products = inner(plain.r(), residuals.all())?;
    tabulate(n - first, coef.ncols(), |j, target| {
        products[(first + j, target)].ldexp(of_columns[first + j] + of_targets[target])
    })
}

/// The least `l1` at which every coefficient but the intercept is zero, for all targets.
pub fn largest_useful_l1(layout: &Layout, summary: &Summary) -> Result<f64> {
    let plain = summary.targets_on_axes(layout, &[])?;
    let products = correlations(layout, &plain, &zeros(plain.unknowns(), plain.targets())?)?;
    Ok(2.0 * products.iter().fold(0.0, |largest, product| product.abs().max(largest)))
}

/// For each column of `coef`, laid out as in a [`Path`], a bound on how far its objective is above
/// the least. The dual point is the residual, shrunk until it is feasible. Least squares with no
/// penalty has no such bound, and is solved directly; its gap is given as zero.
pub fn duality_gaps(
    layout: &Layout,
    summary: &Summary,
    penalties: &[(f64, f64)],
    coef: View<'_, f64>,
) -> Result<Vec<f64>> {
    let (plain, first) = (summary.targets_on_axes(layout, &[])?, usize::from(layout.intercept));
    let mut gaps = Vec::new();
    for (step, &(l2, l1)) in penalties.iter().enumerate() {
        let coef = copy_of(coef.columns(step * plain.targets(), plain.targets()))?;
        let mut slopes = correlations(layout, &plain, &coef)?;
        for (target, residual) in plain.residual_norms(coef.all())?.into_iter().enumerate() {
            let (w, slopes) = (&coef.col(target)[first..], slopes.col_mut(target));
            slopes.iter_mut().zip(w).for_each(|(slope, w)| *slope -= l2 * w);
            gaps.push(if l1 > 0.0 {
                let steepest = slopes.iter().fold(0.0, |largest, slope| slope.abs().max(largest));
                let shrink = (0.5 * l1 / steepest).min(1.0);
                let slack = slopes.iter().zip(w).map(|(s, w)| l1 * w.abs() - 2.0 * shrink * s * w);
                let square = residual * residual + l2 * sum_of_squares(w);
                ((1.0 - shrink).powi(2) * square + slack.sum::<f64>()).max(0.0)
            } else if l2 > 0.0 {
                sum_of_squares(slopes) / l2
            } else {
                0.0
            });
        }
    }
    Ok(gaps)
}

/// The observations of `data`, in which a missing value is an error, so all targets share them.
pub fn observations<'a>(layout: &Layout, data: &Data<'a>) -> Result<Data<'a>> {
    Ok(data.groups(Missing::Raise, layout.is_linear())?.swap_remove(0))
}

/// The summary of each set of rows. They share their axes, so merging them changes none.
pub fn summarize_sets(layout: &Layout, data: &Data<'_>, sets: &[RowSet]) -> Result<Vec<Summary>> {
    let summarize = || {
        let group = observations(layout, data)?;
        let axes = axes::choose(layout, &group)?;
        let of_set = |set| {
            Summary::of(layout, &group.with_rows(group.x.rows().intersection(set)), axes.clone())
        };
        sets.iter().map(of_set).collect()
    };
    let summaries = summarize();
    if matches!(summaries, Err(Error::NotFinite { .. })) {
        data.screen(Missing::Raise)?;
    }
    summaries
}
