//! A copy of the capture that a run is about to replace, in case the run gets nowhere.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::path::Path;

use crate::cli::output;

/// In a temporary file that has no name.
pub struct Earlier(File);

impl Earlier {
    pub fn keep(path: &Path) -> Option<Self> {
        path.metadata().ok().filter(|found| found.is_file() && found.len() > 0)?;
        let mut copy = tempfile::tempfile().ok()?;
        io::copy(&mut File::open(path).ok()?, &mut copy).ok()?;
        Some(Self(copy))
    }

    pub fn restore(mut self, path: &Path) -> io::Result<()> {
        let mut content = Vec::new();
        self.0.rewind()?;
        self.0.read_to_end(&mut content)?;
        output::replace_file(path, &content)
    }
}
