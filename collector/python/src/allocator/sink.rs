//! Carries the allocator's events into a session, with the origins and readings that the events of
//! PyTorch's own allocator get.

use vramscope::allocator::Sink;
use vramscope::recorder::{Entry, Recorder};
use vramscope_shared::model::{Marker, OriginId};

use crate::session::Session;
use crate::torch::cuda::count_oom;

pub struct SessionSink(pub &'static Session);

impl Sink for SessionSink {
    fn recorder(&self) -> &Recorder {
        &self.0.recorder
    }

    #[inline]
    fn origin(&self, size: Option<u64>) -> Option<OriginId> {
        let origin = |session: &Session| match size {
            Some(size) => session.origin_of(size),
            None => Some(session.origin(session.recorder.settings().stacks)),
        };
        self.0.is_current().then(|| Session::hook(origin))??
    }

    #[inline]
    fn log(&self, entry: Entry) {
        let Session { recorder, monitor, .. } = self.0;
        match &entry {
            _ if !self.0.is_current() => {}
            Entry::Reserve(..) | Entry::Unreserve(..) => {
                monitor.segments_changed();
                recorder.log(entry);
            }
            Entry::Marker(marker) if matches!(**marker, Marker::OutOfMemory(_)) => {
                count_oom();
                monitor.read_fully();
                recorder.log_ram_for(marker);
                recorder.log(entry);
            }
            _ => recorder.log(entry),
        }
    }
}
