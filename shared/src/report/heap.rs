//! Where an allocator's reserved memory is at one instant.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// One pool: reserved = unused + slack + padding + pending + requested. A pool that a source
/// only states may lack any of the parts.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Heap {
    /// A graph's or private pool; `None` is the default one.
    pub pool: Option<String>,
    /// Such as `small` or `large`.
    pub kind: Option<String>,
    pub reserved_bytes: u64,
    /// Segments with nothing in them.
    pub unused_bytes: Option<u64>,
    /// Free memory inside partly used segments. Where padding is unknown, it is counted here.
    pub slack_bytes: Option<u64>,
    pub padding_bytes: Option<u64>,
    pub pending_bytes: Option<u64>,
    pub requested_bytes: Option<u64>,
    pub largest_free_bytes: Option<u64>,
    /// Its free memory belongs to a graph or a private pool, and serves no other request.
    pub kept_for_replay: bool,
    /// Further figures in the words of the allocator that stated this pool.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub details: BTreeMap<String, u64>,
}

impl Heap {
    pub fn free_bytes(&self) -> Option<u64> {
        Some(self.unused_bytes? + self.slack_bytes?)
    }

    /// `large`, or `large (1, 0)`.
    pub fn name(&self) -> String {
        let parts: Vec<&str> =
            [&self.kind, &self.pool].into_iter().flatten().map(|s| &**s).collect();
        if parts.is_empty() { "default".to_owned() } else { parts.join(" ") }
    }
}
