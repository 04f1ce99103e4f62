//! Steps and sensors on one time axis.

use serde::{Deserialize, Serialize};
use vramscope_shared::analysis::StepChart;

use super::Question;
use crate::worker::Session;

/// With more steps than this in sight, neighbours share a column.
const COLUMNS: usize = 400;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Steps {
    pub device: String,
    pub range: Option<(u64, u64)>,
}

impl Question for Steps {
    type Answer = StepChart;

    fn answer(self, session: &mut Session) -> StepChart {
        session.analysis.step_chart(&session.report, &self.device, self.range, COLUMNS)
    }
}
