//! vramscope's own JSON report. It has no history, so the capture carries it whole.

use serde_json::Value;

use super::ImportError;
use crate::model::{Capture, CaptureBuilder, Device, Header, Marker};
use crate::report::{Moment, Report, SCHEMA_VERSION};

/// Of all its figures together, so that no sum of them can overflow.
const MOST_VOLUME: u128 = 1 << 62;

pub(crate) fn import(json: &str) -> Result<Capture, ImportError> {
    let report = parse(json)?;
    let header = Header { source: "report".to_owned(), ..Header::default() };
    let mut builder = CaptureBuilder::new(header);
    for device in &report.devices {
        builder.tables().devices.intern(Device::new(&device.id));
    }
    let json = serde_json::to_string(&report).map_err(|error| ImportError(error.to_string()))?;
    builder.push(0, Marker::Report { json }.into())?;
    Ok(builder.finish(report.source.complete))
}

/// Refuses a report that the renderers could not trust, such as one that was edited by hand.
pub(crate) fn parse(json: &str) -> Result<Report, ImportError> {
    let invalid = |cause: &dyn std::fmt::Display| {
        ImportError(format!(
            "the vramscope report is damaged: {}",
            super::shorten(&cause.to_string(), 200)
        ))
    };
    let value: Value = serde_json::from_str(json).map_err(|error| invalid(&error))?;
    if let Some(newer) = value["schema"].as_u64().filter(|&it| it > u64::from(SCHEMA_VERSION)) {
        return Err(ImportError(format!(
            "the report has schema {newer}, and this vramscope reads up to schema \
             {SCHEMA_VERSION}; upgrade vramscope"
        )));
    }
    if volume(&value) > MOST_VOLUME {
        return Err(invalid(&"its sizes are more than any machine has"));
    }
    drop(value);
    let report: Report = serde_json::from_str(json).map_err(|error| invalid(&error))?;
    let adds_up = |moment: &Moment| {
        let listed: u64 = moment.groups.iter().map(|group| group.bytes).sum();
        listed + moment.unlisted_bytes == moment.bytes()
    };
    match report.clone().moments_mut().all(|moment| adds_up(moment)) {
        true => Ok(report),
        false => Err(invalid(&"the groups of a moment do not add up to its total")),
    }
}

/// The sum of all whole numbers but the handles of streams.
fn volume(value: &Value) -> u128 {
    match value {
        Value::Number(number) => number.as_u64().map_or(0, u128::from),
        Value::Array(items) => items.iter().map(volume).sum(),
        Value::Object(fields) => {
            fields.iter().filter(|(key, _)| *key != "streams").map(|(_, it)| volume(it)).sum()
        }
        _ => 0,
    }
}
