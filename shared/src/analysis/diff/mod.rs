//! What changed between two runs. It needs only their reports, which should list every group.

mod contrast;
mod files;
mod frames;
mod lines;
mod tree;

use std::cmp::Reverse;

use indexmap::IndexMap;

pub use self::contrast::{Baseline, Contrast, DiffAt};
use self::frames::{FrameKey, FrameMatch};
use crate::order::{Order, largest_first};
use crate::report::{
    Change, DeviceDiff, DeviceReport, Diff, ModelChange, Moment, OriginNames, PeakDiff, PhaseDiff,
    PhaseReport, Report, SCHEMA_VERSION, Side, difference, words,
};

/// Of the earlier run, and of the later.
type Pair<T> = [T; 2];

const DERIVED_OPTIMIZER: &str = "optimizer";

impl Diff {
    pub fn new(before: &Report, after: &Report) -> Self {
        let reports = [before, after];
        let matcher = Matcher::new(reports);
        let mut pairs = pair_devices(reports);
        let mut warnings = warnings(reports, &matcher);
        let is_unknown = |pair: &mut Pair<Option<&DeviceReport>>| {
            pair.iter().flatten().any(|it| !it.peak.is_known())
        };
        for device in pairs.extract_if(.., is_unknown).filter_map(|pair| pair[1].or(pair[0])) {
            warnings.push(format!("A peak on {} is unknown, so it is not compared.", device.id));
        }
        let knows_requested = |device: &DeviceReport| device.peak.requested_bytes.is_some();
        let mut in_both = pairs.iter().filter_map(|[before, after]| before.zip(*after));
        if in_both.any(|(before, after)| knows_requested(before) != knows_requested(after)) {
            warnings.push("One file knows only allocated bytes, which include padding.".into());
        }
        let devices = pairs.into_iter().filter_map(|pair| matcher.device(pair)).collect();
        Self { schema: SCHEMA_VERSION, warnings, devices }
    }
}

fn warnings(reports: Pair<&Report>, matcher: &Matcher) -> Vec<String> {
    let mut warnings = Vec::new();
    for (which, report) in ["First", "Second"].into_iter().zip(reports) {
        let notices = words::notices(report).into_iter().filter(|(label, _)| *label != "Simulated");
        warnings.extend(notices.map(|(_, text)| format!("{which} file: {text}")));
        let failure = report.source.failure.as_ref();
        if report.findings.iter().any(|finding| finding.kind == "oom") {
            warnings.push(format!(
                "{which} file: it ran out of memory, so it needs more than its peak."
            ));
        } else if let Some(failure) = failure.filter(|_| report.source.complete) {
            warnings.push(format!("{which} file: {failure}."));
        }
    }
    let [before, after] = reports.map(|report| &report.source);
    let other_names = !matcher.by_module && (before.kind == "trace" || after.kind == "trace");
    let caveats = [
        (before.simulated != after.simulated, "Only one of the runs used a simulated GPU."),
        (
            before.settings.min_size != after.settings.min_size,
            "The runs differ in --min-size, so small origins move to or from the unlisted bytes.",
        ),
        (other_names, "A trace names modules by class, so origins are matched without them."),
        (
            !matcher.by_module && !other_names,
            "Only one file names modules, so origins are matched without them.",
        ),
        (!matcher.by_line, "Only one file has stacks, so origins are matched without them."),
    ];
    warnings.extend(caveats.iter().filter(|(holds, _)| *holds).map(|(_, text)| text.to_string()));
    warnings
}

/// By id, except that a program with one GPU may have been given another.
fn pair_devices(reports: Pair<&Report>) -> Vec<Pair<Option<&DeviceReport>>> {
    let [before, after] = reports.map(|report| {
        let is_used = |device: &&DeviceReport| {
            device.peak.bytes() > 0 || !device.ooms.is_empty() || !device.peak.is_known()
        };
        report.devices.iter().filter(is_used).collect::<Vec<_>>()
    });
    let is_gpu = |device: &DeviceReport| device.id != "cpu";
    let one_gpu =
        [&before, &after].iter().all(|all| all.iter().filter(|it| is_gpu(it)).count() == 1);
    let mut pairs = pair_by(before, after, |device| match one_gpu && is_gpu(device) {
        true => "",
        false => &device.id,
    });
    pairs.order_by_key(|pair| !pair.iter().flatten().any(|device| is_gpu(device)));
    pairs
}

/// In the order of `after`, then those that are only in `before`.
fn pair_by<'a, T>(
    before: impl IntoIterator<Item = &'a T>,
    after: impl IntoIterator<Item = &'a T>,
    key: impl Fn(&'a T) -> &'a str,
) -> Vec<Pair<Option<&'a T>>> {
    let mut pairs: IndexMap<_, _> =
        after.into_iter().map(|item| (key(item), [None, Some(item)])).collect();
    for item in before {
        pairs.entry(key(item)).or_insert([None, None])[0] = Some(item);
    }
    pairs.into_values().collect()
}

/// A snapshot's name for the phase that a capture calls `optimizer`, if there is just one.
fn optimizer_alias<'a, I: Iterator<Item = &'a str>>(names: impl Fn() -> I) -> Option<&'a str> {
    let mut annotated = names().filter(|name| name.starts_with("Optimizer.step#"));
    let is_derived_once = names().filter(|&name| name == DERIVED_OPTIMIZER).count() == 1;
    annotated.next().filter(|_| is_derived_once && annotated.next().is_none())
}

/// Every origin of a report, with the sizes that it is known to allocate.
fn origins(report: &Report) -> impl Iterator<Item = (&OriginNames, &[u64])> {
    report.devices.iter().flat_map(|device| {
        let peaks = device.phases.iter().map(|phase| &phase.peak).chain([&device.peak]);
        let groups = peaks.flat_map(|peak| &peak.groups).map(|it| (&it.origin, &it.sizes[..]));
        let totals = device.origins.iter();
        groups.chain(totals.map(|it| (&it.origin, std::slice::from_ref(&it.max_bytes))))
    })
}

/// Equal for an origin in both runs.
#[derive(Default, PartialEq, Eq, Hash)]
struct OriginKey<'a> {
    module: Option<&'a str>,
    tag: Option<&'a str>,
    frames: [Option<FrameKey<'a>>; 2],
}

struct Matcher<'a> {
    frames: FrameMatch<'a>,
    same_format: bool,
    /// A name that only one of the files can know would set every origin apart from its twin.
    by_module: bool,
    by_tag: bool,
    by_line: bool,
}

impl<'a> Matcher<'a> {
    fn new(reports: Pair<&'a Report>) -> Self {
        let known_alike = |name: fn(&OriginNames) -> &Option<String>| {
            let knows = reports.map(|report| origins(report).any(|(it, _)| name(it).is_some()));
            knows[0] == knows[1] || reports.iter().any(|report| origins(report).next().is_none())
        };
        let same_format = reports[0].source.kind == reports[1].source.kind;
        // A profiler trace names modules by their classes.
        let has_trace = reports.iter().any(|report| report.source.kind == "trace");
        Self {
            frames: FrameMatch::new(reports),
            same_format,
            by_module: same_format || (!has_trace && known_alike(|origin| &origin.module)),
            by_tag: same_format || known_alike(|origin| &origin.tag),
            by_line: known_alike(|origin| &origin.location),
        }
    }

    fn device(&self, pair: Pair<Option<&'a DeviceReport>>) -> Option<DeviceDiff> {
        let id = pair[1].or(pair[0])?.id.clone();
        let phases = self.pair_phases(pair).into_iter();
        Some(DeviceDiff {
            before_id: pair[0].map(|device| device.id.clone()).filter(|before| *before != id),
            id,
            peak: self.peak(pair.map(|it| it.map(|it| (&it.peak, it.peak_reserved_bytes)))),
            phases: phases.filter_map(|pair| self.phase(pair)).collect(),
        })
    }

    fn pair_phases(
        &self,
        pair: Pair<Option<&'a DeviceReport>>,
    ) -> Vec<Pair<Option<&'a PhaseReport>>> {
        let [before, after] = pair.map(|device| device.into_iter().flat_map(|it| &it.phases));
        let names = || before.clone().chain(after.clone()).map(|phase| &*phase.name);
        let alias = optimizer_alias(names).filter(|_| !self.same_format);
        pair_by(before, after, |phase| match alias == Some(&phase.name) {
            true => DERIVED_OPTIMIZER,
            false => &phase.name,
        })
    }

    fn phase(&self, pair: Pair<Option<&'a PhaseReport>>) -> Option<PhaseDiff> {
        let reserved = |phase: &PhaseReport| phase.reserved_peak.as_ref()?.reserved_bytes;
        let peak = self.peak(pair.map(|phase| phase.map(|phase| (&phase.peak, reserved(phase)))));
        Some(PhaseDiff { name: pair[1].or(pair[0])?.name.clone(), peak })
    }

    /// Each side is a peak, and the most bytes reserved.
    fn peak(&self, sides: Pair<Option<(&'a Moment, Option<u64>)>>) -> PeakDiff {
        let moments = sides.map(|side| side.map(|(moment, _)| moment));
        let [before_bytes, after_bytes] = moments.map(|moment| moment.map_or(0, Moment::bytes));
        let [before_phase, after_phase] = moments.map(|moment| moment?.phase.clone());
        let reserved = sides.map(|side| side.map_or(Some(0), |(_, reserved)| reserved));
        let changes = self.changes(moments);
        PeakDiff {
            only_in: match moments {
                [Some(_), None] => Some(Side::Before),
                [None, Some(_)] => Some(Side::After),
                _ => None,
            },
            before_bytes,
            after_bytes,
            peak_change_bytes: difference(before_bytes, after_bytes),
            reserved_change_bytes: reserved[0].zip(reserved[1]).map(|(a, b)| difference(a, b)),
            before_phase,
            after_phase,
            models: models(&changes),
            changes,
        }
    }

    fn changes(&self, moments: Pair<Option<&'a Moment>>) -> Vec<Change> {
        let mut rows: IndexMap<OriginKey, Change> = IndexMap::new();
        // The later run goes first, so that a row has today's path and line.
        for side in [1, 0] {
            let Some(moment) = moments[side] else { continue };
            let groups = moment.groups.iter().map(|group| (Some(&group.origin), group.bytes));
            for (origin, bytes) in groups.chain([(None, moment.unlisted_bytes)]) {
                let (key, named) = origin.map(|it| self.identify(side, it)).unwrap_or_default();
                let row = rows.entry(key).or_insert(named);
                let total = if side == 0 { &mut row.before_bytes } else { &mut row.after_bytes };
                *total = total.saturating_add(bytes);
            }
        }
        let mut changes: Vec<_> = rows.into_values().filter(|row| row.bytes() != 0).collect();
        changes.order_by_key(|change| Reverse(change.bytes().unsigned_abs()));
        changes
    }

    /// The key of an origin, and an empty row with its names.
    fn identify(&self, side: usize, origin: &'a OriginNames) -> (OriginKey<'a>, Change) {
        let module = origin.module.as_deref().filter(|_| self.by_module);
        let tag = origin.tag.as_deref().filter(|_| self.by_tag);
        let frames =
            [&origin.location, &origin.site].map(|it| it.as_deref().filter(|_| self.by_line));
        let [location, site] = frames.map(|frame| frame.map(str::to_owned));
        let frames = frames.map(|frame| frame.map(|frame| self.frames.key(side, frame)));
        let key = OriginKey { module, tag, frames };
        let (module, tag) = (module.map(str::to_owned), tag.map(str::to_owned));
        (key, Change { module, location, site, tag, ..Change::default() })
    }
}

/// A model is the first part of a module path.
fn models(changes: &[Change]) -> Vec<ModelChange> {
    let mut totals: IndexMap<Option<&str>, i64> = IndexMap::new();
    for change in changes {
        let model = change.module.as_deref().and_then(|path| path.split('.').next());
        let total = totals.entry(model).or_default();
        *total = total.saturating_add(change.bytes());
    }
    if totals.keys().all(Option::is_none) {
        return Vec::new();
    }
    totals.retain(|_, total| *total != 0);
    largest_first(&mut totals, |total| total.unsigned_abs());
    (totals.into_iter())
        .map(|(name, change_bytes)| ModelChange { name: name.map(str::to_owned), change_bytes })
        .collect()
}
