//! `vramscope report`: what fills the peak, as text, Markdown or JSON.

use std::path::{Path, PathBuf};

use vramscope_shared::report::Comparison;

use super::input::{self, Selection, file_error};
use super::{output, redaction};

const EXAMPLES: &str = "\
Examples:
  vramscope report run.vram
  vramscope report captures/
  vramscope report snapshot.pickle --device cuda:1 --top 40
  vramscope report run.vram --format json | jq '.devices[0].peak_requested_bytes'";

/// Show what fills the peak of each phase, and which line made it
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// A capture or another tool's file, or a folder of them to compare; - reads standard input
    #[arg(value_name = "FILE|DIR")]
    file: PathBuf,
    /// text fits one screen; md and json have everything
    #[arg(long, value_enum, default_value_t = Format::Text)]
    format: Format,
    /// Add to the text each pool, the totals by origin, and the largest and oldest allocations
    #[arg(long)]
    full: bool,
    #[command(flatten)]
    selection: Selection,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Format {
    Text,
    #[value(name = "md", alias = "markdown")]
    Markdown,
    Json,
}

pub fn run(args: Args) -> anyhow::Result<u8> {
    let Args { file, format, full, selection } = args;
    let result = if file.is_dir() && !input::is_stdin(&file) {
        anyhow::ensure!(!full, "--full needs one capture, not a folder");
        compare(&file, &selection, format)?
    } else if full && format == Format::Text {
        let (report, top) = (selection.report(&file, None)?, selection.top);
        top.map_or_else(|| report.to_text(), |top| report.to_text_top(top))
            + &report.to_text_totals(top)
    } else {
        render(&file, &selection, format, false)?
    };
    output::print(result.as_bytes())?;
    Ok(0)
}

/// The comparison of the captures in `folder`.
fn compare(folder: &Path, selection: &Selection, format: Format) -> anyhow::Result<String> {
    let (mut reports, mut left_out) = (Vec::new(), Vec::new());
    for file in input::files_in(folder)? {
        let report = match input::open(&file) {
            Err(error) if !input::should_have_opened(&file, &error) => continue,
            opened => opened.and_then(|capture| selection.report_on(capture, &file, None)),
        };
        match report {
            Ok(report) => reports.push((input::file_name(&file), report)),
            Err(error) => left_out.push(format!("left out {error:#}")),
        }
    }
    let why = left_out.first().map(|first| format!(" that can be used; {first}"));
    let warnings = left_out.into_iter().chain(Comparison::of_earlier_runs(&reports)).collect();
    let comparison = Comparison::new(&reports, warnings).ok_or_else(|| {
        file_error(folder, format!("there is no capture in this folder{}", why.unwrap_or_default()))
    })?;
    Ok(match format {
        Format::Text => comparison.to_text(selection.top),
        Format::Markdown => comparison.to_markdown(selection.top),
        Format::Json => {
            comparison
                .warnings
                .iter()
                .for_each(|text| output::message(&format!("warning: {text}")));
            comparison.to_json()
        }
    })
}

/// The report on `file`.
pub fn render(
    file: &Path,
    selection: &Selection,
    format: Format,
    redact: bool,
) -> anyhow::Result<String> {
    // Text and Markdown cut their own tables: it takes every group to find the top line.
    let report = selection.report(file, selection.top.filter(|_| format == Format::Json))?;
    let report = if redact { redaction::report(report, file)? } else { report };
    Ok(match (format, selection.top) {
        (Format::Text, None) => report.to_text(),
        (Format::Text, Some(top)) => report.to_text_top(top),
        (Format::Markdown, None) => report.to_markdown(),
        (Format::Markdown, Some(top)) => report.to_markdown_top(top),
        (Format::Json, _) => {
            // A script that picks one field would never see them.
            report.warnings.iter().for_each(|warning| output::warning(file, warning));
            report.to_json()
        }
    })
}
