//! What each device of a file holds at the selection's instant, which may be of another file.

use serde::{Deserialize, Serialize};
use vramscope_shared::model::Clock;
use vramscope_shared::report::{DeviceReport, Stacks, Standing};

use super::Question;
use crate::protocol::Focus;
use crate::worker::Session;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub enum Standings {
    /// Each at its own peak, end or phase of that name.
    Named(Focus),
    /// All at an instant of this one of them.
    With(String, Focus),
    /// All at a Unix time in microseconds, if it is known.
    At(Option<u64>),
}

impl Question for Standings {
    /// In the order of the report's devices.
    type Answer = Vec<Standing>;

    fn answer(self, session: &mut Session) -> Vec<Standing> {
        let capture = session.analysis.capture();
        let instant = match &self {
            Self::Named(_) => None,
            Self::With(device, focus) => session.moment(device, focus).map(|it| it.0.instant),
            &Self::At(unix_us) => (unix_us.zip(capture.header.started_unix_us))
                .filter(|_| capture.header.clock == Clock::Microseconds)
                .and_then(|(now, start)| now.checked_sub(start))
                .filter(|&time| time <= capture.end_time)
                .map(|time| capture.instant_at(time)),
        };
        let standing = |device: &DeviceReport| {
            let focus = match &self {
                Self::Named(focus) => focus,
                // A file that is a report has the moment of an OOM, and no events to work it out.
                Self::With(id, focus @ Focus::OutOfMemory(_)) if *id == device.id => focus,
                _ => return session.analysis.moment(&device.id, instant?),
            };
            let moment = focus.moment_of(device)?.clone();
            if let Some(filled) = session.analysis.filled_in(&device.id, &moment) {
                return Some(filled);
            }
            let mut stacks = Stacks::default();
            for key in moment.groups.iter().flat_map(|group| &group.origin.stack) {
                let frames = session.report.stacks.frames.get(key).cloned();
                stacks.frames.insert(key.clone(), frames.unwrap_or_default());
            }
            Some((moment, stacks))
        };
        session.report.devices.iter().map(standing).collect()
    }
}
