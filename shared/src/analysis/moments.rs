//! One device at one instant: its levels, and what is alive.

use std::collections::{BTreeMap, BTreeSet};

use super::Analysis;
use super::heaps::HeapSweep;
use super::live::LiveSweep;
use super::names::Namer;
use crate::model::{DeviceId, Instant};
use crate::report::Moment;

impl Analysis {
    pub(super) fn moments(
        &self,
        device: DeviceId,
        instants: impl IntoIterator<Item = Instant>,
        namer: &mut Namer,
    ) -> BTreeMap<Instant, Moment> {
        let info = &self.capture.tables.devices[device];
        let readings = self.readings(device);
        let mut sweep = LiveSweep::new(&self.capture, device);
        let mut heaps = HeapSweep::new(&self.capture, device);
        let describe = |instant| {
            let time = self.capture.time_at(instant);
            let levels = self.levels.at(&self.capture, device, instant);
            let blocks = sweep.advance(instant);
            let alive = blocks.iter().copied().filter(|block| block.is_alive_at(instant));
            let groups = self.groups(alive.clone(), time, namer);
            let moment = Moment {
                instant,
                time_s: self.seconds(time),
                phase: self.phases.at(instant).map(str::to_owned),
                requested_bytes: levels.requested(info),
                allocated_bytes: levels.allocated(info),
                reserved_bytes: levels.reserved(info),
                pending_bytes: Some(levels.pending),
                unlisted_bytes: levels.bytes - groups.iter().map(|group| group.bytes).sum::<u64>(),
                groups,
                categories: self.categories(alive, levels.bytes),
                heaps: levels.reserved(info).and_then(|all| heaps.heaps(instant, blocks, all)),
                reading: self.nearest_reading(device, &readings, instant),
            };
            (instant, moment)
        };
        instants.into_iter().collect::<BTreeSet<_>>().into_iter().map(describe).collect()
    }
}
