//! Each thread's current device.

use std::cell::RefCell;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

const UNNAMED: &str = "gpu:0";

/// That of the threads that have named none.
static FIRST: OnceLock<String> = OnceLock::new();
static SEVERAL: AtomicBool = AtomicBool::new(false);

thread_local! {
    static CURRENT: RefCell<Option<String>> = const { RefCell::new(None) };
}

pub fn set(id: &str) {
    if FIRST.get_or_init(|| id.to_owned()) != id {
        SEVERAL.store(true, Ordering::Relaxed);
    }
    let _ = CURRENT.try_with(|current| id.clone_into(current.borrow_mut().get_or_insert_default()));
}

#[inline(always)]
pub fn with_current(work: impl Fn(&str)) {
    // A shared library pays a call for each look at a thread's own data.
    let own = || CURRENT.try_with(|current| current.borrow().as_deref().map(&work)).ok()?;
    if !are_several() || own().is_none() {
        work(FIRST.get_or_init(|| UNNAMED.to_owned()));
    }
}

#[inline]
pub fn are_several() -> bool {
    SEVERAL.load(Ordering::Relaxed)
}
