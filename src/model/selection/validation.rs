//! Cross-validation of penalties. With the squared loss the rows are read once: each fold is
//! reduced to a summary, a training set is a merge of those, and a fold's own triangle scores it.

use std::borrow::Cow;
use std::sync::atomic::Ordering;

use super::{Grid, ValidationScores, leave_one_out, many_targets, path};
use crate::design::{Design, RowSet, Rows};
use crate::error::{Error, Result};
use crate::matrix::{Columns, zeros};
use crate::model::data::{Data, Missing};
use crate::model::estimate::{Fitter, each_solution};
use crate::model::predict;
use crate::model::summary::{Summary, summarize};
use crate::model::uneven;
use crate::solve::dispatch;
use crate::solve::plan::{self, FoldRoute, Problem, Route, Wanted};
use crate::solve::uneven::Task;
use crate::solve::{Loss, Objective};

/// How the rows are split into training and test sets.
pub enum Folds {
    /// Each set is tested in turn, on the fit to all the others.
    Partition(Vec<RowSet>),
    /// Each fold is a pair of its training rows and its test rows.
    Pairs(Vec<(RowSet, RowSet)>),
    LeaveOneOut,
}

/// The training or the test rows of a fold.
#[derive(Clone, Copy)]
struct FoldRows<'a> {
    summary: &'a Summary,
    /// The rows themselves, where they may be needed.
    data: Option<&'a Data<'a>>,
}

/// Scores every candidate on every fold.
pub fn validate(
    grid: &Grid<'_>,
    data: &Data<'_>,
    missing: Missing,
    folds: &Folds,
) -> Result<ValidationScores> {
    let count = match folds {
        Folds::Partition(sets) => sets.len(),
        Folds::Pairs(pairs) => pairs.len(),
        Folds::LeaveOneOut => 1,
    };
    let mut scores = ValidationScores::new(grid, count, data.y.shape())?;
    let is_ridge = |objective: &Objective<'_>| objective.is_ridge() && !objective.is_averaged;
    if matches!(folds, Folds::LeaveOneOut) && grid.objectives.iter().all(is_ridge) {
        if let Some(first) = grid.objectives.first() {
            let problem = Problem::new(data.shape(grid.layout), first, Wanted::Leverages);
            scores.reductions = dispatch::try_each(plan::routes(&problem), |route| match route {
                Route::RowSpace => leave_one_out::score_in_row_space(grid, data, &mut scores),
                _ => Ok(None),
            })?;
        }
        if scores.reductions.is_some() {
            return Ok(scores);
        }
        for (group, whole) in
            summarize(grid.layout, data, missing, |group, whole| Ok((group, whole)))?
        {
            if whole.rows >= 2 {
                uneven::check_design(Task::CrossValidation, &whole)?;
                scores.ridge_path = leave_one_out::score(grid, &group, &whole, &mut scores)?;
            } else if whole.rows == 1 && whole.targets.len() == scores.targets {
                return Err(Error::Invalid(
                    "leave-one-out needs two observations or more, not 1".into(),
                ));
            }
            grid.score_whole(whole, &group, &mut scores)?;
        }
        return Ok(scores);
    }
    // Pairs may leave some rows unread, so their missing values must be looked for at once.
    let defers_screening = !matches!(folds, Folds::Pairs(_));
    let groups = data.groups_for(grid.layout, missing, defers_screening)?;
    let outcome = groups.iter().try_for_each(|group| {
        let routes = plan::fold_routes(group.shape(grid.layout), grid.objectives);
        dispatch::follow(routes, |route| match route {
            FoldRoute::Directions => grid.validate_by_directions(group, folds, &mut scores),
            FoldRoute::Merges => grid.validate_group(group, folds, &mut scores).map(Some),
        })
    });
    if matches!(outcome, Err(Error::NotFinite { .. })) {
        data.screen(missing)?;
    }
    outcome.map(|()| scores)
}

impl Grid<'_> {
    /// Scores one group of targets by [`FoldRoute::Directions`], which gives nothing but losses.
    fn validate_by_directions(
        &self,
        group: &Data<'_>,
        folds: &Folds,
        scores: &mut ValidationScores,
    ) -> Result<Option<()>> {
        if self.wanted.whole || self.wanted.coef {
            return Ok(None);
        }
        let observed = |set: &RowSet| {
            let set = group.x.rows().intersection(set);
            set.rows(0..set.count())
        };
        match folds {
            Folds::Partition(sets) => {
                let listed = (0..sets.len()).map(|fold| {
                    let others = sets[..fold].iter().chain(&sets[fold + 1..]);
                    (others.flat_map(observed).collect(), observed(&sets[fold]))
                });
                many_targets::score(self, group, listed, scores)
            }
            Folds::Pairs(pairs) => {
                let listed = pairs.iter().map(|(train, test)| (observed(train), observed(test)));
                many_targets::score(self, group, listed, scores)
            }
            Folds::LeaveOneOut => Ok(None),
        }
    }

    /// Scores every candidate on every fold, for one group of targets that share their
    /// observations.
    fn validate_group(
        &self,
        group: &Data<'_>,
        folds: &Folds,
        scores: &mut ValidationScores,
    ) -> Result<()> {
        let rows = group.x.rows();
        let summarize_subset = |set: RowSet| {
            let data = group.with_rows(set);
            Ok((Summary::of(self.layout, &data)?, data))
        };
        let sets: Vec<RowSet> = match folds {
            Folds::Partition(sets) => sets.iter().map(|set| rows.intersection(set)).collect(),
            Folds::LeaveOneOut => rows
                .rows(0..rows.count())
                .into_iter()
                .map(|row| RowSet::Range(row..row + 1))
                .collect(),
            Folds::Pairs(_) if self.needs_whole() => vec![rows.clone()],
            Folds::Pairs(_) => Vec::new(),
        };
        let (summaries, parts): (Vec<_>, Vec<_>) =
            sets.into_iter().map(summarize_subset).collect::<Result<Vec<_>>>()?.into_iter().unzip();
        let (empty, _) = summarize_subset(RowSet::Range(0..0))?;
        let mut whole = empty.clone();
        if self.needs_whole() {
            whole = self.merged(whole, &summaries)?;
        }
        let scaled = if self.is_relative && whole.rows > 0 {
            Some(self.with_absolute_l1(&whole)?)
        } else {
            None
        };
        let grid = Grid { objectives: scaled.as_deref().unwrap_or(self.objectives), ..*self };
        if let Folds::Pairs(pairs) = folds {
            for (fold, (train, test)) in pairs.iter().enumerate() {
                let (train_summary, train_data) = summarize_subset(rows.intersection(train))?;
                let (test_summary, test_data) = summarize_subset(rows.intersection(test))?;
                let train = FoldRows { summary: &train_summary, data: Some(&train_data) };
                let test = FoldRows { summary: &test_summary, data: Some(&test_data) };
                grid.score_fold(fold, train, test, scores)?;
            }
        } else {
            grid.each_complement(&summaries, 0, empty, &mut |fold, merged| {
                let from_rows = if grid.needs_rows(merged)? {
                    let others = parts.iter().enumerate().filter(|&(other, _)| other != fold);
                    let listed = others.flat_map(|(_, part)| part.x.rows().rows(0..part.rows()));
                    Some(summarize_subset(RowSet::List(listed.collect()))?)
                } else {
                    None
                };
                let train = match &from_rows {
                    Some((summary, data)) => FoldRows { summary, data: Some(data) },
                    None => FoldRows { summary: merged, data: None },
                };
                let test = FoldRows { summary: &summaries[fold], data: Some(&parts[fold]) };
                // All the rows of leave-one-out are scored as its one fold.
                grid.score_fold(fold.min(scores.folds - 1), train, test, scores)
            })?;
        }
        grid.score_whole(whole, group, scores)
    }

    /// Whether the summary of all the rows is needed.
    fn needs_whole(&self) -> bool {
        self.is_relative || self.wanted.whole || self.wanted.training
    }

    /// Returns the objectives with each relative `l1` multiplied by the largest useful `l1` of the
    /// summary `whole`.
    fn with_absolute_l1(&self, whole: &Summary) -> Result<Vec<Objective<'_>>> {
        let positive = self.objectives.iter().all(|objective| objective.constraints.is_some());
        let unit = path::largest_of_summary(self.layout, whole, positive)?;
        self.objectives
            .iter()
            .map(|objective| Ok(Objective { l1: objective.l1.times(unit)?, ..objective.clone() }))
            .collect()
    }

    /// Records the training score and the summary of all the rows, as far as those are wanted.
    fn score_whole(
        &self,
        whole: Summary,
        group: &Data<'_>,
        scores: &mut ValidationScores,
    ) -> Result<()> {
        if self.wanted.training {
            let all_rows = FoldRows { summary: &whole, data: Some(group) };
            self.score_fold(scores.folds, all_rows, all_rows, scores)?;
        }
        if self.wanted.whole {
            scores.whole.push(whole);
        }
        Ok(())
    }

    /// Whether a fit from this summary alone could differ from one with the rows at hand.
    fn needs_rows(&self, summary: &Summary) -> Result<bool> {
        let fitter = Fitter {
            layout: self.layout,
            summary: Cow::Borrowed(summary),
            data: None,
            derived: None,
        };
        Ok(self.objectives.iter().any(|objective| objective.loss != Loss::Squared)
            || fitter.is_doubtful()?
            || (self.objectives.iter().any(|objective| objective.l1.is_some())
                && fitter.has_dependent_powers()?))
    }

    /// Merges all of `more` into `start`.
    fn merged(&self, start: Summary, more: &[Summary]) -> Result<Summary> {
        more.iter().try_fold(start, |all, next| all.merge(self.layout, next.clone()))
    }

    /// Calls `visit` with the number of each fold, counted from `first`, and the merge of `outside`
    /// with all the other folds. Recursive halving takes `k log k` merges for `k` folds, and no
    /// subtraction, which would cancel.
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

    /// Fits every candidate to `train`, and adds its loss on `test` to the scores of a fold.
    fn score_fold(
        &self,
        fold: usize,
        train: FoldRows<'_>,
        test: FoldRows<'_>,
        scores: &mut ValidationScores,
    ) -> Result<()> {
        let layout = self.layout;
        let k = test.summary.targets.len();
        if test.summary.rows == 0 || train.summary.rows == 0 {
            // A target with hardly any observations does not stop the others from being scored.
            if test.summary.rows > 0 && k == scores.targets {
                scores.untrained.get_or_insert(fold);
            }
            return Ok(());
        }
        uneven::check_design(Task::CrossValidation, train.summary)?;
        let mut losses = zeros(self.objectives.len(), k)?;
        let (train_data, test_data) =
            if self.needs_rows(train.summary)? { (train.data, test.data) } else { (None, None) };
        let plain = test.summary.targets_on_domains(layout, &[])?;
        let shifted = test.summary.targets_on_domains(layout, &train.summary.domains)?;
        let fitter = Fitter::new(layout, train.summary, train_data)?;
        each_solution(&fitter, self.objectives, |candidate, estimate| {
            let domains = &estimate.domains[..];
            let coef = estimate.coef_on_domains.all();
            let totals = match test_data {
                Some(data) => {
                    let weights = data.weights.as_ref().map(|weights| weights as &dyn Rows<f64>);
                    let loss = self.objectives[candidate].loss;
                    predict::total_loss(
                        &Design { layout, domains, x: &data.x },
                        coef,
                        &data.y,
                        weights,
                        loss,
                    )?
                }
                None => {
                    let triangle = if domains.is_empty() { &plain } else { &shifted };
                    triangle.residual_norms(coef)?.into_iter().map(|norm| norm * norm).collect()
                }
            };
            for (i, &target) in test.summary.targets.iter().enumerate() {
                losses[(candidate, i)] = totals[i];
                let at = scores.index(fold, candidate, target) * coef.nrows();
                for (slot, coef) in scores.coef.iter_mut().skip(at).zip(estimate.coef.col(i)) {
                    *slot = *coef;
                }
            }
            Ok(())
        })?;
        scores.add(fold, test.summary, &losses);
        self.counter.fetch_add(1, Ordering::Relaxed);
        Ok(())
    }
}
