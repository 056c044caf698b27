//! Ranges, null spaces, projections and the pseudo-inverse.

pub mod factorization;
pub mod range;
