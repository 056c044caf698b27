//! Lets the caller stop a long computation, as Ctrl-C does.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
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

/// Runs `work`, which never polls, on a thread of its own. If the computation is stopped, this
/// returns at once and that thread's result is thrown away when it comes.
pub fn abandonable<R: Send + 'static>(work: impl FnOnce() -> R + Send + 'static) -> Result<R> {
    let (sender, receiver) = mpsc::channel();
    let lost = |cause: &dyn std::fmt::Display| {
        Error::External(format!("a helper thread failed: {cause}").into())
    };
    std::thread::Builder::new()
        .spawn(move || drop(sender.send(work())))
        .map_err(|error| lost(&error))?;
    loop {
        match receiver.recv_timeout(POLL_INTERVAL) {
            Err(RecvTimeoutError::Timeout) => poll()?,
            outcome => return outcome.map_err(|error| lost(&error)),
        }
    }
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
