//! From a thread's Python frames to a node of the stack tree.
//!
//! A frame is known by two addresses, its code object and its instruction, so names and lines are
//! looked up only the first time. Code objects can be freed and their addresses reused; the session
//! hears of that, and every thread then forgets what it has learnt.

use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use pyo3::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};
use vramscope::recorder::lock;
use vramscope_shared::model::{FrameId, StackId, StackNode};

use crate::cpython::{FrameLayout, RawFrame, SourceLine, public_stack, thread_runs_python};
use crate::session::Session;

/// The code objects whose addresses some thread remembers.
#[derive(Default)]
pub struct KnownCode {
    addresses: Mutex<FxHashSet<usize>>,
    /// Rises whenever one of them is freed.
    epoch: AtomicU64,
}

impl KnownCode {
    pub fn forget(&self, code: usize) {
        if lock(&self.addresses).remove(&code) {
            self.epoch.fetch_add(1, Ordering::Release);
        }
    }

    pub fn clear(&self) {
        *lock(&self.addresses) = FxHashSet::default();
    }
}

#[derive(Default)]
pub struct StackReader {
    epoch: u64,
    /// What the latest stack continues.
    base: Option<StackId>,
    /// Innermost first; kept only for its buffer.
    walked: Vec<RawFrame>,
    /// The latest stack, outermost first, each frame with its node. The next mostly shares it.
    latest: Vec<(RawFrame, Option<StackId>)>,
    nodes: FxHashMap<(Option<StackId>, RawFrame), Option<StackId>>,
    /// `None` for the interpreter's own helper frames.
    frames: FxHashMap<RawFrame, Option<FrameId>>,
}

impl StackReader {
    /// The stack `base`, continued by this thread's frames.
    #[inline]
    pub fn read(&mut self, session: &Session, base: Option<StackId>) -> Option<StackId> {
        let Some(layout) = FrameLayout::learnt() else { return read_with_gil(session, base) };
        let epoch = session.code.epoch.load(Ordering::Acquire);
        if epoch != self.epoch {
            *self = Self { epoch, ..Self::default() };
        }
        if std::mem::replace(&mut self.base, base) != base {
            self.latest.clear();
        }
        self.walked.clear();
        layout.walk(|frame, _| self.walked.push(frame));
        let outermost_first = self.walked.iter().rev();
        let shared = outermost_first.zip(&self.latest).take_while(|(now, (then, _))| *now == then);
        let shared = shared.count();
        self.latest.truncate(shared);
        let mut stack = self.latest.last().map_or(base, |&(_, node)| node);
        for index in (0..self.walked.len() - shared).rev() {
            let frame = self.walked[index];
            stack = match self.nodes.get(&(stack, frame)) {
                Some(&node) => node,
                None => self.new_node(session, layout, stack, frame),
            };
            self.latest.push((frame, stack));
        }
        stack
    }

    #[cold]
    fn new_node(
        &mut self,
        session: &Session,
        layout: &FrameLayout,
        caller: Option<StackId>,
        raw: RawFrame,
    ) -> Option<StackId> {
        let frame = *self.frames.entry(raw).or_insert_with(|| {
            lock(&session.code.addresses).insert(raw.code);
            // SAFETY: the frame was just walked, and this thread has not left it since.
            unsafe { layout.source_line(raw) }.filter(is_shown).map(|line| intern(session, &line))
        });
        let push = |frame| session.recorder.tables().stacks.intern(StackNode { caller, frame });
        let node = frame.map(push).or(caller);
        self.nodes.insert((caller, raw), node);
        node
    }
}

/// The slow route, for an interpreter whose frames cannot be read in place. It waits for the GIL, so
/// no hook that runs under an allocator's lock may come here.
#[cold]
fn read_with_gil(session: &Session, base: Option<StackId>) -> Option<StackId> {
    let lines = thread_runs_python().then(|| Python::try_attach(|py| public_stack(py).ok()));
    let lines = lines.flatten().flatten().unwrap_or_default();
    lines.iter().filter(|line| is_shown(line)).rev().fold(base, |caller, line| {
        let frame = intern(session, line);
        Some(session.recorder.tables().stacks.intern(StackNode { caller, frame }))
    })
}

/// A dry run's operators, and the calls that are wrapped, pass through frames that are not the
/// program's.
fn is_shown(line: &SourceLine) -> bool {
    const GUESTS: [&str; 5] =
        ["_dry_run/", "_patches.py", "_mmgp.py", "_torch/model_events.py", "_torch/checkpoints.py"];
    let inside = line.file.rsplit_once("/vramscope/").map(|(_, inside)| inside);
    !inside.is_some_and(|inside| GUESTS.iter().any(|guest| inside.starts_with(guest)))
}

fn intern(session: &Session, line: &SourceLine) -> FrameId {
    session.recorder.tables().frame(&line.file, line.line, &line.function, false)
}
