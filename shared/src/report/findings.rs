//! What a report says is wrong.

use serde::{Deserialize, Serialize};

/// Every kind that is detected, from the most to the least urgent.
pub const FINDING_KINDS: [&str; 7] =
    ["oom", "leak", "release_held", "fragmentation", "churn", "slowdown", "coverage"];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    /// One of [`FINDING_KINDS`].
    pub kind: String,
    pub device: Option<String>,
    pub cause: Option<String>,
    pub bytes: Option<u64>,
    #[serde(rename = "where")]
    pub location: Option<String>,
    /// The evidence, in sentences.
    pub text: String,
    /// What to try.
    pub advice: String,
}
