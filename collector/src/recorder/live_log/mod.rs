//! The live log: lines about memory while the program runs.
//!
//! It follows the queued entries on the background thread, with books of its own, so it costs
//! nothing while it is off and needs no capture file.

mod lines;
mod names;
mod printer;
mod usage;

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::str::FromStr;
use std::sync::{Arc, Mutex};

pub use printer::{Printer, standard_error};
use vramscope_shared::model::{DeviceId, Marker, Tables};
use vramscope_shared::report::{printable, words};

use self::names::{Known, Names};
use self::usage::Usage;
use super::Entry;

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[serde(rename_all = "snake_case")]
pub enum LogLevel {
    /// Each rise of the peak, and the state when an allocation fails
    Peaks,
    /// Those, and every allocation and free
    All,
}

#[derive(Debug, thiserror::Error)]
#[error("{0:?} is not a log level; choose \"peaks\" or \"all\"")]
pub struct LogLevelError(String);

impl FromStr for LogLevel {
    type Err = LogLevelError;

    fn from_str(text: &str) -> Result<Self, LogLevelError> {
        match text {
            "peaks" => Ok(Self::Peaks),
            "all" => Ok(Self::All),
            _ => Err(LogLevelError(text.to_owned())),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LogOptions {
    pub level: LogLevel,
    /// How far the peak must rise above the last one that was printed.
    pub step_bytes: u64,
    /// Begins each line, where several processes share a terminal.
    pub rank: Option<u32>,
}

pub struct LiveLog {
    options: LogOptions,
    printer: Arc<Printer>,
    devices: BTreeMap<DeviceId, Usage>,
    known: Known,
    /// The innermost marked and derived phases.
    phases: [Option<String>; 2],
    /// Lines left out since the last that was printed.
    skipped: usize,
}

impl LiveLog {
    pub fn start(options: LogOptions, output: impl Write + Send + 'static) -> io::Result<Self> {
        let (devices, known, phases) = Default::default();
        Ok(Self { options, printer: Printer::start(output)?, devices, known, phases, skipped: 0 })
    }

    pub fn printer(&self) -> Arc<Printer> {
        Arc::clone(&self.printer)
    }

    /// While the reader is far behind, allocations and frees are counted instead of printed.
    pub fn follow(&mut self, entries: &[(u64, Entry)], tables: &Mutex<Tables>) {
        let has_room = self.printer.has_room();
        let mut lines = Vec::from_iter(has_room.then(|| self.confess()).flatten());
        for (time, entry) in entries {
            for (index, text) in self.book(entry, has_room, tables).into_iter().enumerate() {
                // An indented line goes on from the one before.
                let goes_on = index > 0 && text.starts_with(' ');
                lines.push(self.line(&if goes_on { text } else { self.stamp(*time, &text) }));
            }
        }
        if !lines.is_empty() {
            self.printer.send(lines);
        }
    }

    fn book(&mut self, entry: &Entry, has_room: bool, tables: &Mutex<Tables>) -> Vec<String> {
        let names = &mut Names { known: &mut self.known, tables };
        let mut texts = Vec::new();
        let mut tell = |names: &mut Names, verb, device, usage: &Usage, block| {
            match self.options.level {
                LogLevel::All if has_room => {
                    texts.push(lines::change(names, verb, device, usage, &block));
                }
                LogLevel::All => self.skipped += 1,
                LogLevel::Peaks => {}
            };
        };
        match *entry {
            Entry::Alloc(device, block) => {
                let usage = self.devices.entry(device).or_default();
                if let Some(replaced) = usage.remove(block.address) {
                    tell(names, "free", device, usage, replaced);
                }
                let is_peak = usage.bytes + block.size > usage.peak;
                usage.add(block);
                tell(names, "alloc", device, usage, block);
                if is_peak && usage.peak - usage.told_peak >= self.options.step_bytes {
                    usage.told_peak = usage.peak;
                    texts.push(lines::peak(names, device, usage, &block));
                }
            }
            Entry::Held(device, block) => {
                let usage = self.devices.entry(device).or_default();
                if !usage.live.contains_key(&block.address) {
                    usage.add(block);
                }
            }
            Entry::Free(device, address)
            | Entry::FreeRequested(device, address)
            | Entry::FreeCompleted(device, address) => {
                let usage = self.devices.entry(device).or_default();
                if let Some(block) = usage.remove(address) {
                    tell(names, "free", device, usage, block);
                }
            }
            Entry::FreeAnywhere(address) => {
                let mut devices = self.devices.iter_mut();
                if let Some((block, device, usage)) =
                    devices.find_map(|(&id, usage)| Some((usage.remove(address)?, id, usage)))
                {
                    tell(names, "free", device, usage, block);
                }
            }
            Entry::Reserve(device, segment) | Entry::HeldSegment(device, segment) => {
                self.devices.entry(device).or_default().segments.reserve(segment);
            }
            Entry::Unreserve(device, segment) => {
                self.devices.entry(device).or_default().segments.unreserve(&segment);
            }
            Entry::Marker(ref marker) => return self.book_marker(marker, tables),
            _ => {}
        }
        texts
    }

    fn book_marker(&mut self, marker: &Marker, tables: &Mutex<Tables>) -> Vec<String> {
        match marker {
            Marker::Phase { names, derived } => {
                self.phases[usize::from(*derived)] = names.last().cloned();
            }
            Marker::Rank { rank } => self.options.rank = Some(*rank),
            Marker::Reset => {
                for usage in self.devices.values_mut() {
                    (usage.peak, usage.told_peak) = (usage.bytes, usage.bytes);
                }
            }
            Marker::OutOfMemory(oom) => {
                let names = &mut Names { known: &mut self.known, tables };
                let mut texts = vec![lines::request(names, oom)];
                for (&device, usage) in &self.devices {
                    if names.device(device).id == oom.device {
                        texts.extend(lines::state(names, device, usage));
                    }
                }
                return texts;
            }
            _ => {}
        }
        Vec::new()
    }

    fn confess(&mut self) -> Option<String> {
        let count = Some(std::mem::take(&mut self.skipped)).filter(|&count| count > 0)?;
        Some(self.line(&format!(
            "{} left out: the log's reader fell behind",
            words::counted(count, "line")
        )))
    }

    fn stamp(&self, time: u64, text: &str) -> String {
        let phase = self.phases.iter().flatten().next().map(|name| format!("; phase {name}"));
        format!("{:.3} s {text}{}", time as f64 / 1e6, phase.unwrap_or_default())
    }

    fn line(&self, text: &str) -> String {
        let rank = self.options.rank.map(|rank| format!(" rank {rank}")).unwrap_or_default();
        format!("vramscope{rank}: {}\n", printable(text))
    }
}

impl Drop for LiveLog {
    fn drop(&mut self) {
        let last = self.confess();
        self.printer.send(Vec::from_iter(last));
        self.printer.wait();
        self.printer.close();
    }
}
