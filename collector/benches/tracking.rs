//! A tracked allocation and free with no stacks, beside a mutex around a `HashMap` insert and remove.
//! The time includes the recorder's own thread catching up.
//!
//! `cargo bench --no-default-features --bench tracking`

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::Instant;

use vramscope::recorder::lock;
use vramscope::tracking::{Allocation, Error, Options, Tracker};

const PAIRS: u64 = 500_000;
const ROUNDS: usize = 9;

/// Each pair frees what was allocated so many pairs earlier.
const ALIVE: u64 = 512;

fn older(address: u64) -> u64 {
    address ^ (ALIVE << 9)
}

/// Nanoseconds for each pair.
fn time(threads: u64, pair: impl Fn(u64) + Sync, finish: impl Fn()) -> f64 {
    let (began, pair) = (Instant::now(), &pair);
    std::thread::scope(|scope| {
        for thread in 0..threads {
            scope.spawn(move || {
                (0..PAIRS).for_each(|at| pair(thread << 32 | (at % (2 * ALIVE)) << 9))
            });
        }
    });
    finish();
    began.elapsed().as_nanos() as f64 / (PAIRS * threads) as f64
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
    for threads in [1, 2] {
        let round = |_| (time(threads, tracked, || tracker.flush()), time(threads, mapped, || ()));
        let (ours, peer): (Vec<_>, Vec<_>) = (0..ROUNDS).map(round).unzip();
        let (ours, peer) = (median(ours), median(peer));
        let ratio = ours / peer;
        println!("{threads} thread(s): tracker {ours:.0} ns, HashMap {peer:.0} ns, {ratio:.2} x");
    }
    Ok(())
}
