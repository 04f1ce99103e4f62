//! The questions that a program can ask. Each answer covers everything recorded before the call.

use std::collections::BTreeMap;
use std::time::Duration;

use vramscope_shared::analysis::{self, Analysis};
use vramscope_shared::format;

use super::books::Books;
use super::tracker::Inner;
use super::{DeviceStats, Error, OldAllocation, Report, Tracker, Usage};
use crate::recorder::lock;

impl Tracker {
    /// Over all devices.
    pub fn usage(&self) -> Usage {
        self.ask(Books::total)
    }

    pub fn current_bytes(&self) -> u64 {
        self.usage().current_bytes
    }

    /// The most that was in use at one instant, over all devices, since the last reset.
    pub fn peak_bytes(&self) -> u64 {
        self.usage().peak_bytes
    }

    /// Those that have had an allocation or a failure, by name.
    pub fn devices(&self) -> Vec<DeviceStats> {
        self.ask(Books::devices)
    }

    pub fn device(&self, id: &str) -> Option<DeviceStats> {
        self.devices().into_iter().find(|device| device.id == id)
    }

    /// Of the allocations that name an operation, over all devices.
    pub fn by_operation(&self) -> BTreeMap<String, Usage> {
        self.ask(Books::operations)
    }

    /// The live allocations that are at least this old, oldest first.
    pub fn older_than(&self, age: Duration) -> Vec<OldAllocation> {
        let Some(inner) = self.here() else { return Vec::new() };
        let (live, now) = (inner.recorder.live_allocations(), inner.recorder.now());
        let books = lock(&inner.books);
        let mut old: Vec<_> = (live.iter())
            .map(|(born, it)| (Duration::from_micros(now.saturating_sub(*born)), it))
            .filter(|(its_age, it)| *its_age >= age && !it.pending)
            .filter_map(|(its_age, it)| books.describe(&it.block, its_age))
            .collect();
        old.sort_by_key(|it| (std::cmp::Reverse(it.age), it.address));
        old
    }

    /// What `vramscope report` would say now, for `to_text`, `to_markdown` or `to_json`. It reads
    /// the whole history back.
    pub fn report(&self) -> Result<Report, Error> {
        let disk = self.here().and_then(|inner| inner.disk.as_ref()).ok_or(Error::NoHistory)?;
        let unreadable = |cause: &dyn std::error::Error| Error::ReadBack(cause.to_string());
        self.flush();
        let bytes = disk.read_back().map_err(|error| unreadable(&error))?;
        let read = if self.is_active() { format::read_so_far } else { format::read };
        let capture = read(&bytes).map_err(|error| unreadable(&error))?;
        let analysis = Analysis::new(capture, analysis::Options::default());
        Ok(analysis.map_err(|error| unreadable(&error))?.report())
    }

    fn here(&self) -> Option<&Inner> {
        self.0.as_deref().filter(|inner| inner.process.is_current())
    }

    fn ask<T: Default>(&self, question: impl FnOnce(&Books) -> T) -> T {
        self.here().map_or_else(T::default, |inner| {
            inner.recorder.catch_up();
            question(&lock(&inner.books))
        })
    }
}
