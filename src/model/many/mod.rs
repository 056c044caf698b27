//! One small model, fitted many times: to each window, to each group, or to each target's own rows.
//!
//! Each fit is the sums of its rows' products, and [eight are solved at once](crate::solve::routes::moments).
//! Sums are only ever added, so a row leaves no trace in a fit that it is not part of. A fit that its sums
//! leave in doubt is made again from its rows, as any other model is.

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

use crate::design::{Design, Grain, Rows, Table, largest_noise};
use crate::error::{Error, Result};
use crate::matrix::{Columns as _, ColumnsMut, row_blocks, zeros};
use crate::model::Spec;
use crate::model::data::{Data, Missing};
use crate::model::summary::summarize;
use crate::scalar::EPS32;
use crate::solve::routes::moments::Columns;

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
    /// Runs `work`. If that meets NaN, inf or a negative weight, the first such is reported.
    fn naming_faults<R>(&self, work: impl FnOnce() -> Result<R>) -> Result<R> {
        let found = work();
        if matches!(found, Err(Error::NotFinite { .. })) {
            summarize(&self.spec.layout, self.data, self.missing, |_, _| Ok(()))?;
            self.data.screen(self.missing)?;
        }
        found
    }
}

/// What the solver must know of a model's columns. `x` holds observations, and `y` the targets.
fn columns_of(spec: &Spec, x: &Table<'_>, y: &Table<'_>) -> Result<Columns> {
    /// The rows that show what a column is usually like.
    const SAMPLE_ROWS: usize = 31;
    /// A column with all its digits that is usually above this is data in small units.
    const SMALL_UNIT: f64 = 1e-11;
    /// It may then be faint only where it is this far below its usual size.
    const FAR_BELOW: f64 = 1e-6;
    let (layout, m) = (&*spec.layout, x.shape().0);
    let noise = layout.noise(&[], &x.precisions(), Some(x))?;
    let (mut sample, mut floors) =
        (zeros(m.min(SAMPLE_ROWS), layout.columns())?, vec![0.0; layout.columns()]);
    for (i, row) in row_blocks(sample.all_mut(), 1) {
        Design { layout, domains: &[], x }.fill(i * (m / m.min(SAMPLE_ROWS)), row)?;
    }
    for j in layout.given_columns().filter(|&j| spec.objective.l2.of(j) == 0.0) {
        let (grain, single) = (Grain::of(sample.col(j)), noise[j].relative > EPS32);
        let is_data = !grain.is_coarse(single) && grain.peak() > SMALL_UNIT;
        floors[j] = largest_noise(single).min(if is_data { FAR_BELOW * grain.peak() } else { 1.0 });
    }
    let (first, mut targets) = (y.with_columns(&[0]), zeros(y.shape().0.min(SAMPLE_ROWS), 1)?);
    let step = y.shape().0 / targets.nrows().max(1);
    row_blocks(targets.all_mut(), 1).try_for_each(|(i, row)| first.fill(i * step, row))?;
    let mut sizes =
        Vec::from_iter(targets.iter().map(|own: &f64| own.abs()).filter(|&own| own > 0.0));
    sizes.sort_unstable_by(f64::total_cmp);
    let small_target = sizes.get(sizes.len() / 4).copied().unwrap_or(f64::INFINITY);
    let precision = y.precisions().into_iter().fold(0.0, f64::max) / 4.0;
    let (has_intercept, l2) = (layout.free > 0, spec.objective.l2.diagonal().to_vec());
    let may_mislead = layout.degree > 1 || noise.iter().any(|own| own.absolute > 0.0);
    Ok(Columns { has_intercept, noise, l2, floors, precision, small_target, may_mislead })
}
