//! Fast, accurate linear least squares: the core of the `orthofit` Python package.
//!
//! Imports go one way: `bindings → model → solve → rank → factor → design → kernel`, and from any of them
//! to the small modules at the top level. `docs/architecture.md` is the guide.

#[cfg(feature = "python")]
mod bindings;
pub mod derivative;
pub mod design;
pub mod distributions;
pub mod double;
pub mod error;
pub mod factor;
pub mod interrupt;
pub mod kernel;
pub mod matrix;
pub mod model;
pub mod parallel;
pub mod random;
pub mod rank;
pub mod scalar;
pub mod solve;
pub mod studentized_range;
#[cfg(test)]
mod testing;
