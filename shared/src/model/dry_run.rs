//! What a dry run notes for its verdict.

use serde::{Deserialize, Serialize};

use super::{Advice, OriginId, Outlook};

/// A figure that may be off by `bytes` either way. Of those with one text, the largest counts.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Guess {
    pub device: String,
    /// What the program did, such as "used cuDNN, whose workspace is a guess".
    pub text: String,
    pub bytes: u64,
    /// The bytes were taken from the card, beside what the allocator holds.
    pub outside: bool,
    pub origin: Option<OriginId>,
}

/// What narrows a process's share of its GPU.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Room {
    pub device: String,
    /// The cap on the allocator, from here on.
    pub limit_bytes: Option<u64>,
    /// What the job's other processes held, with their contexts, when the GPU was fullest.
    pub other_process_bytes: u64,
}

/// How much of the job a dry run saw.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Coverage {
    /// `None` if the program made no optimizer.
    pub optimizer_steps: Option<u64>,
    /// Calls of a model from outside any other.
    pub model_calls: u64,
    /// The shape of the largest tensor that such a call was given.
    pub largest_input: Option<Vec<u64>>,
    /// Of the longest `DataLoader`.
    pub batches: Option<Batches>,
    /// The rows of the first batch of each `DataLoader`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub batch_sizes: Vec<u64>,
    pub evaluated: bool,
    pub saved: bool,
    /// Such as `one card`, `DDP` or `FSDP`.
    pub strategy: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Batches {
    pub seen: u64,
    pub total: Option<u64>,
    /// How many were looked through for the largest, which was then run.
    pub searched: u64,
}

/// What a job that ran out was found to need, in a second run on a card without a limit.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Rerun {
    pub required_bytes: Option<u64>,
    /// Its peak of allocated bytes.
    pub allocated_bytes: Option<u64>,
    /// Why there is no such figure, as what follows "The job".
    pub unknown_need: Option<String>,
    pub guessed_bytes: u64,
    /// The reasons why a real run may need more, each as a sentence.
    pub doubts: Vec<String>,
    pub coverage: Option<Coverage>,
    /// Whether the program came to its own end, and was not stopped.
    pub ran_to_end: bool,
    /// A report has this among its own fields.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub advice: Option<Advice>,
    /// For each set of the advice's options. A position's bits say which.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub outlooks: Vec<Outlook>,
}
