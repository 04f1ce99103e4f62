//! Lines whose live bytes grow from step to step, or from turn to turn of the last loop.
//!
//! [`super::growth`] finds what grows. This rules out what grows for a reason, and words the rest.

use std::cell::LazyCell;
use std::cmp::Reverse;

use indexmap::IndexMap;
use rustc_hash::FxHashSet;

use super::growth::{Growth, Rate, Turns};
use super::kept_models::KeptModels;
use super::{Namer, Subject, loops, place, total_size};
use crate::analysis::holders::{self, holdings_of};
use crate::analysis::names::FoldedOrigin;
use crate::analysis::passes::{Pass, Work};
use crate::analysis::{Finding, FindingKind, HeldBy, Span, digest};
use crate::model::{
    Allocation, Category, Change, HolderKind, Holding, Instant, Marker, Purpose, gpu_beside,
};
use crate::units::format_bytes;
use crate::words;

/// A list of scalar losses grows too, and fills no card.
pub const LEAST_BYTES: u64 = 4 << 10;
/// Growth that skips steps must make up one part in so many of the peak.
const LEAST_INTERMITTENT_SHARE: u64 = 20;
/// In all, since a rare leak may be little for each step.
const LEAST_INTERMITTENT_BYTES: u64 = 64 << 20;
const MOST_FINDINGS: usize = 3;
/// Where transformers' Trainer gathers the predictions of an evaluation.
const TRAINER_FILE: &str = "trainer_pt_utils.py";
const TRAINER_ADVICE: &str = "Trainer gathers every batch's logits for compute_metrics. Reduce them with \
     preprocess_logits_for_metrics, or set eval_accumulation_steps to move them to the CPU.";

const DRIVER_ADVICE: &str = "Free what that call allocates, or make it once and use it again: a \
     handle, a plan, a communicator or a buffer.";

#[derive(Clone, Copy, PartialEq)]
enum Unit {
    Step,
    /// Of a loop that is guessed, and so needs more proof.
    Turn,
}

struct Clock<'a> {
    subject: &'a Subject<'a>,
    turns: Turns<'a>,
    unit: Unit,
    /// How many steps a turn stands for.
    stride: u64,
    /// The number of the step or turn that the first end closes. A gap hides that of a loop.
    first: Option<u64>,
}

/// Passes over the origins in `explained`, and adds those that leak.
pub fn find(
    subject: &Subject,
    explained: &mut FxHashSet<FoldedOrigin>,
    namer: &mut Namer,
) -> Vec<Finding> {
    let analysis = subject.analysis;
    let mut by_clock = |ends: &[Instant], unit, stride, first| {
        let clock = Clock { subject, turns: Turns::new(subject, ends), unit, stride, first };
        let mut leaks = clock.leaks();
        leaks.retain(|leak| !explained.contains(&leak.origin));
        let findings = clock.describe(&leaks, namer);
        if !findings.is_empty() {
            explained.extend(leaks.iter().map(|leak| leak.origin));
        }
        findings
    };
    let (run, steps, stride) = (analysis.run, analysis.step_spans(), analysis.step_stride());
    let even = || steps.iter().filter(|step| step.place.number.is_multiple_of(stride));
    let before_run = steps.first().filter(|_| !run.is_window).map_or(0, |step| step.place.number);
    let first = even().next().map(|step| step.place.number.saturating_sub(before_run));
    let ends: Vec<Instant> = even().map(|step| step.span.last).collect();
    let mut findings = by_clock(&ends, Unit::Step, stride, first);
    let last_step = steps.last().map_or(run.span.first, |step| step.span.last);
    let last_gap = analysis.gaps.last_end(Span { first: last_step, ..run.span });
    let first = (last_gap.is_none() && !run.is_window).then_some(0);
    let guesses = loops::guesses(subject, last_gap.unwrap_or(last_step));
    let mut of_loops = guesses.into_iter().map(|ends| by_clock(&ends, Unit::Turn, 1, first));
    findings.extend(of_loops.find(|findings| !findings.is_empty()).unwrap_or_default());
    findings
}

impl<'a> Clock<'a> {
    fn leaks(&self) -> Vec<Growth<'a>> {
        let mut growths = self.turns.growths();
        for Growth { rate, .. } in &mut growths {
            (rate.bytes, rate.turns) =
                (rate.bytes / self.stride, rate.turns.saturating_mul(self.stride as usize));
        }
        let has_a_reason =
            || self.is_one_generation(&growths) || self.captures_graphs() || self.awaits_backward();
        if growths.is_empty() || has_a_reason() {
            return Vec::new();
        }
        let models = KeptModels::new(self.subject);
        let is_leak: Vec<bool> =
            growths.iter().map(|one| self.is_leak(one, &growths, &models)).collect();
        let mut leaks: Vec<_> = growths
            .into_iter()
            .zip(is_leak)
            .filter_map(|(one, is_leak)| is_leak.then_some(one))
            .collect();
        let piled: u64 = leaks.iter().map(|leak| total_size(&leak.kept)).sum();
        let fills_much = piled >= self.subject.device.peak.bytes() / LEAST_INTERMITTENT_SHARE;
        // A guess that splits each turn would see anything that is kept as growth that skips turns.
        leaks.retain(|leak| !leak.rate.skips_turns || (fills_much && self.unit == Unit::Step));
        // Beside a model, a loop that runs none prepares something, unless it ends up filling much.
        let passes = &self.subject.analysis.passes;
        if self.unit == Unit::Turn && !self.passes().iter().any(Pass::is_model) {
            let (before, after) = (passes.before(self.span().first), passes.from(self.span().last));
            if after.iter().any(Pass::is_model) || !(before.is_empty() || fills_much) {
                leaks.clear();
            }
        }
        // A loop that replaces weights frees the old ones.
        let risen = |leak: &Growth| leak.rate.bytes.saturating_mul(leak.rate.turns as u64 - 1);
        let rise = self.level(self.span().last).saturating_sub(self.level(self.turns.ends[1]));
        if self.unit == Unit::Turn && rise < leaks.iter().map(risen).sum::<u64>() / 2 {
            leaks.clear();
        }
        leaks
    }

    fn is_driver_level(&self) -> bool {
        self.subject.analysis.capture.tables.devices[self.subject.id].is_driver_level
    }

    /// How many steps or turns have ended.
    fn done(&self) -> u64 {
        let later = (self.turns.ends.len() as u64 - 1).saturating_mul(self.stride);
        self.first.unwrap_or(0).saturating_add(later).saturating_add(1)
    }

    /// From the second turn's start to the last one's end.
    fn span(&self) -> Span {
        Span { first: self.turns.ends[0], last: self.turns.ends[self.turns.ends.len() - 1] }
    }

    fn level(&self, instant: Instant) -> u64 {
        let analysis = self.subject.analysis;
        analysis.levels.at(&analysis.capture, self.subject.id, instant).bytes
    }

    fn passes(&self) -> &'a [Pass] {
        self.subject.analysis.passes.between(self.span().first, self.span().last)
    }

    fn runs_backward(&self) -> bool {
        self.passes().iter().any(|pass| pass.work == Work::Backward)
    }

    /// Whether the turns are calls that share one backward pass, which an OOM has kept from running.
    /// That is so if an earlier step made as many, or if this is the first step of a program that trains.
    fn awaits_backward(&self) -> bool {
        let is_cut_loop = self.unit == Unit::Turn && self.subject.oom.is_some();
        if !is_cut_loop || self.runs_backward() || !self.passes().iter().any(Pass::is_training) {
            return false;
        }
        let analysis = self.subject.analysis;
        let stretches =
            analysis.passes.before(self.span().last).split(|pass| pass.work == Work::Backward);
        let mut calls =
            stretches.map(|passes| passes.iter().filter(|pass| pass.is_training()).count());
        let waiting = calls.next_back().unwrap_or(0);
        let has_no_optimizer = analysis.capture.markers.iter().any(|(_, marker)| {
            matches!(marker, Marker::Coverage(seen) if seen.optimizer_steps.is_none())
        });
        calls.max().map_or(!has_no_optimizer, |most| most >= waiting)
    }

    /// Such a loop is a set-up, and keeps each graph's inputs and outputs for its replays.
    fn captures_graphs(&self) -> bool {
        let placements = &self.subject.analysis.capture.tables.placements;
        let is_pooled = |one: &Allocation| placements[one.block.placement].pool.is_some();
        let mut made = (1..self.turns.ends.len()).flat_map(|turn| self.turns.made_in(turn));
        self.unit == Unit::Turn && made.any(is_pooled)
    }

    /// What grows from token to token ends with the text. Where the calls do not say that they
    /// decode, a model that lengthens several of its tensors has a cache of keys and values.
    fn is_one_generation(&self, growths: &[Growth]) -> bool {
        let tables = &self.subject.analysis.capture.tables;
        let decodes = |pass: &Pass| pass.purpose == Purpose::Decoding;
        let extended = growths.iter().filter(|one| one.is_extended).flat_map(|one| &one.kept);
        let in_model =
            |one: &&&Allocation| one.block.origin.is_some_and(|id| loops::is_in_model(tables, id));
        let only_decodes = self
            .passes()
            .get(1..)
            .is_some_and(|later| !later.is_empty() && later.iter().all(decodes));
        only_decodes || (!self.runs_backward() && extended.filter(in_model).count() >= 2)
    }

    fn is_leak(&self, growth: &Growth, all: &[Growth], models: &KeptModels) -> bool {
        let analysis = self.subject.analysis;
        let holdings = self.holdings(&[growth]);
        let holding = holdings.first().map(|&(holding, _)| holding);
        if holding.is_some_and(|holding| self.is_bounded(holding, all)) {
            return false;
        }
        let in_models = holding.is_some_and(|holding| holding.kind == HolderKind::Model);
        if models.are_used_later(&growth.kept, in_models) {
            return false;
        }
        let category = growth.kept.last().and_then(|one| analysis.known_category(one));
        let is_weight = category.is_some_and(Category::is_parameter);
        let is_state = matches!(category, Some(Category::Gradient | Category::OptimizerState));
        // These may be made bit by bit, as each expert of a mixture is first used.
        if (is_weight || is_state) && growth.rate.skips_turns && holding.is_none() {
            return false;
        }
        if growth.is_extended {
            let (is_level, has_pieces) =
                (self.turns.rest_is_level(growth, all), self.turns.appends_pieces(growth));
            let is_one_of_few = all.iter().filter(|one| one.is_extended).count() <= 2;
            let appends = match self.unit {
                Unit::Step => has_pieces || (is_level && is_one_of_few),
                Unit::Turn => is_level && (has_pieces || is_one_of_few),
            };
            if !appends {
                return false;
            }
        }
        // A loop that makes weights and runs no model is building one.
        let builds = is_weight && !self.passes().iter().any(Pass::is_model);
        let gathers_votes = !is_weight && !in_models && self.runs_each_model_once();
        self.unit == Unit::Step || !(builds || gathers_votes || self.is_drained(growth))
    }

    /// A loop over the members of an ensemble ends with the last of them.
    fn runs_each_model_once(&self) -> bool {
        let mut met = FxHashSet::default();
        self.passes().iter().all(|pass| pass.is_model() && met.insert(pass.work)) && met.len() > 1
    }

    /// What is made after the last turn has ended counts for no rate, and its holder has it all the same.
    fn piled_up(&self, growths: &[&Growth<'a>]) -> Vec<&'a Allocation> {
        let (analysis, last) = (self.subject.analysis, self.span().last);
        let piling = growths.iter().filter(|growth| !growth.is_extended);
        // Another size is of a step that a failure has cut short.
        let kind = |one: &Allocation| (analysis.made_at(one), one.block.size);
        let kinds: FxHashSet<_> =
            piling.flat_map(|growth| &growth.kept).map(|one| kind(one)).collect();
        let later = (analysis.alive_at(self.subject.id, analysis.run.span.last))
            .filter(|one| one.born > last && kinds.contains(&kind(one)));
        growths.iter().flat_map(|growth| growth.kept.iter().copied()).chain(later).collect()
    }

    fn holdings(&self, growths: &[&Growth<'a>]) -> Vec<(&'a Holding, u64)> {
        let (analysis, searches) = (self.subject.analysis, &self.subject.searches);
        let piled = self.piled_up(growths);
        let births: FxHashSet<Instant> = piled.iter().map(|one| one.born).collect();
        let holdings = holdings_of(searches, |one| births.contains(&one.born));
        if !holdings.is_empty() {
            return holdings;
        }
        // A tensor that is extended may have been another one at each search.
        let origins: FxHashSet<_> = growths.iter().map(|growth| Some(growth.origin)).collect();
        holdings_of(searches, |one| origins.contains(&analysis.made_at(one)))
    }

    /// Whether the holder shows that the growth has an end which the program means it to have.
    fn is_bounded(&self, holding: &Holding, all: &[Growth]) -> bool {
        // The entries of a model's or an optimizer's own tables do not make it one of many.
        let chain = holding.chain.concat();
        let optimizer = [".state[", ".state.keys(", ".param_groups["]
            .iter()
            .find_map(|table| chain.find(table));
        let owner = optimizer.or(holding.name.as_ref().map(|_| chain.len()));
        let is_one_of_many = owner.is_some_and(|end| chain[..end].contains("[*]"));
        match (holding.kind, holding.fill) {
            (HolderKind::UnrolledGraph, _) => !self.runs_backward(),
            (HolderKind::Model | HolderKind::Optimizer, _) => !is_one_of_many,
            (_, Some((length, most))) => {
                let now: u64 = all.iter().map(|growth| total_size(&growth.kept)).sum();
                let (turns, entries) = (self.done(), length.max(1));
                // The search may be from an earlier turn, and each turn adds at least one entry.
                let more = most
                    .saturating_sub(entries.max(turns))
                    .saturating_mul(now / entries.max(turns));
                self.subject.oom.is_none() && self.room().is_none_or(|room| more <= room)
            }
            _ => false,
        }
    }

    /// A loop that is unrolled for one backward pass is drained by it, tensor by tensor. A list that the
    /// program drops before it goes on with its work was meant to be built.
    fn is_drained(&self, growth: &Growth) -> bool {
        let earlier = self.turns.ends[self.turns.ends.len() - 2];
        let made_earlier = growth.kept.iter().filter(|one| one.born <= earlier);
        let old = made_earlier.clone().filter(|one| one.freed != Instant::NEVER);
        let frees = || old.clone().map(|one| one.freed.index());
        let Some((first, last)) = frees().min().zip(frees().max()) else { return false };
        // What is freed after an OOM is freed by the exception.
        let failure = self.subject.oom.map_or(Instant::NEVER, |oom| oom.moment.instant);
        let dropped: u64 =
            old.clone().filter(|one| one.freed <= failure).map(|one| one.block.size).sum();
        let is_dropped = dropped > made_earlier.map(|one| one.block.size).sum::<u64>() / 2;
        if is_dropped && self.subject.oom.is_some() {
            return true;
        }
        let capture = &self.subject.analysis.capture;
        let later = &capture.events[first..if is_dropped { capture.events.len() } else { last }];
        let is_here = |id| capture.allocation(id).device == self.subject.id;
        later.iter().any(|event| matches!(event.change, Change::Alloc(id) if is_here(id)))
    }

    /// What the card has left at the highest point of the last turn.
    fn room(&self) -> Option<u64> {
        let (analysis, device) = (self.subject.analysis, self.subject.device);
        let gpu = analysis.capture.tables.find_device(&gpu_beside(&device.id));
        let of_pytorch = gpu
            .filter(|&gpu| gpu != self.subject.id)
            .map_or(0, |gpu| analysis.levels.highs(&analysis.capture, gpu, self.span()).used.bytes);
        let outside = of_pytorch
            + match &analysis.capture.header.simulation {
                Some(simulation) => simulation.overhead_bytes,
                None => device
                    .peak
                    .reading
                    .as_ref()
                    .and_then(|reading| reading.other_bytes)
                    .unwrap_or(0),
            };
        let last_turn = Span { first: self.turns.ends[self.turns.ends.len() - 2], ..self.span() };
        let used = analysis.levels.highs(&analysis.capture, self.subject.id, last_turn).used.bytes;
        Some(device.capacity_bytes?.saturating_sub(outside).saturating_sub(used))
    }

    /// A kept graph holds a tensor from every layer, so the origins of one line make one finding.
    fn describe(&self, leaks: &[Growth], namer: &mut Namer) -> Vec<Finding> {
        let mut lines: IndexMap<_, (Rate, Vec<&Growth>)> = IndexMap::new();
        for leak in leaks {
            let names = namer.folded(leak.origin);
            let site = digest::distinct_site(&names).cloned();
            let start = (Rate { bytes: 0, ..leak.rate }, Vec::new());
            let (rate, members) = lines.entry((names.location, site)).or_insert(start);
            (rate.bytes, rate.turns) =
                (rate.bytes + leak.rate.bytes, rate.turns.min(leak.rate.turns));
            rate.skips_turns |= leak.rate.skips_turns;
            members.push(leak);
        }
        lines.retain(|_, (rate, _)| {
            rate.bytes >= LEAST_BYTES
                || (rate.skips_turns && rate.bytes * rate.turns as u64 >= LEAST_INTERMITTENT_BYTES)
        });
        lines.sort_by_key(|_, (rate, _)| Reverse(rate.bytes));
        let total: u64 = lines.values().map(|(rate, _)| rate.bytes).sum();
        let kept =
            |members: &[&Growth]| members.iter().map(|one| total_size(&one.kept)).sum::<u64>();
        let unlisted: u64 = lines.values().skip(MOST_FINDINGS).map(|line| kept(&line.1)).sum();
        let other_lines =
            lines.values().skip(MOST_FINDINGS).map(|line| line.0.bytes).reduce(u64::saturating_add);
        let unit = if self.unit == Unit::Step { "step" } else { "turn" };
        let models = LazyCell::new(|| KeptModels::new(self.subject));
        let mut findings = Vec::new();
        for ((location, site), (rate, members)) in lines.iter().take(MOST_FINDINGS) {
            let is_trainers = site.as_ref().is_some_and(|site| site.path.ends_with(TRAINER_FILE));
            let site = site.as_ref().map(|site| format!(" ({})", site.short())).unwrap_or_default();
            let (place, pace) = (place(location.as_ref()), self.pace(*rate, unit, members));
            let library = namer.folded(members[0].origin).tag.filter(|_| self.is_driver_level());
            let site = site
                + &library.map(|tag| format!(" [{}]", words::printable(&tag))).unwrap_or_default();
            let mut text = format!("Memory from {place}{site} grows by {pace}.");
            let mut piled = self.piled_up(members);
            // The trial that runs out needs its own model, so freeing the others is all the gain.
            if self.subject.oom.is_some() {
                piled.retain(|one| !models.is_of_latest(one));
            }
            let piled_bytes = total_size(&piled);
            let (mut kept_bytes, full_at_step) = (piled_bytes, self.full_at(leaks));
            if findings.is_empty() {
                kept_bytes += unlisted;
                if lines.len() > MOST_FINDINGS {
                    let (count, total) = (lines.len(), format_bytes(total));
                    text += &format!(" In all, {count} lines grow by {total} a {unit}.");
                }
                if let Some(full) = full_at_step {
                    text += &format!(" The card is full in {unit} {}.", words::number(full));
                }
            }
            let holders = holders::listed_since(self.holdings(members), piled_bytes);
            let advice = if self.is_driver_level() {
                DRIVER_ADVICE
            } else if is_trainers {
                TRAINER_ADVICE
            } else {
                HeldBy::advice(&holders)
            };
            let finding = self.subject.finding(FindingKind::Leak, rate.bytes, text, advice);
            let (location, kept_bytes) = (location.clone(), Some(kept_bytes));
            let births = super::Births::of(&piled);
            findings.push(Finding {
                location,
                holders,
                births,
                kept_bytes,
                other_lines_bytes: other_lines.filter(|_| findings.is_empty()),
                per_turn: self.unit == Unit::Turn,
                full_at_step,
                ..finding
            });
        }
        findings
    }

    /// `64.0 MiB a step, in each of 59 steps from step 100 on`
    fn pace(&self, rate: Rate, unit: &str, members: &[&Growth]) -> String {
        let how = if rate.skips_turns { " on average, over" } else { ", in each of" };
        let first = self.done().saturating_sub(rate.turns as u64);
        // A gap does not keep the tensors that longer ones replaced.
        let has_gaps = self.subject.analysis.gaps.touch(self.span());
        let hides_start = has_gaps && members.iter().any(|one| one.is_extended);
        let which = match self.unit {
            Unit::Turn => " of a loop".to_owned(),
            Unit::Step if hides_start => " at the end of the run".to_owned(),
            Unit::Step
                if first > self.first.unwrap_or(0).saturating_add(self.stride)
                    && !rate.skips_turns =>
            {
                format!(" from step {first} on")
            }
            Unit::Step => String::new(),
        };
        format!("{} a {unit}{how} {} {unit}s{which}", format_bytes(rate.bytes), rate.turns)
    }

    /// A loop's first turn ends at the second of its marks.
    fn full_at(&self, leaks: &[Growth]) -> Option<u64> {
        let done = self.first.map(|_| self.done() - u64::from(self.unit == Unit::Turn))?;
        let kept: u64 = leaks.iter().map(|leak| total_size(&leak.kept)).sum();
        if self.subject.oom.is_some_and(|oom| kept >= oom.moment.bytes() / 4) {
            return Some(done);
        }
        // While a tensor is extended, both the old one and the new one are alive.
        let rate = |leak: &Growth| leak.rate.bytes * if leak.is_extended { 2 } else { 1 };
        Some(done + self.room()? / leaks.iter().map(rate).sum::<u64>().max(1))
    }
}
