//! Whether the live bytes of an origin grow from turn to turn, told from its lifetimes alone.
//!
//! A turn is a step, or one round of a loop. Turn 0 is everything up to the first of the turns' ends.

use std::collections::BTreeMap;

use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashSet};

use super::Subject;
use crate::analysis::Span;
use crate::analysis::names::FoldedOrigin;
use crate::model::{Allocation, Change, Instant};

/// Turns after the first, which makes the optimizer's state and warms up the libraries.
pub const LEAST_TURNS: usize = 2;
/// Of growth that sets in later, and lasts until the last turn.
const LEAST_LATE_TURNS: usize = 4;
/// Of growth that skips turns, as at the end of each epoch.
const LEAST_BURSTS: usize = 3;
/// With fewer bursts than this, only even intervals tell a leak from a few things that are kept.
const MANY_BURSTS: usize = 6;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Rate {
    /// The median of a turn, or the mean if it skips some.
    pub bytes: u64,
    pub turns: usize,
    pub skips_turns: bool,
}

pub struct Growth<'a> {
    pub origin: FoldedOrigin,
    pub rate: Rate,
    /// What is alive at the last turn's end, oldest first.
    pub kept: Vec<&'a Allocation>,
    /// One tensor is replaced by a longer one, as with `torch.cat`. Otherwise tensors pile up.
    pub is_extended: bool,
    /// For each extension, its turn and by how much.
    extensions: Vec<(usize, u64)>,
}

pub struct Turns<'a> {
    subject: &'a Subject<'a>,
    pub ends: &'a [Instant],
}

impl<'a> Turns<'a> {
    pub fn new(subject: &'a Subject<'a>, ends: &'a [Instant]) -> Self {
        Self { subject, ends }
    }

    fn of(&self, instant: Instant) -> usize {
        self.ends.partition_point(|&end| end < instant)
    }

    fn allocations(&self) -> impl Iterator<Item = &'a Allocation> + use<'a> {
        let (all, id) = (&self.subject.analysis.capture.allocations, self.subject.id);
        all.iter().filter(move |allocation| allocation.device == id)
    }

    pub fn growths(&self) -> Vec<Growth<'a>> {
        let analysis = self.subject.analysis;
        let [first, _, .., last] = *self.ends else { return Vec::new() };
        let mut is_suspect = vec![false; analysis.capture.tables.stacks.len() + 1];
        let stack_of = |allocation: &Allocation| {
            let stack = analysis.capture.tables.origins[allocation.block.origin?].stack;
            Some(stack.map_or(0, |stack| stack.index() + 1))
        };
        for allocation in analysis.live.at(&analysis.capture, self.subject.id, last) {
            if let Some(stack) = stack_of(allocation).filter(|_| allocation.born > first) {
                is_suspect[stack] = true;
            }
        }
        let mut members: IndexMap<FoldedOrigin, Vec<&Allocation>, FxBuildHasher> =
            IndexMap::default();
        for allocation in self.allocations() {
            if stack_of(allocation).is_some_and(|stack| is_suspect[stack])
                && !analysis.capture.tables.is_workspace(analysis.capture.labels_of(allocation))
                && let Some(origin) = analysis.made_at(allocation)
            {
                members.entry(origin).or_default().push(allocation);
            }
        }
        let growth = |(origin, members): (FoldedOrigin, Vec<&'a Allocation>)| {
            let kept = members.iter().copied().filter(|one| one.is_alive_at(last)).collect();
            let (rate, extensions) = match self.pile(&members, last) {
                Some(rate) => (rate, Vec::new()),
                None => self.extension(&members)?,
            };
            Some(Growth { origin, rate, kept, is_extended: !extensions.is_empty(), extensions })
        };
        members.into_iter().filter_map(growth).collect()
    }

    /// A bounded buffer, or a list that is emptied after each epoch, has let go of allocations that
    /// were about as old as its oldest is now. Age is counted in the origin's own allocations.
    fn pile(&self, members: &[&Allocation], last: Instant) -> Option<Rate> {
        let born_by = |instant: Instant| members.partition_point(|one| one.born <= instant);
        let oldest = members.iter().position(|one| one.is_alive_at(last))?;
        let lives = members.iter().enumerate().filter(|(_, one)| one.freed <= last);
        let longest_life = lives.map(|(index, one)| born_by(one.freed) - index - 1).max();
        (born_by(last) - oldest > 2 * longest_life.unwrap_or(0)).then_some(())?;

        let last_allocation = self.subject.analysis.capture.allocations.last()?.born;
        let mut bursts: BTreeMap<usize, u64> = BTreeMap::new();
        for one in members.iter().filter(|one| one.freed > one.born.max(last)) {
            if one.born <= last || one.freed > last_allocation {
                *bursts.entry(self.of(one.born)).or_default() += one.block.size;
            }
        }
        let mut bursts = Vec::from_iter(bursts);
        let turns = self.ends.len();
        let within = &bursts[..bursts.partition_point(|&(turn, _)| turn < turns)];
        steady_rate(within, turns).or_else(|| {
            // A variable holds the latest turn's tensor only until the next.
            let outlives_turn =
                |one: &&Allocation| one.freed <= last && self.of(one.born) != self.of(one.freed);
            if members.iter().any(outlives_turn) {
                bursts.retain(|&(turn, _)| turn + 1 != turns);
            }
            intermittent_rate(&bursts, turns)
        })
    }

    /// Each tensor must be made while the one before is alive, and be longer by a like amount.
    fn extension(&self, members: &[&Allocation]) -> Option<(Rate, Vec<(usize, u64)>)> {
        let (turns, mut changes) = (self.ends.len(), BTreeMap::<usize, i64>::new());
        let last_gap = self.subject.analysis.gaps.last_end(self.until_last());
        let first_known = last_gap.map_or(0, |end| self.of(end));
        let (mut last_free, mut fresh_start) = (Instant::START, first_known);
        for one in members {
            let (born, freed) = (self.of(one.born), self.of(one.freed));
            if born != freed && born < turns && last_gap.is_none_or(|end| one.freed > end) {
                *changes.entry(born).or_default() += one.block.size as i64;
                *changes.entry(freed).or_default() -= one.block.size as i64;
                fresh_start =
                    if last_free < one.born { born.max(fresh_start) } else { fresh_start };
            }
            last_free = last_free.max(one.freed);
        }
        let mut earlier_high = last_gap.map_or(0, |_| self.high_among_gaps(members) as i64);
        let (mut level, mut rises) = (0, Vec::new());
        for (&turn, &change) in changes.range(..turns).filter(|(_, change)| **change != 0) {
            if change < 0 || turn <= fresh_start {
                earlier_high = earlier_high.max(if turn > first_known { level } else { 0 });
                rises.clear();
            } else {
                rises.push((turn, change.unsigned_abs()));
            }
            level += change;
        }
        let sizes = || rises.iter().map(|&(_, bytes)| bytes);
        (level > 2 * earlier_high && sizes().max()? / 2 < sizes().min()?).then_some(())?;
        let rate = steady_rate(&rises, turns).or_else(|| intermittent_rate(&rises, turns))?;
        Some((rate, rises))
    }

    fn until_last(&self) -> Span {
        Span { first: Instant::START, last: self.ends[self.ends.len() - 1] }
    }

    /// The highest level from which `members` have begun again, as far as the instants between gaps
    /// show it. At such an instant, a tensor and its replacement may both be alive.
    fn high_among_gaps(&self, members: &[&Allocation]) -> u64 {
        let stretches = self.subject.analysis.gaps.detail(self.until_last());
        let mut changes = vec![0_i64; stretches.len() + 1];
        for one in members.iter().filter(|one| self.of(one.born) != self.of(one.freed)) {
            let position = |instant| stretches.partition_point(|stretch| stretch.last < instant);
            changes[position(one.born)] += one.block.size as i64;
            changes[position(one.freed)] -= one.block.size as i64;
        }
        let (mut level, mut highest, mut high) = (0, 0, 0);
        for (stretch, change) in stretches.iter().zip(changes) {
            level += change;
            highest = highest.max(level);
            // Where the instants are all tops of a cycle, no fall shows, but it is high too early.
            let is_early = self.of(stretch.last) <= self.ends.len() / 4;
            high = high.max(if 2 * level < highest {
                highest
            } else if is_early {
                level / 2
            } else {
                0
            });
        }
        high.unsigned_abs()
    }

    /// Whether something else that a turn makes stays the same size. If all of it grows, the input
    /// does, and the latest output is merely longer than the one before.
    pub fn rest_is_level(&self, extended: &Growth, all: &[Growth]) -> bool {
        let grown: FxHashSet<_> =
            all.iter().filter(|one| one.is_extended).map(|one| one.origin).collect();
        let rest_of = |turn: usize| {
            let others = self.made_in(turn).filter(|one| {
                self.subject.analysis.made_at(one).is_none_or(|origin| !grown.contains(&origin))
            });
            others.map(|one| one.block.size).sum::<u64>()
        };
        let rises = &extended.extensions;
        let later: u64 = rises[1..].iter().map(|&(_, bytes)| bytes).sum();
        let [first, last] = [rises[0].0, rises[rises.len() - 1].0].map(rest_of);
        last > 0 && last < first + later / 2
    }

    /// Whether each turn also makes a tensor of just the size that is added.
    pub fn appends_pieces(&self, extended: &Growth) -> bool {
        let has_piece = |&(turn, bytes): &(usize, u64)| {
            self.made_in(turn).any(|piece| piece.block.size == bytes)
        };
        extended.extensions.iter().all(has_piece)
    }

    pub fn made_in(&self, turn: usize) -> impl Iterator<Item = &'a Allocation> + use<'a> {
        let (capture, id) = (&self.subject.analysis.capture, self.subject.id);
        let first = turn.checked_sub(1).map_or(0, |before| self.ends[before].index());
        capture.events[first..self.ends[turn].index()].iter().filter_map(move |event| {
            let Change::Alloc(made) = event.change else { return None };
            Some(capture.allocation(made)).filter(|made| made.device == id)
        })
    }
}

/// Of growth in every turn until the last. `bursts` has the turns with growth, each with its bytes.
fn steady_rate(bursts: &[(usize, u64)], turns: usize) -> Option<Rate> {
    let in_a_row = bursts.iter().rev().zip((1..turns).rev());
    let mut sizes: Vec<u64> =
        in_a_row.map_while(|(burst, turn)| (burst.0 == turn).then_some(burst.1)).collect();
    // A tensor that `torch.cat` extends shows its first rise only in its third turn.
    let is_all = (sizes.len() + 1 == turns && sizes.len() >= LEAST_TURNS)
        || (sizes.len() + 3 >= turns && sizes.len() >= LEAST_BURSTS);
    let is_late = sizes.len() >= LEAST_LATE_TURNS && 4 * sizes.len() >= 3 * bursts.len();
    sizes.sort();
    (is_all || is_late).then(|| Rate {
        // Of two, the smaller: the last turn also has what the same line holds only for that turn.
        bytes: sizes[(sizes.len() - 1) / 2],
        turns: sizes.len(),
        skips_turns: false,
    })
}

/// Of growth in some turns, which neither stops nor slows down as a cache's does when it fills.
fn intermittent_rate(bursts: &[(usize, u64)], turns: usize) -> Option<Rate> {
    (bursts.len() >= LEAST_BURSTS).then_some(())?;
    let (first, last) = (bursts[0].0, bursts[bursts.len() - 1].0);
    let span = last.max(turns - 1) - first;
    let gaps = || bursts.windows(2).map(|pair| pair[1].0 - pair[0].0);
    let (shortest, longest) = (gaps().min()?, gaps().max()?);
    let is_regular = bursts.len() >= MANY_BURSTS || longest <= 2 * shortest;
    let goes_on = 2 * (first + span - last) <= 3 * longest;
    let bytes = |is_early: bool| {
        let half =
            bursts[1..].iter().filter(|&&(turn, _)| (2 * (turn - first) <= span) == is_early);
        half.map(|&(_, bytes)| bytes).sum::<u64>()
    };
    let (early, late) = (bytes(true), bytes(false));
    // The turns since the last burst lower the mean only once the next one is overdue.
    let not_yet_due = (first + span - last).min((last - first) / (bursts.len() - 1) - 1);
    (is_regular && goes_on && late >= early / 2).then_some(Rate {
        bytes: (early + late) / (span - not_yet_due) as u64,
        turns: span,
        skips_turns: true,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mean(turns_with_growth: &[usize], turns: usize) -> Option<u64> {
        let bursts: Vec<_> = turns_with_growth.iter().map(|&turn| (turn, 100)).collect();
        intermittent_rate(&bursts, turns).map(|rate| rate.bytes)
    }

    #[test]
    fn growth_at_each_epochs_end_has_a_mean() {
        assert_eq!(mean(&[10, 20, 30], 30), Some(10));
        assert_eq!(mean(&[0, 10, 20], 30), Some(10));
    }

    #[test]
    fn growth_that_stops_or_slows_down_has_none() {
        assert_eq!(mean(&[0, 5, 10, 15], 41), None);
        assert_eq!(mean(&[1, 2, 3, 4, 5, 7, 9, 14, 22, 36], 41), None);
        assert_eq!(mean(&[0, 1, 40], 41), None);
    }
}
