//! The ranges that an allocator holds at one instant.

use std::collections::BTreeMap;

use super::Segment;

/// One device's segments by address. An expandable range can be given back in other pieces than it
/// was taken in, so removing cuts through whatever it overlaps.
#[derive(Clone, Debug, Default)]
pub struct SegmentMap {
    by_address: BTreeMap<u64, Segment>,
}

impl SegmentMap {
    pub fn reserve(&mut self, segment: Segment) {
        self.unreserve(&segment);
        self.by_address.insert(segment.address, segment);
    }

    /// Follows one of [`Capture::segment_events`](super::Capture::segment_events).
    pub fn apply(&mut self, segment: Segment, taken: bool) {
        if taken { self.reserve(segment) } else { drop(self.unreserve(&segment)) }
    }

    /// Returns the parts of `gone` that were reserved.
    pub fn unreserve(&mut self, gone: &Segment) -> Vec<Segment> {
        let end_of = |segment: &Segment| segment.address.saturating_add(segment.size);
        let overlapped: Vec<Segment> = (self.by_address.range(..end_of(gone)).rev())
            .map(|(_, segment)| *segment)
            .take_while(|segment| end_of(segment) > gone.address)
            .collect();
        for &segment in &overlapped {
            self.by_address.remove(&segment.address);
            let sides = [(segment.address, gone.address), (end_of(gone), end_of(&segment))];
            for (address, end) in sides.into_iter().filter(|(address, end)| address < end) {
                self.by_address
                    .insert(address, Segment { address, size: end - address, ..segment });
            }
        }
        let part = |segment: Segment| {
            let address = segment.address.max(gone.address);
            Segment { address, size: end_of(&segment).min(end_of(gone)) - address, ..segment }
        };
        overlapped.into_iter().rev().map(part).collect()
    }

    /// The segment in which `address` lies.
    pub fn containing(&self, address: u64) -> Option<&Segment> {
        let (_, segment) = self.by_address.range(..=address).next_back()?;
        (address - segment.address < segment.size).then_some(segment)
    }

    /// In the order of their addresses.
    pub fn iter(&self) -> impl Iterator<Item = &Segment> {
        self.by_address.values()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn range(address: u64, size: u64) -> Segment {
        Segment { address, size, placement: 0.into(), expandable: true }
    }

    #[test]
    fn unreserving_cuts_through_several_ranges() {
        let mut map = SegmentMap::default();
        for address in [100, 200, 300] {
            map.reserve(range(address, 100));
        }
        let parts = map.unreserve(&range(150, 170));
        assert_eq!(parts, [range(150, 50), range(200, 100), range(300, 20)]);
        assert_eq!(map.iter().copied().collect::<Vec<_>>(), [range(100, 50), range(320, 80)]);
        assert_eq!(map.containing(149), Some(&range(100, 50)));
        assert_eq!(map.containing(150), None);
    }
}
