//! Overlaps the reading of the next tile with the arithmetic on this one.
//!
//! A core reads memory about as fast as it reduces twenty columns, but the hardware prefetcher
//! idles while the kernels work in cache. So whoever reads a block [`announce`]s the next, and the
//! kernels' inner loops touch it as if it were one more column. The queue belongs to the thread,
//! which spares every layer in between from passing it on. It changes no result.

use std::cell::RefCell;

/// The number of announced blocks that are remembered. A data frame announces one for each column,
/// and with more columns than this the arithmetic dwarfs the reading.
const PREFETCH_CAPACITY: usize = 64;

/// An announced block of memory: `count` runs of `length` bytes, `stride` bytes apart.
#[derive(Clone, Copy)]
struct ByteRuns {
    start: usize,
    length: usize,
    stride: isize,
    count: usize,
    /// The number of bytes of the first run that have been handed out for prefetching.
    fetched: usize,
}

/// A ring buffer of announced blocks. The newest is served first, and a block that was announced
/// but never fetched is soon overwritten.
pub struct PrefetchQueue {
    ring: [ByteRuns; PREFETCH_CAPACITY],
    top: usize,
}

thread_local! {
    static QUEUE: RefCell<PrefetchQueue> = const {
        let empty = ByteRuns { start: 0, length: 0, stride: 0, count: 0, fetched: 0 };
        RefCell::new(PrefetchQueue { ring: [empty; PREFETCH_CAPACITY], top: 0 })
    };
}

/// Says that this thread will soon read the block of `shape` at `start`, with `strides` in bytes.
pub fn announce(start: *const u8, shape: (usize, usize), strides: (isize, isize)) {
    let (rows, columns) = shape;
    let (row_stride, column_stride) = strides;
    let mut axes = [(rows, row_stride), (columns, column_stride)];
    axes.sort_by_key(
        |&(length, stride)| if length > 1 { stride.unsigned_abs() } else { usize::MAX },
    );
    let [(inner, step), (mut count, stride)] = axes;
    // Where entries are further apart than this, most of what was fetched would not be read.
    if !(1..=16).contains(&step) {
        return;
    }
    let mut length = inner * step as usize;
    // Runs with short gaps between them are fetched as one.
    if (0..=2 * length as isize).contains(&stride) {
        length += (count.max(1) - 1) * stride as usize;
        count = 1;
    }
    QUEUE.with_borrow_mut(|queue| {
        queue.top = (queue.top + 1) % PREFETCH_CAPACITY;
        queue.ring[queue.top] = ByteRuns { start: start.addr(), length, stride, count, fetched: 0 };
    });
}

/// Starts fetching the next `lanes` lanes that were announced. It is for loops that are not kernels.
#[inline]
pub fn fetch_announced(lanes: usize) {
    /// The lanes in a cache line.
    const LINE_LANES: usize = 8;
    let ahead = with_queue(|queue| queue.next(lanes, std::ptr::null()));
    if !ahead.0.is_null() {
        (0..lanes).step_by(LINE_LANES).for_each(|lane| ahead.fetch(lane));
    }
}

/// Lends this thread's queue to a kernel.
#[inline(always)]
pub(super) fn with_queue<R>(kernel: impl FnOnce(&mut PrefetchQueue) -> R) -> R {
    QUEUE.with_borrow_mut(kernel)
}

impl PrefetchQueue {
    /// Hands out the next stretch of `lanes` lanes to prefetch. If the queue is empty it returns
    /// `fallback`, which should be in cache already.
    #[inline(always)]
    pub(super) fn next(&mut self, lanes: usize, fallback: *const f64) -> Ahead {
        let runs = &mut self.ring[self.top % PREFETCH_CAPACITY];
        if runs.count == 0 {
            return Ahead(fallback);
        }
        let address = runs.start.wrapping_add(runs.fetched);
        runs.fetched += lanes * size_of::<f64>();
        if runs.fetched >= runs.length {
            runs.start = runs.start.wrapping_add_signed(runs.stride);
            runs.fetched = 0;
            runs.count -= 1;
            if runs.count == 0 {
                self.top = (self.top + PREFETCH_CAPACITY - 1) % PREFETCH_CAPACITY;
            }
        }
        Ahead(std::ptr::without_provenance(address))
    }
}

/// The address of memory to prefetch while a kernel walks down a column. It is never dereferenced,
/// so it may point anywhere.
#[derive(Clone, Copy)]
pub struct Ahead(pub *const f64);

impl Ahead {
    /// Starts bringing the cache line that holds `lane` into the L2 cache.
    #[inline(always)]
    pub fn fetch(self, lane: usize) {
        let _address = self.0.wrapping_add(lane);
        #[cfg(target_arch = "x86_64")]
        // SAFETY: SSE is part of x86-64, and a prefetch of any address is harmless.
        unsafe {
            std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(_address.cast());
        }
    }
}
