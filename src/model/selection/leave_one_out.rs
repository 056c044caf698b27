//! Exact leave-one-out cross-validation for least squares and ridge. Leaving a row out divides its
//! residual by its *slack*, `1 - leverage`, so one more pass over the rows scores every candidate.

use std::sync::Mutex;

use super::{Grid, ValidationScores};
use crate::design::{Design, Domain, RowSet, Rows, System, Weights};
use crate::error::Result;
use crate::factor::triangle::Triangle;
use crate::interrupt;
use crate::kernel::{Tile, squared_norm, subtract_product, vectorized};
use crate::matrix::{Columns, ColumnsMut, Matrix, View, ViewMut, copy_into, split_columns, zeros};
use crate::model::Reductions;
use crate::model::data::Data;
use crate::model::estimate::{Estimator, Fitter, estimate, resolve, uniform_ridge};
use crate::model::predict::predict;
use crate::model::summary::Summary;
use crate::scalar::{EPS, Scalar};
use crate::solve::inverse::Inverse;
use crate::solve::penalty::path::Scorer;
use crate::solve::plan::Wanted;

/// Below this, the slack `1 - leverage` has lost too many digits to divide by, and the model is
/// fitted again without the row.
const LEAST_SLACK: f64 = 1e-6;

/// The state of the leave-one-out scoring of one group of targets.
struct LeaveOneOutPass<'a> {
    grid: &'a Grid<'a>,
    group: &'a Data<'a>,
    /// The summary of all the rows of `group`.
    whole: &'a Summary,
    scores: &'a mut ValidationScores,
    /// The summed losses, with a row for each candidate and a column for each target.
    losses: Matrix<f64>,
    /// Each pair of a row's position and a candidate for which the slack is too small, so that the
    /// fit must be made again.
    doubtful: Vec<(usize, usize)>,
}

/// Adds the leave-one-out losses of a group to `scores`, as its only fold.
pub(super) fn score(
    grid: &Grid<'_>,
    group: &Data<'_>,
    whole: &Summary,
    scores: &mut ValidationScores,
) -> Result<()> {
    let layout = grid.layout;
    let losses = zeros(grid.objectives.len(), whole.targets.len())?;
    let mut pass = LeaveOneOutPass { grid, group, whole, scores, losses, doubtful: Vec::new() };
    let mut remaining: Vec<usize> = (0..grid.objectives.len()).collect();

    let fitter = Fitter::new(layout, whole, Some(group))?;
    let estimator = Estimator::new(&fitter, grid.objectives, Wanted::Leverages);
    if let Some(ridge) =
        grid.objectives.iter().find(|objective| uniform_ridge(&fitter, objective).is_some())
        && let Some(path) = estimator.into_ridge_path(ridge)?
    {
        let of_ridge = |candidate: usize| uniform_ridge(&fitter, &grid.objectives[candidate]);

        let ridges: Vec<usize> =
            remaining.extract_if(.., |candidate| of_ridge(*candidate).is_some()).collect();
        let penalties: Vec<f64> =
            ridges.iter().filter_map(|&candidate| of_ridge(candidate)).collect();
        let interpolates = path.rank() == whole.rows;
        pass.run(
            &[],
            &ridges,
            if interpolates { 0.0 } else { LEAST_SLACK },
            &path.residuals(&penalties, interpolates)?,
        )?;
    }

    for candidate in remaining {
        let (objective, _) = resolve(&fitter, &grid.objectives[candidate])?;
        let estimate = estimate(&fitter, &objective)?;
        let (triangle, inverse) = estimate.factors.expect("the squared loss keeps its factors");
        let scorer = |a: View<'_, f64>, b: View<'_, f64>, out: ViewMut<'_, f64>| {
            slack_and_residuals(&triangle, &inverse, &estimate.coef_on_domains, a, b, out)
        };
        // A leverage has fewer digits on ill-conditioned columns. Few leverages can be above a
        // half.
        let least_slack = (EPS * inverse.extremes.cond() / LEAST_SLACK).clamp(LEAST_SLACK, 0.5);
        pass.run(&estimate.domains, &[candidate], least_slack, &scorer)?;
    }
    pass.refit_doubtful()?;
    pass.scores.add(0, whole, &pass.losses);
    Ok(())
}

/// Computes all the scores in the space of the rows, and returns the reduction that it made.
/// Returns `None` if that route declines.
pub(super) fn score_in_row_space(
    grid: &Grid<'_>,
    data: &Data<'_>,
    scores: &mut ValidationScores,
) -> Result<Option<Reductions>> {
    let penalties: Option<Vec<f64>> = grid
        .objectives
        .iter()
        .map(|objective| objective.uniform_l2(grid.layout.intercepts))
        .collect();
    let Some(penalties) = penalties else { return Ok(None) };
    if grid.wanted.training {
        return Ok(None);
    }
    let reductions = Reductions::default();
    let Some(space) = reductions.row_space(grid.layout, data, Wanted::Leverages)? else {
        return Ok(None);
    };
    let Some(residuals) = space.leave_one_out(data.y.to_matrix()?, &penalties)? else {
        return Ok(None);
    };
    let count = scores.candidates;
    let weight = squared_norm(space.roots());
    scores.weight[..scores.targets].fill(weight);
    scores.r2.fill(f64::NAN);
    for j in 0..residuals.ncols() {
        let at = scores.index(0, j % count, j / count);
        scores.error[at] = squared_norm(residuals.col(j)) / weight;
        if grid.wanted.residuals {
            for (row, root) in space.roots().iter().enumerate() {
                let at = scores.residual_index(row, j / count, j % count);
                scores.residuals[at] = residuals[(row, j)] / root;
            }
        }
    }
    Ok(Some(reductions))
}

/// The [`Scorer`] of one candidate. For the weighted rows `[a | b]`, it writes `1 - leverage` to
/// the first column of `out`, and the residuals `b - a coef` to the others.
fn slack_and_residuals(
    triangle: &Triangle<f64>,
    inverse: &Inverse<'_, f64>,
    coef: &Matrix<f64>,
    a: View<'_, f64>,
    b: View<'_, f64>,
    out: ViewMut<'_, f64>,
) -> Result<()> {
    let (mut slack, mut residuals) = split_columns(out, 1);
    copy_into(residuals.all_mut(), b);
    subtract_product(residuals, a, coef.all());
    let mut stored = Tile::copy_of(a)?;
    let mut q = Tile::new(a.nrows(), inverse.rank)?;
    triangle.store_rows(stored.view_mut());
    inverse.transform(stored.view_mut(), q.view_mut())?;
    let slack = slack.col_mut(0);
    let q = q.view();
    slack.fill(1.0);
    for j in 0..inverse.rank {
        slack.iter_mut().zip(q.col(j)).for_each(|(slack, q)| *slack -= q * q);
    }
    Ok(())
}

impl LeaveOneOutPass<'_> {
    /// Sets the losses of some `candidates` in one pass over the rows on `domains`. A row whose
    /// slack is not above `least_slack` adds no loss, and is recorded as doubtful.
    fn run(
        &mut self,
        domains: &[Domain],
        candidates: &[usize],
        least_slack: f64,
        scorer: &Scorer<'_>,
    ) -> Result<()> {
        let group = self.group;
        let design = Design { layout: self.grid.layout, domains, x: &group.x };
        let system = System::new(&design, &group.y, group.weights()?);
        let (m, n, k) = system.shape();
        let split = system.split();
        let count = candidates.len();
        let factors = vec![1.0.ldexp(system.weight_exponent()); n + k];
        let keeps_residuals = !self.scores.residuals.is_empty();
        let scores = Mutex::new(&mut *self.scores);
        let leaf = |rows| {
            let mut sums = zeros::<f64>(count, k)?;
            let mut doubtful = Vec::new();
            let mut tile = Tile::new(split.tile_rows, n + k + count * (1 + k))?;
            for (start, height) in split.tiles(rows) {
                let (mut block, mut out) = split_columns(tile.top_mut(height), n + k);
                system.fill(start, block.all_mut(), &factors)?;
                scorer(block.columns(0, n), block.columns(n, k), out.all_mut())?;
                let (slack, mut residuals) = split_columns(out, count);
                for j in 0..count * k {
                    let slack = slack.col(j % count);
                    let residuals = residuals.col_mut(j);
                    if !divide_by_slack(residuals, slack, least_slack) && j < count {
                        let without_slack = (start..)
                            .zip(slack)
                            .filter(|&(_, &slack)| slack <= least_slack || slack.is_nan());
                        doubtful
                            .extend(without_slack.map(|(position, _)| (position, candidates[j])));
                    }
                    sums[j] += squared_norm(residuals);
                }
                if keeps_residuals {
                    let roots = Weights::roots(system.weights, start, height)?;
                    let mut scores = scores.lock().expect("nothing panics under this lock");
                    for (i, row) in
                        group.x.rows().rows(start..start + height).into_iter().enumerate()
                    {
                        for j in 0..count * k {
                            let at = scores.residual_index(
                                row,
                                group.targets[j / count],
                                candidates[j % count],
                            );
                            scores.residuals[at] = residuals[(i, j)] / (roots[i] * factors[0]);
                        }
                    }
                }
                interrupt::poll()?;
            }
            Ok((sums, doubtful))
        };
        let work =
            split.reading_work() + 2.0 * m as f64 * (n * (n.min(m) + count * (1 + k))) as f64;
        let (sums, doubtful) =
            split.reduce(work, leaf, |(sums, doubtful), (more_sums, more_doubtful)| {
                Ok((sums + more_sums, [doubtful, more_doubtful].concat()))
            })?;
        for (i, &candidate) in candidates.iter().enumerate() {
            self.losses.set_row(candidate, &sums.row(i));
        }
        self.doubtful.extend(doubtful);
        Ok(())
    }

    /// Scores each doubtful row by a fit without it. There are few such rows, since the leverages
    /// sum to the rank.
    fn refit_doubtful(&mut self) -> Result<()> {
        let layout = self.grid.layout;
        let group = self.group;
        self.doubtful.sort_unstable();
        for same_row in self.doubtful.chunk_by(|(position, _), (next, _)| position == next) {
            let mut others = group.x.rows().rows(0..group.rows());
            let (position, _) = same_row[0];
            let row = others.remove(position);
            let train = group.with_rows(RowSet::List(others));
            let test = group.with_rows(RowSet::Range(row..row + 1));
            let summary = Summary::of(layout, &train)?;
            let fitter = Fitter::new(layout, &summary, Some(&train))?;
            let y = test.y.to_matrix()?;
            let weight = match &test.weights {
                Some(weights) => weights.to_matrix()?[0],
                None => 1.0,
            };
            for &(_, candidate) in same_row {
                let (objective, _) = resolve(&fitter, &self.grid.objectives[candidate])?;
                let estimate = estimate(&fitter, &objective)?;
                let residuals = &y
                    - predict(
                        &Design { layout, domains: &estimate.domains, x: &test.x },
                        estimate.coef_on_domains.all(),
                    )?;
                for (i, &target) in self.whole.targets.iter().enumerate() {
                    self.losses[(candidate, i)] += weight * residuals[i].powi(2);
                    let at = self.scores.residual_index(row, target, candidate);
                    if let Some(slot) = self.scores.residuals.get_mut(at) {
                        *slot = residuals[i];
                    }
                }
                interrupt::poll()?;
            }
        }
        Ok(())
    }
}

/// Divides each residual by its slack, or zeroes it if the slack is not above `least`. Returns
/// whether every slack was large enough.
fn divide_by_slack(residuals: &mut [f64], slack: &[f64], least: f64) -> bool {
    vectorized(
        #[inline(always)]
        || {
            let mut are_all_divided = true;
            for (residual, &slack) in residuals.iter_mut().zip(slack) {
                *residual = if slack > least { *residual / slack } else { 0.0 };
                are_all_divided &= slack > least;
            }
            are_all_divided
        },
    )
}
