//! A fitted model: coefficients, statistics and the covariance, with nothing of the rows.

use super::aliasing::Aliasing;
use super::data::Data;
use super::estimate::{Estimate, Estimator};
use super::robust::{RESTS_ON, Sandwich};
use super::summary::Summary;
use super::{Covariance, Objective, Statistics};
use crate::design::{Axis, Design, Layout, System};
use crate::error::Result;
use crate::factor::dense::{inner, product};
use crate::factor::triangle::Triangle;
use crate::interrupt;
use crate::matrix::{Columns, ColumnsMut, Matrix, View, adjoint_of, copy_of, tabulate, zeros};
use crate::scalar::{NOISE_FLOOR, Scalar, norm, sum_of_squares};
use crate::solve::Options;
use crate::solve::inverse::Inverse;
use crate::solve::reduced::solve_reduced;

/// The fit of a group of targets that share their observations.
pub struct Fitted {
    pub targets: Vec<usize>,
    pub rows: usize,
    pub rank: usize,
    pub coef: Matrix<f64>,
    /// The plain columns whose coefficients the data cannot identify.
    pub entangled: Vec<usize>,
    /// Those of them that are not zero, but were dropped as rounding noise.
    pub noise: Vec<usize>,
    /// Those of them that are constant, and so repeat the intercept.
    pub constant: Vec<usize>,
    pub statistics: Vec<Statistics>,
    pub iterations: Vec<usize>,
    /// The axes of the two fields below, on which predictions are made.
    pub axes: Vec<Axis>,
    pub internal: Matrix<f64>,
    pub uncertainty: Option<Uncertainty>,
}

/// The covariance of a target's coefficients on the fit's axes is `G Gᵀ`, where `G` is its scale
/// times its root. Classical covariances share one root.
pub struct Uncertainty {
    pub roots: Vec<Matrix<f64>>,
    pub scales: Vec<f64>,
    /// Of the plain coefficients.
    pub stderr: Matrix<f64>,
    /// What a new row must obey, if the rank is not full.
    pub aliasing: Option<Aliasing>,
    /// How the coefficients move with each row of leverage 1, whose variance HC2 and HC3 cannot
    /// estimate; beside the root of the classical covariance, which is the measure of it.
    pub unknown: Option<[Matrix<f64>; 2]>,
}

/// Fits one group. A covariance is found only if one is asked for and the objective is plain; a
/// robust one needs `data`. With no observations, every number is NaN.
pub fn fit(
    layout: &Layout,
    summary: &Summary,
    data: Option<&Data<'_>>,
    objective: &Objective<'_>,
    covariance: Option<Covariance>,
) -> Result<Fitted> {
    let (n, k) = (layout.columns(), summary.targets.len());
    let covariance = covariance.filter(|_| objective.is_plain());
    let (estimate, statistics, uncertainty) = if summary.rows == 0 {
        let unknown = tabulate(n, k, |_, _| f64::NAN)?;
        let (roots, scales, stderr) = (vec![zeros(n, 0)?], vec![f64::NAN; k], unknown.clone());
        let uncertainty = covariance.map(|_| Uncertainty {
            roots,
            scales,
            stderr,
            aliasing: None,
            unknown: None,
        });
        (
            Estimate::on_plain_columns(unknown, Vec::new(), 0),
            vec![Statistics::UNKNOWN; k],
            uncertainty,
        )
    } else {
        let estimator = Estimator::new(layout, summary, data)?;
        let estimate = estimator.estimate(objective)?;
        let explains_all = objective.is_plain() && estimate.rank == n;
        let of_target = |(target, df)| {
            Statistics::new(summary, target, estimate.residual_norm[target], df, explains_all)
        };
        let mut statistics: Vec<_> = effective_df(&estimator, objective, &estimate)?
            .into_iter()
            .enumerate()
            .map(of_target)
            .collect();
        let uncertainty = covariance
            .map(|kind| uncertainty(&estimator, &estimate, kind, &mut statistics))
            .transpose()?;
        (estimate, statistics, uncertainty)
    };
    let is_constant = |&j: &usize| {
        let is_flat = |(triangle, _): &(Triangle<f64>, _)| {
            let (mean, rest) = triangle.data.col(j).split_at(1);
            norm(rest) < NOISE_FLOOR * mean[0].abs()
        };
        layout.intercept && j > 0 && estimate.factors.as_ref().is_some_and(is_flat)
    };
    let constant = estimate.entangled.iter().copied().filter(is_constant).collect();
    let Estimate { coef, axes, internal, rank, entangled, noise, iterations, .. } = estimate;
    let (targets, rows) = (summary.targets.clone(), summary.rows);
    Ok(Fitted {
        targets,
        rows,
        rank,
        coef,
        entangled,
        noise,
        constant,
        statistics,
        iterations,
        axes,
        internal,
        uncertainty,
    })
}

/// The degrees of freedom that each target's fit uses: the trace of its hat matrix. Under `l1` that
/// is of the fit on the columns in use (Zou, Hastie and Tibshirani).
fn effective_df(
    estimator: &Estimator<'_>,
    objective: &Objective<'_>,
    estimate: &Estimate,
) -> Result<Vec<f64>> {
    let trace = |triangle: &Triangle<f64>, inverse: &Inverse<'_, f64>| {
        let mut q = zeros(triangle.data.nrows(), inverse.rank)?;
        inverse.transform(copy_of(triangle.r())?.all_mut(), q.all_mut())?;
        Ok(sum_of_squares(q.as_slice()).min(triangle.data.nrows() as f64))
    };
    let (Objective { l1, l2, .. }, (n, k)) = (*objective, estimate.coef.shape());
    if l1.is_empty() {
        let of_ridge = estimate.factors.as_ref().filter(|_| !l2.is_empty());
        return Ok(vec![
            of_ridge.map_or(Ok(estimate.rank as f64), |(triangle, inverse)| trace(
                triangle, inverse
            ))?;
            k
        ]);
    }
    let plain = estimator.plain()?;
    let of_target = |target: usize| {
        let used: Vec<usize> =
            (0..n).filter(|&j| l1[j] == 0.0 || estimate.coef[(j, target)] != 0.0).collect();
        if l2.is_empty() {
            // Columns are in use only if they are independent, unless they have no penalty.
            let is_simple = estimate.rank == n;
            return Ok(
                if is_simple { used.len() } else { estimator.rank_of(&plain, &used)? } as f64
            );
        }
        let (mut part, l2) =
            (plain.select(&used, &[])?, used.iter().map(|&j| l2[j]).collect::<Vec<_>>());
        let options = Options { l2: &l2, ..estimator.options() };
        let (_, inverse) = solve_reduced(&mut part, None, &options, true)?;
        trace(&part, &inverse.expect("asked for"))
    };
    (0..k).map(|target| interrupt::poll().and_then(|()| of_target(target))).collect()
}

/// The covariance of a least-squares estimate. A robust one replaces the F in `statistics`.
fn uncertainty(
    Estimator { layout, summary, data }: &Estimator<'_>,
    estimate: &Estimate,
    kind: Covariance,
    statistics: &mut [Statistics],
) -> Result<Uncertainty> {
    let Estimate { axes, internal, coef, rank, .. } = estimate;
    let (triangle, inverse) = estimate.factors.as_ref().expect("least squares keeps its factors");
    let ((n, k), has_df) = (coef.shape(), summary.rows > *rank);
    let stored = inverse.shorten(inverse.root()?)?;
    let root = tabulate(n, *rank, |j, i| stored[(j, i)].ldexp(-triangle.exponents[j]))?;
    let change = layout.change(&[], axes);
    let lengths = |root: &Matrix<f64>| -> Result<Vec<f64>> {
        let rows = adjoint_of(change.apply(root.all(), None)?.all())?;
        Ok((0..n).map(|j| norm(rows.col(j))).collect())
    };
    let (mut roots, mut scales, mut unknown) = (Vec::new(), Vec::new(), None);
    let mut without_error = estimate.entangled.clone();
    match data.filter(|_| kind != Covariance::Classical && has_df && *rank > 0) {
        None => (roots, scales) = (vec![root], statistics.iter().map(|each| each.sigma).collect()),
        Some(data) => {
            let (design, weights) = (Design { layout, axes, x: &data.x }, data.weights()?);
            // With an intercept it is the first row, whichever triangle was inverted.
            let (constant, mut alone) = (summary.constant(), zeros(0, 0)?);
            for target in 0..k {
                let (y, own) = (data.y.with_columns(&[target]), triangle.with_targets(&[target])?);
                let sandwich = Sandwich {
                    system: &System::new(&design, &y, weights),
                    triangle: &own,
                    inverse,
                    kind,
                };
                let mut middle;
                (middle, alone) = sandwich.middle_root(internal.col(target))?;
                if statistics[target].sigma == 0.0 {
                    middle.fill(0.0);
                }
                let is_testable = alone.is_empty() && !statistics[target].r2.is_nan();
                statistics[target].fvalue = if is_testable {
                    sandwich.wald(&middle, constant.as_deref())?
                } else {
                    f64::NAN
                };
                roots.push(product(root.all(), middle.all())?);
                scales.push(1.0.ldexp(triangle.exponents[n + target]));
                interrupt::poll()?;
            }
            if !alone.is_empty() {
                let moved = product(root.all(), alone.all())?;
                let (part, whole) = (lengths(&moved)?, lengths(&root)?);
                without_error.extend((0..n).filter(|&j| part[j] > RESTS_ON * whole[j]));
                unknown = Some([moved, root]);
            }
        }
    }

    let lengths = roots.iter().map(lengths).collect::<Result<Vec<_>>>()?;
    let mut stderr = zeros(n, k)?;
    for (target, lengths) in (0..k).zip(lengths.iter().cycle()) {
        let is_exact = has_df && estimate.exact.binary_search(&target).is_ok();
        for (j, stderr) in stderr.col_mut(target).iter_mut().enumerate() {
            *stderr = if is_exact && coef[(j, target)] == 0.0 {
                0.0
            } else {
                lengths[j] * scales[target]
            };
        }
        without_error.iter().for_each(|&j| stderr[(j, target)] = f64::NAN);
    }
    let aliasing =
        if has_df { Aliasing::of(triangle, inverse, summary.rows, summary.weight)? } else { None };
    Ok(Uncertainty { roots, scales, stderr, aliasing, unknown })
}

/// The covariance of the plain coefficients, from a root and a scale on `axes`.
pub fn covariance(
    layout: &Layout,
    axes: &[Axis],
    root: View<'_, f64>,
    scale: f64,
) -> Result<Matrix<f64>> {
    let rows = adjoint_of(layout.change(&[], axes).apply(root, None)?.all())? * scale;
    inner(rows.all(), rows.all())
}
