//! The phrases that findings, the text, the Markdown and the page share, so that all say the same.

use super::oom_cause::Obstacle;
use super::{
    DeviceReading, DeviceReport, Finding, Group, HeldBy, Moment, OomCause, OomReport, OriginNames,
    Report,
};
use crate::analysis::FindingKind;
use crate::units::{format_bytes, format_seconds};
use crate::words::{Quote, UNKNOWN, counted, share, size};

pub const NO_TOTALS: &str = "unknown, since the source has no single allocations";
pub const NO_DEVICES: &str = "No memory was allocated in this capture.";

/// The size of what is alive at `moment`.
pub fn total(moment: &Moment) -> String {
    size(moment.requested_bytes.or(moment.allocated_bytes))
}

/// `1.50 GiB (35%)`, of what is alive at `moment`.
pub fn portion(bytes: u64, moment: &Moment) -> String {
    format!("{} ({})", format_bytes(bytes), share(bytes, moment.bytes()))
}

/// Each category with its size, as in `activation 1.5 GiB`.
pub fn categories(moment: &Moment, quote: Quote) -> Vec<String> {
    let shares = moment.categories.iter().map(|share| {
        let name = share.name.as_deref().map_or(UNKNOWN.to_owned(), quote);
        format!("{name} {}", format_bytes(share.bytes))
    });
    shares.collect()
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
    if source.resets > 0 && !source.scope.all_runs {
        let (since, resets) = (source.since_reset, source.resets);
        let run = match since {
            0 => "from the start".to_owned(),
            _ => format!("since reset {since} of {resets}"),
        };
        notices.push(("Note", format!("this is the run {run}; --since-reset picks another.")));
    }
    if let Some((start, end)) = source.scope.window_s {
        let [start, length] = [start, end - start].map(crate::units::format_seconds);
        notices.push(("Note", format!("this covers only the {length} from {start} on.")));
    }
    if source.probes > 0 {
        let errors = counted(source.probes, "out-of-memory error");
        let text = format!(
            "the program caught {errors} and tried again. The figures are of the attempt that went \
             through; --since-reset {} shows the others too.",
            source.since_reset
        );
        notices.push(("Note", text));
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
    // A program that calls the driver itself has no cache to speak of.
    let has_no_cache = oom.is_driver_call && unused.is_none();
    let state = if has_no_cache {
        format!("In use {}, free {}", total(moment), size(oom.free_bytes))
    } else {
        state
    };
    let doubt = oom.concealed().map(|(concealment, outside)| {
        format!(
            " Another {} was in use outside the allocator. How much of that other processes held \
             is unknown, since {}.",
            format_bytes(outside),
            concealment.reason()
        )
    });
    let doubt = doubt.unwrap_or_default();
    let Some((obstacle, bytes)) = oom.obstacle() else { return format!("{state}.{doubt}") };
    let (short, held) = (format_bytes(bytes), size(oom.cause_bytes));
    let layout = match oom.free_bytes.filter(|&free| free >= oom.request_bytes) {
        Some(_) if oom.was_refused_free_memory() => {
            "the driver keeps its last free memory back, and the rest is not in one piece"
                .to_owned()
        }
        Some(free) => {
            format!(
                "too little for the {} that PyTorch reserves to serve it",
                format_bytes(free + bytes)
            )
        }
        None if oom.other_gap_bytes >= Some(oom.request_bytes) => {
            format!(
                "a gap of {} would hold it, but belongs to another stream",
                size(oom.other_gap_bytes)
            )
        }
        None => "enough in all, but not in one piece".to_owned(),
    };
    let verdict = match (oom.cause, obstacle) {
        (Some(OomCause::OtherProcess), _) if oom.unowned_bytes().is_some() => {
            format!("{short} short, which other processes or libraries hold")
        }
        (Some(OomCause::OtherProcess), _) => format!("{short} short, which other processes hold"),
        (Some(OomCause::Leak), _) => format!("the cause is a leak, which holds {held}"),
        (Some(OomCause::Garbage), _) => {
            format!("the cause is {held} that waits for Python's collector")
        }
        (Some(OomCause::Stale), _) => format!("the cause is {held} that nothing needs"),
        (Some(OomCause::GraphPools), _) => {
            format!("the cause is {held} that lies idle in graph pools")
        }
        (_, Obstacle::Shortage) if oom.is_kept_out_by_cache() => {
            format!("{short} short, which PyTorch's cache holds and only tensors can use")
        }
        (_, Obstacle::Limit) if oom.over_limit_bytes().is_some() => {
            format!("{short} over the cap of {}", size(oom.limit_bytes))
        }
        (_, Obstacle::Limit) => {
            "the device had room, so look for a limit on the process".to_owned()
        }
        (_, Obstacle::Shortage) if oom.was_refused_free_memory() => {
            "the card is full, since the driver keeps its last free memory back".to_owned()
        }
        (_, Obstacle::Shortage) => format!("{short} short"),
        (Some(OomCause::Capacity), _) if oom.free_bytes >= Some(oom.request_bytes) => layout,
        (Some(OomCause::Capacity), _) => {
            "the card is too small, and a better layout would not help".to_owned()
        }
        (Some(OomCause::Unknown), _) => {
            format!(
                "{layout}. The job's peak was not seen, so whether it would fit without fragmentation is not known"
            )
        }
        (Some(OomCause::Fragmentation), _) => format!("{layout}. The cause is fragmentation"),
        (_, Obstacle::Layout) => layout,
    };
    format!("{state}: {verdict}.{doubt}")
}

/// The chains of references behind a finding or an OOM, the first `most` of them.
pub fn held_by(holders: &[HeldBy], most: usize) -> Option<String> {
    let phrases = holders.iter().take(most).map(HeldBy::phrase);
    phrases.reduce(|all, one| format!("{all}; {one}"))
}

/// `Fragmentation on cuda:0`
pub fn finding_title(finding: &Finding) -> String {
    let title = match finding.kind {
        FindingKind::Oom => "Out of memory",
        FindingKind::Leak if finding.cause.as_deref() == Some(Finding::OUTSIDE) => {
            "Leak outside PyTorch"
        }
        FindingKind::Leak => "Leak",
        FindingKind::Garbage => "Garbage",
        FindingKind::Stale => "Stale memory",
        FindingKind::ReleaseHeld => "Release held",
        FindingKind::Fragmentation => match finding.cause.as_deref() {
            Some(Finding::STREAMS) => "Stranded cache",
            Some(Finding::GRAPH_POOLS) => "Graph pools",
            Some(Finding::ROUNDING) => "Rounding",
            _ => "Fragmentation",
        },
        FindingKind::Churn => "Churn",
        FindingKind::Slowdown => "Slowdown",
        FindingKind::Coverage => "Coverage",
    };
    title.to_owned() + &finding.device.as_ref().map(|id| format!(" on {id}")).unwrap_or_default()
}

/// `Device at 2.1 s: total 8.00 GiB = free 6.00 GiB + reserved 1.50 GiB + other 512 MiB`
pub fn reading(reading: &DeviceReading) -> String {
    let time = reading.time_s.map(|time| format!(" at {}", format_seconds(time)));
    let others = (reading.other_process_bytes.filter(|&bytes| bytes > 0))
        .map(|bytes| format!(" ({} in other processes)", format_bytes(bytes)));
    let others = others.or_else(|| {
        let reason = reading.other_process_unknown?.reason();
        Some(format!(" (other processes are unknown, since {reason})"))
    });
    let [total, free, reserved, other] =
        [reading.total_bytes, reading.free_bytes, reading.reserved_bytes, reading.other_bytes]
            .map(size);
    let (time, others) = (time.unwrap_or_default(), others.unwrap_or_default());
    // As where a log keeps one account for several cards.
    if reading.total_bytes.is_some() && reading.reserved_bytes > reading.total_bytes {
        return format!("Device{time}: total {total}, free {free}; reserved {reserved} in all");
    }
    if reading.outside_bytes.is_some()
        && let Some(parts) = reading.parts()
    {
        let parts = parts.iter().map(|&(name, bytes)| format!("{name} {}", format_bytes(bytes)));
        let unknown = if reading.other_process_bytes.is_none() { &*others } else { "" };
        return format!(
            "Device{time}: total {total} = {}{unknown}",
            Vec::from_iter(parts).join(" + ")
        );
    }
    format!(
        "Device{time}: total {total} = free {free} + reserved {reserved} + other {other}{others}"
    )
}

impl DeviceReading {
    /// The parts that add up to the total, as far as they are known apart, each with its name.
    pub fn parts(&self) -> Option<Vec<(&'static str, u64)>> {
        let (other, outside) = (self.other_bytes?, self.outside_bytes);
        let mut parts = vec![("free", self.free_bytes?), ("reserved", self.reserved_bytes?)];
        let rest = outside.and_then(|outside| other.checked_sub(outside));
        parts.extend(
            outside.filter(|&bytes| bytes > 0 && rest.is_some()).map(|bytes| ("outside", bytes)),
        );
        match (self.context_bytes.zip(self.other_process_bytes), rest) {
            (Some((context, others)), _) => {
                parts.extend([("context", context), ("other processes", others)]);
            }
            (None, Some(rest)) => parts.push(("context and other processes", rest)),
            (None, None) => parts.push(("other: context, libraries, processes", other)),
        }
        Some(parts)
    }
}
