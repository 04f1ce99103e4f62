//! Starts a tracker as `vramscope record`, or else the `VRAMSCOPE_` variables, ask.

use std::fmt::Display;
use std::path::PathBuf;

use serde::Deserialize;
use vramscope_shared::model::{Header, Simulation};
use vramscope_shared::units::parse_size;

use super::{Error, LogLevel, Options, Output, Tracker};
use crate::recorder::with_suffix;

/// What `vramscope record` tells the programs that it runs.
#[derive(Deserialize)]
struct Request {
    output: PathBuf,
    min_size: u64,
    stacks: bool,
    max_stacks_per_s: u32,
    log: Option<String>,
    log_step: u64,
    capture: bool,
    /// Where processes claim their names and say what they wrote.
    folder: PathBuf,
    simulation: Option<Simulation>,
}

pub fn start() -> Result<Option<Tracker>, Error> {
    let request = read("VRAMSCOPE_RECORD", |text| serde_json::from_str::<Request>(text))?;
    let header = Header {
        simulation: request.as_ref().and_then(|request| request.simulation.clone()),
        ..Header::default()
    };
    match request.filter(|request| request.capture) {
        Some(request) => start_for_command(request, header).map(Some),
        None => options()?.map(|options| Tracker::with_header(options, header)).transpose(),
    }
}

fn start_for_command(request: Request, header: Header) -> Result<Tracker, Error> {
    let Request { output, min_size, stacks, max_stacks_per_s, log_step, folder, .. } = request;
    let pid = std::process::id();
    let output = Output::File(match std::fs::create_dir(folder.join("claimed-")) {
        Ok(()) => output,
        // An earlier process of this command has the name.
        Err(_) => with_suffix(&output, &pid.to_string()),
    });
    let log = request.log.and_then(|level| level.parse().ok());
    let options = Options { output, stacks, max_stacks_per_s, min_size, log, log_step };
    let tracker = Tracker::with_header(options, header)?;
    if let Some(path) = tracker.path() {
        // The command may have ended already, and taken its folder with it.
        let note = folder.join(format!("capture-{pid}-native"));
        let _ = std::fs::write(note, path.as_os_str().as_encoded_bytes());
    }
    Ok(tracker)
}

fn options() -> Result<Option<Options>, Error> {
    let path = std::env::var_os("VRAMSCOPE_OUT").filter(|path| !path.is_empty());
    let log = read("VRAMSCOPE_LOG", |level| match level {
        "0" => Ok(None),
        "1" => Ok(Some(LogLevel::Peaks)),
        "2" => Ok(Some(LogLevel::All)),
        _ => level.parse().map(Some),
    })?;
    let (log, defaults) = (log.flatten(), Options::default());
    if path.is_none() && log.is_none() {
        return Ok(None);
    }
    let stacks = read("VRAMSCOPE_STACKS", |text| match text {
        "0" | "1" => Ok(text == "1"),
        _ => Err(format!("{text:?} is neither 0 nor 1")),
    })?;
    Ok(Some(Options {
        output: path.map_or(Output::Nothing, |path| Output::File(path.into())),
        stacks: stacks.unwrap_or(defaults.stacks),
        min_size: read("VRAMSCOPE_MIN_SIZE", parse_size)?.unwrap_or(defaults.min_size),
        log,
        log_step: read("VRAMSCOPE_LOG_STEP", parse_size)?.unwrap_or(defaults.log_step),
        ..defaults
    }))
}

/// An empty variable counts as one that is not set.
fn read<T, E: Display>(
    variable: &'static str,
    parse: impl FnOnce(&str) -> Result<T, E>,
) -> Result<Option<T>, Error> {
    let value = std::env::var_os(variable).filter(|value| !value.is_empty());
    (value.map(|value| parse(&value.to_string_lossy())).transpose())
        .map_err(|cause| Error::Environment { variable, cause: cause.to_string() })
}
