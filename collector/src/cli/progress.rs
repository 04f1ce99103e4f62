//! A bar on the terminal while a large file is read.

use std::io::Read;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// A smaller file is read before a bar could be seen.
const LEAST_BYTES: u64 = 32 << 20;

/// Goes when it is dropped. Nothing is drawn unless standard error is a terminal.
pub struct Progress(ProgressBar);

impl Progress {
    pub fn reading(bytes: u64) -> Self {
        if bytes < LEAST_BYTES {
            return Self(ProgressBar::hidden());
        }
        let style =
            ProgressStyle::with_template("{spinner} Reading [{bar:40}] {bytes} of {total_bytes}");
        let style = style.unwrap_or_else(|_| ProgressStyle::default_bar()).progress_chars("=> ");
        let bar = ProgressBar::new(bytes).with_style(style).with_finish(ProgressFinish::AndClear);
        // The spinner goes on while what was read is put together.
        bar.enable_steady_tick(Duration::from_millis(120));
        Self(bar)
    }

    pub fn follow(&self, file: impl Read) -> impl Read {
        self.0.wrap_read(file)
    }
}
