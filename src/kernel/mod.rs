//! SIMD arithmetic on tiles. No other module knows the instruction set.

mod anchored;
mod bidiagonal;
mod chase;
mod columns;
mod extended;
mod lanes;
mod levels;
mod moments;
mod pack;
mod pairwise;
mod panel;
mod prefetch;
mod product;
mod quad;
mod reflector;
mod scatter;
mod shifted;
mod simd;
mod strips;
mod sturm;
mod tile;

pub use anchored::{add_inner_anchored, inner_doubled, subtract_anchored};
pub use bidiagonal::{Bidiagonalizer, Reflectors};
pub use chase::{BAND, Band};
pub use columns::{
    add_inner_pairwise, largest_magnitude, scale_columns, scale_rows, scaled_sum, shift_columns,
    squared_norm,
};
pub use extended::{add_inner_extended, subtract_extended};
pub use lanes::{Doubles, LANES, Lanes};
pub use levels::{gather_add, gather_add_scaled, scatter_add, scatter_add_scaled};
pub use moments::{MomentQuad, MomentRow, Moments, Tally};
pub use pack::{Element, pack};
pub use pairwise::{PAIRWISE_POINTS, Summand, exponentiate, pairwise};
pub use panel::{PANEL, Panel};
pub use prefetch::{Ahead, announce, fetch_announced};
pub use product::{add_inner, add_inner_upper, subtract_product};
pub use quad::Quad;
pub use scatter::{CellSums, DoubleColumn};
pub use shifted::{RowMajor, Shifting};
#[cfg(test)]
pub use simd::on_every_level;
pub use simd::{simd_level, vectorized};
pub use strips::{Packed, Precision, RUN_ROWS, RunMut, Strip, add_strip_product};
pub use sturm::{FREE_PROBES, LEAST_POINT, Probe, evaluate_probes};
pub use tile::Tile;
