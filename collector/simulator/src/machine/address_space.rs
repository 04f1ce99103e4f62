//! Addresses for device memory, which is host memory that costs no RAM until it is written.
//!
//! Ranges are cut from a few large reservations rather than mapped one by one. Torch's allocator
//! breaks ties by address, so their order must not depend on what else the process has mapped.

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::ops::Range;

use crate::error::{Error, Result};

/// A multiple of every host's page size.
pub const PAGE: usize = 64 << 10;

const RESERVATION: usize = 4 << 40;

/// The host's refusal must not pass for the device's.
const HOST_REFUSED: Error = Error::Unsupported(
    "the host refused the address space for it; lift `ulimit -v` and `ulimit -d`, and set \
     vm.overcommit_memory to 0 or 1",
);

#[derive(Default)]
pub struct AddressSpace {
    reservations: Vec<Range<usize>>,
    /// From the start of each unused range to its end.
    unused: BTreeMap<usize, usize>,
}

impl AddressSpace {
    /// The highest range that fits. It cannot be touched until it is opened.
    pub fn take(&mut self, size: usize, alignment: usize) -> Result<usize> {
        let size = size.checked_next_multiple_of(PAGE).ok_or(Error::OutOfMemory)?;
        loop {
            let fit = self.unused.iter().rev().find_map(|(&start, &end)| {
                let address = end.checked_sub(size)? / alignment * alignment;
                (address >= start).then_some((start, address, end))
            });
            if let Some((start, address, end)) = fit {
                self.unused.remove(&start);
                let rest = [(start, address), (address + size, end)];
                self.unused.extend(rest.into_iter().filter(|(start, end)| start < end));
                return Ok(address);
            }
            self.grow(size.saturating_add(alignment))?;
        }
    }

    pub fn give_back(&mut self, address: usize, size: usize) {
        self.close(address, size);
        self.add_unused(address, address + size.next_multiple_of(PAGE));
    }

    /// Makes a range that was taken readable and writable. It reads as zeros.
    pub fn open(&self, address: usize, size: usize) -> Result {
        let (start, size) = (address as *mut c_void, size.next_multiple_of(PAGE));
        // SAFETY: the range is part of a reservation, where no Rust value lives.
        let status = unsafe { libc::mprotect(start, size, libc::PROT_READ | libc::PROT_WRITE) };
        if status == 0 { Ok(()) } else { Err(HOST_REFUSED) }
    }

    /// Drops what a range holds, and the RAM under it.
    pub fn close(&self, address: usize, size: usize) {
        let (start, size) = (address as *mut c_void, size.next_multiple_of(PAGE));
        // SAFETY: as in `open`.
        unsafe {
            libc::madvise(start, size, libc::MADV_DONTNEED);
            libc::mprotect(start, size, libc::PROT_NONE);
        }
    }

    /// Closes a range that shows a file, which keeps what it holds.
    pub fn detach(&self, address: usize, size: usize) {
        // SAFETY: as in `open`.
        unsafe { map_nothing(address, size, libc::MAP_FIXED) };
    }

    pub fn contains(&self, address: usize) -> bool {
        self.reservations.iter().any(|range| range.contains(&address))
    }

    fn grow(&mut self, needed: usize) -> Result {
        let reserved = reserve(needed.max(RESERVATION)).or_else(|| reserve(needed));
        let range = reserved.ok_or(HOST_REFUSED)?;
        self.add_unused(range.start, range.end);
        self.reservations.push(range);
        Ok(())
    }

    fn add_unused(&mut self, start: usize, end: usize) {
        let before = self.unused.range(..start).next_back().filter(|(_, until)| **until == start);
        let start = before.map_or(start, |(from, _)| *from);
        let end = self.unused.remove(&end).unwrap_or(end);
        self.unused.insert(start, end);
    }
}

fn reserve(size: usize) -> Option<Range<usize>> {
    // SAFETY: the system picks addresses that are not in use.
    unsafe { map_nothing(0, size, 0) }
}

unsafe fn map_nothing(address: usize, size: usize, flags: i32) -> Option<Range<usize>> {
    let flags = flags | libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
    // SAFETY: the caller vouches for what the mapping replaces, and the advice is about it alone.
    unsafe {
        let start = libc::mmap(address as *mut c_void, size, libc::PROT_NONE, flags, -1, 0);
        if start == libc::MAP_FAILED {
            return None;
        }
        // Or one written byte would cost 2 MiB, and a crash would write terabytes.
        libc::madvise(start, size, libc::MADV_NOHUGEPAGE);
        libc::madvise(start, size, libc::MADV_DONTDUMP);
        Some(start as usize..start as usize + size)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_are_aligned_and_neighbours_merge_when_given_back() {
        let mut space = AddressSpace::default();
        let sizes = [1, 3 << 20, PAGE, 80 << 30];
        let taken = sizes.map(|size| space.take(size, 2 << 20).unwrap());
        for next in 1..sizes.len() {
            assert_eq!(taken[next] % (2 << 20), 0);
            assert!(taken[next] + sizes[next] <= taken[next - 1]);
        }
        for index in [1, 3, 0, 2] {
            space.give_back(taken[index], sizes[index]);
        }
        assert_eq!(space.unused.len(), 1);
        assert_eq!(space.take(1, 2 << 20), Ok(taken[0]));
    }

    #[test]
    fn the_hosts_refusal_is_not_an_out_of_memory() {
        assert_eq!(AddressSpace::default().take(1 << 62, PAGE), Err(HOST_REFUSED));
    }
}
