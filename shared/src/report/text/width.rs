//! Fits text into terminal columns, where a character may be two wide, or none.

use unicode_segmentation::UnicodeSegmentation;
use unicode_width::UnicodeWidthStr;

use crate::report::words::with_units;

/// The columns of a screen.
pub const SCREEN_WIDTH: usize = 100;

const INDENT: &str = "  ";
const UNITS: [&str; 11] = ["B", "KiB", "MiB", "GiB", "TiB", "s", "ms", "µs", "MHz", "W", "°C"];

pub fn width(text: &str) -> usize {
    text.width()
}

/// `text` in at most `room` columns. The middle gives way, since both ends of a name tell most.
pub fn elide(text: &str, room: usize) -> String {
    if width(text) <= room {
        return text.to_owned();
    }
    let kept = room.saturating_sub(1);
    let head: String = fitting(text.graphemes(true), kept / 2).collect();
    let tail: Vec<&str> = fitting(text.graphemes(true).rev(), kept - width(&head)).collect();
    format!("{head}…{}", tail.into_iter().rev().collect::<String>())
}

fn fitting<'a>(
    graphemes: impl Iterator<Item = &'a str>,
    mut room: usize,
) -> impl Iterator<Item = &'a str> {
    graphemes.take_while(move |grapheme| {
        room.checked_sub(width(grapheme)).inspect(|&left| room = left).is_some()
    })
}

/// `text` broken at spaces into lines of a screen, of which all but the first are indented.
pub fn wrap(text: &str) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    for word in with_units(text, &UNITS).iter().map(|word| elide(word, SCREEN_WIDTH - INDENT.len()))
    {
        match lines.last_mut() {
            None => lines.push(word),
            Some(line) if width(line) + 1 + width(&word) <= SCREEN_WIDTH => {
                line.push(' ');
                line.push_str(&word);
            }
            Some(_) => lines.push(format!("{INDENT}{word}")),
        }
    }
    lines
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn eliding_keeps_both_ends_and_whole_characters() {
        assert_eq!(elide("model.layers.*.attn", 19), "model.layers.*.attn");
        assert_eq!(elide("model.layers.*.attn", 12), "model…*.attn");
        assert_eq!(elide("注意力机制模块", 8), "注…模块");
        assert_eq!(
            elide("e\u{301}e\u{301}xxe\u{301}e\u{301}", 5),
            "e\u{301}e\u{301}…e\u{301}e\u{301}"
        );
    }

    #[test]
    fn a_figure_stays_with_its_unit() {
        assert_eq!(wrap(&format!("{} 3.88 s.", "x".repeat(95)))[1], "  3.88 s.");
    }

    #[test]
    fn wrapping_loses_no_word() {
        let text = ["word"; 45].join(" ");
        let lines = wrap(&text);
        assert_eq!(lines.iter().map(|line| width(line)).collect::<Vec<_>>(), [99, 96, 31]);
        assert_eq!(lines.concat().matches("word").count(), 45);
    }
}
