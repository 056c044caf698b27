//! `lstsq` and `solve` over a stack of problems, with threads across the members.

use std::sync::Mutex;

use crate::design::{Rows, Stack};
use crate::error::{Error, Result};
use crate::factor::dense::product_work;
use crate::kernel::LANES;
use crate::matrix::zeroed;
use crate::parallel;
use crate::rank::cutoff::Threshold;
use crate::scalar::Scalar;
use crate::solve::constrained::Field;
use crate::solve::dense::batch::LaneSolver;
use crate::solve::direct::{lstsq_at, lstsq_options};
use crate::solve::plan::{self, Problem, Route, Shape, Wanted};
use crate::solve::{Objective, Options, Settings, Solution, dispatch};

/// The fixed cost of one member, about half a microsecond, in floating-point operations.
const MEMBER_OVERHEAD: f64 = 1e4;
/// The work in one task, about a tenth of a millisecond.
const TASK_WORK: f64 = 4e6;

/// The solutions of all members, each field in C order with the member as its first axis.
#[derive(Debug)]
pub struct Solutions<T> {
    pub x: Vec<T>,
    pub rss: Vec<f64>,
    pub error: Vec<f64>,
    pub rank: Vec<i32>,
    pub cond: Vec<f64>,
    /// The singular values, which only [`lstsq`] gives.
    pub singular_values: Vec<f64>,
    /// The weight of the penalty for each right-hand side, if the solver chose it.
    pub l2: Vec<f64>,
    /// The first member in which small columns were dropped as rounding noise, and those columns.
    pub lost: Option<(usize, Vec<usize>)>,
}

/// Applies [`crate::solve::lstsq`] to each pair of members of `a` and `b`.
pub fn lstsq<T: Scalar>(
    a: &Stack<'_>,
    b: &Stack<'_>,
    threshold: Threshold,
) -> Result<Solutions<T>> {
    let options = lstsq_options(a.shape(), a.dtype(), b.dtype(), threshold);
    solve_all(&[a, b], &Objective::default(), &options, Wanted::SingularValues, |index| {
        lstsq_at(a.member(index), b.member(index), threshold)
    })
}

/// Applies [`crate::solve::solve`] to each pair of members of `a` and `b`, with its member of
/// `weights`.
pub fn solve<T: Field>(
    a: &Stack<'_>,
    b: &Stack<'_>,
    weights: Option<&Stack<'_>>,
    objective: &Objective<'_>,
    settings: &Settings<'_>,
) -> Result<Solutions<T>> {
    let parts: Vec<_> = [a, b].into_iter().chain(weights).collect();
    let options = settings.options(a.dtype(), b.dtype())?;
    solve_all(&parts, objective, &options, Wanted::ErrorBounds, |index| {
        let weights = weights.map(|weights| weights.member(index));
        let weights = weights.as_ref().map(|weights| weights as &dyn Rows<f64>);
        crate::solve::solve(a.member(index), b.member(index), weights, objective, settings)
    })
}

/// Returns the number of members in one task, and the work of the whole stack. Each member is taken
/// to cost as much as a QR factorisation with this many `targets`.
fn member_tasks<T: Scalar>(stack: &Stack<'_>, targets: usize) -> (usize, f64) {
    let (m, n) = stack.shape();
    let member_work = MEMBER_OVERHEAD + product_work::<T>(m, n, m.min(n) + 2 * targets);
    let mut members = (TASK_WORK / member_work).ceil() as usize;
    if members > LANES / 2 {
        members = members.next_multiple_of(LANES);
    }
    (members, member_work * stack.count() as f64)
}

/// Names the member in an error that is about its data.
fn in_member(index: usize) -> impl Fn(Error) -> Error {
    move |cause| match cause {
        Error::External(_) | Error::OutOfMemory { .. } => cause,
        _ => Error::Member { index, cause: Box::new(cause) },
    }
}

/// Returns a function that cuts the part of the next task off `values`. A task has `members`
/// members, and each of them has `size` entries.
fn task_parts<'a, U>(
    mut values: &'a mut [U],
    size: usize,
    members: usize,
) -> impl FnMut() -> &'a mut [U] {
    move || values.split_off_mut(..values.len().min(size * members)).expect("within the length")
}

/// Calls `visit` with the index of every member and its `size` entries of `out`.
pub fn for_each_member<T: Scalar, U: Send>(
    stack: &Stack<'_>,
    out: &mut [U],
    size: usize,
    visit: impl Fn(usize, &mut [U]) -> Result<()> + Sync,
) -> Result<()> {
    if stack.count() == 1 {
        return visit(0, out).map_err(in_member(0));
    }
    let (members, work) = member_tasks::<T>(stack, 0);
    let mut next = task_parts(out, size, members);
    parallel::for_each(
        (0..stack.count()).step_by(members).map(|first| (first, next())),
        work,
        |(first, out)| {
            let mut next = task_parts(out, size, 1);
            (first..stack.count().min(first + members))
                .try_for_each(|index| visit(index, next()).map_err(in_member(index)))
        },
    )
}

/// Solves every member of a stack. `parts` are `A`, `B` and any weights. Small members are solved
/// eight at a time, and `solve_member` takes those that the batch route does not solve.
fn solve_all<T: Scalar>(
    parts: &[&Stack<'_>],
    objective: &Objective<'_>,
    options: &Options,
    wanted: Wanted,
    solve_member: impl Fn(usize) -> Result<Solution<T>> + Sync,
) -> Result<Solutions<T>> {
    let count = parts[0].count();
    let (m, n) = parts[0].shape();
    let (_, k) = parts[1].shape();
    let wants_singular_values = wanted == Wanted::SingularValues;
    let value_count = if wants_singular_values { m.min(n) } else { 0 };
    let chooses_l2 = objective.operator.is_some_and(|operator| operator.weights.is_none());
    let l2_count = if chooses_l2 { k } else { 0 };
    let mut all = Solutions {
        x: zeroed(count, n.saturating_mul(k))?,
        rss: zeroed(count, k)?,
        error: zeroed(count, k)?,
        rank: zeroed(count, 1)?,
        cond: zeroed(count, 1)?,
        singular_values: zeroed(count, value_count)?,
        l2: zeroed(count, l2_count)?,
        lost: None,
    };
    let (members, work) = member_tasks::<T>(parts[0], k);
    let mut x = task_parts(&mut all.x, n * k, members);
    let mut rank = task_parts(&mut all.rank, 1, members);
    let mut reals = [
        (&mut all.rss, k),
        (&mut all.error, k),
        (&mut all.cond, 1),
        (&mut all.singular_values, value_count),
        (&mut all.l2, l2_count),
    ]
    .map(|(field, size)| task_parts(field, size, members));
    let tasks = (0..count)
        .step_by(members)
        .map(move |first| (first, x(), rank(), reals.each_mut().map(|next| next())));

    let shape = Shape { is_stacked: true, ..Shape::new(m, n, k) };
    let problem = Problem { method: options.method, ..Problem::new(shape, objective, wanted) };
    let lost: Mutex<Option<(usize, Vec<usize>)>> = Mutex::new(None);
    parallel::for_each(
        tasks,
        work,
        |(first, x, rank, [rss, error, cond, singular_values, l2])| {
            // The other routes take the members one at a time.
            let mut batch = dispatch::try_each(plan::routes(&problem), |route| match route {
                Route::Batch => LaneSolver::<T>::new(m, n, k, parts.len() > 2).map(Some),
                _ => Ok(None),
            })?;
            for i in 0..rank.len() {
                let lane = i % LANES;
                if lane == 0
                    && let Some(batch) = &mut batch
                {
                    batch.load(parts, first + i, LANES.min(rank.len() - i));
                    batch.solve(options, objective.l2.diagonal(), wants_singular_values);
                }
                let x = &mut x[i * n * k..][..n * k];
                let singular_values = &mut singular_values[i * value_count..][..value_count];
                if let Some(batch) = &batch
                    && batch.solved[lane]
                {
                    for target in 0..k {
                        (0..n).for_each(|j| x[j * k + target] = batch.x[target * n + j].0[lane]);
                        rss[i * k + target] = batch.rss[target].0[lane];
                        error[i * k + target] = batch.error[target].0[lane];
                    }
                    for (value, lanes) in singular_values.iter_mut().zip(&batch.singular_values) {
                        *value = lanes.0[lane];
                    }
                    rank[i] = n as i32;
                    cond[i] = batch.cond.0[lane];
                    continue;
                }
                let solution = solve_member(first + i).map_err(in_member(first + i))?;
                x.iter_mut().enumerate().for_each(|(at, x)| *x = solution.x[(at / k, at % k)]);
                for target in 0..k {
                    rss[i * k + target] = solution.residuals[target].sum_of_squares();
                }
                error[i * k..][..k].copy_from_slice(&solution.error);
                singular_values.copy_from_slice(&solution.singular_values);
                l2[i * l2_count..][..l2_count].copy_from_slice(&solution.l2);
                rank[i] = solution.rank as i32;
                cond[i] = solution.cond;
                if !solution.lost.is_empty() {
                    let mut earliest = lost.lock().expect("nothing panics under this lock");
                    if earliest.as_ref().is_none_or(|(member, _)| first + i < *member) {
                        *earliest = Some((first + i, solution.lost));
                    }
                }
            }
            Ok(())
        },
    )?;
    all.lost = lost.into_inner().expect("nothing panics under this lock");
    Ok(all)
}
