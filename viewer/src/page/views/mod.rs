//! One module to a tab.

pub mod diff;
pub mod heap;
pub mod origins;
pub mod overview;
pub mod ranks;
pub mod releases;
pub mod stacks;
pub mod steps;
pub mod timeline;
