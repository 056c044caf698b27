//! Rounds the estimates of exact fits. Their residuals are rounding errors, beside which a
//! coefficient of 1e-48 would be "significant". So whatever is within rounding of zero is made
//! zero.

use super::fitter::{Estimate, Fitter};
use crate::design::Change;
use crate::error::Result;
use crate::factor::dense::inner;
use crate::kernel::scale_columns;
use crate::matrix::{Columns, ColumnsMut, Matrix, adjoint_of, as_column, tabulate};
use crate::model::summary::REDUCTION_ERROR;
use crate::scalar::{EPS, NOISE_FLOOR, norm};
use crate::solve::Objective;
use crate::solve::{self, Solution};

/// The rounding error of a target whose fit has been refined, relative to the terms that add up to
/// it.
const REFINED_TARGET_ERROR: f64 = 3.0 * EPS;
/// Aliased coefficients are zeroed only if that agrees with their dependency to this share of the
/// rounding error.
const LARGEST_INCONSISTENCY: f64 = 0.25;

/// Coefficients are rounded as a pair: those on the domains, at this index, and then the plain
/// ones.
const ON_DOMAINS: usize = 0;

/// Rounds the estimate of every target that it fits exactly.
pub(super) fn round_exact_fits(
    fitter: &Fitter<'_>,
    objective: &Objective<'_>,
    estimate: &mut Estimate,
) -> Result<()> {
    let layout = fitter.layout;
    let summary = &*fitter.summary;
    let (n, k) = estimate.coef.shape();
    let mut roots = None;
    let admits_zero_slopes =
        objective.constraints.as_ref().is_none_or(|bounds| bounds.admits(&vec![0.0; n]));
    for target in 0..k {
        if layout.intercepts > 0 && admits_zero_slopes && summary.variation(target).total == 0.0 {
            fit_as_constant(fitter, estimate, target)?;
            continue;
        }
        if !objective.is_plain() {
            continue;
        }
        let Some((triangle, inverse)) = &estimate.factors else { continue };
        // The fit is exact if its residual is within the rounding of the terms that add up to it.
        let size =
            |j: usize| summary.absorbed.sizes.get(j).copied().unwrap_or_else(|| triangle.length(j));
        let x = estimate.coef_on_domains.col(target);
        let terms = |size: &dyn Fn(usize) -> f64| {
            size(n + target)
                .max(norm(&Vec::from_iter(x.iter().enumerate().map(|(j, x)| x * size(j)))))
        };
        // Rows that are far apart in size each have their own rounding error. The residual is
        // compared with the least of those.
        let terms_by_row = inverse.by_row.as_ref().map(|by_row| {
            Vec::from_iter(
                (0..inverse.rank)
                    .map(|i| terms(&|j| triangle.to_user_units(j, by_row.terms[(i, j)]))),
            )
        });
        let least =
            terms_by_row.iter().flatten().copied().filter(|&size| size > 0.0).reduce(f64::min);
        let share = if fitter.data.is_some() && terms_by_row.is_none() {
            REFINED_TARGET_ERROR
        } else {
            REDUCTION_ERROR
        };
        let rounding = share * least.unwrap_or_else(|| terms(&size));
        if !(estimate.residual_norm[target] <= rounding && rounding.is_finite()) {
            continue;
        }
        if summary.free_rows() <= estimate.rank {
            // A fit that interpolates has no residual, but that says nothing of its coefficients.
            estimate.residual_norm[target] = 0.0;
            continue;
        }
        if summary.lopsided.contains(&summary.targets[target]) {
            continue;
        }
        if roots.is_none() || terms_by_row.is_some() {
            let mut root = inverse.shortest_root(triangle)?;
            if let Some((sizes, least)) = terms_by_row.zip(least) {
                scale_columns(root.all_mut(), |i| sizes[i] / least);
            }
            roots = Some(CoefficientRoots::new(root, &layout.change(&[], &estimate.domains))?);
        }
        let roots = roots.as_ref().expect("just made");
        if roots.round(
            estimate.coef_on_domains.col_mut(target),
            estimate.coef.col_mut(target),
            rounding,
        )? {
            estimate.residual_norm[target] = 0.0;
            estimate.exact.push(target);
        }
    }
    Ok(())
}

/// Makes the estimate of a constant `target` that constant, with no slopes and no residual.
fn fit_as_constant(fitter: &Fitter<'_>, estimate: &mut Estimate, target: usize) -> Result<()> {
    let triangle = &fitter.summary.triangle;
    let j = estimate.coef.nrows() + target;
    let mean = triangle.coefficient(0, j, triangle.data[(0, j)] / triangle.data[(0, 0)]);
    // Any row holds the constant itself, which the reduction has rounded.
    let first = fitter.data.map(|data| data.first_target(target)).transpose()?;
    let is_the_mean = |value: &f64| (value - mean).abs() <= REDUCTION_ERROR * mean.abs();
    for coef in [&mut estimate.coef, &mut estimate.coef_on_domains] {
        coef.col_mut(target).fill(0.0);
        coef[(0, target)] = first.filter(is_the_mean).unwrap_or(mean);
    }
    estimate.residual_norm[target] = 0.0;
    estimate.exact.push(target);
    Ok(())
}

/// The transposed square roots of `(Aᵀ A)⁻¹`: first for the columns on the domains, and then for
/// the plain ones. Column `j` of each says how coefficient `j` moves with the fitted values.
struct CoefficientRoots([Matrix<f64>; 2]);

impl CoefficientRoots {
    fn new(root: Matrix<f64>, change: &Change) -> Result<Self> {
        Ok(Self([adjoint_of(root.all())?, adjoint_of(change.apply(root.all(), None)?.all())?]))
    }

    /// Zeroes the coefficients that moving the fitted values by `rounding` could zero, and moves
    /// the others to match. Returns false, and changes nothing, if they cannot all be zeroed at
    /// once.
    fn round(&self, coef_on_domains: &mut [f64], coef: &mut [f64], rounding: f64) -> Result<bool> {
        let Self(roots) = self;
        let mut both = [coef_on_domains.to_vec(), coef.to_vec()];
        let mut zeroed: [Vec<usize>; 2] = Default::default();
        for (stage, rows) in roots.iter().enumerate() {
            let is_lost = |&j: &usize| both[stage][j].abs() <= rounding * norm(rows.col(j));
            zeroed[stage] = (0..coef.len()).filter(is_lost).collect();
            // Each constraint `(side, j)` asks that `both[side][j]` be zero. The highest powers are
            // zero on both sides, and the domains have zeroed them better.
            let constraints: Vec<(usize, usize)> = (0..=stage)
                .flat_map(|side| zeroed[side].iter().map(move |&j| (side, j)))
                .filter(|&(side, j)| {
                    side == ON_DOMAINS || !zeroed[ON_DOMAINS].contains(&j) || j == 0
                })
                .filter(|&(side, j)| norm(roots[side].col(j)) > 0.0)
                .collect();
            let size = |&(side, j): &(usize, usize)| norm(roots[side].col(j));
            let sizes: Vec<f64> = constraints.iter().map(size).collect();
            let a = tabulate(constraints.len(), rows.nrows(), |i, l| {
                let (side, j) = constraints[i];
                roots[side][(l, j)] / sizes[i]
            })?;
            let b: Vec<f64> = constraints
                .iter()
                .zip(&sizes)
                .map(|(&(side, j), size)| both[side][j] / size)
                .collect();
            if b.iter().any(|&entry| entry != 0.0) {
                if !a.iter().all(|entry| entry.is_finite()) {
                    return Ok(false);
                }
                let Solution { x: step, residuals, .. } =
                    solve::lstsq::<f64>(a.all().into(), as_column(&b).into(), Some(NOISE_FLOOR))?;
                if norm(step.as_slice()) > 2.0 * rounding
                    || residuals[0].norm() > LARGEST_INCONSISTENCY * rounding
                {
                    return Ok(false);
                }
                for (x, rows) in both.iter_mut().zip(roots) {
                    x.iter_mut()
                        .zip(&inner(rows.all(), step.all())?)
                        .for_each(|(x, change)| *x -= change);
                }
            }
            for side in 0..=stage {
                for &j in &zeroed[side] {
                    both[side][j] = 0.0;
                }
            }
        }
        let [rounded_on_domains, rounded_plain] = &both;
        coef_on_domains.copy_from_slice(rounded_on_domains);
        coef.copy_from_slice(rounded_plain);
        Ok(true)
    }
}
