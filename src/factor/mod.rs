//! Factorisations: the triangle, QR, and the single door to an SVD.

pub mod dense;
pub mod estimate;
pub mod graded;
mod gram;
pub mod householder;
pub mod pivoted;
pub mod reduce;
mod spectrum;
pub mod strata;
pub mod svd;
pub mod triangle;
pub mod updated;
