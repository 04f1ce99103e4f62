//! An object's own attributes, read without running any of its code.

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString};

#[inline]
pub fn attributes<'py>(object: &Bound<'py, PyAny>) -> Option<Bound<'py, PyDict>> {
    // SAFETY: it takes any object, and gives a new reference or sets an error.
    let dict = unsafe {
        let dict = pyo3::ffi::PyObject_GenericGetDict(object.as_ptr(), std::ptr::null_mut());
        Bound::from_owned_ptr_or_err(object.py(), dict)
    };
    dict.ok()?.cast_into().ok()
}

#[inline]
pub fn attribute<'py>(
    object: &Bound<'py, PyAny>,
    name: &Bound<'py, PyString>,
) -> Option<Bound<'py, PyAny>> {
    attributes(object)?.get_item(name).ok()?
}
