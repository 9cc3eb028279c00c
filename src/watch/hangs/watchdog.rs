//! The thread that times the calls in flight, and what it does about one that lasts too long.

use std::collections::BTreeMap;
use std::ffi::{CStr, c_int};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;
use std::{process, thread};

use gpushim_plan::hang::{Hang, OtherCall};
use gpushim_plan::settings::{Mode, OnHang};

use super::history;
use super::slots::{self, ObservedCall};
use crate::watch::{report, stack};
use gpushim_host::log::warn;
use gpushim_host::threads::Background;
use gpushim_host::{contain, settings, signals};

const HUNG_STATUS: c_int = 86;
/// How long a full pipe or a dead file server may put off the end that the user asked for.
const TIME_TO_REPORT: Duration = Duration::from_secs(10);

static THREAD: Background = Background::new(c"gpushim-watch", thread_main);
static IS_SET_UP: AtomicBool = AtomicBool::new(false);

struct Timed {
    call: ObservedCall,
    age: Duration,
    is_reported: bool,
}

/// The calls in flight, by [`ObservedCall::key`].
type Timings = BTreeMap<(usize, usize), Timed>;

/// How long a call may last, if the user wants calls watched.
pub fn limit() -> Option<Duration> {
    settings().hang_after.0.filter(|_| settings().mode != Mode::Off)
}

/// Called by each thread before its first call.
pub(super) fn start() {
    /// The program may exit before the watchdog's next look.
    extern "C" fn exiting() {
        contain(history::note_returns);
    }

    let is_first = !IS_SET_UP.swap(true, Relaxed);
    if is_first {
        #[cfg(target_os = "linux")]
        stack::python::prepare();
        // SAFETY: a plain function of a library that is never unloaded.
        unsafe { libc::atexit(exiting) };
    }
    if let Err(error) = THREAD.start()
        && is_first
    {
        warn!("hangs will go unnoticed: {error}");
    }
}

fn thread_main() {
    contain(|| limit().map(watch));
    THREAD.end();
}

pub(super) fn reset_in_child() {
    THREAD.forget();
    IS_SET_UP.store(false, Relaxed);
    history::clear();
}

fn watch(limit: Duration) {
    let tick = (limit / 10).clamp(Duration::from_millis(1), Duration::from_millis(250));
    let mut timings = Timings::new();
    while THREAD.should_continue() {
        thread::sleep(tick);
        timings = aged(&timings, tick);
        if history::note_returns() {
            report::flush();
        }
        let is_due = |timed: &&Timed| !timed.is_reported && timed.age >= limit;
        let due = timings.values().filter(is_due);
        let hangs: Vec<_> = due.filter_map(|t| Some((t.call, describe(t, &timings)?))).collect();
        timings.values_mut().for_each(|timed| timed.is_reported = timed.age >= limit);
        if !hangs.is_empty() {
            act_on(hangs);
        }
    }
}

/// A call ages by one tick each time that we see it, whatever the clock says. So the time that the
/// process spends stopped or suspended does not count, since this thread is stopped too.
fn aged(before: &Timings, tick: Duration) -> Timings {
    let timed = |call: ObservedCall| match before.get(&call.key()) {
        Some(known) => Timed { call, age: known.age + tick, ..*known },
        None => Timed { call, age: Duration::ZERO, is_reported: false },
    };
    let now: Timings = slots::in_flight().map(|call| (call.key(), timed(call))).collect();
    if now.values().any(|timed| timed.is_reported) {
        history::update_ages(|call| Some(now.get(&call.key())?.age));
    }
    now
}

/// `None` if the call has returned just now.
fn describe(stuck: &Timed, timings: &Timings) -> Option<Hang> {
    let text = |name: &CStr| name.to_string_lossy().into_owned();
    let others = timings.values().filter(|other| other.call.key() != stuck.call.key());
    let other_call = |other: &Timed| OtherCall {
        function: text(other.call.name),
        thread: other.call.thread_id,
        seconds: other.age.as_secs_f64(),
    };
    let (stack, mut recent) = stuck.call.while_thread_is_held(|| {
        (stack::Stack::of(&stuck.call), stuck.call.earlier().map(text).collect::<Vec<_>>())
    })?;
    // What follows reads files.
    set_deadline();
    recent.reverse();
    let mut hang = Hang {
        function: text(stuck.call.name),
        thread: stuck.call.thread_id,
        seconds: stuck.age.as_secs_f64(),
        others: others.map(other_call).collect(),
        recent,
        ..Hang::default()
    };
    stack.explain(&mut hang);
    Some(hang)
}

/// If the user wants a hang to end the process, it ends soon, whatever becomes of this thread.
fn set_deadline() {
    static IS_SET: AtomicBool = AtomicBool::new(false);
    fn end_after_deadline() {
        thread::sleep(TIME_TO_REPORT);
        end()
    }

    let is_wanted = settings().on_hang != OnHang::Report && settings().mode != Mode::DryRun;
    if is_wanted && !IS_SET.swap(true, Relaxed) {
        _ = signals::spawn_without_signals(c"gpushim-end", end_after_deadline);
    }
}

fn act_on(new: Vec<(ObservedCall, Hang)>) {
    match (settings().on_hang, settings().mode) {
        (OnHang::Report, _) => publish(new, None),
        (_, Mode::DryRun) => publish(new, Some("would end the process; this is a dry run")),
        _ => {
            publish(new, Some("ends the process"));
            end()
        }
    }
}

fn publish(new: Vec<(ObservedCall, Hang)>, consequence: Option<&str>) {
    for line in new.iter().flat_map(|(_, hang)| hang.lines()) {
        warn!("{line}");
    }
    if let Some(consequence) = consequence {
        warn!("GPUSHIM_ON_HANG={} {consequence}", settings().on_hang.word());
    }
    history::add(new);
    report::flush();
}

/// Runs no destructor and flushes no stream: either could wait for the stuck call.
fn end() -> ! {
    if settings().on_hang == OnHang::Abort {
        process::abort();
    }
    // SAFETY: `_exit` has no preconditions.
    unsafe { libc::_exit(HUNG_STATUS) }
}
