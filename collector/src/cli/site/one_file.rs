//! The page and one capture as a single HTML file, which opens from disk.
//!
//! All that comes from the capture, its name too, is in Base64, so none of it can end an element.

use std::io::{self, Write};

use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::Compression;
use flate2::write::GzEncoder;
use sha2::{Digest, Sha256};

use crate::cli::view::assets;

/// A browser holds its Base64 as one string, and allows 512 MiB for that.
const MOST_CAPTURE_BYTES: usize = 256 << 20;

pub fn page(name: &str, capture: &[u8]) -> io::Result<Vec<u8>> {
    if capture.len() > MOST_CAPTURE_BYTES {
        return Err(io::Error::other("a capture above 256 MiB is too large; use `vramscope site`"));
    }
    // A browser reads every line end as `\n` before it checks a hash.
    let text = |name| String::from_utf8_lossy(assets::bytes(name)).replace("\r\n", "\n");
    let [styles, glue, boot] = ["viewer.css", "viewer.js", "boot.js"].map(text);
    let [styles_hash, glue_hash, boot_hash] =
        [&styles, &glue, &boot].map(|text| BASE64_STANDARD.encode(Sha256::digest(text)));
    let mut program = GzEncoder::new(Vec::new(), Compression::default());
    program.write_all(assets::bytes("viewer.wasm"))?;
    let [icon, program, name, capture] =
        [assets::bytes("icon.svg"), &program.finish()?, name.as_bytes(), capture]
            .map(|bytes| BASE64_STANDARD.encode(bytes));
    let page = format!(
        r#"<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="light dark">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; script-src 'sha256-{glue_hash}' 'sha256-{boot_hash}' 'wasm-unsafe-eval'; worker-src blob:; style-src 'sha256-{styles_hash}'; img-src data:; base-uri 'none'; form-action 'none'">
<title>vramscope</title>
<link rel="icon" href="data:image/svg+xml;base64,{icon}">
<style>{styles}</style>
</head>
<body>
<p id="boot" role="alert">Starting vramscope…</p>
<noscript><p>This page needs JavaScript and WebAssembly.</p></noscript>
<script id="packed-program" type="text/plain">{program}</script>
<script id="packed-name" type="text/plain">{name}</script>
<script id="packed-capture" type="text/plain">{capture}</script>
<script id="glue">{glue}</script>
<script>{boot}</script>
</body>
</html>
"#
    );
    Ok(page.into_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_inlined_part_can_end_its_element() {
        for name in ["viewer.css", "viewer.js", "boot.js"] {
            let text = String::from_utf8_lossy(assets::bytes(name)).to_lowercase();
            assert!(!text.is_empty(), "{name}");
            assert!(
                !["</script", "</style", "<!--"].iter().any(|end| text.contains(end)),
                "{name}"
            );
        }
    }
}
