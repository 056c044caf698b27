//! A fitted model: coefficients, statistics and the covariance, with nothing of the rows.

use super::data::Data;
use super::estimate::{Estimate, Estimator};
use super::robust::Sandwich;
use super::summary::Summary;
use super::{Covariance, Objective, Statistics};
use crate::design::{Axis, Design, Layout, System};
use crate::error::Result;
use crate::factor::dense::{inner, product};
use crate::matrix::{Columns, ColumnsMut, Matrix, View, adjoint_of, tabulate, zeros};
use crate::scalar::{Scalar, norm};

/// The fit of a group of targets that share their observations.
pub struct Fitted {
    pub targets: Vec<usize>,
    pub rows: usize,
    pub rank: usize,
    pub coef: Matrix<f64>,
    /// The plain columns whose coefficients the data cannot identify.
    pub entangled: Vec<usize>,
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
}

/// Fits one group. A covariance is found only if one is asked for and the objective is plain; a
/// robust one needs `data`.
pub fn fit(
    layout: &Layout,
    summary: &Summary,
    data: Option<&Data<'_>>,
    objective: &Objective<'_>,
    covariance: Option<Covariance>,
) -> Result<Fitted> {
    let Estimate { coef, axes, internal, residual_norm, rank, entangled, iterations, factors } =
        Estimator { layout, summary, data }.estimate(objective)?;
    let (n, k) = coef.shape();
    let of_target = |target| {
        Statistics::new(
            summary,
            target,
            residual_norm[target],
            rank,
            objective.is_plain() && rank == n,
        )
    };
    let mut statistics: Vec<Statistics> = (0..k).map(of_target).collect();

    let mut uncertainty = None;
    if let (Some(kind), Some((triangle, inverse))) =
        (covariance.filter(|_| objective.is_plain()), &factors)
    {
        let stored = inverse.shorten(inverse.root()?)?;
        let root = tabulate(n, rank, |j, i| stored[(j, i)].ldexp(-triangle.exponents[j]))?;
        let (mut roots, mut scales) = (Vec::new(), Vec::new());
        match data.filter(|_| kind != Covariance::Classical && summary.rows > rank && rank > 0) {
            None => {
                (roots, scales) =
                    (vec![root], statistics.iter().map(|statistics| statistics.sigma).collect())
            }
            Some(data) => {
                let design = Design { layout, axes: &axes, x: &data.x };
                let system = System::new(&design, &data.y, data.weights()?);
                let sandwich = Sandwich { system: &system, triangle, inverse, kind };
                // With an intercept it is the first row, whichever triangle was inverted.
                let constant = summary.constant();
                for target in 0..k {
                    let middle = sandwich.middle_root(target, internal.col(target))?;
                    statistics[target].fvalue =
                        sandwich.wald(target, &middle, constant.as_deref())?;
                    roots.push(product(root.all(), middle.all())?);
                    scales.push(1.0.ldexp(triangle.exponents[n + target]));
                }
            }
        }

        let change = layout.change(&[], &axes);
        let lengths = |root: &Matrix<f64>| -> Result<Vec<f64>> {
            let rows = adjoint_of(change.apply(root.all(), None)?.all())?;
            Ok((0..n).map(|j| norm(rows.col(j))).collect())
        };
        let lengths = roots.iter().map(lengths).collect::<Result<Vec<_>>>()?;
        let mut stderr = zeros(n, k)?;
        for (target, lengths) in (0..k).zip(lengths.iter().cycle()) {
            stderr
                .col_mut(target)
                .iter_mut()
                .zip(lengths)
                .for_each(|(stderr, length)| *stderr = length * scales[target]);
            entangled.iter().for_each(|&j| stderr[(j, target)] = f64::NAN);
        }
        uncertainty = Some(Uncertainty { roots, scales, stderr });
    }
    let (targets, rows) = (summary.targets.clone(), summary.rows);
    Ok(Fitted {
        targets,
        rows,
        rank,
        coef,
        entangled,
        statistics,
        iterations,
        axes,
        internal,
        uncertainty,
    })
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
