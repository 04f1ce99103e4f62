//! The whole report as GitHub-flavoured Markdown.
//!
//! Each section is a function that adds its blocks to the [`Document`]. Text from the file passes
//! through [`escape`](super::escape) on its way in.

mod comparison;
mod device;
mod diff;
mod groups;
mod inventory;
mod overview;
mod releases;
mod steps;
mod verdict;

use indexmap::IndexSet;

use super::{Report, digest, escape};

struct Document<'a> {
    report: &'a Report,
    /// The most groups in a table.
    top: usize,
    blocks: Vec<String>,
    /// The keys of the stacks that were linked to, in that order.
    stacks: IndexSet<&'a str>,
}

impl Report {
    /// Every device, phase, group and stack.
    pub fn to_markdown(&self) -> String {
        self.to_markdown_top(usize::MAX)
    }

    /// Like [`Self::to_markdown`], with at most `top` groups in each table.
    pub fn to_markdown_top(&self, top: usize) -> String {
        let mut document =
            Document { report: self, top, blocks: Vec::new(), stacks: IndexSet::new() };
        document.heading(1, "Memory report");
        if let Some(verdict) = &self.verdict {
            verdict::section(&mut document, verdict);
        }
        overview::findings(&mut document);
        overview::answer(&mut document);
        overview::notices(&mut document);
        overview::source(&mut document);
        for device in digest::devices_main_first(self) {
            device::section(&mut document, device);
        }
        releases::section(&mut document);
        steps::section(&mut document);
        document.list_stacks();
        document.blocks.join("\n\n") + "\n"
    }
}

impl<'a> Document<'a> {
    fn heading(&mut self, level: usize, title: &str) {
        self.blocks.push(format!("{} {title}", "#".repeat(level)));
    }

    fn paragraph(&mut self, text: impl Into<String>) {
        self.blocks.push(text.into());
    }

    fn table<const N: usize>(&mut self, titles: [&str; N], figures: usize, rows: &[[String; N]]) {
        self.blocks.push(table(titles, figures, rows));
    }

    /// A link to the stack with this key, which will be listed at the end.
    fn stack_link(&mut self, key: Option<&'a str>) -> Option<String> {
        let key = key.filter(|&key| self.report.stacks.frames.contains_key(key))?;
        let number = self.stacks.insert_full(key).0 + 1;
        Some(format!("[{number}](#stack-{number})"))
    }

    fn list_stacks(&mut self) {
        if self.stacks.is_empty() {
            return;
        }
        self.heading(2, "Stacks");
        self.paragraph("Innermost frame first. `>` marks your own code.");
        let stacks = &self.report.stacks;
        for (index, key) in std::mem::take(&mut self.stacks).into_iter().enumerate() {
            let own = stacks.own_frames.get(key).map_or(&[][..], Vec::as_slice);
            let frames = stacks.frames[key].iter().enumerate().map(|(position, frame)| {
                format!("{} {frame}", if own.contains(&position) { '>' } else { ' ' })
            });
            self.heading(3, &format!("Stack {}", index + 1));
            self.blocks.push(escape::markdown_block(frames));
        }
    }
}

/// The first `figures` columns are aligned right. A column with nothing in it is left out.
fn table<const N: usize>(titles: [&str; N], figures: usize, rows: &[[String; N]]) -> String {
    let used: Vec<usize> =
        (0..N).filter(|&column| rows.iter().any(|row| !row[column].is_empty())).collect();
    let line = |cells: [&str; N]| {
        let cells: Vec<&str> = used.iter().map(|&column| cells[column]).collect();
        format!("| {} |", cells.join(" | "))
    };
    let rules = std::array::from_fn(|column| if column < figures { "--:" } else { "---" });
    let rows = rows.iter().map(|row| row.each_ref().map(String::as_str));
    let lines: Vec<String> = [titles, rules].into_iter().chain(rows).map(line).collect();
    lines.join("\n")
}
