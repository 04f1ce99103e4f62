//! Everything that is derived from a capture's events, one module to a question.

mod categories;
mod check;
mod code;
mod diff;
mod events;
mod findings;
mod groups;
mod heap_map;
mod heaps;
mod inventory;
mod layers;
mod levels;
mod live;
mod members;
mod moments;
mod names;
mod origins;
mod phases;
mod readings;
mod releases;
mod report;
mod sensors;
mod stated;
mod states;
mod step_chart;
mod steps;
mod timeline;
mod told;
mod trend;
mod verdict;

pub use check::{Criteria, Growth, GrowthError};
pub use code::location_of;
pub use diff::{Baseline, Contrast, DiffAt};
pub use heap_map::{HeapMap, HeapSegment, HeapSpan, SpanUse};
pub use layers::{Layer, LayerName, Layering, StackBy};
pub use members::{Alive, Member};
pub use step_chart::{RunBand, SensorColumn, StepChart, StepColumn};
pub use timeline::{PhaseBand, Timeline, TimelineColumn};

use self::categories::Unlabelled;
use self::code::CodeMap;
use self::levels::LevelIndex;
use self::live::LiveIndex;
use self::names::{FoldedModules, Namer};
use self::phases::Phases;
use self::states::States;
use crate::model::{Capture, DeviceId, Instant, Marker};
use crate::order::Order;
use crate::report::{Moment, Stacks};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Options {
    /// Report on this device alone.
    pub device: Option<String>,
    /// List at most this many groups of a moment, and origins of a device. The other groups count
    /// as unlisted.
    pub top: Option<usize>,
    /// The folders, files or packages that are the user's own code. By default that is everything
    /// outside the installed packages and the standard library.
    pub own: Vec<String>,
    /// Report on the run that begins with this reset; 0 is the start. By default, the last.
    pub since_reset: Option<u32>,
    /// The age from which an allocation is listed as old. By default, five minutes.
    pub older_than_s: Option<f64>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum OptionError {
    #[error("it has no device {wanted:?}; its devices are {known:?}")]
    NoSuchDevice { wanted: String, known: Vec<String> },
    #[error("it has no reset {wanted}; choose from 0 (the start) to {resets}")]
    NoSuchReset { wanted: u32, resets: u32 },
    #[error(transparent)]
    BadReport(crate::import::ImportError),
}

/// The instants from `first` to `last`, both included.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Span {
    first: Instant,
    last: Instant,
}

impl Span {
    fn contains(self, instant: Instant) -> bool {
        self.first <= instant && instant <= self.last
    }

    /// Whether the event that led to `instant` happened within the span.
    fn saw(self, instant: Instant) -> bool {
        self.first < instant && instant <= self.last
    }

    fn intersect(self, other: Self) -> Option<Self> {
        let (first, last) = (self.first.max(other.first), self.last.min(other.last));
        (first <= last).then_some(Self { first, last })
    }
}

/// The stretch between two resets that the analysis covers.
#[derive(Clone, Copy, Debug)]
struct Run {
    span: Span,
    since_reset: u32,
    resets: u32,
    start_time: u64,
    end_time: u64,
}

impl Run {
    fn choose(capture: &Capture, since_reset: Option<u32>) -> Result<Self, OptionError> {
        let resets = capture.markers.iter().filter(|(_, marker)| *marker == Marker::Reset);
        let starts: Vec<Instant> =
            std::iter::once(Instant::START).chain(resets.map(|&(instant, _)| instant)).collect();
        let resets = starts.len() as u32 - 1;
        let wanted = since_reset.unwrap_or(resets);
        let first =
            *starts.get(wanted as usize).ok_or(OptionError::NoSuchReset { wanted, resets })?;
        // Between the logs of two processes, the memory of the first is freed as part of neither.
        let exit_before = |next: Instant| {
            let mut own = capture.markers.iter().filter(|it| (first..next).contains(&it.0));
            own.find(|it| matches!(it.1, Marker::Exit(_))).map_or(next, |it| it.0)
        };
        let next = starts.get(wanted as usize + 1).copied().map(exit_before);
        Ok(Self {
            span: Span { first, last: next.unwrap_or(capture.end()) },
            since_reset: wanted,
            resets,
            start_time: capture.time_at(first),
            end_time: next.map_or(capture.end_time, |next| capture.time_at(next)),
        })
    }
}

/// A capture with the indexes that make questions about it quick.
pub struct Analysis {
    capture: Capture,
    top: usize,
    older_than_s: f64,
    /// Those to report on, in the report's order.
    devices: Vec<DeviceId>,
    run: Run,
    levels: LevelIndex,
    live: LiveIndex,
    phases: Phases,
    states: States,
    code: CodeMap,
    modules: FoldedModules,
    /// Where the file is a report, and so has no events.
    stated: Option<crate::report::Report>,
    unlabelled: Option<Unlabelled>,
}

impl Analysis {
    pub fn new(capture: Capture, options: Options) -> Result<Self, OptionError> {
        let run = Run::choose(&capture, options.since_reset)?;
        Ok(Self {
            top: options.top.unwrap_or(usize::MAX),
            older_than_s: options.older_than_s.unwrap_or(300.0),
            devices: choose_devices(&capture, options.device)?,
            run,
            states: States::new(&capture, run.span),
            levels: LevelIndex::new(&capture),
            live: LiveIndex::new(&capture),
            phases: Phases::new(&capture),
            code: CodeMap::new(&capture.tables, &options.own),
            modules: FoldedModules::new(&capture),
            stated: stated_report(&capture, !options.own.is_empty())?,
            unlabelled: Unlabelled::new(&capture),
            capture,
        })
    }

    pub fn capture(&self) -> &Capture {
        &self.capture
    }

    /// What is alive on `device` at `instant`, with the stacks that its groups refer to. Of a
    /// device that is known only by states, this is the nearest state.
    pub fn moment(&self, device: &str, instant: Instant) -> Option<(Moment, Stacks)> {
        let device = self.capture.tables.find_device(device)?;
        let instant = instant.min(self.capture.end());
        let mut namer = Namer::new(self);
        let moment = match self.points(device) {
            Some(points) => self.stated_moment(device, points.nearest(instant)?, &mut namer),
            None => self.moments(device, [instant], &mut namer).remove(&instant)?,
        };
        Some((moment, namer.into_stacks()))
    }

    fn seconds(&self, ticks: u64) -> Option<f64> {
        self.capture.header.clock.seconds(ticks)
    }
}

fn stated_report(
    capture: &Capture,
    own: bool,
) -> Result<Option<crate::report::Report>, OptionError> {
    let Some((_, Marker::Report { json })) = capture.markers.first() else { return Ok(None) };
    let mut report = crate::import::own_report::parse(json).map_err(OptionError::BadReport)?;
    let warning = "--own changes nothing, since the file is a report and not a capture.";
    report.warnings.extend(own.then(|| warning.to_owned()));
    Ok(Some(report))
}

fn choose_devices(capture: &Capture, wanted: Option<String>) -> Result<Vec<DeviceId>, OptionError> {
    let mut devices: Vec<_> = capture.tables.devices.iter().collect();
    devices.order_by_key(|(_, device)| {
        let (family, index) = device.id.split_once(':').unwrap_or((&device.id, ""));
        (family == "cpu", !device.id.contains(':'), family, index.len(), index)
    });
    if let Some(wanted) = wanted {
        let known = devices.iter().map(|(_, device)| device.id.clone()).collect();
        devices.retain(|(_, device)| {
            device.id == wanted || device.id.split_once(':').is_some_and(|(_, n)| n == wanted)
        });
        if devices.is_empty() {
            return Err(OptionError::NoSuchDevice { wanted, known });
        }
    }
    Ok(devices.into_iter().map(|(id, _)| id).collect())
}
