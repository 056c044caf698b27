//! Exact leave-one-out cross-validation for least squares and ridge. Leaving a row out divides its
//! residual by its *slack*, `1 - leverage`, so one more pass over the rows scores every candidate.

use std::sync::Mutex;

use super::{Grid, ValidationScores};
use crate::design::{Design, Domain, RowSet, Rows, Split, System, Weights};
use crate::error::Result;
use crate::factor::triangle::Triangle;
use crate::interrupt;
use crate::kernel::{Tile, squared_norm, subtract_product, vectorized};
use crate::matrix::{Columns, ColumnsMut, Matrix, View, zeros};
use crate::model::Reductions;
use crate::model::data::Data;
use crate::model::estimate::{Estimator, Fitter, estimate, resolve, uniform_ridge};
use crate::model::predict::predict;
use crate::model::summary::Summary;
use crate::scalar::{EPS, Scalar};
use crate::solve::inverse::Inverse;
use crate::solve::penalty::path::RidgePath;
use crate::solve::penalty::path_residuals::{PathResiduals, ResidualVisitor};
use crate::solve::plan::Wanted;

/// Below this, the slack `1 - leverage` has lost too many digits to divide by, and the model is
/// fitted again without the row.
const LEAST_SLACK: f64 = 1e-6;

/// A function that takes weighted rows of `A` and of `B`, and visits the residuals of some candidate fits.
type Scorer<'a> =
    dyn Fn(View<'_, f64>, View<'_, f64>, &mut ResidualVisitor<'_>) -> Result<()> + Sync + 'a;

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

/// Adds the leave-one-out losses of a group to `scores`, as its only fold. Returns the SVD of its ridges, if
/// it made one.
pub(super) fn score(
    grid: &Grid<'_>,
    group: &Data<'_>,
    whole: &Summary,
    scores: &mut ValidationScores,
) -> Result<Option<RidgePath>> {
    let layout = grid.layout;
    let losses = zeros(grid.objectives.len(), whole.targets.len())?;
    let mut pass = LeaveOneOutPass { grid, group, whole, scores, losses, doubtful: Vec::new() };
    let mut remaining: Vec<usize> = (0..grid.objectives.len()).collect();

    let fitter = Fitter::new(layout, whole, Some(group))?;
    let estimator = Estimator::new(&fitter, grid.objectives, Wanted::Leverages);
    let first_ridge =
        grid.objectives.iter().find(|objective| uniform_ridge(&fitter, objective).is_some());
    let path = match first_ridge {
        Some(ridge) => estimator.into_ridge_path(ridge)?,
        None => None,
    };
    if let Some(path) = &path {
        let of_ridge = |candidate: usize| uniform_ridge(&fitter, &grid.objectives[candidate]);
        let ridges: Vec<usize> =
            remaining.extract_if(.., |candidate| of_ridge(*candidate).is_some()).collect();
        let penalties: Vec<f64> =
            ridges.iter().filter_map(|&candidate| of_ridge(candidate)).collect();
        let interpolates = path.rank() == whole.rows;
        let allows_single = grid.has_single_results && !grid.wanted.residuals;
        let residuals = PathResiduals::new(path, &penalties, interpolates, allows_single)?;
        let least_slack = if interpolates { 0.0 } else { LEAST_SLACK };
        pass.run(&[], &ridges, least_slack, &|a, b, visit| residuals.visit(a, b, visit))?;
    }

    for candidate in remaining {
        let (objective, _) = resolve(&fitter, &grid.objectives[candidate])?;
        let estimate = estimate(&fitter, &objective)?;
        let (triangle, inverse) = estimate.factors.expect("the squared loss keeps its factors");
        let scorer = |a: View<'_, f64>, b: View<'_, f64>, visit: &mut ResidualVisitor<'_>| {
            visit_residuals(&triangle, &inverse, &estimate.coef_on_domains, a, b, visit)
        };
        // A leverage has fewer digits on ill-conditioned columns, so more rows are fitted again.
        // The limit stops at a half, because only a few rows can have a leverage above that.
        let least_slack = (EPS * inverse.extremes.cond() / LEAST_SLACK).clamp(LEAST_SLACK, 0.5);
        pass.run(&estimate.domains, &[candidate], least_slack, &scorer)?;
    }
    pass.refit_doubtful()?;
    pass.scores.add(0, whole, &pass.losses);
    Ok(path)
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

/// The [`Scorer`] of one candidate, whose residuals are `b - a coef`.
fn visit_residuals(
    triangle: &Triangle<f64>,
    inverse: &Inverse<'_, f64>,
    coef: &Matrix<f64>,
    a: View<'_, f64>,
    b: View<'_, f64>,
    visit: &mut ResidualVisitor<'_>,
) -> Result<()> {
    let mut residuals = Tile::copy_of(b)?;
    subtract_product(residuals.view_mut(), a, coef.all());
    let mut stored = Tile::copy_of(a)?;
    let mut q = Tile::new(a.nrows(), inverse.rank)?;
    triangle.store_rows(stored.view_mut());
    inverse.transform(stored.view_mut(), q.view_mut())?;
    let mut slack = vec![1.0; a.nrows()];
    let q = q.view();

    for j in 0..inverse.rank {
        slack.iter_mut().zip(q.col(j)).for_each(|(slack, q)| *slack -= q * q);
    }
    (0..b.ncols())
        .for_each(|target| visit((0, target), &slack, residuals.view_mut().col_mut(target)));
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
        let count = candidates.len();
        // Leaves merge by addition, which costs little, so each has just enough rows to be worth a task.
        let work_per_row = 2 * n * (n.min(m) + count * (1 + k));
        let split = Split::with_leaves_of::<f64>(
            m,
            ((1 << 25) / work_per_row.max(1)).clamp(120, 4096),
            n + k,
        );
        let factors = vec![1.0.ldexp(system.weight_exponent()); n + k];
        let keeps_residuals = !self.scores.residuals.is_empty();
        let scores = Mutex::new(&mut *self.scores);
        let leaf = |rows| {
            let mut sums = zeros::<f64>(count, k)?;
            let mut doubtful = Vec::new();
            let mut tile = Tile::new(split.tile_rows, n + k)?;
            for (start, height) in split.tiles(rows) {
                let mut block = tile.top_mut(height);
                system.fill(start, block.all_mut(), &factors)?;
                let mut kept = zeros(if keeps_residuals { height } else { 0 }, count * k)?;
                scorer(
                    block.columns(0, n),
                    block.columns(n, k),
                    &mut |(candidate, target), slack, residuals| {
                        if !divide_by_slack(residuals, slack, least_slack) && target == 0 {
                            let without_slack = (start..)
                                .zip(slack)
                                .filter(|&(_, &slack)| slack <= least_slack || slack.is_nan());
                            doubtful.extend(
                                without_slack
                                    .map(|(position, _)| (position, candidates[candidate])),
                            );
                        }
                        sums[(candidate, target)] += squared_norm(residuals);
                        if keeps_residuals {
                            kept.col_mut(target * count + candidate).copy_from_slice(residuals);
                        }
                    },
                )?;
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
                            scores.residuals[at] = kept[(i, j)] / (roots[i] * factors[0]);
                        }
                    }
                }
                interrupt::poll()?;
            }
            Ok((sums, doubtful))
        };
        let work = split.reading_work() + m as f64 * work_per_row as f64;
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
