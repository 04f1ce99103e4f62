//! The tables of what is alive at the peak and at the end.
//!
//! A terminal shows no stacks, so groups that differ only in their stack would read the same.
//! They share a row.

use indexmap::IndexMap;

use super::places::Places;
use super::table::{self, Cell, Column};
use super::{Page, answer};
use crate::order::largest_first;
use crate::report::{Group, Moment, digest, words};
use crate::units::format_bytes;

const COLUMNS: [Column; 7] = [
    Column::Figure("Size"),
    Column::Figure("Share"),
    Column::Figure("Count"),
    Column::Name("Category"),
    Column::Name("Module [tag]"),
    Column::Name("Where"),
    Column::Name("Site"),
];

pub fn at_peak(page: &Page) -> Vec<String> {
    let moment = &page.device.peak;
    if moment.bytes() == 0 {
        return Vec::new();
    }
    let title = match answer::categories("Alive at the peak", moment) {
        split if split.is_empty() => vec!["Alive at the peak".to_owned()],
        split => split,
    };
    [title, lines(page.places, moment, page.limits.peak_rows)].concat()
}

pub fn at_end(page: &Page) -> Vec<String> {
    let (device, moment) = (page.device, &page.device.end);
    let mut title = format!("Alive at the end: {}", words::total(moment));
    if let Some(start) = device.start_requested_bytes.filter(|&bytes| bytes > 0) {
        title += &format!(" (at the start: {})", format_bytes(start));
    }
    if moment.bytes() == 0 || page.limits.end_rows == 0 {
        return vec![title];
    }
    if moment.bytes() == device.peak.bytes() && rows(moment) == rows(&device.peak) {
        return vec![title + ", the same as at the peak"];
    }
    [vec![title], lines(page.places, moment, page.limits.end_rows)].concat()
}

/// All that a row says of its groups, besides the figures.
#[derive(PartialEq, Eq, Hash)]
struct Names<'a> {
    what: Vec<String>,
    category: Option<&'a str>,
    /// The location, or why there is none.
    location: Result<&'a str, &'static str>,
    site: Option<&'a str>,
}

impl<'a> Names<'a> {
    fn of(group: &'a Group) -> Self {
        let mut what = words::origin_names(&group.origin, str::to_owned);
        what.extend(group.tensor_tag.iter().map(|tag| format!("[{tag}]")));
        what.extend(words::attributes(group));
        let location = group.origin.location.as_deref().ok_or(words::no_location(group));
        Self {
            what,
            category: group.category.as_deref(),
            location,
            site: digest::distinct_site(&group.origin),
        }
    }

    fn cells(&self, places: &Places) -> [Cell; 4] {
        let place = |frame| Cell::Place(places.short(frame));
        [
            self.category.map_or_else(Cell::empty, Cell::text),
            Cell::text(self.what.join(" ")),
            self.location.map_or_else(Cell::text, place),
            self.site.map_or_else(Cell::empty, place),
        ]
    }
}

/// Largest first.
fn rows(moment: &Moment) -> Vec<(Names<'_>, digest::Amount)> {
    let mut rows = IndexMap::<_, digest::Amount>::new();
    for group in &moment.groups {
        rows.entry(Names::of(group))
            .or_insert(digest::Amount::NOTHING)
            .add(group.bytes, group.count);
    }
    largest_first(&mut rows, |amount| amount.bytes);
    rows.into_iter().collect()
}

pub fn lines(places: &Places, moment: &Moment, top: usize) -> Vec<String> {
    let figures = |bytes, count: Option<u64>| {
        let count = count.map(words::number).unwrap_or_default();
        [format_bytes(bytes), words::share(bytes, moment.bytes()), count].map(Cell::text)
    };
    let rows = rows(moment);
    let shown = rows.iter().take(top).map(|(names, amount)| {
        figures(amount.bytes, amount.count).into_iter().chain(names.cells(places)).collect()
    });
    let hidden = rows.iter().skip(top).map(|&(_, amount)| amount);
    let remainder = digest::Remainder::new(moment, hidden).map(|remainder| {
        let label = Cell::Spanning(words::remainder(&remainder));
        figures(remainder.bytes, remainder.count).into_iter().chain([label]).collect()
    });
    table::render(&COLUMNS, &shown.chain(remainder).collect::<Vec<_>>())
}
