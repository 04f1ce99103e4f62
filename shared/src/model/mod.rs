//! The [`Capture`]: what happened to memory, in order.
//!
//! Every source speaks in [`Record`]s. The recorder hands them to the `.vram` writer; the `.vram`
//! reader and the importers hand them to a [`CaptureBuilder`], which checks them.

mod builder;
mod capture;
mod category;
mod dtype;
mod header;
mod ids;
mod kind;
mod marker;
mod ownership;
mod record;
mod segments;
mod state;
mod tables;

pub use builder::{CaptureBuilder, InvalidRecord};
pub use capture::{Allocation, Capture, Change, Event, Instant, StartState};
pub use category::Category;
pub use dtype::TORCH_DTYPES;
pub use header::{Clock, Header, Settings, Simulation};
pub use ids::{
    AllocationId, DeviceId, FrameId, LabelsId, MarkerId, OriginId, PlacementId, SegmentId, StackId,
    StringId,
};
pub use kind::Kind;
pub use marker::{
    Exit, Holder, Marker, ModelAction, NoteLevel, OutOfMemory, PoolState, Reading, Step,
    StepCounters, Telemetry,
};
pub use ownership::is_within;
pub use record::{Block, LabelKey, Labels, Record, Segment};
pub use segments::SegmentMap;
pub use state::{State, StateGroup, StateKind, StateOrigin, StateRole};
pub use tables::{Device, Frame, Measure, Origin, Placement, StackNode, Table, Tables};
