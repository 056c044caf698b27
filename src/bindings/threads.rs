//! The thread limit, for Python and, through two C symbols, for threadpoolctl.

use std::ffi::c_int;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::parallel::{self, MAX_THREADS};

#[pyfunction]
pub fn get_num_threads() -> usize {
    parallel::num_threads()
}

#[pyfunction]
pub fn set_num_threads(count: isize) -> PyResult<()> {
    if !(1..=MAX_THREADS as isize).contains(&count) {
        return Err(PyValueError::new_err(format!(
            "the number of threads must be from 1 to {MAX_THREADS}, not {count}"
        )));
    }
    parallel::set_num_threads(count as usize);
    Ok(())
}

/// Calls `work`, in which this package uses no thread but the caller's. Other threads are
/// unaffected.
#[pyfunction]
pub fn serially<'py>(work: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
    parallel::serially(|| work.call0())
}

#[pyfunction]
pub fn simd_level() -> &'static str {
    crate::kernel::simd_level()
}

#[unsafe(no_mangle)]
extern "C" fn orthofit_get_num_threads() -> c_int {
    parallel::num_threads() as c_int
}

#[unsafe(no_mangle)]
extern "C" fn orthofit_set_num_threads(count: c_int) {
    parallel::set_num_threads(count.max(1) as usize);
}
