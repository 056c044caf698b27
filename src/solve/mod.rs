//! Least-squares solutions: the choice of a route, rank rules, refinement, penalties and geometry.

pub mod absolute;
pub mod constrained;
mod dependencies;
mod direct;
pub mod dummies;

pub mod geometry;
mod graded;
pub mod inverse;
pub mod kernel_ridge;
mod options;
pub mod penalty;
pub mod plan;
pub mod polyfit;
pub mod rank;
pub mod reduced;
mod refine;
pub mod routes;
mod shortest;
mod solution;
pub mod sparse;
pub mod stack;
pub mod uneven;

pub use direct::{Settings, lstsq, lstsq_at, solve, solve_rows};
pub use options::{Method, Options, TOLERANCE, Truncation};
pub use penalty::Penalty;
pub use solution::{Residual, Solution};
