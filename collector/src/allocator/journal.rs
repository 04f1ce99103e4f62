//! Tells a recorder what the allocator does.

use std::num::NonZeroU64;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use vramscope_shared::model::{
    Block, Device, DeviceId, Marker, Origin, OriginId, Placement, PlacementId, Segment,
};

use super::arena::Place;
use super::{BlockInfo, Kind, PoolId};
use crate::recorder::{Entry, Recorder};

/// Spare chunks have no address, so they are logged as one segment where nothing real can lie.
const SPARE_ADDRESS: u64 = 1 << 62;

/// Where an allocator's events go.
pub trait Sink: Send + Sync {
    fn recorder(&self) -> &Recorder;

    /// Who on this thread is asking for `size` bytes; with `None`, for the request that has just
    /// failed. `None` leaves the allocation unlisted. No lock of the allocator is held.
    fn origin(&self, size: Option<u64>) -> Option<OriginId>;

    /// Called under the allocator's lock.
    fn log(&self, entry: Entry) {
        self.recorder().log(entry);
    }
}

pub struct Journal {
    pub sink: Arc<dyn Sink>,
    device: Device,
    /// Set by the first event, so that a device which is not used stays out of the capture.
    id: Option<DeviceId>,
    placements: FxHashMap<Place, PlacementId>,
    spare_bytes: u64,
}

impl Journal {
    pub fn new(sink: Arc<dyn Sink>, device: Device) -> Self {
        Self { sink, device, id: None, placements: FxHashMap::default(), spare_bytes: 0 }
    }

    #[inline]
    pub fn log(&mut self, entry: impl FnOnce(DeviceId) -> Entry) {
        let id = self.id();
        self.sink.log(entry(id));
    }

    pub fn mark(&mut self, marker: impl FnOnce(String) -> Marker) {
        let marker = Box::new(marker(self.device.id.clone()));
        self.log(|_| Entry::Marker(marker));
    }

    #[inline]
    pub fn allocated(&mut self, info: BlockInfo, origin: Option<OriginId>) {
        let block = self.block(info, origin);
        self.log(|device| Entry::Alloc(device, block));
    }

    /// A block from before this journal.
    pub fn held(&mut self, info: BlockInfo) {
        let block = self.block(info, self.unknown_origin(info.requested));
        self.log(|device| Entry::Held(device, block));
    }

    pub fn unknown_origin(&self, size: u64) -> Option<OriginId> {
        let recorder = self.sink.recorder();
        recorder.lists(size).then(|| recorder.tables().origins.intern(Origin::default()))
    }

    pub fn segment(
        &mut self,
        entry: fn(DeviceId, Segment) -> Entry,
        place: Place,
        (address, size): (u64, u64),
    ) {
        let segment = Segment { address, size, placement: self.placement(place), expandable: true };
        self.log(|device| entry(device, segment));
    }

    /// `more` is the entry for a rise.
    pub fn spare(&mut self, more: fn(DeviceId, Segment) -> Entry, bytes: u64) {
        let before = std::mem::replace(&mut self.spare_bytes, bytes);
        if before != bytes {
            let placement = self.intern(0, None, Kind::SPARE_CHUNKS);
            let (address, size) = (SPARE_ADDRESS + before.min(bytes), before.abs_diff(bytes));
            let entry = if bytes > before { more } else { Entry::Unreserve };
            self.log(|id| entry(id, Segment { address, size, placement, expandable: true }));
        }
    }

    #[inline]
    fn block(&mut self, info: BlockInfo, origin: Option<OriginId>) -> Block {
        let BlockInfo { address, size, requested, kind, stream, pool, .. } = info;
        let placement = self.placement(Place { kind, stream, pool });
        Block { size: requested, allocated: NonZeroU64::new(size), address, placement, origin }
    }

    #[inline]
    fn id(&mut self) -> DeviceId {
        *self.id.get_or_insert_with(|| {
            let mut tables = self.sink.recorder().tables();
            let known = tables.find_device(&self.device.id);
            known.unwrap_or_else(|| tables.devices.intern(self.device.clone()))
        })
    }

    #[inline]
    fn placement(&mut self, place: Place) -> PlacementId {
        if let Some(&known) = self.placements.get(&place) {
            return known;
        }
        let placement = self.intern(place.stream.0, place.pool, place.kind.name());
        *self.placements.entry(place).or_insert(placement)
    }

    fn intern(&mut self, stream: u64, pool: Option<PoolId>, kind: &str) -> PlacementId {
        let device = self.id();
        let mut tables = self.sink.recorder().tables();
        let pool = pool.map(|PoolId(first, second)| tables.string(&format!("({first}, {second})")));
        let kind = Some(tables.string(kind));
        tables.placements.intern(Placement { device, stream, pool, kind })
    }
}
