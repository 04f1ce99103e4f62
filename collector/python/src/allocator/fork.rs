//! Keeps a forked child, such as a `DataLoader`'s worker, apart from its parent's memory.

use std::cell::RefCell;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{MutexGuard, Once};

use vramscope::allocator::ForkGuard;
use vramscope::recorder::lock;

use super::{GPUS, HOST, LISTENER};
use crate::session::Session;

type Held = (Option<ForkGuard<'static>>, MutexGuard<'static, Option<&'static Session>>);

static LOST_GPUS: AtomicBool = AtomicBool::new(false);

thread_local! {
    static HELD: RefCell<Option<Held>> = const { RefCell::new(None) };
}

/// True in the child of a process that had used a GPU. CUDA does not work there, and an allocator's
/// lock may be held by a thread that is gone.
#[inline]
pub fn has_lost_gpus() -> bool {
    LOST_GPUS.load(Ordering::Relaxed)
}

pub fn prepare() {
    static REGISTERED: Once = Once::new();
    #[cfg(unix)]
    // SAFETY: the handlers stay loaded, and take only locks that they give back on both sides.
    REGISTERED.call_once(|| unsafe {
        libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child));
    });
}

extern "C" fn before() {
    let listener = lock(&LISTENER);
    HELD.set(Some((HOST.get().map(|host| host.allocator.fork_guard()), listener)));
}

extern "C" fn in_parent() {
    HELD.take();
}

extern "C" fn in_child() {
    HELD.take();
    // The parent's recorder has lost its threads.
    *lock(&LISTENER) = None;
    HOST.get().inspect(|host| host.allocator.report_to(None));
    let had_gpus = GPUS.get().is_some_and(|gpus| gpus.each().next().is_some());
    LOST_GPUS.store(had_gpus, Ordering::Relaxed);
}
