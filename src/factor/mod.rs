//! Factorisations: the triangle, QR, and the single door to an SVD.

pub mod bidiagonal;
mod deflate;
pub mod dense;
pub mod estimate;
mod graded;
mod gram;
pub mod householder;
pub mod pivoted;
mod projection;
pub mod reduce;
mod rotations;
mod scale;
pub mod sparse;
pub mod spectrum;
pub mod strata;
pub mod svd;
pub mod triangle;
pub mod updated;

pub use graded::{EVEN_ORDERS, Graded};
pub use rotations::CANCELLED;
