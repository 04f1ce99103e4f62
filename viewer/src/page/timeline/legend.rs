//! The names and colours of the layers, lines and marks.

use leptos::prelude::*;
use vramscope_shared::analysis::{LayerName, StackBy};
use vramscope_shared::report::printable;
use vramscope_shared::report::words::counted;
use vramscope_shared::units::format_bytes;

use super::scene::Scene;
use crate::present::{category_colour, words};
use crate::questions::{MarkKind, Plot};

/// The CSS variable with a layer's colour.
pub fn colour(layer: &LayerName, by: StackBy) -> String {
    match layer {
        LayerName::Named { name, rank } if by == StackBy::Category => {
            category_colour(Some(name), *rank)
        }
        LayerName::Named { rank, .. } => format!("--layer-{rank}"),
        LayerName::Others(_) => "--layer-others".to_owned(),
        LayerName::Unnamed => category_colour(None, 0),
        LayerName::Unmatched => "--layer-unmatched".to_owned(),
    }
}

pub fn label(layer: &LayerName, by: StackBy) -> String {
    let noun = match by {
        StackBy::Category => "category",
        StackBy::Module => "module",
        StackBy::Tag => "tag",
        StackBy::Line => "line",
    };
    match layer {
        LayerName::Named { name, .. } if by == StackBy::Line => words::place(name, None),
        LayerName::Named { name, .. } => printable(name),
        LayerName::Others(count) if by == StackBy::Category => format!("{count} more"),
        LayerName::Others(count) => counted(*count, &format!("other {noun}")),
        LayerName::Unnamed => format!("no {noun}"),
        LayerName::Unmatched => "not matching the search".to_owned(),
    }
}

#[component]
pub fn Legend(scene: Scene) -> impl IntoView {
    let shows_capacity = Memo::new(move |_| scene.with(|_, scale| scale.capacity).is_some());
    let layers = move || scene.with_whole(|plot| Some(layers(scene, plot)));
    let keys = move || {
        let device = scene.document.device.read();
        let device = device.as_ref()?;
        let capacity = device.capacity_bytes.map(|bytes| match shows_capacity.get() {
            true => ("capacity", "Capacity".to_owned()),
            false => ("unmarked", format!("Capacity {}, off the scale", format_bytes(bytes))),
        });
        let level = if device.peak.requested_bytes.is_some() { "Requested" } else { "Allocated" };
        let keys = scene.with_whole(|plot| {
            let has = |kind| plot.marks.iter().any(|mark| mark.kind == kind);
            Some([
                (plot.starts_late, "unmarked idle", "Idle start left out"),
                (plot.timeline.only_states, "state", level),
                (has(MarkKind::Step), "step", "Step"),
                (has(MarkKind::Load), "load", "Load"),
                (has(MarkKind::Unload), "unload", "Unload"),
                (has(MarkKind::Release), "release", "Release"),
                (!device.ooms.is_empty(), "oom", "Out of memory"),
                (device.peak_reserved_bytes.is_some(), "reserved", "Reserved"),
            ])
        })?;
        let keys =
            keys.into_iter().filter(|it| it.0).map(|(_, class, label)| (class, label.to_owned()));
        let key = |(class, label)| view! { <span class=format!("key {class}")>{label}</span> };
        Some(keys.chain(capacity).map(key).collect_view())
    };
    view! { <div id="legend" class="legend">{layers}<span class="spacer" />{keys}</div> }
}

fn layers(scene: Scene, plot: &Plot) -> AnyView {
    let by = plot.split.by;
    let entries = plot.layers.iter().map(|layer| {
        let content = view! {
            <span class="swatch" style:background=format!("var({})", colour(&layer.name, by)) />
            <span class="clip">{label(&layer.name, by)}</span>
        };
        let LayerName::Named { name, .. } = layer.name.clone() else {
            return view! { <span class="layer">{content}</span> }.into_any();
        };
        let title = format!("{}\nClick to search for it, and again to stop", printable(&name));
        let toggle = move |_| {
            scene.document.selection.update(|it| {
                (it.search, it.row) =
                    (if it.search == name { String::new() } else { name.clone() }, 0);
            });
        };
        view! { <button class="layer" title=title on:click=toggle>{content}</button> }.into_any()
    });
    entries.collect_view().into_any()
}
