//! The weight of a penalty `|D x|²` with the least generalised cross-validation score,
//! `rss / (rows - edf)²` (Golub, Heath and Wahba).
//!
//! With `[A; D] F` orthonormal, the SVD of `A F` gives the [generalised SVD](decomposition): directions
//! that `A` scales by a cosine `c` and `D` by a sine `s`. A weight `l2` keeps the share `c² / (c² + l2 s²)`
//! of each in the fit, so every score of the [`search`] costs one short sum. The same directions give the
//! [`solutions`] of many targets, each at its own weight.

mod decomposition;
mod search;
mod solutions;

pub use decomposition::GeneralisedSvd;
pub use search::{best_point, golden_section_search};
