//! The diagnosis of an out-of-memory event: who asked for how much, and what was in the way.

use super::answer::{located, quote};
use super::places::Places;
use super::width::{SCREEN_WIDTH, width, wrap};
use super::{Page, inventory};
use crate::report::{DeviceReport, Moment, OomReport, digest, printable, words};
use crate::units::format_bytes;

/// The latest events of any device, since the last one is what ends a program. `told` is an event
/// that a verdict tells of instead.
pub fn diagnoses(page: &Page, told: Option<&OomReport>) -> Vec<String> {
    let ooms = digest::ooms(page.report);
    let numbered = ooms.iter().enumerate().skip(ooms.len().saturating_sub(page.limits.ooms));
    let lines =
        numbered.filter(|(_, (_, oom))| Some(*oom) != told).flat_map(|(index, (device, oom))| {
            let ordinal = (ooms.len() > 1).then(|| format!(" ({} of {})", index + 1, ooms.len()));
            diagnosis(page, device, oom, &ordinal.unwrap_or_default())
        });
    lines.collect()
}

fn diagnosis(page: &Page, device: &DeviceReport, oom: &OomReport, ordinal: &str) -> Vec<String> {
    let (id, when) = (quote(&device.id), words::when(&oom.moment, quote));
    let names = words::origin_names(&oom.origin, quote).join(" ");
    let asker = if names.is_empty() { "the program" } else { &names };
    let request = format_bytes(oom.request_bytes);
    let place = (oom.origin.location.as_deref())
        .map(|location| located("  Asked at: ", location, digest::distinct_site(&oom.origin)));
    let advice = oom.advice.as_ref().filter(|_| page.limits.findings > 0);
    [
        wrap(&format!("Out of memory{ordinal} on {id}{when}: {asker} asked for {request}")),
        place.unwrap_or_default(),
        wrap(&format!("  {}", words::shortfall(oom))),
        inventory::heap_line("  Heap then", &oom.moment),
        holder(page.places, &oom.moment).into_iter().collect(),
        advice.map_or(Vec::new(), |advice| wrap(&format!("  Try: {}", printable(advice)))),
    ]
    .concat()
}

/// What was most in the way, on one line.
pub fn holder(places: &Places, moment: &Moment) -> Option<String> {
    const SITE: &str = ", site ";
    let holder = digest::largest_holder(moment)?;
    let mut line = format!("  Heaviest line then: {} from ", words::portion(holder.bytes, moment));
    let room = SCREEN_WIDTH.saturating_sub(width(&line));
    let location = places.short(holder.location);
    let Some(site) = holder.site else {
        return Some(line + &location.fit(room));
    };
    line += &(location.fit(room.saturating_sub(SITE.len()) / 2) + SITE);
    let room = SCREEN_WIDTH.saturating_sub(width(&line));
    Some(line + &places.short(site).fit(room))
}
