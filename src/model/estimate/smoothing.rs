//! Chooses the weights `λ` of a smooth model's penalties by restricted maximum likelihood (REML).
//!
//! Project the unpenalised columns out of the penalised ones and the target, which leaves `R` and
//! `z`, and `ν` observations. Column `j` has the penalty `s_j = l2_j + Σ λ_k d_kj`. With each
//! column of `R` divided by `√s_j`, and the variance profiled out, the criterion to minimise is
//!
//! `ν log D + log det(Rᵀ R + I)`, where the *deviance* `D` is the least of `‖z - R b‖² + ‖b‖²`.
//!
//! The criterion may have several minima, so each `log λ` is scanned before Newton's method takes
//! them together.

use std::ops::Range;

use nalgebra::DVector;

use super::fitter::Fitter;
use crate::error::Result;
use crate::factor::dense::{inner, invert_upper, product, solve_upper};
use crate::factor::triangle::Triangle;
use crate::interrupt;
use crate::kernel::{Tile, scale_columns};
use crate::matrix::{Columns, ColumnsMut, Matrix, adjoint_of, copy_of, identity, tabulate, zeros};
use crate::model::summary::REDUCTION_ERROR;
use crate::scalar::sum_of_squares;
use crate::solve::Penalty;
use crate::solve::dense::triangle::dependent_columns;

/// The least weight, as a share of the squared norm of the weakest column. Where one far row
/// stretches the knots, the other rows see only a sliver of each column, and need a weight as small
/// as rounding allows.
const LEAST_WEIGHT: f64 = 1e-22;
/// The greatest weight, as a multiple of the squared norm of the strongest column.
const GREATEST_WEIGHT: f64 = 1e7;
/// A column whose mean square is below this says nothing of the scale of the weights, and counts as
/// having this mean square.
const LEAST_MEAN_SQUARE: f64 = 1e-9;
/// The step of the scan in `log λ`, and the longest step of Newton's method along any eigenvector
/// of the Hessian.
const LOG_WEIGHT_STEP: f64 = 2.5;
/// A smaller fall of the criterion is no evidence for a weight. Of fits that are equally likely,
/// the smoothest is taken.
const INSIGNIFICANT_FALL: f64 = 1e-7;
/// The most steps of Newton's method. It takes about five, or one for each unit of `log λ` on the
/// way to a straight line.
const MOST_REML_STEPS: usize = 100;
/// The most lengths at which one of Newton's steps is tried. Each is half of the one before.
const MOST_BACKTRACKING_TRIALS: i32 = 10;

/// The penalties that REML has chosen.
pub struct Smoothing {
    /// The whole ridge penalty on each column: the fixed one plus the weighted roughness.
    pub l2: Penalty,
    /// The effective degrees of freedom that each column uses, which are 1 if it has no penalty.
    pub column_edf: Vec<f64>,
}

/// Chooses the smoothing penalties for the fitter's one target, in addition to a fixed ridge `l2`.
pub fn choose(fitter: &Fitter<'_>, l2: &Penalty) -> Result<Smoothing> {
    let layout = fitter.layout;
    let n = layout.columns();
    let triangle = match l2 {
        Penalty::None => fitter.summary.targets_on_domains(layout, &fitter.summary.domains)?,
        _ => fitter.plain()?,
    };
    let roughness = Vec::from_iter(layout.roughness());
    let factor = |k: usize, j: usize| {
        let (diagonal, span) = &roughness[k];
        if span.contains(&j) { diagonal[j - span.start] } else { 0.0 }
    };
    let (penalised, mut unpenalised): (Vec<usize>, Vec<usize>) =
        (0..n).partition(|&j| l2.of(j) > 0.0 || (0..roughness.len()).any(|k| factor(k, j) > 0.0));
    let dependent = dependent_columns(&triangle, &unpenalised)?;
    unpenalised.retain(|j| !dependent.contains(j));

    let limits = |k: usize| {
        let present = (0..n).filter(|&j| factor(k, j) > 0.0);
        let ratios = present.map(|j| {
            triangle.length(j).powi(2).max(LEAST_MEAN_SQUARE * fitter.summary.weight) / factor(k, j)
        });
        let (least, most) =
            ratios.fold((f64::INFINITY, 0.0), |(a, b), ratio| (ratio.min(a), ratio.max(b)));
        [(least.min(most) * LEAST_WEIGHT).ln(), (most * GREATEST_WEIGHT).ln()]
            .map(|end| end.clamp(-600.0, 600.0))
    };
    let problem = RemlProblem {
        reduced: triangle
            .select(&[&unpenalised[..], &penalised].concat(), &[0])?
            .trailing_block(unpenalised.len())?,
        floor: REDUCTION_ERROR.powi(2) * triangle.squared_norm(n) + f64::MIN_POSITIVE,
        observations: fitter.summary.free_rows().saturating_sub(unpenalised.len()) as f64,
        fixed: penalised.iter().map(|&j| l2.of(j)).collect(),
        factors: tabulate(penalised.len(), roughness.len(), |i, k| factor(k, penalised[i]))?,
        limits: (0..roughness.len()).map(limits).collect(),
    };
    let best = problem.minimise()?;
    let mut weights = vec![0.0; n];
    let mut column_edf = vec![1.0; n];
    let root = best.inverse_root()?;
    for (i, &j) in penalised.iter().enumerate() {
        weights[j] = best.penalties[i];
        column_edf[j] = 1.0 - sum_of_squares(root.col(i));
    }
    Ok(Smoothing { l2: Penalty::new("the smoothing penalty", weights)?, column_edf })
}

/// The REML criterion as a function of `log λ`, in the notation of this module.
struct RemlProblem {
    /// The triangle of `R` and `z`, before the columns are divided by the roots of their penalties.
    reduced: Triangle<f64>,
    /// What rounding adds to the deviance `D`.
    floor: f64,
    /// The number `ν` of observations that the unpenalised columns leave.
    observations: f64,
    /// The fixed ridge `l2` on each penalised column.
    fixed: Vec<f64>,
    /// The roughness factors `d`, with a row for each penalised column and a column for each
    /// weight.
    factors: Matrix<f64>,
    /// The least and the greatest `log λ` for each weight.
    limits: Vec<[f64; 2]>,
}

/// The criterion at one choice of `log λ`, with what was computed on the way.
struct RemlTrial {
    log_weights: Vec<f64>,
    /// The penalty `s_j` on each penalised column.
    penalties: Vec<f64>,
    /// The triangle of `[R | z]` stacked on `[I | 0]`, with the columns of `R` divided by the roots
    /// of their penalties.
    triangle: Triangle<f64>,
    deviance: f64,
    criterion: f64,
}

impl RemlTrial {
    /// Returns the `F` for which `(Rᵀ R + I)⁻¹ = Fᵀ F`.
    fn inverse_root(&self) -> Result<Matrix<f64>> {
        let mut root = identity(self.penalties.len(), self.penalties.len())?;
        invert_upper(self.triangle.r(), root.all_mut())?;
        adjoint_of(root.all())
    }
}

/// Returns `Fᵀ F` for a lower triangle `F`, leaving out most of its zeros.
fn gram_of_lower(f: &Matrix<f64>) -> Result<Matrix<f64>> {
    const GRAM_PANEL_COLUMNS: usize = 192;
    let p = f.ncols();
    let mut gram = zeros(p, p)?;
    for first in (0..p).step_by(GRAM_PANEL_COLUMNS) {
        let end = p.min(first + GRAM_PANEL_COLUMNS);
        let panel = inner(f.view_range(first.., ..end), f.view_range(first.., first..end))?;
        gram.view_range_mut(..end, first..end).copy_from(&panel);
    }
    gram.fill_lower_triangle_with_upper_triangle();
    Ok(gram)
}

impl RemlProblem {
    /// Evaluates the criterion at the given `log λ`.
    fn at(&self, log_weights: Vec<f64>) -> Result<RemlTrial> {
        let reduced = &self.reduced;
        let p = self.fixed.len();
        let penalties = self.penalties(&log_weights, |_| true);
        let mut rows = copy_of(reduced.data.all())?;
        scale_columns(rows.columns_mut(0, p), |j| {
            reduced.to_user_units(j, penalties[j].sqrt().recip())
        });
        let mut triangle = Triangle::new(identity(p, p + 1)?, reduced.rss.clone());
        triangle.absorb_upper(rows.all())?;
        let deviance = triangle.rss[0] + self.floor;
        let half_log_determinant: f64 = (0..p).map(|j| triangle.data[(j, j)].abs().ln()).sum();
        let criterion = self.observations
            * (deviance / reduced.squared_norm(p).max(self.floor)).ln()
            + 2.0 * half_log_determinant;
        interrupt::poll()?;
        Ok(RemlTrial { log_weights, penalties, triangle, deviance, criterion })
    }

    /// The penalty on each column, from the fixed ridge and the weights that are `counted`.
    fn penalties(&self, log_weights: &[f64], counted: impl Fn(usize) -> bool) -> Vec<f64> {
        let mut penalties = self.fixed.clone();
        for k in (0..log_weights.len()).filter(|&k| counted(k)) {
            let weight = log_weights[k].exp();
            penalties.iter_mut().zip(self.factors.col(k)).for_each(|(s, d)| *s += weight * d);
        }
        penalties
    }

    /// Returns the problem of the `free` weights, with the others held at `log_weights`. The columns
    /// that no free weight penalises are eliminated, which changes the criterion by a constant.
    fn restricted(&self, free: Range<usize>, log_weights: &[f64]) -> Result<Self> {
        let reduced = &self.reduced;
        let p = self.fixed.len();
        let penalties = self.penalties(log_weights, |k| !free.contains(&k));
        let (kept, held): (Vec<usize>, Vec<usize>) =
            (0..p).partition(|&j| free.clone().any(|k| self.factors[(j, k)] > 0.0));
        let order = [&held[..], &kept, &[p]].concat();
        let mut rows = Tile::new(reduced.data.nrows(), p + 1)?;
        let mut top = zeros(p, p + 1)?;
        for (place, &j) in order.iter().enumerate() {
            rows.view_mut().col_mut(place).copy_from_slice(reduced.data.col(j));
        }
        scale_columns(rows.view_mut().columns_mut(0, held.len()), |place| {
            reduced.to_user_units(held[place], penalties[held[place]].sqrt().recip())
        });
        (0..held.len()).for_each(|place| top[(place, place)] = 1.0);
        let exponents = order.iter().map(|&j| reduced.exponent(j)).collect();
        let mut triangle = Triangle::new(top, reduced.rss.clone()).with_exponents(exponents);
        triangle.absorb(rows.view_mut())?;
        Ok(Self {
            reduced: triangle.trailing_block(held.len())?,
            fixed: kept.iter().map(|&j| penalties[j]).collect(),
            factors: tabulate(kept.len(), free.len(), |i, k| {
                self.factors[(kept[i], free.start + k)]
            })?,
            limits: self.limits[free].to_vec(),
            ..*self
        })
    }

    /// Moves each of `log_weights` in turn to the best point of a scan. Each half of the weights is
    /// scanned with the other half's columns eliminated, so that all the scans together cost a few
    /// evaluations of the whole criterion.
    fn scan(&self, log_weights: &mut [f64]) -> Result<()> {
        let count = log_weights.len();
        if count > 1 {
            for half in [0..count / 2, count / 2..count] {
                self.restricted(half.clone(), log_weights)?.scan(&mut log_weights[half])?;
            }
            return Ok(());
        }
        let [low, high] = self.limits[0];
        let mut least = self.at(log_weights.to_vec())?.criterion;
        let start = log_weights[0];
        for step in 0..=((high - low) / LOG_WEIGHT_STEP) as usize {
            let log_weight = high - LOG_WEIGHT_STEP * step as f64;
            if log_weight == start {
                continue;
            }
            let trial = self.at(vec![log_weight])?;
            // A smaller weight raises the determinant, and cannot take `D` below the residual.
            let most_gain =
                self.observations * (trial.deviance / (self.reduced.rss[0] + self.floor)).ln();
            if trial.criterion - most_gain > least && log_weight < log_weights[0] {
                break;
            }
            if trial.criterion < least - INSIGNIFICANT_FALL {
                least = trial.criterion;
                log_weights[0] = log_weight;
            }
        }
        Ok(())
    }

    /// Scans each weight downwards from its greatest value, and then descends from the best point.
    fn minimise(&self) -> Result<RemlTrial> {
        let mut log_weights = Vec::from_iter(self.limits.iter().map(|&[_, high]| high));
        // One term's best weight depends on the others, so several are scanned twice.
        for _ in 0..log_weights.len().min(2) {
            self.scan(&mut log_weights)?;
        }
        let has_straight_term =
            log_weights.iter().zip(&self.limits).any(|(log, [_, high])| log == high);
        let best = self.descend(log_weights)?;
        if self.limits.len() == 1 || !has_straight_term {
            return Ok(best);
        }
        // The criterion is too flat at the greatest weight for Newton's method to leave it, and a
        // slight curve may show only once the other weights are at their best.
        let mut log_weights = best.log_weights.clone();
        self.scan(&mut log_weights)?;
        if log_weights == best.log_weights { Ok(best) } else { self.descend(log_weights) }
    }

    /// Takes Newton's steps from `log_weights`, with backtracking.
    fn descend(&self, log_weights: Vec<f64>) -> Result<RemlTrial> {
        let mut best = self.at(log_weights)?;
        for _ in 0..MOST_REML_STEPS {
            let (step, gain) = self.newton(&best)?;
            let towards = |share: f64| {
                let coordinates = best.log_weights.iter().zip(&step).zip(&self.limits);
                self.at(coordinates
                    .map(|((log, step), [low, high])| (log + share * step).clamp(*low, *high))
                    .collect())
            };
            if gain < INSIGNIFICANT_FALL {
                // The criterion is too flat to check this step, which is sound if it is short.
                return if step.iter().all(|step| step.abs() < 0.1) {
                    towards(1.0)
                } else {
                    Ok(best)
                };
            }
            let mut better = None;
            for halvings in 0..MOST_BACKTRACKING_TRIALS {
                let trial = towards(0.5_f64.powi(halvings))?;
                if trial.criterion >= best.criterion {
                    continue;
                }
                better = Some(trial);
                break;
            }
            match better {
                Some(better) => best = better,
                None => break,
            }
        }
        Ok(best)
    }

    /// Returns Newton's step from a trial, and the fall of the criterion that the gradient predicts
    /// for it.
    fn newton(&self, trial: &RemlTrial) -> Result<(Vec<f64>, f64)> {
        let (p, count) = self.factors.shape();
        let inverse = gram_of_lower(&trial.inverse_root()?)?;
        let mut b = copy_of(trial.triangle.z())?;
        solve_upper(trial.triangle.r(), b.all_mut())?;
        b /= trial.deviance.sqrt();
        // The share of each column's penalty that each weight gives.
        let shares = tabulate(p, count, |j, k| {
            trial.log_weights[k].exp() * self.factors[(j, k)] / trial.penalties[j]
        })?;
        let weighted_shares = tabulate(p, count, |j, k| shares[(j, k)] * b[j])?;
        // The share of the deviance that each weight's penalty makes up.
        let penalty_parts = weighted_shares.tr_mul(&b);
        let nu = self.observations;
        let gradient =
            &penalty_parts * nu + shares.tr_mul(&tabulate(p, 1, |j, _| inverse[(j, j)] - 1.0)?);
        let coupled = product(inverse.all(), weighted_shares.all())?;
        let mut squares = inverse;
        squares.apply(|entry| *entry *= *entry);
        let mut hessian = shares.tr_mul(&(&shares - product(squares.all(), shares.all())?))
            - (weighted_shares.tr_mul(&coupled) * 2.0 + &penalty_parts * penalty_parts.transpose())
                * nu;
        let mut projected_gradient = DVector::from_column_slice(gradient.as_slice());
        for (k, &[low, high]) in self.limits.iter().enumerate() {
            hessian[(k, k)] += gradient[k];
            let is_at_limit = trial.log_weights[k] == if gradient[k] > 0.0 { low } else { high };
            if is_at_limit || gradient[k].abs().max(hessian[(k, k)].abs()) < INSIGNIFICANT_FALL {
                hessian.fill_row(k, 0.0);
                hessian.fill_column(k, 0.0);
                projected_gradient[k] = 0.0;
            }
        }
        // Where the criterion has negative curvature, or hardly any, the step still goes downhill.
        let eigen = hessian.symmetric_eigen();
        let gradient_in_eigenbasis = eigen.eigenvectors.tr_mul(&projected_gradient);
        let lengths =
            gradient_in_eigenbasis.zip_map(&eigen.eigenvalues, |derivative, curvature| {
                (-derivative / curvature.abs().max(INSIGNIFICANT_FALL))
                    .clamp(-LOG_WEIGHT_STEP, LOG_WEIGHT_STEP)
            });
        Ok(((eigen.eigenvectors * &lengths).data.into(), -gradient_in_eigenbasis.dot(&lengths)))
    }
}
