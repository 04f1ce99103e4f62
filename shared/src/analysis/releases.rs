//! What the modules of a released model still hold.

use std::cmp::Reverse;

use rustc_hash::FxHashSet;

use super::Analysis;
use super::live::LiveSweep;
use super::names::Namer;
use crate::model::{Allocation, Instant, Marker, State, StateRole};
use crate::order::Order;
use crate::report::{DeviceReport, Group, HeldOnDevice, Release};

impl Analysis {
    pub(super) fn releases(&self, devices: &[DeviceReport], namer: &mut Namer) -> Vec<Release> {
        let has_gpu = devices.iter().any(|device| device.id != "cpu" && device.peak.bytes() > 0);
        let mut sweeps: Vec<_> =
            self.devices.iter().map(|&id| LiveSweep::new(&self.capture, id)).collect();
        let mut releases: Vec<Release> = Vec::new();
        for (instant, marker) in self.markers() {
            match marker {
                Marker::Release {
                    name, alive, files, holders, weight_bytes, namesakes, ..
                } => {
                    let mut release = Release {
                        alive: *alive,
                        files: files.clone(),
                        weight_bytes: *weight_bytes,
                        holders: holders.clone(),
                        ..self.bare_release(name, instant)
                    };
                    let namesakes: FxHashSet<u64> = namesakes.iter().copied().collect();
                    for (sweep, device) in sweeps.iter_mut().zip(devices) {
                        let (shared, held): (Vec<&Allocation>, _) = (sweep.advance(instant).iter())
                            .filter(|it| it.is_alive_at(instant) && self.belongs_to(it, name))
                            .filter(|it| !namesakes.contains(&it.block.address))
                            .partition(|it| {
                                self.capture.tables.is_workspace(self.capture.labels_of(it))
                            });
                        release.workspace_bytes += total(&shared);
                        if has_gpu && device.id == "cpu" {
                            release.host_held_bytes = total(&held);
                        } else {
                            let time = self.capture.time_at(instant);
                            let groups = self.groups(held.iter().copied(), time, namer);
                            add(&mut release, &device.id, total(&held), groups);
                        }
                    }
                    releases.push(release);
                }
                // A source with no history states what is held, after the release itself.
                Marker::State(state @ State { role: StateRole::Release, .. })
                    if devices.iter().any(|device| device.id == state.device) =>
                {
                    if let Some(release) = releases.last_mut() {
                        self.add_state(release, state, namer);
                    }
                }
                _ => {}
            }
        }
        for release in &mut releases {
            let in_ram = |device: &Option<String>| has_gpu && device.as_deref() == Some("cpu");
            release.holders.order_by_key(|holder| (in_ram(&holder.device), Reverse(holder.bytes)));
        }
        releases
    }

    fn belongs_to(&self, allocation: &Allocation, model: &str) -> bool {
        let labels = self.capture.labels_of(allocation);
        self.capture.tables.is_from_model(&allocation.block, labels, model)
    }

    fn bare_release(&self, name: &str, instant: Instant) -> Release {
        Release {
            name: name.to_owned(),
            time_s: self.seconds(self.capture.time_at(instant)),
            alive: None,
            files: Vec::new(),
            weight_bytes: None,
            held_bytes: 0,
            devices: Vec::new(),
            groups: Vec::new(),
            unlisted_bytes: 0,
            holders: Vec::new(),
            host_held_bytes: 0,
            workspace_bytes: 0,
        }
    }

    fn add_state(&self, release: &mut Release, state: &State, namer: &mut Namer) {
        let listed = state.groups.iter().fold(0_u64, |sum, it| sum.saturating_add(it.bytes));
        let bytes = state.requested_bytes.or(state.allocated_bytes).unwrap_or(0).max(listed);
        let groups = self.stated_groups(state.groups.iter(), namer);
        add(release, &state.device, bytes, groups);
    }
}

fn total(allocations: &[&Allocation]) -> u64 {
    allocations.iter().map(|allocation| allocation.block.size).sum()
}

fn add(release: &mut Release, device: &str, bytes: u64, groups: Vec<Group>) {
    let Some(sum) = release.held_bytes.checked_add(bytes).filter(|_| bytes > 0) else { return };
    let listed = groups.iter().fold(0_u64, |sum, group| sum.saturating_add(group.bytes));
    release.held_bytes = sum;
    release.unlisted_bytes += bytes - listed;
    let location = groups.first().and_then(|group| group.origin.location.clone());
    release.devices.push(HeldOnDevice { id: device.to_owned(), held_bytes: bytes, location });
    release.devices.order_by_key(|device| Reverse(device.held_bytes));
    release.groups.extend(groups);
    release.groups.order_by_key(|group| Reverse(group.bytes));
}
