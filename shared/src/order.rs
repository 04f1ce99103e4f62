//! Stable sorting with one copy of the algorithm.
//!
//! The standard sorts compile to 5 KB at each call, which in all is a tenth of the page's download.
//! They are quicker, and so stay for a trace's memory events and a checkpoint's allocations.

use std::cmp::Ordering;

pub trait Order<T> {
    fn order_by(&mut self, compare: impl Fn(&T, &T) -> Ordering);

    /// Works out each key once.
    fn order_by_key<K: Ord>(&mut self, key: impl FnMut(&T) -> K);

    fn order(&mut self)
    where
        T: Ord,
    {
        self.order_by(T::cmp);
    }
}

impl<T> Order<T> for [T] {
    fn order_by(&mut self, compare: impl Fn(&T, &T) -> Ordering) {
        let sources = sorted_positions(self.len(), &|a, b| compare(&self[a], &self[b]));
        rearrange(sources, &mut |a, b| self.swap(a, b));
    }

    fn order_by_key<K: Ord>(&mut self, key: impl FnMut(&T) -> K) {
        let keys: Vec<K> = self.iter().map(key).collect();
        let sources = sorted_positions(keys.len(), &|a, b| keys[a].cmp(&keys[b]));
        rearrange(sources, &mut |a, b| self.swap(a, b));
    }
}

/// Puts the entry with the most bytes first. Equal ones keep their order.
pub fn largest_first<K, V, S>(map: &mut indexmap::IndexMap<K, V, S>, bytes: impl Fn(&V) -> u64) {
    let keys: Vec<u64> = map.values().map(bytes).collect();
    let sources = sorted_positions(keys.len(), &|a, b| keys[b].cmp(&keys[a]));
    rearrange(sources, &mut |a, b| map.swap_indices(a, b));
}

/// For a B-tree, in place of `collect`, which brings a sort of its own.
pub fn gather<T, C: Default + Extend<T>>(items: impl IntoIterator<Item = T>) -> C {
    let mut collection = C::default();
    collection.extend(items);
    collection
}

#[inline(never)]
fn sorted_positions(length: usize, compare: &dyn Fn(usize, usize) -> Ordering) -> Vec<usize> {
    let mut positions: Vec<usize> = (0..length).collect();
    positions.sort_by(|&a, &b| compare(a, b));
    positions
}

/// Brings the item from `sources[at]` to each `at`, one cycle after another.
#[inline(never)]
fn rearrange(mut sources: Vec<usize>, swap: &mut dyn FnMut(usize, usize)) {
    for first in 0..sources.len() {
        let mut at = first;
        while sources[at] != first {
            let source = std::mem::replace(&mut sources[at], at);
            swap(at, source);
            at = source;
        }
        sources[at] = at;
    }
}

#[cfg(test)]
mod tests {
    use std::cmp::Reverse;

    use super::*;

    proptest::proptest! {
        #[test]
        fn the_order_is_that_of_the_standard_stable_sort(keys: Vec<u8>) {
            let items: Vec<_> = keys.iter().map(|key| u64::from(key % 16)).enumerate().collect();
            let [mut expected, mut by_key, mut by_comparison] = [(); 3].map(|()| items.clone());
            let mut map: indexmap::IndexMap<_, _> = items.into_iter().collect();
            expected.sort_by_key(|item| Reverse(item.1));
            by_key.order_by_key(|item| Reverse(item.1));
            by_comparison.order_by(|a, b| b.1.cmp(&a.1));
            largest_first(&mut map, |&bytes| bytes);
            assert_eq!([by_key, by_comparison, map.into_iter().collect()], [(); 3].map(|()| expected.clone()));
        }
    }
}
