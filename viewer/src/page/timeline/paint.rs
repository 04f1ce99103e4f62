//! Paints the timeline, back to front: phases, axes, levels, marks.

use vramscope_shared::analysis::{PhaseBand, TimelineColumn};
use vramscope_shared::model::Clock;
use vramscope_shared::report::{DeviceReport, printable};
use vramscope_shared::units::format_bytes;

use super::pen::Pen;
use super::scale::{LEFT, RIGHT, STRIP_TOP, Scale, TOP};
use crate::present::{axis, phase_colour};
use crate::protocol::{Chart, Sight};

/// The least room for each label of an axis.
const TICK_SPACING: (f64, f64) = (90.0, 24.0);
/// A band narrower than this is too narrow to tint: many of them would only stripe the plot.
const NARROWEST_TINT: f64 = 6.0;

pub struct Painting<'a> {
    pub pen: Pen,
    pub scale: Scale,
    pub chart: &'a Chart,
    pub device: &'a DeviceReport,
    pub chosen_phase: Option<&'a str>,
    pub sight: Option<&'a Sight>,
}

impl Painting<'_> {
    pub fn paint(&self) {
        self.chart.timeline.bands.iter().for_each(|band| self.band(band));
        self.size_axis();
        self.time_axis();
        match self.chart.timeline.only_states {
            true => self.states(),
            false => self.levels(),
        }
        self.chart.oom_times.iter().for_each(|&time| self.out_of_memory(time));
        self.sight.iter().for_each(|sight| self.cursor(sight));
        self.peak();
    }

    fn band(&self, band: &PhaseBand) {
        let Self { pen, scale, .. } = self;
        let position = self.device.phases.iter().position(|phase| phase.name == band.name);
        let colour = position.map_or_else(|| "--muted".to_owned(), phase_colour);
        let (left, right) = (scale.x(band.start), scale.x(band.end));
        let is_chosen = self.chosen_phase == Some(band.name.as_str());
        if is_chosen || right - left >= NARROWEST_TINT {
            pen.colour(&colour, if is_chosen { 0.2 } else { 0.06 });
            pen.rectangle((left, TOP), (right, scale.bottom));
        }
        pen.colour(&colour, if is_chosen { 0.55 } else { 0.3 });
        pen.rectangle((left, STRIP_TOP), (right, TOP));
        pen.colour(&colour, 1.0);
        pen.rectangle((left, TOP - 2.0), (right, TOP));
        let name = printable(&band.name);
        let spare = right - left - pen.width_of(&name);
        if spare >= 4.0 {
            pen.colour("--text", 1.0);
            pen.text(&name, (left + spare / 2.0, (STRIP_TOP + TOP) / 2.0 - 0.5));
        }
    }

    fn size_axis(&self) {
        let Self { pen, scale, .. } = self;
        let wanted = ((scale.bottom - TOP) / TICK_SPACING.1) as u64;
        for tick in axis::byte_ticks(scale.top_bytes(), wanted) {
            let y = scale.y(tick.value);
            pen.colour("--muted", if tick.value == 0 { 0.6 } else { 0.16 });
            pen.rectangle((LEFT, y), (scale.right, y + 1.0));
            pen.colour("--muted", 1.0);
            pen.text(&tick.label, (LEFT - 8.0 - pen.width_of(&tick.label), y + 0.5));
        }
    }

    fn time_axis(&self) {
        let Self { pen, scale, .. } = self;
        let ticks = match self.chart.timeline.clock {
            Clock::Microseconds => axis::time_ticks,
            Clock::Events => axis::event_ticks,
        };
        for tick in ticks(scale.range.0, scale.range.1, (scale.width() / TICK_SPACING.0) as u64) {
            let (x, width) = (scale.x(tick.value), pen.width_of(&tick.label));
            pen.colour("--muted", 0.6);
            pen.rectangle((x, scale.bottom), (x + 1.0, scale.bottom + 4.0));
            pen.colour("--muted", 1.0);
            let left = (x - width / 2.0).min(scale.right + RIGHT - width);
            pen.text(&tick.label, (left, scale.bottom + 13.0));
        }
    }

    fn levels(&self) {
        let Self { pen, scale, .. } = self;
        self.trace(|column| column.reserved_bytes);
        pen.colour("--reserved", 1.0);
        pen.stroke(1.25, &[5.0, 3.0]);

        self.trace(|column| Some(column.bytes));
        pen.colour("--accent", 1.0);
        pen.stroke(1.25, &[]);
        pen.context.line_to(scale.right, scale.bottom);
        pen.context.line_to(LEFT, scale.bottom);
        pen.colour("--area", 1.0);
        pen.context.fill();
    }

    /// Each on a stem of its own, since nothing is known of the time between them.
    fn states(&self) {
        let Self { pen, scale, .. } = self;
        for column in self.chart.timeline.columns.iter().filter(|column| column.is_known) {
            let (x, y) = (scale.x(column.time), scale.y(column.bytes));
            if let Some(y) = column.reserved_bytes.map(|bytes| scale.y(bytes)) {
                pen.colour("--reserved", 1.0);
                pen.rectangle((x - 5.0, y - 0.75), (x + 5.0, y + 0.75));
            }
            pen.colour("--accent", 0.35);
            pen.rectangle((x - 0.5, y), (x + 0.5, scale.bottom));
            pen.colour("--accent", 1.0);
            pen.dot((x, y), 3.0);
        }
    }

    /// Lays a path of steps along a level.
    fn trace(&self, level: impl Fn(&TimelineColumn) -> Option<u64>) {
        let Self { pen, scale, .. } = self;
        pen.context.begin_path();
        for (index, column) in self.chart.timeline.columns.iter().enumerate() {
            if let Some(y) = level(column).map(|bytes| scale.y(bytes)) {
                pen.context.line_to(scale.left_of(index), y);
                pen.context.line_to(scale.left_of(index + 1), y);
            }
        }
    }

    fn out_of_memory(&self, time: u64) {
        let Self { pen, scale, .. } = self;
        if !scale.shows(time) {
            return;
        }
        let x = scale.x(time);
        pen.colour("--danger", 1.0);
        pen.rectangle((x - 0.5, TOP), (x + 0.5, scale.bottom));
        pen.context.begin_path();
        for (x, y) in [(x - 5.0, TOP - 9.0), (x + 5.0, TOP - 9.0), (x, TOP + 1.0)] {
            pen.context.line_to(x, y);
        }
        pen.context.fill();
    }

    fn cursor(&self, sight: &Sight) {
        let Self { pen, scale, .. } = self;
        if scale.shows(sight.time) {
            let x = scale.x(sight.time);
            pen.colour("--text", 0.85);
            pen.rectangle((x - 0.75, TOP), (x + 0.75, scale.bottom));
            pen.dot((x, scale.y(sight.moment.bytes())), 3.5);
        }
    }

    fn peak(&self) {
        let Self { pen, scale, .. } = self;
        let (timeline, bytes) = (&self.chart.timeline, self.device.peak.bytes());
        // A peak that the states only tell of has no place in time.
        let is_unseen = timeline.only_states && timeline.columns.iter().all(|it| it.bytes < bytes);
        if is_unseen || !scale.shows(self.chart.peak_time) {
            return;
        }
        let (x, y) = (scale.x(self.chart.peak_time), scale.y(bytes));
        pen.colour("--panel", 1.0);
        pen.dot((x, y), 6.0);
        pen.colour("--peak", 1.0);
        pen.dot((x, y), 4.5);

        pen.font(700);
        let label = format!("Peak {}", format_bytes(bytes));
        let width = pen.width_of(&label);
        let left = if x + width + 16.0 < scale.right { x + 10.0 } else { x - 10.0 - width };
        pen.colour("--panel", 0.85);
        pen.rectangle((left - 4.0, y - 19.0), (left + width + 4.0, y - 4.0));
        pen.colour("--peak", 1.0);
        pen.text(&label, (left, y - 11.0));
    }
}
