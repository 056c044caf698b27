//! Fits that are exact. Their residuals are rounding errors, and a coefficient of 1e-48 is then
//! "significant" beside them. So whatever is within rounding of zero is made zero.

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

/// The rounding errors of a target, relative to the terms that make it.
const ROUNDING: f64 = 3.0 * EPS;
/// Zeroing aliased coefficients must agree with their dependency to this share of the rounding.
const CONSISTENT: f64 = 0.25;

/// Rounds the estimate of every target that it fits exactly.
pub(super) fn settle(
    fitter: &Fitter<'_>,
    objective: &Objective<'_>,
    estimate: &mut Estimate,
) -> Result<()> {
    let (layout, summary) = (fitter.layout, &*fitter.summary);
    let (n, k) = estimate.coef.shape();
    let mut roots = None;
    let may_be_flat =
        objective.constraints.as_ref().is_none_or(|bounds| bounds.admits(&vec![0.0; n]));
    for target in 0..k {
        if layout.intercepts > 0 && may_be_flat && summary.variation(target).total == 0.0 {
            let (triangle, j) = (&summary.triangle, n + target);
            let mean = triangle.coefficient(0, j, triangle.data[(0, j)] / triangle.data[(0, 0)]);
            // Any row holds the constant itself, which the reduction has rounded.
            let first = fitter.data.map(|data| data.first_target(target)).transpose()?;
            let is_it = |value: &f64| (value - mean).abs() <= REDUCTION_ERROR * mean.abs();
            for coef in [&mut estimate.coef, &mut estimate.coef_on_domains] {
                coef.col_mut(target).fill(0.0);
                coef[(0, target)] = first.filter(is_it).unwrap_or(mean);
            }
            estimate.residual_norm[target] = 0.0;
            estimate.exact.push(target);
            continue;
        }
        let Some((triangle, inverse)) = estimate.factors.as_ref().filter(|_| objective.is_plain())
        else {
            continue;
        };
        let size =
            |j: usize| summary.absorbed.sizes.get(j).copied().unwrap_or_else(|| triangle.length(j));
        let x = estimate.coef_on_domains.col(target);
        let terms = |size: &dyn Fn(usize) -> f64| {
            size(n + target)
                .max(norm(&Vec::from_iter(x.iter().enumerate().map(|(j, x)| x * size(j)))))
        };
        // Rows that are far apart in size each have their own rounding, and the residual has the
        // least.
        let by_row = inverse.by_row.as_ref().map(|own| {
            Vec::from_iter(
                (0..inverse.rank).map(|i| terms(&|j| triangle.to_user_units(j, own.terms[(i, j)]))),
            )
        });
        let least = by_row.iter().flatten().copied().filter(|&size| size > 0.0).reduce(f64::min);
        let share =
            if fitter.data.is_some() && by_row.is_none() { ROUNDING } else { REDUCTION_ERROR };
        let rounding = share * least.unwrap_or_else(|| terms(&size));
        if !(estimate.residual_norm[target] <= rounding && rounding.is_finite()) {
            continue;
        }
        if summary.free_rows() <= estimate.rank {
            estimate.residual_norm[target] = 0.0;
            continue;
        }
        if summary.lopsided.contains(&summary.targets[target]) {
            continue;
        }
        if roots.is_none() || by_row.is_some() {
            let mut root = inverse.shortest_root(triangle)?;
            if let Some((sizes, least)) = by_row.zip(least) {
                scale_columns(root.all_mut(), |i| sizes[i] / least);
            }
            roots = Some(Roots::new(root, &layout.change(&[], &estimate.domains))?);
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

/// For each coefficient, a column that says how it moves with the fit: on the domains, and plain.
struct Roots([Matrix<f64>; 2]);

impl Roots {
    fn new(root: Matrix<f64>, change: &Change) -> Result<Self> {
        Ok(Self([adjoint_of(root.all())?, adjoint_of(change.apply(root.all(), None)?.all())?]))
    }

    /// Zeroes the coefficients that moving the fit by `reach` could zero, and moves the others to
    /// match. Returns false, and changes nothing, if they cannot all be zeroed at once.
    fn round(&self, coef_on_domains: &mut [f64], coef: &mut [f64], reach: f64) -> Result<bool> {
        let mut both = [coef_on_domains.to_vec(), coef.to_vec()];
        let mut zeroed: [Vec<usize>; 2] = Default::default();
        for (side, rows) in self.0.iter().enumerate() {
            let is_lost = |&j: &usize| both[side][j].abs() <= reach * norm(rows.col(j));
            zeroed[side] = (0..coef.len()).filter(is_lost).collect();
            // The highest powers are zero on both sides, and the domains have zeroed them better.
            let held: Vec<(usize, usize)> = (0..=side)
                .flat_map(|each| zeroed[each].iter().map(move |&j| (each, j)))
                .filter(|&(each, j)| each == 0 || !zeroed[0].contains(&j) || j == 0)
                .filter(|&(each, j)| norm(self.0[each].col(j)) > 0.0)
                .collect();
            let size = |&(each, j): &(usize, usize)| norm(self.0[each].col(j));
            let sizes: Vec<f64> = held.iter().map(size).collect();
            let a = tabulate(held.len(), rows.nrows(), |i, l| {
                self.0[held[i].0][(l, held[i].1)] / sizes[i]
            })?;
            let b: Vec<f64> =
                held.iter().zip(&sizes).map(|(&(each, j), size)| both[each][j] / size).collect();
            if b.iter().any(|&entry| entry != 0.0) {
                if !a.iter().all(|entry| entry.is_finite()) {
                    return Ok(false);
                }
                let Solution { x: step, residuals, .. } =
                    solve::lstsq::<f64>(a.all().into(), as_column(&b).into(), Some(NOISE_FLOOR))?;
                if norm(step.as_slice()) > 2.0 * reach || residuals[0].norm() > CONSISTENT * reach {
                    return Ok(false);
                }
                for (x, rows) in both.iter_mut().zip(&self.0) {
                    x.iter_mut()
                        .zip(&inner(rows.all(), step.all())?)
                        .for_each(|(x, change)| *x -= change);
                }
            }
            (0..=side).for_each(|each| zeroed[each].iter().for_each(|&j| both[each][j] = 0.0));
        }
        coef_on_domains.copy_from_slice(&both[0]);
        coef.copy_from_slice(&both[1]);
        Ok(true)
    }
}
