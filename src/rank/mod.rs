//! The two rank rules, and the verdict that both give.

pub mod cutoff;
pub mod noise;
pub mod residues;
pub mod verdict;
