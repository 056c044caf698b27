//! The ridge penalty `sum(l2 * x²)` as more rows of the triangle. The form for wide problems is in
//! [`crate::solve::penalty::dual`].

use crate::error::Result;
use crate::factor::triangle::{SAFE_SQUARES, Triangle};
use crate::matrix::{Columns, zeros};
use crate::scalar::{Scalar, exponent_of};

/// Rescales the columns of `triangle` that a penalty dwarfs, and returns `l2` in the stored scale.
pub fn store_penalty<T: Scalar>(triangle: &mut Triangle<T>, l2: &[f64]) -> Vec<f64> {
    let stored = |(j, &penalty): (usize, &f64)| {
        if penalty > 0.0
            && !SAFE_SQUARES
                .contains(&(triangle.squared_norm(j) + penalty.ldexp(-2 * triangle.exponent(j))))
        {
            triangle.rescale(j, exponent_of(penalty.sqrt()));
        }
        penalty.ldexp(-2 * triangle.exponent(j))
    };
    l2.iter().enumerate().map(stored).collect()
}

/// Computes the triangle of the augmented matrix `[A | B]` over `[√l2 | 0]`, with `l2` in the
/// user's units.
pub fn penalised<T: Scalar>(triangle: &Triangle<T>, l2: &[f64]) -> Result<Triangle<T>> {
    let roots = Vec::from_iter(l2.iter().enumerate().map(|(j, l2)| triangle.stored(j, l2.sqrt())));
    if triangle.graded.is_some() {
        let mut result = triangle.copy()?;
        return result.join_diagonal(&roots).map(|()| result);
    }
    // With the penalty on top, a column that it dwarfs keeps its relative accuracy.
    let mut data = zeros(l2.len(), triangle.data.ncols())?;
    roots.into_iter().enumerate().for_each(|(j, root)| data[(j, j)] = T::from_real(root));
    let mut result = triangle.with_data(data);
    result.absorb_upper(triangle.data.all())?;
    Ok(result)
}
