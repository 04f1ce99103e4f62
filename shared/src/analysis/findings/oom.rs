//! The one cause of a refused request.
//!
//! The causes are asked in turn: another process, a leak, garbage or stale memory, idle graph pools,
//! a cap, a true need, and only then fragmentation. Each counts only if it covers what was lacking.

use super::Subject;
use crate::analysis::oom_cause::Obstacle;
use crate::analysis::passes::Pass;
use crate::analysis::{
    Analysis, Finding, FindingKind, OomCause, OomReport, Span, digest, holders, phrases,
};
use crate::model::{Category, DeviceId, Frame, HolderKind, Instant, Location};
use crate::units::format_bytes;

const HOLDERS: usize = 3;
/// Two calls of one model before a backward pass are usual, as in a GAN.
const LEAST_WAITING_CALLS: usize = 3;
/// With less than one part in this many unused, a better layout only puts the failure off.
const TRIFLING_SHARE: u64 = 20;
/// A leak that has kept less than one part in this many has not filled the card.
const LEAST_LEAK_SHARE: u64 = 50;
/// Even expandable segments waste the rest of a few pages.
const LEAST_WASTE_BYTES: u64 = 40 << 20;

const LLAMA_ADVICE: &str =
    "Use a shorter context (-c), a smaller batch (-ub), or fewer layers on the GPU (-ngl).";
const LOGGED_LLAMA_ADVICE: &str = "Use a shorter context (-c), a smaller batch (-ub), or fewer layers \
     on the GPU (-ngl). Ollama calls them num_ctx, num_batch and num_gpu.";
const WEIGHTS_ADVICE: &str = "Put fewer layers on the GPU (-ngl, or num_gpu in Ollama), or take a \
     smaller quantization of the model.";
const OVERSIZE_ADVICE: &str = "This one tensor is larger than the whole card, so freeing memory will \
     not help. Check its shape, or compute it in parts.";
const DRIVER_ADVICE: &str =
    "Make the largest of the allocations above smaller, or free them before this request.";
const CACHE_ADVICE: &str = "Call torch.cuda.empty_cache() before that library allocates, or let it \
     allocate before the model runs.";
const CONCEALED_ADVICE: &str = "First see what else uses this memory, with nvidia-smi on the host \
     (on an integrated GPU, with top). If nothing does, the job has to shrink.";
const UNOWNED_ADVICE: &str = "See with nvidia-smi who holds it, and stop that or use another GPU. If it \
     is this process, another library has taken it, which record --driver names.";
const NO_GRAD_ADVICE: &str = "The model is in eval mode, and still builds an autograd graph. If no \
     backward pass follows, run it under torch.no_grad().";
const UNROLLED_ADVICE: &str = "One autograd graph spans every turn of the loop. If no backward pass \
     follows, use torch.no_grad(); otherwise detach the state every few turns, or checkpoint each.";
const WAITING_ADVICE: &str = "Several forward passes wait for one backward pass. If their losses are \
     summed, call backward() on each; otherwise checkpoint each pass. If no backward pass follows, \
     use torch.no_grad().";
const COPIES_ADVICE: &str = "Much of it is autocast's copies of weights, one for each call. Leave \
     cache_enabled=True and keep one autocast block around the loop. A smaller batch gains little.";

/// How much more room the job would have needed: for this request, or for all of it where a run
/// without a limit has shown that.
pub fn shortfall_of_job(analysis: &Analysis, oom: &OomReport) -> Option<u64> {
    Some(lacking(oom)?.max(excess_of_whole_job(analysis, oom).unwrap_or(0)))
}

/// Freeing as much as the request makes room for it, however the rest is laid out.
fn lacking(oom: &OomReport) -> Option<u64> {
    Some(oom.obstacle()?.1.min(oom.segment_bytes()))
}

/// By how much the tensors of the whole job exceed what the allocator could get.
fn excess_of_whole_job(analysis: &Analysis, oom: &OomReport) -> Option<u64> {
    let tensors = analysis.capture.ending.rerun.as_ref()?.allocated_bytes?;
    Some(tensors.saturating_sub(oom.room_bytes()?))
}

/// `oom` with its cause, given the device's other findings.
pub fn diagnosed(subject: &Subject, oom: &OomReport, findings: &[Finding]) -> OomReport {
    let mut oom = oom.clone();
    subject.analysis.diagnose_alone(subject.id, &mut oom);
    if let Some(search) = subject.search_at_oom() {
        let mut holdings = search.holdings(|_| true);
        holdings.retain(|(holding, _)| holding.kind != HolderKind::Unknown);
        oom.holders = holders::listed(&holdings);
    }
    let graph = oom.holders.first().filter(|holder| holder.bytes >= oom.moment.bytes() / 2);
    let passes = subject.analysis.passes.between(Instant::START, oom.moment.instant);
    let only_evaluates = !passes.is_empty() && passes.iter().all(Pass::is_in_eval_mode);
    let latest = passes.iter().rev().take_while(|pass| pass.is_model());
    let waiting = latest
        .filter(|pass| pass.is_training() && Some(pass.work) == passes.last().map(|last| last.work))
        .count();
    if oom.cause == Some(OomCause::Capacity) && !has_many_copies(&oom) {
        match graph.map(|holder| holder.kind) {
            Some(HolderKind::UnrolledGraph) => oom.advice = Some(UNROLLED_ADVICE.to_owned()),
            Some(HolderKind::Graph) if only_evaluates => {
                oom.advice = Some(NO_GRAD_ADVICE.to_owned())
            }
            Some(_) if waiting >= LEAST_WAITING_CALLS => {
                oom.advice = Some(WAITING_ADVICE.to_owned())
            }
            _ => {}
        }
    }
    let of = |kind| findings.iter().filter(move |finding: &&Finding| finding.kind == kind);
    let leaked: u64 = of(FindingKind::Leak).filter_map(|leak| leak.kept_bytes).sum();
    let unneeded = || of(FindingKind::Garbage).chain(of(FindingKind::Stale));
    let wasted: u64 = unneeded().filter_map(|finding| finding.bytes).sum();
    let pools = findings.iter().find(|found| found.cause.as_deref() == Some(Finding::GRAPH_POOLS));
    // A leak fills the card until a request fails by little, so even a small neighbour covers that.
    if oom.cause == Some(OomCause::OtherProcess) && others(&oom) >= leaked.max(wasted) {
        return oom;
    }
    let of_request = lacking(&oom).unwrap_or(oom.request_bytes);
    let of_job = shortfall_of_job(subject.analysis, &oom).unwrap_or(of_request);
    let least_leak = of_request.max(oom.moment.bytes() / LEAST_LEAK_SHARE);
    let (cause, found, bytes) = if leaked >= least_leak {
        (OomCause::Leak, of(FindingKind::Leak).max_by_key(|leak| leak.kept_bytes), leaked)
    } else if wasted >= of_job {
        let largest = unneeded().max_by_key(|finding| finding.bytes);
        let is_garbage = largest.is_some_and(|finding| finding.kind == FindingKind::Garbage);
        (if is_garbage { OomCause::Garbage } else { OomCause::Stale }, largest, wasted)
    } else {
        let idle = pools.and_then(|finding| finding.bytes).unwrap_or(0);
        (OomCause::GraphPools, pools.filter(|_| idle >= of_job), idle)
    };
    if let Some(found) = found {
        let lead = if cause == OomCause::Leak { "Fix the leak first. " } else { "" };
        (oom.cause, oom.cause_bytes) = (Some(cause), Some(bytes));
        (oom.advice, oom.holders) =
            (Some(format!("{lead}{}", found.advice)), found.holders.clone());
    }
    oom
}

/// With its cache on, autocast makes one copy of each weight, of half the size.
fn has_many_copies(oom: &OomReport) -> bool {
    let bytes = |wanted: fn(Category) -> bool| {
        let shares = oom.moment.categories.iter();
        let shares = shares
            .filter(|share| share.name.as_deref().and_then(Category::named).is_some_and(wanted));
        shares.map(|share| share.bytes).sum::<u64>()
    };
    let copies = bytes(|category| category == Category::AutocastCopy);
    copies > bytes(Category::is_parameter) && copies > oom.moment.bytes() / 4
}

fn others(oom: &OomReport) -> u64 {
    let listed = oom.moment.reading.as_ref().and_then(|reading| reading.other_process_bytes);
    listed.or(oom.unowned_bytes()).unwrap_or(0)
}

impl Analysis {
    /// Gives `oom` the cause that the state of the card tells, with no regard to findings.
    pub(in crate::analysis) fn diagnose_alone(&self, id: DeviceId, oom: &mut OomReport) {
        let Some((obstacle, bytes)) = oom.obstacle() else {
            // Without PyTorch's cache there is one remedy, whatever was free.
            oom.advice = self.advice_without_torch(id, oom).map(str::to_owned);
            return;
        };
        let was_run_again = self.was_run_past(oom.moment.instant);
        let excess = excess_of_whole_job(self, oom).filter(|_| was_run_again);
        let covers = |held: u64| held >= bytes.max(excess.unwrap_or(0));
        let (cause, bytes) = match obstacle {
            Obstacle::Limit => (OomCause::Limit, bytes),
            Obstacle::Shortage if covers(others(oom)) => (OomCause::OtherProcess, bytes),
            Obstacle::Layout if covers(others(oom)) && Some(others(oom)) > oom.unused_bytes() => {
                (OomCause::OtherProcess, bytes)
            }
            Obstacle::Shortage if oom.unexplained_bytes().is_some_and(covers) => {
                (OomCause::Unknown, bytes)
            }
            Obstacle::Shortage => (OomCause::Capacity, bytes),
            Obstacle::Layout => (
                self.behind_layout(id, oom, was_run_again),
                excess.filter(|&excess| excess > 0).unwrap_or(bytes),
            ),
        };
        let is_pasted = self.capture.header.source.traits().is_pasted;
        let capacity = self.capture.tables.devices[id].capacity_bytes;
        let advice = match cause {
            OomCause::OtherProcess if oom.unowned_bytes().is_some() => UNOWNED_ADVICE,
            OomCause::OtherProcess => cause.advice(),
            _ if oom.is_kept_out_by_cache() => CACHE_ADVICE,
            _ if self.advice_without_torch(id, oom).is_some() => self.usual_advice(id, oom),
            // A capture gets suggestions for such a tensor.
            OomCause::Capacity
                if is_pasted && capacity.is_some_and(|all| oom.request_bytes > all) =>
            {
                OVERSIZE_ADVICE
            }
            OomCause::Capacity if has_many_copies(oom) => COPIES_ADVICE,
            _ => cause.advice(),
        };
        let advice = if (cause, obstacle) == (OomCause::Unknown, Obstacle::Shortage) {
            format!("{CONCEALED_ADVICE} {}", self.usual_advice(id, oom))
        } else {
            advice.to_owned()
        };
        (oom.cause, oom.cause_bytes, oom.advice) = (Some(cause), Some(bytes), Some(advice));
    }

    /// What to do about a card that is simply too small.
    fn usual_advice(&self, id: DeviceId, oom: &OomReport) -> &'static str {
        self.advice_without_torch(id, oom).unwrap_or(OomCause::Capacity.advice())
    }

    fn advice_without_torch(&self, id: DeviceId, oom: &OomReport) -> Option<&'static str> {
        let tables = &self.capture.tables;
        let is_llamas = |frame: &Frame| tables.strings[frame.function].starts_with("llama_");
        let is_driver_level = tables.devices[id].is_driver_level;
        let is_llama = self.capture.header.source.traits().uses_llama_pools
            || (is_driver_level && tables.frames.since(0).any(is_llamas));
        match oom.origin.tag.as_deref() {
            _ if !is_llama => is_driver_level.then_some(DRIVER_ADVICE),
            Some("weights") => Some(WEIGHTS_ADVICE),
            _ if self.capture.header.source.traits().is_pasted => Some(LOGGED_LLAMA_ADVICE),
            _ => Some(LLAMA_ADVICE),
        }
    }

    fn was_run_past(&self, instant: Instant) -> bool {
        self.capture.ending.rerun.is_some()
            && self.ooms_that_reached_the_program().last().is_some_and(|&(last, _)| last == instant)
    }

    /// A request that finds no gap is to be blamed on the layout only if the job would go on to fit
    /// with a better one. Having held more before is taken as proof of that.
    fn behind_layout(&self, id: DeviceId, oom: &OomReport, was_run_again: bool) -> OomCause {
        let (moment, unused) = (&oom.moment, oom.unused_bytes().unwrap_or(0));
        let room = moment.reserved_bytes.unwrap_or(0).saturating_add(oom.free_bytes.unwrap_or(0));
        let rerun = self.capture.ending.rerun.as_ref().filter(|_| was_run_again);
        let so_far = Span { first: Instant::START, last: moment.instant };
        let held_before =
            self.has_history(id).then(|| self.levels.highs(&self.capture, id, so_far).used.bytes);
        match rerun.and_then(|rerun| rerun.allocated_bytes) {
            _ if self.maps_memory(id) => OomCause::Capacity,
            Some(tensors) if tensors.saturating_add(LEAST_WASTE_BYTES) > room => OomCause::Capacity,
            // The part of the job that the second run missed may need more than the card has.
            Some(_) if rerun.is_some_and(|rerun| !rerun.doubts.is_empty()) => OomCause::Unknown,
            Some(_) => OomCause::Fragmentation,
            None if unused < moment.bytes() / TRIFLING_SHARE => OomCause::Capacity,
            None if held_before >= Some(moment.bytes().saturating_add(oom.request_bytes)) => {
                OomCause::Fragmentation
            }
            // Such a source never shows what came before, and its warning says what that leaves open.
            None if self.capture.header.source.traits().is_pasted => OomCause::Fragmentation,
            None => OomCause::Unknown,
        }
    }
}

pub fn finding(subject: &Subject, oom: &OomReport) -> Finding {
    let at = oom.origin.location.as_ref().map(|place| format!(" at {}", place.short()));
    let (request, at) = (format_bytes(oom.request_bytes), at.unwrap_or_default());
    let mut text = format!("A request for {request}{at} failed. {}", phrases::shortfall(oom));
    let largest = oom.moment.groups.iter().take(HOLDERS).map(|group| {
        let place = group.origin.location.as_ref().map(Location::short);
        let place = place.or_else(|| Some(format!("[{}]", group.origin.tag.as_deref()?)));
        let place = place.unwrap_or_else(|| phrases::no_location(group).to_owned());
        let site = digest::distinct_site(&group.origin).map(Location::short);
        let detail = group.origin.module.clone().or(site).map(|detail| format!(" ({detail})"));
        format!("{} from {place}{}", format_bytes(group.bytes), detail.unwrap_or_default())
    });
    if let Some(largest) = largest.reduce(|all, one| format!("{all}; {one}")) {
        text += &format!(" The biggest holders: {largest}.");
    }
    let analysis = subject.analysis;
    if analysis.capture.header.source.traits().is_recording && analysis.has_finished() {
        text += " The program caught the error and went on.";
    }
    let usual = analysis.usual_advice(subject.id, oom);
    Finding {
        cause: oom.cause.map(|cause| cause.name().to_owned()),
        bytes: oom.obstacle().map(|(_, bytes)| bytes),
        location: oom.origin.location.clone(),
        holders: oom.holders.clone(),
        ..subject.finding(FindingKind::Oom, 0, text, oom.advice.as_deref().unwrap_or(usual))
    }
}
