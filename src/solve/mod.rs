//! Least-squares solutions: the objective, the planner, the routes, refinement and geometry.

pub mod absolute;
pub mod constrained;
pub mod constraints;
pub mod dense;
mod direct;
pub mod dispatch;
pub mod finish;
pub mod geometry;
pub mod inverse;
pub mod iterative;
pub mod kernel_ridge;
mod objective;
mod options;
pub mod penalty;
pub mod plan;
pub mod polyfit;
pub mod reduction;
mod refine;
pub mod reweighted;
mod solution;
pub mod stack;
pub mod stopping;
pub mod uneven;

pub use direct::{Settings, Source, least_squares, lstsq, lstsq_at, nnls, solve, solve_rows};
pub use objective::{Loss, Objective, PenaltyOperator, Robust};
pub use options::{Method, Options, TOLERANCE, Truncation};
pub use penalty::weights::Penalty;
pub use solution::{Residual, Solution};
