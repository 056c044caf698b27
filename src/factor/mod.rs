//! Matrix factorisations: the triangle (the R factor of `[A | B]`), QR, Cholesky and the SVD.

pub mod bidiagonal;
pub mod cross_products;
mod deflate;
pub mod dense;
pub mod estimate;
mod graded;
mod graded_triangle;
mod gram;
pub mod householder;
pub mod pivoted;
mod projection;
pub mod reduce;
mod rotations;
mod scale;
pub mod semidefinite;
pub mod sparse;
pub mod spectrum;
pub mod strata;
pub mod svd;
pub mod triangle;
pub mod updated;

pub use graded::{EVEN_ORDERS, Graded};
pub use rotations::CANCELLATION_TOLERANCE;
