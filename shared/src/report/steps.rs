//! Steps, their series, and the sensors beside them.

use serde::{Deserialize, Serialize};

use super::words;
use crate::order::Order;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StepReport {
    pub run: u32,
    pub index: u32,
    /// When it ended.
    pub time_s: Option<f64>,
    pub duration_s: Option<f64>,
    /// Whether the GPU was waited for. If not, the time is that of launching its work.
    pub synchronized: bool,
    /// How long its thread was ready to run while the machine ran something else.
    pub cpu_wait_s: Option<f64>,
    pub device: String,
    pub peak_bytes: Option<u64>,
    /// The levels are those at its end, and the counts those within it.
    pub requested_bytes: Option<u64>,
    pub allocated_bytes: Option<u64>,
    pub reserved_bytes: Option<u64>,
    pub driver_allocations: Option<u64>,
    pub driver_frees: Option<u64>,
    pub retries: Option<u64>,
    #[serde(flatten)]
    pub sensors: Sensors,
}

impl StepReport {
    pub fn driver_calls(&self) -> Option<u64> {
        Some(self.driver_allocations?.saturating_add(self.driver_frees?))
    }
}

/// A series of steps.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SeriesReport {
    pub run: u32,
    pub steps: u32,
    /// From its beginning to that of the next, or to the end.
    pub total_s: Option<f64>,
    /// The part of that which its steps took.
    pub steps_s: Option<f64>,
    pub median_step_s: Option<f64>,
    #[serde(flatten)]
    pub sensors: Sensors,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TelemetrySample {
    pub time_s: Option<f64>,
    pub device: String,
    #[serde(flatten)]
    pub sensors: Sensors,
}

/// One sample, or of several the means, the highest temperature and every throttle reason.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Sensors {
    pub clock_mhz: Option<f64>,
    pub power_w: Option<f64>,
    pub temperature_c: Option<f64>,
    pub utilization_percent: Option<f64>,
    pub throttle_reasons: Option<Vec<String>>,
}

impl Sensors {
    pub fn combine<'a>(samples: impl Iterator<Item = &'a Self> + Clone) -> Self {
        let mean = |figure: fn(&Self) -> Option<f64>| {
            let known = samples.clone().filter_map(figure);
            let (sum, count) = known.fold((0.0, 0_u32), |(sum, count), one| (sum + one, count + 1));
            (count > 0).then(|| sum / f64::from(count))
        };
        let mut throttle_reasons: Option<Vec<String>> = None;
        for reasons in samples.clone().filter_map(|it| it.throttle_reasons.as_ref()) {
            let all = throttle_reasons.get_or_insert_default();
            all.extend(reasons.iter().cloned());
            all.order();
            all.dedup();
        }
        Self {
            clock_mhz: mean(|it| it.clock_mhz),
            power_w: mean(|it| it.power_w),
            temperature_c: samples.clone().filter_map(|it| it.temperature_c).reduce(f64::max),
            utilization_percent: mean(|it| it.utilization_percent),
            throttle_reasons,
        }
    }

    /// Clock, power, temperature and utilisation, each with its unit.
    pub fn figures(&self) -> [Option<String>; 4] {
        [
            self.clock_mhz.map(|clock| format!("{} MHz", words::number(clock.round() as u64))),
            self.power_w.map(|power| format!("{power:.0} W")),
            self.temperature_c.map(|temperature| format!("{temperature:.0} °C")),
            self.utilization_percent.map(|busy| format!("{busy:.0}%")),
        ]
    }
}
