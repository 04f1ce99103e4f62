//! What a tracker needs of the process around it: its forks, its exit and its standard error.

use std::io::Write;
use std::sync::atomic::{AtomicU32, Ordering};

use vramscope_shared::report::printable;

use crate::recorder::standard_error;

static FORKS: AtomicU32 = AtomicU32::new(0);

/// Tells the process that made it from a forked child, which has a tracker's locks in whatever
/// state they were, and none of its threads.
#[derive(Clone, Copy, Debug)]
pub struct Process(u32);

impl Process {
    pub fn current() -> Self {
        #[cfg(unix)]
        {
            extern "C" fn count() {
                FORKS.fetch_add(1, Ordering::Relaxed);
            }
            static REGISTERED: std::sync::Once = std::sync::Once::new();
            // SAFETY: the handler only adds to an atomic.
            REGISTERED.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(count)) });
        }
        Self(FORKS.load(Ordering::Relaxed))
    }

    #[inline]
    pub fn is_current(self) -> bool {
        self.0 == FORKS.load(Ordering::Relaxed)
    }
}

pub fn at_exit(handler: extern "C" fn()) {
    // SAFETY: the handler is a safe function that takes no arguments.
    unsafe { libc::atexit(handler) };
}

/// Prints lines to standard error as the live log does: escaped, and in one write.
#[doc(hidden)]
pub fn say(lines: &[String]) {
    let text: String =
        lines.iter().map(|line| format!("vramscope: {}\n", printable(line))).collect();
    // With the stream closed there is nobody left to tell.
    let _ = standard_error().and_then(|mut output| output.write_all(text.as_bytes()));
}
