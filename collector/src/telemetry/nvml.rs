//! Readings from NVIDIA's management library.

use std::sync::Mutex;

use nvml_wrapper::bitmasks::device::ThrottleReasons;
use nvml_wrapper::enum_wrappers::device::{Clock, TemperatureSensor};
use nvml_wrapper::enums::device::UsedGpuMemory;
use nvml_wrapper::{Device, Nvml};
use vramscope_shared::model::{Reading, Telemetry};

use crate::recorder::lock;

/// What holds the clock down under load. NVML's other reasons are idleness and the user's settings.
const REASONS: [(ThrottleReasons, &str); 5] = [
    (ThrottleReasons::SW_POWER_CAP, "power_cap"),
    (ThrottleReasons::SW_THERMAL_SLOWDOWN.union(ThrottleReasons::HW_THERMAL_SLOWDOWN), "thermal"),
    (ThrottleReasons::HW_SLOWDOWN, "hardware_slowdown"),
    (ThrottleReasons::HW_POWER_BRAKE_SLOWDOWN, "power_brake"),
    (ThrottleReasons::SYNC_BOOST, "sync_boost"),
];

pub fn reading(uuid: &str, with_processes: bool) -> Result<Reading, String> {
    let device = device(uuid)?;
    let memory = device.memory_info().map_err(|error| format!("NVML cannot read it ({error})"))?;
    Ok(Reading {
        total_bytes: Some(memory.total),
        free_bytes: Some(memory.free),
        other_process_bytes: with_processes.then(|| other_processes(&device)).flatten(),
        ..Reading::default()
    })
}

/// Each is asked for apart: many cards lack a power sensor, and a MIG slice has no utilisation.
pub fn sensors(uuid: &str) -> Telemetry {
    let Ok(device) = device(uuid) else { return Telemetry::default() };
    let names = |active: ThrottleReasons| {
        let found = REASONS.iter().filter(|(bits, _)| active.intersects(*bits));
        found.map(|(_, name)| (*name).to_owned()).collect()
    };
    Telemetry {
        clock_mhz: device.clock_info(Clock::SM).ok().map(f64::from),
        power_w: device.power_usage().ok().map(|milliwatts| f64::from(milliwatts) / 1e3),
        temperature_c: device.temperature(TemperatureSensor::Gpu).ok().map(f64::from),
        utilization_percent: device.utilization_rates().ok().map(|rates| f64::from(rates.gpu)),
        throttle_reasons: device.current_throttle_reasons().ok().map(names),
        ..Telemetry::default()
    }
}

fn device(uuid: &str) -> Result<Device<'static>, String> {
    let nvml = library()?;
    let by_uuid = |prefix: &str| nvml.device_by_uuid(format!("{prefix}-{uuid}"));
    let device = by_uuid("GPU").or_else(|_| by_uuid("MIG"));
    device.map_err(|error| format!("NVML does not find it ({error})"))
}

/// Loaded once, and never shut down, since PyTorch may be using it too.
fn library() -> Result<&'static Nvml, String> {
    static LOADED: Mutex<Option<Result<&'static Nvml, String>>> = Mutex::new(None);
    let load = || match Nvml::init() {
        Ok(nvml) => Ok(&*Box::leak(Box::new(nvml))),
        Err(error) => Err(format!("NVML does not start ({error})")),
    };
    lock(&LOADED).get_or_insert_with(load).clone()
}

/// Unknown in a container, where NVML gives the host's pids and so this process cannot be told apart.
fn other_processes(device: &Device) -> Option<u64> {
    let processes = device.running_compute_processes().ok()?;
    let (own, others): (Vec<_>, Vec<_>) =
        processes.into_iter().partition(|process| process.pid == std::process::id());
    let used = |process: nvml_wrapper::struct_wrappers::device::ProcessInfo| match process
        .used_gpu_memory
    {
        UsedGpuMemory::Used(bytes) => Some(bytes),
        UsedGpuMemory::Unavailable => None,
    };
    (!own.is_empty()).then(|| others.into_iter().map(used).sum())?
}
