//! The `orthofit._orthofit` extension module, and the only user of PyO3.
//!
//! Each function checks shapes, borrows NumPy's memory, releases the GIL and calls the core once.

mod arrays;
mod call;
mod factorization;
mod geometry;
mod inputs;
mod kernel_ridge;
mod linear;
mod model;
mod polyfit;
mod predict;
mod results;
mod solve;
mod summary;
mod threads;
mod validation;

use pyo3::prelude::*;

#[pymodule]
mod _orthofit {
    #[pymodule_export]
    use super::factorization::Factorization;
    #[pymodule_export]
    use super::geometry::{matrix_rank, null_space, orth, pinv, project};
    #[pymodule_export]
    use super::inputs::{Data, Layout};
    #[pymodule_export]
    use super::kernel_ridge::{kernel_fit, kernel_predict};
    #[pymodule_export]
    use super::linear::{LinearProblem, summarize_sets};
    #[pymodule_export]
    use super::model::fit;
    #[pymodule_export]
    use super::polyfit::polyfit;
    #[pymodule_export]
    use super::predict::{
        covariance, critical_value, design_matrix, forecast, predict, spread, two_sided_tail,
        unbounded, varied_rows,
    };
    #[pymodule_export]
    use super::solve::{lstsq, solve};
    #[pymodule_export]
    use super::summary::Summaries;
    #[pymodule_export]
    use super::threads::{get_num_threads, serially, set_num_threads, simd_level};
    #[pymodule_export]
    use super::validation::validate;

    #[pymodule_export]
    #[expect(non_upper_case_globals)]
    const __version__: &str = env!("CARGO_PKG_VERSION");
}
