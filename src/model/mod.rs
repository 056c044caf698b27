//! Models: a [`Spec`] and rows go in, and a [`Fitted`] comes out.

mod absorb;
mod covariance;
pub mod data;
mod domains;
mod estimate;
pub mod fit;
mod fitted;
pub mod hypotheses;
pub mod influence;
pub mod many;
pub mod merge;
pub mod observed;
pub mod predict;
mod reduce;
mod reductions;
pub mod selection;
pub mod series;
mod spec;
mod statistics;
pub mod summary;
mod uneven;
mod whitening;
mod wide;

pub use absorb::{Effect, FixedEffects};
pub use covariance::{Aliasing, Root, Uncertainty};
pub use fitted::{Fitted, Group};
pub use reductions::Reductions;
pub use spec::{Covariance, Loss, Objective, Spec};
pub use statistics::Statistics;
