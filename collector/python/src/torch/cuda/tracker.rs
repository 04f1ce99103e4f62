//! The caching allocator's events.
//!
//! Its trace tracker gives every action with the requested size. The padded size comes a moment
//! later, in a call that is meant for PyTorch's profiler. Both run under the allocator's lock.

use std::ffi::CStr;
use std::sync::OnceLock;

use pyo3::prelude::*;
use vramscope::recorder::Entry;
use vramscope_shared::model::OutOfMemory;

use super::gpu::{Gpu, Place, Pool, Route};
use super::{cap, pools};
use crate::linker;
use crate::session::Session;

/// The start of `TraceEntry`.
#[repr(C)]
struct Trace {
    action: i32,
    device: i8,
    /// For an OOM, the device's free bytes.
    address: u64,
    context: [usize; 2],
    stream: u64,
    size: u64,
    /// Only from PyTorch 2.8.
    pool: [u64; 2],
}

mod action {
    pub const ALLOC: i32 = 0;
    pub const FREE_REQUESTED: i32 = 1;
    pub const FREE_COMPLETED: i32 = 2;
    pub const SEGMENT_ALLOC: i32 = 3;
    pub const SEGMENT_FREE: i32 = 4;
    pub const SEGMENT_MAP: i32 = 5;
    pub const SEGMENT_UNMAP: i32 = 6;
    pub const SNAPSHOT: i32 = 7;
    pub const OOM: i32 = 8;
}

/// libstdc++'s `std::function`, with nothing captured.
#[repr(C)]
struct Callback {
    captured: [usize; 2],
    manage: unsafe extern "C" fn(*mut [usize; 2], *const [usize; 2], i32) -> bool,
    invoke: unsafe extern "C-unwind" fn(*const Callback, *const Trace),
}

/// Copying, moving and destroying an empty capture all come to this.
unsafe extern "C" fn manage(target: *mut [usize; 2], _: *const [usize; 2], _: i32) -> bool {
    // SAFETY: libstdc++ passes the storage of a function object.
    unsafe { target.write([0; 2]) };
    false
}

/// The last argument is a `c10::Device`: its type in the lowest byte, and its index in the next. The
/// rest of the register is garbage, which optimised code would assume to be zero in a `u16`.
type Report = unsafe extern "C-unwind" fn(u64, i64, u64, u64, u64);

const CUDA: u8 = 1;
const REPORT_NAME: &CStr = c"_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE";
static REPORT: OnceLock<Report> = OnceLock::new();
/// Set once the tracker is attached, which cannot be undone.
static TRACES_NAME_POOLS: OnceLock<bool> = OnceLock::new();

/// Attaches to the allocator, and says whether PyTorch has the places for that. CUDA must have
/// started, and the back end must be `native`: another aborts the process.
#[pyfunction]
pub fn hook_cuda_allocator(py: Python, traces_name_pools: bool) -> bool {
    if TRACES_NAME_POOLS.get().is_some() {
        return true;
    }
    let Some(allocator) = Allocator::find() else { return false };
    let Some(slot) = allocator.slot("27attachAllocatorTraceTracker") else { return false };
    // SAFETY: the mangled name spells out the signature.
    if !unsafe { linker::interpose_in("libc10_cuda", c"libc10.so", REPORT_NAME, &REPORT, report) } {
        return false;
    }
    cap::find(&allocator);
    if !traces_name_pools {
        pools::follow_captures(&allocator);
    }
    TRACES_NAME_POOLS.get_or_init(|| traces_name_pools);
    // The allocator's lock may be held by a thread that waits for the GIL.
    py.detach(|| {
        let mut callback = Callback { captured: [0; 2], manage, invoke: trace };
        // SAFETY: the slot was found by the method's name. C++ passes the function object by address.
        unsafe {
            let attach = *(slot as *const unsafe extern "C-unwind" fn(usize, &mut Callback));
            attach(allocator.0, &mut callback);
        }
    });
    true
}

/// PyTorch's current `CUDAAllocator`.
pub struct Allocator(pub usize);

impl Allocator {
    pub fn find() -> Option<Self> {
        let name = c"_ZN3c104cuda20CUDACachingAllocator9allocatorE";
        // SAFETY: the symbol is a pointer to the allocator.
        let object = unsafe { *linker::symbol(c"libc10_cuda.so", name)?.cast::<*const usize>() };
        (object != 0).then_some(Self(object))
    }

    /// The address of a virtual method's slot. Its position moves between versions, and this class's
    /// methods have no symbols, so it is looked up in the table of a sibling class whose methods do.
    pub fn slot(&self, mangled_method: &str) -> Option<usize> {
        let position =
            pluggable_methods()?.iter().position(|name| name.contains(mangled_method))?;
        // SAFETY: a polymorphic object begins with the address of its table.
        Some(unsafe { *(self.0 as *const usize) } + position * size_of::<usize>())
    }

    /// Gives the object a copy of its class's table, whose slots can be written.
    ///
    /// # Safety
    /// It must be a `CUDAPluggableAllocator` that no thread is using.
    pub unsafe fn own_its_table(&self) -> Option<()> {
        /// The offset to the whole object, and the type information.
        const HEADER_WORDS: usize = 2;
        let (table, words) = (self.0 as *mut *mut usize, HEADER_WORDS + pluggable_methods()?.len());
        // SAFETY: that class's table has so many words, and the copy is never freed.
        unsafe {
            let copy = std::slice::from_raw_parts((*table).sub(HEADER_WORDS), words).to_vec();
            *table = copy.leak().as_mut_ptr().add(HEADER_WORDS);
        }
        Some(())
    }
}

fn pluggable_methods() -> Option<Vec<String>> {
    let table = c"_ZTVN5torch4cuda22CUDAPluggableAllocator22CUDAPluggableAllocatorE";
    linker::virtual_methods(c"libtorch_python.so", table)
}

unsafe extern "C-unwind" fn trace(_: *const Callback, trace: *const Trace) {
    // SAFETY: PyTorch passes a live entry, which in every version is at least this long.
    let trace = unsafe { &*trace };
    Session::hook(|session| {
        if trace.action == action::SNAPSHOT {
            // A snapshot visits the devices in order, and calls each of them device 0.
            let awaiting = Route::AwaitingSnapshot(std::thread::current().id());
            if let Some(mut gpu) = session.each_gpu().find(|gpu| gpu.route == awaiting) {
                gpu.route = Route::Adopting { active_bytes: trace.size, waiting: Vec::new() };
            }
        } else if let Some(mut gpu) = session.gpu(trace.device)
            && matches!(gpu.route, Route::Tracker | Route::Adopting { .. })
        {
            record(session, &mut gpu, trace);
        }
    });
}

#[inline]
fn record(session: &Session, gpu: &mut Gpu, trace: &Trace) {
    if let Some(block) = gpu.unpadded.take() {
        gpu.allocate(session, block, None);
    }
    let (range, stream) = ((trace.address, trace.size), trace.stream);
    let pool: Pool = match TRACES_NAME_POOLS.get() {
        Some(true) => trace.pool.into(),
        _ => gpu.capturing_into.filter(|_| stream != 0).unwrap_or_default(),
    };
    match trace.action {
        action::ALLOC => {
            let place = Place::for_request(trace.size, stream, pool);
            gpu.unpadded = Some(gpu.block(session, range, place, session.origin_of(trace.size)));
        }
        action::FREE_REQUESTED => gpu.log(session, |id| Entry::FreeRequested(id, trace.address)),
        action::FREE_COMPLETED => gpu.log(session, |id| Entry::FreeCompleted(id, trace.address)),
        action::SEGMENT_ALLOC..=action::SEGMENT_UNMAP => {
            let expandable = matches!(trace.action, action::SEGMENT_MAP | action::SEGMENT_UNMAP);
            let segment =
                gpu.segment(session, range, Place { stream, pool, small: None }, expandable);
            match trace.action {
                action::SEGMENT_FREE | action::SEGMENT_UNMAP => gpu.unreserve(session, segment),
                _ => gpu.reserve(session, segment),
            }
        }
        action::OOM => {
            let oom = OutOfMemory {
                request_bytes: trace.size,
                origin: Some(session.origin(session.recorder.settings().stacks)),
                stream: Some(stream),
                free_bytes: Some(trace.address),
                limit_bytes: cap::fraction(trace.device)
                    .and_then(|share| gpu.share_of_capacity(share)),
                ..OutOfMemory::default()
            };
            gpu.out_of_memory(session, oom);
        }
        _ => {}
    }
}

unsafe extern "C-unwind" fn report(
    address: u64,
    change: i64,
    allocated: u64,
    reserved: u64,
    device: u64,
) {
    let [kind, index, ..] = device.to_le_bytes();
    if kind == CUDA && change > 0 {
        Session::hook(|session| {
            if let Some(mut gpu) = session.gpu(index)
                && let Some(block) = gpu.unpadded.take()
            {
                let padded = Some(change as u64).filter(|&padded| padded >= block.size);
                gpu.allocate(session, block, padded.filter(|_| block.address == address));
                gpu.compare_reserved(session, reserved);
            }
        });
    }
    if let Some(report) = REPORT.get() {
        // SAFETY: the call that PyTorch meant to make.
        unsafe { report(address, change, allocated, reserved, device) }
    }
}
