//! Runs someone's program with the recorder inside it.
//!
//! A `sitecustomize` module on `PYTHONPATH` reaches every way of starting Python: a script, `-m`, a
//! console script, a shell wrapper. The folder that holds it is also where the program reports back.

#[cfg(unix)]
mod signals;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};

use anyhow::{Context, anyhow};
use serde::Serialize;
use vramscope_shared::model::Simulation;

use crate::dry_run::DryRun;
use crate::recorder::LogLevel;

/// What the Python package is asked to do.
#[derive(Serialize)]
pub struct Request {
    pub output: PathBuf,
    pub min_size: u64,
    pub stacks: bool,
    pub max_stacks_per_s: u32,
    pub log: Option<LogLevel>,
    pub log_step: u64,
    /// False when the program is only to be run, on the simulated GPU or the tracking allocator.
    pub capture: bool,
    /// Set where the tracking allocator is to replace PyTorch's.
    pub allocator: Option<AllocatorRequest>,
}

#[derive(Serialize)]
pub struct AllocatorRequest {
    pub limit: Option<u64>,
    pub spill: bool,
}

#[derive(Serialize)]
struct Message<'a> {
    #[serde(flatten)]
    request: &'a Request,
    folder: &'a Path,
    /// Whether the command is Python itself, rather than something that may start one.
    is_python: bool,
    simulation: Option<Simulation>,
}

pub struct Outcome {
    /// As a shell would give it.
    pub status: u8,
    pub captures: Vec<PathBuf>,
    /// A Python that could not import the package, and its error.
    pub missing_package: Option<(String, String)>,
}

pub fn run(
    program: &OsString,
    arguments: &[OsString],
    request: &Request,
    dry_run: Option<&DryRun>,
) -> anyhow::Result<Outcome> {
    let folder = tempfile::Builder::new().prefix("vramscope-").tempdir();
    let folder = folder.context("cannot make a temporary folder")?;
    std::fs::write(folder.path().join("sitecustomize.py"), include_str!("sitecustomize.py"))
        .context("cannot write to the temporary folder")?;
    let name = Path::new(program).file_name().unwrap_or_default().to_string_lossy();
    let message = Message {
        request,
        folder: folder.path(),
        is_python: name.starts_with("python"),
        simulation: dry_run.map(DryRun::simulation),
    };

    let mut command = Command::new(program);
    command
        .args(arguments)
        .env("PYTHONPATH", prepend("PYTHONPATH", folder.path())?)
        .env("VRAMSCOPE_RECORD", serde_json::to_string(&message).context("bad output path")?)
        .env_remove("VRAMSCOPE_STARTED")
        .env_remove("VRAMSCOPE_PARENT")
        // A launcher that runs this command once for each rank chooses the names itself.
        .env("VRAMSCOPE_CLAIMED_RANK", std::env::var_os("RANK").unwrap_or_default());
    let _simulator = dry_run.map(|dry_run| dry_run.install(&mut command)).transpose()?;
    let status = wait_for(&mut command).map_err(|error| {
        let hint = if name.ends_with(".py") { "; put `python` before it" } else { "" };
        anyhow!("cannot run {}: {}{hint}", program.display(), error.kind())
    })?;

    let read =
        |note: PathBuf| Some(String::from_utf8_lossy(&std::fs::read(note).ok()?).into_owned());
    let notes = std::fs::read_dir(folder.path()).into_iter().flatten().flatten();
    let captures = notes.filter(|note| note.file_name().to_string_lossy().starts_with("capture-"));
    let missing = read(folder.path().join("missing")).unwrap_or_default();
    Ok(Outcome {
        status,
        captures: captures.filter_map(|note| read(note.path())).map(PathBuf::from).collect(),
        missing_package: missing
            .split_once('\0')
            .map(|(python, error)| (python.into(), error.into())),
    })
}

/// The search path in `variable` with `first` in front.
fn prepend(variable: &str, first: &Path) -> anyhow::Result<OsString> {
    let rest = std::env::var_os(variable).filter(|rest| !rest.is_empty());
    let paths = [first.to_owned()].into_iter().chain(rest.iter().flat_map(std::env::split_paths));
    std::env::join_paths(paths).with_context(|| format!("cannot put {first:?} on {variable}"))
}

#[cfg(unix)]
fn wait_for(command: &mut Command) -> std::io::Result<u8> {
    use std::os::unix::process::ExitStatusExt;
    let status: ExitStatus = signals::run_forwarding(command)?;
    Ok(status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8)
}

#[cfg(not(unix))]
fn wait_for(command: &mut Command) -> std::io::Result<u8> {
    let status: ExitStatus = command.status()?;
    Ok(status.code().and_then(|code| u8::try_from(code).ok()).unwrap_or(1))
}
