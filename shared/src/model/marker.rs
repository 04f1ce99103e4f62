//! The rare events. They are few, so they are stored as self-describing maps and name their device
//! by its id, such as `cuda:0`.

use serde::{Deserialize, Serialize};

use super::{Coverage, Guess, Omission, OriginId, Room, Search, State};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Marker {
    /// The phases that are open from here on, outermost first.
    Phase {
        #[serde(default)]
        names: Vec<String>,
        /// Worked out from what the program runs, not marked by it.
        #[serde(default)]
        derived: bool,
        /// How the model is called, where the phase is a model's.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        call: Option<CallKind>,
        /// Stated where gaps hide the neighbouring phases, from which it is otherwise told.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        purpose: Option<Purpose>,
    },
    /// How models are called from here on.
    Call(Call),
    /// `scaled_dot_product_attention` has taken its math kernel for these inputs.
    MathAttention(AttentionInputs),
    /// The text of the lines of the user's code that allocate most.
    SourceLines {
        lines: Vec<SourceLine>,
    },
    /// The end of a step.
    Step(Step),
    /// Starts a new series of steps.
    NextRun,
    /// Starts a new run, with new peaks and totals.
    Reset,
    OutOfMemory(OutOfMemory),
    Model {
        action: ModelAction,
        name: String,
        device: Option<String>,
        bytes: Option<u64>,
        /// The process's resident memory.
        host_bytes: Option<u64>,
    },
    /// From here on, the model's memory should be gone.
    Release {
        name: String,
        /// Whether the model object outlived a garbage collection.
        alive: Option<bool>,
        /// Its checkpoint files.
        #[serde(default)]
        files: Vec<String>,
        #[serde(default)]
        holders: Vec<Holder>,
        /// The size of its parameters and buffers.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        weight_bytes: Option<u64>,
        /// The addresses of the allocations that are those of another model of the same name.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        namesakes: Vec<u64>,
        host_bytes: Option<u64>,
    },
    Holders(Search),
    /// `load_state_dict` has copied the allocations at these addresses into a model, or an
    /// `AveragedModel` has taken them into its mean.
    Copied {
        device: String,
        addresses: Vec<u64>,
    },
    /// The program has made a stream.
    Stream {
        stream: u64,
        origin: Option<OriginId>,
    },
    /// The module that each allocating line of a file written by `torch.compile` works for.
    CompiledLines {
        file: String,
        lines: Vec<(u32, String)>,
    },
    /// A request was served from outside the allocator's own device memory.
    Spill {
        device: String,
        bytes: u64,
        target: String,
    },
    /// The allocator was short of memory and took some back.
    Recovery {
        device: String,
        action: String,
        bytes: Option<u64>,
    },
    /// An allocator's own account of its pools.
    Heap {
        device: String,
        pools: Vec<PoolState>,
    },
    Reading(Reading),
    Telemetry(Telemetry),
    /// Events were lost just before this one.
    Gap {
        #[serde(default)]
        lost_events: u64,
    },
    /// A gap begins, in which events are left out on purpose.
    Omission(Omission),
    /// The gap ends, and everything that is alive is known again.
    Resumption,
    /// The source has overwritten its earlier events, so the run's peak may be among them.
    Wrapped,
    Note {
        #[serde(default)]
        level: NoteLevel,
        text: String,
        /// The line of the program that the note is about.
        origin: Option<OriginId>,
    },
    State(State),
    /// Something that happened, in the words of the tool that wrote the source.
    Event {
        /// Its kind, such as `load`.
        name: String,
        text: String,
        host_bytes: Option<u64>,
    },
    Guess(Guess),
    Room(Room),
    /// The program made a call that the simulated GPU does not support.
    Unsupported {
        call: String,
    },
    Coverage(Coverage),
    /// The program is being ended because it has made the steps that it was allowed.
    Stop {
        steps: u64,
    },
    /// The program's code has ended.
    Exit(Exit),
    /// The process has learnt its rank, which the header therefore lacks.
    Rank {
        rank: u32,
    },
    /// An imported JSON report, which stands for the whole capture.
    Report {
        json: String,
    },
    /// A kind from a later version.
    #[serde(other)]
    Unknown,
}

impl Marker {
    /// The action of a recovery from the latest OOM that never reached the program.
    pub const OPERATOR_WENT_ON: &str = "operator went on";
    /// The action of a recovery that says that the operator found no other way after all.
    pub const OPERATOR_GAVE_UP: &str = "operator gave up";

    /// The phases that the program itself has marked as open.
    pub fn phases(names: Vec<String>) -> Self {
        Self::Phase { names, derived: false, call: None, purpose: None }
    }

    /// A note that every report repeats among its warnings.
    pub fn warning(text: impl Into<String>) -> Self {
        Self::Note { level: NoteLevel::Warning, text: text.into(), origin: None }
    }

    /// Every reference to the origin table.
    pub fn origins_mut(&mut self) -> Vec<&mut OriginId> {
        match self {
            Self::OutOfMemory(OutOfMemory { origin, .. })
            | Self::Guess(Guess { origin, .. })
            | Self::Stream { origin, .. }
            | Self::Note { origin, .. } => origin.iter_mut().collect(),
            Self::State(state) => state.origins_mut(),
            Self::Omission(omission) => {
                omission.totals.iter_mut().flatten().filter_map(|row| row.origin.as_mut()).collect()
            }
            _ => Vec::new(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CallKind {
    /// In training mode, with gradients.
    Training,
    /// In training mode, without gradients.
    NoGrad,
    EvalMode,
    /// Without gradients, on several tokens, and with a cache to fill.
    Prompt,
    /// Without gradients, on one token, and with a cache.
    CachedToken,
    /// Without gradients, on one token, and with no argument that is known to be a cache.
    SingleToken,
    #[serde(other)]
    Unknown,
}

/// What a model's call is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Purpose {
    Evaluation,
    Prefill,
    Decoding,
    /// Nothing tells it from the model's other calls.
    #[serde(other)]
    Plain,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Call {
    /// The shape of the token ids, or else of the first tensor with several axes. Empty if there is none.
    pub input: Vec<u64>,
    pub with_gradients: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct AttentionInputs {
    pub query: Vec<u64>,
    pub key: Vec<u64>,
    pub dtype: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct SourceLine {
    pub path: String,
    pub line: u32,
    pub text: String,
}

impl SourceLine {
    /// The text at `location`, if `lines` have it.
    pub fn text_at<'a>(lines: &'a [Self], location: &super::Location) -> Option<&'a str> {
        let found =
            lines.iter().find(|line| line.line == location.line && line.path == location.path);
        found.map(|line| line.text.as_str())
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum NoteLevel {
    /// Something that the figures lack.
    Warning,
    /// A reason why a dry run may differ from a real one.
    Uncertain,
    /// A reason why a dry run may have missed a part of the job. It cannot undo running out.
    Unseen,
    /// How the program fits itself to its card, and so has no fixed need.
    Adapts,
    #[default]
    #[serde(other)]
    Info,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ModelAction {
    Load,
    Unload,
    Collect,
    #[serde(other)]
    Other,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct OutOfMemory {
    pub device: String,
    pub request_bytes: u64,
    pub origin: Option<OriginId>,
    pub stream: Option<u64>,
    /// The device's free memory at that instant.
    pub free_bytes: Option<u64>,
    /// The cap on the allocator, if one was set.
    pub limit_bytes: Option<u64>,
    /// The allocator has said that it has no cap.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_uncapped: bool,
    /// It was asked of the driver itself, so no cache of an allocator could have served it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_driver_call: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Exit {
    /// The type of the exception that ended the program.
    pub exception: Option<String>,
    /// Whether that exception is a GPU's out-of-memory error, or was raised in handling one.
    pub out_of_memory: bool,
    /// Of the process, or of the command that started it.
    pub status: Option<i32>,
}

impl Exit {
    pub fn is_failure(&self) -> bool {
        self.exception.is_some() || self.status.is_some_and(|status| status != 0)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Step {
    /// Worked out from the optimizer, not marked by the program.
    pub derived: bool,
    /// Its number in its series, where steps are left out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub index: Option<u32>,
    /// Its number in the whole capture, where a gap leaves steps out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub number: Option<u64>,
    /// Whether the device was waited for before the time was taken.
    pub synchronized: bool,
    /// Where absent, the time since the step before.
    pub duration_us: Option<u64>,
    /// When it began, if that was later than the end of the step before.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub began_us: Option<u64>,
    /// How long its thread was ready to run while the machine ran something else.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpu_wait_us: Option<u64>,
    pub counters: Vec<StepCounters>,
}

/// An allocator's own figures at the end of a step. The counts are running totals.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct StepCounters {
    pub device: String,
    pub allocated_bytes: Option<u64>,
    pub reserved_bytes: Option<u64>,
    pub driver_allocations: Option<u64>,
    pub driver_frees: Option<u64>,
    pub retries: Option<u64>,
}

/// A chain of references that keeps memory of a released model alive.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Holder {
    /// From the root to the tensor.
    pub chain: Vec<String>,
    pub bytes: Option<u64>,
    pub device: Option<String>,
    /// A variable names the tensor itself, as it does a result that the program means to keep.
    pub result: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct PoolState {
    pub name: String,
    /// The id of the graph's or private pool that this is a part of.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub private: Option<String>,
    pub reserved_bytes: Option<u64>,
    pub requested_bytes: Option<u64>,
    pub padding_bytes: Option<u64>,
    pub pending_bytes: Option<u64>,
    /// Free memory inside partly used segments.
    pub slack_bytes: Option<u64>,
    /// Segments with nothing in them.
    pub unused_bytes: Option<u64>,
    pub largest_free_bytes: Option<u64>,
    /// Further figures in the allocator's own words, such as spare chunks.
    pub details: std::collections::BTreeMap<String, u64>,
}

/// The driver's view of a device.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Reading {
    pub device: String,
    pub total_bytes: Option<u64>,
    pub free_bytes: Option<u64>,
    pub other_process_bytes: Option<u64>,
    /// Set where other processes were asked for, and the machine would not tell.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub other_process_unknown: Option<Concealment>,
    /// The process's resident memory.
    pub host_bytes: Option<u64>,
    /// The device shares the system's memory, so what else uses it is unknown.
    pub shared_memory: bool,
}

/// Why it is unknown what other processes hold of a device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Concealment {
    Container,
    Mig,
    SharedMemory,
    NoSizes,
    /// The source is a message that does not name them.
    Unstated,
    #[serde(other)]
    Unreadable,
}

impl Concealment {
    /// The reason, as a clause.
    pub fn reason(self) -> &'static str {
        match self {
            Self::Container => "the driver's list of processes is incomplete, as in a container",
            Self::Mig => "the driver does not list the processes of this MIG slice",
            Self::SharedMemory => "this GPU shares the system's memory",
            Self::NoSizes => "the driver gives no sizes of processes, as on Windows and WSL",
            Self::Unstated => "the message does not say",
            Self::Unreadable => "the driver's list of processes cannot be read",
        }
    }
}

impl Reading {
    /// The `device` of a reading that tells only of the process's RAM.
    pub const HOST: &str = "host";
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Telemetry {
    pub device: String,
    pub clock_mhz: Option<f64>,
    pub power_w: Option<f64>,
    pub temperature_c: Option<f64>,
    pub utilization_percent: Option<f64>,
    pub throttle_reasons: Option<Vec<String>>,
}

impl Telemetry {
    /// Names the bits of NVML's mask that hold the clock down under load. The others stand for idleness
    /// and the user's settings.
    pub fn nvidia_throttle_reasons(mask: u64) -> Vec<String> {
        const REASONS: [(u64, &str); 5] = [
            (0x04, "power_cap"),
            (0x20 | 0x40, "thermal"),
            (0x08, "hardware_slowdown"),
            (0x80, "power_brake"),
            (0x10, "sync_boost"),
        ];
        let found = REASONS.iter().filter(|(bits, _)| mask & bits != 0);
        found.map(|&(_, name)| name.to_owned()).collect()
    }
}
