//! Iteratively reweighted least squares, for the losses whose weights depend on the answer.
//!
//! A problem turns a point into a [`Correction`]: it makes weights from the residuals there, and
//! solves a weighted problem for the step. [`settle`] repeats that until the point stops changing.
//! Such steps converge only linearly, so the loop extrapolates from the last few by Anderson's
//! method (Walker and Ni, SIAM J. Numer. Anal. 49, 2011).
//!
//! The rank is judged once, by the least-squares fit that the loop starts from. That fit gives a
//! *basis* `F` for which the weighted design times `F` has orthonormal columns. Steps are taken in
//! that basis, so they stay among the directions that the data identify, and their lengths have no
//! units but those of the target.

pub mod distance;
pub mod m_estimate;
mod median;

use std::collections::VecDeque;

use crate::design::{Compact, Rows, Strided, System, Weights};
use crate::error::Result;
use crate::factor::dense::{product, solve_upper, subtract};
use crate::factor::triangle::Triangle;
use crate::interrupt;
use crate::matrix::{Columns, ColumnsMut, Matrix, View, as_column, as_column_mut, tabulate};
use crate::scalar::norm;
use crate::solve::Method;
use crate::solve::reduction::{reduce, reduce_sparse};

/// The most corrections for one answer. Ten are usual, and a hundred are rare.
pub const MOST_CORRECTIONS: usize = 1000;
/// The number of earlier moves that an extrapolation uses. More gain nothing, since the weights are
/// only piecewise smooth.
const REMEMBERED_MOVES: usize = 4;
/// An earlier move is used only if this share of its effect is not that of the later ones.
const LEAST_NEW_SHARE: f64 = 1e-4;
/// A step that undoes this share of the one before shows that the iteration is swinging.
const SWINGING_SHARE: f64 = 0.9;
/// An objective has risen if it has grown by more than this share, which allows for rounding.
const OBJECTIVE_ROUNDING: f64 = 1e-10;

/// What a problem says of one point.
pub struct Correction {
    /// The step to the solution of the weighted problem.
    pub step: Vec<f64>,
    /// How far the point is from meeting its equations, in the units of `step`.
    pub misfit: f64,
    /// A misfit up to this size changes nothing that matters.
    pub negligible: f64,
    /// A misfit up to this size may be no more than rounding error.
    pub rounding: f64,
    /// Whether an extrapolation from here could lead only to the answer that plain steps reach.
    pub may_extrapolate: bool,
    /// The value that is being minimised, or 0 if the problem has none that stays the same.
    pub objective: f64,
}

impl Correction {
    fn is_uphill_from(&self, earlier: &Self) -> bool {
        self.objective > earlier.objective * (1.0 + OBJECTIVE_ROUNDING)
    }
}

/// A problem whose answer is the point that needs no correction.
pub trait Reweighted {
    /// Returns the correction at `point`, or `None` if the residuals there give no weights.
    fn correction(&mut self, point: &[f64]) -> Result<Option<Correction>>;

    /// Returns the point that a step leads to.
    fn moved(&self, point: &[f64], step: &[f64]) -> Result<Vec<f64>>;
}

/// How the loop ended.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outcome {
    /// The correction became negligible.
    Settled,
    /// The correction stopped shrinking, at a size that rounding errors explain.
    Stalled,
    /// The point gives no weights.
    Degenerate,
    /// The point was still changing at the last correction that was allowed.
    Unsettled,
}

/// One move of the point, and the change in the step that came of it.
struct Move {
    displacement: Vec<f64>,
    change_of_step: Vec<f64>,
}

/// Corrects `point` until it stops changing, at most `most_corrections` times.
pub fn settle(
    problem: &mut impl Reweighted,
    point: &mut Vec<f64>,
    most_corrections: usize,
) -> Result<Outcome> {
    let Some(mut current) = problem.correction(point)? else { return Ok(Outcome::Degenerate) };
    let mut moves = VecDeque::new();
    let mut last_misfit = f64::INFINITY;
    let mut damping = 1.0;
    let mut shortening = 1.0;
    for _ in 0..most_corrections {
        interrupt::poll()?;
        let is_negligible = current.misfit <= current.negligible;
        let is_stalled = current.misfit <= current.rounding && current.misfit >= last_misfit;
        if is_negligible || is_stalled {
            // Where the loss is flat, a step far longer than the misfit is magnified rounding error.
            if norm(&current.step) <= 4.0 * current.misfit {
                *point = problem.moved(point, &current.step)?;
            }
            return Ok(if is_negligible { Outcome::Settled } else { Outcome::Stalled });
        }

        let leap = if current.may_extrapolate { extrapolate(&moves, &current.step)? } else { None };
        let is_leap = leap.is_some();
        let plain = || current.step.iter().map(|part| damping * shortening * part).collect();
        let displacement = leap.unwrap_or_else(plain);
        let trial = problem.moved(point, &displacement)?;
        let Some(next) = problem.correction(&trial)? else {
            *point = trial;
            return Ok(Outcome::Degenerate);
        };

        let is_uphill = next.is_uphill_from(&current);
        if is_leap && (is_uphill || norm(&next.step) >= norm(&current.step)) {
            moves.clear();
            continue;
        } else if is_uphill {
            shortening /= 2.0;
            continue;
        }
        if !is_leap && share_along(&next.step, &current.step) < -SWINGING_SHARE {
            damping /= 2.0;
        }
        shortening = 1.0;
        let change_of_step = next.step.iter().zip(&current.step).map(|(a, b)| a - b).collect();
        moves.push_front(Move { displacement, change_of_step });
        moves.truncate(REMEMBERED_MOVES);
        last_misfit = current.misfit;
        current = next;
        *point = trial;
    }
    Ok(Outcome::Unsettled)
}

/// Returns the multiple of `direction` that is nearest to `vector`.
fn share_along(vector: &[f64], direction: &[f64]) -> f64 {
    let length = norm(direction);
    vector.iter().zip(direction).map(|(a, b)| (a / length) * (b / length)).sum()
}

/// Returns the move that would leave the shortest step, if steps changed with the point as they did
/// over the earlier `moves`, of which the latest is first. It returns `None` if they say nothing,
/// or if that move goes against `step`: it then leads to a point that plain steps are leaving, such
/// as a saddle.
fn extrapolate(moves: &VecDeque<Move>, step: &[f64]) -> Result<Option<Vec<f64>>> {
    let lengths = moves.iter().map(|earlier| norm(&earlier.change_of_step));
    let lengths = Vec::from_iter(lengths.take(step.len()).take_while(|&length| length > 0.0));
    let count = lengths.len();
    if count == 0 {
        return Ok(None);
    }
    let step_length = norm(step);
    let mut block = tabulate(step.len(), count + 1, |i, j| {
        if j < count { moves[j].change_of_step[i] / lengths[j] } else { step[i] / step_length }
    })?;
    let factor = Triangle::of_block(block.all_mut(), count)?.data;
    let used = (0..count).take_while(|&j| factor[(j, j)].abs() > LEAST_NEW_SHARE).count();
    let mut shares = factor.col(count)[..used].to_vec();
    solve_upper(factor.view((0, 0), (used, used)), as_column_mut(&mut shares))?;

    let mut leap = step.to_vec();
    for ((earlier, share), length) in moves.iter().zip(shares).zip(lengths) {
        let share = share * (step_length / length);
        for (i, part) in leap.iter_mut().enumerate() {
            *part -= share * (earlier.displacement[i] + earlier.change_of_step[i]);
        }
    }
    let advance = share_along(&leap, step);
    Ok((advance > 0.0 && advance.is_finite()).then_some(leap))
}

/// Returns `point - basis * step`.
fn less_product(point: &[f64], basis: View<'_, f64>, step: &[f64]) -> Result<Vec<f64>> {
    let mut moved = point.to_vec();
    subtract(as_column_mut(&mut moved), basis, as_column(step))?;
    Ok(moved)
}

/// Returns a few rows with the same Gram matrix as the rows of `design * basis` have under these
/// `weights`. It is a bare reduction, which judges no rank.
pub fn weighted_rows_in_basis(
    design: &Compact<'_>,
    weights: &[f64],
    basis: View<'_, f64>,
) -> Result<Matrix<f64>> {
    let no_targets = Strided::constant(&0.0, weights.len(), 0);
    let column = Strided::from(as_column(weights));
    let weights = Some(Weights::new(&column)?);
    let triangle = match reduce_sparse(design, &no_targets, weights)? {
        Some((triangle, _)) => triangle,
        None => reduce(&System::new(&design.design, &no_targets, weights), Method::Auto, true)?,
    };
    rows_in_basis(&triangle, basis)
}

/// Returns the R factor of a triangle, in the user's units, times `basis`.
pub fn rows_in_basis(triangle: &Triangle<f64>, basis: View<'_, f64>) -> Result<Matrix<f64>> {
    let stored_basis =
        tabulate(basis.nrows(), basis.ncols(), |j, i| triangle.to_user_units(j, basis[(j, i)]))?;
    product(triangle.r(), stored_basis.all())
}

/// Returns the square R factor of `rows`, with rows of zeros below if there are too few.
pub fn square_factor(mut rows: Matrix<f64>) -> Result<Matrix<f64>> {
    let count = rows.ncols();
    let factor = Triangle::of_block(rows.all_mut(), count)?.data;
    Ok(factor.resize_vertically(count, 0.0))
}

/// Reads one column of `source`, from row `start` on.
fn read_column(source: &dyn Rows<f64>, start: usize, out: &mut [f64]) -> Result<()> {
    source.fill(start, as_column_mut(out))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The iteration `x += rate * (1 - x)`, in each coordinate with a rate of its own.
    struct Linear(Vec<f64>);

    impl Reweighted for Linear {
        fn correction(&mut self, point: &[f64]) -> Result<Option<Correction>> {
            let step = Vec::from_iter(point.iter().zip(&self.0).map(|(x, rate)| rate * (1.0 - x)));
            Ok(Some(Correction {
                misfit: norm(&step),
                step,
                negligible: 1e-14,
                rounding: 0.0,
                may_extrapolate: true,
                objective: 0.0,
            }))
        }

        fn moved(&self, point: &[f64], step: &[f64]) -> Result<Vec<f64>> {
            Ok(point.iter().zip(step).map(|(x, step)| x + step).collect())
        }
    }

    #[test]
    fn slow_and_swinging_iterations_settle_in_a_few_corrections() {
        for rates in [vec![0.01, 0.5], vec![2.0], vec![2.5, 0.1, 1.0]] {
            let mut point = vec![0.0; rates.len()];
            assert_eq!(settle(&mut Linear(rates), &mut point, 30).unwrap(), Outcome::Settled);
            assert!(point.iter().all(|x| (x - 1.0).abs() < 1e-11));
        }
    }

    #[test]
    fn a_point_that_repels_is_no_answer() {
        assert_eq!(
            settle(&mut Linear(vec![-0.1]), &mut vec![0.0], 50).unwrap(),
            Outcome::Unsettled
        );
    }
}
