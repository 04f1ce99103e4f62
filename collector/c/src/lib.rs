//! The functions of `vramscope.h`, which documents them.
//!
//! The contract of every `unsafe` function here is the same: a pointer that is read through is null,
//! or valid for what the header says it is.

#![allow(clippy::missing_safety_doc)]

mod allocation;
mod boundary;
mod device;
mod handles;
mod lines;
mod tracking;
