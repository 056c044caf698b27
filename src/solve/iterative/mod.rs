//! Solvers that only multiply by the matrix: for sparse matrices, and for fixed effects.

mod conjugate_gradients;
pub mod effects;
pub mod sparse;
mod union_find;
