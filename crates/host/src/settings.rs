//! Our settings.

use gpushim_plan::settings::Settings;

use super::{log, settings_cache};

/// The first call reads them, and warns of any bad variable.
#[inline]
pub fn settings() -> &'static Settings {
    settings_cache::get(log::warn_of_bad_setting)
}

/// Reads them and lets `amend` change them, unless they have been read already. It must not log.
pub fn read_settings_amended(amend: impl FnOnce(&mut Settings)) {
    settings_cache::get_amended(log::warn_of_bad_setting, amend);
}
