//! The table of phases, each with its peak and its heaviest line.

use std::cmp::Reverse;

use super::Page;
use super::table::{self, Cell, Column};
use crate::order::Order;
use crate::report::{PhaseReport, digest, words};
use crate::units::format_bytes;

/// The phases with the highest peaks, in the order in which they ran.
pub fn section(page: &Page) -> Vec<String> {
    const COLUMNS: [Column; 6] = [
        Column::Figure("Peak"),
        Column::Figure("Reserved"),
        Column::Name("Phase"),
        Column::Figure("Most held"),
        Column::Name("By line"),
        Column::Name("Site"),
    ];
    let phases = &page.device.phases;
    if phases.is_empty() || page.limits.phases == 0 {
        return Vec::new();
    }
    let mut order: Vec<usize> = (0..phases.len()).collect();
    order.order_by_key(|&index| Reverse(phases[index].peak.bytes()));
    // The line that stands for one hidden phase may as well show it.
    let limit = page.limits.phases.saturating_add(1);
    let (shown, hidden) =
        order.split_at_mut(if phases.len() > limit { limit - 1 } else { phases.len() });
    shown.order();
    let rows: Vec<_> = shown.iter().map(|&index| phase_row(page, &phases[index])).collect();
    let more = hidden.first().map(|&highest| {
        let more = words::counted(hidden.len(), "more phase");
        format!("  {more}, none above {}", words::total(&phases[highest].peak))
    });
    ["Phases".to_owned()].into_iter().chain(table::render(&COLUMNS, &rows)).chain(more).collect()
}

fn phase_row(page: &Page, phase: &PhaseReport) -> Vec<Cell> {
    let reserved = phase.reserved_peak.as_ref().and_then(|moment| moment.reserved_bytes);
    let reserved = page.device.peak_reserved_bytes.map(|_| words::size(reserved));
    let mut row = vec![
        Cell::text(words::total(&phase.peak)),
        Cell::text(reserved.unwrap_or_default()),
        Cell::text(&phase.name),
    ];
    if let Some(holder) = digest::largest_holder(&phase.peak) {
        row.push(Cell::text(format_bytes(holder.bytes)));
        let frames = [holder.location].into_iter().chain(holder.site);
        row.extend(frames.map(|frame| Cell::Place(page.places.short(frame))));
    }
    row
}
