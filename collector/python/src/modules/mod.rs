//! Which `torch.nn.Module` each thread is running.
//!
//! Native code stands in front of `Module.__call__`. It has the GIL there, so it can name a module
//! that it has not seen before, and an allocation then only reads the name.

mod first_runs;
mod names;
mod tree;

use std::sync::OnceLock;

pub use first_runs::FirstRuns;
pub use names::{ModuleNames, text};
use pyo3::ffi::PyObject;
use pyo3::prelude::*;
use vramscope::recorder::PhaseToken;
use vramscope_shared::model::StringId;

use crate::cpython::{Vectorcall, intercept_calls};
use crate::session::Session;
use crate::thread::ThreadState;

static CALL_MODULE: OnceLock<Vectorcall> = OnceLock::new();

/// Installs the hook on `Module.__call__`, and says whether that is a plain function.
#[pyfunction]
pub fn hook_module_calls(call: &Bound<PyAny>) -> PyResult<bool> {
    intercept_calls(call, &CALL_MODULE, call_module)
}

/// A module that is running on this thread.
pub struct Running {
    session: &'static Session,
    path: StringId,
    outer: Option<StringId>,
    /// Of the outermost model.
    phase: Option<PhaseToken>,
}

impl Running {
    pub fn enter(session: &'static Session, module: &Bound<PyAny>) -> Option<Self> {
        let mut place = session.modules.place_of(session, module)?;
        let is_outermost = ThreadState::with(session, |thread| thread.module().is_none())?;
        if is_outermost && session.first_runs.meet(session, module.py(), place) {
            place = session.modules.place_of(session, module)?;
        }
        let (outer, model) = ThreadState::with(session, |thread| {
            let model = place.root.model.filter(|_| !thread.in_model && !thread.in_backward());
            thread.in_model |= model.is_some();
            (thread.set_module(session, Some(place.path)), model)
        })?;
        let phase = model.map(|name| session.recorder.enter_derived_phase(&text(session, name)));
        Some(Self { session, path: place.path, outer, phase })
    }

    pub fn leave(self) {
        if self.session.is_current() {
            ThreadState::with(self.session, |thread| {
                thread.in_model &= self.phase.is_none();
                thread.set_module(self.session, self.outer)
            });
            self.phase.inspect(|&token| self.session.recorder.leave_derived_phase(token));
        }
    }

    /// `output` is null if the call has raised.
    ///
    /// # Safety
    /// `output` must otherwise be a live object.
    unsafe fn label(&self, module: &Bound<PyAny>, output: *mut PyObject) {
        let py = module.py();
        // The C API must not be used while an exception is set.
        let mut raised = [std::ptr::null_mut(); 3];
        let [kind, value, traceback] = &mut raised;
        // SAFETY: the exception is put back as it was taken; for `output`, see above.
        unsafe {
            let output = Borrowed::from_ptr_or_opt(py, output);
            output.is_none().then(|| pyo3::ffi::PyErr_Fetch(kind, value, traceback));
            Session::hook(|session| {
                if std::ptr::eq(session, self.session) && session.labels_in_hooks() {
                    session.label_call(module, self.path, output.as_deref());
                }
            });
            output.is_none().then(|| pyo3::ffi::PyErr_Restore(*kind, *value, *traceback));
        }
    }
}

unsafe extern "C-unwind" fn call_module(
    function: *mut PyObject,
    arguments: *const *mut PyObject,
    count: usize,
    keywords: *mut PyObject,
) -> *mut PyObject {
    // The top bit of the count is a flag.
    let has_self = count << 1 > 0;
    let enter = |session| {
        // SAFETY: CPython calls this with the GIL held, and keeps the arguments alive.
        let module = has_self
            .then(|| unsafe { Borrowed::from_ptr(Python::assume_attached(), *arguments) })?;
        Some((Running::enter(session, &module)?, module))
    };
    let running = Session::hook(enter).flatten();
    let result = CALL_MODULE.get().map_or(std::ptr::null_mut(), |call| {
        // SAFETY: the call that CPython meant to make.
        unsafe { call(function, arguments, count, keywords) }
    });
    if let Some((running, module)) = running {
        // SAFETY: the result is null or a new reference.
        unsafe { running.label(&module, result) };
        running.leave();
    }
    result
}
