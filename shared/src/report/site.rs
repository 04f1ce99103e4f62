//! The list of a site's runs. The command keeps it, and the page shows it as its index.

use serde::{Deserialize, Serialize};

use super::{Report, words};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SiteIndex {
    /// The version of this list. It also tells a site from any other folder.
    pub vramscope_site: u32,
    /// Oldest first.
    pub runs: Vec<SiteRun>,
}

impl SiteIndex {
    pub const VERSION: u32 = 1;
    /// Beside the page.
    pub const FILE: &str = "captures.json";
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SiteRun {
    /// No other run has it, and links name the run by it.
    pub name: String,
    /// Of its capture, relative to the page.
    pub url: String,
    /// A digest of the file that it came from, so that the same file is added only once.
    pub id: String,
    pub redacted: bool,
    /// When it began, or else when its file was written.
    pub unix_s: f64,
    pub kind: String,
    pub command: Vec<String>,
    pub complete: bool,
    pub simulated: bool,
    /// The main one, whose peak this is.
    pub device: Option<String>,
    pub peak_bytes: Option<u64>,
    /// The first of each kind.
    pub findings: Vec<SiteFinding>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SiteFinding {
    pub kind: String,
    pub title: String,
    pub text: String,
}

impl SiteRun {
    /// This run, with all that `report` says of it.
    pub fn described_by(self, report: &Report) -> Self {
        let (source, device) = (&report.source, report.main_device());
        let mut findings: Vec<SiteFinding> = Vec::new();
        for finding in &report.findings {
            if findings.iter().all(|listed| listed.kind != finding.kind) {
                let (kind, text) = (finding.kind.clone(), finding.text.clone());
                findings.push(SiteFinding { kind, title: words::finding_title(finding), text });
            }
        }
        Self {
            unix_s: source.started_unix_s.unwrap_or(self.unix_s),
            kind: source.kind.clone(),
            command: source.command.clone(),
            complete: source.complete,
            simulated: source.simulated,
            device: device.map(|device| device.id.clone()),
            peak_bytes: device.map(|device| device.peak.bytes()),
            findings,
            ..self
        }
    }

    pub fn ran_out(&self) -> bool {
        self.findings.iter().any(|finding| finding.kind == "oom")
    }
}
