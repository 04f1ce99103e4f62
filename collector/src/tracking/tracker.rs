//! A tracker's life, and the calls that record.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use vramscope_shared::model::{
    Block, Header, Marker, NoteLevel, OriginId, OutOfMemory, Reading, Settings, Step, Tables,
};

use super::books::Books;
use super::process::Process;
use super::stacks::{Resolver, Stacks};
use super::thread::{self, Ids, Names};
use super::{Allocation, Error, Failure, Options, Output};
use crate::recorder::{Change, Disk, Entry, LogOptions, Recorder, Stage, lock, standard_error};

/// No memory is this large. Such a size is a negative number or garbage, and would overflow totals.
const IMPOSSIBLE_SIZE: u64 = 1 << 48;

/// One recording. Clones share it, and any thread may use it. It ends with [`Self::stop`], or when
/// the last clone is dropped. After that, and in a forked child, the calls that record do nothing.
#[derive(Clone)]
pub struct Tracker(pub(super) Option<Arc<Inner>>);

pub(super) struct Inner {
    /// Never used again in this process, as an address could be.
    pub id: u64,
    pub recorder: Recorder,
    /// Has ended, and stands in for the other in a forked child.
    pub inert: Recorder,
    pub process: Process,
    pub stacks: Stacks,
    pub books: Arc<Mutex<Books>>,
    pub disk: Option<Arc<Disk>>,
    pub paused: AtomicBool,
    has_log: bool,
    path: Option<PathBuf>,
}

struct Background {
    resolver: Resolver,
    books: Arc<Mutex<Books>>,
}

impl Stage for Background {
    fn prepare(&mut self, entries: &mut [(u64, Entry)], tables: &Mutex<Tables>) {
        entries.iter_mut().for_each(|(_, entry)| self.resolver.resolve(entry, tables));
    }

    fn count(&mut self, changes: &[Change], tables: &Mutex<Tables>) {
        let mut books = lock(&self.books);
        changes.iter().for_each(|change| books.book(change, tables));
    }
}

impl Tracker {
    /// A tracker that records nothing.
    pub const fn off() -> Self {
        Self(None)
    }

    pub fn new(options: Options) -> Result<Self, Error> {
        Self::with_header(options, Header::default())
    }

    pub(super) fn with_header(options: Options, mut header: Header) -> Result<Self, Error> {
        static TRACKERS: AtomicU64 = AtomicU64::new(0);
        let Options { output, stacks, max_stacks_per_s, min_size, log, log_step } = options;
        let settings = Settings { stacks, max_stacks_per_s, min_size, ..Settings::default() };
        let mut inner = Inner {
            id: TRACKERS.fetch_add(1, Ordering::Relaxed),
            recorder: Recorder::new(settings),
            inert: Recorder::new(Settings::default()),
            process: Process::current(),
            stacks: Stacks::default(),
            books: Arc::default(),
            disk: None,
            paused: AtomicBool::new(false),
            has_log: log.is_some(),
            path: None,
        };
        inner.inert.stop();
        let (resolver, books) = (Resolver::new(inner.stacks.clone()), Arc::clone(&inner.books));
        inner.recorder.set_stage(Background { resolver, books });
        if let Some(level) = log {
            let options = LogOptions { level, step_bytes: log_step, rank: None };
            let started = standard_error().and_then(|to| inner.recorder.start_log(options, to));
            started.map_err(Error::Log)?;
        }
        header.command = std::env::args_os().map(|word| word.to_string_lossy().into()).collect();
        header.libraries.insert("vramscope".to_owned(), env!("CARGO_PKG_VERSION").to_owned());
        match output {
            Output::File(path) => inner.path = Some(inner.recorder.open(&path, header)?),
            Output::Temporary => inner.recorder.open_temporary(header)?,
            Output::Nothing => {}
        }
        inner.disk = inner.recorder.disk();
        Ok(Self(Some(Arc::new(inner))))
    }

    /// Whether it has been started and has not ended. A pause makes no difference.
    #[inline]
    pub fn is_active(&self) -> bool {
        self.active().is_some()
    }

    /// Whether it prints the live log.
    pub fn has_log(&self) -> bool {
        self.active().is_some_and(|inner| inner.has_log)
    }

    /// The capture that it writes.
    pub fn path(&self) -> Option<&Path> {
        self.0.as_ref()?.path.as_deref()
    }

    /// Call it after the allocation is made. It replaces whatever is alive at that address.
    #[inline]
    pub fn record(&self, allocation: Allocation) {
        if let Some(inner) = self.active() {
            inner.record(&allocation);
        }
    }

    /// Call it before the memory is given back. An unknown address is ignored.
    #[inline]
    pub fn free(&self, device: &str, address: u64) {
        if let Some(inner) = self.active() {
            inner.recorder.log(Entry::Free(thread::device(inner, device), address));
        }
    }

    /// [`Self::free`], on the first device that has the address.
    #[inline]
    pub fn free_anywhere(&self, address: u64) {
        if let Some(inner) = self.active() {
            inner.recorder.log(Entry::FreeAnywhere(address));
        }
    }

    /// Returns once the failure is in the file, since the program may not live much longer.
    pub fn out_of_memory(&self, failure: Failure) {
        let Some(inner) = self.active() else { return };
        let Failure { device, size, operation, free_bytes } = failure;
        let ids = thread::ids(inner, Names { device, kind: None, operation });
        inner.recorder.log_marker(Marker::OutOfMemory(OutOfMemory {
            device: device.to_owned(),
            request_bytes: size,
            origin: Some(inner.origin(ids, Some(inner.recorder.settings().stacks))),
            free_bytes,
            ..OutOfMemory::default()
        }));
        inner.recorder.flush();
    }

    /// Notes what the driver says of a device. `shared_memory`: it uses the system's own memory.
    pub fn device_reading(&self, device: &str, total: u64, free: u64, shared_memory: bool) {
        let Some(inner) = self.active() else { return };
        thread::device(inner, device);
        inner.recorder.log_marker(Marker::Reading(Reading {
            device: device.to_owned(),
            total_bytes: Some(total),
            free_bytes: Some(free),
            shared_memory,
            ..Reading::default()
        }));
    }

    /// Ends a step of the program's loop.
    pub fn step(&self) {
        self.log_marker(Marker::Step(Step::default()));
    }

    /// Puts a line of text among the events.
    pub fn note(&self, text: &str) {
        self.log_marker(Marker::Note { level: NoteLevel::Info, text: text.into(), origin: None });
    }

    /// Leaves out new allocations until [`Self::resume`]. Frees and failures are still recorded.
    pub fn pause(&self) {
        if self.active().is_some_and(|inner| !inner.paused.swap(true, Ordering::Relaxed)) {
            let text = "Tracking was paused, and the allocations made meanwhile are left out.";
            self.log_marker(Marker::warning(text));
        }
    }

    pub fn resume(&self) {
        self.active().inspect(|inner| inner.paused.store(false, Ordering::Relaxed));
    }

    /// Starts a new run, with new peaks and totals. What is alive stays.
    pub fn reset(&self) {
        self.log_marker(Marker::Reset);
    }

    /// Returns when everything recorded so far is in the file and the live log.
    pub fn flush(&self) {
        self.active().inspect(|inner| inner.recorder.flush());
    }

    /// Completes the capture. The statistics and the report can still be asked for.
    pub fn stop(&self) {
        self.active().inspect(|inner| inner.recorder.stop());
    }

    pub(super) fn log_marker(&self, marker: Marker) {
        if let Some(inner) = self.active() {
            inner.recorder.log_marker(marker);
        }
    }

    #[inline]
    pub(super) fn active(&self) -> Option<&Inner> {
        self.0.as_deref().filter(|inner| inner.is_active())
    }
}

impl Inner {
    #[inline]
    pub fn is_active(&self) -> bool {
        self.process.is_current() && self.recorder.is_active()
    }

    fn record(&self, allocation: &Allocation) {
        let Allocation { device, address, size, kind, operation, stack, .. } = *allocation;
        if self.paused.load(Ordering::Relaxed) {
            return;
        }
        if size >= IMPOSSIBLE_SIZE {
            let text = "An allocation of 256 TiB or more is left out: its size cannot be right.";
            return self.recorder.log_marker(Marker::warning(text));
        }
        let ids = thread::ids(self, Names { device, kind, operation });
        let origin = self.recorder.lists(size).then(|| self.origin(ids, stack));
        let block = Block { size, allocated: None, address, placement: ids.placement, origin };
        self.recorder.log(Entry::Alloc(ids.device, block));
        if origin.is_some() && allocation.has_labels() {
            for (key, value) in allocation.labels() {
                let value = self.recorder.tables().string(&value);
                self.recorder.log(Entry::Label(ids.device, address, key, value));
            }
        }
    }

    #[inline]
    fn origin(&self, ids: Ids, stack: Option<bool>) -> OriginId {
        match stack.unwrap_or_else(|| self.recorder.may_take_stack()) {
            true => self.stacks.take(ids.origin),
            false => ids.origin,
        }
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        if self.process.is_current() {
            self.recorder.stop();
        } else {
            // Dropping the live log would wait for a thread that a forked child does not have.
            std::mem::forget(self.recorder.clone());
        }
    }
}
