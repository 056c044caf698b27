//! The two rank rules.

pub mod cutoff;
pub mod noise;
