//! Preconditioned conjugate gradients on a pair of right-hand sides.

use super::pair::{Pair, both, inner};
use crate::error::Result;
use crate::interrupt;

/// The iterations over which the pace is measured, if they are a small share of those allowed.
const STRETCH: usize = 4;

/// Reduces the preconditioned residual by the factor `reduction` or to `floor`, or declines as soon as the pace
/// shows that `most` iterations will not do. `multiply` also gives its argument's product with the image.
pub fn conjugate_gradients(
    mut residual: Vec<Pair>,
    mut multiply: impl FnMut(&[Pair]) -> Result<(Vec<Pair>, Pair)>,
    precondition: impl Fn(&[Pair]) -> Result<Vec<Pair>>,
    (reduction, floor, most): (f64, Pair, usize),
) -> Result<Option<Vec<Pair>>> {
    let (mut x, mut direction) = (vec![[0.0; 2]; residual.len()], vec![[0.0; 2]; residual.len()]);
    let (mut first, mut before, mut is_active) = (None, [f64::INFINITY; 2], [true; 2]);
    let (stretch, mut gaps, start) =
        (STRETCH.max(most / 16), Vec::new(), inner(&residual, &residual));
    for count in 0..=most {
        let mut image = precondition(&residual)?;
        let squares = inner(&residual, &image);
        let goals = *first.get_or_insert(both(|lane| {
            (squares[lane] * reduction * reduction).max(floor[lane].powi(2))
        }));
        (0..2).for_each(|lane| {
            is_active[lane] &= squares[lane] > goals[lane] || squares[lane].is_nan()
        });
        if is_active == [false; 2] {
            return Ok(Some(x));
        }
        let [a, b] =
            both(|lane| if is_active[lane] { (squares[lane] / goals[lane]).ln() } else { 0.0 });
        gaps.push(a.max(b).min(gaps.last().copied().unwrap_or(f64::INFINITY)));
        let pace = count
            .checked_sub(2 * stretch)
            .map(|_| (gaps[count - stretch] - gaps[count]) / stretch as f64);
        if !(a + b).is_finite()
            || pace.is_some_and(|pace| gaps[count] > 2.0 * pace * (most - count) as f64)
        {
            break;
        }
        let over = |divisors: Pair| {
            both(|lane| if is_active[lane] { squares[lane] / divisors[lane] } else { 0.0 })
        };
        let kept = over(std::mem::replace(&mut before, squares));
        for (own, new) in direction.iter_mut().zip(&image) {
            *own = both(|lane| new[lane] + kept[lane] * own[lane]);
        }
        let curvatures;
        (image, curvatures) = multiply(&direction)?;
        let step = over(curvatures);
        for ((x, residual), (direction, image)) in
            x.iter_mut().zip(&mut residual).zip(direction.iter().zip(&image))
        {
            *x = both(|lane| x[lane] + step[lane] * direction[lane]);
            *residual = both(|lane| residual[lane] - step[lane] * image[lane]);
        }
        // A good factor needs one step, and the check would cost as much again.
        if count == 0
            && let left = inner(&residual, &residual)
            && (0..2).all(|lane| left[lane] <= reduction * reduction * start[lane])
        {
            return Ok(Some(x));
        }
        interrupt::poll()?;
    }
    Ok(None)
}
