//! One Householder reflector, for the reductions that alternate between columns and rows, and the
//! parts of it that [panels](super::panel) share.

use crate::scalar::Scalar;

/// A column whose remaining squared norm is below this is left as it is, since `τ` would overflow.
/// Callers keep column norms above 1e-76, so what is left is far below their rounding.
pub(super) const NEGLIGIBLE: f64 = 1e-280;

/// `I - τ v vᴴ`, where `v` is the vector to be reflected with `lift` added to its first entry.
#[derive(Clone, Copy)]
pub(super) struct Reflector<T> {
    pub lift: T,
    /// Zero for a negligible vector.
    pub tau: f64,
    /// The modulus of the first entry after the reflection, which makes that entry `-lift`.
    pub length: f64,
}

impl<T: Scalar> Reflector<T> {
    pub const IDENTITY: Self = Self { lift: T::ZERO, tau: 0.0, length: 0.0 };

    /// For the vector that starts with `pivot` and has the squared norm `square`.
    #[inline(always)]
    pub fn new(pivot: T, square: f64) -> Self {
        if square < NEGLIGIBLE {
            return Self { length: pivot.modulus(), ..Self::IDENTITY };
        }
        let (length, (size, phase)) = (square.sqrt(), polar(pivot));
        Self { lift: phase.scale(length), tau: 1.0 / (square + size * length), length }
    }

    #[inline(always)]
    pub fn is_identity(&self) -> bool {
        self.tau == 0.0
    }
}

/// The modulus, and a number of modulus 1 with the same direction.
#[inline(always)]
pub(super) fn polar<T: Scalar>(value: T) -> (f64, T) {
    if !T::COMPLEX {
        return (value.real().abs(), T::from_real(1.0_f64.copysign(value.real())));
    }
    // The column's norm is at least 1e-140, so beside it a modulus this small is zero.
    const LOST: f64 = 1e-170;
    const LIFT: f64 = 1e20;
    let lifted = value.scale(LIFT);
    let size = lifted.modulus_squared().sqrt();
    if size < LOST * LIFT { (0.0, T::ONE) } else { (size / LIFT, lifted.unscale(size)) }
}
