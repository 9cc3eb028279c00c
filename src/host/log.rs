//! Our lines. Each is one `write`, with no lock and no file left open, so threads, forks and the
//! ranks of a job can share a destination.

use std::fmt;
use std::fs::{self, File};
use std::io::{self, Write};
use std::mem::ManuallyDrop;
use std::os::fd::FromRawFd;
use std::path::Path;
use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr};

pub use gpushim_plan::settings::Level;
use gpushim_plan::settings::Mode;

use super::guard::SavedErrno;
use super::{environment, keep, settings, signals};

macro_rules! log {
    ($level:expr, $($message:tt)+) => {
        if $crate::host::log::shows($level) {
            $crate::host::log::print(format_args!($($message)+));
        }
    };
}
macro_rules! warn_ {
    ($($message:tt)+) => { $crate::host::log::log!($crate::host::log::Level::Warn, $($message)+) };
}
macro_rules! info {
    ($($message:tt)+) => { $crate::host::log::log!($crate::host::log::Level::Info, $($message)+) };
}
macro_rules! debug {
    ($($message:tt)+) => { $crate::host::log::log!($crate::host::log::Level::Debug, $($message)+) };
}
// A macro named `warn` cannot be re-exported, because an attribute has that name.
pub(crate) use {debug, info, log, warn_ as warn};

pub type Listener = Box<dyn Fn(&str) + Send + Sync>;

/// Each is leaked, since another thread may still be in it when the next is set.
static LISTENER: AtomicPtr<Listener> = AtomicPtr::new(ptr::null_mut());

/// Gives every line to `listener`, in place of the usual destination.
pub fn listen(listener: Option<Listener>) {
    LISTENER.store(listener.map_or(ptr::null_mut(), |one| keep(Box::new(one))), Release);
}

pub fn shows(level: Level) -> bool {
    let settings = settings();
    settings.mode != Mode::Off && settings.log.shows(level)
}

#[cold]
pub fn print(message: fmt::Arguments) {
    static FILE_FAILED: AtomicBool = AtomicBool::new(false);

    let _errno = SavedErrno::now();
    let identity = environment::identity();
    let mut text = identity.line(message);
    // SAFETY: it is null or leaked.
    if let Some(listener) = unsafe { LISTENER.load(Acquire).as_ref() } {
        return listener(text.trim_end());
    }
    if let Some(pattern) = &settings().log_file.0 {
        let path = identity.expand(pattern);
        let Err(error) = signals::harmlessly(|| append(&path, &text)) else { return };
        if !FILE_FAILED.swap(true, Relaxed) {
            let why = format_args!("cannot write to {}: {error}. Using stderr", path.display());
            text.insert_str(0, &identity.line(why));
        }
    }
    // SAFETY: the descriptor is only borrowed, and a closed one gives an error.
    let mut stderr = ManuallyDrop::new(unsafe { File::from_raw_fd(libc::STDERR_FILENO) });
    // With stderr gone too, there is nobody left to tell.
    let _ = signals::harmlessly(|| stderr.write_all(text.as_bytes()));
}

fn append(path: &Path, text: &str) -> io::Result<()> {
    let open = || File::options().append(true).create(true).open(path);
    let mut file = open().or_else(|error| match (error.kind(), path.parent()) {
        (io::ErrorKind::NotFound, Some(folder)) => fs::create_dir_all(folder).and_then(|()| open()),
        _ => Err(error),
    })?;
    file.write_all(text.as_bytes())
}
