//! What each allocation is for.
//!
//! The recorder labels weights, gradients and optimizer state. The rest is told apart here, so that
//! the many short-lived allocations need no label.

use indexmap::IndexMap;

use super::Analysis;
use crate::model::{Allocation, Capture, Category, Instant, LabelKey, Marker, Origin, Tables};
use crate::order::largest_first;
use crate::report::CategoryShare;

/// Code outside any module whose allocations are activations all the same: losses, and what
/// `torch.compile` writes.
const COMPUTING_FILES: [&str; 2] = ["/torch/nn/functional.py", "/torchinductor_"];

/// The functions in which data parallelism makes buffers of weights and gradients, which Python
/// never sees as such.
const FSDP_BUFFERS: [(&str, Category); 5] = [
    ("foreach_all_gather", Category::Parameter),
    ("foreach_all_gather_copy_out", Category::Parameter),
    ("_alloc_padded_unsharded_flat_param", Category::Parameter),
    ("foreach_reduce", Category::Gradient),
    ("_get_reduce_scatter_tensors", Category::Gradient),
];
const DDP_BUCKETS: [&str; 2] = ["_ddp_init_helper", "_pre_forward"];
/// Accelerate's offloading brings a weight and takes it away again within the module's call.
const OFFLOADER: (&str, &str) = ("/accelerate/utils/modeling.py", "set_module_tensor_to_device");

/// Exists only for a recording of PyTorch, where what has no label is known to be no weight.
pub struct Unlabelled {
    /// For each origin, the category that its code tells.
    by_origin: Vec<Option<Category>>,
    /// The instants at which backward passes begin and end, in turn.
    backward: Vec<Instant>,
}

impl Unlabelled {
    pub fn new(capture: &Capture) -> Option<Self> {
        let (header, tables) = (&capture.header, &capture.tables);
        (header.source == "capture" && header.libraries.contains_key("python")).then_some(())?;
        let mut backward = Vec::new();
        for (instant, marker) in &capture.markers {
            if let Marker::Phase { names, derived: true } = marker
                && (*names == ["backward"]) == (backward.len() % 2 == 0)
            {
                backward.push(*instant);
            }
        }
        let by_origin = tables.origins.since(0).map(|origin| of_origin(tables, origin)).collect();
        Some(Self { by_origin, backward })
    }

    /// What the backward pass frees was saved for it.
    fn category(&self, allocation: &Allocation) -> Option<Category> {
        let was_saved = || {
            allocation.freed != Instant::NEVER
                && self.backward.partition_point(|&edge| edge <= allocation.freed) % 2 == 1
        };
        let by_fate = || if was_saved() { Category::Activation } else { Category::Other };
        Some(self.by_origin[allocation.block.origin?.index()].unwrap_or_else(by_fate))
    }
}

fn of_origin(tables: &Tables, origin: &Origin) -> Option<Category> {
    let innermost = origin.stack.into_iter().flat_map(|stack| tables.frames_of(stack)).take(4);
    let innermost: Vec<(String, &str)> = (innermost.map(|frame| tables.frames[frame]))
        .map(|it| (tables.strings[it.file].replace('\\', "/"), &*tables.strings[it.function]))
        .collect();
    let is_bucket = innermost.first().is_some_and(|(file, function)| {
        file.ends_with("/torch/nn/parallel/distributed.py") && DDP_BUCKETS.contains(function)
    });
    let buffer = (innermost.iter().filter(|(file, _)| file.contains("/fsdp/")))
        .find_map(|(_, function)| FSDP_BUFFERS.iter().find(|(name, _)| name == function))
        .map_or(is_bucket.then_some(Category::Gradient), |&(_, category)| Some(category));
    let is_offloaded = (innermost.iter())
        .any(|(file, function)| file.ends_with(OFFLOADER.0) && *function == OFFLOADER.1);
    let buffer = buffer.or(is_offloaded.then_some(Category::Parameter));
    let computes = |(file, _): &(String, &str)| COMPUTING_FILES.iter().any(|it| file.contains(it));
    let is_activation = origin.module.is_some()
        || origin.operation.is_some()
        || innermost.first().is_some_and(computes);
    buffer.or(is_activation.then_some(Category::Activation))
}

impl Analysis {
    pub(super) fn category_of(&self, allocation: &Allocation) -> Option<&str> {
        match self.capture.labels_of(allocation).get(LabelKey::Category) {
            Some(label) => Some(&self.capture.tables.strings[label]),
            None => self.unlabelled.as_ref()?.category(allocation).map(Category::name),
        }
    }

    /// Largest first, and what has no category last. Empty if nothing has one.
    pub(super) fn categories<'a>(
        &self,
        alive: impl Iterator<Item = &'a Allocation>,
        total: u64,
    ) -> Vec<CategoryShare> {
        shares(alive.filter_map(|it| Some((self.category_of(it)?, it.block.size))), total)
    }
}

pub fn shares<'a>(parts: impl Iterator<Item = (&'a str, u64)>, total: u64) -> Vec<CategoryShare> {
    let mut sums: IndexMap<&str, u64> = IndexMap::new();
    for (category, bytes) in parts {
        *sums.entry(category).or_default() += bytes;
    }
    largest_first(&mut sums, |&bytes| bytes);
    let rest = total.saturating_sub(sums.values().sum());
    let rest = (rest > 0 && !sums.is_empty()).then_some((None, rest));
    let named = sums.into_iter().map(|(name, bytes)| (Some(name.to_owned()), bytes));
    named.chain(rest).map(|(name, bytes)| CategoryShare { name, bytes }).collect()
}
