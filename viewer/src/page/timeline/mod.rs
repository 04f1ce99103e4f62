//! Memory over time: the canvas, the read-out under the pointer, and the legend.

mod controls;
mod paint;
mod pen;
mod scale;

use leptos::html::{Canvas, Div};
use leptos::prelude::*;
use vramscope_shared::model::Clock;
use vramscope_shared::report::printable;
use vramscope_shared::units::format_bytes;

use self::controls::Controls;
use self::paint::Painting;
use self::pen::Pen;
use self::scale::{STRIP_TOP, Scale, columns_in};
use super::document::Document;
use super::screen::{use_appearance, use_size};
use crate::present::words;
use crate::protocol::Focus;

const HELP: &str = "Memory over time. The left and right arrows move the chosen instant, \
    plus and minus zoom, and zero shows the whole run.";

#[component]
pub fn TimelineView(document: Document) -> impl IntoView {
    let (frame, canvas) = (NodeRef::<Div>::new(), NodeRef::<Canvas>::new());
    let (size, appearance) = (use_size(frame), use_appearance());
    let scale = Signal::derive(move || {
        Some(Scale::new(&document.chart.read().as_ref()?.timeline, size.get()))
    });
    let controls = Controls { document, scale };
    let pointer = RwSignal::new(None::<f64>);
    let has_no_history = move || scale.get().is_some_and(|scale| scale.range.0 == scale.range.1);

    Effect::new(move || document.columns.set(columns_in(size.get().0)));
    Effect::new(move |_: Option<Option<()>>| {
        appearance.track();
        let (chart, device) = (document.chart.read(), document.device.read());
        let (sight, focus) = (document.sight.read(), document.focus.read());
        let painting = Painting {
            pen: Pen::new(&canvas.get()?, size.get())?,
            scale: scale.get()?,
            chart: chart.as_ref()?,
            device: device.as_ref()?,
            chosen_phase: if let Focus::PhasePeak(name) = &*focus { Some(name) } else { None },
            sight: sight.as_deref(),
        };
        painting.paint();
        Some(())
    });

    view! {
        <p id="no-history" class="no-history muted" hidden=move || !has_no_history()>
            "This file holds one state and no history, so there is no timeline."
        </p>
        <div hidden=has_no_history>
            <div
                id="timeline"
                class="timeline"
                role="application"
                tabindex="0"
                aria-label=HELP
                node_ref=frame
                on:mousemove=move |event| pointer.set(Some(event.offset_x().into()))
                on:mouseleave=move |_| pointer.set(None)
                on:click=move |event| _ = controls.click(&event)
                on:wheel=move |event| _ = controls.wheel(&event)
                on:keydown=move |event| _ = controls.key(&event)
            >
                <canvas node_ref=canvas />
                {move || readout(controls, pointer.get()?)}
            </div>
            <Legend document />
        </div>
    }
}

/// What a click at `x` would choose.
fn readout(controls: Controls, x: f64) -> Option<impl IntoView> {
    let (scale, chart) = (controls.scale.get()?, controls.document.chart.read());
    let timeline = &chart.as_ref()?.timeline;
    let index = scale.column_at(x);
    // Between states, the nearest one speaks.
    let nearest = controls.column(index)?.instant;
    let known = (0..).map_while(|index| controls.column(index)).filter(|column| column.is_known);
    let column = (controls.column(index).filter(|column| column.is_known))
        .or_else(|| known.min_by_key(|column| column.instant.0.abs_diff(nearest.0)))?;
    let band =
        timeline.bands.iter().rev().find(|band| (band.start..=band.end).contains(&column.time));
    let phase = band.map(|band| format!(" · {}", printable(&band.name)));
    let reserved =
        column.reserved_bytes.map(|bytes| format!(" of {} reserved", format_bytes(bytes)));
    let x = scale.left_of(index);
    // On the side that has more room.
    let shift = if scale.share_at(x) < 0.7 { "12px" } else { "calc(-100% - 12px)" };
    Some(view! {
        <div
            class="guide"
            style:left=format!("{x}px")
            style:top=format!("{STRIP_TOP}px")
            style:height=format!("{}px", scale.bottom - STRIP_TOP)
        />
        <div
            id="readout"
            class="readout"
            style:left=format!("{x}px")
            style:top=format!("{}px", scale.bottom - 58.0)
            style:translate=shift
        >
            <div><strong data-bytes=column.bytes>{format_bytes(column.bytes)}</strong>{reserved}</div>
            <div class="clip muted">
                {words::time(timeline, column.time)}
                {phase}
            </div>
        </div>
    })
}

#[component]
fn Legend(document: Document) -> impl IntoView {
    let keys = move || {
        let device = document.device.read();
        let device = device.as_ref()?;
        let level = if device.peak.requested_bytes.is_some() { "Requested" } else { "Allocated" };
        let keys = [
            Some(("key", level)),
            device.peak_reserved_bytes.map(|_| ("key reserved", "Reserved")),
            (!device.ooms.is_empty()).then_some(("key oom", "Out of memory")),
            Some(("key cursor", "Shown below")),
        ];
        let keys = keys.into_iter().flatten();
        Some(keys.map(|(class, label)| view! { <span class=class>{label}</span> }).collect_view())
    };
    let counts_events = move || {
        document.chart.read().as_ref().is_some_and(|chart| chart.timeline.clock == Clock::Events)
    };
    view! {
        <div class="legend">
            {keys}
            <span hidden=move || !counts_events()>"No times in this file: the axis counts events"</span>
            <span class="spacer" />
            <span class="clip">"Click to pick an instant · scroll to zoom"</span>
            <button
                id="unzoom"
                class="small"
                hidden=move || document.selection.read().range.is_none()
                on:click=move |_| document.selection.write().range = None
            >
                "Show the whole run"
            </button>
        </div>
    }
}
