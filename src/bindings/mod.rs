//! The `orthofit._orthofit` extension module, and the only user of PyO3.
//!
//! Each function checks shapes, borrows NumPy's memory, releases the GIL and calls the core once.

mod arrays;
mod call;
mod linalg;
mod model;
mod results;
mod threads;

use pyo3::prelude::*;

// By default PyO3 declares that a module is safe without the GIL. This one is not tested that way.
#[pymodule(gil_used = true)]
mod _orthofit {
    #[pymodule_export]
    use super::call::trace;
    #[pymodule_export]
    use super::linalg::{
        Factorization, lstsq, matrix_rank, nnls, null_space, orth, pinv, pinv_and_rank, polyfit,
        project, solve, solve_rows, solve_sparse,
    };
    #[pymodule_export]
    use super::model::{
        Fitted, Layout, Observed, PanelOrder, Spec, Summaries, TwoStageModel, by_group,
        column_means, differentiate, estimates, judge_t_values, kernel_fit, kernel_predict,
        mean_rows, precisions, rolling, t_pvalues, t_reaches, term_tests, used_inputs, validate,
        varied_rows,
    };
    #[pymodule_export]
    use super::threads::{get_num_threads, serially, set_num_threads, simd_level};
    use pyo3::prelude::*;

    #[pymodule_export]
    #[expect(non_upper_case_globals)]
    const __version__: &str = env!("CARGO_PKG_VERSION");

    #[pymodule_init]
    fn add_constants(module: &Bound<'_, PyModule>) -> PyResult<()> {
        module.add("LARGEST_TRIANGLE", crate::solve::plan::sparse::LARGEST_TRIANGLE)
    }
}
