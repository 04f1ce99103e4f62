//! The reasons why a real run could end otherwise. What cannot change the outcome is no reason.

use indexmap::IndexMap;

use super::need::Use;
use crate::analysis::names::Namer;
use crate::analysis::{Analysis, Doubt, Finding, FindingKind, OriginNames, Outcome, Verdict};
use crate::model::{Coverage, Marker, NoteLevel, OriginId};
use crate::units::format_bytes;

/// A leak matters if it would in a job of so many steps.
const LONG_JOB_STEPS: u64 = 100_000;
/// A need is fixed if such a job would leak less than one part in so many of it.
const TRIFLING_SHARE: u64 = 10;

/// The bytes that the GPU's leaks add in each step.
pub fn leak_rate(findings: &[Finding], used: &Use, verdict: &Verdict) -> u64 {
    // A loop that ended by itself, and ran neither a model nor an optimizer, has built something.
    let has_ended = verdict.outcome == Outcome::Fits && verdict.stopped_after_steps.is_none();
    let only_built = |seen: &Coverage| seen.model_calls == 0 && seen.optimizer_steps.is_none();
    if has_ended && verdict.coverage.as_ref().is_some_and(only_built) {
        return 0;
    }
    leaks_on(findings, used)
        .flat_map(|leak| [leak.bytes, leak.other_lines_bytes])
        .flatten()
        .fold(0, u64::saturating_add)
}

/// The largest comes first.
fn leaks_on<'a>(findings: &'a [Finding], used: &Use) -> impl Iterator<Item = &'a Finding> {
    let leaks = findings.iter().filter(|found| found.kind == FindingKind::Leak);
    leaks.filter(|leak| leak.device.as_deref() == Some(used.id))
}

impl Analysis {
    /// Why the job has no fixed need, as a clause.
    pub(super) fn why_need_varies(
        &self,
        used: &Use,
        leak_rate: u64,
        findings: &[Finding],
    ) -> Option<String> {
        if leak_rate.saturating_mul(LONG_JOB_STEPS) > used.required_bytes() / TRIFLING_SHARE {
            let largest = leaks_on(findings, used).next().and_then(|leak| leak.location.as_ref());
            let place = largest.map(|place| format!(", led by {}", place.short()));
            let (rate, place) = (format_bytes(leak_rate), place.unwrap_or_default());
            let is_per_turn = leaks_on(findings, used).all(|leak| leak.per_turn);
            let unit = if is_per_turn { "turn of a loop" } else { "step" };
            return Some(format!("it leaks {rate} in each {unit}{place}"));
        }
        self.capture.markers.iter().find_map(|(_, marker)| match marker {
            Marker::Note { level: NoteLevel::Adapts, text, .. } => Some(text.clone()),
            _ => None,
        })
    }

    /// One for each reason and line. `margin` is how far the job is from the other outcome.
    pub(super) fn doubts(
        &self,
        verdict: &Verdict,
        used: Option<&Use>,
        margin: Option<u64>,
        leak_rate: u64,
        namer: &mut Namer,
    ) -> Vec<Doubt> {
        let mut doubts = IndexMap::new();
        let mut add = |text: &str, origin: Option<OriginId>, unseen: bool| {
            let origin: OriginNames = origin.map(|id| namer.exact(id)).unwrap_or_default();
            let key = (text.to_owned(), origin.location.clone(), origin.site.clone());
            doubts.entry(key).or_insert_with(|| Doubt { text: text.to_owned(), unseen, origin });
        };
        let could_need_more = verdict.oom_count == 0 && verdict.failure.is_none();
        if could_need_more && !self.capture.ending.other_files.is_empty() {
            add(Doubt::OTHER_PROCESSES, None, false);
        }
        if could_need_more && self.capture.ending.was_interrupted {
            add("was interrupted, so the rest of the job did not run", None, true);
        }
        for (_, marker) in &self.capture.markers {
            match marker {
                Marker::Note { level: NoteLevel::Uncertain, text, origin } => {
                    add(text, *origin, false)
                }
                Marker::Note { level: NoteLevel::Unseen, text, origin } if could_need_more => {
                    add(text, *origin, true);
                }
                Marker::Gap { .. } => add("made events that were lost", None, false),
                _ => {}
            }
        }
        if used.is_some_and(|used| !used.is_reserved) {
            add("used an allocator whose reserved memory is not known", None, false);
        }
        if let Some((used, margin)) = used.zip(margin) {
            for guess in used.guesses.iter().filter(|_| verdict.guessed_bytes > margin) {
                let text = format!("{}, by up to {}", guess.text, format_bytes(guess.bytes));
                add(&text, guess.origin, false);
            }
            let was_cut_short = could_need_more && verdict.stopped_after_steps.is_some();
            if was_cut_short && leak_rate.saturating_mul(LONG_JOB_STEPS) > margin {
                let (rate, steps) = (format_bytes(leak_rate), margin / leak_rate + 1);
                add(
                    &format!("leaks {rate} a step, which fills the card in {steps} more"),
                    None,
                    false,
                );
            }
        }
        doubts.into_values().collect()
    }
}
