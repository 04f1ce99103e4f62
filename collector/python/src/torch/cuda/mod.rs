//! CUDA memory, with PyTorch's own allocator left in place.
//!
//! Three routes lead to the books in [`gpu`]: [`tracker`] for the caching allocator, [`runtime`] for
//! the back ends that bypass it, and PyTorch's public history, which Python replays through
//! [`Gpus`].

mod cap;
mod gpu;
mod handle;
mod pools;
mod runtime;
mod tracker;

use std::sync::{Mutex, MutexGuard};

pub use gpu::{count_oom, take_oom_count};
pub use handle::Gpus;
pub use runtime::hook_cuda_runtime;
pub use tracker::{Allocator as CudaAllocator, hook_cuda_allocator};
use vramscope::recorder::lock;

use self::gpu::Gpu;
use crate::session::Session;

/// By CUDA's index.
pub struct GpuBooks(Box<[Mutex<Gpu>]>);

impl Session {
    /// For a GPU whose events come from the tracking allocator, and so pass these books by.
    pub fn watch_sensors(&self, index: usize) {
        if let Some(mut gpu) = self.gpu(index) {
            gpu.watch_sensors(self);
        }
    }

    #[inline]
    fn gpu(&self, index: impl TryInto<usize>) -> Option<MutexGuard<'_, Gpu>> {
        self.gpus.get()?.0.get(index.try_into().ok()?).map(lock)
    }

    fn each_gpu(&self) -> impl Iterator<Item = MutexGuard<'_, Gpu>> {
        self.gpus.get().into_iter().flat_map(|books| books.0.iter().map(lock))
    }
}
