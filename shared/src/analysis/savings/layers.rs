//! The block that a model repeats, and each call of it.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::{FxHashMap, FxHashSet};

use super::sketch::{Sketch, Tensor};
use crate::model::Instant;

/// Diffusers checkpoints the blocks inside these lists, and not the stages themselves.
const STAGES: [&str; 3] = ["down_blocks", "up_blocks", "attentions"];

/// It checkpoints those of these lists, even where a stage has only one.
const BLOCK_LISTS: [&str; 2] = ["resnets", "transformer_blocks"];

pub struct Layers<'a> {
    /// For each module that lies in a repeated block, that block.
    blocks: FxHashMap<&'a str, &'a str>,
}

/// One call of a block in a forward pass.
pub struct LayerCall<'a> {
    pub block: &'a str,
    /// Positions in the sketch's tensors.
    pub tensors: std::ops::Range<usize>,
    /// When the next thing was made.
    pub end: Instant,
}

/// Each numbered module on the way to `path`, outermost first, with the list that it is in.
pub fn numbered_prefixes(path: &str) -> impl Iterator<Item = (&str, &str)> {
    let ends = path.match_indices('.').map(|(end, _)| end).chain([path.len()]);
    ends.filter_map(|end| {
        let prefix = &path[..end];
        let list = prefix.trim_end_matches(|character: char| character.is_ascii_digit());
        (list.len() < end && list.contains('.') && list.ends_with(['.', '_']))
            .then_some((list, prefix))
    })
}

impl<'a> Layers<'a> {
    pub fn new(sketch: &Sketch<'a>) -> Self {
        let modules = sketch.tensors.iter().map(|tensor| tensor.module);
        let paths: FxHashSet<&str> = modules.filter(|path| !path.is_empty()).collect();
        let mut lists = BTreeMap::<&str, BTreeMap<&str, BTreeSet<&str>>>::new();
        for path in &paths {
            for (list, member) in numbered_prefixes(path).filter(|(_, member)| member != path) {
                let parts = lists.entry(list).or_default().entry(member).or_default();
                parts.insert(&path[member.len()..]);
            }
        }
        // The first block of a stage may have a part that the others lack.
        lists.retain(|list, members| {
            let mut neighbours = members.values().zip(members.values().skip(1));
            let name = list.trim_end_matches('.').rsplit('.').next().unwrap_or_default();
            let repeats = neighbours.any(|(one, next)| one.is_subset(next) || next.is_subset(one));
            BLOCK_LISTS.contains(&name) || (repeats && !STAGES.contains(&name))
        });
        let block = |path: &'a str| {
            let mut prefixes = numbered_prefixes(path);
            prefixes.find(|(list, _)| lists.contains_key(list)).map(|(_, member)| (path, member))
        };
        Self { blocks: paths.iter().copied().filter_map(block).collect() }
    }

    pub fn block_of(&self, module: &str) -> Option<&'a str> {
        self.blocks.get(module).copied()
    }

    pub fn count(&self) -> usize {
        self.blocks.values().collect::<BTreeSet<_>>().len()
    }

    pub fn calls(&self, sketch: &Sketch<'a>) -> Vec<LayerCall<'a>> {
        let mut calls: Vec<LayerCall> = Vec::new();
        let mut is_open = false;
        // cuBLAS's workspace is of no module, and does not end a call.
        let is_counted = |(_, tensor): &(usize, &Tensor)| {
            !tensor.module.is_empty() || !tensor.is_of_forward_pass()
        };
        for (index, tensor) in sketch.tensors.iter().enumerate().filter(is_counted) {
            let pass = tensor.pass.filter(|pass| pass.is_model());
            let (block, born) = (self.block_of(tensor.module).zip(pass), tensor.allocation.born);
            match (calls.last_mut().filter(|_| is_open), block) {
                (Some(call), Some((block, _))) if call.block == block && born <= call.end => {
                    call.tensors.end = index + 1;
                }
                (open, _) => {
                    if let Some(call) = open {
                        call.end = call.end.min(born);
                    }
                    calls.extend(block.map(|(block, pass)| LayerCall {
                        block,
                        tensors: index..index + 1,
                        end: pass.span.last,
                    }));
                    is_open = block.is_some();
                }
            }
        }
        calls
    }
}

#[cfg(test)]
mod tests {
    use super::numbered_prefixes;

    #[test]
    fn a_number_counts_after_a_dot_or_an_underscore() {
        let found = |path| numbered_prefixes(path).map(|(_, member)| member).collect::<Vec<_>>();
        assert_eq!(found("net.layer1.0.conv2"), ["net.layer1.0"]);
        assert_eq!(
            found("vit.layers.layer_3.mlp.0"),
            ["vit.layers.layer_3", "vit.layers.layer_3.mlp.0"]
        );
        assert_eq!(found("text_encoder_2.norm"), [""; 0]);
    }
}
