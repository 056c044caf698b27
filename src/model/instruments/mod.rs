//! Two-stage least squares.
//!
//! The *joint* design is `[W Z E]`: the controls, the excluded instruments and the endogenous
//! columns. Its triangle holds both stages, so the rows are absorbed, reduced and merged as those of
//! any model are.
//!
//! The first stage is the ordinary fit `E = Ê + V` on `[W Z]`. The coefficients `β` of the second
//! are those of `y` on `X̂ = [W Ê]`, but its residuals are `u = y - [W E] β`. Now `u` is orthogonal
//! to `X̂`, and `X̂ β + u = y - V βₑ`, where `βₑ` is the part of `β` that belongs to `E`. So the
//! ordinary fit of the *corrected target* `y - V βₑ` on `X̂` has the right coefficients and the right
//! residuals, and every covariance of least squares applies to it unchanged.

mod diagnostics;
mod fit;
mod joint;
mod model;
mod stages;

pub use fit::{FirstStage, TwoStageFit, of_rows, of_summaries};
pub use model::{Stage, TwoStageModel};
