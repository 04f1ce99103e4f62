//! Tells `torch.profiler` of CUDA allocations, as PyTorch's own allocator does.

use std::sync::OnceLock;

use vramscope::allocator::Allocator;

use crate::linker;

/// The last argument is a `c10::Device`: its type in the lowest byte, and its index in the next.
type Report = unsafe extern "C-unwind" fn(u64, i64, u64, u64, u64);
type IsEnabled = unsafe extern "C-unwind" fn() -> bool;

static PROFILER: OnceLock<(IsEnabled, Report)> = OnceLock::new();

pub fn find() {
    let is_enabled = linker::symbol(c"libc10.so", c"_ZN3c1022memoryProfilingEnabledEv");
    let report = c"_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE";
    if let Some((is_enabled, report)) = is_enabled.zip(linker::symbol(c"libc10.so", report)) {
        // SAFETY: the mangled names spell out the parameters.
        PROFILER.get_or_init(|| unsafe { (is_enabled.cast(), report.cast()) });
    }
}

/// `change` is negative for a free.
#[inline]
pub fn report(allocator: &Allocator, device: i32, address: u64, change: i64) {
    const CUDA: u64 = 1;
    let Some(&(is_enabled, report)) = PROFILER.get() else { return };
    // SAFETY: both take plain numbers, and look only at this thread's profiler.
    unsafe {
        if is_enabled() {
            let (stats, device) = (allocator.stats(), CUDA | u64::from(device as u8) << 8);
            let (allocated, reserved) = (stats.allocated_bytes, stats.reserved_bytes);
            report(address, change, allocated.current, reserved.current, device);
        }
    }
}
