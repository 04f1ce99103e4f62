//! Compiles the page to `viewer_bg.wasm` and `viewer.js` in `OUT_DIR`.

use anyhow::Result;
use wasm_bindgen_cli_support::Bindgen;

use super::nested::{self, NestedBuild};
use super::{wasm_order, wasm_toolchain};

pub fn build() -> Result<()> {
    wasm_toolchain::require_clang()?;
    let artifacts = NestedBuild {
        toolchain: &wasm_toolchain::find()?,
        package: "vramscope-viewer",
        target: wasm_toolchain::TARGET,
        profile: "wasm",
        // Leptos compiles much faster with its view types erased.
        rustflags: &["--cfg=erase_components"],
        sources: &[".cargo", "viewer/Cargo.toml", "viewer/src", "shared/Cargo.toml", "shared/src"],
    }
    .run()?;
    // A classic script, as a page opened from disk can start no module worker.
    Bindgen::new()
        .input_path(artifacts.join("vramscope_viewer.wasm"))
        .out_name("viewer")
        .no_modules(true)?
        .typescript(false)
        .remove_name_section(true)
        .remove_producers_section(true)
        .generate(nested::out_dir()?)?;
    let path = nested::out_dir()?.join("viewer_bg.wasm");
    let mut wasm = wasm_order::reordered(&std::fs::read(&path)?)?;
    blank_home(&mut wasm);
    Ok(std::fs::write(path, wasm)?)
}

/// Panic messages name sources in `~/.cargo`, and a page gets shared. A compiler flag would do this
/// too, but would then have to be given to the linter, which shares the build folder.
fn blank_home(wasm: &mut [u8]) {
    let Some(home) = std::env::home_dir().filter(|home| home.parent().is_some()) else { return };
    let home = home.join(".").into_os_string().into_encoded_bytes();
    for at in 0..wasm.len() {
        if wasm[at] == home[0] && wasm[at..].starts_with(&home) {
            wasm[at..at + home.len()].fill(b'/');
        }
    }
}
