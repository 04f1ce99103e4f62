//! libFuzzer's entry. `VRAMSCOPE_FUZZ_TARGET` names the target, whose seeds go to `VRAMSCOPE_FUZZ_CORPUS`.
#![no_main]

use std::sync::LazyLock;

use vramscope_fuzz::Target;

static TARGET: LazyLock<Target> = LazyLock::new(|| {
    let name = std::env::var("VRAMSCOPE_FUZZ_TARGET").unwrap_or_default();
    let target = Target::all().into_iter().find(|target| target.name == name);
    target.unwrap_or_else(|| panic!("there is no target {name:?}"))
});

libfuzzer_sys::fuzz_target!(
    init: {
        let corpus = std::env::var("VRAMSCOPE_FUZZ_CORPUS").unwrap();
        for (index, seed) in TARGET.seeds.iter().enumerate() {
            std::fs::write(format!("{corpus}/seed-{index}"), seed).unwrap();
        }
    },
    |input: &[u8]| {
        (TARGET.run)(input);
    }
);
