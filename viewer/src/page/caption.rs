//! Says which instant the table shows.

use leptos::prelude::*;
use vramscope_shared::report::printable;
use vramscope_shared::report::words::{number, reading, shortfall};
use vramscope_shared::units::format_bytes;

use super::document::Document;
use crate::present::axis::time_label;
use crate::present::words;
use crate::protocol::Focus;

#[component]
pub fn Caption(document: Document) -> impl IntoView {
    // The focus of the answer and not of the selection, so that the caption never runs ahead.
    let focus = move || Some(document.sight.read().as_ref()?.focus.clone());
    let title = move || {
        Some(match focus()? {
            Focus::Peak => "Alive at the peak".to_owned(),
            Focus::ReservedPeak => "Alive at the peak of reserved memory".to_owned(),
            Focus::Outlived { .. } => "Allocated in the range, and alive after it".to_owned(),
            Focus::End => "Alive at the end".to_owned(),
            Focus::PhasePeak(name) => format!("Alive at the peak of {}", printable(&name)),
            Focus::OutOfMemory(_) => "Alive when memory ran out".to_owned(),
            Focus::Instant { .. } => "Alive at the chosen instant".to_owned(),
        })
    };
    let when = move || {
        let sight = document.sight.read();
        let sight = sight.as_ref()?;
        let duration = document.report.read_value().source.duration_s.unwrap_or(0.0) * 1e6;
        let shown =
            document.selection.read().range.map_or(duration as u64, |(start, end)| end - start);
        let label = |time: u64| match sight.moment.time_s {
            Some(_) => time_label(time, sight.time, shown / 1000),
            None => format!("event {}", number(time)),
        };
        let time = match sight.focus {
            Focus::Outlived { times: (start, end), .. } => {
                Some(format!("{} to {}", label(start), label(end)))
            }
            // A file without a history has all its moments at 0.
            _ => (sight.time > 0).then(|| label(sight.time)),
        };
        let phase = sight.moment.phase.as_deref().map(printable);
        Some(time.into_iter().chain(phase).collect::<Vec<_>>().join(" · "))
    };
    let failure = move || {
        let Focus::OutOfMemory(position) = focus()? else { return None };
        let device = document.device.read();
        let oom = device.as_ref()?.ooms.get(position)?;
        let asker =
            oom.origin.location.as_deref().map(|at| format!(" at {}", words::place(at, None)));
        let request = format_bytes(oom.request_bytes);
        Some(view! {
            <p id="shortfall">
                <strong>{words::unbroken(&format!("A request for {request} failed{}. ", asker.unwrap_or_default()))}</strong>
                {words::unbroken(&shortfall(oom))}
            </p>
        })
    };
    let device = move || {
        let text = reading(document.sight.read().as_ref()?.moment.reading.as_ref()?);
        Some(view! { <p id="reading" class="muted">{words::unbroken(&text)}</p> })
    };
    view! {
        <header>
            <h2 id="alive" class="clip">{title}</h2>
            <span id="when" class="clip muted spacer">{when}</span>
        </header>
        {failure}
        {device}
    }
}
