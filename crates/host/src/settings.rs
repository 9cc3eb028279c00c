//! Our settings, read once. A hook may ask for them before our constructor has run.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::sync::OnceLock;

use gpushim_plan::settings::{Devices, PREFIX, Problem, Settings};

use super::log::warn;
use super::{environment, held_lines};
use crate::system;

pub fn settings() -> &'static Settings {
    static SETTINGS: OnceLock<Settings> = OnceLock::new();
    let mut problems = Vec::new();
    let settings = SETTINGS.get_or_init(|| read(&mut problems));
    // Only now, because logging needs the settings.
    for problem in problems {
        held_lines::during(|| match problem {
            // It has no default to fall back on. The selection says what happens instead.
            Problem::NotUnderstood { variable: Devices::VARIABLE, .. } => {}
            Problem::NotUnderstood { .. } => warn!("{problem}. Using the default"),
            Problem::NearMiss { .. } => warn!("{problem}"),
        });
    }
    settings
}

/// Allocates nothing unless one of our variables is set.
fn read(problems: &mut Vec<Problem>) -> Settings {
    let mut settings = Settings::default();
    for entry in environment::entries() {
        // SAFETY: an entry is a C string, and we are done with it before we return.
        let Some(entry) = (unsafe { environment::if_prefixed(entry, PREFIX) }) else { continue };
        // In a setuid program, our paths would let the caller write files as someone else.
        if system::is_privileged() {
            return settings;
        }
        let mut halves = entry.to_bytes().splitn(2, |&byte| byte == b'=');
        let name = String::from_utf8_lossy(halves.next().unwrap_or_default());
        let value = OsStr::from_bytes(halves.next().unwrap_or_default());
        problems.extend(settings.set(&name, value).err());
    }
    // The program may change its folder before we first use one of these.
    for path in settings.paths_mut() {
        if let Ok(absolute) = std::path::absolute(&path) {
            *path = absolute;
        }
    }
    settings
}
