//! Why a request was not served.

use std::fmt;

use vramscope_shared::units::format_bytes;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error("{0}")]
    OutOfMemory(Box<Refusal>),
    /// There is no driver, or it lacks something.
    #[error("the tracking allocator cannot run: {0}")]
    Unavailable(String),
    #[error("{call} failed: {cause}")]
    Driver {
        call: &'static str,
        cause: String,
        /// The call failed for lack of memory, so it may work once some is given back.
        is_full: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refuser {
    Limit(u64),
    Device,
    /// They hold so many bytes, which would have been enough.
    OtherProcesses(u64),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    pub by: Refuser,
    pub device: String,
    pub request_bytes: u64,
    pub allocated_bytes: u64,
    pub reserved_bytes: u64,
    pub free_bytes: Option<u64>,
    pub total_bytes: Option<u64>,
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (device, request) = (&self.device, format_bytes(self.request_bytes));
        write!(f, "out of memory on {device}: a request for {request} was refused ")?;
        match self.by {
            Refuser::Limit(limit) => write!(f, "by the limit of {}", format_bytes(limit))?,
            Refuser::Device => write!(f, "by the device")?,
            Refuser::OtherProcesses(held) => {
                write!(f, "because other processes hold {}", format_bytes(held))?;
            }
        }
        let [allocated, reserved] = [self.allocated_bytes, self.reserved_bytes].map(format_bytes);
        write!(f, ". {allocated} is allocated and {reserved} reserved")?;
        if let Some((free, total)) = self.free_bytes.zip(self.total_bytes) {
            write!(f, "; the device has {} free of {}", format_bytes(free), format_bytes(total))?;
        }
        Ok(())
    }
}
