//! Iteratively reweighted least squares, for the losses whose weights depend on the answer.
//!
//! A problem turns a point into a *correction*, a [`ReweightedStep`]: it makes weights from the
//! residuals there, and solves a weighted problem for the step. [`settle`] repeats that until the point
//! stops changing. Such steps converge only linearly, so [`pace`] extrapolates from the last few. The
//! two problems are the [M-estimate](m_estimate), and the least [`distance`] under errors in x.
//!
//! The rank is judged once, by the least-squares fit that the loop starts from. That fit gives a
//! *basis* `F` for which the weighted design times `F` has orthonormal columns. Steps are taken in
//! that basis, so they stay among the directions that the data identify, and their lengths have no
//! units but those of the target.

pub mod distance;
pub mod m_estimate;
mod median;
mod pace;

use crate::design::{Compact, Rows, Strided, System, Weights};
use crate::error::Result;
use crate::factor::dense::{product, subtract};
use crate::factor::triangle::Triangle;
use crate::interrupt;
use crate::matrix::{Columns, ColumnsMut, Matrix, View, as_column, as_column_mut, tabulate};
use crate::scalar::norm;
use crate::solve::Method;
use crate::solve::reduction::{reduce, reduce_sparse};
use pace::{Pacer, ReweightedStep};

/// The most corrections for one answer. Ten are usual, and a hundred are rare.
pub const MOST_CORRECTIONS: usize = 1000;
/// The last step is taken only if it is at most this many times the misfit. Where the loss is flat, a
/// longer one is magnified rounding error.
const LONGEST_LAST_STEP: f64 = 4.0;
/// The number of tiles in each part of a pass. The parts are summed in order, whatever the threads are.
const TILES_PER_PART: usize = 16;

/// A problem whose answer is the point that needs no correction.
trait Reweighted {
    /// Returns the correction at `point`, or `None` if the residuals there give no weights.
    fn correction(&mut self, point: &[f64]) -> Result<Option<ReweightedStep>>;

    /// Returns the point that a step leads to.
    fn moved(&self, point: &[f64], step: &[f64]) -> Result<Vec<f64>>;
}

/// How the loop ended.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ending {
    /// The correction became negligible.
    Settled,
    /// The correction stopped shrinking, at a size that rounding errors explain.
    Stalled,
    /// The point gives no weights.
    Degenerate,
    /// The point was still changing at the last correction that was allowed.
    Unsettled,
}

/// Corrects `point` until it stops changing, at most `most_corrections` times.
fn settle(
    problem: &mut impl Reweighted,
    point: &mut Vec<f64>,
    most_corrections: usize,
) -> Result<Ending> {
    let Some(mut current) = problem.correction(point)? else { return Ok(Ending::Degenerate) };
    let mut pace = Pacer::new(&current.step);
    let mut last_misfit = f64::INFINITY;
    for _ in 0..most_corrections {
        interrupt::poll()?;
        let is_negligible = current.misfit <= current.negligible;
        let is_stalled = current.misfit <= current.rounding && current.misfit >= last_misfit;
        if is_negligible || is_stalled {
            if norm(&current.step) <= LONGEST_LAST_STEP * current.misfit {
                *point = problem.moved(point, &current.step)?;
            }
            return Ok(if is_negligible { Ending::Settled } else { Ending::Stalled });
        }

        let proposal = pace.propose(&current)?;
        let trial = problem.moved(point, &proposal.displacement)?;
        let Some(next) = problem.correction(&trial)? else {
            *point = trial;
            return Ok(Ending::Degenerate);
        };
        if !pace.accepts(proposal, &current, &next) {
            continue;
        }
        last_misfit = current.misfit;
        current = next;
        *point = trial;
    }
    Ok(Ending::Unsettled)
}

/// Returns `point - basis * step`.
fn minus_product(point: &[f64], basis: View<'_, f64>, step: &[f64]) -> Result<Vec<f64>> {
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
    struct Relaxation(Vec<f64>);

    impl Reweighted for Relaxation {
        fn correction(&mut self, point: &[f64]) -> Result<Option<ReweightedStep>> {
            let step = Vec::from_iter(point.iter().zip(&self.0).map(|(x, rate)| rate * (1.0 - x)));
            Ok(Some(ReweightedStep {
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
            assert_eq!(settle(&mut Relaxation(rates), &mut point, 30).unwrap(), Ending::Settled);
            assert!(point.iter().all(|x| (x - 1.0).abs() < 1e-11));
        }
    }

    #[test]
    fn a_point_that_repels_is_no_answer() {
        assert_eq!(
            settle(&mut Relaxation(vec![-0.1]), &mut vec![0.0], 50).unwrap(),
            Ending::Unsettled
        );
    }
}
