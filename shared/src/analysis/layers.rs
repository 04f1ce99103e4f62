//! Splits the timeline into layers, by category, module, tag or line.
//!
//! Each allocation is given its layer once, and the layers' sizes are noted for every few hundred
//! events. So a column costs a short replay at any zoom, and the layers are the same at every zoom.

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;
use serde::{Deserialize, Serialize};

use super::names::Namer;
use super::{Analysis, Timeline};
use crate::model::{Allocation, Capture, Category, Change, DeviceId, Instant, LabelKey};
use crate::order::Order;
use crate::report::{OriginNames, Search, Stacks};

/// As many as can be told apart by colour.
const NAMED: usize = 8;
const OTHERS: usize = NAMED;
const UNNAMED: usize = NAMED + 1;
const UNMATCHED: usize = NAMED + 2;
/// Takes the allocations of other devices.
const ELSEWHERE: usize = NAMED + 3;
const CHUNK_EVENTS: usize = 256;

type Sums = [u64; ELSEWHERE + 1];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum StackBy {
    Category,
    Module,
    Tag,
    Line,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum LayerName {
    /// `rank` is below 8, and depends on neither zoom nor search.
    Named {
        name: String,
        rank: usize,
    },
    /// How many names are too small for a layer of their own.
    Others(usize),
    Unnamed,
    /// All that the search leaves out.
    Unmatched,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Layer {
    pub name: LayerName,
    /// At the instant of each column. The layers add up to the column's bytes.
    pub bytes: Vec<u64>,
}

/// One way to split one device's memory.
pub struct Layering {
    /// Bottom first, each with its position in [`Sums`]. Those that are always empty are left out.
    layers: Vec<(usize, LayerName)>,
    /// For each allocation, its position in [`Sums`].
    slots: Vec<u8>,
    checkpoints: Vec<Sums>,
    /// Where the bytes go that no allocation accounts for.
    untracked: usize,
}

/// Allocations that have all their names in common.
struct Family<'a> {
    first: &'a Allocation,
    weight: Weight,
}

#[derive(Clone, Copy, Default)]
struct Weight {
    total: f64,
    /// Over the events of the run.
    mean: f64,
    /// At the peak and at the end, the two instants that are looked at most.
    at_landmarks: f64,
}

impl Analysis {
    /// `None` for a device without events of its own.
    pub fn layering(&self, device: &str, by: StackBy, search: &Search) -> Option<Layering> {
        let device = self.capture.tables.find_device(device)?;
        (self.stated.is_none() && self.points(device).is_none()).then_some(())?;
        let (families, family_of) = self.families(device);
        let mut namer = Namer::new(self);
        let origins: Vec<OriginNames> = (families.iter())
            .map(|it| self.folded_origin(it.first).map(|it| namer.folded(it)).unwrap_or_default())
            .collect();
        let stacks = if search.is_empty() { Stacks::default() } else { namer.into_stacks() };
        let names: Vec<Option<&str>> = families
            .iter()
            .zip(&origins)
            .map(|(it, origin)| self.name(it.first, origin, by))
            .collect();
        let (named, others) = rank(&names, &families);

        let slot = |((family, origin), name): ((&Family, &OriginNames), &Option<&str>)| match name {
            _ if !self.is_found(family.first, origin, &stacks, search) => UNMATCHED,
            Some(name) => named.iter().position(|(it, _)| it == name).unwrap_or(OTHERS),
            None => UNNAMED,
        };
        let slots: Vec<usize> = families.iter().zip(&origins).zip(&names).map(slot).collect();
        let untracked = if search.is_empty() { UNNAMED } else { UNMATCHED };
        let has_untracked = self.capture.starts[device.index()].untracked_bytes > 0
            || self.capture.untracked.iter().any(|&(id, _)| id == device);
        let mut layers = bottom_first(&named, by);
        layers.push((OTHERS, LayerName::Others(others)));
        // What a snapshot found already there is the floor of all that follows.
        let is_floor =
            families.iter().zip(&names).any(|(it, name)| name.is_none() && it.first.held);
        layers.insert(if is_floor { 0 } else { layers.len() }, (UNNAMED, LayerName::Unnamed));
        layers.push((UNMATCHED, LayerName::Unmatched));
        layers.retain(|(slot, _)| slots.contains(slot) || (has_untracked && *slot == untracked));

        let slot_of = |family: u32| slots.get(family as usize).map_or(ELSEWHERE, |&it| it) as u8;
        let slots = family_of.into_iter().map(slot_of).collect();
        let mut layering = Layering { layers, slots, checkpoints: Vec::new(), untracked };
        layering.note_checkpoints(&self.capture);
        Some(layering)
    }

    /// The layers of a timeline of the device that `layering` was made for, bottom first.
    pub fn layers(&self, layering: &Layering, timeline: &Timeline) -> Vec<Layer> {
        let sums: Vec<Sums> = (timeline.columns.iter())
            .map(|column| {
                let mut sums = layering.at(&self.capture, column.instant);
                let tracked = sums[..ELSEWHERE].iter().sum();
                sums[layering.untracked] += column.bytes.saturating_sub(tracked);
                sums
            })
            .collect();
        let layer = |(slot, name): &(usize, LayerName)| Layer {
            name: name.clone(),
            bytes: sums.iter().map(|sums| sums[*slot]).collect(),
        };
        layering.layers.iter().map(layer).collect()
    }

    /// The bytes alive at `instant` that the search of `layering` finds.
    pub fn matching_bytes(&self, layering: &Layering, instant: Instant) -> u64 {
        layering.at(&self.capture, instant)[..UNMATCHED].iter().sum()
    }

    /// With the position among them of each allocation, which for other devices is past the end.
    fn families<'a>(&'a self, device: DeviceId) -> (Vec<Family<'a>>, Vec<u32>) {
        let run = self.run.span;
        let peak = self.levels.highs(&self.capture, device, run).used.instant;
        let length = f64::from(run.last.0 - run.first.0) + 1.0;
        let mut families = IndexMap::<_, Family, FxBuildHasher>::default();
        let place = |first: &'a Allocation| {
            let Allocation { block, labels, born, freed, .. } = *first;
            if first.device != device {
                return u32::MAX;
            }
            // Equal categories are the same string, so its address saves hashing it.
            let key = (block.origin, labels, self.category_of(first).map(str::as_ptr));
            let entry = families.entry(key);
            let position = entry.index() as u32;
            let weight = &mut entry.or_insert(Family { first, weight: Weight::default() }).weight;
            let life = freed.0.min(run.last.0 + 1).saturating_sub(born.0.max(run.first.0));
            let landmarks =
                u8::from(first.is_alive_at(peak)) + u8::from(first.is_alive_at(run.last));
            weight.total += block.size as f64;
            weight.mean += block.size as f64 * f64::from(life) / length;
            weight.at_landmarks += block.size as f64 * f64::from(landmarks);
            position
        };
        let family_of = self.capture.allocations.iter().map(place).collect();
        (families.into_values().collect(), family_of)
    }

    fn name<'a>(
        &'a self,
        one: &Allocation,
        origin: &'a OriginNames,
        by: StackBy,
    ) -> Option<&'a str> {
        match by {
            StackBy::Category => self.category_of(one),
            StackBy::Module => origin.module.as_deref(),
            StackBy::Tag => self.tensor_tag(one).or(origin.tag.as_deref()),
            StackBy::Line => origin.location.as_deref().or(origin.site.as_deref()),
        }
    }

    fn tensor_tag(&self, allocation: &Allocation) -> Option<&str> {
        let tag = self.capture.labels_of(allocation).get(LabelKey::TensorTag)?;
        Some(&self.capture.tables.strings[tag])
    }

    fn is_found(
        &self,
        one: &Allocation,
        origin: &OriginNames,
        stacks: &Stacks,
        search: &Search,
    ) -> bool {
        let module = self.module_of(one).map(|id| &*self.capture.tables.strings[id]);
        let own = [module, self.tensor_tag(one), self.category_of(one)];
        search.matches_origin_with(origin, stacks, own.into_iter().flatten())
    }
}

/// The weightiest names, and how many others there are.
fn rank<'a>(names: &[Option<&'a str>], families: &[Family]) -> (Vec<(&'a str, Weight)>, usize) {
    let mut weights = IndexMap::<&str, Weight, FxBuildHasher>::default();
    for (name, family) in names.iter().zip(families) {
        let Some(name) = name else { continue };
        let weight = weights.entry(name).or_default();
        weight.total += family.weight.total;
        weight.mean += family.weight.mean;
        weight.at_landmarks += family.weight.at_landmarks;
    }
    let mut named: Vec<_> = weights.into_iter().collect();
    named
        .order_by(|(_, a), (_, b)| (b.mean + b.at_landmarks).total_cmp(&(a.mean + a.at_landmarks)));
    let others = named.drain(named.len().min(NAMED)..).count();
    (named, others)
}

/// What lives longest lies lowest, so that the layers above have a flat floor.
fn bottom_first(named: &[(&str, Weight)], by: StackBy) -> Vec<(usize, LayerName)> {
    let steadiness = |rank: usize| {
        let (name, weight) = named[rank];
        match Category::ALL.iter().rev().position(|it| it.name() == name) {
            Some(height) if by == StackBy::Category => 1.0 + height as f64,
            _ => weight.mean / weight.total.max(1.0),
        }
    };
    let mut ranks: Vec<usize> = (0..named.len()).collect();
    ranks.order_by(|&a, &b| steadiness(b).total_cmp(&steadiness(a)));
    let layer = |rank: usize| (rank, LayerName::Named { name: named[rank].0.to_owned(), rank });
    ranks.into_iter().map(layer).collect()
}

impl Layering {
    fn note_checkpoints(&mut self, capture: &Capture) {
        let mut sums = Sums::default();
        for (allocation, &slot) in capture.allocations.iter().zip(&self.slots) {
            if allocation.born == Instant::START {
                sums[usize::from(slot)] =
                    sums[usize::from(slot)].wrapping_add(allocation.block.size);
            }
        }
        for first in (0..=capture.events.len()).step_by(CHUNK_EVENTS) {
            self.checkpoints.push(sums);
            self.replay(capture, first..capture.events.len().min(first + CHUNK_EVENTS), &mut sums);
        }
    }

    fn at(&self, capture: &Capture, instant: Instant) -> Sums {
        let chunk = instant.index() / CHUNK_EVENTS;
        let mut sums = self.checkpoints[chunk];
        self.replay(capture, chunk * CHUNK_EVENTS..instant.index(), &mut sums);
        sums
    }

    fn replay(&self, capture: &Capture, events: std::ops::Range<usize>, sums: &mut Sums) {
        for event in &capture.events[events] {
            let (id, change) = match event.change {
                Change::Alloc(id) => (id, capture.allocation(id).block.size),
                Change::Free(id) | Change::FreeRequested(id) => {
                    (id, capture.allocation(id).block.size.wrapping_neg())
                }
                _ => continue,
            };
            let sum = &mut sums[usize::from(self.slots[id.index()])];
            *sum = sum.wrapping_add(change);
        }
    }
}
