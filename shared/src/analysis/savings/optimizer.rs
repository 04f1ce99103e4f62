//! The optimizer in use, and the temporaries of its `foreach` path.

use rustc_hash::FxHashMap;

use super::Run;
use super::sketch::{Block, Tensor, after};
use crate::model::Category;

#[derive(Clone, Copy)]
pub struct Optimizer {
    pub name: &'static str,
    pub has_fused_kernel: bool,
    /// The name of its twin in bitsandbytes.
    pub in_8_bits: Option<&'static str>,
}

/// By their files in `torch/optim`. AdamW runs the code of Adam.
const OPTIMIZERS: [(&str, Optimizer); 5] = [
    ("adam.py", Optimizer { name: "AdamW", has_fused_kernel: true, in_8_bits: Some("AdamW8bit") }),
    ("adamw.py", Optimizer { name: "AdamW", has_fused_kernel: true, in_8_bits: Some("AdamW8bit") }),
    ("sgd.py", Optimizer { name: "SGD", has_fused_kernel: true, in_8_bits: Some("SGD8bit") }),
    (
        "rmsprop.py",
        Optimizer { name: "RMSprop", has_fused_kernel: false, in_8_bits: Some("RMSprop8bit") },
    ),
    (
        "adagrad.py",
        Optimizer { name: "Adagrad", has_fused_kernel: false, in_8_bits: Some("Adagrad8bit") },
    ),
];

/// The one of PyTorch's own that has made the largest tensor.
pub fn in_use(run: &Run) -> Option<Optimizer> {
    let is_its = |tensor: &&Tensor| {
        tensor.is(Category::OptimizerState) || tensor.is(Category::OptimizerTemporary)
    };
    let largest = run
        .sketch
        .tensors
        .iter()
        .filter(is_its)
        .max_by_key(|tensor| tensor.allocation.block.size)?;
    run.sketch.frames(largest).find_map(|(file, _)| {
        let file = file.replace('\\', "/");
        let (_, name) = file.rsplit_once("torch/optim/")?;
        OPTIMIZERS.iter().find(|(own, _)| *own == name).map(|&(_, optimizer)| optimizer)
    })
}

/// Without a fused kernel it takes one weight at a time, and then has two temporaries at once.
pub fn fuse<'a>(run: &Run, blocks: &mut Vec<Block<'a>>) {
    let has_kernel = in_use(run).is_some_and(|optimizer| optimizer.has_fused_kernel);
    let mut by_origin = FxHashMap::default();
    for block in blocks {
        let is_foreach = block.has(|tensor| {
            let is_in_foreach = || {
                let mut innermost = run.sketch.frames(tensor).take(4);
                innermost.any(|(_, function)| function.starts_with("_multi_tensor_"))
            };
            tensor.is(Category::OptimizerTemporary)
                && *by_origin.entry(tensor.allocation.block.origin).or_insert_with(is_in_foreach)
        });
        if is_foreach {
            block.freed = after(block.born);
            block.scale(if has_kernel { 0.0 } else { 2.0 });
        }
    }
}
