//! The cap that `set_per_process_memory_fraction` or the allocator's setting of that name puts on
//! reserved bytes. It is asked for only at an OOM, when the device has a context already.

use std::sync::OnceLock;

use super::tracker::Allocator;

type GetFraction = unsafe extern "C-unwind" fn(usize, i8) -> f64;

/// The method, and its object.
static GET_FRACTION: OnceLock<(GetFraction, usize)> = OnceLock::new();

/// Old versions of PyTorch lack the method, and their cap stays unknown.
pub fn find(allocator: &Allocator) {
    if let Some(slot) = allocator.slot("17getMemoryFractionEa") {
        // SAFETY: the slot was found by a mangled name that spells out the parameters.
        GET_FRACTION.get_or_init(|| (unsafe { *(slot as *const GetFraction) }, allocator.0));
    }
}

/// The share of the device that the allocator may reserve, if it is less than all.
pub fn fraction(device: i8) -> Option<f64> {
    let &(get, allocator) = GET_FRACTION.get()?;
    // SAFETY: the allocator lives as long as the process, and has just named this device.
    Some(unsafe { get(allocator, device) }).filter(|fraction| (0.0..1.0).contains(fraction))
}
