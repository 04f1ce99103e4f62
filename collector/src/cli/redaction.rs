//! `--redact`: hides what a file says of the machine that it was made on, and of this one.

use std::path::Path;

use vramscope_shared::model::Capture;
use vramscope_shared::redact::Redactor;
use vramscope_shared::report::Report;

use super::input::file_error;

fn redactor() -> Redactor {
    let (home, host) = (std::env::home_dir(), gethostname::gethostname());
    Redactor::new(home.as_deref().and_then(Path::to_str), host.to_str())
}

/// With the `name` to show for it: PyTorch names a trace after its host.
pub fn capture(capture: Capture, name: &str, file: &Path) -> anyhow::Result<(Capture, String)> {
    let mut redactor = redactor();
    let capture = redactor.capture(capture).map_err(|error| file_error(file, error))?;
    Ok((capture, redactor.text(name)))
}

pub fn report(report: Report, file: &Path) -> anyhow::Result<Report> {
    redactor().report(report).map_err(|error| file_error(file, error))
}
