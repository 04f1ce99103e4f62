//! Puts the tracking allocator in the place of PyTorch's own: [`pluggable`] for CUDA, and the hooks
//! in [`crate::torch::cpu`] where there is no GPU. Once installed it stays, and is never dropped,
//! since tensors are freed until the very end of the process.

mod callbacks;
mod exceptions;
mod figures;
mod fork;
mod pluggable;
mod profiler;
mod sink;
mod stream_filter;

use std::sync::{Arc, Mutex, OnceLock};

pub use callbacks::{on_out_of_memory, on_pressure};
pub use figures::{allocator_blocks, allocator_stats};
pub use pluggable::{pluggable_hooks, serve_cuda};
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use vramscope::allocator::{Allocator, Error, Settings, Stream};
use vramscope::recorder::lock;

use self::exceptions::Thrower;
use self::sink::SessionSink;
use crate::recording::Recording;
use crate::session::Session;
use crate::torch::cpu::hook_cpu;

/// PyTorch's index of a device is a signed byte.
const MAX_GPUS: usize = 128;

static GPUS: OnceLock<Gpus> = OnceLock::new();
static HOST: OnceLock<Host> = OnceLock::new();
/// The session that hears of events. It is held while a GPU's allocator is made, so that a session
/// which begins at that moment does not miss it.
static LISTENER: Mutex<Option<&'static Session>> = Mutex::new(None);

struct Gpus {
    settings: Settings,
    thrower: Thrower,
    /// Each is made at its first use, since it gives the device a context.
    allocators: [OnceLock<Allocator>; MAX_GPUS],
}

#[inline]
fn gpus() -> Option<&'static Gpus> {
    GPUS.get().filter(|_| !fork::has_lost_gpus())
}

impl Gpus {
    #[inline]
    fn existing(&self, index: impl TryInto<usize>) -> Option<&Allocator> {
        self.allocators.get(index.try_into().ok()?)?.get()
    }

    fn each(&self) -> impl Iterator<Item = (usize, &Allocator)> {
        self.allocators.iter().enumerate().filter_map(|(index, it)| Some((index, it.get()?)))
    }

    /// Throws where the device cannot have one.
    #[inline]
    fn get(&self, index: i32) -> &Allocator {
        self.existing(index).unwrap_or_else(|| {
            self.make(index).unwrap_or_else(|cause| {
                self.thrower.error(&format!("vramscope cannot allocate on cuda:{index}: {cause}"))
            })
        })
    }

    #[cold]
    fn make(&self, index: i32) -> Result<&Allocator, String> {
        let index = usize::try_from(index).unwrap_or(MAX_GPUS);
        let place = self.allocators.get(index).ok_or("there is no such device")?;
        let listener = lock(&LISTENER);
        if let Some(made) = place.get() {
            return Ok(made);
        }
        let made = Allocator::cuda(index, self.settings.clone()).map_err(|it| it.to_string())?;
        call_back_under_pressure(&made);
        if let Some(session) = listener.filter(|session| session.is_current()) {
            session.watch_sensors(index);
            made.report_to(Some(Arc::new(SessionSink(session))));
        }
        Ok(place.get_or_init(|| made))
    }
}

pub struct Host {
    pub allocator: Allocator,
    thrower: Thrower,
}

impl Host {
    #[inline]
    pub fn installed() -> Option<&'static Self> {
        HOST.get()
    }

    /// Throws where it cannot.
    #[inline]
    pub fn allocate(&self, size: u64) -> u64 {
        self.allocator.allocate(size, Stream(0)).unwrap_or_else(|error| {
            if matches!(error, Error::OutOfMemory(_)) {
                self.thrower.out_of_memory(&format!("CPU out of memory. vramscope: {error}"));
            }
            self.thrower.error(&format!("vramscope cannot allocate on the CPU: {error}"))
        })
    }
}

fn call_back_under_pressure(allocator: &Allocator) {
    let device = allocator.device().id.clone();
    allocator.on_pressure(move |bytes| callbacks::PRESSURE.call((device.clone(), bytes)));
}

fn cannot_replace(missing: &str) -> PyErr {
    PyRuntimeError::new_err(format!(
        "vramscope cannot replace the allocator of this build of PyTorch, which lacks {missing}"
    ))
}

fn thrower() -> PyResult<Thrower> {
    Thrower::find().ok_or_else(|| cannot_replace("a way to report a failure"))
}

/// CPU tensors come from the host back end from now on.
#[pyfunction]
pub fn serve_cpu(limit: Option<u64>, spill: bool) -> PyResult<()> {
    let thrower = thrower()?;
    if !hook_cpu() {
        return Err(cannot_replace("the places for hooks"));
    }
    let allocator = Allocator::host(Settings { limit, spill, ..Settings::default() })
        .map_err(|error| PyRuntimeError::new_err(format!("vramscope cannot allocate: {error}")))?;
    call_back_under_pressure(&allocator);
    fork::prepare();
    HOST.get_or_init(|| Host { allocator, thrower });
    Ok(())
}

/// Sends the allocator's events to `recording`, after what is alive now, or to none.
#[pyfunction]
pub fn report_allocations(py: Python, recording: Option<&Recording>) {
    let session = recording.map(Recording::session).filter(|session| session.is_current());
    py.detach(|| {
        let mut listener = lock(&LISTENER);
        *listener = session;
        let sink = || session.map(|session| Arc::new(SessionSink(session)) as _);
        for (index, allocator) in gpus().into_iter().flat_map(Gpus::each) {
            session.inspect(|session| session.watch_sensors(index));
            allocator.report_to(sink());
        }
        HOST.get().inspect(|host| host.allocator.report_to(sink()));
    });
}
