//! Factorisations: the triangle, QR, and the single door to an SVD.

pub mod dense;
pub mod estimate;
mod gram;
pub mod householder;
pub mod pivoted;
pub mod reduce;
mod spectrum;
pub mod svd;
pub mod triangle;
pub mod updated;
