//! Native stacks. The thread that allocates takes only return addresses, and logs a stand-in for
//! the origin; the recorder's thread puts the real one in its place.

use std::sync::{Arc, Mutex};

use vramscope_shared::model::{Marker, Origin, OriginId, Table, Tables};

use super::symbols::Symbols;
use crate::recorder::{Entry, lock};

/// The innermost frames are kept.
const MAX_DEPTH: usize = 128;
/// Stand-ins are numbered from here, beyond any table that fits in memory.
const FIRST_STAND_IN: usize = 1 << 31;

#[derive(Clone, PartialEq, Eq, Hash)]
struct Unresolved {
    /// All but the stack.
    origin: OriginId,
    /// Innermost first.
    addresses: Box<[usize]>,
}

#[derive(Clone, Default)]
pub struct Stacks(Arc<Mutex<Table<usize, Unresolved>>>);

impl Stacks {
    /// A stand-in for `origin` with this thread's stack.
    #[inline(never)]
    pub fn take(&self, origin: OriginId) -> OriginId {
        let (mut addresses, mut depth) = ([0; MAX_DEPTH], 0);
        walk(|frame| {
            addresses[depth] = frame.ip() as usize;
            depth += usize::from(addresses[depth] != 0);
            depth < MAX_DEPTH
        });
        let unresolved = Unresolved { origin, addresses: addresses[..depth].into() };
        (FIRST_STAND_IN + lock(&self.0).intern(unresolved)).into()
    }
}

/// Without the library's lock, which is held for as long as debug information takes to read.
#[cfg(unix)]
fn walk(visit: impl FnMut(&backtrace::Frame) -> bool) {
    // SAFETY: here this is `_Unwind_Backtrace`, which any number of threads may call at once.
    unsafe { backtrace::trace_unsynchronized(visit) }
}

#[cfg(not(unix))]
fn walk(visit: impl FnMut(&backtrace::Frame) -> bool) {
    backtrace::trace(visit);
}

pub struct Resolver {
    stacks: Stacks,
    symbols: Symbols,
    /// By the stand-in's number.
    resolved: Vec<OriginId>,
}

impl Resolver {
    pub fn new(stacks: Stacks) -> Self {
        Self { stacks, symbols: Symbols::default(), resolved: Vec::new() }
    }

    #[inline]
    pub fn resolve(&mut self, entry: &mut Entry, tables: &Mutex<Tables>) {
        match entry {
            Entry::Alloc(_, block) | Entry::Held(_, block) => {
                block.origin.iter_mut().for_each(|origin| self.replace(origin, tables));
            }
            Entry::Marker(marker) => {
                for origin in Marker::origins_mut(marker) {
                    self.replace(origin, tables);
                }
            }
            _ => {}
        }
    }

    #[inline]
    fn replace(&mut self, id: &mut OriginId, tables: &Mutex<Tables>) {
        let Some(number) = id.index().checked_sub(FIRST_STAND_IN) else { return };
        while self.resolved.len() <= number {
            let next = lock(&self.stacks.0)[self.resolved.len()].clone();
            let stack = self.symbols.stack(&next.addresses, tables);
            let origins = &mut lock(tables).origins;
            self.resolved.push(origins.intern(Origin { stack, ..origins[next.origin] }));
        }
        *id = self.resolved[number];
    }
}
