//! What a model asks of each of its terms.

use crate::design::{Domain, Table};
use crate::double::Double;
use crate::error::Result;
use crate::matrix::{View, ViewMut};

/// Columns of the design, made from some columns of `x`.
pub struct Term {
    pub inputs: Vec<usize>,
    pub kind: Box<dyn Kind>,
}

/// A column as a sum of a term's columns, by position, each with its weight. `None` is the intercept.
pub type Combination = Vec<(Option<usize>, Double)>;

/// Every method sees only the term's own inputs, and `domains` has one for each or is empty.
pub trait Kind: Send + Sync {
    fn columns(&self) -> usize;

    /// Overwrites `hi` from the rows `x`. A kind that can do better than `f64` also writes what
    /// rounding lost to `lo`, if there is one; it arrives as zeros.
    fn fill(
        &self,
        x: View<'_, f64>,
        domains: &[Domain],
        hi: ViewMut<'_, f64>,
        lo: Option<ViewMut<'_, f64>>,
    ) -> Result<()>;

    /// The degree, if the columns are polynomials of the inputs. Those are well conditioned about a
    /// centre at degree 1, and on an interval beyond that, and the model chooses domains to match.
    fn degree(&self) -> usize {
        0
    }

    /// Each column on the domains `to`, in terms of those on `from`, unless domains do not matter.
    /// Summaries of different rows merge through this.
    fn change(&self, _from: &[Domain], _to: &[Domain]) -> Option<Vec<Combination>> {
        None
    }

    /// What the rounding of the inputs does to each column, beyond the noise of any `f64`.
    fn noise(&self, _domains: &[Domain], _sample: &Sample<'_>) -> Result<Vec<Noise>> {
        Ok(vec![Noise::default(); self.columns()])
    }

    /// The number of leading columns that hold the user's own numbers, which may be faint.
    fn given(&self) -> usize {
        0
    }

    /// One of those, and then the columns that are made from it.
    fn family(&self, given: usize) -> Vec<usize> {
        vec![given]
    }

    /// Whether the columns are just the inputs.
    fn is_linear(&self) -> bool {
        false
    }

    /// Whether it runs the caller's code, which may hide a missing input and needs the caller's thread.
    fn is_callback(&self) -> bool {
        false
    }
}

/// What is known of the inputs behind some columns.
pub struct Sample<'a> {
    /// The [precision](crate::design::Dtype::precision) of each.
    pub precisions: Vec<f64>,
    /// At least one row, if the rows are at hand.
    pub rows: Option<Table<'a>>,
}

/// Each entry of a column is uncertain by `relative` times itself, and by `absolute`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Noise {
    pub relative: f64,
    pub absolute: f64,
}
