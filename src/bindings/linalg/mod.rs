//! The bindings of the linear algebra: solvers, factorisations, ranks and projections.

mod factorization;
mod geometry;
mod polynomial;
mod problem;
mod solvers;
mod sparse;

pub use factorization::Factorization;
pub use geometry::{matrix_rank, null_space, orth, pinv, pinv_and_rank, project};
pub use polynomial::polyfit;
pub use solvers::{lstsq, nnls, solve, solve_rows};
pub use sparse::solve_sparse;
