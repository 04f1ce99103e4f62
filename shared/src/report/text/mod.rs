//! The report for a terminal: one screen, with the answer first.
//!
//! Each section is a function from the report to its lines. The longest tables with which all the
//! sections fit the screen are found by trying.

mod alive;
mod answer;
mod check;
mod comparison;
mod diff;
mod events;
mod findings;
mod inventory;
mod oom;
mod phases;
mod places;
mod steps;
mod table;
mod verdict;
mod width;

use self::places::Places;
pub(crate) use self::places::{short as short_frame, split as split_frame};
use super::{DeviceReport, OomReport, Report, words};

const SCREEN_HEIGHT: usize = 30;

/// How many of each thing are shown.
#[derive(Clone, Copy)]
struct Limits {
    peak_rows: usize,
    end_rows: usize,
    phases: usize,
    events: usize,
    ooms: usize,
    findings: usize,
    notices: usize,
    doubts: usize,
    devices: usize,
}

/// From roomy to tight: what is alive at the end gives way first, and the peak's table last.
const FITTING: [Limits; 15] = [
    Limits::new(12, 4, 12),
    Limits::new(12, 3, 8),
    Limits::new(10, 3, 8),
    Limits::new(9, 2, 8),
    Limits::new(8, 2, 6),
    Limits::new(7, 2, 6),
    Limits::new(6, 2, 5),
    Limits::new(7, 0, 5),
    Limits::new(5, 0, 4),
    Limits::new(4, 0, 3),
    Limits::new(3, 0, 2),
    Limits::new(2, 0, 1),
    Limits::new(2, 0, 0),
    Limits { doubts: 1, findings: 1, ..Limits::new(0, 0, 0) },
    Limits { doubts: 1, ..Limits::new(0, 0, 0) },
];

impl Limits {
    const fn new(peak_rows: usize, end_rows: usize, phases: usize) -> Self {
        let others = peak_rows + 1;
        Self {
            peak_rows,
            end_rows,
            phases,
            events: if end_rows > 0 { peak_rows / 2 } else { 0 },
            ooms: 1,
            findings: if peak_rows == 2 { 1 } else { peak_rows / 3 },
            notices: others,
            doubts: peak_rows,
            devices: others,
        }
    }

    /// A long verdict may leave no room for any.
    fn has_tables(self) -> bool {
        self.peak_rows + self.phases > 0
    }

    fn top(rows: usize) -> Self {
        Self {
            peak_rows: rows,
            end_rows: rows,
            phases: rows.max(FITTING[0].phases),
            events: rows,
            ooms: rows.max(1),
            findings: usize::MAX,
            notices: usize::MAX,
            doubts: usize::MAX,
            devices: usize::MAX,
        }
    }
}

/// What the sections draw from.
struct Page<'a> {
    report: &'a Report,
    /// The device that is shown in detail.
    device: &'a DeviceReport,
    places: &'a Places<'a>,
    limits: Limits,
}

impl Page<'_> {
    fn screen(&self) -> String {
        let verdict = self.report.verdict.as_ref();
        let figures = [
            answer::peak,
            answer::levels,
            inventory::heap_at_peak,
            answer::reading,
            answer::other_devices,
            events::latest_release,
        ];
        let problems = findings::problems(self.report, self.limits.findings);
        let sections = [
            verdict.map_or(Vec::new(), |it| {
                verdict::lines(it, self.places, 0, self.limits.doubts, self.limits.findings > 0)
            }),
            [oom::diagnoses(self, self.report.verdicts_oom()), problems].concat(),
            figures.iter().flat_map(|section| section(self)).collect(),
            [
                answer::notices(self.report, self.limits.notices),
                findings::blind_spots(self.report, &self.device.id, self.limits.findings),
            ]
            .concat(),
            if self.limits.has_tables() { alive::at_peak(self) } else { Vec::new() },
            phases::section(self),
            steps::section(self),
            events::section(self),
            alive::at_end(self),
        ];
        let filled = sections.iter().filter(|lines| !lines.is_empty());
        filled.map(|lines| join(lines)).collect::<Vec<_>>().join("\n")
    }

    fn summary(&self, told: Option<&OomReport>) -> String {
        let notices = answer::notices(self.report, self.limits.notices);
        let sections =
            [answer::peak(self), answer::other_devices(self), oom::diagnoses(self, told)];
        let problems = findings::problems(self.report, self.limits.findings);
        join(&sections.concat()) + &join(&problems) + &join(&notices)
    }
}

impl Report {
    /// The report on one screen of 100 columns by 30 lines.
    pub fn to_text(&self) -> String {
        self.render_text(|page| {
            let screen = |limits| Page { limits, ..page }.screen();
            let [roomier @ .., tightest] = FITTING;
            let fits = |text: &String| text.lines().count() <= SCREEN_HEIGHT;
            roomier.into_iter().map(screen).find(fits).unwrap_or_else(|| screen(tightest))
        })
    }

    /// Like [`Self::to_text`], with `top` rows in each table however long that makes it.
    pub fn to_text_top(&self, top: usize) -> String {
        self.render_text(|page| Page { limits: Limits::top(top), ..page }.screen())
    }

    /// What follows the text under `--full`: the pools and the totals, with `top` rows in a table.
    pub fn to_text_totals(&self, top: Option<usize>) -> String {
        let render = |page: Page| {
            let sections =
                inventory::sections(&Page { limits: top.map_or(page.limits, Limits::top), ..page });
            let filled = sections.iter().filter(|lines| !lines.is_empty());
            filled.map(|lines| "\n".to_owned() + &join(lines)).collect()
        };
        self.render_page(render).unwrap_or_default()
    }

    /// The few lines that end a recording: the peak, the diagnosis of an OOM, and any warnings.
    pub fn to_summary(&self) -> String {
        self.render_summary(None)
    }

    /// The summary for where [`Verdict::to_text`](super::Verdict::to_text) follows, and tells of
    /// the OOM.
    pub fn to_summary_before_verdict(&self) -> String {
        self.render_summary(self.verdicts_oom())
    }

    fn verdicts_oom(&self) -> Option<&OomReport> {
        self.verdict.as_ref()?.oom.as_ref()
    }

    fn render_summary(&self, told: Option<&OomReport>) -> String {
        self.render_page(|page| page.summary(told)).unwrap_or_else(|| self.without_devices())
    }

    fn render_text(&self, render: impl FnOnce(Page) -> String) -> String {
        self.render_page(render).unwrap_or_else(|| {
            let verdict = self.verdict.as_ref().map(|verdict| verdict.to_text() + "\n");
            verdict.unwrap_or_default() + &self.without_devices()
        })
    }

    fn render_page(&self, render: impl FnOnce(Page) -> String) -> Option<String> {
        let (device, places) = (self.main_device()?, &Places::new(self));
        Some(render(Page { report: self, device, places, limits: FITTING[0] }))
    }

    fn without_devices(&self) -> String {
        format!("{}\n{}", words::NO_DEVICES, join(&answer::notices(self, usize::MAX)))
    }
}

fn join(lines: &[String]) -> String {
    lines.iter().flat_map(|line| [line.trim_end(), "\n"]).collect()
}
