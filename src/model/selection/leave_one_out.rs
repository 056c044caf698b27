//! Exact leave-one-out for least squares and ridge. Leaving a row out divides its residual by
//! `1 - leverage`, so one more pass over the rows scores every candidate.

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

/// Below this, `1 - leverage` has lost too many digits to divide by, and the row is refitted.
const LEAST_SLACK: f64 = 1e-6;

struct Pass<'a> {
    grid: &'a Grid<'a>,
    group: &'a Data<'a>,
    whole: &'a Summary,
    scores: &'a mut ValidationScores,
    /// By candidate and target.
    losses: Matrix<f64>,
    /// Pairs of a row's position and a candidate, which must be refitted.
    doubtful: Vec<(usize, usize)>,
}

/// Adds the leave-one-out losses of a group to `scores`, as its only fold.
pub(super) fn score(
    grid: &Grid<'_>,
    group: &Data<'_>,
    whole: &Summary,
    scores: &mut ValidationScores,
) -> Result<()> {
    let (layout, losses) = (grid.layout, zeros(grid.objectives.len(), whole.targets.len())?);
    let mut pass = Pass { grid, group, whole, scores, losses, doubtful: Vec::new() };
    let mut left: Vec<usize> = (0..grid.objectives.len()).collect();

    let fitter = Fitter::new(layout, whole, Some(group))?;
    let estimator = Estimator::new(&fitter, grid.objectives, Wanted::Leverages);
    if let Some(ridge) =
        grid.objectives.iter().find(|objective| uniform_ridge(&fitter, objective).is_some())
        && let Some(path) = estimator.into_ridge_path(ridge)?
    {
        let of_ridge = |candidate: usize| uniform_ridge(&fitter, &grid.objectives[candidate]);

        let ridges: Vec<usize> =
            left.extract_if(.., |candidate| of_ridge(*candidate).is_some()).collect();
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

    for candidate in left {
        let estimate = estimate(&fitter, &resolve(&fitter, &grid.objectives[candidate])?.0)?;
        let (triangle, inverse) = estimate.factors.expect("the squared loss keeps its factors");
        let scorer = |a: View<'_, f64>, b: View<'_, f64>, out: ViewMut<'_, f64>| {
            one_candidate(&triangle, &inverse, &estimate.coef_on_domains, a, b, out)
        };
        // A leverage has fewer digits on ill-conditioned columns. Few can be above a half.
        let least_slack = (EPS * inverse.extremes.cond() / LEAST_SLACK).clamp(LEAST_SLACK, 0.5);
        pass.run(&estimate.domains, &[candidate], least_slack, &scorer)?;
    }
    pass.refit_doubtful()?;
    pass.scores.add(0, whole, &pass.losses);
    Ok(())
}

/// Gives all the scores from the space of the rows, and returns the reduction, unless that route
/// declines.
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
        for (row, root) in space.roots().iter().enumerate().filter(|_| grid.wanted.residuals) {
            let at = scores.residual_index(row, j / count, j % count);
            scores.residuals[at] = residuals[(row, j)] / root;
        }
    }
    Ok(Some(reductions))
}

fn one_candidate(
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
    let (mut stored, mut q) = (Tile::copy_of(a)?, Tile::new(a.nrows(), inverse.rank)?);
    triangle.store_rows(stored.view_mut());
    inverse.transform(stored.view_mut(), q.view_mut())?;
    let (slack, q) = (slack.col_mut(0), q.view());
    slack.fill(1.0);
    (0..inverse.rank)
        .for_each(|j| slack.iter_mut().zip(q.col(j)).for_each(|(slack, q)| *slack -= q * q));
    Ok(())
}

impl Pass<'_> {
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
        let ((m, n, k), split, count) = (system.shape(), system.split(), candidates.len());
        let factors = vec![1.0.ldexp(system.weight_exponent()); n + k];
        let (keep, scores) = (!self.scores.residuals.is_empty(), Mutex::new(&mut *self.scores));
        let leaf = |rows| {
            let (mut sums, mut doubtful) = (zeros::<f64>(count, k)?, Vec::new());
            let mut tile = Tile::new(split.tile_rows, n + k + count * (1 + k))?;
            for (start, height) in split.tiles(rows) {
                let (mut block, mut out) = split_columns(tile.top_mut(height), n + k);
                system.fill(start, block.all_mut(), &factors)?;
                scorer(block.columns(0, n), block.columns(n, k), out.all_mut())?;
                let (slack, mut residuals) = split_columns(out, count);
                for j in 0..count * k {
                    let (slack, residuals) = (slack.col(j % count), residuals.col_mut(j));
                    if !divide(residuals, slack, least_slack) && j < count {
                        let weak = (start..)
                            .zip(slack)
                            .filter(|&(_, &slack)| slack <= least_slack || slack.is_nan());
                        doubtful.extend(weak.map(|(position, _)| (position, candidates[j])));
                    }
                    sums[j] += squared_norm(residuals);
                }
                if keep {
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
            split.reduce(work, leaf, |a, b| Ok((a.0 + b.0, [a.1, b.1].concat())))?;
        candidates
            .iter()
            .enumerate()
            .for_each(|(i, &candidate)| self.losses.set_row(candidate, &sums.row(i)));
        self.doubtful.extend(doubtful);
        Ok(())
    }

    /// Fits without each doubtful row. There are few, since the leverages sum to the rank.
    fn refit_doubtful(&mut self) -> Result<()> {
        let (layout, group) = (self.grid.layout, self.group);
        self.doubtful.sort_unstable();
        for same_row in self.doubtful.chunk_by(|a, b| a.0 == b.0) {
            let mut others = group.x.rows().rows(0..group.rows());
            let row = others.remove(same_row[0].0);
            let (train, test) = (
                group.with_rows(RowSet::List(others)),
                group.with_rows(RowSet::Range(row..row + 1)),
            );
            let summary = Summary::of(layout, &train)?;
            let fitter = Fitter::new(layout, &summary, Some(&train))?;
            let (y, weight) = (
                test.y.to_matrix()?,
                test.weights.as_ref().map_or(Ok(1.0), |w| w.to_matrix().map(|w| w[0]))?,
            );
            for &(_, candidate) in same_row {
                let estimate =
                    estimate(&fitter, &resolve(&fitter, &self.grid.objectives[candidate])?.0)?;
                let residuals = &y
                    - predict(
                        &Design { layout, domains: &estimate.domains, x: &test.x },
                        estimate.coef_on_domains.all(),
                    )?;
                for (i, &target) in self.whole.targets.iter().enumerate() {
                    self.losses[(candidate, i)] += weight * residuals[i].powi(2);
                    let at = self.scores.residual_index(row, target, candidate);
                    self.scores
                        .residuals
                        .get_mut(at)
                        .into_iter()
                        .for_each(|slot| *slot = residuals[i]);
                }
                interrupt::poll()?;
            }
        }
        Ok(())
    }
}

/// Divides the residuals by the slack, but zeroes them where it is too small. Returns whether none
/// was.
fn divide(residuals: &mut [f64], slack: &[f64], least: f64) -> bool {
    vectorized(
        #[inline(always)]
        || {
            let mut sound = true;
            for (residual, &slack) in residuals.iter_mut().zip(slack) {
                *residual = if slack > least { *residual / slack } else { 0.0 };
                sound &= slack > least;
            }
            sound
        },
    )
}
