//! `gpushim run`: becomes the program, with the library preloaded.

use std::convert::Infallible;
use std::ffi::{CString, OsStr, OsString, c_int};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;
use std::{env, io, ptr};

use clap::{Arg, ArgMatches, Command, value_parser};

use crate::driver_library::{self, Change};
use crate::system::SYSTEM;
use crate::{Failure, library, setting_flags, survey};

// The statuses of `env`.
pub const OWN_ERROR: c_int = 125;
const CANNOT_RUN: c_int = 126;
const NOT_FOUND: c_int = 127;

/// The loader splits `LD_PRELOAD` at these, and has no way to quote them.
const SEPARATORS: &[u8] = b": ";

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
    let program = arguments.get_one::<OsString>("PROGRAM");
    match program.and_then(|program| driver_library::plan(program, &settings)) {
        Some(Change::SearchPath(list)) => setting_flags::set(driver_library::SEARCH_PATH, list),
        Some(Change::Preload(files)) => {
            earlier.extend(files.iter().flat_map(|file| [":".as_ref(), file.as_os_str()]))
        }
        None => {}
    }
    setting_flags::set(SYSTEM.preload, preload_list(Some(&library), &earlier).map_err(own_error)?);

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

/// `library` if there is one, then all that was there except copies of ours.
pub fn preload_list(library: Option<&Path>, earlier: &OsStr) -> Result<OsString, String> {
    let ours = library.map(|library| library.as_os_str().as_bytes());
    if let (Some(library), Some(ours)) = (library, ours)
        && ours.iter().any(|byte| SEPARATORS.contains(byte))
    {
        return Err(format!(
            "{} cannot name {library:?}, as it has a blank or a colon in it; \
             move gpushim to a folder without one",
            SYSTEM.preload
        ));
    }
    let entries = earlier.as_bytes().split(|byte| SEPARATORS.contains(byte));
    let others = entries.filter(|entry| {
        !entry.is_empty() && !Path::new(OsStr::from_bytes(entry)).ends_with(library::FILE_NAME)
    });
    Ok(OsString::from_vec(ours.into_iter().chain(others).collect::<Vec<_>>().join(&b':')))
}
