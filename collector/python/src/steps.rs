//! The marker that ends a step.

use std::cell::Cell;
use std::collections::BTreeMap;

use vramscope::recorder::Recorder;
use vramscope::telemetry::cpu_wait_us;
use vramscope_shared::model::{Marker, Step, StepCounters};

thread_local! {
    /// At the latest step that the program marked, and at the latest that an optimizer ended.
    static WAITED_US: [Cell<Option<u64>>; 2] = const { [Cell::new(None), Cell::new(None)] };
}

/// Returns the time, for [`end`].
pub fn begin(recorder: &Recorder) -> u64 {
    waited_since_last(false);
    recorder.now()
}

/// `retries` is a running total for each device.
pub fn end(recorder: &Recorder, step: Step, retries: BTreeMap<String, u64>) {
    let counters = retries.into_iter().map(|(device, retries)| StepCounters {
        device,
        retries: Some(retries),
        ..StepCounters::default()
    });
    let cpu_wait_us = waited_since_last(step.derived);
    recorder.log_marker(Marker::Step(Step { cpu_wait_us, counters: counters.collect(), ..step }));
}

fn waited_since_last(derived: bool) -> Option<u64> {
    let total = cpu_wait_us();
    let before = WAITED_US.with(|latest| latest[usize::from(derived)].replace(total));
    total?.checked_sub(before?)
}
