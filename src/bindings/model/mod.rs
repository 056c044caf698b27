//! The bindings of the models. Values pass between Python and the core by name: as keywords,
//! attributes or the keys of a dict.

mod fitted;
mod inputs;
mod instruments;
mod kernel_ridge;
mod many;
mod observed;
mod panel;
mod questions;
mod selection;
mod spec;
mod stored;
mod summary;

pub use fitted::Fitted;
pub use inputs::{precisions, varied_rows};
pub use instruments::TwoStageModel;
pub use kernel_ridge::{kernel_fit, kernel_predict};
pub use many::{by_group, rolling, t_pvalues, t_reaches};
pub use observed::Observed;
pub use panel::PanelOrder;
pub use questions::{
    column_means, differentiate, estimates, judge_t_values, mean_rows, term_tests, used_inputs,
};
pub use selection::validate;
pub use spec::{Layout, Spec};
pub use summary::Summaries;
