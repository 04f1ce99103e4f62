//! A tracked allocation and free with no stacks, beside a mutex around a `HashMap` insert and remove.
//!
//! `cargo bench --no-default-features --bench tracking`

use std::collections::HashMap;
use std::sync::{Barrier, Mutex};
use std::time::Instant;

use vramscope::recorder::lock;
use vramscope::tracking::{Allocation, Error, Options, Tracker};

/// Each pair frees what was allocated so many pairs earlier.
const ALIVE: u64 = 512;

struct Load {
    name: &'static str,
    /// Of all threads together.
    pairs: u64,
    rounds: usize,
    /// Whether the time includes the recorder's own thread catching up.
    to_the_file: bool,
}

const LOADS: [Load; 2] = [
    Load { name: "in bursts", pairs: 20_480, rounds: 201, to_the_file: false },
    Load { name: "flat out", pairs: 1_024_000, rounds: 15, to_the_file: true },
];

fn older(address: u64) -> u64 {
    address ^ (ALIVE << 9)
}

/// Nanoseconds for each pair, from the first thread's start.
fn time(threads: u64, pairs: u64, pair: impl Fn(u64) + Sync, finish: impl Fn() + Sync) -> f64 {
    let ready = Barrier::new(threads as usize);
    let work = |thread: u64| {
        ready.wait();
        let began = Instant::now();
        (0..pairs / threads).for_each(|at| pair(thread << 32 | (at % (2 * ALIVE)) << 9));
        finish();
        [began, Instant::now()]
    };
    let mut instants: Vec<Instant> = std::thread::scope(|scope| {
        let all = Vec::from_iter((0..threads).map(|thread| scope.spawn(move || work(thread))));
        all.into_iter().flat_map(|it| it.join().expect("a thread has failed")).collect()
    });
    instants.sort();
    (instants[instants.len() - 1] - instants[0]).as_nanos() as f64 / pairs as f64
}

fn median(mut times: Vec<f64>) -> f64 {
    times.sort_by(f64::total_cmp);
    times[times.len() / 2]
}

fn main() -> Result<(), Error> {
    let tracker = Tracker::new(Options { stacks: false, ..Options::default() })?;
    let map = Mutex::new(HashMap::new());
    let tracked = |address| {
        tracker.record(Allocation::new("cuda:0", address, 512).operation("matmul"));
        tracker.free("cuda:0", older(address));
    };
    let mapped = |address| {
        lock(&map).insert(address, 512_u64);
        lock(&map).remove(&older(address));
    };
    for Load { name, pairs, rounds, to_the_file } in LOADS {
        for threads in [1, 2] {
            let round = |_| {
                let ours =
                    time(threads, pairs, tracked, || _ = to_the_file.then(|| tracker.flush()));
                tracker.flush();
                (ours, time(threads, pairs, mapped, || ()))
            };
            let (ours, peer): (Vec<_>, Vec<_>) = (0..rounds).map(round).unzip();
            let (ours, peer) = (median(ours), median(peer));
            let ratio = ours / peer;
            println!(
                "{name}, {threads} thread(s): {ours:.0} ns; HashMap {peer:.0} ns; {ratio:.2} x"
            );
        }
    }
    Ok(())
}
