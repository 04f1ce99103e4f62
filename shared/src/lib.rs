//! Everything that vramscope knows about a capture: its model, its file formats, its analysis and
//! its reports. The crate touches no file, clock, GPU or browser, so the command and the page run
//! the same code and cannot disagree.

#![forbid(unsafe_code)]

pub mod analysis;
pub mod format;
pub mod import;
pub mod model;
mod open;
#[doc(hidden)]
pub mod order;
pub mod redact;
pub mod report;
pub mod units;

pub use open::{OpenError, open, read_json};
