//! What is wrong and what fills the peak, each with a link to its evidence.

use leptos::prelude::*;
use vramscope_shared::order::Order;
use vramscope_shared::report::words::{self as said, share};
use vramscope_shared::report::{DeviceReport, Finding, Report, Search, digest, printable};
use vramscope_shared::units::format_bytes;

use crate::page::document::Document;
use crate::page::headline::Headline;
use crate::page::listing;
use crate::page::notices::Notices;
use crate::page::verdict::VerdictBanner;
use crate::present::evidence;
use crate::present::selection::{Focus, View};
use crate::present::{category_colour, phase_colour, words};

const LINES: usize = 6;
const PHASES: usize = 12;

/// One stretch of a bar: its name, its bytes and the variable of its colour.
type Part = (String, u64, String);

pub fn view(document: Document) -> impl IntoView {
    let report = document.report.get_value();
    let figures = move || {
        let device = document.device.get()?;
        Some(view! {
            <div class="columns">
                <div>{findings(document)}{phases(document, &device)}</div>
                <div>{categories(document, &device)}{lines(document, &device)}{card(&device)}</div>
            </div>
        })
    };
    let headline = match report.devices.is_empty() {
        true => view! { <p class="nothing">{said::NO_DEVICES}</p> }.into_any(),
        false => view! { <section class="panel"><Headline document /></section> }.into_any(),
    };
    view! { <div class="sheet"><VerdictBanner document />{headline}<Notices document />{figures}</div> }
}

fn panel(title: &'static str, note: String, body: AnyView) -> AnyView {
    view! {
        <section class="panel" aria-label=title>
            <header><h2>{title}</h2><span class="muted clip">{note}</span></header>
            {body}
        </section>
    }
    .into_any()
}

fn nothing(text: &'static str) -> AnyView {
    view! { <p class="why muted">{text}</p> }.into_any()
}

fn findings(document: Document) -> AnyView {
    let report = document.report.get_value();
    let items = report.findings.iter().map(|finding| finding_item(document, &report, finding));
    let body = match report.findings.is_empty() {
        true => nothing(
            "No out-of-memory error, leak, held model, fragmentation or slowdown was found.",
        ),
        false => view! { <ol id="findings">{items.collect_view()}</ol> }.into_any(),
    };
    panel("Findings", String::new(), body)
}

fn finding_item(document: Document, report: &Report, finding: &Finding) -> AnyView {
    let (selection, label) = evidence::of(finding, report, &document.selection.read_untracked());
    view! {
        <li class=format!("finding {}", evidence::tone(finding)) data-kind=finding.kind.clone() data-bytes=finding.bytes>
            <div>
                <h3>{printable(&said::finding_title(finding))}</h3>
                <a href=selection.to_fragment()>{label} " →"</a>
            </div>
            <p>{words::sentence(&finding.text)}</p>
            <p class="muted"><strong>"Try: "</strong>{listing::advice(finding)}</p>
        </li>
    }
    .into_any()
}

fn categories(document: Document, device: &DeviceReport) -> AnyView {
    let peak = &device.peak;
    let categories = peak.categories.iter().enumerate().map(|(rank, it)| {
        let name = it.name.as_deref();
        (printable(name.unwrap_or(said::UNKNOWN)), it.bytes, category_colour(name, rank))
    });
    let by_category = match categories.collect::<Vec<Part>>() {
        _ if peak.bytes() == 0 => nothing("Nothing was allocated on this device."),
        parts if parts.is_empty() => nothing("This file does not say what the memory is for."),
        parts => bar("categories", &parts, Some(document)),
    };
    panel("The peak by category", said::total(peak), by_category)
}

fn card(device: &DeviceReport) -> Option<AnyView> {
    let peak = &device.peak;
    let reading = peak.reading.as_ref().and_then(|reading| {
        let parts = [
            ("reserved", reading.reserved_bytes?, "--accent"),
            ("other: context, libraries, processes", reading.other_bytes?, "--unknown"),
            ("free", reading.free_bytes?, "--border"),
        ];
        Some((
            reading.total_bytes?,
            parts.map(|(name, bytes, colour)| (name.into(), bytes, colour.into())),
        ))
    });
    let (total, card) = match (reading, &peak.reading) {
        (Some((total, parts)), _) => {
            (format!("{} in all", format_bytes(total)), bar("card", &parts, None))
        }
        (None, Some(partial)) => (
            String::new(),
            view! { <p class="why">{words::unbroken(&said::reading(partial))}</p> }.into_any(),
        ),
        (None, None) if device.id == "cpu" => return None,
        (None, None) => (String::new(), nothing("This file has no reading from the driver.")),
    };
    Some(panel("The card, near the peak", total, card))
}

/// With a document, each part is a link to its groups.
fn bar(id: &'static str, parts: &[Part], document: Option<Document>) -> AnyView {
    let total: u64 = parts.iter().map(|(_, bytes, _)| bytes).sum();
    let stretches = parts.iter().filter(|(_, bytes, _)| *bytes > 0).map(|(name, bytes, colour)| {
        view! { <span title=name.clone() style:flex-grow=bytes.to_string() style:background=format!("var({colour})") /> }
    });
    let keys = parts.iter().map(|(name, bytes, colour)| {
        let link = document
            .filter(|_| name != said::UNKNOWN)
            .map(|it| untrack(|| found_in_stacks(it, name)));
        view! {
            <li data-bytes=*bytes title=words::exact(*bytes)>
                <span class="swatch" style:background=format!("var({colour})") />
                <a class="name" href=link>{name.clone()}</a>
                <strong>{format_bytes(*bytes)}</strong>
                <span class="muted">{share(*bytes, total)}</span>
            </li>
        }
    });
    view! {
        <div id=id class="split">
            <div class="stretches">{stretches.collect_view()}</div>
            <ul>{keys.collect_view()}</ul>
        </div>
    }
    .into_any()
}

fn found_in_stacks(document: Document, search: &str) -> String {
    document.link(|it| {
        (it.view, it.focus, it.row, it.search) = (View::Stacks, Focus::Peak, 0, search.to_owned());
    })
}

fn meter(bytes: u64, whole: u64, colour: &str) -> AnyView {
    let width = format!("{}%", (100.0 * bytes as f64 / whole.max(1) as f64).min(100.0));
    view! { <div class="meter"><div style:width=width style:background=format!("var({colour})") /></div> }
        .into_any()
}

fn lines(document: Document, device: &DeviceReport) -> AnyView {
    let (peak, search) = (&device.peak, Search::new(&document.search.read()));
    let stacks = Default::default();
    let groups = peak.groups.iter().filter(|group| search.matches_group(group, &stacks));
    let holders = digest::holders(groups);
    let rows = holders.iter().take(LINES).map(|holder| {
        let link = untrack(|| found_in_stacks(document, &evidence::search_for(holder.location)));
        view! {
            <tr data-bytes=holder.bytes>
                <td class="wide">
                    <a class="clip code" href=link title=printable(holder.location)>{words::place(holder.location, holder.site)}</a>
                    {meter(holder.bytes, peak.bytes(), "--accent")}
                </td>
                <td class="number" title=words::exact(holder.bytes)><strong>{format_bytes(holder.bytes)}</strong></td>
                <td class="number muted">{share(holder.bytes, peak.bytes())}</td>
            </tr>
        }
    });
    let body = match (holders.is_empty(), search.is_empty()) {
        (true, true) => nothing("Nothing that is alive at the peak has a stack."),
        (true, false) => nothing("No line matches the search."),
        _ => view! { <table id="lines" class="data"><tbody>{rows.collect_view()}</tbody></table> }
            .into_any(),
    };
    let note =
        (holders.len() > LINES).then(|| format!("the {LINES} heaviest of {}", holders.len()));
    panel("The peak by line", note.unwrap_or_default(), body)
}

fn phases(document: Document, device: &DeviceReport) -> AnyView {
    let mut shown: Vec<_> = device.phases.iter().enumerate().collect();
    shown.order_by_key(|(_, phase)| std::cmp::Reverse(phase.peak.bytes()));
    shown.truncate(PHASES);
    shown.order_by_key(|&(position, _)| position);
    let knows_reserved = device.phases.iter().any(|phase| phase.reserved_peak.is_some());
    let rows = shown.into_iter().map(|(position, phase)| {
        let (bytes, focus) = (phase.peak.bytes(), Focus::PhasePeak(phase.name.clone()));
        let link = untrack(|| document.link(|it| (it.view, it.focus, it.row) = (View::Timeline, focus, 0)));
        let reserved = phase.reserved_peak.as_ref().and_then(|moment| moment.reserved_bytes);
        view! {
            <tr data-bytes=bytes>
                <td class="wide">
                    <a class="clip" href=link>{printable(&phase.name)}</a>
                    {meter(bytes, device.peak.bytes(), &phase_colour(position))}
                </td>
                <td class="number" title=words::exact(bytes)><strong>{format_bytes(bytes)}</strong></td>
                <td class="number muted" hidden=!knows_reserved>{said::size(reserved)}</td>
            </tr>
        }
    });
    let body = match device.phases.is_empty() {
        true => nothing(
            "This file has no phases. A recording gets them from its models, or from vramscope.phase().",
        ),
        false => view! {
            <table id="phases" class="data">
                <thead>
                    <tr>
                        <th>"Phase"</th>
                        <th class="number">"Peak"</th>
                        <th class="number" hidden=!knows_reserved>"Reserved peak"</th>
                    </tr>
                </thead>
                <tbody>{rows.collect_view()}</tbody>
            </table>
        }
        .into_any(),
    };
    let count = device.phases.len();
    panel(
        "Phases",
        if count > PHASES { format!("the {PHASES} highest of {count}") } else { String::new() },
        body,
    )
}
