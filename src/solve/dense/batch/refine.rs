//! The solutions of eight small problems at a time, with the error bounds and the iterative
//! refinement of [`crate::solve::refine`]. A number in double-double is held as its parts
//! `[high, low]`.

use super::{LaneSolver, LaneVector, squared_length};
use crate::factor::estimate::rounding_level;
use crate::kernel::{LANES, Lanes};
use crate::scalar::Scalar;
use crate::solve::Options;
use crate::solve::dense::RealLanes;
use crate::solve::plan::BATCH_COLUMNS;
use crate::solve::refine::{EXTENDED_ROUNDING, relative_error};
use crate::solve::stopping::WORST_CONTRACTION;

impl<T: Scalar> LaneSolver<T> {
    /// Returns the norm of the solution `x` for columns of unit length.
    #[inline(always)]
    fn length(&self, x: &LaneVector<T>) -> RealLanes {
        let mut square = RealLanes::ZERO;
        for j in 0..self.n {
            square += x[j].scale(self.norms[j]).squared_norm();
        }
        square.sqrt()
    }

    /// Solves for one target, and refines the lanes whose error bound is above the tolerance. A
    /// lane that refinement does not bring within it is marked as not solved. `inverse_norm` bounds
    /// the norm of `R⁻¹`.
    #[inline(always)]
    pub(super) fn solve_target(
        &mut self,
        target: usize,
        inverse_norm: RealLanes,
        options: &Options,
        l2: &[f64],
    ) {
        let Self { m, n, .. } = *self;
        let height = m + l2.len();
        let mut x = [[Lanes::ZERO; BATCH_COLUMNS]; 2];
        x[0][..n].copy_from_slice(&self.u[(n + target) * n..][..n]);
        self.substitute(&mut x[0], n);
        let residual = &self.work[(n + target) * height..][..height];
        let mut rss = squared_length(&residual[..m]);
        let sensitivity = self.cond
            * (self.length(&x[0]) + (rss + squared_length(&residual[m..])).sqrt() * inverse_norm);
        let rounding = RealLanes::splat(rounding_level(n));
        let mut bound = rounding * sensitivity;
        let contraction = rounding * self.cond;

        let mut steps = options.steps;
        let length = loop {
            let length = self.length(&x[0]);
            let wanted = RealLanes::from_fn(|lane| {
                f64::from(
                    self.solved[lane]
                        && options.steps > 0
                        && bound.0[lane] > options.tolerance * length.0[lane],
                )
            });
            if steps == 0 || !wanted.0.contains(&1.0) {
                (0..LANES).for_each(|lane| self.solved[lane] &= wanted.0[lane] == 0.0);
                break length;
            }
            steps -= 1;
            let (energy, new_rss) = self.refine(target, &mut x, wanted, l2);
            let new_bound = RealLanes::splat(2.0) * energy * contraction * inverse_norm
                + RealLanes::splat(EXTENDED_ROUNDING) * sensitivity;
            for lane in (0..LANES).filter(|&lane| wanted.0[lane] == 1.0) {
                self.solved[lane] &=
                    contraction.0[lane] < WORST_CONTRACTION && new_bound.0[lane].is_finite();
                bound.0[lane] = new_bound.0[lane];
                rss.0[lane] = new_rss.0[lane];
            }
        };
        let rounded = options.result_epsilon();
        self.x[target * n..][..n].copy_from_slice(&x[0][..n]);
        self.rss[target] = rss;
        self.error[target] =
            bound.zip(length, |bound, length| relative_error(bound + rounded * length, length));
    }

    /// Takes one step of refinement in the lanes where `wanted` is 1. Returns the energy norm
    /// `‖R d‖` of the step `d`, and the new residual sum of squares.
    #[inline(always)]
    fn refine(
        &self,
        target: usize,
        x: &mut [LaneVector<T>; 2],
        wanted: RealLanes,
        l2: &[f64],
    ) -> (RealLanes, RealLanes) {
        let Self { m, n, .. } = *self;
        let zero = [Lanes::ZERO; 2];
        let mut gradient = [zero; BATCH_COLUMNS];
        let mut rss = RealLanes::ZERO;
        for i in 0..m {
            let mut r = [self.data[m * n + i * self.k + target], Lanes::ZERO];
            for j in 0..n {
                r = (Lanes::ZERO - self.data[i * n + j]).add_product_to(r, [x[0][j], x[1][j]]);
            }
            rss += r[0].squared_norm() * self.weight(i);
            if self.weighted {
                r = self.weight(i).map(T::from_real).add_product_to(zero, r);
            }
            for j in 0..n {
                gradient[j] = self.data[i * n + j].conj().add_product_to(gradient[j], r);
            }
        }
        // The step solves `Uᴴ D U d = Aᴴ W r - l2 x`.
        let mut step = [Lanes::ZERO; BATCH_COLUMNS];
        let mut energy = RealLanes::ZERO;
        for j in 0..n {
            let negated_ridge = Lanes::ONE.scale(RealLanes::splat(-l2.get(j).unwrap_or(&0.0)));
            step[j] = negated_ridge.add_product_to(gradient[j], [x[0][j], x[1][j]])[0];
            for i in 0..j {
                let known = step[i];
                step[j] -= self.u[j * n + i].conj() * known;
            }
        }
        for j in 0..n {
            let reciprocal = self.pivots[j].recip();
            energy += step[j].squared_norm() * reciprocal;
            step[j] = step[j].scale(reciprocal * wanted);
        }
        self.substitute(&mut step, n);
        rss += energy;
        for j in 0..n {
            let penalty = step[j].squared_norm() * RealLanes::splat(*l2.get(j).unwrap_or(&0.0));
            rss -= (step[j].conj() * gradient[j][0]).map(|product| 2.0 * product.real()) + penalty;
            [x[0][j], x[1][j]] =
                Lanes::ONE.add_product_to([x[0][j], x[1][j]], [step[j], Lanes::ZERO]);
        }
        (energy.sqrt(), rss.max(RealLanes::ZERO))
    }
}
