//! Keeps the selection and the URL in step, so that a link opens on the same spot and Back works.

use std::time::Duration;

use leptos::ev;
use leptos::prelude::*;
use wasm_bindgen::JsValue;

use crate::present::selection::Selection;

/// Browsers refuse to rewrite the URL for every frame of a zoom, and a held key is one step.
const CALM: Duration = Duration::from_millis(150);

fn in_url() -> Selection {
    Selection::from_fragment(&window().location().hash().unwrap_or_default())
}

/// The selection, and whether the URL has yet to catch up with it.
pub fn use_selection() -> (RwSignal<Selection>, ReadSignal<bool>) {
    let selection = RwSignal::new(in_url());
    let (is_behind, set_behind) = signal(false);
    window_event_listener(ev::hashchange, move |_| selection.set(in_url()));
    let write = move || {
        let (now, written) = (selection.get_untracked(), in_url());
        if let Some(history) = window().history().ok().filter(|_| now != written) {
            let url = Some(now.to_fragment());
            // Where the URL cannot be changed, the page works without.
            let _ = match now.is_a_step_from(&written) {
                true => history.push_state_with_url(&JsValue::NULL, "", url.as_deref()),
                false => history.replace_state_with_url(&JsValue::NULL, "", url.as_deref()),
            };
        }
    };
    Effect::new(move |waiting: Option<Option<TimeoutHandle>>| {
        selection.track();
        waiting.flatten().inspect(|timer| timer.clear());
        if !is_behind.get_untracked() {
            write();
        }
        set_behind.set(true);
        let catch_up = move || {
            write();
            set_behind.set(false);
        };
        set_timeout_with_handle(catch_up, CALM).ok()
    });
    (selection, is_behind)
}
