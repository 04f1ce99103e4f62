//! Reads the listed files one after another, and keeps of each only its outline.

use std::sync::Arc;

use leptos::prelude::*;
use vramscope_shared::report::Report;

use crate::page::library::Library;
use crate::page::slot::Slot;
use crate::page::sources::Entry;

#[derive(Clone, Copy)]
pub struct Survey {
    library: Library,
    pub slot: Slot,
    /// With `NAME: cause`. They are tried again when the view is next shown.
    pub failures: RwSignal<Vec<(Entry, String)>, LocalStorage>,
}

impl Survey {
    pub fn start(library: Library) -> Self {
        let error = RwSignal::new(None);
        let slot = Slot::new(library.program, error);
        let survey = Self { library, slot, failures: RwSignal::new_local(Vec::new()) };
        let remember = move |entry: Entry, report| {
            let mut outlines = library.outlines.write();
            outlines.retain(|(other, _)| *other != entry);
            outlines.push((entry, report));
        };
        for open in [library.before, library.main].map(|it| it.opened.get_untracked()) {
            open.into_iter().for_each(|it| remember(it.entry, it.report));
        }
        Effect::new(move || {
            if slot.loading.read().is_some() {
                return;
            }
            if let Some(opened) = slot.opened.get_untracked() {
                // This ends its worker.
                slot.opened.set(None);
                remember(opened.entry, opened.report);
            }
            let next = library.entries.get().into_iter().find(|it| !untrack(|| survey.knows(it)));
            if let Some(entry) = next {
                slot.open(entry.clone(), move |has_opened| {
                    if let Some(why) = error.get_untracked().filter(|_| !has_opened) {
                        survey.failures.write().push((entry.clone(), why));
                    }
                });
            }
        });
        survey
    }

    fn knows(self, entry: &Entry) -> bool {
        self.library.outlines.read().iter().any(|(known, _)| known == entry)
            || self.failures.read().iter().any(|(known, _)| known == entry)
    }

    /// How many of the listed files have been read or refused.
    pub fn done(self) -> usize {
        self.library.entries.read().iter().filter(|entry| self.knows(entry)).count()
    }

    /// Those read so far, in the order of the list.
    pub fn reports(self) -> Vec<(Entry, Arc<Report>)> {
        let (entries, outlines) = (self.library.entries.read(), self.library.outlines.read());
        entries
            .iter()
            .filter_map(|entry| outlines.iter().find(|it| it.0 == *entry).cloned())
            .collect()
    }
}
