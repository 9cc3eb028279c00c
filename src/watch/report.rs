//! Keeps this process's JSON file up to date, from its first use of a GPU to its exit.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, SystemTime};
use std::{fs, io, thread};

use gpushim_plan::report::{FixEntry, ProcessState, Report, SCHEMA};
use gpushim_plan::settings::Mode;
use gpushim_plan::{Fix, Identity};

#[cfg(target_os = "linux")]
use super::activity;
use super::{hangs, outcomes};
use gpushim_host::fork::{self, Shared};
use gpushim_host::log::warn;
use gpushim_host::signals::Blocked;
use gpushim_host::system;
use gpushim_host::threads::{self, Background};
use gpushim_host::{contain, environment, keep, settings, signals};

/// A process that is killed leaves a report at most this old.
const REFRESH: Duration = Duration::from_secs(2);

/// How long a stalled file server may hold up a thread of the program's, and only once.
const WRITE_TIMEOUT: Duration = Duration::from_secs(5);
const POLL_INTERVAL: Duration = Duration::from_micros(200);

struct Writer {
    /// Taken once: our threads must not read an environment that the program may change.
    identity: Identity,
    path: PathBuf,
    is_exiting: AtomicBool,
    /// The state in the file. Held during a write, so a fork does not wait for it, and a forked
    /// child has a writer of its own.
    file: Mutex<ProcessState>,
    /// How many writes have been requested, and how many of those the file reflects.
    requested: AtomicU32,
    completed: AtomicU32,
    has_complained: AtomicBool,
    has_stalled: AtomicBool,
}

/// It does all the writing. A signal handler that calls `exit` may have interrupted `malloc`, so
/// the exiting thread must not need the heap.
static THREAD: Background = Background::new(c"gpushim", keep_writing);
static BEGUN: AtomicBool = AtomicBool::new(false);
static WRITER: Shared<Option<&Writer>> = Shared::new(None);

/// Where reports go, if the user wants them.
pub fn folder() -> Option<&'static Path> {
    settings().report_dir.0.as_deref().filter(|_| settings().mode != Mode::Off)
}

/// Called by our constructor.
pub fn set_up() {
    extern "C" fn exiting() {
        contain(|| {
            let writer = Writer::own()?;
            writer.is_exiting.store(true, Relaxed);
            writer.request_write();
            Some(())
        });
    }
    extern "C" fn in_child() {
        #[cfg(target_os = "linux")]
        activity::reset_in_child();
        THREAD.forget();
        BEGUN.store(false, Relaxed);
    }

    if folder().is_some() {
        // A report that stops being refreshed is taken for a dead process's.
        threads::register_client();
        // Registered this early and tied to no library, `exiting` runs after every destructor.
        system::at_exit(exiting);
        // SAFETY: a plain function of a library that is never unloaded.
        unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
    }
}

#[cfg(target_os = "linux")]
#[inline(always)]
pub(super) fn has_begun() -> bool {
    BEGUN.load(Relaxed)
}

/// Notes that this process uses a GPU. The first time, that writes its report.
#[inline]
pub fn begin() {
    if !BEGUN.load(Relaxed) {
        let _blocked = Blocked::interruptions();
        contain(begin_now);
    }
}

/// As [`begin`], and writes the report at once: the next moment may be the process's last.
pub fn flush() {
    if !begin_now()
        && let Some(writer) = Writer::own()
    {
        writer.request_write();
    }
}

/// Returns whether this call wrote the first report.
#[cold]
fn begin_now() -> bool {
    let Some(folder) = (!BEGUN.swap(true, Relaxed)).then(folder).flatten() else { return false };
    let writer = fork::postponed(|| Writer::own().unwrap_or_else(|| Writer::install(folder)));
    writer.request_write();
    true
}

fn keep_writing() {
    let Some(writer) = Writer::own() else { return };
    while THREAD.should_continue() {
        let seen = writer.requested.load(Acquire);
        contain(|| writer.write());
        system::wait(&writer.requested, seen, REFRESH);
    }
    // If the program has other threads, the next call of one of them brings this one back.
    BEGUN.store(false, Relaxed);
    contain(|| writer.write());
    THREAD.end();
}

impl Writer {
    fn install(folder: &Path) -> &'static Self {
        let identity = environment::identity();
        // Containers that share a folder can also share a host name and a process id.
        let moment = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos();
        let path = folder.join(identity.expand(format!("%h-%p-{moment:x}.json").as_ref()));
        let writer: &Self = keep(Box::new(Self {
            identity,
            path,
            is_exiting: false.into(),
            file: ProcessState::Running.into(),
            requested: 0.into(),
            completed: 0.into(),
            has_complained: false.into(),
            has_stalled: false.into(),
        }));
        if WRITER.with(|slot| slot.replace(writer)).is_some() {
            // This is a forked child, so the GPU memory counted so far is its parent's.
            #[cfg(target_os = "linux")]
            gpushim_runtimes::live_blocks::forget();
        }
        writer
    }

    /// This process's writer. A forked child inherits its parent's, and must leave that file alone.
    fn own() -> Option<&'static Self> {
        WRITER.with(|writer| *writer).filter(|writer| writer.identity.pid == std::process::id())
    }

    /// Asks our thread to write the report, and waits for at most [`WRITE_TIMEOUT`].
    fn request_write(&self) {
        static HAS_WARNED: AtomicBool = AtomicBool::new(false);

        let request = self.requested.fetch_add(1, Release) + 1;
        if let Err(error) = THREAD.start() {
            if !HAS_WARNED.swap(true, Relaxed) {
                warn!("the report will not be refreshed until exit: {error}");
            }
            return self.write();
        }
        system::wake(&self.requested);
        // Counted, because a preload such as libfaketime can stop the clock.
        for _ in 0..WRITE_TIMEOUT.as_micros() / POLL_INTERVAL.as_micros() {
            if self.completed.load(Acquire) >= request || self.has_stalled.load(Relaxed) {
                return;
            }
            thread::sleep(POLL_INTERVAL);
        }
        self.has_stalled.store(true, Relaxed);
        self.complain("the file system does not answer");
    }

    fn write(&self) {
        let mut state = self.file.lock().unwrap_or_else(PoisonError::into_inner);
        let requests = self.requested.load(Acquire);
        let mut written = Ok(());
        if *state != ProcessState::Exited {
            if self.is_exiting.load(Relaxed) {
                *state = ProcessState::Exited;
            }
            let report = snapshot(&self.identity, *state);
            written = signals::without_write_signals(|| replace(&self.path, &report));
        }
        drop(state);
        if let Err(error) = written {
            self.complain(error);
        }
        self.has_stalled.store(false, Relaxed);
        self.completed.fetch_max(requests, Release);
    }

    fn complain(&self, cause: impl Display) {
        if !self.has_complained.swap(true, Relaxed) {
            warn!("cannot write the report {}: {cause}", self.path.display());
        }
    }
}

/// A reader sees the old report or the new one, never a part.
fn replace(path: &Path, report: &Report) -> io::Result<()> {
    let draft = path.with_extension("tmp");
    let text = serde_json::to_string_pretty(report)? + "\n";
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    let written = fs::write(&draft, text).and_then(|()| fs::rename(&draft, path));
    written.inspect_err(|_| _ = fs::remove_file(&draft))
}

/// The report as it stands, whether or not one is being kept.
#[cfg(target_os = "linux")]
pub fn now() -> Report {
    snapshot(&environment::identity(), ProcessState::Running)
}

fn snapshot(identity: &Identity, state: ProcessState) -> Report {
    let fix = |&fix: &Fix| {
        let (state, count) = outcomes::of(fix);
        FixEntry { name: fix.name().to_owned(), state, count }
    };
    let is_hung = state == ProcessState::Running && hangs::is_hung();
    #[cfg(target_os = "linux")]
    let activity = activity::so_far();
    #[cfg(target_os = "macos")]
    let activity = Report::default();
    Report {
        schema: SCHEMA,
        gpushim: env!("CARGO_PKG_VERSION").to_owned(),
        pid: identity.pid,
        host: identity.host.clone(),
        rank: identity.rank,
        world_size: identity.world_size,
        command: system::command_line(),
        state: if is_hung { ProcessState::Hung } else { state },
        updated: humantime::format_rfc3339_millis(SystemTime::now()).to_string(),
        fixes: Fix::ALL.iter().map(fix).collect(),
        hangs: hangs::found(),
        ..activity
    }
}
