//! Crossing into the core and back: the GIL, signals, and errors as Python exceptions.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use pyo3::exceptions::{PyMemoryError, PyRuntimeError, PyValueError};
use pyo3::prelude::*;

use crate::error::{Error, Result};
use crate::interrupt;
use crate::matrix::require_free;

pyo3::import_exception!(numpy.linalg, LinAlgError);
pyo3::import_exception!(numpy.exceptions, RankWarning);

/// Below this many entries a call takes microseconds, less than winning the GIL back could.
const TINY_CALL: usize = 2048;
/// The memory that a call must find free unless it is tiny, for the small allocations whose failure
/// would abort the process.
const LEAST_FREE_BYTES: usize = 3 << 19;

/// Runs `work`, which reads about `entries` numbers. Unless the call is tiny, it releases the GIL
/// and responds to Ctrl-C.
#[inline]
pub fn run<R: Send>(
    py: Python<'_>,
    entries: usize,
    work: impl FnOnce() -> Result<R> + Send,
) -> Result<R> {
    if entries < TINY_CALL {
        return work();
    }
    require_free(LEAST_FREE_BYTES)?;
    py.detach(|| interrupt::watch(Box::new(check_signals), work))
}

/// Runs `work` without the GIL, as [`run`] does for a large call. Meanwhile it passes the value of
/// `counter` to the callback `progress`, if there is one.
pub fn run_with_progress<R: Send>(
    py: Python<'_>,
    progress: Option<Py<PyAny>>,
    counter: Arc<AtomicUsize>,
    work: impl FnOnce() -> Result<R> + Send,
) -> Result<R> {
    let hook = move || {
        check_signals()?;
        let Some(progress) = &progress else { return Ok(()) };
        Python::attach(|py| progress.call1(py, (counter.load(Ordering::Relaxed),)).map(drop))
            .map_err(external)
    };
    require_free(LEAST_FREE_BYTES)?;
    py.detach(|| interrupt::watch(Box::new(hook), work))
}

/// Calls `work`, and returns the names of the routes that it took on this thread.
#[pyfunction]
pub fn trace(work: &Bound<'_, PyAny>) -> PyResult<Vec<String>> {
    let (outcome, routes) = crate::solve::dispatch::trace(|| work.call0());
    outcome.map(|_| routes)
}

fn check_signals() -> Result<()> {
    Python::try_attach(|py| py.check_signals()).unwrap_or(Ok(())).map_err(external)
}

/// Raises `ValueError` with the message `problem` unless `condition` holds. This guards the core
/// against what only a corrupt pickle or a misuse of this module could pass.
pub fn require(condition: bool, problem: &str) -> PyResult<()> {
    if condition { Ok(()) } else { Err(PyValueError::new_err(problem.to_owned())) }
}

/// Wraps a Python exception, so that it can pass through the core.
pub fn external(error: PyErr) -> Error {
    Error::External(Box::new(error))
}

/// Formats the position of member `index` in a stack of `shape`, as Python would index it.
pub fn position(mut index: usize, shape: &[usize]) -> String {
    let mut parts = vec![String::new(); shape.len()];
    for (part, &length) in parts.iter_mut().zip(shape).rev() {
        *part = (index % length).to_string();
        index /= length;
    }
    if let [only] = &parts[..] { only.clone() } else { format!("({})", parts.join(", ")) }
}

/// Converts an error in a stack of `shape` to an exception that names the member at fault.
pub fn stack_error(error: Error, shape: &[usize]) -> PyErr {
    match error {
        Error::Member { cause, .. } if shape.is_empty() => (*cause).into(),
        Error::Member { index, cause } => {
            let message = format!("member {} of the stack: {cause}", position(index, shape));
            exception(*cause, message)
        }
        other => other.into(),
    }
}

fn exception(error: Error, message: String) -> PyErr {
    match error {
        Error::NotFinite { .. } | Error::Numerical(_) | Error::UnevenRows { .. } => {
            LinAlgError::new_err(message)
        }
        Error::Invalid(_) | Error::Missing { .. } => PyValueError::new_err(message),
        Error::OutOfMemory { .. } => PyMemoryError::new_err(message),
        Error::Member { cause, .. } => exception(*cause, message),
        Error::External(cause) => {
            cause.downcast().map_or_else(|_| PyRuntimeError::new_err(message), |error| *error)
        }
    }
}

impl From<Error> for PyErr {
    fn from(error: Error) -> Self {
        let message = error.to_string();
        exception(error, message)
    }
}

/// Evaluates `$body` with `$scalar` as `Complex64` if `$complex` holds, else as `f64`.
macro_rules! with_scalar {
    ($scalar:ident = $complex:expr, $body:expr) => {
        if $complex {
            type $scalar = $crate::scalar::Complex64;
            $body
        } else {
            type $scalar = f64;
            $body
        }
    };
}
pub(super) use with_scalar;
