//! The stretches in which a model, the backward pass or an optimizer runs.
//!
//! They come from the phases that the recorder derives, which a capture has even where the program
//! marks its own. Other sources have none.

use rustc_hash::{FxHashMap, FxHashSet};

use super::Span;
use crate::model::{CallKind, Capture, Instant, Marker, Purpose};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Work {
    /// The call of an outermost model. Calls of one name have one number.
    Model(usize),
    Backward,
    Optimizer,
}

impl Purpose {
    /// `None` for a plain call.
    pub(super) fn name(self) -> Option<&'static str> {
        match self {
            Self::Evaluation => Some("evaluation"),
            Self::Prefill => Some("prefill"),
            Self::Decoding => Some("decoding"),
            Self::Plain => None,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Pass {
    pub span: Span,
    pub work: Work,
    pub purpose: Purpose,
    call: Option<CallKind>,
}

impl Pass {
    pub fn is_in_eval_mode(&self) -> bool {
        self.call == Some(CallKind::EvalMode)
    }

    pub fn is_training(&self) -> bool {
        self.call == Some(CallKind::Training)
    }

    pub fn is_model(&self) -> bool {
        matches!(self.work, Work::Model(_))
    }
}

/// In order, and none overlaps another.
pub struct Passes(Vec<Pass>);

impl Passes {
    pub fn new(capture: &Capture) -> Self {
        let (mut passes, mut models) = (Vec::<Pass>::new(), FxHashMap::default());
        let mut stated = Vec::new();
        for (instant, marker) in &capture.markers {
            let Marker::Phase { names, derived: true, call, purpose } = marker else { continue };
            if let Some(open) = passes.last_mut().filter(|open| open.span.last >= *instant) {
                open.span.last = Instant(instant.0 - 1);
            }
            let number = models.len();
            let work = match names.last().map(String::as_str) {
                None => continue,
                Some("backward") => Work::Backward,
                Some("optimizer") => Work::Optimizer,
                Some(name) => Work::Model(*models.entry(name).or_insert(number)),
            };
            let span = Span { first: *instant, last: capture.end() };
            stated.extend(purpose.map(|purpose| (passes.len(), purpose)));
            passes.push(Pass {
                span,
                work,
                purpose: purpose.unwrap_or(Purpose::Plain),
                call: *call,
            });
        }
        mark_evaluation(&mut passes);
        mark_generation(&mut passes);
        for (position, purpose) in stated {
            passes[position].purpose = purpose;
        }
        Self(passes)
    }

    pub fn at(&self, instant: Instant) -> Option<&Pass> {
        self.from(instant).first().filter(|pass| pass.span.contains(instant))
    }

    pub fn work_at(&self, instant: Instant) -> Option<Work> {
        self.at(instant).map(|pass| pass.work)
    }

    /// Those that are open at `instant`, or begin later.
    pub fn from(&self, instant: Instant) -> &[Pass] {
        &self.0[self.0.partition_point(|pass| pass.span.last < instant)..]
    }

    /// Those that are over at `instant`.
    pub fn before(&self, instant: Instant) -> &[Pass] {
        &self.0[..self.0.partition_point(|pass| pass.span.last < instant)]
    }

    /// Those that reach into the instants from `first` to `last`.
    pub fn between(&self, first: Instant, last: Instant) -> &[Pass] {
        let later = self.from(first);
        &later[..later.partition_point(|pass| pass.span.first <= last)]
    }

    pub fn any_between(&self, first: Instant, last: Instant, work: Work) -> bool {
        self.between(first, last).iter().any(|pass| pass.work == work)
    }
}

/// The models that first run once training has begun, and from then on in under half of the steps or
/// only after the last. An average of the weights is one, and a teacher or an encoder is not.
fn occasional_models(passes: &[Pass]) -> FxHashSet<usize> {
    let (mut step, mut steps_with) = (0, FxHashMap::<usize, Vec<usize>>::default());
    for pass in passes {
        match pass.work {
            Work::Backward => step += 1,
            Work::Optimizer => {}
            Work::Model(number) => {
                let steps = steps_with.entry(number).or_default();
                steps.extend((steps.last() != Some(&step)).then_some(step));
            }
        }
    }
    let is_occasional =
        |steps: &[usize]| steps[0] > 0 && (steps[0] == step || 2 * steps.len() <= step - steps[0]);
    steps_with.into_iter().filter(|(_, steps)| is_occasional(steps)).map(|entry| entry.0).collect()
}

/// A model that is trained is evaluated, and so is one that only runs now and then. A single pass
/// without gradients among those that train is a part of training, as a reference pass is.
fn mark_evaluation(passes: &mut [Pass]) {
    if !passes.iter().any(|pass| pass.work == Work::Backward) {
        return;
    }
    let number =
        |pass: &Pass| if let Work::Model(number) = pass.work { Some(number) } else { None };
    let training = passes.iter().filter(|pass| pass.call == Some(CallKind::Training));
    let mut evaluated = occasional_models(passes);
    evaluated.extend(training.filter_map(number));
    for index in 0..passes.len() {
        let (pass, next) = (passes[index], passes.get(index + 1));
        let is_alike = |other: &Pass| (other.work, other.call) == (pass.work, pass.call);
        let previous = index.checked_sub(1).map(|previous| &passes[previous]);
        let evaluates = match pass.call {
            Some(CallKind::EvalMode) => next.is_none_or(|next| next.work != Work::Backward),
            Some(CallKind::NoGrad) => next.is_none_or(is_alike) || previous.is_some_and(is_alike),
            _ => false,
        };
        if evaluates && number(&pass).is_some_and(|number| evaluated.contains(&number)) {
            passes[index].purpose = Purpose::Evaluation;
        }
    }
}

/// With no cache in sight, single tokens are decoding only if a longer input came before them.
fn mark_generation(passes: &mut [Pass]) {
    for index in 0..passes.len() {
        let (before, [pass, ..]) = passes.split_at_mut(index) else { continue };
        let previous = before.last_mut().filter(|previous| previous.work == pass.work);
        match (pass.call, previous) {
            (Some(CallKind::Prompt), _) => pass.purpose = Purpose::Prefill,
            (Some(CallKind::CachedToken | CallKind::SingleToken), Some(previous))
                if matches!(previous.call, Some(CallKind::EvalMode | CallKind::NoGrad)) =>
            {
                (previous.purpose, pass.purpose) = (Purpose::Prefill, Purpose::Decoding);
            }
            (Some(CallKind::CachedToken), _) => pass.purpose = Purpose::Decoding,
            (Some(CallKind::SingleToken), Some(previous)) if previous.purpose != Purpose::Plain => {
                pass.purpose = Purpose::Decoding;
            }
            _ => {}
        }
    }
}
