//! A device's heaps, totals by origin and by kind, and the allocations that stand out.

use super::Document;
use crate::report::escape::markdown_name;
use crate::report::{DeviceReport, Group, Moment, OriginNames, words};
use crate::units::{format_bytes, format_seconds};

/// Origins past these make little, and the JSON has them.
const ORIGINS: usize = 20;

pub fn heaps(document: &mut Document, moment: &Moment) {
    let rows: Vec<_> = (moment.heaps.iter().flatten())
        .map(|heap| {
            let kept = if heap.kept_for_replay { ", kept for replay" } else { "" };
            [
                format_bytes(heap.reserved_bytes),
                words::size(heap.unused_bytes),
                words::size(heap.slack_bytes),
                words::size(heap.padding_bytes),
                words::size(heap.pending_bytes),
                words::size(heap.requested_bytes),
                words::size(heap.largest_free_bytes),
                markdown_name(&heap.name()) + kept,
            ]
        })
        .collect();
    if !rows.is_empty() {
        let titles = [
            "Reserved",
            "= Unused",
            "+ Slack",
            "+ Padding",
            "+ Pending",
            "+ Requested",
            "Largest free",
            "Pool",
        ];
        document.table(titles, 7, &rows);
    }
}

pub fn section(document: &mut Document, device: &DeviceReport) {
    origins(document, device);
    let kinds: Vec<_> = (device.kinds.iter())
        .map(|it| [format_bytes(it.peak_bytes), words::size(it.end_bytes), markdown_name(&it.kind)])
        .collect();
    if !kinds.is_empty() {
        document.heading(3, "By kind");
        document.table(["Peak", "At the end", "Kind"], 2, &kinds);
    }
    standing_out(document, "The largest at the end", &device.largest);
    let threshold = format_seconds(document.report.source.older_than_s);
    standing_out(document, &format!("Older than {threshold} at the end"), &device.old);
}

fn origins(document: &mut Document, device: &DeviceReport) {
    let rows: Vec<_> = (device.origins.iter().take(document.top.min(ORIGINS)))
        .map(|totals| {
            let life = totals.mean_life_s.map_or(words::UNKNOWN.to_owned(), format_seconds);
            let [names, place] = described(&totals.origin);
            let [total, largest] = [totals.total_bytes, totals.max_bytes].map(format_bytes);
            [
                total,
                words::number(totals.count),
                largest,
                words::number(totals.freed),
                life,
                names,
                place,
            ]
        })
        .collect();
    if !rows.is_empty() {
        document.heading(3, "The origins that allocate most");
        document.table(
            ["Total", "Count", "Largest", "Freed", "Mean life", "Origin", "Where"],
            5,
            &rows,
        );
    }
}

fn standing_out(document: &mut Document, title: &str, groups: &[Group]) {
    let rows: Vec<_> = (groups.iter().take(document.top))
        .map(|group| {
            let age =
                group.age_s.map_or(words::UNKNOWN.to_owned(), |(_, oldest)| format_seconds(oldest));
            let [names, place] = described(&group.origin);
            [format_bytes(group.bytes), age, names, place]
        })
        .collect();
    if !rows.is_empty() {
        document.heading(3, title);
        document.table(["Size", "Age", "Origin", "Where"], 2, &rows);
    }
}

fn described(origin: &OriginNames) -> [String; 2] {
    let place = origin.location.as_deref().map_or(words::UNKNOWN.to_owned(), markdown_name);
    [words::origin_names(origin, markdown_name).join(" "), place]
}
