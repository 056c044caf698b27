//! Solvers for problems that are too large for a dense triangle: [`sparse`] matrices, and the dummies
//! of fixed [`effects`]. Both rest on [`conjugate_gradients`], except that a banded matrix is factored
//! directly.

mod conjugate_gradients;
pub mod effects;
pub mod sparse;
mod union_find;
