//! The vramscope page. It draws, and works out no figure itself: those come from
//! `vramscope-shared`, which runs in a worker so that the page never freezes.

#![forbid(unsafe_code)]

#[cfg(target_arch = "wasm32")]
mod page;
pub mod present;
#[cfg(target_arch = "wasm32")]
mod protocol;
#[cfg(target_arch = "wasm32")]
mod questions;
#[cfg(target_arch = "wasm32")]
mod worker;
