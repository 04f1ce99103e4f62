//! Finds JSON documents among the lines of a log, each line of which may have a logger's prefix.

/// How many brackets of a line are tried as a document's start. Prefixes have some, as in `[rank0]`.
const MOST_STARTS: usize = 6;

#[derive(Default)]
pub struct LoggedJson {
    /// What stood before the open document's first bracket.
    prefix: String,
    document: String,
    depth: i64,
}

impl LoggedJson {
    /// Returns a document that this line completes. Its tokens are JSON's, though it may be invalid.
    pub fn line(&mut self, line: &str) -> Option<String> {
        let (json, change) = if self.depth > 0 {
            let json = strip_like(line, &self.prefix)?;
            (json, self.continuation(json)?)
        } else {
            let mut starts = line.match_indices(['{', '[']).take(MOST_STARTS);
            let (at, change) = starts.find_map(|(at, _)| Some((at, nesting(&line[at..])?)))?;
            line[..at].clone_into(&mut self.prefix);
            self.prefix.truncate(self.prefix.trim_end().len());
            (&line[at..], change)
        };
        self.document.push_str(json);
        self.document.push('\n');
        self.depth = (self.depth + change).max(0);
        (self.depth == 0).then(|| std::mem::take(&mut self.document))
    }

    /// A document that the text ends in the middle of.
    pub fn unfinished(&self) -> &str {
        &self.document
    }

    /// An unrelated line can be JSON too, such as `{"loss": 1}`. If it follows a value it is passed
    /// over; elsewhere it makes the document invalid, since it has no comma.
    fn continuation(&self, json: &str) -> Option<i64> {
        let (before, json) = (self.document.trim_end(), json.trim());
        let may_follow =
            before.ends_with(['{', '[', ',', ':']) || json.starts_with(['}', ']', ',']);
        // A damaged line of the document must spoil it, and not be taken for an unrelated one.
        let is_member = json.trim_start_matches(['{', '[', ' ']).starts_with('"')
            || ["NaN", "Infinity", "-Infinity"].iter().any(|word| json.starts_with(word));
        match nesting(json) {
            Some(0) if !may_follow && json.starts_with(['{', '[']) && !json.ends_with(',') => None,
            Some(change) => (may_follow || is_member).then_some(change),
            None => is_member.then_some(0),
        }
    }
}

/// `line` after a prefix that differs from `model` only in its numbers and spacing.
fn strip_like<'a>(mut line: &'a str, mut model: &str) -> Option<&'a str> {
    let is_filler = |character: char| character.is_ascii_digit() || character == ' ';
    let is_digit = |character: char| character.is_ascii_digit();
    while let Some(next) = model.chars().next() {
        let after_run = model.trim_start_matches(is_filler);
        if after_run.is_empty() {
            // The document's own indentation and numbers follow, so the run is counted out.
            let words = model.split_whitespace().count();
            return Some(
                (0..words).fold(line, |rest, _| rest.trim_start().trim_start_matches(is_digit)),
            );
        } else if is_filler(next) {
            (line, model) = (line.trim_start_matches(is_filler), after_run);
        } else {
            (line, model) = (line.strip_prefix(next)?, &model[next.len_utf8()..]);
        }
    }
    Some(line)
}

/// By how much `text` deepens the nesting, if it is nothing but JSON's tokens.
fn nesting(text: &str) -> Option<i64> {
    let (mut rest, mut change) = (text.as_bytes(), 0);
    let mut needs_separator = false;
    while let [first, after @ ..] = rest {
        let is_value = !b" \t,:]}".contains(first);
        if is_value && needs_separator {
            return None;
        }
        needs_separator = !b",:[{".contains(first) && (needs_separator || !b" \t".contains(first));
        change += i64::from(b"[{".contains(first)) - i64::from(b"]}".contains(first));
        rest = match first {
            b' ' | b'\t' | b',' | b':' | b'[' | b'{' | b']' | b'}' => after,
            b'"' => after_string(after)?,
            b'-' | b'0'..=b'9' => {
                &rest[rest.iter().take_while(|it| b"0123456789+-.eE".contains(it)).count()..]
            }
            _ => {
                ["true", "false", "null"].iter().find_map(|it| rest.strip_prefix(it.as_bytes()))?
            }
        };
    }
    Some(change)
}

fn after_string(mut rest: &[u8]) -> Option<&[u8]> {
    loop {
        rest = match rest {
            [b'"', after @ ..] => return Some(after),
            [b'\\', _, after @ ..] | [_, after @ ..] => after,
            [] => return None,
        };
    }
}
