//! Running statistics, kept from the queued entries, so that a question needs no history. They hold
//! their own copies of names, and so outlast the recording.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::Duration;

use rustc_hash::FxHashMap;
use serde::Serialize;
use vramscope_shared::analysis::location_of;
use vramscope_shared::model::{Block, DeviceId, Marker, OriginId, PlacementId, Tables};

use crate::recorder::{Entry, lock};

/// In requested bytes. The peak and the totals are since the last reset.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Usage {
    pub current_bytes: u64,
    pub current_count: u64,
    pub peak_bytes: u64,
    pub allocations: u64,
    pub allocated_bytes: u64,
    pub frees: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct DeviceStats {
    pub id: String,
    pub usage: Usage,
    /// Of the allocations that have a kind.
    pub kinds: BTreeMap<String, Usage>,
    /// Since the last reset.
    pub ooms: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct OldAllocation {
    pub device: String,
    pub address: u64,
    pub size: u64,
    pub age: Duration,
    pub operation: Option<String>,
    pub tag: Option<String>,
    /// `path:line in function`
    pub location: Option<String>,
}

impl Usage {
    fn add(&mut self, size: u64, is_new: bool) {
        self.current_bytes = self.current_bytes.wrapping_add(size);
        self.current_count += 1;
        self.peak_bytes = self.peak_bytes.max(self.current_bytes);
        if is_new {
            self.allocations += 1;
            self.allocated_bytes = self.allocated_bytes.saturating_add(size);
        }
    }

    fn remove(&mut self, size: u64) {
        self.current_bytes = self.current_bytes.wrapping_sub(size);
        self.current_count -= 1;
        self.frees += 1;
    }

    fn reset(&mut self) {
        let Self { current_bytes, current_count, .. } = *self;
        *self = Self { current_bytes, current_count, peak_bytes: current_bytes, ..Self::default() };
    }
}

/// What a [`Usage`] is the sum of.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Account {
    Everything,
    Device(String),
    Kind(String, Option<String>),
    Operation(Option<String>),
}

/// All that follows from a placement and an origin.
struct Source {
    /// Positions in [`Books::usages`].
    accounts: [usize; 4],
    template: OldAllocation,
}

struct Live {
    size: u64,
    born: u64,
    source: usize,
}

#[derive(Default)]
pub struct Books {
    /// By device, then address.
    live: Vec<FxHashMap<u64, Live>>,
    sources: Vec<Source>,
    source_of: FxHashMap<(PlacementId, Option<OriginId>), usize>,
    usages: Vec<Usage>,
    accounts: BTreeMap<Account, usize>,
    ooms: BTreeMap<String, u64>,
}

impl Books {
    /// Also gives a device to a free that has none.
    #[inline]
    pub fn book(&mut self, time: u64, entry: &mut Entry, tables: &Mutex<Tables>) {
        match *entry {
            Entry::Alloc(device, block) => self.add(time, device, block, true, tables),
            Entry::Held(device, block) if !self.live(device).contains_key(&block.address) => {
                self.add(time, device, block, false, tables);
            }
            Entry::Free(device, address)
            | Entry::FreeRequested(device, address)
            | Entry::FreeCompleted(device, address) => self.remove(device, address),
            Entry::FreeAnywhere(address) => {
                if let Some(index) = self.live.iter().position(|it| it.contains_key(&address)) {
                    self.remove(index.into(), address);
                    *entry = Entry::Free(index.into(), address);
                }
            }
            Entry::Marker(ref marker) => match &**marker {
                Marker::Reset => {
                    self.usages.iter_mut().for_each(Usage::reset);
                    self.ooms.clear();
                }
                Marker::OutOfMemory(oom) => {
                    self.account(Account::Device(oom.device.clone()));
                    *self.ooms.entry(oom.device.clone()).or_default() += 1;
                }
                _ => {}
            },
            _ => {}
        }
    }

    pub fn total(&self) -> Usage {
        self.accounts.get(&Account::Everything).map_or_else(Usage::default, |&at| self.usages[at])
    }

    pub fn devices(&self) -> Vec<DeviceStats> {
        let mut devices = BTreeMap::<&str, DeviceStats>::new();
        for (account, &at) in &self.accounts {
            match account {
                Account::Device(id) => {
                    let (device, ooms) = (devices.entry(id).or_default(), self.ooms.get(id));
                    (device.id, device.usage) = (id.clone(), self.usages[at]);
                    device.ooms = ooms.copied().unwrap_or(0);
                }
                Account::Kind(id, Some(kind)) => {
                    devices.entry(id).or_default().kinds.insert(kind.clone(), self.usages[at]);
                }
                _ => {}
            }
        }
        devices.into_values().collect()
    }

    pub fn operations(&self) -> BTreeMap<String, Usage> {
        let named = |(account, &at): (&Account, &usize)| match account {
            Account::Operation(Some(name)) => Some((name.clone(), self.usages[at])),
            _ => None,
        };
        self.accounts.iter().filter_map(named).collect()
    }

    pub fn older_than(&self, least: Duration, now: u64) -> Vec<OldAllocation> {
        let describe = |(&address, live): (&u64, &Live)| {
            let (size, age) = (live.size, Duration::from_micros(now.saturating_sub(live.born)));
            let template = &self.sources[live.source].template;
            (age >= least).then(|| OldAllocation { address, size, age, ..template.clone() })
        };
        let mut old: Vec<_> = self.live.iter().flatten().filter_map(describe).collect();
        old.sort_by_key(|it| (std::cmp::Reverse(it.age), it.address));
        old
    }

    #[inline]
    fn live(&mut self, device: DeviceId) -> &mut FxHashMap<u64, Live> {
        if self.live.len() <= device.index() {
            self.live.resize_with(device.index() + 1, FxHashMap::default);
        }
        &mut self.live[device.index()]
    }

    fn add(&mut self, born: u64, on: DeviceId, block: Block, new: bool, tables: &Mutex<Tables>) {
        let Block { address, size, placement, origin, .. } = block;
        let known = self.source_of.get(&(placement, origin)).copied();
        let source = known.unwrap_or_else(|| self.learn(placement, origin, &lock(tables)));
        if let Some(replaced) = self.live(on).insert(address, Live { size, born, source }) {
            self.deduct(&replaced);
        }
        self.sources[source].accounts.iter().for_each(|&at| self.usages[at].add(size, new));
    }

    fn remove(&mut self, device: DeviceId, address: u64) {
        if let Some(live) = self.live(device).remove(&address) {
            self.deduct(&live);
        }
    }

    fn deduct(&mut self, live: &Live) {
        self.sources[live.source].accounts.iter().for_each(|&at| self.usages[at].remove(live.size));
    }

    fn account(&mut self, account: Account) -> usize {
        *self.accounts.entry(account).or_insert_with(|| {
            self.usages.push(Usage::default());
            self.usages.len() - 1
        })
    }

    #[cold]
    fn learn(&mut self, place: PlacementId, id: Option<OriginId>, tables: &Tables) -> usize {
        let (placement, origin) = (tables.placements[place], id.map(|id| tables.origins[id]));
        let origin = origin.unwrap_or_default();
        let device = tables.devices[placement.device].id.clone();
        let operation = tables.text(origin.operation);
        let location = origin.stack.and_then(|stack| location_of(tables, stack)).map(|frame| {
            let (frame, text) = (tables.frames[frame], &tables.strings);
            let line = if frame.line > 0 { format!(":{}", frame.line) } else { String::new() };
            format!("{}{line} in {}", text[frame.file], text[frame.function])
        });
        let accounts = [
            Account::Everything,
            Account::Device(device.clone()),
            Account::Kind(device.clone(), tables.text(placement.kind)),
            Account::Operation(operation.clone()),
        ];
        let accounts = accounts.map(|account| self.account(account));
        let (tag, age) = (tables.text(origin.tag), Duration::ZERO);
        let template = OldAllocation { device, address: 0, size: 0, age, operation, tag, location };
        self.source_of.insert((place, id), self.sources.len());
        self.sources.push(Source { accounts, template });
        self.sources.len() - 1
    }
}
