//! The RAM that the process uses, for the timeline of events.

use vramscope_shared::model::{Marker, Reading};

/// The process's resident memory, where the system tells it.
pub fn resident_bytes() -> Option<u64> {
    let status = std::fs::read("/proc/self/status").ok()?;
    parse_resident(&String::from_utf8_lossy(&status))
}

/// A reading to log before `marker`, if that is an event with no RAM figure of its own.
pub(super) fn reading_for(marker: &Marker) -> Option<Marker> {
    use Marker::{OutOfMemory, Recovery, Reset, Spill};
    matches!(marker, Reset | OutOfMemory(_) | Spill { .. } | Recovery { .. }).then_some(())?;
    let (device, host_bytes) = (Reading::HOST.to_owned(), Some(resident_bytes()?));
    Some(Marker::Reading(Reading { device, host_bytes, ..Reading::default() }))
}

fn parse_resident(status: &str) -> Option<u64> {
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:"))?;
    line.trim().strip_suffix(" kB")?.parse::<u64>().ok()?.checked_mul(1024)
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_resident_size_is_in_kibibytes() {
        assert_eq!(super::parse_resident("VmHWM:\t 9 kB\nVmRSS:\t    8 kB\n"), Some(8192));
        assert_eq!(super::parse_resident("Name:\tpython\n"), None);
    }
}
