//! Every device of several files in one list, the fullest first.

use std::cmp::Reverse;

use super::{DeviceReport, Excess, Report, Search, digest};
use crate::order::Order;

pub struct Ranks<'a> {
    /// Any GPU that was used is fuller than a CPU.
    pub rows: Vec<RankedDevice<'a>>,
    /// The position of the first one's emptiest peer, and what the first holds beyond it. As in a
    /// [`super::Comparison`], peers are the other files' main devices; failing those, any of its kind.
    pub excess: Option<(usize, Excess)>,
}

#[derive(Clone, Copy)]
pub struct RankedDevice<'a> {
    pub file: &'a str,
    pub report: &'a Report,
    pub device: &'a DeviceReport,
}

impl<'a> Ranks<'a> {
    /// Each report comes with the name of its file.
    pub fn new(reports: impl IntoIterator<Item = (&'a str, &'a Report)>) -> Self {
        let mut rows = Vec::new();
        for (file, report) in reports {
            rows.extend(report.devices.iter().map(|device| RankedDevice { file, report, device }));
        }
        rows.order_by_key(|it| {
            (Reverse((it.kind(), it.device.peak.bytes())), it.report.source.rank)
        });
        let excess = rows.first().and_then(|fullest| {
            let is_peer = |it: &RankedDevice| it.kind() == fullest.kind();
            let leads_a_file = |it: &RankedDevice| {
                it.file != fullest.file
                    && it.report.main_device().is_some_and(|main| main.id == it.device.id)
            };
            let at = rows.iter().rposition(|it| is_peer(it) && leads_a_file(it));
            let at = at.or(rows.iter().rposition(is_peer)).filter(|&at| at > 0)?;
            let RankedDevice { file, device, .. } = rows[at];
            let over = format!("{} of {file}", device.id);
            Some((at, Excess::between(&fullest.device.peak, &device.peak, &over)))
        });
        Self { rows, excess }
    }
}

impl RankedDevice<'_> {
    /// Whether it was used, and whether it is a GPU.
    fn kind(&self) -> (bool, bool) {
        (self.device.peak.bytes() > 0 || !self.device.ooms.is_empty(), self.device.id != "cpu")
    }

    pub fn heaviest_line(&self) -> Option<digest::Holder<'_>> {
        digest::largest_holder(&self.device.peak)
    }

    /// The part of its peak that matches.
    pub fn matching_bytes(&self, search: &Search) -> u64 {
        let groups = self.device.peak.groups.iter();
        groups.filter(|it| search.matches_group(it, &self.report.stacks)).map(|it| it.bytes).sum()
    }
}
