//! Reduces rows to their triangle, by the method that the planner chooses.

use crate::design::{Compact, Rows, System, Weights};
use crate::error::Result;
use crate::factor::reduce::{self, Reduction};
use crate::factor::sparse::{self, Condensed};
use crate::factor::triangle::Triangle;
use crate::scalar::Scalar;
use crate::solve::dispatch;
use crate::solve::options::Method;
use crate::solve::plan::{self, Purpose, Shape};

/// The reductions that give a triangle, as the trace names them.
#[derive(Clone, Copy, Debug)]
enum Outcome {
    Sparse,
    Gram,
    Projection,
    Householder,
}

/// The triangle of `system`, for any use. NaN or inf in `A` is an error. In `B` it is an error if the
/// targets `must_be_finite`, and otherwise spoils only that target.
#[inline]
pub fn reduce<T: Scalar>(
    system: &System<'_, T>,
    method: Method,
    must_be_finite: bool,
) -> Result<Triangle<T>> {
    reduce_for(Purpose::General, system, method, must_be_finite)
}

/// The triangle of `system`, as [`reduce()`] gives it, but only as accurate as its `purpose` needs.
#[inline]
pub fn reduce_for<T: Scalar>(
    purpose: Purpose,
    system: &System<'_, T>,
    method: Method,
    must_be_finite: bool,
) -> Result<Triangle<T>> {
    let (m, n, k) = system.shape();
    let mut reduction = plan::reduction(Shape::new(m, n, k), purpose, method);
    if reduction == Reduction::Projection && !system.b.is_array() {
        // Projection reads the targets by columns, which only an array allows.
        reduction = plan::reduction(Shape::new(m, n, 0), Purpose::General, method);
    }
    let triangle = reduce::reduce(system, reduction)?;
    if must_be_finite && triangle.rss.iter().any(|rss| rss.is_nan()) {
        system.check_right_hand_side()?;
    }
    dispatch::record(&if triangle.amplification > 1.0 {
        Outcome::Gram
    } else if reduction == Reduction::Projection {
        Outcome::Projection
    } else {
        Outcome::Householder
    });
    Ok(triangle)
}

/// The triangle of a design whose rows are mostly zeros, and the sums that can stand in for those rows.
/// It is `None` if a dense reduction is cheaper, or the sparse one declines.
pub fn reduce_sparse(
    design: &Compact<'_>,
    y: &dyn Rows<f64>,
    weights: Option<Weights<'_>>,
) -> Result<Option<(Triangle<f64>, Condensed)>> {
    let choice = plan::is_sparse(design, y.shape().1).then_some(Outcome::Sparse);
    dispatch::try_each(choice, |_| sparse::reduce(design, y, weights))
}
