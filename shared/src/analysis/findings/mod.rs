//! What is wrong, by how many bytes and at which line. One module to a kind.

mod blind_spots;
mod churn;
mod coverage;
mod fragmentation;
mod garbage;
mod graph_pools;
mod growth;
mod kept_models;
mod leak;
mod loops;
mod oom;
mod pinned;
mod release_held;
mod slowdown;
mod stale;
mod streams;

use std::cmp::Reverse;

use indexmap::IndexMap;
use rustc_hash::FxHashSet;
use serde::{Deserialize, Serialize};

pub(super) use self::blind_spots::BlindSpot;
use super::Analysis;
use super::holders::Searched;
use super::names::Namer;
use crate::analysis::{DeviceReport, HeldBy, Moment, OomReport, Release};
use crate::model::{
    Allocation, DeviceId, DeviceKind, Instant, Kind, Location, Occasion, OriginId, gpu_beside,
    is_gpu,
};

/// From the most to the least urgent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FindingKind {
    Oom,
    Leak,
    Garbage,
    Stale,
    ReleaseHeld,
    Fragmentation,
    Churn,
    Slowdown,
    Coverage,
}

impl FindingKind {
    pub const ALL: [Self; 9] = [
        Self::Oom,
        Self::Leak,
        Self::Garbage,
        Self::Stale,
        Self::ReleaseHeld,
        Self::Fragmentation,
        Self::Churn,
        Self::Slowdown,
        Self::Coverage,
    ];

    /// As the JSON and `check --deny` have it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Oom => "oom",
            Self::Leak => "leak",
            Self::Garbage => "garbage",
            Self::Stale => "stale",
            Self::ReleaseHeld => "release_held",
            Self::Fragmentation => "fragmentation",
            Self::Churn => "churn",
            Self::Slowdown => "slowdown",
            Self::Coverage => "coverage",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    pub kind: FindingKind,
    pub device: Option<String>,
    pub cause: Option<String>,
    pub bytes: Option<u64>,
    #[serde(rename = "where")]
    pub location: Option<Location>,
    /// The released model that it is about.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    /// The position of that release in the report.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub release: Option<usize>,
    /// The evidence, in sentences.
    pub text: String,
    /// What to try.
    pub advice: String,
    /// Largest first. Empty where the source has no search of the program's references.
    #[serde(default)]
    pub holders: Vec<HeldBy>,
    /// What a leak has piled up.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kept_bytes: Option<u64>,
    /// The step, or the turn of the loop, in which the leaks fill the card. The first is 0.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub full_at_step: Option<u64>,
    /// What further lines add in each step, which leak too and have no finding of their own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub other_lines_bytes: Option<u64>,
    /// Whether a leak is counted in turns of a loop, and not in steps.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub per_turn: bool,
    /// When each of the allocations was made that it says are not needed.
    #[serde(skip)]
    pub births: Births,
}

/// Only the analysis needs them, so a finding that was read from JSON equals the one that was written.
#[derive(Clone, Debug, Default)]
pub struct Births(pub(in crate::analysis) Vec<Instant>);

impl PartialEq for Births {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Births {
    fn of<'a>(allocations: impl IntoIterator<Item = &'a &'a Allocation>) -> Self {
        Self(allocations.into_iter().filter(|one| !one.held).map(|one| one.born).collect())
    }
}

impl Finding {
    /// The `cause` of a fragmentation finding about a cache on streams that are no longer used.
    pub const STREAMS: &str = "streams";
    /// The `cause` of one about the pools of CUDA graphs.
    pub const GRAPH_POOLS: &str = "graph_pools";
    /// The `cause` of one about pinned memory that is rounded up.
    pub const ROUNDING: &str = "rounding";
    /// The `cause` of a leak of memory that PyTorch's allocator does not hold.
    pub const OUTSIDE: &str = "outside";

    fn new(kind: FindingKind, device: Option<String>, text: String, advice: &str) -> Self {
        Self {
            kind,
            device,
            cause: None,
            bytes: None,
            location: None,
            model: None,
            release: None,
            text,
            advice: advice.to_owned(),
            holders: Vec::new(),
            kept_bytes: None,
            full_at_step: None,
            other_lines_bytes: None,
            per_turn: false,
            births: Births::default(),
        }
    }
}

/// What the finders look at.
struct Subject<'a> {
    analysis: &'a Analysis,
    id: DeviceId,
    device: &'a DeviceReport,
    searches: Vec<Searched<'a>>,
    /// The last that reached the program, since that is the one that ends it.
    oom: Option<&'a OomReport>,
}

/// Memory that is not needed is worth a finding from so many bytes, and one part in so many.
const LEAST_WASTED_BYTES: u64 = 32 << 20;
const LEAST_WASTED_SHARE: u64 = 10;

impl<'a> Subject<'a> {
    fn new(analysis: &'a Analysis, id: DeviceId, device: &'a DeviceReport) -> Self {
        let oom = device.ooms.iter().rfind(|oom| !oom.operator_went_on);
        Self { analysis, id, device, searches: analysis.searches(id), oom }
    }

    fn finding(&self, kind: FindingKind, bytes: u64, text: String, advice: &str) -> Finding {
        Finding {
            bytes: Some(bytes),
            ..Finding::new(kind, Some(self.device.id.clone()), text, advice)
        }
    }

    /// The moment at which memory is scarcest: the OOM, or else the peak.
    fn focus(&self) -> &'a Moment {
        self.oom.map_or(&self.device.peak, |oom| &oom.moment)
    }

    fn focus_in_words(&self) -> &'static str {
        if self.oom.is_some() { "when it runs out" } else { "at the peak" }
    }

    /// The search that was made for the OOM.
    fn search_at_oom(&self) -> Option<&Searched<'a>> {
        let instant = self.oom?.moment.instant;
        let next = self.searches.iter().find(|search| search.instant > instant)?;
        (next.occasion == Occasion::OutOfMemory).then_some(next)
    }

    /// Those that show how things stood at the focus, or before it.
    fn searches_until_focus(&self) -> impl Iterator<Item = &Searched<'a>> {
        let earlier = self.searches.iter().filter(|search| search.instant <= self.focus().instant);
        earlier.filter(|search| search.occasion != Occasion::End).chain(self.search_at_oom())
    }

    /// Whether to save `bytes` at the focus would be worth the user's while.
    fn matters(&self, bytes: u64) -> bool {
        let lacking = self.oom.and_then(|oom| oom::shortfall_of_job(self.analysis, oom));
        let is_large = bytes >= self.focus().bytes() / LEAST_WASTED_SHARE;
        bytes >= LEAST_WASTED_BYTES && (is_large || lacking.is_some_and(|lacking| bytes >= lacking))
    }

    /// The line that made the most of `allocations`.
    fn line_of(&self, allocations: &[&Allocation], namer: &mut Namer) -> Option<Location> {
        let mut lines: IndexMap<OriginId, u64> = IndexMap::new();
        for allocation in allocations {
            *lines.entry(allocation.block.origin?).or_default() += allocation.block.size;
        }
        namer.exact(*lines.iter().rev().max_by_key(|&(_, bytes)| bytes)?.0).location
    }
}

fn total_size(allocations: &[&Allocation]) -> u64 {
    allocations.iter().map(|allocation| allocation.block.size).sum()
}

/// `train.py:7 in main`, for a sentence.
fn place(location: Option<&Location>) -> String {
    location.map_or("code with no stack".to_owned(), Location::short)
}

impl Analysis {
    /// Whether advice to set `expandable_segments` comes too late: it is set, or the tracking
    /// allocator serves the device.
    pub(super) fn maps_memory(&self, id: DeviceId) -> bool {
        let tables = &self.capture.tables;
        let mut settings = self.capture.header.settings.allocator.iter();
        let own = tables.placements.iter().filter(|(_, placement)| placement.device == id);
        let mut kinds = own.filter_map(|(_, placement)| placement.kind);
        settings.any(|(key, value)| {
            format!("{key}:{value}").replace(' ', "").contains("expandable_segments:True")
        }) || kinds.any(|kind| Kind::named(&tables.strings[kind]).is_some())
    }

    /// Ranked by kind, then by bytes. Beside a GPU that is used, the CPU counts only if it ran out.
    /// Each OOM is given its cause too, which depends on the findings.
    pub(super) fn findings(
        &self,
        ids: &[DeviceId],
        devices: &mut [DeviceReport],
        releases: &[Release],
        namer: &mut Namer,
    ) -> Vec<Finding> {
        let has_gpu = devices.iter().any(|device| is_gpu(&device.id) && device.peak.bytes() > 0);
        let mut findings = Vec::new();
        let mut outside = self.leaks_outside(ids, devices, namer);
        for (&id, device) in ids.iter().zip(devices.iter_mut()) {
            let subject = Subject::new(self, id, device);
            let mut found = match DeviceKind::of(&device.id) {
                DeviceKind::Pinned => Vec::from_iter(pinned::find(&subject, namer)),
                DeviceKind::Host if has_gpu => Vec::new(),
                DeviceKind::Outside => Vec::new(),
                DeviceKind::Gpu | DeviceKind::Host => faults(&subject, releases, namer),
            };
            found.extend(outside.extract_if(.., |leak| leak.device.as_ref() == Some(&device.id)));
            let last = subject.oom.map(|oom| oom::diagnosed(&subject, oom, &found));
            found.extend(last.as_ref().map(|oom| oom::finding(&subject, oom)));
            for oom in &mut device.ooms {
                match last.as_ref().filter(|last| last.moment.instant == oom.moment.instant) {
                    Some(last) => *oom = last.clone(),
                    None => self.diagnose_alone(id, oom),
                }
            }
            findings.append(&mut found);
        }
        findings.append(&mut outside);
        findings.extend(slowdown::find(self, devices));
        findings.sort_by_key(|finding| (finding.kind, Reverse(finding.bytes)));
        findings
    }

    /// Each is a finding of the GPU that it fills.
    fn leaks_outside(
        &self,
        ids: &[DeviceId],
        devices: &[DeviceReport],
        namer: &mut Namer,
    ) -> Vec<Finding> {
        let mut leaks = Vec::new();
        for (&id, device) in ids.iter().zip(devices) {
            if DeviceKind::of(&device.id) == DeviceKind::Outside {
                let found =
                    leak::find(&Subject::new(self, id, device), &mut FxHashSet::default(), namer);
                leaks.extend(found.into_iter().map(|leak| Finding {
                    device: Some(gpu_beside(&device.id)),
                    cause: Some(Finding::OUTSIDE.to_owned()),
                    births: Births::default(),
                    ..leak
                }));
            }
        }
        leaks
    }
}

/// Memory gets one explanation: garbage is no leak, and what leaks is not also stale.
fn faults(subject: &Subject, releases: &[Release], namer: &mut Namer) -> Vec<Finding> {
    let mut explained = FxHashSet::default();
    let mut found = Vec::from_iter(garbage::find(subject, &mut explained, namer));
    found.extend(leak::find(subject, &mut explained, namer));
    found.extend(stale::find(subject, &explained, namer));
    found.extend(release_held::find(subject, releases));
    let stranded = streams::find(subject, namer);
    let stranded_bytes = stranded.as_ref().and_then(|finding| finding.bytes).unwrap_or(0);
    found.extend(stranded);
    found.extend(graph_pools::find(subject));
    found.extend(fragmentation::find(subject, stranded_bytes));
    found.extend(churn::find(subject, namer));
    found.extend(coverage::find(subject));
    found
}
