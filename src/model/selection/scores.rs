//! The question that cross-validation is asked, and its answer.

use std::sync::atomic::AtomicUsize;

use crate::design::Layout;
use crate::error::Result;
use crate::matrix::{Matrix, zeroed};
use crate::model::Reductions;
use crate::model::summary::Summary;
use crate::solve::Objective;

/// The candidates.
#[derive(Clone, Copy)]
pub struct Grid<'a> {
    pub layout: &'a Layout,
    pub objectives: &'a [Objective<'a>],
    /// Each `l1` is a share of the [largest useful one](super::path::largest_useful_l1) on all
    /// rows.
    pub is_relative: bool,
    pub wanted: WantedScores,
    /// Counts the folds that are done, for a progress bar.
    pub counter: &'a AtomicUsize,
}

/// The parts of [`ValidationScores`] that cost more.
#[derive(Clone, Copy, Debug, Default)]
pub struct WantedScores {
    pub training: bool,
    pub whole: bool,
    pub residuals: bool,
    pub coef: bool,
}

/// Leave-one-out counts as a single fold. After the folds comes the *training* score: of all the
/// rows, fitted and scored on themselves.
#[derive(Default)]
pub struct ValidationScores {
    pub folds: usize,
    pub candidates: usize,
    pub targets: usize,
    /// The weighted mean loss, by fold, candidate and target.
    pub error: Vec<f64>,
    /// Likewise R² about the mean of the test rows, or NaN if the summary does not give one.
    pub r2: Vec<f64>,
    /// The sum of the weights, by fold and target. It is zero where there was no score.
    pub weight: Vec<f64>,
    /// The first fold that had observations to test, but none to train on.
    pub untrained: Option<usize>,
    /// The summary of all rows, for each group of targets.
    pub whole: Vec<Summary>,
    /// Or, if they were never summarised, what stands in for that.
    pub reductions: Option<Reductions>,
    /// Leave-one-out residuals of a ridge, by row, target and candidate.
    pub residuals: Vec<f64>,
    /// By fold, candidate, target and column.
    pub coef: Vec<f64>,
}

impl ValidationScores {
    pub(super) fn new(
        grid: &Grid<'_>,
        folds: usize,
        (rows, targets): (usize, usize),
    ) -> Result<Self> {
        let (candidates, WantedScores { residuals, coef, .. }) =
            (grid.objectives.len(), grid.wanted);
        let each = candidates.saturating_mul(targets);
        Ok(Self {
            error: zeroed(folds + 1, each)?,
            r2: zeroed(folds + 1, each)?,
            weight: zeroed(folds + 1, targets)?,
            residuals: zeroed(if residuals { rows } else { 0 }, each)?,
            coef: zeroed(if coef { (folds + 1) * grid.layout.columns() } else { 0 }, each)?,
            folds,
            candidates,
            targets,
            ..Self::default()
        })
    }

    pub(super) fn index(&self, fold: usize, candidate: usize, target: usize) -> usize {
        (fold * self.candidates + candidate) * self.targets + target
    }

    /// Adds the summed losses of the rows in `test`, which have a row for each candidate.
    pub(super) fn add(&mut self, fold: usize, test: &Summary, losses: &Matrix<f64>) {
        let is_centred = test.constant().is_some();
        for (i, &target) in test.targets.iter().enumerate() {
            let (weight, variation) =
                (&mut self.weight[fold * self.targets + target], test.variation(i).total);
            *weight += test.weight;
            let weight = *weight;
            for candidate in 0..self.candidates {
                let (at, loss) = (self.index(fold, candidate, target), losses[(candidate, i)]);
                self.error[at] = self.error[at] * (1.0 - test.weight / weight) + loss / weight;
                self.r2[at] = if is_centred && variation > 0.0 {
                    1.0 - loss / variation.powi(2)
                } else {
                    f64::NAN
                };
            }
        }
    }

    /// Where a row's leave-one-out residual belongs.
    pub(super) fn residual_index(&self, row: usize, target: usize, candidate: usize) -> usize {
        (row * self.targets + target) * self.candidates + candidate
    }
}
