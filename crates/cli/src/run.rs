//! `gpushim run`: becomes the program, with the library preloaded.

use std::convert::Infallible;
use std::ffi::{CString, OsStr, OsString, c_int};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::{env, io, ptr};

use clap::{Arg, ArgMatches, Command, value_parser};
use gpushim_plan::settings::{Level, Mode, Settings};

use crate::driver_library::{self, Change};
use crate::system::SYSTEM;
use crate::{Failure, access, library, output, preload, setting_flags, survey};

// The statuses of `env`.
pub const OWN_ERROR: c_int = 125;
const CANNOT_RUN: c_int = 126;
const NOT_FOUND: c_int = 127;

pub fn command() -> Command {
    let program = Arg::new("PROGRAM")
        .help("The program and its arguments")
        .value_parser(value_parser!(OsString))
        .required(true)
        .num_args(1..)
        .trailing_var_arg(true);
    Command::new("run")
        .about("Run a program with the library preloaded")
        .override_usage("gpushim run [OPTIONS] -- <PROGRAM>...")
        .args_override_self(true)
        .args(setting_flags::all())
        .arg(program)
}

pub fn exec(arguments: &ArgMatches) -> Result<Infallible, Failure> {
    let own_error = |message| Failure::new(OWN_ERROR, message);
    let (settings, problems) = setting_flags::export(arguments);
    if let Some(problem) = problems.first() {
        return Err(own_error(problem.to_string()));
    }
    if let Some(refusal) = survey::refusal(&settings) {
        return Err(own_error(refusal));
    }
    let library = library::find().map_err(own_error)?;
    let mut earlier = env::var_os(SYSTEM.preload).unwrap_or_default();
    let program = arguments.get_one::<OsString>("PROGRAM").expect("clap requires it");
    match driver_library::plan(program, &settings) {
        Some(Change::SearchPath(list)) => setting_flags::set(driver_library::SEARCH_PATH, list),
        Some(Change::Preload(files)) => {
            earlier.extend(files.iter().flat_map(|file| [":".as_ref(), file.as_os_str()]))
        }
        None => {}
    }
    setting_flags::set(SYSTEM.preload, preload::list(Some(&library), &earlier).map_err(own_error)?);
    if settings.mode != Mode::Off && settings.log.shows(Level::Warn) {
        obstacles(program, &library, &settings).iter().for_each(|line| output::warn(line));
    }

    let words = arguments.get_many::<OsString>("PROGRAM").into_iter().flatten();
    // They came to us as C strings, so none holds a NUL.
    let words: Vec<_> = words.flat_map(|word| CString::new(word.as_bytes())).collect();
    let argv: Vec<_> = words.iter().map(|word| word.as_ptr()).chain([ptr::null()]).collect();
    // SAFETY: `argv` is C strings and a null. std's `exec` would reset the handling of SIGPIPE.
    unsafe { libc::execvp(argv[0], argv.as_ptr()) };

    let error = io::Error::last_os_error();
    let status = if error.kind() == io::ErrorKind::NotFound { NOT_FOUND } else { CANNOT_RUN };
    Err(Failure::new(status, format!("cannot run {:?}: {error}", words[0])))
}

/// What will keep gpushim from some of its work. None of it stops the program: its children may be
/// covered, and a job matters more than its report.
fn obstacles(program: &OsStr, library: &Path, settings: &Settings) -> Vec<String> {
    #[cfg(target_os = "linux")]
    let unreachable = crate::unreachable_program::why(program);
    #[cfg(not(target_os = "linux"))]
    let (unreachable, _) = (None, program);
    let report = settings.report_dir.0.as_deref().and_then(|folder| {
        let why = access::why_not_in_folder(folder)?;
        Some(format!("there will be no report in {folder:?}: {why}"))
    });
    let log = settings.log_file.0.as_deref().and_then(|file| {
        Some(format!("cannot log to {file:?}: {}. Using stderr", access::why_not_file(file)?))
    });
    [unreachable, preload::why_not(library), report, log].into_iter().flatten().collect()
}
