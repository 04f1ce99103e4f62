//! The latest events, with the memory in use at each.

use super::Page;
use super::table::{self, Cell, Column};
use super::width::wrap;
use crate::report::{EventReport, printable, words};
use crate::units::format_seconds;

/// A model that is only loaded is routine, and an OOM has a diagnosis: neither is worth the room.
pub fn section(page: &Page) -> Vec<String> {
    const COLUMNS: [Column; 5] = [
        Column::Figure("Time"),
        Column::Figure("RAM"),
        Column::Figure("In use"),
        Column::Figure("Reserved"),
        Column::Name("Event"),
    ];
    let events = &page.report.events;
    let limit = page.limits.events;
    if limit == 0
        || !events
            .iter()
            .any(|event| matches!(&*event.kind, "unload" | "release" | "spill" | "note"))
    {
        return Vec::new();
    }
    let shown = &events[events.len().saturating_sub(limit)..];
    let title = match shown.len() < events.len() {
        true => {
            format!("Events: the last {} of {}", shown.len(), words::number(events.len() as u64))
        }
        false => "Events".to_owned(),
    };
    let rows: Vec<_> = shown.iter().map(row).collect();
    [title].into_iter().chain(table::render(&COLUMNS, &rows)).collect()
}

/// Stands in for the timeline where that has no room, unless a finding says more.
pub fn latest_release(page: &Page) -> Vec<String> {
    let report = page.report;
    let is_told =
        page.limits.events > 0 || report.findings.iter().any(|it| it.kind == "release_held");
    let Some(release) = report.releases.last().filter(|_| !is_told && page.limits.has_tables())
    else {
        return Vec::new();
    };
    wrap(&printable(&format!("Last release, of {}: {}", release.name, release.outcome())))
}

fn row(event: &EventReport) -> Vec<Cell> {
    vec![
        Cell::text(event.time_s.map(format_seconds).unwrap_or_default()),
        Cell::text(words::size(event.host_bytes)),
        Cell::text(words::size(event.requested_bytes.or(event.allocated_bytes))),
        Cell::text(event.reserved_bytes.map(|it| words::size(Some(it))).unwrap_or_default()),
        Cell::text(&event.text),
    ]
}
