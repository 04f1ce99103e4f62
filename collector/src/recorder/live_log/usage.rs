//! What one device holds, as far as the live log has followed it.

use rustc_hash::FxHashMap;
use vramscope_shared::model::{Block, PlacementId, SegmentMap};

#[derive(Default)]
pub struct Usage {
    pub live: FxHashMap<u64, Block>,
    pub segments: SegmentMap,
    pub by_placement: FxHashMap<PlacementId, u64>,
    pub bytes: u64,
    pub peak: u64,
    /// The peak that the log has last told of.
    pub told_peak: u64,
}

impl Usage {
    /// The address must be free.
    pub fn add(&mut self, block: Block) {
        self.live.insert(block.address, block);
        *self.by_placement.entry(block.placement).or_default() += block.size;
        self.bytes += block.size;
        self.peak = self.peak.max(self.bytes);
    }

    pub fn remove(&mut self, address: u64) -> Option<Block> {
        let block = self.live.remove(&address)?;
        *self.by_placement.entry(block.placement).or_default() -= block.size;
        self.bytes -= block.size;
        Some(block)
    }

    pub fn reserved(&self) -> u64 {
        self.segments.iter().map(|segment| segment.size).sum()
    }
}
