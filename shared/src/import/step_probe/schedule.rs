//! Lays steps and samples on one clock. The log gives steps only a duration, so runs are taken to
//! follow each other at once, and each to begin with its steps.

use super::line::DEVICE;
use super::{Log, Run};
use crate::model::{Marker, State, StateRole, Step};
use crate::order::Order;

const NO_START: &str = "The log's first steps are missing, so steps are numbered from the first that \
     is left, and are matched with the GPU's samples from the end.";
const GAPS: &str = "Some RUN or STEP lines are missing, so the steps that follow may be numbered \
     lower, and matched with earlier samples of the GPU.";

impl Run {
    fn length_us(&self) -> u64 {
        let steps = self.steps.iter().map(|step| step.duration_us).fold(0, u64::saturating_add);
        steps.max(self.total_us.unwrap_or(0))
    }
}

/// In order, with their times from the start of the log's first run.
pub fn markers(log: Log) -> Vec<(u64, Marker)> {
    let first_step = log.runs.first().and_then(|run| run.steps.first());
    // A probe may count its runs from 1, but then the line of that run is there.
    let lacks_start = log.runs.first().is_some_and(|run| match run.total_us {
        Some(_) => run.number > 0 && spare_us(&log) >= run.length_us() / 2,
        None => run.number > 0 || first_step.is_some_and(|step| step.index > 0),
    });
    let mut markers = Vec::new();
    let warning = if lacks_start { Some(NO_START) } else { has_gaps(&log.runs).then_some(GAPS) };
    markers.extend(warning.map(|text| (0, Marker::warning(text))));

    let mut start = if lacks_start { spare_us(&log) } else { 0 };
    markers.push((start, Marker::NextRun));
    for run in log.runs {
        let (mut time, end) = (start, start.saturating_add(run.length_us()));
        for step in run.steps {
            time = time.saturating_add(step.duration_us);
            let state = State {
                device: DEVICE.to_owned(),
                role: StateRole::Sample,
                allocated_bytes: step.counters.allocated_bytes,
                reserved_bytes: step.counters.reserved_bytes,
                ..State::default()
            };
            let (duration_us, counters) = (Some(step.duration_us), vec![step.counters]);
            let step = Step { duration_us, counters, ..Step::default() };
            markers.extend([(time, Marker::State(state)), (time, Marker::Step(step))]);
        }
        // After the last run too, since the samples go on for longer.
        markers.push((end, Marker::NextRun));
        start = end;
    }
    markers.extend(log.samples.into_iter().map(|(time, it)| (time, Marker::Telemetry(it))));
    markers.order_by_key(|&(time, _)| time);
    markers
}

/// How much longer the samples go on than the runs.
fn spare_us(log: &Log) -> u64 {
    let sampled = log.samples.iter().map(|&(time, _)| time).max().unwrap_or(0);
    log.runs.iter().map(Run::length_us).fold(sampled, u64::saturating_sub)
}

/// Numbers rise within a log, which makes the subtractions safe.
fn has_gaps(runs: &[Run]) -> bool {
    let lacks_lines = |run: &Run| {
        run.total_us.is_none() || run.steps.windows(2).any(|it| it[1].index - it[0].index > 1)
    };
    runs.iter().any(lacks_lines) || runs.windows(2).any(|it| it[1].number - it[0].number > 1)
}
