//! Overlaps the reading of the next tile with the arithmetic on this one.
//!
//! A core reads memory about as fast as it reduces twenty columns, but the hardware prefetcher
//! idles while the kernels work in cache. So whoever reads a block [`announce`]s the next, and the
//! kernels' inner loops touch it as if it were one more column. The queue belongs to the thread,
//! which spares every layer in between from passing it on. It changes no result.

use std::cell::RefCell;

/// Enough for the columns of a data frame that gain: with more, arithmetic dwarfs reading.
const CAPACITY: usize = 64;

/// `count` runs of `length` bytes, `stride` bytes apart.
#[derive(Clone, Copy)]
struct Runs {
    start: usize,
    length: usize,
    stride: isize,
    count: usize,
    /// Bytes of the first run that have been handed out.
    done: usize,
}

/// Newest first, so that what was announced but never fetched is soon overwritten.
pub struct Queue {
    ring: [Runs; CAPACITY],
    top: usize,
}

thread_local! {
    static QUEUE: RefCell<Queue> = const {
        RefCell::new(Queue { ring: [Runs { start: 0, length: 0, stride: 0, count: 0, done: 0 }; CAPACITY], top: 0 })
    };
}

/// Says that this thread will soon read the block of `shape` at `start`, with `strides` in bytes.
pub fn announce(start: *const u8, shape: (usize, usize), strides: (isize, isize)) {
    let mut axes = [(shape.0, strides.0), (shape.1, strides.1)];
    axes.sort_by_key(
        |&(length, stride)| if length > 1 { stride.unsigned_abs() } else { usize::MAX },
    );
    let [(inner, step), (mut count, stride)] = axes;
    // Where entries are further apart than this, most of what was fetched would not be read.
    if !(1..=16).contains(&step) {
        return;
    }
    let mut length = inner * step as usize;
    if (0..=2 * length as isize).contains(&stride) {
        (length, count) = (length + (count.max(1) - 1) * stride as usize, 1);
    }
    QUEUE.with_borrow_mut(|queue| {
        queue.top = (queue.top + 1) % CAPACITY;
        queue.ring[queue.top] = Runs { start: start.addr(), length, stride, count, done: 0 };
    });
}

/// Lends this thread's queue to a kernel.
#[inline(always)]
pub(super) fn with_queue<R>(kernel: impl FnOnce(&mut Queue) -> R) -> R {
    QUEUE.with_borrow_mut(kernel)
}

impl Queue {
    /// The next stretch of `lanes` lanes to fetch; or `idle`, which should be in cache already.
    #[inline(always)]
    pub(super) fn next(&mut self, lanes: usize, idle: *const f64) -> Ahead {
        let runs = &mut self.ring[self.top % CAPACITY];
        if runs.count == 0 {
            return Ahead(idle);
        }
        let address = runs.start.wrapping_add(runs.done);
        runs.done += lanes * size_of::<f64>();
        if runs.done >= runs.length {
            (runs.start, runs.done) = (runs.start.wrapping_add_signed(runs.stride), 0);
            runs.count -= 1;
            if runs.count == 0 {
                self.top = (self.top + CAPACITY - 1) % CAPACITY;
            }
        }
        Ahead(std::ptr::without_provenance(address))
    }
}

/// Memory to fetch alongside a column. It is never read, so it may lie anywhere.
#[derive(Clone, Copy)]
pub struct Ahead(pub *const f64);

impl Ahead {
    /// Starts bringing the line of this lane into the L2 cache.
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
