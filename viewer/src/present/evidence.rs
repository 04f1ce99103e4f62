//! Where on the page the evidence for a finding is.

use vramscope_shared::report::{Finding, Report};

use super::frames::FrameParts;
use super::selection::{Focus, Selection, View};

/// The selection that shows it, and the words of the link.
pub fn of(finding: &Finding, report: &Report, now: &Selection) -> (Selection, &'static str) {
    let device = report.devices.iter().find(|device| Some(&device.id) == finding.device.as_ref());
    let last_oom = Focus::OutOfMemory(device.map_or(0, |it| it.ooms.len().saturating_sub(1)));
    let line = finding.location.as_deref().map(search_for);
    let (view, focus, search, label) = match (&*finding.kind, finding.cause.as_deref()) {
        ("oom", Some("fragmentation")) => (View::Heap, last_oom, None, "See the heap"),
        ("oom", _) => (View::Timeline, last_oom, None, "See what was alive"),
        ("leak", _) => (View::Timeline, Focus::End, line, "See it grow"),
        ("release_held", _) => (View::Releases, Focus::Peak, None, "See what holds it"),
        ("fragmentation", _) => (View::Heap, Focus::ReservedPeak, None, "See the heap"),
        ("churn", _) => (View::Origins, Focus::Peak, line, "See its totals"),
        ("slowdown", _) => (View::Steps, Focus::Peak, None, "See the steps"),
        _ => (View::Timeline, Focus::Peak, None, "See the timeline"),
    };
    let (device, search) = (finding.device.clone(), search.unwrap_or_default());
    (Selection { view, device, focus, search, row: 0, range: None, ..now.clone() }, label)
}

/// `train.py:7`, which finds what that line has made.
pub fn search_for(location: &str) -> String {
    match FrameParts::of(location) {
        FrameParts { file: "", function, .. } => function.to_owned(),
        FrameParts { file, .. } => file.to_owned(),
    }
}

/// The class that says how urgent it is.
pub fn tone(finding: &Finding) -> &'static str {
    match &*finding.kind {
        "oom" | "leak" | "release_held" => "urgent",
        "coverage" => "minor",
        _ => "notable",
    }
}
