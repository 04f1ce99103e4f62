//! A dry run's verdict: its fields in the JSON report, and its phrases in every rendering.

use serde::{Deserialize, Serialize};

use super::words::{self, Quote};
use super::{OomReport, OriginNames};
use crate::units::format_bytes;

/// From the worst to the least telling.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    RunsOut,
    /// The program stopped early for another reason, so what it needs is not known.
    Unfinished,
    Fits,
    /// The program finished without using the GPU.
    NoGpu,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Verdict {
    pub outcome: Outcome,
    pub card: Option<String>,
    pub capacity_bytes: u64,
    pub overhead_bytes: u64,
    /// The GPU that ran out, or else the tightest.
    pub device: Option<String>,
    /// That GPU's peak of reserved bytes, or of requested bytes where only those are known.
    pub needed_bytes: Option<u64>,
    /// Its peak of allocated bytes. Much of the rest is cache, which PyTorch gives back when short.
    pub allocated_bytes: Option<u64>,
    /// The size of the job, if this is one rank of it.
    pub world_size: Option<u32>,
    /// Capacity less overhead less needed. Only if it fits.
    pub spare_bytes: Option<u64>,
    /// What the tracking allocator put outside the card, over the whole run.
    pub spilled_bytes: u64,
    /// The last out-of-memory event of any GPU.
    pub oom: Option<OomReport>,
    pub oom_count: usize,
    /// Whether the program outlived `oom`. Unknown if it then stopped for a reason that may be another.
    pub caught: Option<bool>,
    /// Why the program did not finish, as a clause.
    pub failure: Option<String>,
    pub uncertain: bool,
    pub doubts: Vec<Doubt>,
}

/// A reason why a real run may differ.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Doubt {
    /// What the program did, such as "read back an integer that is not known".
    pub text: String,
    #[serde(flatten)]
    pub origin: OriginNames,
}

/// In these phrases `place` shows a location and its site, and `prose` makes other text safe.
impl Verdict {
    pub fn label(&self) -> &'static str {
        if self.uncertain { "Verdict (uncertain)" } else { "Verdict" }
    }

    /// `fits, with 2.50 GiB to spare`
    pub fn answer(&self, prose: Quote, place: impl Fn(&OriginNames) -> Option<String>) -> String {
        match (self.outcome, &self.oom) {
            (Outcome::Fits, _) if self.spilled_bytes > 0 => {
                format!(
                    "fits only by spilling, {} over the whole run",
                    format_bytes(self.spilled_bytes)
                )
            }
            (Outcome::Fits, _) => format!("fits, with {} to spare", words::size(self.spare_bytes)),
            (Outcome::RunsOut, Some(oom)) => {
                let at = place(&oom.origin).map(|place| format!(" at {place}")).unwrap_or_default();
                let sequel = if self.caught == Some(true) { ", but goes on" } else { "" };
                format!("runs out of memory{at}, with {} alive{sequel}", words::total(&oom.moment))
            }
            (Outcome::RunsOut, None) => "runs out of memory".to_owned(),
            (Outcome::Unfinished, _) => {
                format!("none, since {}", prose(self.failure.as_deref().unwrap_or("it stopped")))
            }
            (Outcome::NoGpu, _) => "none, since the program used no GPU memory".to_owned(),
        }
    }

    /// The card, and the sum behind the answer.
    pub fn basis(&self, quote: Quote) -> String {
        let card = self.card.as_deref().map_or("GPU".to_owned(), quote);
        let overhead = match self.overhead_bytes {
            0 => "no overhead".to_owned(),
            bytes => format!("overhead {}", format_bytes(bytes)),
        };
        let used = self.device.as_deref().zip(self.needed_bytes).map(|(device, bytes)| {
            let until = if self.failure.is_some() { " until then" } else { "" };
            format!(", {} taken on {}{until}", format_bytes(bytes), quote(device))
        });
        let capacity = format_bytes(self.capacity_bytes);
        let used = used.unwrap_or_default();
        let cache = (self.allocated_bytes.zip(self.needed_bytes))
            .filter(|&(tensors, taken)| {
                self.outcome == Outcome::Fits && is_much_cache(tensors, taken)
            })
            .map(|(tensors, _)| {
                let tensors = format_bytes(tensors);
                format!(
                    " Tensors peaked at {tensors}; the rest is cache that PyTorch can give back."
                )
            });
        let rank = (self.world_size)
            .map(|size| format!(" This is one rank of {size}, without NCCL's own buffers."));
        let sentences: String = cache.into_iter().chain(rank).collect();
        format!("Simulated {card}: capacity {capacity}, {overhead}{used}.{sentences}")
    }

    /// The request that failed.
    pub fn request(&self, quote: Quote) -> Option<String> {
        let (oom, device) = self.oom.as_ref().zip(self.device.as_deref())?;
        let names = words::origin_names(&oom.origin, quote).join(" ");
        let by = if names.is_empty() { names } else { format!(" by {names}") };
        let (size, when) = (format_bytes(oom.request_bytes), words::when(&oom.moment, quote));
        Some(format!("A request for {size}{by} failed on {}{when}.", quote(device)))
    }

    /// What became of a program that ran out, unless that simply ended it.
    pub fn aftermath(&self, prose: Quote) -> Option<String> {
        let count = (self.oom_count > 1).then(|| {
            format!("That is the last of {} such errors.", words::number(self.oom_count as u64))
        });
        let sequel = match (self.caught, &self.failure) {
            (Some(true), _) => Some("The program caught the error and went on.".to_owned()),
            (None, Some(failure)) if self.oom.is_some() => {
                Some(format!("After it, {}.", prose(failure)))
            }
            _ => None,
        };
        count.into_iter().chain(sequel).reduce(|first, second| format!("{first} {second}"))
    }
}

fn is_much_cache(tensors: u64, taken: u64) -> bool {
    taken.saturating_sub(tensors) > (taken / 4).max(128 << 20)
}

impl Doubt {
    /// `train.py:7 in main read back an integer that is not known`
    pub fn sentence(&self, prose: Quote, place: impl Fn(&OriginNames) -> Option<String>) -> String {
        let subject = place(&self.origin).unwrap_or_else(|| "the program".to_owned());
        format!("{subject} {}", prose(&self.text))
    }
}
