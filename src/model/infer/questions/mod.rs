//! Questions to a fit. Each is a set of [linear functions](LinearFunctions) of the coefficients,
//! which are estimated one by one or tested together, under the fit's own covariance.
//!
//! The functions are always moved to the columns on the fit's domains, where they do not cancel.

pub mod estimates;
mod functions;
mod identification;
pub mod multiplicity;
mod restrictions;
pub mod terms;

pub use functions::{LinearFunctions, shared_domains};
pub use restrictions::{Test, wald};
