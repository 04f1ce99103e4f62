//! What the screen is like, as signals.

use leptos::html::Div;
use leptos::prelude::*;
use wasm_bindgen::prelude::*;
use web_sys::{MediaQueryList, ResizeObserver};

/// Width and height in CSS pixels, without scroll bars; zero until the element is in the page.
pub fn use_size(element: NodeRef<Div>) -> ReadSignal<(f64, f64)> {
    let (size, set_size) = signal((0.0, 0.0));
    // The effect keeps what it returns until it runs again or its component goes.
    Effect::new(move |_: Option<Option<Watch>>| {
        let element = element.get()?;
        let measure = {
            let element = element.clone();
            move || {
                set_size.try_set((element.client_width().into(), element.client_height().into()));
            }
        };
        measure();
        let callback = Closure::<dyn Fn()>::new(measure);
        let observer = ResizeObserver::new(callback.as_ref().unchecked_ref()).ok()?;
        observer.observe(&element);
        Some(Watch { observer, _callback: callback })
    });
    size
}

struct Watch {
    observer: ResizeObserver,
    _callback: Closure<dyn Fn()>,
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.observer.disconnect();
    }
}

/// Fires when a canvas must be painted anew though its size is the same: on a change between light
/// and dark, or of the screen's resolution.
pub fn use_appearance() -> Trigger {
    let changed = Trigger::new();
    Effect::new(move |_: Option<[Option<Query>; 2]>| {
        // A query can only watch for the end of the present resolution, so each change renews it.
        changed.track();
        let resolution = format!("(resolution: {}dppx)", window().device_pixel_ratio());
        ["(prefers-color-scheme: dark)", &resolution].map(|query| {
            let list = window().match_media(query).ok()??;
            let callback = Closure::<dyn Fn()>::new(move || changed.notify());
            list.set_onchange(Some(callback.as_ref().unchecked_ref()));
            Some(Query { list, _callback: callback })
        })
    });
    changed
}

struct Query {
    list: MediaQueryList,
    _callback: Closure<dyn Fn()>,
}

impl Drop for Query {
    fn drop(&mut self) {
        self.list.set_onchange(None);
    }
}

/// Scrolls no further than it takes to bring the element with this id into sight.
pub fn reveal(id: &str) {
    let options = web_sys::ScrollIntoViewOptions::new();
    options.set_block(web_sys::ScrollLogicalPosition::Nearest);
    if let Some(element) = document().get_element_by_id(id) {
        element.scroll_into_view_with_scroll_into_view_options(&options);
    }
}
