//! A lock for a few instructions. Unlike a `Mutex`, it is let go of by a plain store, so the thread
//! does not wait there for what it has written to reach memory.

use std::cell::UnsafeCell;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

/// On cache lines of its own, so that taking it does not slow down those who read its neighbours.
#[repr(align(128))]
pub struct SpinLock<T> {
    taken: AtomicBool,
    value: UnsafeCell<T>,
}

// SAFETY: `with` lets one thread at a time at the value.
unsafe impl<T: Send> Sync for SpinLock<T> {}

struct Release<'a>(&'a AtomicBool);

impl Drop for Release<'_> {
    #[inline]
    fn drop(&mut self) {
        self.0.store(false, Ordering::Release);
    }
}

impl<T> SpinLock<T> {
    pub fn new(value: T) -> Self {
        Self { taken: AtomicBool::new(false), value: UnsafeCell::new(value) }
    }

    #[inline(always)]
    pub fn with<R>(&self, work: impl FnOnce(&mut T) -> R) -> R {
        if self.taken.swap(true, Ordering::Acquire) {
            self.wait_and_take();
        }
        let _release = Release(&self.taken);
        // SAFETY: this thread has set the flag, and clears it only after the call.
        work(unsafe { &mut *self.value.get() })
    }

    /// Stays away for a while, since each look takes the cache line from the holder.
    #[cold]
    fn wait_and_take(&self) {
        for attempt in 0_u64.. {
            match attempt {
                0..4 => (0..16 << attempt).for_each(|_| std::hint::spin_loop()),
                4..8 => std::thread::yield_now(),
                // Yielding would never let in a holder of lower priority.
                _ => std::thread::sleep(Duration::from_micros(50)),
            }
            if !self.taken.load(Ordering::Relaxed) && !self.taken.swap(true, Ordering::Acquire) {
                return;
            }
        }
    }
}
