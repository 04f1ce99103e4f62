//! Tells from runs of a program at a few values, such as batch sizes, what it needs at another.
//!
//! The program makes the same allocations in the same order at every value, so each allocation's size
//! is fitted by itself. The peak may then move as it will, and a model of PyTorch's allocator adds
//! what is lost between the blocks.

use std::hash::{Hash, Hasher};

use rustc_hash::{FxHashMap, FxHasher};

use super::caching_allocator::CachingAllocator;
use super::{Analysis, Span};
use crate::model::{
    Allocation, Change, Instant, LabelKey, Marker, Origin, OriginId, Tables, is_gpu,
};

/// What an allocator that maps pages loses of a card.
const PAGE_WASTE_BYTES: u64 = 30 << 20;
/// Fragmentation may let a value fit although a smaller one does not, so the highest few are all tried.
const VALUES_SCANNED: u64 = 24;
/// The allocations explain a run if they give its peak to one part in so many.
const TOLERANCE_SHARE: f64 = 20.0;

/// A program rounds its sizes up to a multiple of at most four times this.
const LEAST_UNROUNDED_VALUE: u64 = 512;

/// A workspace is freed as soon as its kernel has been launched.
const MOST_WORKSPACE_EVENTS: u32 = 2;

/// From this size on, the recorder gives every tensor a shape.
const LEAST_LABELLED_BYTES: u64 = 4 << 10;

/// The same for one allocation in every run.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Key {
    origin: u64,
    /// cuDNN does without its workspace on a card that is full, so those are counted apart.
    is_optional: bool,
    /// How many such allocations came before it.
    number: u32,
}

#[derive(Clone, Copy)]
enum Action {
    Allocate {
        key: Key,
        stream: u64,
    },
    /// What the action at this position has allocated.
    Free(usize),
    EmptyCache,
}

/// What one run allocated on its fullest GPU.
pub struct Trial {
    value: u64,
    /// If not, the sizes are known only up to the failure.
    is_whole: bool,
    /// Without optional workspaces.
    peak_bytes: u64,
    /// What the allocator could get, if the capture says.
    pub room_bytes: Option<u64>,
    maps_memory: bool,
    actions: Vec<Action>,
    sizes: FxHashMap<Key, u64>,
}

impl Trial {
    /// `None` if the run has used no GPU.
    pub fn new(analysis: &Analysis, value: u64, room_bytes: Option<u64>) -> Option<Self> {
        let capture = &analysis.capture;
        let whole = Span { first: Instant::START, last: capture.end() };
        let gpus = capture.tables.devices.iter().filter(|(_, device)| is_gpu(&device.id));
        let peaks = gpus.map(|(id, _)| (analysis.levels.highs(capture, id, whole).used.bytes, id));
        let (_, device) = peaks.max()?;
        let origins = origin_hashes(&capture.tables);
        let mut trial = Self {
            value,
            is_whole: true,
            peak_bytes: 0,
            room_bytes,
            maps_memory: analysis.maps_memory(device),
            actions: Vec::new(),
            sizes: FxHashMap::default(),
        };
        let (mut counts, mut positions) = (FxHashMap::<_, u32>::default(), FxHashMap::default());
        let mut next_key = |origin: Option<OriginId>, is_optional: bool| {
            let origin = origin.map_or(0, |origin| origins[origin.index()]);
            let count = counts.entry((origin, is_optional)).or_default();
            Key { origin, is_optional, number: std::mem::replace(count, *count + 1) }
        };
        let knows_shapes =
            capture.labels.since(0).any(|labels| labels.get(LabelKey::ReturnedBy).is_some());
        let is_optional = |allocation: &Allocation| {
            knows_shapes
                && allocation.labels.is_none()
                && allocation.block.size >= LEAST_LABELLED_BYTES
                && allocation.freed.0 - allocation.born.0 <= MOST_WORKSPACE_EVENTS
        };
        let needed = |id| {
            Some(capture.allocation(id))
                .filter(|one| !is_optional(one))
                .map_or(0, |one| one.block.size)
        };
        let failure = analysis.ooms_that_reached_the_program().pop().map(|(instant, _)| instant);
        let (mut level, mut reserved, mut before_emptying) = (0u64, 0u64, 0u64);
        for (event, instant) in capture.events.iter().zip(1..) {
            let is_emptying = matches!(trial.actions.last(), Some(Action::EmptyCache));
            match event.change {
                Change::Alloc(id) if capture.allocation(id).device == device => {
                    let block = capture.allocation(id).block;
                    let key = next_key(block.origin, is_optional(capture.allocation(id)));
                    let stream = capture.tables.placements[block.placement].stream;
                    level += needed(id);
                    trial.peak_bytes = trial.peak_bytes.max(level);
                    positions.insert(id, trial.actions.len());
                    trial.actions.push(Action::Allocate { key, stream });
                    trial.sizes.insert(key, block.size);
                }
                Change::Free(id) | Change::FreeCompleted(id) => {
                    if let Some(position) = positions.remove(&id) {
                        level -= needed(id);
                        trial.actions.push(Action::Free(position));
                    }
                }
                Change::Reserve(id) | Change::Unreserve(id)
                    if capture.device_of(&capture.segments[id.index()]) == device =>
                {
                    let size = capture.segments[id.index()].size;
                    if event.change == Change::Reserve(id) {
                        reserved += size;
                        // The card was full, so it was not the program that emptied the cache.
                        if is_emptying
                            && room_bytes.is_some_and(|room| before_emptying + size > room)
                        {
                            trial.actions.pop();
                        }
                    } else {
                        if !is_emptying {
                            before_emptying = reserved;
                            trial.actions.push(Action::EmptyCache);
                        }
                        reserved = reserved.saturating_sub(size);
                    }
                }
                Change::Marker(id) if failure == Some(Instant(instant)) => {
                    if let Marker::OutOfMemory(oom) = &capture.markers[id.index()].1 {
                        trial.sizes.insert(next_key(oom.origin, false), oom.request_bytes);
                    }
                    trial.is_whole = false;
                    break;
                }
                _ => {}
            }
        }
        Some(trial)
    }

    /// Whether `later` is at a far larger value, and yet has made the very same allocations. Small
    /// values say nothing, since a program may round them all up to one size.
    pub fn is_repeated_by(&self, later: &Self) -> bool {
        let is_far = self.value >= LEAST_UNROUNDED_VALUE && later.value / 4 >= self.value;
        is_far && self.is_whole && later.is_whole && self.sizes == later.sizes
    }
}

fn origin_hashes(tables: &Tables) -> Vec<u64> {
    fn hash(value: impl Hash) -> u64 {
        let mut hasher = FxHasher::default();
        value.hash(&mut hasher);
        hasher.finish()
    }
    let mut stacks: Vec<u64> = Vec::with_capacity(tables.stacks.len());
    for node in tables.stacks.since(0) {
        let (frame, caller) = (tables.frames[node.frame], node.caller.map(|id| stacks[id.index()]));
        stacks.push(hash((caller, &tables.strings[frame.function], frame.line)));
    }
    let of_origin = |&Origin { module, operation, stack, .. }: &Origin| {
        hash((tables.text(module), tables.text(operation), stack.map(|id| stacks[id.index()])))
    };
    tables.origins.since(0).map(of_origin).collect()
}

/// The bytes at a value `n` are `fixed + per_unit * n + per_square * n²`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Need {
    pub fixed: f64,
    pub per_unit: f64,
    pub per_square: f64,
}

impl Need {
    /// Through up to three points of a value and its bytes.
    fn through(points: &[(f64, f64)]) -> Self {
        match *points {
            [] => Self::default(),
            [(_, fixed)] => Self { fixed, ..Self::default() },
            [(x0, y0), (x1, y1)] if (y1 / y0 / (x1 / x0).powi(2) - 1.0).abs() < 1e-9 => {
                Self { per_square: y0 / (x0 * x0), ..Self::default() }
            }
            [(x0, y0), (x1, y1), ref rest @ ..] => {
                let slope = (y1 - y0) / (x1 - x0);
                let bend = rest
                    .first()
                    .map_or(0.0, |(x2, y2)| ((y2 - y1) / (x2 - x1) - slope) / (x2 - x0));
                // Sizes that are rounded to whole blocks may seem to bend down.
                let per_square = bend.max(0.0);
                let per_unit = slope - per_square * (x0 + x1);
                Self { fixed: y0 - x0 * (per_unit + per_square * x0), per_unit, per_square }
            }
        }
    }

    fn at(self, value: u64) -> u64 {
        let value = value as f64;
        (self.fixed + value * (self.per_unit + value * self.per_square)).round() as u64
    }

    fn plus(self, other: Self) -> Self {
        Self {
            fixed: self.fixed + other.fixed,
            per_unit: self.per_unit + other.per_unit,
            per_square: self.per_square + other.per_square,
        }
    }
}

pub struct Forecast {
    /// Those of the largest whole run, each allocation with its size. Empty where the value changes
    /// what is allocated, as a number of layers does.
    actions: Vec<(Action, Need)>,
    /// Of the peaks alone.
    overall: Need,
    maps_memory: bool,
    /// Whether whole runs at two values stand behind it. Less is enough only for a guess.
    pub is_measured: bool,
}

impl Forecast {
    /// `None` without a whole run and one of another value.
    pub fn new(trials: &[Trial]) -> Option<Self> {
        let pattern =
            trials.iter().filter(|trial| trial.is_whole).max_by_key(|trial| trial.value)?;
        // Sizes are rounded, so points that lie far apart give the truest curve.
        let (mut spread, mut others) = (vec![pattern], Vec::from_iter(trials));
        while !others.is_empty() {
            let distance =
                |trial: &&Trial| spread.iter().map(|taken| taken.value.abs_diff(trial.value)).min();
            others.sort_by_key(distance);
            spread.extend(others.pop());
        }
        let points = |bytes: &dyn Fn(&Trial) -> Option<u64>| {
            let mut points: Vec<(f64, f64)> = Vec::new();
            for trial in &spread {
                let is_new = points.iter().all(|point| point.0 != trial.value as f64);
                points.extend(
                    bytes(trial).filter(|_| is_new).map(|bytes| (trial.value as f64, bytes as f64)),
                );
            }
            points
        };
        trials.iter().any(|trial| trial.value != pattern.value).then_some(())?;
        // A run that failed never came to its gradients, each of which is as large as its tensor.
        let mut by_size = FxHashMap::<u64, Need>::default();
        let sized = |&action: &Action| {
            let Action::Allocate { key, .. } = action else { return (action, Need::default()) };
            let points = points(&|trial| trial.sizes.get(&key).copied());
            let (need, size) = (Need::through(&points), pattern.sizes[&key]);
            if points.len() > 1 {
                by_size.insert(size, need);
            }
            (action, by_size.get(&size).copied().unwrap_or(need))
        };
        let mut forecast = Self {
            actions: pattern.actions.iter().map(sized).collect(),
            overall: Need::through(&points(&|trial| trial.is_whole.then_some(trial.peak_bytes))),
            maps_memory: pattern.maps_memory,
            is_measured: trials.iter().any(|trial| trial.is_whole && trial.value != pattern.value),
        };
        let is_explained = |trial: &&Trial| {
            let error = forecast.need(trial.value).at(trial.value).abs_diff(trial.peak_bytes);
            (error as f64) < pattern.peak_bytes as f64 / TOLERANCE_SHARE
        };
        if !spread.iter().filter(|trial| trial.is_whole).take(2).all(is_explained) {
            forecast.actions.clear();
        }
        Some(forecast)
    }

    /// The need of what is alive at the peak of a run at `value`.
    pub fn need(&self, value: u64) -> Need {
        let needed = |&(action, need): &(Action, Need)| match action {
            Action::Allocate { key, .. } if !key.is_optional => need,
            _ => Need::default(),
        };
        let (mut level, mut peak) = (0u128, None);
        for (position, entry) in self.actions.iter().enumerate() {
            level += u128::from(needed(entry).at(value));
            if let Action::Free(made) = entry.0 {
                level -= u128::from(needed(&self.actions[made]).at(value));
            }
            peak = peak.max(Some((level, position)));
        }
        let Some((_, position)) = peak else { return self.overall };
        let mut alive: Vec<Need> = self.actions[..=position].iter().map(needed).collect();
        for (action, _) in &self.actions[..=position] {
            if let Action::Free(made) = action {
                alive[*made] = Need::default();
            }
        }
        alive.into_iter().fold(Need::default(), Need::plus)
    }

    /// The largest multiple of `unit` from `least` to `most` that should fit into `room`, or else `least`.
    pub fn largest(&self, least: u64, most: u64, unit: u64, room: u64) -> u64 {
        let last_where = |most: u64, holds: &dyn Fn(u64) -> bool| {
            let (mut low, mut high) = (least / unit, most / unit);
            while low < high {
                let middle = high - (high - low) / 2;
                (low, high) = if holds(middle * unit) { (middle, high) } else { (low, middle - 1) };
            }
            low * unit
        };
        let is_modelled = !self.maps_memory && !self.actions.is_empty();
        let waste = if is_modelled { 0 } else { PAGE_WASTE_BYTES };
        let top =
            last_where(most, &|value| self.need(value).at(value) <= room.saturating_sub(waste));
        if !is_modelled {
            return top;
        }
        let highest = (0..VALUES_SCANNED).filter_map(|below| top.checked_sub(below * unit));
        let fitting =
            highest.take_while(|&value| value >= least).find(|&value| self.fits(value, room));
        fitting.unwrap_or_else(|| last_where(top, &|value| self.fits(value, room)))
    }

    fn fits(&self, value: u64, room: u64) -> bool {
        let (mut allocator, mut addresses) =
            (CachingAllocator::new(false), vec![None; self.actions.len()]);
        for (position, &(action, need)) in self.actions.iter().enumerate() {
            match action {
                Action::Allocate { key, stream } => {
                    addresses[position] = allocator.allocate(need.at(value), stream, room);
                    if addresses[position].is_none() && !key.is_optional {
                        return false;
                    }
                }
                Action::Free(made) => _ = addresses[made].map(|address| allocator.free(address)),
                Action::EmptyCache => allocator.empty_cache(),
            }
        }
        true
    }
}
