//! What a stream is given to do, and the doing of it.
//!
//! A copy writes only the pages that it changes. Most device memory is zeros that no kernel ever
//! wrote, and copying those about would make it cost RAM.

use std::ffi::c_void;

use super::mappings::Rights;

/// A larger copy or fill of device memory is skipped, except in strict mode.
pub const BULK: usize = 16 << 20;

const STEP: usize = 4096;

/// The addresses in it have passed `Memory::check_access`.
#[derive(Clone, Copy, Debug)]
pub enum Work {
    /// Takes its turn, and changes nothing.
    Kernel,
    Copy {
        to: usize,
        from: usize,
        size: usize,
    },
    /// Repeats `pattern`, which is four bytes in memory order.
    Fill {
        to: usize,
        pattern: [u8; 4],
        size: usize,
    },
    /// Writes `value` as a little-endian number of `size` bytes.
    Number {
        to: usize,
        value: u64,
        size: usize,
    },
    Callback {
        function: extern "C" fn(*mut c_void),
        data: usize,
    },
}

/// What the program asked for, and what is done about it.
#[derive(Clone, Copy)]
pub struct Request {
    pub asked: Work,
    pub done: Work,
    /// The Python side of a dry run is about to touch these bytes behind the stream's back. The
    /// work is done at once, but holds its memory for as long as late work would.
    pub is_urgent: bool,
}

impl From<Work> for Request {
    fn from(work: Work) -> Self {
        Self { asked: work, done: work, is_urgent: false }
    }
}

/// Work with what it needs to run later.
pub struct Job {
    work: Work,
    /// Takes the place of a copy's source.
    staged: Option<Vec<u8>>,
}

impl From<Work> for Job {
    fn from(work: Work) -> Self {
        Self { work, staged: None }
    }
}

impl Job {
    /// Reads a copy's source now.
    pub fn staged(work: Work) -> Self {
        let Work::Copy { from, size, .. } = work else { return work.into() };
        let mut bytes = vec![0; size];
        Work::Copy { to: bytes.as_mut_ptr() as usize, from, size }.run();
        Self { work, staged: Some(bytes) }
    }

    pub fn does_nothing(&self) -> bool {
        matches!(self.work, Work::Kernel)
    }

    pub fn run(self) {
        match (self.work, &self.staged) {
            (Work::Copy { to, size, .. }, Some(bytes)) => {
                Work::Copy { to, from: bytes.as_ptr() as usize, size }.run();
            }
            (work, _) => work.run(),
        }
    }
}

impl Work {
    /// The address and size of what it touches, and the rights that it needs there.
    pub fn ranges(self) -> impl Iterator<Item = (usize, usize, Rights)> {
        let (to, from, size) = match self {
            Self::Copy { to, from, size } => (Some(to), Some(from), size),
            Self::Fill { to, size, .. } | Self::Number { to, size, .. } => (Some(to), None, size),
            Self::Kernel | Self::Callback { .. } => (None, None, 0),
        };
        let written = to.map(|to| (to, size, Rights::ReadWrite));
        written.into_iter().chain(from.map(|from| (from, size, Rights::Read)))
    }

    fn run(self) {
        match self {
            Self::Kernel => {}
            Self::Copy { to, from, size } => write_changes(to, size, |offset| from + offset),
            Self::Fill { to, pattern, size } => {
                let page = [pattern; STEP / 4];
                write_changes(to, size, |_| page.as_ptr() as usize);
            }
            Self::Number { to, value, size } => {
                Self::Fill { to, pattern: [0; 4], size }.run();
                let bytes = value.to_le_bytes();
                write_changes(to, size.min(bytes.len()), |_| bytes.as_ptr() as usize);
            }
            Self::Callback { function, data } => function(data as *mut c_void),
        }
    }
}

fn write_changes(to: usize, size: usize, source_of: impl Fn(usize) -> usize) {
    for offset in (0..size).step_by(STEP) {
        let (to, from) = ((to + offset) as *mut c_void, source_of(offset) as *const c_void);
        let length = STEP.min(size - offset);
        // SAFETY: device ranges were checked, and the program vouches for its host ranges, and for
        // keeping both alive while the work is pending, as it must for CUDA.
        unsafe {
            if libc::memcmp(to, from, length) != 0 {
                libc::memmove(to, from, length);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn copies_and_fills_write_their_range_and_no_more() {
        let from: Vec<u8> = (0..10_000).map(|index| (index % 251) as u8).collect();
        let mut to = vec![9_u8; 10_002];
        let start = to.as_mut_ptr() as usize + 1;
        Work::Copy { to: start, from: from.as_ptr() as usize, size: 10_000 }.run();
        assert_eq!(to, [&[9], &from[..], &[9]].concat());
        Work::Fill { to: start, pattern: [1, 2, 3, 4], size: 10_000 }.run();
        assert_eq!(to, [&[9], &[1, 2, 3, 4].repeat(2500)[..], &[9]].concat());
    }
}
