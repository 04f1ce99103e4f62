//! What happens when a model that the program has not named first runs: a pipeline may have a name
//! for it, and its collection becomes an event, also if the Python package never meets it.

use std::sync::Mutex;

use pyo3::prelude::*;
use pyo3::types::{PyCFunction, PyWeakrefReference};
use rustc_hash::FxHashMap;
use vramscope::recorder::lock;
use vramscope_shared::model::ModelAction;

use super::names::{Place, text};
use super::tree::{component_name, has_parameters, tree};
use crate::cpython::FrameLayout;
use crate::releases::log_model;
use crate::session::Session;

#[derive(Default)]
pub struct FirstRuns(Mutex<FxHashMap<usize, Watch>>);

struct Watch {
    /// Dropping it cancels its callback.
    _reference: Py<PyWeakrefReference>,
    has_run: bool,
    /// The Python package logs this model's collection itself, with its size.
    is_claimed: bool,
}

impl FirstRuns {
    /// Says whether the model that `place` lies in has been renamed.
    #[inline]
    pub fn meet(&self, session: &'static Session, py: Python, place: Place) -> bool {
        let is_new = |address: &usize| lock(&self.0).get(address).is_none_or(|it| !it.has_run);
        let address = place.root.unnamed_model.filter(is_new);
        let Some(model) = address.and_then(|it| session.modules.at_address(py, it)) else {
            return false;
        };
        let callers = FrameLayout::learnt().map(|layout| layout.first_arguments(py));
        let name = callers.iter().flatten().find_map(|caller| component_name(caller, &model));
        name.as_ref().inspect(|name| session.modules.rename(session, &model, name));
        self.watch(session, &model, |watch| watch.has_run = true);
        name.is_some()
    }

    pub fn claim(&self, session: &'static Session, model: &Bound<PyAny>) {
        self.watch(session, model, |watch| watch.is_claimed = true);
    }

    pub fn clear(&self) {
        drop(std::mem::take(&mut *lock(&self.0)));
    }

    #[cold]
    fn watch(&self, session: &'static Session, model: &Bound<PyAny>, note: fn(&mut Watch)) {
        let (py, address) = (model.py(), model.as_ptr() as usize);
        let has_weights = tree(model, "").iter().any(|(module, _)| has_parameters(module));
        let name = session.modules.place_of(session, model).map(|place| text(session, place.path));
        let name = name.filter(|_| has_weights);
        let collected = PyCFunction::new_closure(py, None, None, move |_, _| {
            // In a forked child the lock may be in any state.
            let watch = session.is_current().then(|| lock(&session.first_runs.0).remove(&address));
            let is_unclaimed = watch.flatten().is_some_and(|watch| !watch.is_claimed);
            if let Some(name) = name.clone().filter(|_| is_unclaimed) {
                log_model(session, ModelAction::Collect, name, None);
            }
        });
        let Ok(weak) = collected.and_then(|it| PyWeakrefReference::new_with(model, it)) else {
            return;
        };
        let mut spare = Some(weak.unbind());
        let mut all = lock(&self.0);
        if !all.contains_key(&address)
            && let Some(_reference) = spare.take()
        {
            all.insert(address, Watch { _reference, has_run: false, is_claimed: false });
        }
        all.get_mut(&address).into_iter().for_each(note);
    }
}
