//! The functions of a matrix.

mod factorization;
mod geometry;
mod polynomial;
mod solvers;

pub use factorization::Factorization;
pub use geometry::{matrix_rank, null_space, orth, pinv, project};
pub use polynomial::polyfit;
pub use solvers::{lstsq, solve};
