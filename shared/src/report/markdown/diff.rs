//! The difference between two runs, for every device and phase.

use super::table;
use crate::report::escape::{markdown_name, markdown_text};
use crate::report::{Change, Diff, PeakDiff, words};

impl Diff {
    /// With at most `top` origins in each table.
    pub fn to_markdown(&self, top: Option<usize>) -> String {
        let (top, devices) = (top.unwrap_or(usize::MAX), self.devices_main_first());
        let mut blocks = vec!["# Memory diff".to_owned()];
        blocks.extend(devices.iter().map(|device| device.answer(markdown_name)));
        blocks.extend(devices.is_empty().then(|| "There are no peaks to compare.".into()));
        let warning = |text: &String| format!("**Warning:** {}", markdown_text(text));
        blocks.extend(self.warnings.iter().map(warning));
        for device in devices {
            blocks.push(format!("## Device {}", markdown_name(&device.id)));
            blocks.extend(section(&device.peak, top));
            for phase in &device.phases {
                blocks.push(format!("### Phase {}", markdown_name(&phase.name)));
                blocks.extend(section(&phase.peak, top));
            }
        }
        blocks.join("\n\n") + "\n"
    }
}

fn section(peak: &PeakDiff, top: usize) -> Vec<String> {
    let mut sentences = vec![format!("The peak {}.", peak.verb())];
    sentences.extend(peak.remarks(markdown_name));
    sentences.extend(peak.by_model(usize::MAX, markdown_name));

    let row = |change: &Change, location: String| {
        let [bytes, before, after] = change.figures();
        let site = change.distinct_site().map(markdown_name).unwrap_or_default();
        [bytes, before, after, location, change.names(markdown_name), site]
    };
    let location = |change: &Change| {
        change.location.as_deref().map_or(change.no_location().to_owned(), markdown_name)
    };
    let (shown, hidden) = peak.changes.split_at(top.min(peak.changes.len()));
    let mut rows: Vec<_> = shown.iter().map(|change| row(change, location(change))).collect();
    if !hidden.is_empty() {
        rows.push(row(&Change::sum(hidden), words::counted(hidden.len(), "more origin")));
    }
    let titles = ["Change", "Before", "After", "Where", "Module", "Site"];
    let origins = (!rows.is_empty()).then(|| table(titles, 3, &rows));
    [sentences.join(" ")].into_iter().chain(origins).collect()
}
