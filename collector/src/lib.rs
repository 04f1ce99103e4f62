//! The vramscope collector: the recorder, and the command built on it.

pub mod allocator;
#[cfg(feature = "cli")]
pub mod cli;
#[cfg(feature = "cli")]
mod dry_run;
#[cfg(feature = "cli")]
mod launch;
pub mod recorder;
pub mod telemetry;
pub mod tracking;
