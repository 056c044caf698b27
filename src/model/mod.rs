//! Models: a [`Spec`] and rows go in, and a [`Fitted`] comes out.
//!
//! Start at [`fit`], which splits the targets into groups that share their observations, and takes
//! each group by a route. On the usual route, [`prepare`] makes the rows ready, `reduce` turns them
//! into a [`summary`], and `group` fits that summary: `estimate` finds the coefficients, and
//! [`infer`] their errors. The routes that form no triangle are in `normal`, `unreduced` and [`many`].
//!
//! [`instruments`], [`selection`] and [`series`] build on those steps.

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
