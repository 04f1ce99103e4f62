//! The snapshot inside a page that PyTorch's `trace_plot` or `segment_plot` has written.

use std::io::{self, BufRead, Read};

use base64::engine::general_purpose::STANDARD;
use base64::read::DecoderReader;

/// Where the pickle's base64 begins, in a page that starts with `prefix`.
pub(crate) fn find(prefix: &[u8]) -> Option<usize> {
    let after = |from: usize, part: &[u8]| {
        let at = prefix[from..].windows(part.len()).position(|window| window == part)?;
        Some(from + at + part.len())
    };
    let key = after(after(0, b"local_files = [")?, b"\"base64\"")?;
    after(key, b"\"")
}

/// `page` is at the place that [`find`] gave.
pub(crate) fn pickle(page: impl BufRead) -> impl Read {
    DecoderReader::new(UntilQuote(page), &STANDARD)
}

struct UntilQuote<R>(R);

impl<R: BufRead> Read for UntilQuote<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let text = self.0.fill_buf()?;
        if text.is_empty() {
            return Err(io::Error::other("the page is cut short, inside its snapshot"));
        }
        let count = text.iter().take(buffer.len()).take_while(|&&byte| byte != b'"').count();
        buffer[..count].copy_from_slice(&text[..count]);
        self.0.consume(count);
        Ok(count)
    }
}
