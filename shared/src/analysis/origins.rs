//! What each origin allocated over the whole run, which shows scratch buffers that no peak holds.

use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::Analysis;
use super::names::{FoldedOrigin, Namer};
use crate::model::{Allocation, DeviceId};
use crate::order::largest_first;
use crate::report::{OriginTotals, Totals};

/// Counted in events, not in time, so that it means the same on any card. An activation lives for
/// hundreds.
const LONGEST_CHURN_LIFE: u32 = 16;

#[derive(Default)]
struct Tally {
    count: u64,
    total_bytes: u64,
    max_bytes: u64,
    freed: u64,
    life_ticks: u128,
    churn_bytes: u64,
}

/// Whether a freed allocation was dropped at once.
pub(super) fn is_churn(allocation: &Allocation) -> bool {
    allocation.freed.0 - allocation.born.0 <= LONGEST_CHURN_LIFE
}

impl Analysis {
    /// What was alive when the run began counts only when it is freed, and only in the totals.
    pub(super) fn totals(
        &self,
        device: DeviceId,
        namer: &mut Namer,
    ) -> (Totals, Vec<OriginTotals>) {
        let (capture, run) = (&self.capture, self.run.span);
        let mut totals = Totals::default();
        let mut tallies: IndexMap<FoldedOrigin, Tally, FxBuildHasher> = IndexMap::default();
        // Folding takes several look-ups, so it is done once for each origin and set of labels.
        let mut rows = FxHashMap::default();
        for allocation in capture.allocations.iter().filter(|found| found.device == device) {
            let (size, freed) = (allocation.block.size, run.saw(allocation.freed));
            totals.freed_count += u64::from(freed);
            totals.freed_bytes += size * u64::from(freed);
            if allocation.held || !run.saw(allocation.born) {
                continue;
            }
            totals.allocated_count += 1;
            totals.allocated_bytes += size;
            totals.smallest_bytes =
                Some(totals.smallest_bytes.map_or(size, |least| least.min(size)));
            totals.largest_bytes = totals.largest_bytes.max(Some(size));
            let row =
                rows.entry((allocation.block.origin, allocation.labels)).or_insert_with(|| {
                    let entry = tallies.entry(self.folded_origin(allocation)?);
                    let row = entry.index();
                    entry.or_default();
                    Some(row)
                });
            let Some(row) = *row else { continue };
            let tally = &mut tallies[row];
            tally.count += 1;
            tally.total_bytes += size;
            tally.max_bytes = tally.max_bytes.max(size);
            if freed {
                tally.freed += 1;
                tally.churn_bytes += size * u64::from(is_churn(allocation));
                let life = capture.time_at(allocation.freed) - capture.time_at(allocation.born);
                tally.life_ticks += u128::from(life);
            }
        }
        totals.mean_bytes = totals.allocated_bytes.checked_div(totals.allocated_count);
        largest_first(&mut tallies, |tally| tally.total_bytes);
        let origins = tallies.into_iter().take(self.top).map(|(origin, tally)| OriginTotals {
            origin: namer.folded(origin),
            count: tally.count,
            total_bytes: tally.total_bytes,
            max_bytes: tally.max_bytes,
            freed: tally.freed,
            churn_bytes: Some(tally.churn_bytes),
            mean_life_s: (tally.life_ticks.checked_div(tally.freed.into()))
                .and_then(|ticks| self.seconds(ticks as u64)),
        });
        (totals, origins.collect())
    }
}
