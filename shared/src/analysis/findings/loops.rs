//! Finds the turns of a program's main loop from its allocations alone, where no steps are marked.
//!
//! An origin that allocates at even intervals until the end marks them. The layers of a model repeat
//! too, as do the loops that load it and set up its optimizer, so the stack must rule those out.

use std::cmp::Reverse;

use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use super::Subject;
use crate::model::{Allocation, Instant, OriginId, StackId, Tables};
use crate::order::Order;

/// Three whole turns. Fewer are too easily a warm-up.
const LEAST_MARKS: usize = 4;
/// Each costs a pass over the allocations.
const MOST_GUESSES: usize = 8;

/// Functions whose loops go over weights or layers.
const INNER_WORK: [&str; 10] = [
    "__init__",
    "__deepcopy__",
    "_apply",
    "_init_group",
    "_engine_run_backward",
    "backward",
    "checkpoint",
    "from_pretrained",
    "load",
    "load_state_dict",
];

#[derive(Clone, Copy, PartialEq)]
enum Place {
    /// In the program's own flow, outside every model.
    Outside,
    /// In a forward pass, which was called from `caller`.
    Model {
        caller: Option<StackId>,
        repeats: Repeats,
    },
    Elsewhere,
}

/// What else than a new pass may repeat the first allocation of a forward pass.
#[derive(Clone, Copy, PartialEq)]
enum Repeats {
    /// As for an embedding.
    Nothing,
    /// Another module with the same path, as when a program calls its layers itself.
    Namesake,
    /// The next layer, in a model that is PyTorch's own.
    Layer,
    /// Any loop in the model's code.
    Anything,
}

fn place(tables: &Tables, origin: OriginId) -> Place {
    let origin = tables.origins[origin];
    let (mut has_python, mut depth, mut caller, mut is_torchs) = (false, 0, None, false);
    let mut embeds = false;
    for node in std::iter::successors(origin.stack, |&node| tables.stacks[node].caller) {
        let frame = tables.frames[tables.stacks[node].frame];
        let (file, function) = (&*tables.strings[frame.file], &*tables.strings[frame.function]);
        match function {
            _ if frame.native => continue,
            _ if INNER_WORK.contains(&function) => return Place::Elsewhere,
            "wrapper" if file.ends_with("optimizer.py") && depth == 0 => return Place::Elsewhere,
            "embedding" => embeds = true,
            "forward" => {
                (depth, caller) = (depth + 1, tables.stacks[node].caller);
                is_torchs = file.contains("nn/modules/") || file.contains(r"nn\modules\");
            }
            _ => {}
        }
        has_python = true;
    }
    let repeats = match origin.module {
        _ if embeds => Repeats::Nothing,
        Some(path) if is_torchs || tables.strings[path].contains('.') => Repeats::Namesake,
        _ if is_torchs => Repeats::Layer,
        _ => Repeats::Anything,
    };
    match depth {
        0 if has_python && origin.module.is_none() => Place::Outside,
        0 if origin.module.is_none() => Place::Elsewhere,
        _ => Place::Model { caller, repeats },
    }
}

fn depth(tables: &Tables, origin: OriginId) -> usize {
    std::iter::successors(tables.origins[origin].stack, |&node| tables.stacks[node].caller).count()
}

/// Guesses at the instants between turns, from `start` on. The shortest turns come first.
pub fn guesses(subject: &Subject, start: Instant) -> Vec<Vec<Instant>> {
    let (capture, last) = (&subject.analysis.capture, subject.analysis.run.span.last);
    let made: Vec<&Allocation> = (capture.allocations.iter())
        .filter(|it| it.device == subject.id && !it.held && start < it.born && it.born <= last)
        .collect();
    let mut positions: IndexMap<OriginId, Vec<usize>, FxBuildHasher> = IndexMap::default();
    for (position, allocation) in made.iter().enumerate() {
        let Some(origin) = allocation.block.origin else { continue };
        positions.entry(origin).or_default().push(position);
    }
    let places: FxHashMap<OriginId, Place> =
        positions.keys().map(|&origin| (origin, place(&capture.tables, origin))).collect();
    let runs_model = |it: &Allocation| {
        it.block.origin.is_some_and(|origin| matches!(places[&origin], Place::Model { .. }))
    };

    let (mut entered, mut guesses) = (FxHashSet::default(), Vec::new());
    let mut outermost: Option<(usize, Vec<usize>)> = None;
    for (origin, mut marks) in positions {
        let repeats = match places[&origin] {
            Place::Outside => Repeats::Nothing,
            // Only what a forward pass allocates first can mark its start.
            Place::Model { caller, repeats } if entered.insert(caller) => repeats,
            _ => continue,
        };
        let first = made[marks[0]];
        if matches!(repeats, Repeats::Layer | Repeats::Anything) {
            marks.retain(|&mark| made[mark].block.size == first.block.size);
        }
        // A line may allocate more than once in a turn.
        for stride in 1..=4 {
            let marks: Vec<usize> = marks.iter().copied().step_by(stride).collect();
            if !is_main_loop(&marks, made.len()) {
                continue;
            }
            let turn = &made[marks[1]..marks[2]];
            let [next, last] = [2, marks.len() - 1].map(|index| made[marks[index]].born);
            // A loop that only makes tensors and keeps them is building something.
            let works = turn.iter().any(|it| runs_model(it) || it.freed < last);
            let is_sure = || marks.len() > most_layers(subject, repeats, first.born);
            if works && (is_sure() || is_whole_pass(turn, next, last)) {
                let depth = depth(&capture.tables, origin);
                if places[&origin] == Place::Outside
                    && outermost.as_ref().is_none_or(|it| depth < it.0)
                {
                    outermost = Some((depth, marks.clone()));
                }
                guesses.push(marks);
            }
        }
    }
    guesses.order_by_key(|marks| Reverse(marks.len()));
    guesses.dedup_by_key(|marks| marks.len());
    let before = |mark: usize| Instant(made[mark].born.0 - 1);
    guesses.truncate(MOST_GUESSES);
    // The loops over tokens and layers can crowd out the one over requests.
    let outermost = outermost.map(|(_, marks)| marks).filter(|marks| !guesses.contains(marks));
    (guesses.into_iter().chain(outermost))
        .map(|marks| marks.into_iter().map(before).collect())
        .collect()
}

/// How often a single pass that begins at `start` can repeat. Layers that are alike have as many
/// weights of one size.
fn most_layers(subject: &Subject, repeats: Repeats, start: Instant) -> usize {
    let analysis = subject.analysis;
    let most_alike = |by_module: bool| {
        let mut counts: FxHashMap<_, usize> = FxHashMap::default();
        for allocation in analysis.alive_at(subject.id, Instant(start.0 - 1)) {
            let module = analysis.module_of(allocation).filter(|_| by_module);
            if module.is_some() == by_module {
                *counts.entry((allocation.block.size, module)).or_default() += 1;
            }
        }
        counts.into_values().max()
    };
    match repeats {
        Repeats::Nothing => 0,
        Repeats::Namesake => most_alike(true).or_else(|| most_alike(false)).unwrap_or(0),
        Repeats::Layer => most_alike(false).unwrap_or(0),
        Repeats::Anything => usize::MAX,
    }
}

/// Whether the turns after the first are about equally long, and outweigh what follows them.
fn is_main_loop(marks: &[usize], total: usize) -> bool {
    if marks.len() < LEAST_MARKS {
        return false;
    }
    let mut lengths: Vec<usize> = marks[1..].windows(2).map(|pair| pair[1] - pair[0]).collect();
    lengths.order();
    let (shortest, usual) = (lengths[0], lengths[lengths.len() / 2]);
    let last = marks[marks.len() - 1];
    let mean = (last - marks[1]) / lengths.len();
    shortest * 2 > usual && mean < usual * 2 && total - last <= last - marks[0]
}

/// A layer either hands a temporary on to the next, or saves much of what it makes for the backward
/// pass. A whole pass that leaks its output does neither.
fn is_whole_pass(turn: &[&Allocation], next_turn: Instant, last_turn: Instant) -> bool {
    let kept = turn.iter().filter(|it| it.freed > next_turn);
    let kept_bytes: u64 = kept.clone().map(|it| it.block.size).sum();
    let all_bytes: u64 = turn.iter().map(|it| it.block.size).sum();
    kept.clone().all(|it| it.freed > last_turn) && kept_bytes <= all_bytes / 3
}
