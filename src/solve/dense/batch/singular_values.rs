//! The singular values of eight small triangles at a time, by the one-sided Jacobi method.

use super::{LaneSolver, squared_length};
use crate::kernel::{LANES, Lanes};
use crate::scalar::{EPS, Scalar};
use crate::solve::dense::RealLanes;

/// Jacobi's method converges quadratically, in under ten sweeps at these sizes.
const MOST_SWEEPS: usize = 30;

impl<T: Scalar> LaneSolver<T> {
    /// Finds the singular values by one-sided Jacobi on `Rᴴ`. A pair of columns that is orthogonal
    /// already is left exactly as it is, so a lane's result does not depend on how long its
    /// neighbours take.
    #[inline(always)]
    pub(super) fn find_singular_values(&mut self) {
        let n = self.n;
        // `Q` is no longer needed, and has room for `n` columns of `n`.
        let columns = &mut self.work[..n * n];
        for i in 0..n {
            let root = self.pivots[i].sqrt();
            for j in 0..n {
                columns[i * n + j] =
                    if j < i { Lanes::ZERO } else { self.u[j * n + i].scale(root) };
            }
        }
        let mut moved = RealLanes::ZERO;
        for _ in 0..MOST_SWEEPS {
            moved = RealLanes::ZERO;
            for q in 1..n {
                let (earlier, later) = columns.split_at_mut(q * n);
                for first in earlier.chunks_exact_mut(n) {
                    moved = moved.max(rotate(first, &mut later[..n]));
                }
            }
            if !moved.0.iter().any(|&moved| moved > 0.0) {
                break;
            }
        }
        // The values are the norms of the orthogonal columns, and an insertion sort puts them in
        // order.
        let values = &mut self.singular_values;
        for j in 0..n {
            values[j] = squared_length(&columns[j * n..][..n]).sqrt();
            for i in (0..j).rev() {
                let (a, b) = (values[i], values[i + 1]);
                (values[i], values[i + 1]) = (a.max(b), a.min(b));
            }
        }
        for lane in 0..LANES {
            self.solved[lane] &= moved.0[lane] == 0.0;
        }
    }
}

/// Makes two columns orthogonal by a Jacobi rotation. Returns 1 in the lanes where they were not
/// orthogonal, and 0 in the others.
#[inline(always)]
fn rotate<T: Scalar>(a: &mut [Lanes<T>], b: &mut [Lanes<T>]) -> RealLanes {
    /// The squared cosine below which a pair is orthogonal: a few roundings of its dot product.
    const ORTHOGONAL: f64 = 16.0 * EPS * EPS;
    let alpha = squared_length(a);
    let beta = squared_length(b);
    let mut gamma = Lanes::ZERO;
    for i in 0..a.len() {
        gamma += a[i].conj() * b[i];
    }
    let moved = gamma
        .squared_norm()
        .zip(alpha * beta, |square, lengths| f64::from(square > ORTHOGONAL * lengths));
    if !moved.0.contains(&1.0) {
        return moved;
    }
    let half = (beta - alpha) * RealLanes::splat(0.5);
    let spread = (half * half + gamma.squared_norm()).sqrt();
    let divisor = half.zip(spread, |half, spread| half + spread.copysign(half));
    let tangent = gamma.scale(
        divisor.zip(moved, |divisor, moved| if moved > 0.0 { divisor.recip() } else { 0.0 }),
    );
    let cosine = (RealLanes::ONE + tangent.squared_norm()).sqrt().recip();
    let sine = tangent.scale(cosine);
    for i in 0..a.len() {
        (a[i], b[i]) = (a[i].scale(cosine) - b[i] * sine.conj(), a[i] * sine + b[i].scale(cosine));
    }
    moved
}
