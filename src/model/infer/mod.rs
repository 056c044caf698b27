//! Inference from a fit: its statistics, covariances, tests and influence.

pub(super) mod covariance;
pub mod hypotheses;
pub mod influence;
pub mod questions;
pub(super) mod statistics;
