//! The report of a device that is known only by states. What they do not say stays unknown.

use std::cmp::Reverse;

use indexmap::IndexMap;

use super::groups::{EXAMPLES, weightiest_sizes};
use super::names::Namer;
use super::states::{Point, Points, highest};
use super::{Analysis, categories};
use crate::model::{
    DeviceId, Instant, Measure, OutOfMemory, PoolState, State, StateGroup, StateRole,
};
use crate::order::{Order, largest_first};
use crate::report::{DeviceReport, Group, Heap, KindUse, Moment, OriginTotals, PhaseReport};

impl Analysis {
    /// All but the readings.
    pub(super) fn stated_report(
        &self,
        id: DeviceId,
        points: Points,
        ooms: &[(Instant, &OutOfMemory)],
        namer: &mut Namer,
    ) -> DeviceReport {
        let device = &self.capture.tables.devices[id];
        let readings = self.readings(id);
        let describe = |point: Option<Point>, instant, namer: &mut Namer| match point {
            Some(point) => {
                let reading = self.nearest_reading(id, &readings, point.instant);
                Moment { reading, ..self.without_reading(point, namer) }
            }
            None => unknown_moment(instant),
        };
        let last = self.run.span.last;
        let mut moment = |point| describe(point, last, namer);

        let peak = self.with_unseen_peak(id, points, moment(points.peak()));
        let told_reserved = points.iter().filter_map(|it| it.state.peak_reserved_bytes).max();
        let reserved_peak = highest_reserved(points.iter())
            .filter(|point| point.state.reserved_bytes >= told_reserved)
            .map(|point| moment(Some(point)));
        let end = moment(points.end());
        let phases = (self.by_phase(points).into_iter())
            .map(|(name, points)| PhaseReport {
                name: name.to_owned(),
                peak: moment(highest(points.iter().copied(), StateRole::Peak, State::bytes)),
                reserved_peak: highest_reserved(points.into_iter()).map(|it| moment(Some(it))),
            })
            .collect();
        let at_ooms: Vec<Point> =
            points.iter().filter(|point| point.state.role == StateRole::OutOfMemory).collect();
        let ooms = ooms.iter().enumerate().map(|(index, &(instant, oom))| {
            let paired = at_ooms.get(index).copied().filter(|_| at_ooms.len() == ooms.len());
            let beside =
                || points.beside(instant).filter(|it| it.state.role == StateRole::OutOfMemory);
            let time_s = self.seconds(self.capture.time_at(instant));
            let moment = describe(paired.or_else(beside), instant, namer);
            namer.oom(oom, Moment { instant, time_s, ..moment })
        });
        let ooms = ooms.collect();
        let most_allocated = highest(points.iter(), StateRole::Peak, |it| it.allocated_bytes);
        let is_old = |group: &&StateGroup| {
            group.age_us.is_some_and(|(youngest, _)| seconds(youngest) > self.older_than_s)
        };
        let old = points.end().into_iter().flat_map(|end| &end.state.groups).filter(is_old);
        DeviceReport {
            id: device.id.clone(),
            name: device.name.clone(),
            uuid: device.uuid.clone(),
            capacity_bytes: device.capacity_bytes,
            start_requested_bytes: None,
            end_requested_bytes: end.requested_bytes,
            peak_requested_bytes: peak.requested_bytes,
            peak_active_bytes: None,
            peak_allocated_bytes: (most_allocated.and_then(|it| it.state.allocated_bytes))
                .max(peak.allocated_bytes),
            peak_reserved_bytes: reserved_peak
                .as_ref()
                .map_or(told_reserved, |it| it.reserved_bytes),
            totals: None,
            peak,
            reserved_peak,
            end,
            phases,
            ooms,
            origins: self.stated_origins(points, namer),
            readings: Vec::new(),
            kinds: kinds(points),
            largest: Vec::new(),
            old: self.stated_groups(old, namer),
        }
    }

    pub(super) fn stated_moment(&self, id: DeviceId, point: Point, namer: &mut Namer) -> Moment {
        let reading = self.nearest_reading(id, &self.readings(id), point.instant);
        Moment { reading, ..self.without_reading(point, namer) }
    }

    fn without_reading(&self, point: Point, namer: &mut Namer) -> Moment {
        let (state, total) = (point.state, point.state.bytes().unwrap_or(0));
        let groups = self.stated_groups(state.groups.iter(), namer);
        let categories =
            state.groups.iter().filter_map(|it| Some((it.category.as_deref()?, it.bytes)));
        let mut heaps: Vec<Heap> = state.pools.iter().filter_map(heap).collect();
        heaps.order_by_key(|heap| Reverse(heap.reserved_bytes));
        Moment {
            time_s: self.seconds(point.time).filter(|_| !state.undated),
            phase: self.phase_of(point).map(str::to_owned),
            requested_bytes: state.requested_bytes,
            allocated_bytes: state.allocated_bytes,
            reserved_bytes: state.reserved_bytes,
            unlisted_bytes: total.saturating_sub(groups.iter().map(|group| group.bytes).sum()),
            groups,
            categories: categories::shares(categories, total),
            heaps: Some(heaps).filter(|heaps| !heaps.is_empty()),
            ..unknown_moment(point.instant)
        }
    }

    /// A peak that a later state only tells of has a size, and no time or contents.
    fn with_unseen_peak(&self, id: DeviceId, points: Points, seen: Moment) -> Moment {
        let told = points.iter().filter_map(|it| Some((it.state.peak_bytes?, Reverse(it.instant))));
        let Some((bytes, Reverse(instant))) = told.max().filter(|it| it.0 > seen.bytes()) else {
            return seen;
        };
        let is_requested = self.capture.tables.devices[id].measure == Measure::Requested;
        Moment {
            requested_bytes: is_requested.then_some(bytes),
            allocated_bytes: (!is_requested).then_some(bytes),
            unlisted_bytes: bytes,
            ..unknown_moment(instant)
        }
    }

    fn phase_of<'a>(&'a self, point: Point<'a>) -> Option<&'a str> {
        point.state.phase.as_deref().or_else(|| self.phases.at(point.instant))
    }

    fn by_phase<'a>(&'a self, points: Points<'a>) -> IndexMap<&'a str, Vec<Point<'a>>> {
        let mut phases = IndexMap::<_, Vec<_>>::new();
        for point in points.iter() {
            if let Some(name) = self.phase_of(point) {
                phases.entry(name).or_default().push(point);
            }
        }
        phases
    }

    /// Largest first.
    pub(super) fn stated_groups<'a>(
        &self,
        groups: impl Iterator<Item = &'a StateGroup>,
        namer: &mut Namer,
    ) -> Vec<Group> {
        let mut groups: Vec<&StateGroup> = groups.collect();
        groups.order_by_key(|group| Reverse(group.bytes));
        groups.into_iter().take(self.top).map(|it| group(it, namer)).collect()
    }

    /// The totals only grow, so the last state that has any has them all.
    fn stated_origins(&self, points: Points, namer: &mut Namer) -> Vec<OriginTotals> {
        let latest = points.iter().rfind(|point| !point.state.origins.is_empty());
        let mut origins: Vec<_> = latest.into_iter().flat_map(|it| &it.state.origins).collect();
        origins.order_by_key(|totals| Reverse(totals.total_bytes));
        let described = origins.into_iter().take(self.top).map(|totals| OriginTotals {
            origin: namer.exact(totals.origin),
            count: totals.count,
            total_bytes: totals.total_bytes,
            max_bytes: totals.max_bytes,
            freed: totals.freed,
            churn_bytes: None,
            mean_life_s: totals.mean_life_us.map(seconds),
        });
        described.collect()
    }
}

fn seconds(microseconds: u64) -> f64 {
    microseconds as f64 / 1e6
}

/// A source that states its peaks is no series of samples: what it does not state is unknown.
fn highest_reserved<'a>(
    points: impl DoubleEndedIterator<Item = Point<'a>> + Clone,
) -> Option<Point<'a>> {
    let states_peaks = points.clone().any(|point| point.state.role == StateRole::Peak);
    highest(points, StateRole::ReservedPeak, |state| state.reserved_bytes)
        .filter(|point| !states_peaks || point.state.role == StateRole::ReservedPeak)
}

pub(super) fn unknown_moment(instant: Instant) -> Moment {
    Moment {
        instant,
        time_s: None,
        phase: None,
        requested_bytes: None,
        allocated_bytes: None,
        reserved_bytes: None,
        pending_bytes: None,
        groups: Vec::new(),
        unlisted_bytes: 0,
        categories: Vec::new(),
        heaps: None,
        reading: None,
    }
}

fn group(group: &StateGroup, namer: &mut Namer) -> Group {
    let origin = namer.exact(group.origin);
    let (sizes, size_counts) = weightiest_sizes(group.sizes.iter().copied()).into_iter().unzip();
    let modules = if group.modules.is_empty() { origin.module.as_slice() } else { &group.modules };
    Group {
        bytes: group.bytes,
        count: group.count,
        modules: modules.iter().take(EXAMPLES).cloned().collect(),
        origin,
        tensor_tag: group.tensor_tag.clone(),
        category: group.category.clone(),
        sizes,
        size_counts,
        age_s: group.age_us.map(|(young, old)| (seconds(young), seconds(old))),
        preexisting: 0,
        phases: Vec::new(),
        kinds: group.kind.iter().cloned().collect(),
        pools: Vec::new(),
        streams: Vec::new(),
        shape: None,
        dtype: None,
        attributes: Default::default(),
    }
}

fn heap(pool: &PoolState) -> Option<Heap> {
    Some(Heap {
        pool: pool.private.clone(),
        kind: Some(pool.name.clone()),
        reserved_bytes: pool.reserved_bytes?,
        unused_bytes: pool.unused_bytes,
        slack_bytes: pool.slack_bytes,
        padding_bytes: pool.padding_bytes,
        pending_bytes: pool.pending_bytes,
        requested_bytes: pool.requested_bytes,
        largest_free_bytes: pool.largest_free_bytes,
        kept_for_replay: pool.private.is_some(),
        details: pool.details.clone(),
    })
}

/// Highest peak first.
fn kinds(points: Points) -> Vec<KindUse> {
    let mut uses = IndexMap::<&str, (u64, Option<u64>)>::new();
    for kind in points.iter().flat_map(|point| &point.state.kinds) {
        let (peak, _) = uses.entry(&kind.name).or_default();
        *peak = kind.bytes.max(kind.peak_bytes.unwrap_or(0)).max(*peak);
    }
    for kind in points.end().into_iter().flat_map(|end| &end.state.kinds) {
        uses.entry(&kind.name).or_default().1 = Some(kind.bytes);
    }
    largest_first(&mut uses, |&(peak, _)| peak);
    (uses.into_iter())
        .map(|(kind, (peak_bytes, end_bytes))| KindUse {
            kind: kind.to_owned(),
            end_bytes,
            peak_bytes,
        })
        .collect()
}
