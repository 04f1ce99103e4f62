//! The process's current recording, as the hooks see it.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicPtr, Ordering};

use vramscope::recorder::Recorder;
use vramscope::telemetry::Monitor;
use vramscope_shared::model::{Device, DeviceId, Placement, PlacementId, Settings};

use crate::allocator::Host;
use crate::labels::Labeller;
use crate::modules::{FirstRuns, ModuleNames};
use crate::stacks::KnownCode;
use crate::torch::autograd::Autograd;
use crate::torch::cuda::GpuBooks;

static CURRENT: AtomicPtr<Session> = AtomicPtr::new(std::ptr::null_mut());

/// A session is never freed, so a hook needs no lock or count to use one while another thread ends
/// it. Ending it empties it, which leaves a few kilobytes.
pub struct Session {
    pub recorder: Recorder,
    cpu: OnceLock<(DeviceId, PlacementId)>,
    /// Set once the CPU hooks have passed their check.
    pub native_cpu: AtomicBool,
    pub code: KnownCode,
    pub modules: ModuleNames,
    pub first_runs: FirstRuns,
    pub labeller: Labeller,
    pub autograd: Autograd,
    /// Set when CUDA starts.
    pub gpus: OnceLock<GpuBooks>,
    pub monitor: Monitor,
}

impl Session {
    pub fn begin(settings: Settings) -> &'static Self {
        leave_behind_at_fork();
        let recorder = Recorder::new(settings);
        let session = Box::leak(Box::new(Self {
            monitor: Monitor::new(recorder.clone()),
            recorder,
            cpu: OnceLock::new(),
            native_cpu: AtomicBool::new(false),
            code: KnownCode::default(),
            modules: ModuleNames::default(),
            first_runs: FirstRuns::default(),
            labeller: Labeller::default(),
            autograd: Autograd::default(),
            gpus: OnceLock::new(),
        }));
        CURRENT.store(session, Ordering::Release);
        session
    }

    #[inline]
    pub fn current() -> Option<&'static Self> {
        // SAFETY: the pointer is null or comes from `Box::leak`.
        unsafe { CURRENT.load(Ordering::Acquire).as_ref() }.filter(|it| it.recorder.is_active())
    }

    /// Described as late as can be, since the tracking allocator may yet come to serve it.
    #[inline]
    pub fn cpu(&self) -> (DeviceId, PlacementId) {
        *self.cpu.get_or_init(|| {
            let served = Host::installed().map(|host| host.allocator.device().clone());
            let mut tables = self.recorder.tables();
            let cpu = tables.devices.intern(served.unwrap_or_else(|| Device::new("cpu")));
            (cpu, tables.placements.intern(Placement::on(cpu)))
        })
    }

    /// Runs a hook's work on the current session. A fault in it ends the recording, not the program.
    #[inline]
    pub fn hook<T>(work: impl FnOnce(&'static Self) -> T) -> Option<T> {
        let session = Self::current()?;
        let outcome = catch_unwind(AssertUnwindSafe(|| work(session)));
        outcome.inspect_err(|_| session.recorder.abandon("an internal fault")).ok()
    }

    /// False once it has ended, and in a forked child.
    pub fn is_current(&self) -> bool {
        std::ptr::eq(CURRENT.load(Ordering::Acquire), self)
    }

    pub fn end(&self) {
        CURRENT.store(std::ptr::null_mut(), Ordering::Release);
        self.monitor.read_fully();
        self.recorder.stop();
        self.code.clear();
        self.labeller.clear();
        self.autograd.clear();
    }
}

/// A forked child has the session's locks in whatever state they were, and none of its threads.
fn leave_behind_at_fork() {
    #[cfg(unix)]
    {
        extern "C" fn forget() {
            CURRENT.store(std::ptr::null_mut(), Ordering::Release);
        }
        static REGISTERED: std::sync::Once = std::sync::Once::new();
        // SAFETY: the handler only stores to an atomic.
        REGISTERED.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(forget)) });
    }
}
