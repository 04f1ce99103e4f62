//! What every rendering picks out of a report: a table's remainder, and the heaviest line.

use indexmap::IndexMap;

use super::{DeviceReport, Group, Moment, OomReport, OriginNames, Report};
use crate::order::{Order, largest_first};

/// The figures of one row of a table.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Amount {
    pub bytes: u64,
    pub count: Option<u64>,
}

impl Amount {
    pub const NOTHING: Self = Self { bytes: 0, count: Some(0) };

    pub fn add(&mut self, bytes: u64, count: Option<u64>) {
        self.bytes += bytes;
        self.count = self.count.zip(count).map(|(sum, count)| sum + count);
    }
}

/// The last row of a table, which makes it add up to its moment's total.
pub struct Remainder {
    pub bytes: u64,
    /// `None` when it includes unlisted allocations, whose number a report does not give.
    pub count: Option<u64>,
    pub hidden_rows: usize,
    pub unlisted_bytes: u64,
}

impl Remainder {
    /// `None` when the rows that are shown are everything.
    pub fn new(moment: &Moment, hidden: impl Iterator<Item = Amount>) -> Option<Self> {
        Self::beside(moment.unlisted_bytes, hidden)
    }

    pub fn beside(unlisted_bytes: u64, hidden: impl Iterator<Item = Amount>) -> Option<Self> {
        let (mut sum, mut hidden_rows) = (Amount::NOTHING, 0);
        for amount in hidden {
            sum.add(amount.bytes, amount.count);
            hidden_rows += 1;
        }
        let (bytes, count) =
            (sum.bytes + unlisted_bytes, sum.count.filter(|_| unlisted_bytes == 0));
        (hidden_rows > 0 || bytes > 0).then_some(Self { bytes, count, hidden_rows, unlisted_bytes })
    }
}

/// A line of code, and all that it holds at one moment through any module or stack.
pub struct Holder<'a> {
    pub location: &'a str,
    pub site: Option<&'a str>,
    pub bytes: u64,
}

/// `None` when no group has a stack.
pub fn largest_holder(moment: &Moment) -> Option<Holder<'_>> {
    holders(&moment.groups).into_iter().next()
}

/// Largest first; of equals, the first.
pub fn holders<'a>(groups: impl IntoIterator<Item = &'a Group>) -> Vec<Holder<'a>> {
    let mut lines = IndexMap::<_, u64>::new();
    for group in groups {
        if let Some(location) = group.origin.location.as_deref() {
            *lines.entry((location, distinct_site(&group.origin))).or_default() += group.bytes;
        }
    }
    largest_first(&mut lines, |&bytes| bytes);
    lines.into_iter().map(|((location, site), bytes)| Holder { location, site, bytes }).collect()
}

/// The site, where it says more than the location.
pub fn distinct_site(origin: &OriginNames) -> Option<&str> {
    origin.site.as_deref().filter(|_| origin.site != origin.location)
}

/// The main device, then the others in their order.
pub fn devices_main_first(report: &Report) -> impl Iterator<Item = &DeviceReport> {
    let main = report.main_device();
    let is_other = move |device: &&DeviceReport| main.is_none_or(|main| main.id != device.id);
    main.into_iter().chain(report.devices.iter().filter(is_other))
}

/// The out-of-memory events of all devices, earliest first.
pub fn ooms(report: &Report) -> Vec<(&DeviceReport, &OomReport)> {
    let mut all: Vec<_> = (report.devices.iter())
        .flat_map(|device| device.ooms.iter().map(move |oom| (device, oom)))
        .collect();
    all.order_by_key(|(_, oom)| oom.moment.instant);
    all
}
