//! A dry run's verdict, in the report's words.

use leptos::prelude::*;
use vramscope_shared::report::digest::distinct_site;
use vramscope_shared::report::{OriginNames, Outcome, Report, Verdict, printable};

use super::document::Document;
use crate::present::words;
use crate::protocol::Focus;

#[component]
pub fn VerdictBanner(document: Document) -> impl IntoView {
    let report = document.report.get_value();
    let verdict = report.verdict.as_ref()?;
    let tone = match verdict.outcome {
        Outcome::RunsOut => "runs-out",
        Outcome::Fits if !verdict.uncertain => "fits",
        _ => "open",
    };
    let facts =
        [verdict.request(printable), verdict.aftermath(printable), Some(verdict.basis(printable))];
    let doubts = verdict.doubts.iter().map(|doubt| {
        let path = doubt.origin.location.as_deref().map(printable);
        view! { <li title=path>{format!("Uncertain: {}.", doubt.sentence(printable, place))}</li> }
    });
    let show = oom_in(&report, verdict).map(|(device, focus)| {
        let choose = move |_| {
            document.choose_device(device.clone());
            document.choose_focus(focus.clone());
            document.selection.write().view = crate::present::selection::View::Timeline;
        };
        view! { <button id="show-oom" on:click=choose>"Show what was alive"</button> }
    });
    Some(view! {
        <section id="verdict" class=tone aria-label="Verdict">
            <div>
                <h2>{verdict.label()} ": " {words::unbroken(&verdict.answer(printable, place))}</h2>
                <p>{words::unbroken(&facts.into_iter().flatten().collect::<Vec<_>>().join(" "))}</p>
                <ul>{doubts.collect_view()}</ul>
            </div>
            {show}
        </section>
    })
}

fn place(origin: &OriginNames) -> Option<String> {
    Some(words::place(origin.location.as_deref()?, distinct_site(origin)))
}

/// Where the page has the verdict's event, which it does not if that came before the last reset.
fn oom_in(report: &Report, verdict: &Verdict) -> Option<(String, Focus)> {
    let instant = verdict.oom.as_ref()?.moment.instant;
    report.devices.iter().find_map(|device| {
        let position = device.ooms.iter().position(|oom| oom.moment.instant == instant)?;
        Some((device.id.clone(), Focus::OutOfMemory(position)))
    })
}
