//! Penalties, and the solvers that only they need.

pub(super) mod dual;
pub mod extended;
pub(super) mod gcv;
pub mod lasso;
pub mod operator;
pub mod path;
pub mod path_losses;
pub mod path_residuals;
pub mod ridge;
pub mod weights;
