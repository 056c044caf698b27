//! Chooses the weights of a smooth model's penalties by restricted maximum likelihood (REML).
//!
//! Let `R` and `z` be what the columns with no penalty leave of the others and of the target, and
//! let `ν` observations remain. Column `j` has the penalty `s_j = l2_j + Σ λ_k d_kj`. With each
//! column divided by the root of that, and the variance profiled out, the criterion to minimise is
//!
//! `ν log D + log det(Rᵀ R + I)`, where `D` is the least of `‖z - R b‖² + ‖b‖²`.
//!
//! It may have several minima, so each `log λ` is scanned before Newton's method takes them
//! together.

use nalgebra::DVector;

use super::fitter::Fitter;
use crate::error::Result;
use crate::factor::dense::{inner, solve_upper};
use crate::factor::triangle::Triangle;
use crate::interrupt;
use crate::kernel::Tile;
use crate::matrix::{Columns, ColumnsMut, Matrix, adjoint_of, copy_of, identity, tabulate};
use crate::model::summary::REDUCTION_ERROR;
use crate::solve::Penalty;
use crate::solve::dense::triangle::dependent_columns;

/// The least weight, as a share of the weakest column's square. Where one far row stretches the
/// knots, the other rows see only a sliver of each column, and need a weight as small as rounding
/// allows.
const LEAST_WEIGHT: f64 = 1e-22;
/// The greatest weight, as a multiple of the strongest column's square.
const GREATEST_WEIGHT: f64 = 1e7;
/// A column with a smaller mean square says nothing of the scale.
const LEAST_MEAN_SQUARE: f64 = 1e-9;
/// The step of the scan in `log λ`, and the longest of Newton's.
const STEP: f64 = 2.5;
/// A fall of the criterion that is no evidence. Of fits that are as likely, the smoothest is taken.
const FLAT: f64 = 1e-7;
/// Newton's method takes about five steps, or one for each unit of `log λ` on the way to a straight
/// line.
const MOST_STEPS: usize = 100;

pub struct Smoothing {
    /// The whole ridge.
    pub l2: Penalty,
    /// The degrees of freedom that each column uses, if it has a penalty; else 1.
    pub column_edf: Vec<f64>,
}

/// For the one target, beside a fixed ridge `l2`.
pub fn choose(fitter: &Fitter<'_>, l2: &Penalty) -> Result<Smoothing> {
    let (layout, n) = (fitter.layout, fitter.layout.columns());
    let whole = match l2 {
        Penalty::None => fitter.summary.targets_on_domains(layout, &fitter.summary.domains)?,
        _ => fitter.plain()?,
    };
    let roughness = Vec::from_iter(layout.roughness());
    let factor = |k: usize, j: usize| {
        let (own, span) = &roughness[k];
        if span.contains(&j) { own[j - span.start] } else { 0.0 }
    };
    let (penalised, mut free): (Vec<usize>, Vec<usize>) =
        (0..n).partition(|&j| l2.of(j) > 0.0 || (0..roughness.len()).any(|k| factor(k, j) > 0.0));
    let dependent = dependent_columns(&whole, &free)?;
    free.retain(|j| !dependent.contains(j));

    let limits = |k: usize| {
        let present = (0..n).filter(|&j| factor(k, j) > 0.0);

        let ratios = present.map(|j| {
            whole.length(j).powi(2).max(LEAST_MEAN_SQUARE * fitter.summary.weight) / factor(k, j)
        });
        let (least, most) =
            ratios.fold((f64::INFINITY, 0.0), |(a, b), ratio| (ratio.min(a), ratio.max(b)));
        [(least.min(most) * LEAST_WEIGHT).ln(), (most * GREATEST_WEIGHT).ln()]
            .map(|end| end.clamp(-600.0, 600.0))
    };
    let problem = Restricted {
        reduced: whole
            .select(&[&free[..], &penalised].concat(), &[0])?
            .trailing_block(free.len())?,
        floor: REDUCTION_ERROR.powi(2) * whole.squared_norm(n) + f64::MIN_POSITIVE,
        observations: fitter.summary.free_rows().saturating_sub(free.len()) as f64,
        fixed: penalised.iter().map(|&j| l2.of(j)).collect(),
        factors: tabulate(penalised.len(), roughness.len(), |i, k| factor(k, penalised[i]))?,
        limits: (0..roughness.len()).map(limits).collect(),
    };
    let best = problem.minimise()?;
    let (mut weights, mut column_edf, inverse) = (vec![0.0; n], vec![1.0; n], best.inverse()?);
    for (i, &j) in penalised.iter().enumerate() {
        (weights[j], column_edf[j]) = (best.penalties[i], 1.0 - inverse[(i, i)]);
    }
    Ok(Smoothing { l2: Penalty::new("the smoothing penalty", weights)?, column_edf })
}

struct Restricted {
    reduced: Triangle<f64>,
    /// What rounding adds to `D`.
    floor: f64,
    observations: f64,
    fixed: Vec<f64>,
    /// `d`, with a column for each weight.
    factors: Matrix<f64>,
    /// The least and the greatest `log λ`.
    limits: Vec<[f64; 2]>,
}

/// The problem at one choice of `log λ`.
struct Trial {
    logs: Vec<f64>,
    penalties: Vec<f64>,
    /// Of the divided columns over the identity.
    triangle: Triangle<f64>,
    deviance: f64,
    criterion: f64,
}

impl Trial {
    /// `(Rᵀ R + I)⁻¹`.
    fn inverse(&self) -> Result<Matrix<f64>> {
        let mut root = identity(self.penalties.len(), self.penalties.len())?;
        solve_upper(self.triangle.r(), root.all_mut())?;
        let rows = adjoint_of(root.all())?;
        inner(rows.all(), rows.all())
    }
}

impl Restricted {
    fn at(&self, logs: Vec<f64>) -> Result<Trial> {
        let (reduced, p) = (&self.reduced, self.fixed.len());
        let weights = DVector::from_iterator(logs.len(), logs.iter().map(|log| log.exp()));
        let penalties =
            Vec::from_iter((&self.factors * weights).iter().zip(&self.fixed).map(|(a, b)| a + b));
        let mut rows = Tile::copy_of(reduced.data.all())?;
        for (j, penalty) in penalties.iter().enumerate() {
            let factor = reduced.to_user_units(j, penalty.sqrt().recip());
            rows.view_mut().col_mut(j).iter_mut().for_each(|entry| *entry *= factor);
        }
        let mut triangle = Triangle::new(identity(p, p + 1)?, reduced.rss.clone());
        triangle.absorb(rows.view_mut())?;
        let deviance = triangle.rss[0] + self.floor;
        let volume: f64 = (0..p).map(|j| triangle.data[(j, j)].abs().ln()).sum();
        let criterion = self.observations
            * (deviance / reduced.squared_norm(p).max(self.floor)).ln()
            + 2.0 * volume;
        interrupt::poll().map(|()| Trial { logs, penalties, triangle, deviance, criterion })
    }

    fn minimise(&self) -> Result<Trial> {
        let mut best = self.at(self.limits.iter().map(|limits| limits[1]).collect())?;
        // One term's best weight depends on what the others leave.
        let count = self.limits.len();
        for k in (0..count).chain(0..count.saturating_sub(1)) {
            let [low, high] = self.limits[k];
            for step in 0..=((high - low) / STEP) as usize {
                let mut logs = best.logs.clone();
                logs[k] = high - STEP * step as f64;
                let trial = self.at(logs)?;
                // A smaller weight raises the determinant, and cannot take `D` below the residual.
                let most_gain =
                    self.observations * (trial.deviance / (self.reduced.rss[0] + self.floor)).ln();
                if trial.criterion - most_gain > best.criterion && trial.logs[k] < best.logs[k] {
                    break;
                }
                if trial.criterion < best.criterion - FLAT {
                    best = trial;
                }
            }
        }
        for _ in 0..MOST_STEPS {
            let (step, gain) = self.newton(&best)?;
            let towards = |share: f64| {
                let each = best.logs.iter().zip(&step).zip(&self.limits);
                self.at(each
                    .map(|((log, step), [low, high])| (log + share * step).clamp(*low, *high))
                    .collect())
            };
            if gain < FLAT {
                // The criterion is too flat to check this step, which is sound if it is short.
                return if step.iter().all(|step| step.abs() < 0.1) {
                    towards(1.0)
                } else {
                    Ok(best)
                };
            }
            let mut trials = (0..10).map(|halvings| towards(0.5_f64.powi(halvings)));
            match trials
                .find(|trial| !trial.as_ref().is_ok_and(|trial| trial.criterion >= best.criterion))
            {
                Some(better) => best = better?,
                None => break,
            }
        }
        Ok(best)
    }

    /// The step from a trial, and the fall of the criterion that its slope promises.
    fn newton(&self, trial: &Trial) -> Result<(Vec<f64>, f64)> {
        let ((p, count), inverse) = (self.factors.shape(), trial.inverse()?);
        let mut b = copy_of(trial.triangle.z())?;
        solve_upper(trial.triangle.r(), b.all_mut())?;
        b /= trial.deviance.sqrt();
        // The share of each column's penalty that each weight gives.
        let shares = tabulate(p, count, |j, k| {
            trial.logs[k].exp() * self.factors[(j, k)] / trial.penalties[j]
        })?;
        let pulls = tabulate(p, count, |j, k| shares[(j, k)] * b[j])?;
        let (costs, nu) = (pulls.tr_mul(&b), self.observations);
        let gradient = &costs * nu + shares.tr_mul(&tabulate(p, 1, |j, _| inverse[(j, j)] - 1.0)?);
        let mut hessian = shares.tr_mul(&(&shares - inverse.component_mul(&inverse) * &shares))
            - (pulls.tr_mul(&(&inverse * &pulls)) * 2.0 + &costs * costs.transpose()) * nu;
        let mut slope = DVector::from_column_slice(gradient.as_slice());
        for (k, &[low, high]) in self.limits.iter().enumerate() {
            hessian[(k, k)] += gradient[k];
            let is_held = trial.logs[k] == if gradient[k] > 0.0 { low } else { high };
            if is_held || gradient[k].abs().max(hessian[(k, k)].abs()) < FLAT {
                hessian.fill_row(k, 0.0);
                hessian.fill_column(k, 0.0);
                slope[k] = 0.0;
            }
        }
        // Where the criterion bends down, or hardly at all, the step still goes downhill.
        let parts = hessian.symmetric_eigen();
        let along = parts.eigenvectors.tr_mul(&slope);
        let lengths = along.zip_map(&parts.eigenvalues, |slope, bend| {
            (-slope / bend.abs().max(FLAT)).clamp(-STEP, STEP)
        });
        Ok(((parts.eigenvectors * &lengths).data.into(), -along.dot(&lengths)))
    }
}
