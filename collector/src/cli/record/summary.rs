//! What `record` does with the captures once the program has ended. The program's status stands,
//! whatever has become of them.

use std::collections::HashSet;
use std::io::Write;
use std::path::{Path, PathBuf};

use vramscope_shared::format;
use vramscope_shared::model::{Capture, Marker, NoteLevel};
use vramscope_shared::report::{Comparison, Report, digest, printable};

use super::earlier::Earlier;
use crate::cli::input::{self, Selection, file_error};
use crate::cli::output;

/// The ranks of a job tend to run out alike, and the table counts the events of all.
const OTHER_DIAGNOSES: usize = 3;
/// About 25 million events, whose analysis takes 1.3 GB. A job's memory limit may not allow more.
const MOST_UNPACKED_BYTES: u64 = 128 << 20;

pub fn conclude(output: &Path, captures: &[PathBuf], status: u8, earlier: Option<Earlier>) {
    let here = std::env::current_dir().unwrap_or_default();
    let output = output.strip_prefix(&here).unwrap_or(output);
    let (mut reports, mut idle, mut has_long) = (Vec::new(), Vec::new(), false);
    // A pipe or a device cannot be read back, and the recorder has told of a file that is gone.
    for path in captures.iter().filter(|path| path.is_file()) {
        let path = path.strip_prefix(&here).unwrap_or(path);
        if is_too_long(path) {
            let path = path.display();
            output::message(&format!(
                "wrote {path}, which is too long to sum up here; see it with `vramscope report`"
            ));
            has_long = true;
            continue;
        }
        match read(path, status) {
            Ok((report, false)) => reports.push((path, report)),
            Ok((report, true)) => idle.push((path, report)),
            Err(error) => output::message(&format!("{error:#}")),
        }
    }
    if let (Some(earlier), [(path, report)], [_]) = (earlier, &idle[..], captures)
        && (status != 0 && *path == output && earlier.restore(output).is_ok())
    {
        let path = path.display();
        output::message(&format!(
            "the program failed before its first allocation, so the earlier {path} is kept"
        ));
        return report.verdict.iter().for_each(|verdict| paragraph(&verdict.to_text()));
    }
    if has_long || !reports.is_empty() {
        idle.retain(|(path, _)| std::fs::remove_file(path).is_err());
        take_free_name(output, &mut reports);
    }
    reports.extend(idle);
    reports.sort_by_key(|&(path, _)| path);
    match &reports[..] {
        [] => {}
        [(path, report)] => summarize_one(path, report),
        [(first, _), ..] => {
            let folder = first.parent().filter(|folder| *folder != "").unwrap_or(Path::new("."));
            summarize_many(folder, reports);
        }
    }
}

/// A wrapper's short Python may have taken the name that was meant for the program.
fn take_free_name<'a>(output: &'a Path, reports: &mut [(&'a Path, Report)]) {
    let mut unranked = reports.iter_mut().filter(|(_, report)| report.source.rank.is_none());
    if let (Some((path, _)), None) = (unranked.next(), unranked.next())
        && output.symlink_metadata().is_err()
        && std::fs::rename(&path, output).is_ok()
    {
        *path = output;
    }
}

fn is_too_long(path: &Path) -> bool {
    path.metadata().is_ok_and(|found| found.len() > MOST_UNPACKED_BYTES)
        || std::fs::read(path).is_ok_and(|it| format::unpacked_bytes(&it) > MOST_UNPACKED_BYTES)
}

/// The report, and whether the process was idle.
fn read(path: &Path, status: u8) -> anyhow::Result<(Report, bool)> {
    let mut capture = input::open(path)?;
    if note_failure(&mut capture, status)
        && let Err(error) = format::write(&capture).and_then(|new| output::replace_file(path, &new))
    {
        let error = file_error(path, error);
        output::message(&format!("warning: the capture does not say that the run failed: {error}"));
    }
    let is_idle = is_idle(&capture);
    Ok((Selection::default().report_on(capture, path, None)?, is_idle))
}

/// A process cannot see a `sys.exit(1)`, or the failure of the job around it. Says whether
/// the capture had to be told.
fn note_failure(capture: &mut Capture, status: u8) -> bool {
    let exit = capture.markers.iter_mut().rev().find_map(|(_, marker)| match marker {
        Marker::Exit(exit) => Some(exit),
        _ => None,
    });
    let unaware = exit.filter(|exit| exit.exception.is_none() && exit.status.unwrap_or(0) == 0);
    let Some(exit) = unaware.filter(|_| status != 0 && capture.complete) else { return false };
    exit.status = Some(status.into());
    true
}

/// Whether the process ended with nothing ever allocated or marked, as torchrun's launcher does.
fn is_idle(capture: &Capture) -> bool {
    let is_routine = |marker: &Marker| match marker {
        Marker::Note { level, .. } => *level != NoteLevel::Uncertain,
        Marker::Phase { names, .. } => names.is_empty(),
        Marker::Exit(_) | Marker::Reading(_) | Marker::Telemetry(_) => true,
        _ => false,
    };
    capture.complete
        && capture.allocations.is_empty()
        && capture.events.len() == capture.markers.len()
        && capture.starts.iter().all(|start| *start == Default::default())
        && capture.markers.iter().all(|(_, marker)| is_routine(marker))
}

fn summarize_one(path: &Path, report: &Report) {
    paragraph(&report.to_summary_before_verdict());
    output::message(&format!("wrote {}; see it with `vramscope report` or `view`", path.display()));
    report.verdict.iter().for_each(|verdict| paragraph(&verdict.to_text()));
}

fn summarize_many(folder: &Path, reports: Vec<(&Path, Report)>) {
    let named: Vec<_> =
        reports.into_iter().map(|(path, report)| (input::file_name(path), report)).collect();
    let Some(comparison) = Comparison::new(&named, Vec::new()) else { return };
    paragraph(&comparison.to_summary());
    let (fullest, others): (Vec<_>, Vec<_>) =
        named.iter().partition(|(file, _)| *file == comparison.fullest.file);
    let ran_out = others.iter().filter(|(_, report)| !digest::ooms(report).is_empty());
    let mut said = HashSet::new();
    for (file, report) in fullest.iter().chain(ran_out.take(OTHER_DIAGNOSES)) {
        let summary = match &comparison.verdict {
            Some(worst) if worst.file == *file => report.to_summary_before_verdict(),
            _ => report.to_summary(),
        };
        paragraph(&format!("In {}:\n{summary}", printable(file)));
        said.extend(&report.warnings);
    }
    for (file, report) in others {
        for warning in report.warnings.iter().filter(|&warning| said.insert(warning)) {
            output::warning(Path::new(file), warning);
        }
    }
    let (count, folder) = (named.len(), folder.display());
    output::message(&format!("wrote {count} captures; see them with `vramscope report {folder}`"));
    comparison.verdict_text().iter().for_each(|text| paragraph(text));
}

fn paragraph(text: &str) {
    // With the stream closed there is nobody left to tell.
    let _ = write!(std::io::stderr(), "\n{text}");
}
