//! Remakes the capture that the empty page offers: a dry run of `finetune.py`, with
//! this machine's name and paths taken out. After `make setup`:
//!
//! ```sh
//! cargo run -p vramscope-viewer --example make_example
//! ```

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use vramscope_shared::format;
use vramscope_shared::model::Table;

const SCRIPT: &str = "finetune.py";
const OUTPUT: &str = "viewer/assets/example.vram";

fn main() -> Result<()> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).parent().context("no workspace")?;
    let scripts = root.join("viewer/examples");
    let folder = tempfile::tempdir()?;
    let recorded = folder.path().join("run.vram");
    let status = Command::new(root.join(".venv/bin/vramscope"))
        .current_dir(&scripts)
        .args(["record", "--dry-run", "24GiB", "--overhead", "500MiB", "-o"])
        .arg(&recorded)
        .arg("--")
        .arg(root.join(".venv/bin/python"))
        .arg(SCRIPT)
        .status()
        .context("cannot run .venv/bin/vramscope; run `make setup` first")?;
    ensure!(status.success(), "the recording failed");

    let mut capture = format::read(&fs::read(recorded)?)?;
    let header = &mut capture.header;
    header.command = vec!["python".to_owned(), SCRIPT.to_owned()];
    (header.host, header.pid, header.started_unix_us) = (None, None, None);
    let mut strings = Table::default();
    for text in capture.tables.strings.since(0) {
        let text = portable(text, &format!("{}/", scripts.display()));
        ensure!(!text.starts_with('/'), "a path of this machine is left: {text}");
        strings.intern(text.into());
    }
    ensure!(strings.len() == capture.tables.strings.len(), "two paths became one");
    capture.tables.strings = strings;
    Ok(fs::write(root.join(OUTPUT), format::write(&capture)?)?)
}

/// A path as it would be with Python in the project's `.venv`, and relative to the project.
fn portable(text: &str, project: &str) -> String {
    match text.rfind("/lib/python3") {
        Some(start) => format!(".venv{}", &text[start..]),
        None => text.strip_prefix(project).unwrap_or(text).to_owned(),
    }
}
