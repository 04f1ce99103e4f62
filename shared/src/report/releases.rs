//! What released models still hold, and the timeline of events.

use serde::{Deserialize, Serialize};

use super::Group;
use crate::model::Holder;
use crate::units::format_bytes;

/// A model at the point from which its memory should be gone.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Release {
    pub name: String,
    pub time_s: Option<f64>,
    /// Whether the model object outlived a garbage collection.
    pub alive: Option<bool>,
    /// Its checkpoint files.
    pub files: Vec<String>,
    /// The size of its parameters and buffers.
    pub weight_bytes: Option<u64>,
    /// On the GPUs, or on the CPU where no GPU is used.
    pub held_bytes: u64,
    /// The devices that make up `held_bytes`, with most first.
    pub devices: Vec<HeldOnDevice>,
    /// Largest first. With `unlisted_bytes` they add up to `held_bytes`.
    pub groups: Vec<Group>,
    pub unlisted_bytes: u64,
    /// Largest first.
    pub holders: Vec<Holder>,
    /// What it holds in RAM beside a GPU, as after a move to the CPU. Not in `held_bytes`.
    pub host_held_bytes: u64,
    /// What cuBLAS allocated while the model ran, and keeps for all models. Not in `held_bytes`.
    pub workspace_bytes: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HeldOnDevice {
    pub id: String,
    pub held_bytes: u64,
    /// The line of the largest group.
    #[serde(rename = "where")]
    pub location: Option<String>,
}

impl Release {
    /// `collected, 8.00 MiB still held`
    pub fn outcome(&self) -> String {
        let model = match self.alive {
            Some(true) => "alive, ",
            Some(false) => "collected, ",
            None => "",
        };
        let held = match (self.held_bytes, self.host_held_bytes) {
            (0, 0) => "nothing held".to_owned(),
            (0, host) => format!("{} held in RAM only", format_bytes(host)),
            (held, _) => format!("{} still held", format_bytes(held)),
        };
        format!("{model}{held}")
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct EventReport {
    pub time_s: Option<f64>,
    /// `load`, `unload`, `collect`, `release`, `oom`, `spill`, `recovery`, `reset` or `note`.
    pub kind: String,
    /// The model that it is about.
    pub name: Option<String>,
    pub device: Option<String>,
    /// What was moved, held or asked for.
    pub bytes: Option<u64>,
    pub text: String,
    /// The process's resident memory.
    pub host_bytes: Option<u64>,
    /// The levels are those of its GPU, or else of the report's main device.
    pub requested_bytes: Option<u64>,
    pub allocated_bytes: Option<u64>,
    pub reserved_bytes: Option<u64>,
}
