//! The allocators that C holds pointers to. They are listed so that a `fork` can find them.

use std::cell::Cell;
use std::mem::ManuallyDrop;
use std::ptr::NonNull;
use std::sync::{Mutex, MutexGuard, Once};

use vramscope::allocator::{Allocator, ForkGuard};
use vramscope::recorder::lock;

use crate::boundary::guarded;

/// From `Box::leak`. They are freed only once they have left the list.
struct Handle(NonNull<Allocator>);

// SAFETY: an allocator is `Send` and `Sync`.
unsafe impl Send for Handle {}

static HANDLES: Mutex<Vec<Handle>> = Mutex::new(Vec::new());

/// Fields are dropped in order, so the list stays locked for as long as its allocators are borrowed.
struct Forking {
    _allocators: Vec<ForkGuard<'static>>,
    _list: MutexGuard<'static, Vec<Handle>>,
}

thread_local! {
    /// With no destructor, so that it is still there for a fork in an exit handler.
    static FORKING: Cell<Option<ManuallyDrop<Forking>>> = const { Cell::new(None) };
}

pub fn create(allocator: Allocator) -> NonNull<Allocator> {
    static REGISTERED: Once = Once::new();
    // SAFETY: the handlers are safe functions, and the library is never unloaded.
    REGISTERED.call_once(|| unsafe {
        libc::pthread_atfork(Some(before_fork), Some(after_fork), Some(after_fork));
    });
    let pointer = NonNull::from(Box::leak(Box::new(allocator)));
    lock(&HANDLES).push(Handle(pointer));
    pointer
}

/// A pointer that is not on the list is ignored.
///
/// # Safety
/// No other thread is using the allocator.
pub unsafe fn destroy(pointer: *mut Allocator) {
    let found = lock(&HANDLES).extract_if(.., |handle| handle.0.as_ptr() == pointer).next();
    // SAFETY: it came from a box, and is no longer on the list.
    drop(found.map(|handle| unsafe { Box::from_raw(handle.0.as_ptr()) }));
}

extern "C" fn before_fork() {
    guarded(|| {
        let list = lock(&HANDLES);
        // SAFETY: none can be freed while the list is locked.
        let guards = list.iter().map(|handle| unsafe { handle.0.as_ref() }.fork_guard()).collect();
        FORKING.set(Some(ManuallyDrop::new(Forking { _allocators: guards, _list: list })));
        Ok(())
    })
}

extern "C" fn after_fork() {
    drop(FORKING.take().map(ManuallyDrop::into_inner));
}
