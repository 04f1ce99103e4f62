//! `vramscope convert`: writes a file as a capture or a page, or its report as JSON or Markdown.

use std::path::{Path, PathBuf};

use same_file::Handle;

use super::input::{self, Selection, file_error};
use super::report::{self, Format};
use super::{output, redaction};

const EXAMPLES: &str = "\
Examples:
  vramscope convert snapshot.pickle -o run.vram
  vramscope convert run.vram -o run.html --redact
  vramscope convert run.vram -o report.md --top 20";

/// Write a file as a capture or a page, or its report as JSON or Markdown
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// A capture or another tool's file; - reads standard input
    file: PathBuf,
    /// The file to write or replace: NAME.vram, NAME.html, NAME.json or NAME.md
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,
    /// Take out the home folder, the host name and the command line
    #[arg(long)]
    redact: bool,
    #[command(flatten, next_help_heading = "For .json and .md")]
    selection: Selection,
}

pub fn run(Args { file, output: out, redact, selection }: Args) -> anyhow::Result<u8> {
    if is_input(&file, &out) {
        return Err(file_error(&out, "it is the file being converted; choose another name"));
    }
    let extension = out.extension().unwrap_or_default().to_ascii_lowercase();
    let content = match extension.to_str() {
        Some("json") => report::render(&file, &selection, Format::Json, redact)?.into_bytes(),
        Some("md") => report::render(&file, &selection, Format::Markdown, redact)?.into_bytes(),
        Some("vram" | "html") if selection != Selection::default() => {
            let flags = "--device, --top, --own and --since-reset";
            let cause = format!("a capture keeps everything; {flags} are for .json and .md");
            return Err(file_error(&out, cause));
        }
        Some("vram") => capture(&file, redact)?.0,
        #[cfg(feature = "viewer")]
        Some("html") => {
            let (capture, name) = capture(&file, redact)?;
            super::site::one_file::page(&name, &capture).map_err(|error| file_error(&out, error))?
        }
        #[cfg(not(feature = "viewer"))]
        Some("html") => return Err(file_error(&out, "this vramscope was built without the page")),
        _ => anyhow::bail!(
            "{}: the name must end in .vram, .json or .md, or in .html for a page",
            out.display()
        ),
    };
    output::replace_file(&out, &content).map_err(|error| file_error(&out, error))?;
    Ok(0)
}

/// `file` as the bytes of a capture, and the name to show for it.
fn capture(file: &Path, redact: bool) -> anyhow::Result<(Vec<u8>, String)> {
    let mut capture = input::open(file)?;
    let mut name =
        if input::is_stdin(file) { "run.vram".to_owned() } else { input::file_name(file) };
    if !capture.complete {
        output::warning(file, "it is incomplete, and so is what is written from it");
    }
    if redact {
        (capture, name) = redaction::capture(capture, &name, file)?;
    }
    let bytes =
        vramscope_shared::format::write(&capture).map_err(|error| file_error(file, error))?;
    Ok((bytes, name))
}

/// Whether `out` is the input, by any name or link.
fn is_input(file: &Path, out: &Path) -> bool {
    // Opening a named pipe would wait, and a pipe is nothing that can be replaced.
    let regular = |path: &Path| path.is_file().then(|| Handle::from_path(path).ok()).flatten();
    let input = if input::is_stdin(file) { Handle::stdin().ok() } else { regular(file) };
    input.is_some() && input == regular(out)
}
