//! Preconditioned conjugate gradients, on four right-hand sides at once. The matrix may be singular.

use std::array::from_fn;

use crate::error::{Error, Result};
use crate::interrupt;
use crate::kernel::Quad;
use crate::matrix::zeroed;
use crate::scalar::EPS;

/// The error that is left in a fit of unit length. The rounding of its totals is not far below.
const CONVERGED: f64 = 64.0 * EPS;
/// Rounding leaves a part of the totals that no solution explains, and an iteration that chases it drifts
/// off. So one stops, at its best, once an error below the first of a pair has risen by the second.
const RISES: [(f64, f64); 2] = [(1e-11, 4.0), (1e-6, 1e3)];
/// It stops too if so small an error has not fallen in this many iterations.
const STALL: usize = 300;
/// The iterations in which no progress is expected.
const GRACE: f64 = 4.0;

/// Solves the normal equations of columns of unit length, and gives the largest error that is left;
/// or fails after `most` iterations. If it `is_hasty`, it fails as soon as it falls well behind the
/// pace that would do in that many.
pub fn conjugate_gradients(
    right: &[Quad],
    multiply: impl Fn(&[Quad], &mut [Quad]),
    precondition: impl Fn(&[Quad], &mut [Quad]) -> Result<()>,
    (most, is_hasty): (usize, bool),
) -> Result<(Vec<Quad>, f64)> {
    let new = || zeroed::<Quad>(right.len(), 1);
    let (mut x, mut residual, mut direction, mut image) = (new()?, new()?, new()?, new()?);
    residual.copy_from_slice(right);
    let (mut before, mut least) = ([f64::INFINITY; Quad::LANES], [f64::INFINITY; Quad::LANES]);
    let (mut is_active, mut best, mut best_at) = ([true; Quad::LANES], new()?, [0; Quad::LANES]);
    for count in 0..=most {
        precondition(&residual, &mut image)?;
        let squares = Quad::inner(&residual, &image).0;
        let mut improved = Quad::default();
        for (lane, error) in squares.map(|square| square.abs().sqrt()).into_iter().enumerate() {
            let has_risen = RISES.iter().any(|&(below, rise)| {
                least[lane] < below
                    && (error > rise * least[lane]
                        || error.is_nan()
                        || count > best_at[lane] + STALL)
            });
            if is_active[lane] && error < least[lane] {
                (least[lane], best_at[lane], improved.0[lane]) =
                    (error, count, f64::from(error < RISES[1].0));
            }
            is_active[lane] &= !(error <= CONVERGED || has_risen);
        }
        if improved.0.contains(&1.0) {
            for (best, x) in best.iter_mut().zip(&x) {
                best.0 =
                    from_fn(|lane| if improved.0[lane] > 0.0 { x.0[lane] } else { best.0[lane] });
            }
        }
        if !is_active.contains(&true) {
            return Ok((best, least.into_iter().fold(0.0, f64::max)));
        }
        let due = CONVERGED.powf((count as f64 - GRACE) / (most as f64 - GRACE));
        if is_hasty && (0..Quad::LANES).any(|lane| is_active[lane] && least[lane] > due) {
            break;
        }
        let over = |divisors: [f64; Quad::LANES]| {
            let is_used = |lane: usize| is_active[lane] && divisors[lane] > 0.0;
            Quad(from_fn(|lane| if is_used(lane) { squares[lane] / divisors[lane] } else { 0.0 }))
        };
        let kept = over(std::mem::replace(&mut before, squares));
        direction.iter_mut().zip(&image).for_each(|(own, &new)| *own = new + *own * kept);
        multiply(&direction, &mut image);
        let step = over(Quad::inner(&direction, &image).0);
        x.iter_mut().zip(&direction).for_each(|(x, &direction)| *x = *x + direction * step);
        residual.iter_mut().zip(&image).for_each(|(own, &image)| *own = *own - image * step);
        interrupt::poll()?;
    }
    Err(no_convergence())
}

pub fn no_convergence() -> Error {
    Error::Numerical("the fixed effects did not converge; look for weights of very different sizes, or absorb fewer factors".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A diagonal matrix of ten different entries needs ten iterations.
    #[test]
    fn too_few_iterations_are_an_error() {
        let multiply =
            |x: &[Quad], out: &mut [Quad]| (0..10).for_each(|i| out[i] = x[i] * (1.0 + i as f64));
        let copy = |r: &[Quad], out: &mut [Quad]| {
            out.copy_from_slice(r);
            Ok(())
        };
        let solve = |most| {
            conjugate_gradients(&[Quad([0.3, 0.0, -0.1, 0.2]); 10], multiply, copy, (most, false))
        };
        assert!(matches!(solve(5), Err(Error::Numerical(_))));
        assert!((solve(12).unwrap().0[9].0[0] - 0.03).abs() < 1e-15);
    }
}
