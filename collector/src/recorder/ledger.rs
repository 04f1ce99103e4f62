//! The books of what is alive. Allocators speak of addresses and the file of serial numbers; this
//! translates, off the hot path, and can state the whole live state for a checkpoint.

use rustc_hash::FxHashMap;
use vramscope_shared::format::{Checkpoint, Encoder, LiveAllocation};
use vramscope_shared::model::{
    Block, DeviceId, LabelKey, Labels, Marker, Record, Segment, SegmentMap, StringId,
};

/// An event as an allocator sees it. One that names an unknown address is ignored.
#[derive(Clone, Debug, PartialEq)]
pub enum Entry {
    /// Replaces whatever was alive at the address.
    Alloc(DeviceId, Block),
    /// Was there already. Ignored if the address is known.
    Held(DeviceId, Block),
    Free(DeviceId, u64),
    /// For a [`Stage`](super::Stage) to turn into a `Free` on the device that has the address.
    FreeAnywhere(u64),
    FreeRequested(DeviceId, u64),
    FreeCompleted(DeviceId, u64),
    Reserve(DeviceId, Segment),
    HeldSegment(DeviceId, Segment),
    Unreserve(DeviceId, Segment),
    Label(DeviceId, u64, LabelKey, StringId),
    Describe(Description),
    Marker(Box<Marker>),
}

/// What a tensor says about the allocation that it lies in, on whichever device that is.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Description {
    pub address: u64,
    /// A tensor that fills only a part of the allocation does not give it its shape, nor, unless it
    /// overrides, its module.
    pub bytes: u64,
    pub category: Option<StringId>,
    pub module: Option<StringId>,
    pub shape: Option<StringId>,
    pub dtype: Option<StringId>,
    pub tensor_tag: Option<StringId>,
    /// Whether it replaces the labels that are there.
    pub overrides: bool,
}

#[derive(Default)]
struct DeviceBooks {
    by_address: FxHashMap<u64, LiveAllocation>,
    segments: SegmentMap,
}

#[derive(Default)]
pub struct Ledger {
    devices: Vec<DeviceBooks>,
    /// The latest marked and derived phases.
    phases: [Option<Marker>; 2],
}

impl Ledger {
    pub fn book(&mut self, entries: impl Iterator<Item = (u64, Entry)>, encoder: &mut Encoder) {
        let mut entries = entries.peekable();
        while let Some((time, mut entry)) = entries.next() {
            if let Entry::FreeRequested(device, address) = entry
                && entries
                    .next_if(|(_, next)| *next == Entry::FreeCompleted(device, address))
                    .is_some()
            {
                entry = Entry::Free(device, address);
            }
            if let Some(record) = self.record(time, entry, encoder) {
                encoder.push(time, record);
            }
        }
    }

    pub fn checkpoint(&self, lost_events: u64) -> Checkpoint {
        let phases = self.phases.iter().flatten().cloned();
        let devices = || self.devices.iter();
        Checkpoint {
            markers: std::iter::once(Marker::Gap { lost_events }).chain(phases).collect(),
            allocations: devices().flat_map(|books| books.by_address.values().copied()).collect(),
            segments: devices().flat_map(|books| books.segments.iter().copied()).collect(),
            untracked: Vec::new(),
        }
    }

    fn describe(&mut self, time: u64, tensor: Description, encoder: &mut Encoder) {
        let mut devices = self.devices.iter_mut();
        let Some(live) = devices.find_map(|books| books.by_address.get_mut(&tensor.address)) else {
            return;
        };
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

    fn books(&mut self, device: DeviceId) -> &mut DeviceBooks {
        if self.devices.len() <= device.index() {
            self.devices.resize_with(device.index() + 1, DeviceBooks::default);
        }
        &mut self.devices[device.index()]
    }

    #[inline]
    fn record(&mut self, time: u64, entry: Entry, encoder: &mut Encoder) -> Option<Record> {
        let serial = encoder.next_serial();
        let new =
            |block| LiveAllocation { serial, block, labels: Labels::default(), pending: false };
        Some(match entry {
            Entry::Alloc(device, block) => {
                if let Some(replaced) =
                    self.books(device).by_address.insert(block.address, new(block))
                {
                    encoder.push(time, end_of(&replaced));
                }
                Record::Alloc(block)
            }
            Entry::Held(device, block) => {
                let kept = self.books(device).by_address.entry(block.address).or_insert(new(block));
                (kept.serial == serial).then_some(Record::Held(block))?
            }
            Entry::Free(device, address) | Entry::FreeCompleted(device, address) => {
                end_of(&self.books(device).by_address.remove(&address)?)
            }
            Entry::FreeAnywhere(_) => return None,
            Entry::FreeRequested(device, address) => {
                let live =
                    self.books(device).by_address.get_mut(&address).filter(|l| !l.pending)?;
                live.pending = true;
                Record::FreeRequested(live.serial)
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
                let live = self.books(device).by_address.get_mut(&address)?;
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
                Record::Marker(marker)
            }
        })
    }
}

fn end_of(live: &LiveAllocation) -> Record {
    if live.pending { Record::FreeCompleted(live.serial) } else { Record::Free(live.serial) }
}
