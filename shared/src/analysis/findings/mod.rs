//! What is wrong, by how many bytes and at which line. One module to a kind.

mod churn;
mod coverage;
mod fragmentation;
mod leak;
mod loops;
mod oom;
mod release_held;
mod slowdown;

use std::cmp::Reverse;

use super::Analysis;
use super::names::Namer;
use crate::model::DeviceId;
use crate::order::Order;
use crate::report::{DeviceReport, FINDING_KINDS, Finding, Release};

/// What the finders look at.
struct Subject<'a> {
    analysis: &'a Analysis,
    id: DeviceId,
    device: &'a DeviceReport,
}

impl Subject<'_> {
    fn finding(&self, kind: &str, bytes: u64, text: String, advice: &str) -> Finding {
        Finding {
            kind: kind.to_owned(),
            device: Some(self.device.id.clone()),
            cause: None,
            bytes: Some(bytes),
            location: None,
            text,
            advice: advice.to_owned(),
        }
    }
}

impl Analysis {
    /// Ranked by kind, then by bytes. Beside a GPU that is used, the CPU counts only if it ran out.
    pub(super) fn findings(
        &self,
        devices: &[DeviceReport],
        releases: &[Release],
        namer: &mut Namer,
    ) -> Vec<Finding> {
        let has_gpu = devices.iter().any(|device| device.id != "cpu" && device.peak.bytes() > 0);
        let mut findings = Vec::new();
        for (&id, device) in self.devices.iter().zip(devices) {
            let subject = Subject { analysis: self, id, device };
            findings.extend(oom::find(&subject));
            if device.id != "cpu" || !has_gpu {
                findings.extend(leak::find(&subject, namer));
                findings.extend(release_held::find(&subject, releases));
                findings.extend(fragmentation::find(&subject));
                findings.extend(churn::find(&subject, namer));
                findings.extend(coverage::find(&subject));
            }
        }
        findings.extend(slowdown::find(self, devices));
        findings.order_by_key(|finding| {
            (FINDING_KINDS.iter().position(|kind| *kind == finding.kind), Reverse(finding.bytes))
        });
        findings
    }
}
