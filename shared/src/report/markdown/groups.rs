//! The table of what is alive at one moment.

use super::Document;
use crate::report::digest::{self, Amount, Remainder};
use crate::report::escape::markdown_name;
use crate::report::{Group, Moment, words};
use crate::units::{format_bytes, format_seconds};

const TITLES: [&str; 13] = [
    "Size",
    "Bytes",
    "Share",
    "Count",
    "Where",
    "Site",
    "Module",
    "Tag",
    "Tensor tag",
    "Details",
    "Sizes",
    "Age",
    "Stack",
];
const FIGURES: usize = 4;

type Row = [String; TITLES.len()];

pub fn table<'a>(document: &mut Document<'a>, moment: &'a Moment) {
    table_of(document, &moment.groups, moment.bytes(), moment.unlisted_bytes);
}

pub fn table_of<'a>(document: &mut Document<'a>, groups: &'a [Group], total: u64, unlisted: u64) {
    let (shown, hidden) = groups.split_at(document.top.min(groups.len()));
    let mut rows: Vec<Row> = (shown.iter())
        .map(|group| row(group.bytes, total, group.count, describe(document, group)))
        .collect();
    let hidden = hidden.iter().map(|group| Amount { bytes: group.bytes, count: group.count });
    if let Some(remainder) = Remainder::beside(unlisted, hidden) {
        let label = format!("*{}*", words::remainder(&remainder));
        rows.push(row(remainder.bytes, total, remainder.count, [label]));
    }
    if !rows.is_empty() {
        document.table(TITLES, FIGURES, &rows);
    }
}

fn row(bytes: u64, total: u64, count: Option<u64>, rest: impl IntoIterator<Item = String>) -> Row {
    let figures = [
        format_bytes(bytes),
        words::number(bytes),
        words::share(bytes, total),
        count.map(words::number).unwrap_or_default(),
    ];
    let mut cells = figures.into_iter().chain(rest);
    std::array::from_fn(|_| cells.next().unwrap_or_default())
}

fn describe<'a>(document: &mut Document<'a>, group: &'a Group) -> [String; TITLES.len() - FIGURES] {
    let origin = &group.origin;
    let name = |name: Option<&str>| name.map(markdown_name).unwrap_or_default();
    [
        origin.location.as_deref().map_or(words::no_location(group).to_owned(), markdown_name),
        name(digest::distinct_site(origin)),
        name(origin.module.as_deref()),
        name(origin.tag.as_deref()),
        name(group.tensor_tag.as_deref()),
        details(group),
        sizes(group),
        age(group),
        document.stack_link(origin.stack.as_deref()).unwrap_or_default(),
    ]
}

fn details(group: &Group) -> String {
    let shape = group.shape.as_ref().map(|shape| format!("{shape:?}"));
    let details = [&group.category, &group.origin.operation, &group.dtype, &shape];
    let pools = group.pools.iter().map(|pool| format!("in pool {}", markdown_name(pool)));
    let details = details.into_iter().flatten().map(|detail| markdown_name(detail));
    let attributes = words::attributes(group).into_iter().map(|pair| markdown_name(&pair));
    details.chain(attributes).chain(pools).collect::<Vec<_>>().join(" ")
}

/// `2 × 64 MiB, 8 × 1 MiB, 5 more`
fn sizes(group: &Group) -> String {
    let counts = group.size_counts.iter().map(Some).chain(std::iter::repeat(None));
    let mut sizes: Vec<String> = (group.sizes.iter().zip(counts))
        .map(|(&size, count)| match count {
            Some(&count) => format!("{} × {}", words::number(count), format_bytes(size)),
            None => format_bytes(size),
        })
        .collect();
    let more = group.count.unwrap_or(0).saturating_sub(group.size_counts.iter().sum());
    if more > 0 && !group.size_counts.is_empty() {
        sizes.push(format!("{} more", words::number(more)));
    }
    if sizes.is_empty() { words::UNKNOWN.to_owned() } else { sizes.join(", ") }
}

fn age(group: &Group) -> String {
    let Some((youngest, oldest)) = group.age_s else {
        return words::UNKNOWN.to_owned();
    };
    let (youngest, oldest) = (format_seconds(youngest), format_seconds(oldest));
    let range = if youngest == oldest { oldest } else { format!("{youngest} to {oldest}") };
    match group.preexisting {
        0 => range,
        older => format!("{range}, and {} from before the recording", words::number(older)),
    }
}
