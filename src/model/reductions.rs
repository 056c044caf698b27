//! What one set of rows has been reduced to. Each reduction is made when a route first needs it, so
//! wide rows may never be summarised, which matters since their triangle is as large as they are.

use std::sync::OnceLock;

use crate::design::Layout;
use crate::error::{Error, Result};
use crate::model::data::{Data, Missing};
use crate::model::summary::{Summary, summarize};
use crate::parallel::once;
use crate::solve::dense::centred_rows::CentredRows;
use crate::solve::dense::normal::NormalFactor;
use crate::solve::dense::row_space::RowSpace;
use crate::solve::penalty::path::RidgePath;
use crate::solve::plan::Wanted;

/// The reductions of one set of rows. Wherever a method takes `data`, that is the rows behind the
/// reductions, and a missing value in them is an error.
#[derive(Default)]
pub struct Reductions {
    /// A summary for each group of targets that share their observations.
    pub summaries: OnceLock<Vec<Summary>>,
    /// The rows factored in their own space. The cell holds `None` once the rows are known not to
    /// suit that route.
    pub row_space: OnceLock<Option<RowSpace>>,
    /// The factor of the normal equations of a fit that [has a spectrum](crate::model::Spec::has_spectrum).
    pub normal_factor: OnceLock<NormalFactor>,
    /// The SVD that cross-validation made of the last summary.
    pub ridge_path: Option<RidgePath>,
}

impl From<Vec<Summary>> for Reductions {
    fn from(summaries: Vec<Summary>) -> Self {
        Self { summaries: summaries.into(), row_space: None.into(), ..Self::default() }
    }
}

impl Reductions {
    /// The summary of each group of targets. If they have not been made yet, `data` is needed.
    pub fn summaries(&self, layout: &Layout, data: Option<&Data<'_>>) -> Result<&[Summary]> {
        let make = || match data {
            Some(data) => summarize(layout, data, Missing::Raise, |_, summary| Ok(summary)),
            None => Err(Error::Invalid("the rows have not been summarised".into())),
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

    /// The factored rows for [`Route::RowSpace`](crate::solve::plan::Route), unless it declines
    /// them.
    pub fn row_space(
        &self,
        layout: &Layout,
        data: &Data<'_>,
        wanted: Wanted,
    ) -> Result<Option<&RowSpace>> {
        let factor = || {
            if !are_plain_inputs(layout, data) {
                return Ok(None);
            }
            let precision = data.x.type_precisions().into_iter().fold(0.0, f64::max);
            let weights = data.weights_or_ones()?.data.into();
            RowSpace::new(&data.x, precision, weights, layout.intercepts > 0, wanted)
        };
        once(&self.row_space, factor).map(Option::as_ref)
    }

    /// The centred rows for [`Route::Rows`](crate::solve::plan::Route), unless it declines them or
    /// they have been summarised already. They are as large as the data, and so are not kept.
    pub fn centred_rows(&self, layout: &Layout, data: &Data<'_>) -> Result<Option<CentredRows>> {
        if self.summaries.get().is_some() || !are_plain_inputs(layout, data) {
            return Ok(None);
        }
        let weights = data.weights_or_ones()?;
        CentredRows::new(
            &data.x,
            &data.x.precisions()?,
            &data.y,
            weights.as_slice(),
            layout.intercepts > 0,
        )
    }

    /// The singular values of the weighted plain columns: about their means, if there is an
    /// intercept. There are none if no reduction that holds them has been made.
    pub fn singular_values(&self, layout: &Layout) -> Result<Option<Vec<f64>>> {
        match (self.summaries.get(), self.row_space.get()) {
            (None, Some(Some(space))) => space.singular_values(layout.inputs).map(Some),
            (None, _) => self.normal_factor.get().map(NormalFactor::singular_values).transpose(),
            (Some(_), _) => self.only(layout, None)?.singular_values(layout).map(Some),
        }
    }
}

/// Whether the model's columns are its inputs as they stand, and its rows need no more than one
/// weight each.
fn are_plain_inputs(layout: &Layout, data: &Data<'_>) -> bool {
    layout.is_linear() && !data.has_weights_per_target()
}
