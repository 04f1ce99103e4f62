//! The parts of CPython that lie outside its stable ABI. Each is found by looking at known objects,
//! and is checked against the public API before it is used.

mod attributes;
mod calibrate;
mod calls;
mod frames;
mod types;

pub use attributes::{attribute, attributes};
pub use calibrate::learn_frame_layout;
pub use calls::{Vectorcall, intercept_calls};
pub use frames::{FrameLayout, RawFrame, SourceLine, public_stack, thread_runs_python};

const WORD: usize = size_of::<usize>();

/// Reads a pointer-sized field.
///
/// # Safety
/// `base + offset` must be readable and aligned.
#[inline]
unsafe fn word(base: usize, offset: usize) -> usize {
    // SAFETY: passed on to the caller.
    unsafe { *((base + offset) as *const usize) }
}
