//! The `orthofit._orthofit` extension module, and the only user of PyO3.
//!
//! Each function checks shapes, borrows NumPy's memory, releases the GIL and calls the core once.

mod arrays;
mod call;
mod geometry;
mod results;
mod solve;
mod threads;

use pyo3::prelude::*;

#[pymodule]
mod _orthofit {
    #[pymodule_export]
    use super::geometry::{Factorization, matrix_rank, null_space, orth, pinv, project};
    #[pymodule_export]
    use super::solve::{lstsq, solve};
    #[pymodule_export]
    use super::threads::{get_num_threads, set_num_threads, simd_level};
}
