//! Keeps the latest failure, and says it when the program gives up.
//!
//! A thread of ours does the work, from the first failure on. Its questions leave the program's
//! last error alone, and it has a heap even if a signal handler ends the process inside `malloc`.

use std::process;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::time::{Duration, Instant};

use gpushim_abi::Function;
use gpushim_host::fork::{self, Shared};
use gpushim_host::log::{self, Level, warn};
use gpushim_host::signals::Blocked;
use gpushim_host::threads::Background;
use gpushim_host::{SavedErrno, contain, environment, system};
use gpushim_machine::process_mark;
use gpushim_plan::out_of_memory::Cause;

use super::measure::{self, NVML_TIME};
use super::request::Request;
use crate::watch::failures::{self, OUT_OF_MEMORY};
use crate::watch::requests::Requests;
use crate::watch::{leaving, report};

/// How long a failed allocation may be held up, and only once.
const TIME_TO_MEASURE: Duration = Duration::from_secs(1);
const TIME_TO_EXPLAIN: Duration = NVML_TIME.saturating_add(Duration::from_secs(2));
/// With a report on, the other processes are listed once a failure has stood this long, so a routine
/// retry never pays for that.
const TIME_TO_RECOVER: Duration = Duration::from_millis(250);
const BETWEEN_LISTINGS: Duration = Duration::from_secs(30);
/// How soon our thread ends after the program's last.
const NAP: Duration = Duration::from_secs(2);

/// The pid of the process whose latest allocation failed, or zero.
static FAILED_IN: AtomicU32 = AtomicU32::new(0);
static UNMEASURED: Shared<Option<Request>> = Shared::new(None);
static HAS_GIVEN_UP: AtomicBool = AtomicBool::new(false);
/// The lines, ready to write, for when we have no thread.
static LAST_WORDS: Shared<String> = Shared::new(String::new());

static THREAD: Background = Background::new(c"gpushim-memory", keep_serving);
static REQUESTS: Requests = Requests::new();

#[inline(always)]
pub fn has_pending_failure() -> bool {
    FAILED_IN.load(Relaxed) != 0
}

pub fn note_failure(request: impl FnOnce() -> Option<Request>) {
    let _errno = SavedErrno::now();
    let _blocked = Blocked::interruptions();
    let Some(request) = request() else { return };
    FAILED_IN.store(process::id(), SeqCst);
    contain(|| {
        register_handlers();
        UNMEASURED.with(|latest| *latest = Some(request));
        match fork::postponed(|| THREAD.start()) {
            Ok(()) => _ = REQUESTS.make(TIME_TO_MEASURE),
            // With no address space left, there may be no room for a thread.
            Err(_) => measure_latest(false),
        }
        report::flush();
    });
}

/// A `start` makes up only for a failure of the same function: programs repeat them freely.
pub fn note_success(start: Option<Function>) {
    let _blocked = Blocked::interruptions();
    contain(|| {
        let is_same = |start: Function| OUT_OF_MEMORY.change(|f| f.function == start.name());
        if start.and_then(is_same) != Some(false) && FAILED_IN.swap(0, SeqCst) == process::id() {
            OUT_OF_MEMORY.change(|failure| failure.recovered = true);
            report::flush();
        }
    });
}

/// It needs no heap, and takes no lock until it knows that it has work to do.
fn give_up() {
    if FAILED_IN.load(SeqCst) == process::id() && !HAS_GIVEN_UP.swap(true, SeqCst) {
        FAILED_IN.store(0, SeqCst);
        contain(|| match THREAD.is_running() {
            true => _ = REQUESTS.make(TIME_TO_EXPLAIN),
            false => LAST_WORDS.with(|lines| log::write_to_stderr(lines)),
        });
    }
}

fn register_handlers() {
    fn exiting(status: Option<u8>) {
        if status != Some(0) {
            give_up();
        }
    }
    extern "C" fn in_child() {
        THREAD.forget();
        HAS_GIVEN_UP.store(false, Relaxed);
    }
    static ARE_REGISTERED: AtomicBool = AtomicBool::new(false);
    if !ARE_REGISTERED.swap(true, Relaxed) {
        leaving::before_failure(give_up);
        system::at_exit(exiting);
        // SAFETY: a plain function of a library that is never unloaded.
        unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
    }
}

fn keep_serving() {
    // The thread that failed may end long before the program gives up.
    let may_be_asked =
        || has_pending_failure() && process_mark::has_first_thread() || HAS_GIVEN_UP.load(SeqCst);
    let mut listed: Option<Instant> = None;
    while THREAD.should_continue_or(may_be_asked) {
        REQUESTS.serve(|| {
            contain(|| measure_latest(true));
            contain(explain_if_given_up);
        });
        let wants_listing = report::folder().is_some()
            && has_pending_failure()
            && listed.is_none_or(|at| at.elapsed() > BETWEEN_LISTINGS);
        let was_asked = REQUESTS.wait(if wants_listing { TIME_TO_RECOVER } else { NAP });
        if wants_listing && !was_asked && has_pending_failure() {
            listed = Some(Instant::now());
            contain(|| list_other_processes().inspect(|()| report::flush()));
        }
    }
    THREAD.end();
}

fn measure_latest(is_our_thread: bool) {
    let Some(request) = UNMEASURED.with(Option::take) else { return };
    let failure = measure::failure(request, is_our_thread);
    let needs_words = !is_our_thread && log::shows(Level::Warn);
    let lines = if needs_words { failure.lines() } else { Vec::new() };
    let words = lines.iter().map(|line| environment::identity().line(format_args!("{line}")));
    let words = words.collect();
    LAST_WORDS.with(|kept| *kept = words);
    failures::note_out_of_memory(failure);
    // Another thread's allocation may have succeeded meanwhile.
    let has_recovered = || !has_pending_failure() && !HAS_GIVEN_UP.load(SeqCst);
    OUT_OF_MEMORY.change(|failure| failure.recovered = has_recovered());
    leaving::watch();
}

fn explain_if_given_up() {
    if HAS_GIVEN_UP.swap(false, SeqCst) {
        list_other_processes();
        OUT_OF_MEMORY
            .get()
            .iter()
            .flat_map(|failure| failure.lines())
            .for_each(|line| warn!("{line}"));
    }
}

/// `None` if there was no need. Only our thread replaces the failure, so it is still the same.
fn list_other_processes() -> Option<()> {
    let failure = OUT_OF_MEMORY.get()?;
    (failure.holders.is_none() && failure.cause != Cause::Limit).then_some(())?;
    let holders = measure::other_processes(&failure);
    OUT_OF_MEMORY.change(|failure| failure.holders = holders)
}
