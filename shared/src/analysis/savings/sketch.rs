//! The allocations of a run's fullest turns, as blocks whose lifetimes and sizes a change can edit.
//!
//! A turn is a training step or one call of a model. A long run repeats a few kinds of turn, so the
//! highest of each kind stand for it.

use std::cmp::Reverse;

use crate::analysis::passes::{Pass, Work};
use crate::analysis::roles::{Role, elements};
use crate::analysis::{Analysis, Span};
use crate::model::{
    Allocation, Call, Category, DeviceId, Instant, LabelKey, Marker, Origin, Purpose, StringId,
};

/// Beside the highest turn of each kind, more are taken until they have this many events.
const EVENTS_WANTED: usize = 40_000;
/// No more are taken than this, and a longer turn is cut into pieces of half as many.
const MOST_EVENTS: usize = 600_000;
/// Several models may run before the backward pass that they share.
const MOST_FORWARD_PASSES: usize = 8;

/// What is known of one allocation. A name that is not known is empty.
pub struct Tensor<'a> {
    pub allocation: &'a Allocation,
    pub category: Option<Category>,
    pub role: Option<Role>,
    pub shape: &'a [u64],
    pub dtype: &'a str,
    /// The module that owns it, or else the one that made it.
    pub module: &'a str,
    pub is_owned: bool,
    pub operation: &'a str,
    pub returned_by: &'a str,
    pub pass: Option<&'a Pass>,
    /// How the model of its pass, or else the latest, was called.
    pub call: Option<&'a Call>,
    pub turn: Span,
    /// Whether that pass, or else the latest, is an evaluation.
    pub is_of_evaluation: bool,
    /// A copy or a gradient of a weight that passes for an activation, and that no batch changes.
    pub is_weight_like: bool,
}

impl<'a> Tensor<'a> {
    pub fn is(&self, category: Category) -> bool {
        self.category == Some(category)
    }

    pub fn is_weight(&self) -> bool {
        self.category.is_some_and(Category::is_parameter)
    }

    /// Whether its size follows from the model's input.
    pub fn is_of_input(&self) -> bool {
        (self.is(Category::Activation) && !self.is_weight_like) || self.is(Category::KvCache)
    }

    pub fn work(&self) -> Option<Work> {
        self.pass.map(|pass| pass.work)
    }

    pub fn is_of_forward_pass(&self) -> bool {
        self.pass.is_some_and(Pass::is_model)
    }

    pub fn model(&self) -> &'a str {
        self.module.split('.').next().unwrap_or_default()
    }

    pub fn element_bytes(&self) -> Option<u64> {
        let count = Some(self.shape).filter(|shape| !shape.is_empty()).map(elements)?;
        self.allocation.block.size.checked_div(count)
    }
}

/// Memory that is taken for a while.
#[derive(Clone, Copy)]
pub struct Block<'a> {
    pub born: Instant,
    pub freed: Instant,
    pub bytes: u64,
    /// `None` for what a change has added, and other changes leave as it is.
    pub tensor: Option<&'a Tensor<'a>>,
}

impl<'a> Block<'a> {
    pub fn added(born: Instant, freed: Instant, bytes: u64) -> Self {
        Self { born, freed, bytes, tensor: None }
    }

    pub fn scale(&mut self, factor: f64) {
        self.bytes = (self.bytes as f64 * factor) as u64;
    }

    pub fn has(&self, wanted: impl FnOnce(&'a Tensor<'a>) -> bool) -> bool {
        self.tensor.is_some_and(wanted)
    }
}

/// Multiplies the size of each block by the factor of its tensor.
pub fn scale(blocks: &mut [Block], factor: impl Fn(&Tensor) -> f64) {
    for block in blocks {
        block.scale(block.tensor.map_or(1.0, &factor));
    }
}

pub fn after(instant: Instant) -> Instant {
    Instant(instant.0.saturating_add(1))
}

pub struct Sketch<'a> {
    pub analysis: &'a Analysis,
    /// In the order of their birth.
    pub tensors: Vec<Tensor<'a>>,
    /// The turns that are taken, in order.
    pub turns: Vec<Span>,
    /// For each turn, how many instants the turns before it have. The last entry is the total.
    offsets: Vec<usize>,
    /// Whether the run was cut short at the end of the last turn.
    pub is_cut_short: bool,
}

impl<'a> Sketch<'a> {
    /// `refused` stands for the request with which the run was cut short.
    pub fn new(
        analysis: &'a Analysis,
        device: DeviceId,
        span: Span,
        refused: Option<&'a Allocation>,
    ) -> Self {
        let all = all_turns(analysis, span);
        let whole = all.iter().copied().filter(|&turn| !analysis.gaps.touch(turn));
        let mut turns = fullest(analysis, device, whole.collect());
        turns.extend(all.last().filter(|last| refused.is_some() && turns.last() != Some(last)));
        let ends = turns.iter().scan(0, |total, turn| {
            *total += length(*turn);
            Some(*total)
        });
        let offsets = std::iter::once(0).chain(ends).collect();
        let is_cut_short = refused.is_some();
        let mut sketch = Self { analysis, tensors: Vec::new(), turns, offsets, is_cut_short };
        let calls: Vec<(Instant, &Call)> = (analysis.capture.markers.iter())
            .filter_map(|(instant, marker)| match marker {
                Marker::Call(call) => Some((*instant, call)),
                _ => None,
            })
            .collect();
        let is_taken = |one: &&Allocation| {
            let next = sketch.turns.partition_point(|turn| turn.last < one.born);
            one.device == device
                && sketch.turns.get(next).is_some_and(|turn| turn.first < one.freed)
        };
        let describe = |allocation: &'a Allocation| {
            let call = calls[..calls.partition_point(|call| call.0 <= allocation.born)].last();
            let turn = all.partition_point(|turn| turn.last < allocation.born);
            describe(analysis, allocation, call.map(|call| call.1), *all.get(turn).unwrap_or(&span))
        };
        sketch.tensors = analysis
            .capture
            .allocations
            .iter()
            .filter(is_taken)
            .chain(refused)
            .map(describe)
            .collect();
        super::weight_like::mark(&mut sketch.tensors);
        sketch
    }

    /// The run as it was.
    pub fn blocks(&self) -> Vec<Block<'_>> {
        (self.tensors.iter())
            .map(|tensor| {
                let Allocation { born, freed, block, .. } = *tensor.allocation;
                Block { born, freed, bytes: block.size, tensor: Some(tensor) }
            })
            .collect()
    }

    /// The bytes in use at each instant of the turns.
    pub fn levels(&self, blocks: &[Block]) -> Vec<u64> {
        let mut changes = vec![0u64; self.offsets[self.turns.len()] + 1];
        for block in blocks.iter().filter(|block| block.born < block.freed) {
            let (born, freed) = (self.position(block.born), self.position(block.freed));
            changes[born] = changes[born].wrapping_add(block.bytes);
            changes[freed] = changes[freed].wrapping_sub(block.bytes);
        }
        let mut level = 0u64;
        for change in &mut changes {
            level = level.wrapping_add(*change);
            *change = level;
        }
        changes
    }

    /// An instant between two of the turns counts as the start of the later.
    pub fn position(&self, instant: Instant) -> usize {
        let next = self.turns.partition_point(|turn| turn.last < instant);
        let within = self.turns.get(next).map_or(0, |turn| instant.0.saturating_sub(turn.first.0));
        self.offsets[next] + within as usize
    }

    pub fn passes(&self, turn: Span) -> &'a [Pass] {
        self.analysis.passes.between(turn.first, turn.last)
    }

    pub fn backward_pass(&self, turn: Span) -> Option<&'a Pass> {
        self.passes(turn).iter().find(|pass| pass.work == Work::Backward)
    }

    /// Whether a backward pass follows the tensor's forward pass, or would have but for a failure.
    pub fn is_trained(&self, tensor: &Tensor) -> bool {
        let was_cut = self.is_cut_short && self.turns.last() == Some(&tensor.turn);
        self.backward_pass(tensor.turn).is_some()
            || (was_cut && tensor.pass.is_some_and(Pass::is_training))
    }

    /// The files and functions of the tensor's innermost frames.
    pub fn frames(&self, tensor: &Tensor) -> impl Iterator<Item = (&'a str, &'a str)> + use<'a> {
        let tables = &self.analysis.capture.tables;
        let stack = tensor.allocation.block.origin.and_then(|origin| tables.origins[origin].stack);
        (stack.into_iter().flat_map(|stack| tables.frames_of(stack)))
            .map(|frame| tables.frames[frame])
            .filter(|frame| !frame.native)
            .map(|frame| (&*tables.strings[frame.file], &*tables.strings[frame.function]))
    }
}

fn describe<'a>(
    analysis: &'a Analysis,
    allocation: &'a Allocation,
    call: Option<&'a Call>,
    turn: Span,
) -> Tensor<'a> {
    let capture = &analysis.capture;
    let text = |id: Option<StringId>| id.map_or("", |id| &*capture.tables.strings[id]);
    let origin = allocation.block.origin.map_or(Origin::default(), |id| capture.tables.origins[id]);
    let labels = capture.labels_of(allocation);
    let pass = analysis.passes.at(allocation.born);
    let latest = pass.or(analysis.passes.before(allocation.born).last());
    Tensor {
        is_of_evaluation: latest.is_some_and(|pass| pass.purpose == Purpose::Evaluation),
        allocation,
        category: analysis.known_category(allocation),
        role: analysis.role_of(allocation),
        shape: analysis.roles.shape(capture, allocation),
        dtype: text(labels.get(LabelKey::Dtype)),
        module: text(analysis.module_of(allocation)),
        is_owned: labels.get(LabelKey::Module).is_some(),
        operation: text(origin.operation),
        returned_by: text(labels.get(LabelKey::ReturnedBy)),
        pass,
        call,
        turn,
        is_weight_like: false,
    }
}

fn length(span: Span) -> usize {
    span.last.index() - span.first.index() + 1
}

fn all_turns(analysis: &Analysis, span: Span) -> Vec<Span> {
    let passes = analysis.passes.between(span.first, span.last);
    let begins_turn = |&(index, pass): &(usize, &Pass)| {
        let mut later = passes[index..].iter().take(MOST_FORWARD_PASSES);
        let continues = index > 0
            && passes[index - 1].is_model()
            && passes[index - 1].purpose != Purpose::Evaluation
            && later.any(|pass| pass.work == Work::Backward);
        pass.is_model() && !continues
    };
    let mut starts: Vec<Instant> =
        passes.iter().enumerate().filter(begins_turn).map(|(_, pass)| pass.span.first).collect();
    if starts.is_empty() {
        starts = analysis.step_spans().iter().map(|step| after(step.span.last)).collect();
    }
    starts.retain(|&start| span.saw(start));
    let (mut turns, mut first) = (Vec::new(), span.first);
    for end in starts.into_iter().chain([after(span.last)]) {
        while first < end {
            let next = Instant(end.0.min(first.0.saturating_add(MOST_EVENTS as u32 / 2)));
            turns.push(Span { first, last: Instant(next.0 - 1) });
            first = next;
        }
    }
    turns
}

/// Whether the turn in which `instant` lies has all of its events.
pub fn can_show(analysis: &Analysis, span: Span, instant: Instant) -> bool {
    let turn = || all_turns(analysis, span).into_iter().find(|turn| turn.contains(instant));
    !analysis.gaps.touch(span) || turn().is_some_and(|turn| !analysis.gaps.touch(turn))
}

fn fullest(analysis: &Analysis, device: DeviceId, mut by_height: Vec<Span>) -> Vec<Span> {
    by_height.sort_by_cached_key(|&turn| {
        Reverse(analysis.levels.highs(&analysis.capture, device, turn).used.bytes)
    });
    let mut kinds = rustc_hash::FxHashSet::default();
    let (firsts, others): (Vec<Span>, Vec<Span>) = by_height.into_iter().partition(|turn| {
        let passes = analysis.passes.between(turn.first, turn.last).iter();
        kinds.insert(passes.map(|pass| (pass.work, pass.purpose)).collect::<Vec<_>>())
    });
    let (mut taken, mut events) = (Vec::new(), 0);
    for (turns, most) in [(firsts, MOST_EVENTS), (others, EVENTS_WANTED)] {
        for turn in turns {
            if events + length(turn) > most {
                break;
            }
            events += length(turn);
            taken.push(turn);
        }
    }
    taken.sort_by_key(|turn| turn.first);
    taken
}
