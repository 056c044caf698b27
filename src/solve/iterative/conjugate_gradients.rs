//! Preconditioned conjugate gradients (Hestenes and Stiefel), on a few right-hand sides at once.
//!
//! It solves `N x = b`, where `N` is symmetric and positive semidefinite and `b` is in its range.
//! Each right-hand side has a *lane* of every entry, and its own step lengths, so that one product
//! with `N` serves them all. An [`Operator`] gives the products, and a [`Monitor`] says when to
//! stop.

use std::array::from_fn;

use bytemuck::Pod;

use crate::error::Result;
use crate::interrupt;
use crate::kernel::vectorized;
use crate::matrix::zeroed;

/// One entry of `L` vectors that are held side by side.
pub trait LaneEntry<const L: usize>: Pod {
    fn from_lanes(lanes: [f64; L]) -> Self;
    fn lanes(self) -> [f64; L];
}

/// The matrix `N` and its preconditioner.
pub trait Operator<E: LaneEntry<L>, const L: usize> {
    /// Overwrites `image` with `N x`, and returns `xᵀ N x` for each lane.
    fn multiply(&self, x: &[E], image: &mut Vec<E>) -> Result<[f64; L]>;

    /// Overwrites `image` with an approximation of `N⁻¹ residual`.
    fn precondition(&self, residual: &[E], image: &mut Vec<E>) -> Result<()>;
}

/// What to do after an iteration.
pub enum Next<const L: usize> {
    /// Take another step, in the lanes that are true.
    Step([bool; L]),
    Finish,
    GiveUp,
}

/// The rule that ends an iteration.
pub trait Monitor<E: LaneEntry<L>, const L: usize> {
    /// Judges the solutions `x` after `steps` steps. `squares` has each residual's squared norm
    /// under the preconditioner.
    fn judge(&mut self, steps: usize, squares: [f64; L], x: &[E]) -> Next<L>;

    /// Whether the residual after the first step is so small that it need not be preconditioned.
    fn accepts_first_step(&self, _residual: &[E]) -> bool {
        false
    }
}

/// Returns the inner product of two vectors, in each lane.
pub fn inner<E: LaneEntry<L>, const L: usize>(a: &[E], b: &[E]) -> [f64; L] {
    /// The partial sums that are kept apart, so that no addition waits for the one before.
    const SEPARATE_SUMS: usize = 8;
    let (whole_a, last_a) = a.as_chunks::<SEPARATE_SUMS>();
    let (whole_b, last_b) = b[..a.len()].as_chunks::<SEPARATE_SUMS>();
    let mut sums = vectorized(
        #[inline(always)]
        || {
            let mut sums = [E::zeroed(); SEPARATE_SUMS];
            for (a, b) in whole_a.iter().zip(whole_b) {
                for index in 0..SEPARATE_SUMS {
                    sums[index] = plus_multiple(sums[index], a[index].lanes(), b[index]);
                }
            }
            sums
        },
    );
    for ((sum, a), &b) in sums.iter_mut().zip(last_a).zip(last_b) {
        *sum = plus_multiple(*sum, a.lanes(), b);
    }
    from_fn(|lane| sums.iter().map(|sum| sum.lanes()[lane]).sum())
}

/// Returns `a + factors * b`, in each lane.
#[inline(always)]
fn plus_multiple<E: LaneEntry<L>, const L: usize>(a: E, factors: [f64; L], b: E) -> E {
    let (a, b) = (a.lanes(), b.lanes());
    E::from_lanes(from_fn(|lane| a[lane] + factors[lane] * b[lane]))
}

/// The last search direction of an iteration, from which another can go on.
pub struct SearchDirection<E, const L: usize> {
    direction: Vec<E>,
    /// The squared norm under the preconditioner of the residual that made the direction. It is
    /// infinite in a lane that starts afresh.
    squares: [f64; L],
}

impl<E: LaneEntry<L>, const L: usize> SearchDirection<E, L> {
    pub fn fresh(length: usize) -> Result<Self> {
        Ok(Self { direction: zeroed(length, 1)?, squares: [f64::INFINITY; L] })
    }
}

/// Iterates from zero, and returns the solutions, or `None` if the monitor gives up.
pub fn conjugate_gradients<E: LaneEntry<L>, const L: usize>(
    operator: &impl Operator<E, L>,
    right: &[E],
    monitor: &mut impl Monitor<E, L>,
) -> Result<Option<Vec<E>>> {
    resume(operator, right, monitor, &mut SearchDirection::fresh(right.len())?)
}

/// Runs [`conjugate_gradients`] from the `last` direction of an earlier iteration. Apart from rounding,
/// `right` must be the residual at which that iteration ended. This is residual replacement (van der
/// Vorst and Ye), which keeps the speed that a restart would lose.
pub fn resume<E: LaneEntry<L>, const L: usize>(
    operator: &impl Operator<E, L>,
    right: &[E],
    monitor: &mut impl Monitor<E, L>,
    last: &mut SearchDirection<E, L>,
) -> Result<Option<Vec<E>>> {
    let SearchDirection { direction, squares: last_squares } = last;
    let mut x = zeroed::<E>(right.len(), 1)?;
    let mut image = zeroed::<E>(right.len(), 1)?;
    let mut residual = zeroed::<E>(right.len(), 1)?;
    residual.copy_from_slice(right);

    for steps in 0.. {
        operator.precondition(&residual, &mut image)?;
        let squares = inner(&residual, &image);
        let is_active = match monitor.judge(steps, squares, &x) {
            Next::Step(is_active) => is_active,
            Next::Finish => break,
            Next::GiveUp => return Ok(None),
        };
        let squares_over = |divisors: [f64; L]| -> [f64; L] {
            let moves = |lane: usize| is_active[lane] && divisors[lane] > 0.0;
            from_fn(|lane| if moves(lane) { squares[lane] / divisors[lane] } else { 0.0 })
        };
        let beta = squares_over(*last_squares);
        *last_squares = from_fn(|lane| if is_active[lane] { squares[lane] } else { f64::INFINITY });
        vectorized(
            #[inline(always)]
            || {
                for (direction, &preconditioned) in direction.iter_mut().zip(&image) {
                    *direction = plus_multiple(preconditioned, beta, *direction);
                }
            },
        );
        let alpha = squares_over(operator.multiply(direction, &mut image)?);
        let negated_alpha = alpha.map(|alpha| -alpha);
        vectorized(
            #[inline(always)]
            || {
                for (x, &direction) in x.iter_mut().zip(direction.iter()) {
                    *x = plus_multiple(*x, alpha, direction);
                }
                for (residual, &image) in residual.iter_mut().zip(&image) {
                    *residual = plus_multiple(*residual, negated_alpha, image);
                }
            },
        );
        if steps == 0 && monitor.accepts_first_step(&residual) {
            break;
        }
        interrupt::poll()?;
    }
    Ok(Some(x))
}

impl<const L: usize> LaneEntry<L> for [f64; L]
where
    [f64; L]: Pod,
{
    #[inline(always)]
    fn from_lanes(lanes: [f64; L]) -> Self {
        lanes
    }

    #[inline(always)]
    fn lanes(self) -> [f64; L] {
        self
    }
}
