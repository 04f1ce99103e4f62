//! A block that is freed when it is dropped.

use std::mem::replace;

use super::heap::Block;
use super::{Allocator, Error, Stream};

pub struct Buffer {
    allocator: Allocator,
    address: u64,
    size: u64,
}

impl Allocator {
    /// Like [`Self::allocate`]. Its bytes are whatever was there before.
    pub fn buffer(&self, size: u64, stream: Stream) -> Result<Buffer, Error> {
        let address = self.allocate(size, stream)?;
        let claim = |block: &mut Block| {
            !block.is_pending && block.requested == size && !replace(&mut block.is_owned, true)
        };
        // Another thread may have freed the address since, by mistake.
        if size > 0 && !self.heap().blocks.get_mut(&address).is_some_and(claim) {
            return Err(Error::Unavailable("a block was freed twice".to_owned()));
        }
        Ok(Buffer { address, allocator: self.clone(), size })
    }
}

impl Buffer {
    pub fn address(&self) -> u64 {
        self.address
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    /// See [`Allocator::record_stream`].
    pub fn record_stream(&self, stream: Stream) {
        self.allocator.record_stream(self.address, stream);
    }

    /// `None` unless it is host memory.
    pub fn bytes(&self) -> Option<&[u8]> {
        // SAFETY: the block is mapped, and is this buffer's alone.
        self.on_host().map(|bytes| unsafe { &*bytes })
    }

    pub fn bytes_mut(&mut self) -> Option<&mut [u8]> {
        // SAFETY: as above.
        self.on_host().map(|bytes| unsafe { &mut *bytes })
    }

    fn on_host(&self) -> Option<*mut [u8]> {
        let start = if self.size == 0 { std::ptr::dangling_mut() } else { self.address as *mut u8 };
        let bytes = std::ptr::slice_from_raw_parts_mut(start, self.size as usize);
        self.allocator.0.is_host_memory.then_some(bytes)
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        self.allocator.heap().free(self.address, true);
    }
}
