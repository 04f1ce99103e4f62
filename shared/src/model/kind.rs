//! Where the tracking allocator has put an allocation.

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    /// Whole chunks of its own.
    ChunkRange,
    SmallPool,
    MidPool,
    GraphPool,
    /// In pinned host memory.
    Spilled,
    /// Wherever the driver's own allocation has put it.
    DriverSpill,
}

impl Kind {
    pub const ALL: [Self; 6] = [
        Self::ChunkRange,
        Self::SmallPool,
        Self::MidPool,
        Self::GraphPool,
        Self::Spilled,
        Self::DriverSpill,
    ];

    /// The usual size of a chunk.
    pub const CHUNK_BYTES: u64 = 2 << 20;

    /// The kind of the segment that stands for chunks which are mapped nowhere.
    pub const SPARE_CHUNKS: &str = "spare chunks";

    /// As it stands in a placement.
    pub fn name(self) -> &'static str {
        match self {
            Self::ChunkRange => "chunk range",
            Self::SmallPool => "small pool",
            Self::MidPool => "mid-size pool",
            Self::GraphPool => "graph pool",
            Self::Spilled => "spilled",
            Self::DriverSpill => "driver spill",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| kind.name() == name)
    }

    /// Such memory is no part of what is reserved.
    pub fn is_spill(self) -> bool {
        matches!(self, Self::Spilled | Self::DriverSpill)
    }
}
