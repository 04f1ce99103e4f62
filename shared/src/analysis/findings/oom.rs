//! Why a request was refused.

use super::Subject;
use crate::analysis::Analysis;
use crate::model::DeviceId;
use crate::report::{Finding, OomCause, OomReport, digest, short_frame, words};
use crate::units::format_bytes;

const HOLDERS: usize = 3;
/// With less than one part in this many unused, a better layout only puts the failure off.
const TRIFLING_SHARE: u64 = 20;
const LEAK_ADVICE: &str = "Fix the leak first: what it keeps is among the biggest holders.";
const LLAMA_ADVICE: &str =
    "Use a shorter context (-c), a smaller batch (-ub), or fewer layers on the GPU (-ngl).";

/// Of the last OOM that reached the program, since that is the one that ends it.
pub fn find(subject: &Subject, leaks: &[Finding]) -> Option<Finding> {
    let reached = subject.analysis.ooms_that_reached_the_program();
    let is_among = |instant| reached.binary_search_by_key(&instant, |&(at, _)| at).is_ok();
    let oom = subject.device.ooms.iter().rev().find(|oom| is_among(oom.moment.instant))?;
    let (cause, shortfall) = oom.cause().unzip();

    let at = oom.origin.location.as_deref().map(|place| format!(" at {}", short_frame(place)));
    let (request, at) = (format_bytes(oom.request_bytes), at.unwrap_or_default());
    let mut text = format!("A request for {request}{at} failed. {}", words::shortfall(oom));
    let holders = oom.moment.groups.iter().take(HOLDERS).map(|group| {
        let place = group.origin.location.as_deref().map(short_frame);
        let place = place.or_else(|| Some(format!("[{}]", group.origin.tag.as_deref()?)));
        let place = place.unwrap_or_else(|| words::no_location(group).to_owned());
        let site = digest::distinct_site(&group.origin).map(short_frame);
        let detail = group.origin.module.clone().or(site).map(|detail| format!(" ({detail})"));
        format!("{} from {place}{}", format_bytes(group.bytes), detail.unwrap_or_default())
    });
    if let Some(holders) = holders.reduce(|all, one| format!("{all}; {one}")) {
        text += &format!(" The biggest holders: {holders}.");
    }
    let advice = advice(subject.analysis, subject.id, oom, leaks);
    Some(Finding {
        cause: cause.map(|cause| cause.name().to_owned()),
        bytes: shortfall,
        location: oom.origin.location.clone(),
        ..subject.finding("oom", 0, text, advice)
    })
}

pub fn advice(
    analysis: &Analysis,
    id: DeviceId,
    oom: &OomReport,
    findings: &[Finding],
) -> &'static str {
    let leaks = findings.iter().filter(|it| it.kind == "leak" && it.location.is_some());
    let mut holders = oom.moment.groups.iter().take(HOLDERS);
    let holds_a_leak =
        holders.any(|group| leaks.clone().any(|it| it.location == group.origin.location));
    let is_nearly_full =
        oom.unused_bytes().is_some_and(|it| it < oom.moment.bytes() / TRIFLING_SHARE);
    match oom.cause().map_or(OomCause::Capacity, |(cause, _)| cause) {
        _ if holds_a_leak => LEAK_ADVICE,
        cause @ OomCause::OtherProcess => cause.advice(),
        _ if analysis.capture.header.source == "memtrace" => LLAMA_ADVICE,
        OomCause::Fragmentation if is_nearly_full || analysis.maps_memory(id) => {
            OomCause::Capacity.advice()
        }
        cause => cause.advice(),
    }
}
