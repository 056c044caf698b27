//! Threads. Work is cut into tasks by its shape alone and combined in a fixed order, so the bits
//! of a result never depend on the number of threads.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::mem::MaybeUninit;
use std::ptr;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError, TryRecvError};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::error::{Error, Result};
use crate::interrupt;
use crate::matrix::{Matrix, ViewMut, collected, require_free, require_headroom, reserved};
use crate::scalar::Scalar;

/// The least work, in floating-point operations, that gains from sharing among threads. Waking a
/// thread takes some 30 µs, in which one core does about a million operations.
const LEAST_SHARED_WORK: f64 = 4e6;
/// How long a thread polls for work, or for the others to finish, before it sleeps.
const SPIN_TIME: Duration = Duration::from_micros(500);
/// The highest thread limit. It exceeds any machine's cores, and bounds what a mistyped setting can
/// start.
pub const MAX_THREADS: usize = 1024;

/// The thread limit; 0 until it is first read or set.
static THREAD_LIMIT: AtomicUsize = AtomicUsize::new(0);
static POOL: AtomicPtr<Pool> = AtomicPtr::new(ptr::null_mut());

thread_local! {
    /// Set while this thread must not share out work: inside a task, or inside [`serially`].
    static SERIAL: Cell<bool> = const { Cell::new(false) };
}

/// The helper threads of one process. A forked child inherits the struct but none of the threads,
/// so the pool records the id of the process that started it.
struct Pool {
    process: u32,
    threads: ThreadPool,
    /// Counts the tasks that helpers have finished.
    finished: AtomicUsize,
    /// The number of helpers that [`Pool::linger`] is keeping awake.
    lingering: AtomicUsize,
}

impl Pool {
    /// Keeps up to `helpers` threads awake until no task has ended for [`SPIN_TIME`]. A blocked
    /// factorisation shares out work every few hundred microseconds, and cannot afford to wake the
    /// threads each time.
    fn linger(&'static self, helpers: usize) {
        self.finished.fetch_add(1, Ordering::Relaxed);
        let one_more = |count| if count < helpers { Some(count + 1) } else { None };
        if self.lingering.fetch_update(Ordering::Relaxed, Ordering::Relaxed, one_more).is_err() {
            return;
        }
        self.threads.spawn(|| {
            let mut last_count = self.finished.load(Ordering::Relaxed);
            let mut last_change = Instant::now();
            while last_change.elapsed() < SPIN_TIME {
                if rayon::yield_now() != Some(rayon::Yield::Executed) {
                    std::thread::yield_now();
                }
                let finished = self.finished.load(Ordering::Relaxed);
                if finished != last_count {
                    last_count = finished;
                    last_change = Instant::now();
                }
            }
            self.lingering.fetch_sub(1, Ordering::Relaxed);
        });
    }
}

/// The most threads that one call uses, the caller's included.
pub fn num_threads() -> usize {
    if THREAD_LIMIT.load(Ordering::Relaxed) == 0 {
        // OpenMP allows a list, with one count for each level of nesting.
        let setting = |name| std::env::var(name).ok()?.split(',').next()?.trim().parse().ok();
        let from_environment = ["ORTHOFIT_NUM_THREADS", "OMP_NUM_THREADS"]
            .into_iter()
            .find_map(|name| setting(name).filter(|&count: &usize| count > 0));
        let cores = || std::thread::available_parallelism().map_or(1, usize::from);
        set_num_threads(from_environment.unwrap_or_else(cores));
    }
    THREAD_LIMIT.load(Ordering::Relaxed)
}

/// Sets the thread limit for the whole process.
pub fn set_num_threads(count: usize) {
    THREAD_LIMIT.store(count.clamp(1, MAX_THREADS), Ordering::Relaxed);
}

/// Runs `work` on this thread alone, whatever the thread limit is.
pub fn serially<R>(work: impl FnOnce() -> R) -> R {
    struct RestoreSerial(bool);
    impl Drop for RestoreSerial {
        fn drop(&mut self) {
            SERIAL.set(self.0);
        }
    }
    let _restore = RestoreSerial(SERIAL.replace(true));
    work()
}

/// Returns a pool of at least `helpers` threads, or `None` if the system will not start them. This
/// function takes no lock, because a fork could copy the lock while it is held.
fn pool(helpers: usize) -> Option<&'static Pool> {
    let published = POOL.load(Ordering::Acquire);
    // SAFETY: `POOL` is null or came from `Box::into_raw`, and a published pool is never freed.
    if let Some(current) = unsafe { published.as_ref() }
        && current.process == std::process::id()
        && current.threads.current_num_threads() >= helpers
    {
        return Some(current);
    }
    let builder = ThreadPoolBuilder::new().thread_name(|index| format!("orthofit-{index}"));
    // The C library aborts if it has no memory for a thread's local storage. So this checks for
    // room, and then has every thread set up its locals at once.
    const THREAD_BYTES: usize = 4 << 20;
    /// The address space that it takes to make a thread's heap, without which any allocation may fail.
    const HEAP_BYTES: usize = 128 << 20;
    require_free(HEAP_BYTES + THREAD_BYTES * helpers).ok()?;
    let threads = builder.num_threads(helpers).build().ok()?;
    threads.broadcast(|_| drop((interrupt::poll(), rayon::yield_now())));
    let fresh = Box::into_raw(Box::new(Pool {
        process: std::process::id(),
        threads,
        finished: 0.into(),
        lingering: 0.into(),
    }));
    if POOL.compare_exchange(published, fresh, Ordering::AcqRel, Ordering::Acquire).is_err() {
        // SAFETY: another thread won the race, so `fresh` was never published.
        drop(unsafe { Box::from_raw(fresh) });
    }
    pool(helpers)
}

/// Runs `task` on every item. The items are shared among threads if `work`, their total cost in
/// floating-point operations, is large enough. If several fail, the error of the earliest is
/// returned.
#[inline]
pub fn for_each<I>(
    mut items: I,
    work: f64,
    task: impl Fn(I::Item) -> Result<()> + Sync,
) -> Result<()>
where
    I: ExactSizeIterator + Send,
{
    if work < LEAST_SHARED_WORK {
        return items.try_for_each(task);
    }
    let count = items.len();
    let queue = Mutex::new(items.enumerate());
    share(count, &|| {
        let (index, item) = queue.lock().expect("iterators do not panic").next()?;
        Some(task(item).map_err(|error| (index, error)))
    })
}

/// The value of `cell`, which is made if there is none. Threads that race each do the work, so that
/// none waits on a lock that a fork could leave held.
pub fn once<V>(cell: &OnceLock<V>, make: impl FnOnce() -> Result<V>) -> Result<&V> {
    match cell.get() {
        Some(value) => Ok(value),
        None => make().map(|value| cell.get_or_init(|| value)),
    }
}

/// Makes a matrix of this shape, with one task for each block of `block_columns` columns. `extras`
/// has one item for each block, such as a place for the task's other results. `fill` is given the
/// index of a block's first column, the block, and its item. Each task zeroes its own block first, so
/// no thread has to clear the whole matrix before the others can start.
pub fn by_column_blocks<T: Scalar, X>(
    (rows, columns): (usize, usize),
    block_columns: usize,
    extras: impl ExactSizeIterator<Item = X> + Send,
    work: f64,
    fill: impl Fn(usize, ViewMut<'_, T>, X) -> Result<()> + Sync,
) -> Result<Matrix<T>> {
    assert_eq!(extras.len(), columns.div_ceil(block_columns));
    let mut entries = reserved::<T>(rows, columns)?;
    let blocks =
        entries.spare_capacity_mut()[..rows * columns].chunks_mut(rows.max(1) * block_columns);
    for_each(blocks.zip(extras).enumerate(), work, |(index, (block, extra))| {
        block.fill(MaybeUninit::new(T::ZERO));
        // SAFETY: every entry of the block has just been written.
        let block = unsafe { &mut *(ptr::from_mut(block) as *mut [T]) };
        let width = block.len() / rows;
        fill(index * block_columns, ViewMut::from_slice(block, rows, width), extra)
    })?;
    // SAFETY: there was an extra for every block, and no task failed, so all the blocks were written.
    unsafe { entries.set_len(rows * columns) };
    Ok(Matrix::from_vec(rows, columns, entries))
}

/// [`by_column_blocks`] with no extras.
pub fn by_columns<T: Scalar>(
    shape: (usize, usize),
    block_columns: usize,
    work: f64,
    fill: impl Fn(usize, ViewMut<'_, T>) -> Result<()> + Sync,
) -> Result<Matrix<T>> {
    let blocks = 0..shape.1.div_ceil(block_columns);
    by_column_blocks(shape, block_columns, blocks, work, |first, block, _| fill(first, block))
}

/// Returns a matrix of zeros that threads are about to add to. A large one is cleared by all the
/// threads, and not left to the system to zero on demand. A page of that kind which is read before
/// it is written faults twice, and the second fault interrupts every thread.
#[inline]
pub fn zeros<T: Scalar>(rows: usize, columns: usize) -> Result<Matrix<T>> {
    /// The entries that one task clears.
    const CLEARED_ENTRIES: usize = 1 << 16;
    let entries = rows.saturating_mul(columns);
    if entries <= CLEARED_ENTRIES {
        return crate::matrix::zeros(rows, columns);
    }
    by_columns(
        (rows, columns),
        CLEARED_ENTRIES.div_ceil(rows),
        16.0 * entries as f64,
        |_, _| Ok(()),
    )
}

/// Applies `each` to every group, where a group has about `entries` entries. A few groups run one
/// after another, so that each can use all the threads; many groups are shared among the threads.
pub fn map_groups<G: Send, R: Send>(
    groups: Vec<G>,
    entries: usize,
    each: impl Fn(G) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    /// The fixed cost of a group, some ten microseconds, in floating-point operations.
    const GROUP_OVERHEAD: f64 = 2e5;
    if groups.len() < 4 * num_threads() {
        return groups.into_iter().map(each).collect();
    }
    let work = groups.len() as f64 * (GROUP_OVERHEAD + entries as f64);
    let mut results: Vec<Option<R>> = collected(groups.iter().map(|_| None))?;
    for_each(groups.into_iter().zip(&mut results), work, |(group, result)| {
        require_headroom()?;
        each(group).map(|value| *result = Some(value))
    })?;
    collected(results.into_iter().map(|result| result.expect("every group has run")))
}

/// A function that takes the next task and runs it, or returns `None` when there are no more. An
/// error comes with the index of the task that failed.
type RunNextTask<'a> = dyn Fn() -> Option<std::result::Result<(), (usize, Error)>> + Sync + 'a;

/// Calls `run_next` on the calling thread and on helper threads, until all `tasks` are done or one
/// has failed. An external error, such as an interrupt, also stops the tasks that are running.
fn share(tasks: usize, run_next: &RunNextTask<'_>) -> Result<()> {
    let failure = Mutex::new(None::<(usize, Error)>);
    let first_failure = || failure.lock().expect("nothing panics under this lock");
    let stopped = Arc::new(AtomicBool::new(false));
    let record = |(index, error): (usize, Error)| {
        let mut first = first_failure();
        // Once stopped, the other threads fail only because they were told to.
        if !stopped.load(Ordering::Relaxed) {
            let external = matches!(error, Error::External(_));
            stopped.store(external, Ordering::Relaxed);
            if external || first.as_ref().is_none_or(|&(earliest, _)| index < earliest) {
                *first = Some((index, error));
            }
        }
    };
    let poll = || interrupt::poll().unwrap_or_else(|error| record((0, error)));
    let drain = || {
        while first_failure().is_none()
            && let Some(outcome) = run_next()
        {
            outcome.unwrap_or_else(record);
            poll();
        }
    };

    let limit = if SERIAL.get() { 1 } else { num_threads() };
    let helpers = limit.min(tasks).saturating_sub(1);
    let pool = if helpers > 0 { pool(limit - 1) } else { None };
    match pool {
        None => drain(),
        Some(pool) => pool.threads.in_place_scope(|scope| {
            // Nothing is sent: the channel closes when the last helper ends, even by a panic.
            let (working, finished) = mpsc::channel::<()>();
            for working in std::iter::repeat_n(working, helpers) {
                scope.spawn(|_| {
                    interrupt::follow(stopped.clone(), || serially(drain));
                    drop(working);
                    pool.linger(helpers);
                });
            }
            serially(drain);
            let start = Instant::now();
            while finished.try_recv() == Err(TryRecvError::Empty) && start.elapsed() < SPIN_TIME {
                std::thread::yield_now();
            }
            while finished.recv_timeout(interrupt::POLL_INTERVAL) == Err(RecvTimeoutError::Timeout)
            {
                poll();
            }
        }),
    }
    first_failure().take().map_or(Ok(()), |(_, error)| Err(error))
}

/// Combines `leaf(0) .. leaf(count - 1)` as a balanced binary tree, each merge taking its left
/// operand first. The thread that finishes the second of two siblings merges them, so few partial
/// results are in memory at once.
#[inline]
pub fn reduce<R: Send>(
    count: usize,
    work: f64,
    leaf: impl Fn(usize) -> Result<R> + Sync,
    merge: impl Fn(R, R) -> Result<R> + Sync,
) -> Result<R> {
    assert!(count > 0);
    if count == 1 {
        return leaf(0);
    }
    // Nodes that await their sibling, keyed by the width of their level and their index in it.
    let waiting = Mutex::new(BTreeMap::new());
    for_each(0..count, work, |mut index| {
        let mut node = leaf(index)?;
        let mut width = count;
        loop {
            let sibling = index ^ 1;
            if sibling < width || width == 1 {
                let mut waiting = waiting.lock().expect("nothing panics under this lock");
                let Some(other) = waiting.remove(&(width, sibling)) else {
                    waiting.insert((width, index), node);
                    return Ok(());
                };
                drop(waiting);
                node = if index < sibling { merge(node, other)? } else { merge(other, node)? };
            }
            (index, width) = (index / 2, width.div_ceil(2));
        }
    })?;
    let mut waiting = waiting.into_inner().expect("nothing panics under this lock");
    Ok(waiting.remove(&(1, 0)).expect("only the root has no sibling"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tree_has_one_shape_with_and_without_threads() {
        let tree = |work| reduce(5, work, |i| Ok(i.to_string()), |a, b| Ok(format!("({a}{b})")));
        assert_eq!(tree(0.0).unwrap(), "(((01)(23))4)");
        assert_eq!(tree(1e12).unwrap(), "(((01)(23))4)");
    }

    #[test]
    fn the_earliest_failure_is_reported() {
        let task = |i: usize| if i < 40 { Ok(()) } else { Err(Error::Invalid(i.to_string())) };
        assert_eq!(for_each(0..100, 1e12, task).unwrap_err().to_string(), "40");
    }
}
