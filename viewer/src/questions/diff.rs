//! A diff needs two workers: the earlier run's hands its report to the later run's, which compares.

use serde::{Deserialize, Serialize};
use vramscope_shared::analysis::{Baseline, Contrast, DiffAt, Timeline};
use vramscope_shared::model::Instant;
use vramscope_shared::report::{FlameShape, Search};

use super::Question;
use crate::worker::Session;

/// The report as JSON, which the page passes on unread.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct LendReport;

impl Question for LendReport {
    type Answer = String;

    fn answer(self, session: &mut Session) -> String {
        // Plain structs with string keys always serialise.
        serde_json::to_string(&session.report).unwrap_or_default()
    }
}

/// Takes the answer to [`LendReport`], and gives the diff's warnings.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct SetBaseline(pub String);

impl Question for SetBaseline {
    type Answer = Vec<String>;

    fn answer(self, session: &mut Session) -> Vec<String> {
        let before = serde_json::from_str(&self.0).ok();
        session.baseline = before.map(|before| Baseline::new(before, &session.report));
        match &session.baseline {
            Some(baseline) => baseline.diff.warnings.clone(),
            None => vec![crate::protocol::internal_error(&"the first report did not arrive")],
        }
    }
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Compare {
    /// By preference.
    pub devices: Vec<String>,
    pub at: DiffAt,
    pub search: String,
    pub shape: FlameShape,
}

impl Question for Compare {
    type Answer = Option<Contrast>;

    fn answer(self, session: &mut Session) -> Option<Contrast> {
        let (baseline, search) = (session.baseline.as_ref()?, Search::new(&self.search));
        baseline.contrast(&session.report, &self.devices, self.at, &search, self.shape)
    }
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct WholeRun {
    pub device: String,
    pub marked: Option<Instant>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Curve {
    pub timeline: Timeline,
    pub marked_time: Option<u64>,
    pub oom_times: Vec<u64>,
}

impl Question for WholeRun {
    type Answer = Option<Curve>;

    fn answer(self, session: &mut Session) -> Option<Curve> {
        const COLUMNS: usize = 600;
        const MOST_OOMS: usize = 100;
        let capture = session.analysis.capture();
        let ooms = session.device(&self.device)?.ooms.iter().take(MOST_OOMS);
        Some(Curve {
            timeline: session.timeline(&self.device, None, COLUMNS)?.0,
            marked_time: self.marked.map(|it| capture.time_at(it.min(capture.end()))),
            oom_times: ooms.map(|oom| session.time_of(&oom.moment)).collect(),
        })
    }
}
