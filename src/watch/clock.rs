//! The time, as a report gives it.

use std::time::SystemTime;

pub fn now() -> String {
    humantime::format_rfc3339_millis(SystemTime::now()).to_string()
}
