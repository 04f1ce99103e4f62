//! Finds what the whole of a job needs after it ran out in a dry run, by running it again on a card
//! without a limit.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context;
use vramscope_shared::analysis::{
    Analysis, Comparison, FileVerdict, Options, Outcome, Report, Verdict,
};
use vramscope_shared::model::{Advice, Ending, Job, Outlook, Rerun};

use super::closing;
use crate::cli::input::{self, Selection, file_error};
use crate::cli::output;
use crate::dry_run::{DryRun, Withheld};
use crate::launch;
use crate::recorder::job::{append_ending, keep_whole_run};
use crate::session::{AllocatorRequest, Request};

/// The step that failed, and two more: an optimizer's state exists only from its second step on.
const FURTHER_STEPS: u64 = 3;
/// A server, or a loop that is not seen to turn, would never end by itself.
const LEAST_TIME_LIMIT: Duration = Duration::from_secs(15 * 60);
const TIME_LIMIT_IN_FIRST_RUNS: u32 = 10;

pub struct FirstRun<'a> {
    pub command: (&'a OsString, &'a [OsString]),
    pub request: &'a Request,
    pub dry_run: &'a DryRun,
    pub withheld: &'a Withheld,
    pub duration: Duration,
}

/// A process that an out-of-memory error ended.
struct Failure<'a> {
    path: &'a Path,
    steps_done: u64,
    /// What it would have held, had the request been granted.
    bytes: u64,
}

/// Tells those of `captures` that ran out what the job needs. Returns the second run's capture.
pub fn run(first: &FirstRun, captures: &[PathBuf]) -> Option<PathBuf> {
    let failures: Vec<Failure> = captures.iter().filter_map(|path| Failure::of(path)).collect();
    let kept_beside = failures.first()?.path;
    output::message(
        "the program ran out of memory; running it again on a card without a limit, to find what \
         the whole job needs (--no-rerun skips this)",
    );
    let (rerun, kept) = run_again(first, &failures, kept_beside)
        .unwrap_or_else(|error| (unknown(&format!("{error:#}")), None));
    let ending = Ending { rerun: Some(rerun), ..Ending::default() };
    for failure in &failures {
        if let Err(error) = append_ending(failure.path, &ending) {
            let error = file_error(failure.path, error);
            output::message(&format!("warning: a capture lacks what the job needs: {error}"));
        }
    }
    kept
}

impl<'a> Failure<'a> {
    fn of(path: &'a Path) -> Option<Self> {
        let verdict = report_on(path)?.verdict?;
        let oom = verdict.oom.as_ref().filter(|_| verdict.needs_rerun())?;
        Some(Self {
            path,
            steps_done: verdict
                .coverage
                .as_ref()
                .and_then(|seen| seen.optimizer_steps)
                .unwrap_or(0),
            bytes: oom.moment.bytes().saturating_add(oom.request_bytes),
        })
    }
}

fn run_again(
    first: &FirstRun,
    failures: &[Failure],
    kept_beside: &Path,
) -> anyhow::Result<(Rerun, Option<PathBuf>)> {
    let folder = tempfile::Builder::new().prefix("vramscope-").tempdir();
    let folder = folder.context("no temporary folder could be made")?;
    let failed_at_bytes = failures.iter().map(|failure| failure.bytes).min().unwrap_or(0);
    let steps_done = failures.iter().map(|failure| failure.steps_done).max().unwrap_or(0);
    let request = Request {
        output: folder.path().join(input::file_name(&first.request.output)),
        job: first.request.job.as_ref().map(Job::without_limit),
        steps: Some(steps_done + FURTHER_STEPS),
        past_bytes: Some(nearly(failed_at_bytes)),
        log: None,
        allocator: first.request.allocator.as_ref().map(|_| AllocatorRequest::default()),
        ..first.request.clone()
    };
    let time_limit = LEAST_TIME_LIMIT.max(first.duration * TIME_LIMIT_IN_FIRST_RUNS);
    let dry_run = first.dry_run.without_limit(first.withheld, time_limit);
    let (program, arguments) = first.command;
    let began = std::time::Instant::now();
    let outcome = launch::run(program, arguments, &request, Some(&dry_run), None)?;
    let minutes = time_limit.as_secs() / 60;
    anyhow::ensure!(began.elapsed() < time_limit, "it did not end in {minutes} minutes");
    anyhow::ensure!(!outcome.withheld.was_interrupted, "it was interrupted");

    let captures = closing::close(&request.output, &outcome).captures;
    let reports =
        captures.iter().filter_map(|path| Some((input::file_name(path), report_on(path)?)));
    let reports: Vec<_> = reports.collect();
    let job = Comparison::new(&reports, Vec::new());
    let FileVerdict { file, verdict } =
        job.and_then(|job| job.verdict).context("it left no capture that could be read")?;
    let advice = advice_on(&folder.path().join(&file));
    let kept = keep_whole_run(&folder.path().join(file), kept_beside)
        .inspect_err(|error| output::message(&format!("warning: the second run is lost: {error}")));
    Ok((found_by(verdict, advice, failed_at_bytes), kept.ok()))
}

fn found_by(
    verdict: Verdict,
    advice: Option<(Advice, Vec<Outlook>)>,
    failed_at_bytes: u64,
) -> Rerun {
    if verdict.oom.is_some() {
        return unknown("it ran out again, under a limit that the program sets itself");
    }
    if verdict.outcome == Outcome::Unfinished {
        return unknown(verdict.failure.as_deref().unwrap_or("it stopped"));
    }
    if verdict.allocated_bytes.or(verdict.needed_bytes).unwrap_or(0) < nearly(failed_at_bytes) {
        return unknown("it did not come to the request that failed");
    }
    let (advice, outlooks) = advice.unzip();
    Rerun {
        doubts: verdict.doubt_sentences(),
        required_bytes: verdict.required_bytes,
        allocated_bytes: verdict.allocated_bytes,
        unknown_need: verdict.unknown_need,
        guessed_bytes: verdict.guessed_bytes,
        coverage: verdict.coverage,
        ran_to_end: verdict.stopped_after_steps.is_none(),
        advice,
        outlooks: outlooks.unwrap_or_default(),
    }
}

fn unknown(cause: &str) -> Rerun {
    let why =
        format!("may need much more, and a run without a limit did not tell how much: {cause}");
    Rerun { unknown_need: Some(why), ..Rerun::default() }
}

/// Two runs differ a little, as in when the garbage collector frees a tensor.
fn nearly(bytes: u64) -> u64 {
    bytes - bytes / 50
}

/// The first capture is often shared alone, so it takes along the curve of every set of changes.
fn advice_on(path: &Path) -> Option<(Advice, Vec<Outlook>)> {
    let options = Options { top: Some(0), ..Selection::default().options() };
    let analysis = Analysis::new(input::open_for_report(path).ok()?, options).ok()?;
    let report = analysis.report();
    let outlooks = analysis.outlooks(&report, 0..1 << report.advice.options().len());
    Some((report.advice, outlooks))
}

fn report_on(path: &Path) -> Option<Report> {
    Selection::default().report(path, Some(0)).ok()
}
