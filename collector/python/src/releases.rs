//! Logs what happens to models, and tells the search for holders which memory is a model's.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, OnceLock};

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use vramscope::recorder::{lock, resident_bytes};
use vramscope_shared::model::{Marker, ModelAction, is_within};

use crate::modules::text;
use crate::recording::Recording;
use crate::session::Session;

/// Orders the appearances and collections of models.
static CLOCK: AtomicU64 = AtomicU64::new(0);

/// Device, address and size.
type Live = (String, u64, u64);

#[pyclass(frozen, module = "vramscope._native")]
pub struct ModelLog(&'static Session);

#[pymethods]
impl ModelLog {
    #[new]
    fn new(recording: &Recording) -> Self {
        Self(recording.session())
    }

    /// A module's path, which for a model is its name.
    fn path_of(&self, module: &Bound<PyAny>) -> Option<String> {
        let session = live(self.0)?;
        let path = session.modules.place_of(session, module).map(|place| place.path);
        session.recorder.tables().text(path)
    }

    /// As opposed to a part of one.
    fn is_model(&self, module: &Bound<PyAny>) -> bool {
        let place = live(self.0).and_then(|session| session.modules.place_of(session, module));
        place.is_some_and(|place| place.root.model == Some(place.path))
    }

    /// Names a model that goes by its class so far, and says whether it did.
    fn name_by_default(&self, model: &Bound<PyAny>, name: &str) -> bool {
        let Some(path) = self.path_of(model).filter(|path| path != name) else { return false };
        let is_unnamed = model.get_type().name().is_ok_and(|class| class == path.as_str());
        is_unnamed.then(|| self.0.modules.name(self.0, model, name)).is_some()
    }

    /// The live modules of this path.
    fn modules_at<'py>(&self, py: Python<'py>, path: &str) -> Vec<Bound<'py, PyAny>> {
        let all = live(self.0).map(|session| session.modules.alive(py)).unwrap_or_default();
        let is_it = |id| *self.0.recorder.tables().strings[id] == *path;
        all.into_iter().filter(|&(_, id)| is_it(id)).map(|(module, _)| module).collect()
    }

    /// A count that rises when a module of a new path is met.
    fn names_so_far(&self) -> usize {
        live(self.0).map_or(0, |session| session.recorder.tables().strings.len())
    }

    /// Whether a module of this path has been seen, alive or not.
    fn has_seen(&self, name: &str) -> bool {
        live(self.0).is_some_and(|session| {
            let tables = session.recorder.tables();
            let modules = tables.origins.since(0).filter_map(|origin| origin.module);
            modules.into_iter().any(|path| is_within(&tables.strings[path], name))
        })
    }

    /// `bytes` have come to `device`, or have left it.
    fn moved(&self, name: String, device: String, bytes: u64, arrived: bool) {
        let action = if arrived { ModelAction::Load } else { ModelAction::Unload };
        log_model(self.0, action, name, Some((device, bytes)));
    }

    fn watch(&self, model: &Bound<PyAny>) -> ModelWatch {
        live(self.0).inspect(|_| self.0.first_runs.claim(self.0, model));
        let seen_at = CLOCK.fetch_add(1, Ordering::Relaxed);
        let address = model.as_ptr() as usize;
        let (model, collected_at) = Default::default();
        ModelWatch { session: self.0, address, model, seen_at, collected_at }
    }

    /// The live allocations of the modules under `name`, which the report counts as its own.
    fn allocations_of(&self, py: Python, name: &str) -> Vec<Live> {
        let Some(session) = live(self.0) else { return Vec::new() };
        let all = py.detach(|| session.recorder.live_allocations());
        let tables = session.recorder.tables();
        let own = all.iter().filter(|(_, it)| !it.pending).filter_map(|(_, allocation)| {
            let block = allocation.block;
            let device = &tables.devices[tables.placements[block.placement].device];
            (tables.is_of_model(&block, allocation.labels, name))
                .then(|| (device.id.clone(), block.address, block.size))
        });
        own.collect()
    }

    /// `release` is the marker as JSON.
    fn released(&self, release: &str) -> PyResult<()> {
        let mut marker = serde_json::from_str(release)
            .map_err(|error| PyValueError::new_err(error.to_string()))?;
        if let Marker::Release { host_bytes, .. } = &mut marker {
            *host_bytes = resident_bytes();
        }
        live(self.0).inspect(|session| session.recorder.log_marker(marker));
        Ok(())
    }
}

/// The callback of a weak reference to a model. A collection can come at any time, and Python code
/// that ran then could be picked up by `torch.compile`.
#[pyclass(frozen, module = "vramscope._native")]
pub struct ModelWatch {
    session: &'static Session,
    address: usize,
    /// The name, and the device with most of the weights and their bytes.
    model: Mutex<(String, Option<(String, u64)>)>,
    #[pyo3(get)]
    seen_at: u64,
    collected_at: OnceLock<u64>,
}

#[pymethods]
impl ModelWatch {
    /// The collection of a module with no weights, such as a loss, is no event.
    fn describe(&self, name: String, weights: Option<(String, u64)>) {
        *lock(&self.model) = (name, weights);
    }

    #[getter]
    fn collected_at(&self) -> Option<u64> {
        self.collected_at.get().copied()
    }

    fn __call__(&self, _reference: &Bound<PyAny>) {
        self.collected_at.get_or_init(|| CLOCK.fetch_add(1, Ordering::Relaxed));
        if let (name, weights @ Some(_)) = lock(&self.model).clone() {
            // A pipeline may have renamed it since it was described.
            let path = live(self.session).and_then(|it| it.modules.path_at(self.address));
            let name = path.map_or(name, |path| text(self.session, path));
            log_model(self.session, ModelAction::Collect, name, weights);
        }
    }
}

fn live(session: &Session) -> Option<&'static Session> {
    Session::current().filter(|current| std::ptr::eq(*current, session))
}

pub fn log_model(session: &Session, action: ModelAction, name: String, at: Option<(String, u64)>) {
    if let Some(session) = live(session) {
        let ((device, bytes), host_bytes) = (at.unzip(), resident_bytes());
        session.recorder.log_marker(Marker::Model { action, name, device, bytes, host_bytes });
    }
}
