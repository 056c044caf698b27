//! What has been worked out from one set of rows, each part when a route first needs it. Wide rows
//! may never be summarised, since their triangle is as large as they are.

use std::sync::OnceLock;

use crate::design::Layout;
use crate::error::{Error, Result};
use crate::model::data::{Data, Missing};
use crate::model::summary::{Summary, summarize};
use crate::model::wide::RowSpace;

/// Wherever a method takes `data`, that is those rows, and a missing value in them is an error.
#[derive(Default)]
pub struct Reductions {
    pub summaries: OnceLock<Vec<Summary>>,
    pub row_space: OnceLock<Option<RowSpace>>,
}

/// Threads that race each do the work, so that none waits on a lock that a fork could leave held.
fn once<V>(cell: &OnceLock<V>, make: impl FnOnce() -> Result<V>) -> Result<&V> {
    cell.get().map_or_else(|| make().map(|made| cell.get_or_init(|| made)), Ok)
}

impl From<Vec<Summary>> for Reductions {
    fn from(summaries: Vec<Summary>) -> Self {
        Self { summaries: summaries.into(), row_space: None.into() }
    }
}

impl Reductions {
    pub fn summaries(&self, layout: &Layout, data: Option<&Data<'_>>) -> Result<&[Summary]> {
        let make = || {
            let data =
                data.ok_or_else(|| Error::Invalid("the rows have not been summarised".into()))?;
            summarize(layout, data, Missing::Raise, |_, summary| Ok(summary))
        };
        once(&self.summaries, make).map(Vec::as_slice)
    }

    /// The summary of targets that all share their observations, and have some.
    pub fn only(&self, layout: &Layout, data: Option<&Data<'_>>) -> Result<&Summary> {
        match self.summaries(layout, data)? {
            [only] if only.rows > 0 => Ok(only),
            _ => Err(Error::Invalid("every sample weight is zero".into())),
        }
    }

    pub fn row_space(&self, layout: &Layout, data: Option<&Data<'_>>) -> Result<Option<&RowSpace>> {
        let Some(data) = data else { return Ok(None) };
        once(&self.row_space, || RowSpace::of(layout, data, false)).map(Option::as_ref)
    }

    /// Those of the weighted plain columns: about their means, if there is an intercept.
    pub fn singular_values(&self, layout: &Layout) -> Result<Vec<f64>> {
        match self.row_space.get().filter(|_| self.summaries.get().is_none()) {
            Some(Some(space)) => space.singular_values(layout.inputs),
            _ => self.only(layout, None)?.singular_values(layout),
        }
    }
}
