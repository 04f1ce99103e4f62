//! `vramscope diff`: what a change did to the peak.

use std::path::PathBuf;

use anyhow::ensure;
use vramscope_shared::report::Diff;

use super::input::{self, Selection};
use super::output;
use super::report::Format;

const EXAMPLES: &str = "\
Examples:
  vramscope diff before.vram after.vram
  vramscope diff snapshot.pickle run.vram --device cuda:1 --format md";

/// Show what a change did to the peak, and which lines account for it
#[derive(clap::Args)]
#[command(after_help = EXAMPLES, mut_arg("older_than", |flag| flag.hide(true)))]
pub struct Args {
    /// The earlier run: a capture or another tool's file
    before: PathBuf,
    /// The later run, in any format
    after: PathBuf,
    /// text fits one screen; md and json have everything
    #[arg(long, value_enum, default_value_t = Format::Text)]
    format: Format,
    #[command(flatten)]
    selection: Selection,
}

pub fn run(Args { before, after, format, mut selection }: Args) -> anyhow::Result<u8> {
    input::refuse_stdin_twice(&before, &after)?;
    // Chosen afterwards, since a device may be in only one file, or have another number there.
    let device = selection.device.take();
    let mut diff = Diff::new(&selection.report(&before, None)?, &selection.report(&after, None)?);
    if let Some(wanted) = device {
        let known: Vec<String> = diff.devices.iter().map(|device| device.id.clone()).collect();
        diff.devices.retain(|device| device.is_called(&wanted));
        ensure!(!diff.devices.is_empty(), "neither run used {wanted:?}; choose from {known:?}");
    }
    let result = match format {
        Format::Text => diff.to_text(selection.top),
        Format::Markdown => diff.to_markdown(selection.top),
        Format::Json => {
            diff.warnings.iter().for_each(|text| output::message(&format!("warning: {text}")));
            diff.keep_top(selection.top.unwrap_or(usize::MAX));
            diff.to_json()
        }
    };
    output::print(result.as_bytes())?;
    Ok(0)
}
