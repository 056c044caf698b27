//! Matrices as blocks of rows. A design matrix is never held whole: whatever needs it asks for a
//! few hundred rows at a time, in a tile that fits the cache.

mod compact;
mod grain;
mod labels;
mod layout;
mod passes;
mod rows;
mod source;
mod system;
pub mod terms;

pub use compact::{Block, Compact};
pub use grain::{Grain, largest_noise};
pub use labels::{Labels, Totals};
pub use layout::{Change, Design, Layout};
pub use passes::{LOST, fold_rows, lopsided_columns, map_rows};
pub use rows::{Rows, Split};
pub use source::{
    Chunk, Coded, Compressed, Computed, Concatenated, Dtype, Marks, Masked, RowSet, Scaled, Stack,
    Strided, Table, Weights,
};
pub use system::System;
pub use terms::{Domain, Noise, Term};
