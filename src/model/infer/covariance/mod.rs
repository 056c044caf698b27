//! The covariance of the coefficients.
//!
//! The classical covariance comes from the triangle alone. Every other kind is a
//! [sandwich](sandwich::Sandwich) of the [scores](scores::Scores), and has a file that owns its
//! middle factor, its correction for small samples and its degrees of freedom. A new kind adds such
//! a file, and an arm to `sandwich_of` in [`estimation`]. A loss other than the squared one has
//! its own covariance, in [`losses`].

mod aliasing;
mod cluster_sums;
mod clustered;
pub(in crate::model) mod estimation;
mod few_clusters;
mod lone_levels;
mod losses;
mod newey_west;
mod reference;
mod root;
mod sandwich;
mod scores;
mod sparse_scores;
mod uncertainty;
mod white;

pub use aliasing::Aliasing;
pub use few_clusters::Satterthwaite;
pub use root::{Root, net_length};
pub use uncertainty::Uncertainty;
pub(in crate::model) use white::FULL_LEVERAGE;
