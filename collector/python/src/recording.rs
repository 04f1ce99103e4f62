//! The Python package's handle on a session. In a forked child, or after the end, it does nothing.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use pyo3::exceptions::{PyFileExistsError, PyOSError, PyValueError};
use pyo3::prelude::*;
use vramscope::recorder::{Entry, OutputError, PhaseToken};
use vramscope::recorder::{LogOptions, standard_error};
use vramscope_shared::model::{Exit, Header, LabelKey, Marker, NoteLevel, Settings, Step};

use crate::allocator::Host;
use crate::modules::{Running, text};
use crate::reports;
use crate::session::Session;
use crate::steps;
use crate::thread::{OpenTag, ThreadState};

#[pyclass(frozen, module = "vramscope._native")]
pub struct Recording(&'static Session);

impl Recording {
    pub fn session(&self) -> &'static Session {
        self.0
    }

    fn live(&self) -> Option<&'static Session> {
        Session::current().filter(|current| std::ptr::eq(*current, self.0))
    }

    fn log(&self, entry: impl FnOnce(&Session) -> Option<Entry>) {
        if let Some(session) = self.live()
            && let Some(entry) = entry(session)
        {
            session.recorder.log(entry);
        }
    }
}

#[pymethods]
impl Recording {
    #[new]
    fn new(min_size: u64, stacks: bool, max_stacks_per_s: u32) -> Self {
        Self(Session::begin(Settings { min_size, stacks, max_stacks_per_s, ..Settings::default() }))
    }

    /// Starts writing, and returns the path that it got. `simulation` is JSON.
    fn open(
        &self,
        path: PathBuf,
        command: Vec<OsString>,
        libraries: BTreeMap<String, String>,
        allocator: BTreeMap<String, String>,
        rank: Option<u32>,
        simulation: &str,
    ) -> PyResult<OsString> {
        let command = command.iter().map(|word| word.to_string_lossy().into_owned()).collect();
        let simulation = serde_json::from_str(simulation)
            .map_err(|error| PyValueError::new_err(error.to_string()))?;
        self.0.cpu();
        let settings = Settings { allocator, ..Settings::default() };
        let header = Header { command, libraries, rank, settings, simulation, ..Header::default() };
        self.0.recorder.open(&path, header).map(OsString::from).map_err(|error| match error {
            OutputError::NotACapture(_) => PyFileExistsError::new_err(error.to_string()),
            OutputError::Io { ref cause, .. } => {
                std::io::Error::new(cause.kind(), error.to_string()).into()
            }
        })
    }

    fn start_log(&self, level: &str, step_bytes: u64, rank: Option<u32>) -> PyResult<()> {
        let level = level.parse().map_err(|error| PyValueError::new_err(format!("{error}")))?;
        let options = LogOptions { level, step_bytes, rank };
        Ok(self.0.recorder.start_log(options, standard_error()?)?)
    }

    fn stop(&self, py: Python) {
        if self.0.is_current() {
            py.detach(|| self.0.end());
            self.0.modules.clear();
            self.0.first_runs.clear();
        }
    }

    /// Notes the rank, moves the file to `path` if it can, and returns where the file is.
    fn take_rank(&self, rank: u32, path: PathBuf) -> Option<OsString> {
        let recorder = &self.live()?.recorder;
        recorder.log_marker(Marker::Rank { rank });
        recorder.rename(&path).map(OsString::from)
    }

    fn is_active(&self) -> bool {
        self.live().is_some()
    }

    fn mark(&self, name: &str) {
        if let Some(session) = self.live() {
            session.recorder.mark(name);
            session.monitor.read_if_cheap();
        }
    }

    fn enter_phase(&self, name: &str) -> Phase {
        Phase(self.live().map(|session| {
            let token = session.recorder.enter_phase(name);
            session.monitor.read_if_cheap();
            (session, token)
        }))
    }

    fn enter_tag(&self, name: &str) -> Tag {
        Tag(self.live().map(|session| {
            let name = session.recorder.tables().string(name);
            let tag = Arc::new(OpenTag { name, closed: AtomicBool::new(false) });
            ThreadState::with(session, |thread| thread.push_tag(Arc::clone(&tag)));
            tag
        }))
    }

    fn tag_tensor(&self, device: &str, address: u64, tag: &str) {
        self.log(|session| {
            let mut tables = session.recorder.tables();
            let device = tables.find_device(device)?;
            Some(Entry::Label(device, address, LabelKey::TensorTag, tables.string(tag)))
        });
    }

    fn name_model(&self, name: &str, model: &Bound<PyAny>) {
        self.live().inspect(|session| session.modules.name(session, model, name));
        self.label_model(model);
    }

    /// Every live model that has a name, given or taken from its class.
    fn named_models<'py>(&self, py: Python<'py>) -> Vec<(String, Bound<'py, PyAny>)> {
        let models = self.live().map(|session| session.modules.models(py)).unwrap_or_default();
        models.into_iter().map(|(model, name)| (text(self.0, name), model)).collect()
    }

    /// Labels its weights and gradients where they are now.
    fn label_model(&self, model: &Bound<PyAny>) {
        self.live().inspect(|it| it.label_modules(&it.modules.paths_below(it, model)));
    }

    /// Labels the weights and gradients of every model that is known.
    fn label_all(&self, py: Python) {
        self.live().inspect(|session| session.label_known_modules(py));
    }

    /// Says whether the module of each of its parameters is known.
    fn label_optimizer(&self, optimizer: &Bound<PyAny>, with_state: bool) -> bool {
        self.live().is_none_or(|session| session.label_optimizer(optimizer, with_state))
    }

    /// For the public route, which cannot read tensors in place.
    fn describe_tensors_with(&self, function: Py<PyAny>) {
        _ = self.0.labeller.tensors.public_route.set(function);
    }

    fn expect_late_events(&self) {
        self.0.labeller.events_are_late.store(true, Ordering::Relaxed);
    }

    fn enter_derived_phase(&self, name: &str) -> DerivedPhase {
        DerivedPhase(self.live().map(|it| (it, it.recorder.enter_derived_phase(name))))
    }

    /// Returns the time, for [`Self::step`].
    fn begin_step(&self) -> Option<u64> {
        self.live().map(|session| steps::begin(&session.recorder))
    }

    /// `timing` is its beginning and its length. `retries` is a running total for each device.
    fn step(
        &self,
        derived: bool,
        synchronized: bool,
        timing: Option<(Option<u64>, u64)>,
        retries: BTreeMap<String, u64>,
    ) {
        let (began_us, duration_us) = timing.unzip();
        let began_us = began_us.flatten();
        let step = Step { derived, synchronized, duration_us, began_us, ..Step::default() };
        self.live().inspect(|session| steps::end(&session.recorder, step, retries));
    }

    fn next_run(&self) {
        self.live().inspect(|session| session.recorder.log_marker(Marker::NextRun));
    }

    fn reset(&self) {
        self.live().inspect(|session| session.recorder.log_marker(Marker::Reset));
    }

    fn warn(&self, text: &str) {
        self.live().inspect(|session| session.recorder.log_marker(Marker::warning(text)));
    }

    /// Notes that the operator in which the latest `count` OOMs happened went on without the memory.
    fn recovered(&self, device: &str, count: u32) {
        let (device, action) = (device.to_owned(), Marker::OPERATOR_WENT_ON.to_owned());
        let marker = Marker::Recovery { device, action, bytes: None };
        (0..count).for_each(|_| self.log(|_| Some(Entry::Marker(Box::new(marker.clone())))));
    }

    /// Notes a reason to doubt a dry run, at the line that this thread is running.
    fn uncertain(&self, text: String) {
        self.log(|session| {
            let (level, origin) = (NoteLevel::Uncertain, Some(session.origin(true)));
            Some(Entry::Marker(Box::new(Marker::Note { level, text, origin })))
        });
    }

    /// Notes how the program's code ended.
    fn exit(&self, exception: Option<String>, out_of_memory: bool, status: Option<i32>) {
        let marker = Marker::Exit(Exit { exception, out_of_memory, status });
        self.live().inspect(|session| session.recorder.log_marker(marker));
    }

    /// The JSON and the Markdown report so far.
    fn report(&self, py: Python) -> PyResult<(String, String)> {
        let bytes = py.detach(|| self.0.is_current().then(|| self.0.recorder.read_back()));
        let bytes =
            bytes.flatten().ok_or_else(|| PyOSError::new_err("the recording has no file"))?;
        reports::report_so_far(py, &bytes?, self.is_active())
    }

    /// From now on the native hooks report CPU tensors.
    fn watch_cpu(&self) {
        self.0.native_cpu.store(true, Ordering::Relaxed);
    }

    /// Takes in a CPU tensor that was there already.
    fn hold_cpu(&self, address: u64, size: u64) {
        // The tracking allocator reports its own.
        if Host::installed().is_some_and(|host| host.allocator.block_at(address).is_some()) {
            return;
        }
        self.log(|session| {
            let origin = session.recorder.lists(size).then(|| session.unknown_origin());
            Some(Entry::Held(session.cpu().0, session.cpu_block(address, size, origin)))
        });
    }

    /// For the public route, which sees tensors from Python.
    fn allocate_cpu(&self, address: u64, size: u64) {
        self.log(|session| {
            let block = session.cpu_block(address, size, session.origin_of(size));
            Some(Entry::Alloc(session.cpu().0, block))
        });
    }

    fn free_cpu(&self, address: u64) {
        self.log(|session| Some(Entry::Free(session.cpu().0, address)));
    }

    /// For the public route, which sees modules through PyTorch's hooks.
    fn enter_module(&self, module: &Bound<PyAny>) {
        if let Some(running) = self.live().and_then(|session| Running::enter(session, module)) {
            HOOKED_MODULES.with_borrow_mut(|stack| stack.push((module.as_ptr() as usize, running)));
        }
    }

    fn leave_module(&self, module: &Bound<PyAny>) {
        let is_it = |(address, _): &mut (usize, Running)| *address == module.as_ptr() as usize;
        if let Some((_, running)) = HOOKED_MODULES.with_borrow_mut(|stack| stack.pop_if(is_it)) {
            running.leave();
        }
    }

    /// The path of the module that this thread is running.
    fn running_module(&self) -> Option<String> {
        let module = ThreadState::with(self.live()?, |thread| thread.module())?;
        self.0.recorder.tables().text(module)
    }
}

thread_local! {
    static HOOKED_MODULES: std::cell::RefCell<Vec<(usize, Running)>> = Default::default();
}

#[pyclass(frozen, module = "vramscope._native")]
pub struct Phase(Option<(&'static Session, PhaseToken)>);

#[pymethods]
impl Phase {
    fn close(&self) {
        if let Some((session, token)) = self.0.filter(|(session, _)| session.is_current()) {
            session.monitor.read_if_cheap();
            session.recorder.leave_phase(token);
        }
    }
}

#[pyclass(frozen, module = "vramscope._native")]
pub struct DerivedPhase(Option<(&'static Session, PhaseToken)>);

#[pymethods]
impl DerivedPhase {
    fn close(&self) {
        if let Some((session, token)) = self.0.filter(|(session, _)| session.is_current()) {
            session.recorder.leave_derived_phase(token);
        }
    }
}

impl Drop for DerivedPhase {
    fn drop(&mut self) {
        self.close();
    }
}

#[pyclass(frozen, module = "vramscope._native")]
pub struct Tag(Option<Arc<OpenTag>>);

#[pymethods]
impl Tag {
    fn close(&self) {
        self.0.as_ref().inspect(|tag| tag.closed.store(true, Ordering::Relaxed));
    }
}
