//! Where streams and memory meet: giving a stream work, and taking memory from under it.

use super::Machine;
use super::backlog::Touch;
use super::device::Account;
use super::graphs::{GraphId, Node};
use super::mappings::{Accessor, Rights};
use super::memory::Kind;
use super::streams::StreamId;
use super::work::{Job, Request, Work};
use crate::error::{Error, Result};

impl Machine {
    /// Checks that `stream` may touch what `work` does. A copy between peers reaches each side
    /// from its own device.
    pub fn check(&self, stream: StreamId, work: Work, is_between_peers: bool) -> Result {
        let device = self.streams.get(stream)?.device;
        let accessor = Accessor { device, or_owner: is_between_peers || !self.settings.strict };
        work.ranges().try_for_each(|(address, size, rights)| {
            self.memory.check_access(address, size, accessor, rights)
        })
    }

    /// What was asked has passed [`Self::check`].
    pub fn submit(&mut self, stream: StreamId, request: Request) -> Result {
        self.streams.follow_legacy_order(stream)?;
        if let Some(capture) = self.streams.capture_of(stream) {
            let is_in_graph_memory = request.asked.ranges().any(|(address, ..)| {
                let block = self.memory.block_at(address);
                block.is_some_and(|block| block.kind == Kind::Device(Account::Graphs))
            });
            let request = Request { is_urgent: false, ..request };
            return capture.add(stream, Node { request, is_in_graph_memory });
        }
        match request.asked {
            _ if !self.settings.strict => self.streams.do_now(stream, request.done),
            Work::Kernel => self.streams.do_now(stream, Work::Kernel),
            // A host function cannot run under the lock, so it cannot be put off.
            Work::Callback { .. } => {
                self.streams.finish_stream(stream);
                self.streams.do_now(stream, request.done);
            }
            _ => self.submit_late(stream, request),
        }
        Ok(())
    }

    /// As in CUDA, pageable memory is done with when the call returns: a source is copied aside,
    /// and the host waits for a target.
    fn submit_late(&mut self, stream: StreamId, Request { asked, done, is_urgent }: Request) {
        let is_pageable = |wanted| {
            let mut ranges = asked.ranges().filter(|(.., rights)| *rights == wanted);
            ranges.any(|(address, ..)| self.memory.block_at(address).is_none())
        };
        let must_wait = is_pageable(Rights::ReadWrite);
        let job = if is_urgent {
            if self.streams.backlog.has_bytes_to_move() {
                self.streams.finish_stream(stream);
            }
            self.streams.do_now(stream, done);
            Work::Kernel.into()
        } else if !must_wait && is_pageable(Rights::Read) {
            Job::staged(done)
        } else {
            done.into()
        };
        if let Some((address, other)) = self.streams.put_off(stream, job, self.touches(asked)) {
            self.violations.add(format!(
                "{stream} uses {address:#x} while {other} still does, and no event orders them"
            ));
        }
        if must_wait {
            self.streams.finish_stream(stream);
        }
    }

    fn touches(&self, work: Work) -> Vec<Touch> {
        let mut touches = Vec::new();
        for (mut address, size, rights) in work.ranges() {
            let (end, writes) = (address + size, rights == Rights::ReadWrite);
            while let Some(block) = self.memory.block_at(address).filter(|_| address < end) {
                let size = end.min(block.address + block.size) - address;
                let place = self.memory.mappings.place_of(block.address) + address - block.address;
                touches.push(Touch { address, place, size, writes });
                address += size;
            }
        }
        touches
    }

    /// A launch does not look at the graph's addresses, so a stale one is no error of the call.
    pub fn replay(&mut self, graph: GraphId, stream: StreamId) -> Result {
        for Node { request, is_in_graph_memory } in self.streams.nodes(graph)? {
            match self.check(stream, request.asked, true) {
                Ok(()) => self.submit(stream, request)?,
                // Memory that the graph allocates and frees itself exists only while captured.
                Err(_) if is_in_graph_memory => {}
                Err(Error::Misuse(rule)) => self.violations.add(format!("in the graph, {rule}")),
                Err(other) => return Err(other),
            }
        }
        Ok(())
    }

    /// Follows the removal of a range. Work that still needed it would fault, so it is dropped.
    pub fn removed(&mut self, address: usize, size: usize) {
        if let Some(stream) = self.streams.backlog.cancel(&(address..address + size)) {
            self.violations.add(format!("{stream} has not finished with {address:#x}"));
        }
    }
}
