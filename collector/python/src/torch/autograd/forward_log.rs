//! Which module made each autograd node. A thread numbers its nodes in order, so it is enough to note
//! the next number whenever the running module changes.

use std::collections::{BTreeMap, VecDeque};

use vramscope_shared::model::StringId;

/// Many forward passes of a large model. A node from before them has no module.
const MAX_CHANGES: usize = 1 << 16;
const STRETCH: usize = 512;
/// `DataParallel` starts new threads for every step.
const MAX_THREADS: usize = 256;

#[derive(Default)]
pub struct ForwardLog {
    by_thread: BTreeMap<u64, VecDeque<(u64, Option<StringId>)>>,
}

impl ForwardLog {
    pub fn note(&mut self, thread: u64, next_number: u64, module: Option<StringId>) {
        if self.by_thread.len() >= MAX_THREADS && !self.by_thread.contains_key(&thread) {
            // The oldest thread is mostly the main one, so the next oldest goes.
            let stale = self.by_thread.keys().nth(1).copied();
            stale.map(|stale| self.by_thread.remove(&stale));
        }
        let changes = self.by_thread.entry(thread).or_default();
        if changes.back().is_some_and(|&(number, _)| number == next_number) {
            changes.pop_back();
        } else if changes.len() == MAX_CHANGES {
            changes.pop_front();
        }
        changes.push_back((next_number, module));
    }

    pub fn module_of(&self, thread: u64, number: u64) -> Option<StringId> {
        let changes = self.by_thread.get(&thread)?;
        // Nearly every node is of the latest pass, and older changes have left the cache.
        let (older, newer) = changes.as_slices();
        let mut stretches = [newer, older].into_iter().flat_map(|part| part.rchunks(STRETCH));
        let stretch = stretches.find(|stretch| stretch[0].0 <= number)?;
        stretch[stretch.partition_point(|&(first, _)| first <= number) - 1].1
    }
}
