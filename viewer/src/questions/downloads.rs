//! The whole report, as the command writes it.

use serde::{Deserialize, Serialize};

use super::Question;
use crate::worker::Session;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Download {
    Markdown,
    Json,
}

impl Question for Download {
    type Answer = String;

    fn answer(self, session: &mut Session) -> String {
        match self {
            Self::Markdown => session.report.to_markdown(),
            Self::Json => session.report.to_json(),
        }
    }
}
