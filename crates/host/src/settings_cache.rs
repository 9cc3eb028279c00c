//! Reads our settings, once. A hook may ask for them before our constructor has run.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::sync::OnceLock;

use gpushim_plan::settings::{PREFIX, Problem, Settings};

use super::environment;
use crate::system;

static SETTINGS: OnceLock<Settings> = OnceLock::new();

/// The first call passes each bad variable to `report`.
pub(super) fn get(report: impl Fn(Problem)) -> &'static Settings {
    get_amended(report, |_| {})
}

/// The same, and if this is the first call, `amend` may change what was read.
#[inline(always)]
pub(super) fn get_amended(
    report: impl Fn(Problem),
    amend: impl FnOnce(&mut Settings),
) -> &'static Settings {
    let mut problems = Vec::new();
    let settings = SETTINGS.get_or_init(|| {
        let mut settings = read(&mut problems);
        amend(&mut settings);
        settings
    });
    // Not before this point, because logging a problem needs the settings.
    for problem in problems {
        report(problem);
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
