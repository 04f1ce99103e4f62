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
use crate::model::{DeviceId, Kind};
use crate::order::Order;
use crate::report::{DeviceReport, FINDING_KINDS, Finding, Release, Report};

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
    /// Whether advice to set `expandable_segments` comes too late: it is set, or the tracking
    /// allocator serves the device.
    fn maps_memory(&self, id: DeviceId) -> bool {
        let tables = &self.capture.tables;
        let mut settings = self.capture.header.settings.allocator.iter();
        let own = tables.placements.iter().filter(|(_, placement)| placement.device == id);
        let mut kinds = own.filter_map(|(_, placement)| placement.kind);
        settings.any(|(key, value)| {
            format!("{key}:{value}").replace(' ', "").contains("expandable_segments:True")
        }) || kinds.any(|kind| Kind::named(&tables.strings[kind]).is_some())
    }

    /// Gives each OOM of a finished report its advice, which depends on the findings.
    pub(super) fn advise(&self, report: &mut Report) {
        let Report { devices, verdict, findings, .. } = report;
        let of_devices = devices.iter_mut().map(|it| (&it.id, &mut it.ooms[..]));
        let of_verdict =
            verdict.iter_mut().filter_map(|it| Some((it.device.as_ref()?, it.oom.as_mut_slice())));
        for (device, ooms) in of_devices.chain(of_verdict) {
            let Some(id) = self.capture.tables.find_device(device) else { continue };
            for refusal in ooms.iter_mut().filter(|it| it.cause().is_some()) {
                refusal.advice = Some(oom::advice(self, id, refusal, findings).to_owned());
            }
        }
    }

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
            if device.id != "cpu" || !has_gpu {
                findings.extend(leak::find(&subject, namer));
                findings.extend(release_held::find(&subject, releases));
                findings.extend(fragmentation::find(&subject));
                findings.extend(churn::find(&subject, namer));
                findings.extend(coverage::find(&subject));
            }
            findings.extend(oom::find(&subject, &findings));
        }
        findings.extend(slowdown::find(self, devices));
        findings.order_by_key(|finding| {
            (FINDING_KINDS.iter().position(|kind| *kind == finding.kind), Reverse(finding.bytes))
        });
        findings
    }
}
