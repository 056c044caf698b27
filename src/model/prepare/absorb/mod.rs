//! Absorbed fixed effects. By the Frisch-Waugh-Lovell theorem, the slopes and their errors are
//! those of a fit to the residuals of every column on the dummies. Taking those residuals is the
//! *within transformation*.
//!
//! Absorbing is a step that takes rows and gives rows. [`projection`] does it for any columns, and
//! [`within`] for those of a model, whose ordinary fit [`restore`] then completes. The model has an
//! intercept, which stands for the mean effect and is not reported. Varying [`slopes`] are absorbed in the
//! same step.

mod effects;
mod fit;
mod projection;
mod restore;
mod slopes;
mod within;

pub use effects::{Effect, FixedEffects};
pub use fit::fit;
pub(in crate::model) use fit::{check_rows, on_domains_or_plain};
pub use projection::weighted_residuals;
pub(in crate::model) use restore::restore;
pub use slopes::{Dependency, SlopeEffect, Slopes};
pub(in crate::model) use within::Within;
