//! Matrices as blocks of rows. A design matrix is never held whole: whatever needs it asks for a
//! few hundred rows at a time, in a tile that fits the cache.

pub mod averages;
mod change;
mod compact;
mod labels;
mod layout;
mod passes;
pub mod precision;
mod rows;
pub mod shifted;
mod source;
mod sparse_rows;
mod system;
pub mod terms;
pub mod tiny;

pub use change::Change;
pub use compact::{Compact, SparseTerm};
pub use labels::{Labels, RowsByLevel, Slope, Totals};
pub use layout::{Design, Layout};
pub use passes::{fold_rows, map_rows};
pub use rows::{Rows, Split};
pub use source::{
    Chunk, Coded, Compressed, Computed, Concatenated, Dtype, Gathered, Marks, Masked, RowSet,
    Scaled, Stack, Strided, Table, Weights,
};
pub use sparse_rows::{SparseEntry, SparseRows, SparseSum};
pub use system::System;
pub use terms::{Domain, Noise, Term};
