//! Counts every call by name, and makes the chosen ones fail.
//!
//! Counting takes no lock, so it costs an ordinary run next to nothing and is safe across `fork`.

use std::ffi::c_int;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

/// More than the library exports.
const MAX_FUNCTIONS: usize = 1024;

/// The functions that have been called, in the order of their first calls.
static CALLED: [OnceLock<&Function>; MAX_FUNCTIONS] = [const { OnceLock::new() }; MAX_FUNCTIONS];
static NEXT_SLOT: AtomicUsize = AtomicUsize::new(0);
static HAS_RULES: AtomicBool = AtomicBool::new(false);
static FAILED: AtomicU64 = AtomicU64::new(0);

pub struct Function {
    pub name: &'static str,
    calls: AtomicU64,
}

impl Function {
    pub const fn new(name: &'static str) -> Self {
        Self { name, calls: AtomicU64::new(0) }
    }

    /// Counts a call, and gives the status that it must fail with.
    pub fn enter(&'static self) -> Option<c_int> {
        if self.calls.fetch_add(1, Relaxed) == 0 {
            CALLED.get(NEXT_SLOT.fetch_add(1, Relaxed))?.get_or_init(|| self);
        }
        if !HAS_RULES.load(Relaxed) {
            return None;
        }
        // Every rule sees the call, so that one does not shift another's count.
        let mut status = None;
        for rule in rules().iter_mut().filter(|rule| matches(&rule.pattern, self.name)) {
            status = status.or(rule.when.is_now().then_some(rule.status));
        }
        status.inspect(|_| _ = FAILED.fetch_add(1, Relaxed))
    }
}

pub enum When {
    /// Once, at this call from now. The next is 1.
    Nth(u64),
    Rate {
        chance: f64,
        state: u64,
    },
}

impl When {
    fn is_now(&mut self) -> bool {
        match self {
            Self::Nth(left) => std::mem::replace(left, left.saturating_sub(1)) == 1,
            Self::Rate { chance, state } => uniform(state) < *chance,
        }
    }
}

/// The next number of a SplitMix64 sequence, from 0 up to but not including 1.
fn uniform(state: &mut u64) -> f64 {
    *state = state.wrapping_add(0x9e37_79b9_7f4a_7c15);
    let mixed = (*state ^ *state >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    ((mixed ^ mixed >> 31) >> 11) as f64 / (1_u64 << 53) as f64
}

struct Rule {
    pattern: String,
    when: When,
    status: c_int,
}

fn rules() -> MutexGuard<'static, Vec<Rule>> {
    static ALL: Mutex<Vec<Rule>> = Mutex::new(Vec::new());
    ALL.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn fail(pattern: &str, when: When, status: c_int) {
    let mut rules = rules();
    rules.push(Rule { pattern: pattern.into(), when, status });
    HAS_RULES.store(true, Relaxed);
}

/// Returns how many calls were made to fail since the last stop.
pub fn stop_failing() -> u64 {
    let mut rules = rules();
    rules.clear();
    HAS_RULES.store(false, Relaxed);
    FAILED.swap(0, Relaxed)
}

pub fn calls(pattern: &str) -> u64 {
    let called = CALLED.iter().filter_map(OnceLock::get);
    called.filter(|each| matches(pattern, each.name)).map(|each| each.calls.load(Relaxed)).sum()
}

/// A pattern is a name, whose version does not count, or the start of one and a star.
pub fn matches(pattern: &str, name: &str) -> bool {
    match pattern.strip_suffix('*') {
        Some(start) => name.starts_with(start),
        None => unversioned(pattern) == unversioned(name),
    }
}

fn unversioned(name: &str) -> &str {
    let split = name.rsplit_once("_v").filter(|(_, version)| version.parse::<u8>().is_ok());
    split.map_or(name, |(plain, _)| plain)
}
