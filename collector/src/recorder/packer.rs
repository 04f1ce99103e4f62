//! Books queued entries and packs them into frames. When the disk falls behind, whole batches are
//! dropped and counted, and a checkpoint follows once there is room.

use std::io;
use std::sync::{Arc, Mutex};

use vramscope_shared::format::{Encoder, compress};
use vramscope_shared::model::{Header, Marker, Tables};

use super::disk::Disk;
use super::entry::{Change, Entry};
use super::ledger::Ledger;
use super::live_log::LiveLog;
use super::lock;
use super::queue::Queue;

const BATCH_RECORDS: usize = 1 << 18;
const RECORDS_WITHOUT_FILE: usize = 1 << 14;
const MAX_RESCUED: usize = 1000;
const ZSTD_LEVEL: i32 = 3;

/// Work that a source of events keeps off its hot path. It must log nothing.
pub trait Stage: Send {
    /// Sees every entry once, in order, before the live log and the ledger do.
    fn prepare(&mut self, entries: &mut [(u64, Entry)], tables: &Mutex<Tables>);

    /// Hears what those entries have changed.
    fn count(&mut self, changes: &[Change], tables: &Mutex<Tables>);
}

#[derive(Default)]
pub struct Packer {
    stage: Option<Box<dyn Stage>>,
    pub log: Option<LiveLog>,
    pub ledger: Ledger,
    encoder: Encoder,
    spare: Vec<(u64, Entry)>,
    disk: Option<Arc<Disk>>,
    /// Since the last frame that was written.
    lost_events: u64,
    /// Markers from dropped batches, without which a report would mislead.
    rescued: Vec<Marker>,
}

impl Packer {
    pub fn open(
        &mut self,
        disk: Arc<Disk>,
        header: &Header,
        tables: &Mutex<Tables>,
    ) -> io::Result<()> {
        let map = self.encoder.header(header, &lock(tables))?;
        disk.send(compress(&map, ZSTD_LEVEL)?);
        self.disk = Some(disk);
        Ok(())
    }

    pub fn disk(&self) -> Option<Arc<Disk>> {
        self.disk.clone()
    }

    pub fn set_stage(&mut self, stage: Box<dyn Stage>) {
        (self.stage, self.ledger.changes) = (Some(stage), Some(Vec::new()));
    }

    /// Leaves an empty packer in its place. Where there is a stage, that still knows what is alive.
    pub fn take(&mut self) -> Self {
        let taken = std::mem::take(self);
        if taken.stage.is_some() {
            self.ledger = taken.ledger.remains();
        }
        taken
    }

    /// Takes in what the queue holds. Says whether the recording can go on.
    pub fn pack(&mut self, queue: &Queue, end_batch: bool, tables: &Mutex<Tables>) -> bool {
        let now = queue.take(&mut self.spare);
        if let Some(stage) = &mut self.stage {
            stage.prepare(&mut self.spare, tables);
        }
        if let Some(log) = &mut self.log {
            log.follow(&self.spare, tables);
        }
        self.ledger.book(self.spare.drain(..), &mut self.encoder);
        if let (Some(stage), Some(changes)) = (&mut self.stage, &mut self.ledger.changes) {
            stage.count(changes, tables);
            changes.clear();
        }
        if !queue.is_open() {
            self.spare = Vec::new();
        }
        let Some(disk) = self.disk() else {
            // A worker process may mark phases for days and never get a file.
            if self.encoder.pending() >= RECORDS_WITHOUT_FILE {
                self.drop_batch();
            }
            return true;
        };
        let waiting = self.encoder.pending() > 0 || self.lost_events > 0;
        if (end_batch && waiting) || self.encoder.pending() >= BATCH_RECORDS {
            self.end_batch(&disk, disk.has_room(), now, tables).unwrap_or_else(|e| disk.fail(&e));
        }
        !disk.has_failed()
    }

    pub fn finish(&mut self, now: u64, tables: &Mutex<Tables>) {
        let Some(disk) = self.disk.take() else { return };
        let mut last_frames = || {
            if self.lost_events > 0 {
                self.end_batch(&disk, true, now, tables)?;
            }
            compress(&self.encoder.end(now, true)?, ZSTD_LEVEL).map(|end| disk.send(end))
        };
        last_frames().unwrap_or_else(|error| disk.fail(&error));
        disk.close();
    }

    /// Closes the file with no mark of a clean end.
    pub fn abandon(&mut self) {
        self.disk.take().inspect(|disk| disk.close());
    }

    fn end_batch(
        &mut self,
        disk: &Disk,
        room: bool,
        now: u64,
        tables: &Mutex<Tables>,
    ) -> io::Result<()> {
        if !room || self.lost_events > 0 {
            self.drop_batch();
        }
        let map = match self.lost_events {
            _ if !room => return Ok(()),
            0 => self.encoder.batch(now, &lock(tables))?,
            _ => {
                let mut state = self.ledger.checkpoint(std::mem::take(&mut self.lost_events));
                state.markers.append(&mut self.rescued);
                self.encoder.checkpoint(now, &lock(tables), state)?
            }
        };
        disk.send(compress(&map, ZSTD_LEVEL)?);
        Ok(())
    }

    fn drop_batch(&mut self) {
        self.lost_events += self.encoder.pending() as u64;
        let is_frequent = |marker: &Marker| {
            use Marker::{Phase, Reading, Step, Telemetry};
            matches!(marker, Phase { .. } | Step(_) | Reading(_) | Telemetry(_))
        };
        let rare = self.encoder.discard().into_iter().filter(|marker| !is_frequent(marker));
        self.rescued.extend(rare.take(MAX_RESCUED - self.rescued.len()));
    }
}
