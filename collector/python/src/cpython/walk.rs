//! A breadth-first walk over the references that Python's collector knows of.
//!
//! It reaches a million objects in a program that has imported a few libraries, which takes seconds
//! in Python. So this passes through ordinary objects natively, and hands the caller only those of
//! the types that it asks for, whose references the caller then adds itself. No code of the walked
//! objects runs, and nothing is collected.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;
use std::ffi::{c_int, c_void};
use std::time::{Duration, Instant};

use pyo3::ffi::{self, PyObject};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList, PyTuple, PyType};
use rustc_hash::FxHashMap;

use super::types::knows_object_layout;

type Objects<'py> = Vec<Bound<'py, PyAny>>;

/// The clock is read once in so many objects.
const CLOCK_INTERVAL: usize = 1024;

#[pyclass(module = "vramscope._native")]
pub struct Walk {
    /// Each object that was met, which keeps its address from being reused, and what led to it.
    met: FxHashMap<usize, (Py<PyAny>, Option<usize>)>,
    /// A later queue waits until all earlier ones are empty.
    queues: Vec<VecDeque<usize>>,
    stops: Vec<Py<PyType>>,
    deferred: Vec<(Py<PyType>, usize)>,
    /// For each type, whether it is among `stops`, and its queue.
    types: FxHashMap<usize, (bool, usize)>,
    deadline: Instant,
    #[pyo3(get)]
    timed_out: bool,
}

#[pymethods]
impl Walk {
    /// Objects wait in queue 0, but for those of a type in `deferred`.
    #[new]
    fn new(stops: Vec<Py<PyType>>, deferred: Vec<(Py<PyType>, usize)>, seconds: f64) -> Self {
        let (met, queues, types) = Default::default();
        let deadline = Instant::now() + Duration::from_secs_f64(seconds);
        Self { met, queues, stops, deferred, types, deadline, timed_out: false }
    }

    /// Adds a place to start from. With no `queue`, it is a place that the walk must not enter.
    #[pyo3(signature = (root, queue = None))]
    fn add_root(&mut self, root: Bound<PyAny>, queue: Option<usize>) {
        self.meet(root, None, queue);
    }

    /// Adds places that the walk must not enter.
    fn bar(&mut self, places: Vec<Bound<PyAny>>) {
        for place in places {
            self.meet(place, None, None);
        }
    }

    fn add(&mut self, parent: &Bound<PyAny>, children: Vec<Bound<PyAny>>) {
        for child in children {
            self.follow(child, parent.as_ptr() as usize);
        }
    }

    fn has_met(&self, object: &Bound<PyAny>) -> bool {
        self.met.contains_key(&(object.as_ptr() as usize))
    }

    /// Walks on to the next object of a type in `stops`.
    fn next_stop<'py>(&mut self, py: Python<'py>) -> Option<Bound<'py, PyAny>> {
        for count in 0.. {
            if count % CLOCK_INTERVAL == 0 && self.is_late() {
                break;
            }
            let address = self.queues.iter_mut().find_map(VecDeque::pop_front)?;
            let object = self.met[&address].0.bind(py).clone();
            if self.facts(&object).0 {
                return Some(object);
            }
            for child in referents(&object) {
                self.follow(child, address);
            }
        }
        None
    }

    /// From a root to `object`.
    fn path_to(&self, object: &Bound<PyAny>) -> Vec<Py<PyAny>> {
        let last = self.met.get(&(object.as_ptr() as usize));
        let path = std::iter::successors(last, |(_, parent)| self.met.get(&(*parent)?));
        let mut path: Vec<_> = path.map(|(link, _)| link.clone_ref(object.py())).collect();
        path.reverse();
        path
    }

    /// Sorts out the objects that the walk has not met, as the collector would: one is garbage if
    /// all references to it come from other garbage. Returns the garbage, the instances of
    /// `wanted` among the rest, and the lists and dicts that something unseen refers to.
    fn unmet<'py>(
        &mut self,
        wanted: &Bound<'py, PyType>,
    ) -> PyResult<(Objects<'py>, Objects<'py>, Objects<'py>)> {
        let all = wanted.py().import("gc")?.call_method0("get_objects")?.cast_into::<PyList>()?;
        let unmet: Vec<_> = all.into_iter().filter(|object| !self.has_met(object)).collect();
        let positions: FxHashMap<*mut PyObject, usize> =
            unmet.iter().map(Bound::as_ptr).zip(0..).collect();
        let children = |parent: usize| {
            let children = referents(&unmet[parent]).into_iter();
            children.filter_map(|child| positions.get(&child.as_ptr()).copied())
        };
        // One reference to each is that of `unmet` itself.
        // SAFETY: the objects are alive.
        let count = |object: &Bound<PyAny>| unsafe { ffi::Py_REFCNT(object.as_ptr()) } - 1;
        let mut from_outside: Vec<isize> = unmet.iter().map(count).collect();
        for parent in 0..unmet.len() {
            if parent % CLOCK_INTERVAL == 0 && self.is_late() {
                return Ok(Default::default());
            }
            for child in children(parent) {
                from_outside[child] -= 1;
            }
        }
        let mut is_alive: Vec<bool> = from_outside.into_iter().map(|count| count > 0).collect();
        let mut waiting: Vec<usize> = (0..unmet.len()).filter(|&at| is_alive[at]).collect();
        let is_container = |object: &Bound<PyAny>| {
            object.is_exact_instance_of::<PyList>() || object.is_exact_instance_of::<PyDict>()
        };
        let loose = waiting.iter().map(|&at| unmet[at].clone()).filter(is_container).collect();
        while let Some(parent) = waiting.pop() {
            waiting
                .extend(children(parent).filter(|&at| !std::mem::replace(&mut is_alive[at], true)));
        }
        let (mut garbage, mut alive) = (Vec::new(), Vec::new());
        for (object, is_alive) in unmet.into_iter().zip(is_alive) {
            if !is_alive {
                garbage.push(object);
            } else if is_a(&object, wanted.as_unbound()) {
                alive.push(object);
            }
        }
        Ok((garbage, alive, loose))
    }
}

impl Walk {
    fn is_late(&mut self) -> bool {
        self.timed_out |= Instant::now() > self.deadline;
        self.timed_out
    }

    fn follow(&mut self, child: Bound<PyAny>, parent: usize) {
        let (is_stop, queue) = self.facts(&child);
        if is_stop || has_referents(&child) {
            self.meet(child, Some(parent), Some(queue));
        }
    }

    fn meet(&mut self, object: Bound<PyAny>, parent: Option<usize>, queue: Option<usize>) {
        let address = object.as_ptr() as usize;
        if let Entry::Vacant(slot) = self.met.entry(address) {
            slot.insert((object.unbind(), parent));
            if let Some(queue) = queue {
                self.queues.resize_with(self.queues.len().max(queue + 1), VecDeque::new);
                self.queues[queue].push_back(address);
            }
        }
    }

    fn facts(&mut self, object: &Bound<PyAny>) -> (bool, usize) {
        *self.types.entry(object.get_type_ptr() as usize).or_insert_with(|| {
            let queue = self.deferred.iter().find(|(class, _)| is_a(object, class));
            (self.stops.iter().any(|class| is_a(object, class)), queue.map_or(0, |found| found.1))
        })
    }
}

/// By type: `isinstance` asks an object for its `__class__`, which a lazy proxy may act on.
pub fn is_a(object: &Bound<PyAny>, class: &Py<PyType>) -> bool {
    // SAFETY: both are live objects, and the second is a type.
    unsafe { ffi::PyObject_TypeCheck(object.as_ptr(), class.as_ptr().cast()) != 0 }
}

/// The collector does not track a tuple or a dict that holds only arrays, which may lie in tensors.
fn has_referents(object: &Bound<PyAny>) -> bool {
    // SAFETY: the object is alive.
    let is_tracked = unsafe { ffi::PyObject_GC_IsTracked(object.as_ptr()) } != 0;
    is_tracked
        || object.is_exact_instance_of::<PyTuple>()
        || object.is_exact_instance_of::<PyDict>()
}

/// What `gc.get_referents` gives.
fn referents<'py>(object: &Bound<'py, PyAny>) -> Vec<Bound<'py, PyAny>> {
    unsafe extern "C" fn note(child: *mut PyObject, found: *mut c_void) -> c_int {
        // SAFETY: `found` is the vector below.
        unsafe { (*found.cast::<Vec<*mut PyObject>>()).push(child) };
        0
    }
    // Without the GIL, other threads change an object meanwhile unless the collector stops them.
    if !knows_object_layout(object.py()) {
        let found =
            object.py().import("gc").and_then(|gc| gc.call_method1("get_referents", (object,)));
        return found.and_then(|found| found.extract()).unwrap_or_default();
    }
    let mut found: Vec<*mut PyObject> = Vec::new();
    // SAFETY: the slot has this signature, and may be called on such an object. It runs no Python,
    // so the children are still alive when their references are taken.
    unsafe {
        let slot = ffi::PyType_GetSlot(object.get_type_ptr(), ffi::Py_tp_traverse);
        if !slot.is_null() && has_referents(object) {
            let traverse: ffi::traverseproc = std::mem::transmute(slot);
            traverse(object.as_ptr(), note, (&raw mut found).cast());
        }
        let owned = |child| Bound::from_borrowed_ptr_or_opt(object.py(), child);
        found.into_iter().filter_map(owned).collect()
    }
}
