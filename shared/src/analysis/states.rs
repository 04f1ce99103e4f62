//! Finds the devices that are known only by states, and picks among those states.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::{Analysis, Span};
use crate::model::{Allocation, Capture, DeviceId, Instant, Marker, State, StateRole};

/// For each device, the positions of its states among the markers. One with a history has none.
pub struct States(Vec<Vec<usize>>);

impl States {
    pub fn new(capture: &Capture, run: Span) -> Self {
        let devices = &capture.tables.devices;
        let ids: FxHashMap<&str, DeviceId> = devices.iter().map(|(id, it)| (&*it.id, id)).collect();
        let mut positions = vec![Vec::new(); devices.len()];
        for (position, (instant, marker)) in capture.markers.iter().enumerate() {
            if let Marker::State(state) = marker
                && state.role != StateRole::Release
                && run.contains(*instant)
                && let Some(id) = ids.get(&*state.device)
            {
                positions[id.index()].push(position);
            }
        }
        if positions.iter().any(|found| !found.is_empty()) {
            let of_run = |it: &&Allocation| it.born <= run.last && it.freed > run.first;
            let allocating = capture.allocations.iter().filter(of_run).map(|it| it.device);
            for id in allocating.chain(capture.untracked.iter().map(|&(id, _)| id)) {
                positions[id.index()].clear();
            }
        }
        Self(positions)
    }
}

impl Analysis {
    /// `None` unless states are all that is known of `device`.
    pub(super) fn points(&self, device: DeviceId) -> Option<Points<'_>> {
        let positions = &self.states.0[device.index()];
        (!positions.is_empty()).then_some(Points { capture: &self.capture, positions })
    }
}

#[derive(Clone, Copy)]
pub struct Point<'a> {
    pub instant: Instant,
    pub time: u64,
    pub state: &'a State,
}

/// States of one device, in order.
#[derive(Clone, Copy)]
pub struct Points<'a> {
    capture: &'a Capture,
    positions: &'a [usize],
}

impl<'a> Points<'a> {
    pub fn iter(self) -> impl DoubleEndedIterator<Item = Point<'a>> + Clone {
        self.positions.iter().filter_map(move |&position| match &self.capture.markers[position] {
            &(instant, Marker::State(ref state)) => {
                Some(Point { instant, time: self.capture.time_at(instant), state })
            }
            _ => None,
        })
    }

    pub fn during(self, times: Range<u64>) -> Self {
        let [first, end] = [times.start, times.end].map(|time| self.count_before(time));
        Self { positions: &self.positions[first..end.max(first)], ..self }
    }

    pub fn peak(self) -> Option<Point<'a>> {
        highest(self.iter(), StateRole::Peak, State::bytes)
    }

    pub fn end(self) -> Option<Point<'a>> {
        let stated = self.iter().rfind(|point| point.state.role == StateRole::End);
        stated.or_else(|| self.iter().next_back())
    }

    /// Of two that are as near, the later: a marker comes before the state that goes with it.
    pub fn nearest(self, instant: Instant) -> Option<Point<'a>> {
        let next = self.positions.partition_point(|&it| self.capture.markers[it].0 < instant);
        let time = self.capture.time_at(instant);
        let distance = |it: &Point| (it.time.abs_diff(time), it.instant.0.abs_diff(instant.0));
        self.around(next).rev().min_by_key(distance)
    }

    pub fn nearest_in_time(self, time: u64) -> Option<Point<'a>> {
        self.around(self.count_before(time)).min_by_key(|point| point.time.abs_diff(time))
    }

    /// The state that goes with the marker at `instant`: one of the same time, or next to it
    /// where the source has no times.
    pub fn beside(self, instant: Instant) -> Option<Point<'a>> {
        let is_timeless = self.capture.header.clock.seconds(0).is_none();
        self.nearest(instant).filter(|point| !point.state.undated).filter(|point| {
            point.time == self.capture.time_at(instant)
                || (is_timeless && point.instant.0.abs_diff(instant.0) == 1)
        })
    }

    fn count_before(self, time: u64) -> usize {
        let capture = self.capture;
        self.positions.partition_point(|&it| capture.time_at(capture.markers[it].0) < time)
    }

    /// The state at `index`, and the one before.
    fn around(self, index: usize) -> impl DoubleEndedIterator<Item = Point<'a>> {
        let range = index.saturating_sub(1)..self.positions.len().min(index + 1);
        Self { positions: &self.positions[range], ..self }.iter()
    }
}

/// The first of the highest. Those that are stated in `role` win over the others, whose figures
/// may be rounded.
pub fn highest<'a>(
    points: impl DoubleEndedIterator<Item = Point<'a>>,
    role: StateRole,
    level: impl Fn(&State) -> Option<u64>,
) -> Option<Point<'a>> {
    (points.filter(|point| level(point.state).is_some()).rev())
        .max_by_key(|point| (point.state.role == role, level(point.state)))
}
