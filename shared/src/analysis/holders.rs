//! The references that hold memory, from the searches that the recorder made.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::Analysis;
use crate::model::{
    Allocation, DeviceId, HolderKind, Holding, Instant, Marker, Occasion, last_parts,
};
use crate::units::format_bytes;

/// How many holders a finding lists.
const LISTED: usize = 3;
const LINK: &str = " -> ";

/// A chain of references, and how much of a finding's memory it held when it was searched for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HeldBy {
    /// Such as `keep[*] -> Tensor`.
    pub chain: String,
    pub bytes: u64,
    pub kind: HolderKind,
    /// The file that the chain's first variable is in.
    pub file: Option<String>,
    /// The references that lead back to the chain's first object, where nothing else leads there.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cycle: Option<String>,
    /// The function of the hook that fills it, with its file and line.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hook: Option<String>,
}

impl HeldBy {
    fn new(holding: &Holding, bytes: u64) -> Self {
        Self {
            chain: holding.chain.join(LINK),
            bytes,
            kind: holding.kind,
            file: holding.file.clone(),
            cycle: (!holding.cycle.is_empty()).then(|| holding.cycle.join(LINK)),
            hook: holding.name.clone().filter(|_| holding.kind == HolderKind::Hook),
        }
    }

    /// From the variable to the tensor.
    pub fn links(&self) -> impl Iterator<Item = &str> {
        self.chain.split(LINK)
    }

    /// `keep[*] -> Tensor (1.50 GiB, in train.py)`
    pub fn phrase(&self) -> String {
        let notes = [format_bytes(self.bytes)].into_iter().chain(self.notes());
        format!("{} ({})", self.chain, Vec::from_iter(notes).join(", "))
    }

    /// Where the chain begins, and what fills it or closes its cycle.
    pub fn notes(&self) -> Vec<String> {
        // The chain of a function's variable has its file and line, and so has a hook.
        let file = self.file.as_deref().map(|path| last_parts(path, 1));
        let file = file.filter(|name| {
            !self
                .hook
                .iter()
                .chain([&self.chain])
                .any(|text| text.contains(&format!(" at {name}:")))
        });
        let notes = [
            file.map(|name| format!("in {name}")),
            self.hook.as_ref().map(|hook| format!("filled by the hook {hook}")),
            self.cycle.as_ref().map(|cycle| format!("in the cycle {cycle}")),
        ];
        notes.into_iter().flatten().collect()
    }

    /// What to do about the largest holder of memory that grows, or is not needed.
    pub fn advice(holders: &[Self]) -> &'static str {
        match holders.first().map(|holder| holder.kind).unwrap_or_default() {
            HolderKind::Garbage => {
                "Break the cycle, with a weakref or by clearing that attribute. Until then, call \
                 gc.collect() where the objects are dropped."
            }
            HolderKind::NativeCycle => {
                "Break the cycle, which gc.collect() cannot: use ctx.save_for_backward(), and let no \
                 hook or pack function keep the tensor that it is for."
            }
            HolderKind::Traceback => {
                "Keep the text of the error, not the exception, and try again after the except block."
            }
            HolderKind::Notebook => {
                "Call vramscope.recover(), or use %xdel in place of del. A cell that ends in a \
                 semicolon keeps nothing."
            }
            HolderKind::Graph | HolderKind::UnrolledGraph => {
                "Detach what is kept, so that its graph is freed: use .item() or .detach(), or \
                 update it under torch.no_grad()."
            }
            HolderKind::Hook => {
                "Remove the hook with handle.remove(), or have it keep only .detach().cpu() of what \
                 it sees."
            }
            HolderKind::Metric => {
                "Reset the metric after compute(), or keep its state small, as thresholds= or \
                 compute_on_cpu=True do."
            }
            HolderKind::Cache => "Give the lru_cache a small maxsize, or call its cache_clear().",
            HolderKind::Model | HolderKind::Optimizer => {
                "Drop the earlier models and their optimizers. If you need them later, keep each \
                 state_dict() on the CPU until then."
            }
            HolderKind::View => {
                "Keep a .clone() of the slice, since a view keeps all of the tensor that it is from."
            }
            HolderKind::Closure => {
                "Drop the function, or let it close over .item() or .detach().cpu() of the tensor."
            }
            HolderKind::Container => {
                "Empty it when you are done with it, or keep .item() or .detach().cpu() in it."
            }
            HolderKind::ModuleAttribute | HolderKind::Variable => {
                "Reduce what it gathers, as with argmax, or gather it on the CPU. A smaller batch \
                 does not help."
            }
            HolderKind::Unknown => {
                "Find the list, cache or running total that keeps these tensors; store .item() or \
                 .detach().cpu() instead."
            }
        }
    }
}

/// A holding, with the allocations that lay at its addresses.
pub struct Held<'a> {
    pub holding: &'a Holding,
    pub allocations: Vec<&'a Allocation>,
}

pub struct Searched<'a> {
    pub instant: Instant,
    pub occasion: Occasion,
    pub held: Vec<Held<'a>>,
}

impl<'a> Searched<'a> {
    /// The holdings of the allocations that are `wanted`, each with their bytes. Largest first.
    pub fn holdings(&self, wanted: impl Fn(&Allocation) -> bool) -> Vec<(&'a Holding, u64)> {
        let bytes = |held: &Held| {
            held.allocations.iter().filter(|one| wanted(one)).map(|one| one.block.size).sum()
        };
        let mut holdings: Vec<_> =
            self.held.iter().map(|held| (held.holding, bytes(held))).collect();
        holdings.retain(|&(_, bytes)| bytes > 0);
        holdings.sort_by_key(|&(_, bytes)| Reverse(bytes));
        holdings
    }
}

/// From the search that saw the most of them. When a program has ended, what its functions held is
/// garbage or in a traceback, which says nothing about the time when it ran.
pub fn holdings_of<'a>(
    searches: &[Searched<'a>],
    wanted: impl Fn(&Allocation) -> bool,
) -> Vec<(&'a Holding, u64)> {
    let of_search = |search: &Searched<'a>| {
        let mut holdings = search.holdings(&wanted);
        holdings.retain(|(holding, _)| {
            search.occasion != Occasion::End
                || !matches!(holding.kind, HolderKind::Garbage | HolderKind::Traceback)
        });
        holdings
    };
    let total = |holdings: &Vec<(&Holding, u64)>| holdings.iter().map(|found| found.1).sum::<u64>();
    let mut holdings = searches.iter().map(of_search).max_by_key(total).unwrap_or_default();
    // By the end, the model whose hook filled a list may be gone.
    let all = searches.iter().flat_map(|search| &search.held).map(|held| held.holding);
    for hooked in all.filter(|holding| holding.kind == HolderKind::Hook) {
        let same = holdings.iter_mut().filter(|(holding, _)| holding.chain == hooked.chain);
        same.for_each(|(holding, _)| *holding = hooked);
    }
    holdings
}

/// The largest few. One that holds a twentieth of the first is left out, as is the variable that
/// still names a list's latest entry.
pub fn listed(holdings: &[(&Holding, u64)]) -> Vec<HeldBy> {
    let least = holdings.first().map_or(0, |&(_, bytes)| bytes / 20);
    let large = holdings.iter().take(LISTED).filter(|&&(_, bytes)| bytes > least);
    large.map(|&(holding, bytes)| HeldBy::new(holding, bytes)).collect()
}

/// For memory that has grown to `bytes` since the search. What came later went where most did.
pub fn listed_since(mut holdings: Vec<(&Holding, u64)>, bytes: u64) -> Vec<HeldBy> {
    let searched: u64 = holdings.iter().map(|&(_, held)| held).sum();
    if let Some((_, most)) = holdings.first_mut() {
        *most += bytes.saturating_sub(searched);
    }
    listed(&holdings)
}

impl Analysis {
    /// Those of the run, in order.
    pub(super) fn searches(&self, device: DeviceId) -> Vec<Searched<'_>> {
        let id = &self.capture.tables.devices[device].id;
        let mut searches = Vec::new();
        for (instant, marker) in self.markers() {
            let Marker::Holders(search) = marker else { continue };
            let alive = self.by_address(device, instant);
            let here = search.holdings.iter().filter(|holding| holding.device == *id);
            let held = here.map(|holding| {
                let found = holding.addresses.iter().filter_map(|address| alive.get(address));
                Held { holding, allocations: found.copied().collect() }
            });
            searches.push(Searched { instant, occasion: search.occasion, held: held.collect() });
        }
        searches
    }

    pub(super) fn by_address(
        &self,
        device: DeviceId,
        instant: Instant,
    ) -> FxHashMap<u64, &Allocation> {
        let blocks = self.live.at(&self.capture, device, instant).into_iter();
        blocks.filter(|one| one.is_alive_at(instant)).map(|one| (one.block.address, one)).collect()
    }
}
