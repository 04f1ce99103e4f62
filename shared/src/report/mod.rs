//! The [`Report`] and its renderings.

mod check;
mod comparison;
mod diff;
pub mod digest;
mod escape;
mod findings;
mod heap;
mod markdown;
mod oom_cause;
mod releases;
mod schema;
mod steps;
mod stated;
mod text;
mod verdict;
pub mod words;

pub use check::{Check, CheckItem};
pub use comparison::{Comparison, Excess, ExcessLine, FileVerdict, Process};
pub(crate) use diff::difference;
pub use diff::{Change, DeviceDiff, Diff, ModelChange, PeakDiff, PhaseDiff, Side};
pub use escape::printable;
pub use findings::{FINDING_KINDS, Finding};
pub use heap::Heap;
pub use oom_cause::OomCause;
pub use releases::{EventReport, HeldOnDevice, Release};
pub use schema::*;
pub use steps::{Sensors, SeriesReport, StepReport, TelemetrySample};
pub(crate) use text::{short_frame, split_frame};
pub use verdict::{Doubt, Outcome, Verdict};
