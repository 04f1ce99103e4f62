//! Assembles the report.

use std::cmp::Reverse;

use indexmap::IndexSet;

use super::Analysis;
use super::names::Namer;
use crate::model::{DeviceId, Instant, Marker, NoteLevel, OutOfMemory};
use crate::order::Order;
use crate::report::{DeviceReport, PhaseReport, Report, SCHEMA_VERSION, Source};

/// Listing what is alive at each of thousands of moments would take gigabytes. So only this many
/// phases list it, the highest, and this many OOMs, the first and the last.
const LISTED_PHASES: usize = 200;
const LISTED_OOMS: usize = 100;

impl Analysis {
    pub fn report(&self) -> Report {
        if let Some(stated) = self.stated.clone() {
            let chosen =
                |id: &str| self.devices.iter().any(|&it| self.capture.tables.devices[it].id == id);
            return stated.narrowed(chosen, self.top);
        }
        let mut namer = Namer::new(self);
        let devices: Vec<_> =
            self.devices.iter().map(|&id| self.device_report(id, &mut namer)).collect();
        let releases = self.releases(&devices, &mut namer);
        let mut report = Report {
            schema: SCHEMA_VERSION,
            source: self.source(),
            verdict: self.verdict(&mut namer),
            warnings: self.warnings(&devices),
            findings: self.findings(&devices, &releases, &mut namer),
            devices,
            releases,
            steps: Vec::new(),
            runs: Vec::new(),
            telemetry: self.telemetry(),
            events: Vec::new(),
            stacks: namer.into_stacks(),
        };
        self.advise(&mut report);
        let main = report.main_device().and_then(|main| self.capture.tables.find_device(&main.id));
        report.events = self.events(&report.releases, main).into_iter().map(|it| it.1).collect();
        (report.steps, report.runs) = main.map(|id| self.steps(id)).unwrap_or_default();
        report
    }

    /// The markers of the run, in order.
    pub(super) fn markers(&self) -> impl Iterator<Item = (Instant, &Marker)> {
        let all = self.capture.markers.iter().map(|(instant, marker)| (*instant, marker));
        all.filter(|&(instant, _)| self.run.span.contains(instant))
    }

    fn source(&self) -> Source {
        let header = self.capture.header.clone();
        let late_rank = self.capture.markers.iter().find_map(|(_, marker)| match *marker {
            Marker::Rank { rank } => Some(rank),
            _ => None,
        });
        Source {
            kind: header.source,
            complete: self.capture.complete,
            failure: self.crash(),
            simulated: header.simulation.is_some(),
            simulation: header.simulation,
            command: header.command,
            host: header.host,
            pid: header.pid,
            rank: late_rank.or(header.rank),
            started_unix_s: header.started_unix_us.map(|us| us as f64 / 1e6),
            duration_s: self.seconds(self.run.end_time - self.run.start_time),
            libraries: header.libraries,
            settings: header.settings,
            resets: self.run.resets,
            since_reset: self.run.since_reset,
            older_than_s: self.older_than_s,
        }
    }

    fn warnings(&self, devices: &[DeviceReport]) -> Vec<String> {
        let mut warnings = IndexSet::new();
        let mut lost: Option<u64> = None;
        for (instant, marker) in &self.capture.markers {
            match marker {
                Marker::Note { level: NoteLevel::Warning, text, .. } => {
                    warnings.insert(text.clone());
                }
                Marker::Gap { lost_events } if self.run.span.contains(*instant) => {
                    lost = Some(lost.unwrap_or(0).saturating_add(*lost_events));
                }
                _ => {}
            }
        }
        warnings.extend(lost.map(|lost| {
            let count = if lost > 0 { lost.to_string() } else { "Some".to_owned() };
            format!(
                "{count} events were lost, so a peak may be missing and the totals are too low."
            )
        }));
        let with_events =
            self.devices.iter().zip(devices).filter(|it| self.points(*it.0).is_none());
        for (_, device) in with_events {
            if device.phases.len() > LISTED_PHASES {
                warnings.insert(format!("Only the {LISTED_PHASES} highest phases list what is alive at their peaks; `vramscope view` shows it for any."));
            }
            if device.ooms.len() > LISTED_OOMS {
                warnings.insert(format!("Only the first and last {} out-of-memory events list what was alive; `vramscope view` shows it for any.", LISTED_OOMS / 2));
            }
        }
        warnings.into_iter().collect()
    }

    fn device_report(&self, id: DeviceId, namer: &mut Namer) -> DeviceReport {
        let (capture, run) = (&self.capture, self.run.span);
        let device = &capture.tables.devices[id];
        let ooms: Vec<(Instant, &OutOfMemory)> = (self.markers())
            .filter_map(|(instant, marker)| match marker {
                Marker::OutOfMemory(oom) if oom.device == device.id => Some((instant, oom)),
                _ => None,
            })
            .collect();
        let all_readings = self.readings(id);
        let readings = (all_readings.iter().copied())
            .filter(|&(instant, _)| run.contains(instant))
            .map(|(instant, reading)| self.split(id, instant, reading))
            .collect();
        if let Some(points) = self.points(id) {
            return DeviceReport { readings, ..self.stated_report(id, points, &ooms, namer) };
        }

        let highs = self.levels.highs(capture, id, run);
        let phases = self.phases.highs(run, |span| self.levels.highs(capture, id, span));
        let mut instants = vec![highs.used.instant, run.last];
        let reserved_peak = device.knows_reserved.then_some(highs.reserved.instant);
        instants.extend(reserved_peak);
        let oom_instants = ooms.iter().map(|&(instant, _)| instant);
        instants.extend(oom_instants.clone().take(LISTED_OOMS / 2));
        instants.extend(oom_instants.rev().take(LISTED_OOMS / 2));
        let mut highest: Vec<_> = phases.values().collect();
        highest.order_by_key(|highs| Reverse(highs.used.bytes));
        for highs in highest.into_iter().take(LISTED_PHASES) {
            instants.push(highs.used.instant);
            instants.extend(device.knows_reserved.then_some(highs.reserved.instant));
        }
        let moments = self.moments(id, instants, namer);
        let moment = |instant: Instant| {
            moments
                .get(&instant)
                .cloned()
                .unwrap_or_else(|| self.totals_at(id, instant, &all_readings))
        };
        let (totals, origins) = self.totals(id, namer);
        let (peak, end) = (moment(highs.used.instant), moment(run.last));
        self.with_told_peaks(DeviceReport {
            id: device.id.clone(),
            name: device.name.clone(),
            uuid: device.uuid.clone(),
            capacity_bytes: device.capacity_bytes,
            start_requested_bytes: self.levels.at(capture, id, run.first).requested(device),
            end_requested_bytes: end.requested_bytes,
            peak_requested_bytes: peak.requested_bytes,
            peak_active_bytes: peak.requested_bytes.map(|_| highs.active),
            peak_allocated_bytes: highs.allocated(device),
            peak_reserved_bytes: device.knows_reserved.then_some(highs.reserved.bytes),
            totals: Some(totals),
            peak,
            reserved_peak: reserved_peak.map(moment),
            end,
            phases: (phases.into_iter())
                .map(|(name, highs)| PhaseReport {
                    name: name.to_owned(),
                    peak: moment(highs.used.instant),
                    reserved_peak: device.knows_reserved.then(|| moment(highs.reserved.instant)),
                })
                .collect(),
            ooms: (ooms.into_iter())
                .map(|(instant, oom)| namer.oom(oom, moment(instant)))
                .collect(),
            origins,
            kinds: self.kinds(id),
            largest: self.largest(id, namer),
            old: self.old(id, namer),
            readings,
        })
    }
}
