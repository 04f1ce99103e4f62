//! One open capture, and the answers that come from it.

use std::io::BufRead;

use vramscope_shared::analysis::{Analysis, Baseline, Options, Timeline};
use vramscope_shared::report::{DeviceReport, Moment, Report, Search, Stacks};

use crate::present::zoom;
use crate::protocol::{Focus, Reply, Request, Sight, Stack};

pub struct Session {
    pub analysis: Analysis,
    /// Peaks are answered from here, so they are the command's to the byte.
    pub report: Report,
    pub last_split: crate::questions::LastSplit,
    /// The run that a diff sets before this one.
    pub baseline: Option<Baseline>,
    /// Those of the last moment, unless it came from the report.
    stacks: Option<Stacks>,
}

impl Session {
    pub fn open(file: impl BufRead) -> Result<Self, String> {
        let capture = vramscope_shared::open(file).map_err(|error| error.to_string())?;
        let analysis =
            Analysis::new(capture, Options::default()).map_err(|error| error.to_string())?;
        Ok(Self {
            report: analysis.report(),
            analysis,
            baseline: None,
            last_split: None,
            stacks: None,
        })
    }

    /// Its run begins shortly before the device is first used, where that saves room. The flag says
    /// whether it does.
    pub fn timeline(
        &self,
        device: &str,
        range: Option<(u64, u64)>,
        columns: usize,
    ) -> Option<(Timeline, bool)> {
        let whole = self.analysis.timeline(device, Some((0, 0)), 1)?.run;
        let first_oom = self.device(device)?.ooms.first().map(|oom| self.time_of(&oom.moment));
        let first_use = self.analysis.idle_start(device).map_or(whole.0, |idle| idle.end);
        let run = zoom::without_idle_start(whole, first_use.min(first_oom.unwrap_or(u64::MAX)));
        let (start, end) = range.unwrap_or(run);
        let timeline = self.analysis.timeline(device, Some((start.max(run.0), end)), columns)?;
        Some((Timeline { run, ..timeline }, run != whole))
    }

    /// The report's figures, without its long lists.
    pub fn outline(&self) -> Report {
        let mut outline = self.report.clone();
        outline.stacks = Stacks::default();
        (outline.steps, outline.runs, outline.telemetry) = Default::default();
        (outline.releases, outline.events) = Default::default();
        for device in &mut outline.devices {
            device.origins.clear();
            device.readings.clear();
            let phases = device.phases.iter_mut();
            let peaks =
                phases.flat_map(|phase| phase.reserved_peak.iter_mut().chain([&mut phase.peak]));
            let ooms = device.ooms.iter_mut().map(|oom| &mut oom.moment);
            for moment in
                peaks.chain(ooms).chain([&mut device.end]).chain(&mut device.reserved_peak)
            {
                moment.groups.clear();
            }
        }
        outline
    }

    pub fn answer(&mut self, request: Request) -> Reply {
        match request {
            Request::Moment { device, focus, search } => {
                Reply::Moment(self.sight(&device, focus, &Search::new(&search)).map(Box::new))
            }
            Request::Question { ticket, name, json } => {
                crate::questions::answer(self, &name, &json)
                    .map_or_else(Reply::Failed, |json| Reply::Answer { ticket, json })
            }
            Request::Stack { key } => {
                let stacks = self.stacks();
                let frames = stacks.frames.get(&key).cloned().unwrap_or_default();
                let own = stacks.own_frames.get(&key).cloned().unwrap_or_default();
                Reply::Stack(Stack { key, frames, own })
            }
        }
    }

    /// The moment that a focus stands for, with its stacks unless they are the report's. A link may
    /// name a phase or an OOM that this device lacks, which gives the peak.
    pub fn moment(&self, id: &str, focus: &Focus) -> Option<(Moment, Option<Stacks>)> {
        let device = self.device(id)?;
        let (moment, stacks) = match *focus {
            Focus::Outlived { from, to, .. } => self.analysis.outlived(id, from, to)?,
            Focus::Instant { instant, .. } => self.analysis.moment(id, instant)?,
            _ => {
                let moment = focus.moment_of(device).unwrap_or(&device.peak);
                match self.analysis.filled_in(id, moment) {
                    Some(filled) => filled,
                    None => return Some((moment.clone(), None)),
                }
            }
        };
        Some((moment, Some(stacks)))
    }

    fn sight(&mut self, id: &str, focus: Focus, search: &Search) -> Option<Sight> {
        let (mut moment, stacks) = self.moment(id, &focus)?;
        self.stacks = stacks;
        let unmatched = moment.groups.extract_if(.., |it| !search.matches_group(it, self.stacks()));
        let unmatched_bytes = unmatched.map(|group| group.bytes).sum();
        let innermost = moment.groups.iter().map(|group| {
            let frames = self.stacks().frames.get(group.origin.stack.as_ref()?)?;
            frames.iter().find(|frame| frame.contains(".py:")).cloned()
        });
        let time = match focus {
            Focus::Instant { time, .. } | Focus::Outlived { times: (_, time), .. } => time,
            _ => self.time_of(&moment),
        };
        Some(Sight { focus, innermost: innermost.collect(), moment, unmatched_bytes, time })
    }

    fn stacks(&self) -> &Stacks {
        self.stacks.as_ref().unwrap_or(&self.report.stacks)
    }

    pub fn device(&self, id: &str) -> Option<&DeviceReport> {
        self.report.devices.iter().find(|device| device.id == id)
    }

    pub fn time_of(&self, moment: &Moment) -> u64 {
        // A report that was read from a file has the instants of a capture that is not here.
        let capture = self.analysis.capture();
        capture.time_at(moment.instant.min(capture.end()))
    }
}
