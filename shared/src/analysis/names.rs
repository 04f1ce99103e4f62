//! Puts origins into words, and collects the stacks that those words refer to.

use rustc_hash::FxHashMap;

use super::{Analysis, Moment, OomReport, OriginNames, Stacks};
use crate::model::{
    Allocation, Capture, Category, LabelKey, Origin, OriginId, OutOfMemory, StackId, StringId,
    Table,
};

/// Module paths with their layer numbers folded, so that the layers of a model share a row.
pub struct FoldedModules {
    paths: Table<StringId, String>,
    /// For each of the capture's strings that is a module path, its entry in `paths`.
    folded: Vec<Option<StringId>>,
}

impl FoldedModules {
    pub fn new(capture: &Capture) -> Self {
        let tables = &capture.tables;
        let running = tables.origins.since(0).filter_map(|origin| origin.module);
        let labelled = capture.labels.since(0).filter_map(|labels| labels.get(LabelKey::Module));
        let (mut paths, mut folded) = (Table::default(), vec![None; tables.strings.len()]);
        for module in running.chain(labelled) {
            folded[module.index()]
                .get_or_insert_with(|| paths.intern(fold(&tables.strings[module])));
        }
        Self { paths, folded }
    }
}

pub fn fold(path: &str) -> String {
    let fold_part = |(depth, part): (usize, &str)| {
        let stem = part.trim_end_matches(|character: char| character.is_ascii_digit());
        // Other numbers, as in `ln_1`, tell apart the parts of one layer.
        let is_counted = stem.is_empty() || stem.ends_with("layer_") || stem.ends_with("block_");
        if depth > 0 && stem != part && is_counted { format!("{stem}*") } else { part.to_owned() }
    };
    Vec::from_iter(path.split('.').enumerate().map(fold_part)).join(".")
}

/// An origin whose module is an entry of [`FoldedModules`], not of the capture's strings.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FoldedOrigin(Origin);

impl Analysis {
    /// The module that owns an allocation, or else the one that was running when it was made.
    pub(super) fn module_of(&self, allocation: &Allocation) -> Option<StringId> {
        let running = || self.capture.tables.origins[allocation.block.origin?].module;
        let labels = self.capture.labels_of(allocation);
        let is_workspace = |tag| &*self.capture.tables.strings[tag] == Category::WORKSPACE_TAG;
        if labels.get(LabelKey::TensorTag).is_some_and(is_workspace) {
            None
        } else {
            labels.get(LabelKey::Module).or_else(running)
        }
    }

    /// The origin with the module that was running. A label is given only to what a search meets, so
    /// it would part the allocations of a line that survive from those that were freed. Gradients go
    /// without theirs, since each of the models that a sweep keeps has a name of its own.
    pub(super) fn made_at(&self, allocation: &Allocation) -> Option<FoldedOrigin> {
        let origin = self.capture.tables.origins[allocation.block.origin?];
        let is_gradient = || self.known_category(allocation) == Some(Category::Gradient);
        let module = origin.module.filter(|_| origin.operation.is_none() || !is_gradient());
        let module = module.and_then(|id| self.modules.folded[id.index()]);
        Some(FoldedOrigin(Origin { module, ..origin }))
    }

    /// `None` for an allocation that is not listed.
    pub(super) fn folded_origin(&self, allocation: &Allocation) -> Option<FoldedOrigin> {
        let origin = self.capture.tables.origins[allocation.block.origin?];
        let module = self.module_of(allocation).and_then(|id| self.modules.folded[id.index()]);
        Some(FoldedOrigin(Origin { module, ..origin }))
    }
}

/// Stacks get their keys in the order in which they are named, so that a report does not depend on
/// how its file numbers them.
pub struct Namer<'a> {
    analysis: &'a Analysis,
    keys: FxHashMap<StackId, usize>,
}

impl<'a> Namer<'a> {
    pub fn new(analysis: &'a Analysis) -> Self {
        Self { analysis, keys: FxHashMap::default() }
    }

    pub fn folded(&mut self, FoldedOrigin(origin): FoldedOrigin) -> OriginNames {
        let module = origin.module.map(|id| self.analysis.modules.paths[id].clone());
        OriginNames { module, ..self.without_module(origin) }
    }

    pub fn exact(&mut self, origin: OriginId) -> OriginNames {
        let tables = &self.analysis.capture.tables;
        let origin = tables.origins[origin];
        OriginNames { module: tables.text(origin.module), ..self.without_module(origin) }
    }

    pub fn oom(&mut self, oom: &OutOfMemory, moment: Moment) -> OomReport {
        OomReport {
            request_bytes: oom.request_bytes,
            free_bytes: oom.free_bytes,
            limit_bytes: oom.limit_bytes,
            is_uncapped: oom.is_uncapped,
            is_driver_call: oom.is_driver_call,
            phase: moment.phase.clone(),
            origin: oom.origin.map(|origin| self.exact(origin)).unwrap_or_default(),
            moment,
            cause: None,
            cause_bytes: None,
            holders: Vec::new(),
            caught: false,
            stream: oom.stream,
            own_gap_bytes: None,
            other_gap_bytes: None,
            operator_went_on: false,
            advice: None,
        }
    }

    fn without_module(&mut self, origin: Origin) -> OriginNames {
        let (tables, code) = (&self.analysis.capture.tables, &self.analysis.code);
        let describe = |frame| tables.location(frame);
        let next_key = self.keys.len() + 1;
        OriginNames {
            module: None,
            tag: tables.text(origin.tag),
            operation: tables.text(origin.operation),
            location: origin.stack.and_then(|stack| code.location(stack)).map(describe),
            site: origin.stack.and_then(|stack| code.site(stack)).map(describe),
            is_under_trainer: origin.stack.is_some_and(|stack| code.is_under_trainer(stack)),
            stack: origin.stack.map(|stack| self.keys.entry(stack).or_insert(next_key).to_string()),
        }
    }

    pub fn into_stacks(self) -> Stacks {
        let (tables, code) = (&self.analysis.capture.tables, &self.analysis.code);
        let mut stacks = Stacks::default();
        for (stack, key) in self.keys {
            let frames = || tables.frames_of(stack);
            let own = frames().enumerate().filter(|&(_, frame)| code.is_own(frame));
            let texts = frames().map(|frame| tables.location(frame));
            stacks.own_frames.insert(key.to_string(), own.map(|(index, _)| index).collect());
            stacks.frames.insert(key.to_string(), texts.collect());
        }
        stacks
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_whole_numbers_below_the_model_are_folded() {
        assert_eq!(super::fold("unet.blocks.12.attn.0"), "unet.blocks.*.attn.*");
        assert_eq!(super::fold("7.conv1.fc2"), "7.conv1.fc2");
    }
}
