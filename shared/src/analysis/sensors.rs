//! What the GPUs' sensors said, and when.

use super::{Analysis, Span};
use crate::model::{Instant, Marker};
use crate::report::{Sensors, TelemetrySample};

/// A step that is too short to hold a sample takes the one before, if that is no older than this.
const FRESH_US: u64 = 5_000_000;

/// The samples of one device, in order.
pub struct SensorLog<'a> {
    analysis: &'a Analysis,
    samples: Vec<(Instant, Sensors)>,
}

impl Analysis {
    pub(super) fn telemetry(&self) -> Vec<TelemetrySample> {
        let is_shown =
            |id: &str| self.devices.iter().any(|&it| self.capture.tables.devices[it].id == id);
        (self.samples().filter(|(_, device, _)| is_shown(device)))
            .map(|(instant, device, sensors)| TelemetrySample {
                time_s: self.seconds(self.capture.time_at(instant)),
                device: device.to_owned(),
                sensors,
            })
            .collect()
    }

    pub(super) fn sensor_log(&self, device: &str) -> SensorLog<'_> {
        let own = self.samples().filter(|(_, id, _)| *id == device);
        SensorLog { analysis: self, samples: own.map(|(at, _, sensors)| (at, sensors)).collect() }
    }

    /// None in a dry run, where no sensor is the card's.
    fn samples(&self) -> impl Iterator<Item = (Instant, &str, Sensors)> {
        let finite = |figure: Option<f64>| figure.filter(|figure| figure.is_finite());
        self.markers().filter_map(move |(instant, marker)| match marker {
            Marker::Telemetry(sample) if self.capture.header.simulation.is_none() => {
                let sensors = Sensors {
                    clock_mhz: finite(sample.clock_mhz),
                    power_w: finite(sample.power_w),
                    temperature_c: finite(sample.temperature_c),
                    utilization_percent: finite(sample.utilization_percent),
                    throttle_reasons: sample.throttle_reasons.clone(),
                };
                Some((instant, sample.device.as_str(), sensors))
            }
            _ => None,
        })
    }
}

impl SensorLog<'_> {
    pub fn during(&self, span: Span) -> Sensors {
        let position = |instant| self.samples.partition_point(|&(at, _)| at <= instant);
        let (mut from, to) = (position(span.first), position(span.last));
        let time = |instant| self.analysis.capture.time_at(instant);
        if from == to && to > 0 && time(span.last) - time(self.samples[to - 1].0) <= FRESH_US {
            from -= 1;
        }
        Sensors::combine(self.samples[from..to].iter().map(|(_, sensors)| sensors))
    }
}
