//! Freed blocks that wait for streams to pass their frees.

use std::collections::{BTreeMap, VecDeque};

use super::{Backend, Fence, Stream};

/// Where setting or asking a fence fails, its block stays until the whole device is waited for.
#[derive(Default)]
pub struct Pending {
    /// By address, the streams that each block still waits for.
    waits: BTreeMap<u64, usize>,
    /// No fence may be set during a capture.
    unfenced: Vec<(Stream, u64)>,
    /// A stream passes its fences in order, so only the oldest of each need be asked.
    queues: BTreeMap<Stream, VecDeque<(Fence, u64)>>,
}

impl Pending {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.waits.is_empty()
    }

    /// With no streams, it waits for the whole device.
    pub fn add(&mut self, address: u64, streams: &[Stream]) {
        self.waits.insert(address, streams.len());
        self.unfenced.extend(streams.iter().map(|&stream| (stream, address)));
    }

    /// Sets the fences that are due, and returns the blocks that every stream has passed.
    pub fn poll(&mut self, backend: &mut dyn Backend) -> Vec<u64> {
        self.set_fences(backend);
        let mut passed = Vec::new();
        self.queues.retain(|_, queue| {
            while let Some(&(fence, address)) = queue.front() {
                let answer = backend.has_passed(fence);
                if answer == Ok(false) {
                    return true;
                }
                queue.pop_front();
                backend.drop_fence(fence);
                if let (Ok(_), Some(waits)) = (answer, self.waits.get_mut(&address)) {
                    *waits -= 1;
                    if *waits == 0 {
                        self.waits.remove(&address);
                        passed.push(address);
                    }
                }
            }
            false
        });
        passed
    }

    pub fn set_fences(&mut self, backend: &mut dyn Backend) {
        for (stream, address) in self.unfenced.drain(..) {
            if let Ok(fence) = backend.fence(stream) {
                self.queues.entry(stream).or_default().push_back((fence, address));
            }
        }
    }

    /// For when the device has been waited for.
    pub fn take_all(&mut self, backend: &mut dyn Backend) -> Vec<u64> {
        let Self { waits, queues, .. } = std::mem::take(self);
        queues.into_values().flatten().for_each(|(fence, _)| backend.drop_fence(fence));
        waits.into_keys().collect()
    }
}
