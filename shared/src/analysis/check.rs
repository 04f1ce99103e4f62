//! Holds a report against the limits of a CI job.

use std::str::FromStr;

use crate::report::{
    Check, CheckItem, DeviceDiff, DeviceReport, Diff, Outcome, Report, printable, words,
};
use crate::units::{format_bytes, parse_size};

/// How much a peak may grow.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Growth {
    Percent(f64),
    Bytes(u64),
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is neither a percentage nor a size; write one like 5% or 200MiB")]
pub struct GrowthError(String);

impl FromStr for Growth {
    type Err = GrowthError;

    fn from_str(text: &str) -> Result<Self, GrowthError> {
        let growth = match text.trim().strip_suffix('%') {
            Some(number) => (number.trim().parse::<f64>().ok())
                .filter(|percent| percent.is_finite() && *percent >= 0.0)
                .map(Self::Percent),
            // A bare 5 is more likely a percentage without its sign than 5 bytes.
            None if text.trim().parse::<f64>().is_ok_and(|number| number != 0.0) => None,
            None => parse_size(text).ok().map(Self::Bytes),
        };
        growth.ok_or_else(|| GrowthError(text.to_owned()))
    }
}

#[derive(Clone, Debug, Default)]
pub struct Criteria<'a> {
    pub max_peak: Option<u64>,
    pub baseline: Option<(&'a Report, Growth)>,
    /// Kinds of finding.
    pub deny: &'a [String],
}

impl Check {
    pub fn new(report: &Report, criteria: &Criteria) -> Self {
        let judges_peak = criteria.max_peak.is_some() || criteria.baseline.is_some();
        let mut items = Vec::from_iter(unusable(report, "The run", judges_peak));
        if let Some(limit) = criteria.max_peak {
            let devices = report.devices.iter().filter(|it| is_judged(report, &it.id));
            let used = devices.filter(|device| device.peak.bytes() > 0);
            items.extend(used.map(|device| peak(device, limit)));
        }
        if let Some((baseline, allowed)) = criteria.baseline {
            items.extend(against(baseline, report, allowed));
        }
        items.extend(denied(report, criteria.deny));
        let mut notices = words::notices(report);
        if report.verdict.as_ref().is_some_and(|verdict| verdict.uncertain) {
            let text = "the dry run is uncertain; `vramscope report` says why.";
            notices.push(("Warning", text.to_owned()));
        }
        let baseline = criteria.baseline.map(|(baseline, _)| ("the baseline", baseline));
        for (subject, run) in [("the run", report)].into_iter().chain(baseline) {
            if run.verdict.is_none() && run.findings.iter().any(|finding| finding.kind == "oom") {
                let text = format!("{subject} ran out of memory, so it needs more than its peak.");
                notices.push(("Warning", text));
            }
        }
        let notices = notices.iter().map(|(label, text)| format!("{label}: {text}")).collect();
        Self { items, notices }
    }
}

fn item(passed: bool, text: String) -> CheckItem {
    CheckItem { passed, text, grown: Vec::new() }
}

fn has_gpu(report: &Report) -> bool {
    report.main_device().is_some_and(|device| device.id != "cpu")
}

fn is_judged(report: &Report, device: &str) -> bool {
    device != "cpu" || !has_gpu(report)
}

/// A run that stopped early has a low peak and few findings, which must not count as a pass.
fn unusable(report: &Report, subject: &str, judges_peak: bool) -> Option<CheckItem> {
    let verdict = report.verdict.as_ref();
    let is_empty = |device: &DeviceReport| {
        device.peak.is_known() && device.peak.bytes() == 0 && device.ooms.is_empty()
    };
    let is_unknown = report.main_device().is_some_and(|device| !device.peak.is_known());
    let why = match verdict.map(|verdict| (verdict.outcome, verdict)) {
        Some((Outcome::RunsOut, verdict)) => {
            let answer = verdict.answer(printable, |origin| origin.location.clone());
            return Some(item(false, format!("{subject} {answer}.")));
        }
        Some((Outcome::Unfinished, verdict)) => verdict.failure.as_deref().unwrap_or("it stopped"),
        Some((Outcome::NoGpu, _)) => "the dry run used no GPU memory",
        _ if report.source.failure.is_some() => report.source.failure.as_deref()?,
        _ if !report.source.complete => "its capture is incomplete",
        _ if judges_peak && is_unknown => "its peak is unknown",
        _ if report.devices.iter().all(is_empty) => "no memory was allocated in it",
        _ => return None,
    };
    Some(item(false, format!("{subject} proves nothing, since {why}.")))
}

fn peak(device: &DeviceReport, limit: u64) -> CheckItem {
    let bytes = device.peak.bytes();
    let [peak, margin, most] = [bytes, bytes.abs_diff(limit), limit].map(format_bytes);
    let side = if bytes > limit { "over" } else { "under" };
    let text = format!("The peak on {} is {peak}, {margin} {side} the limit of {most}.", device.id);
    item(bytes <= limit, text)
}

fn against(baseline: &Report, report: &Report, allowed: Growth) -> Vec<CheckItem> {
    if let Some(fault) = unusable(baseline, "The baseline", true) {
        return vec![fault];
    }
    if has_gpu(baseline) != has_gpu(report) {
        return vec![item(false, "Only one of the run and the baseline used a GPU.".to_owned())];
    }
    let devices = Diff::new(baseline, report).devices.into_iter();
    devices.filter(|it| is_judged(report, &it.id)).map(|it| growth(it, allowed)).collect()
}

fn growth(device: DeviceDiff, allowed: Growth) -> CheckItem {
    let (before, after) = (device.peak.before_bytes, device.peak.after_bytes);
    let (most, limit) = match allowed {
        Growth::Bytes(bytes) => (bytes, format_bytes(bytes)),
        Growth::Percent(percent) => {
            let bytes = (before as f64 * percent / 100.0) as u64;
            (bytes, format!("{percent}% ({})", format_bytes(bytes)))
        }
    };
    let passed = after.saturating_sub(before) <= most;
    let text = format!("{} It may grow by {limit}.", device.answer(printable));
    let grown = device.peak.changes.into_iter().filter(|change| !passed && change.bytes() > 0);
    CheckItem { passed, text, grown: grown.collect() }
}

fn denied(report: &Report, kinds: &[String]) -> Vec<CheckItem> {
    let found: Vec<CheckItem> = (report.findings.iter())
        .filter(|finding| kinds.contains(&finding.kind))
        .filter(|finding| finding.device.as_deref().is_none_or(|id| is_judged(report, id)))
        .map(|finding| {
            let device = finding.device.as_ref().map(|id| format!(" on {id}")).unwrap_or_default();
            item(false, format!("Finding {}{device}: {}", finding.kind, finding.text))
        })
        .collect();
    match found.is_empty() && !kinds.is_empty() {
        true => vec![item(true, format!("No finding of kind {}.", kinds.join(" or ")))],
        false => found,
    }
}
