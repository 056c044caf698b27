//! Where rows come from: the user's arrays and tables, read in place.

mod coded;
mod compressed;
mod concatenated;
mod gathered;
mod row_set;
mod scaled;
mod stack;
mod strided;
mod table;
mod weights;

pub use coded::Coded;
pub use compressed::Compressed;
pub use concatenated::Concatenated;
pub use gathered::Gathered;
pub use row_set::{Marks, RowSet};
pub use scaled::Scaled;
pub use stack::Stack;
pub use strided::{Dtype, Strided};
pub use table::{Chunk, Computed, Table};
pub use weights::{Masked, Weights};
