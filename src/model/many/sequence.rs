//! The rows, sorted by their groups. A *position* is an index in that order, and a *row* is an
//! index in the user's order.

use std::ops::Range;

use super::{Request, columns_of};
use crate::design::{Labels, RowSet, Rows};
use crate::error::{Error, Result};
use crate::kernel::Moments;
use crate::matrix::{collected, make_room};
use crate::model::data::{Data, Missing};
use crate::parallel::map_groups;
use crate::solve::dense::moments::MomentColumns;

/// The number of positions in a tile. Each tile begins at a multiple of this number.
pub const TILE: usize = 256;

/// The rows of a request, sorted by their groups. Without labels they are all one group.
pub struct GroupedRows<'a> {
    pub request: Request<'a>,
    /// The rows in the order of their groups.
    data: Data<'a>,
    /// The position at which each group begins, and then the position at which the last one ends.
    pub starts: Vec<usize>,
    /// The code of each group, if there are labels.
    pub codes: Vec<u32>,
    /// The rows whose label is missing. They are in no group and have no position.
    pub unlabelled: Vec<usize>,
}

impl<'a> GroupedRows<'a> {
    pub fn new(request: Request<'a>) -> Result<Self> {
        let data = request.data.clone();
        let mut sequence = Self {
            request,
            starts: vec![0, data.rows()],
            data,
            codes: Vec::new(),
            unlabelled: Vec::new(),
        };
        let Some(by) = &request.data.structure.by else { return Ok(sequence) };
        let labels = match Labels::read(by) {
            Err(Error::NotFinite { .. }) if request.missing == Missing::Drop => {
                let codes = by.to_matrix()?;
                let unlabelled = (0..codes.len()).filter(|&row| codes[row].is_nan());
                make_room(&mut sequence.unlabelled, unlabelled.clone().count())?;
                sequence.unlabelled.extend(unlabelled);
                // The rows with no label get a code after all others, since `min` ignores NaN.
                let last = codes.iter().fold(-1.0, |most: f64, &code| most.max(code)) + 1.0;
                Labels::of_codes(collected(codes.iter().map(|code| code.min(last) as u32))?)
            }
            other => other,
        }?;
        let mut order = labels.sorted(|row| row)?;
        let count = labels.count() - usize::from(!sequence.unlabelled.is_empty());
        order.truncate(order.len() - sequence.unlabelled.len());
        sequence.starts =
            collected(labels.starts()?[..=count].iter().map(|&start| start as usize))?;
        sequence.codes = collected(labels.codes[..count].iter().copied())?;
        sequence.data = request.data.with_rows(RowSet::List(order));
        Ok(sequence)
    }

    /// The row at a position.
    #[inline]
    pub fn row(&self, position: usize) -> usize {
        self.data.x.rows().row(position)
    }

    /// The number of rows in the largest group.
    pub fn longest(&self) -> usize {
        self.starts.windows(2).map(|ends| ends[1] - ends[0]).max().unwrap_or(0)
    }

    /// Splits the positions into a range for each task. The number of tasks is limited, since each
    /// must first sum the earlier rows that its windows reach.
    pub fn tasks(&self) -> impl ExactSizeIterator<Item = Range<usize>> + use<> {
        const MOST_RANGE_TASKS: usize = 256;
        let count = self.data.rows();
        let length = count.div_ceil(MOST_RANGE_TASKS).max(32 * TILE).next_multiple_of(TILE);
        (0..count).step_by(length).map(move |start| start..count.min(start + length))
    }

    /// Calls `work` with the index and the rows of every target.
    pub fn for_each_target(
        &self,
        work: impl Fn(usize, &TargetRows<'_>) -> Result<()> + Sync,
    ) -> Result<()> {
        let Request { spec, data, missing, .. } = self.request;
        let run = |index: usize| {
            let of_target = data.of_targets(&[index]);
            // Only terms that are not the inputs themselves look at rows for their noise.
            let observed = if spec.layout.is_linear() {
                of_target
            } else {
                of_target.groups(missing, true)?.swap_remove(0)
            };
            let columns = columns_of(spec, &observed.x)?;
            let data = self.data.of_targets(&[index]);
            let moments = Moments::new(columns.count());
            work(index, &TargetRows { sequence: self, data, columns, moments })
        };
        let targets = Vec::from_iter(0..data.targets.len());
        map_groups(targets, 1000 * data.rows(), run).map(drop)
    }
}

/// One target's rows in the order of their groups, with what the solver must know of their columns.
pub struct TargetRows<'a> {
    pub sequence: &'a GroupedRows<'a>,
    pub data: Data<'a>,
    pub columns: MomentColumns,
    pub moments: Moments,
}

impl TargetRows<'_> {
    /// The work of all the target's fits, in floating-point operations.
    pub fn work(&self) -> f64 {
        (100 * self.columns.count().pow(2) * self.data.rows()) as f64
    }
}
