//! Lets the caller stop a long computation, as Ctrl-C does.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use std::time::{Duration, Instant};

use crate::error::{Error, Result};

/// Quick enough to feel immediate, and rare enough that a hook which takes a lock costs nothing.
pub const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// Returns [`Error::External`] to stop the computation.
pub type Hook = Box<dyn Fn() -> Result<()>>;

enum Watch {
    /// On the calling thread, with the time of the last call.
    Hook(Hook, Instant),
    /// On a helper thread: set once the calling thread has been stopped.
    Flag(Arc<AtomicBool>),
}

thread_local! {
    static WATCH: Cell<Option<Watch>> = const { Cell::new(None) };
}

fn under<R>(watch: Watch, work: impl FnOnce() -> R) -> R {
    struct Restore(Option<Watch>);
    impl Drop for Restore {
        fn drop(&mut self) {
            WATCH.set(self.0.take());
        }
    }
    let _restore = Restore(WATCH.replace(Some(watch)));
    work()
}

/// Runs `work`, calling `hook` on this thread about ten times a second.
pub fn watch<R>(hook: Hook, work: impl FnOnce() -> R) -> R {
    under(Watch::Hook(hook, Instant::now()), work)
}

/// Runs `work` on behalf of another thread, until that sets `stopped`.
pub(crate) fn follow<R>(stopped: Arc<AtomicBool>, work: impl FnOnce() -> R) -> R {
    under(Watch::Flag(stopped), work)
}

/// Fails if the computation should stop. Long serial loops call it; parallel ones do so already.
pub fn poll() -> Result<()> {
    let mut watch = WATCH.take();
    let outcome = match &mut watch {
        Some(Watch::Hook(hook, last)) if last.elapsed() >= POLL_INTERVAL => {
            *last = Instant::now();
            hook()
        }
        Some(Watch::Flag(stopped)) if stopped.load(Ordering::Relaxed) => {
            Err(Error::External("stopped".into()))
        }
        _ => Ok(()),
    };
    WATCH.set(watch);
    outcome
}
