//! The difference between two runs on one screen, with the change in the peak first.

use super::answer::quote;
use super::places::Places;
use super::table::{self, Cell, Column};
use super::width::wrap;
use super::{SCREEN_HEIGHT, join};
use crate::order::Order;
use crate::report::diff::signed;
use crate::report::{Change, DeviceDiff, Diff, PhaseDiff, printable, words};

/// The most rows of a table, when there is room.
const ROWS: usize = 14;
const MODELS: usize = 4;

impl Diff {
    /// With `top` rows in each table, or else as many as fit one screen.
    pub fn to_text(&self, top: Option<usize>) -> String {
        let devices = self.devices_main_first();
        let Some((main, others)) = devices.split_first() else {
            let warnings = self.warnings.iter().flat_map(|text| wrap(&warning(text)));
            let answer = "There are no peaks to compare.".to_owned();
            return join(&[answer].into_iter().chain(warnings).collect::<Vec<_>>());
        };
        let screen = |rows: usize, notes: usize| {
            let mut head = wrap(&main.answer(quote));
            let remarks = main.peak.remarks(quote);
            head.extend(wrap(&remarks.join(" ")).into_iter().filter(|line| !line.is_empty()));
            let models = main.peak.by_model(top.unwrap_or(MODELS.min(rows)), quote);
            head.extend(models.iter().flat_map(|text| wrap(text)));
            head.extend(first(others.iter().map(|it| it.answer(quote)), notes, "more device"));
            head.extend(first(self.warnings.iter().map(|it| warning(it)), notes, "more warning"));
            let sections = [head, changes(&main.peak.changes, rows), phases(main, rows)];
            let filled = sections.iter().filter(|lines| !lines.is_empty());
            filled.map(|lines| join(lines)).collect::<Vec<_>>().join("\n")
        };
        match top {
            Some(top) => screen(top, usize::MAX),
            None => ((2..=ROWS).rev().map(|rows| screen(rows, rows)))
                .find(|text| text.lines().count() <= SCREEN_HEIGHT)
                .unwrap_or_else(|| screen(1, 1)),
        }
    }
}

fn warning(text: &str) -> String {
    format!("Warning: {}", printable(text))
}

fn first(all: impl ExactSizeIterator<Item = String>, count: usize, noun: &str) -> Vec<String> {
    let hidden = all.len().saturating_sub(count);
    let rest = (hidden > 0).then(|| format!("{}; --top shows all.", words::counted(hidden, noun)));
    all.take(count).chain(rest).flat_map(|sentence| wrap(&sentence)).collect()
}

fn places<'a>(changes: impl Iterator<Item = &'a Change>) -> Places<'a> {
    Places::of_frames(changes.flat_map(|change| [&change.location, &change.site]).flatten())
}

fn location(change: &Change, places: &Places) -> Cell {
    let place = change.location.as_deref().map(|frame| Cell::Place(places.short(frame)));
    place.unwrap_or_else(|| Cell::text(change.no_location()))
}

/// The first `top` of `all`, and a row for the rest.
pub(super) fn changes(all: &[Change], top: usize) -> Vec<String> {
    const COLUMNS: [Column; 6] = [
        Column::Figure("Change"),
        Column::Figure("Before"),
        Column::Figure("After"),
        Column::Name("Where"),
        Column::Name("Module"),
        Column::Name("Site"),
    ];
    let (shown, hidden) = all.split_at(top.min(all.len()));
    let places = places(shown.iter());
    let row = |change: &Change| {
        let names = [location(change, &places), Cell::Text(change.names(printable))];
        let site = change.distinct_site().map(|frame| Cell::Place(places.short(frame)));
        change.figures().map(Cell::text).into_iter().chain(names).chain(site).collect()
    };
    let mut rows: Vec<Vec<Cell>> = shown.iter().map(row).collect();
    if !hidden.is_empty() {
        let label = Cell::Spanning(words::counted(hidden.len(), "more origin"));
        let figures = Change::sum(hidden).figures().map(Cell::text);
        rows.push(figures.into_iter().chain([label]).collect());
    }
    if rows.is_empty() { Vec::new() } else { table::render(&COLUMNS, &rows) }
}

/// Where there are too many, those in only one run are kept, then those that changed most.
fn phases(device: &DeviceDiff, top: usize) -> Vec<String> {
    const COLUMNS: [Column; 6] = [
        Column::Figure("Change"),
        Column::Figure("Before"),
        Column::Figure("After"),
        Column::Figure("Reserved"),
        Column::Name("Phase"),
        Column::Name("Largest change"),
    ];
    let mut shown: Vec<(usize, &PhaseDiff)> = device.phases.iter().enumerate().collect();
    shown.order_by_key(|(_, PhaseDiff { peak, .. })| {
        std::cmp::Reverse((peak.only_in.is_some(), peak.peak_change_bytes.unsigned_abs()))
    });
    shown.truncate(top);
    shown.order_by_key(|&(order, _)| order);
    if shown.is_empty() {
        return Vec::new();
    }
    let places = places(shown.iter().filter_map(|(_, phase)| phase.peak.changes.first()));
    let row = |&(_, PhaseDiff { name, peak }): &(usize, &PhaseDiff)| {
        let reserved = peak.reserved_change_bytes.map(signed).unwrap_or_default();
        let texts = peak.figures().into_iter().chain([reserved, name.clone()]);
        let largest = peak.changes.first().filter(|_| peak.only_in.is_none());
        texts.map(Cell::text).chain(largest.map(|change| location(change, &places))).collect()
    };
    let mut lines = table::render(&COLUMNS, &shown.iter().map(row).collect::<Vec<_>>());
    let hidden = device.phases.len() - shown.len();
    lines.extend((hidden > 0).then(|| format!("  {}", words::counted(hidden, "more phase"))));
    lines
}
