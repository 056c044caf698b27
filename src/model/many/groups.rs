//! A fit for each group of rows.

use std::sync::atomic::Ordering;

use super::batch::{FitBatch, PendingFit};
use super::sequence::GroupedRows;
use super::sums::RangeSums;
use super::{Fits, Request, apart};
use crate::error::Result;
use crate::kernel::{MomentQuad, vectorized};
use crate::parallel;
use crate::solve::{dispatch, plan};

/// Fits the model to each group of rows. The fits are in the order of the groups' codes.
pub fn by_group(request: Request<'_>) -> Result<Fits> {
    request.naming_faults(|| {
        let sequence = GroupedRows::new(request)?;
        let starts = &sequence.starts;
        let fits = Fits::new(&sequence, starts.len() - 1, false, |results| {
            let choice = plan::grouping(request.data.shape(&request.spec.layout), starts.len() - 1);
            if dispatch::try_each(choice, |_| apart::fit(&sequence, results).map(Some))?.is_some() {
                return Ok(());
            }
            sequence.for_each_target(|index, target| {
                let sums = RangeSums::new(target, sequence.longest(), None)?;
                parallel::for_each(sequence.tasks(), target.work(), |positions| {
                    let mut batch = FitBatch::new(index, target, None, results)?;
                    let mut total = vec![MomentQuad::default(); target.moments.cells()];
                    let [first, end] = [positions.start, positions.end]
                        .map(|at| starts.partition_point(|&start| start < at));
                    vectorized(
                        #[inline(always)]
                        || {
                            for index in first..end {
                                let members = starts[index]..starts[index + 1];
                                total.fill(MomentQuad::default());
                                sums.add_inlined(&mut batch.reader, &mut total, members.clone())?;
                                let fit = PendingFit {
                                    index,
                                    positions: members.clone(),
                                    fitted_positions: members,
                                    is_window: false,
                                };
                                batch.push(fit, &total)?;
                            }
                            Result::Ok(())
                        },
                    )?;
                    request.counter.fetch_add(positions.len(), Ordering::Relaxed);
                    batch.finish()
                })
            })
        })?;
        Ok(Fits { codes: sequence.codes, ..fits })
    })
}
