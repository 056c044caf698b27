//! The input of cross-validation, which is a grid of candidates, and its output, which is their
//! scores.

use std::sync::atomic::AtomicUsize;

use crate::design::Layout;
use crate::error::Result;
use crate::matrix::{Matrix, zeroed};
use crate::model::Reductions;
use crate::model::summary::Summary;
use crate::solve::Objective;
use crate::solve::penalty::path::RidgePath;

/// The candidate objectives, and what is wanted of them.
#[derive(Clone, Copy)]
pub struct Grid<'a> {
    pub layout: &'a Layout,
    pub objectives: &'a [Objective<'a>],
    /// Whether each `l1` is a share of the [largest useful one](super::path::largest_useful_l1) on
    /// all rows.
    pub is_relative: bool,
    /// Whether the scores need only the accuracy of single precision.
    pub has_single_results: bool,
    pub wanted: WantedScores,
    /// Counts the folds that are done, for a progress bar.
    pub counter: &'a AtomicUsize,
}

/// Which of the costlier parts of [`ValidationScores`] are wanted.
#[derive(Clone, Copy, Debug, Default)]
pub struct WantedScores {
    /// Whether to score the fit to all the rows on those same rows.
    pub training: bool,
    /// Whether to keep the summary of all the rows.
    pub whole: bool,
    /// Whether to keep the leave-one-out residuals.
    pub residuals: bool,
    /// Whether to keep the coefficients of every candidate on every fold.
    pub coef: bool,
}

/// The scores of every candidate on every fold. Leave-one-out counts as a single fold. One more
/// fold follows the others, for the *training* score, in which all the rows are both fitted and
/// scored.
#[derive(Default)]
pub struct ValidationScores {
    pub folds: usize,
    pub candidates: usize,
    pub targets: usize,
    /// The weighted mean loss, by fold, candidate and target.
    pub error: Vec<f64>,
    /// The R² about the mean of the test rows, in the order of `error`. It is NaN if the summary
    /// does not give one.
    pub r2: Vec<f64>,
    /// The sum of the test rows' weights, by fold and target. It is zero where there was no score.
    pub weight: Vec<f64>,
    /// The first fold that had observations to test, but none to train on.
    pub untrained: Option<usize>,
    /// The summary of all rows, for each group of targets.
    pub whole: Vec<Summary>,
    /// The reductions that stand in for `whole`, if the rows were never summarised.
    pub reductions: Option<Reductions>,
    /// The SVD that scored the ridges of the last group, which a final fit can use again.
    pub ridge_path: Option<RidgePath>,
    /// The leave-one-out residuals of a ridge, by row, target and candidate.
    pub residuals: Vec<f64>,
    /// The coefficients, by fold, candidate, target and column.
    pub coef: Vec<f64>,
}

impl ValidationScores {
    pub(super) fn new(
        grid: &Grid<'_>,
        folds: usize,
        (rows, targets): (usize, usize),
    ) -> Result<Self> {
        let candidates = grid.objectives.len();
        let WantedScores { residuals, coef, .. } = grid.wanted;
        let per_fold = candidates.saturating_mul(targets);
        Ok(Self {
            error: zeroed(folds + 1, per_fold)?,
            r2: zeroed(folds + 1, per_fold)?,
            weight: zeroed(folds + 1, targets)?,
            residuals: zeroed(if residuals { rows } else { 0 }, per_fold)?,
            coef: zeroed(if coef { (folds + 1) * grid.layout.columns() } else { 0 }, per_fold)?,
            folds,
            candidates,
            targets,
            ..Self::default()
        })
    }

    /// The position of a score in `error` and `r2`.
    pub(super) fn index(&self, fold: usize, candidate: usize, target: usize) -> usize {
        (fold * self.candidates + candidate) * self.targets + target
    }

    /// Adds the summed `losses` of the rows that `test` summarises to a fold's scores. `losses` has
    /// a row for each candidate and a column for each target.
    pub(super) fn add(&mut self, fold: usize, test: &Summary, losses: &Matrix<f64>) {
        let is_centred = test.constant().is_some();
        for (i, &target) in test.targets.iter().enumerate() {
            let variation = test.variation(i).total;
            let weight = &mut self.weight[fold * self.targets + target];
            *weight += test.weight;
            let weight = *weight;
            for candidate in 0..self.candidates {
                let at = self.index(fold, candidate, target);
                let loss = losses[(candidate, i)];
                self.error[at] = self.error[at] * (1.0 - test.weight / weight) + loss / weight;
                self.r2[at] = if is_centred && variation > 0.0 {
                    1.0 - loss / variation.powi(2)
                } else {
                    f64::NAN
                };
            }
        }
    }

    /// Sets a fold's scores of some `targets`, from their `losses` summed over rows of this total
    /// `weight`. They get no R².
    pub(super) fn set(
        &mut self,
        fold: usize,
        targets: &[usize],
        weight: f64,
        losses: &Matrix<f64>,
    ) {
        for (i, &target) in targets.iter().enumerate() {
            self.weight[fold * self.targets + target] = weight;
            for candidate in 0..self.candidates {
                let at = self.index(fold, candidate, target);
                self.error[at] = losses[(candidate, i)] / weight;
                self.r2[at] = f64::NAN;
            }
        }
    }

    /// The position of a row's leave-one-out residual in `residuals`.
    pub(super) fn residual_index(&self, row: usize, target: usize, candidate: usize) -> usize {
        (row * self.targets + target) * self.candidates + candidate
    }
}
