//! `vramscope._native`: everything that knows the insides of CPython and PyTorch.
//!
//! PyTorch's allocators call the hooks in [`torch`] without the GIL, and sometimes under a lock, so
//! the hooks run no Python: [`stacks`] reads the thread's frames in place, and [`thread`] holds what
//! was noted for it earlier, while it had the GIL.

mod allocator;
mod cpython;
mod labels;
mod linker;
mod modules;
mod recording;
mod releases;
mod reports;
mod session;
mod stacks;
mod steps;
mod thread;
mod torch;

#[pyo3::pymodule(name = "_native")]
mod native {
    use std::ffi::OsString;
    use std::path::PathBuf;

    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::allocator::{
        allocator_blocks, allocator_stats, on_out_of_memory, on_pressure, pluggable_hooks,
        report_allocations, serve_cpu, serve_cuda,
    };
    #[pymodule_export]
    use crate::cpython::learn_frame_layout;
    #[pymodule_export]
    use crate::labels::Census;
    #[pymodule_export]
    use crate::modules::hook_module_calls;
    #[pymodule_export]
    use crate::recording::{DerivedPhase, Phase, Recording, Tag};
    #[pymodule_export]
    use crate::releases::{ModelLog, ModelWatch};
    #[pymodule_export]
    use crate::reports::{empty_report, report_of_file};
    #[pymodule_export]
    use crate::torch::autograd::hook_autograd;
    #[pymodule_export]
    use crate::torch::cpu::{hook_cpu, mute_cpu, probe_cpu};
    #[pymodule_export]
    use crate::torch::cuda::{Gpus, hook_cuda_allocator, hook_cuda_runtime, take_oom_count};
    #[pymodule_export]
    use crate::torch::{tensor::learn_tensor_layout, workspaces::hook_workspaces};

    #[pymodule_export]
    #[expect(non_upper_case_globals)]
    const version: &str = env!("CARGO_PKG_VERSION");

    #[pyfunction]
    fn run_command(py: Python, args: Vec<OsString>) -> u8 {
        py.detach(|| vramscope::cli::run(args))
    }

    #[pyfunction]
    fn parse_size(text: &str) -> PyResult<u64> {
        vramscope_shared::units::parse_size(text)
            .map_err(|error| pyo3::exceptions::PyValueError::new_err(error.to_string()))
    }

    #[pyfunction]
    fn with_suffix(path: PathBuf, suffix: &str) -> OsString {
        vramscope::recorder::with_suffix(&path, suffix).into()
    }
}
