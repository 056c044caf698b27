//! Least squares and ridge by the normal equations, for hundreds of columns or thousands of targets.
//!
//! The Gram matrix of the centred columns costs half the arithmetic of a QR factorisation, or a quarter in
//! single precision, and all of it is in matrix products. Its Cholesky [`factor`] has errors of
//! `cond² eps`, so it is never the last word. [`refined`] corrects each solution against the rows, with
//! the [`gradient`] in the cheapest arithmetic that will do. For more targets than columns, [`operator`]
//! corrects the matrix that takes any target to its solution instead.
//!
//! Both decline a problem whose rank is not surely full, and mark the targets whose error they cannot
//! bound. The triangle then solves those.

pub(in crate::solve) mod arrays;
mod coordinates;
mod factor;
mod gradient;
mod operator;
mod operator_matrix;
mod problem;
mod refined;

pub use arrays::RSS_TOLERANCE;
pub use factor::NormalFactor;
pub use operator::by_operator;
pub use problem::{Goal, NormalProblem, NormalSolutions, TargetFit};
pub use refined::by_refinement;
