//! The routes of a dense problem, among which the [planner](super::plan) chooses.

pub(super) mod batch;
pub mod centred_rows;
pub mod moments;
pub mod normal;
pub mod row_space;
pub(super) mod square;
pub mod triangle;

use crate::kernel::Lanes;

/// A real number for each of the problems that are solved side by side in SIMD lanes.
pub type RealLanes = Lanes<f64>;
