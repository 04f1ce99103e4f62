//! The sentences on what the whole job needs, and on how much of it the dry run saw.

use super::{Outcome, Verdict};
use crate::analysis::OomCause;
use crate::cards::CARDS;
use crate::model::HolderKind;
use crate::model::{Batches, Coverage};
use crate::units::format_bytes;
use crate::words::{self, Quote};

const CARDS_NAMED: usize = 4;
/// Cards before this compute capability lack bfloat16 and flash attention, and so need more.
const AMPERE: u32 = 80;

impl Verdict {
    pub(crate) const NOT_RUN_PAST_FAILURE: &str =
        "was not run past the failure, so its whole need is not known";

    /// Whether only a run past the failure is lacking, to know what the job needs. Models that
    /// pile up may be an ensemble, and only the rest of the program shows that.
    pub fn needs_rerun(&self) -> bool {
        let piles_up_models = self.oom.as_ref().is_some_and(|oom| {
            let holder = oom.holders.first().map(|holder| holder.kind);
            (oom.cause, holder) == (Some(OomCause::Leak), Some(HolderKind::Model))
        });
        self.unknown_need.as_deref() == Some(Self::NOT_RUN_PAST_FAILURE)
            || (piles_up_models && self.caught != Some(true) && self.rerun.is_none())
    }

    pub(crate) fn no_fixed_need(reason: String) -> String {
        format!("has no fixed need, since {reason}")
    }

    /// `The whole job needs 34.2 GiB, which is 11.2 GiB too much. It has room on a100-40, …`
    pub fn need(&self, prose: Quote) -> Option<String> {
        let mut sentences = Vec::new();
        if let Some((required_bytes, headroom)) = self.required_bytes.zip(self.headroom_bytes) {
            let guess = (self.guessed_bytes > 0)
                .then(|| format!(" (give or take {})", format_bytes(self.guessed_bytes)));
            let gap = format_bytes(headroom.unsigned_abs());
            let remark = if headroom < 0 {
                format!(", which is {gap} too much")
            } else if self.has_much_cache() {
                "; the rest of what was taken is cache, which PyTorch can give back".to_owned()
            } else {
                String::new()
            };
            let (required, guess) = (format_bytes(required_bytes), guess.unwrap_or_default());
            let later = self.rerun.as_ref().map_or(&[][..], |rerun| &rerun.doubts);
            let is_partial = (self.uncertain && self.outcome == Outcome::Fits) || !later.is_empty();
            let subject = match (is_partial, self.probes) {
                (true, _) => "What was seen",
                (false, 0) => "The whole job",
                (false, _) => "The attempt that went through",
            };
            sentences.push(format!("{subject} needs {required}{guess}{remark}."));
            sentences.extend(self.waste(required_bytes));
            // A card that is named here gets rented, so none is while the need may be higher.
            sentences.push(if later.is_empty() {
                self.cards(prose)
            } else {
                format!("The job may need more: {}.", prose(&later.join("; ")))
            });
        }
        sentences
            .extend(self.unknown_need.as_deref().map(|why| format!("The job {}.", prose(why))));
        sentences.into_iter().reduce(|all, next| format!("{all} {next}"))
    }

    /// Says so where much of what a job lacks is no tensor.
    fn waste(&self, required: u64) -> Option<String> {
        let tensors = self.rerun.as_ref()?.allocated_bytes?;
        let waste = required.saturating_sub(tensors).saturating_sub(self.outside_bytes);
        (waste > (required / 20).max(128 << 20)).then(|| {
            let (tensors, waste) = (format_bytes(tensors), format_bytes(waste));
            format!("Tensors take {tensors} of that, and {waste} is lost to fragmentation.")
        })
    }

    pub(super) fn has_much_cache(&self) -> bool {
        let headroom = self.headroom_bytes.map(i64::unsigned_abs);
        let cache = headroom.zip(self.spare_bytes).map(|(room, spare)| room.saturating_sub(spare));
        cache.zip(self.needed_bytes).is_some_and(|(cache, all)| cache > (all / 10).max(128 << 20))
    }

    fn cards(&self, prose: Quote) -> String {
        if self.fits_on.is_empty() {
            return "No known card has room for it.".to_owned();
        }
        if self.fits_on.len() >= CARDS.len() {
            return "Every known card has room for it.".to_owned();
        }
        let is_old = |name: &str| {
            CARDS.iter().any(|card| card.name == Some(name) && card.capability < AMPERE)
        };
        let named = self.fits_on.iter().take(CARDS_NAMED).map(|name| {
            let differs = is_old(name) && !self.card.as_deref().is_some_and(is_old);
            prose(name) + if differs { " (older kernels may need more)" } else { "" }
        });
        let rest = if self.fits_on.len() > CARDS_NAMED { " and larger cards" } else { "" };
        format!("It has room on {}{rest}.", named.collect::<Vec<_>>().join(", "))
    }

    /// `Covers 3 optimizer steps, inputs up to [8, 512], no evaluation and no saving, on one card.`
    pub fn covers(&self, prose: Quote) -> Option<String> {
        let whole = self.rerun.as_ref().and_then(|rerun| rerun.coverage.as_ref());
        let coverage =
            whole.or(self.coverage.as_ref()).filter(|_| self.outcome != Outcome::NoGpu)?;
        let shape = coverage.largest_input.as_ref().map(|shape| format!("inputs up to {shape:?}"));
        let besides = match (coverage.evaluated, coverage.saved) {
            (true, true) => "evaluation and saving",
            (true, false) => "evaluation but no saving",
            (false, true) => "saving but no evaluation",
            (false, false) => "no evaluation and no saving",
        };
        let parts = [Some(self.steps(coverage)), coverage.batches.as_ref().map(batches), shape];
        let parts: Vec<String> = parts.into_iter().flatten().collect();
        let preposition = if coverage.strategy.contains(" card") { "on" } else { "under" };
        let rank = self.world_size.map(|size| format!(", as one rank of {size}"));
        Some(format!(
            "Covers {}, {besides}, {preposition} {}{}.",
            parts.join(", "),
            prose(&coverage.strategy),
            rank.unwrap_or_default()
        ))
    }

    fn steps(&self, coverage: &Coverage) -> String {
        let counted = |count: u64, noun| words::counted(count as usize, noun);
        match (coverage.optimizer_steps, self.stopped_after_steps) {
            (Some(steps), _) => counted(steps, "optimizer step"),
            (None, Some(turns)) => counted(turns, "turn") + " of a loop, no optimizer step",
            (None, None) if coverage.model_calls == 0 => "no optimizer step".to_owned(),
            (None, None) => counted(coverage.model_calls, "model call") + ", no optimizer step",
        }
    }
}

fn batches(batches: &Batches) -> String {
    let seen = words::number(batches.seen);
    let total = batches.total.filter(|total| *total > batches.seen);
    let of_total = total.map(|total| format!(" of {}", words::number(total))).unwrap_or_default();
    let noun = if total.unwrap_or(batches.seen) == 1 { "batch" } else { "batches" };
    match batches.searched {
        0 => format!("{seen}{of_total} {noun}"),
        all if Some(all) >= batches.total => format!("{seen}{of_total} {noun} with the largest"),
        some => format!("{seen}{of_total} {noun} with the largest of {}", words::number(some)),
    }
}
