//! Preconditioned conjugate gradients, on four right-hand sides at once. The matrix may be singular.

use std::array::from_fn;

use crate::error::{Error, Result};
use crate::interrupt;
use crate::kernel::Quad;
use crate::matrix::zeroed;
use crate::scalar::EPS;

/// The error that is left in a fit of unit length. The rounding of its totals is not far below.
const CONVERGED: f64 = 64.0 * EPS;
/// Once the error is this small, a rise means that only rounding is left, which no solution explains.
const NEARLY: f64 = 1e-11;
const RISE: f64 = 4.0;
/// The iterations in which no progress is expected.
const GRACE: f64 = 4.0;

/// Solves the normal equations of columns of unit length, or fails after `most` iterations. If it
/// `is_hasty`, it fails as soon as it falls well behind the pace that would do in that many.
pub fn conjugate_gradients(
    right: &[Quad],
    multiply: impl Fn(&[Quad], &mut [Quad]),
    precondition: impl Fn(&[Quad], &mut [Quad]) -> Result<()>,
    (most, is_hasty): (usize, bool),
) -> Result<Vec<Quad>> {
    let new = || zeroed::<Quad>(right.len(), 1);
    let (mut x, mut residual, mut direction, mut image) = (new()?, new()?, new()?, new()?);
    residual.copy_from_slice(right);
    let (mut before, mut least) = ([f64::INFINITY; Quad::LANES], [f64::INFINITY; Quad::LANES]);
    let mut is_active = [true; Quad::LANES];
    for count in 0..=most {
        precondition(&residual, &mut image)?;
        let squares = Quad::inner(&residual, &image).0;
        for (lane, error) in squares.map(|square| square.abs().sqrt()).into_iter().enumerate() {
            let has_risen = least[lane] < NEARLY && error > RISE * least[lane];
            is_active[lane] &= !(error <= CONVERGED || has_risen);
            least[lane] = least[lane].min(error);
        }
        if !is_active.contains(&true) {
            return Ok(x);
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
    Err(Error::Numerical(format!(
        "the fixed effects did not converge in {most} iterations; \
         look for weights of very different sizes, or absorb fewer factors"
    )))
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
        assert!((solve(12).unwrap()[9].0[0] - 0.03).abs() < 1e-15);
    }
}
