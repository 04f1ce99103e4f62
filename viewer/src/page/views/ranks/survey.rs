//! Reads the listed files one after another, and keeps of each only what it holds at the instant.

use std::sync::Arc;

use leptos::prelude::*;
use vramscope_shared::report::Standing;

use crate::page::document::Document;
use crate::page::library::{Library, Surveyed};
use crate::page::slot::Slot;
use crate::page::sources::Entry;
use crate::protocol::{Reply, Request};
use crate::questions::Standings;

#[derive(Clone, Copy)]
pub struct Survey {
    library: Library,
    /// What the files other than the open one are asked, once that is known.
    question: Memo<Option<Standings>>,
    /// The open file's answer.
    own: ReadSignal<Option<Arc<Vec<Standing>>>>,
    pub slot: Slot,
    /// The file that is being read or asked.
    current: RwSignal<Option<Entry>, LocalStorage>,
    /// With `NAME: cause`. They are tried again when the view is next shown.
    pub failures: RwSignal<Vec<(Entry, String)>, LocalStorage>,
}

impl Survey {
    pub fn start(document: Document, library: Library) -> Self {
        let error = RwSignal::new(None);
        let survey = Self {
            library,
            question: Memo::new(move |_| question_for_others(document)),
            own: document.answer(move || {
                Some(match document.focus.get() {
                    focus if focus.is_named() => Standings::Named(focus),
                    focus => Standings::With(document.device_id.get(), focus),
                })
            }),
            slot: Slot::new(library.program, error),
            current: RwSignal::new_local(None),
            failures: RwSignal::new_local(Vec::new()),
        };
        Effect::new(move || {
            if let Some(why) = error.get() {
                error.set(None);
                survey.failures.write().extend(survey.current.write().take().zip(Some(why)));
            }
        });
        Effect::new(move || _ = survey.read_next());
        survey
    }

    fn read_next(self) -> Option<()> {
        let question = self.question.get().filter(|_| self.current.read().is_none())?;
        let entry = self.library.entries.get().into_iter().find(|it| !self.knows(it))?;
        self.current.set(Some(entry.clone()));
        self.slot.open(entry, move |_| _ = self.ask(question.clone()));
        Some(())
    }

    fn ask(self, question: Standings) -> Option<()> {
        let opened = self.slot.opened.get_untracked()?;
        opened.analyst.ask(Request::question(0, &question));
        let (entry, report) = (opened.entry, opened.report);
        opened.analyst.listen(move |reply| {
            let Reply::Answer { json, .. } = reply else { return };
            let standings = Arc::new(serde_json::from_str(&json).unwrap_or_default());
            let surveyed = Surveyed { entry: entry.clone(), report: report.clone(), standings };
            let mut known = self.library.surveyed.write();
            known.retain(|(_, other)| other.entry != entry);
            known.push((question.clone(), surveyed));
            // This ends its worker.
            self.slot.opened.set(None);
            self.current.set(None);
        });
        Some(())
    }

    fn find(self, entry: &Entry) -> Option<Surveyed> {
        if let Some(open) = self.library.main.opened.get().filter(|it| it.entry == *entry) {
            let standings = self.own.get().unwrap_or_default();
            return Some(Surveyed { entry: open.entry, report: open.report, standings });
        }
        let (question, known) = (self.question.get()?, self.library.surveyed.read());
        known
            .iter()
            .find(|(asked, it)| *asked == question && it.entry == *entry)
            .map(|it| it.1.clone())
    }

    fn knows(self, entry: &Entry) -> bool {
        self.find(entry).is_some() || self.failures.read().iter().any(|(known, _)| known == entry)
    }

    /// How many of the listed files have been read or refused.
    pub fn done(self) -> usize {
        self.library.entries.read().iter().filter(|entry| self.knows(entry)).count()
    }

    pub fn is_busy(self) -> bool {
        self.own.read().is_none() || self.done() < self.library.entries.read().len()
    }

    /// Those read so far, in the order of the list.
    pub fn files(self) -> Vec<Surveyed> {
        self.library.entries.read().iter().filter_map(|entry| self.find(entry)).collect()
    }
}

/// The processes of a job run at once, so an instant that has no name is found by the clock.
fn question_for_others(document: Document) -> Option<Standings> {
    let focus = document.focus.get();
    if focus.is_named() {
        return Some(Standings::Named(focus));
    }
    let sight = document.sight.read();
    let Some(sight) = sight.as_ref() else {
        return (!document.busy.get()).then_some(Standings::At(None));
    };
    let start = document
        .report
        .read_value()
        .source
        .started_unix_s
        .filter(|_| sight.moment.time_s.is_some());
    let unix_us = start.map(|seconds| ((seconds * 1e6).round() as u64).saturating_add(sight.time));
    (sight.focus == focus).then_some(Standings::At(unix_us))
}
