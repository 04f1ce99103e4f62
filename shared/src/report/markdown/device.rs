//! One device: its levels, its peak, its phases, its out-of-memory events and its end.

use super::overview::{holder, located};
use super::{Document, groups, inventory};
use crate::report::escape::markdown_name;
use crate::report::{DeviceReport, Moment, OomReport, digest, words};
use crate::units::{format_bytes, format_seconds};

pub fn section<'a>(document: &mut Document<'a>, device: &'a DeviceReport) {
    let name = device.name.as_deref().map(|name| format!(" ({})", markdown_name(name)));
    let id = markdown_name(&device.id);
    document.heading(2, &format!("Device {id}{}", name.unwrap_or_default()));
    levels(document, device);
    document.heading(3, "At the peak");
    moment(document, &device.peak);
    reserved_peak(document, &device.peak, device.reserved_peak.as_ref());
    phases(document, device);
    for oom in &device.ooms {
        out_of_memory(document, oom);
    }
    document.heading(3, "At the end");
    moment(document, &device.end);
    inventory::section(document, device);
}

fn levels(document: &mut Document, device: &DeviceReport) {
    let totals = device.totals.as_ref();
    let counted = |name: &str, figures: Option<(u64, u64)>| match figures {
        Some((bytes, count)) => {
            (Some(bytes), format!("{name}: {}", words::counted(count as usize, "allocation")))
        }
        None => (None, name.to_owned()),
    };
    let levels = [
        (device.peak_requested_bytes, "Peak requested".to_owned()),
        (device.peak_allocated_bytes, "Peak allocated".to_owned()),
        (device.peak_reserved_bytes, "Peak reserved".to_owned()),
        (device.capacity_bytes, "Capacity".to_owned()),
        (device.start_requested_bytes, "Requested at the start".to_owned()),
        (device.end_requested_bytes, "Requested at the end".to_owned()),
        counted("Made", totals.map(|it| (it.allocated_bytes, it.allocated_count))),
        counted("Freed", totals.map(|it| (it.freed_bytes, it.freed_count))),
        (totals.and_then(|it| it.smallest_bytes), "Smallest allocation".to_owned()),
        (totals.and_then(|it| it.mean_bytes), "Mean allocation".to_owned()),
        (totals.and_then(|it| it.largest_bytes), "Largest allocation".to_owned()),
    ];
    let rows = levels.map(|(bytes, name)| {
        [words::size(bytes), bytes.map(words::number).unwrap_or_default(), name]
    });
    document.table(["Size", "Bytes", "Figure"], 2, &rows);
}

fn moment<'a>(document: &mut Document<'a>, moment: &'a Moment) {
    let pending = (moment.pending_bytes.filter(|&bytes| bytes > 0))
        .map(|bytes| format!(", pending frees {}", format_bytes(bytes)));
    document.paragraph(format!(
        "Requested {}, allocated {}, reserved {}{}{}.{}",
        words::size(moment.requested_bytes),
        words::size(moment.allocated_bytes),
        words::size(moment.reserved_bytes),
        pending.unwrap_or_default(),
        words::when(moment, markdown_name),
        holder(moment),
    ));
    if let Some(reading) = &moment.reading {
        document.paragraph(format!("{}.", words::reading(reading)));
    }
    if let Some(categories) = words::categories(moment, markdown_name) {
        document.paragraph(format!("By category: {categories}."));
    }
    groups::table(document, moment);
    inventory::heaps(document, moment);
}

/// Only where more is reserved then than at the peak of use.
fn reserved_peak(document: &mut Document, peak: &Moment, reserved_peak: Option<&Moment>) {
    let Some(moment) = reserved_peak.filter(|it| it.reserved_bytes > peak.reserved_bytes) else {
        return;
    };
    let (reserved, used) = (words::size(moment.reserved_bytes), words::total(moment));
    let when = words::when(moment, markdown_name);
    document.paragraph(format!("Reserved memory peaks at {reserved}{when}, with {used} in use."));
    inventory::heaps(document, moment);
}

fn phases<'a>(document: &mut Document<'a>, device: &'a DeviceReport) {
    if device.phases.is_empty() {
        return;
    }
    let rows: Vec<_> = (device.phases.iter())
        .map(|phase| {
            let reserved = phase.reserved_peak.as_ref().and_then(|moment| moment.reserved_bytes);
            let time = phase.peak.time_s.map_or(words::UNKNOWN.to_owned(), format_seconds);
            [words::total(&phase.peak), time, words::size(reserved), markdown_name(&phase.name)]
        })
        .collect();
    document.heading(3, "Phases");
    document.table(["Peak", "At", "Reserved peak", "Phase"], 3, &rows);
    for phase in &device.phases {
        document.heading(4, &format!("At the peak of phase {}", markdown_name(&phase.name)));
        moment(document, &phase.peak);
        reserved_peak(document, &phase.peak, phase.reserved_peak.as_ref());
    }
}

fn out_of_memory<'a>(document: &mut Document<'a>, oom: &'a OomReport) {
    let origin = &oom.origin;
    let mut request = format!("A request for {}", format_bytes(oom.request_bytes));
    let names = words::origin_names(origin, markdown_name);
    if !names.is_empty() {
        request += &format!(" by {}", names.join(" "));
    }
    if let Some(location) = &origin.location {
        request += &format!(" at {}", located(location, digest::distinct_site(origin)));
    }
    let stack = document.stack_link(origin.stack.as_deref()).map(|link| format!(" (stack {link})"));
    document.heading(3, "Out of memory");
    let (stack, shortfall) = (stack.unwrap_or_default(), words::shortfall(oom));
    document.paragraph(format!("{request} failed{stack}. {shortfall}"));
    moment(document, &oom.moment);
}
