//! The rules of CUDA that the program has broken. A real card answers many of these with wrong
//! data or a late crash, and a program may drop the status of the rest, so they are listed here.

use std::ffi::{CStr, CString};

use crate::refusal;

/// Later ones are only counted.
const MAX_KEPT: usize = 1000;

#[derive(Default)]
pub struct Violations {
    is_loud: bool,
    count: u64,
    /// Callers keep pointers to these, which stay where they are as the list grows.
    messages: Vec<CString>,
    /// What the call in progress has done, which it has yet to put its name to.
    unsigned: Vec<String>,
}

impl Violations {
    pub fn new(is_loud: bool) -> Self {
        Self { is_loud, ..Self::default() }
    }

    pub fn add(&mut self, what: impl Into<String>) {
        self.unsigned.push(what.into());
    }

    /// Ends the call of `function`.
    pub fn sign(&mut self, function: &str) {
        for what in self.unsigned.drain(..) {
            self.count += 1;
            if self.messages.len() < MAX_KEPT {
                let text = format!("{function}: {what}");
                if self.is_loud {
                    refusal::say(&format!("violation in {text}"));
                }
                self.messages.push(CString::new(text).unwrap_or_default());
            }
        }
    }

    pub fn count(&self) -> u64 {
        self.count
    }

    pub fn message(&self, index: usize) -> Option<&CStr> {
        self.messages.get(index).map(CString::as_c_str)
    }
}
