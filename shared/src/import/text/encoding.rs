//! Turns text as it was saved into UTF-8, as a stream.

use std::io::{self, Read};

type Unit = fn([u8; 2]) -> u16;

/// `prefix` is the start of `saved`. A byte order mark is dropped.
pub fn decode<'a>(prefix: &[u8], mut saved: impl Read + 'a) -> io::Result<Box<dyn Read + 'a>> {
    let (unit, mark): (Option<Unit>, u64) = match prefix {
        [0xef, 0xbb, 0xbf, ..] => (None, 3),
        [0xff, 0xfe, ..] => (Some(u16::from_le_bytes), 2),
        [0xfe, 0xff, ..] => (Some(u16::from_be_bytes), 2),
        [1..=127, 0, 1..=127, 0, ..] => (Some(u16::from_le_bytes), 0),
        [0, 1..=127, 0, 1..=127, ..] => (Some(u16::from_be_bytes), 0),
        _ => (None, 0),
    };
    io::copy(&mut (&mut saved).take(mark), &mut io::sink())?;
    Ok(match unit {
        Some(unit) => Box::new(Utf16 { saved, unit, left: Vec::new(), ready: Default::default() }),
        None => Box::new(saved),
    })
}

struct Utf16<R> {
    saved: R,
    unit: Unit,
    /// The first half of a surrogate pair, whose second is yet to be read.
    left: Vec<u8>,
    ready: io::Cursor<String>,
}

impl<R: Read> Read for Utf16<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        const BLOCK: u64 = 1 << 16;
        if self.ready.position() == self.ready.get_ref().len() as u64 {
            let mut bytes = std::mem::take(&mut self.left);
            let is_full = (&mut self.saved).take(BLOCK).read_to_end(&mut bytes)? == BLOCK as usize;
            let mut units: Vec<u16> = bytes.as_chunks().0.iter().copied().map(self.unit).collect();
            if units.pop_if(|last| is_full && (0xd800..0xdc00).contains(last)).is_some() {
                self.left = bytes.split_off(bytes.len() - 2);
            }
            self.ready = io::Cursor::new(String::from_utf16_lossy(&units));
        }
        self.ready.read(buffer)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_surrogate_pair_may_straddle_two_blocks() {
        let text = "x".to_owned() + &"😀".repeat(40_000);
        let saved: Vec<u8> = "\u{feff}"
            .encode_utf16()
            .chain(text.encode_utf16())
            .flat_map(u16::to_be_bytes)
            .collect();
        assert_eq!(io::read_to_string(decode(&saved, &saved[..]).unwrap()).unwrap(), text);
    }
}
