//! Two runs at one pair of instants, as the viewer sets them side by side.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};

use super::{Matcher, Pair, pair_devices};
use crate::model::Instant;
use crate::report::{
    Change, DeviceDiff, DeviceReport, Diff, Flame, FlameShape, Group, Moment, PeakDiff, PhaseDiff,
    Report, Search,
};

const MOST_CHANGES: usize = 300;

/// The instants that both runs can have.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum DiffAt {
    Peak,
    End,
    /// Its peak, by the name that the diff has for it.
    Phase(String),
}

/// An earlier run, with its difference from a later one.
pub struct Baseline {
    before: Report,
    pub diff: Diff,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Contrast {
    /// Without its lists of changes, as are `others` and `end`.
    pub device: DeviceDiff,
    pub others: Vec<DeviceDiff>,
    pub end: PeakDiff,
    /// The device's id in each run that used it.
    pub ids: Pair<Option<String>>,
    /// For each of the device's phases, its name in each run that has it.
    pub phase_names: Vec<Pair<Option<String>>>,
    /// The peak, if neither run has the phase that was asked for.
    pub at: DiffAt,
    pub instants: Pair<Option<Instant>>,
    /// With the largest changes among the origins that match the search.
    pub shown: PeakDiff,
    /// The number and the sum of the smaller changes.
    pub rest: Option<(usize, Change)>,
    /// The sum of all changes that match the search.
    pub matching_change_bytes: i64,
    /// `None` if only one of the files has the names that it is arranged by.
    pub flame: Option<Flame>,
}

impl Baseline {
    pub fn new(before: Report, after: &Report) -> Self {
        Self { diff: Diff::new(&before, after), before }
    }

    /// On the first of `devices` that either run used, or else on the first that one did.
    pub fn contrast(
        &self,
        after: &Report,
        devices: &[String],
        at: DiffAt,
        search: &Search,
        shape: FlameShape,
    ) -> Option<Contrast> {
        let (reports, all) = ([&self.before, after], &self.diff.devices);
        let position = devices.iter().find_map(|id| all.iter().position(|it| it.id == *id));
        let position = position.unwrap_or(0);
        let (device, pair) = (all.get(position)?, *pair_devices(reports).get(position)?);
        let matcher = Matcher::new(reports);
        let phases = matcher.pair_phases(pair);
        let phase = device
            .phases
            .iter()
            .position(|it| matches!(&at, DiffAt::Phase(name) if *name == it.name));
        let ends = pair.map(|it| it.map(|it| &it.end));
        let (at, moments) = match (phase, at) {
            (Some(phase), at) => (at, phases[phase].map(|it| it.map(|it| &it.peak))),
            (None, DiffAt::End) => (DiffAt::End, ends),
            (None, _) => (DiffAt::Peak, pair.map(|it| it.map(|it| &it.peak))),
        };
        let found = matcher.matching(moments, reports, search);
        let found = [0, 1].map(|side| found[side].as_ref());
        let mut shown = matcher.peak(found.map(|it| it.map(|it| (it, None))));
        let matching_change_bytes = Change::sum(&shown.changes).bytes();
        let rest = shown.changes.split_off(MOST_CHANGES.min(shown.changes.len()));
        let others = all.iter().enumerate().filter(|&(other, _)| other != position);
        Some(Contrast {
            device: outline(device),
            others: others.map(|(_, other)| outline(other)).collect(),
            end: bare(&matcher.peak(ends.map(|it| it.map(|it| (it, it.reserved_bytes))))),
            ids: pair.map(|it| it.map(|it: &DeviceReport| it.id.clone())),
            phase_names: phases.iter().map(|pair| pair.map(|it| Some(it?.name.clone()))).collect(),
            at,
            instants: moments.map(|it| Some(it?.instant)),
            shown,
            rest: (!rest.is_empty()).then(|| (rest.len(), Change::sum(&rest))),
            matching_change_bytes,
            flame: matcher.flame(found, reports, shape),
        })
    }
}

impl<'a> Matcher<'a> {
    /// The moments with only the origins that match in either run. A search for a line's new number
    /// would otherwise make all of its bytes look new.
    fn matching(
        &self,
        moments: Pair<Option<&'a Moment>>,
        reports: Pair<&Report>,
        search: &Search,
    ) -> Pair<Option<Moment>> {
        if search.is_empty() {
            return moments.map(|it| it.cloned());
        }
        let groups = |side: usize| moments[side].into_iter().flat_map(|it| &it.groups);
        let key = |side, group: &'a Group| self.identify(side, &group.origin).0;
        let mut wanted = HashSet::new();
        for side in [0, 1] {
            let found = groups(side).filter(|it| search.matches_group(it, &reports[side].stacks));
            wanted.extend(found.map(|group| key(side, group)));
        }
        [0, 1].map(|side| {
            let groups = groups(side).filter(|it| wanted.contains(&key(side, it))).cloned();
            Some(Moment { groups: groups.collect(), unlisted_bytes: 0, ..moments[side]?.clone() })
        })
    }
}

fn bare(peak: &PeakDiff) -> PeakDiff {
    PeakDiff { models: Vec::new(), changes: Vec::new(), ..peak.clone() }
}

fn outline(device: &DeviceDiff) -> DeviceDiff {
    let phase = |it: &PhaseDiff| PhaseDiff { name: it.name.clone(), peak: bare(&it.peak) };
    DeviceDiff {
        id: device.id.clone(),
        before_id: device.before_id.clone(),
        peak: bare(&device.peak),
        phases: device.phases.iter().map(phase).collect(),
    }
}
