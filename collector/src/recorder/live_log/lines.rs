//! What the live log says. The text is escaped afterwards, a line at a time.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use vramscope_shared::model::{Block, DeviceId, OutOfMemory};
use vramscope_shared::report::words;
use vramscope_shared::units::format_bytes;

use super::names::Names;
use super::usage::Usage;

const HOLDERS: usize = 10;

/// `peak 1,536 MiB = large 1,533 MiB + small 3.00 MiB, reserved 1,600 MiB; at train.py:7 in main`
pub fn peak(names: &mut Names, device: DeviceId, usage: &Usage, block: &Block) -> String {
    let (levels, origin) = (levels(names, device, usage), names.whole_origin(block.origin));
    format!("{} peak {levels}; {origin}", names.device(device).id)
}

/// `alloc 4096 B small at 0x7f00, in use 1.50 MiB; train.py:7 in main`
pub fn change(
    names: &mut Names,
    verb: &str,
    device: DeviceId,
    usage: &Usage,
    it: &Block,
) -> String {
    let kind = names.kind(it.placement).map(|kind| format!(" {kind}")).unwrap_or_default();
    let (origin, in_use) = (names.whole_origin(it.origin), size(usage.bytes));
    let (device, bytes, address) = (&names.device(device).id, it.size, it.address);
    format!("{device} {verb} {bytes} B{kind} at {address:#x}, in use {in_use}; {origin}")
}

/// The first line of a failure, which needs nothing of the device.
pub fn request(names: &mut Names, oom: &OutOfMemory) -> String {
    let known = |label, bytes: Option<u64>| bytes.map(|bytes| format!(", {label} {}", size(bytes)));
    let room: String = [known("free", oom.free_bytes), known("limit", oom.limit_bytes)]
        .into_iter()
        .flatten()
        .collect();
    let origin = oom.origin.map(|id| format!("; {}", names.whole_origin(Some(id))));
    let (device, asked) = (&oom.device, size(oom.request_bytes));
    format!("{device} out of memory: asked for {asked}{room}{}", origin.unwrap_or_default())
}

/// A device's totals, and the lines of code that hold its memory.
pub fn state(names: &mut Names, device: DeviceId, usage: &Usage) -> Vec<String> {
    let mut places: BTreeMap<String, (u64, usize)> = BTreeMap::new();
    for block in usage.live.values() {
        let (bytes, count) = places.entry(names.origin(block.origin).place.clone()).or_default();
        (*bytes, *count) = (*bytes + block.size, *count + 1);
    }
    let mut rows: Vec<_> = places.into_iter().collect();
    rows.sort_by_key(|&(_, (bytes, _))| Reverse(bytes));
    if rows.len() > HOLDERS + 1 {
        let rest = rows.split_off(HOLDERS);
        let sum = rest.iter().fold((0, 0), |sum, (_, it)| (sum.0 + it.0, sum.1 + it.1));
        rows.push((words::counted(rest.len(), "more line"), sum));
    }
    let (levels, peak) = (levels(names, device, usage), size(usage.peak));
    let totals = format!("  {} in use {levels}, peak {peak}", names.device(device).id);
    let row = |(place, (bytes, count)): (String, (u64, usize))| {
        format!("  {:>12} in {:<12} {place}", size(bytes), words::counted(count, "block"))
    };
    std::iter::once(totals).chain(rows.into_iter().map(row)).collect()
}

fn levels(names: &mut Names, device: DeviceId, usage: &Usage) -> String {
    let mut kinds: BTreeMap<Option<String>, u64> = BTreeMap::new();
    for (&placement, &bytes) in usage.by_placement.iter().filter(|&(_, &bytes)| bytes > 0) {
        *kinds.entry(names.kind(placement).map(str::to_owned)).or_default() += bytes;
    }
    let mut text = size(usage.bytes);
    if kinds.keys().any(Option::is_some) {
        let part = |(kind, &bytes): (&Option<String>, &u64)| {
            format!("{} {}", kind.as_deref().unwrap_or("other"), size(bytes))
        };
        text += &format!(" = {}", kinds.iter().map(part).collect::<Vec<_>>().join(" + "));
    }
    if names.device(device).knows_reserved {
        text += &format!(", reserved {}", size(usage.reserved()));
    }
    text
}

/// Three digits of GiB would hide a step of 64 MiB.
fn size(bytes: u64) -> String {
    match bytes >> 20 {
        0..1000 => format_bytes(bytes),
        mib => format!("{} MiB", words::number(mib)),
    }
}
