//! Two open files, compared: the answer, the two timelines, and what changed.

use std::sync::Arc;

use leptos::prelude::*;
use vramscope_shared::analysis::{Contrast, DiffAt};
use vramscope_shared::report::{FlameShape, printable, signed};
use vramscope_shared::units::format_bytes;

use super::cells::way;
use super::plot::{Axes, plot};
use super::tables::{self, nothing};
use crate::page::document::Document;
use crate::page::flame::FlameGraph;
use crate::present::selection::Focus;
use crate::present::words::unbroken;
use crate::questions::{Compare, LendReport, SetBaseline, WholeRun};

const TREE: &str = "diff-by";
const TIME: &str = "diff-time";

type Latest = Memo<Option<Arc<Contrast>>>;

pub fn view(documents: [Document; 2]) -> AnyView {
    let [before, after] = documents;
    let lent = before.answer(|| Some(LendReport));
    let warnings = after.answer(move || Some(SetBaseline(String::clone(&*lent.get()?))));
    let tree = after.option(TREE);
    let answer = after.answer(move || {
        warnings.read().as_ref()?;
        let chosen = after.selection.read().device.clone();
        Some(Compare {
            devices: chosen.into_iter().chain([after.device_id.get()]).collect(),
            at: match after.focus.get() {
                Focus::End => DiffAt::End,
                Focus::PhasePeak(name) => DiffAt::Phase(name),
                _ => DiffAt::Peak,
            },
            search: after.search.get(),
            shape: FlameShape { by_module: *tree.read() == "module", ..FlameShape::default() },
        })
    });
    let contrast: Latest = Memo::new(move |_| Option::clone(&*answer.get()?).map(Arc::new));
    let has_devices = Memo::new(move |_| answer.get().map(|it| it.is_some()));
    let notices = move || {
        let warnings = warnings.get().filter(|it| !it.is_empty())?;
        let notice = |text: &String| {
            view! { <div class="notice"><strong>"Warning"</strong><p>{printable(text)}</p></div> }
        };
        Some(view! { <div class="notices">{warnings.iter().map(notice).collect_view()}</div> })
    };
    let body = move || match has_devices.get() {
        None => nothing("Comparing…"),
        Some(false) => nothing("There are no peaks to compare."),
        Some(true) => (runs(documents, contrast), changes(after, contrast)).into_any(),
    };
    let is_busy = move || has_devices.get().is_none() || before.busy.get();
    view! { <div class="pair" aria-busy=move || is_busy().to_string()>{notices}{body}</div> }
        .into_any()
}

fn runs(documents: [Document; 2], contrast: Latest) -> AnyView {
    let after = documents[1];
    let curves = [0, 1].map(|side| {
        documents[side].answer(move || {
            let contrast = contrast.get()?;
            Some(WholeRun { device: contrast.ids[side].clone()?, marked: contrast.instants[side] })
        })
    });
    let time = after.option(TIME);
    let side = move |side: usize| {
        let drawing = move || {
            let contrast = contrast.get()?;
            let answers = [0, 1].map(|it| curves[it].get().filter(|_| contrast.ids[it].is_some()));
            if contrast.ids[side].is_none() {
                return Some(nothing(&format!(
                    "This run did not use {}.",
                    printable(&contrast.device.id)
                )));
            }
            let Some(own) = &**answers[side].as_ref()? else {
                return Some(nothing("This file has no memory over time."));
            };
            let other =
                answers[1 - side].as_deref().and_then(Option::as_ref).map(|it| &it.timeline);
            let peak = contrast.device.peak.before_bytes.max(contrast.device.peak.after_bytes);
            let axes = Axes::new(&own.timeline, other, time.read().is_empty(), peak);
            let phases = contrast.phase_names.iter().zip(&contrast.device.phases);
            let phases: Vec<_> =
                phases.map(|(names, it)| (names[side].clone(), it.name.clone())).collect();
            let marked = [contrast.shown.before_bytes, contrast.shown.after_bytes][side];
            Some(plot(after, Arc::new(own.clone()), axes, &phases, marked))
        };
        let peak = move || {
            let peak = contrast.get()?.device.peak.clone();
            let bytes = [peak.before_bytes, peak.after_bytes][side];
            Some(
                view! { <span class="muted">"peak"</span><strong data-bytes=bytes>{format_bytes(bytes)}</strong> },
            )
        };
        view! {
            <figure id=["run-before", "run-after"][side]>
                <figcaption>
                    <span class="muted">{["Before", "After"][side]}</span>
                    <strong class="clip">{documents[side].name.get_value()}</strong>
                    {peak}
                </figcaption>
                {drawing}
            </figure>
        }
    };
    view! {
        <section class="panel runs-panel">
            <div class="lead">
                {move || contrast.get().map(|it| headline(after, &it))}
                <span class="muted legend"><i class="key" />"In use"<i class="key dashed" />"Reserved"</span>
                {switch(after, TIME, [("", "One time scale"), ("own", "Fit each")])}
            </div>
            <div class="sides">{side(0)}{side(1)}</div>
        </section>
    }
    .into_any()
}

fn headline(document: Document, contrast: &Contrast) -> AnyView {
    let peak = &contrast.device.peak;
    let others = contrast.others.iter().map(|other| {
        let id = other.id.clone();
        let link =
            move || document.link(|it| (it.device, it.focus) = (Some(id.clone()), Focus::Peak));
        let text = match other.peak.peak_change_bytes {
            0 => format!("{}: unchanged", printable(&other.id)),
            bytes => format!("{}: {}", printable(&other.id), signed(bytes)),
        };
        view! { <a href=link title=other.answer(printable)>{text}</a> }
    });
    view! {
        <strong id="peak-change" class=format!("large {}", way(peak.peak_change_bytes)) data-bytes=peak.peak_change_bytes>
            {signed(peak.peak_change_bytes)}
        </strong>
        <div class="spacer sentences">
            <h1 id="diff-answer">{unbroken(&contrast.device.answer(printable))}</h1>
            <p class="muted">{unbroken(&peak.remarks(printable).join(" "))}{others.collect_view()}</p>
        </div>
    }
    .into_any()
}

fn changes(document: Document, contrast: Latest) -> AnyView {
    let at = Memo::new(move |_| Some(contrast.get()?.at.clone()));
    let device = Memo::new(move |_| Some(contrast.get()?.device.id.clone()));
    let phases = move || {
        device.track();
        contrast.get_untracked().map(|it| tables::phases(document, &it, at))
    };
    let is_searching = move || !document.search.read().trim().is_empty();
    let summary = move || {
        let contrast = contrast.get()?;
        let when = match (&contrast.at, document.focus.get()) {
            (DiffAt::End, _) => "at the end".to_owned(),
            (DiffAt::Phase(name), _) => format!("at the peak of {}", printable(name)),
            (DiffAt::Peak, Focus::Peak | Focus::PhasePeak(_)) => "at each run’s peak".to_owned(),
            (DiffAt::Peak, _) => "at each run’s peak, as the chosen instant has no twin".to_owned(),
        };
        let (bytes, what) =
            (contrast.matching_change_bytes, if is_searching() { "matching" } else { "in all" });
        Some(view! {
            <span id="diff-at" class="clip muted spacer">{when}</span>
            <strong id="change-sum" class=way(bytes) data-bytes=bytes>{signed(bytes)}</strong>
            <span class="muted">{what}</span>
        })
    };
    let flame = Signal::derive(move || contrast.get()?.flame.clone().map(Arc::new));
    let no_flame = Memo::new(move |_| match &contrast.get()?.flame {
        None => Some("Only one of the files has these names, so their frames cannot be matched."),
        Some(flame) if flame.nodes.len() > 1 => None,
        Some(_) if is_searching() => Some("Nothing that is alive then matches the search."),
        Some(_) => Some("Nothing is alive then, in either run."),
    });
    view! {
        <div class="changes">
            <div class="column">
                <section class="panel phases">
                    <header><h2>"Peaks by phase"</h2></header>
                    <div class="scrolls">{phases}</div>
                </section>
                <section class="panel models">
                    <header><h2>"Changes by model"</h2></header>
                    <div class="scrolls">{move || contrast.get().map(|it| tables::models(&it))}</div>
                </section>
            </div>
            <div class="column">
                <section class="panel">
                    <header><h2>"Changes by origin"</h2>{summary}</header>
                    <div class="scrolls">{move || contrast.get().map(|it| tables::origins(&it, untrack(is_searching)))}</div>
                </section>
                <section class="panel tree">
                    <header>
                        <h2>"Flame graph"</h2>
                        <span class="clip muted spacer">"each frame at its larger size"</span>
                        {switch(document, TREE, [("", "Call stack"), ("module", "Module")])}
                    </header>
                    {move || no_flame.get().map_or_else(|| view! { <FlameGraph flame /> }.into_any(), nothing)}
                </section>
            </div>
        </div>
    }
    .into_any()
}

/// Buttons for the values of an option, each with its label.
fn switch(
    document: Document,
    key: &'static str,
    choices: [(&'static str, &'static str); 2],
) -> AnyView {
    let chosen = document.option(key);
    let buttons = choices.map(|(value, label)| {
        view! {
            <button
                class="small"
                aria-pressed=move || (*chosen.read() == value).to_string()
                on:click=move |_| document.set_option(key, value)
            >
                {label}
            </button>
        }
    });
    view! { <div id=key class="joined">{buttons}</div> }.into_any()
}
