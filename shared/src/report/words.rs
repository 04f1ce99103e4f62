//! The phrases that the text and the Markdown share, so that the two say the same.
//!
//! Names come from the file. A phrase that holds one takes a [`Quote`] to make it safe.

use super::digest::Remainder;
use super::{
    DeviceReading, DeviceReport, Finding, Group, Moment, OomCause, OomReport, OriginNames, Report,
};
use crate::units::{format_bytes, format_seconds};

pub const UNKNOWN: &str = "unknown";
pub const NO_TOTALS: &str = "unknown, since the source holds only states";
pub const NO_DEVICES: &str = "No memory was allocated in this capture.";

pub type Quote = fn(&str) -> String;

pub fn size(bytes: Option<u64>) -> String {
    bytes.map_or_else(|| UNKNOWN.to_owned(), format_bytes)
}

/// The size of what is alive at `moment`.
pub fn total(moment: &Moment) -> String {
    size(moment.requested_bytes.or(moment.allocated_bytes))
}

/// A percentage that says 0% or 100% only when that is exact.
pub fn share(part: u64, whole: u64) -> String {
    let percent = (100.0 * part as f64 / whole.max(1) as f64).round();
    match percent as u64 {
        0 if part > 0 => "<1%".to_owned(),
        100 if part < whole => ">99%".to_owned(),
        rounded => format!("{rounded}%"),
    }
}

/// `1.50 GiB (35%)`, of what is alive at `moment`.
pub fn portion(bytes: u64, moment: &Moment) -> String {
    format!("{} ({})", format_bytes(bytes), share(bytes, moment.bytes()))
}

/// `activation 1.5 GiB, parameter 512 MiB`, if anything has a category.
pub fn categories(moment: &Moment, quote: Quote) -> Option<String> {
    let shares = moment.categories.iter().map(|share| {
        let name = share.name.as_deref().map_or(UNKNOWN.to_owned(), quote);
        format!("{name} {}", format_bytes(share.bytes))
    });
    Some(shares.collect::<Vec<_>>().join(", ")).filter(|text| !text.is_empty())
}

/// With commas between the thousands.
pub fn number(value: u64) -> String {
    let digits = value.to_string();
    let mut grouped = String::new();
    for (index, digit) in digits.chars().enumerate() {
        if index > 0 && (digits.len() - index).is_multiple_of(3) {
            grouped.push(',');
        }
        grouped.push(digit);
    }
    grouped
}

/// `1 group`, `2 groups`.
pub fn counted(count: usize, noun: &str) -> String {
    format!("{} {noun}{}", number(count as u64), if count == 1 { "" } else { "s" })
}

/// `1.5 GiB on cuda:0, in phase backward, at 2.1 s`
pub fn peak(device: &DeviceReport, quote: Quote) -> String {
    let peak = &device.peak;
    let between_phases = peak.phase.is_none() && !device.phases.is_empty();
    let outside = if between_phases { ", outside any phase" } else { "" };
    format!("{} on {}{outside}{}", total(peak), quote(&device.id), when(peak, quote))
}

/// `, in phase backward, at 2.1 s`, as far as that is known.
pub fn when(moment: &Moment, quote: Quote) -> String {
    let phase = moment.phase.as_deref().map(|name| format!(", in phase {}", quote(name)));
    let time = moment.time_s.map(|time| format!(", at {}", format_seconds(time)));
    phase.into_iter().chain(time).collect()
}

/// The module, operator and tags of an origin.
pub fn origin_names(origin: &OriginNames, quote: Quote) -> Vec<String> {
    let plain = [&origin.module, &origin.operation].into_iter().flatten().map(|name| quote(name));
    plain.chain(origin.tag.as_deref().map(|tag| quote(&format!("[{tag}]")))).collect()
}

/// A group's key-value tags, each as `layer=0,1,2,…`.
pub fn attributes(group: &Group) -> Vec<String> {
    const SHOWN: usize = 3;
    let pair = |(key, values): (&String, &Vec<String>)| {
        let more = if values.len() > SHOWN { ",…" } else { "" };
        format!("{key}={}{more}", values[..values.len().min(SHOWN)].join(","))
    };
    group.attributes.iter().map(pair).collect()
}

/// What stands in for the location of a group that has none.
pub fn no_location(group: &Group) -> &'static str {
    if group.preexisting > 0 && Some(group.preexisting) == group.count {
        "unknown (made before recording)"
    } else {
        "unknown (no stack)"
    }
}

/// The label of the row that completes a table.
pub fn remainder(remainder: &Remainder) -> String {
    let more = counted(remainder.hidden_rows, "more row");
    match (remainder.hidden_rows, remainder.unlisted_bytes) {
        (0, _) => "not listed".to_owned(),
        (_, 0) => more,
        (_, bytes) => format!("{more}, and {} not listed", format_bytes(bytes)),
    }
}

/// What the reader must know before trusting the figures, as a label and plain text.
pub fn notices(report: &Report) -> Vec<(&'static str, String)> {
    let source = &report.source;
    let mut notices = Vec::new();
    if source.simulated {
        let card = source.simulation.as_ref().map(|simulation| {
            let capacity = format_bytes(simulation.capacity_bytes);
            match &simulation.card {
                Some(card) => format!(" ({card}, {capacity})"),
                None => format!(" ({capacity})"),
            }
        });
        let card = card.unwrap_or_default();
        notices
            .push(("Simulated", format!("this run used a simulated GPU{card}, not a real one.")));
    }
    // A reader that knows the cause has said so in a warning.
    if !source.complete && !report.warnings.iter().any(|warning| warning.contains("incomplete")) {
        notices.push(("Incomplete", "the figures cover only part of the run.".to_owned()));
    }
    if source.resets > 0 {
        let (since, resets) = (source.since_reset, source.resets);
        let run = match since {
            0 => "from the start".to_owned(),
            _ => format!("since reset {since} of {resets}"),
        };
        notices.push(("Note", format!("this is the run {run}; --since-reset picks another.")));
    }
    notices.extend(report.warnings.iter().map(|warning| ("Warning", warning.clone())));
    notices
}

/// The request of an out-of-memory event, set against the memory that was left.
pub fn shortfall(oom: &OomReport) -> String {
    let moment = &oom.moment;
    let unused = oom.unused_bytes();
    let state = format!(
        "In use {}, reserved but unused {}, free {}",
        total(moment),
        size(unused),
        size(oom.free_bytes)
    );
    let verdict = match oom.cause() {
        None => return format!("{state}."),
        Some((OomCause::Limit, bytes)) if oom.over_limit_bytes().is_some() => {
            format!("{} over the cap of {}", format_bytes(bytes), size(oom.limit_bytes))
        }
        Some((OomCause::Limit, _)) => {
            "the device had room, so look for a limit on the process".to_owned()
        }
        Some((OomCause::Fragmentation, bytes)) if oom.free_bytes >= Some(oom.request_bytes) => {
            let segment = size(oom.free_bytes.map(|free| free + bytes));
            format!("too little for the {segment} that PyTorch reserves to serve it")
        }
        Some((OomCause::Fragmentation, _)) => "enough in all, but not in one piece".to_owned(),
        Some((OomCause::OtherProcess, bytes)) => {
            format!("{} short, which other processes hold", format_bytes(bytes))
        }
        Some((OomCause::Capacity, bytes)) => format!("{} short", format_bytes(bytes)),
    };
    format!("{state}: {verdict}.")
}

/// `Fragmentation on cuda:0`
pub fn finding_title(finding: &Finding) -> String {
    let mut title =
        if finding.kind == "oom" { "out of memory" } else { &finding.kind }.replace('_', " ");
    if let Some(initial) = title.get_mut(..1) {
        initial.make_ascii_uppercase();
    }
    title + &finding.device.as_ref().map(|id| format!(" on {id}")).unwrap_or_default()
}

/// `Device at 2.1 s: total 8.00 GiB = free 6.00 GiB + reserved 1.50 GiB + other 512 MiB`
pub fn reading(reading: &DeviceReading) -> String {
    let time = reading.time_s.map(|time| format!(" at {}", format_seconds(time)));
    let others = (reading.other_process_bytes.filter(|&bytes| bytes > 0))
        .map(|bytes| format!(" ({} in other processes)", format_bytes(bytes)));
    let [total, free, reserved, other] =
        [reading.total_bytes, reading.free_bytes, reading.reserved_bytes, reading.other_bytes]
            .map(size);
    let (time, others) = (time.unwrap_or_default(), others.unwrap_or_default());
    // As where a log keeps one account for several cards.
    if reading.total_bytes.is_some() && reading.reserved_bytes > reading.total_bytes {
        return format!("Device{time}: total {total}, free {free}; reserved {reserved} in all");
    }
    format!(
        "Device{time}: total {total} = free {free} + reserved {reserved} + other {other}{others}"
    )
}

/// The words of `text`, of which a figure and its unit count as one.
pub fn with_units(text: &str, units: &[&str]) -> Vec<String> {
    let mut words: Vec<String> = Vec::new();
    for word in text.split(' ') {
        let is_unit = units.contains(&word.trim_end_matches(['.', ',', ':', ';', ')']));
        match words.last_mut().filter(|last| last.ends_with(|end: char| end.is_ascii_digit())) {
            Some(figure) if is_unit => figure.extend([" ", word]),
            _ => words.push(word.to_owned()),
        }
    }
    words
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_share_never_rounds_to_nothing_or_everything() {
        let shares = [0, 1, 5, 500, 999, 1000].map(|part| share(part, 1000));
        assert_eq!(shares, ["0%", "<1%", "1%", "50%", ">99%", "100%"]);
        assert_eq!(share(0, 0), "0%");
    }

    #[test]
    fn numbers_have_commas() {
        assert_eq!([0, 999, 1000, 1_234_567].map(number), ["0", "999", "1,000", "1,234,567"]);
    }
}
