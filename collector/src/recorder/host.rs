//! The RAM that the process uses, and that the system has.

use vramscope_shared::model::{Marker, Reading};

/// The process's resident memory, where the system tells it.
pub fn resident_bytes() -> Option<u64> {
    figure_in("/proc/self/status", "VmRSS:")
}

/// The RAM that the system could give out without swapping, within the container's limit.
pub fn available_bytes() -> Option<u64> {
    let system = figure_in("/proc/meminfo", "MemAvailable:")?;
    let in_group = || {
        let reclaimable = figure_in("/sys/fs/cgroup/memory.stat", "inactive_file ").unwrap_or(0);
        let used = figure_in("/sys/fs/cgroup/memory.current", "")?.saturating_sub(reclaimable);
        Some(figure_in("/sys/fs/cgroup/memory.max", "")?.saturating_sub(used))
    };
    Some(system.min(in_group().unwrap_or(system)))
}

pub fn total_bytes() -> Option<u64> {
    figure_in("/proc/meminfo", "MemTotal:")
}

fn figure_in(path: &str, key: &str) -> Option<u64> {
    parse_figure(&String::from_utf8_lossy(&std::fs::read(path).ok()?), key)
}

/// A reading to log before `marker`, if that is an event with no RAM figure of its own.
pub(super) fn reading_for(marker: &Marker) -> Option<Marker> {
    use Marker::{OutOfMemory, Recovery, Reset, Spill};
    matches!(marker, Reset | OutOfMemory(_) | Spill { .. } | Recovery { .. }).then_some(())?;
    let (device, host_bytes) = (Reading::HOST.to_owned(), Some(resident_bytes()?));
    Some(Marker::Reading(Reading { device, host_bytes, ..Reading::default() }))
}

fn parse_figure(text: &str, key: &str) -> Option<u64> {
    let figure = text.lines().find_map(|line| line.strip_prefix(key))?.trim();
    let (number, unit) = figure.strip_suffix(" kB").map_or((figure, 1), |number| (number, 1024));
    number.parse::<u64>().ok()?.checked_mul(unit)
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_resident_size_is_in_kibibytes() {
        assert_eq!(super::parse_figure("VmHWM:\t 9 kB\nVmRSS:\t    8 kB\n", "VmRSS:"), Some(8192));
        assert_eq!(super::parse_figure("Name:\tpython\n", "VmRSS:"), None);
    }
}
