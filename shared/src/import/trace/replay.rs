//! Turns one device's memory events into records, and keeps them in step with the allocator's own
//! totals. The two part where a thread that the profiler does not watch allocates or frees.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

use super::Result;
use super::events::MemoryEvent;
use super::survey::Survey;
use crate::model::{
    Block, CaptureBuilder, DeviceId, InvalidRecord, Marker, Origin, OriginId, OutOfMemory,
    Placement, PlacementId, Record, Segment,
};

pub(super) struct Replay {
    device: DeviceId,
    placement: PlacementId,
    /// Serial number and size, by address.
    live: FxHashMap<u64, (u64, u64)>,
    /// Size and address of the live blocks that the trace never frees.
    unfreed: BTreeSet<(u64, u64)>,
    tracked: u64,
    untracked: u64,
    reserved: Option<u64>,
    /// The tick of the event in hand.
    time: u64,
    /// The most by which the totals and the events have disagreed at one time.
    pub unexplained: u64,
}

impl Replay {
    pub fn start(device: DeviceId, survey: &Survey, builder: &mut CaptureBuilder) -> Result<Self> {
        let mut replay = Self {
            device,
            placement: builder.tables().placements.intern(Placement::on(device)),
            live: FxHashMap::default(),
            unfreed: BTreeSet::new(),
            tracked: 0,
            untracked: survey.start_untracked(),
            reserved: survey.start_reserved.filter(|_| survey.knows_reserved),
            time: 0,
            unexplained: 0,
        };
        if let Some(size @ 1..) = replay.reserved {
            builder.push(0, Record::HeldSegment(replay.segment(size)))?;
        }
        if replay.untracked > 0 {
            builder.push(0, Record::HeldUntracked { device, bytes: replay.untracked })?;
        }
        let unknown = builder.tables().origins.intern(Origin::default());
        for &(address, size) in &survey.held {
            replay.allocate(Record::Held, address, size, unknown, builder)?;
        }
        Ok(replay)
    }

    /// `is_freed` says that a later event frees the block. Returns the serial number of a new one.
    pub fn step(
        &mut self,
        event: &MemoryEvent,
        time: u64,
        origin: OriginId,
        is_freed: bool,
        builder: &mut CaptureBuilder,
    ) -> Result<Option<u64>> {
        self.time = time;
        let (address, size) = (event.address, event.bytes.unsigned_abs());
        if event.change() > 0 {
            // An address that is given out again was freed unseen.
            let lost = self.free(address, builder)?;
            self.unexplained = self.unexplained.max(lost.unwrap_or(0));
        }
        self.set_reserved(event.reserved, builder)?;
        if let Some(total) = event.allocated_before() {
            self.set_allocated(total, builder)?;
        }
        if event.is_oom {
            let device = builder.tables().devices[self.device].id.clone();
            let (request_bytes, origin) = (size, Some(origin));
            let oom = OutOfMemory { device, request_bytes, origin, ..OutOfMemory::default() };
            builder.push(time, Marker::OutOfMemory(oom).into())?;
        } else if event.bytes > 0 && address != 0 {
            if !is_freed {
                self.unfreed.insert((size, address));
            }
            return self.allocate(Record::Alloc, address, size, origin, builder).map(Some);
        } else if event.bytes < 0 && self.free(address, builder)?.is_none() || address == 0 {
            self.set_untracked(self.untracked.saturating_add_signed(event.bytes), builder)?;
        }
        Ok(None)
    }

    fn allocate(
        &mut self,
        record: fn(Block) -> Record,
        address: u64,
        size: u64,
        origin: OriginId,
        builder: &mut CaptureBuilder,
    ) -> Result<u64> {
        let (serial, placement) = (builder.next_serial(), self.placement);
        let block = Block { size, allocated: None, address, placement, origin: Some(origin) };
        builder.push(self.time, record(block))?;
        self.live.insert(address, (serial, size));
        self.tracked += size;
        Ok(serial)
    }

    /// Returns the size of the block, if there is one.
    fn free(&mut self, address: u64, builder: &mut CaptureBuilder) -> Result<Option<u64>> {
        let Some((serial, size)) = self.live.remove(&address) else { return Ok(None) };
        builder.push(self.time, Record::Free(serial))?;
        self.unfreed.remove(&(size, address));
        self.tracked -= size;
        Ok(Some(size))
    }

    /// What was freed unseen is among the blocks with no free: the best fit goes.
    fn set_allocated(&mut self, total: u64, builder: &mut CaptureBuilder) -> Result<()> {
        let level = self.tracked + self.untracked;
        self.unexplained = self.unexplained.max(level.abs_diff(total));
        let missing = level.saturating_sub(total);
        if let Some(&(_, address)) = self.unfreed.range((missing, 0)..=(missing, u64::MAX)).next() {
            self.free(address, builder)?;
        }
        while self.tracked > total {
            let fit = self.unfreed.range((self.tracked - total, 0)..).next();
            let Some(&(_, address)) = fit.or(self.unfreed.last()) else { break };
            self.free(address, builder)?;
        }
        self.set_untracked(total.saturating_sub(self.tracked), builder)
    }

    fn set_untracked(&mut self, bytes: u64, builder: &mut CaptureBuilder) -> Result<()> {
        let change = i128::from(bytes) - i128::from(self.untracked);
        let change = i64::try_from(change).map_err(|_| InvalidRecord::ImpossibleSize)?;
        if change != 0 {
            builder.push(self.time, Record::Untracked { device: self.device, change })?;
        }
        self.untracked = bytes;
        Ok(())
    }

    fn set_reserved(&mut self, total: Option<u64>, builder: &mut CaptureBuilder) -> Result<()> {
        if let Some((before, total)) = self.reserved.zip(total).filter(|(a, b)| a != b) {
            let record = if total > before { Record::Reserve } else { Record::Unreserve };
            builder.push(self.time, record(self.segment(total.abs_diff(before))))?;
            self.reserved = Some(total);
        }
        Ok(())
    }

    fn segment(&self, size: u64) -> Segment {
        Segment { address: 0, size, placement: self.placement, expandable: false }
    }
}
