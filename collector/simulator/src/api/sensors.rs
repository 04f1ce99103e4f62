//! NVML's sensors. The simulated GPU has none, unless a test plays recorded values back: then
//! `VRAMSCOPE_SIM_SENSORS` names a file of lines such as `0 clock_mhz 1410`, which is read each time.

use std::ffi::c_uint;
use std::str::FromStr;

use super::nvml::{Handle, NO_SENSOR, call};
use crate::error::Result;
use crate::ffi::{Out, exports};

const GRAPHICS_CLOCK: c_uint = 0;
const SM_CLOCK: c_uint = 1;

fn recorded<T: FromStr>(device: usize, sensor: &str) -> Result<T> {
    let path = std::env::var_os("VRAMSCOPE_SIM_SENSORS").ok_or(NO_SENSOR)?;
    let (text, prefix) = (std::fs::read_to_string(path), format!("{device} {sensor} "));
    let value = |line: &str| line.strip_prefix(&prefix)?.parse().ok();
    text.unwrap_or_default().lines().find_map(value).ok_or(NO_SENSOR)
}

exports! { call, |machine|
    fn nvmlDeviceGetClockInfo(handle: Handle, clock: c_uint, out: Out<c_uint>) {
        match clock {
            GRAPHICS_CLOCK | SM_CLOCK => out.set(recorded(handle.device(machine)?, "clock_mhz")?),
            _ => Err(NO_SENSOR),
        }
    }

    fn nvmlDeviceGetPowerUsage(handle: Handle, out: Out<c_uint>) {
        out.set(recorded(handle.device(machine)?, "power_mw")?)
    }

    fn nvmlDeviceGetTemperature(handle: Handle, _sensor: c_uint, out: Out<c_uint>) {
        out.set(recorded(handle.device(machine)?, "temperature_c")?)
    }

    // Of the GPU, and of its memory.
    fn nvmlDeviceGetUtilizationRates(handle: Handle, out: Out<[c_uint; 2]>) {
        out.set([recorded(handle.device(machine)?, "utilization_percent")?, 0])
    }

    fn nvmlDeviceGetCurrentClocksThrottleReasons | nvmlDeviceGetCurrentClocksEventReasons(
        handle: Handle, out: Out<u64>
    ) {
        out.set(recorded(handle.device(machine)?, "throttle_bits")?)
    }
}
