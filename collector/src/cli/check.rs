//! `vramscope check`: a gate for a CI job.

use std::path::PathBuf;

use clap::ArgGroup;
use clap::builder::PossibleValuesParser;
use vramscope_shared::analysis::{Criteria, Growth};
use vramscope_shared::report::{Check, FINDING_KINDS};
use vramscope_shared::units::parse_size;

use super::input::{self, Selection};
use super::output;

/// The exit status of a check that failed.
const FAILED: u8 = 1;

const EXAMPLES: &str = "\
Examples:
  vramscope check run.vram --max-peak 20GiB --deny oom
  vramscope check run.vram --baseline main.vram --max-growth 5%

Exit status: 0 passed, 1 failed, 2 bad usage or input. A run that did not finish fails.";

/// Fail when a run takes too much memory, has grown, or has a finding that you deny
#[derive(clap::Args)]
#[command(after_help = EXAMPLES, mut_arg("older_than", |flag| flag.hide(true)))]
#[command(mut_arg("top", |flag| flag.help("Show N of the origins that grew [default: 8]")))]
#[command(group(ArgGroup::new("criterion").required(true).multiple(true)))]
pub struct Args {
    /// A capture or another tool's file; - reads standard input
    file: PathBuf,
    /// The highest peak that any GPU may have, such as 20GiB
    #[arg(long, value_name = "SIZE", value_parser = parse_size, group = "criterion")]
    max_peak: Option<u64>,
    /// An earlier run, for --max-growth
    #[arg(long, value_name = "FILE", requires = "max_growth", group = "criterion")]
    baseline: Option<PathBuf>,
    /// How far a peak may exceed the baseline's, such as 5% or 200MiB
    #[arg(long, value_name = "N%|SIZE", requires = "baseline")]
    max_growth: Option<Growth>,
    /// The kinds of finding that fail the check, with commas between them
    #[arg(long, value_name = "KIND", value_delimiter = ',', group = "criterion")]
    #[arg(value_parser = PossibleValuesParser::new(FINDING_KINDS.iter().copied()))]
    deny: Vec<String>,
    #[command(flatten)]
    selection: Selection,
}

pub fn run(args: Args) -> anyhow::Result<u8> {
    if let Some(baseline) = &args.baseline {
        input::refuse_stdin_twice(&args.file, baseline)?;
    }
    let report = args.selection.report(&args.file, None)?;
    let baseline = args.baseline.map(|file| args.selection.report(&file, None)).transpose()?;
    let baseline = baseline.as_ref().zip(args.max_growth);
    let check =
        Check::new(&report, &Criteria { max_peak: args.max_peak, baseline, deny: &args.deny });
    output::print(check.to_text(args.selection.top).as_bytes())?;
    Ok(if check.passed() { 0 } else { FAILED })
}
