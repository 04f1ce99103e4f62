//! How long this thread has waited for a core, which tells a busy machine from a slow program.

/// A running total in microseconds, where the kernel keeps one.
pub fn cpu_wait_us() -> Option<u64> {
    let figures = std::fs::read_to_string("/proc/thread-self/schedstat").ok()?;
    let mut figures = figures.split_whitespace().map(str::parse::<u64>);
    let (running_ns, waiting_ns) = (figures.next()?.ok()?, figures.next()?.ok()?);
    // A kernel that does not keep them gives zeros.
    (running_ns > 0 || waiting_ns > 0).then_some(waiting_ns / 1000)
}
