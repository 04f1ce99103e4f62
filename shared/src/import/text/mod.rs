//! Text as people save it: in UTF-16, with colour codes, or inside a log. Importers get it clean.

mod encoding;
mod lines;
mod logged_json;

pub(crate) use encoding::decode;
pub(crate) use lines::{Line, for_each_line, without_codes};
pub(crate) use logged_json::LoggedJson;
