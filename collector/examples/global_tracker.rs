//! The global tracker: any code can reach it, and its capture is completed at exit.
//!
//! `cargo run --no-default-features --example global_tracker` writes `run.vram`.

use vramscope::tracking::{self, Allocation, Failure, Options};

const DEVICE: &str = "cuda:0";
const CAPACITY: u64 = 64 << 20;

/// Stands for the program's own allocator.
struct Arena {
    top: u64,
}

impl Arena {
    fn tensor(&mut self, operation: &str, shape: &[usize], layer: &str) -> Option<u64> {
        let (address, size) = (self.top, shape.iter().product::<usize>() as u64 * 4);
        if address + size > CAPACITY {
            let failure = Failure::new(DEVICE, size).operation(operation);
            tracking::global().out_of_memory(failure.free_bytes(CAPACITY - address));
            return None;
        }
        self.top += size;
        let tensor = Allocation::new(DEVICE, address, size).shape(shape).dtype("f32");
        tracking::global().record(tensor.operation(operation).tags(&[("layer", layer)]));
        Some(address)
    }

    /// Gives back the latest tensor.
    fn pop(&mut self, address: u64) {
        tracking::global().free(DEVICE, address);
        self.top = address;
    }
}

fn main() -> Result<(), tracking::Error> {
    // Without this line it is off, unless VRAMSCOPE_OUT or `vramscope record` switches it on.
    let tracker = tracking::start_global(Options::file("run.vram"))?;
    let mut arena = Arena { top: 0 };

    tracker.mark("load");
    for layer in ["0", "1"] {
        arena.tensor("weights", &[2048, 1024], layer);
    }
    for length in [1024, 2048, 4096] {
        let _phase = tracker.phase("decode");
        let _tag = tracker.tag("scores");
        if let Some(scores) = arena.tensor("attention", &[length, length], "1") {
            arena.pop(scores);
        }
    }

    println!("{} bytes in use, peak {}", tracker.current_bytes(), tracker.peak_bytes());
    print!("{}", tracker.report()?.to_text());
    Ok(())
}
