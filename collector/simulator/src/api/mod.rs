//! The exported C functions, one module for each library that the simulator stands in for.

mod control;
mod cublas;
mod cuda;
mod cudnn;
mod nvml;
mod sensors;
mod unsupported;
