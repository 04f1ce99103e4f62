//! What there is to draw: the whole run, and the part of it that is zoomed to.

use std::sync::Arc;

use leptos::prelude::*;
use vramscope_shared::analysis::StackBy;

use super::scale::{Scale, columns_in};
use crate::page::document::Document;
use crate::present::zoom::Range;
use crate::questions::{Plot, PlotOf, Split};

/// The key of the choice in the URL, and its values.
pub const OPTION: &str = "stack";
pub const SPLITS: [(StackBy, &str, &str); 4] = [
    (StackBy::Category, "category", "Category"),
    (StackBy::Module, "module", "Module"),
    (StackBy::Tag, "tag", "Tag"),
    (StackBy::Line, "line", "Line"),
];

type Answer = ReadSignal<Option<Arc<Option<Plot>>>>;

#[derive(Clone, Copy)]
pub struct Scene {
    pub document: Document,
    pub by: Memo<StackBy>,
    pub zoom: Memo<Option<Range>>,
    pub size: ReadSignal<(f64, f64)>,
    whole: Answer,
    zoomed: Answer,
}

impl Scene {
    pub fn new(document: Document, size: ReadSignal<(f64, f64)>) -> Self {
        let option = document.option(OPTION);
        let by = Memo::new(move |_| {
            let has_categories =
                document.device.read().as_ref().is_some_and(|it| !it.peak.categories.is_empty());
            let chosen = SPLITS.iter().find(|(_, slug, _)| *slug == *option.read());
            chosen.map_or(if has_categories { StackBy::Category } else { StackBy::Line }, |it| it.0)
        });
        let zoom = Memo::new(move |_| document.selection.read().range);
        // A hidden timeline has no width, and must not ask again for that.
        let columns = Memo::new(move |last: Option<&usize>| match columns_in(size.get().0) {
            0 => last.copied().unwrap_or(0),
            columns => columns,
        });
        let question = move |range| {
            let split = Split {
                device: document.device_id.get(),
                by: by.get(),
                search: document.search.get(),
            };
            Some(PlotOf { split, range, columns: columns.get() }).filter(|it| it.columns > 0)
        };
        let whole = document.answer(move || question(None));
        let zoomed = document.answer(move || question(Some(zoom.get()?)));
        Self { document, by, zoom, size, whole, zoomed }
    }

    pub fn with_whole<T>(self, take: impl FnOnce(&Plot) -> Option<T>) -> Option<T> {
        take(self.whole.get()?.as_ref().as_ref()?)
    }

    /// Gives `take` the finest plot that there is, and its scale.
    pub fn with<T>(self, take: impl FnOnce(&Plot, Scale) -> Option<T>) -> Option<T> {
        let (whole, zoomed) = (self.whole.get()?, self.zoomed.get());
        let whole = whole.as_ref().as_ref()?;
        let (first, last) = whole.timeline.run;
        // A link may ask for times that this file lacks.
        let range = (self.zoom.get().map(|(start, end)| (start.max(first), end.min(last))))
            .filter(|(start, end)| start < end);
        let zoomed = zoomed.as_deref().and_then(Option::as_ref);
        let plot = zoomed.filter(|it| range.is_some() && it.split == whole.split).unwrap_or(whole);
        let capacity = self.document.device.read().as_ref()?.capacity_bytes;
        take(
            plot,
            Scale::new(&plot.timeline, range.unwrap_or((first, last)), capacity, self.size.get()),
        )
    }

    pub fn change_zoom(
        self,
        change: impl FnOnce(Range, Option<Range>) -> Option<Range>,
    ) -> Option<()> {
        let (run, shown) = self.with(|plot, scale| Some((plot.timeline.run, scale.range)))?;
        self.document.selection.write().range = change(run, (shown != run).then_some(shown));
        Some(())
    }
}
