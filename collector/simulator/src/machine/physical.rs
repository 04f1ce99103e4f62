//! What chunks hold in strict mode: parts of one sparse file, so that a chunk shows the same bytes
//! wherever it is mapped.

use std::ffi::c_void;
use std::fs::File;
use std::os::fd::{AsRawFd, FromRawFd};

use crate::error::{Error, Result};

const HOST_REFUSED: Error = Error::Unsupported(
    "the host refused the memory file of strict mode; lift `ulimit -f` and `ulimit -n`, and raise \
     vm.max_map_count",
);

#[derive(Default)]
pub struct Physical {
    file: Option<File>,
    /// No part is used twice, so a new chunk reads as zeros.
    length: usize,
}

impl Physical {
    /// Returns the offset of a new part.
    pub fn add(&mut self, size: usize) -> Result<usize> {
        if self.file.is_none() {
            // SAFETY: the name is a C string, and the new descriptor has no other owner.
            self.file = unsafe {
                let descriptor = libc::memfd_create(c"simulated-gpu".as_ptr(), libc::MFD_CLOEXEC);
                (descriptor >= 0).then(|| File::from_raw_fd(descriptor))
            };
        }
        let file = self.file.as_ref().ok_or(HOST_REFUSED)?;
        file.set_len((self.length + size) as u64).map_err(|_| HOST_REFUSED)?;
        self.length += size;
        Ok(self.length - size)
    }

    /// Puts a part at a reserved address, where it cannot be touched until that is opened.
    pub fn show(&self, offset: usize, address: usize, size: usize) -> Result {
        let file = self.file.as_ref().ok_or(HOST_REFUSED)?.as_raw_fd();
        let (start, flags) = (address as *mut c_void, libc::MAP_SHARED | libc::MAP_FIXED);
        // SAFETY: the range is part of a reservation, where no Rust value lives.
        unsafe {
            if libc::mmap(start, size, libc::PROT_NONE, flags, file, offset as _) != start {
                return Err(HOST_REFUSED);
            }
            libc::madvise(start, size, libc::MADV_DONTDUMP);
        }
        Ok(())
    }

    /// Gives back the RAM under a part.
    pub fn discard(&self, offset: usize, size: usize) {
        if let Some(file) = &self.file {
            let mode = libc::FALLOC_FL_PUNCH_HOLE | libc::FALLOC_FL_KEEP_SIZE;
            // SAFETY: this takes no pointer, and the part is mapped nowhere.
            unsafe { libc::fallocate(file.as_raw_fd(), mode, offset as _, size as _) };
        }
    }
}
