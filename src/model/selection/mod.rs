//! Many objectives on the same rows: their solutions, and the choice between them.

pub mod ends;
mod leave_one_out;
mod many_targets;
pub mod path;
mod scores;
mod validation;

pub use scores::{Grid, ValidationScores, WantedScores};
pub use validation::{Folds, validate};
