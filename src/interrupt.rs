//! Lets the caller stop a long computation, as Ctrl-C does.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use crate::error::{Error, Result};

/// The least time between two calls of the hook. It is short enough to feel immediate, and long
/// enough that a hook which takes a lock costs nothing.
pub const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// The caller's check for an interrupt. It returns [`Error::External`] to stop the computation.
pub type Hook = Box<dyn Fn() -> Result<()>>;

/// What [`poll`] consults on the current thread.
enum Watch {
    /// The calling thread has the hook, and the time at which it was last called.
    Hook(Hook, Instant),
    /// A helper thread has a flag, which is set once the computation has been stopped.
    Flag(Arc<AtomicBool>),
}

thread_local! {
    static WATCH: Cell<Option<Watch>> = const { Cell::new(None) };
}

/// Runs `work` with `watch` installed on this thread, and then restores the previous one.
fn with_watch<R>(watch: Watch, work: impl FnOnce() -> R) -> R {
    struct RestoreWatch(Option<Watch>);
    impl Drop for RestoreWatch {
        fn drop(&mut self) {
            WATCH.set(self.0.take());
        }
    }
    let _restore = RestoreWatch(WATCH.replace(Some(watch)));
    work()
}

/// Runs `work`, calling `hook` on this thread about ten times a second.
pub fn watch<R>(hook: Hook, work: impl FnOnce() -> R) -> R {
    with_watch(Watch::Hook(hook, Instant::now()), work)
}

/// Runs `work` on behalf of another thread. Within it, [`poll`] fails once `stopped` is set.
pub(crate) fn follow<R>(stopped: Arc<AtomicBool>, work: impl FnOnce() -> R) -> R {
    with_watch(Watch::Flag(stopped), work)
}

/// Fails if the computation should stop. A long serial loop must call this; the loops of
/// [`crate::parallel`] call it between the tasks that they share out.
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
