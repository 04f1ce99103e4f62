//! The request that failed, to scale beside the memory that was left.

use leptos::prelude::*;
use vramscope_shared::report::OomReport;
use vramscope_shared::report::words::shortfall;
use vramscope_shared::units::format_bytes;

use crate::page::document::Document;
use crate::present::words;
use crate::protocol::Focus;

pub fn chosen_oom(document: Document) -> Option<OomReport> {
    let Focus::OutOfMemory(position) = document.focus.get() else { return None };
    document.device.read().as_ref()?.ooms.get(position).cloned()
}

pub fn view(document: Document) -> Option<AnyView> {
    let oom = chosen_oom(document)?;
    let figures = [
        ("request", "Failed request", Some(oom.request_bytes)),
        ("largest-gap", "Largest gap", oom.largest_gap_bytes()),
        ("all-gaps", "All gaps together", oom.unused_bytes()),
        ("device-free", "Free on the device", oom.free_bytes),
    ];
    let longest = figures.iter().filter_map(|it| it.2).max()?.max(1);
    let bars = figures.into_iter().filter_map(|(id, label, bytes)| {
        let bytes = bytes?;
        Some(view! {
            <dt class="muted">{label}</dt>
            <dd class="number" title=words::exact(bytes)>{format_bytes(bytes)}</dd>
            <dd><i id=id data-bytes=bytes.to_string() style:width=format!("{}%", 100.0 * bytes as f64 / longest as f64)></i></dd>
        })
    });
    let asker = oom.origin.location.as_deref().map(|at| format!(" at {}", words::place(at, None)));
    let title = format!(
        "A request for {} failed{}",
        format_bytes(oom.request_bytes),
        asker.unwrap_or_default()
    );
    let panel = view! {
        <section id="refusal" class="panel">
            <div><h2>{words::unbroken(&title)}</h2><p>{words::unbroken(&shortfall(&oom))}</p></div>
            <dl>{bars.collect_view()}</dl>
        </section>
    };
    Some(panel.into_any())
}
