//! The two rules for the numerical rank, by a [`cutoff`] and by each column's [`noise`], and the
//! [`verdict`] that both give. [`residues`] marks the columns that hold nothing but rounding errors,
//! so that the noise rule drops them.

pub mod cutoff;
pub mod noise;
pub mod residues;
pub mod verdict;
