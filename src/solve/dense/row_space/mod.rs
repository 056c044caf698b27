//! Least squares and ridge on a wide matrix, in the space of its rows.
//!
//! Let `M` be the transpose of the weighted matrix, less any intercept. The minimum-norm solution is
//! `M ω`, where `(MᴴM + l2) ω` is the target, so the small triangle of `M` serves every uniform
//! penalty. `M` is made a tile at a time, and nothing as large as the matrix is held.
//!
//! [`minimum_norm`] solves and refines. [`arrays`] adds the rank rules and the error bounds of `lstsq`
//! and `solve`, and [`RowSpace`] what a model needs. Each declines rows that it cannot vouch for.

pub(in crate::solve) mod arrays;
mod centring;
mod factored;
mod leave_one_out;
mod minimum_norm;
mod normal_inverse;

pub use factored::{ColumnMoments, RowSpace};
