//! Penalties, and the solvers that only they need.
//!
//! A diagonal penalty has [`weights`]. One ridge is solved as more [rows](ridge), or in its [`dual`] form
//! if the problem is wide. Many ridges share a [`path`], which [`path_losses`] and [`path_residuals`]
//! score. The [`lasso`] has an active set, and [`extended`] solves either in double-double. The weight of
//! a penalty [`operator`] can be chosen by [`gcv`].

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
