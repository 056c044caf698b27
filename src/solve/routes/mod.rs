//! The ways to a least-squares solution, among which [`super::plan`] chooses.

pub(super) mod batch;
pub mod moments;
pub(super) mod square;
pub mod triangle;
pub(super) mod wide;
