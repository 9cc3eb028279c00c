//! Our settings.

use gpushim_plan::settings::Settings;

use super::{log, settings_cache};

/// The first call reads them, and warns of any bad variable.
#[inline]
pub fn settings() -> &'static Settings {
    settings_cache::get(log::warn_of_bad_setting)
}
