//! The steps of each run, with the sensors beside them.

use super::Document;
use crate::report::escape::markdown_name;
use crate::report::{SeriesReport, StepReport, words};
use crate::units::{format_bytes, format_seconds};

/// Of a longer run only so many steps are shown, spread over it. The JSON has the rest.
const MOST_ROWS: usize = 30;

const TITLES: [&str; 13] = [
    "Step",
    "Time",
    "Peak",
    "Allocated",
    "Reserved",
    "Driver allocations",
    "Driver frees",
    "Retries",
    "Clock",
    "Power",
    "Temperature",
    "Busy",
    "Throttled by",
];

pub fn section(document: &mut Document) {
    let report = document.report;
    for (series, steps) in report.runs.iter().zip(report.steps.chunk_by(|a, b| a.run == b.run)) {
        let shown = steps.len().min(MOST_ROWS);
        let position = |row: usize| row * (steps.len() - 1) / (shown - 1).max(1);
        let rows: Vec<_> = (0..shown).map(|index| row(&steps[position(index)])).collect();
        let count = words::counted(steps.len(), "step");
        document.heading(2, &format!("Run {}: {count} in {}", series.run, seconds(series.total_s)));
        document.paragraph(summary(series, steps, report.source.simulated));
        document.table(TITLES, TITLES.len() - 1, &rows);
    }
}

fn summary(series: &SeriesReport, steps: &[StepReport], simulated: bool) -> String {
    let (sum, median) = (seconds(series.steps_s), seconds(series.median_step_s));
    let mut text = format!("Time in steps: {sum}. Median step: {median}.");
    if simulated {
        text += " These are the simulator's times, not a card's.";
    } else if steps.iter().any(|step| !step.synchronized && step.device != "cpu") {
        text += " Unless the program waited for the GPU, a time is that of launching the work.";
    }
    if steps.len() > MOST_ROWS {
        text += &format!(" {MOST_ROWS} steps are shown, evenly spread; the JSON has them all.");
    }
    text
}

fn row(step: &StepReport) -> [String; 13] {
    let count = |count: Option<u64>| count.map(words::number).unwrap_or_default();
    let [clock, power, temperature, busy] = step.sensors.figures().map(Option::unwrap_or_default);
    let reasons = step.sensors.throttle_reasons.iter().flatten();
    [
        step.index.to_string(),
        seconds(step.duration_s),
        step.peak_bytes.map(format_bytes).unwrap_or_default(),
        words::size(step.allocated_bytes),
        words::size(step.reserved_bytes),
        count(step.driver_allocations),
        count(step.driver_frees),
        count(step.retries),
        clock,
        power,
        temperature,
        busy,
        reasons.map(|reason| markdown_name(reason)).collect::<Vec<_>>().join(", "),
    ]
}

fn seconds(seconds: Option<f64>) -> String {
    seconds.map_or(words::UNKNOWN.to_owned(), format_seconds)
}
