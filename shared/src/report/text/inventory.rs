//! Where reserved memory is, and the totals that `--full` adds below the screen.

use super::Page;
use super::answer::quote;
use super::table::{self, Cell, Column};
use super::width::wrap;
use crate::report::{Group, Heap, Moment, OriginNames, Totals, digest, words};
use crate::units::{format_bytes, format_seconds};

/// All pools on one line, without the parts that are empty.
pub fn heap_line(lead: &str, moment: &Moment) -> Vec<String> {
    let Some(heaps) = moment.heaps.as_ref().filter(|heaps| !heaps.is_empty()) else {
        return Vec::new();
    };
    if heaps.iter().any(|heap| heap.free_bytes().is_none()) {
        let sizes = heaps
            .iter()
            .map(|it| format!("{} {}", format_bytes(it.reserved_bytes), quote(&it.name())));
        return wrap(&format!("{lead}: {}", sizes.collect::<Vec<_>>().join(" + ")));
    }
    let all = |part: fn(&Heap) -> Option<u64>| heaps.iter().filter_map(part).sum::<u64>();
    let open = || heaps.iter().filter(|heap| !heap.kept_for_replay);
    let (unused, slack) =
        (open().filter_map(|it| it.unused_bytes), open().filter_map(|it| it.slack_bytes));
    let (unused, slack): (u64, u64) = (unused.sum(), slack.sum());
    let parts = [
        ("in use", all(|heap| Some(heap.requested_bytes? + heap.padding_bytes.unwrap_or(0)))),
        ("pending", all(|heap| heap.pending_bytes)),
        ("slack", slack),
        ("unused", unused),
        ("kept for replay", all(Heap::free_bytes) - unused - slack),
    ];
    let parts: Vec<String> = (parts.iter().filter(|&&(_, bytes)| bytes > 0))
        .map(|&(name, bytes)| format!("{} {name}", format_bytes(bytes)))
        .collect();
    let largest =
        open().filter_map(|heap| heap.largest_free_bytes).max().filter(|&bytes| bytes > 0);
    let largest = largest.map(|bytes| format!("; largest free {}", format_bytes(bytes)));
    wrap(&format!("{lead}: {}{}", parts.join(" + "), largest.unwrap_or_default()))
}

/// The OOM's heap says more, and has a line of its own.
pub fn heap_at_peak(page: &Page) -> Vec<String> {
    let has_room = page.limits.has_tables() && page.device.ooms.is_empty();
    if has_room { heap_line("Heap at the peak", &page.device.peak) } else { Vec::new() }
}

pub fn sections(page: &Page) -> Vec<Vec<String>> {
    let device = page.device;
    let threshold = format_seconds(page.report.source.older_than_s);
    let mut sections = vec![pools("at the peak", &device.peak)];
    let reserved_peak = device.reserved_peak.iter().filter(|it| it.heaps != device.peak.heaps);
    sections.extend(reserved_peak.map(|moment| pools("at the reserved peak", moment)));
    sections.extend(device.ooms.last().map(|oom| pools("when it ran out", &oom.moment)));
    sections.extend([
        totals(page),
        origins(page),
        standing_out(page, "The largest at the end", &device.largest),
        standing_out(page, &format!("Older than {threshold} at the end"), &device.old),
    ]);
    sections
}

fn titled(title: &str, columns: &[Column], rows: &[Vec<Cell>]) -> Vec<String> {
    match rows.is_empty() {
        true => Vec::new(),
        false => [vec![title.to_owned()], table::render(columns, rows)].concat(),
    }
}

fn pools(when: &str, moment: &Moment) -> Vec<String> {
    let figures =
        ["Reserved", "Unused", "Slack", "Padding", "Pending", "Requested", "Largest free"];
    let columns: Vec<_> =
        figures.into_iter().map(Column::Figure).chain([Column::Name("Pool")]).collect();
    let row = |heap: &Heap| {
        let kept = if heap.kept_for_replay { ", kept for replay" } else { "" };
        let sizes = [
            Some(heap.reserved_bytes),
            heap.unused_bytes,
            heap.slack_bytes,
            heap.padding_bytes,
            heap.pending_bytes,
            heap.requested_bytes,
            heap.largest_free_bytes,
        ];
        sizes.map(words::size).into_iter().chain([heap.name() + kept]).map(Cell::text).collect()
    };
    let rows: Vec<_> = moment.heaps.iter().flatten().map(row).collect();
    titled(&format!("Pools {when}"), &columns, &rows)
}

fn totals(page: &Page) -> Vec<String> {
    let mut sentences = match &page.device.totals {
        Some(totals) => lifetime(totals),
        None => vec![format!("Over the run: {}", words::NO_TOTALS)],
    };
    sentences.extend(page.device.kinds.iter().map(|kind| {
        let (peak, end) = (format_bytes(kind.peak_bytes), words::size(kind.end_bytes));
        format!("  Kind {}: {peak} at most, {end} at the end", quote(&kind.kind))
    }));
    sentences.iter().flat_map(|sentence| wrap(sentence)).collect()
}

fn lifetime(totals: &Totals) -> Vec<String> {
    let [made, freed] = [totals.allocated_bytes, totals.freed_bytes].map(format_bytes);
    let [count, frees] = [totals.allocated_count, totals.freed_count].map(words::number);
    let mut sentences =
        vec![format!("Over the run: {count} allocated ({made}), {frees} freed ({freed})")];
    if totals.allocated_count > 0 {
        let [smallest, mean, largest] =
            [totals.smallest_bytes, totals.mean_bytes, totals.largest_bytes].map(words::size);
        sentences.push(format!("  Sizes: smallest {smallest}, mean {mean}, largest {largest}"));
    }
    sentences
}

const NAMES: [Column; 3] =
    [Column::Name("Module [tag]"), Column::Name("Where"), Column::Name("Site")];

fn row<const N: usize>(page: &Page, figures: [String; N], origin: &OriginNames) -> Vec<Cell> {
    let place = |frame| Cell::Place(page.places.short(frame));
    let names = [
        Cell::text(words::origin_names(origin, str::to_owned).join(" ")),
        origin.location.as_deref().map_or(Cell::text(words::UNKNOWN), place),
        digest::distinct_site(origin).map_or_else(Cell::empty, place),
    ];
    figures.map(Cell::text).into_iter().chain(names).collect()
}

fn duration(seconds: Option<f64>) -> String {
    seconds.map_or(words::UNKNOWN.to_owned(), format_seconds)
}

fn origins(page: &Page) -> Vec<String> {
    let figures = ["Total", "Count", "Largest", "Freed", "Mean life"].map(Column::Figure);
    let rows: Vec<_> = (page.device.origins.iter().take(page.limits.peak_rows))
        .map(|it| {
            let [total, largest] = [it.total_bytes, it.max_bytes].map(format_bytes);
            let [count, freed] = [it.count, it.freed].map(words::number);
            let life = if it.freed == 0 { String::new() } else { duration(it.mean_life_s) };
            row(page, [total, count, largest, freed, life], &it.origin)
        })
        .collect();
    let columns: Vec<_> = figures.into_iter().chain(NAMES).collect();
    titled("The origins that allocate most", &columns, &rows)
}

fn standing_out(page: &Page, title: &str, groups: &[Group]) -> Vec<String> {
    let rows: Vec<_> = (groups.iter().take(page.limits.peak_rows))
        .map(|group| {
            let age = duration(group.age_s.map(|(_, oldest)| oldest));
            row(page, [format_bytes(group.bytes), age], &group.origin)
        })
        .collect();
    let columns: Vec<_> = ["Size", "Age"].map(Column::Figure).into_iter().chain(NAMES).collect();
    titled(title, &columns, &rows)
}
