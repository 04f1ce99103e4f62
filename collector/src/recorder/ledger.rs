//! The books of what is alive. Allocators speak of addresses and the file of serial numbers; this
//! translates, off the hot path, and can state the whole live state for a checkpoint.

use std::collections::hash_map::Entry as Slot;

use rustc_hash::FxHashMap;
use vramscope_shared::format::{Checkpoint, Encoder, LiveAllocation};
use vramscope_shared::model::{Block, DeviceId, LabelKey, Labels, Marker, Record, SegmentMap};

use super::entry::{Change, Description, Entry, Share};

#[derive(Clone)]
struct Live {
    born: u64,
    allocation: LiveAllocation,
}

#[derive(Clone, Default)]
struct DeviceBooks {
    by_address: FxHashMap<u64, Live>,
    segments: SegmentMap,
}

#[derive(Default)]
pub struct Ledger {
    devices: Vec<DeviceBooks>,
    /// The latest marked and derived phases.
    phases: [Option<Marker>; 2],
    /// Noted only while this is set.
    pub changes: Option<Vec<Change>>,
}

impl Ledger {
    pub fn book(&mut self, entries: impl Iterator<Item = (u64, Entry)>, encoder: &mut Encoder) {
        for (time, entry) in entries {
            if let Some(record) = self.record(time, entry, encoder) {
                encoder.push(time, record);
            }
        }
    }

    /// What is alive or pending, each with the time at which it was first seen.
    pub fn live(&self) -> impl Iterator<Item = (u64, LiveAllocation)> {
        let all = self.devices.iter().flat_map(|books| books.by_address.values());
        all.map(|live| (live.born, live.allocation))
    }

    /// A copy that knows only what is alive.
    pub fn remains(&self) -> Self {
        Self { devices: self.devices.clone(), ..Self::default() }
    }

    pub fn checkpoint(&self, lost_events: u64) -> Checkpoint {
        let phases = self.phases.iter().flatten().cloned();
        Checkpoint {
            markers: std::iter::once(Marker::Gap { lost_events }).chain(phases).collect(),
            allocations: self.live().map(|(_, allocation)| allocation).collect(),
            segments: self
                .devices
                .iter()
                .flat_map(|books| books.segments.iter().copied())
                .collect(),
            untracked: Vec::new(),
        }
    }

    fn describe(&mut self, time: u64, tensor: Description, encoder: &mut Encoder) {
        let mut devices = self.devices.iter_mut();
        let found = devices.find_map(|books| books.by_address.get_mut(&tensor.address));
        let Some(Live { allocation: live, .. }) = found else { return };
        let fills = tensor.bytes == live.block.size;
        let labels = [
            (LabelKey::TensorTag, tensor.tensor_tag),
            (LabelKey::Category, tensor.category),
            (LabelKey::Module, tensor.module.filter(|_| fills || tensor.overrides)),
            (LabelKey::Shape, tensor.shape.filter(|_| fills)),
            (LabelKey::Dtype, tensor.dtype.filter(|_| fills)),
        ];
        for (key, value) in labels {
            if let Some(value) = value.filter(|_| live.block.origin.is_some())
                && (tensor.overrides || live.labels.get(key).is_none())
                && live.labels.set(key, value)
            {
                encoder.push(time, Record::Label { allocation: live.serial, key, value });
            }
        }
    }

    #[inline]
    fn books(&mut self, device: DeviceId) -> &mut DeviceBooks {
        if self.devices.len() <= device.index() {
            self.devices.resize_with(device.index() + 1, DeviceBooks::default);
        }
        &mut self.devices[device.index()]
    }

    #[inline]
    fn record(&mut self, time: u64, entry: Entry, encoder: &mut Encoder) -> Option<Record> {
        let serial = encoder.next_serial();
        let new = |block| Live {
            born: time,
            allocation: LiveAllocation { serial, block, labels: Labels::default(), pending: false },
        };
        Some(match entry {
            Entry::Alloc(device, block) => {
                match self.books(device).by_address.entry(block.address) {
                    Slot::Vacant(slot) => _ = slot.insert(new(block)),
                    Slot::Occupied(mut slot) => {
                        let replaced = slot.insert(new(block));
                        encoder.push(time, self.end_of(&replaced.allocation));
                    }
                }
                self.note(|| Change::Allocated(share_of(&block)));
                Record::Alloc(block)
            }
            Entry::Held(device, block) => {
                let Slot::Vacant(slot) = self.books(device).by_address.entry(block.address) else {
                    return None;
                };
                slot.insert(new(block));
                self.note(|| Change::Held(share_of(&block)));
                Record::Held(block)
            }
            Entry::Free(device, address) | Entry::FreeCompleted(device, address) => {
                self.free(device, address)?
            }
            Entry::FreeAnywhere(address) => {
                let has_it = |books: &DeviceBooks| {
                    books.by_address.get(&address).is_some_and(|it| !it.allocation.pending)
                };
                self.free(self.devices.iter().position(has_it)?.into(), address)?
            }
            Entry::FreeRequested(device, address) => {
                let live = &mut self.books(device).by_address.get_mut(&address)?.allocation;
                let (share, serial) =
                    (!live.pending).then(|| (share_of(&live.block), live.serial))?;
                live.pending = true;
                self.note(|| Change::Freed(share));
                Record::FreeRequested(serial)
            }
            Entry::Reserve(device, segment) => {
                self.books(device).segments.reserve(segment);
                Record::Reserve(segment)
            }
            Entry::HeldSegment(device, segment) => {
                let segments = &mut self.books(device).segments;
                segments
                    .containing(segment.address)
                    .is_none()
                    .then(|| segments.reserve(segment))?;
                Record::HeldSegment(segment)
            }
            Entry::Unreserve(device, segment) => {
                let parts = self.books(device).segments.unreserve(&segment);
                if parts.iter().map(|part| part.size).sum::<u64>() < segment.size {
                    // Only what was seen to be taken can be given back.
                    parts.into_iter().for_each(|part| encoder.push(time, Record::Unreserve(part)));
                    return None;
                }
                Record::Unreserve(segment)
            }
            Entry::Label(device, address, key, value) => {
                let live = &mut self.books(device).by_address.get_mut(&address)?.allocation;
                let allocation = live.serial;
                live.labels.set(key, value).then_some(Record::Label { allocation, key, value })?
            }
            Entry::Describe(description) => {
                self.describe(time, description, encoder);
                return None;
            }
            Entry::Marker(marker) => {
                if let Marker::Phase { derived, .. } = *marker {
                    self.phases[usize::from(derived)] = Some((*marker).clone());
                }
                if matches!(*marker, Marker::Reset | Marker::OutOfMemory(_)) {
                    self.note(|| Change::Marker(marker.clone()));
                }
                Record::Marker(marker)
            }
        })
    }

    #[inline(always)]
    fn free(&mut self, device: DeviceId, address: u64) -> Option<Record> {
        let gone = self.books(device).by_address.remove(&address)?;
        Some(self.end_of(&gone.allocation))
    }

    #[inline(always)]
    fn end_of(&mut self, live: &LiveAllocation) -> Record {
        if live.pending {
            return Record::FreeCompleted(live.serial);
        }
        self.note(|| Change::Freed(share_of(&live.block)));
        Record::Free(live.serial)
    }

    #[inline(always)]
    fn note(&mut self, change: impl FnOnce() -> Change) {
        if let Some(changes) = &mut self.changes {
            changes.push(change());
        }
    }
}

#[inline]
fn share_of(block: &Block) -> Share {
    Share { placement: block.placement, origin: block.origin, size: block.size }
}
