//! One open capture, and the answers that come from it.

use std::io::BufRead;

use vramscope_shared::analysis::{Analysis, Options};
use vramscope_shared::report::{DeviceReport, Moment, Report, Stacks};

use crate::protocol::{Chart, Focus, Reply, Request, Sight, Stack};

pub struct Session {
    analysis: Analysis,
    /// Peaks are answered from here, so they are the command's to the byte.
    report: Report,
    /// Those of the last moment, unless it came from the report.
    stacks: Option<Stacks>,
}

impl Session {
    pub fn open(file: impl BufRead) -> Result<Self, String> {
        let capture = vramscope_shared::open(file).map_err(|error| error.to_string())?;
        let analysis =
            Analysis::new(capture, Options::default()).map_err(|error| error.to_string())?;
        Ok(Self { report: analysis.report(), analysis, stacks: None })
    }

    /// The report's figures, without its long lists.
    pub fn outline(&self) -> Report {
        let mut outline = self.report.clone();
        outline.stacks = Stacks::default();
        for device in &mut outline.devices {
            device.origins.clear();
            device.readings.clear();
            let phases = device.phases.iter_mut();
            let peaks =
                phases.flat_map(|phase| phase.reserved_peak.iter_mut().chain([&mut phase.peak]));
            let ooms = device.ooms.iter_mut().map(|oom| &mut oom.moment);
            for moment in peaks.chain(ooms).chain([&mut device.end]) {
                moment.groups.clear();
            }
        }
        outline
    }

    pub fn answer(&mut self, request: Request) -> Reply {
        match request {
            Request::Timeline { device, range, columns } => {
                Reply::Timeline(self.chart(&device, range, columns).map(Box::new))
            }
            Request::Moment { device, focus } => {
                Reply::Moment(self.sight(&device, focus).map(Box::new))
            }
            Request::Stack { key } => {
                let stacks = self.stacks();
                let frames = stacks.frames.get(&key).cloned().unwrap_or_default();
                let own = stacks.own_frames.get(&key).cloned().unwrap_or_default();
                Reply::Stack(Stack { key, frames, own })
            }
        }
    }

    fn chart(&self, id: &str, range: Option<(u64, u64)>, columns: usize) -> Option<Chart> {
        let device = self.device(id)?;
        Some(Chart {
            timeline: self.analysis.timeline(id, range, columns)?,
            peak_time: self.time_of(&device.peak),
            oom_times: device.ooms.iter().map(|oom| self.time_of(&oom.moment)).collect(),
        })
    }

    fn sight(&mut self, id: &str, focus: Focus) -> Option<Sight> {
        self.stacks = None;
        let device = self.device(id)?;
        let moment = match &focus {
            Focus::Peak => &device.peak,
            Focus::End => &device.end,
            Focus::PhasePeak(name) => &device.phases.iter().find(|phase| phase.name == *name)?.peak,
            Focus::OutOfMemory(position) => &device.ooms.get(*position)?.moment,
            &Focus::Instant { instant, time } => {
                let (moment, stacks) = self.analysis.moment(id, instant)?;
                self.stacks = Some(stacks);
                return Some(self.sight_of(focus, moment, time));
            }
        };
        Some(self.sight_of(focus, moment.clone(), self.time_of(moment)))
    }

    fn sight_of(&self, focus: Focus, moment: Moment, time: u64) -> Sight {
        let innermost = moment.groups.iter().map(|group| {
            let frames = self.stacks().frames.get(group.origin.stack.as_ref()?)?;
            frames.iter().find(|frame| frame.contains(".py:")).cloned()
        });
        Sight { focus, innermost: innermost.collect(), moment, time }
    }

    fn stacks(&self) -> &Stacks {
        self.stacks.as_ref().unwrap_or(&self.report.stacks)
    }

    fn device(&self, id: &str) -> Option<&DeviceReport> {
        self.report.devices.iter().find(|device| device.id == id)
    }

    fn time_of(&self, moment: &Moment) -> u64 {
        // A report that was read from a file has the instants of a capture that is not here.
        let capture = self.analysis.capture();
        capture.time_at(moment.instant.min(capture.end()))
    }
}
