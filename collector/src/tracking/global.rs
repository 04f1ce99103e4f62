//! The tracker of the whole process, which is completed at exit.

use std::sync::{Mutex, Once, OnceLock};

use vramscope_shared::model::{Exit, Marker};

use super::process::{at_exit, say};
use super::{Error, Options, Tracker, environment};
use crate::recorder::lock;

static GLOBAL: OnceLock<Tracker> = OnceLock::new();
static OFF: Tracker = Tracker::off();

/// The global tracker. It is off, and its calls do nothing, unless [`start_global`], `VRAMSCOPE_OUT`,
/// `VRAMSCOPE_LOG` or `vramscope record` has switched it on. The first call reads the environment.
#[inline]
pub fn global() -> &'static Tracker {
    static ENVIRONMENT: Once = Once::new();
    ENVIRONMENT.call_once(|| match environment::start() {
        Ok(Some(tracker)) => _ = install(tracker),
        Ok(None) => {}
        Err(error) => say(&[format!("not recording: {error}")]),
    });
    GLOBAL.get().unwrap_or(&OFF)
}

/// Switches the global tracker on, which can be done once. If the environment has switched it on,
/// that stands, and `options` are not used.
pub fn start_global(options: Options) -> Result<&'static Tracker, Error> {
    static STARTED: Mutex<bool> = Mutex::new(false);
    let mut started = lock(&STARTED);
    if *started {
        return Err(Error::AlreadyStarted);
    }
    let tracker = if global().0.is_some() { global() } else { install(Tracker::new(options)?) };
    *started = true;
    Ok(tracker)
}

fn install(tracker: Tracker) -> &'static Tracker {
    at_exit(finish);
    GLOBAL.get_or_init(|| tracker)
}

extern "C" fn finish() {
    let _ = std::panic::catch_unwind(|| {
        if let Some(tracker) = GLOBAL.get() {
            tracker.log_marker(Marker::Exit(Exit::default()));
            tracker.stop();
        }
    });
}
