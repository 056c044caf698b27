//! Lets the caller stop a long computation, as Ctrl-C does.

use std::cell::Cell;
use std::time::{Duration, Instant};

use crate::error::Result;

/// Quick enough to feel immediate, and rare enough that a hook which takes a lock costs nothing.
const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// Returns an error to stop the computation.
pub type Hook = fn() -> Result<()>;

thread_local! {
    static WATCH: Cell<Option<(Hook, Instant)>> = const { Cell::new(None) };
}

/// Runs `work`, calling `hook` on this thread about ten times a second.
pub fn watch<R>(hook: Hook, work: impl FnOnce() -> R) -> R {
    let outer = WATCH.replace(Some((hook, Instant::now())));
    let result = work();
    WATCH.set(outer);
    result
}

/// Calls this thread's hook if it is due. Long serial loops call it; parallel ones do so already.
pub fn poll() -> Result<()> {
    match WATCH.get() {
        Some((hook, last)) if last.elapsed() >= POLL_INTERVAL => {
            WATCH.set(Some((hook, Instant::now())));
            hook()
        }
        _ => Ok(()),
    }
}
