//! Every way in which a call can fail.

use std::fmt;

/// The result of any fallible call in this crate.
pub type Result<T> = std::result::Result<T, Error>;

/// Why a call failed. The message names the cause and, where there is one, the next step.
#[derive(Debug)]
pub enum Error {
    /// An input holds NaN or an infinity.
    NotFinite { input: &'static str, row: usize, column: usize },
    /// An input to a model has a missing value.
    Missing { input: &'static str, row: usize, column: usize },
    /// An argument is outside its domain.
    Invalid(String),
    /// The problem has no answer of the kind that was asked for, or an iteration failed.
    Numerical(String),
    /// The rows are too far apart in size for `task`. `targets` lists the targets whose rows are at
    /// fault, and is empty if the rows of the design are.
    UnevenRows { task: &'static str, targets: Vec<usize> },
    /// A matrix of this shape could not be allocated.
    OutOfMemory { rows: usize, columns: usize },
    /// One member of a stack failed; `index` counts in C order.
    Member { index: usize, cause: Box<Error> },
    /// The caller's own code failed or asked to stop: a callback, or an interrupt hook.
    External(Box<dyn std::error::Error + Send + Sync>),
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotFinite { input, row, column } => {
                write!(f, "{input} has NaN or inf at row {row}, column {column}")
            }
            Self::Missing { input, row, column } => {
                write!(f, "{input} has a missing value at row {row}, column {column}")
            }
            Self::Invalid(message) | Self::Numerical(message) => f.write_str(message),
            Self::UnevenRows { task, targets } => {
                if let Some(target) = targets.first() {
                    write!(f, "in target {target}, ")?;
                }
                write!(
                    f,
                    "a few rows or weights are too large beside the others for {task}; drop rows \
                     that hold fill values or have next to no weight, and use no huge weights"
                )
            }
            Self::OutOfMemory { rows, columns } => {
                write!(f, "not enough memory for a {rows} x {columns} matrix")
            }
            Self::Member { index, cause } => write!(f, "member {index} of the stack: {cause}"),
            Self::External(cause) => cause.fmt(f),
        }
    }
}

impl std::error::Error for Error {}
