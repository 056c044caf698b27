//! Regression with known errors in the inputs too: York's line, in any number of dimensions.
//!
//! The squared distance of a row from the plane, with each variable over its own standard
//! deviation, is `W r²`, where `r` is the residual and `1 / W = σy² + Σ (βⱼ σⱼ)²`. Their sum, χ², is
//! minimised over the plane's normal `θ`, in which the target has a coefficient as the inputs do. So
//! a vertical plane is a point like any other, and the search can reach it or pass through it.
//!
//! With `M = Σ W z zᵀ` for the rows `z = [x, y]`, and `L = Σ (W r)² diag(σ²)`, the gradient vanishes
//! where `M θ = L θ`. A correction holds `M` and `L` fixed, and goes to their generalised
//! eigenvector of least eigenvalue (Leedan and Meer, Int. J. Comput. Vis. 37, 2000). If the standard
//! deviations are the same in every row, the first correction is the answer: total least squares.
//!
//! Otherwise χ² can have several minima, and none is returned until it is known to be the least. Most
//! have a [`certificate`] of that. The rest are left to [`branching`], whose work grows so fast with
//! the number of uncertain inputs that it may give up.

mod bounds;
mod branching;
mod certificate;
mod ellipsoid;
mod exact_rows;
mod search;

pub use search::{NearestPlane, PlainFit, UncertainRows, vertical};

use super::minus_product;
use crate::design::Strided;
use crate::error::Result;
use crate::factor::dense::solve_upper_from_right;
use crate::matrix::{Columns, ColumnsMut, as_column};
use crate::scalar::norm;
use bounds::Frame;
use search::{Minimum, PlaneSearch, condition_of, with_unit_rows};

/// The search is made again, in a better basis, if the R factor of `M` ends with a condition number
/// above this.
const LARGEST_DISTORTION: f64 = 1e3;

/// Minimises χ², from the least-squares fit. The inputs that are not listed must be exact.
pub fn nearest_plane(
    rows: UncertainRows<'_>,
    uncertain_inputs: &[usize],
    start: PlainFit<'_>,
) -> Result<NearestPlane> {
    let Some(targets) = exact_rows::reconcile(rows, &start)? else {
        return search_from(rows, uncertain_inputs, start);
    };
    let plane = if targets.residual_norm > 0.0 {
        let rows = UncertainRows { y: &Strided::from(as_column(&targets.y)), ..rows };
        let start = PlainFit { residual_norm: targets.residual_norm, ..start };
        search_from(rows, uncertain_inputs, start)?
    } else {
        NearestPlane { coef: start.coef.to_vec(), distance: 0.0, corrections: 0 }
    };
    Ok(NearestPlane { distance: norm(&[plane.distance, targets.set_aside]), ..plane })
}

/// Minimises χ² in the basis of `start`, and again in a better one if that proves poor.
fn search_from(
    rows: UncertainRows<'_>,
    uncertain_inputs: &[usize],
    start: PlainFit<'_>,
) -> Result<NearestPlane> {
    let mut search = PlaneSearch::new(rows, start)?;
    let best = least_minimum(&mut search, uncertain_inputs)?;
    if best.is_vertical()
        || !best.distance.is_finite()
        || !best.factor.iter().all(|entry| entry.is_finite())
        || condition_of(&best.factor)? <= LARGEST_DISTORTION
    {
        return search.plane_at(best);
    }

    // The start is weighted by the targets' errors alone, which may be nothing like the weights at the
    // minimum, as when one target is almost exact. Least squares under the latter is a better start.
    let PlainFit { coef, residual_norm, basis, .. } = search.start;
    let rank = basis.ncols();
    let mut basis = basis.clone();
    solve_upper_from_right(best.factor.view((0, 0), (rank, rank)), basis.all_mut());
    let step = Vec::from_iter(best.factor.col(rank)[..rank].iter().map(|r| -r * residual_norm));
    let coef = minus_product(coef, basis.all(), &step)?;
    let start = PlainFit {
        coef: &coef,
        residual_norm: residual_norm * best.factor[(rank, rank)].abs(),
        basis: &basis,
        condition: condition_of(&with_unit_rows(basis.clone()).0)?,
    };
    let mut again = PlaneSearch::new(rows, start)?;
    again.corrections = search.corrections;
    let best = least_minimum(&mut again, uncertain_inputs)?;
    again.plane_at(best)
}

/// Returns the global minimum.
fn least_minimum(search: &mut PlaneSearch<'_>, uncertain_inputs: &[usize]) -> Result<Minimum> {
    let rank = search.start.basis.ncols();
    let mut point = vec![0.0; rank + 1];
    point[rank] = 1.0;
    let local = search.descend(point)?;
    if !local.distance.is_finite() {
        return Ok(local);
    }
    let frame = Frame::new(search, uncertain_inputs)?;
    if certificate::is_global(search, &frame, &local)? {
        return Ok(local);
    }
    branching::global_minimum(search, &frame, local)
}
