//! A tracker for each job, with no capture file, and the questions that it answers.
//!
//! `cargo run --no-default-features --example separate_trackers`

use std::time::Duration;

use vramscope::tracking::{Allocation, Error, Options, Tracker};

fn job(tracker: &Tracker, device: &str, batch: u64) {
    tracker.record(Allocation::new(device, 0x1000, 1000).operation("embedding"));
    for _ in 0..3 {
        tracker.record(Allocation::new(device, 0x2000, 100 * batch).operation("matmul"));
        tracker.free(device, 0x2000);
    }
}

fn main() -> Result<(), Error> {
    let options = Options { stacks: false, ..Options::default() };
    let (small, large) = (Tracker::new(options.clone())?, Tracker::new(options)?);
    std::thread::scope(|threads| {
        threads.spawn(|| job(&small, "cuda:0", 1));
        threads.spawn(|| job(&large, "cuda:1", 8));
    });

    for tracker in [&small, &large] {
        for device in tracker.devices() {
            println!("{}: peak {} B", device.id, device.usage.peak_bytes);
        }
        for (operation, usage) in tracker.by_operation() {
            println!("  {operation}: {} B in all", usage.allocated_bytes);
        }
        for old in tracker.older_than(Duration::ZERO) {
            println!("  still alive: {} B at {:#x}", old.size, old.address);
        }
    }

    large.reset();
    large.pause();
    large.record(Allocation::new("cuda:1", 0x3000, 1 << 30));
    large.resume();
    println!("after the reset: peak {} B", large.peak_bytes());
    Ok(())
}
