//! Cross-validation of penalties. With the squared loss the rows are read once: each fold is
//! reduced to a summary, a training set is a merge of those, and a fold's own triangle scores it.

use std::borrow::Cow;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::data::{Data, Missing};
use super::estimate::Estimator;
use super::path::Penalties;
use super::summary::{Summary, summarize};
use super::{Loss, axes, leave_one_out, path, predict};
use crate::design::{Design, Layout, RowSet, Rows};
use crate::error::{Error, Result};
use crate::matrix::{Columns, Matrix, zeroed, zeros};

pub enum Folds {
    /// Each set is tested in turn, and trained on all the others.
    Partition(Vec<RowSet>),
    /// Training and test rows.
    Pairs(Vec<(RowSet, RowSet)>),
    LeaveOneOut,
}

/// The penalties to try.
#[derive(Clone, Copy)]
pub struct Grid<'a> {
    pub layout: &'a Layout,
    pub loss: Loss,
    pub penalties: &'a [Penalties],
    /// Whether to score the fit of all rows too.
    pub with_whole: bool,
    /// Counts the folds that are done, for a progress bar.
    pub counter: &'a AtomicUsize,
}

/// Weighted sums of the loss. Leave-one-out counts as a single fold.
#[derive(Debug)]
pub struct Scores {
    pub folds: usize,
    candidates: usize,
    targets: usize,
    /// By fold, candidate and target. The last fold is all the rows, fitted and scored on themselves.
    pub loss: Vec<f64>,
    /// The sum of the weights, by fold and target.
    pub weight: Vec<f64>,
    /// The sum of squares about the mean, by fold and target.
    pub variation: Vec<f64>,
    /// Leave-one-out residuals by row, target and candidate, if they were asked for.
    pub residuals: Vec<f64>,
}

impl Scores {
    /// Adds the losses of the rows in `test`, which has a row for each candidate.
    pub(super) fn add(&mut self, fold: usize, test: &Summary, losses: &Matrix<f64>) {
        for (i, &target) in test.targets.iter().enumerate() {
            self.weight[fold * self.targets + target] += test.weight;
            self.variation[fold * self.targets + target] += test.variation(i).1.powi(2);
            for candidate in 0..self.candidates {
                self.loss[(fold * self.candidates + candidate) * self.targets + target] +=
                    losses[(candidate, i)];
            }
        }
    }

    /// Where a row's leave-one-out residual belongs.
    pub(super) fn residual_index(&self, row: usize, target: usize, candidate: usize) -> usize {
        (row * self.targets + target) * self.candidates + candidate
    }
}

/// Some rows: their summary and, where they may be needed, the rows themselves.
#[derive(Clone, Copy)]
pub(super) struct Part<'a> {
    pub summary: &'a Summary,
    pub data: Option<&'a Data<'a>>,
}

impl Grid<'_> {
    /// Scores every candidate on every fold. `keep_residuals` applies to leave-one-out ridge.
    pub fn validate(
        &self,
        data: &Data<'_>,
        missing: Missing,
        folds: &Folds,
        keep_residuals: bool,
    ) -> Result<Scores> {
        let count = match folds {
            Folds::Partition(sets) => sets.len(),
            Folds::Pairs(pairs) => pairs.len(),
            Folds::LeaveOneOut => 1,
        };
        let (candidates, targets) = (self.penalties.len(), data.targets.len());
        let mut scores = Scores {
            folds: count,
            candidates,
            targets,
            loss: zeroed(count + 1, candidates * targets)?,
            weight: zeroed(count + 1, targets)?,
            variation: zeroed(count + 1, targets)?,
            residuals: zeroed(if keep_residuals { data.rows() } else { 0 }, candidates * targets)?,
        };
        let by_leverage = self.loss == Loss::Squared
            && self.penalties.iter().all(|penalty| penalty.1.largest() == 0.0);
        if matches!(folds, Folds::LeaveOneOut) && by_leverage {
            for (group, whole) in
                summarize(self.layout, data, missing, |group, whole| Ok((group, whole)))?
            {
                if whole.rows == 0 {
                    continue;
                } else if whole.rows >= 2 {
                    leave_one_out::score(self, &group, &whole, &mut scores)?;
                } else if whole.targets.len() == targets {
                    let message =
                        format!("leave-one-out needs two observations or more, not {}", whole.rows);
                    return Err(Error::Invalid(message));
                }
                let all = Part { summary: &whole, data: Some(&group) };
                if self.with_whole {
                    self.score_fold(1, all, all, &mut scores)?;
                }
            }
            return Ok(scores);
        }
        let outcome =
            data.groups(missing, self.layout.is_linear() && !matches!(folds, Folds::Pairs(_)))?;
        let outcome =
            outcome.iter().try_for_each(|group| self.validate_group(group, folds, &mut scores));
        if matches!(outcome, Err(Error::NotFinite { .. })) {
            data.screen(missing)?;
        }
        outcome.map(|()| scores)
    }

    fn validate_group(&self, group: &Data<'_>, folds: &Folds, scores: &mut Scores) -> Result<()> {
        let rows = group.x.rows();
        let subset = |set: RowSet| self.summarized(group.with_rows(set));
        let whole = match folds {
            Folds::Pairs(pairs) => {
                for (fold, (train, test)) in pairs.iter().enumerate() {
                    let (train, test) =
                        (subset(rows.intersection(train))?, subset(rows.intersection(test))?);
                    let [train, test] =
                        [&train, &test].map(|(summary, data)| Part { summary, data: Some(data) });
                    self.score_fold(fold, train, test, scores)?;
                }
                if !self.with_whole {
                    return Ok(());
                }
                subset(rows.clone())?.0
            }
            _ => {
                let sets: Vec<RowSet> = match folds {
                    Folds::Partition(sets) => {
                        sets.iter().map(|set| rows.intersection(set)).collect()
                    }
                    _ => rows
                        .rows(0..rows.count())
                        .into_iter()
                        .map(|row| RowSet::Range(row..row + 1))
                        .collect(),
                };
                let (summaries, parts): (Vec<_>, Vec<_>) =
                    sets.into_iter().map(subset).collect::<Result<Vec<_>>>()?.into_iter().unzip();
                let nothing = subset(RowSet::Range(0..0))?.0;
                self.each_complement(&summaries, 0, nothing.clone(), &mut |fold, train| {
                    let others = parts.iter().enumerate().filter(|&(other, _)| other != fold);
                    let listed = others.flat_map(|(_, part)| part.x.rows().rows(0..part.rows()));
                    let own = self
                        .needs_rows(train)?
                        .then(|| subset(RowSet::List(listed.collect())))
                        .transpose()?;
                    let train = own.as_ref().map_or(
                        Part { summary: train, data: None },
                        |(summary, data)| Part { summary, data: Some(data) },
                    );
                    let test = Part { summary: &summaries[fold], data: Some(&parts[fold]) };
                    self.score_fold(fold.min(scores.folds - 1), train, test, scores)
                })?;
                self.merged(nothing, &summaries)?
            }
        };
        let whole = Part { summary: &whole, data: Some(group) };
        if self.with_whole { self.score_fold(scores.folds, whole, whole, scores) } else { Ok(()) }
    }

    fn summarized<'a>(&self, data: Data<'a>) -> Result<(Summary, Data<'a>)> {
        Ok((Summary::of(self.layout, &data, axes::choose(self.layout, &data)?)?, data))
    }

    /// Whether a fit from this summary alone could differ from one with the rows at hand.
    fn needs_rows(&self, summary: &Summary) -> Result<bool> {
        let estimator =
            Estimator { layout: self.layout, summary: Cow::Borrowed(summary), data: None };
        let has_lasso = self.penalties.iter().any(|penalty| penalty.1.largest() > 0.0);
        Ok(self.loss != Loss::Squared
            || estimator.is_doubtful()?
            || (has_lasso && estimator.has_dependent_powers()?))
    }

    fn merged(&self, start: Summary, more: &[Summary]) -> Result<Summary> {
        more.iter().try_fold(start, |all, next| all.merge(self.layout, next.clone()))
    }

    /// Calls `visit` for each fold with `outside` and all the other folds merged. Halving takes
    /// `k log k` merges, and no subtraction, which would cancel.
    fn each_complement(
        &self,
        folds: &[Summary],
        first: usize,
        outside: Summary,
        visit: &mut dyn FnMut(usize, &Summary) -> Result<()>,
    ) -> Result<()> {
        if folds.len() <= 1 {
            return if folds.is_empty() { Ok(()) } else { visit(first, &outside) };
        }
        let (left, right) = folds.split_at(folds.len() / 2);
        self.each_complement(left, first, self.merged(outside.clone(), right)?, visit)?;
        self.each_complement(right, first + left.len(), self.merged(outside, left)?, visit)
    }

    fn score_fold(
        &self,
        fold: usize,
        train: Part<'_>,
        test: Part<'_>,
        scores: &mut Scores,
    ) -> Result<()> {
        let k = test.summary.targets.len();
        // A target with hardly any observations does not stop the others from being scored.
        if test.summary.rows == 0 || (train.summary.rows == 0 && k < scores.targets) {
            return Ok(());
        }
        if train.summary.rows == 0 {
            return Err(Error::Invalid(format!("fold {fold} leaves no observations to train on")));
        }
        let mut losses = zeros(self.penalties.len(), k)?;
        let by_rows = self.needs_rows(train.summary)?;

        let [plain, shifted] = [&[], &train.summary.axes[..]]
            .map(|axes| test.summary.targets_on_axes(self.layout, axes));
        let (plain, shifted) = (plain?, shifted?);
        let estimator = Estimator::new(self.layout, train.summary, train.data.filter(|_| by_rows))?;
        path::each_solution(&estimator, self.loss, self.penalties, |candidate, found| {
            let (axes, coef) = (&found.axes[..], &found.internal);
            let squares = |norms: Vec<f64>| norms.into_iter().map(|norm| norm * norm).collect();
            let totals = match test.data.filter(|_| by_rows) {
                Some(data) => {
                    let weights = data.weights.as_ref().map(|weights| weights as &dyn Rows<f64>);
                    predict::total_loss(
                        &Design { layout: self.layout, axes, x: &data.x },
                        coef.all(),
                        &data.y,
                        weights,
                        self.loss,
                    )?
                }
                None if axes.is_empty() => squares(plain.residual_norms(coef.all())?),
                None => squares(shifted.residual_norms(coef.all())?),
            };
            (0..k).for_each(|target| losses[(candidate, target)] = totals[target]);
            Ok(())
        })?;
        scores.add(fold, test.summary, &losses);
        self.counter.fetch_add(1, Ordering::Relaxed);
        Ok(())
    }
}
