//! Large buffers that are made and dropped over and over.

use indexmap::IndexMap;

use super::{Namer, Subject};
use crate::analysis::origins::is_churn;
use crate::model::OriginId;
use crate::report::{Finding, short_frame, words};
use crate::units::format_bytes;

const LEAST_BYTES: u64 = 32 << 20;
/// At least one part in this many of the peak.
const LEAST_SHARE: u64 = 20;
const LEAST_COUNT: u64 = 20;

const ADVICE: &str =
    "Work in place or in chunks, or allocate the buffer once and pass it as `out=`.";

/// Of the origin that churns the most bytes.
pub fn find(subject: &Subject, namer: &mut Namer) -> Option<Finding> {
    let (analysis, run) = (subject.analysis, subject.analysis.run.span);
    let least = LEAST_BYTES.max(subject.device.peak.bytes() / LEAST_SHARE);
    // The temporaries of PyTorch's own layers, optimizers and backward pass are not the user's to change.
    let is_direct = |origin: OriginId| {
        analysis.capture.tables.origins[origin]
            .stack
            .is_some_and(|stack| analysis.code.is_direct(stack))
    };
    let mut tallies: IndexMap<_, (u64, u64, u64)> = IndexMap::new();
    for allocation in &analysis.capture.allocations {
        let size = allocation.block.size;
        if size >= least
            && allocation.device == subject.id
            && run.saw(allocation.born)
            && run.saw(allocation.freed)
            && is_churn(allocation)
            && allocation.block.origin.is_some_and(is_direct)
            && let Some(origin) = analysis.folded_origin(allocation)
        {
            let (total, count, largest) = tallies.entry(origin).or_default();
            (*total, *count, *largest) = (*total + size, *count + 1, size.max(*largest));
        }
    }
    let frequent = tallies.into_iter().filter(|(_, (_, count, _))| *count >= LEAST_COUNT);
    let (origin, (total, count, largest)) = frequent.rev().max_by_key(|&(_, tally)| tally)?;
    let names = namer.folded(origin);
    let text = format!(
        "{} makes a buffer of up to {} and drops it at once, {} times: {} in all.",
        short_frame(names.site.as_deref()?),
        format_bytes(largest),
        words::number(count),
        format_bytes(total),
    );
    Some(Finding { location: names.location, ..subject.finding("churn", total, text, ADVICE) })
}
