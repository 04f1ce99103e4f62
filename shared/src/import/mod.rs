//! Readers of the files that other tools write, one module to a format. [`crate::open`] chooses
//! among them.

pub(crate) mod compression;
pub(crate) mod foreign;
pub mod limits;
pub(crate) mod memtrace;
pub(crate) mod mmgp;
pub(crate) mod own_report;
pub(crate) mod pickle;
mod records;
pub(crate) mod snapshot;
pub(crate) mod step_probe;
pub(crate) mod text;
pub(crate) mod trace;
pub(crate) mod trace_plot;

pub use compression::{Compression, CompressionError};
pub use pickle::PickleError;
pub use snapshot::SnapshotError;

pub(crate) use text::Line;

use crate::model::InvalidRecord;
use crate::report::printable;

/// One line that reads well after `FILE: `.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ImportError(pub String);

impl From<InvalidRecord> for ImportError {
    fn from(error: InvalidRecord) -> Self {
        Self(error.to_string())
    }
}

/// Text from a file, made fit to stand in a one-line message.
fn quote(text: &str) -> String {
    format!("\"{}\"", printable(&shorten(text, 48)).replace('"', "\\\""))
}

fn shorten(text: &str, characters: usize) -> String {
    match text.char_indices().nth(characters) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}
