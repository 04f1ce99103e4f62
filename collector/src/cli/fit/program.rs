//! Runs the program at one value, and reads from its captures whether it fitted.

use std::ffi::OsString;
use std::io::Write;
use std::path::Path;

use anyhow::{Context, anyhow, bail};
use vramscope_shared::analysis::{Analysis, DeviceReport, FindingKind, Options, Report, Trial};
use vramscope_shared::model::is_gpu;

use super::answer::Run;
use crate::cli::input;
use crate::cli::record::{DEFAULT_OUTPUT, closing, explain_no_capture};
use crate::dry_run::DryRun;
use crate::launch;
use crate::recorder::job::NewJob;
use crate::session::Request;

pub const PLACEHOLDER: &str = "{}";
/// Of a program that has failed, so many of the last lines are shown.
const LINES_SHOWN: usize = 40;

pub struct Program<'a> {
    pub command: &'a [OsString],
    pub steps: Option<u64>,
}

pub struct Outcome {
    pub run: Run,
    /// Of the job's fullest process.
    pub trial: Trial,
    /// The name of the real card.
    pub card: Option<String>,
    /// Why a real run may differ, each as a sentence.
    pub doubts: Vec<String>,
    /// How many rows the batches of its loaders had, where a dry run has seen that.
    pub batch_sizes: Vec<u64>,
}

impl Program<'_> {
    pub fn takes_value(&self) -> bool {
        self.command.iter().any(|word| word.to_str().is_some_and(|word| word.contains(PLACEHOLDER)))
    }

    /// A program that fails for another reason than memory is an error, and its output is shown.
    pub fn run(&self, value: u64, dry_run: Option<&DryRun>) -> anyhow::Result<Outcome> {
        let filled = |word: &OsString| {
            word.to_str()
                .map_or(word.clone(), |word| word.replace(PLACEHOLDER, &value.to_string()).into())
        };
        let command: Vec<OsString> = self.command.iter().map(filled).collect();
        let (program, arguments) = command.split_first().context("no command was given")?;
        let folder = tempfile::Builder::new().prefix("vramscope-").tempdir();
        let folder = folder.context("cannot make a temporary folder")?;
        let log_path = folder.path().join("output.txt");
        let log =
            std::fs::File::create(&log_path).context("cannot write to the temporary folder")?;
        let job = NewJob::begin(&folder.path().join(DEFAULT_OUTPUT), None, None)?;
        let request = Request {
            output: job.output,
            job: Some(job.job),
            steps: self.steps,
            stacks: true,
            ..Request::default()
        };
        let launched = launch::run(program, arguments, &request, dry_run, Some(&log))?;
        if launched.captures.is_empty() {
            if launched.status != 0 && launched.missing_package.is_none() {
                return Err(failure(&log_path, value, launched.status));
            }
            explain_no_capture(&launched, &request, dry_run.is_some());
            bail!("the run at {value} left no capture");
        }
        let mut processes = Vec::new();
        for path in closing::close(&request.output, &launched).captures {
            let options =
                Options { top: Some(0), all_runs: true, since_reset: None, ..Options::default() };
            let analysis = Analysis::new(input::open_whole(&path)?, options)?;
            processes.push((analysis.report(), analysis));
        }
        let fits = !processes.iter().any(|(report, _)| has_run_out(report));
        if launched.withheld.was_interrupted || (fits && launched.status != 0) {
            return Err(failure(&log_path, value, launched.status));
        }
        let fullest =
            processes.iter().max_by_key(|(report, _)| (has_run_out(report), report.fullness()));
        let outcome = fullest.and_then(|(report, analysis)| outcome(report, analysis, value, fits));
        outcome.with_context(|| {
            format!("at {value} the program used no GPU memory; without a GPU, give --dry-run CARD")
        })
    }
}

/// A program that catches the error has not run at the value that it was given.
fn has_run_out(report: &Report) -> bool {
    let is_oom = |finding: &vramscope_shared::analysis::Finding| {
        finding.kind == FindingKind::Oom && finding.device.as_deref().is_some_and(is_gpu)
    };
    report.source.probes > 0 || report.findings.iter().any(is_oom)
}

fn outcome(report: &Report, analysis: &Analysis, value: u64, fits: bool) -> Option<Outcome> {
    let device = report.main_device().filter(|device| is_gpu(&device.id))?;
    let verdict = report.verdict.as_ref();
    let of_verdict = verdict.and_then(|verdict| verdict.required_bytes);
    let leak = report.findings.iter().find(|finding| finding.kind == FindingKind::Leak);
    let mut doubts: Vec<String> =
        leak.map(|leak| format!("A longer run needs more. {}", leak.text)).into_iter().collect();
    doubts.extend(
        verdict.filter(|_| fits).map(|verdict| verdict.doubt_sentences()).unwrap_or_default(),
    );
    Some(Outcome {
        run: Run {
            value,
            fits,
            required_bytes: of_verdict.or(device.peak_allocated_bytes).filter(|_| fits),
        },
        trial: Trial::new(analysis, value, room(report, device))?,
        card: device.name.clone(),
        doubts,
        batch_sizes: (verdict.and_then(|verdict| verdict.coverage.as_ref()))
            .map(|seen| seen.batch_sizes.clone())
            .unwrap_or_default(),
    })
}

/// What the allocator can get of the card.
fn room(report: &Report, device: &DeviceReport) -> Option<u64> {
    let of_reading = || {
        let reading = device.peak.reading.as_ref()?;
        Some(reading.free_bytes?.saturating_add(reading.reserved_bytes?))
    };
    let of_oom = device.ooms.last().and_then(|oom| oom.room_bytes());
    report.verdict.as_ref().and_then(|verdict| verdict.room_bytes()).or(of_oom).or_else(of_reading)
}

/// Shows the end of what the program has printed.
fn failure(log: &Path, value: u64, status: u8) -> anyhow::Error {
    let printed = std::fs::read(log).unwrap_or_default();
    let lines: Vec<&[u8]> = printed.split_inclusive(|&byte| byte == b'\n').collect();
    // With the stream closed there is nobody left to tell.
    let _ = std::io::stderr().write_all(&lines[lines.len().saturating_sub(LINES_SHOWN)..].concat());
    anyhow!("at {value} the program ended with status {status}, and not for lack of GPU memory")
}
