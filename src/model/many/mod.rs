//! One small model, fitted many times: to each window, to each group, or to each target's own rows.
//!
//! Each fit is reduced to the Gram matrix of its rows, here called its *sums*, and [eight are
//! solved at once](crate::solve::dense::moments). Sums are only ever added, never downdated, so a
//! row leaves no trace in a fit that it is not part of. A fit that its sums leave in doubt is made
//! again from its rows, as any other model is.

mod apart;
mod batch;
mod faded;
mod fits;
mod groups;
mod reader;
mod refit;
mod sequence;
mod sums;
pub(super) mod targets;
mod windows;

pub use fits::Fits;
pub use groups::by_group;
pub use windows::{Clock, Window, rolling};

use std::sync::atomic::AtomicUsize;

use crate::design::precision::is_single;
use crate::design::tiny::{TINY, may_hold_residues};
use crate::design::{Design, Table};
use crate::error::{Error, Result};
use crate::model::Spec;
use crate::model::data::{Data, Missing};
use crate::model::summary::summarize;
use crate::solve::dense::moments::MomentColumns;

/// What is asked of every fit. The loss must be squared, with no `l1` and no smooth.
#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub spec: &'a Spec,
    pub data: &'a Data<'a>,
    pub missing: Missing,
    /// A fit with fewer observations is not made.
    pub least_rows: usize,
    /// Counts the rows that are done, for each target.
    pub counter: &'a AtomicUsize,
}

impl Request<'_> {
    /// Runs `work`. If that meets NaN, inf or a negative weight, the error is replaced by one that
    /// says where the first such entry is.
    fn naming_faults<R>(&self, work: impl FnOnce() -> Result<R>) -> Result<R> {
        let outcome = work();
        if matches!(outcome, Err(Error::NotFinite { .. })) {
            summarize(&self.spec.layout, self.data, self.missing, |_, _| Ok(()))?;
            self.data.screen(self.missing)?;
        }
        outcome
    }
}

/// Describes a model's columns to the solver, for the observations `x`.
fn columns_of(spec: &Spec, x: &Table<'_>) -> Result<MomentColumns> {
    let layout = &*spec.layout;
    let precisions = x.precisions()?;
    let noise = layout.noise(&[], &precisions, Some(x))?;
    let has_residues = may_hold_residues(&Design { layout, domains: &[], x })?;
    let mut floors = vec![0.0; layout.columns()];
    for j in layout.given_columns().filter(|&j| has_residues[j]) {
        floors[j] = TINY;
    }
    let may_mislead = layout.is_polynomial
        || precisions.into_iter().any(is_single)
        || noise.iter().any(|noise| noise.absolute > 0.0);
    let l2 = spec.objective.l2.diagonal().to_vec();
    Ok(MomentColumns { has_intercept: layout.intercepts > 0, noise, l2, floors, may_mislead })
}
