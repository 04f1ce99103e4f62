//! Lines whose live bytes grow from step to step.

use indexmap::IndexMap;
use rustc_hash::FxHashMap;

use super::{Namer, Subject, loops};
use crate::analysis::names::FoldedOrigin;
use crate::model::{self, Category, Instant};
use crate::order::{Order, largest_first};
use crate::report::{Finding, digest, short_frame};
use crate::units::format_bytes;

/// Steps after the first, which makes the optimizer's state and warms up the libraries.
const LEAST_STEPS: usize = 2;
/// Of growth that sets in later. It must also last for half of the steps, and until the last.
const LEAST_LATE_STEPS: usize = 4;
/// A list of scalar losses grows too, and fills no card.
const LEAST_BYTES: u64 = 4 << 10;
/// Growth that skips steps, as at a logging interval, must show in each of so many parts of the
/// run, which have at least so many steps, and make up one part in so many of the peak.
const PARTS: usize = 4;
const LEAST_PART_STEPS: usize = 3;
const LEAST_FITFUL_SHARE: u64 = 20;
/// In all, since a rare leak may be little for each step.
const LEAST_FITFUL_BYTES: u64 = 64 << 20;
const MOST_FINDINGS: usize = 3;

const ADVICE: &str = "Find the list, cache or running total that keeps these tensors; store \
     .item() or .detach().cpu() instead.";

#[derive(Clone, Copy, Default)]
struct Change {
    bytes: i64,
    count: i64,
}

/// What the allocations of one origin do from one step's end to the next.
#[derive(Default)]
struct History {
    by_step: FxHashMap<usize, Change>,
    /// The first and the last free of those that were alive through all of the last step.
    drained: Option<(Instant, Instant)>,
    last_free: Option<Instant>,
    /// How often all were freed before the next was made, as a longer input is for each call.
    fresh_starts: usize,
    /// Such memory may be made bit by bit, as each expert of a mixture is first used.
    is_of_weights: bool,
}

#[derive(Clone, Copy, Default)]
struct Growth {
    /// The median of a step, or the mean if it skips some.
    bytes: u64,
    steps: usize,
    skips_steps: bool,
    /// As opposed to one tensor that is replaced by a longer one.
    piles_up: bool,
}

pub fn find(subject: &Subject, namer: &mut Namer) -> Vec<Finding> {
    let analysis = subject.analysis;
    let ends: Vec<Instant> = analysis.step_spans().iter().map(|step| step.span.last).collect();
    let findings = describe(subject, namer, marked(subject, &ends), "step", "");
    if !findings.is_empty() {
        return findings;
    }
    let start = ends.last().copied().unwrap_or(analysis.run.span.first);
    (loops::guesses(subject, start).iter())
        .map(|ends| describe(subject, namer, unmarked(subject, ends), "turn", " of a loop"))
        .find(|findings| !findings.is_empty())
        .unwrap_or_default()
}

fn marked(subject: &Subject, ends: &[Instant]) -> Vec<(FoldedOrigin, Growth)> {
    let growth = |it: History| it.growth(ends.len()).or_else(|| it.fitful_growth(ends.len()));
    let mut leaks: Vec<_> = (histories(subject, ends).into_iter())
        .filter_map(|(origin, history)| Some((origin, growth(history)?)))
        .collect();
    let piled: u64 = leaks.iter().map(|(_, it)| it.bytes.saturating_mul(it.steps as u64)).sum();
    let fills_much = piled >= subject.device.peak.bytes() / LEAST_FITFUL_SHARE;
    leaks.retain(|(_, growth)| fills_much || !growth.skips_steps);
    leaks
}

/// A guessed loop needs more proof. One that decodes tokens lengthens its cache, one that is
/// unrolled for a backward pass is drained by it, and one that replaces weights frees the old ones.
fn unmarked(subject: &Subject, ends: &[Instant]) -> Vec<(FoldedOrigin, Growth)> {
    let (analysis, capture) = (subject.analysis, &subject.analysis.capture);
    let [first, last] =
        [1, ends.len() - 1].map(|end| analysis.levels.at(capture, subject.id, ends[end]).bytes);
    if last <= first {
        return Vec::new();
    }
    let is_dropped_at_once = |(first, last): (Instant, Instant)| {
        let between = capture.events.get(first.index()..last.index()).unwrap_or_default();
        !between.iter().any(|event| matches!(event.change, model::Change::Alloc(_)))
    };
    let leaks: Vec<_> = (histories(subject, ends).into_iter())
        .filter(|(_, history)| history.drained.is_none_or(is_dropped_at_once))
        .filter_map(|(origin, history)| Some((origin, history.growth(ends.len())?)))
        .filter(|(_, growth)| growth.piles_up)
        .collect();
    let piled: u64 = leaks.iter().map(|(_, it)| it.bytes.saturating_mul(it.steps as u64 - 1)).sum();
    if last - first >= piled / 2 { leaks } else { Vec::new() }
}

fn histories(subject: &Subject, ends: &[Instant]) -> IndexMap<FoldedOrigin, History> {
    let analysis = subject.analysis;
    let mut histories: IndexMap<_, History> = IndexMap::new();
    if ends.len() <= LEAST_STEPS {
        return histories;
    }
    for allocation in analysis.capture.allocations.iter().filter(|it| it.device == subject.id) {
        let step_of = |instant| ends.partition_point(|&end| end < instant);
        let (born, freed) = (step_of(allocation.born), step_of(allocation.freed));
        let Some(origin) = (born != freed).then(|| analysis.folded_origin(allocation)).flatten()
        else {
            continue;
        };
        let history = histories.entry(origin).or_default();
        history.fresh_starts +=
            usize::from(history.last_free.is_some_and(|it| it < allocation.born));
        history.is_of_weights |= analysis.category_of(allocation).is_some_and(|name| {
            [Category::Parameter, Category::Gradient, Category::OptimizerState]
                .iter()
                .any(|it| it.name() == name)
        });
        history.last_free = history.last_free.max(Some(allocation.freed));
        for (step, sign) in [(born, 1), (freed, -1)] {
            let change = history.by_step.entry(step).or_default();
            change.bytes += sign * allocation.block.size as i64;
            change.count += sign;
        }
        if freed == ends.len() && born + 1 < freed && allocation.freed != Instant::NEVER {
            let (first, last) = history.drained.unwrap_or((allocation.freed, allocation.freed));
            history.drained = Some((first.min(allocation.freed), last.max(allocation.freed)));
        }
    }
    histories
}

impl History {
    /// If tensors pile up, or one is replaced by a longer one at an even rate, as with `torch.cat`.
    /// The last output of a batch that doubles is neither.
    fn growth(&self, all_steps: usize) -> Option<Growth> {
        let rise = |step| self.by_step.get(&step).copied().filter(|change| change.bytes > 0);
        let mut rises: Vec<Change> = (1..all_steps).rev().map_while(rise).collect();
        let steps = rises.len();
        let lasts = steps + 1 == all_steps || (steps >= LEAST_LATE_STEPS && steps * 2 >= all_steps);
        rises.order_by_key(|change| change.bytes);
        let is_even = rises.last()?.bytes / 2 < rises.first()?.bytes;
        let piles_up = rises.iter().all(|change| change.count > 0);
        let bytes = rises[steps / 2].bytes.unsigned_abs();
        let is_extended = is_even && self.fresh_starts * 2 < steps;
        (lasts && (piles_up || is_extended)).then_some(Growth {
            bytes,
            steps,
            skips_steps: false,
            piles_up,
        })
    }

    /// If tensors pile up in some steps, never get fewer, and do not level off as a cache does.
    fn fitful_growth(&self, all_steps: usize) -> Option<Growth> {
        let (steps, mut parts) = (all_steps - 1, [0; PARTS]);
        (steps >= PARTS * LEAST_PART_STEPS && !self.is_of_weights).then_some(())?;
        for (step, change) in self.by_step.iter().filter(|it| (1..all_steps).contains(it.0)) {
            (change.count >= 0).then_some(())?;
            parts[(step - 1) * PARTS / steps] += if change.count > 0 { change.bytes } else { 0 };
        }
        let (least, most) = (*parts.iter().min()?, *parts.iter().max()?);
        let bytes = parts.iter().sum::<i64>().unsigned_abs() / steps as u64;
        (least > 0 && least >= most / 3).then_some(Growth {
            bytes,
            steps,
            skips_steps: true,
            piles_up: true,
        })
    }
}

/// A kept graph holds a tensor from every layer, so the origins of one line make one finding.
fn describe(
    subject: &Subject,
    namer: &mut Namer,
    leaks: impl IntoIterator<Item = (FoldedOrigin, Growth)>,
    unit: &str,
    of_what: &str,
) -> Vec<Finding> {
    let mut lines: IndexMap<_, Growth> = IndexMap::new();
    for (origin, growth) in leaks {
        let names = namer.folded(origin);
        let site = digest::distinct_site(&names).map(str::to_owned);
        let line = lines.entry((names.location, site)).or_insert(Growth { bytes: 0, ..growth });
        (line.bytes, line.steps) = (line.bytes + growth.bytes, line.steps.min(growth.steps));
        line.skips_steps |= growth.skips_steps;
    }
    lines.retain(|_, growth| {
        growth.bytes >= LEAST_BYTES
            || (growth.skips_steps && growth.bytes * growth.steps as u64 >= LEAST_FITFUL_BYTES)
    });
    largest_first(&mut lines, |growth| growth.bytes);
    let (count, total) = (lines.len(), lines.values().map(|growth| growth.bytes).sum());
    (lines.into_iter().take(MOST_FINDINGS).enumerate())
        .map(|(rank, ((location, site), Growth { bytes, steps, skips_steps, .. }))| {
            let place = location.as_deref().map_or("code with no stack".to_owned(), short_frame);
            let site = site.map(|site| format!(" ({})", short_frame(&site))).unwrap_or_default();
            let size = format_bytes(bytes);
            let how = if skips_steps { " on average, over" } else { ", in each of" };
            let mut text = format!(
                "Memory from {place}{site} grows by {size} a {unit}{how} {steps} {unit}s{of_what}."
            );
            if rank == 0 && count > MOST_FINDINGS {
                let total = format_bytes(total);
                text += &format!(" In all, {count} lines grow by {total} a {unit}.");
            }
            Finding { location, ..subject.finding("leak", bytes, text, ADVICE) }
        })
        .collect()
}
