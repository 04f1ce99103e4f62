//! Long lists of the report, a page at a time, and the stacks that their rows refer to.

use serde::{Deserialize, Serialize};
use vramscope_shared::report::{OriginNames, Stacks};

use super::Question;
use crate::protocol::Stack;
use crate::worker::Session;

pub const PAGE_ROWS: usize = 200;

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Paging {
    /// The position of the page's first row among those that match.
    pub first: usize,
    pub matching: usize,
    pub all: usize,
}

/// Cuts the `matching` rows down to the page that holds row `wanted`.
pub fn keep_page<T>(matching: &mut Vec<T>, wanted: usize, all: usize) -> Paging {
    let first = wanted.min(matching.len().saturating_sub(1)) / PAGE_ROWS * PAGE_ROWS;
    let paging = Paging { first, matching: matching.len(), all };
    matching.truncate(first + PAGE_ROWS);
    matching.drain(..first);
    paging
}

/// The innermost Python frame, which tells apart the rows that one line makes.
pub fn innermost(origin: &OriginNames, stacks: &Stacks) -> Option<String> {
    stacks.frames.get(origin.stack.as_ref()?)?.iter().find(|frame| frame.contains(".py:")).cloned()
}

/// By its key in the report.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct ReportStack(pub String);

impl Question for ReportStack {
    type Answer = Stack;

    fn answer(self, session: &mut Session) -> Stack {
        let (key, stacks) = (self.0, &session.report.stacks);
        let frames = stacks.frames.get(&key).cloned().unwrap_or_default();
        Stack { frames, own: stacks.own_frames.get(&key).cloned().unwrap_or_default(), key }
    }
}
