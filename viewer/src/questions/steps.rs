//! Steps and sensors on one time axis.

use serde::{Deserialize, Serialize};
use vramscope_shared::analysis::{StackBy, StepChart};

use super::{Question, Split};
use crate::present::lanes::after_warm_up;
use crate::worker::Session;

/// With more steps than this in sight, neighbours share a column.
const COLUMNS: usize = 400;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Steps {
    pub device: String,
    /// By default all steps, or those after a first that would crowd them out.
    pub range: Option<(u64, u64)>,
    pub search: String,
}

impl Question for Steps {
    type Answer = StepChart;

    fn answer(self, session: &mut Session) -> StepChart {
        let chart =
            |range| session.analysis.step_chart(&session.report, &self.device, range, COLUMNS);
        let asked = chart(self.range);
        let (first, last) = asked.whole;
        let mut shown = match after_warm_up(&asked)
            .filter(|_| self.range.is_none() && asked.steps.len() > 2)
        {
            Some(rest) if rest.0.saturating_sub(first) > (last - first) / 3 => chart(Some(rest)),
            _ => asked,
        };
        if !self.search.trim().is_empty() {
            Split { device: self.device, by: StackBy::Category, search: self.search }
                .prepare(session);
            let layering = session.last_split.as_ref().and_then(|(_, layering)| layering.as_ref());
            for column in &mut shown.steps {
                column.matching_bytes = (layering.zip(column.instant))
                    .map(|(layering, instant)| session.analysis.matching_bytes(layering, instant));
            }
        }
        shown
    }
}
