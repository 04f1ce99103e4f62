//! Narrows a report that was read from a file, as the analysis of a capture would.

use super::{Moment, Report};

impl Report {
    /// Every moment that has groups.
    pub fn moments_mut(&mut self) -> impl Iterator<Item = &mut Moment> {
        let of_verdict = self.verdict.iter_mut().flat_map(|verdict| &mut verdict.oom);
        let of_devices = self.devices.iter_mut().flat_map(|device| {
            let phases = device.phases.iter_mut();
            (phases.flat_map(|phase| phase.reserved_peak.iter_mut().chain([&mut phase.peak])))
                .chain(device.ooms.iter_mut().map(|oom| &mut oom.moment))
                .chain(&mut device.reserved_peak)
                .chain([&mut device.peak, &mut device.end])
        });
        of_verdict.map(|oom| &mut oom.moment).chain(of_devices)
    }

    /// Keeps the devices that are `wanted`, and at most `top` rows of each table.
    pub(crate) fn narrowed(mut self, wanted: impl Fn(&str) -> bool, top: usize) -> Self {
        self.devices.retain(|device| wanted(&device.id));
        self.findings.retain(|finding| finding.device.as_deref().is_none_or(&wanted));
        self.devices.iter_mut().for_each(|device| device.origins.truncate(top));
        for moment in self.moments_mut() {
            let hidden = moment.groups.split_off(top.min(moment.groups.len()));
            moment.unlisted_bytes += hidden.iter().map(|group| group.bytes).sum::<u64>();
        }
        self
    }
}
