//! One Householder reflector, for the reductions that alternate between columns and rows.

use super::panel::{NEGLIGIBLE, polar};
use crate::scalar::Scalar;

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
