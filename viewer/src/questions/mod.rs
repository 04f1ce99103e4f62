//! What views ask of the worker. A question is a type, which is answered where the capture is.

mod alive;
mod diff;
mod downloads;
mod listing;
mod origins;
mod plot;
mod ranks;
mod releases;
mod steps;

pub use alive::{FlameAt, HeapAt, MembersAt, Spot};
pub use diff::{Compare, Curve, LendReport, SetBaseline, WholeRun};
pub use downloads::Download;
pub use listing::{PAGE_ROWS, Paging, ReportStack};
pub use origins::{OriginFigure, OriginRow, Origins};
pub use plot::{LastSplit, Mark, MarkKind, Plot, PlotOf, Split};
pub use ranks::Standings;
pub use releases::{ChosenRelease, EventPage, Events, ReleaseRow, Releases};
use serde::Serialize;
use serde::de::DeserializeOwned;
pub use steps::Steps;

use crate::protocol::internal_error;
use crate::worker::Session;

pub trait Question:
    Serialize + DeserializeOwned + Clone + PartialEq + Send + Sync + 'static
{
    type Answer: Serialize + DeserializeOwned + Send + Sync + 'static;

    fn answer(self, session: &mut Session) -> Self::Answer;
}

pub fn name_of<Q: Question>() -> &'static str {
    std::any::type_name::<Q>()
}

type Answerer = fn(&mut Session, &str) -> Result<String, String>;

fn entry<Q: Question>() -> (&'static str, Answerer) {
    (name_of::<Q>(), |session, json| {
        let question: Q = serde_json::from_str(json).map_err(|error| internal_error(&error))?;
        serde_json::to_string(&question.answer(session)).map_err(|error| internal_error(&error))
    })
}

/// The question and its answer are JSON.
pub fn answer(session: &mut Session, name: &str, json: &str) -> Result<String, String> {
    #[rustfmt::skip]
    let known = [
        entry::<Download>(),
        entry::<FlameAt>(),
        entry::<HeapAt>(),
        entry::<MembersAt>(),
        entry::<ReportStack>(),
        entry::<Origins>(),
        entry::<Releases>(),
        entry::<Events>(),
        entry::<Steps>(),
        entry::<PlotOf>(),
        entry::<LendReport>(),
        entry::<SetBaseline>(),
        entry::<Compare>(),
        entry::<WholeRun>(),
        entry::<Standings>(),
    ];
    let found = known.into_iter().find(|(known, _)| *known == name);
    found.ok_or_else(|| internal_error(&format!("nothing answers {name}")))?.1(session, json)
}
