//! Large tensors that are alive at the peak or at an OOM, and that nothing needs.
//!
//! A capture does not show which tensors an operator reads. So each cause here has evidence of its
//! own, from holders and lifetimes, and memory that is merely idle is left alone.

use std::cmp::Reverse;

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Namer, Subject, place, total_size};
use crate::analysis::holders::{self, Held, Searched, holdings_of};
use crate::analysis::names::FoldedOrigin;
use crate::analysis::passes::{Pass, Work};
use crate::analysis::{Finding, FindingKind, Span};
use crate::model::{
    Allocation, Category, Change, HolderKind, Instant, Marker, NoteLevel, Occasion, Origin,
    OriginId, StackId, SuggestionKind, is_within,
};
use crate::units::format_bytes;

#[derive(Clone, Copy, PartialEq)]
enum Cause {
    Traceback,
    Notebook,
    Checkpoint,
    EarlierModel,
    Outputs,
    Gradients,
}

impl Cause {
    /// Its name, what the memory is, and what to do.
    fn words(self) -> (&'static str, &'static str, &'static str) {
        match self {
            Self::Traceback => (
                "traceback",
                "belongs to a try that failed, and only the exception's traceback holds it",
                "Try again after the except block and not inside it, and do not keep the exception.",
            ),
            Self::Notebook => (
                "notebook",
                "is held only because a cell showed it",
                "Use %xdel in place of del, or run %reset -f out. A cell that ends in a semicolon \
                 keeps nothing.",
            ),
            Self::Checkpoint => (
                "checkpoint",
                "is a checkpoint that load_state_dict() has already copied into the model",
                "Load the checkpoint with map_location=\"cpu\", or del it after load_state_dict().",
            ),
            Self::EarlierModel => (
                "earlier_model",
                "is a model that is not seen to run again once a later one is made",
                "Delete the earlier model and its optimizer before you make the next. If it is used \
                 later, move it to the CPU until then.",
            ),
            Self::Outputs => (
                "outputs",
                "is from the model's previous call, and is kept until this one returns",
                "Delete the output at the end of the loop, or move the loop's body into a function. \
                 If no backward pass follows, use torch.no_grad().",
            ),
            Self::Gradients => (
                "gradients",
                "is gradients that the optimizer has already used",
                "Call zero_grad() right after optimizer.step().",
            ),
        }
    }
}

struct Finder<'a> {
    subject: &'a Subject<'a>,
    instant: Instant,
    alive: Vec<&'a Allocation>,
}

/// Passes over the origins in `explained`.
pub fn find(
    subject: &Subject,
    explained: &FxHashSet<FoldedOrigin>,
    namer: &mut Namer,
) -> Vec<Finding> {
    let (analysis, instant) = (subject.analysis, subject.focus().instant);
    let mut alive = analysis.live.at(&analysis.capture, subject.id, instant);
    alive.retain(|one| {
        one.is_alive_at(instant)
            && analysis.made_at(one).is_some_and(|origin| !explained.contains(&origin))
    });
    let mut finder = Finder { subject, instant, alive };
    let mut findings = Vec::new();
    use Cause::{Checkpoint, EarlierModel, Gradients, Notebook, Outputs, Traceback};
    for cause in [Traceback, Notebook, Checkpoint, EarlierModel, Outputs, Gradients] {
        let stale = finder.of(cause);
        if subject.matters(finder.saving(cause, &stale)) {
            findings.push(finder.describe(cause, &stale, namer));
            let births = births(&stale);
            finder.alive.retain(|one| !births.contains(&one.born));
        }
    }
    findings.sort_by_key(|finding| Reverse(finding.bytes));
    findings
}

fn births(allocations: &[&Allocation]) -> FxHashSet<Instant> {
    allocations.iter().filter(|one| !one.held).map(|one| one.born).collect()
}

impl<'a> Finder<'a> {
    fn of(&self, cause: Cause) -> Vec<&'a Allocation> {
        let found = match cause {
            Cause::Traceback => self.held_only_by(HolderKind::Traceback),
            Cause::Notebook => self.held_only_by(HolderKind::Notebook),
            Cause::Checkpoint => self.checkpoints(),
            Cause::EarlierModel if self.may_use_models_later() => Vec::new(),
            Cause::EarlierModel => self.earlier_models(),
            Cause::Outputs => self.previous_outputs().unwrap_or_default(),
            Cause::Gradients => self.used_gradients().unwrap_or_default(),
        };
        let births = births(&found);
        self.alive.iter().copied().filter(|one| births.contains(&one.born)).collect()
    }

    /// A search that comes later tells of the peak only if no model has run since.
    fn held_only_by(&self, kind: HolderKind) -> Vec<&'a Allocation> {
        let next = self.subject.searches.iter().find(|search| search.instant > self.instant);
        let next = next.filter(|search| {
            let is_quiet = self.is_quiet(self.instant, search.instant);
            is_quiet && (kind == HolderKind::Notebook || search.occasion != Occasion::End)
        });
        let searches = self.subject.searches_until_focus().last().into_iter().chain(next);
        let held =
            searches.flat_map(|search| &search.held).filter(|held| held.holding.kind == kind);
        held.flat_map(|held| &held.allocations)
            .copied()
            .filter(|one| one.born < self.instant)
            .collect()
    }

    /// One that is loaded a second time is kept on purpose, and one that is a model's is no copy.
    fn checkpoints(&self) -> Vec<&'a Allocation> {
        let (analysis, mut copies) =
            (self.subject.analysis, FxHashMap::<u64, Vec<Instant>>::default());
        for (instant, marker) in &analysis.capture.markers {
            if let Marker::Copied { device, addresses } = marker
                && *device == self.subject.device.id
            {
                addresses
                    .iter()
                    .for_each(|&address| copies.entry(address).or_default().push(*instant));
            }
        }
        let is_plain = |held: &&Held| {
            !matches!(
                held.holding.kind,
                HolderKind::Model | HolderKind::Optimizer | HolderKind::Unknown
            )
        };
        let held = self.subject.searches.iter().flat_map(|search| &search.held);
        let (plain, others): (Vec<&Held>, Vec<&Held>) = held.partition(is_plain);
        let allocations = |held: Vec<&Held<'a>>| -> Vec<&'a Allocation> {
            held.into_iter().flat_map(|held| held.allocations.iter().copied()).collect()
        };
        let (mut found, in_use) = (allocations(plain), births(&allocations(others)));
        found.retain(|one| {
            let mut loads = copies
                .get(&one.block.address)
                .into_iter()
                .flatten()
                .filter(|&&at| one.is_alive_at(at));
            let first = loads.next().copied();
            let is_once = loads.all(|&at| first.is_some_and(|first| self.is_quiet(first, at)));
            first.is_some_and(|at| at <= self.instant) && is_once && !in_use.contains(&one.born)
        });
        found
    }

    fn is_quiet(&self, first: Instant, last: Instant) -> bool {
        self.subject.analysis.passes.between(first, last).is_empty()
    }

    /// Whether the run was stopped with work to come, or its second run has found nothing to free.
    fn may_use_models_later(&self) -> bool {
        let capture = &self.subject.analysis.capture;
        let has = |wanted: fn(&Marker) -> bool| capture.markers.iter().any(|(_, one)| wanted(one));
        let was_stopped_early = has(|marker| matches!(marker, Marker::Stop { .. }))
            && has(|marker| matches!(marker, Marker::Note { level: NoteLevel::Unseen, .. }));
        let rerun_advice = capture.ending.rerun.as_ref().and_then(|rerun| rerun.advice.as_ref());
        let rerun_frees_nothing = rerun_advice.is_some_and(|advice| {
            advice.suggestions.iter().all(|one| one.kind != SuggestionKind::Free)
        });
        was_stopped_early || rerun_frees_nothing
    }

    /// With their gradients and their optimizers' state.
    fn earlier_models(&self) -> Vec<&'a Allocation> {
        let analysis = self.subject.analysis;
        let is_weight =
            |one: &Allocation| analysis.known_category(one).is_some_and(Category::is_parameter);
        let weights: Vec<&Allocation> =
            self.alive.iter().copied().filter(|one| is_weight(one)).collect();
        // Models that lie in one list or dict are kept on purpose, or else are a leak. The first of
        // them is alone there at an early search.
        let gathered: FxHashSet<Instant> = (self.subject.searches.iter())
            .flat_map(|search| &search.held)
            .filter(|held| held.holding.chain.iter().any(|link| link.contains("[*]")))
            .flat_map(|held| held.allocations.iter().map(|one| one.born))
            .collect();
        let (mut stale, mut seen) = (Vec::new(), FxHashSet::default());
        for held in self.subject.searches.iter().flat_map(|search| &search.held) {
            let name =
                held.holding.name.as_deref().filter(|_| held.holding.kind == HolderKind::Model);
            let own: Vec<&Allocation> = held
                .allocations
                .iter()
                .copied()
                .filter(|one| is_weight(one) && one.is_alive_at(self.instant))
                .collect();
            let is_alone = !own.iter().any(|one| gathered.contains(&one.born));
            let Some(made) = own.iter().map(|one| one.born).max().filter(|_| is_alone) else {
                continue;
            };
            if let Some(name) = name.filter(|_| seen.insert(made))
                && let Some(replaced) = self.replaced_at(name, &own, &weights)
            {
                let is_its = |one: &&&Allocation| {
                    let module =
                        analysis.module_of(one).map(|id| &*analysis.capture.tables.strings[id]);
                    let is_state = matches!(
                        analysis.known_category(one),
                        Some(Category::Gradient | Category::OptimizerState)
                    );
                    is_state
                        && one.born < replaced
                        && module.is_some_and(|path| is_within(path, name))
                };
                stale.extend(self.alive.iter().filter(is_its));
                stale.extend(own);
            }
        }
        stale
    }

    /// When the weights of a successor began to be made, if the model never ran after that.
    ///
    /// A model that waits for its turn, such as a teacher or a decoder, has not run yet or will
    /// again. An OOM hides that, so the successor must then be of the same shape, or have trained.
    fn replaced_at(
        &self,
        name: &str,
        own: &[&Allocation],
        weights: &[&Allocation],
    ) -> Option<Instant> {
        let (analysis, tables) = (self.subject.analysis, &self.subject.analysis.capture.tables);
        let (made, gone) =
            (own.iter().map(|one| one.born).max()?, own.iter().map(|one| one.freed).max()?);
        // A model that becomes part of another runs under new paths, and its weights get those too.
        let paths: FxHashSet<_> = own.iter().filter_map(|one| analysis.module_of(one)).collect();
        let is_running = |(_, origin): (OriginId, &Origin)| {
            let is_own = |path| paths.contains(&path) || is_within(&tables.strings[path], name);
            origin.module.is_some_and(is_own)
        };
        let runs: Vec<bool> = tables.origins.iter().map(is_running).collect();
        let of_runs = analysis.capture.allocations.iter().rev().filter(|one| {
            made < one.born
                && one.born < gone
                && one.block.origin.is_some_and(|id| runs[id.index()])
        });
        let last_run = of_runs.map(|one| one.born).next()?;
        let later: Vec<&Allocation> =
            weights.iter().copied().filter(|one| one.born > last_run).collect();
        let began = later.first()?.born;
        let sizes: FxHashSet<u64> = own.iter().map(|one| one.block.size).collect();
        let is_alike = later.iter().all(|one| sizes.contains(&one.block.size));
        // A copy that is made to be trained leaves its original in use, as an average or an anchor.
        let is_copy = later.iter().any(|one| self.passes_through(one.block.origin, "deepcopy"));
        let has_trained = analysis.passes.any_between(began, self.instant, Work::Optimizer);
        // Weights that never run may be a plain copy, such as an average.
        let has_run = analysis.passes.from(began).iter().any(Pass::is_model);
        let is_known = if self.subject.oom.is_some() { is_alike || has_trained } else { has_run };
        (is_known && !is_copy && total_size(&later) >= total_size(own) / 10).then_some(began)
    }

    fn passes_through(&self, origin: Option<OriginId>, function: &str) -> bool {
        let tables = &self.subject.analysis.capture.tables;
        let mut frames = origin
            .and_then(|id| tables.origins[id].stack)
            .into_iter()
            .flat_map(|stack| tables.frames_of(stack));
        frames.any(|frame| *tables.strings[tables.frames[frame].function] == *function)
    }

    /// The call that the focus lies in, and the passes before it.
    fn running_call(&self) -> Option<(&'a Pass, &'a [Pass])> {
        let passes = &self.subject.analysis.passes;
        Some((passes.at(self.instant).filter(|pass| pass.is_model())?, passes.before(self.instant)))
    }

    /// They are freed by the assignment that follows the call. An output that the call is given, as
    /// a recurrent state is, is in use.
    fn previous_outputs(&self) -> Option<Vec<&'a Allocation>> {
        let analysis = self.subject.analysis;
        let (call, before) = self.running_call()?;
        let previous = before.iter().rev().find(|pass| pass.work == call.work)?;
        let has_trained =
            analysis.passes.any_between(previous.span.last, call.span.first, Work::Backward);
        let line = |origin: Option<OriginId>| self.outermost_call_site(origin?);
        let latest = self.alive.iter().rev().find(|one| call.span.contains(one.born));
        let failed =
            analysis.ooms_that_reached_the_program().into_iter().find(|oom| oom.0 == self.instant);
        let failed = failed.and_then(|(_, oom)| oom.origin);
        let site = line(failed.or(latest.and_then(|one| one.block.origin)))?;
        let later = analysis.capture.events[call.span.last.index()..].iter();
        let replaced = later.take_while(|event| !matches!(event.change, Change::Alloc(_))).count();
        let is_replaced = |one: &Allocation| {
            call.span.last < one.freed && one.freed.index() <= call.span.last.index() + replaced
        };
        let mut outputs = self.alive.clone();
        outputs.retain(|one| {
            previous.span.contains(one.born)
                && analysis.known_category(one) == Some(Category::Activation)
                && line(one.block.origin) == Some(site)
                && (self.subject.oom.is_some() || is_replaced(one))
        });
        let at_oom = self.subject.search_at_oom().map(std::slice::from_ref);
        let searches: &[Searched] =
            if self.subject.oom.is_some() { at_oom? } else { &self.subject.searches };
        let (mut unused, mut used) = (FxHashSet::default(), FxHashSet::default());
        let mut keeps_graph = false;
        for held in searches.iter().flat_map(|search| &search.held) {
            let origins = held
                .allocations
                .iter()
                .filter(|one| self.subject.oom.is_none() || previous.span.contains(one.born));
            let origins: Vec<_> = origins.filter_map(|one| one.block.origin).collect();
            let is_plain = matches!(held.holding.kind, HolderKind::Variable | HolderKind::Graph);
            // Outputs that are gathered in a list, with no backward pass yet, wait for one.
            let is_gathered = !has_trained
                && held.holding.kind == HolderKind::Graph
                && held
                    .holding
                    .chain
                    .iter()
                    .any(|link| link.contains("[*]") || link.contains("[0]"));
            if is_plain && !held.holding.is_argument && !is_gathered {
                keeps_graph |= held.holding.kind == HolderKind::Graph && !origins.is_empty();
                unused.extend(origins);
            } else {
                used.extend(origins);
            }
        }
        outputs.retain(|one| {
            one.block.origin.is_some_and(|id| unused.contains(&id) && !used.contains(&id))
        });
        (has_trained || keeps_graph || self.subject.oom.is_some()).then_some(outputs)
    }

    /// The stack from which the outermost module was called.
    fn outermost_call_site(&self, origin: OriginId) -> Option<StackId> {
        let tables = &self.subject.analysis.capture.tables;
        let nodes =
            std::iter::successors(tables.origins[origin].stack, |&node| tables.stacks[node].caller);
        let is_call = |&node: &StackId| {
            *tables.strings[tables.frames[tables.stacks[node].frame].function]
                == *"_wrapped_call_impl"
        };
        nodes.filter(is_call).last().and_then(|node| tables.stacks[node].caller)
    }

    /// They lie between an optimizer's step and the `zero_grad()` that follows the next forward pass.
    fn used_gradients(&self) -> Option<Vec<&'a Allocation>> {
        let (analysis, passes) = (self.subject.analysis, &self.subject.analysis.passes);
        passes.at(self.instant).is_none_or(Pass::is_model).then_some(())?;
        let mut earlier = passes.before(self.instant).iter().rev().filter(|pass| !pass.is_model());
        let step = earlier.next().filter(|pass| pass.work == Work::Optimizer)?;
        passes.between(step.span.last, self.instant).iter().any(Pass::is_model).then_some(())?;
        let next = passes.from(self.instant).iter().find(|pass| !pass.is_model());
        let is_dropped_unused = |one: &Allocation| match next {
            Some(next) => next.work == Work::Backward && one.freed < next.span.first,
            None => self.subject.oom.is_some(),
        };
        let mut gradients = self.alive.clone();
        gradients.retain(|one| {
            analysis.known_category(one) == Some(Category::Gradient)
                && passes.work_at(one.born) == Some(Work::Backward)
                && is_dropped_unused(one)
        });
        Some(gradients)
    }

    /// What is stale for only a part of each step saves no more than the rest of the step allows.
    fn saving(&self, cause: Cause, stale: &[&Allocation]) -> u64 {
        let (analysis, bytes) = (self.subject.analysis, total_size(stale));
        let freed = stale.iter().map(|one| one.freed).max().unwrap_or(Instant::NEVER);
        if self.subject.oom.is_some() || !matches!(cause, Cause::Outputs | Cause::Gradients) {
            return bytes;
        }
        let next_call = analysis
            .passes
            .from(freed)
            .iter()
            .find(|pass| pass.is_model() && pass.span.first >= freed);
        let last = next_call.map_or(analysis.capture.end(), |pass| pass.span.first);
        let rest = Span { first: freed.min(last), last };
        let high = analysis.levels.highs(&analysis.capture, self.subject.id, rest).used.bytes;
        bytes.min(self.subject.focus().bytes().saturating_sub(high))
    }

    fn describe(&self, cause: Cause, stale: &[&Allocation], namer: &mut Namer) -> Finding {
        let (subject, (name, what, advice)) = (self.subject, cause.words());
        let (location, bytes) = (subject.line_of(stale, namer), total_size(stale));
        let (size, place, when) =
            (format_bytes(bytes), place(location.as_ref()), subject.focus_in_words());
        let text = format!("{size} from {place} is alive {when}, and is not needed: it {what}.");
        let (births, origins): (_, FxHashSet<_>) =
            (births(stale), stale.iter().map(|one| one.block.origin).collect());
        let mut holdings = holdings_of(&subject.searches, |one| births.contains(&one.born));
        if holdings.is_empty() {
            holdings = holdings_of(&subject.searches, |one| origins.contains(&one.block.origin));
        }
        let finding = subject.finding(FindingKind::Stale, bytes, text, advice);
        Finding {
            cause: Some(name.to_owned()),
            location,
            holders: holders::listed(&holdings),
            births: super::Births::of(stale),
            ..finding
        }
    }
}
