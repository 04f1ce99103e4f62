//! PyTorch's test of whether a stream belongs to a graph's capture.

use vramscope::allocator::Stream;

/// libstdc++'s `std::function<bool(cudaStream_t)>`. It has no pointer into itself, so it can move.
#[repr(C)]
pub struct StreamFilter {
    captured: [usize; 2],
    manage: Option<unsafe extern "C" fn(*mut Self, *const Self, i32) -> bool>,
    invoke: Option<unsafe extern "C-unwind" fn(*const Self, &u64) -> bool>,
}

impl StreamFilter {
    /// Moves it out, as C++ would, and leaves an empty one for the caller to destroy.
    pub fn take(&mut self) -> Self {
        std::mem::replace(self, Self { captured: [0; 2], manage: None, invoke: None })
    }

    pub fn accepts(&self, stream: Stream) -> bool {
        // SAFETY: the function object is alive, and takes its argument by reference.
        self.invoke.is_some_and(|invoke| unsafe { invoke(self, &stream.0) })
    }
}

impl Drop for StreamFilter {
    fn drop(&mut self) {
        const DESTROY: i32 = 3;
        let this = &raw mut *self;
        // SAFETY: what the destructor of a `std::function` does.
        self.manage.inspect(|manage| _ = unsafe { manage(this, this, DESTROY) });
    }
}
