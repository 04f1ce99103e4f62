//! A site's start page: its runs, their peaks, and the way to a diff of any two.

mod plot;

use leptos::prelude::*;
use vramscope_shared::report::words::counted;
use vramscope_shared::report::{SiteRun, printable};
use vramscope_shared::units::format_bytes;

use crate::present::selection::{Selection, View};
use crate::present::words;

/// How many runs are drawn at first, and how many more with each click.
const PAGE: usize = 200;

/// `runs` are oldest first.
#[component]
pub fn Runs(runs: Vec<SiteRun>) -> impl IntoView {
    let count = runs.len();
    let plot = plot::peaks(&runs[count.saturating_sub(PAGE)..], count);
    let runs = StoredValue::new(runs);
    let (picked, shown) = (RwSignal::new(Vec::<usize>::new()), RwSignal::new(PAGE));
    let rows = move || {
        let positions = (0..count).rev().take(shown.get());
        positions.map(|position| row(&runs.read_value(), position, picked)).collect_view()
    };
    let compare = move || match picked.read()[..] {
        [one, other] => {
            let runs = runs.read_value();
            let (before, after) = (&runs[one.min(other)], &runs[one.max(other)]);
            let label = printable(&format!("Compare {} → {}", before.name, after.name));
            view! { <a id="compare" class="clip" href=diff_link(before, after)>{label}</a> }
                .into_any()
        }
        _ => {
            view! { <span class="muted" hidden={count < 2}>"Tick two runs to compare them"</span> }
                .into_any()
        }
    };
    view! {
        <main class="capture runs">
            {plot}
            <section class="panel list">
                <header><h2 class="spacer">{counted(count, "run")}</h2>{compare}</header>
                <div class="scrolls">
                    <table id="runs" class="data">
                        <thead>
                            <tr>
                                <th aria-label="Compare"></th>
                                <th>"Run"</th>
                                <th>"Date"</th>
                                <th class="wide">"Command"</th>
                                <th>"Device"</th>
                                <th class="number">"Peak"</th>
                                <th class="number">"Change"</th>
                                <th>"Findings"</th>
                            </tr>
                        </thead>
                        <tbody>{rows}</tbody>
                    </table>
                    <button class="older" hidden={move || count <= shown.get()} on:click=move |_| *shown.write() += PAGE>
                        "Show older runs"
                    </button>
                </div>
            </section>
        </main>
    }
}

fn row(runs: &[SiteRun], position: usize, picked: RwSignal<Vec<usize>>) -> AnyView {
    let (run, name) = (&runs[position], printable(&runs[position].name));
    let is_picked = move || picked.read().contains(&position);
    let pick = move |_| {
        picked.update(|picked| match picked.contains(&position) {
            true => picked.retain(|&other| other != position),
            // A third takes the place of the one that was ticked first.
            false => *picked = picked.last().copied().into_iter().chain([position]).collect(),
        });
    };
    let command = match run.kind.as_str() {
        _ if !run.command.is_empty() => printable(&run.command.join(" ")),
        "capture" if run.redacted => "redacted".to_owned(),
        "capture" => "unknown".to_owned(),
        kind => printable(words::kind_of_file(kind)),
    };
    let brief = if run.command.is_empty() { command.clone() } else { words::brief(&run.command) };
    let findings = run.findings.iter().map(|finding| {
        let class = if finding.kind == "oom" { "flag danger" } else { "flag warning" };
        flag(class, &finding.title, &finding.text)
    });
    let notes = [
        (!run.complete).then(|| flag("flag", "Incomplete", "The recording was not closed")),
        run.simulated.then(|| flag("flag", "Dry run", "It ran on the simulated GPU")),
    ];
    let flags: Vec<_> = findings.chain(notes.into_iter().flatten()).collect();
    view! {
        <tr aria-selected=move || is_picked().to_string()>
            <td><input type="checkbox" aria-label=format!("Compare {name}") prop:checked=is_picked on:change=pick /></td>
            <td><a class="name clip" href=link(run) title=name.clone()>{name.clone()}</a></td>
            <td class="date">{date(run)}</td>
            <td class="wide clip command" class:code=!run.command.is_empty() title=command>{brief}</td>
            <td class="muted device clip">{run.device.as_deref().map(printable)}</td>
            <td class="number peak" data-bytes=run.peak_bytes title=run.peak_bytes.map(words::exact)>{peak(run)}</td>
            <td class="number">{change(&runs[..position], run)}</td>
            <td><div class="flags">{flags}</div></td>
        </tr>
    }
    .into_any()
}

fn flag(class: &'static str, title: &str, text: &str) -> AnyView {
    view! { <span class=class title=printable(text)>{printable(title)}</span> }.into_any()
}

/// Since the last run on the same device, as a link to their diff.
fn change(earlier: &[SiteRun], run: &SiteRun) -> Option<AnyView> {
    let before = earlier.iter().rfind(|other| other.device == run.device)?;
    let (old, new) = (before.peak_bytes?, run.peak_bytes?);
    let text = match new.abs_diff(old) {
        0 => "none".to_owned(),
        bytes => format!("{}{}", if new > old { '+' } else { '−' }, format_bytes(bytes)),
    };
    let title = printable(&format!("Compare with {}", before.name));
    Some(view! { <a class="change" href=diff_link(before, run) title=title>{text}</a> }.into_any())
}

fn peak(run: &SiteRun) -> String {
    run.peak_bytes.map_or_else(|| "–".to_owned(), format_bytes)
}

/// In the reader's time zone.
fn date(run: &SiteRun) -> String {
    let it = js_sys::Date::new(&(run.unix_s * 1000.0).into());
    let (year, month, day) = (it.get_full_year(), it.get_month() + 1, it.get_date());
    format!("{year}-{month:02}-{day:02} {:02}:{:02}", it.get_hours(), it.get_minutes())
}

fn link(run: &SiteRun) -> String {
    Selection { file: Some(printable(&run.name)), ..Selection::default() }.to_fragment()
}

fn diff_link(before: &SiteRun, after: &SiteRun) -> String {
    let (before, file) = (Some(printable(&before.name)), Some(printable(&after.name)));
    Selection { view: View::Diff, before, file, ..Selection::default() }.to_fragment()
}
