//! What each origin allocated over the whole run, searched and sorted.

use serde::{Deserialize, Serialize};
use vramscope_shared::order::Order;
use vramscope_shared::report::{OriginTotals, Report, Search};

use super::Question;
use super::listing::{Paging, innermost, keep_page};
use crate::worker::Session;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum OriginFigure {
    Total,
    Count,
    Largest,
    Unfreed,
    Life,
    Churn,
}

impl OriginFigure {
    /// A lifetime is in microseconds.
    pub fn of(self, totals: &OriginTotals) -> Option<u64> {
        match self {
            Self::Total => Some(totals.total_bytes),
            Self::Count => Some(totals.count),
            Self::Largest => Some(totals.max_bytes),
            Self::Unfreed => totals.count.checked_sub(totals.freed),
            Self::Life => totals.mean_life_s.map(|seconds| (seconds * 1e6).round() as u64),
            Self::Churn => totals.churn_bytes,
        }
    }
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Origins {
    pub device: String,
    pub search: String,
    pub sort: OriginFigure,
    pub ascending: bool,
    pub first: usize,
}

#[derive(Serialize, Deserialize)]
pub struct OriginPage {
    pub paging: Paging,
    pub rows: Vec<OriginRow>,
    /// The total of all the origins that match.
    pub matching_bytes: u64,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct OriginRow {
    /// Among the device's origins in the report.
    pub position: usize,
    pub totals: OriginTotals,
    pub innermost: Option<String>,
    /// Whether the `churn` finding is about it.
    pub is_named: bool,
}

impl Question for Origins {
    type Answer = OriginPage;

    fn answer(self, session: &mut Session) -> OriginPage {
        let (search, stacks) = (Search::new(&self.search), &session.report.stacks);
        let all = session.device(&self.device).map_or(&[][..], |device| &device.origins);
        let mut matching: Vec<(u64, u64)> = (all.iter().zip(0..))
            .filter(|(it, _)| search.matches_origin(&it.origin, stacks))
            .map(|(it, position)| {
                // What is unknown comes last either way.
                let rank = |figure| {
                    if self.ascending { figure } else { u64::MAX - 1 - figure }
                };
                (self.sort.of(it).map_or(u64::MAX, |it| rank(it.min(u64::MAX - 1))), position)
            })
            .collect();
        matching.order();
        let totals = matching.iter().map(|&(_, position)| all[position as usize].total_bytes);
        let matching_bytes = totals.fold(0, u64::saturating_add);
        let paging = keep_page(&mut matching, self.first, all.len());
        let named = named_by_churn(&session.report, &self.device, all);
        let rows = matching.into_iter().map(|(_, position)| {
            let (position, totals) = (position as usize, all[position as usize].clone());
            let innermost = innermost(&totals.origin, stacks);
            OriginRow { position, totals, innermost, is_named: named == Some(position) }
        });
        OriginPage { paging, rows: rows.collect(), matching_bytes }
    }
}

/// The finding names a line, and is about that line's origin with the most churn.
fn named_by_churn(report: &Report, device: &str, origins: &[OriginTotals]) -> Option<usize> {
    let mut findings = report.findings.iter();
    let finding = findings.find(|it| it.kind == "churn" && it.device.as_deref() == Some(device))?;
    (0..origins.len())
        .filter(|&position| origins[position].origin.location == finding.location)
        .rev()
        .max_by_key(|&position| origins[position].churn_bytes)
}
