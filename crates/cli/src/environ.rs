//! What the Python module's `environ` asks: the variables that `run` would set, each ended by a NUL.
//!
//! Unlike `run`, it does not check the device settings against this machine's GPUs, since they may
//! be meant for another machine.

use std::env;
use std::os::unix::ffi::OsStrExt;

use clap::{Arg, ArgAction, ArgMatches, Command};
use gpushim_plan::settings::SETTINGS;

use crate::system::SYSTEM;
use crate::{Failure, library, preload, setting_flags};

pub const NAME: &str = "environ";
const WITHOUT_PRELOAD: &str = "without-preload";

pub fn command() -> Command {
    let without = Arg::new(WITHOUT_PRELOAD).long(WITHOUT_PRELOAD).action(ArgAction::SetTrue);
    Command::new(NAME).hide(true).args(setting_flags::all()).arg(without.hide(true))
}

pub fn variables(arguments: &ArgMatches) -> Result<Vec<u8>, Failure> {
    let failure = |message| Failure::new(1, message);
    if let Some(problem) = setting_flags::export(arguments).1.first() {
        return Err(failure(problem.to_string()));
    }
    let library = library::find().map_err(failure)?;
    let earlier = env::var_os(SYSTEM.preload).unwrap_or_default();
    let entry = || preload::list(Some(&library), &earlier).map(|list| (SYSTEM.preload, list));
    let list = (!arguments.get_flag(WITHOUT_PRELOAD)).then(entry).transpose().map_err(failure)?;

    let given = SETTINGS.iter().map(|s| s.variable).filter(|name| arguments.contains_id(name));
    let all = given.filter_map(|name| Some((name, env::var_os(name)?)));
    let entries = all.chain(list);
    Ok(entries
        .flat_map(|(name, value)| [name.as_bytes(), b"=", value.as_bytes(), b"\0"].concat())
        .collect())
}
