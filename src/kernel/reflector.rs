//! One Householder reflector, for the reductions that alternate between columns and rows, and the
//! parts of it that [panels](super::panel) share.

use crate::scalar::Scalar;

/// A column whose remaining squared norm is below this is not reflected, since `τ` would overflow.
/// Callers keep column norms above 1e-76, so what remains is far below their rounding error.
pub(super) const LEAST_REFLECTED_SQUARE: f64 = 1e-280;

/// The Householder reflector `I - τ v vᴴ` that takes a vector `x` to a multiple of `e₁`. Its vector
/// is not normalised: `v = x + signed_norm * e₁`.
#[derive(Clone, Copy)]
pub(super) struct Reflector<T> {
    /// `‖x‖` times the sign, or complex phase, of the first entry of `x`. The reflection makes that
    /// entry `-signed_norm`.
    pub signed_norm: T,
    /// `τ = 2 / vᴴv`; or zero if `x` is negligible, which makes the reflector the identity.
    pub tau: f64,
    /// The modulus of the first entry after the reflection.
    pub length: f64,
}

impl<T: Scalar> Reflector<T> {
    pub const IDENTITY: Self = Self { signed_norm: T::ZERO, tau: 0.0, length: 0.0 };

    /// Makes the reflector for a vector whose first entry is `pivot` and whose squared norm is
    /// `square`.
    #[inline(always)]
    pub fn new(pivot: T, square: f64) -> Self {
        if square < LEAST_REFLECTED_SQUARE {
            return Self { length: pivot.modulus(), ..Self::IDENTITY };
        }
        let length = square.sqrt();
        let (modulus, phase) = polar(pivot);
        Self { signed_norm: phase.scale(length), tau: 1.0 / (square + modulus * length), length }
    }

    #[inline(always)]
    pub fn is_identity(&self) -> bool {
        self.tau == 0.0
    }
}

/// Splits `value` into its modulus and its phase, a number of modulus 1.
#[inline(always)]
pub(super) fn polar<T: Scalar>(value: T) -> (f64, T) {
    if !T::COMPLEX {
        return (value.real().abs(), T::from_real(1.0_f64.copysign(value.real())));
    }
    /// A reflected column has a norm of at least 1e-140, beside which a modulus this small is zero.
    const VANISHING_MODULUS: f64 = 1e-170;
    /// The value is scaled up by this, so that the square of a small modulus does not underflow.
    const UNDERFLOW_SCALE: f64 = 1e20;
    let scaled = value.scale(UNDERFLOW_SCALE);
    let modulus = scaled.modulus_squared().sqrt();
    if modulus < VANISHING_MODULUS * UNDERFLOW_SCALE {
        (0.0, T::ONE)
    } else {
        (modulus / UNDERFLOW_SCALE, scaled.unscale(modulus))
    }
}
