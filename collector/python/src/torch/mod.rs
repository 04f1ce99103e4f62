//! The hooks in PyTorch. They are installed once and stay; between recordings they only pass the call
//! on.

pub mod autograd;
pub mod cpu;
pub mod cuda;
pub mod tensor;
pub mod workspaces;
