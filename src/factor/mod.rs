//! Factorisations: the triangle, QR, and the single door to an SVD.

pub mod dense;
pub mod householder;
pub mod svd;
