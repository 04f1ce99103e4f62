//! What the page and its worker say to each other. The page posts the file itself as a `Blob`, and
//! after that, one [`Request`] at a time.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use vramscope_shared::report::{Moment, Report};
use wasm_bindgen::JsValue;

pub use crate::present::selection::Focus;
use crate::questions::{Question, name_of};

#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    Moment {
        device: String,
        focus: Focus,
        search: String,
    },
    /// A [`Question`] as JSON. Its answer comes with the same ticket.
    Question {
        ticket: u32,
        name: String,
        json: String,
    },
    /// One stack of the last moment. All of them can be a hundred times the size of its groups.
    Stack {
        key: String,
    },
}

impl Request {
    pub fn question<Q: Question>(ticket: u32, question: &Q) -> Self {
        let json = serde_json::to_string(question).unwrap_or_default();
        Self::Question { ticket, name: name_of::<Q>().to_owned(), json }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Reply {
    /// How much of the file has been read, from 0 to 1.
    Progress(f64),
    /// The report without its long lists, which are asked for as they are shown. Only each
    /// device's peak keeps its groups.
    Opened(Box<Report>),
    /// The cause, worded to follow `NAME: `. The worker is of no more use.
    Failed(String),
    Moment(Option<Box<Sight>>),
    Stack(Stack),
    Answer {
        ticket: u32,
        json: String,
    },
}

/// The moment that a focus stands for, and its tick on the timeline.
#[derive(Debug, Serialize, Deserialize)]
pub struct Sight {
    pub focus: Focus,
    /// With only the groups that match the search.
    pub moment: Moment,
    /// Those of the other groups.
    pub unmatched_bytes: u64,
    /// For each group, its innermost Python frame.
    pub innermost: Vec<Option<String>>,
    pub time: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stack {
    pub key: String,
    /// Innermost first.
    pub frames: Vec<String>,
    /// The positions of the user's own frames.
    pub own: Vec<usize>,
}

pub fn encode(message: &impl Serialize) -> JsValue {
    // Plain structs with string keys always serialise.
    serde_json::to_string(message).unwrap_or_default().into()
}

pub fn decode<T: DeserializeOwned>(message: &JsValue) -> Result<T, String> {
    serde_json::from_str(&message.as_string().unwrap_or_default())
        .map_err(|error| internal_error(&error))
}

/// Words a fault that is ours and not the file's.
pub fn internal_error(detail: &dyn std::fmt::Display) -> String {
    format!("a bug in vramscope stopped the page: {detail}")
}
