//! The opening lines: the peak, the line that holds most of it, and what to know about the figures.

use std::cmp::Reverse;

use super::Page;
use super::places::Place;
use super::width::{SCREEN_WIDTH, elide, width, wrap};
use crate::order::Order;
use crate::report::{Moment, Report, digest, printable, words};
use crate::units::format_bytes;

/// A name inside a sentence.
pub fn quote(name: &str) -> String {
    elide(&printable(name), 36)
}

pub fn peak(page: &Page) -> Vec<String> {
    let moment = &page.device.peak;
    let mut lines = wrap(&format!("Peak {}", words::peak(page.device, quote)));
    if let Some(holder) = digest::largest_holder(moment) {
        let lead = format!("Heaviest line: {} from ", words::portion(holder.bytes, moment));
        lines.extend(located(&lead, holder.location, holder.site));
    } else if moment.bytes() > 0 {
        lines.push("No line can be named: nothing alive at the peak has a stack.".to_owned());
    }
    lines
}

/// The split of `moment` by category, on a line that begins with `lead`.
pub fn categories(lead: &str, moment: &Moment) -> Vec<String> {
    let Some(split) = words::categories(moment, quote) else { return Vec::new() };
    let mut line = format!("{lead}: {split}");
    // The smallest give way, so that it stays one line.
    while width(&line) > SCREEN_WIDTH
        && let Some(end) = line.trim_end_matches(", …").rfind(", ")
    {
        line.replace_range(end.., ", …");
    }
    vec![line]
}

/// `lead` and a location with as much of its path as fits, and under it the site.
pub fn located(lead: &str, location: &str, site: Option<&str>) -> Vec<String> {
    let fit = |frame| Place::new(frame).fit(SCREEN_WIDTH.saturating_sub(width(lead)));
    let site = site.map(|site| format!("{:>1$}{2}", "site: ", width(lead), fit(site)));
    [format!("{lead}{}", fit(location))].into_iter().chain(site).collect()
}

/// The device's other peaks. A device with no allocator of its own, as the CPU, has none.
pub fn levels(page: &Page) -> Vec<String> {
    let device = page.device;
    let peaks = [
        ("requested", device.peak_requested_bytes),
        ("allocated", device.peak_allocated_bytes),
        ("reserved", device.peak_reserved_bytes),
    ];
    if peaks.iter().all(|&(_, bytes)| bytes.is_none() || bytes == device.peak_requested_bytes) {
        return Vec::new();
    }
    let peaks = peaks.map(|(name, bytes)| format!("{name} {}", words::size(bytes))).join(", ");
    let capacity = device.capacity_bytes.map(|bytes| format!("; capacity {}", format_bytes(bytes)));
    wrap(&format!("Highest {peaks}{}", capacity.unwrap_or_default()))
}

/// The driver's figures nearest to the peak, to square the report with `nvidia-smi`.
pub fn reading(page: &Page) -> Vec<String> {
    page.device.peak.reading.iter().flat_map(|reading| wrap(&words::reading(reading))).collect()
}

/// Fullest first.
pub fn other_devices(page: &Page) -> Vec<String> {
    let mut others: Vec<_> = digest::devices_main_first(page.report).skip(1).collect();
    others.order_by_key(|device| Reverse(device.peak.bytes()));
    let mut peaks: Vec<String> = (others.iter().take(page.limits.devices))
        .map(|device| format!("{} {}", quote(&device.id), words::total(&device.peak)))
        .collect();
    if others.len() > peaks.len() {
        peaks.push(format!("and {} more", others.len() - peaks.len()));
    }
    if peaks.is_empty() {
        return Vec::new();
    }
    wrap(&format!("Other peaks (see --device): {}", peaks.join(", ")))
}

pub fn notices(report: &Report, limit: usize) -> Vec<String> {
    let notices = words::notices(report);
    let shown = notices.iter().take(limit);
    let mut lines: Vec<String> =
        shown.flat_map(|(label, text)| wrap(&format!("{label}: {}", printable(text)))).collect();
    if notices.len() > limit {
        let more = words::counted(notices.len() - limit, "more warning");
        lines.push(format!("{more}: `report --format md` has them all."));
    }
    lines
}
