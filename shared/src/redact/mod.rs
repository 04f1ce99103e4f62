//! Takes the home folder, the host name and the command line out of a capture or a report.
//!
//! Every text is visited through its serialised form, so a field that is added later is covered
//! without a change here. No figure changes.

mod homes;
mod secrets;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use self::secrets::Secrets;
use crate::model::{Capture, Marker, Table};
use crate::report::Report;

/// Their values are the format's own words, which a host's name may happen to equal.
const VOCABULARY: [&str; 10] =
    ["kind", "role", "level", "action", "device", "id", "category", "source", "clock", "outcome"];
/// The maps whose keys come from the recorded program.
const FREE_KEYS: [&str; 4] = ["attributes", "details", "libraries", "allocator"];

#[derive(Debug, thiserror::Error)]
#[error("it cannot be redacted: {0}")]
pub struct RedactError(#[from] serde_json::Error);

/// Learns what to hide from all that it is given, and hides it from then on.
#[derive(Clone, Default)]
pub struct Redactor {
    secrets: Secrets,
}

impl Redactor {
    /// `home` and `host` are the caller's own: most foreign files do not say where they were made.
    pub fn new(home: Option<&str>, host: Option<&str>) -> Self {
        let mut secrets = Secrets::default();
        home.into_iter().for_each(|home| secrets.add_home(home));
        host.into_iter().for_each(|host| secrets.add_host(host));
        Self { secrets }
    }

    /// For a text that goes with what has been redacted, such as its file's name.
    pub fn text(&self, text: &str) -> String {
        self.secrets.hide(text)
    }

    pub fn report(&mut self, mut report: Report) -> Result<Report, RedactError> {
        self.take(&mut report.source.command, &mut report.source.host);
        self.learn(&report)?;
        self.hide(&report)
    }

    pub fn capture(&mut self, mut capture: Capture) -> Result<Capture, RedactError> {
        self.take(&mut capture.header.command, &mut capture.header.host);
        capture.tables.strings.since(0).for_each(|text| self.secrets.learn(text));
        for (_, marker) in &mut capture.markers {
            match marker {
                Marker::Report { json } => {
                    *json = serde_json::to_string(&self.report(serde_json::from_str(json)?)?)?;
                }
                marker => self.learn(marker)?,
            }
        }

        capture.header = self.hide(&capture.header)?;
        for (_, marker) in &mut capture.markers {
            if !matches!(marker, Marker::Report { .. }) {
                *marker = self.hide(marker)?;
            }
        }
        let mut strings = Table::default();
        for (position, text) in capture.tables.strings.since(0).enumerate() {
            // Texts that differed only in what is hidden stay apart by a space, and keep their ids.
            let mut text = self.text(text);
            while strings.len() == position {
                strings.intern(text.as_str().into());
                text.push(' ');
            }
        }
        capture.tables.strings = strings;
        Ok(capture)
    }

    fn take(&mut self, command: &mut Vec<String>, host: &mut Option<String>) {
        self.secrets.add_command(&std::mem::take(command));
        host.take().inspect(|host| self.secrets.add_host(host));
    }

    fn learn(&mut self, part: &impl Serialize) -> Result<(), RedactError> {
        each_text(&mut serde_json::to_value(part)?, &mut |text| self.secrets.learn(text));
        Ok(())
    }

    fn hide<T: Serialize + DeserializeOwned>(&self, part: &T) -> Result<T, RedactError> {
        let mut value = serde_json::to_value(part)?;
        each_text(&mut value, &mut |text| *text = self.text(text));
        Ok(serde_json::from_value(value)?)
    }
}

fn each_text(value: &mut Value, visit: &mut dyn FnMut(&mut String)) {
    match value {
        Value::String(text) => visit(text),
        Value::Array(items) => items.iter_mut().for_each(|item| each_text(item, visit)),
        Value::Object(fields) => {
            for (key, field) in fields {
                match field {
                    Value::String(word) if is_vocabulary(key, word) => {}
                    Value::Object(map) if FREE_KEYS.contains(&key.as_str()) => {
                        for (mut key, mut value) in std::mem::take(map) {
                            visit(&mut key);
                            each_text(&mut value, visit);
                            map.insert(key, value);
                        }
                    }
                    field => each_text(field, visit),
                }
            }
        }
        _ => {}
    }
}

fn is_vocabulary(key: &str, word: &str) -> bool {
    VOCABULARY.contains(&key) && !word.contains(['/', '\\', ' ', '.'])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{CaptureBuilder, Header};

    #[test]
    fn ids_and_the_formats_own_words_survive() {
        let header = Header { host: Some("note".into()), ..Header::default() };
        let mut builder = CaptureBuilder::new(header);
        let ids = ["/home/a/x.py", "/home/b/x.py", "f"].map(|text| builder.tables().string(text));
        builder.push(0, Marker::warning("on note").into()).unwrap();
        let capture = Redactor::default().capture(builder.finish(true)).unwrap();
        assert_eq!(ids.map(|id| &*capture.tables.strings[id]), ["~/x.py", "~/x.py ", "f"]);
        assert_eq!(capture.markers[0].1, Marker::warning("on [host]"));
        assert_eq!(capture.header.host, None);
    }
}
