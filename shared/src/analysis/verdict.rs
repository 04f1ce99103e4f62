//! Whether a dry run fits its card. That is a question about the whole capture and every GPU,
//! whichever run and device the rest of the report covers.

use indexmap::IndexMap;

use super::names::Namer;
use super::{Analysis, Span};
use crate::model::{DeviceId, Exit, Instant, Marker, NoteLevel, OutOfMemory};
use crate::report::{Doubt, OriginNames, Outcome, Verdict};

/// The most that one GPU held.
struct Use {
    device: DeviceId,
    bytes: u64,
    /// Otherwise `bytes` leaves out the allocator's cache.
    is_reserved: bool,
    allocated_bytes: Option<u64>,
}

impl Analysis {
    pub(super) fn verdict(&self, namer: &mut Namer) -> Option<Verdict> {
        let simulation = self.capture.header.simulation.as_ref()?;
        let (mut ooms, failure, tightest) =
            (self.ooms_that_reached_the_program(), self.failure(), self.tightest_gpu());
        ooms.retain(|(_, oom)| oom.device != "cpu");
        let outcome = match (ooms.is_empty(), &failure, &tightest) {
            (false, _, _) => Outcome::RunsOut,
            (true, Some(_), _) => Outcome::Unfinished,
            (true, None, None) => Outcome::NoGpu,
            (true, None, Some(_)) => Outcome::Fits,
        };
        // The last is the one that ends a program.
        let last_oom = ooms.last();
        let oom = last_oom.and_then(|&(instant, oom)| {
            let device = self.capture.tables.find_device(&oom.device)?;
            let moment = self.moments(device, [instant], namer).remove(&instant)?;
            Some(namer.oom(oom, moment))
        });
        let caught = match (&failure, self.exit()) {
            (None, _) => Some(true),
            (Some(_), Some(exit)) if exit.out_of_memory => Some(false),
            (Some(_), _) => None,
        };
        let used = last_oom.and_then(|(_, oom)| self.capture.tables.find_device(&oom.device));
        let used = used.map(|device| self.use_of(device)).or(tightest);
        let usable_bytes = simulation.capacity_bytes.saturating_sub(simulation.overhead_bytes);
        let doubts = self.doubts(used.as_ref(), namer);
        Some(Verdict {
            outcome,
            card: simulation.card.clone(),
            capacity_bytes: simulation.capacity_bytes,
            overhead_bytes: simulation.overhead_bytes,
            device: used.as_ref().map(|used| self.capture.tables.devices[used.device].id.clone()),
            needed_bytes: used.as_ref().map(|used| used.bytes),
            allocated_bytes: used.as_ref().and_then(|used| used.allocated_bytes),
            world_size: simulation.world_size,
            spare_bytes: (used.filter(|_| outcome == Outcome::Fits))
                .map(|used| usable_bytes.saturating_sub(used.bytes)),
            spilled_bytes: (self.capture.markers.iter()).fold(0, |sum: u64, (_, it)| match it {
                Marker::Spill { bytes, .. } => sum.saturating_add(*bytes),
                _ => sum,
            }),
            caught: caught.filter(|_| oom.is_some()),
            oom,
            oom_count: ooms.len(),
            failure,
            uncertain: !doubts.is_empty(),
            doubts,
        })
    }

    /// In order. The others were dealt with inside an operator.
    pub(super) fn ooms_that_reached_the_program(&self) -> Vec<(Instant, &OutOfMemory)> {
        let mut ooms = Vec::new();
        for (instant, marker) in &self.capture.markers {
            match marker {
                Marker::OutOfMemory(oom) => ooms.push((*instant, oom)),
                Marker::Recovery { action, .. } if action == Marker::OPERATOR_WENT_ON => {
                    ooms.pop();
                }
                _ => {}
            }
        }
        ooms
    }

    /// The simulated GPUs are all alike, so the tightest is the one that holds most.
    fn tightest_gpu(&self) -> Option<Use> {
        let gpus = self.capture.tables.devices.iter().filter(|(_, device)| device.id != "cpu");
        let uses = gpus.map(|(id, _)| self.use_of(id)).filter(|used| used.bytes > 0);
        uses.min_by_key(|used| std::cmp::Reverse(used.bytes))
    }

    fn use_of(&self, device: DeviceId) -> Use {
        let whole = Span { first: Instant::START, last: self.capture.end() };
        let highs = self.levels.highs(&self.capture, device, whole);
        let is_reserved = self.capture.tables.devices[device].knows_reserved;
        let bytes = if is_reserved { highs.reserved.bytes } else { highs.active };
        let allocated_bytes = highs.allocated(&self.capture.tables.devices[device]);
        Use { device, bytes, is_reserved, allocated_bytes }
    }

    fn exit(&self) -> Option<&Exit> {
        self.capture.markers.iter().rev().find_map(|(_, marker)| match marker {
            Marker::Exit(exit) => Some(exit),
            _ => None,
        })
    }

    /// Why the program cannot be said to have finished.
    fn failure(&self) -> Option<String> {
        match self.exit().filter(|_| self.capture.complete) {
            None => Some("the capture stops before the end of the program".to_owned()),
            Some(_) => self.crash(),
        }
    }

    /// How the program is known to have failed.
    pub(super) fn crash(&self) -> Option<String> {
        match self.exit()? {
            Exit { exception: Some(name), .. } => Some(format!("the program failed with {name}")),
            Exit { status: Some(status), .. } if *status != 0 => {
                Some(format!("the program ended with status {status}"))
            }
            _ => None,
        }
    }

    /// One for each reason and line, in the order in which they arose.
    fn doubts(&self, used: Option<&Use>, namer: &mut Namer) -> Vec<Doubt> {
        let mut doubts = IndexMap::new();
        let mut add = |text: &str, origin: OriginNames| {
            let key = (text.to_owned(), origin.location.clone(), origin.site.clone());
            doubts.entry(key).or_insert_with(|| Doubt { text: text.to_owned(), origin });
        };
        for (_, marker) in &self.capture.markers {
            match marker {
                Marker::Note { level: NoteLevel::Uncertain, text, origin } => {
                    add(text, origin.map(|origin| namer.exact(origin)).unwrap_or_default());
                }
                Marker::Gap { .. } => add("made events that were lost", OriginNames::default()),
                _ => {}
            }
        }
        if used.is_some_and(|used| !used.is_reserved) {
            add("used an allocator whose reserved memory is not known", OriginNames::default());
        }
        doubts.into_values().collect()
    }
}
