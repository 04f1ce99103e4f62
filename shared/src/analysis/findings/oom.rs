//! Why a request was refused.

use super::Subject;
use crate::report::{Finding, OomCause, digest, short_frame, words};
use crate::units::format_bytes;

const HOLDERS: usize = 3;

/// Of the last OOM that reached the program, since that is the one that ends it.
pub fn find(subject: &Subject) -> Option<Finding> {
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
    let advice = cause.unwrap_or(OomCause::Capacity).advice();
    Some(Finding {
        cause: cause.map(|cause| cause.name().to_owned()),
        bytes: shortfall,
        location: oom.origin.location.clone(),
        ..subject.finding("oom", 0, text, advice)
    })
}
