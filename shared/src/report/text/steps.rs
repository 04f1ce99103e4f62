//! A row for each series of steps.

use super::Page;
use super::table::{self, Cell, Column};
use crate::report::{SeriesReport, StepReport, words};
use crate::units::format_seconds;

/// The last runs. They give way with the phases.
pub fn section(page: &Page) -> Vec<String> {
    const COLUMNS: [Column; 11] = [
        Column::Figure("Run"),
        Column::Figure("Steps"),
        Column::Figure("Total"),
        Column::Figure("Median"),
        Column::Figure("Last"),
        Column::Figure("Driver calls"),
        Column::Figure("Retries"),
        Column::Figure("Clock"),
        Column::Figure("Power"),
        Column::Figure("Temp."),
        Column::Figure("Busy"),
    ];
    let (runs, steps) = (&page.report.runs, &page.report.steps);
    let hidden = runs.len().saturating_sub(page.limits.phases / 3);
    if hidden == runs.len() {
        return Vec::new();
    }
    let with_steps = runs.iter().zip(steps.chunk_by(|a, b| a.run == b.run));
    let rows: Vec<_> = with_steps.skip(hidden).map(|(run, steps)| row(run, steps)).collect();
    let title = match hidden {
        0 => "Steps".to_owned(),
        _ => format!("Steps, without {}", words::counted(hidden, "earlier run")),
    };
    std::iter::once(title).chain(table::render(&COLUMNS, &rows)).collect()
}

fn row(run: &SeriesReport, steps: &[StepReport]) -> Vec<Cell> {
    let sum = |count: fn(&StepReport) -> Option<u64>| {
        steps.iter().filter_map(count).reduce(u64::saturating_add).map(words::number)
    };
    let times = [run.total_s, run.median_step_s, steps.last().and_then(|step| step.duration_s)];
    [Some(run.run.to_string()), Some(words::number(run.steps.into()))]
        .into_iter()
        .chain(times.map(|time| time.map(format_seconds)))
        .chain([sum(StepReport::driver_calls), sum(|step| step.retries)])
        .chain(run.sensors.figures())
        .map(|text| Cell::text(text.unwrap_or_default()))
        .collect()
}
