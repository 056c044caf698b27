//! The ways to a least-squares solution, among which [`super::plan`] chooses.

pub(super) mod batch;
pub(super) mod square;
pub mod triangle;
pub(super) mod wide;
