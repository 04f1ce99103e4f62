//! Steps and sensors on one time axis.

use serde::{Deserialize, Serialize};
use vramscope_shared::analysis::StepChart;

use super::Question;
use crate::present::lanes::after_warm_up;
use crate::worker::Session;

/// With more steps than this in sight, neighbours share a column.
const COLUMNS: usize = 400;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Steps {
    pub device: String,
    /// By default all steps, or those after a first that would crowd them out.
    pub range: Option<(u64, u64)>,
}

impl Question for Steps {
    type Answer = StepChart;

    fn answer(self, session: &mut Session) -> StepChart {
        let chart =
            |range| session.analysis.step_chart(&session.report, &self.device, range, COLUMNS);
        let asked = chart(self.range);
        let (first, last) = asked.whole;
        match after_warm_up(&asked).filter(|_| self.range.is_none() && asked.steps.len() > 2) {
            Some(rest) if rest.0.saturating_sub(first) > (last - first) / 3 => chart(Some(rest)),
            _ => asked,
        }
    }
}
