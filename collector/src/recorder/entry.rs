//! What goes into the recorder, and what it tells a stage in return.

use vramscope_shared::model::{
    Block, DeviceId, LabelKey, Marker, OriginId, PlacementId, Segment, StringId,
};

/// An event as an allocator sees it. One that names an unknown address is ignored.
#[derive(Clone, Debug, PartialEq)]
pub enum Entry {
    /// Replaces whatever was alive at the address.
    Alloc(DeviceId, Block),
    /// Was there already. Ignored if the address is known.
    Held(DeviceId, Block),
    Free(DeviceId, u64),
    /// A `Free` on the first device that has the address.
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

/// What an entry has done to the memory in use, for a [`Stage`](super::Stage) that keeps totals.
#[derive(Clone, Debug, PartialEq)]
pub enum Change {
    Allocated(Share),
    Held(Share),
    Freed(Share),
    /// A reset or an OOM.
    Marker(Box<Marker>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Share {
    pub placement: PlacementId,
    pub origin: Option<OriginId>,
    pub size: u64,
}
