//! Models: a [`Spec`] and rows go in, and a [`Fitted`] comes out.
//!
//! [`prepare`] makes the rows ready, `estimate` finds the coefficients, and [`infer`] their errors.

pub mod data;
mod derived;
mod estimate;
pub mod fit;
mod fitted;
mod group;
pub mod infer;
pub mod instruments;
mod lopsided;
pub mod many;
pub mod merge;
mod normal;
pub mod panel;
pub mod predict;
pub mod prepare;
mod recode;
mod reduce;
mod reductions;
pub mod selection;
pub mod series;
mod spec;
pub mod summary;
mod uneven;
mod unreduced;
mod weights;

pub use fitted::{Fitted, Group};
pub use infer::covariance::{Aliasing, Root, Satterthwaite, Uncertainty};
pub use infer::statistics::Statistics;
pub use prepare::absorb::{Dependency, Effect, FixedEffects, SlopeEffect};
pub use reductions::Reductions;
pub use spec::{CovarianceKind, Spec};
