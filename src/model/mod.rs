//! Models: a [`Spec`] and rows go in, and a [`Fitted`] comes out.

mod covariance;
pub mod data;
mod domains;
mod estimate;
pub mod fit;
mod fitted;
pub mod observed;
pub mod predict;
mod reduce;
mod reductions;
pub mod selection;
mod spec;
mod statistics;
mod student;
pub mod summary;
mod wide;

pub use covariance::{Aliasing, Uncertainty};
pub use fitted::{Fitted, Group};
pub use reductions::Reductions;
pub use spec::{Covariance, Loss, Objective, Spec};
pub use statistics::Statistics;
