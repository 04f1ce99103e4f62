//! How far each stream has got.
//!
//! Ordinarily work is finished as soon as it is given. With late streams, it is finished only when
//! the host has waited for it, or for something that follows it.

use std::collections::BTreeMap;

use super::streams::StreamId;
use crate::settings::Settings;

/// When work counts as finished.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Pace {
    #[default]
    AtOnce,
    WhenAwaited,
    WhenAwaitedOrPolled,
}

impl Pace {
    pub fn of(settings: &Settings) -> Self {
        match (settings.late_streams, settings.strict) {
            (true, _) => Self::WhenAwaited,
            (false, true) => Self::WhenAwaitedOrPolled,
            (false, false) => Self::AtOnce,
        }
    }
}

/// A point in the work: for each stream, how many of its items come before it.
#[derive(Clone, Default)]
pub struct Point(BTreeMap<StreamId, u64>);

impl Point {
    pub fn count_of(&self, stream: StreamId) -> u64 {
        self.0.get(&stream).copied().unwrap_or(0)
    }

    fn include(&mut self, other: &Self) {
        for (stream, count) in &other.0 {
            let own = self.0.entry(*stream).or_default();
            *own = (*own).max(*count);
        }
    }
}

#[derive(Default)]
pub struct Timeline {
    late: bool,
    ends: BTreeMap<StreamId, Point>,
    finished: Point,
}

impl Timeline {
    pub fn new(late: bool) -> Self {
        Self { late, ..Self::default() }
    }

    pub fn add_item(&mut self, stream: StreamId) {
        if self.late {
            *self.ends.entry(stream).or_default().0.entry(stream).or_default() += 1;
        }
    }

    pub fn end_of(&self, stream: StreamId) -> Point {
        self.ends.get(&stream).cloned().unwrap_or_default()
    }

    /// Makes what `stream` does from now on follow `point`.
    pub fn order_after(&mut self, stream: StreamId, point: &Point) {
        self.ends.entry(stream).or_default().include(point);
    }

    pub fn finish(&mut self, point: &Point) {
        self.finished.include(point);
    }

    /// Whether all the work so far comes before the end of `stream`.
    pub fn leads_to(&self, stream: StreamId) -> bool {
        let last = self.end_of(stream);
        self.ends.iter().all(|(id, end)| end.count_of(*id) <= last.count_of(*id))
    }

    pub fn is_finished(&self, point: &Point) -> bool {
        point.0.iter().all(|(stream, count)| self.finished.0.get(stream) >= Some(count))
    }
}
