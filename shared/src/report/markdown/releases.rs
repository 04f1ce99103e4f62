//! Each release with what holds its memory, and the timeline of events.

use super::{Document, groups};
use crate::report::escape::{markdown_name, markdown_text};
use crate::report::{EventReport, Release, words};
use crate::units::{format_bytes, format_seconds};

/// Of a longer timeline only the two ends are shown, and the JSON has the rest.
const AT_EACH_END: usize = 50;

pub fn section(document: &mut Document) {
    let report = document.report;
    for release in &report.releases {
        one_release(document, release);
    }
    events(document, &report.events);
}

fn one_release<'a>(document: &mut Document<'a>, release: &'a Release) {
    let time = release.time_s.map(|time| format!(" at {}", format_seconds(time)));
    let name = markdown_name(&release.name);
    document.heading(2, &format!("Release of {name}{}", time.unwrap_or_default()));
    let mut sentences = vec![format!("The model then: {}.", release.outcome())];
    if !release.files.is_empty() {
        let files: Vec<_> = release.files.iter().map(|file| markdown_name(file)).collect();
        sentences.push(format!("It was loaded from {}.", files.join(", ")));
    }
    if release.held_bytes > 0 && release.host_held_bytes > 0 {
        sentences.push(format!("It holds {} of RAM too.", format_bytes(release.host_held_bytes)));
    }
    if release.workspace_bytes > 0 {
        let size = format_bytes(release.workspace_bytes);
        sentences.push(format!("Not counted: {size} of cuBLAS workspace, which all models share."));
    }
    document.paragraph(sentences.join(" "));
    let holders = release.holders.iter().map(|holder| {
        let device = holder.device.as_deref().map(markdown_name).unwrap_or_default();
        [words::size(holder.bytes), device, markdown_name(&holder.chain.join(" -> "))]
    });
    if !release.holders.is_empty() {
        document.table(["Size", "Device", "Held by"], 1, &holders.collect::<Vec<_>>());
    }
    groups::table_of(document, &release.groups, release.held_bytes, release.unlisted_bytes);
}

fn events(document: &mut Document, events: &[EventReport]) {
    if events.is_empty() {
        return;
    }
    document.heading(2, "Events");
    let mut rows: Vec<_> = events.iter().map(event_row).collect();
    if let Some(hidden) = rows.len().checked_sub(2 * AT_EACH_END).filter(|&hidden| hidden > 1) {
        let mut gap: [String; 5] = Default::default();
        gap[4] = format!("*{}*", words::counted(hidden, "more event"));
        rows.splice(AT_EACH_END..AT_EACH_END + hidden, [gap]);
    }
    document.table(["Time", "RAM", "In use", "Reserved", "Event"], 4, &rows);
}

fn event_row(event: &EventReport) -> [String; 5] {
    [
        event.time_s.map_or(words::UNKNOWN.to_owned(), format_seconds),
        words::size(event.host_bytes),
        words::size(event.requested_bytes.or(event.allocated_bytes)),
        words::size(event.reserved_bytes),
        markdown_text(&event.text),
    ]
}
