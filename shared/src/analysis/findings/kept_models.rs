//! Whether models that pile up are still in use, as those of an ensemble are and a sweep's are not.

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Subject, total_size};
use crate::analysis::Span;
use crate::model::{Allocation, Category, Instant, Marker, StringId};

pub struct KeptModels<'a> {
    subject: &'a Subject<'a>,
    /// For each module's path, when a call of that module last allocated.
    last_runs: FxHashMap<&'a str, Instant>,
    /// For each module's path, when its latest weight was made.
    latest_weights: FxHashMap<StringId, Instant>,
    /// For each address, when `load_state_dict` last copied from it.
    last_loads: FxHashMap<u64, Instant>,
}

impl<'a> KeptModels<'a> {
    pub fn new(subject: &'a Subject<'a>) -> Self {
        let (analysis, tables) = (subject.analysis, &subject.analysis.capture.tables);
        let (mut by_id, mut latest_weights) = (FxHashMap::default(), FxHashMap::default());
        for one in &analysis.capture.allocations {
            if one.device != subject.id {
                continue;
            }
            if analysis.known_category(one).is_some_and(Category::is_parameter) {
                latest_weights.extend(analysis.module_of(one).map(|path| (path, one.born)));
            }
            if let Some(module) = one.block.origin.and_then(|id| tables.origins[id].module) {
                by_id.insert(module, one.born);
            }
        }
        let last_runs = by_id.into_iter().map(|(id, born)| (&*tables.strings[id], born)).collect();
        let mut last_loads = FxHashMap::default();
        for (instant, marker) in &analysis.capture.markers {
            if let Marker::Copied { device, addresses } = marker
                && *device == subject.device.id
            {
                last_loads.extend(addresses.iter().map(|&address| (address, *instant)));
            }
        }
        Self { subject, last_runs, latest_weights, last_loads }
    }

    /// Whether most of the earlier tensors are used again once the newest has been made: their
    /// model runs, or they are loaded into one. `in_models` says that models hold them.
    pub fn are_used_later(&self, kept: &[&Allocation], in_models: bool) -> bool {
        let Some(newest) = kept.last() else { return false };
        let analysis = self.subject.analysis;
        // A second run has seen the rest of the program, and found no leak there.
        let rerun = analysis.capture.ending.rerun.as_ref();
        if in_models
            && rerun.is_some_and(|rerun| rerun.ran_to_end && rerun.required_bytes.is_some())
        {
            return true;
        }
        let is_used = |one: &&Allocation| {
            let is_weight =
                in_models || analysis.known_category(one).is_some_and(Category::is_parameter);
            let load = self.last_loads.get(&one.block.address).copied();
            let last_use = load.max(self.last_run(one).filter(|_| is_weight));
            last_use.is_some_and(|instant| instant > newest.born && one.is_alive_at(instant))
        };
        let used: Vec<&Allocation> = kept.iter().copied().filter(is_used).collect();
        // The newest of three, and the one before it as its teacher, are two thirds of a leak.
        4 * total_size(&used) > 3 * total_size(kept) || self.are_merged(kept, newest.born)
    }

    /// Whether copies of weights are followed by one more, which the program computes and loads into
    /// a model, as it does with their mean. Computing it takes a temporary for each copy that is
    /// read, which tells a mean of all from one of the last few.
    fn are_merged(&self, kept: &[&Allocation], newest: Instant) -> bool {
        let (analysis, tables) = (self.subject.analysis, &self.subject.analysis.capture.tables);
        let Some(&last_load) = self.last_loads.values().max().filter(|&&load| load > newest) else {
            return false;
        };
        let is_computed = |one: &Allocation| {
            let stack = one.block.origin.and_then(|id| tables.origins[id].stack);
            let frames = stack.into_iter().flat_map(|stack| tables.frames_of(stack));
            let mut files = frames.map(|frame| &*tables.strings[tables.frames[frame].file]);
            !files.any(|file| {
                ["serialization.py", "safetensors", "copy.py"]
                    .iter()
                    .any(|name| file.contains(name))
            })
        };
        let sizes: FxHashSet<u64> = (analysis.alive_at(self.subject.id, last_load))
            .filter(|one| {
                one.born > newest && self.last_loads.get(&one.block.address) == Some(&last_load)
            })
            .filter(|one| is_computed(one))
            .map(|one| one.block.size)
            .collect();
        let last_pass = analysis.passes.before(last_load).last().map(|pass| pass.span.last);
        let computing = Span { first: newest.max(last_pass.unwrap_or(newest)), last: last_load };
        let temporaries: u64 = (analysis.capture.allocations.iter())
            .filter(|one| one.device == self.subject.id && computing.saw(one.born))
            .map(|one| one.block.size)
            .sum();
        4 * temporaries > 3 * total_size(kept)
            && kept.iter().all(|one| sizes.contains(&one.block.size))
    }

    /// Whether the tensor belongs to the model that a sweep has called last.
    pub fn is_of_latest(&self, one: &Allocation) -> bool {
        let analysis = self.subject.analysis;
        let category = analysis.known_category(one);
        let is_state = matches!(category, Some(Category::Gradient | Category::OptimizerState));
        let passes = analysis.passes.before(analysis.capture.end());
        let last_call = analysis.passes.at(self.subject.focus().instant).into_iter();
        let last_call = last_call.chain(passes.iter().rev()).find(|pass| pass.is_model());
        (is_state || category.is_some_and(Category::is_parameter))
            && last_call.is_some_and(|call| self.last_run(one) >= Some(call.span.first))
    }

    /// A parent may use the weights of its parts itself, as a fused attention layer does.
    fn last_run(&self, one: &Allocation) -> Option<Instant> {
        let analysis = self.subject.analysis;
        let id = analysis.module_of(one)?;
        // An optimizer may keep the weights of a model that is gone, and whose name a later one has.
        let latest = self.latest_weights.get(&id).filter(|&&latest| latest > one.born);
        if latest.is_some_and(|&latest| !analysis.passes.between(one.born, latest).is_empty()) {
            return None;
        }
        let path = &*analysis.capture.tables.strings[id];
        let parents = path.match_indices('.').map(|(end, _)| &path[..end]);
        parents.chain([path]).filter_map(|path| self.last_runs.get(path).copied()).max()
    }
}
