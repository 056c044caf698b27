//! Cross-validation of penalties. With the squared loss the rows are read once: each fold is
//! reduced to a summary, a training set is a merge of those, and a fold's own triangle scores it.

use std::borrow::Cow;
use std::sync::atomic::Ordering;

use super::{Grid, ValidationScores, leave_one_out, path};
use crate::design::{Design, RowSet, Rows};
use crate::error::{Error, Result};
use crate::matrix::{Columns, zeros};
use crate::model::data::{Data, Missing};
use crate::model::estimate::{Fitter, each_solution};
use crate::model::predict;
use crate::model::summary::{Summary, summarize};
use crate::model::uneven;
use crate::solve::dispatch;
use crate::solve::plan::{self, Problem, Route, Wanted};
use crate::solve::uneven::Task;
use crate::solve::{Loss, Objective};

pub enum Folds {
    /// Each set is tested in turn, and trained on all the others.
    Partition(Vec<RowSet>),
    /// Training and test rows.
    Pairs(Vec<(RowSet, RowSet)>),
    LeaveOneOut,
}

/// Some rows: their summary and, where they may be needed, the rows themselves.
type Part<'a> = (&'a Summary, Option<&'a Data<'a>>);

/// ValidationScores every candidate on every fold.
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
    let is_ridge = |each: &Objective<'_>| each.is_ridge() && !each.is_averaged;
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
                leave_one_out::score(grid, &group, &whole, &mut scores)?;
            } else if whole.rows == 1 && whole.targets.len() == scores.targets {
                return Err(Error::Invalid(
                    "leave-one-out needs two observations or more, not 1".into(),
                ));
            }
            grid.score_whole(whole, &group, &mut scores)?;
        }
        return Ok(scores);
    }
    let groups = data.groups_for(grid.layout, missing, !matches!(folds, Folds::Pairs(_)))?;
    let outcome =
        groups.iter().try_for_each(|group| grid.validate_group(group, folds, &mut scores));
    if matches!(outcome, Err(Error::NotFinite { .. })) {
        data.screen(missing)?;
    }
    outcome.map(|()| scores)
}

impl Grid<'_> {
    fn validate_group(
        &self,
        group: &Data<'_>,
        folds: &Folds,
        scores: &mut ValidationScores,
    ) -> Result<()> {
        let rows = group.x.rows();
        let subset = |set: RowSet| {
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
            Folds::Pairs(_) => Vec::from_iter(self.needs_whole().then(|| rows.clone())),
        };
        let (summaries, parts): (Vec<_>, Vec<_>) =
            sets.into_iter().map(subset).collect::<Result<Vec<_>>>()?.into_iter().unzip();
        let nothing = subset(RowSet::Range(0..0))?.0;
        let whole =
            self.merged(nothing.clone(), if self.needs_whole() { &summaries } else { &[] })?;
        let scaled =
            (self.is_relative && whole.rows > 0).then(|| self.absolute(&whole)).transpose()?;
        let grid = Grid { objectives: scaled.as_deref().unwrap_or(self.objectives), ..*self };
        if let Folds::Pairs(pairs) = folds {
            for (fold, (train, test)) in pairs.iter().enumerate() {
                let (train, test) =
                    (subset(rows.intersection(train))?, subset(rows.intersection(test))?);
                grid.score_fold(
                    fold,
                    (&train.0, Some(&train.1)),
                    (&test.0, Some(&test.1)),
                    scores,
                )?;
            }
        } else {
            grid.each_complement(&summaries, 0, nothing, &mut |fold, train| {
                let others = parts.iter().enumerate().filter(|&(other, _)| other != fold);
                let listed = others.flat_map(|(_, part)| part.x.rows().rows(0..part.rows()));
                let own = grid
                    .needs_rows(train)?
                    .then(|| subset(RowSet::List(listed.collect())))
                    .transpose()?;
                let train =
                    own.as_ref().map_or((train, None), |(summary, data)| (summary, Some(data)));
                grid.score_fold(
                    fold.min(scores.folds - 1),
                    train,
                    (&summaries[fold], Some(&parts[fold])),
                    scores,
                )
            })?;
        }
        grid.score_whole(whole, group, scores)
    }

    fn needs_whole(&self) -> bool {
        self.is_relative || self.wanted.whole || self.wanted.training
    }

    fn absolute(&self, whole: &Summary) -> Result<Vec<Objective<'_>>> {
        let positive = self.objectives.iter().all(|each| each.constraints.is_some());
        let unit = path::largest_of_summary(self.layout, whole, positive)?;
        self.objectives
            .iter()
            .map(|each| Ok(Objective { l1: each.l1.times(unit)?, ..each.clone() }))
            .collect()
    }

    fn score_whole(
        &self,
        whole: Summary,
        group: &Data<'_>,
        scores: &mut ValidationScores,
    ) -> Result<()> {
        if self.wanted.training {
            self.score_fold(scores.folds, (&whole, Some(group)), (&whole, Some(group)), scores)?;
        }
        scores.whole.extend(self.wanted.whole.then_some(whole));
        Ok(())
    }

    /// Whether a fit from this summary alone could differ from one with the rows at hand.
    fn needs_rows(&self, summary: &Summary) -> Result<bool> {
        let fitter = Fitter { layout: self.layout, summary: Cow::Borrowed(summary), data: None };
        Ok(self.objectives.iter().any(|each| each.loss != Loss::Squared)
            || fitter.is_doubtful()?
            || (self.objectives.iter().any(|each| each.l1.is_some())
                && fitter.has_dependent_powers()?))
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
        scores: &mut ValidationScores,
    ) -> Result<()> {
        let (layout, k) = (self.layout, test.0.targets.len());
        if test.0.rows == 0 || train.0.rows == 0 {
            // A target with hardly any observations does not stop the others from being scored.
            if test.0.rows > 0 && k == scores.targets {
                scores.untrained.get_or_insert(fold);
            }
            return Ok(());
        }
        uneven::check_design(Task::CrossValidation, train.0)?;
        let (mut losses, by_rows) = (zeros(self.objectives.len(), k)?, self.needs_rows(train.0)?);
        let (plain, shifted) = (
            test.0.targets_on_domains(layout, &[])?,
            test.0.targets_on_domains(layout, &train.0.domains)?,
        );
        let fitter = Fitter::new(layout, train.0, train.1.filter(|_| by_rows))?;
        each_solution(&fitter, self.objectives, |candidate, found| {
            let (domains, coef) = (&found.domains[..], found.coef_on_domains.all());
            let totals = match test.1.filter(|_| by_rows) {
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
                    let norms =
                        if domains.is_empty() { &plain } else { &shifted }.residual_norms(coef)?;
                    norms.into_iter().map(|norm| norm * norm).collect()
                }
            };
            for (i, &target) in test.0.targets.iter().enumerate() {
                losses[(candidate, i)] = totals[i];
                let at = scores.index(fold, candidate, target) * coef.nrows();
                scores
                    .coef
                    .iter_mut()
                    .skip(at)
                    .zip(found.coef.col(i))
                    .for_each(|(slot, coef)| *slot = *coef);
            }
            Ok(())
        })?;
        scores.add(fold, test.0, &losses);
        self.counter.fetch_add(1, Ordering::Relaxed);
        Ok(())
    }
}
