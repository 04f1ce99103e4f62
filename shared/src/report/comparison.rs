//! The processes of one job side by side, and which of them is the fullest.

use std::cmp::Reverse;

use indexmap::IndexMap;
use serde::Serialize;

use super::words::{self, Quote};
use super::{Doubt, Moment, OriginNames, Outcome, Report, SCHEMA_VERSION, Verdict, digest};
use crate::order::Order;
use crate::units::format_bytes;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Comparison {
    pub schema: u32,
    pub fullest: Process,
    /// Fullest first. Any process on a GPU is fuller than one on the CPU alone.
    pub processes: Vec<Process>,
    pub excess: Option<Excess>,
    /// The worst of the verdicts, or the tightest fit.
    pub verdict: Option<FileVerdict>,
    pub warnings: Vec<String>,
}

/// One capture, by its fullest GPU, or else its CPU.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Process {
    pub file: String,
    pub rank: Option<u32>,
    pub pid: Option<u32>,
    pub complete: bool,
    pub device: Option<String>,
    pub peak_requested_bytes: Option<u64>,
    pub peak_allocated_bytes: Option<u64>,
    pub peak_reserved_bytes: Option<u64>,
    /// That of the peak.
    pub phase: Option<String>,
    /// On all its devices.
    pub oom_count: usize,
    /// The heaviest line at the peak.
    #[serde(rename = "where")]
    pub location: Option<String>,
    pub site: Option<String>,
    pub outcome: Option<Outcome>,
}

/// What the fullest holds at its peak that the emptiest does not hold at its own.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Excess {
    /// The file of the emptiest process on the same kind of device.
    pub over: String,
    /// The difference between the peaks.
    pub bytes: u64,
    /// The lines that hold more, by the largest difference first.
    pub lines: Vec<ExcessLine>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct ExcessLine {
    /// `None` for memory that has no stack or is not listed.
    #[serde(rename = "where")]
    pub location: Option<String>,
    pub site: Option<String>,
    pub fullest_bytes: u64,
    pub emptiest_bytes: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct FileVerdict {
    pub file: String,
    #[serde(flatten)]
    pub verdict: Verdict,
}

impl Comparison {
    /// Compares reports, each with the name of its file. `None` if there are none.
    pub fn new(reports: &[(String, Report)], mut warnings: Vec<String>) -> Option<Self> {
        let mut ordered: Vec<_> = reports.iter().collect();
        ordered.order_by_key(|(_, report)| (Reverse(fullness(report)), report.source.rank));
        let processes: Vec<_> = ordered.iter().map(|(file, one)| Process::new(file, one)).collect();
        let verdicts = ordered.iter().filter_map(|(file, one)| Some((file, one.verdict.as_ref()?)));
        let worst = verdicts.min_by_key(|(_, verdict)| {
            (verdict.outcome, verdict.caught == Some(true), verdict.spare_bytes)
        });
        let verdict = worst.map(|(file, verdict)| FileVerdict {
            file: file.clone(),
            verdict: with_doubts_of_all(verdict, reports),
        });
        for (file, report) in reports {
            warnings.extend(report.warnings.iter().map(|warning| format!("{file}: {warning}")));
        }
        Some(Self {
            schema: SCHEMA_VERSION,
            fullest: processes.first()?.clone(),
            excess: Excess::new(&ordered),
            processes,
            verdict,
            warnings,
        })
    }

    /// A warning about captures that had ended when the newest began, such as the upper ranks of a
    /// larger job that wrote to the same folder.
    pub fn of_earlier_runs(reports: &[(String, Report)]) -> Option<String> {
        let starts = reports.iter().filter_map(|(_, report)| report.source.started_unix_s);
        let newest = starts.reduce(f64::max)?;
        let earlier =
            reports.iter().filter(|(_, one)| lifetime(one).is_some_and(|(_, end)| end < newest));
        let files = earlier.map(|(file, _)| file.clone()).reduce(|all, one| all + ", " + &one)?;
        Some(format!(
            "{files} ended before the newest capture began, and may be of an earlier run."
        ))
    }

    pub fn to_json(&self) -> String {
        // Plain structs with string keys always serialise.
        serde_json::to_string_pretty(self).unwrap_or_default() + "\n"
    }

    /// Says which process the verdict is of, if there is a choice.
    pub(super) fn whose_verdict(&self, quote: Quote) -> Option<String> {
        let worst = self.verdict.as_ref().filter(|_| self.processes.len() > 1)?;
        Some(format!("That is for {}; no other process fares worse.", quote(&worst.file)))
    }

    /// `run.rank1.vram (rank 1), with 1.50 GiB on cuda:1, in phase backward`
    pub(super) fn answer(&self, quote: Quote) -> String {
        let fullest = &self.fullest;
        let parts = [
            Some(quote(&fullest.file)),
            fullest.rank.map(|rank| format!(" (rank {rank})")),
            (fullest.device.as_deref())
                .map(|device| format!(", with {} on {}", fullest.peak(), quote(device))),
            fullest.phase.as_deref().map(|phase| format!(", in phase {}", quote(phase))),
        ];
        parts.into_iter().flatten().collect()
    }
}

/// A process that may take another path may also turn out to be the worst.
fn with_doubts_of_all(worst: &Verdict, reports: &[(String, Report)]) -> Verdict {
    let mut verdict = worst.clone();
    for doubt in reports.iter().flat_map(|(_, one)| &one.verdict).flat_map(|one| &one.doubts) {
        let mut known = verdict.doubts.iter();
        if !known.any(|it| it.text == doubt.text && it.origin.location == doubt.origin.location) {
            let mut doubt = doubt.clone();
            // The key is of another file's stacks.
            doubt.origin.stack = None;
            verdict.doubts.push(doubt);
        }
    }
    if share_a_gpu(reports) {
        let text = "ran several processes on one GPU, and each was given all of it".to_owned();
        verdict.doubts.push(Doubt { text, origin: OriginNames::default() });
    }
    Verdict { uncertain: !verdict.doubts.is_empty(), ..verdict }
}

fn share_a_gpu(reports: &[(String, Report)]) -> bool {
    let mut uses = Vec::new();
    for (_, report) in reports {
        let gpus = report.devices.iter().filter(|device| device.peak.bytes() > 0);
        uses.extend(gpus.filter_map(|device| device.uuid.as_deref().zip(lifetime(report))));
    }
    uses.order_by(|a, b| a.0.cmp(b.0).then(a.1.0.total_cmp(&b.1.0)));
    uses.windows(2).any(|pair| pair[0].0 == pair[1].0 && pair[1].1.0 < pair[0].1.1)
}

/// The Unix times of a capture's start and end.
fn lifetime(report: &Report) -> Option<(f64, f64)> {
    let start = report.source.started_unix_s?;
    let last_event = report.devices.first().and_then(|device| device.end.time_s);
    Some((start, start + report.source.duration_s?.max(last_event.unwrap_or(0.0))))
}

/// Whether it is on a GPU, and its peak.
fn fullness(report: &Report) -> Option<(bool, u64)> {
    report.main_device().map(|device| (device.id != "cpu", device.peak.bytes()))
}

impl Process {
    fn new(file: &str, report: &Report) -> Self {
        let device = report.main_device();
        let holder = device.and_then(|device| digest::largest_holder(&device.peak));
        Self {
            file: file.to_owned(),
            rank: report.source.rank,
            pid: report.source.pid,
            complete: report.source.complete,
            device: device.map(|device| device.id.clone()),
            peak_requested_bytes: device.and_then(|device| device.peak_requested_bytes),
            peak_allocated_bytes: device.and_then(|device| device.peak_allocated_bytes),
            peak_reserved_bytes: device.and_then(|device| device.peak_reserved_bytes),
            phase: device.and_then(|device| device.peak.phase.clone()),
            oom_count: digest::ooms(report).len(),
            location: holder.as_ref().map(|holder| holder.location.to_owned()),
            site: holder.and_then(|holder| holder.site).map(str::to_owned),
            outcome: report.verdict.as_ref().map(|verdict| verdict.outcome),
        }
    }

    pub(super) fn peak(&self) -> String {
        words::size(self.peak_requested_bytes.or(self.peak_allocated_bytes))
    }
}

impl Excess {
    fn new(ordered: &[&(String, Report)]) -> Option<Self> {
        let ((_, fullest), others) = ordered.split_first()?;
        let on_gpu = |report| fullness(report).map(|(on_gpu, _)| on_gpu);
        let (over, emptiest) = others.iter().rfind(|(_, one)| on_gpu(one) == on_gpu(fullest))?;
        let (more, less) = (&fullest.main_device()?.peak, &emptiest.main_device()?.peak);
        Some(Self::between(more, less, over))
    }

    /// `less` is the emptier moment, and `over` its name.
    pub(super) fn between(more: &Moment, less: &Moment, over: &str) -> Self {
        let held_by_emptiest = by_line(less);
        let mut lines: Vec<_> = (by_line(more).into_iter())
            .map(|(line @ (location, site), fullest_bytes)| ExcessLine {
                location: location.map(str::to_owned),
                site: site.map(str::to_owned),
                fullest_bytes,
                emptiest_bytes: held_by_emptiest.get(&line).copied().unwrap_or(0),
            })
            .filter(|line| line.fullest_bytes > line.emptiest_bytes)
            .collect();
        lines.order_by_key(|line| Reverse(line.fullest_bytes - line.emptiest_bytes));
        Self { over: over.to_owned(), bytes: more.bytes() - less.bytes(), lines }
    }

    pub fn sentence(&self, quote: Quote) -> String {
        match self.bytes {
            0 => format!("It holds as much as {}", quote(&self.over)),
            bytes => format!("It holds {} more than {}", format_bytes(bytes), quote(&self.over)),
        }
    }
}

impl ExcessLine {
    /// The difference, and the two sizes.
    pub(super) fn figures(&self) -> [String; 3] {
        let (more, less) = (self.fullest_bytes, self.emptiest_bytes);
        [more - less, more, less].map(format_bytes)
    }
}

fn by_line(moment: &Moment) -> IndexMap<(Option<&str>, Option<&str>), u64> {
    let mut lines = IndexMap::from([((None, None), moment.unlisted_bytes)]);
    for group in &moment.groups {
        let line = (group.origin.location.as_deref(), digest::distinct_site(&group.origin));
        *lines.entry(line).or_default() += group.bytes;
    }
    lines
}
