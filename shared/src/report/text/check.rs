//! The result of `check`, for a CI log: failures first, each with its reason.

use super::width::wrap;
use super::{diff, join};
use crate::order::Order;
use crate::report::{Check, CheckItem, printable};

const GROWN_ROWS: usize = 8;

impl Check {
    /// With `top` of the origins that grew.
    pub fn to_text(&self, top: Option<usize>) -> String {
        let mut items: Vec<&CheckItem> = self.items.iter().collect();
        items.order_by_key(|item| item.passed);
        let mut lines = Vec::new();
        for item in items {
            let label = if item.passed { "ok" } else { "FAILED" };
            lines.extend(wrap(&format!("{label}: {}", printable(&item.text))));
            lines.extend(diff::changes(&item.grown, top.unwrap_or(GROWN_ROWS)));
        }
        lines.extend(self.notices.iter().flat_map(|notice| wrap(&printable(notice))));
        join(&lines)
    }
}
